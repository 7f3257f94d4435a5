"""Hold the evidence for one-sided tests, and combine it into the evidence for comparisons and whole predictions.

A prediction consists of comparisons, and a comparison of one or two one-sided tests. For example, `a ~ b` with margin m
tests both `a - b > -m` and `a - b < m`. Nothing here is corrected for other hypotheses or for looks; the module
`decision` does that.

Every number is an array with one entry per study, so that a power analysis can test thousands of simulated studies at
once. A real verdict has a single entry.
"""

import math
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hypotest.spec.analysis import OneSidedTest, Relation
from hypotest.stats.differences import BoolArray, FloatArray
from hypotest.stats.samples import SampleSummary

IndexArray = NDArray[np.intp]


class StatisticalEvidence(NamedTuple):
    """The frequentist and the Bayesian result for one statement about a mean.

    Attributes:
        p: The p-value of the plan's test.
        log10_p: Its base-10 logarithm, which stays finite when `p` underflows.
        posterior: The posterior probability of the statement. It is NaN if all differences are equal, in which case the
            p-value decides alone.
        deciding_p: The p-value on which verdicts rest. It includes the skew allowance, so it is never smaller than `p`.
    """

    p: FloatArray
    log10_p: FloatArray
    posterior: FloatArray
    deciding_p: FloatArray

    def where(self, mask: BoolArray, other: "StatisticalEvidence") -> "StatisticalEvidence":
        """Return this evidence in the studies where `mask` is true, and `other` elsewhere."""
        return StatisticalEvidence(
            *(np.where(mask, value, other_value) for value, other_value in zip(self, other, strict=True))
        )

    def with_adjusted_p(self, adjust: Callable[[FloatArray], FloatArray]) -> "StatisticalEvidence":
        """Return a copy with `adjust` applied to both `p` and `deciding_p`."""
        p = adjust(self.p)
        # `log10_p` is shifted to match the new `p`. It stays as it is where `p` has underflowed to 0.
        factor = np.where(self.p > 0, p, 1.0) / np.where(self.p > 0, self.p, 1.0)
        return StatisticalEvidence(p, self.log10_p + np.log10(factor), self.posterior, adjust(self.deciding_p))


NO_EVIDENCE = StatisticalEvidence(
    p=np.array(1.0), log10_p=np.array(0.0), posterior=np.array(np.nan), deciding_p=np.array(1.0)
)
_FIRST_INDEX = np.array(0)


class OneSidedEvidence(NamedTuple):
    """The evidence that the mean lies on the side of a boundary that a test predicts, and on the opposite side.

    The p-values are Monte Carlo estimates only if a sign-flip test had too many sign assignments to enumerate.
    """

    one_sided_test: OneSidedTest
    predicted_side: StatisticalEvidence
    opposite_side: StatisticalEvidence
    is_monte_carlo: bool


class TestedComparison(NamedTuple):
    """A comparison and its sample, with the results of its one-sided tests."""

    sample: SampleSummary
    relation: Relation
    margin: float
    one_sided_results: tuple[OneSidedEvidence, ...]

    @property
    def boundaries(self) -> list[float]:
        """The values against which the mean difference was tested."""
        return [result.one_sided_test.boundary for result in self.one_sided_results]

    @property
    def support(self) -> StatisticalEvidence:
        """The evidence that the comparison holds. `!=` needs any of its one-sided tests, and the others need all."""
        combine = _any_of if self.relation == "!=" else _all_of
        evidence, _ = combine([result.predicted_side for result in self.one_sided_results])
        return evidence

    @property
    def refutations(self) -> list[StatisticalEvidence]:
        """The evidence for each way in which the comparison can be false. Any one of them refutes it.

        A `!=` comparison without a margin cannot be refuted, because exact equality cannot be shown.
        """
        opposite_sides = [result.opposite_side for result in self.one_sided_results]
        if self.relation != "!=":
            return opposite_sides
        if not self.margin:
            return []
        equivalence, _ = _all_of(opposite_sides)
        return [equivalence]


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
    negation, strongest_refutation = _any_of([evidence for evidence, _ in refutations])
    return PredictionEvidence(
        support, negation, weakest, np.take([index for _, index in refutations], strongest_refutation)
    )


def _all_of(parts: Sequence[StatisticalEvidence]) -> tuple[StatisticalEvidence, IndexArray]:
    """Combine statements that must all hold, by the intersection-union test.

    The result has the largest p-value and the smallest posterior. The index of the weakest statement is returned too.
    """
    stacked = _stack(parts)
    largest = StatisticalEvidence(*np.max(stacked, axis=1))
    combined = largest._replace(posterior=np.fmin.reduce(stacked.posterior))  # `fmin` ignores NaN.
    # A statement has p = 1 and no posterior if its differences are all equal and do not support it. `fmin` would skip
    # that statement and report the others' posterior, so the combination is given no evidence instead.
    has_unsupported_statement = ((stacked.p == 1) & np.isnan(stacked.posterior)).any(axis=0)
    return NO_EVIDENCE.where(has_unsupported_statement, combined), _index_of_statement(stacked, "weakest")


def _any_of(parts: Sequence[StatisticalEvidence]) -> tuple[StatisticalEvidence, IndexArray]:
    """Combine statements of which one must hold, by Bonferroni's test.

    The p-value is the smallest one times the number of statements. The posterior and the returned index are those of
    the strongest statement.
    """
    stacked = _stack(parts)
    strongest = _index_of_statement(stacked, "strongest")
    combined = StatisticalEvidence(
        p=np.minimum(1.0, stacked.p.min(axis=0) * len(parts)),
        log10_p=np.minimum(0.0, stacked.log10_p.min(axis=0) + math.log10(len(parts))),
        posterior=np.take_along_axis(stacked.posterior, strongest[None], 0)[0],
        deciding_p=np.minimum(1.0, stacked.deciding_p.min(axis=0) * len(parts)),
    )
    return combined, strongest


def _stack(parts: Sequence[StatisticalEvidence]) -> StatisticalEvidence:
    """Stack the evidence for several statements along a new first axis of each field."""
    fields = np.broadcast_arrays(*(field for part in parts for field in part))
    by_statement = np.reshape(fields, (len(parts), -1, *fields[0].shape))  # (statements, fields, ...)
    return StatisticalEvidence(*np.swapaxes(by_statement, 0, 1))


def _index_of_statement(stacked: StatisticalEvidence, which: Literal["strongest", "weakest"]) -> IndexArray:
    """Return the index of the strongest or the weakest statement, by `deciding_p` and then by `p`.

    Exact tests often tie. The posterior then breaks the tie, so that the order of the statements does not matter.
    """
    negated_posterior = -np.where(np.isnan(stacked.posterior), 1.0, stacked.posterior)
    # `lexsort` sorts by the last key first. Rounding keeps round-off from breaking a tie.
    keys = negated_posterior, stacked.log10_p.round(11), np.log10(np.maximum(stacked.deciding_p, 1e-300)).round(11)
    sign = 1 if which == "strongest" else -1
    return np.asarray(np.lexsort([sign * key for key in keys], axis=0)[0])
