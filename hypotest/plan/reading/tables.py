"""How a plan says that results are to be read from files: as its `table`, or as a command's `results`."""

from collections.abc import Collection, Mapping
from typing import Any

from hypotest.plan.patterns import capture_names
from hypotest.plan.reading.validation import mapping, validate
from hypotest.spec.analysis import Analysis
from hypotest.spec.errors import InputError, Where, blame
from hypotest.spec.tables import Column, Excluded, Table
from hypotest.spec.wording import family_of


def read_table(given: Any, quoted: Collection[Where], owner: str) -> Table:
    """`quoted` are the places, from this entry on, of numbers that stand in quotes."""
    if isinstance(given.get("path") if isinstance(given, dict) else given, list):
        remedy = 'Name several files by a pattern, such as "runs/*.csv".'
        raise InputError("a table has one path, not a list of them.", remedy, where=())
    options = dict(mapping({"path": given} if isinstance(given, str) else given, None, owner))
    with blame("where"):
        wanted = mapping(options.get("where"), None, '"where"')
        options["where"] = {column: _row_filter(column, value) for column, value in wanted.items()}
    if isinstance(options.get("best"), str):
        remedy = f"Write best: {{min: {options['best']}}} or best: {{max: {options['best']}}}."
        raise InputError('"best" does not say whether lower or higher is better.', remedy, where=("best",))
    options.setdefault("text", sorted({str(where[1]) for where in quoted if where[:1] == ("where",) and where[1:]}))
    for key, value in options.items():
        if key not in ("where", "best") and isinstance(value, dict) and list(value.values()) == [None]:
            options[key] = f"{{{next(iter(value))}}}"  # without quotes, YAML reads the pattern {seed} as a mapping
    captures = capture_names(f"{options.get('path')}/{options.get('sheet')}")
    return validate(Table, {role: role for role in ("example", "cluster") if role in captures} | options, owner)


def _row_filter(column: str, given: Any) -> list[Any] | Excluded:
    def as_list(value: Any) -> list[Any]:
        return ["" if item is None else item for item in (value if isinstance(value, list) else [value])]

    if not isinstance(given, dict):
        return as_list(given)
    with blame(column):
        owner = f'"{column}" under "where"'
        return validate(Excluded, {key: as_list(value) for key, value in given.items()}, owner)


def check_reading(table: Table, columns: Mapping[str, Column], analysis: Analysis) -> None:
    """Refuse roles that are given twice or by halves. Errors are placed from the table's entry on."""
    if analysis.unit != "seed":
        problem = f"unit: {analysis.unit} is for networks that hypotest scores itself."
        remedy = 'Remove "unit". To judge over items or tasks, name their column as "example".'
        raise InputError(problem, remedy).at("analysis", "unit")
    captured = {role: name for name, column in columns.items() for role in column.captures}
    for role in (role for role in (*captured, *("measure", "value") * bool(captured)) if getattr(table, role)):
        problem = f'"{role}" is given here, but the headers of a measure take its place.'
        raise InputError(problem, "Keep one of the two.", where=(role,))
    for role in (role for role in captured if role not in ("example", "cluster")):
        for name in (name for name, column in columns.items() if role not in column.captures):
            problem = f'measure "{captured[role]}" has the {role} in its headers, but "{name}" does not.'
            raise InputError(problem, f'Put {{{role}}} into its "column" too.').at("measures", family_of(name))
    has_examples = table.example or "example" in captured
    if not has_examples and (table.cluster or table.examples or "cluster" in captured):
        key = "examples" if table.examples else "cluster"
        remedy = 'Name the column of the items or tasks: example: "COLUMN".'
        raise InputError(f'"{key}" needs examples.', remedy, where=(key,))
    if has_examples and analysis.folds:
        remedy = 'Remove "folds". To compare over several data sets, take each fold as a seed.'
        raise InputError("folds and examples cannot be judged together.", remedy).at("analysis", "folds")
