"""Names of families and their members: `blend[0.5]` is the member of `blend` with the label `0.5`."""

import re
from collections.abc import Iterable

PLAIN = re.compile(r"[^\W\d]\w*")
"""A name that needs no backticks in a prediction."""


def member(family: str, label: str) -> str:
    return f"{family}[{label}]"


def family_of(name: str) -> str:
    """The family of a member; any other name is returned as it is."""
    return (name.partition("[")[0] if name.endswith("]") else "") or name


def members(family: str, names: Iterable[str]) -> dict[str, str]:
    """The members of `family` among `names`, by label."""
    return {name[len(family) + 1 : -1]: name for name in names if name != family == family_of(name)}


def written(name: str) -> str:
    """`name` as a prediction has to write it."""
    family = family_of(name)
    return name if PLAIN.fullmatch(family) else f"`{family}`{name[len(family) :]}"
