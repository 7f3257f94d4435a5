"""Registrations, verdicts and verifications, on standard output."""

import os
import shlex
import subprocess
from pathlib import Path

from rich.console import Console
from rich.text import Text

from hypotest.analysis.results import Verdicts
from hypotest.cli.console import plain_console, warn
from hypotest.reporting.grouping import grouped, last_sentence
from hypotest.reporting.numbers import estimate, p_value, size, stated
from hypotest.reporting.sections.overview import withdrawn_remark
from hypotest.reporting.sentences import controls, tally
from hypotest.spec.wording import counted, moment, plain
from hypotest.study import Export, Registration, Result, Verification
from hypotest.study.verifying import Timestamp

_COLOURS = {"supported": "bold green", "refuted": "bold red", "inconclusive": "bold yellow", "invalid": "bold magenta"}
_MOST_COMPARISONS = 4
_MOST_PROBLEMS = 8
_MOST_WARNINGS = 5


def show_new(path: Path, *, is_drafted: bool) -> None:
    quoted = subprocess.list2cmdline([str(path)]) if os.name == "nt" else shlex.quote(str(path))
    if is_drafted:
        plain_console().print(
            f"Wrote {path}. Its results exist already, so it is retrospective.\n"
            f"It lists the columns of your results. Fill in each ??? in it, then:\n  hypotest check {quoted}"
        )
    else:
        plain_console().print(f"Wrote {path}. Edit it, then lock and run it:\n  hypotest run {quoted}")


def show_registration(registration: Registration) -> None:
    console = plain_console()
    state = "Locked" if registration.is_new else "Already locked"
    console.print(f"{state} as version {registration.version} in {registration.lock} (hash {registration.hash[:16]}).")
    if registration.stamp:
        console.print(registration.stamp)
    for change in registration.changes:
        console.print(f"  {change}")
    if registration.kept_runs:
        console.print(str(registration.kept_runs))
    for name, status in registration.standing.status.items():
        console.print(f"{status:<14}{name}")
    for claim in registration.standing.withdrawn:
        console.print(f"{claim.fate:<14}{claim.name} (as first locked, it stays listed and counts as p = 1)")
    warn(console, (*registration.standing.notes, *registration.warnings))
    if registration.pdf:
        console.print(f'Wrote {registration.pdf}. Once it is uploaded, cite it in the plan: "registration: LINK".')
    is_unseen = not registration.kept_runs and "confirmatory" in registration.standing.status.values()
    if registration.is_new and not registration.stamp and is_unseen:
        console.print("Commit and publish the lock before you run: that is the evidence of its date.")


def show_result(result: Result) -> None:
    console = plain_console()
    _show_verdicts(console, result.verdicts)
    warn(console, result.warnings)
    for path in result.attached_code:
        console.print(f"Attached to the report: {path}")
    if result.runs:
        again = " Give the same command again to retry the failed ones." if result.runs.failed else ""
        console.print(f"{result.runs}{again}")
    console.print(f"Report: {result.pdf}")


def show_export(export: Export) -> None:
    console = plain_console()
    warn(console, export.warnings)
    console.print(f"LaTeX table: {export.latex}\nMarkdown summary: {export.markdown}")
    if export.figures:
        console.print(f"Figures, each as SVG and PDF: {len(export.figures) // 2} in {export.figures[0].parent}")


def show_verification(verification: Verification) -> None:
    console = plain_console()
    if verification.verdicts:
        _show_verdicts(console, verification.verdicts)
        console.print()
    for step in verification.steps:
        mark, style = ("DIFFERS", "bold red") if step.problems else ("ok", "green")
        lines = list(step.problems[:_MOST_PROBLEMS]) or [step.claim]
        if more := len(step.problems[_MOST_PROBLEMS:]):
            lines.append(f"... and {more:,} more.")
        console.print(Text.assemble((f"{mark:<9}", style), f"{step.name:<13}", f"\n{'':22}".join(lines)))
    for note in verification.notes:
        console.print(f"Note: {note}")
    for stamp in verification.timestamps:
        console.print(_stamp_line(stamp), style="" if stamp.is_trusted else "bold yellow")
    if verification.copy:
        console.print(f"Clean copy, as this release judges the trials and without sampled models: {verification.copy}")
    if not verification.passed:
        console.print("\nNot verified.", style="bold red")
        return
    if verification.outdated:
        headline = "Outdated: the report recomputes as its release wrote it, but this release judges it otherwise."
        console.print(f"\n{headline} The notes above say where.", style="bold red")
    if not verification.complete:
        told = "the verdicts follow from the plan and trials, but the pages could not be checked in full"
        console.print(f"\nChecked only in part: {told}.", style="bold yellow")
    elif not verification.outdated:
        console.print("\nVerified: the report follows from its plan and trials.", style="bold green")
    judged = [stamp for stamp in verification.timestamps if stamp.is_of_judged_version]
    cited = [stamp for stamp in judged if stamp.gives_seeds] or judged
    is_dated = any(stamp.is_trusted and stamp.precedes_runs for stamp in cited)
    date = "that this plan was the only one tried" if is_dated else "when the plan was written"
    console.print(f"That does not show that the trials were really measured, or {date}.")


def _stamp_line(stamp: Timestamp) -> str:
    told = f"Version {stamp.version} was stamped {moment(stamp.time)} by {stamp.authority}"
    told += " (the seeds are from it)" * stamp.gives_seeds + " (after trials had run)" * (not stamp.precedes_runs)
    if not stamp.is_of_judged_version:
        told += " (it was amended afterwards, so this does not date the version that was judged)"
    if stamp.is_trusted:
        return f"Trusted authority: {told}."
    return (
        f"Untrusted authority: {told}, but no trusted root vouches for that name. Anyone can make such a stamp, so it "
        "is no evidence of the date. If you have the root certificate from the authority itself, give --trust FILE."
    )


def _show_verdicts(console: Console, verdicts: Verdicts) -> None:
    console.print(f"\n{verdicts.title}\n", style="bold")
    for h in verdicts.hypotheses:
        notes: list[str] = [h.status, "by construction"] if h.by_construction else [h.status]
        notes += [f"accepts {name}" for name in h.accepted]
        if h.verdict != "invalid":
            whose = "p" if verdicts.analysis.correction == "none" else "corrected p"
            if h.verdict == "refuted":
                whose += " of the negation"
            notes.append(stated(whose, p_value(h.deciding_p, verdicts.analysis.alpha)))
        console.print(
            Text.assemble((f"{h.verdict:<14}", _COLOURS[h.verdict]), (h.name, "bold"), f" ({', '.join(notes)})")
        )
        shown = h.comparisons if len(h.comparisons) <= _MOST_COMPARISONS else [h.comparisons[h.deciding]]
        for c in shown:
            margin = f", margin {plain(c.margin)}" if c.margin else ""
            console.print(f"{'':14}{c.label}{margin}: {estimate(c)}, n = {size(c)}")
        for reason in h.reasons[:_MOST_COMPARISONS]:
            console.print(f"{'':14}{reason}")
    for claim in verdicts.withdrawn:
        console.print(f"{claim.fate:<14}{claim.name} ({withdrawn_remark(claim, verdicts.analysis)})")
    own = list(dict.fromkeys(text for h in verdicts.hypotheses for text in h.warnings))
    # The first note of each kind stands for the others.
    told = [kind[0] for kind in grouped(own, last_sentence)][:_MOST_WARNINGS]
    if more := len(own) - len(told):
        told.append(f"The report has {counted(more, 'more note')}.")
    for note in (*verdicts.warnings, *told):
        console.print(f"Note: {note}")
    console.print(f"\n{tally(verdicts)} {controls(verdicts)}" if verdicts.controls else f"\n{tally(verdicts)}")
