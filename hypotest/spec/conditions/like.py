"""Options of the `like` step, the matched control of an ablation, a circuit or a direction.

The step has no torch implementation of its own. Before anything runs, it is replaced by a copy of the ablation that it
names, whose layers, channels or heads are drawn at random (see `ResolvedAblation.to_matched_control`).
"""

from collections.abc import Sequence
from dataclasses import dataclass

from hypotest.spec.conditions.ablate import Ablate
from hypotest.spec.conditions.base import Step
from hypotest.spec.conditions.direction import DirectionStep
from hypotest.spec.formatting import InlineText, code_span, format_list
from hypotest.spec.options import option

_ABLATION_CONTROL_DESCRIPTION = "the same ablation on the same number of other sites"


@dataclass(frozen=True, kw_only=True)
class MatchedControl(Step):
    """A matched control, which repeats an ablation on the same number of other, random layers, channels or heads.

    The control of a circuit keeps as many random heads, and that of a direction uses a random direction. The random
    draw is repeated for each seed and example.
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

    selector_key = "like"  # The key with which a plan writes such a step.
    modified_part = "activations"  # What the step changes. Other steps change the inputs or the network, for example.
    # This text goes into the section of the report that describes the methods.
    methods_paragraph = (
        "Unless a matched control names the layers to draw from, it draws heads from all attention layers, channels "
        "from the same layer, and layers from those of the same class at the same place in other blocks of the "
        "network."
    )

    def describe(self, matched_steps: Sequence[Step] = ()) -> InlineText:
        """Describe the control. `matched_steps` are the steps of the condition that it matches, if they are known."""
        among_clause: InlineText = [" from ", code_span(format_list(self.among, max_items=200))] if self.among else ""
        descriptions = dict.fromkeys(filter(None, map(_describe_control_of, matched_steps)))
        return [
            "The matched control of ",
            code_span(self.like),
            f": {', and '.join(descriptions) or _ABLATION_CONTROL_DESCRIPTION}, drawn",
            among_clause,
            " at random for each seed and image.",
        ]


def _describe_control_of(step: Step) -> str:
    """Return what the control does in place of one step. It is empty for a step that the control leaves as it is."""
    if isinstance(step, Ablate):
        return (
            "a circuit that keeps as many heads, which may include some of the same"
            if step.keep_only
            else _ABLATION_CONTROL_DESCRIPTION
        )
    return "the same step with another direction of the same norm" if isinstance(step, DirectionStep) else ""
