"""Small plans for tests to vary, and helpers that turn one into a `Plan`, a design or an error."""

import json
from pathlib import Path

import pytest

from hypotest.plan.predictions.resolution import resolve_design
from hypotest.plan.reading.file import PlanFile
from hypotest.plan.reading.loading import load_plan
from hypotest.sources.networks.flaws import find_design_flaws, find_identical_seed_flaws
from hypotest.sources.networks.identity import IdentifyingCatalog
from hypotest.sources.networks.inspector import find_scope_notes
from hypotest.sources.tables.catalog import TableCatalog, inventory_from_plan
from hypotest.spec.errors import InputError

LAYERS = ("bn1", "layer1.0.bn1", "layer1.0.bn2")
NET = {"architecture": "resnet8", "train": {"epochs": 2}}
CONDITIONS = {"global": {}, "same": {"swap": "same_class"}, "wrong": {"swap": "wrong_class"}, "sham": {"swap": "sham"}}

LAB = """\
format: 1
title: A small study
data: digits
seeds: 3
models:
  bn: {architecture: resnet8, train: {epochs: 2}}
conditions:
  global: {}
  same: {swap: same_class}
  wrong: {swap: wrong_class}
controls:
  trained: {predict: global > 0.9}
hypotheses:
  asymmetry:
    null: No special harm.
    alternative: More harm.
    predict: same < wrong
    margin: 0.05
analysis: {alpha: 0.05}
"""


def claim(predict, **options):
    """Return the values of a hypothesis with this prediction."""
    return {"null": "No.", "alternative": "Yes.", "predict": predict, **options}


def lab(predict="same < wrong", **sections):
    """Return the values of a plan that trains and measures networks. A section given as None is left out."""
    default_sections = {"data": "digits", "seeds": 3, "models": {"bn": NET}, "conditions": CONDITIONS}
    return _plan(default_sections, predict, sections)


def table(predict="ours > base", **sections):
    default_sections = {"table": "results.csv", "seeds": 3, "measures": {"accuracy": {"column": "acc"}}}
    return _plan(default_sections, predict, sections)


def _plan(default_sections, predict, sections):
    hypotheses = {"h": predict if isinstance(predict, dict) else claim(predict)}
    values = {"format": 1, **default_sections, "hypotheses": hypotheses, **sections}
    return {key: value for key, value in values.items() if value is not None}


def source(plan):
    """Return the `PlanFile` for a plan that is given as bytes, text or a dict of values."""
    text = plan if isinstance(plan, str | bytes) else json.dumps(plan, indent=1)
    return PlanFile(Path("mine.yaml"), text if isinstance(text, bytes) else text.encode())


def load(plan):
    return load_plan(source(plan))


def layers_of(plan):
    return {name: LAYERS if model.norm == "batch" else () for name, model in plan.models.items()}


def design(values):
    """Return the plan's design. A table is assumed to contain exactly the names that the plan uses."""
    file = source(values)
    plan = load_plan(file)
    with file.locate_errors():
        catalog = (
            TableCatalog(plan, inventory_from_plan(plan)) if plan.table else IdentifyingCatalog(plan, layers_of(plan))
        )
        return resolve_design(plan, catalog)


def refusal(plan):
    """Return the error with which the plan is rejected, after checking that it has a file, a line and a remedy."""
    with pytest.raises(InputError) as caught:
        design(plan)
    assert caught.value.file == "mine.yaml"
    assert caught.value.line >= 1
    assert caught.value.remedy
    return caught.value


def edited(old, new, text=LAB):
    assert text.count(old) == 1
    return text.replace(old, new)


def flaws_of(resolved):
    """Return two lists: the design's flaws, and the flaws of identical seeds, for which only new plans are rejected."""
    return (
        ([], [])
        if resolved.plan.table
        else (list(find_design_flaws(resolved)), list(find_identical_seed_flaws(resolved)))
    )


def notes_of(resolved, claim):
    """Return the notes on one hypothesis that are known before any trial has run."""
    return [*resolved.notes_for(claim), *(() if resolved.plan.table else find_scope_notes(claim, resolved.catalog))]
