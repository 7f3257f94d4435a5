"""Finding a name that a plan writes among those that there are."""

from collections.abc import Collection, Sequence

from hypotest.plan.names import members
from hypotest.plan.numbers import as_number
from hypotest.spec.errors import InputError, suggest
from hypotest.spec.wording import family_of, listing


def select(name: str, names: Collection[str]) -> dict[str | None, str]:
    """What `name` picks from `names`: itself, or its family's members by label. `blend[.50]` finds `blend[0.5]`."""
    if name in names:
        return {None: name}
    family = family_of(name)
    found = members(family, names)
    if family == name:
        return dict(found.items())
    wanted = [as_number(part.strip()) for part in name[len(family) + 1 : -1].split(",")]
    same = [full for label, full in found.items() if [as_number(p.strip()) for p in label.split(",")] == wanted]
    return {None: same[0]} if len(same) == 1 else {}


def unknown(name: str, noun: str, names: Sequence[str], owner: str) -> str:
    """The remedy for a name that `select` does not find."""
    siblings = list(members(family_of(name), names).values())
    if siblings:
        return suggest(name, siblings, "The members of that family are")
    return suggest(name, map(family_of, names), f"{owner} {noun}s are")


def select_one(given: str, noun: str, names: Sequence[str], opening: str, where: tuple[str, ...]) -> str:
    """The exact name of one of a plan's entries. `opening` starts the error if there is none, or a family."""
    found = select(given, names)
    if None in found:
        return found[None]
    remedy = unknown(given, noun, names, "The plan's")
    remedy = f"Name one member, or list them in a sweep: {listing(found.values(), 4)}." if found else remedy
    raise InputError(f'{opening} "{given}", which is {"a family" if found else f"not a {noun}"}.', remedy).at(*where)
