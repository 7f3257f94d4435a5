"""Parse numbers in the forms in which people type or paste them."""

import math
import re

_DECIMAL = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_NUMBER = re.compile(rf"([-+]?{_DECIMAL})(?:\s*/\s*({_DECIMAL}))?")


def parse_number_or_keep_text(text: str) -> int | float | str:
    """Return the finite number that `text` represents, or `text` itself if it does not represent one.

    Fractions such as `8/255`, hexadecimal and octal integers, and typographic minus signs are understood. A whole
    number is returned as an int.
    """
    visible = text.strip("\u200b\u2060\ufeff")  # Pasted text can carry these zero-width characters.
    if visible != text:
        parsed = parse_number_or_keep_text(visible)
        return text if isinstance(parsed, str) else parsed
    if re.fullmatch(r"[-+]?[0-9]{1,30}|0x[0-9a-fA-F]{1,16}|0o[0-7]{1,21}", text):
        has_base_prefix = text[1:2] in ("x", "o")
        return int(text, base=0 if has_base_prefix else 10)  # Base 0 reads the base from the prefix.
    match = _NUMBER.fullmatch(text.replace("−", "-").replace("–", "-"))
    if not match:
        return text
    numerator_text, denominator_text = match.groups()
    denominator = float(denominator_text or 1)
    if denominator == 0:
        return text
    number = float(numerator_text) / denominator
    if not math.isfinite(number):
        return text
    return int(number) if number.is_integer() and abs(number) < 2**53 else number
