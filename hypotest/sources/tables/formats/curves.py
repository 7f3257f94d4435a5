"""Turn curves into one row for each step.

A curve is a sequence of a run's results, such as its accuracy after each epoch. It is stored either as a list in one
entry of a table, or as a one-dimensional NumPy array in a .npy file. Its steps are numbered from 0.

In a sheet's `data`, each column is named by its position as text ("0", "1", ...), and `LINE_COLUMN` holds the line
number of each row.
"""

import dataclasses
import io
import tokenize
from pathlib import Path

import numpy as np
import polars as pl

from hypotest.sources.tables.formats.sheets import LINE_COLUMN, LINES_PER_FILE, ReadOptions, Sheet, make_sheet
from hypotest.spec.errors import InputError

_LIST_PATTERN = r"^\[[^\[\]]*\]$"
"""Matches an entry that is a flat list, such as `[0.9, 0.5]`."""
_LIST_ITEM_PATTERN = r"[^\s,\[\]]+"
"""Matches one item of a list. Python separates the items with commas, and NumPy with spaces."""


def read_npy(path: Path, content: bytes) -> Sheet:
    """Return a sheet with the columns "step" and "value". An array of Python objects is refused, not unpickled."""
    remedy = "Save one number for each step, as in numpy.save(path, numpy.asarray(curve, dtype=float))."
    try:
        array = np.load(io.BytesIO(content), allow_pickle=False)
    except (ValueError, EOFError, MemoryError, SyntaxError, tokenize.TokenError):
        problem = "this .npy file is damaged, or holds Python objects, which hypotest never unpickles."
        raise InputError(problem, remedy, code="unreadable_npy", file=path) from None
    is_numeric = array.dtype.kind in "biuf"  # Booleans, signed and unsigned integers, and floats.
    if array.ndim > 1 or not is_numeric:
        problem = f"this array has the shape {array.shape} and the type {array.dtype}, so it is not a single curve."
        raise InputError(problem, remedy, code="array_not_a_curve", file=path)
    values = pl.Series(np.atleast_1d(array).astype(str), dtype=pl.String)
    steps = pl.int_range(len(values), eager=True)
    data = pl.DataFrame({LINE_COLUMN: steps + 1, "0": steps.cast(pl.String), "1": values})
    return make_sheet(path, ["step", "value"], data)


def expand_curves(sheet: Sheet, options: ReadOptions) -> Sheet:
    """Replace each row that has a list in a column of results by one row for each item of the list.

    Lists of the same length in other columns that the plan uses, such as epochs or validation scores, are expanded
    alongside. All other entries are repeated. A column of steps is added.

    Raises:
        InputError: If the column that decides which step counts, such as a validation score that selects the best
            epoch, is a curve of another length than the curves of results.
    """
    # These options serve only to match a header against the names of the columns of results.
    result_matcher = ReadOptions(column_names=options.curve_columns)
    header_by_list_column = {
        str(position): header
        for position, header in enumerate(sheet.header)
        if options.may_hold_curve(header) and sheet.data[str(position)].str.contains(_LIST_PATTERN).any()
    }
    curve_columns = [column for column, header in header_by_list_column.items() if result_matcher.matches(header)]
    has_multi_row_header = bool(sheet.header_level_columns)
    if not curve_columns or has_multi_row_header:
        return sheet

    # An entry that is not a list becomes null.
    parsed_lists = sheet.data.select(
        pl.when(pl.col(column).str.contains(_LIST_PATTERN)).then(pl.col(column).str.extract_all(_LIST_ITEM_PATTERN))
        for column in header_by_list_column
    )
    lengths = parsed_lists.select(pl.all().list.len())
    expanded_columns = list(curve_columns)
    for column, header in header_by_list_column.items():
        has_other_length = lengths.select(pl.any_horizontal(pl.col(curve_columns) != pl.col(column))).to_series()
        if not has_other_length.any():
            expanded_columns.append(column)
        # `ranking_column` is the column that decides which step counts, such as a validation score.
        elif options.ranking_column and column == sheet.find_column(options.ranking_column):
            raise sheet.error_at_line(
                sheet.data[LINE_COLUMN].filter(has_other_length)[0],
                f'the list in "{header}" has another length than the results, so their steps cannot be matched.',
                "Record both at the same steps.",
                code="curves_of_unequal_length",
            )

    # A row without a list, or with an empty one, remains a single row.
    step_counts = lengths.select(pl.max_horizontal(*curve_columns, 1)).to_series()
    data = sheet.data.with_columns(step=pl.int_ranges(step_counts), row=pl.int_range(pl.len())).explode("step")
    for column in dict.fromkeys(expanded_columns):
        items = _pick_items(lists=parsed_lists[column], rows=data["row"], steps=data["step"], entries=data[column])
        data = data.with_columns(items)
    is_curve = lengths.select(pl.any_horizontal(pl.col(curve_columns) > 0)).to_series().fill_null(False)
    step_text = pl.when(is_curve.gather(data["row"])).then(pl.col("step").cast(pl.String)).otherwise(pl.lit(""))
    data = data.with_columns(step_text.alias(str(len(sheet.header)))).drop("step", "row")
    step_header = "curve step" if sheet.find_column("step") else "step"
    return _renumber_rows(dataclasses.replace(sheet, header=(*sheet.header, step_header), data=data))


def _pick_items(lists: pl.Series, rows: pl.Series, steps: pl.Series, entries: pl.Series) -> pl.Series:
    """Return item `steps[i]` of `lists[rows[i]]`, "" if that list is too short, or `entries[i]` if it is no list."""
    lengths = lists.list.len().cast(pl.Int64)
    starts = lengths.fill_null(0).cum_sum() - lengths
    all_items = lists.filter(lengths > 0).explode()
    positions = pl.select(pl.when(steps < lengths.gather(rows)).then(starts.gather(rows) + steps)).to_series()
    picked = all_items.gather(positions).fill_null("")
    return entries.zip_with(lengths.gather(rows).is_null(), picked)


def _renumber_rows(sheet: Sheet) -> Sheet:
    """Give each row its own line number within its file, and record the line that it really came from."""
    line = pl.col(LINE_COLUMN)
    file_index = line // LINES_PER_FILE  # `LINE_COLUMN` holds `file_index * LINES_PER_FILE + line_in_file`.
    data = sheet.data.sort(LINE_COLUMN, maintain_order=True)
    lines = data.select(file_index * LINES_PER_FILE + line.cum_count().over(file_index), original=line)
    return dataclasses.replace(
        sheet,
        data=data.with_columns(lines[LINE_COLUMN]),
        original_lines=lines,
        # The lines of the rows that had too few entries, and were padded, are renumbered too.
        short_row_lines=tuple(lines.filter(pl.col("original").is_in(sheet.short_row_lines))[LINE_COLUMN]),
        # The number of rows that the files had before any were expanded. It is None in a sheet that was not reshaped.
        row_count_in_files=sheet.row_count_in_files or lines["original"].n_unique(),
    )
