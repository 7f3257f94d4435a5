import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from hypotest.stats import signflip
from hypotest.stats.signflip import SignFlipPValues, permutation_test, wilcoxon_test

BOTH = pytest.mark.parametrize("test", [permutation_test, wilcoxon_test])
SAMPLED = 0.006  # about four standard errors of a share of 99,999 draws


def enumerated(test, integers):
    """Both tails by listing every arrangement of signs, in exact arithmetic."""
    values = np.array([value for value in integers if value])
    if test is wilcoxon_test:
        values = np.sign(values) * stats.rankdata(np.abs(values))
    sums = np.array(list(itertools.product((-1, 1), repeat=len(values)))) @ values
    return SignFlipPValues((sums >= values.sum()).mean(), (sums <= values.sum()).mean(), is_monte_carlo=False)


def by_scipy(values, **options):
    return [stats.wilcoxon(values, alternative=side, **options).pvalue for side in ("greater", "less")]


@BOTH
@given(integers=st.lists(st.integers(-4, 4) | st.integers(-99, 99), min_size=1, max_size=11))
def test_tails_equal_an_enumeration_to_the_last_bit(test, integers):
    assert test(np.array(integers, dtype=float), 1e-6) == enumerated(test, integers)


@BOTH
@pytest.mark.parametrize("precision", [np.float32, np.float64])
def test_ties_and_zeros_survive_round_off(test, precision):
    right = np.array([11, 72, 33, 94, 55, 26, 87, 48, 69, 30])
    steps = np.array([1, -1, 1, 2, -2, 3, 3, 0, 0, 4])
    distances = (precision((right + steps + 5) / 107) - precision(right / 107)).astype(float) - 5 / 107
    assert len(set(np.abs(distances))) > len(set(np.abs(steps)))
    assert test(distances, 1e-6) == enumerated(test, steps)


@BOTH
@pytest.mark.parametrize("unit", [2.0**-600, 2.0**600])
def test_units_change_nothing(test, unit):
    integers = [3, -1, 4, 1, 5, -9, 2, 6]
    assert test(np.array(integers) * unit, 1e-6 * unit) == enumerated(test, integers)


def test_a_p_that_equals_alpha_does_not_fall_below_it():
    # One loss in seven equal steps: (1 + 7) / 2^7.
    assert permutation_test(np.array([1.0] * 6 + [-1.0]), 1e-6).above == 0.0625


@pytest.mark.parametrize("n", [5, 25, 200])
def test_wilcoxon_is_scipys(n):
    values = np.random.default_rng(n).normal(0.1, 1, n)
    assert wilcoxon_test(values, 1e-9)[:2] == pytest.approx(by_scipy(values, method="exact"))


def test_ties_and_zeros_are_handled_as_by_scipys_exhaustive_permutations():
    values = np.array([0, 0, 1, 1, -1, 2, 2, -3, 5.0])
    assert wilcoxon_test(values, 1e-9)[:2] == pytest.approx(by_scipy(values, method=stats.PermutationMethod()))
    expected = stats.permutation_test((values,), np.sum, permutation_type="samples", alternative="greater")
    assert permutation_test(values, 1e-9).above == pytest.approx(expected.pvalue)


@BOTH
@pytest.mark.parametrize(("wins", "losses"), [(30, 18), (700, 600), (900, 300)])
def test_right_or_wrong_scores_give_the_sign_test(test, wins, losses):
    tails = test(np.repeat([1.0, -1.0, 0.0], [wins, losses, 5000]), 1e-6)
    expected = [stats.binomtest(wins, wins + losses, alternative=side).pvalue for side in ("greater", "less")]
    assert not tails.is_monte_carlo
    assert tails[:2] == pytest.approx(expected, rel=1e-9, abs=0)


@pytest.mark.parametrize(("n", "exact", "error"), [(40, True, 1e-12), (41, False, SAMPLED), (150, False, SAMPLED)])
def test_beyond_forty_distinct_differences_signs_are_sampled(n, exact, error):
    ranks = np.arange(1.0, n + 1) * np.random.default_rng(n).choice([-1, 1], n)  # their sum is Wilcoxon's statistic
    tails = permutation_test(ranks, 1e-6)
    assert tails.is_monte_carlo is not exact
    assert tails[:2] == pytest.approx(by_scipy(ranks, method="exact"), abs=error)


def test_many_ranks_are_sampled():
    values = np.random.default_rng(0).normal(0.05, 1, 1000).round(2)
    tails = wilcoxon_test(values, 1e-6)
    assert tails.is_monte_carlo
    assert tails[:2] == pytest.approx(by_scipy(values, method="asymptotic"), abs=SAMPLED)


def test_a_sampled_p_is_never_zero_and_the_same_in_any_order():
    expected = SignFlipPValues(above=1 / (signflip.MONTE_CARLO_DRAWS + 1), below=1, is_monte_carlo=True)
    assert permutation_test(np.arange(1.0, 61), 1e-6) == expected
    values = np.random.default_rng(0).normal(size=60)
    assert permutation_test(values, 1e-6) == permutation_test(values[::-1], 1e-6)
