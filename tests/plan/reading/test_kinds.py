"""Reading splits, lists of conditions and measures, and the errors and flaws that they give before a run."""

import re
from contextlib import nullcontext

import pytest

from hypotest.plan.catalog import Cell
from hypotest.plan.flaws import reject_unaccepted_flaws
from hypotest.registration.changes import diff_plans
from hypotest.registration.lock import Lock
from hypotest.sources.networks.flaws import find_design_flaws
from hypotest.spec.conditions import ComposedCondition
from hypotest.spec.conditions.shuffle import Shuffle
from hypotest.spec.conditions.swap import Swap
from tests.checks import raises, states
from tests.plan.plans import CONDITIONS, LAYERS, NET, claim, design, edited, lab, load, refusal, table
from tests.registration.ledger import Ledger

SPLITS = {"tune": {"of": "test", "part": [0, 0.2]}, "held": {"of": "test", "part": [0.2, 1]}}
EXTRA_CONDITIONS = CONDITIONS | {
    "shuffled": {"shuffle": "images"},
    "scaled": {"temperature": {"from": "tune"}},
    "leak": ["shuffled", "same"],
    "same_scaled": ["same", "scaled"],
}


def plan_with_splits(predict="same < wrong", measure="accuracy", conditions=None, **sections):
    return lab(
        claim(predict, measure=measure),
        **{"splits": SPLITS, "conditions": EXTRA_CONDITIONS | (conditions or {})} | sections,
    )


def test_a_list_is_its_conditions_in_order_wherever_they_are_defined():
    plan = load(lab(conditions={"all": ["leak", "global", "wrong"]} | EXTRA_CONDITIONS))
    assert plan.conditions["all"] == ComposedCondition(
        steps=(Shuffle(shuffle="images"), Swap(swap="same_class"), Swap(swap="wrong_class"))
    )
    assert list(plan.conditions) == ["all", *EXTRA_CONDITIONS]


def test_a_list_with_a_family_is_a_family():
    families = {
        "blend": {"swap": "same_class", "sweep": {"blend": [0, 0.5]}},
        "layer": {"swap": "same_class", "sweep": "each_layer"},
        "a": ["shuffled", "blend"],
        "b": ["wrong", "layer"],
        "c": ["a[0.50]", "sham"],
    }
    catalog = design(plan_with_splits(conditions=families)).catalog

    def steps_of(name):
        return catalog.steps(Cell("bn", name, "accuracy"))

    assert [steps_of(name)[1].blend for name in ("a[0]", "a[0.5]", "c")] == [0, 0.5, 0.5]
    assert [[step.layers for step in steps_of(f"b[{layer}]")] for layer in LAYERS] == [[LAYERS, (x,)] for x in LAYERS]


@pytest.mark.parametrize(
    ("predict", "measure", "is_constant"),
    [
        ("same_scaled < same", "accuracy", True),
        ("same_scaled < same", "probe", True),
        ("same_scaled < same", "ece", False),
        ("same_scaled < same", "nll", False),
        ("leak < same", "accuracy", False),
        ("gn.leak < gn.shuffled", "accuracy", True),
    ],
)
def test_a_comparison_is_constant_if_its_steps_cannot_change_the_measure(predict, measure, is_constant):
    hypothesis = claim(predict, measure=measure, model="bn")
    values = lab(
        hypothesis, splits=SPLITS, conditions=EXTRA_CONDITIONS, models={"bn": NET, "gn": NET | {"norm": "group"}}
    )
    assert design(values).hypotheses[0].comparisons[0].is_constant == is_constant


def test_a_family_of_measures_takes_the_name_of_a_built_in_one():
    measures = {"probe": {"measure": "probe", "sweep": {"class": [3, 7]}}}
    resolved = design(plan_with_splits(measure="probe", measures=measures))
    assert {resolved.catalog.measure(cell).split for cell in resolved.cells} == {"test/classes 3", "test/classes 7"}


@pytest.mark.parametrize(
    ("sections", "code", "facts"),
    [
        ({"splits": SPLITS | {"a": {"of": "hedl"}}}, "unknown_split", ['"held"']),
        ({"splits": SPLITS | {"a": {"of": "b"}, "b": {"of": "a"}}}, "circular_split", []),
        ({"splits": SPLITS | {"test": {"of": "train"}}}, "reserved_split_name", []),
        ({"splits": {"tune": {"of": "test", "part": [0, 20]}}}, "invalid_split_part", ["0 to 1"]),
        ({"splits": {"tune": {"of": "test", "part": 0.2}}}, "invalid_split_part", ["part: [0, 0.2]"]),
        ({"splits": {"tune": {"of": "test", "classes": [0], "except": [1]}}}, "classes_and_except", []),
        ({"splits": {"tune": {"of": "test", "classes": ["cat"]}}}, "invalid_value", ["whole number"]),
        ({"splits": None}, "unknown_split", ['"tune"']),
        ({"conditions": {"a": ["same", "a"]}}, "circular_condition", []),
        ({"conditions": {"a": ["b"], "b": ["a"]}}, "circular_condition", []),
        ({"conditions": {"a": ["shufled"]}}, "unknown_condition", ['"shuffled"']),
        ({"conditions": {"a": [{"swap": "sham"}]}}, "invalid_condition_list", []),
        (
            {"conditions": {"x": {"swap": "sham", "sweep": "each_layer"}, "a": ["x", "x"]}},
            "several_families_in_list",
            [],
        ),
        (
            {"conditions": {"a": {"swap": "sham", "shuffle": "images"}}},
            "several_steps_in_entry",
            ["both: [first, second]"],
        ),
        ({"conditions": {"a": {"temprature": {"from": "tune"}}}}, "unknown_key", ['"temperature"']),
        ({"conditions": {"a": {"temperature": 2}}}, "not_a_mapping", [re.compile(r"\bfrom\b")]),
        ({"conditions": {"a": {"swap": {"form": "tune"}}}}, "unknown_key", ['"from"']),
        ({"conditions": {"a": {"swap": "own_class"}}}, "invalid_choice", ["same_class"]),
        ({"conditions": {"a": {"transform": "blur"}}}, "invalid_function_reference", ["my_code.py:build"]),
        ({"measures": {"m": {"measure": "acuracy"}}}, "invalid_choice", ['"accuracy"']),
        ({"measures": {"m": {"measure": "accuracy", "bins": 5}}}, "unknown_key", ['"bins"']),
        ({"measures": {"m": {"measure": "own.py"}}}, "invalid_function_reference", ["my_code.py:build"]),
        ({"measures": {"m": {"measure": "probe", "fit": "val"}}}, "unknown_split", ['"val"']),
        ({"measure": "m", "measures": {"m": {"measure": "class_offset", "layer": "bn"}}}, "unknown_layer", ['"bn1"']),
        ({"measure": "class_offset", "models": {"gn": NET | {"norm": "group"}}}, "no_norm_layers", []),
        ({"measure": "ece", "seeds": 1, "analysis": {"unit": "example"}}, "no_example_scores", []),
        ({"show": {"s": {"measure": "ece", "terms": "same", "by": "class"}}}, "no_example_scores", []),
        ({"models": {"bn": NET | {"train": {"epochs": 1, "split": "retain"}}}}, "unknown_split", ['"retain"']),
        ({"models": {"bn": NET | {"options": {"depth": 3}}}}, "option_not_for_architecture", []),
        (
            {"models": {"bn": NET | {"architecture": "timm:resnet18", "norm": "group"}}},
            "option_not_for_architecture",
            [],
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_has_a_line_and_a_remedy(sections, code, facts):
    error = refusal(plan_with_splits(**sections))
    assert error.code == code and states(str(error), *facts), str(error)
    assert error.line > 1


def test_a_table_has_no_splits_and_no_classes():
    error = refusal(table(splits=SPLITS))
    assert error.code == "section_needs_networks" and states(error.problem, '"splits"')
    assert refusal(table(show={"s": {"terms": "ours", "by": "class"}})).code == "no_example_scores"


def test_options_reach_a_function_with_their_types():
    text = "mine: {transform: a.py:f, options: {a: false, b: 'false', c: 1.0, d: 1, e: [True, 1e3], name: 5, f: ~}}"
    options = load(edited("global: {}", f"global: {{}}\n  {text}")).conditions["mine"].options
    assert repr(options) == repr(
        {"a": False, "b": "false", "c": 1.0, "d": 1, "e": [True, 1000.0], "name": 5, "f": None}
    )


@pytest.mark.parametrize(
    ("predict", "measure", "shown", "has_flaw"),
    [
        ("same > 0.9", "probe", "global", True),
        ("same > 0.9", "probe", "shuffled", True),
        ("same > 0.9", "probe", "leak", False),
        ("wrong > 0.9", "probe", "leak", True),
        ("same > 0.9", "accuracy", "global", False),
        ("sham > 0.9", "probe", "global", False),
        ("same > 0.9", "probe", "accuracy(leak)", True),
    ],
)
def test_a_probe_under_a_swap_that_uses_the_label_needs_a_leak_control(predict, measure, shown, has_flaw):
    resolved = design(plan_with_splits(predict, measure, show={"s": {"measure": "probe", "terms": shown}}))
    with raises("label_leak") if has_flaw else nullcontext():
        reject_unaccepted_flaws(resolved, find_design_flaws(resolved))


def test_a_probe_that_is_only_shown_has_the_flaw_but_may_run():
    (flaw,) = find_design_flaws(
        resolved := design(plan_with_splits(show={"s": {"measure": "probe", "terms": "wrong"}}))
    )
    assert "leak: [shuffled, wrong]" in flaw.remedy
    reject_unaccepted_flaws(resolved, find_design_flaws(resolved))


def test_a_lock_gives_back_every_kind_of_entry_and_keeps_file_names_out_of_its_chain(tmp_path):
    conditions = {
        "recal": {"swap": {"from": "tune", "images": 9}},
        "t": {"transform": "alice/a.py:f", "label": True, "options": {"where": ["/home/alice"], "x": 1.0}},
        "m": {"modify": "alice/a.py:g"},
    }
    measures = {name: {"measure": name, "class": 1} for name in ("accuracy", "nll", "ece", "probe", "class_offset")}
    values = plan_with_splits(
        conditions=conditions,
        measures=measures | {"own": {"measure": "alice/a.py:h", "range": [0, 2]}},
        splits=SPLITS | {"rest": {"of": "held", "except": [0]}},
        models={"bn": {"architecture": "alice/a.py:net", "pretrained": True, "options": {"wide": True}}},
    )
    Ledger(tmp_path / "a.lock").version(values)
    assert Lock.read(tmp_path / "a.lock").versions[0].plan == load(values)
    public = (tmp_path / "a.lock").read_text().partition(',"private"')[0] + "}"
    assert "alice" not in public
    assert Lock(public, "a.lock").versions[0].plan.conditions["m"].modify.endswith(".py:g")


@pytest.mark.parametrize(("part", "status"), [([0.2, 1], "confirmatory"), ([0.3, 1], "exploratory")])
def test_a_split_is_identified_by_its_examples_and_not_by_its_name(tmp_path, part, status):
    def values(name, part):
        measures = {"m": {"measure": "accuracy", "split": name}}
        return plan_with_splits(
            "m(same) < wrong", splits=SPLITS | {name: {"of": "test", "part": part}}, measures=measures
        )

    ledger = Ledger(tmp_path / "a.lock").run(values("a", [0.2, 1])).version(values("b", part))
    assert ledger.outcome[0] == {"h": status}


@pytest.mark.parametrize(("by", "status"), [({"by": "class"}, "exploratory"), ({}, "confirmatory")])
def test_results_that_were_shown_by_class_count_as_seen_for_each_class(tmp_path, by, status):
    first = plan_with_splits(show={"s": {"measure": "accuracy", "terms": ["global", "same"]} | by})
    later = first | {"measures": {"three": {"measure": "accuracy", "class": 3}}}
    later["hypotheses"] = first["hypotheses"] | {"worst": claim("same < global", measure="three")}
    assert Ledger(tmp_path / "a.lock").run(first).version(later).outcome == ({"h": "confirmatory", "worst": status}, [])


def test_adding_a_range_to_a_measure_does_not_make_its_trials_unseen(tmp_path):
    first, later = (
        plan_with_splits(predict, "m", measures={"m": {"measure": "a.py:f"} | more})
        for predict, more in (("same < wrong", {}), ("same > wrong", {"range": [0, 1]}))
    )
    assert Ledger(tmp_path / "a.lock").run(first).version(later).outcome[0] == {"h": "exploratory"}


def test_a_full_blend_undoes_an_earlier_swap_and_is_otherwise_nothing():
    catalog = design(plan_with_splits(conditions={"b": {"swap": "sham", "blend": 1}, "both": ["wrong", "b"]})).catalog
    assert [len(catalog.steps(Cell("bn", name, "accuracy"))) for name in ("b", "both")] == [0, 2]


@pytest.mark.parametrize(("sweep", "cells"), [({"class": [0, 1]}, 4), ({"split": ["train", "test"]}, 2)])
def test_a_family_called_accuracy_is_meant_unless_an_older_lock_could_hold_it(sweep, cells):
    assert len(design(plan_with_splits(measures={"accuracy": {"measure": "accuracy", "sweep": sweep}})).cells) == cells


def test_the_order_of_class_filters_and_parts_does_not_change_a_split():
    splits = {
        "a": {"of": "held", "except": [2, 7]},
        "b": {"of": "a", "classes": [1, 2]},
        "c": {"of": "test", "classes": 1},
    }
    definitions = design(
        plan_with_splits(splits=SPLITS | splits | {"d": {"of": "c", "part": [0.2, 1]}})
    ).catalog.splits.canonical_names
    assert definitions["b"] == definitions["d"]


@pytest.mark.parametrize("weaker", [{"layers": "bn1"}, {"only": "mean"}, {"blend": 0.9}])
def test_a_weaker_swap_is_no_leak_control_for_a_stronger_one(weaker):
    conditions = {"weak": {"swap": "same_class"} | weaker, "weak_leak": ["shuffled", "weak"]}
    for predict, shown, has_flaw in (("same > 0.9", "weak_leak", True), ("weak > 0.9", "leak", False)):
        resolved = design(
            plan_with_splits(predict, "probe", conditions, show={"s": {"measure": "probe", "terms": shown}})
        )
        assert any(find_design_flaws(resolved)) == has_flaw


def test_swept_options_keep_their_types_and_a_change_of_type_is_a_change():
    model = "epochs: 2}, data: {function: a.py:f}, sweep: {data.options.noisy: [false, 1.5]}}"
    assert [m.data.options for m in load(edited("epochs: 2}}", model)).models.values()] == [
        {"noisy": False},
        {"noisy": 1.5},
    ]
    plans = [load(plan_with_splits(conditions={"t": {"transform": "a.py:f", "options": {"x": x}}})) for x in (1, 1.0)]
    assert list(map(str, diff_plans(*plans))) == ['conditions.t.options: {"x": 1} -> {"x": 1.0}']
