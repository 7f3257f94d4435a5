"""Match a table's names to a plan's names, ignoring case, spacing, markup and the way that numbers are written.

A name may have a family and a label: `net[0.1]` has the family `net` and the label `0.1`.
"""

import re
from collections.abc import Collection, Hashable, Iterable

from hypotest.plan.names import get_member_label, member_name
from hypotest.plan.numbers import parse_number_or_keep_text
from hypotest.sources.tables.formats.sheets import Sheet, normalize_text
from hypotest.spec.errors import InputError, suggest_choices
from hypotest.spec.formatting import format_list, strip_sweep_label
from hypotest.spec.tables import ExcludedValues, TableOptions

DECIMAL_COMMA = r"^([-+]?[0-9]+),([0-9]+(?:[eE][-+]?[0-9]+)?)$"
"""Matches a number with a decimal comma, and captures the parts before and after the comma."""
_MARKUP = re.compile(
    r"(\*{1,3}|_{1,2}|`)(?P<markdown>\S.*?)\1"
    r"|<(\w+)[^<>]*>(?P<html>.+)</\3>"
    r"|\[([\w #]+)\](?P<rich>.+)\[/[\w #]*\]"
    r"|\\(?:text|math)?(?:bf|it|tt|sc|sf|rm|emph|underline)\{(?P<latex>.+)\}"
)


def strip_markup(name: str) -> str:
    """Remove terminal colour codes from a name, and any Markdown, HTML, Rich or LaTeX emphasis around it."""
    name = re.sub(r"\x1b\[[0-9;]*m|^(?:&nbsp;)+|(?:&nbsp;)+$", "", name)
    while match := _MARKUP.fullmatch(name):
        name = match[str(match.lastgroup)].strip()  # The named group holds the text inside the markup.
    return name


def text_key(text: str) -> str:
    """Return a key for comparing text, which is equal for `Finished`, `finished.` and `**finished**`."""
    return re.sub(r"(?<=[^\W\d])\.$", "", normalize_text(strip_markup(text)))


def spelling_insensitive_key(text: str) -> Hashable:
    """Return a key like `text_key` that is also equal for equal numbers, such as `0.10`, `0,1` and `1e-1`."""
    return parse_number_or_keep_text(re.sub(DECIMAL_COMMA, r"\1.\2", text_key(text)))


def apply_where_filter(sheet: Sheet, table: TableOptions, column: str, values: Iterable[str]) -> list[str]:
    """Return the `values` that pass the table's `where` filter on `column`, or raise an error if none do."""
    # In a column that is compared as text, "1.10" does not match 1.1. By default, a column is compared as text if its
    # filter has a number in quotes.
    columns_compared_as_text = table.text or ()
    to_key = text_key if column in columns_compared_as_text else spelling_insensitive_key
    column_filter = table.where[column]
    is_excluding = isinstance(column_filter, ExcludedValues)
    filter_values = column_filter.not_ if isinstance(column_filter, ExcludedValues) else column_filter
    candidates = sorted(values)
    filter_keys = set(map(to_key, filter_values))
    passing = [text for text in candidates if (to_key(text) in filter_keys) != is_excluding]
    if passing:
        return passing
    remedy = suggest_choices(format_list(filter_values), candidates, "The values in that column are")
    description = f"anything but {format_list(filter_values)}" if is_excluding else format_list(filter_values)
    problem = f'"where" removes every row of {sheet.path}. No remaining row has {description} in the column "{column}".'
    raise InputError(problem, remedy, code="filter_leaves_no_rows")


def name_key(name: str) -> tuple[str, Hashable]:
    """Return comparison keys for a name's family and for its label. The second is None if the name has no label."""
    family = strip_sweep_label(name)
    if family == name:
        return normalize_text(family), None
    label_parts = get_member_label(name).split(",")  # A label may list several values, as in `net[0.1, adam]`.
    return normalize_text(family), tuple(map(spelling_insensitive_key, label_parts))


def canonical_spellings(table_names: Iterable[str], plan_names: Collection[str]) -> dict[str, str]:
    """Map each name in a table to one canonical spelling, which is the plan's spelling if the plan has the name.

    If the plan uses two similar names, such as `Net` and `net`, they stay distinct. A label gets the same spelling in
    every family, so that members such as `a[0.1]` and `b[0.10]` can be paired by label.
    """
    stripped = {name: name if name in plan_names else _strip_name_markup(name) for name in table_names}
    sorted_plan_names = sorted(plan_names)
    plan_name_by_key: dict[Hashable, str] = {}
    family_spellings: dict[str, str] = {}
    label_spellings: dict[Hashable, str] = {}
    for name in (*sorted_plan_names, *sorted(stripped.values())):
        family_key, label_key = name_key(name)
        family_spellings.setdefault(family_key, strip_sweep_label(name))
        label_spellings.setdefault(label_key, get_member_label(name))
        if name in plan_names:
            plan_name_by_key.setdefault((family_key, label_key), name)
    plan_families = set(map(strip_sweep_label, plan_names))

    def canonical(name: str) -> str:
        key = name_key(name)
        family_key, label_key = key
        if name in plan_names:
            return name
        family_spelling = (
            strip_sweep_label(name) if strip_sweep_label(name) in plan_families else family_spellings[family_key]
        )
        if key in plan_name_by_key and strip_sweep_label(plan_name_by_key[key]) == family_spelling:
            return plan_name_by_key[key]
        return family_spelling if label_key is None else member_name(family_spelling, label_spellings[label_key])

    return {name: canonical(stripped[name]) for name in sorted(stripped)}


def _strip_name_markup(name: str) -> str:
    """Remove markup from around a whole name, and from around its family part."""
    name = strip_markup(name)
    return strip_markup(strip_sweep_label(name)) + name[len(strip_sweep_label(name)) :]
