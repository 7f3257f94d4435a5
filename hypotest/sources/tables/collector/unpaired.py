"""The runs of a table whose plan does not pair them: each model and condition has its own, with seeds or without."""

from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from hypotest.plan.schema import Plan
from hypotest.registration.inventory import Runs
from hypotest.sources.tables.catalog import declared_seeds
from hypotest.sources.tables.collector.layout import Layout
from hypotest.sources.tables.collector.repeats import is_about_the_run
from hypotest.sources.tables.formats import numerals
from hypotest.sources.tables.formats.sheets import LINE, Sheet
from hypotest.spec.flaws import Flaw
from hypotest.spec.tables import is_progress
from hypotest.trials.measurements import CELL, cells_in

_FEWEST_SORTED = 6
"""So many different values are in order by chance once in 360 times."""


def numbered(rows: pl.DataFrame) -> pl.DataFrame:
    """Rows that have no seed, each with its place among those of its names."""
    return rows.with_columns(seed=pl.int_range(pl.len()).over(role for role in CELL if role in rows).cast(pl.String))


def runs_of(
    layout: Layout, rows: pl.DataFrame, conditions: Mapping[str, Sequence[str]], plan: Plan, seen: Runs
) -> Runs:
    """The seeds of each model and condition, in the order in which looks take them.

    Those that were `seen` by the last run come first, so that a table may grow by any seeds in any place.
    """
    listed = _one_a_run(layout, rows).group_by("model", "condition").agg(pl.col("seed").unique().sort())
    found = {(model, condition): seeds for model, condition, seeds in listed.iter_rows()}

    def counted(model: str, condition: str) -> tuple[int, ...]:
        """A count of seeds stands for so many runs, whichever they are."""
        declared, own = declared_seeds(plan, model), found.get((model, condition), [])
        if declared and declared != tuple(range(len(declared))):
            return declared
        places, count = {seed: i for i, seed in enumerate(seen.get(model, {}).get(condition, ()))}, len(declared or own)
        own = sorted(own, key=lambda seed: places.get(seed, len(places)))[:count]
        return *(own if plan.analysis.looks else sorted(own)), *range(-1, len(own) - count - 1, -1)

    return {model: {name: counted(model, name) for name in names} for model, names in conditions.items()}


def _one_a_run(layout: Layout, rows: pl.DataFrame) -> pl.DataFrame:
    """The rows that stand for a run. Where sets of runs lie side by side, the shorter ones end in empty cells.

    An empty cell before that end is a run that failed, unless the set shares no row with another, as in a pivot table.
    """
    if layout.across == "condition":
        columns = layout.columns.items()
        rows = pl.concat(rows.with_columns(condition=pl.lit(name), value=column) for name, column in columns)
    elif layout.seeds != "headers":
        return rows
    filled, names = pl.col("value") != "", ("model", "condition")
    place = pl.col(LINE if layout.across else "seed")
    rows = rows.with_columns(is_shared=filled & (filled.sum().over(place) > 1))
    return rows.filter(
        filled | (pl.col("is_shared").any().over(names) & (place < place.filter(filled).max().over(names)))
    )


def sorted_runs(trials: pl.DataFrame, is_choosing: bool) -> Iterator[Flaw]:
    """Without seeds, the first runs are the file's first. In a file that is sorted by a result, they are its best."""
    steps = pl.col("value").sort_by("seed").diff().drop_nulls()
    is_sorted = ((steps >= 0).all() | (steps <= 0).all()) & ((steps != 0).sum() >= _FEWEST_SORTED - 1)
    if is_choosing and len(rows := trials.filter(is_sorted.over(CELL))):
        yield Flaw(
            f"The table has no seeds, and is sorted by {cells_in(rows)[0]}, so its first runs are no fair sample.",
            'Give it a column "seed", or list the runs in the order in which they were started.',
            cells=cells_in(trials),
            where=("table",),
        )


def not_runs(sheet: Sheet, cells: pl.DataFrame, spare: Mapping[str, str]) -> Iterator[Flaw]:
    """Without seeds every row counts as a run. These are the signs that some are summaries, epochs or settings."""
    cell = pl.col("cell")
    for column, header in spare.items():
        rows = sheet.joined(cells, column)
        rows = rows.filter(cell != "").filter(cell.n_unique().over(CELL) > 1)
        summaries = rows.filter(cell.is_in([text for text in rows["cell"].unique() if numerals.is_summary(text)]))
        recurring = rows.filter(2 * cell.n_unique().over(CELL) <= pl.len().over(CELL))
        if len(summaries):
            yield Flaw(
                f"The row on {sheet.place(summaries[LINE].min())} seems to summarise others, but would count as a run.",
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
