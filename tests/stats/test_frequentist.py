import math

import mpmath
import numpy as np
import pytest
from scipy import stats

from hypotest.stats.frequentist import adjust_pvalues, cohens_dz_interval, log_t_tail, mean_confidence_interval, t_test
from tests.stats.known_answers import SLEEP_X, SLEEP_Y, paired


@pytest.mark.parametrize("df", [1, 2, 9, 1319, 9999])
@pytest.mark.parametrize("t", [-3, 0, 0.5, 4, 37, 39, 50, 100, 1e4, 1e100])
def test_the_tail_is_right_also_where_it_underflows(t, df):
    with mpmath.workdps(40):  # the density, integrated in arbitrary precision in steps of its own decay
        x, nu = mpmath.mpf(abs(t)), mpmath.mpf(df)
        step = (nu + x**2) / (nu * (x + 1))
        area = step * mpmath.quad(
            lambda u: ((nu + x**2) / (nu + (x + u * step) ** 2)) ** ((nu + 1) / 2), [0, 10, mpmath.inf]
        )
        tail = area * (1 + x**2 / nu) ** (-(nu + 1) / 2) / (mpmath.sqrt(nu) * mpmath.beta(nu / 2, 0.5))
        expected = float(mpmath.log(tail if t >= 0 else 1 - tail))
    assert log_t_tail(t, df)[0] == pytest.approx(expected, rel=1e-10)
    assert t_test(t, df) == pytest.approx((math.exp(expected), expected / math.log(10)), rel=1e-9, abs=1e-300)


def test_the_interval_of_the_mean():
    # R: t.test(extra ~ group, data = sleep, paired = TRUE)
    assert mean_confidence_interval(paired(SLEEP_X, SLEEP_Y)) == pytest.approx((-2.4598858, -0.7001142), abs=1e-7)


def test_equal_differences_have_an_interval_of_no_width():
    low, high = mean_confidence_interval(paired([4.33, 4.39], [4.28, 4.34]))
    assert low == high == pytest.approx(0.05)


@pytest.mark.parametrize("n", [2, 3, 10, 100, 10_000])
@pytest.mark.parametrize("t", [0, -0.7, 4, 29.9, 30.1, -120, 374.1])
def test_the_dz_interval_inverts_scipys_noncentral_t(t, n):
    chances = [stats.nct.cdf(t, n - 1, end * math.sqrt(n)) for end in cohens_dz_interval(t, n - 1, n)]
    assert chances == pytest.approx([0.975, 0.025], abs=5e-5)


@pytest.mark.parametrize("t", [1e6, 1e100])
@pytest.mark.parametrize("n", [2, 10, 1000])
def test_at_huge_t_the_dz_interval_is_that_of_the_spread(t, n):
    # The mean is then as good as known, and only the chi-squared uncertainty of the spread is left.
    expected = t / math.sqrt(n) * np.sqrt(stats.chi2.ppf([0.025, 0.975], n - 1) / (n - 1))
    assert cohens_dz_interval(t, n - 1, n) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("p_values", "correction", "expected"),
    [  # by hand: Holm multiplies the smallest of m by m, the next by m - 1, and never lets the result fall
        ([0.04, 0.01, 0.03, 0.005], "holm", [0.06, 0.03, 0.06, 0.02]),
        ([0.02, 0.02, 0.6, 1.0, 0.0], "holm", [0.08, 0.08, 1, 1, 0]),
        ([0.04, 0.01, 0.5], "bonferroni", [0.12, 0.03, 1]),
        ([0.04, 0.01], "none", [0.04, 0.01]),
        ([0.04], "holm", [0.04]),
        ([], "holm", []),
    ],
)
def test_corrections(p_values, correction, expected):
    assert adjust_pvalues(p_values, correction) == pytest.approx(expected)
