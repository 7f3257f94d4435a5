"""What can be wrong with a study. Before the lock a flaw is an error; afterwards it makes verdicts invalid."""

from dataclasses import dataclass
from typing import Literal

from hypotest.spec.errors import Where

Acceptable = Literal[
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
"""The names of the flaws that a study may intend."""

MEANINGS: dict[Acceptable, str] = {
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


@dataclass(frozen=True)
class Flaw:
    """`problem` and `remedy` are whole sentences. A flaw without a `name` cannot be accepted."""

    problem: str
    remedy: str
    name: Acceptable | None = None
    cells: tuple[tuple[str, str, str], ...] = ()
    """The model, condition and measure of the trials that it bears on."""
    hypotheses: tuple[str, ...] = ()
    """The hypotheses that it bears on whatever their trials."""
    flatters: bool = False
    """Whether it can only make those trials' networks look better than they are."""
    baseline: tuple[tuple[str, str, str], ...] = ()
    """Trials that measure the flaw itself. Subtracting them takes it out of a comparison."""
    where: Where = ()
    since: int = 2
    """The first format whose reports were checked for it. Older ones are verified without it."""

    @property
    def advice(self) -> str:
        return f'{self.remedy} If the study intends it, add "accept: [{self.name}]".' if self.name else self.remedy

    def __str__(self) -> str:
        return f"{self.problem} {self.advice}"
