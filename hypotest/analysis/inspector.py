"""What only the source of some trials can tell the analysis about them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import ClassVar, Self

from hypotest.analysis.paired import Paired
from hypotest.analysis.pairing import Pairing
from hypotest.analysis.results import CleanResult, SeriesResult
from hypotest.plan.catalog import Cell
from hypotest.plan.design import Claim, Comparison, Design
from hypotest.plan.formats import FORMAT
from hypotest.spec.flaws import Flaw
from hypotest.trials.measurements import Measurements


class Inspector(ABC):
    """Each source has one. It holds a design and its trials, paired."""

    copies_remedy: ClassVar[str]
    """What to do about seeds that are copies of each other."""

    format = FORMAT
    """The format whose checks apply. Only `verify` lowers it, to recompute a report as an older release wrote it."""

    def __init__(self, design: Design, measurements: Measurements) -> None:
        self.design, self.measurements, self.pairing = design, measurements, Pairing(design, measurements)

    def at(self, seeds: int) -> Self:
        """The inspector of a look at so many seeds."""
        if not self.design.plan.analysis.looks:
            return self
        inspector = type(self)(self.design.at(seeds), self.measurements)
        inspector.format = self.format
        return inspector

    @abstractmethod
    def distinct(self, comparison: Comparison) -> list[int]:
        """The positions of the seeds that are no copies of earlier ones, in one of a comparison's sets of runs."""

    def flaws(self) -> Iterable[Flaw]:
        """The flaws that the run recorded, and those that only this source can see in a design or its trials."""
        return self.measurements.manifest.flaws

    def idle_steps(self, comparison: Comparison, paired: Paired) -> Iterable[Flaw]:
        """The flaw, if there is one, that the two sides are the same because a user's function did nothing."""
        return ()

    def scope_notes(self, claim: Claim) -> Iterable[str]:
        """Notes on what a claim's verdict is about, which follow from the design."""
        return ()

    def cell_notes(self, cells: Sequence[Cell]) -> Iterable[str]:
        """What the run has shown about the means by which these cells were measured."""
        return ()

    def confounds(self, claim: Claim) -> Iterable[str]:
        """Notes on what else differs between the models that a claim compares."""
        return ()

    def clean(self, claim: Claim) -> tuple[CleanResult, ...]:
        """The accuracy without attack or corruption of the models in a claim about robustness."""
        return ()

    def with_parts(self, result: SeriesResult, cell: Cell) -> SeriesResult:
        """A shown term that is one bare cell, with the bins or layers that its measure has."""
        return result
