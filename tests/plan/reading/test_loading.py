"""Defaults, shorthands, and the message for each kind of mistake in a plan's keys."""

import dataclasses
import json

import pytest

import hypotest
from hypotest.plan.pilots import choose_pilot_seeds
from hypotest.plan.reading.file import PlanFile
from hypotest.plan.reading.loading import load_plan
from tests.checks import raises, states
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
        None,
        "auto",
        (),
        "pocock",
        True,
        None,
        None,
        2,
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
    ("old", "new", "line", "code", "facts"),
    [
        ("format: 1\n", "", 1, "missing_format", ['"format: 1"']),
        ("format: 1", "format: 2", 1, "unsupported_plan_format", ["not 2"]),
        ("A small study", "[a]", 2, "invalid_value", ["text"]),
        ("hypotheses:", "hypothesis:", 13, "unknown_key", ['"hypotheses"']),
        ("margin:", "margins:", 18, "unknown_key", ['"margin"']),
        ("epochs: 2", "epoch: 2", 6, "unknown_key", ['"epochs"']),
        ("epochs: 2", "epochs:2", 6, "unknown_key", ["space"]),
        ("epochs: 2", "epochs: 2.5", 6, "invalid_value", ["whole number"]),
        ("epochs: 2", "epochs: 0", 6, "invalid_value", ["greater than or equal to 1"]),
        ("{epochs: 2}", "2", 6, "not_a_mapping", []),
        (", train: {epochs: 2}", "", 6, "no_weight_source", ["train", "checkpoint"]),
        ("resnet8,", "resnet8, checkpoint: a.pt,", 6, "several_weight_sources", []),
        ("resnet8", "ResNet8", 6, "unknown_architecture", ['"resnet8"']),
        ("data: digits\n", "", 5, "model_without_data", []),
        ("digits", "cifar", 3, "unknown_dataset", []),
        ("digits", "{name: digits, normalize: {mean: 125, std: 60}}", 3, "normalize_in_pixel_levels", ["255"]),
        ("seeds: 3\n", "", 5, "model_without_seeds", []),
        ("seeds: 3", "seeds: 0", 4, "invalid_seeds", ["from 1"]),
        ("seeds: 3", "seeds: 0-4", 4, "invalid_seeds", ["from 1"]),
        ("seeds: 3", "seeds: [1, -1]", 4, "invalid_seeds", ["from 0"]),
        ("seeds: 3", "seeds: [1, 2, 1]", 4, "duplicate_seed", ["seed 1", "2 times"]),
        ("same_class", "same-class", 9, "invalid_choice", ['"same_class"']),
        ("swap: same_class", "only: mean", 9, "missing_key", ['"swap"']),
        ("same_class", "same_class, blend: 2", 9, "invalid_value", ["less than or equal to 1"]),
        ("same_class", "same_class, layers: []", 9, "invalid_value", ["filled in"]),
        ("same_class", "same_class, layers: [bn1, bn9]", 9, "unknown_layer", []),
        ("  same:", "  same[1]:", 9, "invalid_entry_name", []),
        ("controls:", "measures: {mean: {measure: accuracy}}\ncontrols:", 11, "reserved_measure_name", []),
        ("    predict: same < wrong\n", "", 14, "missing_key", ['"predict"']),
        ("No special harm.", "", 15, "invalid_value", ["text"]),
        ("same < wrong", "[]", 17, "invalid_value", ["filled in"]),
        ("margin: 0.05", "margin: 5%", 18, "invalid_value", ["0.05 for 5%"]),
        ("margin: 0.05", "margin: 0,05", 18, "invalid_value", ["decimal point"]),
        ("margin: 0.05", "margin: -0.05", 18, "invalid_value", ["greater than or equal to 0"]),
        ("margin: 0.05", "margin: .nan", 18, "invalid_value", ["number"]),
        ("margin: 0.05", "margin: inf", 18, "invalid_value", ["finite"]),
        ("margin: 0.05", "margin:", 18, "invalid_value", ["empty"]),
        ("margin: 0.05", "model: gn", 18, "unknown_model", []),
        ("margin: 0.05", "given:\n      - global > 0.5\n      - globl > 0.5", 20, "unknown_condition", []),
        ("alpha: 0.05", "alpha: 0,05", 19, "unknown_key", ["decimals"]),
        ("alpha: 0.05", "alpha: 0.95", 19, "invalid_value", ["less than 0.5"]),
        ("alpha: 0.05", "unit: image", 19, "invalid_choice", ["seed, example, class"]),
        ("seeds: 3", "table: r.csv", 3, "section_needs_networks", ['"data"']),
    ],
)
def test_a_mistake_is_named_with_its_line_and_remedy(old, new, line, code, facts):
    error = refusal(edited(old, new))
    assert (error.line, error.code) == (line, code) and states(str(error), *facts), str(error)


@pytest.mark.parametrize("section", ["models", "conditions", "hypotheses"])
def test_a_missing_required_section_is_rejected(section):
    error = refusal(lab(**{section: None}))
    assert error.code == "missing_section" and section in error.problem


@pytest.mark.parametrize(
    ("plan", "code", "facts"),
    [
        ("just some words", "not_a_mapping", []),
        (table(analysis={"unit": "example"}), "unit_needs_networks", ["column"]),
        (table(models={"ours": NET}), "unknown_key", ['"architecture"']),
        (table(table={"where": {"a": "b"}}), "missing_key", ['"path"']),
        (table(measures={"a": {"scale": 0}}), "zero_scale", []),
        (table(measures={"a": {"range": [1, 0]}}), "invalid_range", []),
        (lab(claim("same < wrong", expect={"effect": 0.1})), "missing_key", ['"spread"']),
    ],
)
def test_other_mistakes(plan, code, facts):
    error = refusal(plan)
    assert error.code == code and states(str(error), *facts), str(error)


def test_a_pilots_seeds_are_none_of_the_plans():
    assert choose_pilot_seeds(load(lab(seeds=[0, 1_000_001])), 2) == (1_000_000, 1_000_002)


@pytest.mark.parametrize(
    ("plan", "count", "code", "facts"),
    [
        (LAB, 0, "invalid_pilot_size", ["from 1"]),
        (table(), 2, "pilot_needs_runs", []),
        (lab(models={"bn": LOADED}), 2, "pilot_needs_training", []),
    ],
)
def test_pilots_that_cannot_be_run(plan, count, code, facts, tmp_path):
    (file := tmp_path / "mine.yaml").write_bytes(source(plan).content)
    with raises(code, *facts):
        hypotest.run(file, tmp_path, pilot=count)


def test_cw_margin_is_clamped_by_default_from_format_2_on(tmp_path):
    plan = lab(conditions={"same": {}, "wrong": {"attack": "pgd", "ball": {"l2": 1}, "loss": "cw_margin"}})
    source = PlanFile(tmp_path / "mine.yaml", json.dumps(plan).encode())
    assert [load_plan(source, format).conditions["wrong"].confidence for format in (1, 2)] == [None, 0]
