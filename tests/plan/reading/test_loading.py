"""Defaults, shorthands, and the message for each kind of mistake in a plan's keys."""

import dataclasses
import json

import pytest

import hypotest
from hypotest.plan.pilots import choose_pilot_seeds
from hypotest.plan.reading.file import PlanFile
from hypotest.plan.reading.loading import load_plan
from hypotest.spec.errors import InputError
from tests.plan.plans import LAB, NET, claim, edited, lab, load, refusal, source, table

LOADED = {"architecture": "resnet8", "checkpoint": "a.pt"}


def test_defaults():
    plan = load(lab(conditions={"same": {"swap": "sham"}, "wrong": {"swap": "sham", "estimator": "ema"}}))
    assert dataclasses.astuple(plan.analysis) == (
        0.05,
        "holm",
        "t",
        0.95,
        0.70710678,
        "seed",
        "sampled",
        "auto",
        (),
        "pocock",
        True,
        None,
        None,
    )
    assert (plan.title, plan.models["bn"].seeds, plan.models["bn"].norm) == ("mine", (0, 1, 2), "batch")
    assert [(c.estimator, c.batch) for c in plan.conditions.values()] == [("pooled", 256), ("ema", 128)]
    hypothesis = plan.hypotheses["h"]
    assert (hypothesis.model, hypothesis.measure, hypothesis.margin) == (("bn",), ("accuracy",), 0)


def test_a_model_overrides_the_plans_data_and_seeds():
    models = load(lab(models={"bn": NET, "own": NET | {"data": {"path": "mine"}, "seeds": [7, 5]}})).models
    assert [(m.data.name, m.data.path, m.seeds) for m in models.values()] == [
        ("digits", None, (0, 1, 2)),
        (None, "mine", (5, 7)),
    ]


def test_a_single_checkpoint_needs_no_seeds():
    assert load(lab(seeds=None, models={"bn": LOADED})).models["bn"].seeds == (0,)


def test_a_tables_shorthands():
    text = "format: 1\ntable: {path: r.csv, seed: {run}, where: {lr: 0.10, note: , state: [a, b]}}\n"
    options = load(text + "hypotheses: {h: {null: a, alternative: b, predict: a < b}}").table
    assert (options.seed, options.where) == ("{run}", {"lr": ("0.10",), "note": ("",), "state": ("a", "b")})


@pytest.mark.parametrize("name", ["digits", "checkpoint", "published-table", "sketches/lab-table"])
def test_the_reference_plans_load(reference_data, name):
    assert load_plan(PlanFile(reference_data / "plans" / f"{name}.yaml")).hypotheses


def test_a_message_in_full():
    assert str(refusal(edited("same < wrong", "same < wrnog"))) == (
        'mine.yaml:17: hypothesis "asymmetry" compares "wrnog", which is not a condition.\n'
        "  predict: same < wrnog\n"
        "                  ^^^^^\n"
        'Did you mean "wrong"? The plan\'s conditions are: global, same, wrong.'
    )


@pytest.mark.parametrize(
    ("old", "new", "line", "words"),
    [
        ("format: 1\n", "", 1, '"format: 1"'),
        ("format: 1", "format: 2", 1, "not 2"),
        ("A small study", "[a]", 2, "must be text"),
        ("hypotheses:", "hypothesis:", 13, 'Did you mean "hypotheses"?'),
        ("margin:", "margins:", 18, 'Did you mean "margin"?'),
        ("epochs: 2", "epoch: 2", 6, 'Did you mean "epochs"?'),
        ("epochs: 2", "epochs:2", 6, "space after the colon"),
        ("epochs: 2", "epochs: 2.5", 6, "whole number"),
        ("epochs: 2", "epochs: 0", 6, "greater than or equal to 1"),
        ("{epochs: 2}", "2", 6, "must be a mapping"),
        (", train: {epochs: 2}", "", 6, "either train or checkpoint"),
        ("resnet8,", "resnet8, checkpoint: a.pt,", 6, "not both"),
        ("resnet8", "ResNet8", 6, 'Did you mean "resnet8"?'),
        ("data: digits\n", "", 5, "has no data"),
        ("digits", "cifar", 3, "not a built-in data set"),
        ("digits", "{name: digits, normalize: {mean: 125, std: 60}}", 3, "Divide mean and std by 255"),
        ("seeds: 3\n", "", 5, "has no seeds"),
        ("seeds: 3", "seeds: 0", 4, "a count from 1"),
        ("seeds: 3", "seeds: 0-4", 4, "a count from 1"),
        ("seeds: 3", "seeds: [1, -1]", 4, "from 0 up"),
        ("seeds: 3", "seeds: [1, 2, 1]", 4, "seed 1 is listed 2 times"),
        ("same_class", "same-class", 9, 'Did you mean "same_class"?'),
        ("swap: same_class", "only: mean", 9, 'lacks "swap"'),
        ("same_class", "same_class, blend: 2", 9, "less than or equal to 1"),
        ("same_class", "same_class, layers: []", 9, "filled in"),
        ("same_class", "same_class, layers: [bn1, bn9]", 9, "matches no norm layer"),
        ("  same:", "  same[1]:", 9, "cannot be the name"),
        ("controls:", "measures: {mean: {measure: accuracy}}\ncontrols:", 11, "already has a meaning"),
        ("    null: No special harm.\n", "", 14, 'lacks "null"'),
        ("No special harm.", "", 15, "must be text"),
        ("No special harm.", '" "', 15, "filled in"),
        ("margin: 0.05", "margin: 5%", 18, "0.05 for 5%"),
        ("margin: 0.05", "margin: 0,05", 18, "decimal point"),
        ("margin: 0.05", "margin: -0.05", 18, "greater than or equal to 0"),
        ("margin: 0.05", "margin: .nan", 18, "a number"),
        ("margin: 0.05", "margin: inf", 18, "finite"),
        ("margin: 0.05", "margin:", 18, "is empty"),
        ("margin: 0.05", "model: gn", 18, "not a model"),
        ("margin: 0.05", "given:\n      - global > 0.5\n      - globl > 0.5", 20, "not a condition"),
        ("alpha: 0.05", "alpha: 0,05", 19, "a point in decimals"),
        ("alpha: 0.05", "alpha: 0.95", 19, "less than 0.5"),
        ("alpha: 0.05", "unit: image", 19, "seed, example, class"),
        ("seeds: 3", "table: r.csv", 3, 'it has no "data"'),
    ],
)
def test_a_mistake_is_named_with_its_line_and_remedy(old, new, line, words):
    error = refusal(edited(old, new))
    assert (error.line, words in str(error)) == (line, True), str(error)


@pytest.mark.parametrize("section", ["models", "conditions", "hypotheses"])
def test_a_section_that_must_be_there(section):
    assert refusal(lab(**{section: None})).problem == f"the plan has no {section}."


@pytest.mark.parametrize(
    ("plan", "words"),
    [
        ("just some words", "must be a mapping"),
        (table(analysis={"unit": "example"}), "name their column as"),
        (table(models={"ours": NET}), 'unknown key "architecture"'),
        (table(table={"where": {"a": "b"}}), 'lacks "path"'),
        (table(measures={"a": {"scale": 0}}), "scale of 0"),
        (table(measures={"a": {"range": [1, 0]}}), "lesser first"),
        (lab(claim("same < wrong", expect={"effect": 0.1})), 'lacks "spread"'),
    ],
)
def test_other_mistakes(plan, words):
    assert words in str(refusal(plan))


def test_a_pilots_seeds_are_none_of_the_plans():
    assert choose_pilot_seeds(load(lab(seeds=[0, 1_000_001])), 2) == (1_000_000, 1_000_002)


@pytest.mark.parametrize(
    ("plan", "count", "words"),
    [(LAB, 0, "from 1"), (table(), 2, "from a table"), (lab(models={"bn": LOADED}), 2, "from a checkpoint")],
)
def test_pilots_that_cannot_be_run(plan, count, words, tmp_path):
    (file := tmp_path / "mine.yaml").write_bytes(source(plan).content)
    with pytest.raises(InputError, match=words):
        hypotest.run(file, tmp_path, pilot=count)


def test_the_margin_of_carlini_and_wagner_is_clamped_but_in_a_plan_that_was_locked_without(tmp_path):
    plan = lab(conditions={"same": {}, "wrong": {"attack": "pgd", "ball": {"l2": 1}, "loss": "cw_margin"}})
    source = PlanFile(tmp_path / "mine.yaml", json.dumps(plan).encode())
    assert [load_plan(source, format).conditions["wrong"].confidence for format in (1, 2)] == [None, 0]
