"""State a plan's predictions in words before it runs, so that the author can compare them with what they meant."""

from hypotest.analysis.effects import build_planned_effect
from hypotest.plan.design import Design
from hypotest.reporting.claims import describe_prediction
from hypotest.reporting.grouping import group_by
from hypotest.reporting.markup.inline import render_plain_text
from hypotest.spec.formatting import format_count, strip_sweep_label

MAX_SENTENCES = 4
"""The number of distinct predictions that are stated for one hypothesis or sweep."""


def describe_predictions(design: Design | None) -> tuple[str, ...]:
    """Return a text for each hypothesis or sweep: its name and alternative, and then a line for each prediction.

    `design` is None if the plan reads a table that does not exist yet, and then there are no texts.
    """
    if design is None:
        return ()
    texts = []
    for members in group_by(
        design.hypotheses, lambda claim: (strip_sweep_label(claim.name), claim.hypothesis.alternative)
    ):
        effects = (build_planned_effect(comparison, design) for claim in members for comparison in claim.comparisons)
        sentences = dict.fromkeys(
            render_plain_text(describe_prediction(effect, design.plan.analysis)) for effect in effects
        )
        lines = [f"Predicted: {sentence}." for sentence in list(sentences)[:MAX_SENTENCES]]
        if len(sentences) > MAX_SENTENCES:
            lines.append(f"It makes {format_count(len(sentences) - MAX_SENTENCES, 'more prediction')}.")
        name = strip_sweep_label(members[0].name) if len(members) > 1 else members[0].name
        texts.append("\n  ".join([f"{name}: {members[0].hypothesis.alternative}", *lines]))
    return tuple(texts)
