"""Sweeps on every kind of entry, and the families that they make."""

import re

import pytest

from hypotest.plan.catalog import Cell
from tests.checks import states
from tests.plan.plans import CONDITIONS, LAYERS, NET, claim, design, lab, load, refusal, table

NORMS = {"net": NET | {"sweep": {"norm": ["batch", "group"]}}}


def blends(sweep):
    return CONDITIONS | {"blend": {"swap": "sham", "sweep": sweep}}


def test_several_keys_give_every_combination_and_reach_into_options():
    models = load(lab(models={"n": NET | {"sweep": {"norm": ["batch", "none"], "train.lr": [0.1, 1]}}})).models
    assert {name: (m.norm, m.train.lr, m.train.epochs) for name, m in models.items()} == {
        "n[batch, 0.1]": ("batch", 0.1, 2),
        "n[batch, 1]": ("batch", 1, 2),
        "n[none, 0.1]": ("none", 0.1, 2),
        "n[none, 1]": ("none", 1, 2),
    }


def test_an_entry_sets_some_options_and_sweeps_others():
    model = {"command": "train {seed} {epochs} {lr}", "results": "log.csv", "options": {"epochs": 8}, "seeds": 2}

    def plan(swept):
        models = {"n": model | {"sweep": {"options": swept}}}
        return {"format": 1, "models": models, "hypotheses": {"h": claim("n[slow] > n[fast]")}}

    commands = load(plan({"slow": {"lr": 0.01}, "fast": {"lr": 0.1}})).commands
    assert {name: dict(command.options) for name, command in commands.items()} == {
        "n[slow]": {"epochs": 8, "lr": 0.01},
        "n[fast]": {"epochs": 8, "lr": 0.1},
    }
    error = refusal(plan({"slow": {"lr": 0.01, "epochs": 9}, "fast": {"lr": 0.1}}))
    assert error.code == "key_set_and_swept" and states(error.problem, '"epochs"')


def test_values_may_have_labels():
    sweep = {"train": {"short": {"epochs": 1}, "long": {"epochs": 9}}}
    models = load(lab(models={"n": {"architecture": "resnet8", "sweep": sweep}})).models
    assert {name: model.train.epochs for name, model in models.items()} == {"n[short]": 1, "n[long]": 9}


def test_conditions_measures_controls_hypotheses_and_show():
    plan = load(
        lab(
            claim("same < wrong", sweep={"margin": [0, 0.1]}),
            conditions=blends({"blend": [0.5]}),
            measures={"acc": {"measure": "accuracy", "sweep": {"split": ["train", "test"]}}},
            controls={"c": {"predict": "global > 0.9", "sweep": {"measure": ["acc[train]"]}}},
            show={"s": {"sweep": {"terms": ["same", "wrong"]}}},
        )
    )
    assert plan.conditions["blend[0.5]"].blend == 0.5
    assert {name: m.split for name, m in plan.measures.items()} == {"acc[train]": "train", "acc[test]": "test"}
    assert plan.controls["c[acc[train]]"].measure == ("acc[train]",)
    assert {name: h.margin for name, h in plan.hypotheses.items()} == {"h[0]": 0, "h[0.1]": 0.1}
    assert plan.show["s[wrong]"].terms == ("wrong",)


def test_a_list_of_models_is_one_verdict_and_a_sweep_is_one_each():
    hypotheses = {"all": claim("same < wrong", model="net"), "each": claim("same < wrong", sweep={"model": "net"})}
    claims = design(lab(models=NORMS, hypotheses=hypotheses)).hypotheses
    assert {each.name: [c.label for c in each.comparisons] for each in claims} == {
        "all": ["net[batch]: same < wrong", "net[group]: same < wrong"],
        "each[batch]": ["same < wrong"],
        "each[group]": ["same < wrong"],
    }
    assert claims[2].comparisons[0].models == {"net[group]"}


def test_in_a_table_plan_any_key_labels_the_models():
    listed = load(table(models={"ours": {"sweep": {"dataset": ["a", "b"]}, "seeds": 2}})).table_models
    assert {name: model.seeds for name, model in listed.items()} == {"ours[a]": (0, 1), "ours[b]": (0, 1)}


@pytest.mark.parametrize(
    ("sweep", "layers", "expected"),
    [
        ("each_layer", None, {"bn1": [0], "layer1.0.bn1": [1], "layer1.0.bn2": [2]}),
        ("first_layers", None, {"bn1": [0], "layer1.0.bn1": [0, 1], "layer1.0.bn2": [0, 1, 2]}),
        ("last_layers", None, {"bn1": [0, 1, 2], "layer1.0.bn1": [1, 2], "layer1.0.bn2": [2]}),
        ("first_layers", "layer1", {"layer1.0.bn1": [1], "layer1.0.bn2": [1, 2]}),
        ("each_layer", ["*.bn2", "bn1"], {"bn1": [0], "layer1.0.bn2": [2]}),
    ],
)
def test_layer_sweeps(sweep, layers, expected):
    catalog = design(lab("s > 0", conditions={"s": {"swap": "sham", "sweep": sweep, "layers": layers}})).catalog
    swapped_layers = {name: catalog.steps(Cell("bn", name, "accuracy"))[0].layers for name in catalog.conditions("bn")}
    assert swapped_layers == {f"s[{label}]": tuple(LAYERS[i] for i in indices) for label, indices in expected.items()}


@pytest.mark.parametrize(
    ("sweep", "code", "facts"),
    [
        ({}, "invalid_sweep_size", ["0 members"]),
        ({"blend": []}, "invalid_sweep_values", ["empty"]),
        ({"blend": 0.5}, "invalid_sweep_values", ["0.5"]),
        ({"layers": [["bn1"]]}, "invalid_sweep_values", ["label"]),
        ({"blend": [0.5, 0.5]}, "duplicate_sweep_value", []),
        ({"blend": [0, 2]}, "invalid_value", ['"blend[2]"']),
        ({"swap": ["sham"]}, "key_set_and_swept", []),
        ({"blnd": [0]}, "unknown_key", ['"blnd"', re.compile(r'\n.*"blend"')]),
        ({"batch": list(range(2, 103)), "blend": [i / 10 for i in range(10)]}, "invalid_sweep_size", ["1,010"]),
        ({"layers": {"a, b": "bn1", "a": "bn1"}, "only": {"c": "mean", "b, c": "mean"}}, "duplicate_member_name", []),
        ({"a." * 400: [0]}, "unknown_key", ['"a"']),
        ("each", "invalid_choice", ["each_layer"]),
    ],
)
def test_faulty_sweeps(sweep, code, facts):
    error = refusal(lab(conditions=blends(sweep)))
    assert error.code == code and states(str(error), *facts), str(error)


def test_many_sweeps_together_are_limited():
    models = {name: {"sweep": {"a": list(range(40)), "b": list(range(25))}} for name in "abcdef"}
    error = refusal(table(models=models))
    assert error.code == "too_many_entries" and states(error.problem, "5,000")
