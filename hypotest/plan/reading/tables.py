"""Read the options that say how to load results from files: a plan's `table`, or a command's `results`."""

from collections.abc import Collection, Mapping
from typing import Any

from hypotest.plan.patterns import capture_names
from hypotest.plan.reading.validation import require_mapping, validate_options
from hypotest.spec.analysis import AnalysisOptions
from hypotest.spec.errors import InputError, KeyPath, errors_under
from hypotest.spec.formatting import strip_sweep_label
from hypotest.spec.tables import ExcludedValues, TableMeasure, TableOptions


def read_table(entry: Any, quoted_numbers: Collection[KeyPath], owner: str) -> TableOptions:
    """Read a `table` or `results` entry.

    Args:
        entry: The raw entry, which is a path or a mapping.
        quoted_numbers: The key paths, relative to the entry, of the numbers that are written in quotes.
        owner: How messages refer to the entry.

    Returns:
        The validated options.

    Raises:
        InputError: If the entry is invalid.
    """
    path = entry.get("path") if isinstance(entry, dict) else entry
    if isinstance(path, list):
        remedy = 'Name several files by a pattern, such as "runs/*.csv".'
        raise InputError("a table has one path, not a list of them.", remedy, code="several_table_paths", where=())
    options = dict(require_mapping({"path": entry} if isinstance(entry, str) else entry, keys=None, owner=owner))
    with errors_under("where"):
        filters = require_mapping(options.get("where"), keys=None, owner='"where"')
        options["where"] = {column: _read_row_filter(column, value) for column, value in filters.items()}
    if isinstance(options.get("best"), str):
        remedy = f"Write best: {{min: {options['best']}}} or best: {{max: {options['best']}}}."
        raise InputError(
            '"best" does not say whether lower or higher is better.',
            remedy,
            code="best_needs_direction",
            where=("best",),
        )
    # A filter on a quoted number, such as "1.10", compares its column as text. Its key path is ("where", COLUMN, ...).
    text_columns = {str(key_path[1]) for key_path in quoted_numbers if len(key_path) > 1 and key_path[0] == "where"}
    options.setdefault("text", sorted(text_columns))
    for key, value in options.items():
        if key not in ("where", "best") and isinstance(value, dict) and list(value.values()) == [None]:
            options[key] = f"{{{next(iter(value))}}}"  # YAML reads an unquoted {seed} as a mapping.
    # A path or sheet name that captures {example} or {cluster} supplies that role by default.
    captures = capture_names(f"{options.get('path')}/{options.get('sheet')}")
    defaults = {role: role for role in ("example", "cluster") if role in captures}
    return validate_options(TableOptions, defaults | options, owner)


def _read_row_filter(column: str, entry: Any) -> list[Any] | ExcludedValues:
    """Read one entry of `where`, which is a value, a list of values or `{not: VALUES}`."""

    def as_list(value: Any) -> list[Any]:
        return ["" if item is None else item for item in (value if isinstance(value, list) else [value])]

    if not isinstance(entry, dict):
        return as_list(entry)
    with errors_under(column):
        owner = f'"{column}" under "where"'
        return validate_options(ExcludedValues, {key: as_list(value) for key, value in entry.items()}, owner)


def check_table_options(table: TableOptions, columns: Mapping[str, TableMeasure], analysis: AnalysisOptions) -> None:
    """Check that a table's options agree with the plan's measures and analysis.

    Each role (model, condition, seed, example and so on) must come either from a column or from the headers, and in the
    same way for all measures. The key paths of errors are relative to the table's entry, except those given with `at`,
    which start at the top of the plan. `columns` holds the plan's measures.
    """
    if analysis.unit != "seed":
        problem = f"unit: {analysis.unit} is for networks that hypotest scores itself."
        remedy = 'Remove "unit". To judge over items or tasks, name their column as "example".'
        raise InputError(problem, remedy, code="unit_needs_networks").at("analysis", "unit")
    # For each role that is taken from the headers, the name of a measure whose `column` captures it.
    header_roles = {role: name for name, column in columns.items() for role in column.captured_roles}
    if header_roles:
        for role in (*header_roles, "measure", "value"):
            if getattr(table, role):
                problem = f'"{role}" is given here, but the headers of a measure take its place.'
                raise InputError(problem, "Keep one of the two.", code="role_given_twice", where=(role,))
    for role in header_roles:
        if role in ("example", "cluster"):
            continue
        for name, column in columns.items():
            if role not in column.captured_roles:
                problem = f'measure "{header_roles[role]}" has the {role} in its headers, but "{name}" does not.'
                raise InputError(
                    problem, f'Put {{{role}}} into its "column" too.', code="inconsistent_header_roles"
                ).at("measures", strip_sweep_label(name))
    has_examples = table.example or "example" in header_roles
    if not has_examples and (table.cluster or table.examples or "cluster" in header_roles):
        key = "examples" if table.examples else "cluster"
        remedy = 'Name the column of the items or tasks: example: "COLUMN".'
        raise InputError(f'"{key}" needs examples.', remedy, code="option_needs_examples", where=(key,))
    if has_examples and analysis.folds:
        remedy = 'Remove "folds". To compare over several data sets, take each fold as a seed.'
        raise InputError("folds and examples cannot be judged together.", remedy, code="folds_with_examples").at(
            "analysis", "folds"
        )
