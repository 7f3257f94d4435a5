"""Options of the membership inference measures."""

from dataclasses import dataclass, replace
from typing import ClassVar, Literal, Self

from hypotest.spec.errors import InputError
from hypotest.spec.kinds import Meaning
from hypotest.spec.measures.kind import Measure
from hypotest.spec.options import changed_fields, option
from hypotest.spec.wording import images_of, plain

_SCORE_DESCRIPTIONS = {
    "loss": "their loss",
    "confidence": "their largest probability",
    "entropy": "their modified entropy",
    "gradient": "the norm of their loss’s gradient in the last layer",
}


@dataclass(frozen=True, kw_only=True)
class Membership(Measure):
    """How well a per-image score separates training images (`split`) from images not trained on (`others`)."""

    measure: Literal["membership_auc", "membership_tpr"] = option("What is measured")
    split: str = option("The members: images that were trained on", "train", min_length=1)
    others: str = option("Images like them that were not", "test", min_length=1)
    score: Literal["loss", "confidence", "entropy", "gradient"] = option("What the attacker looks at", "loss")
    fpr: float = option("The false-positive rate at which membership_tpr is read", 0.01, ge=0, lt=1)

    meanings: ClassVar = {
        "membership_auc": "The area under the ROC curve of telling members from other images by one score.",
        "membership_tpr": "The share of the members that a threshold admits while it admits at most fpr of the others.",
    }
    span = (0.0, 1.0)
    is_mean = False
    is_random = False
    scores_head = True
    reads_outputs = True

    @property
    def splits(self) -> tuple[str, ...]:
        return self.split, self.others

    @property
    def reads_features(self) -> bool:
        return self.score == "gradient"

    def spelled(self, resolve_split: Meaning) -> Self:
        return replace(
            super().spelled(resolve_split), others=self._restrict_to_class(resolve_split(self.others, "others"))
        )

    def refuse_idle_options(self) -> None:
        if self.measure == "membership_auc" and "fpr" in changed_fields(self):
            problem = '"fpr" does nothing to membership_auc, which covers all rates.'
            raise InputError(problem, "Remove it, or measure membership_tpr.", where=("fpr",))

    def sentence(self) -> str:
        if self.measure == "membership_auc":
            metric = "The area under the ROC curve"
        else:
            metric = f"The true-positive rate, at a false-positive rate of at most {plain(100 * self.fpr)}%,"
        score = _SCORE_DESCRIPTIONS[self.score]
        return f"{metric} of telling {self.scored_images} from {images_of(self.others)} by {score}."
