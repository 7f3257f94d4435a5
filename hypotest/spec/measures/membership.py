"""Options of the membership inference measures."""

from dataclasses import dataclass, replace
from typing import ClassVar, Literal, Self

from hypotest.spec.errors import InputError
from hypotest.spec.formatting import describe_split_images, format_number
from hypotest.spec.kinds import SplitLookup
from hypotest.spec.measures.base import Measure
from hypotest.spec.options import non_default_fields, option

_ATTACK_SCORE_DESCRIPTIONS = {
    "loss": "their loss",
    "confidence": "their largest probability",
    "entropy": "their modified entropy",  # As defined by Song and Mittal (2021).
    "gradient": "the norm of their loss gradient in the last layer",
}


@dataclass(frozen=True, kw_only=True)
class Membership(Measure):
    """How well a per-example score separates training examples (`split`) from examples not trained on (`others`)."""

    measure: Literal["membership_auc", "membership_tpr"] = option("The name of the measure")
    split: str = option(
        "The split of the members, which are examples that the network was trained on", "train", min_length=1
    )
    others: str = option(
        "The split of the non-members, which are similar examples that the network was not trained on",
        "test",
        min_length=1,
    )
    score: Literal["loss", "confidence", "entropy", "gradient"] = option(
        "The per-example score by which the attack tells members from non-members", "loss"
    )
    fpr: float = option("The false-positive rate at which membership_tpr is computed", 0.01, ge=0, lt=1)

    descriptions_by_name: ClassVar = {
        "membership_auc": "The area under the ROC curve of a membership inference attack that thresholds one score.",
        "membership_tpr": (
            "The true-positive rate of a membership inference attack at a false-positive rate of at most fpr."
        ),
    }
    value_range = (0.0, 1.0)
    is_mean_of_scores = False  # The value comes from the whole ROC curve, and is not a mean over examples.
    is_random = False
    uses_class_outputs = True  # Output k of the network is taken as the score of class k.
    reads_outputs = True  # The measure needs the outputs of an ordinary forward pass over both splits.

    @property
    def splits(self) -> tuple[str, ...]:
        return self.split, self.others

    @property
    def reads_features(self) -> bool:
        """Whether the measure needs the penultimate layer's features, as the gradient of the last layer does."""
        return self.score == "gradient"

    @property
    def rare_change(self) -> float:
        """How far the value could move if the smaller split consisted of a type of example that the sample lacks.

        This sets the allowance for rare examples. If such examples had uninformative scores, the area would move to one
        half, which is a change of at most 0.5. The true-positive rate gets 0, which means no allowance.
        """
        return 0.5 if self.measure == "membership_auc" else 0.0

    def canonicalize(self, resolve_split: SplitLookup) -> Self:
        """Return a copy with canonical split names. If the plan sets `class`, both splits keep only that class."""
        return replace(
            super().canonicalize(resolve_split), others=self._restrict_to_class(resolve_split(self.others, "others"))
        )

    def reject_unused_options(self) -> None:
        if self.measure == "membership_auc" and "fpr" in non_default_fields(self):
            problem = '"fpr" has no effect on membership_auc, which covers all false-positive rates.'
            raise InputError(
                problem,
                'Remove "fpr", or write "measure: membership_tpr".',
                code="option_has_no_effect",
                where=("fpr",),
            )

    def describe(self) -> str:
        if self.measure == "membership_auc":
            statistic_phrase = "The area under the ROC curve"
        else:
            statistic_phrase = (
                f"The true-positive rate, at a false-positive rate of at most {format_number(100 * self.fpr)}%,"
            )
        score_phrase = _ATTACK_SCORE_DESCRIPTIONS[self.score]
        return (
            f"{statistic_phrase} for distinguishing {self.scored_images_phrase} from "
            f"{describe_split_images(self.others)} by {score_phrase}."
        )
