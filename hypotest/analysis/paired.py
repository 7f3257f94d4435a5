"""One comparison's values, and the sample that the decision rule makes of them."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from hypotest.analysis.blocks import Examples
from hypotest.plan.catalog import Cell
from hypotest.plan.linear import Linear
from hypotest.spec.analysis import Analysis
from hypotest.stats import samples
from hypotest.stats.differences import Differences, Floats
from hypotest.stats.samples import RareExamples, Sample


@dataclass(frozen=True, eq=False)
class Paired:
    """A comparison's differences, and both its sides at each of `points`: the seeds, or else the classes."""

    analysis: Analysis
    runs: tuple[Differences, ...]
    """The differences within each independent set of runs. Unless `paired` is false, there is one."""
    points: tuple[int, ...]
    """There are none between several sets of runs. A side then has its own runs' values, if it is of one set."""
    left: Floats
    right: Floats
    levels: dict[Cell, float]
    """The mean of each trial over the units."""
    examples: Examples | None = None
    rare: RareExamples | None = None
    singles: Floats | None = None
    """One network's difference on each example, where an exact test is to flip them."""

    @property
    def estimate(self) -> float:
        return math.fsum(runs.mean for runs in self.runs)

    @property
    def is_one_network(self) -> bool:
        return all(runs.n == 1 for runs in self.runs)

    @cached_property
    def sample(self) -> Sample:
        return dataclasses.replace(self._sample([slice(None)] * len(self.runs)), means=np.array(self.estimate))

    def mean(self, side: Linear) -> float:
        return side.constant + math.fsum(weight * self.levels[cell] for cell, weight in side.weights.items())

    def keeping(self, positions: Sequence[Sequence[int]]) -> Sample:
        """The sample of some of the seeds of each set of runs."""
        return self._sample([np.array(own) for own in positions])

    def without_each(self) -> Sample:
        """As many studies as there are differences, each of which lacks one."""
        (n,) = (runs.n for runs in self.runs)
        return self._sample([np.array([np.delete(np.arange(n), out) for out in range(n)])])

    def as_one(self) -> "Paired":
        """The first seed alone, of which all others are copies."""
        assert self.examples
        return dataclasses.replace(
            self,
            runs=tuple(dataclasses.replace(runs, values=runs.values[:1]) for runs in self.runs),
            points=self.points[:1],
            left=self.left[:1],
            right=self.right[:1],
            examples=self.examples._replace(residuals=tuple(matrix[:1] for matrix in self.examples.residuals)),
        )

    def _sample(self, positions: Sequence[NDArray[np.intp] | slice]) -> Sample:
        tolerance = max(runs.tolerance for runs in self.runs)
        values = [runs.values[own] for runs, own in zip(self.runs, positions, strict=True)]
        if len(values) == 1 or all(own.shape[-1] == 1 for own in values):
            sample = samples.paired(np.sum(values, axis=0), tolerance, self.analysis.folds)
        else:
            sample = samples.unpaired([samples.paired(own, tolerance) for own in values])
        if self.analysis.unit == "example":
            sample = samples.in_blocks(sample)
        if self.examples:
            residuals = [matrix[own] for matrix, own in zip(self.examples.residuals, positions, strict=True)]
            sample = samples.with_examples(sample, residuals, self.examples.effective)
        if self.singles is not None and self.is_one_network:
            sample = dataclasses.replace(sample, values=self.singles)
        return dataclasses.replace(sample, rare=self.rare)
