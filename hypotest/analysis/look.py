"""Judge a study's hypotheses at one look, using only the seeds or examples up to that look.

A plan without looks has a single look, which uses all of them.
"""

import dataclasses
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hypotest.analysis.hypothesis_tests import ComparisonCheck, HypothesisTester, TestedHypothesis
from hypotest.analysis.inspector import Inspector
from hypotest.analysis.invalidation import InvalidationChecker
from hypotest.registration.status import Statuses
from hypotest.spec.analysis import Verdict
from hypotest.spec.format_history import ApplicableChecks
from hypotest.spec.notes import Note
from hypotest.stats.decision import HypothesisDecision, HypothesisFamily, SequentialDesign
from hypotest.stats.evidence import PredictionEvidence
from hypotest.stats.rule import DecisionBounds, DecisionRule
from hypotest.stats.samples import SampleSummary

_FLAWS_THAT_DEPEND_ON_EXAMPLES = ("idle_condition", "masked_gradients")
"""The codes of the flaws that the examples of an interim look may show by chance, although the whole split does not.

"idle_condition" means that a condition has no effect, and "masked_gradients" that the input gradients are zero.
"""


class Look:
    """A design and its trials, restricted to the first `size` seeds or examples.

    Args:
        inspector: Holds the design and the trials of this look, and finds their flaws. `Inspector.at_look` returns it.
        checks: The checks for flaws that apply. A report of an older format is verified without the newer ones.
        size: The number of seeds or examples.
        check_comparison: Checks a control or a given. By default, they are checked on this look's trials.
    """

    def __init__(
        self, inspector: Inspector, checks: ApplicableChecks, size: int, check_comparison: ComparisonCheck | None = None
    ) -> None:
        self.size = size
        self.inspector = inspector
        self.tester = HypothesisTester(self.inspector, checks, check_comparison)
        self.invalidation = InvalidationChecker(self.inspector, checks)

    def judge(
        self, hypothesis_indices: Collection[int], sequential_design: SequentialDesign, statuses: Statuses
    ) -> dict[int, "Judgement"]:
        """Judge the design's hypotheses at these indices, and record the verdicts in `sequential_design`."""
        claims = self.inspector.design.hypotheses
        # For each hypothesis, these are the controls that were added after its trials could have been seen. If such a
        # control fails, it invalidates a supported verdict, but not a refuted or an inconclusive one.
        late_controls = statuses.late_controls
        tested = {i: self.tester.test(claims[i], late_controls.get(claims[i].name, ())) for i in hypothesis_indices}
        notes: dict[int, tuple[Note, ...]] = dict.fromkeys(hypothesis_indices, ())

        def judge_family() -> tuple[HypothesisFamily, dict[int, Judgement]]:
            # A hypothesis that is not judged at this look gets an empty `PredictionEvidence`, with p = 1.
            evidence = [tested[i].evidence if i in tested else PredictionEvidence() for i in range(len(claims))]
            family = sequential_design.family_at_look(self.size, evidence)
            return family, {
                i: Judgement(self, sequential_design, family, i, tested[i], notes[i]) for i in hypothesis_indices
            }

        # Whether a flaw matters depends on the verdict, so first judge without flaws. Invalidating a hypothesis can
        # only raise the others' corrected p-values, so one pass is enough.
        _, provisional = judge_family()
        for i, judgement in provisional.items():
            # Sort the flaws into those that make the verdict invalid and those that only get a note.
            flaw_review = self.invalidation.review(judgement.tested, judgement.verdict, judgement.decide_with)
            reasons = (*judgement.tested.invalid_reasons, *flaw_review.invalid_reasons)
            if _needs_more_examples(judgement, reasons):
                tested[i] = dataclasses.replace(judgement.tested, needs_more_examples=True)
            else:
                tested[i] = dataclasses.replace(judgement.tested, invalid_reasons=reasons)
            notes[i] = flaw_review.notes
        family, judgements = judge_family()
        invalid = [np.array(i in tested and bool(tested[i].invalid_reasons)) for i in range(len(claims))]
        sequential_design.record_look(self.size, family, family.decisions, invalid)
        return judgements


def _needs_more_examples(judgement: "Judgement", invalid_reasons: Collection[Note]) -> bool:
    """Return whether an interim look over examples must leave the hypothesis undecided.

    A condition may affect so few examples that none of them has been scored yet. The condition then seems to have no
    effect. The differences are also all equal, so a test would wrongly find that they have no uncertainty.
    """
    if not judgement.look.inspector.design.looks_count_examples or judgement.size == judgement.planned_looks[-1]:
        return False
    if invalid_reasons:
        return all(reason.code in _FLAWS_THAT_DEPEND_ON_EXAMPLES for reason in invalid_reasons)
    tested = judgement.tested
    return any(
        data.has_no_uncertainty and not tested.claim.comparisons[index].is_constant
        for index, data in tested.data_by_comparison.items()
    )


@dataclass(frozen=True, eq=False)
class Judgement:
    """The verdict on one hypothesis at one look, with the context needed to explain it.

    Attributes:
        look: The look at which the hypothesis was judged.
        sequential_design: The plan's looks, and how the significance level is divided among them.
        family: All hypotheses at this look, corrected together.
        position: The index of this hypothesis in the family.
        tested: The hypothesis's data and uncorrected test results.
        notes: Notes about flaws that do not invalidate the verdict.
    """

    look: Look
    sequential_design: SequentialDesign
    family: HypothesisFamily
    position: int
    tested: TestedHypothesis
    notes: tuple[Note, ...]

    @property
    def evidence(self) -> PredictionEvidence:
        """The hypothesis's test results, adjusted for the looks but not yet for the number of hypotheses."""
        return self.family.evidence[self.position]

    @property
    def rule(self) -> DecisionRule:
        return self.sequential_design.rule

    @property
    def planned_looks(self) -> tuple[int, ...]:
        """The size of each of the hypothesis's own looks."""
        return self.sequential_design.alpha_spending(self.position).looks

    @property
    def size(self) -> int:
        """The number of seeds or examples that the hypothesis has at this look."""
        return min(self.look.size, self.planned_looks[-1])

    @property
    def verdict(self) -> Verdict:
        return "invalid" if self.tested.invalid_reasons else self.family.decisions[self.position].verdict

    def decide_with(self, samples: Mapping[int, SampleSummary]) -> HypothesisDecision:
        """Return the decision that other data would give, such as the data without seeds that are copies.

        `samples` holds the replacement data by the index of its comparison. The other hypotheses stay as they are.
        """
        # Only the verdict is needed for a hypothetical sample, so a p-value that cannot pass is not computed in full.
        hypothetical = {index: dataclasses.replace(sample, is_hypothetical=True) for index, sample in samples.items()}
        evidence = self.tested.evidence_with(hypothetical, self.rule)
        return self.family.decide_with(
            self.position, self.sequential_design.adjust_for_looks(self.position, self.look.size, evidence)
        )

    @cached_property
    def significance_levels(self) -> tuple[float, float]:
        """The levels that this look's uncorrected p-value must be below to support and to refute the prediction."""
        alpha_spending = self.sequential_design.alpha_spending(self.position)
        support_level, refutation_level = (
            alpha_spending.nominal_level(self.look.size, level)
            for level in self.family.significance_levels(self.position)
        )
        return support_level, refutation_level

    @cached_property
    def bounds(self) -> dict[int, DecisionBounds]:
        """The confidence bounds that agree with the verdict, for each measured comparison by index."""
        results = self.tested.test_results
        bounds = self.rule.bounds(list(results.values()), *self.significance_levels)
        return dict(zip(results, bounds, strict=True))
