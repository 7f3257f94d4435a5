"""Seeds that nothing tells apart. They are one observation, however many they are."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import special

from hypotest.analysis.differences import SINGLE_PRECISION, Floats
from hypotest.analysis.pairing import Pairing
from hypotest.plan.catalog import Cell
from hypotest.plan.design import Comparison, Design
from hypotest.spec.flaws import Flaw
from hypotest.tables.trials import Manifest


class Copies:
    """Networks differ by their weights, or by what was drawn at random for them. A table's runs differ by any value."""

    def __init__(self, design: Design, pairing: Pairing, manifest: Manifest) -> None:
        self._design, self._pairing, self._manifest = design, pairing, manifest
        self._cells: dict[str, list[Cell]] = defaultdict(list)
        for cell in design.cells:
            self._cells[cell.model].append(cell)
        self._known: dict[Hashable, list[int]] = {}

    def distinct(self, comparison: Comparison) -> list[int]:
        """The positions of the comparison's seeds that are no copies of earlier ones."""
        if not self._manifest.table:
            return self._among_networks(comparison)
        if (key := (comparison.models, comparison.seeds)) not in self._known:
            self._known[key] = self._among_runs(sorted(comparison.models), comparison.seeds)
        return self._known[key]

    def flaw(self, comparison: Comparison) -> Flaw:
        seeds, distinct = len(comparison.seeds), len(self.distinct(comparison))
        count = "are copies of one result" if distinct == 1 else f"hold only {distinct:,} different results"
        remedy = 'Judge one network over its images, with one seed and "analysis: {unit: example}".'
        if self._manifest.table:
            remedy = 'Check that the seed has an effect. If the runs do differ, put a finer measure under "show".'
        return Flaw(f'In "{comparison.label}" the {seeds:,} seeds {count}.', remedy, "identical_seeds")

    def _among_networks(self, comparison: Comparison) -> list[int]:
        catalog, records, seeds = self._design.catalog, self._manifest.models, comparison.seeds
        models = sorted({name for cell in comparison.cells for name in (cell.model, *catalog.sources(cell))})
        values = np.array([self._pairing.as_stored(cell, seeds) for cell in comparison.cells]).T
        tolerance = SINGLE_PRECISION * np.abs(values).max()
        alike: dict[Hashable, list[int]] = defaultdict(list)
        for position, seed in enumerate(seeds):
            weights = tuple(records[name].weights.get(catalog.seed_of_source(name, seed)) for name in models)
            if not (np.abs(values[alike[weights]] - values[position]) <= tolerance).all(axis=1).any():
                alike[weights].append(position)
        return sorted(position for positions in alike.values() for position in positions)

    def _among_runs(self, models: Sequence[str], seeds: Sequence[int]) -> list[int]:
        cells = [cell for model in models for cell in self._cells[model]]
        values = np.array([self._pairing.as_stored(cell, seeds) for cell in cells])
        at_ends = np.logical_and.reduce([self._at_an_end(cell, row) for cell, row in zip(cells, values, strict=True)])
        keys = [position if at_ends[position] else values[:, position].tobytes() for position in range(len(seeds))]
        distinct = sorted({key: position for position, key in reversed(list(enumerate(keys)))}.values())
        ties = sum(math.comb(count, 2) for count in Counter(keys).values())
        if ties and len(distinct) > 2 and _may_tie_by_chance(values, ties):
            return list(range(len(seeds)))
        return distinct

    def _at_an_end(self, cell: Cell, values: Floats) -> NDArray[np.bool_]:
        """Runs that all score 0, or all 100%, may be as different as any. A missing value tells nothing either."""
        return np.isin(values, (0, *(self._design.catalog.span(cell.measure) or ()))) | np.isnan(values)


def _may_tie_by_chance(values: Floats, ties: int) -> bool:
    """Whether values (cells, seeds) are so coarse, as accuracies on few examples are, that so many pairs may agree.

    Two normal draws fall on one point of a grid with the chance step / (2 sqrt(pi) sd). Cells may go together, so the
    chances are multiplied for the two finest alone.
    """
    rows = (row[np.isfinite(row)] for row in values)
    chances = sorted(
        min(1.0, _step(np.diff(levels)) / (2 * math.sqrt(math.pi) * float(row.std())))
        for row in rows
        if len(levels := np.unique(row)) > 1
    )
    expected = math.comb(values.shape[1], 2) * math.prod(chances[:2])
    return ties <= 2 * expected or bool(special.pdtrc(ties - 1, expected) > 0.05)


def _step(gaps: Floats) -> float:
    """The widest step of which most of the gaps between neighbouring values are whole multiples, but for rounding."""
    steps = gaps.min() / np.arange(1, 31)
    multiples = gaps / steps[:, None]
    fits = (np.abs(multiples - multiples.round()) < 0.15).mean(axis=1) >= 0.8
    return float(steps[fits.argmax() if fits.any() else -1])
