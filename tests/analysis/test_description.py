import math

import numpy as np
import pytest

from hypotest.analysis.comparison_data import ComparisonData
from hypotest.analysis.comparison_result import build_comparison_result, build_unmeasured_result, run_two_sided_test
from hypotest.spec.analysis import AnalysisOptions
from hypotest.stats.rule import DecisionRule
from tests.stats.known_answers import (
    MEDIUM,
    SLEEP_X,
    SLEEP_Y,
    comparison,
    factors_over_effect_size,
    paired,
    posterior_above,
    sample_of,
    with_t,
)


def described(left, right, relation="<", margin=0.0, **options):
    compared, sample, analysis = comparison(relation, margin), paired(left, right), AnalysisOptions(**options)
    levels = dict(zip(compared.cells, (np.mean(left), np.mean(right)), strict=True))
    pairs = ComparisonData(analysis, (sample,), tuple(range(sample.n)), np.array(left), np.array(right), levels)
    return build_comparison_result(
        compared, pairs, DecisionRule(analysis).test(pairs.sample, relation, margin), (None, None)
    )


def test_the_sleep_data():
    result = described(SLEEP_X, SLEEP_Y)
    zero = result.against_zero
    # R's t.test
    assert (result.n, zero.df, result.left.mean, result.right.mean) == pytest.approx((10, 9, 0.75, 2.33))
    assert (result.estimate, *result.ci) == pytest.approx((-1.58, -2.4598858, -0.7001142))
    assert zero.t == pytest.approx(-4.0621, abs=5e-5)
    assert (zero.p, 10**zero.log10_p, 2 * result.p) == pytest.approx([0.0028328902] * 3)
    # TOSTER
    assert (result.dz, *result.dz_ci) == pytest.approx((-1.284558, -2.1180165, -0.4146278), abs=1e-6)
    # BayesFactor
    factors = 10 ** np.array([zero.log10_bf10, zero.log10_bf_less, zero.log10_bf_greater])
    assert factors == pytest.approx([17.25888, 34.41694, 0.1008246])
    assert result.posterior_probability == pytest.approx(34.41694 / (34.41694 + 0.1008246))


def test_the_margin_moves_p_but_not_the_test_against_zero():
    plain, equivalent = described(SLEEP_X, SLEEP_Y), described(SLEEP_X, SLEEP_Y, "~", 0.5)
    assert equivalent.p == pytest.approx(0.989, abs=5e-4)  # TOSTER
    assert (equivalent.against_zero, equivalent.dz, equivalent.ci) == (plain.against_zero, plain.dz, plain.ci)


def test_logarithms_outlive_the_numbers():
    zero = run_two_sided_test(sample_of(with_t(100, 1320)), MEDIUM)
    # By arbitrary-precision arithmetic; the p is two-sided.
    assert (zero.p, zero.log10_p, zero.log10_bf10) == pytest.approx((0, -617.316377, 613.436092), abs=1e-6)


@pytest.mark.parametrize("unit", [2.0**-600, 1, 2.0**600])
def test_extreme_units(unit):
    result = described([unit, 2 * unit], [0.0, 0.0])
    # With one degree of freedom t is Cauchy: p = 1 - 2 atan(3) / pi, and the interval reaches tan(0.475 pi) errors.
    assert (result.against_zero.t, result.against_zero.p) == pytest.approx((3, 0.204833), abs=1e-6)
    assert result.ci[1] / unit == pytest.approx(1.5 + 0.5 * math.tan(0.475 * math.pi))


@pytest.mark.parametrize(
    ("left", "right", "p", "p_two_sided"),
    [([0.3] * 10, [0.6] * 10, 2**-10, 2**-9), ([4.28, 4.34], [4.33, 4.39], 0.25, 0.5), ([0.5] * 4, [0.5] * 4, 1, 1)],
)
def test_equal_differences_have_no_t_effect_size_or_posterior(left, right, p, p_two_sided):
    result = described(left, right)
    zero = result.against_zero
    assert (result.p, zero.p, 10**zero.log10_p) == pytest.approx((p, p_two_sided, p_two_sided))
    assert {zero.t, zero.log10_bf10, result.dz, result.dz_ci, result.posterior_probability, result.prior_curve} == {
        None
    }


@pytest.mark.parametrize(("relation", "margin", "side"), [("<", 1, -1), (">", 1, 1), ("~", 2, 1), ("!=", 1, -1)])
def test_the_prior_curve_follows_the_deciding_link(relation, margin, side):
    result = described(SLEEP_X, SLEEP_Y, relation, margin, prior_scale=0.33)
    curve, error = result.prior_curve, np.std(SLEEP_X - SLEEP_Y, ddof=1) / math.sqrt(10)
    t = side * (-1.58 - (margin if relation == ">" else -margin)) / error
    assert curve.posterior_probability == pytest.approx([posterior_above(t, 10, scale) for scale in curve.scales])
    expected = [math.log10(np.mean(factors_over_effect_size(-1.58 / error, 10, scale))) for scale in curve.scales]
    assert curve.log10_bf10 == pytest.approx(expected)
    assert curve.posterior_probability[curve.scales.index(0.33)] == result.posterior_probability


def test_an_unmeasured_comparison_keeps_its_size_and_has_no_numbers():
    result = build_unmeasured_result(comparison("~", 0.1), 10)
    assert (result.label, result.margin, result.n) == ("a ~ b", 0.1, 10)
    assert {result.estimate, result.p, result.left.mean, result.against_zero} == {None}


@pytest.mark.parametrize("test", ["t", "wilcoxon", "permutation"])
def test_the_links_of_equal_differences_have_no_t(test):
    found = described([0.3] * 10, [0.6] * 10, "~", 0.1, test=test)
    assert [link.t for link in found.links] == [None, None]
