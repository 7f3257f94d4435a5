"""A locked plan as pages to read, for a registry or a registered report."""

from collections.abc import Iterator

from hypotest.plan.lab_history import lab_design
from hypotest.plan.lock import Lock
from hypotest.plan.schema import Byline, Control, Entry, Show
from hypotest.reporting import lab_methods, table_methods
from hypotest.reporting.blocks import Block, Inline, code, facts, heading, lines, paragraph, title
from hypotest.reporting.dossier import moment
from hypotest.reporting.methods import analysis_text
from hypotest.reporting.numbers import plain
from hypotest.reporting.record import history_section
from hypotest.reporting.summary import ANONYMOUS, acceptances, decision_rule
from hypotest.spec.errors import counted, listing


def registration_pages(lock: Lock, byline: Byline) -> list[Block]:
    version = lock.versions[-1]
    plan, runs = version.plan, sum(run.kind == "run" for run in lock.runs)
    pilots = len(lock.runs) - runs
    state = f"The lock notes {counted(runs, 'run') if runs else 'no run'} of the study"
    state += f", and {counted(pilots, 'pilot')} on other seeds." if pilots else "."
    state += " The table of results existed when this version was locked." * bool(
        plan.table and not version.table_absent
    )
    opening: list[tuple[Inline, Inline]] = [
        ("Plan hash", code(version.hash)),
        ("Locked", f"{moment(version.time)}, by the author’s clock, as version {len(lock.versions)}. {state}"),
        ("Decision", decision_rule(plan.analysis)),
        *acceptances(plan),
        (
            "Later",
            "The study’s report gives the hash of each version. The plan and its lock are attached to this file.",
        ),
        *[("Anonymous", ANONYMOUS)] * lock.is_anonymous,
    ]
    blocks = [
        *title(plan.title, byline.authors),
        paragraph("A preregistration."),
        facts(opening),
        heading("Hypotheses"),
    ]
    for name, hypothesis in plan.hypotheses.items():
        rows = [("Null", hypothesis.null), ("Alternative", hypothesis.alternative), ("Prediction", _check(hypothesis))]
        rows += [("Given", lines(*map(code, hypothesis.given)))] * bool(hypothesis.given)
        if expect := hypothesis.expect:
            rows.append(("Expected", f"An effect of {plain(expect.effect)}, with a spread of {plain(expect.spread)}."))
        blocks += [heading(name, 2), facts(rows)]
    blocks += [heading("Controls"), facts((name, _check(control)) for name, control in plan.controls.items())]
    blocks[-1] = blocks[-1] if plan.controls else paragraph("The plan has none.")
    if plan.show:
        shown = ((name, _terms(show)) for name, show in plan.show.items())
        blocks += [heading("To be shown, not judged"), facts(shown)]
    methods = table_methods.planned(plan) if plan.table else lab_methods.methods(lab_design(version), {})
    blocks += [heading("Methods"), *methods, heading("Analysis", 2), paragraph(analysis_text(plan.analysis))]
    if version.code:
        blocks += [heading("Code", 2), facts((code(file.path), code(file.digest)) for file in version.code)]
    return [*blocks, *history_section(lock, version)]


def _check(entry: Control) -> Inline:
    margin = f", with margin {plain(entry.margin)}" * bool(entry.margin)
    return [code("; ".join(entry.predict)), f"{margin}.", *_about(entry)]


def _terms(show: Show) -> Inline:
    return [code("; ".join(show.terms)), ".", *_about(show)]


def _about(entry: Entry) -> Iterator[str]:
    for noun, names in (("Measure", entry.measure), ("Model", entry.model)):
        if names:
            yield f" {noun}{'s, each' * (len(names) > 1)}: {listing(names, 200)}."
