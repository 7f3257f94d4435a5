"""Store the trials of each look over examples, and recover them for the analysis.

A hypothesis may be decided at an early look, while one of its cells goes on being scored for another hypothesis. The
tables of trials, block sums and per-example scores hold each trial only as it was at its latest look, but the analysis
also needs the earlier looks.

These are stored in the *details table*, which holds any extra numbers of a trial. Its column `part` says what type of
number a row holds, and its column `index` tells apart the numbers of one type. This module adds these values of `part`:

- "look": One row for each look that the trial has reached. `index` is the look's size, and `value` is the number of
  examples scored by then.
- "split_size": The size of the last look, which is the whole split.
- "250/value", "250/block_sum", "250/block_size", "250/example": The trial's value, block sums and per-example scores at
  the look of size 250. Any other detail at that look has the same prefix.

A look's size counts clusters if the examples are clustered, and copies of one example count once.
"""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import polars as pl

from hypotest.plan.catalog import Cell
from hypotest.trials.measurements import CELL_COLUMNS, DETAILS_SCHEMA, TRIAL_COLUMNS, Measurements

_LOOK_DETAIL, _SPLIT_SIZE_DETAIL = "look", "split_size"
_VALUE, _BLOCK_SUM, _BLOCK_SIZE, _EXAMPLE = "value", "block_sum", "block_size", "example"


class ScoredLooks(NamedTuple):
    """How much of its split a cell's trial has been scored on.

    Attributes:
        split_size: The size of the whole split.
        example_count_by_look_size: The number of examples at each look that the trial has reached. A trial that can
            only be scored on its whole split has a single look.
    """

    split_size: int
    example_count_by_look_size: Mapping[int, int]

    @property
    def latest_size(self) -> int:
        return max(self.example_count_by_look_size)

    def has_reached(self, size: int) -> bool:
        """Return whether the trial is available for the look of this size.

        A trial whose only look is its whole split is available for every look.
        """
        look_sizes = list(self.example_count_by_look_size)
        return min(size, self.split_size) in look_sizes or look_sizes == [self.split_size]

    def size_at(self, size: int) -> int:
        """Return the size at which this trial is used when the study is analysed at the look of this size.

        That is `size` if the trial was stored at this look. Otherwise it is the trial's latest size, for example
        because its whole split is smaller than the look.
        """
        return size if size in self.example_count_by_look_size else self.latest_size


def tabulate_scored_looks(looks_by_trial: Mapping[tuple[Cell, int], ScoredLooks]) -> pl.DataFrame:
    """Return the rows of the details table that say which looks each trial has reached."""
    rows = []
    for (cell, seed), looks in looks_by_trial.items():
        rows.append((*cell, seed, _SPLIT_SIZE_DETAIL, 0, float(looks.split_size)))
        rows += [
            (*cell, seed, _LOOK_DETAIL, size, float(count)) for size, count in looks.example_count_by_look_size.items()
        ]
    table = pl.DataFrame(rows, schema=[*TRIAL_COLUMNS, "part", "index", "value"], orient="row")
    return table.select(DETAILS_SCHEMA.names()).cast(DETAILS_SCHEMA)


def read_scored_looks(measurements: Measurements) -> dict[Cell, ScoredLooks]:
    """Return the looks that each cell has reached. The result is empty unless the run had looks over examples."""
    if measurements.details is None:
        return {}
    # Counts are stored as floats, which are exact up to 2**53. This leaves out impossible values, such as NaN.
    is_valid_count = pl.col("value").is_between(1, 2**53)
    rows = measurements.details.filter(pl.col("part").is_in([_LOOK_DETAIL, _SPLIT_SIZE_DETAIL]), is_valid_count)
    split_sizes: dict[Cell, int] = {}
    example_counts: dict[Cell, dict[int, int]] = {}
    for *cell, part, size, value in rows.select(*CELL_COLUMNS, "part", "index", "value").iter_rows():
        if part == _SPLIT_SIZE_DETAIL:
            split_sizes[Cell(*cell)] = int(value)
        elif value >= size:  # The look counts as reached only if at least `size` examples were scored.
            example_counts.setdefault(Cell(*cell), {})[size] = int(value)
    return {
        cell: ScoredLooks(size, example_counts[cell]) for cell, size in split_sizes.items() if cell in example_counts
    }


def tabulate_earlier_look(size: int, measurements: Measurements) -> pl.DataFrame:
    """Return the rows of the details table that hold `measurements`, which are the trials at an earlier look."""
    tables = [measurements.trials.with_columns(part=pl.lit(_VALUE), index=0)]
    if measurements.block_sums is not None:
        blocks = measurements.block_sums.rename({"block": "index"})
        tables.append(blocks.with_columns(part=pl.lit(_BLOCK_SUM)))
        tables.append(blocks.with_columns(part=pl.lit(_BLOCK_SIZE), value=pl.col("size")))
    if measurements.example_scores is not None:
        tables.append(measurements.example_scores.with_columns(part=pl.lit(_EXAMPLE), index=pl.col("example")))
    if measurements.details is not None:
        tables.append(measurements.details)
    rows = pl.concat(table.select(DETAILS_SCHEMA.names()).cast(DETAILS_SCHEMA) for table in tables)
    return rows.with_columns(part=f"{size}/" + pl.col("part"))


def select_look(measurements: Measurements, size: int | None, min_size: int | None) -> Measurements:
    """Return the trials as they were at one look. Measurements without looks over examples are returned unchanged.

    Args:
        measurements: The stored trials.
        size: The size of the look, or None for each trial's latest. A trial that stopped earlier stays as it is, so
            that its flaws still count.
        min_size: Trials that have not reached a look of this size are left out, and so count as missing. None stands
            for the whole split.
    """
    looks_by_cell = read_scored_looks(measurements)
    if not looks_by_cell or measurements.details is None:
        return measurements
    cells_below_min_size = [
        cell for cell, looks in looks_by_cell.items() if not looks.has_reached(min_size or looks.split_size)
    ]
    cells_past_look = [
        cell for cell, looks in looks_by_cell.items() if size and looks.size_at(size) < looks.latest_size
    ]
    replaced_cells = pl.DataFrame(
        cells_below_min_size + cells_past_look, schema=dict.fromkeys(CELL_COLUMNS, pl.String), orient="row"
    )
    look_details = measurements.details.filter(pl.col("part").str.starts_with(f"{size}/"))
    look_details = look_details.with_columns(pl.col("part").str.strip_prefix(f"{size}/"))

    def with_earlier_rows(table: pl.DataFrame, rows: pl.DataFrame) -> pl.DataFrame:
        kept = table.join(replaced_cells, on=CELL_COLUMNS, how="anti")
        return pl.concat([kept, rows.select(table.columns).cast(table.schema)])

    blocks, examples = measurements.block_sums, measurements.example_scores
    if blocks is not None:
        sizes = look_details.filter(part=_BLOCK_SIZE).select(*TRIAL_COLUMNS, "index", size=pl.col("value").fill_nan(0))
        sums = look_details.filter(part=_BLOCK_SUM).join(sizes, on=[*TRIAL_COLUMNS, "index"])
        blocks = with_earlier_rows(blocks, sums.rename({"index": "block"}))
    if examples is not None:
        scores = look_details.filter(part=_EXAMPLE).rename({"index": "example"})
        examples = with_earlier_rows(examples, scores.join(examples.drop("value"), on=[*TRIAL_COLUMNS, "example"]))
    return dataclasses.replace(
        measurements,
        trials=with_earlier_rows(measurements.trials, look_details.filter(part=_VALUE)),
        block_sums=blocks,
        example_scores=examples,
        details=with_earlier_rows(
            measurements.details.filter(~pl.col("part").str.contains("/", literal=True)),
            look_details.filter(~pl.col("part").is_in([_VALUE, _BLOCK_SUM, _BLOCK_SIZE, _EXAMPLE])),
        ),
    )
