"""Putting the sections in order and setting them with typst."""

import json
import tempfile
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any

import typst

from hypotest.plan.notes import label_note
from hypotest.reporting.blocks import Block, heading, page_break
from hypotest.reporting.controls import controls_section
from hypotest.reporting.dossier import Dossier
from hypotest.reporting.fonts import FONTS
from hypotest.reporting.hypotheses import hypothesis_section
from hypotest.reporting.methods import methods_section
from hypotest.reporting.record import history_section, limits_section, provenance_section
from hypotest.reporting.shown import show_section
from hypotest.reporting.summary import summary
from hypotest.spec.errors import RunError


def pages(dossier: Dossier) -> list[Block]:
    verdicts = dossier.verdicts
    sections = (
        hypothesis_section(result, claim, verdicts.analysis, label_note(claim.cells, dossier.design.catalog))
        for result, claim in zip(verdicts.hypotheses, dossier.design.claims, strict=True)
    )
    return [
        *summary(dossier),
        page_break(),
        heading("Hypotheses"),
        *(block for section in sections for block in section),
        *controls_section(verdicts),
        *show_section(dossier),
        *methods_section(dossier),
        *history_section(dossier.lock, dossier.version if dossier.run.kind == "run" else None),
        *limits_section(dossier),
        *provenance_section(dossier),
    ]


def render(title: str, blocks: list[Block], attachments: Mapping[str, bytes]) -> bytes:
    """The PDF, with the given files inside it."""
    document = {"title": title, "blocks": blocks, "attachments": list(attachments)}
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        template = resources.files(__package__).joinpath("verdict.typ").read_bytes()
        for name, content in {
            **attachments,
            "document.json": json.dumps(document).encode(),
            "main.typ": template,
        }.items():
            (root / name).write_bytes(content)
        try:
            pdf = typst.compile(root / "main.typ", root=root, font_paths=[FONTS])
        except typst.TypstError as error:
            raise RunError(f"The PDF could not be set: {error}. The trials are stored.") from error
    assert isinstance(pdf, bytes)
    return pdf


def figure_pdf(svg: bytes) -> bytes:
    """One figure, on a page of its own size."""
    source = b"""#set document(date: none)
    #set page(width: auto, height: auto, margin: 0pt, fill: none)
    #image(bytes(sys.inputs.svg), format: "svg")"""
    pdf = typst.compile(source, font_paths=list[Any]([FONTS]), sys_inputs={"svg": svg.decode()})
    assert isinstance(pdf, bytes)
    return pdf
