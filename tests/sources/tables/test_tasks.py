"""Tables with a `task` column, and the option `task_scale`."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

import hypotest
from hypotest.analysis.evaluation import compute_verdicts
from hypotest.plan.reading.file import PlanFile
from hypotest.plan.reading.loading import load_plan
from hypotest.registration.status import Statuses
from hypotest.sources.tables.collector.importer import import_table
from hypotest.sources.tables.inspector import TableInspector
from tests.checks import codes, find_note, raises
from tests.study.results import claim, write_plan

TASKS = ["a", "b", "c", "d", "e", "ALE/Pong"]
RANDOM = np.random.default_rng(0)
BASE = RANDOM.uniform(0.4, 0.8, (6, 1)) + RANDOM.normal(0, 0.01, (6, 3))
OURS = BASE + RANDOM.normal(0.05, 0.01, (6, 3))
ROWS = pl.DataFrame(
    [
        (method, task, seed, value)
        for method, scores in {"ours": OURS, "base": BASE}.items()
        for task, runs in zip(TASKS, scores, strict=True)
        for seed, value in enumerate(runs)
    ],
    ["model", "dataset", "seed", "score"],
    orient="row",
)
IS_OURS_ON_B = (pl.col("model") == "ours") & (pl.col("dataset") == "b")


def expected_p(ours=OURS, base=BASE):
    return pytest.approx(stats.ttest_rel(ours.mean(axis=1), base.mean(axis=1), alternative="greater").pvalue)


def plan_for(folder, rows=None, predict="mean(ours) > mean(base)", table=None, measure=None, **entries):
    if rows is not None:
        rows.write_csv(folder / "results.csv")
    table = {"path": "results.csv", "task": "dataset"} | (table or {})
    entries.setdefault("measures", {"score": measure or {}})
    return write_plan(folder, {"h": claim(predict)}, table=table, **entries)


def judge(folder, rows=None, *arguments, **entries):
    plan = plan_for(folder, rows, *arguments, **entries)
    design, _, measurements, *_ = import_table(load_plan(PlanFile(plan)), folder)
    return compute_verdicts(
        TableInspector(design, measurements), Statuses({"h": "retrospective"}), fit_robustness_models=False
    )


def test_tasks_from_paths_and_headers(tmp_path):
    rows = ROWS.with_columns(pl.col("dataset").replace("ALE/Pong", "f"))
    for (task,), part in rows.partition_by("dataset", as_dict=True, include_key=False).items():
        part.write_csv(tmp_path / f"on_{task}.csv")
    assert judge(tmp_path, table={"path": "on_{task}.csv", "task": None})["h"].p == expected_p()
    wide = rows.pivot("dataset", values="score").with_columns(Average=0.6)
    verdicts = judge(tmp_path, wide, table={"task": None}, measure={"column": "{task}"})
    assert verdicts["h"].p == expected_p()
    find_note(verdicts.warnings, "summary_tasks_dropped", "Average")


def test_a_task_placeholder_keeps_its_meaning_in_older_formats_and_other_roles(tmp_path):
    plan = plan_for(tmp_path, table={"task": None}, measure={"column": "{task}_{seed}"})
    old = load_plan(PlanFile(plan), format=2)
    assert (old.analysis.tasks, old.table_measures["score"].roles_in_headers) == (None, ("seed",))
    plan = plan_for(tmp_path, table={"path": "{task}.csv", "task": None, "example": "{task}/{id}"})
    assert load_plan(PlanFile(plan)).analysis.tasks is None


@pytest.mark.parametrize("paired", [True, False])
def test_one_value_for_each_method_and_task(tmp_path, paired):
    rows = ROWS.filter(seed=0).drop("seed")
    for layout in (rows, rows.pivot("model", values="score")):
        assert judge(tmp_path, layout, analysis={"paired": paired})["h"].p == expected_p(OURS[:, :1], BASE[:, :1])


def test_tasks_with_conditions_and_examples(tmp_path):
    rows = ROWS.rename({"model": "condition"}).with_columns(model=pl.lit("net"))
    rows = pl.concat(rows.with_columns(pl.col("score") + shift, item=item) for item, shift in enumerate((-0.1, 0.1)))
    assert judge(tmp_path, rows, "mean(net.ours) > mean(net.base)", table={"example": "item"})["h"].p == expected_p()


@pytest.mark.parametrize("rule", ["sampled", "fixed"])
@pytest.mark.parametrize("paired", [True, False])
@pytest.mark.parametrize("listed", [{}, {"seeds": 3, "models": {"ours": {}, "base": {}}}])
def test_a_task_that_one_model_lacks_makes_the_verdict_invalid(tmp_path, rule, paired, listed):
    verdicts = judge(tmp_path, ROWS.filter(~IS_OURS_ON_B), analysis={"tasks": rule, "paired": paired}, **listed)
    assert verdicts["h"].verdict == "invalid"
    find_note(verdicts.warnings, "model_not_in_table", "ours[b]")


def test_listed_tasks_are_required_and_others_are_counted(tmp_path):
    verdicts = judge(tmp_path, ROWS, table={"tasks": ["A", "B", "C", "D", "E"]})
    assert verdicts["h"].p == expected_p(OURS[:5], BASE[:5])
    find_note(verdicts.warnings, "unused_tasks", "1 task")
    assert judge(tmp_path, ROWS, table={"tasks": [*TASKS, "g"]})["h"].verdict == "invalid"


@pytest.mark.parametrize(
    ("code", "column", "name"),
    [
        ("row_missing_label", "dataset", None),
        ("task_may_be_summary", "dataset", "GLUE avg"),
        ("label_beside_task", "model", "ours[big]"),
    ],
)
def test_unclear_rows_are_refused(tmp_path, code, column, name):
    with raises(code, "task"):
        judge(tmp_path, ROWS.with_columns(pl.when(IS_OURS_ON_B).then(pl.lit(name)).otherwise(column).alias(column)))


@pytest.mark.parametrize("paired", [True, False])
def test_tasks_may_have_different_numbers_of_runs(tmp_path, paired):
    rows = ROWS.remove(dataset="b", seed=0)
    differences = (OURS - BASE).mean(axis=1)
    differences[1] = (OURS - BASE)[1, 1:].mean()
    expected = stats.ttest_1samp(differences, 0, alternative="greater").pvalue
    assert judge(tmp_path, rows, analysis={"paired": paired})["h"].p == pytest.approx(expected)


def test_a_misspelled_method_does_not_lose_an_unpaired_run(tmp_path):
    rows = ROWS.with_columns(model=pl.when(IS_OURS_ON_B, seed=0).then(pl.lit("ours.")).otherwise("model"))
    find_note(judge(tmp_path, rows, analysis={"paired": False})["h"].reasons, "misspelled_name", "ours[b]")


def test_scores_are_normalised_by_columns(tmp_path):
    number = pl.col("dataset").rank("dense").cast(pl.Float64)
    rows = ROWS.with_columns(random=-number, human=10**number)
    rows = rows.with_columns(score=pl.col("random") + pl.col("score") * (pl.col("human") - pl.col("random")))
    measure = {"task_scale": {"low": "random", "high": "human"}, "scale": 2}
    sparse = rows.with_columns(human=pl.when(seed=0).then("human"))
    assert judge(tmp_path, sparse, measure=measure)["h"].p == expected_p()
    for code, human in {
        "reference_score_varies": pl.col("human") + pl.col("seed"),
        "reference_score_missing": pl.when(dataset="a").then("human"),
        "invalid_reference_scores": pl.col("random"),
    }.items():
        with raises(code):
            judge(tmp_path, rows.with_columns(human=human), measure=measure)


def test_logarithms_need_positive_values_and_have_no_range(tmp_path):
    measure = {"task_scale": "log", "range": [0, 1]}
    result = judge(tmp_path, ROWS, "mean(ours) > -2", measure=measure)["h"]
    assert (result.verdict, result.comparisons[0].left.mean) == ("supported", pytest.approx(np.log(OURS).mean()))
    with raises("log_of_non_positive", "ours[b]"):
        judge(tmp_path, ROWS.with_columns(score=pl.when(IS_OURS_ON_B).then(0).otherwise("score")), measure=measure)
    with raises("task_scale_without_tasks"):
        judge(tmp_path, ROWS, table={"task": None}, measure=measure)


def test_percentages_are_compared_only_within_a_task(tmp_path):
    def accuracies(is_small):
        return ROWS.with_columns(acc=pl.col("score") * pl.when(is_small).then(1).otherwise(100)).drop("score")

    verdicts = judge(tmp_path, accuracies(pl.col("dataset") == "b"), "improvement(ours, base) > 0.5", measures={})
    assert verdicts["h"].verdict != "invalid" and not verdicts.warnings
    with raises("mixed_units", "ours[b]", "base[b]"):
        judge(tmp_path, accuracies(IS_OURS_ON_B), measures={})


def test_improvement_is_a_probability(tmp_path):
    with raises("boundary_out_of_range", "improvement"):
        hypotest.check(plan_for(tmp_path, ROWS, "improvement(ours, base) > 50"))


@pytest.mark.parametrize("listed", [{}, {"models": {"ours": {}, "base": {}}}, {"table": {"tasks": TASKS}}])
def test_an_unbounded_measure_needs_a_scale_before_its_results_exist(tmp_path, listed):
    with raises("task_scale_needed", '"score"'):
        hypotest.check(plan_for(tmp_path, **listed))
    for entries in (
        {"measure": {"range": [0, 1]}},
        {"measures": {"accuracy": {}}},
        {"predict": "improvement(ours, base) > 0.5"},
    ):
        assert "possible_plan_mistake" not in codes(hypotest.check(plan_for(tmp_path, **entries, **listed)).warnings)


SWEEP = {"sweep": {"task": TASKS}}


@pytest.mark.parametrize(
    ("entries", "rows", "status"),
    [
        ({"seeds": 3, "table": {"tasks": TASKS}}, ROWS, "confirmatory"),
        ({"seeds": 3, "models": {"ours": SWEEP, "base": SWEEP}}, ROWS, "confirmatory"),
        ({"table": {"tasks": TASKS}}, ROWS.filter(seed=0).drop("seed"), "confirmatory"),
        ({"table": {"tasks": TASKS}}, ROWS, "exploratory"),
        ({"seeds": 3, "models": {"ours": {}, "base": {}}}, ROWS, "exploratory"),
        (
            {"seeds": 3, "table": {"task": None, "model": "{model}[{dataset}]"}, "analysis": {"tasks": "sampled"}},
            ROWS,
            "exploratory",
        ),
    ],
)
def test_only_listed_tasks_and_seeds_are_confirmatory(tmp_path, entries, rows, status):
    plan = plan_for(tmp_path, measure={"task_scale": "none"}, **entries)
    hypotest.register(plan)
    rows.write_csv(tmp_path / "results.csv")
    assert hypotest.check(plan).standing.status == {"h": status}


def test_a_locked_benchmark_survives_an_anonymous_report_but_not_other_tasks_or_scales(tmp_path):
    entries = {"seeds": 3, "table": {"tasks": TASKS}, "measure": {"range": [0, 1]}}
    plan = plan_for(tmp_path, **entries)
    hypotest.register(plan)
    ROWS.with_columns(pl.col("score") / pl.when(dataset="b").then(50).otherwise(1)).write_csv(tmp_path / "results.csv")
    result = hypotest.run(plan, tmp_path, anonymous=True)
    divisors = np.array([[1], [50], [1], [1], [1], [1]])
    assert result.verdicts["h"].p == expected_p(OURS / divisors, BASE / divisors)
    assert result.verdicts["h"].status == "confirmatory"
    find_note(result.verdicts.warnings, "task_scale_needed", '"b"')
    assert hypotest.verify(result.pdf).problems == ()
    for change, status in (
        ({"measure": {"task_scale": "none"}}, "confirmatory"),
        ({"measure": {"task_scale": "log"}}, "exploratory"),
        ({"measure": {"task_scale": {"low": 0, "high": 2}}}, "exploratory"),
        ({"measure": {"task_scale": "none"}, "table": {"tasks": TASKS[1:]}}, "exploratory"),
    ):
        assert hypotest.check(plan_for(tmp_path, **entries | change)).standing.status == {"h": status}


def test_data_sets_as_examples_point_to_task(tmp_path):
    table = {"task": None, "example": "dataset"}
    find_note(judge(tmp_path, ROWS, "ours > base", table).warnings, "examples_may_be_tasks", "task: dataset")
    assert "examples_may_be_tasks" not in codes(judge(tmp_path, ROWS.filter(seed=0), "ours > base", table).warnings)


def test_iqm_without_tasks_is_a_measure_only_if_the_table_has_it(tmp_path):
    rows = ROWS.filter(dataset="a").drop("dataset")
    entries = {"predict": "iqm(ours) > iqm(base)", "table": {"task": None}, "measures": {}}
    with raises("statistic_without_tasks"):
        judge(tmp_path, rows.rename({"score": "value"}), **entries)
    result = judge(tmp_path, rows.rename({"score": "iqm"}), **entries)["h"]
    assert result.comparisons[0].estimate == pytest.approx((OURS - BASE)[0].mean())
