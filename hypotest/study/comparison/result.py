"""The object that `compare` returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from hypotest.study.judged_run import JudgedRun

if TYPE_CHECKING:
    from hypotest.analysis.results import Verdicts
    from hypotest.analysis.results_table import ResultsTable


@dataclass(frozen=True, repr=False)
class CompareResult:
    """The result of `compare`. It prints as the command's output, and in a notebook it displays with a figure.

    Attributes:
        verdicts: The verdict and statistics of each hypothesis, as `run` returns them. A hypothesis is named after its
            prediction.
        is_supported: Whether every hypothesis is supported. Assert this in a test.
        plan: The text of the plan that was judged.
        pdf: The path of the report, if one was requested.
        warnings: Notes about the table, the verdicts and the report.
    """

    verdicts: "Verdicts"
    is_supported: bool
    plan: str
    pdf: Path | None
    warnings: tuple[str, ...]
    _judged: JudgedRun = field(compare=False)
    """The design and the trials from which the verdicts were computed."""
    _lower_is_better: Mapping[str, bool]
    """For each measure, whether its lowest value is the best. It is empty if the caller did not say."""
    _is_all_pairs: bool
    """Whether the caller gave no prediction, so that every pair of methods was tested for a difference."""

    def to_markdown(self) -> str:
        """Return the table of results, with each method's mean and standard deviation on each task, as Markdown."""
        from hypotest.reporting.results_table import render_results_as_markdown

        return render_results_as_markdown(self._results_table)

    def to_latex(self) -> str:
        """Return the table of results as LaTeX."""
        from hypotest.reporting.results_table import render_results_as_latex

        return render_results_as_latex(self._results_table)

    @cached_property
    def _results_table(self) -> "ResultsTable":
        from hypotest.analysis.results_table import build_results_table

        judged = self._judged
        return build_results_table(
            judged.design, judged.measurements, judged.source.make_inspector, self._lower_is_better
        )

    def __bool__(self) -> bool:
        # Otherwise `assert compare(...)` would pass whatever the verdict is.
        return self.is_supported

    def __repr__(self) -> str:
        from hypotest.reporting import quick_answer

        if self._is_all_pairs:
            return quick_answer.render_all_pairs_as_text(self.verdicts, self._results_table, self.warnings)
        return quick_answer.render_answer_as_text(self.verdicts, self.warnings)

    def _repr_html_(self) -> str:
        from hypotest.reporting.quick_answer import render_answer_as_html

        return render_answer_as_html(self.verdicts, self._results_table, self.warnings, is_all_pairs=self._is_all_pairs)
