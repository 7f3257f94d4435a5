"""Parse numbers and seeds from text, in the many ways that programs and spreadsheets write them.

The value of `1,234` depends on whether the decimal mark is a point or a comma. `parse_number` returns both
interpretations, and the caller decides between them.
"""

import math
import re
import unicodedata
from collections.abc import Iterable
from typing import Literal, NamedTuple

DecimalMark = Literal["point", "comma"]

# Texts are converted to lower case before they are compared with these. The last marker therefore matches the \N that
# databases such as MySQL write for NULL. It is not a line break.
_MISSING_MARKERS = frozenset(
    {"", "-", "--", "—", ".", "?", "na", "n/a", "n.a.", "<na>", "null", "none", "missing", "\\n"}
)
_NOT_FINITE = re.compile(r"[-+]?(nan|inf|infinity|∞)")
SPREADSHEET_ERROR = (
    r"(?i)^(#(div/0|num|value|ref|null|spill|calc|error|zahl|wert|bezug)!|#name\?|#n/a|#nv|err:[0-9]{3})$"
)
"""Matches what Excel, LibreOffice or Google Sheets shows for a formula that failed, such as `#DIV/0!`.

`#ZAHL!`, `#WERT!`, `#BEZUG!` and `#NV` come from the German version of Excel.
"""
_AVERAGE_WORDS = r"(grand |sub)?total|all|overall|((macro|micro|weighted)[ _-]?)?(mean|average|avg)|median"
_DISPERSION_WORDS = r"std?(\.?[ _]?(dev|err))?|standard[ _](deviation|error)|sd|sem?|var(iance)?|(9[059] ?% ?)?ci"
_SUMMARY_LABEL = re.compile(
    rf"({_AVERAGE_WORDS})\.?( ?(±|\+/?-|\() ?({_DISPERSION_WORDS})\.?\)?)?|"
    rf"{_DISPERSION_WORDS}|sum|count|min(imum)?|max(imum)?|range|(25|50|75)%"
)
_NUMBER = re.compile(r"(?P<sign>[-+]?)(?P<digits>[0-9.,]*[0-9][.,]?)(?P<exponent>e[-+]?[0-9]+)?(?P<percent> ?%)?")
_SCALAR_REPR = re.compile(r"(?:tensor|array|(?:np|numpy)\.(?:float|int)[0-9]*)\(([^,()]+)(?:, *[a-z_]+=[^()]*)?\)")
"""Matches the way that Python prints a torch or NumPy scalar, such as `tensor(0.5)`."""
_THOUSANDS_TEMPLATE = r"[1-9][0-9]{{0,2}}(?:{0}[0-9]{{3}})+"
"""A format string for the pattern of an integer with thousands separators. Its argument is the separator."""

PLAIN_NUMBER = r"^-?[0-9]+([.,][0-9]+)?([eE][-+]?[0-9]+)?$"
"""Matches a number with at most one decimal mark, and no other text."""
AMBIGUOUS_NUMBER = r"^-?[1-9][0-9]{0,2}[.,][0-9]{3}([eE]|$)"
"""Matches a plain number whose point or comma could also be a thousands separator, such as `1,234`."""


class ParsedNumber(NamedTuple):
    """The possible values of a text.

    Attributes:
        with_decimal_point: The value if the decimal mark is a point, or None if the text is then invalid.
        with_decimal_comma: The value if the decimal mark is a comma, or None if the text is then invalid.
        has_percent_sign: Whether the text ends in a percent sign. The values are not divided by 100.
    """

    with_decimal_point: float | None
    with_decimal_comma: float | None
    has_percent_sign: bool = False


def is_missing_value(text: str) -> bool:
    """Return whether the text is empty, or is a marker for a missing value such as `n/a`."""
    return _normalise(text) in _MISSING_MARKERS


def is_missing_label(text: str) -> bool:
    """Return whether a seed or a name is missing. This includes NaN, which data frames write for a missing label."""
    return is_missing_value(text) or _normalise(text) == "nan"


def is_number(text: str) -> bool:
    """Return whether the text looks like a number in digits, with either decimal mark."""
    return bool(_NUMBER.fullmatch(_normalise(text)))


def is_spreadsheet_error(text: str) -> bool:
    """Return whether the text is the result of a formula that failed, such as `#DIV/0!` or `#N/A`."""
    return bool(re.match(SPREADSHEET_ERROR, _normalise(text)))


def has_thousands_separator(text: str) -> bool:
    """Return whether a number unambiguously has a thousands separator, as in `1,234.5` or `1.234.567`."""
    return bool(re.search(r"[0-9][.,][0-9]{3}[.,][0-9]", text))


def is_summary_label(text: str) -> bool:
    """Return whether the text labels a row of summary statistics, such as `mean`, `std` or `max`."""
    return bool(_SUMMARY_LABEL.fullmatch(_normalise(text).rstrip(".:")))


def is_average_label(text: str) -> bool:
    """Return whether the text labels the mean, median or total of other rows."""
    return bool(re.fullmatch(_AVERAGE_WORDS, _normalise(text).rstrip(".:")))


def parse_number(text: str) -> ParsedNumber:
    """Parse a text under both decimal marks. True and false become 1 and 0, and infinities and errors become NaN."""
    text = _normalise(text)
    text = {"true": "1", "false": "0"}.get(text, text)
    if scalar := _SCALAR_REPR.fullmatch(text):
        value = parse_number(scalar[1]).with_decimal_point  # Python always prints a decimal point.
        return ParsedNumber(value, value)
    if _NOT_FINITE.fullmatch(text) or is_spreadsheet_error(text):
        return ParsedNumber(math.nan, math.nan)
    # Spaces and apostrophes can only be thousands separators.
    text = re.sub(r"(?<=[0-9])[ '’](?=[0-9]{3}(?![0-9]))", "", text)
    match = _NUMBER.fullmatch(text)
    if not match:
        return ParsedNumber(None, None)

    def parse_with(decimal_mark: str, separator: str) -> float | None:
        whole, _, fraction = match["digits"].partition(decimal_mark)
        whole_pattern = rf"[0-9]*|{_THOUSANDS_TEMPLATE.format(re.escape(separator))}"
        if not re.fullmatch(whole_pattern, whole) or re.search("[.,]", fraction):
            return None
        return float(f"{match['sign']}{whole.replace(separator, '') or 0}.{fraction}{match['exponent'] or ''}")

    return ParsedNumber(
        with_decimal_point=parse_with(".", separator=","),
        with_decimal_comma=parse_with(",", separator="."),
        has_percent_sign=bool(match["percent"]),
    )


def infer_decimal_marks(numbers: Iterable[ParsedNumber]) -> set[DecimalMark]:
    """Return the decimal marks for which the numbers give evidence.

    A number gives evidence if it is valid with only one mark. `0,5` implies a comma, but `1,234` implies neither.
    """
    marks: set[DecimalMark] = set()
    for number in numbers:
        if (number.with_decimal_point is None) != (number.with_decimal_comma is None):
            marks.add("point" if number.with_decimal_comma is None else "comma")
    return marks


def parse_seeds(texts: Iterable[str]) -> dict[str, int]:
    """Map each text that is a valid seed to its integer.

    Valid forms include `42`, `42.0` and `1,024`. A prefix, as in `run-42`, is allowed if all seeds have the same
    prefix. If every text ends in `.000` or `,000`, those zeros are read as decimals, so `1.000` is 1 and not 1000.
    """
    seed_pattern = r"(?P<prefix>[^\W\d]+[ =#-]?)?(?P<digits>-?[0-9][0-9., '’]*)"
    match_or_none = {text: re.fullmatch(seed_pattern, _normalise(text)) for text in texts}
    matches = {text: match for text, match in match_or_none.items() if match}
    # A bare number counts as having the prefix "seed", so that `1` and `seed_2` may be mixed.
    prefixes = {(match["prefix"] or "seed").strip(" =#_-") for match in matches.values()}
    all_end_in_three_zero_decimals = all(re.fullmatch(r"[0-9]+[.,]000", match["digits"]) for match in matches.values())
    seeds = {}
    for text, match in matches.items():
        digits = match["digits"]
        if re.fullmatch(_THOUSANDS_TEMPLATE.format("[., '’]"), digits) and not all_end_in_three_zero_decimals:
            digits = re.sub(r"\D", "", digits)
        integer = re.fullmatch(r"(?P<whole>-?[0-9]{1,19})([.,]0*)?", digits)
        if integer and abs(int(integer["whole"])) < 2**63 and (len(prefixes) == 1 or not match["prefix"]):
            seeds[text] = int(integer["whole"])
    return seeds


def _normalise(text: str) -> str:
    """Normalise case, Unicode and minus signs, and remove the `'` or `="..."` that marks text in a spreadsheet.

    If the text contains a superscript digit or a fraction such as ½, the spreadsheet's quoting is removed, but nothing
    is normalised.
    """
    text = re.sub(r"""^(?:'|="(.*)"$)""", r"\1", text.strip())
    if re.search("[⁰¹²³⁴-⁹¼-¾]", text):
        return text  # Unicode normalisation would turn 10² into 102.
    return unicodedata.normalize("NFKC", text).lower().replace("−", "-").replace("–", "-")
