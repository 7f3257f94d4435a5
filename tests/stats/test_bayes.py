import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from hypotest.stats.bayes import jzs_bayes_factors
from tests.stats.known_answers import MEDIUM, SLEEP_X, SLEEP_Y, factors_over_effect_size


def test_the_sleep_data_give_the_values_of_r_bayesfactor():
    factors = jzs_bayes_factors(stats.ttest_rel(SLEEP_X, SLEEP_Y).statistic, 10, MEDIUM)
    found = np.exp([factors.log_two_sided, factors.log_less, factors.log_greater])
    assert found == pytest.approx([17.25888, 34.41694, 0.1008246], rel=1e-6)


@pytest.mark.parametrize(
    ("t", "n", "log10_bf10"),
    [(100, 1320, 613.436092), (1000, 50, 102.355485), (0, 10, -0.510332)],  # by arbitrary-precision arithmetic
)
def test_bayes_factors_beyond_the_range_of_floats(t, n, log10_bf10):
    assert jzs_bayes_factors(t, n, MEDIUM).log_two_sided / math.log(10) == pytest.approx(log10_bf10, abs=1e-6)


@pytest.mark.parametrize("scale", [0.001, MEDIUM, 1000])
@pytest.mark.parametrize("n", [2, 3, 10, 50])
@pytest.mark.parametrize("t", [-6, 0.3, 2.5])
def test_the_integral_over_g_equals_the_one_over_the_effect_size(t, n, scale):
    above, below = factors_over_effect_size(t, n, scale)
    factors = jzs_bayes_factors(t, n, scale)
    assert np.exp(factors) == pytest.approx([above, below], rel=1e-6)
    assert factors.posterior_greater == pytest.approx(above / (above + below), rel=1e-6)
    assert factors.posterior_less == pytest.approx(below / (above + below), rel=1e-6)


def test_with_many_differences_the_prior_hardly_matters():
    assert jzs_bayes_factors(1.7, 10**6, MEDIUM).posterior_greater == pytest.approx(stats.norm.cdf(1.7), abs=1e-5)


@given(st.floats(0, 1e100), st.integers(2, 10**6), st.floats(1e-3, 1e3))
def test_factors_are_finite_and_mirror_each_other(t, n, scale):
    factors = jzs_bayes_factors(t, n, scale)
    assert np.isfinite(factors).all()
    assert factors == jzs_bayes_factors(-t, n, scale)[::-1]
    assert factors.posterior_greater >= 0.5 - 1e-12
