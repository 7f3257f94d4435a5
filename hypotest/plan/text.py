"""Text as people save it, and numbers as they spell them."""

import codecs
import math
import re

_DECIMAL = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_NUMBER = re.compile(rf"([-+]?{_DECIMAL})(?:\s*/\s*({_DECIMAL}))?")


def decode(content: bytes) -> str:
    """Text as editors and spreadsheets save it: UTF-8, -16 or -32, else Windows-1252, with any line ending."""
    if content.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        text = content.decode("utf-32", errors="replace")
    elif content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = content.decode("utf-16", errors="replace")
    elif b"\0" in content[:2]:
        text = content.decode("utf-16-be" if content[0] == 0 else "utf-16-le", errors="replace")
    else:
        try:
            text = content.decode("utf-8-sig")
        except UnicodeDecodeError:
            text = content.decode("cp1252", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


def as_number(text: str) -> int | float | str:
    """The finite number that `text` spells (`8/255` too, and whole numbers as int), or else `text` itself."""
    if (visible := text.strip("\u200b\u2060\ufeff")) != text:  # pasting leaves those
        return text if isinstance(number := as_number(visible), str) else number
    if re.fullmatch(r"[-+]?[0-9]{1,30}|0x[0-9a-fA-F]{1,16}|0o[0-7]{1,21}", text):
        return int(text, 0 if text[1:2] in ("x", "o") else 10)
    match = _NUMBER.fullmatch(text.replace("−", "-").replace("–", "-"))
    if not match or float(match[2] or 1) == 0:
        return text
    number = float(match[1]) / float(match[2] or 1)
    if not math.isfinite(number):
        return text
    return int(number) if number.is_integer() and abs(number) < 2**53 else number
