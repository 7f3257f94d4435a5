"""Options of the `text` step, which takes each example's text from another column."""

from dataclasses import dataclass

from hypotest.spec.conditions.base import Step
from hypotest.spec.formatting import InlineText, code_span
from hypotest.spec.options import option


@dataclass(frozen=True, kw_only=True)
class ReplaceText(Step):
    """Replaces each example's text with that of another column, such as a counterfactual. The label is unchanged."""

    text: str = option("The data column that holds the replacement texts", min_length=1)

    selector_key = "text"  # A step of a plan is of this kind if it has this YAML key.
    modified_part = "inputs"  # The step changes what the network is given, and not the network itself.
    is_random = False

    def describe(self) -> InlineText:
        return ["Each text is replaced by the text in the column ", code_span(self.text), ". The labels are unchanged."]
