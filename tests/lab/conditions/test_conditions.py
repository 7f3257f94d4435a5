"""Recalibration, shuffles, temperatures, users' conditions, and their order."""

import pytest
import torch
from torch.testing import assert_close

from hypotest.lab.conditions.temperature import fit_temperature
from hypotest.lab.data.splits import select_split
from hypotest.lab.functions import UserCodeLoader
from hypotest.lab.intervened_model import IntervenedModel
from hypotest.spec.conditions import ComposedCondition
from hypotest.spec.conditions.modify import Modify
from hypotest.spec.conditions.shuffle import Shuffle
from hypotest.spec.conditions.statistics import StatisticsSample
from hypotest.spec.conditions.swap import Swap
from hypotest.spec.conditions.temperature import HeldOutSplit, Temperature
from hypotest.spec.conditions.transform import Transform
from tests.checks import raises
from tests.lab import plain
from tests.lab.toys import CLASS_SIZES, MEAN, STD, inputs_of, network_of, toy_data, toy_module, under

DATA, SHUFFLE = toy_data(), Shuffle(shuffle="images")
TRAIN, TEST = inputs_of(DATA.train), inputs_of(DATA.splits["test"])
LABELS = DATA.splits["test"].labels
CLASS_TABLE = {c: plain.statistics(toy_module(), TRAIN[DATA.train.labels == c]) for c in CLASS_SIZES}
OWN = """
import random
import numpy as np
import torch

def dim(image, by=0.5):
    return image.mul_(by)

def noise(image):
    return image + torch.randn_like(image) + np.random.rand() + random.random()

def stamp(image, label):
    return torch.full_like(image, label / 10)

def crop(image):
    return image[:, 1:]

def silence(network, layer):
    network.get_submodule(layer).register_forward_hook(lambda *args: args[2] * 0)

def shorten(network):
    network[9] = torch.nn.Identity()

def forget_means(network):
    network[1].running_mean.zero_()
"""


@pytest.fixture
def model_under(tmp_path):
    (tmp_path / "own.py").write_text(OWN)
    code, network = UserCodeLoader(tmp_path.joinpath), network_of(toy_module())
    return lambda *steps, seed=0: under(ComposedCondition(steps=steps), network, DATA, seed, code)


def close(actual, expected):
    assert_close(actual, expected, atol=5e-5, rtol=1e-4)


def seen(intervened_model, split="test"):
    images = intervened_model.view(split)
    return images.inputs(torch.arange(len(images)))


def normalised(images):
    return (images - torch.tensor(MEAN).view(3, 1, 1)) / torch.tensor(STD).view(3, 1, 1)


def test_a_splits_statistics_go_to_every_image(model_under):
    outputs = model_under(Swap(swap=StatisticsSample(from_="train/classes 2"))).outputs("test")
    close(outputs, plain.outputs(toy_module(), TEST, [2] * 61, CLASS_TABLE))


def test_a_sample_has_so_many_images_of_its_split(model_under):
    def first_mean(seed):
        swapped = model_under(Swap(swap=StatisticsSample(from_="train/classes 1", images=2)), seed=seed)
        return swapped.substitutions[0].statistics["1.running_mean"][0]

    each = toy_module()[0](TRAIN[DATA.train.labels == 1]).mean((2, 3))
    pairs = each[torch.combinations(torch.arange(9))].mean(1)
    assert all((pairs - first_mean(seed)).abs().amax(1).min() < 1e-5 for seed in range(3))
    assert not torch.equal(first_mean(0), first_mean(1))


def test_a_shuffle_deals_out_the_same_images_and_keeps_the_labels(model_under):
    shuffled = model_under(SHUFFLE)
    origin = torch.cdist(normalised(seen(shuffled)).flatten(1), TEST.flatten(1)).argmin(1)
    assert sorted(origin.tolist()) == list(range(61))
    assert (LABELS[origin] == LABELS).float().mean() < 0.4
    assert torch.equal(shuffled.view("test").labels, LABELS)
    assert torch.equal(seen(shuffled, "test/classes 4"), seen(shuffled)[LABELS == 4])
    assert not torch.equal(seen(model_under(SHUFFLE, seed=1)), seen(shuffled))


@pytest.mark.parametrize("order", [1, -1])
def test_after_a_shuffle_the_label_still_picks_its_classs_true_statistics(model_under, order):
    expected = plain.outputs(toy_module(), normalised(seen(model_under(SHUFFLE))), LABELS.tolist(), CLASS_TABLE)
    close(model_under(*(SHUFFLE, Swap(swap="same_class"))[::order]).outputs("test"), expected)


def test_of_two_swaps_the_later_holds_where_they_meet(model_under):
    first, second = (
        Swap(swap="same_class", layers=("1", "5")),
        Swap(swap=StatisticsSample(from_="train/classes 2"), layers=("5", "9")),
    )
    table = {c: CLASS_TABLE[2] | {"1": CLASS_TABLE[c]["1"]} for c in CLASS_SIZES}
    close(model_under(first, second).outputs("test"), plain.outputs(toy_module(), TEST, LABELS.tolist(), table))


def test_an_image_draws_the_same_random_class_in_every_split(model_under):
    swapped = model_under(Swap(swap="random_class"))
    close(swapped.outputs("test/part 0.0 0.5"), swapped.outputs("test")[select_split(DATA, "test/part 0.0 0.5").ids])


def test_a_temperature_is_fitted_under_the_steps_before_it(model_under):
    swap, scale = Swap(swap=StatisticsSample(from_="train")), Temperature(temperature=HeldOutSplit(from_="train"))
    ratios = [
        model_under(swap).outputs("test") / model_under(*steps).outputs("test")
        for steps in ((swap, scale), (scale, swap))
    ]
    for ratio, fitted_on in zip(ratios, (model_under(swap), model_under()), strict=True):
        temperature = fit_temperature(fitted_on.outputs("train"), DATA.train.labels)
        close(ratio / temperature, torch.ones_like(ratio))


def test_a_transform_gets_its_options_and_cannot_harm_the_data(model_under):
    dimmed = model_under(Transform(transform="own.py:dim", options={"by": 0.25}))
    close(dimmed.outputs("test"), toy_module().eval()(normalised(DATA.splits["test"].stored_inputs / 255 * 0.25)))
    assert torch.equal(inputs_of(DATA.splits["test"]), TEST)


def test_a_splits_statistics_see_the_transforms_before_them_and_class_statistics_do_not(model_under):
    dim, adapt = Transform(transform="own.py:dim"), Swap(swap=StatisticsSample(from_="test"))
    dimmed, module = normalised(DATA.splits["test"].stored_inputs / 255 * 0.5), toy_module()
    for steps, source in (((dim, adapt), dimmed), ((adapt, dim), TEST)):
        close(
            model_under(*steps).outputs("test"),
            plain.outputs(module, dimmed, [0] * 61, [plain.statistics(module, source)]),
        )
    close(
        model_under(dim, Swap(swap="same_class")).outputs("test"),
        plain.outputs(module, dimmed, LABELS.tolist(), CLASS_TABLE),
    )


def test_random_numbers_belong_to_the_image_the_seed_and_the_step(model_under):
    step, clean = Transform(transform="own.py:noise"), seen(model_under())
    once = seen(model_under(step))
    assert torch.equal(seen(model_under(Swap(swap="wrong_class"), step), "test/classes 4"), once[LABELS == 4])
    assert torch.equal(seen(model_under(Transform(transform="own.py:dim", options={"by": 1}), step)), once)
    assert len((once - clean)[:, 0, 0, 0].unique()) == 61
    assert not torch.equal(seen(model_under(step, seed=1)), once)
    assert not torch.allclose(seen(model_under(step, step)) - once, once - clean, atol=0.1)


def test_a_transform_is_told_the_label_only_if_the_plan_says_so(model_under):
    close(seen(model_under(Transform(transform="own.py:stamp", label=True)))[:, 0, 0, 0], LABELS / 10)
    with raises("user_code_failed", "label"):
        seen(model_under(Transform(transform="own.py:stamp")))


def test_a_transform_must_keep_the_shape(model_under):
    with raises("invalid_transform_result", "(3, 5, 6)"):
        seen(model_under(Transform(transform="own.py:crop")))


def test_a_modified_network_is_a_copy_and_later_statistics_are_its_own(model_under):
    silence = Modify(modify="own.py:silence", options={"layer": "4"})
    assert not model_under(silence, Swap(swap="sham")).substitutions[0].statistics["5.running_var"].any()
    assert model_under(Swap(swap="sham"), silence).substitutions[0].statistics["5.running_var"].all()
    close(model_under().outputs("test"), IntervenedModel(network_of(toy_module()), DATA, 0).outputs("test"))


def test_a_change_that_an_earlier_swap_would_hide_is_refused(model_under):
    with raises("modifies_swapped_statistic"):
        model_under(Swap(swap="sham"), Modify(modify="own.py:forget_means"))


@pytest.mark.parametrize("order", [1, -1])
def test_a_swap_passes_over_a_layer_that_a_condition_cuts_out(tmp_path, order):
    (tmp_path / "own.py").write_text(OWN)
    steps = Modify(modify="own.py:shorten"), Swap(swap="same_class", layers=("1", "9"))
    module = toy_module()
    module[9] = torch.nn.BatchNorm1d(7, affine=False)  # a layer with weights may not be cut out
    found = under(
        ComposedCondition(steps=steps[::order]), network_of(module), DATA, 0, UserCodeLoader(tmp_path.joinpath)
    )
    module[9] = torch.nn.Identity()
    close(found.outputs("test"), plain.outputs(module, TEST, LABELS.tolist(), CLASS_TABLE, layers=["1"]))


def test_a_diverged_network_is_not_taken_for_one_that_a_condition_changed(tmp_path):
    (tmp_path / "own.py").write_text(OWN)
    module = toy_module()
    module[1].running_mean.fill_(torch.nan)
    steps = Swap(swap="sham", layers=("1",), blend=0.5), Modify(modify="own.py:silence", options={"layer": "4"})
    assert (
        under(ComposedCondition(steps=steps), network_of(module), DATA, 0, UserCodeLoader(tmp_path.joinpath))
        .outputs("test")
        .isnan()
        .all()
    )
