import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from hypotest.lab.intervened_model import IntervenedModel
from hypotest.lab.measures import take_measure
from hypotest.lab.measures.score import compute_scores
from hypotest.lab.models.building import build_network
from hypotest.lab.training.loop import train
from hypotest.spec.conditions.attack import Attack, NormBall
from hypotest.spec.data import DataOptions, Normalize
from hypotest.spec.measures.ligs import Ligs
from hypotest.spec.measures.score import OutputScore
from hypotest.spec.models import LigsRegulariser, ModelOptions, TrainOptions
from tests.lab.toys import MEAN, STD, inputs_of, toy_data

DATA = toy_data()


def untrained(seed=0, norm="batch"):
    data = DataOptions(name="digits", normalize=Normalize(mean=MEAN, std=STD))
    return build_network(
        ModelOptions(architecture="resnet8", norm=norm, train=TrainOptions(epochs=1), data=data, seeds=(0,)), DATA, seed
    )


def trained(seed=0, norm="batch", **options):
    """The network, and the ids of the images in each batch that its module was given."""
    network, batches, inputs = untrained(seed, norm), [], inputs_of(DATA.train).flatten(1)
    hook = network.module.register_forward_pre_hook(
        lambda _, args: batches.append(torch.cdist(args[0].flatten(1), inputs).argmin(1).tolist())
    )
    train(network, DATA.train, TrainOptions(**{"epochs": 2, "batch": 25} | options), seed)
    hook.remove()
    return network, batches


@pytest.mark.parametrize("schedule", ["cosine", "constant"])
def test_training_equals_a_plain_sgd_loop(schedule):
    network, batches = trained(lr=0.02, momentum=0.8, weight_decay=0.05, schedule=schedule)
    module = copy.deepcopy(untrained().module).train()
    optimizer = torch.optim.SGD(module.parameters(), lr=0.02, momentum=0.8, weight_decay=0.05)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=6)
    for batch in batches:
        optimizer.zero_grad()
        nn.CrossEntropyLoss()(module(inputs_of(DATA.train)[batch]), DATA.train.labels[batch]).backward()
        optimizer.step()
        if schedule == "cosine":
            scheduler.step()
    assert_close(network.module.state_dict(), module.state_dict())
    assert not any(layer.training for layer in network.module.modules())


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("adam", lambda weights: torch.optim.Adam(weights, 0.01, (0.8, 0.999), weight_decay=0.05)),
        ("adamw", lambda weights: torch.optim.AdamW(weights, 0.01, (0.8, 0.999), weight_decay=0.05)),
        ("rmsprop", lambda weights: torch.optim.RMSprop(weights, 0.01, momentum=0.8, weight_decay=0.05)),
    ],
)
def test_other_optimisers_with_warm_up_and_clipping_equal_a_plain_loop_and_resume(name, make):
    options = {"optimizer": name, "lr": 0.01, "momentum": 0.8, "weight_decay": 0.05, "schedule": "constant"}
    options |= {"epochs": 2, "batch": 25, "warmup": 4 / 3, "clip": 0.5}
    network, batches = trained(norm="none", **options)
    reference = untrained(norm="none")
    optimizer = make(reference.module.parameters())
    scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1 / 4, total_iters=3)
    for batch in batches:
        optimizer.zero_grad()
        nn.CrossEntropyLoss()(reference(DATA.train.inputs(batch)), DATA.train.labels[batch]).backward()
        nn.utils.clip_grad_norm_(reference.module.parameters(), 0.5)
        optimizer.step()
        scheduler.step()
    assert_close(network.module.state_dict(), reference.module.state_dict(), atol=1e-4, rtol=1e-3)
    train(untrained(norm="none"), DATA.train, TrainOptions(**options), 0, save_snapshot=(kept := []).append)
    train(resumed := untrained(norm="none"), DATA.train, TrainOptions(**options), 0, resume=kept[0])
    assert_close(resumed.module.state_dict(), network.module.state_dict(), atol=0, rtol=0)


def test_adversarial_training_attacks_each_batch_in_eval_mode():
    options, attack = (
        TrainOptions(epochs=2, batch=25, lr=0.01, schedule="constant"),
        Attack(attack="fgsm", ball=NormBall(l2=0.5)),
    )
    train(network := untrained(), DATA.train, options, 0, attack=attack)
    reference = untrained()
    optimizer = torch.optim.SGD(reference.module.parameters(), 0.01, 0.9, weight_decay=5e-4)
    for batch in trained()[1]:
        images, labels = DATA.train.inputs(batch).requires_grad_(), DATA.train.labels[batch]
        reference.module.eval()
        (slope,) = torch.autograd.grad(nn.CrossEntropyLoss()(reference(images), labels), images)
        attacked = (images + 0.5 * slope / slope.flatten(1).norm(dim=1).view(-1, 1, 1, 1)).clamp(0, 1).detach()
        reference.module.train()
        optimizer.zero_grad()
        nn.CrossEntropyLoss()(reference(attacked), labels).backward()
        optimizer.step()
    assert_close(network.module.state_dict(), reference.module.state_dict(), atol=1e-3, rtol=1e-3)


def test_the_regulariser_raises_ligs():
    actual = []
    for ligs in (None, LigsRegulariser(weight=10, noise=0.1)):
        train(network := untrained(), DATA.train, TrainOptions(epochs=10, batch=25, lr=0.02, ligs=ligs), 0)
        actual.append(take_measure(IntervenedModel(network, DATA, 0), Ligs(measure="ligs", noise=0.1), None)["value"])
        assert network.module.bn1.num_batches_tracked == 30
    assert actual[1] > actual[0] + 0.03


def test_each_epoch_is_a_new_order_of_all_images():
    _, batches = trained()
    assert [len(batch) for batch in batches] == [25, 25, 11] * 2
    first, second = ([i for batch in epoch for i in batch] for epoch in (batches[:3], batches[3:]))
    assert sorted(first) == sorted(second) == list(range(61))
    assert first != second


def test_a_last_batch_of_one_image_is_left_out():
    assert [len(batch) for batch in trained(batch=30)[1]] == [30, 30] * 2


def test_a_seed_gives_the_same_weights_bit_for_bit():
    assert_close(trained()[0].module.state_dict(), trained()[0].module.state_dict(), rtol=0, atol=0)


def test_seeds_differ_in_initial_weights_and_in_batches():
    assert not torch.equal(untrained(0).module.conv1.weight, untrained(1).module.conv1.weight)
    assert trained(0)[1] != trained(1)[1]


@pytest.mark.parametrize("norm", ["none", "group", "layer", "instance"])
def test_models_of_one_seed_see_the_same_batches(norm):
    assert trained(norm=norm)[1] == trained(norm="batch")[1]


def test_a_diverged_network_scores_nan_and_not_chance():
    network, _ = trained(norm="none", lr=1e6)
    assert compute_scores(IntervenedModel(network, DATA, 0), OutputScore(measure="accuracy")).isnan().all()
