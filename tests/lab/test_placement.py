"""Where tensors live, checked without a GPU.

torch's lazy device computes on the CPU but is another device. It is private, and its train-mode statistics are
wrong, so these tests look at placement alone.
"""

import dataclasses

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from hypotest.lab import passes
from hypotest.lab.attacks.pgd import run_pgd
from hypotest.lab.conditions import swap as swaps
from hypotest.lab.conditions.statistics import estimate_statistics
from hypotest.lab.intervened_model import IntervenedModel
from hypotest.lab.measures import take_measure
from hypotest.lab.measures.score import compute_scores
from hypotest.lab.models.building import build_network
from hypotest.lab.shared_passes import run_conditions
from hypotest.lab.training.loop import train
from hypotest.selfcheck import agreement
from hypotest.spec.conditions import ComposedCondition, UnchangedCondition
from hypotest.spec.conditions.adapt import Adapt
from hypotest.spec.conditions.attack import Attack, NormBall
from hypotest.spec.conditions.corruption import CORRUPTIONS, Corruption
from hypotest.spec.conditions.relabel import Relabel
from hypotest.spec.conditions.shuffle import Shuffle
from hypotest.spec.conditions.statistics import StatisticsSample
from hypotest.spec.conditions.swap import Swap
from hypotest.spec.conditions.temperature import HeldOutSplit, Temperature
from hypotest.spec.data import DataOptions
from hypotest.spec.measures.membership import Membership
from hypotest.spec.measures.score import OutputScore
from hypotest.spec.models import ModelOptions, TrainOptions
from tests.lab.strict import MixedDevices, OneDevice, lazy_device
from tests.lab.toys import ABLATIONS, CLASS_MEASURES, make_step_context, network_of, toy_data, toy_module, under

ACCURACY = OutputScore(measure="accuracy")
SWAPS = [
    Swap(swap="same_class", only="mean", blend=0.5),
    Swap(swap="wrong_class", estimator="ema"),
    Swap(swap="random_class", layers=("5",)),
    Swap(swap="sham"),
]


class HostReads(TorchFunctionMode):
    """Counts the calls that would make the host wait for a GPU."""

    count = 0
    names = ("item", "tolist", "cpu", "numpy", "nonzero", "unique", "bincount", "__bool__", "__int__", "__float__")

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, leaves = function.__name__, tree_leaves((args[1:], kwargs))
        masked = name == "__getitem__" and any(getattr(leaf, "dtype", None) == torch.bool for leaf in leaves)
        moved = name == "to" and any(isinstance(leaf, str | torch.device) for leaf in leaves)
        self.count += name in self.names or masked or moved
        return function(*args, **kwargs or {})


@pytest.fixture
def lazy():
    return lazy_device()


def test_training_stays_on_the_device_also_when_it_resumes(lazy):
    model = ModelOptions(
        architecture="resnet8",
        train=TrainOptions(epochs=2, batch=32, augment="crop_flip"),
        data=DataOptions(name="digits"),
        seeds=(0,),
    )
    with OneDevice():
        data = toy_data(lazy)
        network = build_network(model, data, 0)
        train(network, data.train, model.train, 0, save_snapshot=(kept := []).append)
        train(network, data.train, model.train, 0, resume={name: tensor.cpu() for name, tensor in kept[0].items()})
        result = compute_scores(IntervenedModel(network, data, 0), ACCURACY)
    tensors = [result, data.train.stored_inputs, data.train.labels, *network.module.state_dict().values()]
    assert {tensor.device for tensor in tensors} == {lazy}


@pytest.mark.parametrize("measure", ["mse", "iou"])
def test_numbers_and_masks_are_trained_on_and_scored_on_the_device(lazy, measure):
    with OneDevice():
        assert agreement._CaseRunner(lazy).run_measure(agreement.MEASURES[measure]) > 0


@pytest.mark.parametrize("swap", SWAPS, ids=lambda swap: swap.swap)
def test_swaps_stay_on_the_device(lazy, swap):
    with OneDevice():
        intervened_model = under(swap, network_of(toy_module(), lazy), toy_data(lazy))
        result = compute_scores(intervened_model, ACCURACY)
    assert {tensor.device for tensor in (result, *intervened_model.substitutions[0].statistics.values())} == {lazy}


def test_conditions_that_share_a_sweep_stay_on_the_device(lazy, monkeypatch):
    monkeypatch.setattr(passes, "run_grouped", None)  # no falling back, which would hide a mistake in the fast way
    wanted = dict.fromkeys([UnchangedCondition(), *SWAPS], ("test",))
    with OneDevice():
        plain = IntervenedModel(network_of(toy_module(), lazy), toy_data(lazy), 0)
        intervened_models = run_conditions(plain, wanted, make_step_context())
        assert [intervened_model.outputs("test").device for _, intervened_model in intervened_models] == [lazy] * 5


@pytest.mark.parametrize("measure", CLASS_MEASURES.values(), ids=CLASS_MEASURES)
def test_splits_conditions_and_measures_mix_no_devices(lazy, measure):
    part = "test/part 0.0 0.5"
    steps = (
        Shuffle(shuffle="images"),
        Swap(swap=StatisticsSample(from_=part, images=9)),
        SWAPS[2],
        Temperature(temperature=HeldOutSplit(from_=part)),
    )
    # An image among both members and others would tie with itself, and rounding would settle the tie.
    others = {"others": "train"} if isinstance(measure, Membership) else {}
    others |= (
        {"steps": 2, "norm_mode": "eval"} if measure.trains_network else {}
    )  # the lazy device's batch statistics are wrong
    measure = dataclasses.replace(measure, split="test/except 1", **others)
    with OneDevice():
        actual = take_measure(
            under(ComposedCondition(steps=steps), network_of(toy_module(), lazy), toy_data(lazy)), measure, None
        )
    expected = take_measure(under(ComposedCondition(steps=steps), network_of(toy_module()), toy_data()), measure, None)
    torch.testing.assert_close(actual, expected, check_device=False, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("case", agreement.LANGUAGE_MODEL_CASES.values(), ids=agreement.LANGUAGE_MODEL_CASES)
def test_passes_over_answers_and_whole_texts_mix_no_devices(lazy, case):
    with OneDevice():
        actual = agreement._CaseRunner(lazy).run_language_model(case)
    expected = agreement._CaseRunner(torch.device("cpu")).run_language_model(case)
    torch.testing.assert_close(actual, expected, check_device=False, atol=1e-4, rtol=1e-3)


def test_ablations_and_adaptation_mix_no_devices(lazy):
    def outputs(device, conditions):
        plain = IntervenedModel(network_of(toy_module(), device), toy_data(device), 0)
        intervened_models = run_conditions(plain, dict.fromkeys(conditions, ("test",)), make_step_context())
        return [intervened_model.outputs("test") for _, intervened_model in intervened_models]

    with OneDevice():
        *actual, adapted = outputs(lazy, [*ABLATIONS, Adapt(adapt="tent", batch=30)])
    torch.testing.assert_close(
        actual, outputs(torch.device("cpu"), ABLATIONS), check_device=False, atol=1e-4, rtol=1e-3
    )
    assert adapted.device == lazy


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_corruptions_and_relabelling_mix_no_devices(lazy, name):
    with OneDevice():
        steps = Relabel(relabel="random"), Relabel(relabel="next"), Corruption(corruption=name, severity=2)
        actual = compute_scores(
            under(ComposedCondition(steps=steps), network_of(toy_module(), lazy), toy_data(lazy)), ACCURACY
        )
    assert actual.device == lazy


@pytest.mark.parametrize("ball", [NormBall(l2=0.1), NormBall(linf=0.1)], ids=str)
def test_an_attack_mixes_no_devices_and_reads_nothing_back(ball):
    """On the meta device, which has no values to read."""
    attack = Attack(attack="pgd", ball=ball, steps=2, restarts=1, momentum=1, diversity=0.5, smoothing=3)
    module, images = toy_module().eval().to("meta"), torch.empty(4, 3, 6, 6, device="meta")
    labels = torch.empty(4, dtype=torch.long, device="meta")
    with OneDevice():
        assert all(part.is_meta for part in run_pgd(module, images, labels, attack, [torch.Generator()] * 4))


@pytest.mark.parametrize("bug", ["table", "normalisation", "module", "draws", "generator"])
def test_the_check_catches_a_planted_bug(lazy, monkeypatch, bug):
    swap, network, data = Swap(swap="random_class"), network_of(toy_module(), lazy), toy_data(lazy)
    table = estimate_statistics(IntervenedModel(network, data, 0), swap.statistics_request)
    if bug == "table":
        table = {name: values.cpu() for name, values in table.items()}
    elif bug == "normalisation":
        network._mean = network._mean.cpu()
    elif bug == "module":
        network.module[0].cpu()
    else:
        options = {"device": lazy, "generator": torch.Generator()} if bug == "generator" else {}
        monkeypatch.setattr(
            swaps, "assign_statistics_rows", lambda *args: (data.train.labels + torch.randint(5, (61,), **options)) % 5
        )
    with pytest.raises(MixedDevices), OneDevice():
        compute_scores(swaps.with_swapped_statistics(IntervenedModel(network, data, 0), swap, table), ACCURACY)


def host_reads(batch, planted=None):
    network, data, seen = network_of(toy_module()), toy_data(), []
    network.batch_size = batch
    if planted:
        network.module.register_forward_hook(lambda _, inputs, outputs: seen.append(planted(outputs.detach())))
    with HostReads() as reads:
        train(network, data.train, TrainOptions(epochs=1, batch=batch, lr=1e-3), 0)
        compute_scores(IntervenedModel(network, data, 0), ACCURACY)
        for swap in (Swap(swap="random_class", batch=batch), Swap(swap="sham", estimator="ema", batch=batch)):
            compute_scores(under(swap, network, data), ACCURACY)
    return reads.count


def test_nothing_is_copied_to_the_host_once_a_batch():
    assert host_reads(batch=3) == host_reads(batch=64)


@pytest.mark.parametrize("planted", [lambda x: x.sum().item(), lambda x: x.to("cpu").shape, lambda x: x[x > 0].shape])
def test_the_count_catches_a_planted_copy(planted):
    assert host_reads(3, planted) > host_reads(64, planted)
