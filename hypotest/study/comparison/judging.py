"""Compare existing results: write a plan for them, judge it as `run` would, and keep the files that were asked for."""

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from hypotest.files import write_all_atomically
from hypotest.registration.workspace import PathLike, Workspace
from hypotest.spec.compare_options import get_compare_options
from hypotest.spec.errors import InputError
from hypotest.spec.execution import ExecutionOptions
from hypotest.study.comparison.errors import CompareCall, reword_error
from hypotest.study.comparison.inputs import TableInput, reject_ambiguous_missing_runs, to_table_input
from hypotest.study.comparison.plan_text import reject_unknown_options, write_plan_text
from hypotest.study.comparison.result import CompareResult
from hypotest.study.pipeline import judge_without_storing, write_report

_PLAN_NAME = "compare.yaml"
"""The name under which the plan is judged. No such file is read or written."""
_PLACEHOLDER_PREDICTION = "1 > 0"
"""A plan needs a hypothesis. This one names nothing, and stands in while the table's methods are looked up."""


def compare(
    results: Any,
    *,
    predict: str | Sequence[str] = (),
    lower_is_better: bool | None = None,
    pdf: PathLike | None = None,
    save: PathLike | None = None,
    **options: Any,
) -> CompareResult:
    """Test a prediction about existing results, or compare all their methods, without writing a plan.

    The results are read and judged exactly as those of a plan with a `table`. The verdicts are retrospective, and no
    file is kept unless `pdf` or `save` asks for it.

    Args:
        results: A path or a pattern, a list of paths, a polars or pandas DataFrame, or a mapping from each method's
            name to a list with one number for each run. Such lists are unpaired, unless you pass `paired=True`.
        predict: A prediction such as `"ours > base"`, or a list of them, each of which is a hypothesis. Without one,
            every pair of methods is tested for a difference.
        lower_is_better: Whether the table of results highlights the lowest values. By default it does so if the measure
            is a metric such as `rmse`, or has a name such as loss or error. This never affects a verdict.
        pdf: A path to write the report to.
        save: A path to write the plan to. Results that are in memory are saved beside it.
        **options: The options of `hypotest compare`, with underscores for hyphens, such as `model="method"`,
            `measure="acc"`, `task="dataset"`, `where={"split": "test"}`, `margin=0.01` and `paired=False`.

    Returns:
        The verdicts, which print as sentences.

    Raises:
        InputError: If the results or an option are invalid, or if it is not clear which column plays which role.

    Examples:
        >>> import hypotest
        >>> runs = {"ours": [76.9, 76.5, 77.2, 76.8, 77.0], "base": [76.1, 75.8, 76.0, 75.7, 76.2]}
        >>> hypotest.compare(runs, predict="ours > base").verdicts["ours > base"].verdict
        'supported'
        >>> hypotest.compare("results.csv", model="method", measure="accuracy", predict="new > baseline").is_supported
        True
    """
    # `command` is the command line, and a call from Python has none.
    call = CompareCall({name: value for name, value in options.items() if value is not None}, command=None)
    predictions = [predict] if isinstance(predict, str) else list(predict or ())
    return run_comparison(results, predictions, call, lower_is_better=lower_is_better, pdf=pdf, save=save)


def run_comparison(
    results: Any,
    predictions: Sequence[str],
    call: CompareCall,
    *,
    lower_is_better: bool | None,
    pdf: PathLike | None,
    save: PathLike | None,
) -> CompareResult:
    """Do the work of `compare`, for a call from Python or from the command line."""
    reject_unknown_options(call.options)
    table = to_table_input(results, call.options)
    options = {**table.default_options, **call.options}
    # A list of files is read through one pattern. If that matches other files too, this filter leaves them out.
    if table.listed_files_filter:
        options["where"] = {**table.listed_files_filter, **options.get("where", {})}
    pdf_path, plan_path = (None if path is None else Path(path).expanduser() for path in (pdf, save))
    _check_output_paths(pdf_path, plan_path, table)
    is_all_pairs = not predictions

    with tempfile.TemporaryDirectory(prefix="hypotest-") as scratch:
        # A plan's paths are relative to its folder. That is the current folder if the table's files exist already,
        # and the temporary folder if the results are in memory (`table.content`) and have to be written out first.
        plan_folder = Path() if table.content is None else Path(scratch)
        if table.content is not None:
            (plan_folder / table.path).write_bytes(table.content)

        def open_workspace(predictions: Sequence[str]) -> Workspace:
            text = write_plan_text(table.path, predictions, options)
            return Workspace(plan_folder / _PLAN_NAME, scratch, execution=ExecutionOptions(), unsaved_text=text)

        with _reword_errors_for_call(call, table, plan_folder, scratch):
            if is_all_pairs:
                from hypotest.study.comparison.table_contents import predict_that_all_pairs_differ

                predictions = predict_that_all_pairs_differ(open_workspace([_PLACEHOLDER_PREDICTION]).plan, plan_folder)
            workspace = open_workspace(predictions)
            judged, warnings = judge_without_storing(workspace)
            if not workspace.plan.analysis.paired:
                # In a pandas DataFrame, a NaN at the end of a column may be a diverged run or only padding.
                reject_ambiguous_missing_runs(results, judged.measurements.warnings())
            report = write_report(workspace, judged, anonymous=False) if pdf_path else None
            verdicts = report.verdicts if report else judged.compute_verdicts(fit_robustness_models=False)
        outputs = _build_saved_files(plan_path, table, predictions, options) if plan_path else {}
        if report and pdf_path:
            outputs[pdf_path] = report.pdf.read_bytes()
    write_all_atomically(outputs)

    from hypotest.analysis.gate import find_gate_failures
    from hypotest.reporting.quick_answer import collect_notes

    measures = {cell.measure for cell in judged.design.cells}
    return CompareResult(
        verdicts=verdicts,
        is_supported=not find_gate_failures(verdicts),
        plan=workspace.file.content.decode(),
        pdf=pdf_path,
        warnings=tuple(collect_notes(verdicts, (*warnings, *(report.warnings if report else ())))),
        _judged=judged,
        _lower_is_better={} if lower_is_better is None else dict.fromkeys(measures, lower_is_better),
        _is_all_pairs=is_all_pairs,
    )


@contextmanager
def _reword_errors_for_call(call: CompareCall, table: TableInput, plan_folder: Path, scratch: str) -> Iterator[None]:
    """Reword the errors of the block, so that they mention neither the unsaved plan nor the temporary folder."""

    def read_table() -> Any:
        from hypotest.study.comparison import table_contents

        # The error may be that the user named no measure. The options that configure a measure would then fail again,
        # so they are left out. An option's `part` is the section of the plan in which it is written.
        reading_options = {
            name: value
            for name, value in call.options.items()
            if name == "measure" or get_compare_options()[name].part != "measure"
        }
        text = write_plan_text(table.path, [_PLACEHOLDER_PREDICTION], reading_options)
        plan = Workspace(plan_folder / _PLAN_NAME, scratch, unsaved_text=text).plan
        return table_contents.read_table(plan, plan_folder)

    try:
        yield
    except InputError as error:
        with suppress(InputError):  # If the table cannot even be read, the first error already says why.
            reword_error(error, call, read_table)
        if error.file == str(plan_folder / _PLAN_NAME):
            error.file = error.line = None
        if table.content is not None:
            temporary_file = str(plan_folder / table.path)
            error.problem = error.problem.replace(temporary_file, "the table")
            error.remedy = error.remedy.replace(temporary_file, "the table")
            if error.file == temporary_file:
                error.file = "the table"
        raise error from None


def _check_output_paths(pdf: Path | None, plan: Path | None, table: TableInput) -> None:
    """Raise `InputError` if writing the report or the plan would destroy something. An old report may be replaced."""
    if pdf and pdf.suffix.lower() != ".pdf":
        raise InputError("this is not the name of a PDF file.", "End it in .pdf.", code="not_a_pdf_name", file=pdf)
    if not plan:
        return
    if plan.suffix not in (".yaml", ".yml"):
        raise InputError("this is not the name of a plan.", "End it in .yaml.", code="not_a_plan_name", file=plan)
    saved_table = [] if table.content is None else [plan.with_suffix(Path(table.path).suffix)]
    for path in (plan, plan.with_suffix(".lock"), *saved_table):
        if path.exists():
            remedy = "Save the plan under another name, or move this file."
            raise InputError("this file exists already.", remedy, code="save_would_overwrite", file=path)


def _build_saved_files(
    plan: Path, table: TableInput, predictions: Sequence[str], options: Mapping[str, Any]
) -> dict[Path, bytes]:
    """Return the plan to save, with the table's path relative to it, and the results if they are in memory."""
    if table.content is not None:
        saved_table = plan.with_suffix(Path(table.path).suffix)
        return {plan: write_plan_text(saved_table.name, predictions, options).encode(), saved_table: table.content}
    path = table.path
    if not Path(path).is_absolute() and not path.startswith(("~", "${")):
        current_folder = Path.cwd()
        with suppress(ValueError):  # On Windows, there is no relative path to another drive.
            current_folder = Path(os.path.relpath(current_folder, plan.parent.resolve()))
        path = (current_folder / path).as_posix()
    return {plan: write_plan_text(path, predictions, options).encode()}
