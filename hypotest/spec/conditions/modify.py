"""Options of the `modify` step, in which a user-defined function changes the network."""

from dataclasses import dataclass
from typing import Any

from hypotest.spec.conditions.base import Step
from hypotest.spec.formatting import InlineText, describe_function
from hypotest.spec.options import option


@dataclass(frozen=True, kw_only=True)
class Modify(Step):
    """Your own function changes a copy of the network, for example by adding hooks. It must not change the weights."""

    modify: str = option("A function of your own that changes the network, as file.py:function")
    options: dict[str, Any] | None = option("Keyword arguments for the function", None)

    yaml_key = "modify"
    changes = "network"
    is_custom = True

    def describe(self) -> InlineText:
        changed = " changes a copy of the network. Its weights were checked to stay the same."
        return ["The author’s ", describe_function(self.modify, self.options), changed]
