"""Options of the `modify` step, in which a user-defined function changes the network."""

from dataclasses import dataclass
from typing import Any

from hypotest.spec.conditions.base import Step
from hypotest.spec.formatting import InlineText, describe_function
from hypotest.spec.options import option


@dataclass(frozen=True, kw_only=True)
class Modify(Step):
    """Changes a copy of the network with your own function, which may add hooks but must not change the weights."""

    modify: str = option("Your function, as file.py:function")
    options: dict[str, Any] | None = option("Keyword arguments that are passed to the function", None)

    selector_key = "modify"  # The key by which a plan selects this kind of step.
    modified_part = "network"  # A step that modifies the network is given its own copy of it.
    is_custom = True  # The value of the key `modify` is a user-defined function.

    def describe(self) -> InlineText:
        ending = " changes a copy of the network. hypotest checked that the weights stayed the same."
        return ["The author’s ", describe_function(self.modify, self.options), ending]
