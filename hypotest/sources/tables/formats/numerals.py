"""Numbers and seeds from cells of text, in the ways that programs and spreadsheets write them."""

import math
import re
import unicodedata
from collections.abc import Iterable
from typing import Literal, NamedTuple

Mark = Literal["point", "comma"]

_ABSENT = frozenset(
    {"", "-", "--", "—", ".", "?", "na", "n/a", "n.a.", "#n/a", "<na>", "null", "none", "missing", "\\n"}
)
_NOT_FINITE = re.compile(r"[-+]?(nan|inf|infinity|∞)|#(div/0|num|value|ref|zahl|wert)!")
_LEVELS = r"(grand |sub)?total|all|overall|((macro|micro|weighted)[ _-]?)?(mean|average|avg)|median"
_SPREADS = r"std?(\.?[ _]?(dev|err))?|standard[ _](deviation|error)|sd|sem?|var(iance)?|(9[059] ?% ?)?ci"
_SUMMARIES = re.compile(
    rf"({_LEVELS})\.?( ?(±|\+/?-|\() ?({_SPREADS})\.?\)?)?|{_SPREADS}|sum|count|min(imum)?|max(imum)?|range|(25|50|75)%"
)
_NUMBER = re.compile(r"(?P<sign>[-+]?)(?P<digits>[0-9.,]*[0-9][.,]?)(?P<power>e[-+]?[0-9]+)?(?P<percent> ?%)?")
_WRAPPED = re.compile(r"(?:tensor|array|(?:np|numpy)\.(?:float|int)[0-9]*)\(([^,()]+)(?:, *[a-z_]+=[^()]*)?\)")
_GROUPED = r"[1-9][0-9]{{0,2}}(?:{0}[0-9]{{3}})+"

PLAIN = r"^-?[0-9]+([.,][0-9]+)?([eE][-+]?[0-9]+)?$"
"""A number with at most one mark, and nothing around it."""
TWO_WAYS = r"^-?[1-9][0-9]{0,2}[.,][0-9]{3}([eE]|$)"
"""A plain number whose mark may also set off thousands."""


class Reading(NamedTuple):
    """A cell's number if the decimal mark is a point, and if it is a comma. None where it is no number that way."""

    point: float | None
    comma: float | None
    percent: bool = False


def is_absent(text: str) -> bool:
    return _plain(text) in _ABSENT


def is_absent_key(text: str) -> bool:
    """Whether a seed or a name is left out. Data frames write NaN there."""
    return is_absent(text) or _plain(text) == "nan"


def is_number(text: str) -> bool:
    """Whether a cell is a number in digits, under either decimal mark."""
    return bool(_NUMBER.fullmatch(_plain(text)))


def shows_thousands(text: str) -> bool:
    """Whether a number beyond doubt sets off thousands with a point or a comma: `1,234.5`, `1.234.567`."""
    return bool(re.search(r"[0-9][.,][0-9]{3}[.,][0-9]", text))


def is_summary(text: str) -> bool:
    """Whether a cell labels a row that sums up other rows."""
    return bool(_SUMMARIES.fullmatch(_plain(text).rstrip(".:")))


def is_overall(text: str) -> bool:
    """Whether it labels the mean or the total of other rows."""
    return bool(re.fullmatch(_LEVELS, _plain(text).rstrip(".:")))


def read_number(text: str) -> Reading:
    text = _plain(text)
    text = {"true": "1", "false": "0"}.get(text, text)
    if wrapped := _WRAPPED.fullmatch(text):  # as Python prints a scalar of torch or NumPy
        return Reading(point := read_number(wrapped[1]).point, point)
    if _NOT_FINITE.fullmatch(text):
        return Reading(math.nan, math.nan)
    text = re.sub(r"(?<=[0-9])[ '’](?=[0-9]{3}(?![0-9]))", "", text)
    match = _NUMBER.fullmatch(text)
    if not match:
        return Reading(None, None)

    def under(mark: str, group: str) -> float | None:
        whole, _, fraction = match["digits"].partition(mark)
        if not re.fullmatch(rf"[0-9]*|{_GROUPED.format(re.escape(group))}", whole) or re.search("[.,]", fraction):
            return None
        return float(f"{match['sign']}{whole.replace(group, '') or 0}.{fraction}{match['power'] or ''}")

    return Reading(under(".", ","), under(",", "."), bool(match["percent"]))


def marks_shown(readings: Iterable[Reading]) -> set[Mark]:
    """The decimal marks that some of these numbers can only be read by."""
    return {"point" if r.comma is None else "comma" for r in readings if (r.point is None) != (r.comma is None)}


def read_seeds(texts: Iterable[str]) -> dict[str, int]:
    """The seed of each text that is one: `42`, `42.0`, `1,024`, or `run-42` if all share that word."""
    parts = {text: re.fullmatch(r"([^\W\d]+[ =#-]?)?(-?[0-9][0-9., '’]*)", _plain(text)) for text in texts}
    found = {text: match for text, match in parts.items() if match}
    words = {(match[1] or "seed").strip(" =#_-") for match in found.values()}
    padded = all(re.fullmatch(r"[0-9]+[.,]000", match[2]) for match in found.values())
    seeds = {}
    for text, match in found.items():
        digits = match[2]
        if re.fullmatch(_GROUPED.format("[., '’]"), digits) and not padded:
            digits = re.sub(r"\D", "", digits)
        whole = re.fullmatch(r"(-?[0-9]{1,19})([.,]0*)?", digits)
        if whole and abs(int(whole[1])) < 2**63 and (len(words) == 1 or not match[1]):
            seeds[text] = int(whole[1])
    return seeds


def _plain(text: str) -> str:
    """The text without the marks that spreadsheets put around a number to keep it as text."""
    text = re.sub(r"""^(?:'|="(.*)"$)""", r"\1", text.strip())
    if re.search("[⁰¹²³⁴-⁹¼-¾]", text):
        return text  # normalising would turn 10² into 102
    return unicodedata.normalize("NFKC", text).lower().replace("−", "-").replace("–", "-")
