"""Models that are derived from others: `from:` and `unlearn:`."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

from hypotest.plan.lookup import select, unknown
from hypotest.plan.names import family_of
from hypotest.plan.source import KEY
from hypotest.plan.validation import mapping, shown, validate
from hypotest.spec.errors import InputError, blame, listing, suggest
from hypotest.spec.models import Model
from hypotest.spec.unlearning import METHODS, OwnMethod, Unlearn


class Derived(NamedTuple):
    """A model's entry, until its base is known."""

    base: str
    unlearn: Unlearn
    seeds: tuple[int, ...] | None


def read_derived(entry: dict[str, Any], seeds: tuple[int, ...] | None, owner: str) -> Derived:
    for key in {"from", "unlearn"} - entry.keys():
        remedy = "Define the base as a model of its own, then write {from: base, unlearn: {method: ...}}."
        raise InputError(f'{owner} lacks "{key}".', remedy, where=())
    for key in sorted(entry.keys() - {"from", "unlearn", "seeds"}):
        remedy = 'Remove it. It has its base\'s network and data, and takes only "from", "unlearn" and "seeds".'
        raise InputError(f'{owner} is derived from another, so it has no "{key}".', remedy, where=(key, KEY))
    if not isinstance(entry["from"], str):
        problem = f'"from" of {owner} must be the name of a model, but is {shown(entry["from"])}.'
        raise InputError(problem, "For several, write sweep: {from: [one, other]}.", where=("from",))
    with blame("unlearn"):
        return Derived(entry["from"], _method(entry["unlearn"], f'"unlearn" of {owner}'), seeds)


def with_bases(entries: Mapping[str, Model | Derived]) -> dict[str, Model]:
    """A derived model gets all options of its base, so that `train` or `checkpoint` tells where it began."""

    def resolved(name: str, within: tuple[str, ...]) -> Model:
        entry, where = entries[name], ("models", family_of(name))
        if isinstance(entry, Model):
            return entry
        found = select(entry.base, list(entries))
        if None not in found:
            remedy = unknown(entry.base, "model", list(entries), "The plan's")
            remedy = (
                f"Name one member, or write sweep: {{from: [...]}}: {listing(found.values(), 4)}." if found else remedy
            )
            problem = (
                f'model "{name}" is derived from "{entry.base}", which is {"a family" if found else "not a model"}.'
            )
            raise InputError(problem, remedy).at(*where, "from")
        if found[None] in (*within, name):
            raise InputError(f'model "{name}" is derived from itself.', "Start from another model.").at(*where, "from")
        base = resolved(found[None], (*within, name))
        seeds = entry.seeds or base.seeds
        if not base.shares_weights and (others := sorted(set(seeds) - set(base.seeds))):
            problem = f'model "{name}" has the seeds {listing(others, 6)}, for which its base has no network.'
            raise InputError(problem, 'Give it only seeds of its base, or leave "seeds" out.').at(*where, "seeds")
        return dataclasses.replace(base, from_=found[None], unlearn=entry.unlearn, seeds=seeds)

    return {name: resolved(name, ()) for name in entries}


def _method(given: Any, owner: str) -> Unlearn:
    name = mapping(given, None, owner).get("method")
    if isinstance(name, str) and (name in METHODS or ".py" in name):
        return validate(METHODS.get(name, OwnMethod), given, owner)
    remedy = suggest(name, METHODS, "The methods are") + " One of your own is named file.py:function."
    if name is None:
        raise InputError(f'{owner} lacks "method".', remedy, where=())
    raise InputError(f'"method" of {owner} must be one of its choices, but is "{name}".', remedy, where=("method",))
