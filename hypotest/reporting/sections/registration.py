"""The PDF of a locked plan, without results, for uploading to a registry or submitting as a registered report."""

from collections.abc import Iterator

from hypotest.plan.schema import Byline, Control, Entry, Show
from hypotest.registration.lock import Lock
from hypotest.reporting.blocks import Block, facts, heading, lines, paragraph, title
from hypotest.reporting.context import Wording
from hypotest.reporting.rule import analysis_text, decision_rule
from hypotest.reporting.sections.inputs import inputs_section
from hypotest.reporting.sections.record import history_section
from hypotest.reporting.sections.summary import acceptances, anonymity, foreknowledge
from hypotest.spec.wording import Inline, code, counted, listing, moment, plain


def registration_pages(lock: Lock, byline: Byline, wording: Wording) -> list[Block]:
    """Build the report blocks that present the latest locked version of a plan."""
    version = lock.versions[-1]
    plan = version.plan
    runs = sum(run.kind == "run" for run in lock.runs)
    pilots = len(lock.runs) - runs
    run_summary = f"The lock notes {counted(runs, 'run') if runs else 'no run'} of the study"
    run_summary += f", and {counted(pilots, 'pilot')} on other seeds." if pilots else "."
    run_summary += wording.foreknowledge(version)
    opening: list[tuple[Inline, Inline]] = [
        ("Plan hash", code(version.hash)),
        ("Locked", f"{moment(version.time)}, by the author’s clock, as version {len(lock.versions)}. {run_summary}"),
        ("Decision", decision_rule(plan.analysis)),
        *acceptances(plan),
        *foreknowledge(plan),
        (
            "Later",
            "The study’s report gives the hash of each version. The plan and its lock are attached to this file.",
        ),
        *anonymity(lock),
    ]
    blocks = [
        *title(plan.title, byline.authors),
        paragraph("A preregistration."),
        facts(opening),
        heading("Hypotheses"),
    ]
    for name, hypothesis in plan.hypotheses.items():
        rows = [
            ("Null", hypothesis.null),
            ("Alternative", hypothesis.alternative),
            ("Prediction", _describe_prediction(hypothesis)),
        ]
        if hypothesis.given:
            rows.append(("Given", lines(*map(code, hypothesis.given))))
        if expect := hypothesis.expect:
            rows.append(("Expected", f"An effect of {plain(expect.effect)}, with a spread of {plain(expect.spread)}."))
        blocks += [heading(name, 2), facts(rows)]
    blocks.append(heading("Controls"))
    if plan.controls:
        blocks.append(facts((name, _describe_prediction(control)) for name, control in plan.controls.items()))
    else:
        blocks.append(paragraph("The plan has none."))
    if plan.show:
        show_rows = ((name, _describe_show(show)) for name, show in plan.show.items())
        blocks += [heading("To be shown, not judged"), facts(show_rows)]
    methods = wording.planned(version)
    blocks += [heading("Methods"), *methods, heading("Analysis", 2), paragraph(analysis_text(plan.analysis))]
    blocks += inputs_section(lock, version)
    return [*blocks, *history_section(lock, version, wording)]


def _describe_prediction(entry: Control) -> Inline:
    margin = f", with margin {plain(entry.margin)}" if entry.margin else ""
    return [code("; ".join(entry.predict)), f"{margin}.", *_describe_measures_and_models(entry)]


def _describe_show(show: Show) -> Inline:
    return [code("; ".join(show.terms)), ".", *_describe_measures_and_models(show)]


def _describe_measures_and_models(entry: Entry) -> Iterator[str]:
    for noun, names in (("Measure", entry.measure), ("Model", entry.model)):
        if names:
            yield f" {noun}{'s, each' if len(names) > 1 else ''}: {listing(names, 200)}."
