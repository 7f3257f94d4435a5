"""Every key of a plan, read from the classes that plans are checked against.

`hypotest list`, the JSON Schema and docs/reference.md all come from here.
"""

import dataclasses
import inspect
import typing
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Any, Literal

from hypotest.plan.formats import moved_defaults
from hypotest.plan.schema import KEYS, Byline, Control, Hypothesis, Show
from hypotest.spec import conditions, data, measures, models, unlearning
from hypotest.spec.analysis import Analysis
from hypotest.spec.applied import Applied
from hypotest.spec.commands import Command
from hypotest.spec.flaws import Acceptable
from hypotest.spec.measures.kind import Measure
from hypotest.spec.measures.own import OwnMeasure
from hypotest.spec.options import key_of, writable_fields
from hypotest.spec.splits import Selection
from hypotest.spec.tables import Column, Listed, Table
from hypotest.spec.unlearning.own import OwnMethod

LIMITS = {"ge": "at least", "gt": "above", "le": "at most", "lt": "below"}
_NOUNS = {int: "whole number", float: "number", str: "text", bool: "true or false", dict: "mapping"}
_ELSEWHERE: dict[type, str] = dict.fromkeys(unlearning.KINDS, "methods")
_ELSEWHERE[data.Data] = "data"


@dataclass(frozen=True)
class Key:
    name: str
    hint: Any
    default: Any
    """`dataclasses.MISSING` if it is required, and None if it may be left out."""
    meaning: str
    limits: Mapping[str, float] = dataclasses.field(default_factory=dict)

    @property
    def forms(self) -> tuple[Any, ...]:
        """The types that its value may have."""
        is_union = typing.get_origin(self.hint) in (UnionType, typing.Union)
        return tuple(form for form in (typing.get_args(self.hint) if is_union else [self.hint]) if form is not NoneType)

    @property
    def values(self) -> str:
        bounds = ", ".join(f"{LIMITS[kind]} {bound:g}" for kind, bound in self.limits.items())
        return " or ".join(dict.fromkeys(map(_in_words, self.forms))) + (f" ({bounds})" if bounds else "")

    @property
    def usual(self) -> str:
        """The key's default, as a plan would write it."""
        if self.default is dataclasses.MISSING:
            return "required"
        if isinstance(self.default, bool):
            return str(self.default).lower()
        return (
            ""
            if self.default in (None, ())
            else f"{self.default:.8g}"
            if isinstance(self.default, float)
            else str(self.default)
        )


@dataclass(frozen=True)
class Item:
    """An architecture, a kind of condition or the like. One without a name has the keys that a whole topic takes."""

    name: str
    meaning: str = ""
    keys: tuple[Key, ...] = ()


RESULTS = Key(
    "results",
    str | Table,
    None,
    'The file that a run writes, or a mapping with the keys of "table". Or give "architecture" and "checkpoint"',
)


def keys_of(kind: type) -> Iterator[Key]:
    hints = typing.get_type_hints(kind)
    for field in writable_fields(kind):
        limits = {name: bound for name, bound in field.metadata.items() if name in LIMITS}
        optional = field.default_factory is not dataclasses.MISSING or field.name in ("data", "seeds")
        default = None if optional else moved_defaults(kind).get(field.name, field.default)
        yield Key(key_of(field.name), hints[field.name], default, field.metadata.get("description", ""), limits)


def summary(kind: type) -> str:
    return " ".join((inspect.getdoc(kind) or "").partition("\n\n")[0].split())


def condition_kinds() -> dict[str, type]:
    """Each kind of condition, under the name of its file. A user's function beside a built-in kind is marked."""
    found: dict[str, type] = {}
    for kind in conditions.KINDS:
        name = kind.__module__.rpartition(".")[2]
        found[f"{name}: file.py:function" if name in found else name] = kind
    return found


def top_level() -> tuple[Key, ...]:
    hints = {
        "format": Literal[1],
        "title": str,
        "known": str,
        "data": data.Data,
        "table": str | Table,
        "seeds": int | tuple[int, ...],
        "inputs": tuple[str, ...],
        "accept": tuple[Acceptable, ...],
    }
    required = {"format", "hypotheses"}
    own = (Key(k, hints.get(k, dict), dataclasses.MISSING if k in required else None, text) for k, text in KEYS.items())
    return *own, *keys_of(Byline)


def topics() -> dict[str, tuple[Item, ...]]:
    scored = Item("", "", _rows(Measure, ["measure"]))
    shared = Item("", "", _rows(OwnMethod, ["method", "options"]))
    own = "file.py:function"
    return {
        "plan": (Item("", "", top_level()),),
        "data": (Item("", "", _rows(data.Data)), *(Item(*pair) for pair in data.BUILT_IN.items())),
        "splits": (Item("", "", _rows(Selection)),),
        "models": (
            Item("", "", _rows(models.Model, ["command", "apply"])),
            Item("apply", summary(Applied), _rows(Applied)),
            Item("command", summary(Command), (*_rows(Command), RESULTS)),
        ),
        "architectures": tuple(Item(*pair) for pair in models.ARCHITECTURES.items()),
        "methods": (
            shared,
            *(_item(name, kind, "method", shared) for name, kind in unlearning.METHODS.items()),
            _item(own, OwnMethod, "method", shared),
        ),
        "conditions": tuple(Item(name, summary(kind), _rows(kind)) for name, kind in condition_kinds().items()),
        "measures": (
            scored,
            *(_item(name, type(m), "measure", scored, m.meanings.get(name)) for name, m in measures.BUILT_IN.items()),
            _item(own, OwnMeasure, "measure", scored),
        ),
        "hypotheses": (Item("", "", _rows(Hypothesis)),),
        "controls": (Item("", "", _rows(Control)),),
        "show": (Item("", "", _rows(Show)),),
        "analysis": (Item("", "", _rows(Analysis)),),
        "table": (
            Item("", "", _rows(Table)),
            Item("models", summary(Listed), _rows(Listed)),
            Item("measures", summary(Column), _rows(Column)),
        ),
    }


def _item(name: str, kind: type, naming_key: str, shared: Item, meaning: str | None = None) -> Item:
    return Item(name, meaning or summary(kind), tuple(k for k in _rows(kind, [naming_key]) if k not in shared.keys))


def _rows(kind: type, but: Collection[str] = ()) -> tuple[Key, ...]:
    """The keys of a class, each followed by those inside it: `train`, `train.epochs`."""
    found = []
    for key in keys_of(kind):
        if key.name not in but:
            inner = (
                form
                for form in key.forms
                if isinstance(form, type) and dataclasses.is_dataclass(form) and form not in _ELSEWHERE
            )
            found += [
                key,
                *(dataclasses.replace(k, name=f"{key.name}.{k.name}") for form in inner for k in _rows(form)),
            ]
    return tuple(found)


def _in_words(form: Any) -> str:
    if typing.get_origin(form) is Literal:
        return ", ".join(map(str, typing.get_args(form)))
    if typing.get_origin(form) is tuple:
        return "list of " + {int: "whole numbers", float: "numbers", str: "texts"}.get(
            typing.get_args(form)[0], "values"
        )
    if form in _ELSEWHERE:
        return f'see "{_ELSEWHERE[form]}"'
    return _NOUNS.get(form, "mapping")
