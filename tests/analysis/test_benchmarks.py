"""Comparisons over the tasks of a benchmark, against SciPy and against the formulas written out plainly."""

import math

import numpy as np
import pytest
from scipy import stats

import hypotest
from tests.checks import codes, raises
from tests.study.results import claim, judged, write_plan, write_table

RANDOM = np.random.default_rng(0)
LEVELS = RANDOM.uniform(0.4, 0.8, (8, 1))
BASE = LEVELS + RANDOM.normal(0, 0.02, (8, 3))
OURS = LEVELS + RANDOM.normal(0.04, 0.02, (8, 1)) + RANDOM.normal(0, 0.02, (8, 3))


def rows(**methods):
    return [
        (f"{method}[task{task}]", seed, "test", value)
        for method, scores in methods.items()
        for task, runs in enumerate(scores)
        for seed, value in enumerate(runs)
    ]


def judge(folder, predict, ours=OURS, base=BASE, **analysis):
    predict = predict.replace("ours", "ours.test").replace("base", "base.test")
    return judged(folder, rows(ours=ours, base=base), {"h": claim(predict)}, analysis=analysis)["h"]


def stratified_error(*sides):
    """The standard error under `tasks: fixed`, and Welch's degrees of freedom."""
    terms = np.concatenate([side.var(axis=1, ddof=1) / side.shape[1] / len(side) ** 2 for side in sides])
    of_seed_means = sum(side.mean(axis=0).var(ddof=1) / side.shape[1] for side in sides)
    return math.sqrt(max(terms.sum(), of_seed_means)), terms.sum() ** 2 / (terms**2 / (sides[0].shape[1] - 1)).sum()


def wins(first, second):
    return np.array(
        [stats.mannwhitneyu(a, b).statistic / (len(a) * len(b)) for a, b in zip(first, second, strict=True)]
    )


def test_sampled_tasks_are_a_t_test_over_the_tasks_means(tmp_path):
    result = judge(tmp_path, "mean(ours) > mean(base) + 0.005", tasks="sampled")
    (comparison,) = result.comparisons
    expected = stats.ttest_rel(OURS.mean(axis=1), BASE.mean(axis=1) + 0.005, alternative="greater")
    assert (result.verdict, comparison.n, result.p) == ("supported", 8, pytest.approx(expected.pvalue))
    assert comparison.left.values == pytest.approx(OURS.mean(axis=1))
    assert [task.estimate for task in comparison.benchmark.tasks] == pytest.approx((OURS - BASE).mean(axis=1) - 0.005)
    welch = stats.ttest_ind(OURS[2], BASE[2] + 0.005, equal_var=False).confidence_interval()
    assert comparison.benchmark.tasks[2].ci == pytest.approx(tuple(welch))
    assert {method.label: np.array(method.scores).tolist() for method in comparison.benchmark.methods} == {
        "ours.test": OURS.tolist(),
        "base.test": BASE.tolist(),
    }


@pytest.mark.parametrize("n_seeds", [1, 3])
def test_sampled_tasks_need_no_variation_between_seeds(tmp_path, n_seeds):
    ours, base = (np.repeat(scores[:, :1], n_seeds, axis=1) for scores in (OURS, BASE))
    result = judge(tmp_path, "mean(ours) > mean(base)", ours, base, tasks="sampled")
    assert result.p == pytest.approx(stats.ttest_rel(OURS[:, 0], BASE[:, 0], alternative="greater").pvalue)
    assert result.verdict != "invalid" and "identical_seeds" not in codes(result.warnings)


def test_wilcoxon_over_sampled_tasks(tmp_path):
    result = judge(tmp_path, "mean(ours) > mean(base)", tasks="sampled", test="wilcoxon", paired=False)
    assert result.p == pytest.approx(stats.wilcoxon((OURS - BASE).mean(axis=1), alternative="greater").pvalue)


@pytest.mark.parametrize("shared_noise", [0, 0.05])
def test_fixed_tasks_pool_the_variances_unless_the_seeds_totals_vary_more(tmp_path, shared_noise):
    ours = OURS + shared_noise * np.array([-1, 0, 1])
    result = judge(tmp_path, "mean(ours) > mean(base)", ours, tasks="fixed")
    error, df = stratified_error(ours, BASE)
    assert result.p == pytest.approx(stats.t.sf((ours - BASE).mean() / error, df))
    assert result.verdict == ("inconclusive" if shared_noise else "supported")


def test_fewer_than_five_fixed_tasks_use_each_seeds_mean(tmp_path):
    result = judge(tmp_path, "mean(ours) > mean(base)", OURS[:4], BASE[:4], tasks="fixed")
    assert result.p == pytest.approx(
        stats.ttest_rel(OURS[:4].mean(axis=0), BASE[:4].mean(axis=0), alternative="greater").pvalue
    )
    assert [task.estimate for task in result.comparisons[0].benchmark.tasks] == pytest.approx(
        (OURS - BASE)[:4].mean(axis=1)
    )


def test_the_interquartile_mean(tmp_path):
    result = judge(tmp_path, "iqm(ours) > iqm(base)", tasks="fixed")
    difference = stats.trim_mean(OURS, 0.25, axis=None) - stats.trim_mean(BASE, 0.25, axis=None)
    error, df = stratified_error(*(2 * np.clip(side, *np.quantile(side, [0.25, 0.75])) for side in (OURS, BASE)))
    assert result.comparisons[0].estimate == pytest.approx(difference)
    assert result.p == pytest.approx(stats.t.sf(difference / error, df))


def test_the_probability_of_improvement(tmp_path):
    sampled = judge(tmp_path, "improvement(ours, base) > 0.5", tasks="sampled")
    assert sampled.p == pytest.approx(stats.ttest_1samp(wins(OURS, BASE), 0.5, alternative="greater").pvalue)
    fixed = judge(tmp_path, "improvement(ours, base) > 0.5", tasks="fixed")
    beats = OURS[:, :, None] > BASE[:, None, :]
    error, df = stratified_error(beats.mean(axis=2), beats.mean(axis=1))
    assert fixed.comparisons[0].left.mean == pytest.approx(wins(OURS, BASE).mean())
    assert fixed.p == pytest.approx(stats.t.sf((beats.mean() - 0.5) / error, df))


@pytest.mark.parametrize("rule", ["sampled", "fixed"])
def test_a_method_that_wins_every_pair_of_runs_improves(tmp_path, rule):
    assert judge(tmp_path, "improvement(ours, base) > 0.5", BASE + 0.2, tasks=rule).verdict == "supported"
    assert judge(tmp_path, "improvement(base, ours) > 0.5", BASE + 0.2, tasks=rule).verdict == "refuted"


@pytest.mark.parametrize("rule", ["sampled", "fixed"])
def test_a_missing_run_is_invalid(tmp_path, rule):
    result = judge(tmp_path, "mean(ours) > mean(base)", [OURS[0][:2], *OURS[1:]], tasks=rule)
    assert (result.verdict, result.reason_codes) == ("invalid", ("missing_trials",))


def test_a_control_uses_the_interquartile_mean(tmp_path):
    outlier = OURS.copy()
    outlier[0] = 0
    threshold = (stats.trim_mean(outlier, 0.25, axis=None) + outlier.mean()) / 2
    controls = {name: {"predict": f"{name}(ours.test) > {threshold}"} for name in ("iqm", "mean")}
    verdicts = judged(
        tmp_path, rows(ours=outlier), {"h": claim("iqm(ours.test) > 0")}, controls=controls, analysis={"tasks": "fixed"}
    )
    assert [control.passed for control in verdicts.controls] == [True, False]


@pytest.mark.parametrize(
    ("predict", "n_tasks", "analysis", "code"),
    [
        ("iqm(ours) > iqm(base)", 8, {"tasks": "sampled"}, "iqm_needs_fixed_tasks"),
        ("iqm(ours) > iqm(base)", 4, {"tasks": "fixed"}, "too_few_tasks"),
        ("mean(ours) > mean(base)", 1, {"tasks": "sampled"}, "too_few_tasks"),
        ("improvement(ours, base) > 0.5", 8, {}, "statistic_without_tasks"),
        ("improvement(ours) > 0.5", 8, {"tasks": "fixed"}, "needs_two_models"),
        ("iqm(ours - base) > 0", 8, {"tasks": "fixed"}, "arithmetic_in_statistic"),
        ("iqm(ours) > mean(ours) + mean(base)", 8, {"tasks": "fixed"}, "runs_used_twice"),
        ("mean(ours) > mean(base)", 8, {"tasks": "fixed", "test": "sign"}, "incompatible_analysis_options"),
    ],
)
def test_what_cannot_be_tested_is_refused(tmp_path, predict, n_tasks, analysis, code):
    with raises(code):
        judge(tmp_path, predict, OURS[:n_tasks], BASE[:n_tasks], **analysis)


def test_averages_must_cover_the_same_tasks(tmp_path):
    with raises("different_tasks", "task7"):
        judge(tmp_path, "mean(ours) > mean(base)", OURS[:7], tasks="sampled")
    with raises("term_outside_tasks"):
        judged(
            tmp_path, rows(a=OURS, b=BASE), {"h": claim("mean(a.test) > b[task0].test")}, analysis={"tasks": "sampled"}
        )


@pytest.mark.slow
def test_an_amendment_from_the_mean_to_the_interquartile_mean_is_exploratory(tmp_path):
    entries = {"analysis": {"tasks": "fixed"}, "seeds": 3, "measures": {"value": {"task_scale": "none"}}}
    models = {name: {"sweep": {"task": [f"task{task}" for task in range(8)]}} for name in ("ours", "base")}
    plan = write_plan(tmp_path, {"h": claim("mean(ours.test) > mean(base.test)")}, models=models, **entries)
    hypotest.register(plan)
    write_table(tmp_path, rows(ours=OURS, base=BASE))
    assert hypotest.run(plan, tmp_path).verdicts["h"].status == "confirmatory"
    write_plan(tmp_path, {"h": claim("iqm(ours.test) > iqm(base.test)")}, models=models, **entries)
    hypotest.amend(plan, "The mean did not look good.")
    result = hypotest.run(plan, tmp_path)
    assert result.verdicts["h"].status == "exploratory" and hypotest.verify(result.pdf).passed


@pytest.mark.parametrize("rule", ["sampled", "fixed"])
def test_power_counts_tasks_or_seeds(tmp_path, rule):
    write_table(tmp_path, rows(ours=OURS, base=BASE))
    plan = write_plan(
        tmp_path,
        {"h": claim("mean(ours.test) > mean(base.test)")},
        analysis={"tasks": rule, "skew": 0, "posterior": 0.5},
    )
    (power,) = hypotest.check(plan, effect=0.01, spread=0.015).power
    assert (power.unit, power.n) == (("task", 8) if rule == "sampled" else ("seed", 3))
    expected = stats.nct.sf(stats.t.isf(0.05, 7), 7, 0.01 / 0.015 * math.sqrt(8))
    if rule == "fixed":
        supported = []
        for ours, base in np.random.default_rng(1).normal(0, 0.015, (1500, 2, 8, 3)):
            error, df = stratified_error(ours, base)
            of_seed_means = stats.ttest_ind(ours.mean(0) + 0.01, base.mean(0), equal_var=False, alternative="greater")
            pooled_p = stats.t.sf((0.01 + (ours - base).mean()) / error, df)
            supported.append(max(pooled_p, of_seed_means.pvalue) < 0.05)
        expected = np.mean(supported)
    assert power.chances["supported"] == pytest.approx(expected, abs=0.05)


def test_unpaired_runs_on_many_data_sets_get_an_effect_size_in_units_of_one_run(tmp_path):
    (comparison,) = judge(tmp_path, "mean(ours) > mean(base)", paired=False).comparisons
    run_std = math.sqrt(np.concatenate([OURS, BASE]).var(axis=1, ddof=1).mean())
    assert comparison.dz == pytest.approx((OURS - BASE).mean() / run_std)
    assert comparison.bounds[0] > comparison.estimate / 2


def test_one_tied_group_is_named_and_changes_no_verdict(tmp_path):
    base = BASE.copy()
    base[3] = base[3, 0]
    result = judge(tmp_path, "mean(ours) > mean(base)", base=base, paired=False)
    assert result.verdict == "supported"
    assert all("base[task3]" in note for note in result.warnings if "copies" in note)


def test_many_noisy_runs_against_three_quiet_ones_get_the_critical_value_of_the_many(tmp_path):
    noisy = stats.norm.ppf((np.arange(100) + 0.5) / 100, 0.53, 0.1)
    runs = [("a", seed, "test", value) for seed, value in enumerate(noisy)]
    runs += [("b", seed, "test", value) for seed, value in enumerate([0.499, 0.5, 0.501])]
    verdicts = judged(tmp_path, runs, {"h": claim("a.test > b.test")}, analysis={"paired": False})
    assert verdicts["h"].verdict == "supported"  # t = 3, which three runs could not support.


def test_seeds_that_tie_on_one_task_are_not_copies(tmp_path):
    ours = OURS.copy()
    ours[3] = [0.2, 0.2, 0.9]
    result = judge(tmp_path, "improvement(ours, base) > 0.5", ours, tasks="fixed")
    assert "identical_seeds" not in codes(result.warnings + result.reasons)


def test_seeds_that_tie_on_every_task_are_copies(tmp_path):
    ours, base = (np.repeat(scores[:, :1], 3, axis=1) for scores in (OURS, BASE))
    result = judge(tmp_path, "mean(ours) > mean(base)", ours, base, tasks="fixed")
    assert (result.verdict, result.reason_codes) == ("invalid", ("identical_seeds",))


def test_one_network_on_all_tasks_gets_the_degrees_of_freedom_of_its_seeds(tmp_path):
    ours = LEVELS + 0.02 * np.array([-1, 0, 1]) + RANDOM.normal(0, 0.001, (8, 3))
    threshold = round(LEVELS.mean() - 0.03, 3)
    result = judge(tmp_path, f"mean(ours) > {threshold}", ours, tasks="fixed", skew=0)
    assert result.p < 0.05 and result.verdict == "inconclusive"
    assert result.p_value == pytest.approx(
        stats.ttest_1samp(ours.mean(axis=0), threshold, alternative="greater").pvalue
    )


def test_a_threshold_for_one_task_is_not_read_as_a_logarithm(tmp_path):
    write_table(tmp_path, rows(ours=OURS, base=BASE))
    entries = {"analysis": {"tasks": "sampled"}, "controls": {"c": {"predict": "ours.test < 0.5"}}}
    hypotheses = {"h": claim("mean(ours.test) > mean(base.test)")}
    with raises("threshold_on_log_scale"):
        hypotest.check(write_plan(tmp_path, hypotheses, measures={"value": {"task_scale": "log"}}, **entries))


def test_a_difference_inside_the_mean_is_judged_like_a_difference_of_means(tmp_path):
    runs = rows(ours=OURS + 0.05 * np.array([-1, 0, 1]))
    runs += [(model, seed + 10, *rest) for model, seed, *rest in rows(base=BASE)]
    hypotheses = {
        "inside": claim("mean(ours.test - base.test) > 0"),
        "outside": claim("mean(ours.test) > mean(base.test)"),
    }
    inside, outside = judged(tmp_path, runs, hypotheses, analysis={"tasks": "fixed", "paired": False})
    error, df = stratified_error(OURS + 0.05 * np.array([-1, 0, 1]), BASE)
    assert (inside.p, outside.p) == pytest.approx([stats.t.sf((OURS - BASE).mean() / error, df)] * 2)


@pytest.mark.parametrize("predict", ["mean(ours) > mean(base)", "improvement(ours, base) > 0.5"])
def test_under_the_sign_test_a_task_with_a_diverged_run_is_lost(tmp_path, predict):
    ours = BASE + 0.1 + np.arange(8)[:, None] / 100
    ours[2, 1] = np.nan
    result = judge(tmp_path, predict, ours, tasks="sampled", test="sign")
    assert (result.verdict, result.p) == ("supported", pytest.approx(9 / 256))
    assert result.comparisons[0].signs.diverged == (2,)


@pytest.mark.parametrize(
    ("predict", "chance", "verdict"),
    [
        ("improvement(ours, base) > 0.5", 0.5, "supported"),
        ("improvement(ours, base) > 0.75", 0.75, "inconclusive"),
        ("improvement(base, ours) < 0.1", 0.9, "inconclusive"),
    ],
)
def test_winning_on_every_task_is_a_binomial_test_against_the_threshold(tmp_path, predict, chance, verdict):
    result = judge(tmp_path, predict, BASE[:, :1] + 0.1, BASE[:, :1], tasks="sampled")
    expected = stats.binomtest(8, 8, chance, alternative="greater")
    assert (result.verdict, result.p) == (verdict, pytest.approx(expected.pvalue))
    lowest = expected.proportion_ci(0.95).low - chance
    bounds = (lowest, 1 - chance) if ">" in predict else (chance - 1, -lowest)
    assert result.comparisons[0].bounds == pytest.approx(bounds)


def test_the_bounds_of_a_probability_of_improvement_do_not_exceed_one(tmp_path):
    result = judge(tmp_path, "improvement(ours, base) > 0.5", OURS + 1, tasks="fixed")
    assert result.verdict == "supported" and result.comparisons[0].bounds[1] == pytest.approx(1 - 0.5)


def check_on_log_scale(folder, predict):
    write_table(folder, rows(ours=OURS, base=BASE))
    entries = {"analysis": {"tasks": "sampled"}, "measures": {"value": {"task_scale": "log"}}}
    return hypotest.check(write_plan(folder, {"h": claim(predict)}, **entries))


@pytest.mark.parametrize("predict", ["mean(ours.test) < 0.9 * mean(base.test)", "ours.test < 0.9 * base.test"])
def test_a_factor_is_not_applied_to_a_logarithm(tmp_path, predict):
    with raises("factor_on_log_scale", "margin"):
        check_on_log_scale(tmp_path, predict)


@pytest.mark.parametrize(
    ("predict", "is_noted"), [("mean(ours.test) < 0.5", True), ("mean(ours.test - base.test) < 0", False)]
)
def test_a_number_that_is_compared_with_a_logarithm_gets_a_note(tmp_path, predict, is_noted):
    assert ("number_on_log_scale" in codes(check_on_log_scale(tmp_path, predict).warnings)) == is_noted
