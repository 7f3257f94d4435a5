"""Tables and plans that can be judged, but hardly mean what they say."""

import pytest

import hypotest
from tests.checks import find_note
from tests.sources.tables.studies import assert_refusal
from tests.study.results import claim, rows_of, write_plan, write_table

CLOSE = "seed,a,b\n0,0.93,0.91\n1,0.935,0.912\n2,0.931,0.914\n"


@pytest.mark.parametrize(("predict", "verdict"), [("a ~ b", "invalid"), ("a > b", "refuted")])
def test_a_wide_margin_voids_an_equivalence_and_is_noted_beside_a_refutation(study, predict, verdict):
    result = study.verdict(CLOSE, f"predict: {predict}, margin: 0.5")
    assert result.verdict == verdict
    find_note((result.reasons + result.warnings)[:1], "wide_margin", "50 percentage points")
    assert study.verdict(CLOSE, f"predict: {predict}, margin: 0.005").warnings == ()


@pytest.mark.parametrize(("measure", "verdict"), [("accuracy", "invalid"), ("loss", "supported")])
def test_a_margin_of_two_is_a_flaw_unless_the_measure_has_no_bound(study, measure, verdict):
    assert study.verdict(CLOSE, f"predict: a ~ b, margin: 2, measure: {measure}").verdict == verdict


@pytest.mark.parametrize("claimed", ["predict: a > 0.9", "predict: a ~ b, margin: 0.01"])
def test_fractions_against_a_table_in_percent_are_a_flaw(study, claimed):
    result = study.verdict("seed,a,b\n0,93,91\n1,93.5,91.2\n2,93.1,91.4\n", f"{claimed}, measure: accuracy")
    assert result.verdict == "invalid"
    find_note(result.reasons[:1], "fractions_against_percent", "scale: 0.01")


def test_a_wide_margin_on_a_large_effect_is_no_slip(study):
    assert study.verdict("seed,a,b\n0,0.93,0.3\n1,0.95,0.31\n", "predict: a > b, margin: 0.5").warnings == ()


def test_a_negative_accuracy_may_mark_a_failed_run(study):
    content, about = CLOSE.replace("0.912", "-1"), "predict: a > b, measure: {}"
    find_note(study.flaw_notes(content, about.format("accuracy")), "negative_failure_marker", '"b"', "seed 1", "-1")
    assert study.flaws(content, about.format("reward")) == ""


def test_check_tells_of_models_that_share_no_seed(tmp_path):
    write_table(
        tmp_path, [(model, seed, "x", 0.5) for model, seeds in {"a": (0, 1), "b": (2, 3)}.items() for seed in seeds]
    )
    (told,) = hypotest.check(write_plan(tmp_path, {"h": claim("a.x < b.x")}), tmp_path).warnings
    find_note([told], "missing_trials", 'model "a"', '"x"', "seed 2")


def test_a_report_from_a_table_that_has_changed_since(tmp_path):
    write_table(tmp_path, rows_of({"x": [1, 2], "y": [3, 5]}))
    plan = write_plan(tmp_path, {"h": claim("x < y")})
    assert hypotest.run(plan, tmp_path).warnings == ()
    write_table(tmp_path, rows_of({"x": [1, 2], "y": [3, 9]}))
    result = hypotest.report(plan, tmp_path)
    assert [h.comparisons[0].estimate for h in result.verdicts] == [-4.5]
    assert "h" in result.verdicts and "other" not in result.verdicts


def test_a_misspelled_column_is_suggested(study):
    content = "seed,Method,value\n0,a,1\n0,b,2\n1,a,3\n1,b,5\n"
    assert_refusal(study.refusal(content, table="model: Methd"), "unknown_model", "model: Methd", '"Method"')


def test_a_family_that_the_plan_does_not_list_gets_a_note(study):
    content = "model,seed,value\nm[a],0,3\nm[a],1,4\nm[b],0,5\nm[b],1,7\n"
    find_note(study.verdict(content, "predict: m > 2").warnings[:1], "members_from_table", '"m"')
    assert study.verdict(content, "predict: m > 2", top="models: {m: {sweep: {k: [a, b]}}}").warnings == ()
