"""Flaws: defects in an experiment that could lead to a wrong verdict.

A flaw that is found before the plan is locked is raised as an error. A flaw that is found later makes the affected
verdicts invalid. A plan can accept a named flaw that is intended, with `accept: [NAME]`.
"""

from dataclasses import dataclass
from typing import Literal

from hypotest.spec.errors import KeyPath
from hypotest.spec.notes import Note

AcceptableFlaw = Literal[
    "identical_seeds",
    "same_start",
    "own_split",
    "seen_images",
    "spare_outputs",
    "sigmoid_outputs",
    "masked_gradients",
    "weak_attack",
    "label_leak",
    "unmatched_classes",
    "idle_condition",
    "wide_margin",
    "mixed_repeats",
    "unequal_progress",
    "joined_answers",
    "repeated_examples",
    "dependent_seeds",
    "not_the_best",
]
"""The names of the flaws that a plan can accept."""

FLAW_DESCRIPTIONS: dict[AcceptableFlaw, str] = {
    "identical_seeds": "some seeds give the same result; copies count once",
    "same_start": "every seed starts from the same weights",
    "own_split": "a checkpoint is scored on a split that hypotest drew, which it may have been trained on",
    "seen_images": "images that were trained on stand for unseen ones",
    "spare_outputs": "a network has more outputs than the data has classes",
    "sigmoid_outputs": "outputs of a sigmoid are taken as logits",
    "masked_gradients": "gradients may be masked, which weakens attacks",
    "weak_attack": "an attack cannot reach its radius, or aims at the true label",
    "label_leak": "a probe may read the label from the condition itself",
    "unmatched_classes": "members and others of a membership measure have different classes",
    "idle_condition": "a function of the author’s, or a hook that it adds, does nothing",
    "wide_margin": "differences of 20 percentage points or more count as none",
    "mixed_repeats": "rows of the table that differ in a setting count as repeats of one trial",
    "unequal_progress": "the table’s results come from different epochs or steps",
    "joined_answers": "answers continue the last word of their prompts",
    "repeated_examples": "copies of one example count as several",
    "dependent_seeds": "folds or checkpoints count as independent runs",
    "not_the_best": "the row that counts is not the best one of its run",
}
"""How the report describes each flaw that a plan has accepted."""


@dataclass(frozen=True)
class Flaw:
    """A defect in the experiment, together with the trials and hypotheses that it affects.

    Flaws are stored in manifests, so the field names are part of the file format.

    Attributes:
        problem: Complete sentences that say what is wrong.
        remedy: Complete sentences that say how to fix it.
        name: The name under which a plan can accept the flaw. A flaw without a name cannot be accepted.
        cells: The (model, condition, measure) of each affected cell.
        hypotheses: The names of hypotheses that are affected regardless of which cells they use.
        flatters: Whether the flaw can only make the affected networks look better than they are, never worse.
        baseline: Cells that measure the effect of the flaw itself. Subtracting them removes it from a comparison.
        where: The location in the plan to point to in an error message.
        since: The first format in which this flaw was checked for. Older reports are verified without it.
        code: The code of a flaw that has no `name`. Notes and errors about the flaw carry it.
    """

    problem: str
    remedy: str
    name: AcceptableFlaw | None = None
    cells: tuple[tuple[str, str, str], ...] = ()
    hypotheses: tuple[str, ...] = ()
    flatters: bool = False
    baseline: tuple[tuple[str, str, str], ...] = ()
    where: KeyPath = ()
    since: int = 2
    code: str = "flaw"

    def to_note(self, text: str) -> Note:
        """Return a note about this flaw, with the flaw's name or code as its code."""
        return Note(self.name or self.code, text)

    @property
    def advice(self) -> str:
        """The remedy, followed by how to accept the flaw if that is possible."""
        return f'{self.remedy} If the study intends it, add "accept: [{self.name}]".' if self.name else self.remedy

    def __str__(self) -> str:
        return f"{self.problem} {self.advice}"
