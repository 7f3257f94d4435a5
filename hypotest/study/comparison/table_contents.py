"""Look into a table before it is judged, to find the methods to compare or to show its columns in an error.

A *method* is a model, a condition, or a pair of the two.
"""

import itertools
from pathlib import Path

from hypotest.analysis.results_table import format_prediction_term
from hypotest.plan.names import natural_sort_key
from hypotest.plan.predictions.mentions import find_mentioned_names
from hypotest.plan.schema import Plan
from hypotest.registration.credentials import is_credential_name, mask_credentials
from hypotest.sources.tables.collector.cells import label_rows
from hypotest.sources.tables.collector.read_options import read_options_for
from hypotest.sources.tables.files import find_table_files, table_pattern
from hypotest.sources.tables.formats.reader import read_sheet
from hypotest.sources.tables.formats.sheets import Sheet
from hypotest.spec.errors import InputError, locate_errors_under
from hypotest.spec.formatting import format_list, strip_sweep_label

_MAX_COLUMNS = 40
_MAX_SAMPLE_VALUES = 4
_MAX_VALUE_LENGTH = 30


def read_table(plan: Plan, folder: Path) -> Sheet:
    """Read a plan's table as text. A relative path starts at `folder`."""
    pattern = table_pattern(plan, folder)
    files = find_table_files(plan, folder)
    if not files:
        remedy = "Give the path of a file, or a pattern in quotes."
        raise InputError("there is no such file.", remedy, code="file_not_found", file=pattern.path)
    with locate_errors_under("table"):
        return read_sheet(pattern.path, files, read_options_for(plan, find_mentioned_names(plan)))


def predict_that_all_pairs_differ(plan: Plan, folder: Path) -> list[str]:
    """Return `a != b` for every pair of the table's methods. With tasks, their means over the tasks are compared."""
    sheet = read_table(plan, folder)
    with locate_errors_under("table"):
        rows = label_rows(sheet, plan).rows  # Each row now names its model, condition, measure and seed.
    has_tasks = bool(plan.table and plan.table.task)
    # Write each method as a term of a prediction: `model`, `condition` or `model.condition`.
    methods = {
        format_prediction_term(strip_sweep_label(model) if has_tasks else model, condition)
        for model, condition in rows.select("model", "condition").unique().iter_rows()
    }
    if len(methods) < 2:
        raise InputError(
            f"{sheet.path} has nothing to compare, because all its rows belong to {format_list(methods)}.",
            "Name the column that tells the methods apart.",
            code="single_method",
        )
    ordered = sorted(methods, key=lambda method: natural_sort_key(method.replace("`", "")))
    terms = [f"mean({method})" if has_tasks else method for method in ordered]
    return [f"{first} != {second}" for first, second in itertools.combinations(terms, 2)]


def describe_columns(sheet: Sheet) -> str:
    """Return a line for each column, with a few of its values.

    The per-file columns, whose values come from each file's path or settings, are listed first. In the sheet they are
    the last columns.
    """
    indices = list(range(len(sheet.header)))
    first_per_file_column = len(indices) - sheet.per_file_column_count
    shown_indices = [*indices[first_per_file_column:], *indices[:first_per_file_column]][:_MAX_COLUMNS]
    names = {index: sheet.header[index] or f"Unnamed: {index}" for index in shown_indices}
    width = max(map(len, names.values()))
    lines = []
    for index, name in names.items():
        column = sheet.data[str(index)]  # The data frame's columns are named "0", "1" and so on.
        values = [value for value in column.unique(maintain_order=True) if value]
        samples = [" ".join(mask_credentials(value).split()) for value in values[:_MAX_SAMPLE_VALUES]]
        text = ", ".join(sample[:_MAX_VALUE_LENGTH] for sample in samples)
        if len(values) > len(samples):
            text += f", ... ({len(values):,} different)"
        last_name_part = name.rpartition(".")[2]  # For example, "api_key" in "config.api_key".
        is_secret = is_credential_name(last_name_part)
        lines.append(f"  {name:<{width}}  {'(withheld)' if is_secret else text or '(empty)'}")
    if len(indices) > len(shown_indices):
        lines.append(f'  and {len(indices) - len(shown_indices):,} more, which "hypotest new NAME --from PATH" lists')
    return "\n".join(lines)
