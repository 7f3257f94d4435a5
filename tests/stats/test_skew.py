import dataclasses
import math

import numpy as np
import pytest
from scipy import integrate, special, stats

from hypotest.spec.analysis import AnalysisOptions
from hypotest.stats import samples
from hypotest.stats.half_width import HalfWidth, SkewAllowance
from hypotest.stats.rule import DecisionRule
from tests.stats.known_answers import sample_of, with_t


def evidence(sample, relation=">", **analysis):
    return DecisionRule(AnalysisOptions(**analysis)).test(sample, relation, 0.0).support


def critical(n, skew, level=0.05):
    sample = sample_of(with_t(0, n))
    return float(HalfWidth(sample, 1, SkewAllowance(skew)).at_level(level) / sample.standard_errors)


@pytest.mark.parametrize("t", [-1, 0.5, 3, 40, 1e4])
def test_two_exponential_differences_have_a_closed_form(t):
    """Their sum is Gamma(2), and their distance over their sum is uniform, whatever the sum."""
    tail = integrate.quad(lambda share: special.gammainc(2, 2 / (1 + t * share)), 0, 1, points=[min(0.5, 1 / abs(t))])
    assert evidence(sample_of(with_t(t, 2))).deciding_p == pytest.approx(tail[0], rel=0.01 if t < 100 else 0.05)


@pytest.mark.parametrize(("n", "skew"), [(3, 2), (5, 2), (7, 2.9), (10, 1), (13, 1.6), (35, 3), (100, 1), (200, 2)])
def test_gamma_differences_exceed_the_critical_t_as_often_as_the_level_says(n, skew):
    shape, studies = 4 / skew**2, 4_000_000 // n
    t = stats.ttest_1samp(-np.random.default_rng(n).gamma(shape, size=(studies, n)), -shape, axis=1).statistic
    for level in (0.05, 0.01):
        assert (t > critical(n, skew, level)).mean() == pytest.approx(level, abs=3.5 * math.sqrt(level / studies))


def test_the_allowance_by_count_and_adverse_skewness():
    adverse = np.array([-2, 0, 0.6, 2])
    expected = {
        2: [2] * 4,
        5: [2] * 4,
        6: [1.8, 1.8, 1.9, 3],
        9: [1.2, 1.2, 1.9, 3],
        10: [1, 1, 1.9, 3],
        80: [1, 1, 1.9, 3],
    }
    for count, values in expected.items():
        assert SkewAllowance("auto", True).assumed_skewness(count, adverse, 0.05) == pytest.approx(values)
    assert SkewAllowance(0.5).assumed_skewness(4, adverse, 0.05) == pytest.approx([0.5] * 4)


def test_only_a_long_tail_against_the_claim_raises_the_allowance():
    values = np.array([5.0, 5.2, 4.8, 5.1, 4.9, 5.3, 5.0, 4.7, 5.1, 3.9, 5.6, 4.4])
    adverse, sample = -stats.skew(values), samples.summarize_paired(values - 4.5)
    assert adverse > 0.5
    assert evidence(sample).deciding_p == pytest.approx(evidence(sample, skew=1 + 1.5 * adverse).deciding_p)
    assert evidence(samples.summarize_paired(4.5 - values), "<").deciding_p == pytest.approx(
        evidence(sample).deciding_p
    )
    below = samples.summarize_paired(values - 5.5)
    assert evidence(below, "<").deciding_p == pytest.approx(evidence(below, "<", skew=1.6).deciding_p)  # The least.


@pytest.mark.parametrize("test", ["t", "wilcoxon", "permutation"])
@pytest.mark.parametrize("n", [2, 5, 8, 20])
def test_the_deciding_p_is_never_below_p_and_falls_as_t_rises(test, n):
    found = [evidence(sample_of(with_t(t, n)), test=test) for t in (-30, -2, 0, 1, 3, 10, 1e3, 1e5)]
    assert all(own.p <= own.deciding_p <= 1 for own in found)
    assert np.all(np.diff([own.deciding_p for own in found]) <= 0)
    symmetric = evidence(sample_of(with_t(3, n)), test=test, skew=0)
    assert symmetric.deciding_p == symmetric.p == found[4].p < found[4].deciding_p or found[4].p == 2.0**-n


@pytest.mark.parametrize(
    ("n", "level", "skewness"), [(10, 0.05, 1), (10, 0.01, 2), (10, 0.001, 2), (12, 0.01, 1.6), (15, 0.01, 1)]
)
def test_the_least_assumed_skewness_rises_at_the_small_levels_of_a_family(n, level, skewness):
    sample = samples.summarize_paired(np.linspace(-1, 1, n))
    today, first_version = (
        HalfWidth(sample, 1, SkewAllowance("auto", grows)).at_level(level) for grows in (True, False)
    )
    assert today / sample.standard_errors == pytest.approx(critical(n, skewness, level))
    assert first_version / sample.standard_errors == pytest.approx(critical(n, 1, level))


@pytest.mark.parametrize("t", [-3, 0.5, 2.5, 6, 40, 1e200])
def test_a_hypothetical_sample_has_the_same_p_value_wherever_that_could_pass(t):
    """The two variance components need a root search, for which hypothetical samples use another solver."""
    sample = dataclasses.replace(sample_of(with_t(1, 6)), means=np.array(float(t)))
    examples = samples.make_component(50, np.array(3.0), np.array(-0.5))
    sample = dataclasses.replace(sample, components=(*sample.components, examples))
    real = evidence(sample).deciding_p
    hypothetical = evidence(dataclasses.replace(sample, is_hypothetical=True)).deciding_p
    assert min(hypothetical, 0.05) == pytest.approx(min(real, 0.05), rel=1e-6, abs=0)
