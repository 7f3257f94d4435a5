"""Write the text of a drafted plan: what the files hold, as comments, and a blank for each choice."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from hypotest.plan.patterns import PathPattern
from hypotest.plan.schema import BLANK
from hypotest.registration.credentials import holds_credential, without_credentials
from hypotest.sources.tables.drafting.paths import NAMED_ROLES, patterns_in
from hypotest.sources.tables.formats.joining import read_sheet
from hypotest.sources.tables.formats.reading import lists_of, sheets_in
from hypotest.sources.tables.formats.sheets import Sheet, Wanted
from hypotest.spec.errors import InputError
from hypotest.spec.wording import counted, listing

_MOST_KINDS, _MOST_PARTS, _MOST_COLUMNS, _MOST_VALUES, _LONGEST_VALUE = 8, 4, 250, 4, 30
_INTRODUCTION = f"""\
# Replace each {BLANK} below, or delete its line where the comment says so. Then run "hypotest check".
# These results exist already, so the hypotheses are retrospective. For confirmatory ones, point the path to where
# new results will go, give "seeds" or "examples", and run "hypotest register" first."""
_ROLES = {
    "model": "the column that holds what you compare; delete this if each has a column of its own",
    "seed": "the column that numbers independent runs; delete this if there is none",
}
_OPTIONAL = """\
  # example: COLUMN               # if each row scores one item or data set
  # where: {COLUMN: VALUE}        # to use only some rows; {COLUMN: {not: VALUE}} leaves rows out
  # repeats: last                 # if a run has a row for each epoch; or best: {min: COLUMN}"""
_HYPOTHESIS = f"""\
hypotheses:
  claim:
    null: {BLANK}                     # in words, such as: Our method is no better than the baseline.
    alternative: {BLANK}              # in words, such as: It is better.
    predict: {BLANK}                  # such as: ours > baseline. For a loss or an error, better is <"""


def draft(results: Path, plan: Path) -> str:
    """Return the text of a plan that is to be saved as `plan`. `results` is a file, a folder or a pattern."""
    if results.is_dir():
        patterns = [PathPattern(results, tail) for tail in patterns_in(results)]
    elif results.exists():
        patterns = [PathPattern(results.parent, results.name)]
    else:
        patterns = [PathPattern.of(str(results), Path())]
        if not patterns[0].paths():
            remedy = "Name the results that the plan is to read."
            raise InputError("there is no such file or folder.", remedy, file=results)
    lines, sheets, choices = [_INTRODUCTION], list[Sheet](), dict[str, str]()
    for pattern in patterns[:_MOST_KINDS]:
        try:
            parts = list(_parts_of(pattern))
        except InputError as error:
            if len(patterns) == 1:
                raise
            lines += ["#", _comment(f"{_path_from(plan, pattern)} cannot be read: {error.problem}")]
            continue
        for options, sheet in parts:
            lines += ["#", *_description(_path_from(plan, pattern), options, sheet)]
            sheets.append(sheet)
            choices |= options
    if more := patterns[_MOST_KINDS:]:
        lines += ["#", _comment(f"There are also: {listing((_path_from(plan, pattern) for pattern in more), 20)}")]
    path = _path_from(plan, patterns[0]) if len(patterns) == 1 else None
    return "\n".join([*lines, *_keys(path, list(choices), sheets), _HYPOTHESIS, ""])


def _parts_of(pattern: PathPattern) -> Iterator[tuple[dict[str, str], Sheet]]:
    """Yield each table that the files hold, with the `rows` or `sheet` that selects it."""
    files = pattern.matches(str.isdigit) or pattern.matches()
    sheet_names, lists = sheets_in(files[0].path), lists_of(files[0].path)
    longest = sorted((name for name in lists if lists[name] > 1), key=lambda name: -lists[name])
    ways: list[dict[str, str]] = [{"rows": name} for name in longest[:_MOST_PARTS]]
    if len(sheet_names) > 1:
        ways = [{"sheet": "{sheet}"}]
    elif not (ways and files[0].path.suffix == ".eval"):
        ways.append({})
    for options in ways:
        yield options, read_sheet(pattern.path, files, Wanted((*NAMED_ROLES, "*model"), **options))


def _description(path: str, options: dict[str, str], sheet: Sheet) -> Iterator[str]:
    selection = "".join(f", with {key}: {_quoted(value)}" for key, value in options.items())
    size = f"{counted(len(sheet.files) or 1, 'file')}, {counted(len(sheet.cells), 'row')}"
    yield _comment(f"{path}{selection} ({size}) has these columns:")
    columns = [(name or f"Unnamed: {position}", str(position)) for position, name in enumerate(sheet.header)]
    in_files = len(columns) - sheet.captured
    shown = [*columns[in_files:], *columns[:in_files]][:_MOST_COLUMNS]
    width = min(max(len(name) for name, _ in shown), 40)
    for name, column in shown:
        values = sheet.cells[column].filter(sheet.cells[column] != "").unique(maintain_order=True)
        samples = ", ".join(_shortened(without_credentials(value)) for value in values.head(_MOST_VALUES))
        samples = "(withheld)" if holds_credential(name.rpartition(".")[2]) else samples
        rest = f", ... ({len(values):,} different)" if len(values) > _MOST_VALUES else ""
        yield _comment(f"  {name:<{width}}  {samples or '(empty)'}{rest}")
    if len(columns) > len(shown):
        yield _comment(f"  and {len(columns) - len(shown):,} more")


def _keys(path: str | None, choices: Sequence[str], sheets: Sequence[Sheet]) -> Iterator[str]:
    def has(name: str) -> bool:
        return bool(sheets) and all(name in map(str.lower, sheet.header) for sheet in sheets)

    yield "format: 1\ntable:"
    yield f"  path: {_quoted(path)}" if path else _blank("  path", "one of the paths above, in quotes")
    for key in choices:
        yield _blank(f"  {key}", "as above" + ("; delete this to read each file as one row" if key == "rows" else ""))
    for role in NAMED_ROLES:
        if has(role):
            yield f"  {role}: {role}"
        elif role in _ROLES and not (role == "model" and has("condition")):
            yield _blank(f"  {role}", _ROLES[role])
    yield _OPTIONAL
    yield "measures:\n  result:"
    yield _blank("    column", 'the column of results; "fold_{seed}_acc" takes the seeds from several columns')
    if not has("seed"):
        yield "analysis:"
        yield _blank("  folds", "K, if the runs are the folds of K-fold cross-validation; otherwise delete this")


def _blank(key: str, advice: str) -> str:
    return f"{f'{key}: {BLANK}':<34}# {advice}"


def _path_from(plan: Path, pattern: PathPattern) -> str:
    root = pattern.root.resolve()
    with suppress(ValueError):  # It is on another drive.
        root = Path(os.path.relpath(root, plan.parent.resolve()))
    return (root / pattern.tail).as_posix()


def _comment(text: str) -> str:
    """Return a YAML comment. A line break in a cell must not end it."""
    return "# " + "".join(character if character.isprintable() else " " for character in text)


def _shortened(value: str) -> str:
    return value if len(value) <= _LONGEST_VALUE else f"{value[: _LONGEST_VALUE - 3]}..."


def _quoted(text: str) -> str:
    is_word = re.fullmatch(r"[A-Za-z_][\w./-]*", text, re.ASCII) and text.lower() != "null"
    return text if is_word else json.dumps(text, ensure_ascii=not text.isprintable())
