"""The tests that decide whether a rerun is consistent with a report."""

import numpy as np
import pytest
from scipy import stats

from hypotest.stats import agreement
from hypotest.stats.agreement import RepeatedQuantity, RepeatedValues, find_disagreements


def quantity(reported, rerun):
    reported, rerun = np.array(reported, dtype=float), np.array(rerun, dtype=float)
    values = RepeatedValues(reported, rerun, agreement.estimate_resolution(reported, rerun))
    return RepeatedQuantity((values,), decides_verdict=True)


def failed_tests(reported, rerun):
    return [disagreement.test for disagreement in find_disagreements([quantity(reported, rerun)])]


def test_on_a_full_rerun_the_two_shift_tests_are_scipys_t_tests():
    reported, rerun = np.random.default_rng(0).normal([[1], [0]], size=(2, 10))
    exact = RepeatedQuantity((RepeatedValues(reported, rerun),), decides_verdict=True)
    assert agreement.shift_p_value(exact) == pytest.approx(stats.ttest_ind(reported, rerun).pvalue)
    assert agreement.steady_shift_p_value(exact) == pytest.approx(stats.ttest_rel(reported, rerun).pvalue)


@pytest.mark.parametrize(("gain", "lowest", "highest"), [(0, 0.01, 0.05), (3, 0.78, 0.9)])
def test_three_of_ten_seeds_rarely_accuse_an_honest_study_and_catch_a_gain_of_three_deviations(gain, lowest, highest):
    # The noncentral t distribution with 11 degrees of freedom gives the shift test alone 2.5% and 85%.
    studies = np.random.default_rng(0).normal(size=(1500, 13))
    rate = np.mean([bool(failed_tests(study[:10] + gain, study[10:])) for study in studies])
    assert lowest < rate < highest


def test_small_changes_to_a_repeatable_study_are_found():
    true = np.random.default_rng(1).normal(size=20)
    assert failed_tests(true, true) == []
    assert failed_tests(true + 0.4, true) == ["steady_shift"]
    assert failed_tests(true.mean() + (true - true.mean()) / 2, true) == ["seed_spread"]
    assert failed_tests(true + 0.1 * (np.arange(20) == 3), true) == ["exact_repeat"]


def test_accuracies_may_differ_by_a_few_examples_although_most_are_equal():
    correct = np.array([580, 585, 590, 577, 583, 588])
    assert failed_tests(correct / 597, (correct + np.array([0, 0, 2, 0, 0, -1])) / 597) == []


def test_without_seed_noise_only_rounding_is_allowed():
    assert failed_tests([0.9173], [0.9174]) == []
    assert failed_tests([0.93], [0.92]) == ["shift"]
    assert failed_tests([0.9] * 5, [0.5]) == ["shift"]


def test_an_absurd_value_cannot_pass_as_infinite_noise():
    with np.errstate(over="ignore", invalid="ignore"):
        assert failed_tests([5, 5.1, 1e300], [1, 1.1]) == ["shift"]
