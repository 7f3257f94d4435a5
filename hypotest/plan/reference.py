"""Collect the documentation of every key of a plan from the options classes.

`hypotest list`, the JSON schema and docs/reference.md are all generated from this module, so they cannot drift from
what is validated. The first paragraph of a class's docstring becomes its description.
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
_TYPE_NAMES = {int: "whole number", float: "number", str: "text", bool: "true or false", dict: "mapping"}
_TOPIC_BY_CLASS: dict[type, str] = dict.fromkeys(unlearning.KINDS, "methods")
"""The classes that have a topic of their own. Keys of these types point to the topic and are not expanded."""
_TOPIC_BY_CLASS[data.Data] = "data"


@dataclass(frozen=True)
class Key:
    """The documentation of one YAML key.

    Attributes:
        name: The key. A nested key has a dotted name, such as `train.epochs`.
        hint: The type annotation of its field.
        default: The default value. It is `dataclasses.MISSING` for a required key, and None for an optional key with no
            default to show.
        description: What the key means.
        limits: The numeric bounds, under pydantic's names such as "ge".
    """

    name: str
    hint: Any
    default: Any
    meaning: str
    limits: Mapping[str, float] = dataclasses.field(default_factory=dict)

    @property
    def forms(self) -> tuple[Any, ...]:
        """The types that the value may have, apart from None."""
        is_union = typing.get_origin(self.hint) in (UnionType, typing.Union)
        alternatives = typing.get_args(self.hint) if is_union else (self.hint,)
        return tuple(alternative for alternative in alternatives if alternative is not NoneType)

    @property
    def values(self) -> str:
        """The allowed values in words, such as "whole number (at least 1)"."""
        bounds = ", ".join(f"{LIMITS[kind]} {bound:g}" for kind, bound in self.limits.items())
        return " or ".join(dict.fromkeys(map(_describe_type, self.forms))) + (f" ({bounds})" if bounds else "")

    @property
    def usual(self) -> str:
        """The default as a plan would write it. It is "required" for a required key, and empty if there is none."""
        if self.default is dataclasses.MISSING:
            return "required"
        if isinstance(self.default, bool):
            return str(self.default).lower()
        if self.default in (None, ()):
            return ""
        if isinstance(self.default, float):
            return f"{self.default:.8g}"
        return str(self.default)


@dataclass(frozen=True)
class Item:
    """One entry of a reference topic, such as an architecture or a kind of step, with its keys.

    An item with an empty name holds the keys that apply to the whole topic.
    """

    name: str
    meaning: str = ""
    keys: tuple[Key, ...] = ()


RESULTS = Key(
    "results",
    str | Table,
    None,
    'The file that a run writes, or a mapping with the keys of "table". Or give "architecture" and "checkpoint"',
)
"""The `results` key of a command. It is documented by hand because no options class has it as a field."""


def keys_of(kind: type) -> Iterator[Key]:
    """Yield the documentation of each key that a plan can set on the options class `kind`."""
    hints = typing.get_type_hints(kind)
    for field in writable_fields(kind):
        limits = {name: bound for name, bound in field.metadata.items() if name in LIMITS}
        # A model's `data` and `seeds` have no default in the class, but a plan may leave them to its top level.
        hides_default = field.default_factory is not dataclasses.MISSING or field.name in ("data", "seeds")
        default = None if hides_default else moved_defaults(kind).get(field.name, field.default)
        yield Key(key_of(field.name), hints[field.name], default, field.metadata.get("description", ""), limits)


def summary(kind: type) -> str:
    """Return the first paragraph of a class's docstring as a single line."""
    return " ".join((inspect.getdoc(kind) or "").partition("\n\n")[0].split())


def condition_kinds() -> dict[str, type]:
    """Return each kind of step under the name of its module.

    A module's second kind is its user-defined variant, and is listed as "NAME: file.py:function".
    """
    kinds_by_name: dict[str, type] = {}
    for kind in conditions.KINDS:
        name = kind.__module__.rpartition(".")[2]
        kinds_by_name[f"{name}: file.py:function" if name in kinds_by_name else name] = kind
    return kinds_by_name


def top_level() -> tuple[Key, ...]:
    """Return the documentation of the top-level keys of a plan."""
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
    docs = []
    for name, description in KEYS.items():
        default = dataclasses.MISSING if name in required else None
        docs.append(Key(name, hints.get(name, dict), default, description))
    return (*docs, *keys_of(Byline))


def topics() -> dict[str, tuple[Item, ...]]:
    """Return the whole reference, as the items of each topic that `hypotest list` can show."""
    shared_measure_keys = Item("", "", _flatten_options(Measure, ["measure"]))
    shared_method_keys = Item("", "", _flatten_options(OwnMethod, ["method", "options"]))
    custom_name = "file.py:function"
    return {
        "plan": (Item("", "", top_level()),),
        "data": (Item("", "", _flatten_options(data.Data)), *(Item(*pair) for pair in data.BUILT_IN.items())),
        "splits": (Item("", "", _flatten_options(Selection)),),
        "models": (
            Item("", "", _flatten_options(models.Model, ["command", "apply"])),
            Item("apply", summary(Applied), _flatten_options(Applied)),
            Item("command", summary(Command), (*_flatten_options(Command), RESULTS)),
        ),
        "architectures": tuple(Item(*pair) for pair in models.ARCHITECTURES.items()),
        "methods": (
            shared_method_keys,
            *(_describe_kind(name, kind, "method", shared_method_keys) for name, kind in unlearning.METHODS.items()),
            _describe_kind(custom_name, OwnMethod, "method", shared_method_keys),
        ),
        "conditions": tuple(
            Item(name, summary(kind), _flatten_options(kind)) for name, kind in condition_kinds().items()
        ),
        "measures": (
            shared_measure_keys,
            *(
                _describe_kind(name, type(measure), "measure", shared_measure_keys, measure.meanings.get(name))
                for name, measure in measures.BUILT_IN.items()
            ),
            _describe_kind(custom_name, OwnMeasure, "measure", shared_measure_keys),
        ),
        "hypotheses": (Item("", "", _flatten_options(Hypothesis)),),
        "controls": (Item("", "", _flatten_options(Control)),),
        "show": (Item("", "", _flatten_options(Show)),),
        "analysis": (Item("", "", _flatten_options(Analysis)),),
        "table": (
            Item("", "", _flatten_options(Table)),
            Item("models", summary(Listed), _flatten_options(Listed)),
            Item("measures", summary(Column), _flatten_options(Column)),
        ),
    }


def _describe_kind(name: str, kind: type, naming_key: str, shared: Item, description: str | None = None) -> Item:
    """Return the item for one kind, without the key that selects the kind and the keys listed in `shared`."""
    keys = tuple(key for key in _flatten_options(kind, [naming_key]) if key not in shared.keys)
    return Item(name, description or summary(kind), keys)


def _flatten_options(kind: type, exclude: Collection[str] = ()) -> tuple[Key, ...]:
    """Return the keys of a class, each followed by its nested keys, as in `train`, `train.epochs`."""
    keys = []
    for key in keys_of(kind):
        if key.name in exclude:
            continue
        keys.append(key)
        for hint in key.forms:
            if isinstance(hint, type) and dataclasses.is_dataclass(hint) and hint not in _TOPIC_BY_CLASS:
                for nested in _flatten_options(hint):
                    keys.append(dataclasses.replace(nested, name=f"{key.name}.{nested.name}"))
    return tuple(keys)


def _describe_type(hint: Any) -> str:
    if typing.get_origin(hint) is Literal:
        return ", ".join(map(str, typing.get_args(hint)))
    if typing.get_origin(hint) is tuple:
        plurals = {int: "whole numbers", float: "numbers", str: "texts"}
        return "list of " + plurals.get(typing.get_args(hint)[0], "values")
    if hint in _TOPIC_BY_CLASS:
        return f'see "{_TOPIC_BY_CLASS[hint]}"'
    return _TYPE_NAMES.get(hint, "mapping")
