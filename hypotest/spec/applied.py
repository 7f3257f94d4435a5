"""A model that a function of the user's derives from another, as by pruning, quantising or fine-tuning."""

from dataclasses import dataclass, replace
from typing import Any, Self

from hypotest.spec.errors import InputError
from hypotest.spec.kinds import Kind, Meaning
from hypotest.spec.options import option
from hypotest.spec.splits import steps_of
from hypotest.spec.wording import Inline, function_text, images_of


@dataclass(frozen=True, kw_only=True)
class Applied(Kind):
    """A function of your own changes the weights of the model that `from` names."""

    apply: str = option("The function, as file.py:function. It gets the module, and if it asks, the data and the seed")
    options: dict[str, Any] | None = option("Keyword arguments for the function", None)
    split: str = option("The training images that it gets", "train", min_length=1)

    key = "apply"
    is_own = True

    def spelled(self, meaning: Meaning) -> Self:
        if steps_of(split := meaning(self.split, "split"))[0] != "train":
            problem = f"{self.apply} would get test images, and could fit the network to them."
            raise InputError(problem, 'Give "split" a part of the training images.')
        return replace(self, split=split)

    def sentence(self) -> Inline:
        given = f", given the {images_of(self.split)}" if self.split != "train" else ""
        return ["The author’s ", function_text(self.apply, self.options), f" changes its weights{given}."]
