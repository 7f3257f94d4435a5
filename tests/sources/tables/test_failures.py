"""Failed samples and runs are scored by `missing` or make the verdict invalid. They are never dropped."""

import math

import pytest

from tests.checks import codes, find_note, raises, states
from tests.sources.tables.studies import by_run, read, verdicts

CLAIM = "predict: a > 0"
MISSING = "measures: {value: {missing: -1}}"


@pytest.mark.parametrize("repeats", ["last", "mean"])
def test_a_repeat_without_a_score_is_a_failure(study, repeats):
    content, table = "seed,a\n0,5\n1,7\n0,\n", f"repeats: {repeats}"
    assert math.isnan(study.values(content, CLAIM, table=table)[0])
    find_note(study.verdict(content, CLAIM, table=table).reasons[:1], "missing_trials", "line 4")
    assert study.values(content, CLAIM, table=table, top=MISSING) == [-1 if repeats == "last" else 2, 7]
    assert study.values(content, CLAIM, table=f"{table}, where: {{a: {{not: null}}}}") == [5, 7]


def test_a_last_record_about_something_else_is_no_failure(study):
    content = '{"seed": 0, "a": 5}\n{"seed": 1, "a": 7}\n{"seed": 0, "total_seconds": 9}\n{"seed": 1, "done": true}\n'
    assert study.values(content, CLAIM, table="repeats: last", name="log.jsonl") == [5, 7]


def test_missing_scores_an_empty_cell_and_a_nan_after_scaling(study):
    content, top = "seed,a\n0,50\n1,\n2,nan\n3,70\n", "measures: {value: {scale: 0.01, missing: 0.1}}"
    assert study.values(content, CLAIM, top=top) == [0.5, 0.1, 0.1, 0.7]
    find_note(study.notes(content, CLAIM, top=top), "failures_scored", "2 of 4", "model.a")


@pytest.mark.parametrize(
    "last", [{}, {"b/2.csv": ""}, {"b/2.csv": "step,acc\n1,\n2,\n"}], ids=["no file", "no row", "log"]
)
def test_missing_never_scores_a_run_that_has_no_result_yet(tmp_path, last):
    files = {f"{m}/{s}.csv": f"step,acc\n2,0.{s + 3}\n" for m in "ab" for s in range(3) if (m, s) != ("b", 2)}
    table = {"path": "{model}/{seed}.csv", "repeats": "last"}
    found = read(tmp_path, files | last, table, seeds=3, measures={"acc": {"missing": 0}})
    assert ("b", 2) not in by_run(found) and verdicts(found)["claim"].verdict == "invalid"


def test_missing_never_scores_a_model_whose_column_has_another_name(tmp_path):
    files = {"a.csv": "seed,acc\n0,0.5\n1,0.6\n", "b.csv": "seed,accuracy\n0,0.7\n1,0.8\n"}
    found = read(tmp_path, files, "{model}.csv", measures={"acc": {"missing": 0}})
    assert verdicts(found)["claim"].verdict == "invalid"


@pytest.mark.parametrize(
    ("state", "is_flawed"), [("crashed", True), ("RUNNING", True), ("failed", True), ("done", False)]
)
def test_the_value_of_a_run_that_did_not_finish_is_a_flaw(study, state, is_flawed):
    content = f"seed,State,a\n0,finished,5\n1,{state},7\n2,finished,6\n"
    flaws = study.flaw_notes(content, CLAIM)
    assert any(flaw.code == "unequal_progress" and states(flaw, "State", f'"{state}"') for flaw in flaws) is is_flawed
    assert study.flaws(content, CLAIM, table=f"where: {{State: {{not: {state}}}}}") == ""


def test_a_cancelled_log_is_not_averaged_in(tmp_path):
    def log(model, status, count):
        return {"status": status, "model": model, "samples": [{"id": i, "acc": i % 2} for i in range(count)]}

    files = {"1.json": log("a", "success", 8), "2.json": log("b", "success", 8), "3.json": log("b", "cancelled", 3)}
    table = {"path": "*.json", "rows": "samples", "example": "id", "repeats": "mean"}
    (result,) = verdicts(read(tmp_path, files, table, measures={"acc": {}}))
    assert result.verdict == "invalid"
    find_note(result.reasons[:1], "unequal_progress", '"cancelled"')


def test_an_example_may_have_failed_as_its_outcome(study):
    rows = [f"{model},{i},{'failed' if i % 2 else 'passed'},{1 - i % 2}" for model in "ab" for i in range(6)]
    assert study.flaws("\n".join(["model,id,status,value", *rows]), table="example: id") == ""


@pytest.mark.parametrize(
    ("measure", "is_flawed"),
    [("mse: {column: a}", True), ("accuracy: {column: a}", True), ("mse: {column: a, scale: -1}", False)]
    + [(f"{name}: {{column: a}}", False) for name in ("neg_mse", "log_ppl", "reward", "delta_accuracy")],
)
def test_a_measure_that_cannot_be_negative(study, measure, is_flawed):
    flaws = study.flaw_notes("model,seed,a\nm,0,-0.5\nm,1,-0.7\n", "predict: m < 1", top=f"measures: {{{measure}}}")
    assert ("impossible_negative_value" in codes(flaws)) is is_flawed


def test_a_score_for_failures_outside_the_range_is_refused(study):
    with raises("missing_score_outside_range"):
        study.read("seed,a\n0,1\n", CLAIM, top="measures: {value: {range: [0, 1], missing: 100}}")
