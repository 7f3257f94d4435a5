"""The runs of a table whose plan does not pair them: each model and condition has its own, with seeds or without."""

from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from hypotest.plan.schema import Plan
from hypotest.sources.tables.catalog import declared_seeds
from hypotest.sources.tables.collector.layout import Layout
from hypotest.sources.tables.collector.repeats import is_about_the_run, is_progress
from hypotest.sources.tables.formats import numerals
from hypotest.sources.tables.formats.sheets import LINE, Sheet
from hypotest.spec.flaws import Flaw
from hypotest.trials.measurements import CELL, cells_in


def numbered(rows: pl.DataFrame) -> pl.DataFrame:
    """Rows that have no seed, each with its place among those of its names."""
    return rows.with_columns(seed=pl.int_range(pl.len()).over(role for role in CELL if role in rows).cast(pl.String))


def runs_of(
    layout: Layout, rows: pl.DataFrame, conditions: Mapping[str, Sequence[str]], plan: Plan
) -> dict[str, dict[str, tuple[int, ...]]]:
    """The seeds of each model and condition. In a column of its own, a condition has the rows that are filled in."""
    if layout.across == "condition":
        filled = (
            rows.filter(pl.col(column) != "").with_columns(condition=pl.lit(name))
            for name, column in layout.columns.items()
        )
        rows = pl.concat(filled)
    listed = rows.group_by("model", "condition").agg(pl.col("seed").unique(maintain_order=True))
    found = {(model, condition): seeds for model, condition, seeds in listed.iter_rows()}
    return {
        model: {name: _counted(found.get((model, name), []), declared_seeds(plan, model), plan) for name in names}
        for model, names in conditions.items()
    }


def _counted(found: list[int], declared: tuple[int, ...] | None, plan: Plan) -> tuple[int, ...]:
    """A count of seeds stands for so many runs, whichever they are. Looks take them in the order of the file."""
    if declared and declared != tuple(range(len(declared))):
        return declared
    count = len(declared or found)
    return (*(found if plan.analysis.looks else sorted(found)), *range(-1, -1 - count, -1))[:count]


def not_runs(sheet: Sheet, cells: pl.DataFrame, spare: Mapping[str, str]) -> Iterator[Flaw]:
    """Without seeds every row counts as a run. These are the signs that some are summaries, epochs or settings."""
    cell = pl.col("cell")
    for column, header in spare.items():
        rows = cells.join(sheet.cells.select(LINE, cell=column).unique(LINE, keep="first"), on=LINE)
        rows = rows.filter(cell != "").filter(cell.n_unique().over(CELL) > 1)
        summaries = rows.filter(cell.is_in([text for text in rows["cell"].unique() if numerals.is_summary(text)]))
        recurring = rows.filter(2 * cell.n_unique().over(CELL) <= pl.len().over(CELL))
        if len(summaries):
            yield Flaw(
                f"Line {summaries[LINE].min()!s} of the table seems to summarise other rows, but would count as a run.",
                f'Remove it, or name the column of the runs under "table": seed: "{header}".',
                "mixed_repeats",
                cells_in(summaries),
                where=("table",),
            )
        elif not is_about_the_run(header, rows["cell"]) and len(mixed := rows if is_progress(header) else recurring):
            yield Flaw(
                f'The table has no seeds, so rows that differ in "{header}" would count as independent runs.',
                'Pick one of its values with "where", or name the column of the runs under "table": seed: "COLUMN".',
                "mixed_repeats",
                cells_in(mixed),
                where=("table",),
            )
