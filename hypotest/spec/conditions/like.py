"""Options of the `like` step, the matched control of an ablation.

The step has no torch implementation. It is replaced by the result of `to_matched_control` on the ablation that it
names.
"""

from dataclasses import dataclass

from hypotest.spec.conditions.base import Step
from hypotest.spec.formatting import InlineText, code_span, format_list
from hypotest.spec.options import option


@dataclass(frozen=True, kw_only=True)
class MatchedControl(Step):
    """A matched control: repeats an ablation on equally many other layers, channels or heads, drawn at random.

    The random draw is repeated for each seed and example.
    """

    like: str = option("The condition whose ablation is matched; a family gives a family", min_length=1)
    among: tuple[str, ...] | None = option(
        "Names or globs of the layers to draw from; by default all heads, or the same layer of other blocks",
        None,
        min_length=1,
    )

    yaml_key = "like"
    changes = "activations"
    methods_paragraph = (
        "Unless it names layers, a matched control draws heads from all attention layers, channels from the same "
        "layer, and layers from those of the same class and place in other blocks."
    )

    def describe(self) -> InlineText:
        pool_clause: InlineText = [" from ", code_span(format_list(self.among, max_items=200))] if self.among else ""
        ending = " at random for each seed and image."
        return [
            "The matched control of ",
            code_span(self.like),
            ": the same, on as many other sites, drawn",
            pool_clause,
            ending,
        ]
