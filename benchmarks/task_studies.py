"""Draw and summarise simulated studies of two methods on a benchmark's tasks, for `task_error_rates.py`.

The scores of all real runs of a method have the shape (tasks, runs). The studies that are drawn from them have the
shape (studies, tasks, seeds).
"""

import numpy as np
from populations import TOLERANCE, Floats
from scipy import stats

from hypotest.plan.comparisons import TaskStatistic
from hypotest.stats import tasks
from hypotest.stats.samples import SampleSummary, summarize_paired

N_RESAMPLES = 500
_STUDIES_PER_BATCH = 10


def draw_runs(random: np.random.Generator, scores: Floats, studies: int, n: int) -> Floats:
    """Draw `n` runs with replacement on every task, independently of the other tasks."""
    n_tasks, n_runs = scores.shape
    return scores[np.arange(n_tasks)[:, None], random.integers(n_runs, size=(studies, n_tasks, n))]


def draw_networks(random: np.random.Generator, scores: Floats, studies: int, n: int) -> Floats:
    """Draw `n` networks with replacement, and take each network's scores on all tasks."""
    return scores[:, random.integers(scores.shape[1], size=(studies, n))].swapaxes(0, 1)


def true_value(statistic: TaskStatistic, first: Floats, second: Floats) -> float:
    """Return the difference in means or in interquartile means, or the probability of improvement, over all runs."""
    if statistic == "mean":
        return float(first.mean() - second.mean())
    if statistic == "iqm":
        return float(stats.trim_mean(first, 0.25, axis=None) - stats.trim_mean(second, 0.25, axis=None))
    wins = stats.mannwhitneyu(first, second, axis=1, method="asymptotic").statistic
    return float(wins.mean() / (first.shape[1] * second.shape[1]))


def _pseudo_scores(statistic: TaskStatistic, first: Floats, second: Floats) -> tuple[Floats, Floats]:
    """Return a number for each run of both methods, such that the statistic is the difference of their means."""
    if statistic == "improvement":
        return tasks.improvement_pseudo_scores(first, second)
    if statistic == "iqm":
        first, second = (
            np.stack(tasks.interquartile_pseudo_scores(list(runs.swapaxes(0, 1))), axis=1) for runs in (first, second)
        )
    return first, second


def summarize_fixed(statistic: TaskStatistic, first: Floats, second: Floats, boundary: float) -> SampleSummary:
    """Summarise the statistic minus `boundary` as `tasks: fixed` does."""
    _, n_tasks, n = first.shape
    first, second = _pseudo_scores(statistic, first, second)
    contributions = (first - boundary) / n_tasks, -second / n_tasks
    groups = [summarize_paired(side[:, task], TOLERANCE) for side in contributions for task in range(n_tasks)]
    min_error = tasks.smallest_improvement_error(n * n) / n_tasks if statistic == "improvement" else 0.0
    return tasks.summarize_fixed_tasks(groups, [side.sum(axis=1) for side in contributions], min_error)


def summarize_sampled(statistic: TaskStatistic, first: Floats, second: Floats, boundary: float) -> SampleSummary:
    """Summarise the statistic minus `boundary` as `tasks: sampled` does, with one difference for each task."""
    first, second = _pseudo_scores(statistic, first, second)
    return summarize_paired((first - second).mean(axis=2) - boundary, TOLERANCE)


def summarize_seed_means(statistic: TaskStatistic, first: Floats, second: Floats, boundary: float) -> SampleSummary:
    """Summarise each seed's mean over the tasks minus `boundary`, as a plan without `tasks` does."""
    assert statistic == "mean"
    return summarize_paired((first - second).mean(axis=1) - boundary, TOLERANCE)


def stratified_bootstrap(random: np.random.Generator, runs: Floats) -> dict[TaskStatistic, Floats]:
    """Return the mean and the interquartile mean of each study's resamples, with shape (studies, resamples).

    This is the bootstrap of Agarwal et al. (2021) and their library rliable. Runs are resampled within each task.
    """
    studies, n_tasks, n = runs.shape
    pooled = runs.reshape(studies, -1).astype(np.float32)
    first_run_of_task = np.repeat(np.arange(n_tasks) * n, n)
    n_trimmed = n_tasks * n // 4
    means, interquartile_means = [], []
    for start in range(0, studies, _STUDIES_PER_BATCH):
        positions = first_run_of_task + random.integers(n, size=(N_RESAMPLES, n_tasks * n))
        resamples = pooled[start : start + _STUDIES_PER_BATCH].take(positions, axis=1)
        resamples.sort(axis=-1)
        means.append(resamples.mean(axis=-1))
        interquartile_means.append(resamples[..., n_trimmed:-n_trimmed].mean(axis=-1))
    return {"mean": np.concatenate(means), "iqm": np.concatenate(interquartile_means)}
