"""Compare each unlearning method with a plain loop. A batch holds a whole split, so the order does not matter."""

import copy
import gc

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import parameters_to_vector
from torch.testing import assert_close

from hypotest.lab import unlearning
from hypotest.lab.data.splits import select_split
from hypotest.lab.functions import UserCodeLoader
from hypotest.lab.unlearning import unlearn
from hypotest.lab.unlearning.bad_teacher import build_random_teacher
from hypotest.lab.unlearning.context import UnlearningContext
from hypotest.lab.unlearning.custom import NormalizedExamples
from hypotest.lab.unlearning.random_labels import iter_mislabelled_batches
from hypotest.spec.unlearning import METHODS_BY_NAME
from hypotest.spec.unlearning.custom import CustomMethod
from tests.checks import raises
from tests.lab import plain
from tests.lab.strict import OneDevice, lazy_device
from tests.lab.toys import SOME, SPLITS, inputs_of, network_of, toy_data, toy_module, unlearned

DATA = toy_data()
X, Y = inputs_of(DATA.train), DATA.train.labels
FORGET, RETAIN = (X[Y == 0], Y[Y == 0]), (X[Y != 0], Y[Y != 0])
PGU_AND_ASCENT = ("projected_ascent", {"stem": False, "per_class": 5, "energy": 0.8}), ("gradient_ascent", {})
MODES = pytest.mark.parametrize("mode", ["train", "eval"])


def by_hand(mode):
    module = toy_module().eval()
    for layer in plain.norm_layers(module).values():
        layer.train(mode == "train")
    return module


def step(module, loss, lr):
    optimizer = torch.optim.SGD(module.parameters(), lr)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def loss_on(module, split):
    return functional.cross_entropy(module(split[0]), split[1])


def gradient(module, split):
    return parameters_to_vector(torch.autograd.grad(loss_on(module, split), list(module.parameters())))


def distilling(module, teacher, inputs, temperature=4):
    target = (teacher(inputs).detach() / temperature).softmax(1)
    return (target * (target.log() - (module(inputs) / temperature).log_softmax(1))).sum(1).mean() * temperature**2


def weights(module):
    return parameters_to_vector(module.parameters()).detach()


def same_state(one, other):
    assert_close(one.state_dict(), other.state_dict(), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("method", METHODS_BY_NAME)
@MODES
def test_statistics_move_in_train_mode_alone_and_a_seed_repeats_itself(method, mode):
    options = SOME[method] | {"repair_steps": 1}
    actual, before = unlearned(method, mode, **options), toy_module()
    assert [torch.equal(a, b) for a, b in zip(actual.buffers(), before.buffers(), strict=True)] == [mode == "eval"] * 9
    assert not any(layer.training for layer in actual.modules())
    assert_close(actual.state_dict(), unlearned(method, mode, **options).state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("method", [name for name in METHODS_BY_NAME if name not in ("salun", "projected_ascent")])
def test_no_method_mixes_devices(method, monkeypatch):
    """The lazy device cannot evaluate some arithmetic with plain numbers, so the result is never asked for.

    It drops SalUn's masks and PGU's patches to the CPU, which leaves those two to the CUDA tests.
    """
    monkeypatch.setattr(unlearning, "fill_nan_if_diverged", lambda *_: None)
    with OneDevice():
        actual = unlearned(method, device=lazy_device(), **SOME[method])
    assert {tensor.device for tensor in actual.state_dict().values()} == {lazy_device()}
    del actual
    gc.collect()  # or the next test's first result would evaluate these tensors too


def test_the_placebo_changes_statistics_and_no_weight():
    actual, expected = unlearned("forward_only", "train", steps=5), by_hand("train")
    for _ in range(5):
        expected(FORGET[0])
    same_state(actual, expected)
    assert torch.equal(weights(actual), weights(toy_module()))


@MODES
def test_ascent_raises_the_loss_and_repair_descends_on_the_rest(mode):
    expected = by_hand(mode)
    for _ in range(3):
        step(expected, -loss_on(expected, FORGET), 0.02)
    same_state(unlearned("gradient_ascent", mode, steps=3, lr=0.02), expected)
    assert loss_on(copy.deepcopy(expected), FORGET) > loss_on(by_hand(mode), FORGET)
    for _ in range(2):
        step(expected, loss_on(expected, RETAIN), 0.05)
    same_state(unlearned("gradient_ascent", mode, steps=3, lr=0.02, repair_steps=2, repair_lr=0.05), expected)


@MODES
def test_scrub_takes_two_steps_towards_the_original_after_each_of_ascent(mode):
    expected, original = by_hand(mode), by_hand("eval")
    for _ in range(2):
        step(expected, -loss_on(expected, FORGET), 0.05)
        for _ in range(2):
            step(expected, distilling(expected, original, RETAIN[0]), 0.05)
    same_state(unlearned("scrub", mode, steps=2, lr=0.05, temperature=4), expected)


@MODES
def test_the_bad_teacher_mixes_a_random_network_with_the_original(mode):
    expected, original, ignorant = (
        by_hand(mode),
        by_hand("eval"),
        build_random_teacher(network_of(toy_module()), 0).module,
    )
    assert not (weights(ignorant) == weights(original)).any() and not ignorant[1].running_mean.any()
    for _ in range(3):
        lost, kept = distilling(expected, ignorant, FORGET[0]), distilling(expected, original, RETAIN[0])
        step(expected, 0.95 * lost + 0.05 * kept, 0.05)
    same_state(unlearned("bad_teacher", mode, steps=3, lr=0.05), expected)


def test_salun_changes_the_salient_weights_and_leaves_the_others_alone():
    sizes = gradient(by_hand("eval"), FORGET).abs()
    changed = weights(unlearned("salun", steps=5, lr=0.05, fraction=0.3, saliency="whole")) != weights(toy_module())
    assert torch.equal(changed, sizes >= sizes.topk(round(0.3 * len(sizes))).values[-1])


def test_salun_never_teaches_the_true_label():
    module = nn.Sequential(nn.Flatten(), nn.Linear(108, 6))
    nn.init.zeros_(module[1].weight), nn.init.zeros_(module[1].bias)
    # From uniform outputs, one step at the rate 1 moves a class's bias by its share of the labels less 1/6.
    shares = unlearned("salun", module=module, steps=1, lr=1, fraction=1)[1].bias + 1 / 6
    assert shares[0].abs() < 1e-6 and (shares > 0.01).sum() >= 3


def test_noise_follows_each_tensors_spread():
    module = nn.Sequential(nn.Flatten(), nn.Linear(108, 200), nn.Linear(200, 200), nn.Linear(200, 6))
    module[2].weight.data *= 30
    actual, other = (unlearned("weight_noise", module=module, scale=0.5, seed=seed) for seed in (0, 1))
    for layer in (1, 2):
        noise = (actual[layer].weight - module[layer].weight).detach() / module[layer].weight.detach().std()
        assert noise.std() == pytest.approx(0.5, rel=0.02) and noise.mean().abs() < 0.01
    assert not torch.equal(weights(actual), weights(other))


def test_ssd_shrinks_just_the_weights_that_the_forget_set_needs_more():
    ratio = gradient(by_hand("eval"), FORGET).square() / gradient(by_hand("eval"), (X, Y)).square()
    chosen, before = ratio > 3, weights(toy_module())
    actual = weights(unlearned("ssd", select=3, dampen=2))
    assert 20 < chosen.sum() < len(chosen) - 20
    assert torch.equal(actual[~chosen], before[~chosen])
    assert_close(actual[chosen], (before * 2 / ratio)[chosen], atol=1e-4, rtol=1e-3)


def test_pgus_update_is_ascent_less_its_part_in_the_retained_subspace():
    module, plain_ascent = by_hand("eval"), unlearned("gradient_ascent", steps=1, lr=0.1)
    actual = unlearned("projected_ascent", steps=1, lr=0.1, energy=0.8, stem=True)
    for layer in (0, 4):
        patches = functional.unfold(module[:layer](RETAIN[0]).detach(), 3).transpose(1, 2).flatten(0, 1)
        _, values, directions = torch.linalg.svd(patches.double(), full_matrices=False)
        basis = directions[: int((values.square().cumsum(0) < 0.8 * values.square().sum()).sum()) + 1].float()
        update, free = (
            (net[layer].weight - module[layer].weight).detach().flatten(1) for net in (actual, plain_ascent)
        )
        assert (update @ basis.T).abs().max() < 1e-5 < 1e-3 < update.abs().max()
        assert_close(update, free - free @ basis.T @ basis, atol=1e-5, rtol=1e-4)
    assert torch.equal(actual[8].weight, plain_ascent[8].weight)


def test_pgu_at_full_energy_leaves_retained_outputs_of_any_convolution_alone():
    torch.manual_seed(0)
    convolution = nn.Conv2d(
        3, 3, (5, 4), stride=9, padding=1, dilation=(1, 2), groups=3, bias=False, padding_mode="reflect"
    )
    module = nn.Sequential(convolution, nn.Flatten(), nn.Linear(3, 6))
    network = network_of(module)
    options = {"forget": "train/classes 0", "retain": "train/classes 1", "steps": 3, "lr": 0.5, "energy": 1}
    unlearn(
        network,
        DATA,
        METHODS_BY_NAME["projected_ascent"](method="projected_ascent", norm_mode="eval", stem=True, **options),
        0,
        None,
    )
    assert_close(network.module[0](X[Y == 1]), convolution(X[Y == 1]), atol=1e-4, rtol=1e-4)
    assert (network.module[0](FORGET[0]) - convolution(FORGET[0])).abs().max() > 0.1


def test_salun_can_rank_by_the_batches_absolute_gradients(monkeypatch):
    halves = [(FORGET[0][own], FORGET[1][own]) for own in torch.arange(len(FORGET[0])).chunk(2)]
    monkeypatch.setattr(UnlearningContext, "_order", lambda self, images, random_stream: torch.arange(len(images)))
    sizes = sum(gradient(by_hand("eval"), half).abs() for half in halves)
    actual = unlearned("salun", steps=6, lr=0.05, fraction=0.3, saliency="batches", batch=len(halves[0][0]))
    assert torch.equal(
        weights(actual) != weights(toy_module()), sizes >= sizes.topk(round(0.3 * len(sizes))).values[-1]
    )


@MODES
def test_random_labels_are_salun_without_its_mask(mode):
    actual = unlearned("random_labels", mode, steps=3, lr=0.05)
    assert_close(weights(actual), weights(unlearned("salun", mode, steps=3, lr=0.05, fraction=1)), atol=1e-5, rtol=0)


def test_retained_images_share_a_batch_and_keep_their_labels():
    module = nn.Sequential(nn.Flatten(), nn.Linear(108, 6))
    nn.init.zeros_(module[1].weight), nn.init.zeros_(module[1].bias)
    options = METHODS_BY_NAME["random_labels"](method="random_labels", norm_mode="eval", steps=1, batch=16, **SPLITS)
    student = UnlearningContext(network_of(module), DATA, options, 0, None, lambda _: None)
    pixels, labels = next(iter_mislabelled_batches(student, 0.75))
    true = torch.stack([Y[(DATA.train.inputs(slice(None)) == image).flatten(1).all(1)][0] for image in pixels])
    assert (true == 0).tolist() == [True] * 4 + [False] * 12 and (labels == true).tolist() == [False] * 4 + [True] * 12


def test_a_mixed_batch_of_the_bad_teacher_is_one_pass_in_which_all_images_weigh_alike():
    expected, original, ignorant = (
        by_hand("train"),
        by_hand("eval"),
        build_random_teacher(network_of(toy_module()), 0).module,
    )
    size, pixels = len(FORGET[0]), torch.cat([FORGET[0], RETAIN[0]])
    step(expected, distilling(expected, lambda _: torch.cat([ignorant(FORGET[0]), original(RETAIN[0])]), pixels), 0.05)
    same_state(unlearned("bad_teacher", "train", steps=1, lr=0.05, retain_share=1 - size / len(X)), expected)


def test_ssd_leaves_the_statistics_of_its_last_pass():
    expected = by_hand("train")
    expected(FORGET[0]), expected(X)
    assert_close(list(unlearned("ssd", "train", forget_pass="first").buffers()), list(expected.buffers()))


def test_noise_can_spare_vectors_and_pgu_the_stem():
    pairs = zip(
        unlearned("weight_noise", scale=0.5, vectors=False).parameters(), toy_module().parameters(), strict=True
    )
    assert all(torch.equal(actual, before) == (actual.dim() == 1) for actual, before in pairs)
    actual, free = (unlearned(name, steps=1, lr=0.1, **own) for name, own in PGU_AND_ASCENT)
    assert [torch.equal(actual[layer].weight, free[layer].weight) for layer in (0, 4)] == [True, False]


def test_flipped_batches_hold_each_image_or_its_mirror():
    options = METHODS_BY_NAME["forward_only"](
        method="forward_only", norm_mode="train", steps=1, augment="flip", **SPLITS
    )
    student = UnlearningContext(network_of(toy_module()), DATA, options, 0, None, lambda _: None)
    originals = DATA.train.inputs(slice(None))[Y != 0]
    pixels = next(student.iter_batches(student.retain_set, "any")).inputs
    same, mirrored = ((own[:, None] == originals).flatten(2).all(2).any(1) for own in (pixels, pixels.flip(3)))
    assert (same ^ mirrored).all() and 10 < mirrored.sum() < 38


def test_a_method_that_diverges_leaves_no_usable_weight():
    assert weights(unlearned("gradient_ascent", steps=30, lr=1e30)).isnan().all()


OWN = """
import copy, torch

def ascend(model, forget, retain, lr, anew=False):
    assert len(retain) == 48
    model = copy.deepcopy(model) if anew else model
    optimizer = torch.optim.SGD(model.parameters(), lr)
    for inputs, labels in torch.utils.data.DataLoader(forget, 64, shuffle=True):
        (-torch.nn.functional.cross_entropy(model(inputs), labels)).backward()
        optimizer.step()
    return {"module": model, "state": model.state_dict(), "pair": ([0.5], model)}.get(anew, [0.5])

def cheat(model, forget, retain):
    model.train()(torch.stack([inputs for inputs, _ in forget]))

def behead(model, forget, retain):
    model[10] = torch.nn.Linear(7, 5)
"""


def own(folder, name, mode="eval", **options):
    (folder / "own.py").write_text(OWN)
    network, method = (
        network_of(toy_module()),
        CustomMethod(method=f"own.py:{name}", norm_mode=mode, options=options, **SPLITS),
    )
    unlearn(network, DATA, method, 0, UserCodeLoader(folder.joinpath))
    return network.module


@MODES
@pytest.mark.parametrize("anew", [False, "module", "state", "pair"])
def test_a_users_method_gets_normalised_inputs_and_the_norm_mode(tmp_path, mode, anew):
    same_state(own(tmp_path, "ascend", mode, lr=0.1, anew=anew), unlearned("gradient_ascent", mode, steps=1, lr=0.1))


@pytest.mark.parametrize(
    ("name", "code", "fact"),
    [("cheat", "running_statistics_changed", "norm_mode: eval"), ("behead", "state_dict_mismatch", "10.bias")],
)
def test_a_users_method_is_held_to_the_plan(tmp_path, name, code, fact):
    with raises(code, fact):
        own(tmp_path, name)


def test_a_loaders_workers_get_examples_on_the_cpu_wherever_the_module_is(monkeypatch):
    data = toy_data()
    examples = NormalizedExamples(network := network_of(toy_module()), select_split(data, "train"))
    assert torch.equal(examples[3][0], network.prepare_inputs(data.train.inputs(slice(3, 4)))[0])
    examples._device = torch.device("meta")
    assert {tensor.device.type for tensor in examples[3]} == {"meta"}
    monkeypatch.setattr(torch.utils.data, "get_worker_info", lambda: "a worker")
    assert {tensor.device.type for tensor in examples[3]} == {"cpu"}
