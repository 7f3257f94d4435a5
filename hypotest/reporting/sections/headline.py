"""Choose and build the first page's figure.

The plan's `headline` key names a hypothesis or a `show` entry. By default, the figure plots the terms of the first
valid hypothesis, together with the terms of the other hypotheses that are on the same models and measure. For a
claim over a benchmark, it plots the result on each task instead, because the large differences between tasks would
hide any gain.

An `Effect` restates a comparison as its `first` term minus its `second`, or as one term that is compared with a
threshold. Its `what_is_compared` holds the model and the measures. A term's `subject` holds the term's name, and
says whether the term is a value of the measure, such as `a`, or a difference, such as `a - b`.

In an effect's `result`, `benchmark` holds the results on each task, and is None unless the comparison averages over
tasks.
"""

from collections.abc import Sequence

from hypotest.analysis.effects import Effect
from hypotest.analysis.plot_data import compute_task_effects
from hypotest.analysis.results import HypothesisResult
from hypotest.reporting.blocks import ReportBlock, caption, figure, flatten_groups, strong
from hypotest.reporting.claims import get_deciding_effect, label_axis, name_effect
from hypotest.reporting.context import ReportContext
from hypotest.reporting.figures.forest import get_shared_axis_key
from hypotest.reporting.figures.headline import MAX_DOTS, HeadlineMark, draw_headline
from hypotest.reporting.sections.show import build_show_entry
from hypotest.reporting.sentences import describe_scored_examples, get_unit_name
from hypotest.spec.formatting import strip_sweep_label

MAX_ROWS = 9
MAX_SERIES = 3
"""The largest number of terms that can share a row, each in its own colour."""
MAX_HYPOTHESES_FOR_TALL_FIGURE = 3


def build_headline(context: ReportContext) -> list[ReportBlock]:
    """Return the figure and its caption, or nothing if every hypothesis is invalid."""
    requested_name = context.byline.headline  # The hypothesis or `show` entry under the plan's `headline` key.
    valid = [hypothesis for hypothesis in context.verdicts if hypothesis.verdict != "invalid"]
    chosen = [hypothesis for hypothesis in valid if strip_sweep_label(hypothesis.name) == requested_name]
    if chosen and get_deciding_effect(chosen[0]).result.benchmark:
        return _plot_tasks(chosen, context)
    if chosen:
        return _plot_hypotheses(chosen, others=[], context=context)
    show_name = next((name for name in context.verdicts.show if strip_sweep_label(name) == requested_name), None)
    if show_name:
        return _copy_from_show(show_name, context)
    if not valid:
        return []
    if get_deciding_effect(valid[0]).result.benchmark:
        return _plot_tasks(valid, context)
    first_name = strip_sweep_label(valid[0].name)
    members = [hypothesis for hypothesis in valid if strip_sweep_label(hypothesis.name) == first_name]
    models = {claim.name: {cell.model for cell in claim.cells} for claim in context.design.hypotheses}
    on_same_models = [hypothesis for hypothesis in valid[1:] if models[hypothesis.name] == models[valid[0].name]]
    return _plot_hypotheses(members, on_same_models if len(members) == 1 else [], context)


def _copy_from_show(name: str, context: ReportContext) -> list[ReportBlock]:
    """Return the first figure of a `show` entry, or its first table if it has no figure."""
    blocks = flatten_groups(build_show_entry(name, context))
    block = next((block for block in blocks if block["kind"] in ("figure", "table")), None)
    if not block:
        return []
    description = f"{block['description']} " if block["kind"] == "figure" else ""
    remarks = [
        describe_scored_examples(context.verdicts.show[name]),
        "These results are descriptive, and were not tested.",
    ]
    return [block, caption(strong(f"{name}: "), description, " ".join(filter(None, remarks)))]


def _plot_tasks(hypotheses: Sequence[HypothesisResult], context: ReportContext) -> list[ReportBlock]:
    """Plot the first hypothesis's results on each task, and those of the others that fit on the same axis."""
    deciding_effect = get_deciding_effect(hypotheses[0])
    effects: dict[str, Effect] = {}
    for hypothesis in hypotheses:
        for effect in map(Effect, hypothesis.comparisons):
            if effect.result.benchmark and get_shared_axis_key(effect) == get_shared_axis_key(deciding_effect):
                row = ": ".join(filter(None, (effect.what_is_compared.model, name_effect(effect, briefly=True))))
                effects.setdefault(row, effect)
    shown_effects = dict(list(effects.items())[:MAX_ROWS])
    marks = [
        HeadlineMark(row, "", effect.estimate, compute_task_effects(effect)) for row, effect in shown_effects.items()
    ]
    has_common_thresholds = all(effect.thresholds == deciding_effect.thresholds for effect in shown_effects.values())
    thresholds = deciding_effect.thresholds if has_common_thresholds else []
    caption_text = "The results over the tasks"
    caption_text += f" (the first {MAX_ROWS} of {len(effects):,} rows)." if len(effects) > MAX_ROWS else "."
    caption_text += f" Large marks are the {'medians' if deciding_effect.result.uses_sign_test else 'estimates'}"
    has_dots = any(1 < len(mark.values) <= MAX_DOTS for mark in marks)
    caption_text += ", and each small dot is the mean over one task’s runs." if has_dots else "."
    if thresholds:
        caption_text += " A dashed line is the predicted threshold."
    axis_label = label_axis(deciding_effect, is_value_of_measure=deciding_effect.is_value_of_measure)
    is_small_study = len(context.verdicts.hypotheses) <= MAX_HYPOTHESES_FOR_TALL_FIGURE
    svg = draw_headline(marks, axis_label, thresholds, is_tall=is_small_study)
    return [figure(svg, f"A dot plot of the {axis_label} on each task."), caption(caption_text)]


def _plot_hypotheses(
    members: Sequence[HypothesisResult], others: Sequence[HypothesisResult], context: ReportContext
) -> list[ReportBlock]:
    """Plot the terms of one hypothesis or of a sweep's `members`, and those of `others` that fit on the same axis."""
    # The deciding comparison of the first hypothesis sets the axis: its measures, and whether the axis shows values of
    # the measure or differences such as `a - b`.
    deciding_effect = get_deciding_effect(members[0])
    axis_shows_values = deciding_effect.first.subject.is_value_of_measure
    name = strip_sweep_label(members[0].name)
    others = [
        other
        for other in others
        if get_deciding_effect(other).what_is_compared.measures == deciding_effect.what_is_compared.measures
    ]
    marks_by_term: dict[tuple[str, str], HeadlineMark] = {}
    for hypothesis in (*members, *others):
        member_label = hypothesis.name.removeprefix(name)[1:-1] if len(members) > 1 else ""  # Drop the brackets.
        for effect in map(Effect, hypothesis.comparisons):
            row = ", ".join(filter(None, (member_label, effect.what_is_compared.model)))
            for term in effect.terms:
                is_on_axis = (
                    effect.what_is_compared.measures == deciding_effect.what_is_compared.measures
                    and term.subject.is_value_of_measure == axis_shows_values
                    and not effect.result.benchmark  # Its dots would be tasks, and not seeds.
                )
                if is_on_axis and term.mean is not None:
                    series = term.subject.name
                    mark = HeadlineMark(row, series, term.mean, term.values)
                    marks_by_term.setdefault((mark.row, mark.series), mark)
    marks = list(marks_by_term.values())
    # If possible, each model or sweep member gets one row, in which its terms are told apart by colour.
    has_shared_rows = all(mark.row for mark in marks) and len({mark.series for mark in marks}) <= MAX_SERIES
    if not has_shared_rows:  # Give each term a row of its own.
        marks = [mark._replace(row=": ".join(filter(None, (mark.row, mark.series))), series="") for mark in marks]
    rows = list(dict.fromkeys(mark.row for mark in marks))
    marks = [mark for mark in marks if mark.row in rows[:MAX_ROWS]]

    # The axis shows single terms, so a threshold is drawn only for a one-term effect with no other claims beside it.
    thresholds = [] if deciding_effect.second or others else deciding_effect.thresholds
    is_small_study = len(context.verdicts.hypotheses) <= MAX_HYPOTHESES_FOR_TALL_FIGURE
    axis_label = label_axis(deciding_effect, is_value_of_measure=axis_shows_values)
    caption_ending = " and in other claims" if others else ""
    caption_ending += f" (the first {MAX_ROWS} of {len(rows):,} rows)." if len(rows) > MAX_ROWS else "."
    if any(len(mark.values) > 1 for mark in marks):
        caption_ending += (
            f" Large marks are means, and each small dot is one {get_unit_name(context.verdicts.analysis)}."
        )
    if deciding_effect.result.uses_sign_test:
        caption_ending += " The sign test counts wins, and does not compare the means."
    if thresholds:
        caption_ending += " A dashed line is the predicted threshold."
    return [
        figure(draw_headline(marks, axis_label, thresholds, is_tall=is_small_study), f"A dot plot of {axis_label}."),
        caption("The values compared in ", strong(name), caption_ending),
    ]
