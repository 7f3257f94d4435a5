"""Turn what the user passes to `compare` into a table that a plan can name.

Results that are in memory are written to a temporary file, so that the same reader and the same checks apply to them.
"""

import csv
import io
import itertools
import numbers
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hypotest.plan.patterns import PathPattern
from hypotest.spec.errors import InputError
from hypotest.spec.notes import Note
from hypotest.study.measurement.result import MEASURE_FRAME_COLUMNS

_FILE_COLUMN = "file"
"""The column that tells the files apart, if several are listed."""
_LIST_REMEDY = (
    'Give one number for each run, as in {"ours": [76.9, 76.5], "base": [76.1, 75.8]}. To compare columns of a table, '
    "pass a data frame."
)


@dataclass(frozen=True)
class TableInput:
    """A table to compare.

    Attributes:
        path: The path or pattern of its files. For results in memory, this is the name of the file to write.
        content: The content of that file, or None if the table's files exist already.
        default_options: The options of `compare` that this kind of input implies. The user's own take precedence.
        listed_files_filter: If the pattern matches more files than the user listed, the `where` filter that selects the
            listed ones, such as `{"file": ["base", "new"]}`. Otherwise it is empty.
    """

    path: str
    content: bytes | None = None
    default_options: Mapping[str, Any] = field(default_factory=dict)
    listed_files_filter: Mapping[str, list[str]] = field(default_factory=dict)


def to_table_input(results: Any, options: Mapping[str, Any]) -> TableInput:
    """Return the table for a path, a list of paths, a data frame, or a mapping from names to lists of numbers."""
    if isinstance(results, str | os.PathLike):
        return TableInput(os.fspath(results))
    if isinstance(results, Mapping):
        if options.get("paired"):
            _require_same_order(results)
        return _from_lists(results, measure=options.get("measure", "value"))
    if isinstance(results, list | tuple) and results and all(isinstance(path, str | os.PathLike) for path in results):
        paths = list(dict.fromkeys(map(os.fspath, results)))
        return TableInput(paths[0]) if len(paths) == 1 else _from_files([Path(path) for path in paths])
    # The frames are recognised by their methods, so that pandas need not be installed or imported.
    if hasattr(results, "write_csv"):  # A polars DataFrame.
        default_options = _default_options_for_frame(results, options)
        if any(dtype.is_nested() for dtype in results.dtypes):
            return TableInput("results.jsonl", results.write_ndjson().encode(), default_options)
        return TableInput("results.csv", results.write_csv().encode(), default_options)
    if _is_pandas_frame(results):
        # An index without a name that only numbers the rows is no part of the results.
        has_integer_index = results.index.dtype.kind in "iu"  # Signed or unsigned integers.
        keeps_index = any(results.index.names) or not has_integer_index
        return TableInput(
            "results.csv", results.to_csv(index=keeps_index).encode(), _default_options_for_frame(results, options)
        )
    raise InputError(
        f"these results cannot be compared, because they are of the type {type(results).__name__}.",
        "Pass a path or a pattern, a list of paths, a polars or pandas DataFrame, or a mapping such as "
        '{"ours": [76.9, 76.5], "base": [76.1, 75.8]}.',
        code="unsupported_results",
    )


def _default_options_for_frame(frame: Any, options: Mapping[str, Any]) -> dict[str, str]:
    """Return the default options for a data frame that came from the function `hypotest.measure`, or else none.

    Such a frame is recognised by its columns. The options name the columns that identify each example and its cluster,
    so that the scores are paired by example.

    Raises:
        InputError: If the compared measure has no score for each example, unless the claim is about these examples
            alone. The seeds of `measure` all use the same examples, so their spread says nothing about new ones.
    """
    if not set(MEASURE_FRAME_COLUMNS) <= set(frame.columns):
        return {}
    measures = frame["measure"].to_list()
    compared = {options["measure"]} if options.get("measure") in measures else set(measures)

    def find_distinct_entries(column: str) -> set[Any]:
        entries = {entry for entry, name in zip(frame[column].to_list(), measures, strict=True) if name in compared}
        # A missing entry is None or NaN, which is the only value that is unequal to itself.
        return {entry for entry in entries if entry is not None and entry == entry}

    examples, clusters = find_distinct_entries("example"), find_distinct_entries("cluster")
    if compared and not examples and options.get("analysis_examples") != "fixed":
        raise InputError(
            f'the frame has no score of "{min(map(str, compared))}" for each example, so compare cannot tell how much '
            "the result depends on which examples were scored.",
            "Test this measure with a plan, or compare one that scores each example, such as nll. For a claim about "
            'these examples alone, over several seeds, pass analysis_examples="fixed".',
            code="no_example_scores",
        )
    column_by_role = {"example": "example"} if examples else {}
    some_examples_share_a_cluster = len(clusters) < len(examples)
    return column_by_role | ({"cluster": "cluster"} if some_examples_share_a_cluster else {})


def reject_ambiguous_missing_runs(results: Any, notes: Iterable[Note]) -> None:
    """Raise `InputError` if a pandas DataFrame of unpaired runs has a NaN that was not counted as a run.

    pandas pads a shorter column with NaN, which is also the score of a run that diverged. Files and polars frames can
    tell the two apart. `notes` are those that reading the table gave.
    """
    if not _is_pandas_frame(results):
        return
    has_empty_row = results.isna().all(axis=1).any()  # The reader skips such a row, as it skips any blank line.
    if has_empty_row or any(note.code == "trailing_empty_entries" for note in notes):
        raise InputError(
            "the frame has NaN at the end of a group of runs, or in a whole row. That may be a run that diverged, or "
            "only padding.",
            "Say which by passing one list of runs for each method, in which every NaN counts as a failed run. If the "
            "groups are columns that differ in size, pass {name: frame[name].dropna() for name in frame}. If the runs "
            "failed, leave out dropna().",
            code="ambiguous_missing_runs",
        )


def _is_pandas_frame(results: Any) -> bool:
    return hasattr(results, "to_csv") and hasattr(results, "columns")


def _require_same_order(runs_by_model: Mapping[Any, Any]) -> None:
    """Raise `InputError` if two pandas Series have the same index in different orders, as they do after sorting."""
    # A list has an `index` too, but that is a method.
    indexes = {
        model: runs.index.tolist()
        for model, runs in runs_by_model.items()
        if hasattr(getattr(runs, "index", None), "tolist")
    }
    for (first, first_index), (second, second_index) in itertools.combinations(indexes.items(), 2):
        if first_index != second_index and Counter(first_index) == Counter(second_index):
            raise InputError(
                f'"{first}" and "{second}" have the same index in different orders, but runs are paired by position.',
                "To pair them by their index, call sort_index() on each. To pair them by position, pass lists.",
                code="series_in_different_order",
            )


def _from_lists(runs_by_model: Mapping[Any, Any], measure: str) -> TableInput:
    """Return a table in which a run's position in its list is its seed. The runs are unpaired by default."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["model", "seed", measure])
    for model, runs in runs_by_model.items():
        is_list = isinstance(runs, Iterable) and not isinstance(runs, str | bytes | Mapping | set)
        values = list(runs) if is_list else []
        if not values:
            raise InputError(f'"{model}" has no list of results.', _LIST_REMEDY, code="not_a_list_of_numbers")
        for seed, value in enumerate(values):
            # NumPy's and torch's scalars have the method `item`, which gives Python's own number.
            is_scalar = getattr(value, "shape", None) == () and hasattr(value, "item")
            number = value.item() if is_scalar else value
            if not isinstance(number, numbers.Real | None):
                problem = f'item {seed} of "{model}" is {value!r}, which is not a number.'
                raise InputError(problem, _LIST_REMEDY, code="not_a_list_of_numbers")
            writer.writerow([model, seed, "NaN" if number is None else float(number)])
    return TableInput("results.csv", text.getvalue().encode(), default_options={"paired": False, "measure": measure})


def _from_files(paths: Sequence[Path]) -> TableInput:
    """Return one pattern for several files. The first part in which their paths differ becomes the column "file".

    For example, `logs/base.jsonl` and `logs/new.jsonl` give the pattern `logs/{file}.jsonl`.
    """
    for path in paths:
        if not path.is_file():
            remedy = "List only files, or give a single pattern in quotes."
            raise InputError("there is no such file.", remedy, code="file_not_found", file=path)
    no_pattern_error = InputError(
        "no single pattern matches exactly these files.",
        'Put them in one folder, or in folders side by side, and give a pattern such as "runs/{model}/*.csv".',
        code="several_table_paths",
    )
    if len({len(path.parts) for path in paths}) > 1:
        raise no_pattern_error
    pattern_parts: list[str] = []
    for names in zip(*(path.parts for path in paths), strict=True):
        if len(set(names)) == 1:
            pattern_parts.append(names[0])
        else:
            is_first_difference = not any(f"{{{_FILE_COLUMN}}}" in part for part in pattern_parts)
            is_file_name = len(pattern_parts) == len(paths[0].parts) - 1
            suffixes = {Path(name).suffix for name in names}
            shared_suffix = suffixes.pop() if is_file_name and len(suffixes) == 1 else ""
            pattern_parts.append((f"{{{_FILE_COLUMN}}}" if is_first_difference else "*") + shared_suffix)
    pattern = Path(*pattern_parts).as_posix()
    matches = PathPattern.parse(pattern, Path()).find_matches()
    listed_names = {match.captures[_FILE_COLUMN] for match in matches if match.path in paths}
    selected = {match.path for match in matches if match.captures[_FILE_COLUMN] in listed_names}
    if selected != set(paths):
        raise no_pattern_error
    return TableInput(
        pattern, listed_files_filter={_FILE_COLUMN: sorted(listed_names)} if len(matches) > len(paths) else {}
    )
