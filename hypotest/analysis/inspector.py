"""The interface through which a source adds its own checks and notes to the analysis.

The analysis is the same for all sources, but only a source knows, for example, how to recognise duplicate seeds. Each
source therefore subclasses `Inspector`.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import ClassVar, NamedTuple, Self

from hypotest.analysis.benchmark import FixedTasks
from hypotest.analysis.comparison_data import ComparisonData
from hypotest.analysis.results import CleanAccuracyResult, SeriesResult
from hypotest.analysis.trial_lookup import TrialLookup
from hypotest.plan.catalog import Cell
from hypotest.plan.comparisons import Comparison, ResolvedHypothesis
from hypotest.plan.design import Design
from hypotest.spec.flaws import Flaw
from hypotest.spec.notes import Note
from hypotest.trials.measurements import Measurements


class HypothesisRemarks(NamedTuple):
    """What a source reports about one hypothesis, without affecting its verdict.

    Attributes:
        scope_notes: Notes on how far the verdict generalises, given the design. They precede the notes on the measured
            values.
        confound_notes: Notes on ways in which the compared models differ, besides the one that is being tested. They
            follow all other notes.
        clean_accuracies: Each model's accuracy without attack or corruption, if the hypothesis is about robustness.
    """

    scope_notes: tuple[Note, ...] = ()
    confound_notes: tuple[Note, ...] = ()
    clean_accuracies: tuple[CleanAccuracyResult, ...] = ()


class Inspector(ABC):
    """Holds a design and its measurements, and answers source-specific questions about them."""

    duplicate_seeds_remedy: ClassVar[str]
    """The advice to give the user when seeds are copies of each other."""

    def __init__(self, design: Design, measurements: Measurements) -> None:
        self.design = design
        self.measurements = measurements
        self.lookup = TrialLookup(design, measurements)

    def at_look(self, size: int) -> Self:
        """Return an inspector that sees only the first `size` seeds or examples, as the look at that size does."""
        if not self.design.plan.analysis.looks:
            return self
        return type(self)(self.design.at_look(size), self.measurements)

    @abstractmethod
    def distinct_seed_positions(self, comparison: Comparison) -> list[int]:
        """Return the positions of the seeds that are not copies of earlier ones.

        The comparison must be paired by seed. For unpaired runs, pass each of its `run_groups` in turn.
        """

    def distinct_seed_positions_by_group(self, comparison: Comparison) -> list[list[int]]:
        """Return `distinct_seed_positions` for each of the comparison's run groups.

        On a benchmark, runs often tie on a single task, for example at a score of 0. A method's seed therefore counts
        as a copy only if it is one on every task.
        """
        groups = comparison.run_groups
        positions_by_group = [self.distinct_seed_positions(group) for group in groups]
        if not comparison.is_grouped_by_task:
            return positions_by_group
        # In `mean(ours) > mean(base)`, the method is 0 for the run groups of `ours` and 1 for those of `base`.
        methods = FixedTasks.from_comparison(comparison).method_index_by_group
        distinct_seeds: dict[int, set[int]] = defaultdict(set)
        for method, group, positions in zip(methods, groups, positions_by_group, strict=True):
            distinct_seeds[method].update(group.seeds[position] for position in positions)
        return [
            [position for position, seed in enumerate(group.seeds) if seed in distinct_seeds[method]]
            for method, group in zip(methods, groups, strict=True)
        ]

    def flaws(self) -> Iterable[Flaw]:
        """Return the flaws that the run recorded. A subclass adds those that it finds in the design or trials."""
        return self.measurements.manifest.flaws

    def no_op_step_flaws(self, comparison: Comparison, data: ComparisonData) -> Iterable[Flaw]:
        """Return a flaw if the two sides are identical because a user-defined function had no effect."""
        return ()

    def remarks_on(self, claim: ResolvedHypothesis) -> HypothesisRemarks:
        """Return what the source adds to the reported result of a hypothesis."""
        return HypothesisRemarks()

    def cell_notes(self, cells: Sequence[Cell]) -> Iterable[Note]:
        """Return notes on how these cells were measured, for facts that are known only once the trials have run."""
        return ()

    def with_details(self, result: SeriesResult, cell: Cell) -> SeriesResult:
        """Add the measure's calibration bins or per-layer values to the result of a `show` term that is one cell."""
        return result
