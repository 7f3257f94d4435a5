"""Other texts for the same examples."""

from dataclasses import dataclass

from hypotest.spec.conditions.kind import Step
from hypotest.spec.options import option
from hypotest.spec.wording import Inline, code


@dataclass(frozen=True, kw_only=True)
class Text(Step):
    """Each example's text comes from another column of the data, such as its counterfactual. Its label stays."""

    text: str = option("The column of texts", min_length=1)

    key = "text"
    changes = "images"
    is_random = False

    def sentence(self) -> Inline:
        return ["Each text is replaced by that in the column ", code(self.text), ". The labels stay."]
