"""One look at a study: the verdicts that its first so many seeds give. A plan without looks has one."""

import dataclasses
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hypotest.analysis.inspector import Inspector
from hypotest.analysis.voiding import Voiding
from hypotest.analysis.weighing import Weighed, Weigher
from hypotest.registration.status import Statuses
from hypotest.spec.analysis import Verdict
from hypotest.stats.bounds import Bounds, bounds_of
from hypotest.stats.decision import Course, Decision, Family
from hypotest.stats.evidence import Case
from hypotest.stats.samples import Sample


class Look:
    """The design and its trials as far as they are seen at `seeds`."""

    def __init__(self, inspector: Inspector, seeds: int) -> None:
        self.seeds, self.inspector = seeds, inspector.at(seeds)
        self.weigher, self.voiding = Weigher(self.inspector), Voiding(self.inspector)

    def judge(self, positions: Collection[int], course: Course, statuses: Statuses) -> dict[int, "Judgement"]:
        """Judge the claims at these positions, and record in `course` which have ended."""
        heed_flaws = self.inspector.format > 1
        claims, late = self.inspector.design.claims, statuses.late if heed_flaws else {}
        weighed = {i: self.weigher.weigh(claims[i], late.get(claims[i].name, ())) for i in positions}
        notes: dict[int, tuple[str, ...]] = dict.fromkeys(positions, ())

        def judgements() -> tuple[Family, dict[int, Judgement]]:
            family = course.family(
                self.seeds, [weighed[i].case if i in weighed else Case() for i in range(len(claims))]
            )
            return family, {i: Judgement(self, course, family, i, weighed[i], notes[i]) for i in positions}

        # What a flaw could have produced depends on the verdict. Voiding one weakens others, but decides none anew.
        for i, first in judgements()[1].items() if heed_flaws else ():
            objections = self.voiding.against(first.weighed, first.verdict, first.supposing)
            weighed[i] = dataclasses.replace(first.weighed, voids=(*first.weighed.voids, *objections.voids))
            notes[i] = objections.notes
        family, found = judgements()
        voids = [np.array(i in weighed and bool(weighed[i].voids)) for i in range(len(claims))]
        course.record(self.seeds, family, family.decisions, voids)
        return found


@dataclass(frozen=True, eq=False)
class Judgement:
    """One hypothesis at one look, among the others of its family."""

    look: Look
    course: Course
    family: Family
    position: int
    weighed: Weighed
    notes: tuple[str, ...]
    """Notes on the flaws that leave its verdict standing."""

    @property
    def case(self) -> Case:
        """Its case as the family has it, with sequential p."""
        return self.family.cases[self.position]

    @property
    def decision(self) -> Decision:
        return self.family.decisions[self.position]

    @property
    def verdict(self) -> Verdict:
        return "invalid" if self.weighed.voids else self.decision.verdict

    def supposing(self, samples: Mapping[int, Sample]) -> Decision:
        """Its decision if some of its comparisons had other samples, while the other hypotheses stay as they are."""
        case = self.weighed.case_with(samples, self.look.inspector.design.plan.analysis)
        return self.family.supposing(self.position, self.course.sequential(self.position, self.look.seeds, case))

    @cached_property
    def levels(self) -> tuple[float, float]:
        """What this look's own p_skew must be below to support the prediction, and its negation's to refute it."""
        spending = self.course.spending(self.position)
        support, negation = (spending.level(self.look.seeds, level) for level in self.family.levels(self.position))
        return support, negation

    @cached_property
    def bounds(self) -> dict[int, Bounds]:
        """The deciding bounds of each comparison that was measured."""
        (support, negation), comparisons = self.levels, self.weighed.claim.comparisons
        negation /= max(1, sum(len(tested.refutations) for tested in self.weighed.tested.values()))
        found = {}
        for index, paired in self.weighed.paired.items():
            relation, margin = comparisons[index].relation, comparisons[index].margin
            levels = support / (2 if relation == "!=" else 1), negation
            found[index] = bounds_of(paired.sample, relation, margin, levels, paired.analysis)
        return found
