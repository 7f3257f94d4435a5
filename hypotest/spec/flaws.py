"""Flaws: defects in an experiment that could lead to a wrong verdict.

A flaw that is found before the plan is locked is raised as an error. A flaw that is found later makes the affected
verdicts invalid. Some flaws may be intended, and a plan can accept those with `accept: [NAME]`.
"""

from dataclasses import dataclass, field
from typing import Literal

from hypotest.spec.errors import KeyPath
from hypotest.spec.notes import Note
from hypotest.spec.options import stored_as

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
    "identical_seeds": "some seeds give the same result, and such copies are counted once",
    "same_start": "every seed starts from the same weights",
    "own_split": (
        "a checkpoint is scored on a test split that hypotest drew itself, and may have been trained on those examples"
    ),
    "seen_images": "examples that were used in training are treated as unseen",
    "spare_outputs": "a network has more outputs than the data has classes",
    "sigmoid_outputs": "the outputs of a sigmoid are treated as logits",
    "masked_gradients": "gradients may be masked, which weakens attacks",
    "weak_attack": "an attack’s steps are too few or too small to reach its radius, or its target is the true label",
    "label_leak": "a condition depends on each example’s label, which may therefore leak into a probe’s features",
    "unmatched_classes": "the members and the non-members in a membership inference attack have different classes",
    "idle_condition": "one of the author’s functions, or a hook that it adds, has no effect",
    "wide_margin": "differences of 20 percentage points or more are treated as negligible",
    "mixed_repeats": "rows of the table that differ in a setting are treated as repeats of one trial",
    "unequal_progress": "the table’s results come from different epochs or steps",
    "joined_answers": "answers are joined to the last word of their prompts without a space",
    "repeated_examples": "copies of one example are counted as separate examples",
    "dependent_seeds": "folds or checkpoints are counted as independent runs",
    "not_the_best": "the row that is used for a run is not its best by the validation score",
}
"""How the report describes each flaw that a plan has accepted."""


@dataclass(frozen=True)
class Flaw:
    """A defect in the experiment, together with the trials and hypotheses that it affects.

    Flaws are stored in manifests, so their fields are part of the file format. `stored_as` gives the key under which a
    field is written there, if that differs from its name in Python.

    Attributes:
        problem: Complete sentences that say what is wrong.
        remedy: Complete sentences that say how to fix it.
        accept_name: The name that a plan lists under `accept` to accept the flaw, or None if it cannot be accepted.
        cells: The (model, condition, measure) of each affected cell.
        hypotheses: The names of hypotheses that are affected regardless of which cells they use.
        only_inflates_scores: Whether the flaw can only make the affected networks look better than they are, never
            worse.
        cells_with_same_bias: Cells that measure how much the flaw inflates the affected cells. For example, if a
            condition leaks the label, a probe's score on images that were reassigned to random labels measures the leak
            alone. A comparison that subtracts these cells is unbiased.
        where: The location in the plan to point to in an error message.
        checked_since_format: The first format in which hypotest looked for this flaw. It is ignored when a report of
            an older format is verified.
        code: The code of a flaw that cannot be accepted. See `message_code`.
    """

    problem: str
    remedy: str
    accept_name: AcceptableFlaw | None = field(default=None, metadata=stored_as("name"))
    cells: tuple[tuple[str, str, str], ...] = ()
    hypotheses: tuple[str, ...] = ()
    only_inflates_scores: bool = field(default=False, metadata=stored_as("flatters"))
    cells_with_same_bias: tuple[tuple[str, str, str], ...] = field(default=(), metadata=stored_as("baseline"))
    where: KeyPath = ()
    checked_since_format: int = field(default=2, metadata=stored_as("since"))
    code: str = "flaw"

    @property
    def message_code(self) -> str:
        """The code of notes and errors about the flaw. If a plan can accept the flaw, it is the name to accept."""
        return self.accept_name or self.code

    def to_note(self, text: str) -> Note:
        """Return a note about this flaw."""
        return Note(self.message_code, text)

    @property
    def remedy_with_accept_hint(self) -> str:
        """The remedy, followed by how to accept the flaw if that is possible."""
        return (
            f'{self.remedy} If this is intended, add "accept: [{self.accept_name}]".'
            if self.accept_name
            else self.remedy
        )

    def __str__(self) -> str:
        return f"{self.problem} {self.remedy_with_accept_hint}"
