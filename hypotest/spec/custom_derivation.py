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
    """Derives a model from the one that `from` names, with your own function that changes the weights."""

    apply: str = option(
        "Your function, as file.py:function. It receives the network, and also the data and the seed if it has "
        "parameters for them"
    )
    options: dict[str, Any] | None = option("Keyword arguments that are passed to the function", None)
    split: str = option(
        "The split that the function receives as its data. It must be taken from the training set",
        "train",
        min_length=1,
    )

    selector_key = "apply"  # The YAML key by which a plan selects this class.
    is_custom = True

    @property
    def function_reference(self) -> str:
        """The function that changes the weights, such as "file.py:prune"."""
        return self.apply

    def canonicalize(self, resolve_split: SplitLookup) -> Self:
        """Return a copy with the canonical name of its split, which must not be taken from the test set."""
        split = resolve_split(self.split, "split")  # The second argument is the option that an error points to.
        root_split = parse_canonical_split(split).whole_split  # For "test/classes 0 1", this is "test".
        if root_split != "train":
            problem = (
                f'{self.apply} would receive test examples from the split "{self.split}", and could fit the network '
                "to them."
            )
            raise InputError(
                problem, 'Set "split" to train, or to a split that is taken from it.', code="derivation_gets_test_data"
            )
        return replace(self, split=split)

    def describe(self) -> InlineText:
        split_clause = f", given the {describe_split_images(self.split)}" if self.split != "train" else ""
        return ["The author’s ", describe_function(self.apply, self.options), f" changes its weights{split_clause}."]
