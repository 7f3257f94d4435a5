"""The decision rule: a sample of differences goes in, and p-values, posterior probabilities and bounds come out.

Real verdicts, leave-one-out checks, power simulations and the error-rate benchmark all use `DecisionRule`. It is the
only code that applies the plan's choice of test, prior and skew allowance. Its callers see the allowance only as the
gap between an evidence's `p` and its `deciding_p`.
"""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from hypotest.spec.analysis import AnalysisOptions, OneSidedTest, Relation, one_sided_tests_for
from hypotest.stats.bayes import min_credible_t, posterior_probabilities
from hypotest.stats.differences import BoolArray, FloatArray
from hypotest.stats.evidence import NO_EVIDENCE, OneSidedEvidence, StatisticalEvidence, TestedComparison
from hypotest.stats.half_width import HalfWidth, SkewAllowance
from hypotest.stats.paired_tests import PAIRED_TESTS, MeanTest, PairedTest
from hypotest.stats.samples import RareExampleAllowance, SampleSummary
from hypotest.stats.sign_test import sign_test_bound, sign_test_evidence

DecisionBounds = tuple[float | None, float | None]
"""A lower and an upper bound. None stands for an infinite bound: no boundary on that side would pass."""

_MAX_N_TO_INVERT = 25
"""The largest sample for which the bounds of an exact test are found by bisection. Larger ones take too long."""
_BISECTION_STEPS = 14


@dataclass(frozen=True)
class DecisionRule:
    """The frequentist and the Bayesian criterion that a plan's analysis options define."""

    options: AnalysisOptions

    @property
    def paired_test(self) -> PairedTest:
        return PAIRED_TESTS[self.options.test]

    @property
    def _skew(self) -> SkewAllowance:
        # `skew: auto` can assume more skewness at significance levels below 5%, as after a correction for many
        # hypotheses, because the far tail of the t statistic is more sensitive to skew.
        return SkewAllowance(
            setting=self.options.skew, grows_at_small_levels=self.options.allows_more_skew_at_small_levels
        )

    def assuming_normality(self) -> "DecisionRule":
        """Return the rule for normally distributed differences: a plain t test, with the same prior and thresholds."""
        return DecisionRule(dataclasses.replace(self.options, skew=0, test="t"))

    def test(self, sample: SampleSummary, relation: Relation, margin: float) -> TestedComparison:
        """Run the one-sided tests that make up a comparison.

        Args:
            sample: The summary of the differences `left - right`, in one or many studies.
            relation: One of `<`, `>`, `~` and `!=`.
            margin: The comparison's margin.

        Returns:
            The evidence for each one-sided test and for its opposite, not corrected for other hypotheses or for looks.
        """
        one_sided_results = tuple(
            self._run_one_sided_test(sample, test) for test in one_sided_tests_for(relation, margin)
        )
        return TestedComparison(sample, relation, margin, one_sided_results)

    def estimate(self, sample: SampleSummary) -> float:
        """Return the quantity that one study's test is about: the mean difference, or the median for the sign test."""
        if isinstance(self.paired_test, MeanTest):
            return float(sample.means)
        assert sample.values is not None
        return float(np.median(sample.values))

    def passes(self, p: ArrayLike, posterior: ArrayLike) -> BoolArray:
        """Return whether p is below alpha and the posterior probability reaches the plan's threshold.

        If the posterior is NaN, the p-value decides alone.
        """
        falls_short = np.less(posterior, self.options.posterior)
        return np.logical_and(np.less(p, self.options.alpha), ~falls_short)

    def bounds(
        self, comparisons: Sequence[TestedComparison], support_level: float, refutation_level: float
    ) -> list[DecisionBounds]:
        """Return confidence bounds that agree with the verdict, by inverting the rule for one study.

        A bound is the boundary at which a one-sided test would only just pass both criteria. A bound that could support
        the prediction uses `support_level`, and one that could refute it uses `refutation_level`. For `a > b`, these
        are the lower and the upper bound.

        Args:
            comparisons: The tested comparisons of one prediction.
            support_level: The significance level for supporting the prediction.
            refutation_level: The significance level for refuting it.

        Returns:
            The lower and upper bound of each comparison's mean difference.
        """
        # Wherever any one of several tests is enough, the level is divided among them (Bonferroni).
        # `refutations` has one entry for each way in which a comparison can be false, such as two for `a ~ b`.
        n_refuting_tests = sum(len(comparison.refutations) for comparison in comparisons)
        refuting_test_level = refutation_level / max(1, n_refuting_tests)
        bounds = []
        for comparison in comparisons:
            supporting_test_level = support_level / (2 if comparison.relation == "!=" else 1)
            is_within_margin = abs(self.estimate(comparison.sample)) < comparison.margin
            both_support = (supporting_test_level, supporting_test_level)
            both_refute = (refuting_test_level, refuting_test_level)
            lower_level, upper_level = {
                ">": (supporting_test_level, refuting_test_level),
                "<": (refuting_test_level, supporting_test_level),
                "~": both_support if is_within_margin else both_refute,
                "!=": both_refute if is_within_margin else both_support,
            }[comparison.relation]
            bounds.append(
                (
                    self._bound(comparison, side=1, level=lower_level),
                    self._bound(comparison, side=-1, level=upper_level),
                )
            )
        return bounds

    def min_decisive_distance(self, rare: RareExampleAllowance) -> float | None:
        """Return the distance by which a mean must clear its boundary even if all examples score the same.

        `rare` describes the types of example that may be too rare to be in the test set. The result is None if the rule
        makes no allowance for them.
        """
        if not self.options.skew:
            return None
        # If none of n examples is of a rare type, the upper confidence bound on that type's share is 1 - alpha^(1/n).
        return float(rare.max_change_per_example * (1 - self.options.alpha ** (1 / rare.n_examples)))

    def _run_one_sided_test(self, sample: SampleSummary, test: OneSidedTest) -> OneSidedEvidence:
        """Test whether the mean lies on the predicted side of a boundary, and whether it lies on the opposite side."""
        above, below, is_monte_carlo = self._test_boundary(sample, test.boundary)
        # A measure such as the calibration error is biased on a finite test set. Each test must also pass with the
        # least favourable bias subtracted from the mean, which is the same as adding it to the boundary.
        downward_bias, upward_bias = sample.bias_range  # The first is at most 0, and the second at least 0.
        if upward_bias:
            without_bias, _, _ = self._test_boundary(sample, test.boundary + upward_bias)
            above = above._replace(deciding_p=np.maximum(above.deciding_p, without_bias.deciding_p))
        if downward_bias:
            _, without_bias, _ = self._test_boundary(sample, test.boundary + downward_bias)
            below = below._replace(deciding_p=np.maximum(below.deciding_p, without_bias.deciding_p))
        predicted, opposite = (above, below) if test.predicted_sign == 1 else (below, above)
        return OneSidedEvidence(test, predicted, opposite, is_monte_carlo)

    def _test_boundary(
        self, sample: SampleSummary, boundary: float
    ) -> tuple[StatisticalEvidence, StatisticalEvidence, bool]:
        """Return the evidence for a difference above and below a boundary, and whether it is a Monte Carlo estimate."""
        if not isinstance(self.paired_test, MeanTest):
            above, below = (sign_test_evidence(sample, side, boundary, self._skew) for side in (1, -1))
            return above, below, False
        varies = sample.standard_errors > 0
        is_monte_carlo = False
        above, below = (_test_equal_differences(sample, side, boundary) for side in (1, -1))
        if varies.any():
            upper_tail, lower_tail, is_monte_carlo = self.paired_test.p_values(sample, boundary)
            posterior_above, posterior_below = self._posteriors(sample, boundary)
            # As in `np.where`, the studies whose differences do not vary keep the evidence for equal differences.
            above = StatisticalEvidence(*upper_tail, posterior_above, deciding_p=upper_tail.p).where(varies, above)
            below = StatisticalEvidence(*lower_tail, posterior_below, deciding_p=lower_tail.p).where(varies, below)
        if self.options.skew:
            above = self._allow_for_skew(above, sample, side=1, boundary=boundary)
            below = self._allow_for_skew(below, sample, side=-1, boundary=boundary)
        # Under `tasks: fixed`, a seed's results may be correlated across tasks. The t test must then also pass with
        # the standard error that allows for this. For any other sample, `correlated` is None.
        correlated = sample.if_tasks_are_correlated
        if correlated:
            above = _require_t_test(above, correlated, side=1, boundary=boundary)
            below = _require_t_test(below, correlated, side=-1, boundary=boundary)
        return above, below, is_monte_carlo

    def _posteriors(self, sample: SampleSummary, boundary: float) -> tuple[FloatArray, FloatArray]:
        """Return the posterior probabilities that the mean is above and below the boundary.

        For speed, a simulation gets 1 where the probability reaches the plan's threshold and 0 elsewhere.
        """
        if not sample.is_simulated:
            return posterior_probabilities(sample, boundary, self.options.prior_scale)
        t = sample.t_statistic(boundary)
        min_t = min_credible_t(sample, self.options.prior_scale, self.options.posterior)
        return np.where(t >= min_t, 1.0, 0.0), np.where(-t >= min_t, 1.0, 0.0)

    def _allow_for_skew(
        self, evidence: StatisticalEvidence, sample: SampleSummary, side: int, boundary: float
    ) -> StatisticalEvidence:
        """Raise `deciding_p` by the skew allowance, for a mean above (`side` 1) or below (-1) the boundary."""
        # Only a verdict is needed for a simulated sample, or for a hypothetical one (data that the real study might
        # have had, such as more seeds). The studies whose p-value already fails can then be skipped.
        p_limit = self.options.alpha if sample.is_simulated or sample.is_hypothetical else 1
        needs_allowance = (evidence.p < p_limit) & ((sample.standard_errors > 0) | bool(sample.rare_allowance))
        if not needs_allowance.any():
            return evidence
        skewed = HalfWidth(sample, side, self._skew).p_value_at(side * (sample.means - boundary), needs_allowance)
        return evidence._replace(deciding_p=np.where(needs_allowance, np.maximum(skewed.p, evidence.p), evidence.p))

    def _bound(self, comparison: TestedComparison, side: int, level: float) -> float | None:
        """Return the lower (`side` 1) or upper (-1) bound.

        If the measure's bias may have raised the estimate, the lower bound is reduced by that amount. If it may have
        lowered the estimate, the upper bound is increased.
        """
        sample = comparison.sample
        if isinstance(self.paired_test, MeanTest):
            bound = self._bound_of_mean(comparison, side, level)
        else:
            bound = sign_test_bound(sample, side, level, self.options.posterior, self._skew)
        downward_bias, upward_bias = sample.bias_range
        if bound is None:
            return None
        bound -= upward_bias if side == 1 else downward_bias
        # Clip the bound to the range of possible differences. This is skipped if a boundary is not strictly inside that
        # range, because the clipped bound could then disagree with the verdict.
        if sample.value_range:
            low, high = sample.value_range
            if all(low < boundary < high for boundary in comparison.boundaries):
                return min(max(bound, low), high)
        return bound

    def _bound_of_mean(self, comparison: TestedComparison, side: int, level: float) -> float | None:
        """Return a bound of the mean difference, using the widest half-width of all the criteria."""
        sample = comparison.sample
        mean, standard_error = float(sample.means), float(sample.standard_errors)
        half_width = float(HalfWidth(sample, side, self._skew).at_level(level))
        if not standard_error and sample.value_range:  # This inverts `_test_equal_differences`.
            range_end = sample.value_range[0 if side == 1 else 1]
            return float(range_end + (mean - range_end) * level ** (1 / sample.n))
        if not standard_error:  # All differences are equal, so only the sign test applies.
            on_boundary = [boundary for boundary in comparison.boundaries if not sample.sign_relative_to(boundary)]
            centre = on_boundary[0] if on_boundary else mean
            sign_test_p = 2.0**-sample.n
            return centre - side * half_width if sign_test_p < level else None
        min_t = float(min_credible_t(sample, self.options.prior_scale, self.options.posterior))
        bayesian_half_width = standard_error * min_t
        unskewed_half_width = float(HalfWidth(sample).at_level(level))
        if self.paired_test.is_exact:
            unskewed_half_width = self._exact_half_width(comparison, side, level, unskewed_half_width)
            half_width = half_width if self.options.skew else unskewed_half_width
        correlated = sample.if_tasks_are_correlated
        correlated_half_width = float(HalfWidth(correlated).at_level(level)) if correlated else 0.0
        half_width = max(half_width, unskewed_half_width, bayesian_half_width, correlated_half_width)
        return mean - side * half_width if math.isfinite(half_width) else None

    def _exact_half_width(self, comparison: TestedComparison, side: int, level: float, t_half_width: float) -> float:
        """Return the half-width of an exact test, found by bisection.

        For large samples, the t test's `t_half_width` is used instead. It is clamped so that the bound agrees
        with the exact test at each of the comparison's boundaries.
        """
        sample = comparison.sample
        paired_test = self.paired_test
        assert sample.values is not None and isinstance(paired_test, MeanTest)
        mean, n = float(sample.means), sample.values.size

        def is_significant(half_width: float) -> bool:
            above, below, _ = paired_test.p_values(sample, mean - side * half_width)
            return bool((above if side > 0 else below).p < level)

        smallest_possible_p = 2.0**-n
        if smallest_possible_p >= level:
            return math.inf
        too_narrow = 0.0
        # At this half-width all differences lie on one side of the boundary, which gives the smallest possible p-value.
        wide_enough = max(t_half_width, float(np.abs(sample.values - mean).max())) * 1.001 + 2 * sample.tolerance
        for boundary in comparison.boundaries:
            half_width = side * (mean - boundary)
            if too_narrow < half_width < wide_enough:
                if is_significant(half_width):
                    wide_enough = half_width * (1 - 1e-9)
                else:
                    too_narrow = half_width
        if n > _MAX_N_TO_INVERT:
            return min(max(t_half_width, too_narrow), wide_enough)
        for _ in range(_BISECTION_STEPS):
            middle = (too_narrow + wide_enough) / 2
            if is_significant(middle):
                wide_enough = middle
            else:
                too_narrow = middle
        return wide_enough


def _test_equal_differences(sample: SampleSummary, side: int, boundary: float) -> StatisticalEvidence:
    """Return the evidence for a difference above (`side` 1) or below (-1) the boundary, if all differences are equal.

    The p-value is q^n, where q is the probability of one such difference under the null hypothesis. In general q is
    1/2, as in a sign test. But if the differences have a known range, q can be larger. Take `improvement(a, b) > 0.9`,
    the claim that `a` beats `b` with a probability above 0.9. Even if that probability is only 0.9, nine tasks in ten
    may show the highest possible value of 1, so q is 0.9. With a known range, Markov's inequality therefore gives q.
    """
    probability = np.array(0.5)
    is_on_side = sample.sign_relative_to(boundary) == side
    if sample.value_range:
        range_end = sample.value_range[0 if side == 1 else 1]
        distance = np.maximum(side * (sample.means - range_end), 1e-12)
        probability = np.clip(side * (boundary - range_end) / distance, 1e-12, 1.0)
    p = probability**sample.n
    evidence = StatisticalEvidence(p, sample.n * np.log10(probability), NO_EVIDENCE.posterior, deciding_p=p)
    return evidence.where(is_on_side, NO_EVIDENCE)


def _require_t_test(
    evidence: StatisticalEvidence, sample: SampleSummary, side: int, boundary: float
) -> StatisticalEvidence:
    """Raise `deciding_p` to the p-value of a plain t test on `sample`, for a mean above (`side` 1) or below (-1)."""
    varies = sample.standard_errors > 0
    if not varies.any():
        return evidence
    p = HalfWidth(sample).p_value_at(side * (sample.means - boundary), varies).p
    return evidence._replace(deciding_p=np.where(varies, np.maximum(evidence.deciding_p, p), evidence.deciding_p))
