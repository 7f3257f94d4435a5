"""The files that travel inside a verdict PDF, so that it can be verified from that file alone."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import resources
from importlib.metadata import version
from pathlib import Path

from hypotest.plan.validation import adapter
from hypotest.reporting.dossier import Dossier
from hypotest.reporting.pdf import pages, render
from hypotest.reporting.printed import Printed, read_pdf
from hypotest.spec.errors import InputError
from hypotest.tables.trials import MANIFEST
from hypotest.version import __version__

FORMAT = 1
PLAN, LOCK, VERDICTS, PRINTED = "plan.yaml", "plan.lock", "verdict.json", "printed.json"
_REQUIRED = (PLAN, LOCK, "trials.parquet", MANIFEST, VERDICTS, PRINTED)


@dataclass(frozen=True, kw_only=True)
class PrintRecord:
    """The text of each page, for releases that would word the pages otherwise, and what set them."""

    format: int
    hypotest: str
    edition: str
    pages: tuple[str, ...]


def verdict_pdf(dossier: Dossier, plan: bytes) -> bytes:
    """The report with its enclosures. It is set twice, since one of them is the text of its own pages."""
    title, blocks = dossier.verdicts.title, pages(dossier)
    text = tuple(page.text for page in read_pdf(render(title, blocks, {}), "the report", looks=False).pages)
    record = PrintRecord(format=FORMAT, hypotest=__version__, edition=edition(), pages=text)
    enclosures = {
        PLAN: plan,
        LOCK: dossier.lock.text.encode(),
        **dossier.measurements.files(),
        VERDICTS: dossier.verdicts.to_json().encode(),
        PRINTED: json.dumps(dataclasses.asdict(record), indent=1).encode(),
    }
    return render(title, blocks, enclosures)


def opened(printed: Printed, path: Path) -> dict[str, bytes]:
    """The enclosures by name. A PDF that has none of them is no verdict PDF."""
    if not printed.attachments.keys() & _REQUIRED:
        remedy = "Printing to PDF or merging files drops them. Ask the author for verdict.pdf as hypotest wrote it."
        raise InputError("this PDF has no plan, lock or trials attached.", remedy, file=path)
    return {name: contents[0] for name, contents in printed.attachments.items()}


def irregularities(printed: Printed) -> list[str]:
    """With two files under one name, a reader might be shown another than the one that was checked."""
    doubled = [f"Several files are attached as {name}." for name, files in printed.attachments.items() if files[1:]]
    return [f"{name} is not attached." for name in _REQUIRED if name not in printed.attachments] + doubled


def print_record(files: Mapping[str, bytes]) -> PrintRecord:
    if (found := json.loads(files[PRINTED])["format"]) != FORMAT:
        raise InputError(f"this report has format {found}. Install the later release that wrote it.", file=PRINTED)
    return adapter(PrintRecord).validate_json(files[PRINTED])


def edition() -> str:
    """A digest of all that words and sets the pages. Installations that agree in it print the same from one dossier."""
    digest = hashlib.sha256(f"{version('typst')} {version('matplotlib')}".encode())
    for package in ("analysis", "plan", "reporting", "spec", "tables"):
        for file in sorted(resources.files(f"hypotest.{package}").iterdir(), key=lambda file: file.name):
            if file.name.endswith((".py", ".typ")):
                digest.update(file.read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()
