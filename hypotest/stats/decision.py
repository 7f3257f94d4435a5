"""From the evidence for each hypothesis to verdicts: the correction over a family, look after look.

Every number here is an array with one entry for each study.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hypotest.spec.analysis import Analysis, Verdict
from hypotest.stats.differences import Flags, Floats
from hypotest.stats.evidence import Case, meets
from hypotest.stats.frequentist import corrected
from hypotest.stats.sequential import Spending, spending_of


class Decision(NamedTuple):
    supported: Flags
    refuted: Flags
    p_adjusted: Floats
    p_negation_adjusted: Floats
    p_skew_adjusted: Floats
    p_negation_skew_adjusted: Floats
    family_size: int

    @property
    def verdicts(self) -> list[Verdict]:
        pairs = zip(np.ravel(self.supported), np.ravel(self.refuted), strict=True)
        return ["supported" if yes else "refuted" if no else "inconclusive" for yes, no in pairs]

    @property
    def verdict(self) -> Verdict:
        (only,) = self.verdicts
        return only


class Family:
    """The hypotheses of a plan. An invalid one takes part as `Case()`, which is p = 1.

    Confirmatory hypotheses are corrected among themselves and the `withdrawn` ones; the others over the whole plan.
    """

    def __init__(self, cases: Sequence[Case], confirmatory: Sequence[bool], withdrawn: int, analysis: Analysis) -> None:
        self.cases, self._withdrawn, self._analysis = cases, withdrawn, analysis
        self._confirmatory = np.array(confirmatory, dtype=bool)
        self._registered = int(self._confirmatory.sum()) + withdrawn
        sides = np.broadcast_arrays(*(p for case in cases for p in _p_values(case)))
        shape = sides[0].shape if sides else ()
        self._p = np.moveaxis(np.reshape(sides, (len(cases), 4, *shape)), (0, 1), (-1, 0))
        """The p of the predictions and of their negations, then their p_skew: (4, ..., hypotheses)."""

    @cached_property
    def decisions(self) -> list[Decision]:
        return self._decide(self._p)

    def rough_decisions(self) -> list[Decision]:
        """The same verdicts, far faster for many studies. Each adjusted p is only on p_skew's side of alpha."""
        return self._decide(self._rounded(self._p[2:]))

    def supposing(self, position: int, case: Case) -> Decision:
        """One hypothesis's rough decision on other evidence, while the others of this one study stay as they are."""
        own = np.array(np.broadcast_arrays(*_p_values(case)[2:]))
        p = np.zeros((*own.shape, 1)) + np.expand_dims(self._p[2:], tuple(range(1, own.ndim)))
        p[..., position] = own
        return self._decision(position, case, self._adjusted(self._rounded(p)))

    def levels(self, position: int) -> tuple[float, float]:
        """In one study, what the p_skew of a hypothesis and of its negation must be below, given the others'."""
        alpha, correction, size = self._analysis.alpha, self._analysis.correction, self._size(position)
        if correction != "holm":
            return (alpha, alpha) if correction == "none" else (alpha / size, alpha / size)
        rivals = (self._confirmatory | ~self._confirmatory[position]) & (np.arange(len(self.cases)) != position)
        others = np.sort(self._p[2:, rivals])
        passed = np.logical_and.accumulate(others * (size - np.arange(others.shape[1])) < alpha, axis=1).sum(axis=1)
        return alpha / (size - int(passed[0])), alpha / (size - int(passed[1]))

    def _decide(self, p: Floats) -> list[Decision]:
        adjusted = self._adjusted(p)
        return [self._decision(position, case, adjusted) for position, case in enumerate(self.cases)]

    def _adjusted(self, p: Floats) -> Floats:
        chosen, correction = self._confirmatory, self._analysis.correction
        adjusted = (p if chosen.all() else corrected(p, correction)).copy()
        family = np.concatenate([p[..., chosen], np.ones((*p.shape[:-1], self._withdrawn))], axis=-1)
        adjusted[..., chosen] = corrected(family, correction)[..., : chosen.sum()]
        return adjusted

    def _rounded(self, p: Floats) -> Floats:
        """Each p, moved to between its neighbours among alpha, alpha / 2 and so on. Most studies then agree."""
        alpha, size = self._analysis.alpha, len(self.cases) + self._withdrawn
        near = np.rint(alpha / np.maximum(p, alpha / (size + 1)))
        factor = near - (p * near >= alpha)  # the largest that leaves p below alpha, in a correction's own arithmetic
        return np.where(factor > 0, alpha / (factor + 0.5), 1.0)

    def _decision(self, position: int, case: Case, adjusted: Floats) -> Decision:
        own = adjusted[..., position]
        supported = meets(own[-2], case.support.posterior, self._analysis)
        refuted = meets(own[-1], case.negation.posterior, self._analysis) & ~supported
        return Decision(supported, refuted, own[0], own[1], own[-2], own[-1], self._size(position))

    def _size(self, position: int) -> int:
        return self._registered if self._confirmatory[position] else len(self.cases)


class Outcome(NamedTuple):
    """How a hypothesis ends, and with how many seeds."""

    supported: Flags
    refuted: Flags
    invalid: Flags
    seeds: Floats

    @property
    def is_final(self) -> Flags:
        return self.supported | self.refuted | self.invalid


class Course:
    """A family over its looks. A verdict is final at the look that gave it, and its p stays in the family.

    `budgets` has the number of seeds of each hypothesis. A plan without looks has one.
    """

    def __init__(
        self, budgets: Sequence[int], confirmatory: Sequence[bool], withdrawn: int, analysis: Analysis
    ) -> None:
        self._confirmatory, self._withdrawn, self._analysis = confirmatory, withdrawn, analysis
        self.looks = analysis.schedule(max(budgets))
        self._budgets = budgets
        self._kept = [Case() for _ in budgets]
        no = np.array(False)
        self.outcomes = [Outcome(no, no, no, np.array(0.0)) for _ in budgets]

    def spending(self, position: int) -> Spending:
        return spending_of(self._analysis.schedule(self._budgets[position]), self._analysis.spending)

    def sequential(self, position: int, seeds: int, case: Case) -> Case:
        """A hypothesis's case on its first `seeds`, with sequential p."""
        spending = self.spending(position)
        if len(spending.looks) == 1:
            return case
        support, negation = (side.raised(lambda p: spending.sequential_p(seeds, p)) for side in case[:2])
        return case._replace(support=support, negation=negation)

    def family(self, seeds: int, cases: Sequence[Case]) -> Family:
        """The family at a look. The cases of hypotheses that have ended are not read."""
        merged = [
            kept.where(outcome.is_final, self.sequential(position, seeds, case))
            for position, (kept, outcome, case) in enumerate(zip(self._kept, self.outcomes, cases, strict=True))
        ]
        return Family(merged, self._confirmatory, self._withdrawn, self._analysis)

    def record(self, seeds: int, family: Family, decisions: Sequence[Decision], voids: Sequence[Flags]) -> None:
        """Take a look's verdicts. A hypothesis is invalid in the studies that `voids` has for it."""
        self._kept = list(family.cases)
        for position, (before, decision, void) in enumerate(zip(self.outcomes, decisions, voids, strict=True)):
            now = decision.supported, decision.refuted, void, np.array(min(seeds, self._budgets[position]))
            pairs = zip(before, now, strict=True)
            self.outcomes[position] = Outcome(*(np.where(before.is_final, old, new) for old, new in pairs))

    def follow(self, looks: Iterable[Sequence[tuple[Case, Flags]]]) -> list[Outcome]:
        """The outcomes of simulated studies, from each hypothesis's case at each look, and where it is void there."""
        for seeds, found in zip(self.looks, looks, strict=True):
            family = self.family(seeds, [case.unless(void) for case, void in found])
            self.record(seeds, family, family.rough_decisions(), [void for _, void in found])
        return self.outcomes


def _p_values(case: Case) -> tuple[Floats, ...]:
    return case.support.p, case.negation.p, case.support.p_skew, case.negation.p_skew
