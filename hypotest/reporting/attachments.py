"""Produce PDFs with their attachments, and read those attachments back.

A verdict PDF embeds the plan, the lock, the trials and the verdicts, so that it can be verified without any other file.
The PDF of a plan embeds only the plan and the lock.
"""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from hypotest.analysis.effects import add_subjects
from hypotest.analysis.results import Verdicts
from hypotest.files import decode_text
from hypotest.plan.design import Design
from hypotest.plan.formats import apply_format_defaults, fill_analysis_defaults
from hypotest.plan.pilots import get_pilot_seeds, to_pilot_plan
from hypotest.plan.reading.file import PlanFile
from hypotest.plan.reading.loading import load_byline, load_plan
from hypotest.plan.schema import Byline, Plan, get_type_adapter
from hypotest.plan.timestamp_seeds import with_first_seed
from hypotest.registration.entries import PlanVersion
from hypotest.registration.lock import Lock
from hypotest.registration.workspace import VERDICTS_FILE
from hypotest.reporting.context import ReportContext, SourceWording
from hypotest.reporting.pages import build_pages
from hypotest.reporting.pdf.reader import PdfContents, open_pdf, read_pdf
from hypotest.reporting.pdf.typesetting import check_fonts, render_pdf
from hypotest.reporting.sections.registration import build_registration_pages
from hypotest.spec.errors import InputError
from hypotest.spec.format_history import CURRENT_FORMAT, KNOWN_FORMATS
from hypotest.spec.notes import Note
from hypotest.spec.options import stored_as, to_non_default_dict, to_plan_dict
from hypotest.trials.measurements import MANIFEST_FILE
from hypotest.version import __version__

PLAN_ATTACHMENT, LOCK_ATTACHMENT, PRINT_RECORD_ATTACHMENT = "plan.yaml", "plan.lock", "printed.json"
_REQUIRED_ATTACHMENTS = (
    PLAN_ATTACHMENT,
    LOCK_ATTACHMENT,
    "trials.parquet",
    MANIFEST_FILE,
    VERDICTS_FILE,
    PRINT_RECORD_ATTACHMENT,
)
_PACKAGES_NOT_AFFECTING_PAGES = (
    "cli/",
    "lab/",
    "runner/",
    "selfcheck/",
    "sources/networks/collector/",
    "study/",
    "templates/",
)
"""The packages that cannot change what a page prints, and that `compute_build_hash` therefore skips."""


@dataclass(frozen=True, kw_only=True)
class PrintRecord:
    """The contents of `printed.json`, which records what the pages say and which build wrote them.

    Verification normally regenerates the pages and compares their text. A later release may word them differently, and
    then compares the PDF's text with this record instead.

    Attributes:
        format: The format of the report's files.
        hypotest: The version of hypotest that wrote the report.
        build_hash: The result of `compute_build_hash` in that installation.
        pages: The text of each page.
    """

    format: int
    hypotest: str
    build_hash: str = field(metadata=stored_as("edition"))  # Its key in `printed.json` is "edition".
    pages: tuple[str, ...]

    @property
    def has_older_format(self) -> bool:
        """Whether the report was written in an earlier format than the one that this release writes."""
        return self.format < CURRENT_FORMAT


class RenderedPdf(NamedTuple):
    """The bytes of a PDF, the files that are attached to it, and warnings about missing fonts."""

    content: bytes
    attachments: dict[str, bytes]
    warnings: list[Note]


def render_verdict_pdf(context: ReportContext, plan_file_content: bytes, code: Mapping[str, bytes]) -> RenderedPdf:
    """Render a report as a PDF with its attachments.

    The report is typeset twice, because one attachment holds the text of the report's own pages.

    Args:
        context: The data to report.
        plan_file_content: The contents of the plan file.
        code: The source files to attach, by attachment name.

    Returns:
        The PDF, its attachments, and any font warnings.

    Raises:
        RunError: If Typst fails.
    """
    title = context.verdicts.title
    blocks = build_pages(context)
    first_pass = read_pdf(render_pdf(title, blocks, attachments={}), name="the report", hash_images=False)
    page_texts = tuple(page.text for page in first_pass.pages)
    record = PrintRecord(format=CURRENT_FORMAT, hypotest=__version__, build_hash=compute_build_hash(), pages=page_texts)
    plan_version = context.version
    attachments = {
        **_plan_and_lock_files(context.lock, plan_version, context.byline, plan_file_content),
        **context.measurements.to_files(),
        **code,
        VERDICTS_FILE: context.verdicts.to_json().encode(),
        PRINT_RECORD_ATTACHMENT: json.dumps(to_plan_dict(record), indent=1).encode(),
    }
    return RenderedPdf(render_pdf(title, blocks, attachments), attachments, check_fonts(blocks))


def render_registration_pdf(
    lock: Lock, byline: Byline, wording: SourceWording, plan_file_content: bytes
) -> RenderedPdf:
    """Render the latest locked version of a plan as a PDF, with the plan and the lock attached.

    Args:
        lock: The plan's lock.
        byline: The authors to print.
        wording: The text that is specific to the plan's source.
        plan_file_content: The contents of the plan file.

    Returns:
        The PDF, its attachments, and any font warnings.

    Raises:
        RunError: If Typst fails.
    """
    blocks = build_registration_pages(lock, byline, wording)
    attachments = _plan_and_lock_files(lock, lock.versions[-1], byline, plan_file_content)
    return RenderedPdf(render_pdf(lock.versions[-1].plan.title, blocks, attachments), attachments, check_fonts(blocks))


def read_registered_version(path: Path) -> str | None:
    """Return the hash of the latest version in a plan's PDF, or None if `path` is any other kind of file."""
    with suppress(InputError, IndexError):
        files = open_pdf(path, hash_images=False).attachments
        if files.keys() == {PLAN_ATTACHMENT, LOCK_ATTACHMENT}:
            lock_content = files[LOCK_ATTACHMENT][0]  # A PDF may hold several files under one name.
            return Lock(decode_text(lock_content), path).versions[-1].hash
    return None


def _plan_and_lock_files(
    lock: Lock, version: PlanVersion, byline: Byline, plan_file_content: bytes
) -> dict[str, bytes]:
    """Return the plan and the lock as attachments.

    The author's plan file has comments and paths, so an anonymous PDF gets the anonymized lock's copy of the plan
    instead, as JSON.
    """
    if lock.is_anonymous:
        # The analysis options are written in full, because their defaults depend on the lock's format.
        full_analysis = {"analysis": to_plan_dict(version.plan.analysis)}
        values = to_non_default_dict(byline) | {"plan": to_non_default_dict(version.plan) | full_analysis}
        plan_file_content = json.dumps(values, indent=1, ensure_ascii=False).encode()
    return {PLAN_ATTACHMENT: plan_file_content, LOCK_ATTACHMENT: lock.text.encode()}


def parse_attached_plan(content: bytes, lock: Lock, version: PlanVersion) -> tuple[Plan, Byline]:
    """Parse the plan that is attached to a PDF into a form that can be compared with the locked `version`."""
    # A plan keeps the defaults of the format in which it was first locked, which is `lock.format`. But `version` may be
    # a pilot's draft from before then, with an earlier format.
    format = min(lock.format, version.format)
    if lock.is_anonymous:
        values = json.loads(content)
        values["plan"]["analysis"] = fill_analysis_defaults(values["plan"].get("analysis", {}), format)
        plan = apply_format_defaults(get_type_adapter(Plan).validate_python(values.pop("plan")), format)
        return plan, get_type_adapter(Byline).validate_python(values)
    file = PlanFile(Path(PLAN_ATTACHMENT), content)
    # If the seeds were derived from a timestamp, the file has only placeholders for them, and the lock has the first.
    plan = with_first_seed(load_plan(file, format), lock.first_seed)
    if not file.values.get("title"):  # The title defaulted to the name of the author's file, which is not attached.
        plan = dataclasses.replace(plan, title=version.plan.title)
    if version.kind == "draft":  # A pilot runs on other seeds than the plan file lists.
        plan = to_pilot_plan(plan, get_pilot_seeds(version.plan))
    return plan, load_byline(file)


def parse_verdicts(content: bytes, design: Design) -> Verdicts:
    """Parse a report's `verdict.json`.

    A file from an earlier release may lack some analysis options, and each comparison's `subject`, which says what
    measures, conditions and models it is about. Both are therefore taken from `design`.
    """
    verdicts = get_type_adapter(Verdicts).validate_json(content)
    return add_subjects(dataclasses.replace(verdicts, analysis=design.plan.analysis), design)


def get_report_attachments(pdf: PdfContents, path: Path) -> dict[str, bytes]:
    """Return the attachments of a verdict PDF by name.

    Raises:
        InputError: If the file is the PDF of a plan, or has none of a report's attachments.
    """
    if pdf.attachments.keys() == {PLAN_ATTACHMENT, LOCK_ATTACHMENT}:
        raise InputError(
            "this PDF is a registered plan, and has no results.",
            "Give the study's verdict.pdf.",
            code="pdf_without_results",
            file=path,
        )
    if not pdf.attachments.keys() & _REQUIRED_ATTACHMENTS:
        remedy = "Printing to PDF or merging files drops them. Ask the author for verdict.pdf as hypotest wrote it."
        raise InputError(
            "this PDF has no plan, lock or trials attached.", remedy, code="pdf_without_attachments", file=path
        )
    return {name: contents[0] for name, contents in pdf.attachments.items()}


def find_attachment_problems(pdf: PdfContents) -> list[Note]:
    """Return a message for each required attachment that is missing, and for each name that is used twice.

    If two files share a name, a PDF viewer might show the one that was not verified.
    """
    missing = [
        Note("attachment_missing", f"{name} is not attached.")
        for name in _REQUIRED_ATTACHMENTS
        if name not in pdf.attachments
    ]
    duplicated = [
        Note("duplicate_attachment", f"Several files are attached as {name}.")
        for name, files in pdf.attachments.items()
        if len(files) > 1
    ]
    return missing + duplicated


def parse_print_record(files: Mapping[str, bytes]) -> PrintRecord:
    """Parse a report's `printed.json`. Raise `InputError` if this release does not know its format."""
    format = json.loads(files[PRINT_RECORD_ATTACHMENT])["format"]
    if format not in KNOWN_FORMATS:
        raise InputError(
            f"this report has format {format}. Install the later release that wrote it.",
            code="newer_format",
            file=PRINT_RECORD_ATTACHMENT,
        )
    return get_type_adapter(PrintRecord).validate_json(files[PRINT_RECORD_ATTACHMENT])


def compute_build_hash() -> str:
    """Hash the source files and library versions that determine the text and layout of a report.

    Two installations with the same hash produce the same pages from the same study.
    """
    digest = hashlib.sha256(f"{version('typst')} {version('matplotlib')}".encode())
    package = Path(__file__).parents[1]
    for name in sorted(file.relative_to(package).as_posix() for file in package.rglob("*")):
        if name.endswith((".py", ".typ", ".csv")) and not name.startswith(_PACKAGES_NOT_AFFECTING_PAGES):
            digest.update((package / name).read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()
