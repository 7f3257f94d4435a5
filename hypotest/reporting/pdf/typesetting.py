"""Typeset report blocks and figures as PDF with Typst, and find the characters that its fonts cannot draw.

Reports use the bundled font DejaVu Sans, which ships with matplotlib and so is the same everywhere. A character that
this font lacks is drawn with one of the machine's own fonts, if any has it. A page with such a character may therefore
look different when it is verified on another machine.
"""

import json
import tempfile
import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from importlib import resources
from pathlib import Path
from typing import Any

import matplotlib
import typst
from matplotlib.ft2font import FT2Font

from hypotest.reporting.blocks import ReportBlock
from hypotest.spec.errors import RunError
from hypotest.spec.notes import Note

BUNDLED_FONT_FOLDER = Path(matplotlib.get_data_path()) / "fonts" / "ttf"

_EAST_ASIAN_NAME_PREFIXES = (
    "CJK",
    "HANGUL",
    "HIRAGANA",
    "KATAKANA",
    "IDEOGRAPHIC",
    "FULLWIDTH",
    "HALFWIDTH",
    "BOPOMOFO",
)
_CJK_FONT = "Noto Sans CJK (on Debian and Ubuntu, fonts-noto-cjk)"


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
                f"The PDF could not be typeset: {error}. The trials have been saved.", code="typesetting_failed"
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


def find_unbundled_characters(text: str) -> list[str]:
    """Return the distinct visible characters in `text` that the bundled font lacks."""
    charmap = FT2Font(str(BUNDLED_FONT_FOLDER / "DejaVuSans.ttf")).get_charmap()
    # The Unicode categories C and Z are control characters and separators. Variation selectors are invisible too.
    visible = (character for character in dict.fromkeys(text) if unicodedata.category(character)[0] not in "CZ")
    return [
        character
        for character in visible
        if ord(character) not in charmap and "VARIATION" not in unicodedata.name(character, "")
    ]


def check_fonts(blocks: object) -> list[Note]:
    """Return a warning for each font that the JSON-serializable `blocks` need and this machine lacks."""
    missing_by_font = defaultdict(list)
    unbundled = find_unbundled_characters(json.dumps(blocks, ensure_ascii=False))
    if not unbundled:
        return []
    for character in _find_undrawable(unbundled):
        missing_by_font[_suggest_font(character)].append(character)
    return [
        Note(
            "missing_font",
            f"No font on this machine draws {''.join(characters[:12])}{'…' if len(characters) > 12 else ''}, "
            f"so the PDF shows boxes instead. Install {font}, then write the report again.",
        )
        for font, characters in missing_by_font.items()
    ]


def _suggest_font(character: str) -> str:
    script = unicodedata.name(character, "unnamed").split()[0]
    is_cjk_symbol = "\u3000" <= character <= "\u33ff"
    if script.startswith(_EAST_ASIAN_NAME_PREFIXES) or is_cjk_symbol:
        return _CJK_FONT
    if unicodedata.category(character)[0] in "LM":  # Letters and combining marks.
        return f"a font for {script.capitalize()}, such as Noto Sans {script.capitalize()}"
    return "Noto Sans Symbols or Noto Color Emoji"


def _find_undrawable(characters: list[str]) -> list[str]:
    """Return the characters that no font available to Typst can draw. Typst silently prints boxes for them."""
    # Skip the font called "Last Resort". It covers every character, but only with a placeholder symbol.
    files = {
        font.path
        for font in typst.Fonts().fonts()
        if font.path and "lastresort" not in font.family.lower().replace(" ", "")
    }
    for file in sorted(files):
        if not characters:
            break
        with suppress(OSError, RuntimeError):
            font = FT2Font(file)
            characters = [character for character in characters if not font.get_char_index(ord(character))]
    return characters
