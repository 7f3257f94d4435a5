"""The files that travel inside a verdict PDF, so that it can be verified from that file alone."""

import hashlib
import json
from importlib import resources
from importlib.metadata import version

from hypotest.reporting.dossier import Dossier
from hypotest.reporting.pdf import pages, render
from hypotest.reporting.printed import read_pdf
from hypotest.version import __version__

FORMAT = 1
PLAN, LOCK, VERDICTS, PRINTED = "plan.yaml", "plan.lock", "verdict.json", "printed.json"


def verdict_pdf(dossier: Dossier, plan: bytes) -> bytes:
    """The report with its enclosures. It is set twice, since one of them is the text of its own pages."""
    title, blocks = dossier.verdicts.title, pages(dossier)
    text = [page.text for page in read_pdf(render(title, blocks, {}), "the report").pages]
    printed = {"format": FORMAT, "hypotest": __version__, "edition": edition(), "pages": text}
    enclosures = {
        PLAN: plan,
        LOCK: dossier.lock.text.encode(),
        **dossier.measurements.files(),
        VERDICTS: dossier.verdicts.to_json().encode(),
        PRINTED: json.dumps(printed, indent=1).encode(),
    }
    return render(title, blocks, enclosures)


def edition() -> str:
    """A digest of all that words and sets the pages. Installations that agree in it print the same from one dossier."""
    digest = hashlib.sha256(f"{version('typst')} {version('matplotlib')}".encode())
    for package in ("analysis", "plan", "reporting", "spec", "tables"):
        for file in sorted(resources.files(f"hypotest.{package}").iterdir(), key=lambda file: file.name):
            if file.name.endswith((".py", ".typ")):
                digest.update(file.read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()
