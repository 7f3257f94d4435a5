"""What a prediction comes down to: weights on trials, and one-sided links."""

import pytest

from hypotest.plan.catalog import Cell
from tests.plan.plans import CONDITIONS, LAYERS, NET, claim, design, lab, refusal, table

MORE = CONDITIONS | {
    "layer": {"swap": "same_class", "sweep": "each_layer"},
    "blend": {"swap": "same_class", "sweep": {"blend": [0.5, 1]}},
    "other": {"swap": "wrong_class", "sweep": {"blend": [1, 0.5]}},
    "mean": {"swap": "same_class", "only": "mean"},
    "same-wrong": {"swap": "random_class"},
    "größer 2": {},
    "7": {},
}
TWO = {"bn": NET, "gn": NET | {"norm": "group"}}
LOADED = {"architecture": "resnet8", "checkpoint": "a.pt"}


def comparisons(predict, **sections):
    return design(lab(predict, conditions=MORE, **sections)).hypotheses[0].comparisons


def texts(predict, **sections):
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
    ("relation", "links"),
    [("<", [(-1, -0.1)]), (">", [(1, 0.1)]), ("~", [(1, -0.1), (-1, 0.1)]), ("!=", [(-1, -0.1), (1, 0.1)])],
)
def test_links_and_their_boundaries(relation, links):
    assert list(comparisons(claim(f"same {relation} wrong", margin=0.1))[0].one_sided_tests) == links


def test_a_chain_is_a_list_of_its_neighbours():
    assert comparisons("same < wrong < global") == comparisons(["same < wrong", "wrong < global"])


def test_a_comparison_stated_twice_is_one_link():
    assert texts(["same < wrong", "wrong > same", "same > wrong"]) == ["same < wrong", "same > wrong"]


def test_families_pair_by_label_and_not_by_order():
    assert texts("blend < other") == ["blend[0.5] < other[0.5]", "blend[1] < other[1]"]
    assert texts("global > blend") == ["global > blend[0.5]", "global > blend[1]"]


def test_a_term_may_name_its_own_model_and_measure():
    hypothesis = claim("fit(gn.same) < same", model="bn", measure="accuracy")
    (found,) = comparisons(hypothesis, models=TWO, measures={"fit": {"measure": "accuracy", "split": "train"}})
    assert found.difference.weights == {Cell("gn", "same", "fit"): 1, Cell("bn", "same", "accuracy"): -1}


def test_a_list_of_models_repeats_only_the_bare_terms():
    found = texts(claim(["same < wrong", "bn.same < gn.same"], model=["bn", "gn"]), models=TWO)
    assert found == ["bn: same < wrong", "bn: bn.same < gn.same", "gn: same < wrong"]


def test_in_a_table_without_conditions_models_are_terms():
    models = {name: {"sweep": {"data": ["a", "b"]}} for name in ("ours", "base")}
    (found,) = design(table("mean(ours - base) > 0", models=models)).hypotheses[0].comparisons
    weights = {cell.model: weight for cell, weight in found.difference.weights.items()}
    assert weights == {"ours[a]": 0.5, "base[a]": -0.5, "ours[b]": 0.5, "base[b]": -0.5}


def test_given_takes_the_hypothesis_model_but_not_its_margin():
    found = design(lab(claim("same < wrong", model="gn", margin=0.1, given="global > 0.9"), models=TWO)).hypotheses[0]
    assert [(c.cells, c.margin) for c in found.given] == [((Cell("gn", "global", "accuracy"),), 0)]


def test_only_the_trials_that_are_named_run():
    plan = lab("same > 0", conditions=MORE, controls={"c": {"predict": "sham > 0"}}, show={"s": {"terms": "blend"}})
    assert [cell.condition for cell in design(plan).cells] == ["sham", "same", "blend[0.5]", "blend[1]"]
    assert len(list(design(plan).trials())) == 12


@pytest.mark.parametrize(
    ("predict", "expected"),
    [("gn.same < gn.wrong", True), ("bn.blend[1] < bn.global", True), ("bn.same < bn.wrong", False)],
)
def test_by_construction_is_read_from_the_structure(predict, expected):
    assert comparisons(predict, models=TWO)[0].is_constant is expected


@pytest.mark.parametrize(
    ("predict", "marked", "words"),
    [
        ("same", "same", "makes no comparison"),
        ("same <", "", "ends where a name or a number"),
        ("same <= wrong", "<=", "Write < or >"),
        ("same == wrong", "==", "a ~ b"),
        ("same < wrong and sham < global", "and", "YAML list"),
        ("same > 0,5", ",", "with a point"),
        ("same > 50%", "%", "fractions"),
        ("“same < wrong”", "“", "curly quotes"),
        ("2 same < wrong", "same", "multiply with *"),
        ("(same < wrong)", "<", "Close each bracket"),
        ("same < `wrong", "`", "Close the backtick"),
        ("same < 1e999", "1e999", "too large"),
        ("same < 1e99 * 1e99", "1e99 * 1e99", "too large"),
        ("(" * 31 + "same" + ")" * 31 + " < 1", "(", "nested"),
        ("__import__('os') < 1", "'", "a name or a number"),
        ("same / wrong > 2", "same / wrong", "linear"),
        ("same * wrong > 2", "same * wrong", "linear"),
        ("same / 0 > 2", "same / 0", "divides by zero"),
        ("sum(same) > 2", "sum(same)", "not a family"),
        ("max(blend) > 2", "max", "not a measure"),
        ("gn.same < same", "gn", "not a model"),
        ("blend[0.7] < same", "blend[0.7]", "The members of that family are: blend[0.5], blend[1]"),
        ("blend < layer", "blend < layer", "labels differ"),
        ("same-wrong > 0", "same - wrong", "without backticks"),
        ("same < 7", "7", "both a name and a number"),
        ("1 < 2", "1 < 2", "two constants"),
        ("same < same + 1", "same < same + 1", "with itself"),
        ("same ~ wrong", "~", 'Add "margin:"'),
    ],
)
def test_a_faulty_prediction_has_its_fault_marked(predict, marked, words):
    error = refusal(lab(predict, conditions=MORE))
    assert words in str(error)
    assert error.quote.text[error.quote.start : error.quote.end] == marked


@pytest.mark.parametrize(
    ("plan", "words"),
    [
        (lab(models=TWO), "does not say which model"),
        (lab(measures={name: {"measure": "accuracy"} for name in "ab"}), "does not say which measure"),
        (lab("bn.same < gn.same", models=TWO | {"gn": NET | {"seeds": [0, 1, 3]}}), "same seeds"),
        (lab("gn.layer > 0", models=TWO, conditions=MORE), 'not a condition of model "gn"'),
        (lab(claim("same < wrong", margin=0.1, given="sham ~ global")), '"given" takes no margin'),
        (lab(show={"s": {"terms": "1"}}), "shows a constant"),
        (lab(seeds=1, analysis={"examples": "fixed"}), "two differences or more"),
        (lab(seeds=None, models={"bn": LOADED}, analysis={"examples": "fixed"}), "examples: sampled"),
        (lab(analysis={"looks": [2, 4]}), "a look at 4 seeds lies beyond the plan's 3"),
        (lab(analysis={"looks": [3, 2]}), "rising numbers of seeds"),
        (lab(analysis={"looks": [1, 2]}), "from 2 up"),
        (lab(analysis={"spending": "obrien_fleming"}), 'does nothing without "looks"'),
        (lab(analysis={"skew": -1}), "a number from 0 to 3"),
        (lab(analysis={"folds": 3}), "is for a table"),
        (lab(analysis={"paired": False, "test": "wilcoxon"}), "Welch"),
        (table(seeds=None, analysis={"looks": [2]}), "looks need the seeds"),
        (table(seeds=7, analysis={"folds": 5}), "no whole number of runs of 5-fold"),
        (table(seeds=10, analysis={"folds": 5, "looks": [5]}), "do not go together"),
        (lab(analysis={"unit": "example"}), "serves a single network"),
        (lab(analysis={"unit": "class"}), "serves a single network"),
    ],
)
def test_a_prediction_that_cannot_be_judged(plan, words):
    assert words in str(refusal(plan))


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
        assert "different examples" in refusal(plan(predict)).problem
