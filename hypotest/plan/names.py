"""Names of families and their members: `blend[0.5]` is the member of `blend` with the label `0.5`."""

import re
from collections.abc import Iterable
from functools import cached_property

from hypotest.spec.wording import family_of

PLAIN = re.compile(r"[^\W\d]\w*")
"""A name that needs no backticks in a prediction."""


class Names(tuple[str, ...]):
    """Names in their order, among which one, or a family, is found without a search."""

    def __contains__(self, name: object) -> bool:
        return name in self._all

    @cached_property
    def _all(self) -> frozenset[str]:
        return frozenset(self)

    @cached_property
    def families(self) -> dict[str, dict[str, str]]:
        """Each family's members by label. A name that is no member stands for a family without any."""
        found: dict[str, dict[str, str]] = {}
        for name in self:
            own = found.setdefault(family := family_of(name), {})
            if name != family:
                own[name[len(family) + 1 : -1]] = name
        return found


def member(family: str, label: str) -> str:
    return f"{family}[{label}]"


def members(family: str, names: Iterable[str]) -> dict[str, str]:
    """The members of `family` among `names`, by label."""
    return (names if isinstance(names, Names) else Names(names)).families.get(family, {})


def written(name: str) -> str:
    """`name` as a prediction has to write it."""
    family = family_of(name)
    return name if PLAIN.fullmatch(family) else f"`{family}`{name[len(family) :]}"


def natural(name: str) -> list[tuple[float, str]]:
    """Sorts `layer[2]` before `layer[10]`."""
    return [
        (float(digits or "inf"), digits or text)
        for digits, text in re.findall(r"([0-9]+(?:\.[0-9]+)?)|([^0-9]+)", name)
    ]
