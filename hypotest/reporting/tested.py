"""The values that a comparison's test was given, as its figures draw them."""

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
    def __init__(self, context: Context) -> None:
        self._context, self._analysis = context, context.verdicts.analysis

    @cached_property
    def _pairing(self) -> Pairing:
        return Pairing(self._context.design, self._context.measurements)

    def figure(self, result: ComparisonResult, comparison: Comparison) -> Block:
        singles, noun = self._singles(result, comparison), point(self._analysis)
        if singles is None:
            told = f"Both sides of {comparison.label} for each {noun}, and their differences."
        else:
            is_whole = not result.uncertainty or len(singles) == result.uncertainty.n_examples
            noun = "example" if is_whole else "block"
            told = f"A histogram of the {noun}s’ differences in {comparison.label}, and their mean."
        return figure(comparison_figure(result, noun, singles), told)

    def dots(self, result: ComparisonResult) -> list[float]:
        """The differences, if they are those of seeds, folds or classes. Examples are too many for a table's row."""
        return [] if self._is_over_examples(result) else point_differences(result)

    def _is_over_examples(self, result: ComparisonResult) -> bool:
        return self._analysis.unit == "example" or bool(result.uncertainty and result.uncertainty.seeds is None)

    def _singles(self, result: ComparisonResult, comparison: Comparison) -> Floats | None:
        if self._is_over_examples(result):
            with suppress(MissingTrialsError):
                paired = self._pairing.pair(comparison)
                return (paired.as_one() if paired.examples else paired).sample.values
        return None
