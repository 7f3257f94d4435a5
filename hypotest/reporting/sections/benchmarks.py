"""The report's section on benchmarks: a table of methods by tasks, performance profiles, and forest plots.

An `Effect` is a comparison as the report states it: its first term minus its second, or its only term if the other side
is a plain number. Its `result` is that comparison as the analysis computed it. A *method* is one of the things that
the benchmark compares, such as ours or a baseline.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hypotest.analysis.effects import Effect
from hypotest.analysis.results import TaskResult
from hypotest.analysis.shown.task_scores import BenchmarkScores, ScoreSummary, collect_benchmark_scores
from hypotest.reporting import claims
from hypotest.reporting.blocks import ReportBlock, caption, figure, heading, keep_together, multiline, strong, table
from hypotest.reporting.context import ReportContext
from hypotest.reporting.figures.forest import AxisScale, get_required_axis_values, get_shared_axis_key
from hypotest.reporting.figures.profiles import draw_profiles
from hypotest.reporting.grouping import group_by, split_into_chunks
from hypotest.reporting.numbers import choose_decimals, format_fixed, format_with_interval
from hypotest.spec.formatting import InlineText, code_span, format_count, format_list
from hypotest.stats.differences import Interval

MAX_METHODS_PER_TABLE = 8
MAX_PLOTS_PER_TABLE = 4
MAX_PLOTS_WITH_NUMBERS = 2
"""If more forest plots than this stand side by side, there is no room for their numbers. `verdict.json` has them."""
_COMPACT_TABLE = {"tight": True, "dense": True}
"""Flags of a table's layout. `tight` reduces its font size and spacing, and `dense` reduces them further."""
# The widths of a forest table's columns, in percent. Each of the last two is divided among the table's plots.
_TASK_NAME_WIDTH = 16
_PLOTS_WIDTH = 52
_NUMBERS_WIDTH = 32


class _ForestPlot(NamedTuple):
    """One comparison of a hypothesis, with its result on each task by name."""

    hypothesis: str
    effect: Effect
    tasks: dict[str, TaskResult]

    def get_row(self, task_name: str) -> tuple[float, Interval | None]:
        """Return the effect on one task and its confidence interval, in the unit that the report prints."""
        task = self.tasks[task_name]
        # The analysis gives `left - right`. The effect may have the sides exchanged, or a constant moved out.
        return self.effect.convert_difference(task.estimate), self.effect.convert_interval(task.ci) if task.ci else None


def build_benchmarks_section(context: ReportContext) -> Iterator[ReportBlock]:
    """Yield the section, or nothing if no hypothesis averages over tasks."""
    plots: list[_ForestPlot] = []
    incomplete: list[str] = []
    for hypothesis in context.verdicts:
        for comparison in hypothesis.comparisons:
            # A benchmark has no results by task if one of its trials is missing.
            if comparison.benchmark and not comparison.benchmark.tasks:
                incomplete.append(hypothesis.name)
            elif comparison.benchmark and hypothesis.verdict != "invalid":
                tasks = {task.name: task for task in comparison.benchmark.tasks}
                plots.append(_ForestPlot(hypothesis.name, Effect(comparison), tasks))
    catalog = context.design.catalog
    task_scales = {cell.measure: catalog.task_scale(cell.measure) for cell in context.design.cells}
    all_scores = collect_benchmark_scores(context.verdicts, task_scales)
    if plots or incomplete or all_scores:
        yield heading("Results by task")
    if incomplete:
        names = format_list(dict.fromkeys(incomplete))
        yield caption(f"Comparisons in which a run is missing or diverged are left out here. This affects {names}.")
    for scores in all_scores:
        yield heading(f"{scores.measure} on {format_count(len(scores.tasks), 'task')}", 2)
        runs_by_method = scores.runs
        all_methods = list(runs_by_method)
        for methods in split_into_chunks(all_methods, _choose_chunk_size(len(all_methods), MAX_METHODS_PER_TABLE)):
            yield from _build_scores_table(scores, methods)
            yield _build_profiles(scores, methods)
    if plots:
        yield heading("Each comparison on each task", 2)
    # Plots share a table and an axis if they have the same tasks and unit.
    for group in group_by(plots, lambda plot: (frozenset(plot.tasks), get_shared_axis_key(plot.effect))):
        scale = AxisScale((value for plot in group for value in _list_axis_values(plot)), padding=0.05)
        for plots_of_table in split_into_chunks(group, _choose_chunk_size(len(group), MAX_PLOTS_PER_TABLE)):
            yield _build_forest_table(plots_of_table, scale)
        yield _describe_forest_plots(group)


def _choose_chunk_size(count: int, max_size: int) -> int:
    """Return the size that splits `count` columns as evenly as possible into the fewest tables."""
    return math.ceil(count / math.ceil(count / max_size))


def _build_scores_table(scores: BenchmarkScores, methods: Sequence[str]) -> Iterator[ReportBlock]:
    """Yield a table with a row for each task and a column for each method, and its caption."""
    rows: list[list[InlineText]] = []
    all_decimals = []
    for task in scores.tasks:
        summaries = [scores.summarize(method, task) for method in methods]
        decimals = _choose_row_decimals(summaries)
        all_decimals.append(decimals)
        rows.append([code_span(task), *(_format_score(summary, decimals) for summary in summaries)])
    averages = [scores.average_over_tasks(method) for method in methods]
    typical_decimals = sorted(all_decimals)[len(all_decimals) // 2]
    average_name = "Geometric mean" if scores.task_scale == "log" else "Mean"
    rows.append([strong(average_name), *(strong(format_fixed(value, typical_decimals)) for value in averages)])
    yield table([("Task", 1.5), *((code_span(method), 1) for method in methods)], rows) | _COMPACT_TABLE
    scale_remarks = {"log": ", before taking logarithms", "normalised": ", after normalising"}
    yield caption(
        "Each cell is the mean ",
        code_span(scores.measure),
        " in percent" if scores.is_proportion else "",
        f" of a method’s runs on a task{scale_remarks.get(scores.task_scale or '', '')}. ",
        "With several runs, their standard deviation follows the ±.",
    )


def _choose_row_decimals(summaries: Sequence[ScoreSummary]) -> int:
    """Return the decimals that show two digits of a task's largest standard deviation, or else four of its mean."""
    largest_mean = max(abs(summary.mean) for summary in summaries)
    largest_std = max(summary.std or 0.0 for summary in summaries)
    is_round_off = largest_std < 1e-9 * largest_mean
    # `choose_decimals` shows two digits of an interval's half-width, which is the standard deviation here.
    interval = None if is_round_off else (-largest_std, largest_std)
    return choose_decimals(largest_mean, interval)


def _format_score(summary: ScoreSummary, decimals: int) -> str:
    mean = format_fixed(summary.mean, decimals)
    # The no-break space keeps the ± with the standard deviation if a narrow cell takes two lines.
    return mean if summary.std is None else f"{mean} ±\N{NO-BREAK SPACE}{format_fixed(summary.std, decimals)}"


def _build_profiles(scores: BenchmarkScores, methods: Sequence[str]) -> ReportBlock:
    profiles = scores.compute_profiles(methods)
    label = claims.name_scaled_measure(scores.measure, scores.task_scale) + (" (%)" if scores.is_proportion else "")
    return keep_together(
        figure(draw_profiles(profiles, label), f"Performance profiles of {format_list(methods)} in {label}."),
        caption(
            "Performance profiles: the share of each method’s runs that score above a value, with the same weight for "
            "every task. A curve that lies further to the right has higher scores. The profiles were not tested.",
            " The most extreme scores lie outside the axis." if profiles.omits_extremes else "",
        ),
    )


def _list_axis_values(plot: _ForestPlot) -> Iterator[float]:
    yield from get_required_axis_values(plot.effect)
    for estimate, interval in map(plot.get_row, plot.tasks):
        yield from interval or (estimate,)


def _build_forest_table(plots: Sequence[_ForestPlot], scale: AxisScale) -> ReportBlock:
    """Return forest plots side by side, as a table with a row for each task and one for the overall estimate."""
    has_numbers = len(plots) <= MAX_PLOTS_WITH_NUMBERS
    tasks = list(plots[0].tasks)
    columns: list[tuple[InlineText, float]] = [("Task", _TASK_NAME_WIDTH)]  # The heading and width of each column.
    task_rows: list[list[InlineText]] = [[code_span(task)] for task in tasks]
    overall_row: list[InlineText] = [strong("All tasks")]
    axis_row: list[InlineText] = [""]
    for plot in plots:
        effect = plot.effect
        width = (_PLOTS_WIDTH if has_numbers else _PLOTS_WIDTH + _NUMBERS_WIDTH) / len(plots)
        columns.append((multiline(strong(plot.hypothesis), code_span(effect.result.label)), width))
        # A strip is a small plot of one estimate and its interval, which fills one cell of the table.
        for row, (estimate, interval) in zip(task_rows, map(plot.get_row, tasks), strict=True):
            row.append(scale.build_interval_strip(estimate, interval, effect=effect))
            if has_numbers:
                row.append(format_with_interval(estimate, interval))
        overall_row.append(scale.build_effect_strip(effect))
        axis_row.append(scale.build_axis(claims.label_axis(effect, is_value_of_measure=effect.is_value_of_measure)))
        if has_numbers:
            columns.append(("Estimate [95% CI]", _NUMBERS_WIDTH / len(plots)))
            overall_row.append("")
            axis_row.append("")
    return table(columns, [*task_rows, overall_row, axis_row]) | _COMPACT_TABLE


def _describe_forest_plots(plots: Sequence[_ForestPlot]) -> ReportBlock:
    benchmarks = [plot.effect.result.benchmark for plot in plots]
    has_interquartile_mean = any(benchmark and "iqm" in benchmark.statistics for benchmark in benchmarks)
    return caption(
        "A task’s bar is an uncorrected 95% confidence interval over its runs, and decides no verdict. A task with a "
        "single run has none. The last row is the estimate with the bounds that the verdict rests on. The prediction "
        "holds in the shaded range.",
        " A single task has no interquartile mean, so its row uses the means." if has_interquartile_mean else "",
    )
