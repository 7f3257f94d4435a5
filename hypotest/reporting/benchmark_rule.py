"""Describe in words how the decision rule treats a claim that averages over the tasks of a benchmark."""

from collections.abc import Iterator, Sequence

from hypotest.analysis.results import BenchmarkResult
from hypotest.spec.analysis import MIN_FIXED_TASKS, AnalysisOptions

_SAMPLED_TASKS_TEXT = (
    "The tasks count as a random sample of possible tasks. Each task gives one difference between the two sides, "
    "averaged over its runs, and these differences are tested. They already contain the noise of the seeds and of the "
    "examples, so nothing is added for those."
)
_FIXED_TASKS_TEXT = (
    "The tasks count as fixed, and only the runs as random. The variance of the estimate is the sum of the variances "
    "within each task and method, with Welch’s degrees of freedom. If the seeds’ means over all tasks give a larger "
    "variance, as they may when one network was scored on every task, that one is used."
)
_FIXED_TASKS_SKEW_TEXT = (
    " The automatic allowance for skew assumes a skewness of at least 2 here, however many runs there are."
)
_FEW_FIXED_TASKS_TEXT = (
    f"Fewer than {MIN_FIXED_TASKS} fixed tasks are too few to pool their variances. They are tested like any other "
    "comparison of runs"
)
# This is Tukey and McLaughlin's variance of a trimmed mean. The scores are doubled because only half of them are kept.
_INTERQUARTILE_MEAN_TEXT = (
    "It is the mean of all runs on all tasks, without the lowest and the highest quarter. Its variance is that of "
    "the scores after they are limited to their quartiles (winsorised) and doubled."
)
_IMPROVEMENT_TEXT = (
    "For the probability of improvement, each run is scored by the share of the other method’s runs on the same task "
    "that it beats, with ties counted as one half. These shares are then averaged like any other score."
)


def describe_rule_for_tasks(
    analysis: AnalysisOptions, benchmarks: Sequence[BenchmarkResult]
) -> Iterator[tuple[str, str]]:
    """Yield a heading and a paragraph for each part of the decision rule that the study used.

    `benchmarks` holds the results of the comparisons that average over tasks. It is empty if the plan has not run yet,
    and every part that the plan could need is then described.
    """
    statistics = {statistic for benchmark in benchmarks for statistic in benchmark.statistics}
    if analysis.tasks == "sampled":
        yield "Tasks", _SAMPLED_TASKS_TEXT
    else:
        if not benchmarks or any(benchmark.n_tasks >= MIN_FIXED_TASKS for benchmark in benchmarks):
            yield "Tasks", _FIXED_TASKS_TEXT + (_FIXED_TASKS_SKEW_TEXT if analysis.skew == "auto" else "")
        if not benchmarks or any(benchmark.n_tasks < MIN_FIXED_TASKS for benchmark in benchmarks):
            paired_text = "each seed gives one difference, which is its mean over the tasks"
            test_description = paired_text if analysis.paired else "with Welch’s t test"
            yield "Few tasks", f"{_FEW_FIXED_TASKS_TEXT}: {test_description}."
        if analysis.examples == "sampled":
            yield "Examples", "If the trials have a score for each example, the variance between examples is added."
        if not benchmarks or "iqm" in statistics:
            yield "Interquartile mean", _INTERQUARTILE_MEAN_TEXT
    if not benchmarks or "improvement" in statistics:
        yield "Improvement", _IMPROVEMENT_TEXT
