"""Find characters that the bundled font, or every font on this machine, cannot draw.

Reports use DejaVu Sans, which ships with matplotlib and so is the same everywhere. Other characters depend on the
machine's fonts, so pages that contain them may look different when they are verified elsewhere.
"""

import json
import unicodedata
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import matplotlib
import typst
from matplotlib.ft2font import FT2Font

from hypotest.spec.notes import Note

BUNDLED_FONT_FOLDER = Path(matplotlib.get_data_path()) / "fonts" / "ttf"

_EAST_ASIAN = ("CJK", "HANGUL", "HIRAGANA", "KATAKANA", "IDEOGRAPHIC", "FULLWIDTH", "HALFWIDTH", "BOPOMOFO")
_CJK_FONT = "Noto Sans CJK (on Debian and Ubuntu, fonts-noto-cjk)"


def find_unbundled_characters(text: str) -> list[str]:
    """Return the distinct visible characters in `text` that the bundled font lacks."""
    charmap = FT2Font(str(BUNDLED_FONT_FOLDER / "DejaVuSans.ttf")).get_charmap()
    # The Unicode categories C and Z are control characters and separators.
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
            "so the PDF "
            f"has boxes there. Install {font}, then write it again.",
        )
        for font, characters in missing_by_font.items()
    ]


def _suggest_font(character: str) -> str:
    script = unicodedata.name(character, "unnamed").split()[0]
    if script.startswith(_EAST_ASIAN) or "\u3000" <= character <= "\u33ff":  # CJK punctuation and symbols.
        return _CJK_FONT
    if unicodedata.category(character)[0] in "LM":  # Letters and combining marks.
        return f"a font for {script.capitalize()}, such as Noto Sans {script.capitalize()}"
    return "Noto Sans Symbols or Noto Color Emoji"


def _find_undrawable(characters: list[str]) -> list[str]:
    """Return the characters that no font available to Typst can draw. Typst silently prints boxes for them."""
    # A Last Resort font has only a placeholder for every character.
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
