"""Look up the measured values of a design's cells: by seed, by example, by block of examples or by class.

Values are always matched by key and never by row order. A missing or non-finite trial raises `MissingTrialsError`, so
that a gap in the data can never silently shrink the sample.
"""

from collections.abc import Container, Iterable, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hypotest.analysis import benchmark
from hypotest.analysis.blocks import (
    CellBlocks,
    compute_pseudo_values,
)
from hypotest.metrics.result import SampleLimits
from hypotest.plan.catalog import Cell
from hypotest.plan.comparisons import Comparison
from hypotest.plan.design import Design
from hypotest.spec.formatting import format_noun_list
from hypotest.spec.notes import Note
from hypotest.stats.differences import FloatArray
from hypotest.trials.example_looks import read_scored_looks, select_look
from hypotest.trials.measurements import CELL_COLUMNS, Measurements

_MAX_CAUSES_SHOWN = 3


class MissingTrialsError(Exception):
    """Raised when required trials are absent or not finite. The message names them."""

    def __init__(self, message: str, *, code: str = "missing_trials") -> None:
        super().__init__(message)
        self.code = code

    def to_note(self) -> Note:
        """Return the message as a reason for an invalid verdict."""
        return Note(self.code, str(self))


class TrialLookup:
    """Gives access to the measured values of a design's cells."""

    def __init__(self, design: Design, measurements: Measurements) -> None:
        self.design = design
        self._manifest = measurements.manifest
        self.scored_looks = read_scored_looks(measurements)
        """Under looks over examples, how much of its split each cell has been scored on."""
        # Without such looks, a trial that covers only a part of its split counts as missing.
        first_look = design.plan.analysis.looks[0] if design.looks_count_examples else None
        # Take the trials as they were at the look that is being analysed. If its size is None, take the latest ones.
        measurements = select_look(measurements, size=design.example_look_size, min_size=first_look)
        measurements = benchmark.apply_log_scales(measurements, design.catalog)
        self.cells_with_duplicates = set(self._manifest.cells_with_duplicates)
        """The cells in which some examples are copies of others. The copies of an example count as one cluster."""
        # The cause of each missing trial, where the run recorded one.
        self._failure_causes = {
            (model, condition, measure, seed): cause
            for model, condition, measure, seed, cause in self._manifest.missing_trials
        }
        design_cells = pl.DataFrame(list(design.cells), schema=dict.fromkeys(CELL_COLUMNS, pl.String), orient="row")
        self._trials = _group_by_cell(measurements.trials.join(design_cells, on=CELL_COLUMNS, how="semi"))
        self._examples = {} if measurements.example_scores is None else _group_by_cell(measurements.example_scores)
        self._details = {} if measurements.details is None else _group_by_cell(measurements.details)
        self._blocks = {} if measurements.block_sums is None else _group_by_cell(measurements.block_sums)

    def values_by_seed(self, cells: Sequence[Cell], seeds: Sequence[int]) -> dict[Cell, FloatArray]:
        """Return each cell's values in the order of `seeds`.

        Raises:
            MissingTrialsError: If a trial is absent or not finite. The message includes the causes that the run
                recorded.
        """
        values = {}
        for cell in cells:
            try:
                values[cell] = _require_values(self._trials.get(cell), cell, "seed", seeds)
            except MissingTrialsError as error:
                causes = dict.fromkeys(filter(None, (self._failure_causes.get((*cell, seed)) for seed in seeds)))
                raise MissingTrialsError(" ".join([str(error), *list(causes)[:_MAX_CAUSES_SHOWN]])) from None
        return values

    def diagnostic_values(self, cell: Cell, name: str) -> FloatArray | None:
        """Return a diagnostic that the run recorded for each seed of the cell's model, or None if a seed lacks it.

        A diagnostic is an extra number that is stored with a trial in order to detect flaws. `name` is one of the
        constants in `spec.trial_diagnostics`.
        """
        try:
            # A diagnostic has one value per seed, which is stored under index 0.
            return self.detail_values(cell, name, self.design.catalog.seeds(model=cell.model))[0]
        except MissingTrialsError:
            return None

    def values_or_nan(self, cell: Cell, seeds: Sequence[int]) -> FloatArray:
        """Return the cell's values in the order of `seeds`, with NaN for a missing trial."""
        _present, values = _look_up(self._trials.get(cell), "seed", seeds)
        return values

    def has_reached(self, cells: Iterable[Cell], look_size: int) -> bool:
        """Return whether every cell has the trials for the look after `look_size` seeds or examples.

        A trial that is missing for an earlier seed does not postpone the look. It makes the hypothesis invalid.
        """
        if self.design.looks_count_examples:
            return all(cell in self.scored_looks and self.scored_looks[cell].has_reached(look_size) for cell in cells)
        for cell in cells:
            seeds = self.design.catalog.seeds_of(cell)  # In an unpaired design, these can differ from its model's.
            if not self.has_any_trial(cell, seeds[min(look_size, len(seeds)) - 1 :]):
                return False
        return True

    def count_scored_examples(self, cells: Iterable[Cell]) -> int | None:
        """Return the fewest examples that any of the cells has at this look, or None without looks over examples."""
        counts = [
            self.scored_looks[cell].example_count_by_look_size[self._look_size_in_use(cell)]
            for cell in cells
            if cell in self.scored_looks
        ]
        return min(counts, default=None)

    def is_interim(self, cell: Cell) -> bool:
        """Return whether this look over examples holds only a part of the cell's split."""
        return cell in self.scored_looks and self._look_size_in_use(cell) < self.scored_looks[cell].split_size

    def _look_size_in_use(self, cell: Cell) -> int:
        """Return the size of the look over examples from which the cell's values are taken.

        That is the look being analysed, if the cell was stored at it. Otherwise it is the cell's latest look, for
        example because its whole split is smaller than the look being analysed.
        """
        stored_looks = self.scored_looks[cell]
        return stored_looks.size_at(self.design.example_look_size or stored_looks.latest_size)

    def has_any_trial(self, cell: Cell, seeds: Sequence[int]) -> bool:
        """Return whether any of the seeds has a trial or a recorded failure."""
        if any((*cell, seed) in self._failure_causes for seed in seeds):
            return True
        rows = self._trials.get(cell)
        return rows is not None and not set(seeds).isdisjoint(rows["seed"])

    def block_sums(self, cell: Cell, seeds: Sequence[int], adaptation_batch_size: int = 0) -> CellBlocks | None:
        """Return the cell's block sums, or None if there are none or the analysis treats the examples as fixed.

        Under test-time adaptation, the examples of a batch depend on each other, so a second set of blocks is stored
        that never splits a batch. To get that set, pass `adaptation_batch_size`.
        """
        rows = self._blocks.get(cell)
        if not self.design.includes_example_uncertainty or rows is None:
            return None
        max_blocks = self.design.catalog.block_count  # The number of blocks into which examples are divided.
        # All sets of blocks share one column, in which block i has the number adaptation_batch_size * max_blocks + i.
        rows = rows.filter(pl.col("block") // max_blocks == adaptation_batch_size).with_columns(
            pl.col("block") % max_blocks
        )
        blocks = CellBlocks.from_rows(
            rows, seeds, max_blocks, is_clustered=bool(adaptation_batch_size) or self.is_clustered(cell)
        )
        # For some metrics, the uncertainty also depends on numbers that the block sums do not show, such as the size of
        # the rarest class. `SampleLimits` lists these numbers, and each is stored with the trial under its field name.
        if blocks and all(self.has_detail(cell, field_name) for field_name in SampleLimits._fields):
            limits_by_seed = [self.detail_values(cell, field_name, seeds)[0] for field_name in SampleLimits._fields]
            return blocks.with_limits(*limits_by_seed)  # This keeps the limits of the least favourable seed.
        # Other measures, such as `membership_auc`, state how far a rare type of example could move their value.
        rare_change = self.design.catalog.measure_info(cell.measure).rare_change
        if blocks and rare_change > 0:
            rare_count = blocks.n_examples  # For a measure that compares two splits, this is the size of the smaller.
            return blocks._replace(limits=SampleLimits(blocks.n_blocks, rare_count, rare_change))
        return blocks._replace(is_interim=self.is_interim(cell)) if blocks else None

    def is_clustered(self, cell: Cell) -> bool:
        return self.design.catalog.is_clustered(cell) or cell in self.cells_with_duplicates

    def detail_values(self, cell: Cell, part: str, seeds: Sequence[int]) -> dict[int, FloatArray]:
        """Return one part of a cell's details, as a mapping from each class, bin or layer to its values by seed.

        Details are breakdowns that are stored with a trial, such as the number of examples in each confidence bin.
        `part` is the name of one such breakdown.
        """
        rows = self._details.get(cell)
        if rows is not None:
            rows = rows.filter(part=part)
        if rows is None or rows.is_empty():
            raise MissingTrialsError(
                f'{cell} was stored without these details. Run "hypotest run" to add them from the cache.',
                code="details_not_stored",
            )
        groups = rows.sort("index").partition_by("index", as_dict=True)
        return {index: _require_values(group, cell, "seed", seeds) for (index,), group in groups.items()}

    def find_failed_seeds(self, run_group: Comparison) -> tuple[int, ...]:
        """Return the seeds for which a trial of the run group is not finite, or is recorded as failed."""
        failed = set()
        for cell in run_group.cells:
            present, values = _look_up(self._trials.get(cell), "seed", run_group.seeds)
            for seed, value in zip(run_group.seeds, values, strict=True):
                if not np.isfinite(value) and (seed in present or (*cell, seed) in self._failure_causes):
                    failed.add(seed)
        return tuple(seed for seed in run_group.seeds if seed in failed)

    def available_blocks(
        self, cells: Sequence[Cell], seeds: Sequence[int], adaptation_batch_size: int
    ) -> dict[Cell, CellBlocks]:
        """Return the block sums of those cells that have any."""
        available = {}
        for cell in cells:
            blocks = self.block_sums(cell, seeds, adaptation_batch_size)
            if blocks is not None:
                available[cell] = blocks
        return available

    def values_by_unit(self, cells: Sequence[Cell], seeds: Sequence[int]) -> dict[Cell, FloatArray]:
        """Return each cell's value for each seed, class or example, as the plan's `unit` says.

        If there is only one seed and it has block sums, the result has a jackknife pseudo-value for each block instead.
        """
        unit = self.design.plan.analysis.unit
        if unit == "seed":
            values = self.values_by_seed(cells, seeds)
            adaptation_batch_size = self.design.catalog.adaptation_batch_size(cells)
            blocks = self.available_blocks(cells, seeds, adaptation_batch_size) if len(seeds) == 1 else {}
            return compute_pseudo_values(values, blocks) if len(blocks) == len(cells) else values
        values, labels = self.scores_by_example(cells)
        return class_means(values, labels) if unit == "class" else values

    def expected_sample_size(self, comparison: Comparison) -> int:
        """Return the number of differences that the comparison has if no trial is missing."""
        unit, cell = self.design.plan.analysis.unit, comparison.cells[0]
        if comparison.is_over_sampled_tasks:
            return len(comparison.tasks)
        if unit == "seed":
            return len(comparison.seeds)
        if unit == "example":
            return self._example_count(cell)
        scored = self._examples.get(cell)
        return self._manifest.models[cell.model].n_classes if scored is None else scored["label"].n_unique()

    def _example_count(self, cell: Cell) -> int:
        _dataset, split = self.design.catalog.scored_data(cell)
        return self.count_scored_examples([cell]) or self._manifest.models[cell.model].example_counts[split]

    def scores_by_example(self, cells: Sequence[Cell]) -> tuple[dict[Cell, FloatArray], NDArray[np.int64]]:
        """Return each cell's per-example scores, and the examples' class labels.

        A table has no class labels. For a table, the second array holds the number of examples behind each score, which
        exceeds 1 for a cluster.
        """
        first_cell_rows = self._examples.get(cells[0])
        ids: Sequence[int]
        if self.is_network(cells[0].model):
            ids = range(self._example_count(cells[0]))
            # A look over examples takes them in a shuffled order, so its ids are not simply 0 to n - 1.
            if cells[0] in self.scored_looks and first_cell_rows is not None and len(first_cell_rows) == len(ids):
                ids = sorted(first_cell_rows["example"])
        elif first_cell_rows is None:
            ids = [0]  # Looking up any example raises MissingTrialsError below.
        else:
            ids = sorted(first_cell_rows["example"])
        values = {cell: _require_values(self._examples.get(cell), cell, "example", ids) for cell in cells}
        return values, self._examples[cells[0]].sort("example")["label"].to_numpy()[: len(ids)]

    def has_detail(self, cell: Cell, part: str) -> bool:
        """Return whether the cell's trials record the given part of their details, such as confidence bins."""
        return cell in self._details and part in self._details[cell]["part"]

    def is_network(self, model: str) -> bool:
        """Return whether hypotest measured the model's networks itself, as opposed to reading its results."""
        return model in self._manifest.models


def class_means(values: dict[Cell, FloatArray], labels: NDArray[np.int64]) -> dict[Cell, FloatArray]:
    """Return each cell's mean score in each class, given the scores and the class labels of the examples."""
    _, class_of_example, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    return {cell: np.bincount(class_of_example, weights=scores) / sizes for cell, scores in values.items()}


def _group_by_cell(table: pl.DataFrame) -> dict[Cell, pl.DataFrame]:
    return {Cell(*key): rows for key, rows in table.partition_by(CELL_COLUMNS, as_dict=True).items()}


def _look_up(rows: pl.DataFrame | None, id_column: str, ids: Sequence[int]) -> tuple[Container[int], FloatArray]:
    """Return the ids that are present in `rows`, and the value for each of `ids` (NaN if absent)."""
    value_by_id = {} if rows is None else dict(zip(rows[id_column].to_list(), rows["value"].to_list(), strict=True))
    return value_by_id.keys(), np.array([value_by_id.get(item) for item in ids], dtype=np.float64)


def _require_values(rows: pl.DataFrame | None, cell: Cell, id_column: str, ids: Sequence[int]) -> FloatArray:
    """Return the value for each of `ids`, or raise `MissingTrialsError` if any is absent or not finite."""
    present, values = _look_up(rows, id_column, ids)
    if np.isfinite(values).all():
        return values
    gaps = {
        "missing": [item for item in ids if item not in present],
        "not finite": [
            item for item, value in zip(ids, values, strict=True) if item in present and not np.isfinite(value)
        ],
    }
    problems = [f"{state} for {_format_ids(id_column, items)}" for state, items in gaps.items() if items]
    raise MissingTrialsError(f"{cell} is {' and '.join(problems)}.")


def _format_ids(noun: str, items: Sequence[int]) -> str:
    """List seeds or examples for a message. Negative seeds are placeholders for missing runs, and are only counted."""
    return format_noun_list(noun, items, 10) if min(items) >= 0 else f"{len(items):,} of the runs that the plan expects"
