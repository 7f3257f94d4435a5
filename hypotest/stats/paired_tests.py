"""The one-sided paired tests that a plan can choose: the t test, Wilcoxon's, the permutation and the sign test."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hypotest.spec.analysis import TestName
from hypotest.stats import signflip
from hypotest.stats.differences import FloatArray
from hypotest.stats.frequentist import TailProbability, t_test
from hypotest.stats.half_width import HalfWidth
from hypotest.stats.samples import SampleSummary


class PairedTest:
    """The properties of a one-sided test of paired differences.

    Attributes:
        title: The test's name in a report.
        is_exact: Whether the test enumerates sign assignments, so that n differences cannot give a p-value below 2^-n.
        max_n_with_individual_draws: The largest n for which a simulation must draw individual differences. Above it,
            their mean and standard deviation are enough.
    """

    title: str
    is_exact = False
    max_n_with_individual_draws: int


class SignTest(PairedTest):
    """The sign test. It tests the median and not the mean, so it is implemented separately, in `stats.sign_test`."""

    title = "sign test"
    is_exact = True
    max_n_with_individual_draws = 300


class MeanTest(PairedTest, ABC):
    """A test of the mean difference, which can be applied to many studies at once."""

    @abstractmethod
    def p_values(self, sample: SampleSummary, boundary: float) -> tuple[TailProbability, TailProbability, bool]:
        """Return the p-values for a mean above and below `boundary`, and whether they are Monte Carlo estimates."""


class TTest(MeanTest):
    """The paired t test, generalised to several variance components.

    `HalfWidth` gives the half-width of the confidence interval at each significance level. The p-value is the level at
    which that half-width equals the mean's distance from the boundary.
    """

    title = "paired t test"
    max_n_with_individual_draws = 0

    def p_values(self, sample: SampleSummary, boundary: float) -> tuple[TailProbability, TailProbability, bool]:
        above, below = _t_test_p_values(sample, boundary)
        is_monte_carlo = False
        return above, below, is_monte_carlo


@dataclass(frozen=True)
class SignFlipTest(MeanTest):
    """An exact test that flips the signs of the differences.

    Attributes:
        test_one_study: Tests one study's distances from the boundary, given the tolerance for ties.
        test_batched: Tests many studies at once, provided that there are no ties. It returns the p-values for a mean
            above and below the boundary.
        efficiency: The asymptotic efficiency relative to the t test. Above `max_n_with_individual_draws`, a simulation
            approximates this test by a t test on `efficiency` times as many normal differences.
    """

    title: str
    test_one_study: Callable[[FloatArray, float], signflip.SignFlipPValues]
    test_batched: Callable[[FloatArray], tuple[FloatArray, FloatArray]]
    max_n_with_individual_draws: int
    efficiency: float

    is_exact = True

    def p_values(self, sample: SampleSummary, boundary: float) -> tuple[TailProbability, TailProbability, bool]:
        is_monte_carlo = False
        if sample.values is None:
            # Without the individual differences, approximate the test by a t test.
            n = sample.n
            # Like the exact test, this uses only the variance of the differences. That of the examples follows below.
            t = sample.without_example_variance.t_statistic(boundary) * math.sqrt(self.efficiency)
            above, below = (np.maximum(t_test(side * t, n - 1).p, 2.0**-n) for side in (1, -1))
        elif sample.is_continuous:  # Simulated differences have no ties.
            above, below = self.test_batched(sample.values - boundary)
        else:
            studies = sample.values.reshape(-1, sample.values.shape[-1])
            tie_tolerance = sample.tolerance  # Values that differ by at most this much count as equal.
            results = [self.test_one_study(values - boundary, tie_tolerance) for values in studies]
            above = np.reshape([tails.above for tails in results], sample.means.shape)
            below = np.reshape([tails.below for tails in results], sample.means.shape)
            is_monte_carlo = any(tails.is_monte_carlo for tails in results)
        if len(sample.components) > 1:
            # Flipping the signs of the seeds' differences ignores the variance from sampling examples, so the t test
            # that includes this variance must pass too.
            t_above, t_below = _t_test_p_values(sample, boundary)
            above, below = np.maximum(above, t_above.p), np.maximum(below, t_below.p)
        return _with_log10(above), _with_log10(below), is_monte_carlo


def _t_test_p_values(sample: SampleSummary, boundary: float) -> tuple[TailProbability, TailProbability]:
    """Return the t test's p-values for a mean above and below `boundary`, using all variance components."""
    distances = sample.means - boundary
    # This is the p-value for the side of the boundary on which the mean lies. Studies without variance are skipped.
    observed_side = HalfWidth(sample).p_value_at(np.abs(distances), compute_where=sample.standard_errors > 0)
    opposite_log10_p = np.log1p(-np.minimum(observed_side.p, 0.5)) / math.log(10)
    opposite_side = TailProbability(p=1 - observed_side.p, log10_p=opposite_log10_p)
    above = TailProbability(*np.where(distances > 0, observed_side, opposite_side))
    below = TailProbability(*np.where(distances < 0, observed_side, opposite_side))
    return above, below


def _with_log10(p: FloatArray) -> TailProbability:
    return TailProbability(p, np.log10(np.maximum(p, 1e-300)))


PAIRED_TESTS: dict[TestName, PairedTest] = {
    "t": TTest(),
    "sign": SignTest(),
    "wilcoxon": SignFlipTest(
        title="Wilcoxon signed-rank test",
        test_one_study=signflip.wilcoxon_test,
        test_batched=signflip.wilcoxon_test_batched,
        max_n_with_individual_draws=100,
        efficiency=3 / math.pi,
    ),
    "permutation": SignFlipTest(
        title="sign-flip permutation test",
        test_one_study=signflip.permutation_test,
        test_batched=signflip.permutation_test_batched,
        max_n_with_individual_draws=12,
        efficiency=1.0,
    ),
}
