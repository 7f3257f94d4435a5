"""Hold the measured values of one comparison, and summarise them for the statistical tests."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from hypotest.analysis.benchmark import FixedTasks
from hypotest.analysis.blocks import ExampleVariation
from hypotest.plan.catalog import Cell
from hypotest.plan.comparisons import LinearCombination
from hypotest.spec.analysis import AnalysisOptions
from hypotest.stats import samples
from hypotest.stats.differences import Differences, FloatArray, Interval
from hypotest.stats.rule import DecisionRule
from hypotest.stats.samples import RareExampleAllowance, SampleSummary


@dataclass(frozen=True, eq=False)
class ComparisonData:
    """The measured differences of one comparison, with the values of both its sides.

    Attributes:
        analysis: The plan's analysis options.
        differences_by_run_group: Each run group's contribution to `left - right`, seed by seed. Paired runs form one
            group, which holds the whole differences. For an unpaired `a - b`, one group holds `a` and the other `-b`.
        observation_ids: The seed, class label or task index of each entry of `left` and `right`. Under `unit: example`,
            these are class labels, and an entry is the mean over a class. It is empty if there are several run groups.
        left: The left side's value in each observation. With several run groups, it has a value for each of the side's
            own runs, or is empty if the side combines different groups.
        right: The same for the right side.
        cell_means: Each cell's mean over the seeds, classes or examples.
        example_variation: The data for the variance that comes from sampling examples, if the analysis includes it.
        rare_allowance: The extra uncertainty for types of example that are too rare to be in the test set, if it
            applies.
        example_differences: A single network's difference on each example, for a Wilcoxon or permutation test.
        group_weights: The factor by which each run group enters its side, such as 1/26 in a mean over 26 data sets.
        has_one_difference_per_task: Whether the observations are a benchmark's tasks, in place of seeds. Their ids are
            then the tasks' positions in the comparison.
        fixed_tasks: Under `tasks: fixed`, the object that combines the run groups of all tasks. Otherwise None.
        bias_range: Some measures, such as the calibration error, are biased on a finite test set. This holds how far
            that may have lowered the estimate (at most 0), and how far it may have raised it (at least 0).
        diverged: The seeds or task indices at which a run diverged or failed. They are left out of `observation_ids`,
            and the sign test counts them against the prediction.
        value_range: The smallest and the largest difference that is possible. It is set only if the comparison uses
            `improvement()`, the probability that a run of one model beats a run of another.
    """

    analysis: AnalysisOptions
    differences_by_run_group: tuple[Differences, ...]
    observation_ids: tuple[int, ...]
    left: FloatArray
    right: FloatArray
    cell_means: dict[Cell, float]
    example_variation: ExampleVariation | None = None
    rare_allowance: RareExampleAllowance | None = None
    example_differences: FloatArray | None = None
    group_weights: Sequence[float] = (1.0,)
    has_one_difference_per_task: bool = False
    fixed_tasks: FixedTasks | None = None
    bias_range: Interval = (0.0, 0.0)
    diverged: tuple[int, ...] = ()
    value_range: Interval | None = None

    @property
    def estimate(self) -> float:
        """The mean of `left - right`, or its median under the sign test."""
        return DecisionRule(self.analysis).estimate(self.sample)

    @property
    def has_one_difference_per_run_group(self) -> bool:
        """Whether each run group has a single difference, so that nothing shows how seeds vary."""
        return all(group.n == 1 for group in self.differences_by_run_group)

    @property
    def has_no_uncertainty(self) -> bool:
        """Whether the standard error is 0, and no allowance for rare examples takes its place.

        The sample's property of the same name does not know that the plan's `skew: 0` turns that allowance off.
        """
        return self.sample.has_no_uncertainty or not (self.sample.standard_errors.any() or self.analysis.skew)

    @cached_property
    def sample(self) -> SampleSummary:
        """The summary of all differences, which is the input of the tests."""
        all_positions = [slice(None)] * len(self.differences_by_run_group)
        mean = math.fsum(group.mean for group in self.differences_by_run_group)
        return dataclasses.replace(self._summarize(all_positions), means=np.array(mean))

    def side_mean(self, side: LinearCombination) -> float:
        return side.constant + math.fsum(weight * self.cell_means[cell] for cell, weight in side.weights.items())

    def summarize_subset(self, positions: Sequence[Sequence[int]]) -> SampleSummary:
        """Summarise only the seeds at the given positions, with one list of positions per run group."""
        return self._summarize([np.array(indices) for indices in positions])

    def summarize_leave_one_out(self) -> SampleSummary:
        """Summarise n subsamples at once, where subsample i leaves out difference i."""
        (differences,) = self.differences_by_run_group  # This applies only to paired runs.
        n = differences.n
        return self._summarize([np.array([np.delete(np.arange(n), omitted) for omitted in range(n)])])

    def first_seed_only(self) -> "ComparisonData":
        """Return the data of the first seed alone, for use when all other seeds are copies of it."""
        assert self.example_variation  # Its `residuals` have one matrix per run group, with a row for each seed.
        return dataclasses.replace(
            self,
            differences_by_run_group=tuple(
                dataclasses.replace(group, values=group.values[:1]) for group in self.differences_by_run_group
            ),
            observation_ids=self.observation_ids[:1],
            left=self.left[:1],
            right=self.right[:1],
            example_variation=self.example_variation._replace(
                residuals=tuple(matrix[:1] for matrix in self.example_variation.residuals)
            ),
        )

    def _summarize(self, positions: Sequence[NDArray[np.intp] | slice]) -> SampleSummary:
        """Summarise the differences at `positions`. A two-dimensional index gives one subsample per row."""
        round_off_tolerance = max(group.tolerance for group in self.differences_by_run_group)
        values = [
            group.values[indices] for group, indices in zip(self.differences_by_run_group, positions, strict=True)
        ]
        if len(values) == 1 or all(differences.shape[-1] == 1 for differences in values):
            # `analysis.folds` is set if the runs are the folds of a cross-validation. Tasks are never folds.
            folds = None if self.has_one_difference_per_task else self.analysis.folds
            sample = samples.summarize_paired(np.sum(values, axis=0), round_off_tolerance, folds)
        elif self.fixed_tasks:
            sample = self.fixed_tasks.summarize(values, positions, round_off_tolerance)
        else:
            group_summaries = [samples.summarize_paired(differences, round_off_tolerance) for differences in values]
            sample = samples.summarize_unpaired(group_summaries, self.group_weights, self.analysis)
        if self.analysis.unit == "example":
            # The differences of single examples can be more skewed than the skew allowance can correct for. It is
            # therefore given the sample size and the smaller skewness that the means of blocks of examples would have.
            sample = samples.treat_as_block_means(sample)
        if self.example_variation:
            # Each matrix has a row for each seed, which says how far each block of examples deviates from that seed's
            # difference.
            residuals = [
                matrix[indices] for matrix, indices in zip(self.example_variation.residuals, positions, strict=True)
            ]
            sample = samples.add_example_variance(
                sample,
                residuals,
                self.example_variation.n_independent_blocks,  # This count sets the t test's degrees of freedom.
                self.example_variation.n_effective_blocks,  # This one, which may be smaller, sets the skew allowance.
            )
        if self.example_differences is not None and self.has_one_difference_per_run_group:
            sample = dataclasses.replace(sample, values=self.example_differences)
        return dataclasses.replace(
            sample,
            rare_allowance=self.rare_allowance,
            bias_range=self.bias_range,
            n_diverged=len(self.diverged),
            value_range=self.value_range,
        )
