"""Compute p-values and posterior probabilities for one-sided tests, comparisons and whole predictions.

A prediction consists of comparisons, and a comparison of one or two one-sided tests. For example, `a ~ b` with margin m
tests both `a - b > -m` and `a - b < m`. Nothing here is corrected for other hypotheses or for looks; `decision` does
that. Every number is an array with one entry per study.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hypotest.spec.analysis import AnalysisOptions, OneSidedTest, Relation, one_sided_tests_for
from hypotest.stats.bayes import min_credible_t, posterior_probabilities
from hypotest.stats.differences import BoolArray, FloatArray
from hypotest.stats.half_width import HalfWidth
from hypotest.stats.paired_tests import PAIRED_TESTS
from hypotest.stats.samples import SampleSummary

IndexArray = NDArray[np.intp]


class StatisticalEvidence(NamedTuple):
    """The frequentist and the Bayesian result for one statement about a mean.

    Attributes:
        p: The p-value.
        log10_p: Its base-10 logarithm, which stays finite when `p` underflows.
        posterior: The posterior probability of the statement. It is NaN if all differences are equal, in which case the
            p-value decides alone.
        p_skew: The p-value with the skew allowance. It is never smaller than `p`, so it is the stricter criterion.
    """

    p: FloatArray
    log10_p: FloatArray
    posterior: FloatArray
    p_skew: FloatArray

    def where(self, mask: BoolArray, other: "StatisticalEvidence") -> "StatisticalEvidence":
        """Return this evidence in the studies where `mask` is true, and `other` elsewhere."""
        return StatisticalEvidence(
            *(np.where(mask, value, other_value) for value, other_value in zip(self, other, strict=True))
        )

    def with_adjusted_p(self, adjust: Callable[[FloatArray], FloatArray]) -> "StatisticalEvidence":
        """Return a copy with `adjust` applied to both `p` and `p_skew`."""
        p = adjust(self.p)
        factor = np.where(self.p > 0, p, 1.0) / np.where(self.p > 0, self.p, 1.0)
        return StatisticalEvidence(p, self.log10_p + np.log10(factor), self.posterior, adjust(self.p_skew))


NO_EVIDENCE = StatisticalEvidence(np.array(1.0), np.array(0.0), np.array(np.nan), np.array(1.0))
_FIRST_INDEX = np.array(0)


class TestedDirection(NamedTuple):
    """The evidence for a one-sided test (`forward`) and for its opposite (`reverse`).

    `exact` is false only if a sign-flip test had to use Monte Carlo sampling.
    """

    one_sided_test: OneSidedTest
    forward: StatisticalEvidence
    reverse: StatisticalEvidence
    exact: bool


class TestedComparison(NamedTuple):
    """A comparison with the results of its one-sided tests."""

    relation: Relation
    directions: tuple[TestedDirection, ...]

    @property
    def support(self) -> StatisticalEvidence:
        """The evidence that the comparison holds. `!=` needs any of its one-sided tests, and the others need all."""
        combine = _any_of if self.relation == "!=" else _all_of
        evidence, _ = combine([direction.forward for direction in self.directions])
        return evidence

    @property
    def refutations(self) -> list[StatisticalEvidence]:
        """The evidence for each way in which the comparison can be false. Any one of them refutes it.

        A `!=` comparison without a margin cannot be refuted, because exact equality cannot be shown.
        """
        reverse = [direction.reverse for direction in self.directions]
        if self.relation != "!=":
            return reverse
        return [_all_of(reverse)[0]] if self.directions[0].one_sided_test.boundary else []


class PredictionEvidence(NamedTuple):
    """The evidence for and against a whole prediction, before any correction. The default is no evidence (p = 1).

    Attributes:
        support: The evidence that all comparisons hold.
        negation: The evidence that at least one comparison is false.
        weakest_index: The index of the comparison with the weakest support.
        refuting_index: The index of the comparison with the strongest evidence against it.
    """

    support: StatisticalEvidence = NO_EVIDENCE
    negation: StatisticalEvidence = NO_EVIDENCE
    weakest_index: IndexArray = _FIRST_INDEX
    refuting_index: IndexArray = _FIRST_INDEX

    def where(self, mask: BoolArray, other: "PredictionEvidence") -> "PredictionEvidence":
        """Return this evidence in the studies where `mask` is true, and `other` elsewhere."""
        return PredictionEvidence(
            self.support.where(mask, other.support),
            self.negation.where(mask, other.negation),
            np.where(mask, self.weakest_index, other.weakest_index),
            np.where(mask, self.refuting_index, other.refuting_index),
        )

    def without_invalid(self, is_invalid: BoolArray) -> "PredictionEvidence":
        """Return a copy that has no evidence in the studies where the hypothesis is invalid."""
        return PredictionEvidence().where(is_invalid, self)


def evaluate_comparison(
    sample: SampleSummary, relation: Relation, margin: float, analysis: AnalysisOptions
) -> TestedComparison:
    """Run the one-sided tests that make up a comparison.

    Args:
        sample: The summary of the differences `left - right`.
        relation: One of `<`, `>`, `~` and `!=`.
        margin: The comparison's margin.
        analysis: The plan's analysis options, which choose the test, the prior and the skew allowance.

    Returns:
        The uncorrected evidence for each one-sided test and for its opposite.
    """
    return TestedComparison(
        relation, tuple(run_one_sided_test(sample, test, analysis) for test in one_sided_tests_for(relation, margin))
    )


def combine_comparisons(comparisons: Sequence[TestedComparison]) -> PredictionEvidence:
    """Combine tested comparisons into the evidence for and against the whole prediction.

    All comparisons must hold, so the support is that of the weakest one. Refuting any one refutes the prediction.
    """
    support, weakest = _all_of([comparison.support for comparison in comparisons])
    refutations = []
    for index, comparison in enumerate(comparisons):
        refutations += [(evidence, index) for evidence in comparison.refutations]
    if not refutations:
        return PredictionEvidence(support, weakest_index=weakest)
    negation, best = _any_of([evidence for evidence, _ in refutations])
    return PredictionEvidence(support, negation, weakest, np.take([index for _, index in refutations], best))


def run_one_sided_test(sample: SampleSummary, test: OneSidedTest, analysis: AnalysisOptions) -> TestedDirection:
    """Test whether the mean lies on the predicted side of a boundary, and whether it lies on the opposite side."""
    n = sample.n
    varies = sample.standard_errors > 0
    exact = True
    # If all differences are equal, only a sign test applies: n differences on the same side have p = 2^-n.
    unanimous = StatisticalEvidence(
        np.array(2.0**-n), np.array(-n * math.log10(2)), NO_EVIDENCE.posterior, np.array(2.0**-n)
    )
    above, below = (unanimous.where(sample.sign_relative_to(test.boundary) == sign, NO_EVIDENCE) for sign in (1, -1))
    if varies.any():
        upper_tail, lower_tail, exact = PAIRED_TESTS[analysis.test].p_values(sample, test.boundary)
        posterior_above, posterior_below = _posteriors(sample, test.boundary, analysis)
        above = StatisticalEvidence(*upper_tail, posterior_above, upper_tail.p).where(varies, above)
        below = StatisticalEvidence(*lower_tail, posterior_below, lower_tail.p).where(varies, below)
    if analysis.skew:
        above = _add_skew_allowance(above, sample, 1, test.boundary, analysis)
        below = _add_skew_allowance(below, sample, -1, test.boundary, analysis)
    forward, reverse = (above, below) if test.side == 1 else (below, above)
    return TestedDirection(test, forward, reverse, exact)


def passes_thresholds(p: ArrayLike, posterior: ArrayLike | None, analysis: AnalysisOptions) -> BoolArray:
    """Return whether p is below alpha and the posterior probability reaches the plan's threshold.

    If the posterior is None or NaN, the p-value decides alone.
    """
    falls_short = np.less(np.asarray(posterior, dtype=np.float64), analysis.posterior)
    return np.logical_and(np.less(p, analysis.alpha), ~falls_short)


def _add_skew_allowance(
    evidence: StatisticalEvidence, sample: SampleSummary, side: int, boundary: float, analysis: AnalysisOptions
) -> StatisticalEvidence:
    """Return the evidence with `p_skew` computed for a mean above (`side` 1) or below (-1) the boundary."""
    # A simulation needs only verdicts, so it skips the studies whose p-value already fails.
    p_limit = analysis.alpha if sample.is_simulated else 1
    is_needed = (evidence.p < p_limit) & ((sample.standard_errors > 0) | bool(sample.rare))
    if not is_needed.any():
        return evidence
    skewed = HalfWidth(sample, side, analysis.skew).p_value_at(side * (sample.means - boundary), is_needed)
    return evidence._replace(p_skew=np.where(is_needed, np.maximum(skewed.p, evidence.p), evidence.p))


def _posteriors(sample: SampleSummary, boundary: float, analysis: AnalysisOptions) -> tuple[FloatArray, FloatArray]:
    """Return the posterior probabilities that the mean is above and below the boundary.

    For speed, a simulation gets 1 where the probability reaches the plan's threshold and 0 elsewhere.
    """
    if not sample.is_simulated:
        return posterior_probabilities(sample, boundary, analysis.prior_scale)
    t = sample.t_statistic(boundary)
    min_t = min_credible_t(sample, analysis.prior_scale, analysis.posterior)
    return np.where(t >= min_t, 1.0, 0.0), np.where(-t >= min_t, 1.0, 0.0)


def _all_of(parts: Sequence[StatisticalEvidence]) -> tuple[StatisticalEvidence, IndexArray]:
    """Combine statements that must all hold, by the intersection-union test.

    The result has the largest p-value and the smallest posterior. The index of the weakest statement is returned too.
    """
    stacked = _stack(parts)
    combined = StatisticalEvidence(*np.max(stacked, axis=1))._replace(posterior=np.fmin.reduce(stacked.posterior))
    # If all differences of one statement are equal and fail to support it, the other posteriors are irrelevant.
    is_against = ((stacked.p == 1) & np.isnan(stacked.posterior)).any(axis=0)
    return NO_EVIDENCE.where(is_against, combined), _extreme_index(stacked, -1)


def _any_of(parts: Sequence[StatisticalEvidence]) -> tuple[StatisticalEvidence, IndexArray]:
    """Combine statements of which one must hold, by Bonferroni's test.

    The p-value is the smallest one times the number of statements. The posterior and the returned index are those of
    the strongest statement.
    """
    stacked = _stack(parts)
    best, position = StatisticalEvidence(*np.min(stacked, axis=1)), _extreme_index(stacked, 1)
    p, p_skew = (np.minimum(1.0, smallest * len(parts)) for smallest in (best.p, best.p_skew))
    posterior = np.take_along_axis(stacked.posterior, position[None], 0)[0]
    return StatisticalEvidence(p, np.minimum(0.0, best.log10_p + math.log10(len(parts))), posterior, p_skew), position


def _stack(parts: Sequence[StatisticalEvidence]) -> StatisticalEvidence:
    """Stack the evidence for several statements along a new first axis of each field."""
    fields = np.broadcast_arrays(*(field for part in parts for field in part))
    return StatisticalEvidence(*np.swapaxes(np.reshape(fields, (len(parts), -1, *fields[0].shape)), 0, 1))


def _extreme_index(stacked: StatisticalEvidence, sign: int) -> IndexArray:
    """Return the index of the strongest (`sign` 1) or weakest (-1) statement, by `p_skew` and then by `p`.

    Exact tests often tie. The posterior then breaks the tie, so that the order of the statements does not matter.
    """
    negated_posterior = -np.where(np.isnan(stacked.posterior), 1.0, stacked.posterior)
    keys = negated_posterior, stacked.log10_p.round(11), np.log10(np.maximum(stacked.p_skew, 1e-300)).round(11)
    return np.asarray(np.lexsort([sign * key for key in keys], axis=0)[0])
