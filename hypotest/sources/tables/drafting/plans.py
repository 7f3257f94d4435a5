"""Write the text of a draft plan: comments that describe the result files, and a blank for each choice.

Some files hold several tables. The plan then selects one with a *selection option*: `sheet` names a worksheet, and
`rows` names a list in a JSON file or a folder in an archive.
"""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from hypotest.plan.patterns import PathPattern
from hypotest.plan.schema import DRAFT_PLACEHOLDER
from hypotest.registration.credentials import is_credential_name, mask_credentials
from hypotest.sources.tables.drafting.paths import AUTOMATIC_ROLES, infer_patterns
from hypotest.sources.tables.formats.detection import count_rows_by_nested_table, read_first_row_by_worksheet
from hypotest.sources.tables.formats.reader import read_sheet
from hypotest.sources.tables.formats.settings import read_settings
from hypotest.sources.tables.formats.sheets import ReadOptions, Sheet
from hypotest.spec.errors import InputError
from hypotest.spec.formatting import format_count, format_list
from hypotest.spec.tables import is_task_column

# These limits keep the description of the files short.
_MAX_PATTERNS = 8
_MAX_ROW_LISTS = 4
_MAX_COLUMNS = 250
_MAX_SAMPLE_VALUES = 4
_MAX_VALUE_LENGTH = 30
_MAX_SETTINGS = 40
_COMMENT_COLUMN = 34
"""The number of characters before the comment at the end of a line of the draft."""
_USUAL_SETTINGS_FILES = (".hydra/config.yaml", "hparams.yaml")
"""Where Hydra and Lightning save the settings of a run."""
_INTRODUCTION = f"""\
# Replace each {DRAFT_PLACEHOLDER} below, or delete its line where the comment says so. Then run "hypotest check".
# These results already exist, so the hypotheses are retrospective. To make them confirmatory, set the path to where
# new results will be written, give "seeds" or "examples", and run "hypotest register" before producing them."""
_ROLE_ADVICE = {
    "model": "the column that names the models; delete this line if each model has its own column",
    "seed": "the column that numbers independent runs; delete this line if there is none",
}
_OPTIONAL_TASK_KEY = "  # task: COLUMN                  # if the models were trained on each of several data sets"
_OPTIONAL_KEYS = """\
  # beside: FILE                  # if the model or the seed is in a file of settings, such as .hydra/config.yaml
  # line: "epoch {epoch} acc {acc} *"  # if the files are text logs
  # example: COLUMN               # if each row scores one test item
  # where: {COLUMN: VALUE}        # to use only some rows; {COLUMN: {not: VALUE}} leaves rows out
  # repeats: last                 # if a run has a row for each epoch; or best: {min: COLUMN}"""
_HYPOTHESIS_TEMPLATE = f"""\
hypotheses:
  claim:
    null: {DRAFT_PLACEHOLDER}                     # in words, such as: Our method is no better than the baseline.
    alternative: {DRAFT_PLACEHOLDER}              # in words, such as: It is better.
    predict: {DRAFT_PLACEHOLDER}                  # such as: ours > baseline. For a loss or an error rate, use <"""


def draft_plan(results: Path, plan: Path) -> str:
    """Return the text of a draft plan for existing results.

    Args:
        results: A file, a folder, or a path pattern.
        plan: Where the plan will be saved. Paths in the draft are relative to its folder.

    Returns:
        YAML text with a blank for each choice that the author must make.

    Raises:
        InputError: If there are no results, or if the only matching table cannot be read.
    """
    if results.is_dir():
        patterns = [PathPattern(results, relative_pattern) for relative_pattern in infer_patterns(results)]
    elif results.exists():
        patterns = [PathPattern(results.parent, results.name)]
    else:
        patterns = [PathPattern.parse(str(results), Path())]
    lines = [_INTRODUCTION]
    sheets: list[Sheet] = []
    selection_options: dict[str, str] = {}
    for pattern in patterns[:_MAX_PATTERNS]:
        try:
            tables = list(_read_tables(pattern))
        except InputError as error:
            if len(patterns) == 1:
                raise
            lines += ["#", _comment(f"{_relative_path(plan, pattern)} cannot be read: {error.problem}")]
            continue
        for selection, sheet in tables:
            lines += [
                "#",
                *_describe_columns(_relative_path(plan, pattern), selection, sheet),
                *_describe_settings(sheet),
            ]
            sheets.append(sheet)
            selection_options |= selection
    if remaining := patterns[_MAX_PATTERNS:]:
        lines += [
            "#",
            _comment(f"There are also: {format_list((_relative_path(plan, pattern) for pattern in remaining), 20)}"),
        ]
    path = _relative_path(plan, patterns[0]) if len(patterns) == 1 else None
    lines += [*_table_sections(path, list(selection_options), sheets), _HYPOTHESIS_TEMPLATE]
    if _find_possible_task_columns(sheets):
        lines.append(
            f"{'':<{_COMMENT_COLUMN}}# with a task column: mean(ours) > mean(baseline), for the average over the tasks"
        )
    return "\n".join([*lines, ""])


def _read_tables(pattern: PathPattern) -> Iterator[tuple[dict[str, str], Sheet]]:
    """Yield a (selection options, table) pair for each table in the matching files."""
    # A pattern such as `{model}_{seed}.csv` can match one name in several ways. The argument of `find_matches` says
    # which captured texts to prefer, so the first call prefers numbers.
    files = pattern.find_matches(str.isdigit) or pattern.find_matches()
    if not files:
        remedy = "Pass the path of the results that the plan should read."
        raise InputError("there is no such file or folder.", remedy, code="file_not_found", file=pattern.path)
    first_row_by_worksheet = read_first_row_by_worksheet(files[0].path)
    row_counts = count_rows_by_nested_table(files[0].path)  # Each is a list in a JSON file or a folder in an archive.
    longest_first = sorted((name for name in row_counts if row_counts[name] > 1), key=lambda name: -row_counts[name])
    selections: list[dict[str, str]] = [{"rows": name} for name in longest_first[:_MAX_ROW_LISTS]]
    if len(first_row_by_worksheet) > 1:
        selections = [{"sheet": "{sheet}"}]  # This pattern reads every worksheet, and makes its name a column.
    elif not (selections and files[0].path.suffix == ".eval"):
        # Also read the file without either option. A .eval log of the Inspect framework always needs `rows`.
        selections.append({})
    for selection in selections:
        # `AUTOMATIC_ROLES` are the column names "model", "seed" and "condition". "*model" is a pattern for any column
        # whose name ends in "model", such as "eval.model".
        yield (
            selection,
            read_sheet(
                pattern.path,
                files,
                ReadOptions(
                    column_names=(*AUTOMATIC_ROLES, "*model"), rows=selection.get("rows"), sheet=selection.get("sheet")
                ),
            ),
        )


def _describe_columns(path: str, selection: dict[str, str], sheet: Sheet) -> Iterator[str]:
    """Yield comment lines that list a table's columns with sample values. Columns captured from paths come first."""
    selection_text = "".join(f", with {key}: {_yaml_string(value)}" for key, value in selection.items())
    size_text = f"{format_count(len(sheet.files) or 1, 'file')}, {format_count(len(sheet.data), 'row')}"
    yield _comment(f"{path}{selection_text} ({size_text}) has these columns:")
    # Each column has a name to show, and a key in `sheet.data`, which is its position as text.
    columns = [(name or f"Unnamed: {position}", str(position)) for position, name in enumerate(sheet.header)]
    # The last columns hold one value for each file, such as the seed that `runs/{seed}.csv` captures from its path.
    first_per_file_column = len(columns) - sheet.per_file_column_count
    shown = [*columns[first_per_file_column:], *columns[:first_per_file_column]][:_MAX_COLUMNS]
    width = min(max(len(name) for name, _ in shown), 40)
    for name, column in shown:
        values = sheet.data[column].filter(sheet.data[column] != "").unique(maintain_order=True)
        sample_values = ", ".join(_truncate(mask_credentials(value)) for value in values.head(_MAX_SAMPLE_VALUES))
        _, _, innermost_key = name.rpartition(".")
        if is_credential_name(innermost_key):
            sample_values = "(withheld)"
        distinct_count_text = f", ... ({len(values):,} different)" if len(values) > _MAX_SAMPLE_VALUES else ""
        yield _comment(f"  {name:<{width}}  {sample_values or '(empty)'}{distinct_count_text}")
    if len(columns) > len(shown):
        yield _comment(f"  and {len(columns) - len(shown):,} more")


def _describe_settings(sheet: Sheet) -> Iterator[str]:
    """Yield a comment for each of `_USUAL_SETTINGS_FILES` that exists next to the table's first file.

    The comment lists the settings that become columns if the plan names that file in its `beside` option.
    """
    first_file = sheet.files[0].path if sheet.files else sheet.path
    for name in _USUAL_SETTINGS_FILES:
        with suppress(InputError):
            if keys := list(read_settings(first_file, name, ReadOptions())):
                yield _comment(f"  With beside: {name}, it also has: {format_list(keys, _MAX_SETTINGS)}")


def _table_sections(path: str | None, selection_keys: Sequence[str], sheets: Sequence[Sheet]) -> Iterator[str]:
    """Yield the lines of the plan's `table`, `measures` and `analysis` sections."""

    def has_column(name: str) -> bool:
        return bool(sheets) and all(name in map(str.lower, sheet.header) for sheet in sheets)

    yield "format: 1\ntable:"
    yield f"  path: {_yaml_string(path)}" if path else _placeholder_line("  path", "one of the paths above, in quotes")
    for key in selection_keys:
        yield _placeholder_line(
            f"  {key}",
            "copy it from the comments above"
            + ("; delete this line to read each file as one row" if key == "rows" else ""),
        )
    for role in AUTOMATIC_ROLES:  # A column that is called model, seed or condition gets the role of that name.
        # If the table has a column of conditions, the plan can compare those, and needs no column of models.
        is_unnecessary = role == "model" and has_column("condition")
        if has_column(role):
            yield f"  {role}: {role}"
        elif role in _ROLE_ADVICE and not is_unnecessary:
            yield _placeholder_line(f"  {role}", _ROLE_ADVICE[role])
    task_columns = _find_possible_task_columns(sheets)
    if task_columns:
        names = format_list(map(_yaml_string, task_columns), 3)
        advice = f"the column of data sets on which the models were trained (see {names}); otherwise delete this line"
        yield _placeholder_line("  task", advice)
    else:
        yield _OPTIONAL_TASK_KEY
    yield _OPTIONAL_KEYS
    yield "measures:\n  result:"
    yield _placeholder_line(
        "    column", 'the column of results; "fold_{seed}_acc" takes the seeds from several columns'
    )
    if not has_column("seed"):
        yield "analysis:"
        yield _placeholder_line(
            "  folds", "K, if the runs are the folds of K-fold cross-validation; otherwise delete this line"
        )


def _find_possible_task_columns(sheets: Sequence[Sheet]) -> list[str]:
    """Return the columns that have a name such as "dataset" and more than one value."""
    names = (
        name
        for sheet in sheets
        for position, name in enumerate(sheet.header)
        if is_task_column(name) and len(set(sheet.data[str(position)].unique()) - {""}) > 1
    )
    return list(dict.fromkeys(names))


def _placeholder_line(key: str, advice: str) -> str:
    """Return a YAML line whose value the author must fill in, with the advice as a comment."""
    return f"{f'{key}: {DRAFT_PLACEHOLDER}':<{_COMMENT_COLUMN}}# {advice}"


def _relative_path(plan: Path, pattern: PathPattern) -> str:
    """Return the pattern as text, relative to the plan's folder if possible."""
    base_folder = pattern.base_folder.resolve()
    with suppress(ValueError):  # On Windows, there is no relative path to another drive.
        base_folder = Path(os.path.relpath(base_folder, plan.parent.resolve()))
    return (base_folder / pattern.relative_pattern).as_posix()


def _comment(text: str) -> str:
    """Return a one-line YAML comment. Unprintable characters become spaces, so a line break cannot end the comment."""
    return "# " + "".join(character if character.isprintable() else " " for character in text)


def _truncate(value: str) -> str:
    return value if len(value) <= _MAX_VALUE_LENGTH else f"{value[: _MAX_VALUE_LENGTH - 3]}..."


def _yaml_string(text: str) -> str:
    """Return the text as a YAML string, in quotes unless it is a plain word or path."""
    is_word = re.fullmatch(r"[A-Za-z_][\w./-]*", text, re.ASCII) and text.lower() != "null"
    return text if is_word else json.dumps(text, ensure_ascii=not text.isprintable())
