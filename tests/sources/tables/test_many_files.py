"""Tables whose path is a pattern."""

import gzip
import os

import pytest

import hypotest
from tests.checks import find_note, raises
from tests.sources.tables.studies import by_run, read, verdicts, write_files
from tests.study.results import claim, write_plan

VALUES = {("a", 0): 0.91, ("a", 1): 0.93, ("b", 0): 0.85, ("b", 1): 0.88}
PATTERN = "{model}/{seed}.csv"


def files(text="step,accuracy\n5,{}\n", suffix="csv"):
    return {f"{model}/{seed}.{suffix}": text.format(value) for (model, seed), value in VALUES.items()}


@pytest.mark.parametrize(
    "odd",
    [
        "accuracy,step\r\n0.93,5",
        "Step;Accuracy\n5;0,93\n",
        "# run 1\nstep,accuracy\n5,0.93\n",
        "step,accuracy\n5,0.93".encode("utf-16"),
        gzip.compress(b"step,accuracy\n5,0.93", mtime=0),
        '{"accuracy": 0.93, "seed": 42}',
    ],
)
def test_each_file_may_be_saved_in_its_own_way(tmp_path, odd):
    assert by_run(read(tmp_path, files() | {"a/1.csv": odd}, PATTERN)) == VALUES


@pytest.mark.parametrize(
    ("text", "code", "facts"),
    [
        ("step,accuracy\n\n5,high\n", "not_a_number", ["b/0.csv:3: ", '"high"']),
        ("step,accuracy\n5,0.8,7\n", "too_many_fields", ["b/0.csv:2: ", "3 fields"]),
        ("step,accuracy\n5,0.8\n6,0.7\n", "repeated_rows", ["b/0.csv:3: ", "line 2 of b/0.csv", "line 3 of b/0.csv"]),
        ("step,accuracy\n5,85\n", "mixed_units", ["line 2 of b/0.csv"]),
        ('{"accuracy": 0.', "invalid_json", ["b/0.csv:1: "]),
    ],
)
def test_a_mistake_names_its_file_and_line(tmp_path, text, code, facts):
    with raises(code, *facts):
        read(tmp_path, files() | {"b/0.csv": text}, PATTERN)


@pytest.mark.parametrize("text", ["", "step,accuracy\n"])
def test_a_run_that_has_only_begun_is_missing_even_if_the_plan_lists_no_seeds(tmp_path, text):
    found = read(tmp_path, files() | {"a/2.csv": text, "b/2.csv": text}, PATTERN)
    find_note(verdicts(found)["claim"].reasons[:1], "missing_trials", "missing", "seed 2")
    (warning,) = found.measurements.warnings()
    find_note([warning], "empty_files", "2 files", "a/2.csv, b/2.csv")


def test_a_faulty_file_of_no_model_of_the_plan_is_passed_over(tmp_path):
    assert by_run(read(tmp_path, files() | {"notes/0.csv": b"\0\1"}, PATTERN)) == VALUES


def test_a_validation_score_chooses_among_steps_and_settings_but_not_among_data_sets(tmp_path):
    def sweep(column):
        rows = [
            (m, s, lr, val, v - lr) for (m, s), v in VALUES.items() for lr, val in ((0.1, "nan"), (0, 0.7), (0.2, 0.7))
        ]
        text = "\n".join(",".join(map(str, row)) for row in [("model", "seed", column, "val_acc", "accuracy"), *rows])
        return read(
            tmp_path,
            {"r.csv": text},
            {"path": "r.csv", "best": {"max": "val_acc"}},
            measures={"accuracy": {}},
        )

    assert by_run(found := sweep("lr")) == VALUES and not found.measurements.manifest.flaws
    assert [flaw.accept_name for flaw in sweep("dataset").measurements.manifest.flaws] == ["mixed_repeats"]


def test_files_may_arrive_after_the_lock_but_not_change(tmp_path):
    def standing():
        return hypotest.check(plan, tmp_path).standing

    plan = write_plan(tmp_path, {"h": claim("a > b")}, table="**/{model}/{seed}.json", seeds=2)
    hypotest.register(plan)
    written = files('{{"accuracy": {}}}', "json")
    write_files(tmp_path, {name: text for name, text in written.items() if name != "b/1.json"})
    (early,) = hypotest.run(plan, tmp_path).verdicts
    assert (early.verdict, early.status) == ("invalid", "confirmatory")
    write_files(tmp_path, {"b/1.json": written["b/1.json"]})
    assert standing().status == {"h": "confirmatory"}
    os.utime(tmp_path / "b/1.json", (0, 0))
    assert standing().status == {"h": "retrospective"}
    write_files(tmp_path, written | {"a/0.json": {"accuracy": 0.99}})
    assert standing().status == {"h": "exploratory"}
    find_note(standing().notes[:1], "table_values_changed", "1 value", "replaced")


def test_one_file_that_matches_makes_a_plan_retrospective_and_so_do_files_beside_a_misspelled_pattern(tmp_path):
    write_files(tmp_path, {f"runs/{name}": text for name, text in files().items()})
    plan = write_plan(tmp_path, {"h": claim("a > b")}, table=f"runs/{PATTERN}", seeds=2)
    assert hypotest.check(plan).standing.status == {"h": "retrospective"}
    plan = write_plan(tmp_path, {"h": claim("a > b")}, table=f"run/{PATTERN}", seeds=2)
    assert hypotest.register(plan).warnings[0].code == "similar_table_exists"
    write_files(tmp_path, {f"run/{name}": text for name, text in files().items()})
    assert hypotest.check(plan).standing.status == {"h": "retrospective"}


def test_a_faulty_file_of_a_familys_member_is_refused(tmp_path):
    members = {name.replace("a/", f"a[{label}]/"): text for label in (1, 2) for name, text in files().items()}
    with raises("invalid_json", "a[2]/0.csv"):
        read(tmp_path, members | {"a[2]/0.csv": '{"acc'}, PATTERN)


@pytest.mark.parametrize(
    ("name", "task", "flaws"),
    [("2026-02-01_hard", "hard", 0), ("2026-02-01_easy", "hard", 1), ("2026-02-01_hard", "easy", 1)],
)
def test_logs_of_another_task_are_no_repeats(tmp_path, name, task, flaws):
    def log(task):
        return {"eval": {"task": task}, "samples": [{"id": i, "accuracy": i % 2} for i in range(9)]}

    logs = {"a/2026-01-01_hard.json": log("hard"), "b/2026-01-01_hard.json": log("hard"), f"a/{name}.json": log(task)}
    found = read(tmp_path, logs, {"path": "{model}/*.json", "rows": "samples", "example": "id", "repeats": "mean"})
    assert [flaw.accept_name for flaw in found.measurements.manifest.flaws] == ["mixed_repeats"] * flaws


def test_a_reader_is_told_what_the_best_row_was_chosen_from(tmp_path):
    logs = files("epoch;kind;val_acc;accuracy\n0;adam;0,5;0\n1;sgd;0,7;{}\n") | {
        "b/1.csv": "val_acc,accuracy\n0.1,0.88"
    }
    table = {"path": PATTERN, "best": {"max": "val_acc"}}
    found = read(tmp_path, logs, table, "accuracy(a) > val_acc(b)")
    (result,) = verdicts(found)
    assert result.verdict == "invalid" and {flaw.accept_name for flaw in found.measurements.manifest.flaws} == {
        "unequal_progress",
        "mixed_repeats",
    }
    told = [*result.reasons, *found.measurements.warnings(), *result.warnings]
    find_note(told, "unequal_progress", "between 1 and 2")
    find_note(told, "best_across_hyperparameters", '"kind"')
    find_note(told, "mixed_repeats", "also the measure")


def test_numbers_as_keys_can_be_captured(tmp_path):
    runs = {f"{model}.json": {seed: {"accuracy": VALUES[model, seed]} for seed in (0, 1)} for model in "ab"}
    assert by_run(read(tmp_path, runs, "{model}.json", measures={"accuracy": {"column": "{seed}.accuracy"}})) == VALUES
