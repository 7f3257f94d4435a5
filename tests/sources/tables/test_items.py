"""Items, tasks and data sets as a table's examples."""

import itertools
import re

import numpy as np
import pytest
from scipy import stats

import hypotest
from tests.checks import find_note, raises
from tests.sources.tables.studies import by_run, delimited, read, verdicts, write_files
from tests.study.results import claim, page_texts, write_plan

TABLE = {"path": "r.csv", "example": "item"}
A, B = np.random.default_rng(0).uniform(0.4, 0.9, (2, 12)).round(3)


def table(rows, header=("model", "item", "accuracy")):
    return {"r.csv": delimited([header, *rows])}


def rows_of(**models):
    return [(model, f"q{i}", value) for model, values in models.items() for i, value in enumerate(values)]


def test_items_pair_by_name_in_any_order(tmp_path):
    rows = rows_of(a=A, b=B)
    (result,) = verdicts(read(tmp_path, table([*rows[:12], *rows[:11:-1]]), TABLE))
    assert result.p == pytest.approx(stats.ttest_rel(A, B, alternative="greater").pvalue)


def test_many_items_give_about_the_paired_test(tmp_path):
    a, b = np.random.default_rng(1).integers(2, size=(2, 5000))
    (result,) = verdicts(read(tmp_path, table(rows_of(a=a, b=b)), TABLE))
    low, high = result.comparisons[0].ci
    assert result.comparisons[0].estimate == pytest.approx((a - b).mean())
    assert (high - low) / 2 == pytest.approx(1.98 * stats.sem(a - b), rel=0.2)


@pytest.mark.parametrize(
    ("rows", "more", "facts"),
    [
        (rows_of(a=A, b=B[:-1]), {}, ["1 of the 12", "q11"]),
        (rows_of(a=A, b=[*B[:-1], ""]), {}, ["1 of the 12"]),
        (rows_of(a=[*A[:-1], ""], b=[*B[:-1], "null"]), {}, ["1 of the 12"]),
        (rows_of(a=A, b=B), {"where": {"item": ["q1", "q2", "q20"]}}, ["2 examples", re.compile(r"\b3\b")]),
        (rows_of(a=A, b=[*B[:-1], "nan"]), {}, ["not finite"]),
        ([*rows_of(a=A), *(("b", i, value) for i, value in enumerate(B))], {}, ["12 of the 24"]),
        (rows_of(a=A, b=B), {"examples": 13}, ["12 examples", 13]),
        (rows_of(a=A, b=B), {"examples": 11}, ["12 examples", 11]),
        (rows_of(a=A[:1], b=B[:1]), {}, ["single"]),
    ],
)
def test_a_gap_never_shrinks_the_examples(tmp_path, rows, more, facts):
    (result,) = verdicts(read(tmp_path, table(rows), TABLE | more))
    assert result.verdict == "invalid"
    find_note(result.reasons[:1], "missing_trials", *facts)


def test_two_test_sets_do_not_pair(tmp_path):
    rows = [(name, f"{name}{i}", value) for name, own in (("a", A), ("b", B[:9])) for i, value in enumerate(own)]
    found = read(tmp_path, table(rows, ("condition", "item", "accuracy")), TABLE | {"examples": [9, 12]})
    low, high = verdicts(found)["claim"].comparisons[0].ci
    assert (high - low) / 2 == pytest.approx(stats.t.ppf(0.975, 8) * np.hypot(stats.sem(A), stats.sem(B[:9])))
    assert found.measurements.warnings()[0].code == "unpaired_examples"


def test_an_exact_test_flips_whole_clusters_by_their_sums(tmp_path):
    passages = [0, 0, 0, 0, 1, 2, 2, 3, 4, 4, 5, 6]
    places = [passages[:i].count(passage) for i, passage in enumerate(passages)]
    rows = [(m, p, q, v) for m, own in (("a", A), ("b", B)) for p, q, v in zip(passages, places, own, strict=True)]
    files = table(rows, ("model", "passage", "item", "accuracy"))
    (result,) = verdicts(read(tmp_path, files, TABLE | {"cluster": "passage"}, analysis={"test": "permutation"}))
    sums = np.bincount(passages, A - B)
    flips = np.array(list(itertools.product((1, -1), repeat=7))) @ sums
    assert result.p == pytest.approx((flips >= sums.sum() - 1e-9).mean())
    assert result.comparisons[0].estimate == pytest.approx((A - B).mean())


def test_a_few_perfect_clusters_prove_no_high_accuracy(tmp_path):
    rows = [("a", passage, item, 1) for passage in range(8) for item in range(100)]
    files = table(rows, ("model", "passage", "item", "accuracy"))
    assert (
        verdicts(read(tmp_path, files, TABLE | {"cluster": "passage"}, "a > 0.95"))["claim"].verdict == "inconclusive"
    )


def test_an_average_among_tasks_is_no_task_but_among_words_it_is_one(tmp_path):
    found = read(tmp_path, table([("a", "GLUE avg", A.mean()), ("b", "GLUE avg", B.mean()), *rows_of(a=A, b=B)]), TABLE)
    assert by_run(found)["a", 0] == pytest.approx(A.mean())
    find_note(found.measurements.warnings()[:1], "summary_examples_dropped", '"GLUE avg"')
    found = read(tmp_path, table([("a", "mean teacher", 0.1), ("b", "mean teacher", 0.1), *rows_of(a=A, b=B)]), TABLE)
    assert by_run(found)["a", 0] == pytest.approx((A.sum() + 0.1) / 13)
    rows = [("a", "average", 0), ("b", "average", 0), *rows_of(a=[1] * 199, b=[0, 1] * 99 + [0])]
    assert by_run(read(tmp_path, table(rows), TABLE))["a", 0] == 0.995


def test_samples_of_one_item_are_averaged_but_settings_are_not(tmp_path):
    def flaws(column, cell):
        rows = [(*row[:2], cell(i, n), row[2] + n / 100) for i, row in enumerate(rows_of(a=A, b=B)) for n in (0, 1)]
        found = read(tmp_path, table(rows, ("model", "item", column, "accuracy")), TABLE | {"repeats": "mean"})
        assert by_run(found)["a", 0] == pytest.approx(A.mean() + 0.005)
        return [flaw.accept_name for flaw in found.measurements.manifest.flaws]

    assert flaws("answer", lambda i, n: "yes" if (i + n) % 3 else "no") == []
    assert flaws("sample_idx", lambda i, n: n) == []
    assert flaws("prompt", lambda i, n: "ab"[n]) == ["mixed_repeats"]


def test_copies_of_one_run_count_as_one(tmp_path):
    rows = [(seed, *row) for seed in range(5) for row in rows_of(a=A, b=B)]
    (result,) = verdicts(read(tmp_path, table(rows, ("seed", "model", "item", "accuracy")), TABLE))
    assert result.p == pytest.approx(stats.ttest_rel(A, B, alternative="greater").pvalue)


def test_words_and_truth_values_become_numbers(tmp_path):
    rows = rows_of(a=["Pass", "pass", "none", "TRUE"], b=["fail", "false", "0.5", "pass"])
    measures = {"accuracy": {"values": {"pass": 1, "fail": 0, "none": 0}}}
    assert by_run(read(tmp_path, table(rows), TABLE, measures=measures)) == {("a", 0): 0.75, ("b", 0): 0.375}


def test_ranks_of_right_and_wrong_say_nothing_of_a_margin(tmp_path):
    write_files(tmp_path, table(rows_of(a=[1, 0, 1] * 20, b=[0, 1, 0] * 20)))
    plan = write_plan(tmp_path, {"h": claim("a > b", margin=0.1)}, table=TABLE, analysis={"test": "wilcoxon"})
    with raises("ranks_of_binary_scores"):
        hypotest.check(plan)


@pytest.mark.parametrize(
    ("more", "entries", "status"),
    [({"examples": 12}, {}, "confirmatory"), ({}, {}, "exploratory"), ({}, {"seeds": 1}, "exploratory")],
)
def test_only_a_count_of_examples_fixes_the_size_of_a_single_run(tmp_path, more, entries, status):
    hypotest.register(plan := write_plan(tmp_path, {"h": claim("a > b")}, table=TABLE | more, **entries))
    write_files(tmp_path, table(rows_of(a=A, b=B)))
    assert hypotest.check(plan).standing.status == {"h": status}


def test_the_report_verifies_and_scores_that_change_places_are_noticed(tmp_path):
    hypotest.register(plan := write_plan(tmp_path, {"h": claim("a > b")}, table=TABLE | {"examples": 12}))
    write_files(tmp_path, table(rows_of(a=A, b=B)))
    result = hypotest.run(plan, tmp_path, anonymous=True)
    assert "on new examples" in page_texts(result.pdf)[0] and hypotest.verify(result.pdf).complete
    write_files(tmp_path, table(rows_of(a=A[::-1], b=B)))
    assert hypotest.check(plan, tmp_path).standing.status == {"h": "exploratory"}


def test_a_number_beyond_the_grades_may_mark_a_failure(tmp_path):
    rows, measures = rows_of(a=["yes", "no", -1], b=["no", "no", "yes"]), {"accuracy": {"values": {"yes": 1, "no": 0}}}
    result = verdicts(read(tmp_path, table(rows), TABLE, measures=measures))["claim"]
    find_note(result.reasons[:1], "value_beyond_grades", "-1")


def test_clusters_of_unequal_size_take_the_jackknifes_error_and_kishs_count(tmp_path):
    sizes, gains = np.array([60, 20, 10, 5, 5]), np.array([0.11, 0.02, 0.3, -0.1, 0.05])
    rows = [(m, task, i, 0.5 + gains[task] * (m == "a")) for m in "ab" for task in range(5) for i in range(sizes[task])]
    (result,) = verdicts(
        read(tmp_path, table(rows, ("model", "task", "item", "accuracy")), TABLE | {"cluster": "task"})
    )
    left_out = np.array([np.average(np.delete(gains, i), weights=np.delete(sizes, i)) for i in range(5)])
    count = round(100**2 / (sizes**2).sum())
    assert result.p == pytest.approx(stats.t.sf(np.average(gains, weights=sizes) / (2 * left_out.std()), count - 1))
