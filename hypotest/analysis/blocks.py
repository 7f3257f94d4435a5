"""From the block sums of trials to the matrices, seeds by blocks, that show how much the examples matter."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from hypotest.plan.catalog import Catalog, Cell
from hypotest.plan.design import Comparison
from hypotest.spec.measures.kind import Span
from hypotest.stats.differences import SINGLE_PRECISION, Flags, Floats
from hypotest.stats.samples import RareExamples


class CellBlocks(NamedTuple):
    """One cell's sums of scores and numbers of examples, each (seeds, blocks)."""

    sums: Floats
    sizes: Floats
    is_clustered: bool = False
    """Whether the examples go together in clusters, whose sizes may be far from equal."""

    @classmethod
    def of(cls, rows: pl.DataFrame, seeds: Sequence[int], most: int, is_clustered: bool) -> "CellBlocks | None":
        """There are none unless each seed has examples in two blocks or more."""
        rows = rows.join(pl.DataFrame({"seed": seeds}).with_row_index("row"), on="seed")
        sums, sizes = np.zeros((2, len(seeds), most))
        places = rows["row"].to_numpy(), rows["block"].to_numpy()
        sums[places], sizes[places] = rows["value"].to_numpy(), rows["size"].to_numpy()
        return (
            cls(sums, sizes, is_clustered) if np.isfinite(sums).all() and ((sizes > 0).sum(axis=1) > 1).all() else None
        )

    @property
    def used(self) -> Flags:
        return np.asarray(((self.sizes > 0) | (self.sums != 0)).any(axis=0))

    @property
    def filled(self) -> int:
        """The number of blocks that hold an example."""
        return int((self.sizes > 0).any(axis=0).sum())

    @property
    def effective(self) -> int:
        """The number of blocks that the test counts. For clusters it is Kish's: a few large ones outweigh the rest."""
        if not self.is_clustered:
            return self.filled
        return max(2, round(float((self.sizes.sum(axis=1) ** 2 / (self.sizes**2).sum(axis=1)).min())))

    @property
    def examples(self) -> int:
        return int(self.sizes.sum(axis=1).min())

    def step(self, span: Span | None) -> float | None:
        """How far a kind of example that was not seen may score from the others, if the scores may take two values
        alone, or are all equal. Otherwise their own skewness tells. `span` is the measure's, where that is known.
        """
        for low, high in [span] if span else [(0, 1), (0, 100)]:
            counts = (self.sums - low * self.sizes) / (high - low)
            if ((counts == counts.round()) & (counts >= 0) & (counts <= self.sizes)).all():
                return high - low
        return (span[1] - span[0] if span else self._level) if self.is_flat else None

    @property
    def is_flat(self) -> bool:
        """Whether all blocks score alike."""
        return bool(np.abs(self.influences()).max() * self.filled <= SINGLE_PRECISION * self._level)

    @property
    def _level(self) -> float:
        return float(np.abs(self.sums.sum(axis=1)).max()) / self.examples

    def influences(self) -> Floats:
        """Each block's share of the mean's error. Their squares add up to its cluster-robust variance.

        A large cluster pulls the mean towards itself, and so hides its own residual. Clusters therefore take the
        jackknife's form, which is the same where their sizes are equal.
        """
        totals, used = self.sizes.sum(axis=1, keepdims=True), self.used.sum()
        residuals = self.sums - self.sizes * (self.sums.sum(axis=1, keepdims=True) / totals)
        if self.is_clustered:
            shifts = residuals / (totals - self.sizes)
            shifts = np.where(self.used, shifts - shifts.sum(axis=1, keepdims=True) / used, 0.0)
            return np.asarray(shifts * np.sqrt((used - 1) / used))
        return np.asarray(residuals / totals * np.sqrt(used / (used - 1)))


class Examples(NamedTuple):
    """What a comparison's examples show."""

    residuals: tuple[Floats, ...]
    """For each set of runs, each block's pseudo-value less its seed's difference: (seeds, blocks)."""
    blocks: int
    """This and the next two are those of the term that has the fewest."""
    effective: int
    examples: int
    rare: RareExamples | None


def examples_of(comparison: Comparison, blocks: Mapping[Cell, CellBlocks], catalog: Catalog) -> Examples:
    own = _residuals(blocks)
    residuals = tuple(
        np.sum([runs.difference.weights[cell] * own[cell] for cell in sorted(runs.cells)], axis=0)
        for runs in comparison.runs
    )
    filled, effective, examples = map(
        min, zip(*((b.filled, b.effective, b.examples) for b in blocks.values()), strict=True)
    )
    return Examples(residuals, filled, effective, examples, rare_in(comparison, blocks, catalog))


def pseudo_values(values: Mapping[Cell, Floats], blocks: Mapping[Cell, CellBlocks]) -> dict[Cell, Floats]:
    """For the one seed of each cell, a value for each block. They have its mean and its standard error."""
    return {cell: values[cell] + residuals[0] for cell, residuals in _residuals(blocks).items()}


def rare_in(comparison: Comparison, blocks: Mapping[Cell, CellBlocks], catalog: Catalog) -> RareExamples | None:
    """Where clusters all score alike, what was not seen may be a whole cluster."""
    steps = {
        cell: (
            own.step(catalog.span(cell.measure)),
            own.effective if own.is_clustered and own.is_flat else own.examples,
        )
        for cell, own in blocks.items()
    }
    return rare_examples(comparison, {cell: RareExamples(step, n) for cell, (step, n) in steps.items() if step})


def rare_examples(comparison: Comparison, cells: Mapping[Cell, RareExamples]) -> RareExamples | None:
    """A hard example may fail in all the terms of one side at once, so their steps add up."""
    if comparison.by_construction or not cells:
        return None
    shares = np.array([comparison.difference.weights[cell] * own.step / own.examples for cell, own in cells.items()])
    fewest = min(own.examples for own in cells.values())
    return RareExamples(float(max(shares[shares > 0].sum(), -shares[shares < 0].sum())) * fewest, fewest)


def _residuals(blocks: Mapping[Cell, CellBlocks]) -> dict[Cell, Floats]:
    """Each cell's pseudo-values less their mean, in the blocks that any of the cells uses."""
    used = np.logical_or.reduce([own.used for own in blocks.values()])
    return {cell: own.influences()[:, used] * np.sqrt(used.sum() * (used.sum() - 1)) for cell, own in blocks.items()}
