"""Options of the `modify` step, in which a user-defined function changes the network."""

from dataclasses import dataclass
from typing import Any

from hypotest.spec.conditions.kind import Step
from hypotest.spec.options import option
from hypotest.spec.wording import Inline, function_text


@dataclass(frozen=True, kw_only=True)
class Modify(Step):
    """Your own function changes a copy of the network, for example by adding hooks. It must not change the weights."""

    modify: str = option("A function of your own that changes the network, as file.py:function")
    options: dict[str, Any] | None = option("Keyword arguments for the function", None)

    key = "modify"
    changes = "network"
    is_own = True

    def sentence(self) -> Inline:
        changed = " changes a copy of the network. Its weights were checked to stay the same."
        return ["The author’s ", function_text(self.modify, self.options), changed]
