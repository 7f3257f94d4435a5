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

from hypotest.spec.analysis import Analysis, Link, Relation, links_of
from hypotest.stats.bayes import credible_t, posteriors
from hypotest.stats.differences import Flags, Floats
from hypotest.stats.half_width import HalfWidth
from hypotest.stats.paired_tests import TESTS
from hypotest.stats.samples import Sample

Positions = NDArray[np.intp]


class Evidence(NamedTuple):
    """The frequentist and the Bayesian result for one statement about a mean.

    Attributes:
        p: The p-value.
        log10_p: Its base-10 logarithm, which stays finite when `p` underflows.
        posterior: The posterior probability of the statement. It is NaN if all differences are equal, in which case the
            p-value decides alone.
        p_skew: The p-value with the skew allowance. It is never smaller than `p`, so it is the stricter criterion.
    """

    p: Floats
    log10_p: Floats
    posterior: Floats
    p_skew: Floats

    def where(self, mask: Flags, other: "Evidence") -> "Evidence":
        """Return this evidence in the studies where `mask` is true, and `other` elsewhere."""
        return Evidence(*(np.where(mask, value, other_value) for value, other_value in zip(self, other, strict=True)))

    def raised(self, adjust: Callable[[Floats], Floats]) -> "Evidence":
        """Return a copy with `adjust` applied to both `p` and `p_skew`."""
        p = adjust(self.p)
        factor = np.where(self.p > 0, p, 1.0) / np.where(self.p > 0, self.p, 1.0)
        return Evidence(p, self.log10_p + np.log10(factor), self.posterior, adjust(self.p_skew))


NO_EVIDENCE = Evidence(np.array(1.0), np.array(0.0), np.array(np.nan), np.array(1.0))
_FIRST_INDEX = np.array(0)


class TestedLink(NamedTuple):
    """The evidence for a one-sided test (`forward`) and for its opposite (`reverse`).

    `exact` is false only if a sign-flip test had to use Monte Carlo sampling.
    """

    link: Link
    forward: Evidence
    reverse: Evidence
    exact: bool


class Tested(NamedTuple):
    """A comparison with the results of its one-sided tests."""

    relation: Relation
    links: tuple[TestedLink, ...]

    @property
    def support(self) -> Evidence:
        """The evidence that the comparison holds. `!=` needs any of its one-sided tests, and the others need all."""
        combine = _any_of if self.relation == "!=" else _all_of
        evidence, _ = combine([direction.forward for direction in self.links])
        return evidence

    @property
    def refutations(self) -> list[Evidence]:
        """The evidence for each way in which the comparison can be false. Any one of them refutes it.

        A `!=` comparison without a margin cannot be refuted, because exact equality cannot be shown.
        """
        reverse = [direction.reverse for direction in self.links]
        if self.relation != "!=":
            return reverse
        return [_all_of(reverse)[0]] if self.links[0].link.boundary else []


class Case(NamedTuple):
    """The evidence for and against a whole prediction, before any correction. The default is no evidence (p = 1).

    Attributes:
        support: The evidence that all comparisons hold.
        negation: The evidence that at least one comparison is false.
        weakest_index: The index of the comparison with the weakest support.
        refuting_index: The index of the comparison with the strongest evidence against it.
    """

    support: Evidence = NO_EVIDENCE
    negation: Evidence = NO_EVIDENCE
    weakest: Positions = _FIRST_INDEX
    refuting: Positions = _FIRST_INDEX

    def where(self, mask: Flags, other: "Case") -> "Case":
        """Return this evidence in the studies where `mask` is true, and `other` elsewhere."""
        return Case(
            self.support.where(mask, other.support),
            self.negation.where(mask, other.negation),
            np.where(mask, self.weakest, other.weakest),
            np.where(mask, self.refuting, other.refuting),
        )

    def unless(self, is_invalid: Flags) -> "Case":
        """Return a copy that has no evidence in the studies where the hypothesis is invalid."""
        return Case().where(is_invalid, self)


def weigh_comparison(sample: Sample, relation: Relation, margin: float, analysis: Analysis) -> Tested:
    """Run the one-sided tests that make up a comparison.

    Args:
        sample: The summary of the differences `left - right`.
        relation: One of `<`, `>`, `~` and `!=`.
        margin: The comparison's margin.
        analysis: The plan's analysis options, which choose the test, the prior and the skew allowance.

    Returns:
        The uncorrected evidence for each one-sided test and for its opposite.
    """
    return Tested(relation, tuple(weigh_link(sample, test, analysis) for test in links_of(relation, margin)))


def weigh_prediction(comparisons: Sequence[Tested]) -> Case:
    """Combine tested comparisons into the evidence for and against the whole prediction.

    All comparisons must hold, so the support is that of the weakest one. Refuting any one refutes the prediction.
    """
    support, weakest = _all_of([comparison.support for comparison in comparisons])
    refutations = []
    for index, comparison in enumerate(comparisons):
        refutations += [(evidence, index) for evidence in comparison.refutations]
    if not refutations:
        return Case(support, weakest=weakest)
    negation, best = _any_of([evidence for evidence, _ in refutations])
    return Case(support, negation, weakest, np.take([index for _, index in refutations], best))


def weigh_link(sample: Sample, test: Link, analysis: Analysis) -> TestedLink:
    """Test whether the mean lies on the predicted side of a boundary, and whether it lies on the opposite side."""
    n = sample.n
    varies = sample.errors > 0
    exact = True
    # If all differences are equal, only a sign test applies: n differences on the same side have p = 2^-n.
    unanimous = Evidence(np.array(2.0**-n), np.array(-n * math.log10(2)), NO_EVIDENCE.posterior, np.array(2.0**-n))
    above, below = (unanimous.where(sample.side_of(test.boundary) == sign, NO_EVIDENCE) for sign in (1, -1))
    if varies.any():
        upper_tail, lower_tail, exact = TESTS[analysis.test].tails(sample, test.boundary)
        posterior_above, posterior_below = _posteriors(sample, test.boundary, analysis)
        above = Evidence(*upper_tail, posterior_above, upper_tail.p).where(varies, above)
        below = Evidence(*lower_tail, posterior_below, lower_tail.p).where(varies, below)
    if analysis.skew:
        above = _add_skew_allowance(above, sample, 1, test.boundary, analysis)
        below = _add_skew_allowance(below, sample, -1, test.boundary, analysis)
    forward, reverse = (above, below) if test.side == 1 else (below, above)
    return TestedLink(test, forward, reverse, exact)


def meets(p: ArrayLike, posterior: ArrayLike | None, analysis: Analysis) -> Flags:
    """Return whether p is below alpha and the posterior probability reaches the plan's threshold.

    If the posterior is None or NaN, the p-value decides alone.
    """
    falls_short = np.less(np.asarray(posterior, dtype=np.float64), analysis.posterior)
    return np.logical_and(np.less(p, analysis.alpha), ~falls_short)


def _add_skew_allowance(evidence: Evidence, sample: Sample, side: int, boundary: float, analysis: Analysis) -> Evidence:
    """Return the evidence with `p_skew` computed for a mean above (`side` 1) or below (-1) the boundary."""
    # A simulation needs only verdicts, so it skips the studies whose p-value already fails.
    p_limit = analysis.alpha if sample.is_simulated else 1
    is_needed = (evidence.p < p_limit) & ((sample.errors > 0) | bool(sample.rare))
    if not is_needed.any():
        return evidence
    skewed = HalfWidth(sample, side, analysis.skew).reaching(side * (sample.means - boundary), is_needed)
    return evidence._replace(p_skew=np.where(is_needed, np.maximum(skewed.p, evidence.p), evidence.p))


def _posteriors(sample: Sample, boundary: float, analysis: Analysis) -> tuple[Floats, Floats]:
    """Return the posterior probabilities that the mean is above and below the boundary.

    For speed, a simulation gets 1 where the probability reaches the plan's threshold and 0 elsewhere.
    """
    if not sample.is_simulated:
        return posteriors(sample, boundary, analysis.prior_scale)
    t = sample.t(boundary)
    min_t = credible_t(sample, analysis.prior_scale, analysis.posterior)
    return np.where(t >= min_t, 1.0, 0.0), np.where(-t >= min_t, 1.0, 0.0)


def _all_of(parts: Sequence[Evidence]) -> tuple[Evidence, Positions]:
    """Combine statements that must all hold, by the intersection-union test.

    The result has the largest p-value and the smallest posterior. The index of the weakest statement is returned too.
    """
    stacked = _stack(parts)
    combined = Evidence(*np.max(stacked, axis=1))._replace(posterior=np.fmin.reduce(stacked.posterior))
    # If all differences of one statement are equal and fail to support it, the other posteriors are irrelevant.
    is_against = ((stacked.p == 1) & np.isnan(stacked.posterior)).any(axis=0)
    return NO_EVIDENCE.where(is_against, combined), _extreme_index(stacked, -1)


def _any_of(parts: Sequence[Evidence]) -> tuple[Evidence, Positions]:
    """Combine statements of which one must hold, by Bonferroni's test.

    The p-value is the smallest one times the number of statements. The posterior and the returned index are those of
    the strongest statement.
    """
    stacked = _stack(parts)
    best, position = Evidence(*np.min(stacked, axis=1)), _extreme_index(stacked, 1)
    p, p_skew = (np.minimum(1.0, smallest * len(parts)) for smallest in (best.p, best.p_skew))
    posterior = np.take_along_axis(stacked.posterior, position[None], 0)[0]
    return Evidence(p, np.minimum(0.0, best.log10_p + math.log10(len(parts))), posterior, p_skew), position


def _stack(parts: Sequence[Evidence]) -> Evidence:
    """Stack the evidence for several statements along a new first axis of each field."""
    fields = np.broadcast_arrays(*(field for part in parts for field in part))
    return Evidence(*np.swapaxes(np.reshape(fields, (len(parts), -1, *fields[0].shape)), 0, 1))


def _extreme_index(stacked: Evidence, sign: int) -> Positions:
    """Return the index of the strongest (`sign` 1) or weakest (-1) statement, by `p_skew` and then by `p`.

    Exact tests often tie. The posterior then breaks the tie, so that the order of the statements does not matter.
    """
    negated_posterior = -np.where(np.isnan(stacked.posterior), 1.0, stacked.posterior)
    keys = negated_posterior, stacked.log10_p.round(11), np.log10(np.maximum(stacked.p_skew, 1e-300)).round(11)
    return np.asarray(np.lexsort([sign * key for key in keys], axis=0)[0])
