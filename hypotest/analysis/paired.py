"""Hold the measured values of one comparison, and summarise them for the statistical tests."""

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
    """The measured differences of one comparison, with the values of both its sides.

    Attributes:
        analysis: The plan's analysis options.
        run_differences: The differences within each independent set of runs. There is one set unless the plan says
            `paired: false`.
        points: The seeds, or the class labels if the plan's unit is not the seed. It is empty if there are several sets
            of runs.
        left: The left side's value at each point. With several sets of runs, it has a value for each of the side's own
            runs, or is empty if the side combines different sets.
        right: The same for the right side.
        cell_means: Each cell's mean over the seeds, classes or examples.
        examples: The data for the variance that comes from sampling examples, if the analysis includes it.
        rare: The allowance for rare examples, if one applies.
        example_differences: A single network's difference on each example, if an exact test needs them.
    """

    analysis: Analysis
    runs: tuple[Differences, ...]
    points: tuple[int, ...]
    left: Floats
    right: Floats
    levels: dict[Cell, float]
    examples: Examples | None = None
    rare: RareExamples | None = None
    singles: Floats | None = None

    @property
    def estimate(self) -> float:
        """The mean of `left - right`."""
        return math.fsum(runs.mean for runs in self.runs)

    @property
    def is_one_network(self) -> bool:
        return all(runs.n == 1 for runs in self.runs)

    @cached_property
    def sample(self) -> Sample:
        """The summary of all differences, which is the input of the tests."""
        all_positions = [slice(None)] * len(self.runs)
        return dataclasses.replace(self._summarize(all_positions), means=np.array(self.estimate))

    def mean(self, side: Linear) -> float:
        return side.constant + math.fsum(weight * self.levels[cell] for cell, weight in side.weights.items())

    def keeping(self, positions: Sequence[Sequence[int]]) -> Sample:
        """Summarise only the seeds at the given positions, with one list of positions per set of runs."""
        return self._summarize([np.array(indices) for indices in positions])

    def without_each(self) -> Sample:
        """Summarise n studies at once, where study i leaves out difference i."""
        (n,) = (runs.n for runs in self.runs)
        return self._summarize([np.array([np.delete(np.arange(n), omitted) for omitted in range(n)])])

    def as_one(self) -> "Paired":
        """Return the data of the first seed alone, for use when all other seeds are copies of it."""
        assert self.examples
        return dataclasses.replace(
            self,
            runs=tuple(dataclasses.replace(runs, values=runs.values[:1]) for runs in self.runs),
            points=self.points[:1],
            left=self.left[:1],
            right=self.right[:1],
            examples=self.examples._replace(residuals=tuple(matrix[:1] for matrix in self.examples.residuals)),
        )

    def _summarize(self, positions: Sequence[NDArray[np.intp] | slice]) -> Sample:
        """Summarise the differences at `positions`. A two-dimensional index gives one study per row."""
        tolerance = max(runs.tolerance for runs in self.runs)
        values = [runs.values[indices] for runs, indices in zip(self.runs, positions, strict=True)]
        if len(values) == 1 or all(differences.shape[-1] == 1 for differences in values):
            sample = samples.paired(np.sum(values, axis=0), tolerance, self.analysis.folds)
        else:
            sample = samples.unpaired([samples.paired(differences, tolerance) for differences in values])
        if self.analysis.unit == "example":
            sample = samples.in_blocks(sample)
        if self.examples:
            residuals = [matrix[indices] for matrix, indices in zip(self.examples.residuals, positions, strict=True)]
            sample = samples.with_examples(sample, residuals, self.examples.effective)
        if self.singles is not None and self.is_one_network:
            sample = dataclasses.replace(sample, values=self.singles)
        return dataclasses.replace(sample, rare=self.rare)
