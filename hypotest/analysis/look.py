"""Judge a study's hypotheses at one look, using only the seeds up to that look.

A plan without looks has a single look, which uses all seeds.
"""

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
    """A design and its trials, restricted to the first `seeds` seeds."""

    def __init__(self, inspector: Inspector, seeds: int) -> None:
        self.seeds = seeds
        self.inspector = inspector.at(seeds)
        self.weigher = Weigher(self.inspector)
        self.voiding = Voiding(self.inspector)

    def judge(self, positions: Collection[int], sequential: Course, statuses: Statuses) -> dict[int, "Judgement"]:
        """Judge the hypotheses at `positions` in the design, and record the verdicts in `sequential`."""
        check_flaws = self.inspector.format > 1  # In format 1, flaws did not invalidate verdicts.
        claims = self.inspector.design.claims
        late_controls = statuses.late if check_flaws else {}
        tested = {i: self.weigher.weigh(claims[i], late_controls.get(claims[i].name, ())) for i in positions}
        notes: dict[int, tuple[str, ...]] = dict.fromkeys(positions, ())

        def judge_family() -> tuple[Family, dict[int, Judgement]]:
            evidence = [tested[i].case if i in tested else Case() for i in range(len(claims))]
            family = sequential.family(self.seeds, evidence)
            return family, {i: Judgement(self, sequential, family, i, tested[i], notes[i]) for i in positions}

        if check_flaws:
            # Whether a flaw matters depends on the verdict, so first judge without flaws. Invalidating a hypothesis can
            # only raise the others' corrected p-values, so one pass is enough.
            _, provisional = judge_family()
            for i, judgement in provisional.items():
                review = self.voiding.against(judgement.weighed, judgement.verdict, judgement.supposing)
                tested[i] = dataclasses.replace(judgement.weighed, voids=(*judgement.weighed.voids, *review.voids))
                notes[i] = review.notes
        family, judgements = judge_family()
        invalid = [np.array(i in tested and bool(tested[i].voids)) for i in range(len(claims))]
        sequential.record(self.seeds, family, family.decisions, invalid)
        return judgements


@dataclass(frozen=True, eq=False)
class Judgement:
    """The verdict on one hypothesis at one look, with the context needed to explain it.

    Attributes:
        look: The look at which the hypothesis was judged.
        sequential_design: The plan's schedule of looks.
        family: All hypotheses at this look, corrected together.
        position: The index of this hypothesis in the family.
        tested: The hypothesis's data and uncorrected test results.
        notes: Notes about flaws that do not invalidate the verdict.
    """

    look: Look
    course: Course
    family: Family
    position: int
    weighed: Weighed
    notes: tuple[str, ...]

    @property
    def case(self) -> Case:
        """The hypothesis's evidence with sequential p-values, before correction over the family."""
        return self.family.cases[self.position]

    @property
    def decision(self) -> Decision:
        return self.family.decisions[self.position]

    @property
    def verdict(self) -> Verdict:
        return "invalid" if self.weighed.voids else self.decision.verdict

    def supposing(self, samples: Mapping[int, Sample]) -> Decision:
        """Return the decision if some comparisons had other samples, with the other hypotheses unchanged."""
        evidence = self.weighed.case_with(samples, self.look.inspector.design.plan.analysis)
        return self.family.supposing(self.position, self.course.sequential(self.position, self.look.seeds, evidence))

    @cached_property
    def levels(self) -> tuple[float, float]:
        """The thresholds that this look's nominal `p_skew` must be below to support and to refute the prediction."""
        spending = self.course.spending(self.position)
        support, negation = (spending.level(self.look.seeds, level) for level in self.family.levels(self.position))
        return support, negation

    @cached_property
    def bounds(self) -> dict[int, Bounds]:
        """The confidence bounds that agree with the verdict, for each measured comparison by index."""
        support_level, refutation_level = self.levels
        # Wherever any one of several tests is enough, the level is divided among them (Bonferroni).
        refutation_level /= max(1, sum(len(result.refutations) for result in self.weighed.tested.values()))
        bounds = {}
        for index, data in self.weighed.paired.items():
            comparison = self.weighed.claim.comparisons[index]
            levels = support_level / (2 if comparison.relation == "!=" else 1), refutation_level
            bounds[index] = bounds_of(data.sample, comparison.relation, comparison.margin, levels, data.analysis)
        return bounds
