"""Numbers as people spell them."""

import math
import re

_DECIMAL = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_NUMBER = re.compile(rf"([-+]?{_DECIMAL})(?:\s*/\s*({_DECIMAL}))?")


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
