"""What the report says about claims over tasks and about the sign test."""

import dataclasses

import numpy as np
import pytest
from scipy import stats

import hypotest
from hypotest.analysis.shown.task_scores import collect_benchmark_scores
from hypotest.cli.checks import show_check
from hypotest.reporting import claims, decision_rule, sentences
from hypotest.reporting.markup.inline import render_plain_text
from hypotest.reporting.pdf.proofreading import find_missing_results
from hypotest.sources.tables.catalog import TableCatalog
from hypotest.spec.analysis import AnalysisOptions
from tests.checks import find_note
from tests.study.results import claim, judged, page_texts, rows_of, write_plan, write_table

# On task t, the runs of base score 10 + t + (0, 0.2, 0.4), and those of ours are higher by 0.1 * (t + 1).
BASE = 10 + np.arange(6)[:, None] + np.array([0, 0.2, 0.4])
OURS = BASE + 0.1 * np.arange(1, 7)[:, None]


def rows(**methods):
    return [
        (f"{method}[task{task}]", seed, "x", value)
        for method, scores in methods.items()
        for task, runs in enumerate(scores)
        for seed, value in enumerate(runs)
    ]


def judge(folder, predict, ours=OURS, base=BASE, **analysis):
    return judged(folder, rows(ours=ours, base=base), {"h": claim(predict)}, analysis=analysis)


def words(verdicts):
    effect = claims.get_deciding_effect(verdicts["h"])
    texts = claims.describe_prediction, claims.describe_finding_with_sample
    return [render_plain_text(describe(effect, verdicts.analysis)) for describe in texts]


@pytest.mark.parametrize(
    ("predict", "rule", "n_tasks", "predicted", "found"),
    [
        ("mean(ours.x) > mean(base.x)", "sampled", 6, "on new tasks like these, mean value of ours.x", "0.35 higher"),
        ("mean(ours.x) > mean(base.x)", "fixed", 4, "on these 4 tasks alone, mean value of ours.x", "0.2500 higher"),
        # The middle ten of eighteen runs average 13.05 and 12.7.
        ("iqm(ours.x) > iqm(base.x)", "fixed", 6, "on these 6 tasks alone, interquartile mean value", "0.35 higher"),
        ("improvement(ours.x, base.x) > 0.5", "sampled", 6, "a run of ours.x has higher value than a run", "was 0.8"),
        ("mean(ours.x - base.x) > 0", "sampled", 6, "in value, mean(ours.x - base.x) is above 0", "was 0.35"),
    ],
)
def test_a_claim_names_its_statistic_its_tasks_and_its_seeds(tmp_path, predict, rule, n_tasks, predicted, found):
    prediction, finding = words(judge(tmp_path, predict, OURS[:n_tasks], BASE[:n_tasks], tasks=rule))
    assert predicted in prediction and found in finding
    (planned,) = hypotest.check(next(tmp_path.glob("*.yaml")), tmp_path).predictions
    assert f"Predicted: {prediction}." in planned
    assert finding.endswith(f"over {n_tasks} tasks with 3 seeds each")


@pytest.mark.parametrize(
    ("rule", "n_tasks", "scope", "missed", "topic"),
    [
        ("sampled", 6, "new tasks", "39% of all tasks were unusual, 6 tasks would", "Tasks"),  # 1 - 0.05 ** (1 / 6)
        ("fixed", 6, "on these tasks", "63% of all runs were unusual, 3 seeds on a task", "Tasks"),
        ("fixed", 4, "on these tasks", "63% of all runs were unusual, 3 seeds on a task", "Few tasks"),
    ],
)
def test_the_scope_the_error_rate_and_the_rule_follow_the_rule_for_tasks(tmp_path, rule, n_tasks, scope, missed, topic):
    verdicts = judge(tmp_path, "mean(ours.x) > mean(base.x)", OURS[:n_tasks], BASE[:n_tasks], tasks=rule)
    assert scope in decision_rule.describe_generalization(verdicts)
    assert missed in decision_rule.describe_error_rate(verdicts)
    topics = dict(decision_rule.describe_analysis(verdicts.analysis, verdicts["h"].comparisons))
    assert topics.keys() & {"Tasks", "Few tasks", "Sample", "Interquartile mean"} == {topic}


def test_a_log_scale_is_named_and_given_as_a_ratio(tmp_path, monkeypatch):
    monkeypatch.setattr(TableCatalog, "task_scale", lambda self, measure: "log")
    ours = BASE * np.array([0.4, 0.625, 0.4, 0.625, 0.5, 0.5])[:, None]  # The geometric mean of the ratios is 0.5.
    verdicts = judge(tmp_path, "mean(ours.x) < mean(base.x)", ours, tasks="sampled")
    prediction, finding = words(verdicts)
    assert "mean log value" in prediction and "0.69 lower" in finding and "a ratio of 0.50 [" in finding
    (scores,) = collect_benchmark_scores(verdicts, {"value": "log"})
    assert scores.summarize("base.x", "task0") == pytest.approx((10.2, 0.2))
    assert scores.average_over_tasks("base.x") == pytest.approx(stats.gmean(BASE, axis=None))


def test_profiles_give_the_share_of_runs_above_each_threshold(tmp_path):
    (scores,) = collect_benchmark_scores(judge(tmp_path, "mean(ours.x) > mean(base.x)", tasks="fixed"), {"value": None})
    profiles = scores.compute_profiles(["ours.x", "base.x"])
    assert profiles.shares["ours.x"] == pytest.approx(stats.ecdf(OURS.ravel()).sf.evaluate(profiles.thresholds))


def test_the_sign_test_reports_wins_and_the_median(tmp_path):
    gains = np.array([0, np.nan, *range(1, 11)])
    columns = {"ours": 100 + gains, "base": [100] * 12}
    verdicts = judged(tmp_path, rows_of(columns), {"h": claim("ours > base")}, analysis={"test": "sign"})
    prediction, finding = words(verdicts)
    assert prediction.startswith("in most seeds, ")
    assert "ours won in 10 of 12 seeds (1 tie and 1 with a diverged or failed run count as losses)" in finding
    assert "at the median of the others, value under ours was 5.0 higher" in finding
    assert "skew" not in sentences.describe_test_results(verdicts["h"], verdicts.analysis)
    rule = dict(decision_rule.describe_analysis(verdicts.analysis))
    assert "Skew" not in rule and "uniform prior" in rule["Tests"] and "JZS" not in rule["Tests"]


def test_equal_differences_are_worded_as_a_verdict_about_most_seeds(tmp_path):
    verdicts = judged(tmp_path, rows_of({"a": range(1, 9), "b": range(8)}), {"h": claim("a > b")})
    assert sentences.describe_majority_caveat(verdicts["h"]) == "about most seeds, not their mean"


def test_the_rule_is_described_by_its_version_and_names_a_bias(tmp_path):
    old, new = (
        dict(decision_rule.describe_analysis(AnalysisOptions(rule_version=version, paired=False))) for version in (1, 2)
    )
    assert "smallest group" in old["Sample"] and "share of the variance" in new["Sample"]
    assert "1% or less" in new["Skew"] and "1% or less" not in old["Skew"]
    verdicts = judge(tmp_path, "mean(ours.x) > mean(base.x)", tasks="sampled")
    biased = dataclasses.replace(verdicts["h"].comparisons[0], bias=0.031)
    assert "0.031" in dict(decision_rule.describe_analysis(verdicts.analysis, [biased]))["Bias"]
    assert "Bias" not in new


def test_a_benchmark_report_is_complete_and_a_forged_count_of_wins_is_caught(tmp_path):
    write_table(tmp_path, rows(ours=OURS, base=BASE))
    hypotheses = {"h": claim("mean(ours.x) > mean(base.x)"), "again": claim("mean(base.x) < mean(ours.x) - 0.05")}
    result = hypotest.run(
        write_plan(tmp_path, hypotheses, analysis={"tasks": "sampled", "test": "sign", "correction": "bonferroni"}),
        tmp_path,
    )
    first, *others = page_texts(result.pdf)
    facts = ["on most new tasks like these", "won in 6 of 6 tasks", "without any one of tasks task0, task1"]
    assert [fact for fact in facts if fact not in first] == []
    text = " ".join(others)
    assert text.count("10.30 ± 0.20") == 1 and "Performance profiles" in text and "On a new task" in text
    assert hypotest.verify(result.pdf).complete and not list(find_missing_results([first, *others], result.verdicts))
    problems = find_missing_results([first.replace("won in 6 of", "won in 5 of"), *others], result.verdicts)
    find_note(problems, "result_not_printed", "summary", '"h"')


def test_check_says_that_it_counts_clusters(tmp_path, capsys):
    lines = [f"{model},{i},{i // 4},{(i * (3 + shift)) % 7}" for shift, model in enumerate("ab") for i in range(80)]
    (tmp_path / "results.csv").write_text("\n".join(["model,item,passage,score", *lines]))
    table = {"path": "results.csv", "example": "item", "cluster": "passage"}
    check = hypotest.check(write_plan(tmp_path, {"h": claim("a > b")}, table=table), tmp_path, effect=1, spread=1)
    show_check(check)
    assert check.power[0].n == 20 and "n is the number of clusters" in " ".join(capsys.readouterr().out.split())
