"""Generate a JSON Schema of plans, which gives editors completion and inline help.

The schema accepts every valid plan, and is more lenient than `hypotest check`. In particular, it does not require the
keys of an entry, because a sweep can supply any of them.
"""

import dataclasses
import json
import typing
from collections.abc import Mapping
from typing import Any, Literal

from hypotest.plan.reference import (
    RESULTS_OPTION,
    OptionDoc,
    describe_options,
    describe_top_level_keys,
    docstring_summary,
    step_kinds_by_name,
)
from hypotest.plan.schema import Control, Hypothesis, ShowEntry
from hypotest.spec import data, measures, models
from hypotest.spec.analysis import AnalysisOptions
from hypotest.spec.commands import CommandOptions
from hypotest.spec.conditions.adapt import CustomAdapt
from hypotest.spec.conditions.corruption import CORRUPTIONS, Corruption
from hypotest.spec.custom_derivation import CustomDerivation
from hypotest.spec.measures.custom import CustomMeasure
from hypotest.spec.splits import SplitSelection
from hypotest.spec.tables import TableMeasure
from hypotest.spec.unlearning.custom import CustomMethod

SCHEMA_FILE_NAME = "hypotest.schema.json"
SCHEMA_TITLE = "A hypotest plan"

JsonSchema = dict[str, Any]

_SCHEMA_KEYWORD_BY_LIMIT = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
_TEXT: JsonSchema = {"type": ["string", "number", "boolean"]}  # YAML reads some names as numbers or booleans.
_NUMBER_AS_TEXT = {"type": "string", "pattern": r"^[-+−]?[0-9.][0-9.eE+−-]*( */ *[0-9.][0-9.eE+-]*)?$"}
"""A number that YAML reads as a string, such as 1e-3 or the fraction 8/255."""
_FUNCTION = {"type": "string", "pattern": r"\.py:", "description": "Your function, as file.py:function"}
_TIMESTAMP_SEEDS = {
    "type": "object",
    "description": "Seeds that are derived from the signature of a timestamp, so that they cannot be chosen",
    "properties": {
        "count": {"type": "integer", "minimum": 2, "description": "The number of seeds"},
        "from": {"const": "timestamp", "description": "Where the seeds come from"},
    },
    "required": ["count", "from"],
    "additionalProperties": False,
}
_SWEEP = {
    "type": "object",
    "description": (
        "Turns the entry into a family with one member for each value: {KEY: [values]}, or {KEY: {label: value}}"
    ),
}


def render_plan_schema() -> str:
    """Return the schema as the text of a JSON file."""
    return json.dumps(build_plan_schema(), indent=1) + "\n"


def build_plan_schema() -> JsonSchema:
    """Return the JSON Schema (draft 7) of a plan file."""
    steps = [_entry_schema(kind) for kind in step_kinds_by_name().values()]
    sections = {
        "splits": [_entry_schema(SplitSelection)],
        "models": [_model_schema()],
        "conditions": [
            *steps,
            {
                "type": "array",
                "items": _TEXT,
                "description": "The names of other conditions, which are applied in order",
            },
        ],
        "measures": [*map(_entry_schema, (*measures.MEASURE_KINDS, TableMeasure))],
        "controls": [_entry_schema(Control)],
        "hypotheses": [_entry_schema(Hypothesis)],
        "show": [_entry_schema(ShowEntry)],
    }
    properties = {key.name: _key_schema(key, options_class=None) for key in describe_top_level_keys()}
    for name, alternatives in sections.items():
        properties[name] |= {
            "type": ["object", "null"],
            "additionalProperties": _any_of([*alternatives, {"type": "null"}]),
        }
    properties["analysis"] = _object_schema(AnalysisOptions) | {"description": properties["analysis"]["description"]}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": SCHEMA_TITLE,
        "type": "object",
        "required": ["format", "hypotheses"],
        "properties": properties,
        "additionalProperties": False,
        "definitions": {
            "data": _any_of(
                [*_described_constants(data.BUILT_IN_DATASETS), {"type": "string"}, _object_schema(data.DataOptions)]
            )
        },
    }


def _model_schema() -> JsonSchema:
    """Return the schema of a model.

    A model's entry holds the keys of three classes side by side: those of the model itself, of a command that runs it,
    and of a user's function that derives it from another model. It may also have `results`, the command's output file.
    """
    schema = _entry_schema(models.ModelOptions)
    inlined_keys = {
        key.name: _key_schema(key, options_class)
        for options_class in (CustomDerivation, CommandOptions)
        for key in (*describe_options(options_class), RESULTS_OPTION)
    }
    # All three classes have an `options` key. The model's own description of it is kept.
    schema["properties"] |= inlined_keys | {"options": schema["properties"]["options"]}
    return schema


def _entry_schema(options_class: type) -> JsonSchema:
    """Return the schema of a named entry, which has the keys of its class and may also have a `sweep`."""
    schema = _object_schema(options_class)
    # Some steps have a `sweep` option of their own, which takes a keyword such as `each_layer`.
    layer_sweep = schema["properties"].get("sweep")
    if layer_sweep:
        schema["properties"]["sweep"] = _any_of([layer_sweep, _SWEEP]) | {"description": _SWEEP["description"]}
    else:
        schema["properties"]["sweep"] = _SWEEP
    return schema


def _object_schema(options_class: type) -> JsonSchema:
    """Return the schema of a mapping that has the keys of an options class."""
    properties = {key.name: _key_schema(key, options_class) for key in describe_options(options_class)}
    schema: JsonSchema = {"type": "object", "properties": properties, "additionalProperties": False}
    # A dataclass without a docstring gets its signature as one, which is no use as a description.
    if not docstring_summary(options_class).startswith(f"{options_class.__name__}("):
        schema["description"] = docstring_summary(options_class)
    # A hypothesis has a key called `null`. The YAML language server parses it as the null value, so it finds the key
    # under "patternProperties" but not under "properties".
    if "null" in properties:
        schema["patternProperties"] = {"^null$": properties["null"]}
    return schema


def _key_schema(key: OptionDoc, options_class: type | None) -> JsonSchema:
    """Return the schema of one key. `options_class` is the class that declares it, or None for a top-level key."""
    library_architecture = {"type": "string", "pattern": f"^({'|'.join(models.LIBRARIES)}):"}
    overrides: dict[tuple[type | None, str], list[JsonSchema]] = {
        (models.ModelOptions, "architecture"): [
            *_described_constants(models.ARCHITECTURES),
            library_architecture,
            _FUNCTION,
        ],
        (models.ModelOptions, "seeds"): [
            _type_schema(int, limits={}),
            _type_schema(tuple[int, ...], limits={}),
            _TIMESTAMP_SEEDS,
        ],
        (None, "seeds"): [_type_schema(int, limits={}), _type_schema(tuple[int, ...], limits={}), _TIMESTAMP_SEEDS],
        (Corruption, "corruption"): [{"enum": list(CORRUPTIONS)}, _TEXT],
        (CustomAdapt, "adapt"): [_FUNCTION],
        (CustomMeasure, "measure"): [_FUNCTION],
        (CustomDerivation, "apply"): [_FUNCTION],
        (CommandOptions, "command"): [{"type": "string"}, {"type": "array"}],
        (CustomMethod, "method"): [_FUNCTION],
    }
    schema = _any_of(
        overrides.get((options_class, key.name)) or [_type_schema(hint, key.limits) for hint in key.allowed_types]
    )
    has_no_default = key.default_text in ("", "required")  # The text is empty for an optional key without a default.
    if has_no_default:
        return schema | {"description": key.description}
    return schema | {"description": f"{key.description}. Default: {key.default_text}", "default": key.default}


def _type_schema(hint: Any, limits: Mapping[str, float]) -> JsonSchema:
    """Return the schema of one Python type. A list may also be written as a single item, and a number as a fraction."""
    if typing.get_origin(hint) is Literal:
        return {"enum": list(typing.get_args(hint))}
    if typing.get_origin(hint) is typing.Union:
        return _any_of([_type_schema(member, limits) for member in typing.get_args(hint)])
    if typing.get_origin(hint) is tuple:
        item = _type_schema(typing.get_args(hint)[0], limits={})
        return _any_of([item, {"type": "array", "items": item}])
    if hint in (int, float):
        bounds = {_SCHEMA_KEYWORD_BY_LIMIT[limit]: bound for limit, bound in limits.items()}
        return _any_of([{"type": "integer" if hint is int else "number", **bounds}, _NUMBER_AS_TEXT])
    if hint is data.DataOptions:
        return {"allOf": [{"$ref": "#/definitions/data"}]}  # Draft 7 ignores a description next to a bare $ref.
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        return _object_schema(hint)
    return dict(_TEXT) if hint is str else {"type": "boolean" if hint is bool else "object"}


def _described_constants(descriptions: Mapping[str, str]) -> list[JsonSchema]:
    """Return one schema for each allowed name, so that an editor can show the name's description beside it."""
    return [{"const": name, "description": description} for name, description in descriptions.items()]


def _any_of(alternatives: list[JsonSchema]) -> JsonSchema:
    return {"anyOf": alternatives} if len(alternatives) > 1 else dict(alternatives[0])
