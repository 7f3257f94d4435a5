"""Print what `hypotest reproduce` is about to run, ask for consent, and print the two sets of values side by side."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence

import typer
from rich.console import Console

from hypotest.cli.console import make_console
from hypotest.cli.progress import format_duration
from hypotest.plan.catalog import Cell
from hypotest.spec.formatting import format_count, format_list, format_noun_list, format_number
from hypotest.study.reproduction.project import make_printable
from hypotest.study.reproduction.results import ReproducedTrial, Reproduction, ReproductionPreview

_MAX_ROWS = 30
_MAX_REASONS = 10
_STYLES = {"identical": "bold green", "consistent": "bold green", "different": "bold red"}


def preview_and_confirm(preview: ReproductionPreview, *, yes: bool) -> bool:
    """Print the preview on standard error, and return whether to go on.

    Consent is needed if any of the commands, functions, models or files come from the author. The user is then asked,
    unless `yes` (the flag --yes) is set. Without a terminal nobody can be asked, so the answer is then no. The author's
    text goes through `make_printable`, which escapes control characters.
    """
    console = make_console(stderr=True)
    console.print(make_printable(preview.title), style="bold")
    if preview.n_runs:
        console.print(
            f"This repeats {preview.n_runs:,} of the report's {format_count(preview.n_reported_runs, 'run')}, with "
            f"{format_noun_list('seed', preview.seeds)}. {make_printable(_describe_duration(preview))}"
        )
    sections = {"Commands": preview.commands, "Functions and models": preview.functions, "Files": preview.files}
    for heading, lines in sections.items():
        if lines:
            console.print(f"{heading}:" + "".join(f"\n  {line}" for line in lines))
    if yes or not preview.needs_consent:
        return True
    _print_notes(console, preview.notes)
    console.print(
        "This comes from the author. It would run with your permissions, and can read or change any of your files. "
        'Use a container if you do not trust it. "pdfdetach -saveall" extracts attached files for you to read.',
        style="bold yellow",
    )
    return sys.stdin.isatty() and typer.confirm("Run it?", default=False, err=True)


def show_reproduction(reproduction: Reproduction) -> None:
    """Print the author's and the reviewer's values, the verdicts, and the outcome."""
    console = make_console()
    _show_trials(console, reproduction.trials)
    comparisons = [
        (f"{item.hypothesis}: {item.label}", format_number(item.reported, 4), format_number(item.rerun, 4))
        for item in reproduction.comparisons
    ]
    _print_table(console, ("Comparison (mean over the same seeds)", "author", "you"), comparisons)
    hypotheses_with_changed_verdict = [
        verdict.hypothesis for verdict in reproduction.verdicts if verdict.reported != verdict.rerun
    ]
    verdicts = [(verdict.hypothesis, verdict.reported, verdict.rerun) for verdict in reproduction.verdicts]
    _print_table(
        console,
        ("Verdict", "author", "you"),
        sorted(verdicts, key=lambda row: row[0] not in hypotheses_with_changed_verdict),
    )
    console.print()
    _print_notes(console, reproduction.notes)
    if reproduction.runs:
        # `runs` prints as a sentence that says how many runs were made and how many were reused.
        console.print(f"{reproduction.runs} They are in {reproduction.folder}. Delete that folder to start afresh.")
    console.print(f"\n{_summarize(reproduction)}", style=_STYLES[reproduction.outcome])
    for reason in reproduction.reasons[:_MAX_REASONS]:
        console.print(f"  {make_printable(reason)}")
    if len(reproduction.reasons) > _MAX_REASONS:
        console.print(f"  ... and {len(reproduction.reasons) - _MAX_REASONS:,} more, which --json lists.")
    if hypotheses_with_changed_verdict:
        text = f"Your trials give another verdict for {format_list(hypotheses_with_changed_verdict)}."
        console.print(make_printable(text), style="bold yellow")
    elif verdicts:
        console.print("Every verdict came out the same.")
    if not reproduction.is_complete and reproduction.outcome != "different":
        console.print(
            f"This was a spot check of {format_count(len(reproduction.seeds), 'seed')}. It can miss changes to the "
            "other seeds, and any change that is small compared with the seed noise. Leave out --runs to rerun all."
        )


def _describe_duration(preview: ReproductionPreview) -> str:
    if preview.author_seconds is None:
        return "The report does not record how long its runs took."
    device = f" on {preview.author_device}" if preview.author_device else ""
    seconds = preview.author_seconds * preview.n_runs / preview.n_reported_runs
    return f"This many runs took the author about {format_duration(seconds)}{device}."


def _summarize(reproduction: Reproduction) -> str:
    trials = format_count(len(reproduction.trials), "trial")
    n_unequal = sum(not trial.is_equal for trial in reproduction.trials)
    if reproduction.outcome == "identical":
        return f"Identical: you got the report's values in {trials}."
    if reproduction.outcome == "consistent" and not n_unequal:
        return (
            f"Consistent: you got the report's values in {trials}, but some of the underlying results differ, such as "
            "the scores of single examples."
        )
    if reproduction.outcome == "consistent":
        unequal = (trial for trial in reproduction.trials if not trial.is_equal)
        largest = format_number(max(abs((trial.reported or 0) - (trial.rerun or 0)) for trial in unequal), 2)
        return f"Consistent: {n_unequal:,} of {trials} differ, by at most {largest}, which seed noise can explain."
    return "Different: your values do not agree with the report's."


def _show_trials(console: Console, trials: Sequence[ReproducedTrial]) -> None:
    """Print a row for each trial if there are few, and otherwise for each cell. Rows that differ come first."""
    has_row_per_trial = len(trials) <= _MAX_ROWS
    groups: dict[str, list[ReproducedTrial]] = defaultdict(list)
    for trial in trials:
        name = ", ".join(filter(None, Cell(trial.model, trial.condition, trial.measure)))
        groups[f"{name}, seed {trial.seed}" if has_row_per_trial else name].append(trial)
    rows = []
    for name, group in sorted(groups.items(), key=lambda item: all(trial.is_equal for trial in item[1])):
        n_equal = sum(trial.is_equal for trial in group)
        equal = ("yes" if n_equal else "no") if has_row_per_trial else f"{n_equal} of {len(group)}"
        means = _format_mean([trial.reported for trial in group]), _format_mean([trial.rerun for trial in group])
        rows.append((name, *means, equal))
    _print_table(console, ("Trial" if has_row_per_trial else "Cell (mean over seeds)", "author", "you", "equal"), rows)


def _format_mean(values: Sequence[float | None]) -> str:
    present = [value for value in values if value is not None]
    return format_number(sum(present) / len(present), 6) if len(present) == len(values) else "missing"


def _print_table(console: Console, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    if not rows:
        return
    lines = [header, *([make_printable(field) for field in row] for row in rows[:_MAX_ROWS])]
    name_width, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    console.print()
    for name, *fields in lines:
        console.print("  ".join([name.ljust(name_width), *map(str.rjust, fields, widths)]))
    if len(rows) > _MAX_ROWS:
        console.print(f"... and {len(rows) - _MAX_ROWS:,} more, which --json lists.")


def _print_notes(console: Console, notes: Iterable[str]) -> None:
    for note in notes:
        console.print(f"Note: {make_printable(note)}")
