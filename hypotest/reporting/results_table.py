"""Lay out the table of methods by tasks, and render it as plain text, Markdown or LaTeX."""

from collections.abc import Iterator

from hypotest.analysis.results_table import MethodScore, ResultsTable, ScoreColumn
from hypotest.reporting.blocks import ReportBlock, caption, strong, table
from hypotest.reporting.markup.inline import render_inline, render_plain_text
from hypotest.reporting.markup.latex import render_latex_results
from hypotest.reporting.markup.markdown import render_markdown
from hypotest.reporting.numbers import choose_decimals, format_equation, format_fixed, format_p_value
from hypotest.spec.formatting import InlineText, format_list, format_number

_MAX_COLUMNS = 6
"""A table that would have more columns of scores than this, and more than it has methods, is transposed."""


def build_results_blocks(results: ResultsTable, highlighting: str = "Bold") -> list[ReportBlock]:
    """Return the table and its caption. `highlighting` is what the caption calls the mark on the best scores."""
    grid: list[list[InlineText]] = [["Method", *(column.heading for column in results.columns)]]
    for method in results.methods:
        grid.append([method, *(_format_score(column.scores.get(method), column) for column in results.columns)])
    if len(results.columns) > max(_MAX_COLUMNS, len(results.methods)):
        grid = [list(row) for row in zip(*grid, strict=True)]
        grid[0][0] = ""
    headings, *rows = grid
    sentences = _explain(results, highlighting)
    headings_and_widths = [(heading, 0) for heading in headings]  # A width of 0 fits the column to its content.
    return [table(headings_and_widths, rows), caption(" ".join(sentences))]


def render_results_as_text(results: ResultsTable) -> str:
    """Return the table in aligned columns, with an asterisk in place of bold type."""
    table_block, caption_block = build_results_blocks(results, highlighting="An asterisk")
    asterisk_after_bold = {"strong": ("", " *")}  # The text to put before and after a bold span.
    grid = [
        [render_inline(entry, escape=str, styles=asterisk_after_bold) for entry in row]
        for row in (table_block["headings"], *table_block["body"])
    ]
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    lines = ["   ".join(map(str.ljust, row, widths)).rstrip() for row in grid]
    return "\n".join([*lines, "", render_plain_text(caption_block["body"])])


def render_results_as_markdown(results: ResultsTable) -> str:
    """Return the table and its caption as Markdown."""
    return render_markdown(build_results_blocks(results))


def render_results_as_latex(results: ResultsTable) -> str:
    """Return the table and its caption as LaTeX."""
    return render_latex_results(*build_results_blocks(results))


def _format_score(score: MethodScore | None, column: ScoreColumn) -> InlineText:
    """Format an entry as `76.5 ± 0.4`, and say so if it rests on only some of the planned runs."""
    if score is None:
        return "–"
    if score.mean is None:
        return "missing"
    decimals = _choose_column_decimals(column)
    text = format_fixed(score.mean, decimals)
    if score.std is not None:
        text += f" ± {format_fixed(score.std, decimals)}"
    if score.n_missing:
        text += f" ({score.n_runs:,} of {score.n_runs + score.n_missing:,} runs)"
    if score.n_examples:
        text += f" ({score.n_examples:,} examples)"
    return strong(text) if score.is_highlighted else text


def _choose_column_decimals(column: ScoreColumn) -> int:
    """Return the decimals that show two digits of the median standard deviation, or else four of the largest mean.

    The result is at most two more than the mean alone would get.
    """
    stds = sorted(score.std for score in column.scores.values() if score.std)
    largest_mean = max(abs(score.mean or 0.0) for score in column.scores.values())
    median_std = stds[len(stds) // 2] if stds else 0.0
    # `choose_decimals` shows two digits of the half-width of `ci`, so pass an interval with the right half-width.
    decimals_for_std = choose_decimals(largest_mean, ci=(-median_std, median_std))
    decimals_for_mean = choose_decimals(largest_mean, ci=None)
    # Runs that differ only by round-off must not fill the table with digits.
    return min(decimals_for_std, decimals_for_mean + 2)


def _explain(results: ResultsTable, highlighting: str) -> Iterator[str]:
    """Yield the sentences of the caption."""
    columns = [column for column in results.columns if column.scores]
    measures = format_list(dict.fromkeys(column.measure for column in columns))
    run_counts = [score.n_runs for column in columns if not column.is_average for score in column.scores.values()]
    if max(run_counts) > 1:
        range_start = "" if min(run_counts) == max(run_counts) else f"{min(run_counts):,} to "
        yield f"Mean ± standard deviation of {measures} over {range_start}{max(run_counts):,} runs."
    else:
        yield f"The values of {measures} in one run of each method."
    if results.normalised_measures:
        yield f"The values of {format_list(results.normalised_measures)} are normalised for each task."
    highlighted_columns = [
        column for column in columns if any(score.is_highlighted for score in column.scores.values())
    ]
    if highlighted_columns:
        yield from _explain_highlighting(highlighted_columns, highlighting, results.alpha)
    for test in results.friedman_tests:
        yield (
            f"Friedman’s test of the methods’ ranks in {test.measure} across the tasks gives Q = "
            f"{format_number(test.statistic, 3)} with {test.df} degrees of freedom, "
            f"{format_equation('p', format_p_value(test.p, results.alpha))}."
        )


def _explain_highlighting(columns: list[ScoreColumn], highlighting: str, alpha: float) -> Iterator[str]:
    minimised = dict.fromkeys(column.measure for column in columns if column.lower_is_better)
    best = "the highest value"
    if all(column.lower_is_better for column in columns):
        best = "the lowest value"
    elif minimised:
        best += f" (the lowest for {format_list(minimised)})"
    untested = [column.heading for column in columns if not column.is_tested]
    if len(untested) == len(columns):
        yield f"{highlighting} marks {best}. The differences could not be tested."
        return
    yield (
        f"{highlighting} marks {best}, and those not shown to differ from it (two-sided tests of all pairs of methods "
        f"with Holm’s correction, at a level of {alpha:g})."
    )
    if untested:
        yield f"Only the best is marked for {format_list(untested, 4)}, where the differences could not be tested."
