"""Build and look up the names of a plan's entries.

An entry with a `sweep` expands into several members, which together are a family. For example, `blend[0.5]` is the
member of the sweep `blend` that has the label `0.5`.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from hypotest.plan.numbers import parse_number_or_keep_text
from hypotest.spec.errors import InputError, suggest_choices
from hypotest.spec.formatting import format_list, strip_sweep_label

PLAIN_NAME = re.compile(r"[^\W\d]\w*")
"""Matches a name that a prediction can use without backticks."""


class TokenizedName(NamedTuple):
    """A name and the words and symbols that it consists of, such as `a-b` with the tokens "a", "-" and "b"."""

    name: str
    tokens: list[str]


class NameIndex(tuple[str, ...]):
    """A tuple of names with constant-time lookup of a name or of a sweep's members."""

    def __contains__(self, name: object) -> bool:
        return name in self._name_set

    @cached_property
    def _name_set(self) -> frozenset[str]:
        return frozenset(self)

    @cached_property
    def members_by_entry(self) -> dict[str, dict[str, str]]:
        """For each entry, the full names of its members by label, as in `{"blend": {"0.5": "blend[0.5]"}}`.

        An entry without a sweep maps to an empty dict.
        """
        members_by_entry: dict[str, dict[str, str]] = {}
        for name in self:
            sweep_name = strip_sweep_label(name)
            members_by_label = members_by_entry.setdefault(sweep_name, {})
            if name != sweep_name:
                members_by_label[get_member_label(name)] = name
        return members_by_entry

    @cached_property
    def backtick_names_by_longest_token(self) -> dict[str, list[TokenizedName]]:
        """The names, other than numbers, that a prediction must write in backticks, such as `top-1`.

        Indexing them by their longest token lets the parser quickly find such a name where the backticks are missing.
        """
        by_longest_token = defaultdict(list)
        for name in self.members_by_entry:
            is_number = not isinstance(parse_number_or_keep_text(name), str)
            if name.strip() and not PLAIN_NAME.fullmatch(name) and not is_number:
                tokens = re.findall(r"\w+|\S", name)
                by_longest_token[max(tokens, key=len)].append(TokenizedName(name, tokens))
        return dict(by_longest_token)


def member_name(sweep_name: str, label: str) -> str:
    """Return the full name of a sweep's member, such as `blend[0.5]`."""
    return f"{sweep_name}[{label}]"


def sweep_members(sweep_name: str, names: Iterable[str]) -> dict[str, str]:
    """Return the full names of the sweep's members among `names`, by label."""
    index = names if isinstance(names, NameIndex) else NameIndex(names)
    return index.members_by_entry.get(sweep_name, {})


def get_member_label(name: str) -> str:
    """Return the label in the full name of a sweep's member: `0.5` for `blend[0.5]`. It is empty for other names."""
    return name[len(strip_sweep_label(name)) + 1 : -1]


def quote_name(name: str) -> str:
    """Return `name` as a prediction must write it, which is in backticks unless it is a plain identifier."""
    sweep_name = strip_sweep_label(name)
    return name if PLAIN_NAME.fullmatch(sweep_name) else f"`{sweep_name}`{name[len(sweep_name) :]}"


def natural_sort_key(name: str) -> list[tuple[float, str]]:
    """Return a sort key that orders numbers by value, so that `layer[2]` comes before `layer[10]`."""
    # The name is split into numbers and other text. Text gets the value infinity, so that it sorts after any number.
    return [
        (float(digits or "inf"), digits or text)
        for digits, text in re.findall(r"([0-9]+(?:\.[0-9]+)?)|([^0-9]+)", name)
    ]


def lookup_name(name: str, names: Collection[str]) -> dict[str | None, str]:
    """Look up a name that the plan uses. Numeric labels match by value, so `blend[.50]` finds `blend[0.5]`.

    Args:
        name: The name of an entry, of a sweep, or of one of its members.
        names: The full names that exist.

    Returns:
        `{None: full_name}` for a single entry, the full names by label for a whole sweep, or an empty dict if
        nothing matches.
    """
    if name in names:
        return {None: name}
    sweep_name = strip_sweep_label(name)
    members_by_label = sweep_members(sweep_name, names)
    if sweep_name == name:
        return dict(members_by_label.items())
    swept_values = _parse_label(get_member_label(name))
    matches = [full_name for label, full_name in members_by_label.items() if _parse_label(label) == swept_values]
    return {None: matches[0]} if len(matches) == 1 else {}


def _parse_label(label: str) -> list[int | float | str]:
    """Split a member's label into the values of the swept keys."""
    return [parse_number_or_keep_text(part.strip()) for part in label.split(",")]


def suggest_known_names(name: str, noun: str, names: Sequence[str], possessive: str) -> str:
    """Return the remedy for a name that `lookup_name` did not find.

    `noun` is the type of entry, such as "model". `possessive` says whose entries they are. With "The plan's", for
    example, the remedy lists them after "The plan's models are".
    """
    siblings = list(sweep_members(strip_sweep_label(name), names).values())
    if siblings:
        return suggest_choices(name, siblings, "The members of that family are")
    return suggest_choices(name, map(strip_sweep_label, names), f"{possessive} {noun}s are")


def lookup_single_name(name: str, noun: str, names: Sequence[str], message_start: str, where: tuple[str, ...]) -> str:
    """Look up a name that must refer to exactly one of the plan's entries.

    Args:
        name: The name as the plan writes it.
        noun: The type of entry, such as "model".
        names: The full names that exist.
        message_start: The start of the error message, which the name follows.
        where: The location of the name in the plan.

    Returns:
        The full name of the entry.

    Raises:
        InputError: If the name is unknown or refers to a whole sweep.
    """
    matches = lookup_name(name, names)
    is_single_entry = None in matches
    if is_single_entry:
        return matches[None]
    if matches:
        code = "family_not_allowed"
        description = "a family of several entries"
        remedy = f"Name one of its members ({format_list(matches.values(), 4)}), or use a sweep to go through several."
    else:
        code = f"unknown_{noun}"
        description = f"not a {noun}"
        remedy = suggest_known_names(name, noun, names, "The plan's")
    raise InputError(f'{message_start} "{name}", which is {description}.', remedy, code=code).at(*where)
