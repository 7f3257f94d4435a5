"""Runs that do not pair, and folds."""

import shutil
from pathlib import Path

import pytest
from scipy import stats

import hypotest
from tests.checks import codes, find_note
from tests.sources.tables.studies import delimited
from tests.study.results import claim, text_of, write_plan, write_table

CASES = Path(__file__).parents[2] / "cases/tables"
OURS, THEIRS = [0.81, 0.83, 0.8, 0.82, 0.84], [0.78, 0.77, 0.8, 0.79, 0.76, 0.78]
WELCH = stats.ttest_ind(OURS, THEIRS, equal_var=False, alternative="greater").pvalue
UNPAIRED = "analysis: {paired: false}"
RUNS = [("a", value) for value in OURS] + [("b", value) for value in THEIRS]


@pytest.mark.parametrize(
    ("case", "p", "words"),
    [
        ("unpaired_seeds", 0.00110524, "5 and 6 unpaired runs"),
        ("no_seed_column", 0.00110524, "Welch t test"),
        ("repeated_folds", 0.151866, "Nadeau and Bengio’s correction for 10 folds"),
    ],
)
def test_the_cases_give_their_p_and_verify(tmp_path, case, p, words):
    result = hypotest.run(shutil.copytree(CASES / case, tmp_path / case) / "plan.yaml", tmp_path)
    assert result.verdicts["claim"].p == pytest.approx(p, rel=1e-5)
    assert words in text_of(result.pdf) and hypotest.verify(result.pdf).complete


@pytest.mark.parametrize(
    "rows",
    [
        [("model", "score"), *RUNS],
        [("condition", "score"), *RUNS[::-1]],
        [("model", "run", "score"), *((name, number, value) for number, (name, value) in enumerate(RUNS))],
        [("condition", "seed", "score"), *((name, 7 * seed, value) for seed, (name, value) in enumerate(RUNS))],
        [("a", "b"), *zip([*OURS, ""], THEIRS, strict=True)],
        [("seed", "a", "b"), *((7 * i % 11, *((v, "") if n == "a" else ("", v))) for i, (n, v) in enumerate(RUNS))],
        [("model", *(f"seed_{i}" for i in range(6))), ("a", *OURS, ""), ("b", *THEIRS)],
    ],
    ids=lambda rows: ",".join(rows[0]),
)
def test_each_layout_gives_welchs_test(study, rows):
    measure = ", measure: score" if "score" in rows[0] else ""
    result = study.verdict(delimited(rows), f"predict: a > b{measure}", top=UNPAIRED)
    assert (result.p, result.comparisons[0].runs, result.verdict != "invalid") == (pytest.approx(WELCH), (5, 6), True)


def test_a_count_of_seeds_is_a_count_of_runs(study):
    rows = [("model", "seed", "value"), *((name, 100 + seed, value) for seed, (name, value) in enumerate(RUNS))]
    counted = study.verdict(delimited(rows), top=f"{UNPAIRED}\nmodels: {{a: {{seeds: 5}}, b: {{seeds: 6}}}}")
    assert counted.p == pytest.approx(WELCH)
    short = study.verdict(delimited(rows), top=f"{UNPAIRED}\nseeds: 6")
    assert short.verdict == "invalid"
    find_note(short.reasons[:1], "missing_trials", '"a"', "missing", "1 of the runs")
    find_note(study.notes(delimited(rows), top=f"{UNPAIRED}\nseeds: 5"), "unused_seeds", "1 run")


def test_a_run_without_a_value_voids_and_never_shrinks_n(study):
    assert study.verdict(delimited([("model", "value"), ("a", ""), *RUNS]), top=UNPAIRED).verdict == "invalid"


def test_a_single_run_is_no_constant(study):
    assert study.refusal(delimited([("model", "value"), *RUNS[:6]]), top=UNPAIRED).code == "single_run"


def test_copies_are_no_runs(study):
    rows = [("model", "value"), *[("a", 0.81)] * 9, *[("b", 0.8)] * 7]
    find_note(study.verdict(delimited(rows), top=UNPAIRED).reasons[:1], "identical_seeds", "[identical_seeds]")


@pytest.mark.parametrize(
    ("header", "cells", "fact"),
    [
        ("epoch", [*range(5), *range(6)], '"epoch"'),
        ("dataset", list("xxyyyxxxyyy"), '"dataset"'),
        ("Run", [1, 2, 3, 4, "Mean", 1, 2, 3, 4, 5, "Mean"], "summar"),
    ],
)
def test_without_seeds_rows_that_are_no_runs_are_a_flaw(study, header, cells, fact):
    rows = [("model", "value", header), *((*run, cell) for run, cell in zip(RUNS, cells, strict=True))]
    find_note(study.flaw_notes(delimited(rows), top=UNPAIRED), "mixed_repeats", fact)


def test_without_seeds_a_run_under_a_misspelled_name_is_not_lost(study):
    find_note(study.flaw_notes(delimited([("model", "value"), *RUNS, ("a.", 0.5)]), top=UNPAIRED), "misspelled_name")


def test_the_conditions_of_one_run_are_no_further_runs(study):
    rows = [
        (name, 10 + seed, f"task[{task}]", value + task / 1000)
        for seed, (name, value) in enumerate(RUNS)
        for task in range(9)
    ]
    header, mean = ("model", "seed", "condition", "value"), "predict: mean(a.task) > mean(b.task)"
    assert study.verdict(delimited([header, *rows]), mean, top=UNPAIRED).p == pytest.approx(WELCH)
    assert study.refusal(delimited([header, *rows[1:]]), mean, top=UNPAIRED).code == "partly_shared_runs"


def test_looks_never_take_the_best_runs_of_a_sorted_table(study):
    rows = sorted(
        ((name, seed, 0.8 + (seed * 7 % 12) / 100) for name in "ab" for seed in range(12)), key=lambda r: -r[2]
    )
    top = "seeds: 12\nanalysis: {paired: false, looks: [6]}"
    assert study.read(delimited([("model", "seed", "value"), *rows]), top=top).inventory.unpaired_seeds["a"][
        ""
    ] == tuple(range(12))
    unnamed = delimited([("model", "value"), *((name, value) for name, _, value in rows)])
    assert "sorted_runs" in codes(study.flaw_notes(unnamed, top=top)) and not study.flaws(unnamed, top=UNPAIRED)
    assert "sorted_runs" in codes(study.flaw_notes(unnamed, top=f"seeds: 7\n{UNPAIRED}"))


def test_an_empty_cell_among_runs_side_by_side_is_a_run_that_failed(study):
    rows = [("seed", "a", "b"), *zip(range(6), [*OURS[:2], "", *OURS[2:]], THEIRS, strict=True)]
    result = study.verdict(delimited(rows), top=f"seeds: 5\n{UNPAIRED}")
    find_note(result.reasons[:1], "missing_trials", "missing", "seed 2")


def test_a_control_between_sets_of_runs_is_on_their_means(study):
    top = f"{UNPAIRED}\ncontrols: {{apart: {{predict: a - b > 0.039}}}}"
    assert study.verdict(delimited([("model", "value"), *RUNS]), top=top).verdict != "invalid"
    assert study.verdict(delimited([("model", "value"), *RUNS]), top=top.replace("39", "41")).verdict == "invalid"


def test_runs_may_arrive_but_not_be_exchanged(tmp_path):
    plan = write_plan(tmp_path, {"h": claim("a > b")}, seeds=5, analysis={"paired": False})
    hypotest.register(plan)
    rows = [("m", 90 - seed, name, value) for seed, (name, value) in enumerate(RUNS[:10])]
    found = []
    for own in (rows[:9], rows[::-1], [*rows[1:], ("m", 500, "a", 0.85)]):
        write_table(tmp_path, own)
        result = hypotest.run(plan, tmp_path).verdicts["h"]
        found.append((result.verdict == "invalid", result.status))
    assert found == [(True, "confirmatory"), (False, "confirmatory"), (False, "exploratory")]
