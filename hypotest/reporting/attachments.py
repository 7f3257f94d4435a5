"""The files that travel inside a verdict PDF, so that it can be verified from that file alone."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from hypotest.analysis.results import Verdicts
from hypotest.files import decode
from hypotest.plan.design import Design
from hypotest.plan.formats import FORMAT, analysis_of, with_defaults
from hypotest.plan.pilots import seeds_of, with_seeds
from hypotest.plan.reading.file import PlanFile
from hypotest.plan.reading.loading import load_byline, load_plan
from hypotest.plan.schema import Byline, Plan, adapter
from hypotest.plan.stamped_seeds import with_first_seed
from hypotest.registration.entries import Version
from hypotest.registration.lock import Lock
from hypotest.registration.workspace import VERDICTS
from hypotest.reporting.context import Context, Wording
from hypotest.reporting.pages import pages
from hypotest.reporting.pdf.fonts import font_warnings
from hypotest.reporting.pdf.printed import Printed, open_pdf, read_pdf
from hypotest.reporting.pdf.typesetting import render
from hypotest.reporting.sections.registration import registration_pages
from hypotest.spec.errors import InputError
from hypotest.spec.options import as_written, without_defaults
from hypotest.trials.measurements import MANIFEST
from hypotest.version import __version__

PLAN, LOCK, PRINTED = "plan.yaml", "plan.lock", "printed.json"
_REQUIRED = (PLAN, LOCK, "trials.parquet", MANIFEST, VERDICTS, PRINTED)
_WORDLESS = ("cli/", "lab/", "runner/", "selfcheck/", "sources/networks/collector/", "study/", "templates/")
"""The packages that have no say in what a page prints."""


@dataclass(frozen=True, kw_only=True)
class PrintRecord:
    """The text of each page, for releases that would word the pages otherwise, and what set them."""

    format: int
    hypotest: str
    edition: str
    pages: tuple[str, ...]


class Written(NamedTuple):
    content: bytes
    attachments: dict[str, bytes]
    warnings: list[str]


def verdict_pdf(context: Context, plan: bytes, code: Mapping[str, bytes]) -> Written:
    """The report with its attachments. It is set twice, since one of them is the text of its own pages."""
    title, blocks = context.verdicts.title, pages(context)
    text = tuple(page.text for page in read_pdf(render(title, blocks, {}), "the report", looks=False).pages)
    record = PrintRecord(format=FORMAT, hypotest=__version__, edition=edition(), pages=text)
    attachments = {
        **_plan_and_lock(context.lock, context.version, context.byline, plan),
        **context.measurements.files(),
        **code,
        VERDICTS: context.verdicts.to_json().encode(),
        PRINTED: json.dumps(dataclasses.asdict(record), indent=1).encode(),
    }
    return Written(render(title, blocks, attachments), attachments, font_warnings(blocks))


def registration_pdf(lock: Lock, byline: Byline, wording: Wording, plan: bytes) -> Written:
    blocks, attachments = (
        registration_pages(lock, byline, wording),
        _plan_and_lock(lock, lock.versions[-1], byline, plan),
    )
    return Written(render(lock.versions[-1].plan.title, blocks, attachments), attachments, font_warnings(blocks))


def registered_version(path: Path) -> str | None:
    """The hash of the version that a plan's PDF holds. None for any other file."""
    with suppress(InputError, IndexError):
        if (files := open_pdf(path, looks=False).attachments).keys() == {PLAN, LOCK}:
            return Lock(decode(files[LOCK][0]), path).versions[-1].hash
    return None


def _plan_and_lock(lock: Lock, version: Version, byline: Byline, plan: bytes) -> dict[str, bytes]:
    """The author's own file has comments and paths. An anonymous PDF has the plan as the lock holds it, as JSON."""
    if lock.is_anonymous:
        whole = {"analysis": as_written(version.plan.analysis)}  # whose defaults depend on the lock's format
        values = without_defaults(byline) | {"plan": without_defaults(version.plan) | whole}
        plan = json.dumps(values, indent=1, ensure_ascii=False).encode()
    return {PLAN: plan, LOCK: lock.text.encode()}


def attached_plan(content: bytes, lock: Lock, version: Version) -> tuple[Plan, Byline]:
    """The reverse of `_plan_and_lock`, in the form in which `version` should hold it."""
    format = min(lock.format, version.format)  # a pilot may come before any registration
    if lock.is_anonymous:
        values = json.loads(content)
        values["plan"]["analysis"] = analysis_of(values["plan"].get("analysis", {}), format)
        plan = with_defaults(adapter(Plan).validate_python(values.pop("plan")), format)
        return plan, adapter(Byline).validate_python(values)
    file = PlanFile(Path(PLAN), content)
    plan = with_first_seed(load_plan(file, format), lock.first_seed)
    if not file.values.get("title"):  # it was then the name of the author's file
        plan = dataclasses.replace(plan, title=version.plan.title)
    return with_seeds(plan, seeds_of(version.plan)) if version.kind == "draft" else plan, load_byline(file)


def stated_verdicts(content: bytes, design: Design) -> Verdicts:
    """A report's verdict.json. That of an earlier release lacks the options of the rule that have come since."""
    return dataclasses.replace(adapter(Verdicts).validate_json(content), analysis=design.plan.analysis)


def opened(printed: Printed, path: Path) -> dict[str, bytes]:
    """The attachments by name. A PDF that has none of them is no verdict PDF."""
    if printed.attachments.keys() == {PLAN, LOCK}:
        raise InputError(
            "this PDF is a registered plan, and has no results.", "Give the study's verdict.pdf.", file=path
        )
    if not printed.attachments.keys() & _REQUIRED:
        remedy = "Printing to PDF or merging files drops them. Ask the author for verdict.pdf as hypotest wrote it."
        raise InputError("this PDF has no plan, lock or trials attached.", remedy, file=path)
    return {name: contents[0] for name, contents in printed.attachments.items()}


def irregularities(printed: Printed) -> list[str]:
    """The attachments that are missing or doubled.

    With two files under one name, a reader might be shown another than the one that was checked.
    """
    doubled = [f"Several files are attached as {name}." for name, files in printed.attachments.items() if files[1:]]
    return [f"{name} is not attached." for name in _REQUIRED if name not in printed.attachments] + doubled


def print_record(files: Mapping[str, bytes]) -> PrintRecord:
    if (found := json.loads(files[PRINTED])["format"]) not in range(1, FORMAT + 1):
        raise InputError(f"this report has format {found}. Install the later release that wrote it.", file=PRINTED)
    return adapter(PrintRecord).validate_json(files[PRINTED])


def edition() -> str:
    """A digest of all that words and sets the pages. Installations that agree in it print the same from one study."""
    digest, package = hashlib.sha256(f"{version('typst')} {version('matplotlib')}".encode()), Path(__file__).parents[1]
    for name in sorted(file.relative_to(package).as_posix() for file in package.rglob("*")):
        if name.endswith((".py", ".typ", ".csv")) and not name.startswith(_WORDLESS):
            digest.update((package / name).read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()
