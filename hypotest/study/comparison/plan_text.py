"""Write the plan that `compare` judges, and that `--save` keeps."""

import io
import json
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from ruamel.yaml import YAML

from hypotest.plan.predictions.grammar import SUM_AND_MEAN
from hypotest.spec.compare_options import get_compare_options
from hypotest.spec.errors import InputError, suggest_choices

_INTRODUCTION = """\
# "hypotest compare" wrote this plan for results that existed already, so its hypotheses are retrospective.
# For a confirmatory verdict, set the path to where new results will be written, give "seeds" or "examples", and run
# "hypotest register" on this file before you produce them.
"""


def reject_unknown_options(options: Mapping[str, Any]) -> None:
    """Raise `InputError` for a keyword argument that `compare` does not have."""
    for name in options.keys() - get_compare_options().keys():
        remedy = suggest_choices(name, get_compare_options(), "The options include")
        raise InputError(f'compare has no option "{name}".', remedy, code="unknown_option")


def write_plan_text(path: str, predictions: Sequence[str], options: Mapping[str, Any]) -> str:
    """Return the YAML of a plan that reads the table at `path`, and has one hypothesis for each prediction."""
    # Sort the options by the part of the plan in which they are written. The part "plan" is its top level.
    parts: dict[str, dict[str, Any]] = {part: {} for part in ("plan", "table", "measure", "analysis", "hypothesis")}
    for name, value in options.items():
        option = get_compare_options()[name]
        parts[option.part][option.key] = value  # `option.key` is the option's YAML key in that part.
    # A plan's "format" is the version of the plan syntax, not that of the files that hypotest stores.
    plan: dict[str, Any] = {"format": 1, "title": "A comparison of existing results", **parts["plan"]}
    plan["table"] = {"path": path, **parts["table"]}
    if measure := parts["measure"]:
        name = _name_measure(measure)
        plan["measures"] = {name: {key: value for key, value in measure.items() if (key, value) != ("column", name)}}
    if parts["analysis"]:
        plan["analysis"] = parts["analysis"]
    plan["hypotheses"] = {
        _to_entry_name(prediction): {"predict": prediction, **parts["hypothesis"]} for prediction in predictions
    }
    if len(plan["hypotheses"]) < len(predictions):
        raise InputError("a prediction is given twice.", "Give each prediction once.", code="duplicate_prediction")
    yaml = YAML(pure=True)
    yaml.width = 10_000  # Long predictions and paths stay on one line.
    text = io.StringIO()
    # Converting to JSON and back leaves only the plain lists, mappings and scalars that a plan may hold.
    yaml.dump(json.loads(json.dumps(plan, default=_to_plain_value)), text)
    return _INTRODUCTION + text.getvalue()


def _name_measure(measure: Mapping[str, Any]) -> str:
    """Name a measure after its column, without any placeholders, or else after its metric."""
    # The key "measure" names a metric, such as f1.
    if "column" not in measure and "measure" not in measure:
        raise InputError(
            f'"{next(iter(measure))}" applies to a measure, but none is named.',
            "Name the column of values.",
            code="measure_not_given",
        )
    without_placeholders = re.sub(r"\{[^{}]*\}[._/ -]?", "", str(measure.get("column") or measure["measure"]))
    name = _to_entry_name(without_placeholders) or "value"
    # "sum" and "mean" are functions in a prediction, so a measure must not have their names.
    return f"{name}_value" if name in SUM_AND_MEAN else name


def _to_entry_name(text: str) -> str:
    """Return the text without the characters that the name of a plan's entry cannot have."""
    printable = "".join(character if character.isprintable() else " " for character in text)
    return " ".join(printable.translate(str.maketrans("[]", "()", "`")).split())


def _to_plain_value(value: Any) -> Any:
    """Convert a value that JSON lacks, such as a path, a range or a NumPy number."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    return list(value) if isinstance(value, range | set | frozenset) else str(value)
