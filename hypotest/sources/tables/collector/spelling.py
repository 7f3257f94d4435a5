"""Match a table's names to a plan's names, ignoring case, spacing, markup and the way that numbers are written.

A name may have a family and a label: `net[0.1]` has the family `net` and the label `0.1`.
"""

import re
from collections.abc import Collection, Hashable, Iterable

from hypotest.plan.names import member
from hypotest.plan.numbers import as_number
from hypotest.sources.tables.formats.sheets import Sheet, folded
from hypotest.spec.errors import InputError, suggest
from hypotest.spec.tables import Excluded, Table
from hypotest.spec.wording import family_of, listing

DECIMAL_COMMA = r"^([-+]?[0-9]+),([0-9]+(?:[eE][-+]?[0-9]+)?)$"
"""Matches a number with a decimal comma, and captures the parts before and after the comma."""
_MARKUP = re.compile(
    r"(\*{1,3}|_{1,2}|`)(?P<markdown>\S.*?)\1"
    r"|<(\w+)[^<>]*>(?P<html>.+)</\3>"
    r"|\[([\w #]+)\](?P<rich>.+)\[/[\w #]*\]"
    r"|\\(?:text|math)?(?:bf|it|tt|sc|sf|rm|emph|underline)\{(?P<latex>.+)\}"
)


def unmarked(name: str) -> str:
    """Remove terminal colour codes from a name, and any Markdown, HTML, Rich or LaTeX emphasis around it."""
    name = re.sub(r"\x1b\[[0-9;]*m|^(?:&nbsp;)+|(?:&nbsp;)+$", "", name)
    while match := _MARKUP.fullmatch(name):
        name = match[str(match.lastgroup)].strip()
    return name


def text_key(text: str) -> str:
    """Return a key for comparing text, which is equal for `Finished`, `finished.` and `**finished**`."""
    return re.sub(r"(?<=[^\W\d])\.$", "", folded(unmarked(text)))


def value_key(text: str) -> Hashable:
    """Return a key like `text_key` that is also equal for equal numbers, such as `0.10`, `0,1` and `1e-1`."""
    return as_number(re.sub(DECIMAL_COMMA, r"\1.\2", text_key(text)))


def picked(sheet: Sheet, table: Table, name: str, values: Iterable[str]) -> list[str]:
    """Return the `values` that pass the table's `where` filter on the column `name`, or raise an error if none do."""
    key = text_key if name in (table.text or ()) else value_key
    rule = table.where[name]
    is_excluding = isinstance(rule, Excluded)
    listed = rule.not_ if isinstance(rule, Excluded) else rule
    candidates = sorted(values)
    listed_keys = set(map(key, listed))
    passing = [text for text in candidates if (key(text) in listed_keys) != is_excluding]
    if passing:
        return passing
    remedy = suggest(listing(listed), candidates, "The values in that column are")
    description = f"anything but {listing(listed)}" if is_excluding else listing(listed)
    raise InputError(f'no row of {sheet.path} is left with {description} under "{name}".', remedy)


def name_key(name: str) -> tuple[str, Hashable]:
    """Return comparison keys for a name's family and for its label. The second is None if the name has no label."""
    family = family_of(name)
    label = name[len(family) + 1 : -1]
    return folded(family), None if family == name else tuple(map(value_key, label.split(",")))


def respelled(table_names: Iterable[str], plan_names: Collection[str]) -> dict[str, str]:
    """Map each name in a table to one canonical spelling, which is the plan's spelling if the plan has the name.

    Names that the plan itself distinguishes stay distinct. A label gets the same spelling in every family, so that
    members of different families can be paired by label.
    """
    stripped = {name: name if name in plan_names else _strip_name_markup(name) for name in table_names}
    sorted_plan_names = sorted(plan_names)
    plan_name_by_key: dict[Hashable, str] = {}
    family_spellings: dict[str, str] = {}
    label_spellings: dict[Hashable, str] = {}
    for name in (*sorted_plan_names, *sorted(stripped.values())):
        family, label = name_key(name)
        family_spellings.setdefault(family, family_of(name))
        label_spellings.setdefault(label, name[len(family_of(name)) + 1 : -1])
        if name in plan_names:
            plan_name_by_key.setdefault((family, label), name)
    plan_families = set(map(family_of, plan_names))

    def canonical(name: str) -> str:
        key = name_key(name)
        family, label = key
        if name in plan_names:
            return name
        family_spelling = family_of(name) if family_of(name) in plan_families else family_spellings[family]
        if key in plan_name_by_key and family_of(plan_name_by_key[key]) == family_spelling:
            return plan_name_by_key[key]
        return family_spelling if label is None else member(family_spelling, label_spellings[label])

    return {name: canonical(stripped[name]) for name in sorted(stripped)}


def _strip_name_markup(name: str) -> str:
    """Remove markup from around a whole name, and from around its family part."""
    name = unmarked(name)
    return unmarked(family_of(name)) + name[len(family_of(name)) :]
