"""Options of `apply:`, which derives a model from another with a user-defined function.

Typical functions prune, quantise or fine-tune the network.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

from hypotest.spec.errors import InputError
from hypotest.spec.kinds import Kind, Meaning
from hypotest.spec.options import option
from hypotest.spec.splits import steps_of
from hypotest.spec.wording import Inline, function_text, images_of


@dataclass(frozen=True, kw_only=True)
class Applied(Kind):
    """Your own function changes the weights of the model that `from` names."""

    apply: str = option("The function, as file.py:function. It gets the module, and if it asks, the data and the seed")
    options: dict[str, Any] | None = option("Keyword arguments for the function", None)
    split: str = option("The training images that it gets", "train", min_length=1)

    key = "apply"
    is_own = True

    def spelled(self, resolve_split: Meaning) -> Self:
        """Return a copy with the canonical name of its split, which must not be taken from the test set."""
        split = resolve_split(self.split, "split")
        root, _ = steps_of(split)
        if root != "train":
            problem = f"{self.apply} would get test images, and could fit the network to them."
            raise InputError(problem, 'Give "split" a part of the training images.')
        return replace(self, split=split)

    def sentence(self) -> Inline:
        split_clause = f", given the {images_of(self.split)}" if self.split != "train" else ""
        return ["The author’s ", function_text(self.apply, self.options), f" changes its weights{split_clause}."]
