from collections import Counter

import pytest
import torch
from torch.testing import assert_close

from hypotest.lab.conditions.statistics import draw_training_samples
from hypotest.lab.conditions.swap import assign_statistics_rows
from hypotest.lab.intervened_model import IntervenedModel
from hypotest.spec.conditions.swap import Swap
from tests.lab import plain
from tests.lab.toys import CLASS_SIZES, FrozenNorm, inputs_of, network_of, toy_data, toy_module, under

KINDS = ["same_class", "wrong_class", "random_class", "sham"]
# Two places on among the five classes 0, 1, 2, 4, 5: (c + C // 2) mod C.
WRONG = {0: 2, 1: 4, 2: 5, 4: 0, 5: 1}


def by_hand(swap, module, data, seed):
    """Only the random draws come from the engine. They have tests of their own."""
    test, classes = data.splits["test"], list(CLASS_SIZES)
    drawn = zip(classes, draw_training_samples(data, swap.swap != "sham", seed), strict=False)
    table = {c: plain.statistics(module, inputs_of(data.train)[i], swap.estimator, swap.batch) for c, i in drawn}
    sources = {
        "same_class": test.labels.tolist(),
        "wrong_class": [WRONG[label] for label in test.labels.tolist()],
        "random_class": [classes[row] for row in assign_statistics_rows(swap, data, seed, test)],
        "sham": [0] * len(test),
    }
    return plain.outputs(module, inputs_of(test), sources[swap.swap], table, swap.only, swap.layers, swap.blend)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"batch": 7},
        {"estimator": "ema", "batch": 7},
        {"only": "mean"},
        {"only": "variance"},
        {"layers": ("5",)},
        {"layers": ("1", "9")},
        {"blend": 0.25},
        {"only": "variance", "layers": ("5", "9"), "blend": 0.75, "estimator": "ema"},
    ],
    ids=str,
)
def test_a_swap_equals_overwriting_the_buffers(kind, options):
    swap, module, data = Swap(swap=kind, **options), toy_module(), toy_data()
    network = network_of(module)
    network.batch_size = 5  # several batches to a row of statistics
    outputs = under(swap, network, data, seed=3).outputs("test")
    assert_close(outputs, by_hand(swap, module, data, seed=3), atol=2e-5, rtol=1e-4)
    assert (outputs - module.eval()(inputs_of(data.splits["test"]))).abs().max() > 0.01


@pytest.mark.parametrize("estimator", ["pooled", "ema"])
def test_frozen_layers_are_swapped_as_batch_norm_is(estimator):
    swap, data, frozen = Swap(swap="same_class", estimator=estimator, batch=7), toy_data(), toy_module(FrozenNorm)
    frozen.load_state_dict(toy_module().state_dict(), strict=False)  # it has no batch counters
    outputs = under(swap, network_of(frozen), data).outputs("test")
    assert_close(outputs, by_hand(swap, toy_module(), data, seed=0), atol=2e-5, rtol=1e-4)


def test_a_full_blend_is_the_network_as_it_is():
    network, data = network_of(toy_module()), toy_data()
    blended = under(Swap(swap="same_class", blend=1), network, data)
    assert_close(blended.outputs("train"), IntervenedModel(network, data, 0).outputs("train"))


def test_a_class_without_test_images_shifts_no_other_class():
    swap, module, data = Swap(swap="wrong_class"), toy_module(), toy_data()
    test = data.splits["test"]
    kept = (test.labels != 1) & (test.labels != 2)
    outputs = under(swap, network_of(module), data).outputs("test/except 1 2")
    assert_close(outputs, by_hand(swap, module, data, seed=0)[kept], atol=2e-5, rtol=1e-4)


def test_random_class_is_uniform_over_the_other_classes():
    data = toy_data(sizes=dict.fromkeys(range(4), 900))
    drawn = assign_statistics_rows(Swap(swap="random_class"), data, 0, data.train)
    pairs = Counter(zip(data.train.labels.tolist(), drawn.tolist(), strict=True))
    assert set(pairs) == {(own, other) for own in range(4) for other in range(4) if own != other}
    # Binomial(900, 1/3) has mean 300 and standard deviation 14.1.
    assert all(abs(count - 300) < 4 * 14.1 for count in pairs.values())


def test_random_class_depends_on_the_seed_and_not_on_other_options():
    data = toy_data()
    first = assign_statistics_rows(Swap(swap="random_class"), data, 0, data.train)
    assert torch.equal(
        first, assign_statistics_rows(Swap(swap="random_class", only="mean", estimator="ema"), data, 0, data.train)
    )
    assert not torch.equal(first, assign_statistics_rows(Swap(swap="random_class"), data, 1, data.train))
