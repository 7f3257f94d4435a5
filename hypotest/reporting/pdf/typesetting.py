"""Typeset report blocks and figures as PDF, using Typst."""

import json
import tempfile
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any

import typst

from hypotest.reporting.blocks import ReportBlock
from hypotest.reporting.pdf.fonts import BUNDLED_FONT_FOLDER
from hypotest.spec.errors import RunError


def render_pdf(title: str, blocks: list[ReportBlock], attachments: Mapping[str, bytes]) -> bytes:
    """Typeset report blocks with the template `verdict.typ`.

    Args:
        title: The document's title.
        blocks: The contents of the pages.
        attachments: The files to embed in the PDF, by name.

    Returns:
        The bytes of the PDF.

    Raises:
        RunError: If Typst fails.
    """
    document = {"title": title, "blocks": blocks, "attachments": list(attachments)}
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        template = resources.files(__package__).joinpath("verdict.typ").read_bytes()
        files = {**attachments, "document.json": json.dumps(document).encode(), "main.typ": template}
        for name, content in files.items():
            (root / name).write_bytes(content)
        try:
            pdf = typst.compile(root / "main.typ", root=root, font_paths=[BUNDLED_FONT_FOLDER])
        except typst.TypstError as error:
            raise RunError(
                f"The PDF could not be set: {error}. The trials are stored.", code="typesetting_failed"
            ) from error
    assert isinstance(pdf, bytes)
    return pdf


def svg_to_pdf(svg: bytes) -> bytes:
    """Convert an SVG figure to a one-page PDF of the same size."""
    source = b"""#set document(date: none)
    #set page(width: auto, height: auto, margin: 0pt, fill: none)
    #image(bytes(sys.inputs.svg), format: "svg")"""
    pdf = typst.compile(source, font_paths=list[Any]([BUNDLED_FONT_FOLDER]), sys_inputs={"svg": svg.decode()})
    assert isinstance(pdf, bytes)
    return pdf
