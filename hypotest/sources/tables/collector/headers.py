"""Measures that are spread over many columns, whose headers say which seed, example or model each holds."""

from collections.abc import Collection, Mapping

import polars as pl

from hypotest.plan.patterns import captured
from hypotest.plan.predictions.mentions import writes
from hypotest.plan.schema import Plan
from hypotest.sources.tables.collector.spelling import picked
from hypotest.sources.tables.formats.sheets import Sheet
from hypotest.spec.errors import InputError, blame, placing, suggest

HEADER = "header"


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
