"""The plans in tests/cases/tables, whose second lines give the p that scipy or a closed form gives."""

import re
import shutil
from pathlib import Path

import pytest

import hypotest
from tests.checks import codes, find_note
from tests.sources.tables.studies import imported, verdicts
from tests.study.results import page_texts, text_of

CASES = sorted((Path(__file__).parents[2] / "cases" / "tables").iterdir())


def right_p(case):
    return float(re.search(r"p (?:=|near) ([0-9.e-]*[0-9])", (case / "plan.yaml").read_text())[1])


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_case_gives_its_p(case):
    found = imported(case / "plan.yaml")
    (result,) = verdicts(found)
    assert result.p == pytest.approx(right_p(case), rel=0.01 if case.name == "data_sets_and_seeds" else 1e-5)
    expected_notes = ["examples_may_be_tasks"] if case.name == "data_sets_and_seeds" else []
    assert result.verdict != "invalid" and codes(found.measurements.warnings()) == expected_notes


def changed(case, folder, old="", new=""):
    """Return a copy of a case from tests/cases/results, with one edit to its plan."""
    plan = shutil.copytree(CASES[0].parents[1] / "results" / case, folder / case) / "plan.yaml"
    assert old in plan.read_text()
    plan.write_text(plan.read_text().replace(old, new))
    return plan


@pytest.mark.parametrize(
    ("case", "old", "new", "verdict", "estimate", "p"),
    [
        ("absent_label", "", "", "supported", 0.0182, pytest.approx(1e-6, abs=5e-7)),
        ("inspect_errored_epochs", "", "", "inconclusive", 0.013, pytest.approx(0.41, abs=0.005)),
        ("item_names", "", "", None, None, pytest.approx(0.03141, abs=5e-6)),
        ("item_names", "example: id", "example: key", None, None, pytest.approx(0.03141, abs=5e-6)),
        ("trainer_best_model", "", "", "refuted", -0.0167, pytest.approx(1 - 9.2e-5, abs=5e-7)),
        ("folds_in_columns", "", "", "inconclusive", None, pytest.approx(0.0576, abs=5e-5)),
    ],
)
def test_results_as_tools_write_them(tmp_path, case, old, new, verdict, estimate, p):
    (result,) = verdicts(imported(changed(case, tmp_path, old, new)))
    assert result.p == p and verdict in (None, result.verdict)
    assert estimate is None or result.comparisons[0].estimate == pytest.approx(estimate, abs=6e-4)


@pytest.mark.parametrize(
    ("case", "old", "new", "code", "facts"),
    [
        ("inspect_errored_epochs", ", missing: 0", "", "missing_trials", ['"missing: 0"']),
        ("absent_label", ", where: {metrics.1.n_ref: {not: 0}}", "", "missing_trials", ['"where"', '"not"']),
        ("folds_in_columns", "analysis: {folds: 10}", "", "dependent_seeds", ["[dependent_seeds]"]),
        (
            "log_likelihoods",
            "ppl: {measure: perplexity, log_likelihood: perplexity}",
            "perplexity: {}",
            "impossible_negative_value",
            [],
        ),
        (
            "trainer_best_model",
            'state.json"}\nseeds: 6\nmeasures: {accuracy: {column: best_metric',
            'state.json", rows: log_history, repeats: last}\nseeds: 6\nmeasures: {accuracy: {column: eval_accuracy',
            "not_the_best",
            ["[not_the_best]"],
        ),
    ],
)
def test_a_plan_that_would_misread_them_gives_no_verdict(tmp_path, case, old, new, code, facts):
    (result,) = verdicts(imported(changed(case, tmp_path, old, new)))
    assert result.verdict == "invalid"
    find_note(result.reasons, code, *facts)


def test_the_first_page_counts_the_failures_of_each_side(tmp_path):
    plan = changed("inspect_errored_epochs", tmp_path)
    errors = [(plan.parent / "data" / f"{name}.json").read_text().count('"error"') for name in ("alder", "birch")]
    result = hypotest.run(plan, tmp_path)
    assert f"{errors[0]} of 160 for alder, {errors[1]} of 160 for birch" in page_texts(result.pdf)[0]
    assert hypotest.verify(result.pdf).complete


def test_an_excluding_filter_is_locked_and_withheld_like_any_other(tmp_path):
    plan = changed("absent_label", tmp_path, "{not: 0}", "{not: [0, secret-site]}")
    assert "not 0 or secret-site" in text_of(hypotest.run(plan, tmp_path).pdf)
    anonymous = hypotest.report(plan, tmp_path, anonymous=True).pdf
    assert "secret-site" not in text_of(anonymous) and hypotest.verify(anonymous).complete
