"""Options of `apply:`, which derives a model from another with a user-defined function.

Typical functions prune, quantise or fine-tune the network.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

from hypotest.spec.errors import InputError
from hypotest.spec.formatting import InlineText, describe_function, describe_split_images
from hypotest.spec.kinds import Kind, SplitLookup
from hypotest.spec.options import option
from hypotest.spec.splits import parse_canonical_split


@dataclass(frozen=True, kw_only=True)
class CustomDerivation(Kind):
    """Your own function changes the weights of the model that `from` names."""

    apply: str = option("The function, as file.py:function. It gets the module, and if it asks, the data and the seed")
    options: dict[str, Any] | None = option("Keyword arguments for the function", None)
    split: str = option("The training images that it gets", "train", min_length=1)

    yaml_key = "apply"
    is_custom = True

    def canonicalize(self, resolve_split: SplitLookup) -> Self:
        """Return a copy with the canonical name of its split, which must not be taken from the test set."""
        split = resolve_split(self.split, "split")
        if parse_canonical_split(split).whole_split != "train":
            problem = f"{self.apply} would get test images, and could fit the network to them."
            raise InputError(problem, 'Give "split" a part of the training images.', code="derivation_gets_test_data")
        return replace(self, split=split)

    def describe(self) -> InlineText:
        split_clause = f", given the {describe_split_images(self.split)}" if self.split != "train" else ""
        return ["The author’s ", describe_function(self.apply, self.options), f" changes its weights{split_clause}."]
