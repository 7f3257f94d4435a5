"""Pairing trials by key, never by order. A gap is reported; it never shrinks the sample."""

import dataclasses
import math
from collections.abc import Container, Sequence
from contextlib import suppress

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hypotest.analysis.blocks import CellBlocks, examples_of, pseudo_values, rare_in
from hypotest.analysis.paired import Paired
from hypotest.plan.catalog import Cell
from hypotest.plan.design import Comparison, Design
from hypotest.plan.linear import Linear
from hypotest.spec.wording import named
from hypotest.stats.differences import Differences, Floats, round_off_of
from hypotest.trials.measurements import CELL, Measurements

_MOST_CAUSES = 3


class MissingTrialsError(Exception):
    """Trials that a comparison needs are absent or not finite. The message names them."""


class Pairing:
    """The values of a design's cells."""

    def __init__(self, design: Design, measurements: Measurements) -> None:
        self._design = design
        self._manifest = measurements.manifest
        self._with_copies = set(self._manifest.clustered)
        self._causes = {gap[:4]: gap[4] for gap in self._manifest.gaps}
        wanted = pl.DataFrame(list(design.cells), schema=dict.fromkeys(CELL, pl.String), orient="row")
        self._trials = _by_cell(measurements.trials.join(wanted, on=CELL, how="semi"))
        self._examples = {} if measurements.examples is None else _by_cell(measurements.examples)
        self._details = {} if measurements.details is None else _by_cell(measurements.details)
        self._blocks = {} if measurements.blocks is None else _by_cell(measurements.blocks)

    def by_seed(self, cells: Sequence[Cell], seeds: Sequence[int]) -> dict[Cell, Floats]:
        values = {}
        for cell in cells:
            try:
                values[cell] = _column(self._trials.get(cell), cell, "seed", seeds)
            except MissingTrialsError as gap:
                causes = dict.fromkeys(filter(None, (self._causes.get((*cell, seed)) for seed in seeds)))
                raise MissingTrialsError(" ".join([str(gap), *list(causes)[:_MOST_CAUSES]])) from None
        return values

    def noted(self, cell: Cell, finding: str) -> Floats | None:
        """One of `spec.findings` for each seed of the cell's model, if all have it."""
        try:
            return self.parts(cell, finding, self._design.catalog.seeds(cell.model))[0]
        except MissingTrialsError:
            return None

    def as_stored(self, cell: Cell, seeds: Sequence[int]) -> Floats:
        """The cell's values, with NaN for a seed that has none."""
        return _looked_up(self._trials.get(cell), "seed", seeds)[1]

    def has_any(self, cell: Cell, seeds: Sequence[int]) -> bool:
        """Whether one of these seeds has a trial, or is known to have failed."""
        if any((*cell, seed) in self._causes for seed in seeds):
            return True
        return (rows := self._trials.get(cell)) is not None and not set(seeds).isdisjoint(rows["seed"])

    def blocks(self, cell: Cell, seeds: Sequence[int], batch: int = 0) -> CellBlocks | None:
        """The cell's block sums, if it has any and the analysis takes them in. With `batch`, those of whole batches."""
        if not self._design.takes_examples or (rows := self._blocks.get(cell)) is None:
            return None
        most = self._design.catalog.most_blocks
        rows = rows.filter(pl.col("block") // most == batch).with_columns(pl.col("block") % most)
        return CellBlocks.of(rows, seeds, most, bool(batch) or self._is_clustered(cell))

    def _is_clustered(self, cell: Cell) -> bool:
        return self._design.catalog.is_clustered(cell) or cell in self._with_copies

    def parts(self, cell: Cell, part: str, seeds: Sequence[int]) -> dict[int, Floats]:
        """For each class or bin of a cell's details, its value in each seed."""
        rows = self._details.get(cell)
        if rows is None or (rows := rows.filter(part=part)).is_empty():
            raise MissingTrialsError(f'{cell} is not stored in parts. "hypotest run" stores them, and repeats no work.')
        groups = rows.sort("index").partition_by("index", as_dict=True)
        return {index: _column(group, cell, "seed", seeds) for (index,), group in groups.items()}

    def pair(self, comparison: Comparison) -> Paired:
        """One difference for each of the plan's units."""
        analysis = self._design.plan.analysis
        by_runs = [self.by_seed(runs.cells, runs.seeds) for runs in comparison.runs]
        points, shown, singly = () if comparison.unpaired else comparison.seeds, by_runs, {}
        if analysis.unit != "seed":
            scores, labels = self._by_example(comparison.cells)
            points, shown = tuple(np.unique(labels).tolist()), [_class_means(scores, labels)]
            by_runs = shown if analysis.unit == "class" else [scores]
            singly = {cell: CellBlocks(own[None], np.ones((1, len(own)))) for cell, own in scores.items()}
        left, right = (_side(side, shown) for side in (comparison.left, comparison.right))
        levels = {cell: math.fsum(column / len(column)) for values in by_runs for cell, column in values.items()}
        found = tuple(map(self.differences, comparison.runs, by_runs))
        batch = self._design.catalog.cluster(comparison.cells)
        blocks = {cell: own for r in comparison.runs for cell in r.cells if (own := self.blocks(cell, r.seeds, batch))}
        if len(blocks) < len(comparison.cells):
            return Paired(
                analysis, found, points, left, right, levels, rare=rare_in(comparison, singly, self._design.catalog)
            )
        examples = examples_of(comparison, blocks, self._design.catalog)
        singles = None if batch else self._singles(comparison)
        return Paired(analysis, found, points, left, right, levels, examples, examples.rare, singles)

    def _singles(self, comparison: Comparison) -> Floats | None:
        """The first seed's difference on each example or cluster, if all terms score just the same ones."""
        cells = comparison.cells
        if not self._design.by_example.issuperset(cells) or len(set(map(self._design.catalog.images, cells))) > 1:
            return None
        if cells[0].model in self._manifest.models and not self._with_copies.isdisjoint(cells):
            return None  # A network's scores do not say which examples are copies, so its blocks are flipped.
        with suppress(MissingTrialsError):
            scores, sizes = self._by_example(cells)
            weights = sizes / sizes.mean() if self._is_clustered(cells[0]) else 1.0
            return combine(comparison.difference, scores) * weights
        return None

    def differences(self, comparison: Comparison, values: dict[Cell, Floats]) -> Differences:
        sample, round_off = differences(comparison, values), self._design.plan.analysis.round_off
        if round_off is None and not self._design.catalog.is_single_precision:
            round_off = round_off_of(np.concatenate(list(values.values())), sample.values, sample.largest)
        return sample if round_off is None else dataclasses.replace(sample, round_off=round_off)

    def by_unit(self, cells: Sequence[Cell], seeds: Sequence[int]) -> dict[Cell, Floats]:
        """One value for each of the plan's units, or for each block of a single network's examples."""
        unit = self._design.plan.analysis.unit
        if unit == "seed":
            values = self.by_seed(cells, seeds)
            batch = self._design.catalog.cluster(cells)
            blocks = {cell: own for cell in cells if len(seeds) == 1 and (own := self.blocks(cell, seeds, batch))}
            return pseudo_values(values, blocks) if len(blocks) == len(cells) else values
        values, labels = self._by_example(cells)
        return _class_means(values, labels) if unit == "class" else values

    def size(self, comparison: Comparison) -> int:
        """The number of differences that the comparison should have."""
        unit, cell = self._design.plan.analysis.unit, comparison.cells[0]
        if unit == "seed":
            return len(comparison.seeds)
        if unit == "example":
            return self._example_count(cell)
        scored = self._examples.get(cell)
        return self._manifest.models[cell.model].classes if scored is None else scored["label"].n_unique()

    def _example_count(self, cell: Cell) -> int:
        return self._manifest.models[cell.model].examples[self._design.catalog.images(cell)[1]]

    def _by_example(self, cells: Sequence[Cell]) -> tuple[dict[Cell, Floats], NDArray[np.int64]]:
        """The cells' scores, and the examples' classes. A table has the sizes of its clusters in their place."""
        first = self._examples.get(cells[0])
        is_numbered = cells[0].model in self._manifest.models
        ids = (
            range(self._example_count(cells[0])) if is_numbered else [0] if first is None else sorted(first["example"])
        )
        values = {cell: _column(self._examples.get(cell), cell, "example", ids) for cell in cells}
        return values, self._examples[cells[0]].sort("example")["label"].to_numpy()[: len(ids)]


def combine(form: Linear, values: dict[Cell, Floats]) -> Floats:
    """A linear combination of trials, unit by unit. Terms are added in a fixed order, whatever the plan's."""
    total = np.zeros_like(next(iter(values.values())))
    with np.errstate(over="ignore", invalid="ignore"):
        for cell in sorted(form.weights):
            total += form.weights[cell] * values[cell]
        total += form.constant
    if not (np.abs(total) < 1e300).all():
        raise MissingTrialsError(f'"{form.label}" is too large to compute with.')
    return total


def differences(comparison: Comparison, values: dict[Cell, Floats]) -> Differences:
    """A comparison's differences, from values that were computed in float32."""
    total = combine(comparison.difference, values)
    sides = (comparison.left, comparison.right)
    terms = [abs(weight) * float(np.abs(values[cell]).max()) for side in sides for cell, weight in side.weights.items()]
    return Differences(total, max(*terms, *(abs(side.constant) for side in sides)))


def _side(side: Linear, by_runs: Sequence[dict[Cell, Floats]]) -> Floats:
    """The side's value in each run. It has none if its terms come from several sets of runs."""
    return next((combine(side, values) for values in by_runs if values.keys() >= side.weights.keys()), np.empty(0))


def _class_means(values: dict[Cell, Floats], labels: NDArray[np.int64]) -> dict[Cell, Floats]:
    _, rows, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    return {cell: np.bincount(rows, scores) / sizes for cell, scores in values.items()}


def _by_cell(table: pl.DataFrame) -> dict[Cell, pl.DataFrame]:
    return {Cell(*key): rows for key, rows in table.partition_by(CELL, as_dict=True).items()}


def _looked_up(rows: pl.DataFrame | None, key: str, wanted: Sequence[int]) -> tuple[Container[int], Floats]:
    found = {} if rows is None else dict(zip(rows[key].to_list(), rows["value"].to_list(), strict=True))
    return found, np.array([found.get(item) for item in wanted], dtype=np.float64)


def _column(rows: pl.DataFrame | None, cell: Cell, key: str, wanted: Sequence[int]) -> Floats:
    found, values = _looked_up(rows, key, wanted)
    if np.isfinite(values).all():
        return values
    gaps = {
        "missing": [item for item in wanted if item not in found],
        "not finite": [
            item for item, value in zip(wanted, values, strict=True) if item in found and not np.isfinite(value)
        ],
    }
    told = [f"{state} for {_named(key, items)}" for state, items in gaps.items() if items]
    raise MissingTrialsError(f"{cell} is {' and '.join(told)}.")


def _named(key: str, items: Sequence[int]) -> str:
    return named(key, items, 10) if min(items) >= 0 else f"{len(items):,} of the runs that the plan counts on"
