"""Select the data to plot for a comparison, so that each plot shows the values that were actually tested."""

from contextlib import suppress
from functools import cached_property

from hypotest.analysis.pairing import MissingTrialsError, Pairing
from hypotest.analysis.results import ComparisonResult
from hypotest.plan.design import Comparison
from hypotest.reporting.blocks import Block, figure
from hypotest.reporting.context import Context
from hypotest.reporting.figures.comparison import comparison_figure
from hypotest.reporting.figures.forest import point_differences
from hypotest.reporting.sentences import point
from hypotest.stats.differences import Floats


class Tested:
    """Builds the figures and dots for the comparisons of one report.

    Most comparisons are tested over seeds, whose values are part of the result. A single network is tested over its
    examples or blocks instead, and those differences are recomputed from the trials.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        self._analysis = context.verdicts.analysis

    @cached_property
    def _pairing(self) -> Pairing:
        return Pairing(self._context.design, self._context.measurements)

    def figure(self, result: ComparisonResult, comparison: Comparison) -> Block:
        """Return the figure for a comparison, with its alternative text."""
        example_differences = self._example_differences(result, comparison)
        noun = point(self._analysis)
        if example_differences is None:
            description = f"Both sides of {comparison.label} for each {noun}, and their differences."
        else:
            has_each_example = not result.uncertainty or len(example_differences) == result.uncertainty.n_examples
            noun = "example" if has_each_example else "block"
            description = f"A histogram of the {noun}s’ differences in {comparison.label}, and their mean."
        return figure(comparison_figure(result, noun, example_differences), description)

    def dots(self, result: ComparisonResult) -> list[float]:
        """Return the differences per seed, fold or class. For examples, which are too many for a row, return none."""
        return [] if self._is_over_examples(result) else point_differences(result)

    def _is_over_examples(self, result: ComparisonResult) -> bool:
        return self._analysis.unit == "example" or bool(result.uncertainty and result.uncertainty.seeds is None)

    def _example_differences(self, result: ComparisonResult, comparison: Comparison) -> Floats | None:
        """Return the differences per example or block, or None if they were not tested or trials are missing."""
        if self._is_over_examples(result):
            with suppress(MissingTrialsError):
                paired = self._pairing.pair(comparison)
                return (paired.as_one() if paired.examples else paired).sample.values
        return None
