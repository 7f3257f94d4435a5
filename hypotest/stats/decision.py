"""Turn the evidence for each hypothesis into verdicts.

`HypothesisFamily` corrects for multiple hypotheses at one look, and `SequentialDesign` carries a family through the
planned looks.

The same code judges real results and the many simulations of a power analysis. Every number is therefore an array with
one entry per simulation. Real results are treated as a single simulation.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hypotest.spec.analysis import Verdict
from hypotest.stats.differences import BoolArray, FloatArray
from hypotest.stats.evidence import PredictionEvidence
from hypotest.stats.frequentist import adjust_pvalues
from hypotest.stats.rule import DecisionRule
from hypotest.stats.sequential import AlphaSpending, get_alpha_spending


class CorrectedPValues(NamedTuple):
    """A p-value after the correction for multiple hypotheses, without and with the skew allowance.

    Verdicts rest on `deciding_p`, which includes the allowance.
    """

    p: FloatArray
    deciding_p: FloatArray


class HypothesisDecision(NamedTuple):
    """Whether a hypothesis is supported or refuted in each simulation."""

    supported: BoolArray
    refuted: BoolArray

    @property
    def verdicts(self) -> list[Verdict]:
        """The verdict in each simulation."""
        verdicts: list[Verdict] = []
        for is_supported, is_refuted in zip(np.ravel(self.supported), np.ravel(self.refuted), strict=True):
            if is_supported:
                verdicts.append("supported")
            elif is_refuted:
                verdicts.append("refuted")
            else:
                verdicts.append("inconclusive")
        return verdicts

    @property
    def verdict(self) -> Verdict:
        """The only verdict, for real results or a single simulation."""
        (only,) = self.verdicts
        return only


class HypothesisFamily:
    """A plan's hypotheses at one look, corrected together for multiple comparisons.

    The correction of a confirmatory hypothesis counts only the confirmatory and the withdrawn hypotheses. That of any
    other hypothesis counts all hypotheses in the plan. Invalid and withdrawn hypotheses are counted with p = 1.

    Args:
        all_evidence: The evidence for each hypothesis.
        confirmatory: Whether each hypothesis is confirmatory.
        n_withdrawn: The number of hypotheses that were locked and later removed.
        rule: The plan's decision rule.
    """

    def __init__(
        self,
        all_evidence: Sequence[PredictionEvidence],
        confirmatory: Sequence[bool],
        n_withdrawn: int,
        rule: DecisionRule,
    ) -> None:
        self.evidence = all_evidence
        self._n_withdrawn = n_withdrawn
        self.rule = rule
        self._confirmatory = np.array(confirmatory, dtype=bool)
        self._n_confirmatory_or_withdrawn = int(self._confirmatory.sum()) + n_withdrawn
        self._deciding_p = _stack_p_values(
            [(evidence.support.deciding_p, evidence.negation.deciding_p) for evidence in all_evidence]
        )

    @cached_property
    def decisions(self) -> list[HypothesisDecision]:
        return self._decide_all(self._deciding_p)

    def fast_decisions(self) -> list[HypothesisDecision]:
        """Return the same as `decisions`, but much faster when there are many simulations."""
        return self._decide_all(self._quantize(self._deciding_p))

    def decide_with(self, position: int, evidence: PredictionEvidence) -> HypothesisDecision:
        """Decide one hypothesis as if it had different evidence, with the other hypotheses unchanged.

        The family must hold a single set of results, while `evidence` may hold many simulations.
        """
        replacement = _stack_p_values([(evidence.support.deciding_p, evidence.negation.deciding_p)])
        # Repeat the family's p-values for each simulation, in an array of shape (2, ..., hypotheses).
        family_p = self._deciding_p.reshape(2, *[1] * (replacement.ndim - 2), -1)
        p = np.where(np.arange(len(self.evidence)) == position, replacement, family_p)
        return self._decide_one(position, evidence, self._adjust(self._quantize(p)))

    def corrected_p_values(self, position: int) -> tuple[CorrectedPValues, CorrectedPValues]:
        """Return the corrected p-values of one hypothesis's prediction and of its negation."""
        support_p, negation_p = self._corrected_p.p[..., position]
        support_deciding_p, negation_deciding_p = self._corrected_p.deciding_p[..., position]
        return CorrectedPValues(support_p, support_deciding_p), CorrectedPValues(negation_p, negation_deciding_p)

    def family_size(self, position: int) -> int:
        """Return the number of hypotheses over which one hypothesis's p-values are corrected."""
        return self._n_confirmatory_or_withdrawn if self._confirmatory[position] else len(self.evidence)

    def significance_levels(self, position: int) -> tuple[float, float]:
        """Return the thresholds that `deciding_p` must be below to support and to refute one hypothesis.

        Under Holm's correction these depend on the other hypotheses' p-values. The family must hold a single set of
        results.
        """
        alpha, correction = self.rule.options.alpha, self.rule.options.correction
        family_size = self.family_size(position)
        if correction != "holm":
            return (alpha, alpha) if correction == "none" else (alpha / family_size, alpha / family_size)
        # A confirmatory hypothesis is corrected together with the other confirmatory ones, and any other with all.
        is_corrected_with_all = ~self._confirmatory[position]
        is_member = self._confirmatory | is_corrected_with_all
        is_other_member = is_member & (np.arange(len(self.evidence)) != position)
        other_p = np.sort(self._deciding_p[:, is_other_member])
        passes_holm_step = other_p * (family_size - np.arange(other_p.shape[1])) < alpha
        # Holm's method stops at the first step that fails.
        n_supported, n_refuted = np.logical_and.accumulate(passes_holm_step, axis=1).sum(axis=1)
        return alpha / (family_size - int(n_supported)), alpha / (family_size - int(n_refuted))

    @cached_property
    def _corrected_p(self) -> CorrectedPValues:
        """The corrected p-values of the whole family, each with shape (2, ..., hypotheses)."""
        p = _stack_p_values([(evidence.support.p, evidence.negation.p) for evidence in self.evidence])
        return CorrectedPValues(self._adjust(p), self._adjust(self._deciding_p))

    def _decide_all(self, p: FloatArray) -> list[HypothesisDecision]:
        adjusted = self._adjust(p)
        return [self._decide_one(position, evidence, adjusted) for position, evidence in enumerate(self.evidence)]

    def _adjust(self, p: FloatArray) -> FloatArray:
        """Apply the plan's multiple-comparison correction along the last axis."""
        is_confirmatory, correction = self._confirmatory, self.rule.options.correction
        # First correct over the whole plan, and then overwrite the entries of the confirmatory hypotheses.
        adjusted = (p if is_confirmatory.all() else adjust_pvalues(p, correction)).copy()
        confirmatory_and_withdrawn_p = np.concatenate(
            [p[..., is_confirmatory], np.ones((*p.shape[:-1], self._n_withdrawn))], axis=-1
        )
        n_confirmatory = is_confirmatory.sum()
        adjusted[..., is_confirmatory] = adjust_pvalues(confirmatory_and_withdrawn_p, correction)[..., :n_confirmatory]
        return adjusted

    def _quantize(self, p: FloatArray) -> FloatArray:
        """Round the p-values to a few standard values, without changing any verdict.

        The correction only ever compares a p-value with the thresholds alpha, alpha / 2, alpha / 3 and so on. So all
        p-values between two neighbouring thresholds can be replaced by the same number. For example, those between
        alpha / 3 and alpha / 2 become alpha / 2.5. Many simulations then have identical p-values, which
        `adjust_pvalues` corrects only once.
        """
        alpha, family_size = self.rule.options.alpha, len(self.evidence) + self._n_withdrawn
        nearest_divisor = np.rint(alpha / np.maximum(p, alpha / (family_size + 1)))
        # The largest integer k with k * p < alpha, computed with the same multiplication as the correction uses.
        k = nearest_divisor - (p * nearest_divisor >= alpha)
        return np.where(k > 0, alpha / (k + 0.5), 1.0)

    def _decide_one(self, position: int, evidence: PredictionEvidence, adjusted: FloatArray) -> HypothesisDecision:
        """Decide one hypothesis, given the corrected `deciding_p` of the whole family."""
        p_support, p_negation = adjusted[..., position]
        supported = self.rule.passes(p_support, evidence.support.posterior)
        refuted = self.rule.passes(p_negation, evidence.negation.posterior) & ~supported
        return HypothesisDecision(supported, refuted)


class HypothesisOutcome(NamedTuple):
    """The state of a hypothesis in each simulation, and the size of the look at which it was last judged."""

    supported: BoolArray
    refuted: BoolArray
    invalid: BoolArray
    stopping_size: FloatArray

    @property
    def is_final(self) -> BoolArray:
        return self.supported | self.refuted | self.invalid


class SequentialDesign:
    """Tracks the hypotheses of a plan across its looks. A plan without looks has a single look.

    Once a hypothesis is supported, refuted or invalid, that verdict is final. Its p-value from that look is still used
    when the other hypotheses are corrected at later looks.

    A look's *size* is its number of seeds or, under looks over examples, of examples.

    Args:
        last_look_sizes: The most seeds or examples that each hypothesis may use.
        confirmatory: Whether each hypothesis is confirmatory.
        n_withdrawn: The number of hypotheses that were locked and later removed.
        rule: The plan's decision rule.
        can_stop_early: Whether each hypothesis takes part in the interim looks, as all do by default. The others are
            judged once, at the last look, and so need no correction for looks.
    """

    def __init__(
        self,
        last_look_sizes: Sequence[int],
        confirmatory: Sequence[bool],
        n_withdrawn: int,
        rule: DecisionRule,
        can_stop_early: Sequence[bool] | None = None,
    ) -> None:
        self._can_stop_early = can_stop_early or [True] * len(last_look_sizes)
        self._confirmatory = confirmatory
        self._n_withdrawn = n_withdrawn
        self.rule = rule
        self.looks = rule.options.look_schedule(max(last_look_sizes))
        self._last_look_sizes = last_look_sizes
        self._recorded_evidence = [PredictionEvidence() for _ in last_look_sizes]
        not_yet = np.array(False)  # This broadcasts to any number of simulations.
        self.outcomes = [
            HypothesisOutcome(supported=not_yet, refuted=not_yet, invalid=not_yet, stopping_size=np.array(0.0))
            for _ in last_look_sizes
        ]

    def alpha_spending(self, position: int) -> AlphaSpending:
        """Return how alpha is spent over the looks that one hypothesis takes part in."""
        options, last_look_size = self.rule.options, self._last_look_sizes[position]
        looks = options.look_schedule(last_look_size) if self._can_stop_early[position] else (last_look_size,)
        return get_alpha_spending(looks, options.spending)

    def is_judged_at(self, position: int, size: int) -> bool:
        """Return whether a hypothesis takes part in the look of this size."""
        return self._can_stop_early[position] or size == self.looks[-1]

    def adjust_for_looks(self, position: int, size: int, evidence: PredictionEvidence) -> PredictionEvidence:
        """Return a hypothesis's evidence at the look of this size, with p-values corrected for repeated looks."""
        if not self.is_judged_at(position, size):
            return PredictionEvidence()  # The default is no evidence, with p = 1.
        spending = self.alpha_spending(position)
        if len(spending.looks) == 1:
            return evidence
        support, negation = (
            side.with_adjusted_p(lambda p: spending.sequential_p(size, p))
            for side in (evidence.support, evidence.negation)
        )
        return evidence._replace(support=support, negation=negation)

    def family_at_look(self, size: int, evidence: Sequence[PredictionEvidence]) -> HypothesisFamily:
        """Return the family at a look. Hypotheses with a final verdict keep their recorded evidence."""
        # `a.where(mask, b)` takes `a` in the simulations where `mask` is true, and `b` in the others.
        merged = [
            recorded.where(outcome.is_final, self.adjust_for_looks(position, size, current))
            for position, (recorded, outcome, current) in enumerate(
                zip(self._recorded_evidence, self.outcomes, evidence, strict=True)
            )
        ]
        return HypothesisFamily(merged, self._confirmatory, self._n_withdrawn, self.rule)

    def record_look(
        self,
        size: int,
        family: HypothesisFamily,
        decisions: Sequence[HypothesisDecision],
        invalid: Sequence[BoolArray],
    ) -> None:
        """Record the verdicts of a look. For each hypothesis, `invalid` marks the simulations where it is invalid."""
        self._recorded_evidence = list(family.evidence)
        for position, (before, decision, is_invalid) in enumerate(zip(self.outcomes, decisions, invalid, strict=True)):
            size_used = np.array(min(size, self._last_look_sizes[position]))
            current = HypothesisOutcome(decision.supported, decision.refuted, is_invalid, size_used)
            pairs = zip(before, current, strict=True)
            self.outcomes[position] = HypothesisOutcome(*(np.where(before.is_final, old, new) for old, new in pairs))

    def simulate_looks(
        self, looks: Iterable[Sequence[tuple[PredictionEvidence, BoolArray]]]
    ) -> list[HypothesisOutcome]:
        """Run simulations through all looks, and return each hypothesis's outcome.

        `looks` yields one list per look, with each hypothesis's evidence and a mask of the simulations in which it is
        invalid.
        """
        for size, results in zip(self.looks, looks, strict=True):
            # `without_invalid` resets the evidence to p = 1 in the simulations where the hypothesis is invalid.
            family = self.family_at_look(
                size, [evidence.without_invalid(is_invalid) for evidence, is_invalid in results]
            )
            self.record_look(size, family, family.fast_decisions(), [is_invalid for _, is_invalid in results])
        return self.outcomes


def _stack_p_values(pairs: Sequence[tuple[FloatArray, FloatArray]]) -> FloatArray:
    """Stack each hypothesis's p-values for its prediction and its negation into an array (2, ..., hypotheses)."""
    arrays = np.broadcast_arrays(*(p for pair in pairs for p in pair))
    simulations_shape = arrays[0].shape if arrays else ()
    return np.moveaxis(np.reshape(arrays, (len(pairs), 2, *simulations_shape)), 0, -1)
