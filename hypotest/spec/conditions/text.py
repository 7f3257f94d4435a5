"""Options of the `text` step, which takes each example's text from another column."""

from dataclasses import dataclass

from hypotest.spec.conditions.kind import Step
from hypotest.spec.options import option
from hypotest.spec.wording import Inline, code


@dataclass(frozen=True, kw_only=True)
class Text(Step):
    """Replaces each example's text with that of another column, such as a counterfactual. The label is unchanged."""

    text: str = option("The column of texts", min_length=1)

    key = "text"
    changes = "images"
    is_random = False

    def sentence(self) -> Inline:
        return ["Each text is replaced by that in the column ", code(self.text), ". The labels stay."]
