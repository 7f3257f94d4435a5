"""Collect the documentation of every key of a plan from the options classes.

`hypotest list`, the JSON schema and docs/reference/plan-keys.md are all generated from this module, so they cannot
drift from what is validated. The first paragraph of a class's docstring becomes its description.
"""

import dataclasses
import inspect
import typing
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Any, Literal

from hypotest.plan.schema import TOP_LEVEL_KEYS, Byline, Control, Hypothesis, ShowEntry
from hypotest.spec import conditions, data, measures, models, unlearning
from hypotest.spec.analysis import AnalysisOptions
from hypotest.spec.commands import CommandOptions
from hypotest.spec.custom_derivation import CustomDerivation
from hypotest.spec.flaws import AcceptableFlaw
from hypotest.spec.measures.base import Measure
from hypotest.spec.measures.custom import CustomMeasure
from hypotest.spec.options import to_yaml_key, writable_fields
from hypotest.spec.splits import SplitSelection
from hypotest.spec.tables import ListedModel, TableMeasure, TableOptions
from hypotest.spec.unlearning.custom import CustomMethod

LIMIT_PHRASES = {"ge": "at least", "gt": "above", "le": "at most", "lt": "below"}
_TYPE_NAMES = {int: "whole number", float: "number", str: "text", bool: "true or false", dict: "mapping"}
_TOPIC_BY_CLASS: dict[type, str] = dict.fromkeys(unlearning.METHOD_KINDS, "methods")
"""The options classes that `hypotest list` documents under a topic of their own, with the name of that topic.

A key whose value is of such a class refers the reader to the topic, instead of listing its nested keys.
"""
_TOPIC_BY_CLASS[data.DataOptions] = "data"


@dataclass(frozen=True)
class OptionDoc:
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
    description: str
    limits: Mapping[str, float] = dataclasses.field(default_factory=dict)

    @property
    def allowed_types(self) -> tuple[Any, ...]:
        """The types that the value may have, apart from None."""
        is_union = typing.get_origin(self.hint) in (UnionType, typing.Union)
        alternatives = typing.get_args(self.hint) if is_union else (self.hint,)
        return tuple(alternative for alternative in alternatives if alternative is not NoneType)

    @property
    def values_text(self) -> str:
        """The allowed values in words, such as "whole number (at least 1)"."""
        bounds = ", ".join(f"{LIMIT_PHRASES[limit]} {bound:g}" for limit, bound in self.limits.items())
        return " or ".join(dict.fromkeys(map(_describe_type, self.allowed_types))) + (f" ({bounds})" if bounds else "")

    @property
    def default_text(self) -> str:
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
class ReferenceItem:
    """One entry of a reference topic, such as an architecture or a kind of step, with its keys.

    An item with an empty name holds the keys that apply to the whole topic.
    """

    name: str
    description: str = ""
    keys: tuple[OptionDoc, ...] = ()


RESULTS_OPTION = OptionDoc(
    name="results",
    hint=str | TableOptions,
    default=None,
    description=(
        'The file of results that each run writes, or a mapping with the same keys as "table". To let hypotest '
        'measure the networks instead, give "architecture" and "checkpoint"'
    ),
)
"""The `results` key of a command. It is documented by hand because no options class has it as a field."""


def describe_options(options_class: type) -> Iterator[OptionDoc]:
    """Yield the documentation of each key that a plan can set on an options class."""
    hints = typing.get_type_hints(options_class)
    for field in writable_fields(options_class):  # These are all fields except the internal ones.
        limits = {name: bound for name, bound in field.metadata.items() if name in LIMIT_PHRASES}
        # A model's `data` and `seeds` are required by its class. They are documented as optional, because a plan may
        # set them once for all models.
        hides_default = field.default_factory is not dataclasses.MISSING or field.name in ("data", "seeds")
        default = None if hides_default else field.default
        yield OptionDoc(
            to_yaml_key(field.name), hints[field.name], default, field.metadata.get("description", ""), limits
        )


def docstring_summary(options_class: type) -> str:
    """Return the first paragraph of a class's docstring as a single line."""
    return " ".join((inspect.getdoc(options_class) or "").partition("\n\n")[0].split())


def step_kinds_by_name() -> dict[str, type]:
    """Return each kind of step, keyed by the name of the Python module that defines it.

    If a module defines two kinds, the second takes the user's own function, and is listed as "NAME: file.py:function".
    """
    kinds_by_name: dict[str, type] = {}
    for kind in conditions.STEP_KINDS:
        name = kind.__module__.rpartition(".")[2]
        kinds_by_name[f"{name}: file.py:function" if name in kinds_by_name else name] = kind
    return kinds_by_name


def describe_top_level_keys() -> tuple[OptionDoc, ...]:
    """Return the documentation of the top-level keys of a plan."""
    hints = {
        "format": Literal[1],
        "title": str,
        "known": str,
        "data": data.DataOptions,
        "table": str | TableOptions,
        "seeds": int | tuple[int, ...],
        "inputs": tuple[str, ...],
        "accept": tuple[AcceptableFlaw, ...],
    }
    required = {"format", "hypotheses"}
    docs = []
    for name, description in TOP_LEVEL_KEYS.items():
        default = dataclasses.MISSING if name in required else None
        docs.append(OptionDoc(name, hints.get(name, dict), default, description))
    return (*docs, *describe_options(Byline))


def build_reference_topics() -> dict[str, tuple[ReferenceItem, ...]]:
    """Return the whole reference, as the items of each topic that `hypotest list` can show."""
    shared_measure_keys = ReferenceItem(name="", keys=_flatten_options(Measure, exclude=["measure"]))
    # Apart from `method` and `options`, a user-defined method has only the keys that all unlearning methods have.
    shared_method_keys = ReferenceItem(name="", keys=_flatten_options(CustomMethod, exclude=["method", "options"]))
    custom_name = "file.py:function"
    return {
        "plan": (ReferenceItem(name="", keys=describe_top_level_keys()),),
        "data": (
            ReferenceItem(name="", keys=_flatten_options(data.DataOptions)),
            *(ReferenceItem(name, description) for name, description in data.BUILT_IN_DATASETS.items()),
        ),
        "splits": (ReferenceItem(name="", keys=_flatten_options(SplitSelection)),),
        "models": (
            ReferenceItem(name="", keys=_flatten_options(models.ModelOptions, exclude=["command", "apply"])),
            ReferenceItem("apply", docstring_summary(CustomDerivation), _flatten_options(CustomDerivation)),
            ReferenceItem(
                "command", docstring_summary(CommandOptions), (*_flatten_options(CommandOptions), RESULTS_OPTION)
            ),
        ),
        "architectures": tuple(ReferenceItem(name, description) for name, description in models.ARCHITECTURES.items()),
        "methods": (
            shared_method_keys,
            *(
                _describe_kind(name, kind, "method", shared_method_keys)
                for name, kind in unlearning.METHODS_BY_NAME.items()
            ),
            _describe_kind(custom_name, CustomMethod, "method", shared_method_keys),
        ),
        "conditions": tuple(
            ReferenceItem(name, docstring_summary(kind), _flatten_options(kind))
            for name, kind in step_kinds_by_name().items()
        ),
        "measures": (
            shared_measure_keys,
            # A class that implements several measures describes each in `descriptions_by_name`. For any other
            # class, the docstring is used.
            *(
                _describe_kind(
                    name, type(measure), "measure", shared_measure_keys, measure.descriptions_by_name.get(name)
                )
                for name, measure in measures.BUILT_IN_MEASURES.items()
            ),
            _describe_kind(custom_name, CustomMeasure, "measure", shared_measure_keys),
        ),
        "hypotheses": (ReferenceItem(name="", keys=_flatten_options(Hypothesis)),),
        "controls": (ReferenceItem(name="", keys=_flatten_options(Control)),),
        "show": (ReferenceItem(name="", keys=_flatten_options(ShowEntry)),),
        "analysis": (ReferenceItem(name="", keys=_flatten_options(AnalysisOptions)),),
        "table": (
            ReferenceItem(name="", keys=_flatten_options(TableOptions)),
            ReferenceItem("models", docstring_summary(ListedModel), _flatten_options(ListedModel)),
            ReferenceItem("measures", docstring_summary(TableMeasure), _flatten_options(TableMeasure)),
        ),
    }


def _describe_kind(
    name: str, kind: type, naming_key: str, shared: ReferenceItem, description: str | None = None
) -> ReferenceItem:
    """Return the reference item for one kind of measure or unlearning method.

    It leaves out `naming_key`, which selects the kind ("measure" or "method"), and the keys that all kinds have in
    common, which the item `shared` lists.
    """
    keys = tuple(key for key in _flatten_options(kind, exclude=[naming_key]) if key not in shared.keys)
    return ReferenceItem(name, description or docstring_summary(kind), keys)


def _flatten_options(options_class: type, exclude: Collection[str] = ()) -> tuple[OptionDoc, ...]:
    """Return the keys of a class, each followed by its nested keys, as in `train`, `train.epochs`."""
    keys = []
    for key in describe_options(options_class):
        if key.name in exclude:
            continue
        keys.append(key)
        for hint in key.allowed_types:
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
