"""Telling which cells of a sheet are which trials, whether it is long or wide."""

import difflib
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

import polars as pl

from hypotest.plan.catalog import NO_CONDITION
from hypotest.plan.patterns import captured
from hypotest.plan.predictions.mentions import Mentions, writes
from hypotest.plan.schema import Plan
from hypotest.sources.tables.collector.spelling import DECIMAL_COMMA, picked
from hypotest.sources.tables.formats.sheets import LINE, SEED_HEADER, Sheet, Wanted, header_key, is_index
from hypotest.sources.tables.formats.stacked import unnamed_level
from hypotest.spec.errors import InputError, blame, placing, suggest
from hypotest.spec.tables import Table
from hypotest.spec.wording import family_of, listing

ROLES = ("model", "seed", "condition", "measure", "value")
_OF_EXAMPLES = ("example", "cluster")
"""Roles that a column has only if the plan says so."""
_FIELD = re.compile(r"\{([^{}]+)\}")
HEADER = "header"


@dataclass(frozen=True, eq=False)
class Layout:
    """`rows` has `LINE`, "order", and each role as text, save for one that the headers play. "example" may be empty.

    In a wide table that role is `across`, there is no "value", and `columns` has the column under each name.
    """

    rows: pl.DataFrame
    across: Literal["measure", "condition"] | None
    columns: dict[str, str]
    filtered: int
    """The number of rows that `where` left out."""
    filtered_runs: list[tuple[str | None, str]]
    """The models and seeds of those rows, as the table writes them. The model is None if no column holds it."""
    free: dict[str, str]
    """The columns that play no role, with their headers. In a wide table they include `columns`."""
    seeds: Literal["column", "headers", "single"] | None
    """Where the seeds stand. Examples need none, and are then of a single run. Nor do runs that do not pair, which are
    left to be numbered."""


def wanted_by(plan: Plan, named: Mentions) -> Wanted:
    """A long table has conditions and measures in its rows, so those are only possible in the header."""
    table = plan.table
    assert table
    patterns = [getattr(table, role) or role for role in ROLES] + [table.example, table.cluster, table.ranking_column]
    fields = [name for pattern in filter(None, patterns) for name in _FIELD.findall(pattern) or [pattern]]
    return Wanted(
        {*fields, *table.where, *(column.column for column in plan.columns.values() if column.column)},
        {*named.bare, *named.conditions, *measure_names(plan, named)},
        table.rows,
        table.sheet,
    )


def measure_names(plan: Plan, named: Mentions) -> set[str]:
    """What the table should call the plan's measures."""
    declared = {column.column or name for name, column in plan.columns.items()}
    return declared | (named.measures - plan.columns.keys())


def lay_out(sheet: Sheet, plan: Plan, named: Mentions) -> Layout:
    table = plan.table
    assert table
    used: set[str] = set()
    in_headers = {role for column in plan.columns.values() for role in column.captures}
    roles = _roles(sheet, table, used, {*in_headers, "measure", "value"} if in_headers else ())
    roles |= _level_roles(sheet, plan, named, roles, used)
    if "measure" not in roles and not (table.value or sheet.levels) and _has_measures_across(sheet, plan, named):
        roles.pop("value", None)
        used.discard(sheet.find("value") or "")
    with blame("best" if table.best else "order"):
        ranking = table.ranking_column
        choosing = {_column(sheet, ranking, set())} if ranking else set()
        order = pl.col(*choosing) if ranking else pl.lit("")
    cells = _chosen(sheet, table, choosing, in_headers)
    # A column that chooses among the rows may hold a measure's values too.
    value_names = Wanted({*measure_names(plan, named), *named.bare, *named.conditions})
    used |= {
        column for column in choosing if column in sheet.levels or not value_names.may_name(sheet.header[int(column)])
    }
    _check_levels(sheet, used)
    filtered_runs = _runs_left_out(sheet, cells, roles)
    free = {str(i): name for i, name in enumerate(sheet.header) if str(i) not in used and not is_index(name)}
    rows = cells.with_columns(order=order.str.replace(DECIMAL_COMMA, "$1.$2"), **roles)
    place = _place_of_seeds(sheet, plan, roles, in_headers, free.values())
    if in_headers or place == "headers":
        held = (
            measures_in(sheet, free, plan, measure_names(plan, named))
            if in_headers
            else pl.DataFrame(list(_seed_columns(sheet, free, roles, plan).items()), [HEADER, "seed"], orient="row")
        )
        rows, taken = _made_long(rows, held, roles), set(held[HEADER])
        free = {column: name for column, name in free.items() if column not in taken}
        roles |= {role: pl.col(role) for role in ("value", *held.columns) if role != HEADER}
    rows = _with_examples(rows.with_columns(seed=pl.lit("0")) if place == "single" else rows)

    across = None if "value" in roles else _role_across(sheet, rows, free.values(), roles, named)
    if across != "condition" and not {"model", "condition"} & roles.keys():
        raise _no_column(sheet, '"condition" or "model"', "Say which column tells the results apart", "condition")
    sole = {
        "model": _sole({*plan.listed, *named.models}, "model"),
        "condition": NO_CONDITION,
        "measure": _sole({c.column or name for name, c in plan.columns.items()} or named.measures, "value"),
    }
    rows = rows.with_columns(**{role: pl.lit(name) for role, name in sole.items() if role not in (*roles, across)})
    if "condition" in roles:  # an empty cell is no name, while a table without the column has NO_CONDITION
        rows = rows.with_columns(pl.col("condition").replace("", None))
    columns = _value_columns(sheet, cells, free, wanted_by(plan, named).possible) if across else {}
    filtered = sheet.cells[LINE].n_unique() - cells[LINE].n_unique() if sheet.levels else len(sheet.cells) - len(cells)
    return Layout(rows, across, columns, filtered, filtered_runs, free, place)


def _place_of_seeds(
    sheet: Sheet, plan: Plan, roles: Collection[str], in_headers: Collection[str], free: Iterable[str]
) -> Literal["column", "headers", "single"] | None:
    assert plan.table
    if "seed" in roles or "seed" in in_headers:
        return "column" if "seed" in roles else "headers"
    numbered = [name for name in free if SEED_HEADER.fullmatch(name)]
    if plan.has_examples and len(plan.seeds or ()) < 2 and sum(not name.isdigit() for name in numbered) < 2:
        return "single"
    if in_headers and plan.analysis.paired:
        raise _no_column(sheet, '"seed"', "Trials pair by seed. Say which column holds it", "seed")
    if plan.analysis.paired or (numbered[1:] and not in_headers):
        return "headers"
    if plan.table.repeats != "error" or plan.table.best or plan.has_examples:
        advice = "Say which column names the run that a row belongs to"
        raise _no_column(sheet, '"seed"', advice, "seed")
    return None


def _with_examples(rows: pl.DataFrame) -> pl.DataFrame:
    """Examples are told apart within their cluster, as the questions of each passage may count from 0."""
    rows = rows.with_columns(
        (pl.col(role).fill_null("").str.replace(r"^(\d+)\.0$", "$1") if role in rows else pl.lit("")).alias(role)
        for role in _OF_EXAMPLES
    )
    within = pl.when((pl.col("example") != "") & (pl.col("cluster") != ""))
    return rows.with_columns(example=within.then(pl.format("{}/{}", "cluster", "example")).otherwise("example"))


def misspelled_columns(sheet: Sheet, plan: Plan) -> Iterator[str]:
    """Text that names no column is taken as the name for every row, also where a column was meant."""
    for role in ("model", "condition", "measure"):
        text = getattr(plan.table, role)
        if text and not _FIELD.search(text) and sheet.find(text) is None:
            for near in difflib.get_close_matches(text, sheet.header, 1):
                yield f'Under "table", "{role}: {text}" names no column. Did you mean "{near}"?'


def _roles(sheet: Sheet, table: Table, used: set[str], but: Collection[str]) -> dict[str, pl.Expr]:
    roles = {}
    for role in (role for role in (*ROLES, *filter(vars(table).get, _OF_EXAMPLES)) if role not in but):
        with blame(role):
            if (text := _role(sheet, role, getattr(table, role), used)) is not None:
                roles[role] = text
    return roles


def _level_roles(
    sheet: Sheet, plan: Plan, named: Mentions, taken: Collection[str], used: set[str]
) -> dict[str, pl.Expr]:
    """A row of a stacked header that has no name plays the role in which the plan uses its labels.

    The first one that is left holds the measures, as pandas has it.
    """
    assert plan.table
    filters = set(map(sheet.find, plan.table.where))
    unnamed = [c for number, c in enumerate(sheet.levels, 1) if sheet.header[int(c)] == unnamed_level(number)]
    left = {column: _families(sheet.cells[column].unique()) for column in unnamed if column not in used}
    worded = (label for labels in left.values() for label in labels if not label.isdigit())
    written = {
        "measure": measure_names(plan, named),
        "model": {*plan.listed, *named.models},
        "condition": named.conditions | named.bare,
        "seed": set(filter(SEED_HEADER.fullmatch, worded)),
    }
    found = {}
    for role in (role for role in written if role not in taken):
        for column in [column for column, labels in left.items() if labels & _families(written[role])][:1]:
            found[role] = column
            del left[column]
    if "measure" not in {*taken, *found}:
        for column in [c for c, labels in left.items() if labels != {"value"} and c not in filters][:1]:
            found["measure"] = column
    used.update(found.values())
    return {role: pl.col(column) for role, column in found.items()}


def _check_levels(sheet: Sheet, used: Collection[str]) -> None:
    """Columns that differ in their header are no repeats of one trial."""
    for column in sheet.levels:
        labels, name = sheet.cells[column].unique(maintain_order=True), sheet.header[int(column)]
        if column not in used and len(labels) > 1:
            problem = (
                f"one row of the header of {sheet.path} holds {listing(labels, 8)}, which the plan does not place."
            )
            remedy = f'Under "table", give it a role, as in model: "{name}". '
            remedy += f'Or pick one of them: where: {{"{name}": "{labels[0]}"}}.'
            raise InputError(problem, remedy)


def _families(names: Iterable[str]) -> set[str]:
    return {header_key(family_of(name)) for name in names}


def _has_measures_across(sheet: Sheet, plan: Plan, named: Mentions) -> bool:
    """If so, a column called "value" is just one more column."""
    return any(sheet.find(name) for name in measure_names(plan, named))


def _no_column(sheet: Sheet, missing: str, advice: str, role: str) -> InputError:
    columns = listing(filter(None, sheet.header), 30)
    remedy = f'{advice}: table: {{path: ..., {role}: "{{COLUMN}}"}}. Its columns are: {columns}.'
    return InputError(f"{sheet.path} has no column {missing}.", remedy)


def _sole(names: Collection[str], otherwise: str) -> str:
    return next(iter(names)) if len(names) == 1 else otherwise


def _column(sheet: Sheet, name: str, used: set[str]) -> str:
    column = sheet.find(name)
    if column is None:
        remedy = suggest(name, filter(None, sheet.header), "Its columns are")
        raise InputError(f'{sheet.path} has no column "{name}".', remedy)
    used.add(column)
    return column


def _role(sheet: Sheet, role: str, pattern: str | None, used: set[str]) -> pl.Expr | None:
    """Each row's text in one role; empty if a cell that it needs is. None if the table has no such column."""
    if pattern is None:
        column = sheet.find(role)
        if column is None or (role == "condition" and (sheet.cells[column] == "").all()):
            return None
    parts = _FIELD.split(pattern or role)
    if len(parts) == 1:
        is_column = role in ("seed", "value", *_OF_EXAMPLES) or sheet.find(parts[0]) is not None
        return pl.col(_column(sheet, parts[0], used)) if is_column else pl.lit(parts[0])
    fields = [_column(sheet, name.strip(), used) for name in parts[1::2]]
    if parts[::2] == ["", ""]:
        return pl.col(fields[0])
    pieces = [pl.lit(parts[0])]
    for column, after in zip(fields, parts[2::2], strict=True):
        pieces += [
            pl.col(column).str.replace(DECIMAL_COMMA, "$1.$2"),
            pl.lit(after),
        ]
    return pl.when(pl.all_horizontal(pl.col(c) != "" for c in fields)).then(pl.concat_str(pieces)).otherwise(pl.lit(""))


def _chosen(sheet: Sheet, table: Table, used: set[str], but: Collection[str]) -> pl.DataFrame:
    cells = sheet.cells
    for name in (name for name in table.where if name not in but):
        with blame("where", name):
            column = _column(sheet, name, used)
            cells = cells.filter(pl.col(column).is_in(picked(sheet, table, name, cells[column].unique())))
    return cells


def _runs_left_out(sheet: Sheet, chosen: pl.DataFrame, roles: dict[str, pl.Expr]) -> list[tuple[str | None, str]]:
    if "seed" not in roles or len(chosen) == len(sheet.cells):
        return []
    rows = sheet.cells.join(chosen, on=LINE, how="anti")
    runs = rows.select(model=roles.get("model", pl.lit(None, pl.String)), seed=roles["seed"])
    return list(runs.unique().iter_rows())


def _seed_columns(sheet: Sheet, free: dict[str, str], roles: Collection[str], plan: Plan) -> dict[str, str]:
    """One column for each seed. Bare numbers may as well be epochs, unless the plan lists seeds."""
    numbered = {column: name for column, name in free.items() if SEED_HEADER.fullmatch(name)}
    worded = {column: name for column, name in numbered.items() if not name.isdigit()}
    if len(worded or numbered) < 2 or "value" in roles:
        error = _no_column(sheet, '"seed"', "Trials pair by seed. Say which column holds it", "seed")
        if plan.analysis.folds:
            error.remedy += ' Two columns may number the folds together: seed: "{repeat}0{fold}".'
        else:
            error.remedy += ' If the runs do not pair, write "analysis: {paired: false}".'
        if not plan.has_examples:
            error.remedy += ' If the rows score items or tasks, name their column: example: "COLUMN".'
        if is_index(sheet.header[0]):
            error.remedy += f' If the index in front of them holds it, write seed: "{sheet.header[0] or "Unnamed: 0"}".'
        raise error
    if not worded and not plan.lists_seeds:
        problem = f'{sheet.path} has no column "seed", and the columns {listing(numbered.values(), 8)} may be anything.'
        raise InputError(problem, 'If they are seeds, list them under "seeds" in the plan, or call them seed_0, ...')
    return worded or numbered


def _made_long(rows: pl.DataFrame, held: pl.DataFrame, roles: Collection[str]) -> pl.DataFrame:
    """One row for each cell of the columns that `held` lists, with the roles that it gives them."""
    long = rows.unpivot(
        held[HEADER].unique(maintain_order=True).to_list(), index=[LINE, "order", *roles], variable_name=HEADER
    )
    return long.join(held, on=HEADER, maintain_order="left").drop(HEADER).sort(LINE, maintain_order=True)


def _role_across(
    sheet: Sheet, rows: pl.DataFrame, headers: Collection[str], roles: Collection[str], named: Mentions
) -> Literal["measure", "condition"]:
    """Whether the headers of a wide table are conditions or measures: conditions, if predictions use them as terms.

    A bare term that names a model is no condition, even if a setting of the runs has a column of that name.
    """
    models = _families(rows["model"].unique()) if "model" in roles and not named.models else set()
    bare = _families(named.bare)
    terms = _families(named.conditions) | (set() if bare <= models else bare)
    if "condition" not in roles and terms & _families(headers):
        return "condition"
    if "measure" in roles:
        raise _no_column(sheet, '"value"', "Say which column holds the values", "value")
    return "measure"


def _value_columns(sheet: Sheet, cells: pl.DataFrame, free: dict[str, str], wanted: Collection[str]) -> dict[str, str]:
    """The columns that the plan names, under its spelling, and the others that hold numbers."""
    columns = {name: column for name in sorted(wanted) if (column := sheet.find(name)) in free and column}
    families = {header_key(name) for name in wanted}
    for column, name in free.items():
        if column in columns.values():
            continue
        if header_key(family_of(name)) in families:
            columns[name] = sheet.find(name) or column
        elif cells[column].str.contains(r"^\W*\d[\d\s.,eE%+-]*$").any():
            columns.setdefault(name, column)
    return columns


def measures_in(sheet: Sheet, free: Mapping[str, str], plan: Plan, measures: Collection[str]) -> pl.DataFrame:
    """For each of the `free` columns that holds one of the `measures`: `HEADER`, "measure", and what it captures."""
    assert plan.table
    patterns = {str(column.column): name for name, column in plan.columns.items() if column.captures}
    plain = {name: column for name in sorted({*measures} - patterns.keys()) if (column := sheet.find(name))}
    rows = [{HEADER: column, "measure": name} for name, column in plain.items()]
    others = {column: header for column, header in free.items() if column not in plain.values()}
    for pattern, name in patterns.items():
        with placing("measures", name, "column"):
            if not (found := captured(pattern, list(others.values()), writes(plan))):
                remedy = suggest(pattern, filter(None, sheet.header), "Its columns are")
                raise InputError(f'{sheet.path} has no column like "{pattern}".', remedy)
        roles = plan.columns[name].captures
        rows += [
            {HEADER: column, "measure": pattern, **{role: found[header][role] for role in roles}}
            for column, header in others.items()
            if header in found
        ]
    held = pl.DataFrame(rows, infer_schema_length=None)
    for role in (role for role in plan.table.where if role in held.columns[2:]):
        with blame("where", role):
            kept = picked(sheet, plan.table, role, held[role].drop_nulls().unique())
        held = held.filter(pl.col(role).is_null() | pl.col(role).is_in(kept))
    return held
