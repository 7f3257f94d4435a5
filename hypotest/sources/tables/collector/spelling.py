"""Matching a table's names to a plan's, but for case, spacing, emphasis and the spelling of a number."""

import re
from collections.abc import Collection, Hashable, Iterable

from hypotest.plan.names import member
from hypotest.plan.numbers import as_number
from hypotest.sources.tables.formats.sheets import Sheet, folded
from hypotest.spec.errors import InputError, suggest
from hypotest.spec.tables import Excluded, Table
from hypotest.spec.wording import family_of, listing

DECIMAL_COMMA = r"^([-+]?[0-9]+),([0-9]+(?:[eE][-+]?[0-9]+)?)$"
_MARKUP = re.compile(
    r"(\*{1,3}|_{1,2}|`)(?P<markdown>\S.*?)\1"
    r"|<(\w+)[^<>]*>(?P<html>.+)</\3>"
    r"|\[([\w #]+)\](?P<rich>.+)\[/[\w #]*\]"
    r"|\\(?:text|math)?(?:bf|it|tt|sc|sf|rm|emph|underline)\{(?P<latex>.+)\}"
)


def unmarked(name: str) -> str:
    """A name without a terminal's colours, and without the emphasis of Markdown, HTML, Rich or LaTeX around it."""
    name = re.sub(r"\x1b\[[0-9;]*m|^(?:&nbsp;)+|(?:&nbsp;)+$", "", name)
    while match := _MARKUP.fullmatch(name):
        name = match[str(match.lastgroup)].strip()
    return name


def text_key(text: str) -> str:
    """A key that `Finished`, `finished.` and `**finished**` share."""
    return re.sub(r"(?<=[^\W\d])\.$", "", folded(unmarked(text)))


def value_key(text: str) -> Hashable:
    """The `text_key`, or a key that `0.10`, `0,1` and `1e-1` share."""
    return as_number(re.sub(DECIMAL_COMMA, r"\1.\2", text_key(text)))


def picked(sheet: Sheet, table: Table, name: str, found: Iterable[str]) -> list[str]:
    """Those of the values `found` under a name of `where` that it keeps. There must be one."""
    key, entry = text_key if name in (table.text or ()) else value_key, table.where[name]
    is_excluding = isinstance(entry, Excluded)
    listed = entry.not_ if isinstance(entry, Excluded) else entry
    seen, keys = sorted(found), set(map(key, listed))
    if kept := [text for text in seen if (key(text) in keys) != is_excluding]:
        return kept
    remedy = suggest(listing(listed), seen, "The values in that column are")
    wanted = f"anything but {listing(listed)}" if is_excluding else listing(listed)
    raise InputError(f'no row of {sheet.path} is left with {wanted} under "{name}".', remedy)


def name_key(name: str) -> tuple[str, Hashable]:
    """The keys of a name's family and of its label."""
    family = family_of(name)
    label = name[len(family) + 1 : -1]
    return folded(family), None if family == name else tuple(map(value_key, label.split(",")))


def respelled(found: Iterable[str], written: Collection[str]) -> dict[str, str]:
    """For each name `found` in a table, the spelling that it goes by: the plan's, if `written` has one.

    Names that the plan itself tells apart stay apart. Labels get one spelling over all families, so that they pair.
    """
    plain = {name: name if name in written else _unmarked_name(name) for name in found}
    ordered = sorted(written)
    names: dict[Hashable, str] = {}
    families: dict[str, str] = {}
    labels: dict[Hashable, str] = {}
    for name in (*ordered, *sorted(plain.values())):
        family, label = name_key(name)
        families.setdefault(family, family_of(name))
        labels.setdefault(label, name[len(family_of(name)) + 1 : -1])
        if name in written:
            names.setdefault((family, label), name)
    exact = set(map(family_of, written))

    def spelling(name: str) -> str:
        family, label = key = name_key(name)
        if name in written:
            return name
        own = family_of(name) if family_of(name) in exact else families[family]
        if key in names and family_of(names[key]) == own:
            return names[key]
        return own if label is None else member(own, labels[label])

    return {name: spelling(plain[name]) for name in sorted(plain)}


def _unmarked_name(name: str) -> str:
    """Emphasis may stand around a whole name, or around the family's part of it."""
    name = unmarked(name)
    return unmarked(family_of(name)) + name[len(family_of(name)) :]
