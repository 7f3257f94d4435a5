"""List the options of `hypotest compare`, each with the key of a plan that it sets.

The list is derived from the classes that define a plan's `table`, measures and `analysis`. A key that is added to one
of them therefore becomes a flag of the command and a keyword argument of `hypotest.compare`.
"""

import dataclasses
import functools
import typing
from types import NoneType, UnionType
from typing import Any, Literal, NamedTuple

from hypotest.spec.analysis import AnalysisOptions
from hypotest.spec.options import to_yaml_key, writable_fields
from hypotest.spec.tables import TableMeasure, TableOptions

PlanPart = Literal["plan", "hypothesis", "table", "measure", "analysis"]


class CompareOption(NamedTuple):
    """One option of `compare`.

    Attributes:
        part: The part of the plan in which it is written. "plan" is the top level.
        key: Its key there.
        hint: The type annotation of its value.
        description: What it means.
    """

    part: PlanPart
    key: str
    hint: Any
    description: str

    @property
    def types(self) -> tuple[Any, ...]:
        """The types that the value may have, apart from None."""
        is_union = typing.get_origin(self.hint) in (UnionType, typing.Union)
        alternatives = typing.get_args(self.hint) if is_union else (self.hint,)
        return tuple(alternative for alternative in alternatives if alternative is not NoneType)

    @property
    def accepts_mapping(self) -> bool:
        return any(
            typing.get_origin(value_type) is dict or dataclasses.is_dataclass(value_type) for value_type in self.types
        )

    @property
    def accepts_list(self) -> bool:
        return any(typing.get_origin(value_type) is tuple for value_type in self.types)


_OPTIONS_CLASS_BY_PART: dict[PlanPart, type] = {
    "table": TableOptions,
    "measure": TableMeasure,
    "analysis": AnalysisOptions,
}
_KEYS_WITHOUT_OPTION = {("table", "path"), ("analysis", "unit"), ("analysis", "looks"), ("analysis", "spending")}
"""The keys of a plan that do not become options.

The table's `path` is the first argument of `compare` instead. `unit` applies only to networks that hypotest runs.
`looks` and `spending` plan interim analyses, which make no sense for results that are already complete.
"""
_OPTION_NAME_BY_KEY = {
    ("measure", "column"): "measure",
    ("measure", "measure"): "metric",
    ("table", "measure"): "table_measure",
    ("table", "tasks"): "table_tasks",
    ("analysis", "examples"): "analysis_examples",
}
"""Maps a (part, key) of a plan to the name of its option, where the key alone would be ambiguous or unclear."""
_DESCRIPTION_OVERRIDES = {
    "measure": "The column of values to compare, or in a long table the name of the measure. A placeholder such as "
    "{seed}, {example} or {model} reads that part of the column headers",
}
"""The descriptions that replace those of a plan's keys."""
_HYPOTHESIS_AND_TOP_LEVEL_OPTIONS = (
    CompareOption(
        "hypothesis",
        "margin",
        float,
        "The smallest difference that counts, or for a ~ b the largest that is negligible, in the measure's units",
    ),
    CompareOption("hypothesis", "null", str, "The null hypothesis in words, for the report"),
    CompareOption("hypothesis", "alternative", str, "The alternative hypothesis in words, for the report"),
    CompareOption("plan", "seeds", tuple[int, ...], "The seeds that every model must have, as a count or a list"),
    CompareOption("plan", "accept", tuple[str, ...], "Flaws to allow because they are intended"),
    CompareOption("plan", "title", str, "The title of the report"),
)


@functools.cache
def get_compare_options() -> dict[str, CompareOption]:
    """Return the options by their names in Python. A flag has the same name, with hyphens for underscores.

    By default, an option is named after its key. If that name is taken already, it is called `PART_KEY`.
    """
    options = {option.key: option for option in _HYPOTHESIS_AND_TOP_LEVEL_OPTIONS}
    for part, options_class in _OPTIONS_CLASS_BY_PART.items():
        hints = typing.get_type_hints(options_class)
        for field in writable_fields(options_class):  # These are the fields that a plan can set.
            key = to_yaml_key(field.name)
            if (part, key) not in _KEYS_WITHOUT_OPTION:
                name = _OPTION_NAME_BY_KEY.get((part, key), f"{part}_{key}" if key in options else key)
                description = _DESCRIPTION_OVERRIDES.get(name, field.metadata["description"])
                options[name] = CompareOption(part, key, hints[field.name], description)
    return options


def to_flag(name: str) -> str:
    """Return the command line's spelling of an option, such as `--task-scale` for `task_scale`."""
    return "--" + name.replace("_", "-")
