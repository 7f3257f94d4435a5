"""Models that are derived from others: `from:`, with `unlearn:`, `apply:` or `epoch:`."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

from hypotest.plan.formats import moved_defaults
from hypotest.plan.lookup import select_one
from hypotest.plan.reading.file import KEY
from hypotest.plan.reading.validation import mapping, shown, validate
from hypotest.spec.applied import Applied
from hypotest.spec.errors import InputError, blame, suggest
from hypotest.spec.models import Model
from hypotest.spec.options import Options, option
from hypotest.spec.unlearning import METHODS
from hypotest.spec.unlearning.kind import Method
from hypotest.spec.unlearning.own import OwnMethod
from hypotest.spec.wording import family_of, listing


class Derived(NamedTuple):
    """A model's entry, until its base is known."""

    base: str
    unlearn: Method | None
    seeds: tuple[int, ...] | None
    epoch: int | None = None
    apply: Applied | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Snapshot(Options):
    epoch: int = option("The number of epochs after which the network is taken", ge=0)


def read_derived(entry: dict[str, Any], seeds: tuple[int, ...] | None, owner: str, format: int) -> Derived:
    way = next((key for key in ("unlearn", "apply", "epoch") if key in entry), "unlearn")
    own = ("apply", "options", "split") if way == "apply" else (way,)
    for key in sorted({"from", way} - entry.keys()):
        remedy = "Define the base as a model of its own, then write {from: base, unlearn: {method: ...}}"
        raise InputError(
            f'{owner} lacks "{key}".',
            remedy + ', {from: base, apply: "mine.py:prune"} or {from: base, epoch: 2}.',
            where=(),
        )
    for key in sorted(entry.keys() - {"from", *own, "seeds"}):
        remedy = 'Remove it. It has its base\'s network and data, and takes one of "unlearn", "apply" and "epoch".'
        raise InputError(f'{owner} is derived from another, so it has no "{key}".', remedy, where=(key, KEY))
    if not isinstance(entry["from"], str):
        problem = f'"from" of {owner} must be the name of a model, but is {shown(entry["from"])}.'
        raise InputError(problem, "For several, write sweep: {from: [one, other]}.", where=("from",))
    if way == "apply":
        applied = validate(Applied, {key: entry[key] for key in own if key in entry}, owner)
        return Derived(entry["from"], None, seeds, apply=applied)
    if way == "epoch":
        return Derived(entry["from"], None, seeds, validate(_Snapshot, {"epoch": entry["epoch"]}, owner).epoch)
    with blame("unlearn"):
        return Derived(entry["from"], _method(entry["unlearn"], f'"unlearn" of {owner}', format), seeds)


def with_bases(entries: Mapping[str, Model | Derived]) -> dict[str, Model]:
    """A derived model gets all options of its base, so that `train` or `checkpoint` tells where it began."""

    def resolved(name: str, within: tuple[str, ...]) -> Model:
        entry, where = entries[name], ("models", family_of(name))
        if isinstance(entry, Model):
            return entry
        source = select_one(entry.base, "model", list(entries), f'model "{name}" is derived from', (*where, "from"))
        if source in (*within, name):
            raise InputError(f'model "{name}" is derived from itself.', "Start from another model.").at(*where, "from")
        base = resolved(source, (*within, name))
        seeds = entry.seeds or base.seeds
        if not base.shares_weights and (others := sorted(set(seeds) - set(base.seeds))):
            problem = f'model "{name}" has the seeds {listing(others, 6)}, for which its base has no network.'
            raise InputError(problem, 'Give it only seeds of its base, or leave "seeds" out.').at(*where, "seeds")
        if entry.epoch is not None and (flaw := _no_snapshot(base, entry.epoch)):
            problem = f'model "{name}" is taken from epoch {entry.epoch} of "{source}", {flaw[0]}.'
            raise InputError(problem, flaw[1]).at(*where, "epoch")
        epoch = base.epoch if entry.epoch is None else entry.epoch
        return dataclasses.replace(
            base, from_=source, unlearn=entry.unlearn, apply=entry.apply, epoch=epoch, seeds=seeds
        )

    return {name: resolved(name, ()) for name in entries}


def _no_snapshot(base: Model, epoch: int) -> tuple[str, str] | None:
    if base.from_ or not base.train:
        return "which is not itself trained here", 'Name a model that has "train".'
    if epoch > base.train.epochs:
        return f"whose training ends with epoch {base.train.epochs}", f"Choose from 0 to {base.train.epochs}."
    return None


def _method(given: Any, owner: str, format: int) -> Method:
    name = mapping(given, None, owner).get("method")
    if isinstance(name, str) and (name in METHODS or ".py" in name):
        kind = METHODS.get(name, OwnMethod)
        return validate(kind, moved_defaults(kind, format) | given, owner)
    remedy = suggest(name, METHODS, "The methods are") + " One of your own is named file.py:function."
    if name is None:
        raise InputError(f'{owner} lacks "method".', remedy, where=())
    raise InputError(f'"method" of {owner} must be one of its choices, but is "{name}".', remedy, where=("method",))
