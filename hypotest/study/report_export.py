"""Export a report's table, summary and figures as separate files, for use in papers and other documents."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from hypotest.files import decode_text, write_all_atomically
from hypotest.registration.lock import Lock
from hypotest.registration.workspace import REPORT_FILE, VERDICTS_FILE, PathLike, Workspace
from hypotest.sources import get_source
from hypotest.spec.errors import InputError, suggest_choices
from hypotest.spec.notes import Note
from hypotest.study import output_folders
from hypotest.study.older_reports import find_outdated_verdicts

if TYPE_CHECKING:
    from hypotest.analysis.results_table import ResultsTable
    from hypotest.reporting.context import ReportContext

_RECORD_FILE = ".hypotest-export.json"
"""A file in the export folder that identifies the study and holds the hash of each exported file."""


@dataclass(frozen=True)
class Export:
    """The result of `export`.

    Attributes:
        latex: The path of `verdicts.tex`, a LaTeX table of the verdicts.
        markdown: The path of `summary.md`, a Markdown summary with the figures.
        figures: The paths of the figures. Each figure is written both as SVG and as PDF.
        warnings: Warnings about missing fonts, and about verdicts that this release would decide differently.
        results_latex: The path of `results.tex`, a table of each method's mean and standard deviation on each task.
        results_markdown: The path of `results.md`, which holds the same table.
    """

    latex: Path
    markdown: Path
    figures: tuple[Path, ...]
    warnings: tuple[Note, ...] = ()

    @property
    def results_latex(self) -> Path:
        return self.latex.with_name("results.tex")

    @property
    def results_markdown(self) -> Path:
        return self.markdown.with_name("results.md")


def export(
    source: PathLike, out: PathLike = ".", *, to: PathLike | None = None, lower_is_better: str | Sequence[str] = ()
) -> Export:
    """Write a report's verdicts and its table of results as LaTeX and Markdown, and its figures as SVG and PDF files.

    Existing files are replaced only if an earlier export of the same study wrote them and they have not been edited
    since.

    Args:
        source: The path of a verdict PDF, or of a plan whose current report is to be exported.
        out: The folder that contains `analysis/`. It is used only if `source` is a plan.
        to: The folder for the files. The default is `export/` next to the PDF.
        lower_is_better: The measures whose lowest values the table of results puts in bold. It also does so for a
            built-in measure such as `rmse`, and for a measure with a name such as loss or error.

    Returns:
        The paths of the files that were written.

    Raises:
        InputError: If the report is missing or damaged, if `source` is a plan whose report is out of date, or if the
            export would overwrite an unrelated or edited file.

    Examples:
        >>> import hypotest
        >>> exported = hypotest.export(hypotest.run("plan.yaml").pdf, to="paper")
        >>> exported.latex.as_posix(), exported.markdown.as_posix()
        ('paper/verdicts.tex', 'paper/summary.md')
    """
    from hypotest.reporting import attachments, exports, results_table
    from hypotest.reporting.markup.latex import render_latex
    from hypotest.reporting.markup.markdown import render_markdown
    from hypotest.reporting.pdf import typesetting
    from hypotest.reporting.pdf.reader import open_pdf

    path = Path(source).expanduser()
    workspace = None if path.suffix.lower() == ".pdf" else Workspace(path, out)
    if workspace:
        output_folders.check_folders_and_restore_lock(workspace, write=False)
        path = workspace.analysis_folder / REPORT_FILE
        if not path.exists():
            remedy = 'Run "hypotest run" on the plan, with the same --out.'
            raise InputError("there is no report here.", remedy, code="report_not_found", file=path)
    attached_files = attachments.get_report_attachments(open_pdf(path, hash_images=False), path)
    context = _read_context(attached_files, path)
    # The print record is the attachment that says how the report was written, including its format version.
    print_record = attachments.parse_print_record(attached_files)
    # This release may decide some hypotheses differently than the one that wrote the report.
    outdated_verdicts = find_outdated_verdicts(context) if print_record.has_older_format else []
    if workspace:
        with workspace.file.locate_errors():
            _require_latest(workspace, context, path, outdated_verdicts)
    folder = Path(to).expanduser() if to is not None else path.parent / "export"
    # Each figure has its SVG, and in `file` a file name without an extension.
    report_figures = exports.collect_figures(context)
    figure_files = {folder / "figures" / f"{figure.file}.svg": figure.svg.encode() for figure in report_figures}
    figure_files |= {file.with_suffix(".pdf"): typesetting.svg_to_pdf(svg) for file, svg in figure_files.items()}
    warnings = *outdated_verdicts, *typesetting.check_fonts(report_figures)
    exported = Export(folder / "verdicts.tex", folder / "summary.md", tuple(sorted(figure_files)), warnings)
    summary = exports.build_summary(context, report_figures)
    texts = {exported.latex: render_latex(summary), exported.markdown: render_markdown(summary)}
    table_of_results = _build_results_table(
        context, [lower_is_better] if isinstance(lower_is_better, str) else lower_is_better
    )
    texts[exported.results_latex] = results_table.render_results_as_latex(table_of_results)
    texts[exported.results_markdown] = results_table.render_results_as_markdown(table_of_results)
    study_hash = context.lock.entries[0].hash  # The lock's first entry never changes, so it identifies the study.
    _write_export(figure_files | {file: text.encode() for file, text in texts.items()}, folder, study_hash)
    return exported


def _build_results_table(context: "ReportContext", lower_is_better: Sequence[str]) -> "ResultsTable":
    from hypotest.analysis.results_table import build_results_table

    measures = sorted({cell.measure for cell in context.design.cells})
    for name in lower_is_better:
        if name not in measures:
            remedy = suggest_choices(name, measures, "Its measures are")
            raise InputError(f'the report has no measure "{name}".', remedy, code="unknown_measure")
    make_inspector = get_source(context.design.plan).make_inspector
    return build_results_table(
        context.design, context.measurements, make_inspector, lower_is_better=dict.fromkeys(lower_is_better, True)
    )


def _read_context(files: dict[str, bytes], path: Path) -> "ReportContext":
    """Read the lock, trials and verdicts from a report's attachments. The verdicts are not recomputed."""
    from hypotest.reporting.attachments import LOCK_ATTACHMENT, parse_verdicts
    from hypotest.reporting.context import ReportContext
    from hypotest.trials.measurements import Measurements

    try:
        lock = Lock(decode_text(files[LOCK_ATTACHMENT]), LOCK_ATTACHMENT)
        measurements = Measurements.from_files(files, Path())
        run = next(run for run in lock.runs if run.hash == measurements.manifest.run_entry_hash)
        # Trials are judged by the plan's latest version, except that a pilot is judged by its own draft.
        trial_source = get_source(lock.version_for_judging(run).plan)
        design = trial_source.design_for_run(lock, run)
        return ReportContext(
            lock, design, measurements, parse_verdicts(files[VERDICTS_FILE], design), trial_source.report_wording()
        )
    except (InputError, LookupError, ValueError, StopIteration):
        raise InputError(
            "this report's attachments are damaged.",
            'Run "hypotest verify" on it to see what is wrong.',
            code="damaged_attachments",
            file=path,
        ) from None


def _require_latest(workspace: Workspace, context: "ReportContext", path: Path, outdated_verdicts: list[Note]) -> None:
    """Raise `InputError` if the report differs from the one that `hypotest report` would write now."""
    workspace.require_unchanged()
    run = workspace.lock.find_run(context.run.hash)
    runs = [entry for entry in workspace.lock.runs if entry.kind == "run"]  # Pilots are left out.
    # The report must be of the plan's latest version, and the lock that it contains must include the latest run.
    is_latest = bool(
        run and context.version.hash == workspace.lock.versions[-1].hash and context.lock.find_run(runs[-1].hash)
    )
    trial_source = get_source(workspace.plan)
    if not (run and is_latest) or trial_source.is_outdated(workspace, run) or outdated_verdicts:
        remedy = 'Run "hypotest report" on the plan first. To export the old report anyway, give the path of its PDF.'
        raise InputError(
            "this report is outdated: the plan, the lock, the table or the decision rule has changed since.",
            remedy,
            code="outdated_report",
            file=path,
        )
    trial_source.recheck_files(workspace, run)  # This raises if the study's files have changed since the run.


def _write_export(contents: Mapping[Path, bytes], folder: Path, study_hash: str) -> None:
    """Write the files, and delete figures that are left over from an earlier export of the same study."""
    previous_hashes: dict[Path, str] = {}
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        record = json.loads((folder / _RECORD_FILE).read_bytes())
        if record["study"] == study_hash:
            previous_hashes = {folder / name: digest for name, digest in record["files"].items()}

    def is_unedited_export(file: Path) -> bool:
        return file.is_file() and _hash_content(file.read_bytes()) == previous_hashes.get(file)

    for file, content in contents.items():
        if file.exists() and not (is_unedited_export(file) or (file.is_file() and file.read_bytes() == content)):
            problem = "the export would overwrite this file, which was edited or belongs to something else."
            raise InputError(
                problem,
                "Nothing was written. Move the file, or choose another folder with --to.",
                code="export_would_overwrite",
                file=file,
            )
    hashes = {file.relative_to(folder).as_posix(): _hash_content(content) for file, content in contents.items()}
    write_all_atomically(
        {**contents, folder / _RECORD_FILE: json.dumps({"study": study_hash, "files": hashes}, indent=1).encode()}
    )
    for file in filter(is_unedited_export, set(folder.glob("figures/*")) - contents.keys()):
        file.unlink()


def _hash_content(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
