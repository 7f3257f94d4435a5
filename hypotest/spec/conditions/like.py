"""Options of the `like` step, the matched control of an ablation.

The step has no torch implementation of its own. Before anything runs, it is replaced by a copy of the ablation that it
names, whose layers, channels or heads are drawn at random (see `ResolvedAblation.to_matched_control`).
"""

from dataclasses import dataclass

from hypotest.spec.conditions.base import Step
from hypotest.spec.formatting import InlineText, code_span, format_list
from hypotest.spec.options import option


@dataclass(frozen=True, kw_only=True)
class MatchedControl(Step):
    """A matched control, which repeats an ablation on the same number of other, random layers, channels or heads.

    The random draw is repeated for each seed and example.
    """

    like: str = option(
        "The condition whose ablation is matched. If it is a family, the control is a family with the same labels",
        min_length=1,
    )
    among: tuple[str, ...] | None = option(
        "The names or glob patterns of the layers to draw from. By default, heads are drawn from all attention "
        "layers, and layers from the same place in other blocks of the network",
        None,
        min_length=1,
    )

    yaml_key = "like"
    changes = "activations"
    # This text goes into the section of the report that describes the methods.
    methods_paragraph = (
        "Unless a matched control names the layers to draw from, it draws heads from all attention layers, channels "
        "from the same layer, and layers from those of the same class at the same place in other blocks of the "
        "network."
    )

    def describe(self) -> InlineText:
        among_clause: InlineText = [" from ", code_span(format_list(self.among, max_items=200))] if self.among else ""
        ending = " at random for each seed and image."
        return [
            "The matched control of ",
            code_span(self.like),
            ": the same ablation on the same number of other sites, drawn",
            among_clause,
            ending,
        ]
