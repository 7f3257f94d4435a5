"""Select the data to plot for a comparison, so that each plot shows the values that were actually tested."""

from contextlib import suppress
from functools import cached_property

from hypotest.analysis.pairing import MissingTrialsError, TrialLookup
from hypotest.analysis.results import ComparisonResult
from hypotest.plan.design import Comparison
from hypotest.reporting.blocks import ReportBlock, figure
from hypotest.reporting.context import ReportContext
from hypotest.reporting.figures.comparison import draw_comparison
from hypotest.reporting.figures.forest import compute_paired_differences
from hypotest.reporting.sentences import get_unit_name
from hypotest.stats.differences import FloatArray


class ComparisonPlotter:
    """Builds the figures and dots for the comparisons of one report.

    Most comparisons are tested over seeds, whose values are part of the result. A single network is tested over its
    examples or blocks instead, and those differences are recomputed from the trials.
    """

    def __init__(self, context: ReportContext) -> None:
        self._context = context
        self._analysis = context.verdicts.analysis

    @cached_property
    def _trials(self) -> TrialLookup:
        return TrialLookup(self._context.design, self._context.measurements)

    def build_figure(self, result: ComparisonResult, comparison: Comparison) -> ReportBlock:
        """Return the figure for a comparison, with its alternative text."""
        example_differences = self._example_differences(result, comparison)
        noun = get_unit_name(self._analysis)
        if example_differences is None:
            description = f"Both sides of {comparison.label} for each {noun}, and their differences."
        else:
            has_each_example = not result.uncertainty or len(example_differences) == result.uncertainty.n_examples
            noun = "example" if has_each_example else "block"
            description = f"A histogram of the {noun}s’ differences in {comparison.label}, and their mean."
        return figure(draw_comparison(result, noun, example_differences), description)

    def get_dot_values(self, result: ComparisonResult) -> list[float]:
        """Return the differences per seed, fold or class. For examples, which are too many for a row, return none."""
        return [] if self._is_over_examples(result) else compute_paired_differences(result)

    def _is_over_examples(self, result: ComparisonResult) -> bool:
        return self._analysis.unit == "example" or bool(result.uncertainty and result.uncertainty.seeds is None)

    def _example_differences(self, result: ComparisonResult, comparison: Comparison) -> FloatArray | None:
        """Return the differences per example or block, or None if they were not tested or trials are missing."""
        if self._is_over_examples(result):
            with suppress(MissingTrialsError):
                paired = self._trials.pair_comparison(comparison)
                return (paired.first_seed_only() if paired.examples else paired).sample.values
        return None
