"""Which characters can be drawn: by the fonts that every installation has, and by this machine's."""

import json
import unicodedata
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import matplotlib
import typst
from matplotlib.ft2font import FT2Font

FONTS = Path(matplotlib.get_data_path()) / "fonts" / "ttf"

_EAST_ASIAN = ("CJK", "HANGUL", "HIRAGANA", "KATAKANA", "IDEOGRAPHIC", "FULLWIDTH", "HALFWIDTH", "BOPOMOFO")
_CJK = "Noto Sans CJK (on Debian and Ubuntu, fonts-noto-cjk)"


def beyond_bundled(text: str) -> list[str]:
    """The visible characters that need a font of the machine's, so that pages vary with it."""
    drawn = FT2Font(str(FONTS / "DejaVuSans.ttf")).get_charmap()
    visible = (c for c in dict.fromkeys(text) if unicodedata.category(c)[0] not in "CZ")
    return [c for c in visible if ord(c) not in drawn and "VARIATION" not in unicodedata.name(c, "")]


def font_warnings(blocks: object) -> list[str]:
    """A warning for each font that these blocks need and this machine lacks."""
    needs = defaultdict(list)
    foreign = beyond_bundled(json.dumps(blocks, ensure_ascii=False))
    for character in _undrawn(foreign) if foreign else ():
        needs[_font_for(character)].append(character)
    return [
        f"No font on this machine draws {''.join(characters[:12])}{'…' if characters[12:] else ''}, so the PDF "
        f"has boxes there. Install {font}, then write it again."
        for font, characters in needs.items()
    ]


def _font_for(character: str) -> str:
    script = unicodedata.name(character, "unnamed").split()[0]
    if script.startswith(_EAST_ASIAN) or "\u3000" <= character <= "\u33ff":
        return _CJK
    if unicodedata.category(character)[0] in "LM":
        return f"a font for {script.capitalize()}, such as Noto Sans {script.capitalize()}"
    return "Noto Sans Symbols or Noto Color Emoji"


def _undrawn(characters: list[str]) -> list[str]:
    """The characters that no font which typst finds can draw. It draws those without a word, as boxes."""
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
