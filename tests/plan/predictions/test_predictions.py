"""How a prediction is resolved into weights on cells and one-sided tests, and which predictions are rejected."""

import re

import pytest

from hypotest.plan.catalog import Cell
from tests.checks import states
from tests.plan.plans import CONDITIONS, LAYERS, NET, claim, design, lab, refusal, table

EXTRA_CONDITIONS = CONDITIONS | {
    "layer": {"swap": "same_class", "sweep": "each_layer"},
    "blend": {"swap": "same_class", "sweep": {"blend": [0.5, 1]}},
    "other": {"swap": "wrong_class", "sweep": {"blend": [1, 0.5]}},
    "mean": {"swap": "same_class", "only": "mean"},
    "same-wrong": {"swap": "random_class"},
    "größer 2": {},
    "7": {},
}
TWO_MODELS = {"bn": NET, "gn": NET | {"norm": "group"}}
LOADED = {"architecture": "resnet8", "checkpoint": "a.pt"}


def comparisons(predict, **sections):
    return design(lab(predict, conditions=EXTRA_CONDITIONS, **sections)).hypotheses[0].comparisons


def comparison_labels(predict, **sections):
    return [comparison.label for comparison in comparisons(predict, **sections)]


@pytest.mark.parametrize(
    ("predict", "weights", "constant"),
    [
        ("same < wrong", {"same": 1, "wrong": -1}, 0),
        ("same > 0.9", {"same": 1}, -0.9),
        ("1/4 < same", {"same": -1}, 0.25),
        ("global - (same - sham) / 2 > -wrong * 3 + 1e-2", {"global": 1, "same": -0.5, "sham": 0.5, "wrong": 3}, -0.01),
        ("global − same ≠ 2 × sham", {"global": 1, "same": -1, "sham": -2}, 0),
        ("global - same > 2 * sum(global - layer)", {"global": -5, "same": -1} | {f"layer[{n}]": 2 for n in LAYERS}, 0),
        ("mean(blend) > mean", {"blend[0.5]": 0.5, "blend[1]": 0.5, "mean": -1}, 0),
        ("sum(blend - 0.25) > 0", {"blend[0.5]": 1, "blend[1]": 1}, -0.5),
        ("blend[.50] < blend [ 1.0 ]", {"blend[0.5]": 1, "blend[1]": -1}, 0),
        ("layer[layer1.0.bn1] > blend[1/2]", {"layer[layer1.0.bn1]": 1, "blend[0.5]": -1}, 0),
        ("`same-wrong` < `größer 2`", {"same-wrong": 1, "größer 2": -1}, 0),
        ("(same) - wrong > 0", {"same": 1, "wrong": -1}, 0),
        ("`7` < 07", {"7": 1}, -7),
    ],
)
def test_left_minus_right(predict, weights, constant):
    (comparison,) = comparisons(predict)
    assert {cell.condition: weight for cell, weight in comparison.difference.weights.items()} == weights
    assert comparison.difference.constant == constant


@pytest.mark.parametrize(
    ("relation", "sides_and_boundaries"),
    [("<", [(-1, -0.1)]), (">", [(1, 0.1)]), ("~", [(1, -0.1), (-1, 0.1)]), ("!=", [(-1, -0.1), (1, 0.1)])],
)
def test_each_relation_gives_its_one_sided_tests(relation, sides_and_boundaries):
    assert list(comparisons(claim(f"same {relation} wrong", margin=0.1))[0].one_sided_tests) == sides_and_boundaries


def test_a_chain_is_a_list_of_its_neighbours():
    assert comparisons("same < wrong < global") == comparisons(["same < wrong", "wrong < global"])


def test_a_comparison_stated_twice_is_tested_once():
    assert comparison_labels(["same < wrong", "wrong > same", "same > wrong"]) == ["same < wrong", "same > wrong"]


def test_families_pair_by_label_and_not_by_order():
    assert comparison_labels("blend < other") == ["blend[0.5] < other[0.5]", "blend[1] < other[1]"]
    assert comparison_labels("global > blend") == ["global > blend[0.5]", "global > blend[1]"]


def test_a_term_may_name_its_own_model_and_measure():
    hypothesis = claim("fit(gn.same) < same", model="bn", measure="accuracy")
    (comparison,) = comparisons(
        hypothesis, models=TWO_MODELS, measures={"fit": {"measure": "accuracy", "split": "train"}}
    )
    assert comparison.difference.weights == {Cell("gn", "same", "fit"): 1, Cell("bn", "same", "accuracy"): -1}


def test_a_list_of_models_applies_only_to_terms_that_name_no_model():
    labels = comparison_labels(claim(["same < wrong", "bn.same < gn.same"], model=["bn", "gn"]), models=TWO_MODELS)
    assert labels == ["bn: same < wrong", "bn: bn.same < gn.same", "gn: same < wrong"]


def test_in_a_table_without_conditions_models_are_terms():
    models = {name: {"sweep": {"data": ["a", "b"]}} for name in ("ours", "base")}
    (comparison,) = design(table("mean(ours - base) > 0", models=models)).hypotheses[0].comparisons
    weights = {cell.model: weight for cell, weight in comparison.difference.weights.items()}
    assert weights == {"ours[a]": 0.5, "base[a]": -0.5, "ours[b]": 0.5, "base[b]": -0.5}


def test_given_takes_the_hypothesis_model_but_not_its_margin():
    resolved = design(
        lab(claim("same < wrong", model="gn", margin=0.1, given="global > 0.9"), models=TWO_MODELS)
    ).hypotheses[0]
    assert [(c.cells, c.margin) for c in resolved.given] == [((Cell("gn", "global", "accuracy"),), 0)]


def test_only_the_trials_that_are_named_run():
    plan = lab(
        "same > 0", conditions=EXTRA_CONDITIONS, controls={"c": {"predict": "sham > 0"}}, show={"s": {"terms": "blend"}}
    )
    assert [cell.condition for cell in design(plan).cells] == ["sham", "same", "blend[0.5]", "blend[1]"]
    assert len(list(design(plan).trials())) == 12


@pytest.mark.parametrize(
    ("predict", "expected"),
    [("gn.same < gn.wrong", True), ("bn.blend[1] < bn.global", True), ("bn.same < bn.wrong", False)],
)
def test_a_comparison_is_constant_if_its_steps_have_no_effect_on_the_network(predict, expected):
    assert comparisons(predict, models=TWO_MODELS)[0].is_constant is expected


@pytest.mark.parametrize(
    ("predict", "underlined", "code", "facts"),
    [
        ("same", "same", "no_comparison", []),
        ("same <", "", "unexpected_token", ["ends"]),
        ("same <= wrong", "<=", "unexpected_token", ["< or >"]),
        ("same == wrong", "==", "unexpected_token", ["a ~ b"]),
        ("same < wrong and sham < global", "and", "unexpected_token", ["YAML list"]),
        ("same > 0,5", ",", "unexpected_token", ["point"]),
        ("same > 50%", "%", "unexpected_token", ["fractions"]),
        ("“same < wrong”", "“", "unexpected_token", ["curly"]),
        ("2 same < wrong", "same", "unexpected_token", ["*"]),
        ("(same < wrong)", "<", "unexpected_token", ["bracket"]),
        ("same < `wrong", "`", "unexpected_token", ["backtick"]),
        ("same < 1e999", "1e999", "number_too_large", []),
        ("same < 1e99 * 1e99", "1e99 * 1e99", "number_too_large", []),
        ("(" * 31 + "same" + ")" * 31 + " < 1", "(", "nested_too_deeply", []),
        ("__import__('os') < 1", "'", "unexpected_token", ["a name or a number"]),
        ("same / wrong > 2", "same / wrong", "nonlinear_prediction", []),
        ("same * wrong > 2", "same * wrong", "nonlinear_prediction", []),
        ("same / 0 > 2", "same / 0", "division_by_zero", []),
        ("sum(same) > 2", "sum(same)", "not_a_family", []),
        ("max(blend) > 2", "max", "unknown_measure", []),
        ("gn.same < same", "gn", "unknown_model", []),
        ("blend[0.7] < same", "blend[0.7]", "unknown_condition", ["blend[0.5], blend[1]"]),
        ("blend < layer", "blend < layer", "family_labels_differ", []),
        ("same-wrong > 0", "same - wrong", "name_needs_backticks", []),
        ("same < 7", "7", "ambiguous_number", []),
        ("1 < 2", "1 < 2", "compares_constants", []),
        ("same < same + 1", "same < same + 1", "compares_with_itself", []),
        ("same ~ wrong", "~", "equivalence_without_margin", ['"margin:"']),
    ],
)
def test_the_mistake_in_a_prediction_is_underlined(predict, underlined, code, facts):
    error = refusal(lab(predict, conditions=EXTRA_CONDITIONS))
    assert error.code == code and states(str(error), *facts), str(error)
    assert error.quote.text[error.quote.start : error.quote.end] == underlined


@pytest.mark.parametrize(
    ("plan", "code", "facts"),
    [
        (lab(models=TWO_MODELS), "model_not_given", []),
        (lab(measures={name: {"measure": "accuracy"} for name in "ab"}), "measure_not_given", []),
        (lab("bn.same < gn.same", models=TWO_MODELS | {"gn": NET | {"seeds": [0, 1, 3]}}), "different_seeds", []),
        (lab("gn.layer > 0", models=TWO_MODELS, conditions=EXTRA_CONDITIONS), "unknown_condition", ['"gn"']),
        (lab(claim("same < wrong", margin=0.1, given="sham ~ global")), "equivalence_without_margin", ['"given"']),
        (lab(show={"s": {"terms": "1"}}), "shown_constant", []),
        (lab(seeds=1, analysis={"examples": "fixed"}), "too_few_seeds", []),
        (
            lab(seeds=None, models={"bn": LOADED}, analysis={"examples": "fixed"}),
            "too_few_seeds",
            ["examples: sampled"],
        ),
        (lab(analysis={"looks": [2, 4]}), "look_beyond_budget", ["4 seeds", re.compile(r"\b3\b")]),
        (lab(analysis={"looks": [3, 2]}), "invalid_looks", ["increasing"]),
        (lab(analysis={"looks": [1, 2]}), "invalid_looks", ["starting at 2"]),
        (lab(analysis={"spending": "obrien_fleming"}), "option_has_no_effect", ['"spending"', '"looks"']),
        (lab(analysis={"skew": -1}), "skew_out_of_range", ["0 to 3"]),
        (lab(analysis={"folds": 3}), "folds_without_table", []),
        (lab(analysis={"paired": False, "test": "wilcoxon"}), "incompatible_analysis_options", ["Welch"]),
        (table(seeds=None, analysis={"looks": [2]}), "looks_without_seeds", []),
        (table(seeds=7, analysis={"folds": 5}), "incomplete_folds", ["5-fold"]),
        (table(seeds=10, analysis={"folds": 5, "looks": [5]}), "incompatible_analysis_options", []),
        (lab(analysis={"unit": "example"}), "unit_with_several_seeds", []),
        (lab(analysis={"unit": "class"}), "unit_with_several_seeds", []),
    ],
)
def test_a_prediction_that_cannot_be_tested_is_rejected(plan, code, facts):
    error = refusal(plan)
    assert error.code == code and states(str(error), *facts), str(error)


@pytest.mark.parametrize("unit", ["example", "class"])
def test_one_network_pairs_only_on_the_same_images(unit):
    def plan(predict):
        models = {"a": LOADED, "b": LOADED | {"checkpoint": "b.pt"}, "c": LOADED | {"data": {"path": "digits"}}}
        measures = {"fit": {"measure": "accuracy", "split": "train"}}
        return lab(
            claim(predict, measure="accuracy"), seeds=None, models=models, measures=measures, analysis={"unit": unit}
        )

    assert design(plan("a.same < b.same")).hypotheses
    for predict in ("a.same < c.same", "a.same < fit(a.same)"):
        assert refusal(plan(predict)).code == "different_examples"
