"""Detect seeds in a table that are copies of each other.

Seeds with identical values are probably the same run, for example because the training script ignored its seed. They
must count as one observation.
"""

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import special

from hypotest.analysis.inspector import HypothesisRemarks, Inspector
from hypotest.plan.catalog import Cell
from hypotest.plan.comparisons import Comparison, ResolvedHypothesis
from hypotest.plan.design import Design
from hypotest.plan.predictions.mentions import find_mentioned_names
from hypotest.spec.formatting import format_list, strip_sweep_label
from hypotest.spec.notes import Note
from hypotest.spec.tables import TableMeasure
from hypotest.stats.differences import FloatArray
from hypotest.trials.measurements import Measurements

_TIMING_WORDS = r"time|runtime|walltime|seconds?|secs?|ms|minutes|hours|latency|duration|elapsed|throughput"
_FLOAT32_RELATIVE_TOLERANCE = 2.0**-22
"""Twice the relative spacing of float32 numbers."""
_TIE_SIGNIFICANCE_LEVEL = 0.05
# An accuracy on n examples lies on a grid with the spacing 1/n. These constants control how that spacing is estimated.
_MAX_SPACINGS_IN_SMALLEST_GAP = 30
_GRID_TOLERANCE = 0.15
"""How far a gap may be from a whole multiple of the grid's spacing, as a fraction of the spacing."""
_MIN_SHARE_ON_GRID = 0.8


class TableInspector(Inspector):
    """Finds the distinct runs among a table's seeds by comparing their values."""

    duplicate_seeds_remedy = (
        "Check that your program uses the seed. If the runs really differ, add a measure that tells them apart, "
        'such as the loss, under "show".'
    )

    def __init__(self, design: Design, measurements: Measurements) -> None:
        super().__init__(design, measurements)
        self._cells_by_run_set: dict[Hashable, list[Cell]] = defaultdict(list)
        for cell in design.cells:
            self._cells_by_run_set[self._run_set_of(cell)].append(cell)
        self._cached_distinct_seeds = functools.cache(self._find_distinct_seeds)

    def distinct_seed_positions(self, comparison: Comparison) -> list[int]:
        return self.distinct_seed_positions_for_cells(comparison.cells, comparison.seeds)

    def distinct_seed_positions_for_cells(self, cells: Sequence[Cell], seeds: tuple[int, ...]) -> list[int]:
        """Return the positions in `seeds` of the runs that are not copies of an earlier run.

        If the cells have per-example scores, runs are compared by their block sums. Otherwise they are compared by
        every value that the design reads from the same runs. Timings are ignored unless one of `cells` is a timing,
        because even copies differ in their timings.
        """
        block_sums = [self.lookup.block_sums(cell, seeds) for cell in cells]
        all_cells_have_block_sums = all(block_sums)
        if not all_cells_have_block_sums:
            run_sets = frozenset(map(self._run_set_of, cells))
            include_timings = any(map(self._is_timing, cells))
            return self._cached_distinct_seeds(run_sets, seeds, include_timings)
        # There is one row for each seed. Rounding to float32 hides differences in the last digits.
        sums = np.hstack([cell_blocks.sums for cell_blocks in block_sums if cell_blocks]).astype(np.float32)
        uninformative = np.logical_and.reduce(
            [self._is_uninformative(cell, self.lookup.values_or_nan(cell, seeds)) for cell in cells]
        )
        # A run without informative values gets its position as its key, so that it never counts as a copy.
        keys = [position if uninformative[position] else row.tobytes() for position, row in enumerate(sums)]
        return _first_occurrences(keys)

    def remarks_on(self, claim: ResolvedHypothesis) -> HypothesisRemarks:
        """Add a note if the members of a model or condition family come from the table and not from the plan."""
        mentioned = find_mentioned_names(self.design.plan, [claim.hypothesis])
        # A term without a model is a bare name in a prediction, as `clean` is in `clean > resnet.noisy`.
        plan_names = {*mentioned.models, *mentioned.conditions, *mentioned.terms_without_model}
        listed_models = self.design.plan.table_models
        # The option `table.tasks` lists the tasks by name, whereas `table.task` names the column that holds them.
        lists_tasks = bool(self.design.plan.table and self.design.plan.table.tasks)
        families: dict[str, None] = {}  # An ordered set.
        for cell in claim.cells:
            for name in (cell.model, cell.condition):
                is_listed = name in plan_names or name in listed_models or (lists_tasks and name == cell.model)
                if not is_listed and strip_sweep_label(name) in plan_names:
                    families[f'"{strip_sweep_label(name)}"'] = None
        if not families:
            return HypothesisRemarks()
        is_over_tasks = bool(self.design.plan.table and self.design.plan.table.task)
        unlisted = "its tasks" if is_over_tasks else f"the members of {format_list(families)}"
        text = f"The plan does not list {unlisted}, so the verdict rests on those that the table holds."
        note = Note("members_from_table", text)
        return HypothesisRemarks(scope_notes=(note,))

    def _run_set_of(self, cell: Cell) -> Hashable:
        """Return a key that identifies the set of runs on which the cell was measured.

        All cells of one model share their runs. If the runs are unpaired, only those of one model and condition do.
        """
        return cell.model if self.design.plan.analysis.paired else (cell.model, cell.condition)

    def _find_distinct_seeds(
        self, run_sets: frozenset[Hashable], seeds: Sequence[int], include_timings: bool
    ) -> list[int]:
        """Return the positions of the distinct seeds. All seeds count as distinct if chance explains their ties."""
        cells = [
            cell
            for run_set in run_sets
            for cell in self._cells_by_run_set[run_set]
            if include_timings or not self._is_timing(cell)
        ]
        values = np.array([_merge_rounding_noise(self.lookup.values_or_nan(cell, seeds)) for cell in cells])
        uninformative = np.logical_and.reduce(
            [self._is_uninformative(cell, row) for cell, row in zip(cells, values, strict=True)]
        )
        keys = [
            position if uninformative[position] else values[:, position].tobytes() for position in range(len(seeds))
        ]
        distinct = _first_occurrences(keys)
        tied_pairs = sum(math.comb(count, 2) for count in Counter(keys).values())
        can_estimate_chance = len(distinct) > 2  # Fewer distinct values say too little about their spacing.
        if tied_pairs and can_estimate_chance and _may_tie_by_chance(values, tied_pairs):
            return list(range(len(seeds)))
        return distinct

    def _is_timing(self, cell: Cell) -> bool:
        measure_options = self.design.plan.table_measures.get(cell.measure, TableMeasure())
        return measure_options.name_has_word(cell.measure, _TIMING_WORDS)

    def _is_uninformative(self, cell: Cell, values: FloatArray) -> NDArray[np.bool_]:
        """Mark the values whose equality is no sign of copying: NaN, zero, and the limits of the measure's range."""
        value_range = self.design.catalog.measure_info(cell.measure).value_range
        return np.isin(values, (0, *(value_range or ()))) | np.isnan(values)


def _first_occurrences(keys: Sequence[Hashable]) -> list[int]:
    """Return the position at which each distinct key first occurs, in ascending order."""
    positions: dict[Hashable, int] = {}
    for position, key in enumerate(keys):
        positions.setdefault(key, position)
    return list(positions.values())


def _merge_rounding_noise(values: FloatArray) -> FloatArray:
    """Make values equal if they are within float32 rounding error of each other."""
    distinct_values = np.unique(values[np.isfinite(values)])
    group_starts = distinct_values[
        np.diff(distinct_values, prepend=-np.inf) > _FLOAT32_RELATIVE_TOLERANCE * np.abs(distinct_values)
    ]
    # Replace each value by the start of its group. The search gives the group's index plus one, so pad the front.
    snapped = np.append(np.nan, group_starts)[np.searchsorted(group_starts, values, "right")]
    return np.where(np.isfinite(values), snapped, values)


def _may_tie_by_chance(values: FloatArray, tied_pairs: int) -> bool:
    """Return whether the values are coarse enough for `tied_pairs` pairs of seeds to be equal by chance.

    An accuracy on few examples, for instance, can take only a few values. `values` has the shape (cells, seeds).

    Two normal draws round to the same grid point with probability spacing / (2 sqrt(pi) sd). Cells may be correlated,
    so only the two smallest of these probabilities are multiplied. The number of ties is then compared with a Poisson
    distribution.
    """
    tie_probabilities = []
    for row in values:
        finite = row[np.isfinite(row)]
        distinct_values = np.unique(finite)
        if len(distinct_values) > 1:
            spacing = _estimate_grid_spacing(np.diff(distinct_values))
            tie_probabilities.append(min(1.0, spacing / (2 * math.sqrt(math.pi) * float(finite.std()))))
    tie_probabilities.sort()
    _, n_seeds = values.shape
    expected_ties = math.comb(n_seeds, 2) * math.prod(tie_probabilities[:2])
    if tied_pairs <= 2 * expected_ties:
        return True
    p_value = special.pdtrc(tied_pairs - 1, expected_ties)  # The Poisson probability of at least this many ties.
    return bool(p_value > _TIE_SIGNIFICANCE_LEVEL)


def _estimate_grid_spacing(gaps: FloatArray) -> float:
    """Return the largest spacing such that most gaps between neighbouring values are roughly whole multiples of it."""
    spacings = gaps.min() / np.arange(1, _MAX_SPACINGS_IN_SMALLEST_GAP + 1)  # The candidates, largest first.
    multiples = gaps / spacings[:, None]
    fits = (np.abs(multiples - multiples.round()) < _GRID_TOLERANCE).mean(axis=1) >= _MIN_SHARE_ON_GRID
    return float(spacings[fits].max() if fits.any() else spacings.min())
