"""The PDF of a locked plan, without results, for uploading to a registry or submitting as a registered report."""

from collections.abc import Iterator

from hypotest.plan.schema import WITHHELD, Byline, Control, PlanEntry, ShowEntry
from hypotest.registration.lock import Lock
from hypotest.reporting.blocks import ReportBlock, definition_list, heading, multiline, paragraph, title
from hypotest.reporting.context import SourceWording
from hypotest.reporting.decision_rule import describe_analysis, describe_decision_rule, describe_verdict_meanings
from hypotest.reporting.sections.history import build_history_section
from hypotest.reporting.sections.inputs import build_inputs_section
from hypotest.reporting.sections.trust import (
    build_accepted_flaw_rows,
    build_anonymity_rows,
    build_prior_knowledge_rows,
)
from hypotest.spec.formatting import InlineText, code_span, format_count, format_list, format_number, format_timestamp


def build_registration_pages(lock: Lock, byline: Byline, wording: SourceWording) -> list[ReportBlock]:
    """Build the report blocks that present the latest locked version of a plan.

    `wording` supplies the text that depends on whether the trials come from networks, commands or a table.
    """
    version = lock.versions[-1]
    plan = version.plan
    n_pilots = sum(run.kind == "pilot" for run in lock.runs)
    n_runs = len(lock.runs) - n_pilots
    run_summary = f"The lock records {format_count(n_runs, 'run') if n_runs else 'no run'} of the study"
    run_summary += f", and {format_count(n_pilots, 'pilot')} on other seeds." if n_pilots else "."
    # This adds a sentence only if the results come from a table that already existed when the version was locked.
    run_summary += wording.describe_prior_knowledge(version)
    summary_rows: list[tuple[InlineText, InlineText]] = [
        ("Plan hash", code_span(version.hash)),
        (
            "Locked",
            f"{format_timestamp(version.time)}, by the author’s clock, as version {len(lock.versions)}. {run_summary}",
        ),
        ("Decision", describe_decision_rule(plan.analysis)),
        *build_accepted_flaw_rows(plan),
        *build_prior_knowledge_rows(plan),  # What the author declares under `known`.
        ("Check it", "The plan and its lock are attached to this file. The study’s report must list this plan’s hash."),
        *build_anonymity_rows(lock),
    ]
    # `byline.about` names the paper or question under test. An anonymous PDF has `WITHHELD` in its place.
    blocks = [
        *title(plan.title, byline.authors),
        paragraph("A preregistration.", f" About: {byline.about}" if byline.about not in (None, WITHHELD) else ""),
        definition_list(summary_rows),
        heading("Hypotheses"),
    ]
    for name, hypothesis in plan.hypotheses.items():
        rows = [
            ("Null", hypothesis.null),
            ("Alternative", hypothesis.alternative),
            ("Prediction", _describe_prediction(hypothesis)),
        ]
        if hypothesis.given:
            rows.append(("Given", multiline(*map(code_span, hypothesis.given))))
        if expect := hypothesis.expect:
            rows.append(
                (
                    "Expected",
                    f"An effect of {format_number(expect.effect)}, "
                    f"with a standard deviation of {format_number(expect.spread)}.",
                )
            )
        blocks += [heading(name, 2), definition_list(rows)]
    blocks.append(heading("Controls"))
    if plan.controls:
        blocks.append(definition_list((name, _describe_prediction(control)) for name, control in plan.controls.items()))
    else:
        blocks.append(paragraph("The plan has none."))
    if plan.show:
        show_rows = ((name, _describe_show(show)) for name, show in plan.show.items())
        blocks += [heading("Descriptive results to be reported"), definition_list(show_rows)]
    methods = wording.build_planned_methods(version)
    analysis_rows = describe_analysis(plan.analysis, looks_count_examples=plan.looks_count_examples)
    rule = definition_list([*describe_verdict_meanings(plan.analysis), *analysis_rows])
    blocks += [heading("Methods"), *methods, heading("The decision rule", 2), rule]
    blocks += build_inputs_section(lock, version)
    return [*blocks, *build_history_section(lock, version, wording)]


def _describe_prediction(entry: Control) -> InlineText:
    """Describe the prediction of a control or of a hypothesis, whose class extends `Control`."""
    margin = f", with margin {format_number(entry.margin)}" if entry.margin else ""
    return [code_span("; ".join(entry.predict)), f"{margin}.", *_describe_measures_and_models(entry)]


def _describe_show(show: ShowEntry) -> InlineText:
    return [code_span("; ".join(show.terms)), ".", *_describe_measures_and_models(show)]


def _describe_measures_and_models(entry: PlanEntry) -> Iterator[str]:
    for noun, names in (("Measure", entry.measure), ("Model", entry.model)):
        if names:
            # With several names, the entry applies to each of them separately.
            label = f"{noun}s, each" if len(names) > 1 else noun
            yield f" {label}: {format_list(names, max_items=200)}."
