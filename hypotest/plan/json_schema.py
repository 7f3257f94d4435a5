"""A JSON Schema of plans, for completion and help in editors.

It accepts all that a plan may say, and so less is refused than by `check`: any key may be left to a sweep.
"""

import dataclasses
import json
import typing
from collections.abc import Mapping
from typing import Any, Literal

from hypotest.plan.reference import RESULTS, Key, condition_kinds, keys_of, summary, top_level
from hypotest.plan.schema import Control, Hypothesis, Show
from hypotest.spec import data, measures, models
from hypotest.spec.analysis import Analysis
from hypotest.spec.applied import Applied
from hypotest.spec.commands import Command
from hypotest.spec.conditions.adapt import OwnAdapt
from hypotest.spec.conditions.corruption import CORRUPTIONS, Corruption
from hypotest.spec.measures.own import OwnMeasure
from hypotest.spec.splits import Selection
from hypotest.spec.tables import Column
from hypotest.spec.unlearning.own import OwnMethod

FILE = "hypotest.schema.json"
TITLE = "A hypotest plan"

Schema = dict[str, Any]

_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
_TEXT: Schema = {"type": ["string", "number", "boolean"]}  # YAML takes some names for those
_SPELLED = {"type": "string", "pattern": r"^[-+−]?[0-9.][0-9.eE+−-]*( */ *[0-9.][0-9.eE+-]*)?$"}
_FUNCTION = {"type": "string", "pattern": r"\.py:", "description": "A function of your own"}
_STAMPED = {
    "type": "object",
    "description": "Seeds that follow from the signature of a timestamp",
    "properties": {
        "count": {"type": "integer", "minimum": 2, "description": "How many"},
        "from": {"const": "timestamp", "description": "Where they come from"},
    },
    "required": ["count", "from"],
    "additionalProperties": False,
}
_SWEEP = {"type": "object", "description": "Makes a family: {KEY: [values]}, or {KEY: {label: value}}"}


def schema_text() -> str:
    return json.dumps(plan_schema(), indent=1) + "\n"


def plan_schema() -> Schema:
    steps = [_entry(kind) for kind in condition_kinds().values()]
    sections = {
        "splits": [_entry(Selection)],
        "models": [_model()],
        "conditions": [*steps, {"type": "array", "items": _TEXT, "description": "Other conditions, applied in order"}],
        "measures": [*map(_entry, (*measures.KINDS, Column))],
        "controls": [_entry(Control)],
        "hypotheses": [_entry(Hypothesis)],
        "show": [_entry(Show)],
    }
    properties = {key.name: _property(key, None) for key in top_level()}
    for name, forms in sections.items():
        properties[name] |= {"type": ["object", "null"], "additionalProperties": _any_of([*forms, {"type": "null"}])}
    properties["analysis"] = _object(Analysis) | {"description": properties["analysis"]["description"]}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": TITLE,
        "type": "object",
        "required": ["format", "hypotheses"],
        "properties": properties,
        "additionalProperties": False,
        "definitions": {"data": _any_of([*_named(data.BUILT_IN), {"type": "string"}, _object(data.Data)])},
    }


def _model() -> Schema:
    """A plan writes the keys of a command, and those of `apply`, beside the model's own."""
    found = _entry(models.Model)
    further = {key.name: _property(key, kind) for kind in (Applied, Command) for key in (*keys_of(kind), RESULTS)}
    found["properties"] |= further | {"options": found["properties"]["options"]}
    return found


def _entry(kind: type) -> Schema:
    found = _object(kind)
    own = found["properties"].get("sweep")
    found["properties"]["sweep"] = _any_of([own, _SWEEP]) | {"description": _SWEEP["description"]} if own else _SWEEP
    return found


def _object(kind: type) -> Schema:
    properties = {key.name: _property(key, kind) for key in keys_of(kind)}
    about: Schema = {} if summary(kind).startswith(f"{kind.__name__}(") else {"description": summary(kind)}
    # The YAML language server reads the bare key as no text, and then finds it only by a pattern.
    about |= {"patternProperties": {"^null$": properties["null"]}} if "null" in properties else {}
    return {"type": "object", "properties": properties, "additionalProperties": False} | about


def _property(key: Key, owner: type | None) -> Schema:
    library = {"type": "string", "pattern": f"^({'|'.join(models.LIBRARIES)}):"}
    special: dict[tuple[type | None, str], list[Schema]] = {
        (models.Model, "architecture"): [*_named(models.ARCHITECTURES), library, _FUNCTION],
        (models.Model, "seeds"): [_form(int, {}), _form(tuple[int, ...], {}), _STAMPED],
        (None, "seeds"): [_form(int, {}), _form(tuple[int, ...], {}), _STAMPED],
        (Corruption, "corruption"): [{"enum": list(CORRUPTIONS)}, _TEXT],
        (OwnAdapt, "adapt"): [_FUNCTION],
        (OwnMeasure, "measure"): [_FUNCTION],
        (Applied, "apply"): [_FUNCTION],
        (Command, "command"): [{"type": "string"}, {"type": "array"}],
        (OwnMethod, "method"): [_FUNCTION],
    }
    found = _any_of(special.get((owner, key.name)) or [_form(form, key.limits) for form in key.forms])
    if key.usual in ("", "required"):
        return found | {"description": key.meaning}
    return found | {"description": f"{key.meaning}. Default: {key.usual}", "default": key.default}


def _form(form: Any, limits: Mapping[str, float]) -> Schema:
    if typing.get_origin(form) is Literal:
        return {"enum": list(typing.get_args(form))}
    if typing.get_origin(form) is typing.Union:
        return _any_of([_form(member, limits) for member in typing.get_args(form)])
    if typing.get_origin(form) is tuple:
        item = _form(typing.get_args(form)[0], {})
        return _any_of([item, {"type": "array", "items": item}])
    if form in (int, float):
        bounds = {_BOUNDS[kind]: bound for kind, bound in limits.items()}
        return _any_of([{"type": "integer" if form is int else "number", **bounds}, _SPELLED])
    if form is data.Data:
        return {"allOf": [{"$ref": "#/definitions/data"}]}  # beside a bare $ref, a description is ignored
    if isinstance(form, type) and dataclasses.is_dataclass(form):
        return _object(form)
    return dict(_TEXT) if form is str else {"type": "boolean" if form is bool else "object"}


def _named(meanings: Mapping[str, str]) -> list[Schema]:
    return [{"const": name, "description": meaning} for name, meaning in meanings.items()]


def _any_of(forms: list[Schema]) -> Schema:
    return {"anyOf": forms} if len(forms) > 1 else dict(forms[0])
