"""Compare the block sums of measures that are not means with a jackknife that measures again without each block."""

import dataclasses

import numpy as np
import pytest
import torch
from scipy import stats

from hypotest.lab.blocks import jackknife, sum_by_block
from hypotest.lab.measures import get_trial_value, take_measure
from hypotest.lab.measures.membership import linearise_tpr_at_fpr
from hypotest.spec.blocks import example_block_indices
from hypotest.spec.conditions.swap import Swap
from hypotest.spec.measures.class_offset import ClassOffset
from hypotest.spec.measures.drift import Drift
from hypotest.spec.measures.ece import Ece
from hypotest.spec.measures.membership import Membership
from hypotest.spec.splits import SplitSelection
from tests.lab.toys import network_of, toy_data, toy_module, under


@pytest.mark.parametrize("count", [7, 100, 101, 360])
def test_examples_are_dealt_evenly(count):
    sizes = np.bincount(example_block_indices(count))
    assert len(sizes) == min(count, 100) and sizes.max() - sizes.min() <= 1


def test_the_order_is_frozen():
    assert example_block_indices(10).tolist() == [
        2,
        8,
        4,
        9,
        1,
        6,
        7,
        3,
        0,
        5,
    ]  # NumPy's RandomState(0).permutation(10)


def test_the_jackknife_of_a_mean_gives_its_sums():
    scores, blocks = torch.rand(60, dtype=torch.float64), torch.arange(60) % 20
    actual = jackknife(scores.mean(), lambda block: scores[blocks != block].mean(), blocks)
    torch.testing.assert_close(actual, sum_by_block(scores, blocks))


def test_a_score_of_nan_is_left_out():
    assert sum_by_block(torch.tensor([1.0, torch.nan, 2.0]), torch.tensor([0, 0, 1]))[:2].tolist() == [[1, 1], [1, 2]]


@pytest.mark.parametrize(
    "measure",
    [
        Ece(measure="ece"),
        ClassOffset(measure="class_offset"),
        Drift(measure="drift"),
        Membership(measure="membership_auc"),
    ],
    ids=lambda measure: measure.measure,
)
def test_a_measure_that_is_no_mean_has_the_jackknifes_variance(measure):
    """The toy data has 61 images in each split, so each block holds one of each."""
    intervened_model = under(Swap(swap="wrong_class"), network_of(toy_module()), toy_data())
    outcome, left_out = take_measure(intervened_model, measure, None), []
    for block in range(61):
        rest = SplitSelection(of="test", examples=tuple(np.flatnonzero(example_block_indices(61) != block).tolist()))
        splits = {
            key: rest.canonical_name(getattr(measure, key)) for key in ("split", "others") if hasattr(measure, key)
        }
        left_out.append(get_trial_value(take_measure(intervened_model, dataclasses.replace(measure, **splits), None)))
    pseudo_values = outcome["blocks"][:61, 1].numpy()
    assert pseudo_values.mean() == pytest.approx(get_trial_value(outcome))
    assert pseudo_values.std(ddof=1) / 61**0.5 == pytest.approx(np.std(left_out) * 60**0.5, rel=1e-3)
    assert np.std(left_out) > 0


def test_the_hit_rates_error_is_that_of_new_members_and_others():
    """For normal scores, the ROC curve's slope is the ratio of the two densities at the threshold."""
    members, others = (torch.from_numpy(stats.norm.ppf((np.arange(4000) + 0.5) / 4000) + shift) for shift in (1, 0))
    rate, threshold = linearise_tpr_at_fpr(members, others, 0.05), stats.norm.isf(0.05)
    hits, slope = stats.norm.sf(threshold - 1), stats.norm.pdf(threshold - 1) / stats.norm.pdf(threshold)
    by_member = [float(rate(members[i : i + 1], others)) for i in range(0, 4000, 2)]
    by_other = [float(rate(members, others[i : i + 1])) for i in range(0, 4000, 2)]
    assert np.var(by_member) + np.var(by_other) == pytest.approx(hits * (1 - hits) + slope**2 * 0.05 * 0.95, rel=0.05)
