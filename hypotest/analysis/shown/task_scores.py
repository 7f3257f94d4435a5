"""Summarise the scores of the methods on a benchmark, for the report's table of scores and performance profiles.

Nothing here affects a verdict.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from hypotest.analysis.results import Verdicts
from hypotest.spec.analysis import TaskScaleName
from hypotest.stats.differences import FloatArray

_N_PROFILE_POINTS = 300
_OUTER_FENCE_IQRS = 3
"""A score is extreme if it lies more than this many interquartile ranges beyond a quartile (Tukey's outer fences)."""


class ScoreSummary(NamedTuple):
    """The mean of one method's runs on one task, and their standard deviation, which is None for a single run."""

    mean: float
    std: float | None


class PerformanceProfiles(NamedTuple):
    """The share of each method's runs that score above a threshold (Agarwal et al., 2021).

    Attributes:
        thresholds: The thresholds, in ascending order.
        shares: For each method, its share of runs above each threshold. Every task has the same weight.
        omits_extremes: Whether some extreme scores lie outside the range of the thresholds.
    """

    thresholds: FloatArray
    shares: dict[str, FloatArray]
    omits_extremes: bool


@dataclass
class BenchmarkScores:
    """The scores, in one measure, of all methods that a study compares on one set of tasks.

    Attributes:
        measure: The name of the measure.
        tasks: The names of the tasks.
        task_scale: How the plan makes the measure comparable between tasks.
        is_proportion: Whether the report prints the measure in percent.
        runs: The scores of the runs after `task_scale`, by method and task.
    """

    measure: str
    tasks: Sequence[str]
    task_scale: TaskScaleName | None
    is_proportion: bool = False
    runs: dict[str, Mapping[str, Sequence[float]]] = field(default_factory=dict)

    def summarize(self, method: str, task: str) -> ScoreSummary:
        """Summarise a method's runs on a task. Logarithms are converted back to the measured values."""
        scores = self._get_scores_in_report_units(method, task)
        if self.task_scale == "log":
            scores = np.exp(scores)
        return ScoreSummary(float(scores.mean()), float(scores.std(ddof=1)) if len(scores) > 1 else None)

    def average_over_tasks(self, method: str) -> float:
        """Return a method's mean over the tasks, or its geometric mean on a log scale."""
        mean = np.mean([self._get_scores_in_report_units(method, task).mean() for task in self.tasks])
        return float(np.exp(mean) if self.task_scale == "log" else mean)

    def compute_profiles(self, methods: Sequence[str]) -> PerformanceProfiles:
        """Return the performance profiles of some methods, on the scale on which they were tested."""
        scores = {method: [self._get_scores_in_report_units(method, task) for task in self.tasks] for method in methods}
        pooled = np.concatenate([runs for by_task in scores.values() for runs in by_task])
        lower_quartile, upper_quartile = np.quantile(pooled, [0.25, 0.75])
        # If the quartiles are equal, no score counts as extreme.
        fence_distance = _OUTER_FENCE_IQRS * (upper_quartile - lower_quartile) or np.inf
        inliers = pooled[(pooled >= lower_quartile - fence_distance) & (pooled <= upper_quartile + fence_distance)]
        padding = 0.02 * (np.ptp(inliers) or abs(inliers[0]) or 1.0)
        thresholds = np.linspace(inliers.min() - padding, inliers.max() + padding, _N_PROFILE_POINTS)
        shares = {
            method: np.mean([(runs[:, None] > thresholds).mean(axis=0) for runs in by_task], axis=0)
            for method, by_task in scores.items()
        }
        return PerformanceProfiles(thresholds, shares, omits_extremes=len(inliers) < len(pooled))

    def _get_scores_in_report_units(self, method: str, task: str) -> FloatArray:
        return np.multiply(self.runs[method][task], 100.0 if self.is_proportion else 1.0)


def collect_benchmark_scores(
    verdicts: Verdicts, task_scales: Mapping[str, TaskScaleName | None]
) -> list[BenchmarkScores]:
    """Return the scores for each set of tasks and each measure, once for all hypotheses that share them.

    `task_scales` holds the `task_scale` of each measure.
    """
    collected: dict[tuple[frozenset[str], str], BenchmarkScores] = {}
    for comparison in (comparison for hypothesis in verdicts for comparison in hypothesis.comparisons):
        if not comparison.benchmark:
            continue
        assert comparison.subject  # It describes what is compared, such as the measures and their units.
        tasks = [task.name for task in comparison.benchmark.tasks]
        for method in comparison.benchmark.methods:
            scores_without_runs = BenchmarkScores(method.measure, tasks, task_scales[method.measure])
            scores = collected.setdefault((frozenset(tasks), method.measure), scores_without_runs)
            scores.is_proportion |= comparison.subject.is_proportion
            runs = dict(zip(tasks, method.scores, strict=True))  # For each task, the score of each run.
            # A hypothesis that stopped at an early look has only the first of a method's runs.
            known_runs = scores.runs.get(method.label, runs)
            scores.runs[method.label] = {task: max(runs[task], known_runs[task], key=len) for task in tasks}
    return list(collected.values())
