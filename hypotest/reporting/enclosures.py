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
from hypotest.plan.formats import FORMAT, with_defaults
from hypotest.plan.history import design_of
from hypotest.plan.loading import load_byline, load_plan
from hypotest.plan.lock import Lock, Version
from hypotest.plan.pilots import seeds_of, with_seeds
from hypotest.plan.schema import Byline, Plan
from hypotest.plan.source import Source
from hypotest.plan.text import decode
from hypotest.plan.validation import adapter
from hypotest.reporting.dossier import Dossier
from hypotest.reporting.fonts import font_warnings
from hypotest.reporting.pdf import pages, render
from hypotest.reporting.printed import Printed, open_pdf, read_pdf
from hypotest.reporting.registration import registration_pages
from hypotest.spec.errors import InputError
from hypotest.spec.options import without_defaults
from hypotest.tables.trials import MANIFEST, Measurements
from hypotest.version import __version__

PLAN, LOCK, VERDICTS, PRINTED = "plan.yaml", "plan.lock", "verdict.json", "printed.json"
_REQUIRED = (PLAN, LOCK, "trials.parquet", MANIFEST, VERDICTS, PRINTED)
_WORDLESS = ("cli", "lab", "runner", "study", "templates")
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


def verdict_pdf(dossier: Dossier, plan: bytes) -> Written:
    """The report with its enclosures. It is set twice, since one of them is the text of its own pages."""
    title, blocks = dossier.verdicts.title, pages(dossier)
    text = tuple(page.text for page in read_pdf(render(title, blocks, {}), "the report", looks=False).pages)
    record = PrintRecord(format=FORMAT, hypotest=__version__, edition=edition(), pages=text)
    enclosures = {
        **_plan_and_lock(dossier.lock, dossier.version, dossier.byline, plan),
        **dossier.measurements.files(),
        VERDICTS: dossier.verdicts.to_json().encode(),
        PRINTED: json.dumps(dataclasses.asdict(record), indent=1).encode(),
    }
    return Written(render(title, blocks, enclosures), enclosures, font_warnings(blocks))


def registration_pdf(lock: Lock, byline: Byline, plan: bytes) -> Written:
    blocks, enclosures = registration_pages(lock, byline), _plan_and_lock(lock, lock.versions[-1], byline, plan)
    return Written(render(lock.versions[-1].plan.title, blocks, enclosures), enclosures, font_warnings(blocks))


def registered_version(path: Path) -> str | None:
    """The hash of the version that a plan's PDF holds. None for any other file."""
    with suppress(InputError, IndexError):
        if (files := open_pdf(path, looks=False).attachments).keys() == {PLAN, LOCK}:
            return Lock(decode(files[LOCK][0]), path).versions[-1].hash
    return None


def _plan_and_lock(lock: Lock, version: Version, byline: Byline, plan: bytes) -> dict[str, bytes]:
    """The author's own file has comments and paths. An anonymous PDF has the plan as the lock holds it, as JSON."""
    if lock.is_anonymous:
        values = without_defaults(byline) | {"plan": without_defaults(version.plan)}
        plan = json.dumps(values, indent=1, ensure_ascii=False).encode()
    return {PLAN: plan, LOCK: lock.text.encode()}


def attached_plan(content: bytes, lock: Lock, version: Version) -> tuple[Plan, Byline]:
    """The reverse of `_plan_and_lock`, in the form in which `version` should hold it."""
    format = min(lock.format, version.format)  # a pilot may come before any registration
    if lock.is_anonymous:
        values = json.loads(content)
        plan = with_defaults(adapter(Plan).validate_python(values.pop("plan")), format)
        return plan, adapter(Byline).validate_python(values)
    source = Source(Path(PLAN), content)
    plan = load_plan(source, format)
    if not source.values.get("title"):  # it was then the name of the author's file
        plan = dataclasses.replace(plan, title=version.plan.title)
    return with_seeds(plan, seeds_of(version.plan)) if version.kind == "draft" else plan, load_byline(source)


def opened(printed: Printed, path: Path) -> dict[str, bytes]:
    """The enclosures by name. A PDF that has none of them is no verdict PDF."""
    if printed.attachments.keys() == {PLAN, LOCK}:
        raise InputError(
            "this PDF is a registered plan, and has no results.", "Give the study's verdict.pdf.", file=path
        )
    if not printed.attachments.keys() & _REQUIRED:
        remedy = "Printing to PDF or merging files drops them. Ask the author for verdict.pdf as hypotest wrote it."
        raise InputError("this PDF has no plan, lock or trials attached.", remedy, file=path)
    return {name: contents[0] for name, contents in printed.attachments.items()}


def stated_dossier(printed: Printed, path: Path) -> Dossier:
    """What a report says of itself, with no verdict recomputed."""
    files = opened(printed, path)
    try:
        lock, measurements = Lock(decode(files[LOCK]), LOCK), Measurements.from_files(files, Path())
        run = next(run for run in lock.runs if run.hash == measurements.manifest.run)
        return Dossier(lock, design_of(lock, run), measurements, adapter(Verdicts).validate_json(files[VERDICTS]))
    except (InputError, LookupError, ValueError, StopIteration):
        raise InputError("this report's attachments are damaged.", '"hypotest verify" tells how.', file=path) from None


def irregularities(printed: Printed) -> list[str]:
    """With two files under one name, a reader might be shown another than the one that was checked."""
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
        if name.endswith((".py", ".typ")) and not name.startswith(_WORDLESS):
            digest.update((package / name).read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()
