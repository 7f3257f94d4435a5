"""Telling which cells of a sheet are which trials, whether it is long or wide."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

import polars as pl

from hypotest.plan.inventory import NO_CONDITION
from hypotest.plan.mentions import Mentions
from hypotest.plan.names import family_of
from hypotest.plan.schema import Plan
from hypotest.spec.errors import InputError, blame, listing, suggest
from hypotest.spec.tables import Table
from hypotest.tables.sheets import LINE, SEED_HEADER, Sheet, header_key
from hypotest.tables.spelling import value_key, with_point

ROLES = ("model", "seed", "condition", "measure", "value")
_FIELD = re.compile(r"\{([^{}]+)\}")


@dataclass(frozen=True, eq=False)
class Layout:
    """`rows` has `LINE`, "order", and each role as text, save for one that the headers play.

    In a wide table that role is `across`, there is no "value", and `columns` has the column under each name.
    """

    rows: pl.DataFrame
    across: Literal["measure", "condition"] | None
    columns: dict[str, str]
    filtered: int
    """The number of rows that `where` left out."""


def expected_headers(plan: Plan) -> set[str]:
    """Names that the table's header may hold. A long table has conditions and measures in its rows, so not those."""
    assert plan.table
    patterns = [getattr(plan.table, role) or role for role in ROLES]
    fields = [name for pattern in patterns for name in _FIELD.findall(pattern) or [pattern]]
    return {*fields, *plan.table.where, *(column.column for column in plan.columns.values() if column.column)}


def lay_out(sheet: Sheet, plan: Plan, named: Mentions) -> Layout:
    table = plan.table
    assert table
    used: set[str] = set()
    roles = {}
    for role in ROLES:
        with blame(role):
            if (text := _role(sheet, role, getattr(table, role), used)) is not None:
                roles[role] = text
    with blame("order"):
        order = pl.col(_column(sheet, table.order, used)) if table.order else pl.lit("")
    cells = _chosen(sheet, table, used)
    free = {str(i): name for i, name in enumerate(sheet.header) if str(i) not in used and not _is_index(name)}
    if (
        "measure" not in roles
        and not table.value
        and any(c.column and sheet.find(c.column) for c in plan.columns.values())
    ):
        free |= {column: "value" for column in [sheet.find("value")] if column and roles.pop("value", None) is not None}
    rows = cells.with_columns(order=order, **roles)
    if "seed" not in roles:
        rows, roles = (
            _seeds_across(sheet, rows, free, roles),
            roles | {"seed": pl.col("seed"), "value": pl.col("value")},
        )

    across = None if "value" in roles else _role_across(sheet, free.values(), roles, named)
    if across != "condition" and not {"model", "condition"} & roles.keys():
        remedy = (
            f'Say which column tells the results apart: table: {{path: ..., condition: "{{COLUMN}}"}}. {_all(sheet)}'
        )
        raise InputError(f'{sheet.path} has no column "condition" or "model".', remedy)
    sole = {
        "model": _sole({*plan.listed, *named.models}, "model"),
        "condition": NO_CONDITION,
        "measure": _sole({c.column or name for name, c in plan.columns.items()} or named.measures, "value"),
    }
    rows = rows.with_columns(**{role: pl.lit(name) for role, name in sole.items() if role not in (*roles, across)})
    if "condition" in roles:  # an empty cell is no name, while a table without the column has NO_CONDITION
        rows = rows.with_columns(pl.col("condition").replace("", None))
    wanted = {*named.bare, *named.conditions, *named.measures, *(c.column or n for n, c in plan.columns.items())}
    columns = _value_columns(sheet, cells, free, wanted) if across else {}
    return Layout(rows, across, columns, len(sheet.cells) - len(cells))


def _all(sheet: Sheet) -> str:
    return f"Its columns are: {listing(filter(None, sheet.header), 30)}."


def _is_index(header: str) -> bool:
    return bool(re.fullmatch(r"|Unnamed: \d+|__index_level_\d+__", header))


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
    if pattern is None and sheet.find(role) is None:
        return None
    parts = _FIELD.split(pattern or role)
    if len(parts) == 1:
        is_column = role in ("seed", "value") or sheet.find(parts[0]) is not None
        return pl.col(_column(sheet, parts[0], used)) if is_column else pl.lit(parts[0])
    fields = [_column(sheet, name.strip(), used) for name in parts[1::2]]
    if parts[::2] == ["", ""]:
        return pl.col(fields[0])
    pieces = [pl.lit(parts[0])]
    for column, after in zip(fields, parts[2::2], strict=True):
        pieces += [
            pl.col(column).replace({text: with_point(text) for text in sheet.cells[column].unique()}),
            pl.lit(after),
        ]
    return pl.when(pl.all_horizontal(pl.col(c) != "" for c in fields)).then(pl.concat_str(pieces)).otherwise(pl.lit(""))


def _chosen(sheet: Sheet, table: Table, used: set[str]) -> pl.DataFrame:
    cells = sheet.cells
    for name, wanted in table.where.items():
        with blame("where", name):
            column = _column(sheet, name, used)
            seen, keys = sorted(cells[column].unique()), set(map(value_key, wanted))
            cells = cells.filter(pl.col(column).is_in([text for text in seen if value_key(text) in keys]))
            if cells.is_empty():
                remedy = suggest(listing(wanted), seen, "The values in that column are")
                raise InputError(f'no row of {sheet.path} is left with {listing(wanted)} under "{name}".', remedy)
    return cells


def _seeds_across(sheet: Sheet, rows: pl.DataFrame, free: dict[str, str], roles: Collection[str]) -> pl.DataFrame:
    """A table with one column for each seed, made long."""
    seeds = {column: name for column, name in free.items() if SEED_HEADER.fullmatch(name)}
    if len(seeds) < 2 or "value" in roles:
        remedy = (
            f'Trials pair by seed. Say which column holds it: table: {{path: ..., seed: "{{COLUMN}}"}}. {_all(sheet)}'
        )
        raise InputError(f'{sheet.path} has no column "seed".', remedy)
    long = rows.unpivot(list(seeds), index=[LINE, "order", *roles], variable_name="seed", value_name="value")
    return long.with_columns(pl.col("seed").replace(seeds)).sort(LINE, maintain_order=True)


def _role_across(
    sheet: Sheet, headers: Collection[str], roles: Collection[str], named: Mentions
) -> Literal["measure", "condition"]:
    """Whether the headers of a wide table are conditions or measures: conditions, if predictions use them as terms."""
    terms = {header_key(family_of(name)) for name in named.bare | named.conditions}
    if "condition" not in roles and terms & {header_key(family_of(name)) for name in headers}:
        return "condition"
    if "measure" in roles:
        remedy = f'Say which column holds the values: table: {{path: ..., value: "{{COLUMN}}"}}. {_all(sheet)}'
        raise InputError(f'{sheet.path} has no column "value".', remedy)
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
