"""What a table's trials show beside their values: seeds that nothing tells apart are one observation."""

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import special

from hypotest.analysis.inspector import Inspector
from hypotest.plan.catalog import Cell
from hypotest.plan.design import Claim, Comparison, Design
from hypotest.plan.predictions.mentions import mentions
from hypotest.spec.tables import Column
from hypotest.spec.wording import family_of, listing
from hypotest.stats.differences import Floats
from hypotest.trials.measurements import Measurements

_TIMINGS = r"time|runtime|walltime|seconds?|secs?|ms|minutes|hours|latency|duration|elapsed|throughput"


class TableInspector(Inspector):
    copies_remedy = 'Check that the seed has an effect. If the runs do differ, put a finer measure under "show".'

    def __init__(self, design: Design, measurements: Measurements) -> None:
        super().__init__(design, measurements)
        self._cells: dict[Hashable, list[Cell]] = defaultdict(list)
        for cell in design.cells:
            self._cells[self._runs_behind(cell)].append(cell)
        self._distinct = functools.cache(self._among_runs)

    def distinct(self, comparison: Comparison) -> list[int]:
        return self.distinct_among(comparison.cells, comparison.seeds)

    def distinct_among(self, cells: Sequence[Cell], seeds: tuple[int, ...]) -> list[int]:
        """A table's runs differ by any of their values, or by their examples' scores.

        Timings differ among copies too, unless they are compared.
        """
        blocks = [self.pairing.blocks(cell, seeds) for cell in cells]
        if not all(blocks):
            return self._distinct(frozenset(map(self._runs_behind, cells)), seeds, any(map(self._is_timing, cells)))
        sums = np.hstack([own.sums for own in blocks if own]).astype(np.float32)
        at_ends = np.logical_and.reduce([self._at_an_end(cell, self.pairing.as_stored(cell, seeds)) for cell in cells])
        return _firsts([position if at_ends[position] else row.tobytes() for position, row in enumerate(sums)])

    def scope_notes(self, claim: Claim) -> Iterator[str]:
        """A table's families have the members that its rows have, unless the plan lists or names them."""
        named = mentions([claim.hypothesis])
        written = {*named.models, *named.conditions, *named.bare}
        found = (
            name
            for cell in claim.cells
            for name in cell[:2]
            if name not in written and name not in self.design.plan.listed
        )
        if families := dict.fromkeys(f'"{family_of(name)}"' for name in found if family_of(name) in written - {name}):
            yield (
                f"The verdict is about those members of {listing(families)} that the table holds, "
                "as the plan lists none."
            )

    def _runs_behind(self, cell: Cell) -> Hashable:
        return cell.model if self.design.plan.analysis.paired else cell[:2]

    def _among_runs(self, runs: frozenset[Hashable], seeds: Sequence[int], is_timed: bool) -> list[int]:
        cells = [cell for own in runs for cell in self._cells[own] if is_timed or not self._is_timing(cell)]
        values = np.array([_without_jitter(self.pairing.as_stored(cell, seeds)) for cell in cells])
        at_ends = np.logical_and.reduce([self._at_an_end(cell, row) for cell, row in zip(cells, values, strict=True)])
        keys = [position if at_ends[position] else values[:, position].tobytes() for position in range(len(seeds))]
        distinct = _firsts(keys)
        ties = sum(math.comb(count, 2) for count in Counter(keys).values())
        if ties and len(distinct) > 2 and _may_tie_by_chance(values, ties):
            return list(range(len(seeds)))
        return distinct

    def _is_timing(self, cell: Cell) -> bool:
        return self.design.plan.columns.get(cell.measure, Column()).is_called(cell.measure, _TIMINGS)

    def _at_an_end(self, cell: Cell, values: Floats) -> NDArray[np.bool_]:
        """Runs that all score 0, or all 100%, may be as different as any. A missing value tells nothing either."""
        return np.isin(values, (0, *(self.design.catalog.span(cell.measure) or ()))) | np.isnan(values)


def _firsts(keys: Sequence[Hashable]) -> list[int]:
    return sorted({key: position for position, key in reversed(list(enumerate(keys)))}.values())


def _without_jitter(values: Floats) -> Floats:
    """The values, with those made equal that lie within two steps of float32 of each other."""
    levels = np.unique(values[np.isfinite(values)])
    starts = levels[np.diff(levels, prepend=-np.inf) > 2.0**-22 * np.abs(levels)]
    return np.where(np.isfinite(values), np.append(np.nan, starts)[np.searchsorted(starts, values, "right")], values)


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
