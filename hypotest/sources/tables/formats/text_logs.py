"""Read the lines of a text log that match the plan's `line` option, as rows.

A log is whatever a program printed to a terminal, so it may contain colour codes and progress bars.
"""

import difflib
import re
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from hypotest.plan.line_patterns import LinePattern
from hypotest.registration.credentials import mask_credentials
from hypotest.sources.tables.formats.sheets import LINE_COLUMN, NoRowsError, ReadOptions, Sheet, make_sheet
from hypotest.spec.errors import InputError
from hypotest.spec.tables import is_progress_column

_COUNTED_STEP_HEADER = "logged step"
_CUT_NOTICE = "[hypotest cut output here"
"""The start of the line that replaces the middle of a command's log if the log grows too large."""
_TERMINAL_CODE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\([A-Z])|[\0\ufeff]")
"""Matches a code that sets a colour, moves the cursor or sets a title, and other invisible characters."""
_PROGRESS_BAR_END = re.compile(r"(\[\d+:\d\d[\d:]*[<,][^\]\n]*\])(?=[^\n])")
"""Matches the end of a tqdm progress bar, such as `[00:03<00:01, 9it/s]`, if more text follows on the same line."""
_BACKSPACE = "\b"
_MAX_LINES_COMPARED = 200
_MAX_QUOTED_LENGTH = 200


def read_text_log(path: Path, text: str, options: ReadOptions) -> Sheet:
    """Return a sheet with a row for each matching line, and a column for each placeholder.

    Raises:
        NoRowsError: If no line matches.
        InputError: If part of the log is known to be missing.
    """
    assert options.line
    pattern = LinePattern.parse(options.line)
    if f"\n{_CUT_NOTICE}" in text:
        problem = "the middle of this log was cut out because it was too long, so results may be missing from it."
        remedy = "Have the command print less, or write its results to a file."
        raise InputError(problem, remedy, code="log_was_cut", file=path)
    rows = []
    unique_line_number = 0
    for line_number, line in _split_lines(text):
        values = pattern.match(line)
        if values:
            # Line numbers identify rows, so a row that shares a line with the previous row gets the next number.
            unique_line_number = max(line_number, unique_line_number + 1)
            rows.append((unique_line_number, *values))
    if not rows:
        raise _no_match_error(path, text, pattern)
    # The data frame's columns are named "0", "1" and so on. The sheet keeps the placeholders' names as its header.
    schema = {LINE_COLUMN: pl.Int64, **{str(position): pl.String for position in range(len(pattern.names))}}
    data = pl.DataFrame(rows, schema, orient="row")
    lines_state_epoch_or_step = any(map(is_progress_column, pattern.names))
    if options.takes_last_row and not lines_state_epoch_or_step:
        # The plan uses each run's last row, which comes from too early an epoch if the run crashed. These lines do not
        # state their epoch, so add a column that counts them. A run that stopped early then shows a lower count.
        data = data.with_columns(_count_steps(pattern, options).alias(str(len(pattern.names))))
        return make_sheet(path, [*pattern.names, _COUNTED_STEP_HEADER], data)
    return make_sheet(path, pattern.names, data)


def _split_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield each line without terminal codes, preceded by its number.

    Each redrawing of a progress bar is a line of its own. So is text that was printed right after an unfinished bar.
    The caller has already turned carriage returns into line breaks. Keras redraws its bar with backspaces instead.
    """
    text = _PROGRESS_BAR_END.sub(rf"\1{_BACKSPACE}", _TERMINAL_CODE.sub("", text))
    for number, line in enumerate(text.split("\n"), start=1):
        for part in line.split(_BACKSPACE):
            if part:
                yield number, part


def _count_steps(pattern: LinePattern, options: ReadOptions) -> pl.Expr:
    """Count the rows from 1, separately for each model, condition or other label that the lines contain."""
    # A placeholder holds a label if the plan expects a column of that name, and that column does not hold results.
    # `ReadOptions.matches` tests a name against the expected columns, so it can recognise the columns of results too.
    result_matcher = ReadOptions(column_names={"value", *options.conditions_and_measures, *options.curve_columns})
    label_columns = [
        str(position)
        for position, name in enumerate(pattern.names)
        if options.matches(name) and not result_matcher.matches(name)
    ]
    count = pl.col(LINE_COLUMN).cum_count()
    return (count.over(label_columns) if label_columns else count).cast(pl.String)


def _no_match_error(path: Path, text: str, pattern: LinePattern) -> NoRowsError:
    """Return the error for a log without a matching line. It quotes the most similar of the log's last lines."""
    last_lines = [line.strip()[:_MAX_QUOTED_LENGTH] for _, line in _split_lines(text[-100_000:])][-_MAX_LINES_COMPARED:]
    similar = difflib.get_close_matches(pattern.text, last_lines, n=1, cutoff=0.3)
    remedy = f'The log has the line "{mask_credentials(similar[0])}". ' if similar else ""
    remedy += "The pattern must match a whole line. Write * for any text that you do not need, also at either end."
    return NoRowsError(f'no line of {path} matches "{pattern.text}".', remedy, code="no_matching_line", where=("line",))
