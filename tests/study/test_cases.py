"""The plans in tests/cases, each of which once gave a wrong verdict. Their first lines state the right result."""

import json
import os
import re
import shutil
from pathlib import Path

import polars as pl
import pytest
from scipy import stats

import hypotest
from hypotest.analysis.evaluation import compute_verdicts
from hypotest.plan.reading.file import PlanFile
from hypotest.plan.reading.loading import load_plan
from hypotest.registration.status import Statuses
from hypotest.sources.tables.collector.importer import import_table
from hypotest.sources.tables.drafting.plans import draft_plan
from hypotest.sources.tables.inspector import TableInspector
from tests.checks import find_note, raises
from tests.study.results import claim, page_texts, write_plan

CASES = Path(__file__).parents[1] / "cases"


@pytest.fixture
def case(tmp_path):
    return lambda name: shutil.copytree(CASES / name, tmp_path / "case") / "plan.yaml"


def refused_before_the_lock(plan, code, *facts):
    for verb in (hypotest.check, hypotest.register, lambda plan: hypotest.run(plan, plan.parent)):
        with raises(code, *facts) as caught:
            verb(plan)
        assert caught.value.file == str(plan) and caught.value.line > 1
    assert not plan.with_suffix(".lock").exists()


def test_a_function_that_seeds_itself(case):
    refused_before_the_lock(case("networks/self_seeding"), "same_start", "[same_start]")


def test_a_hook_that_never_runs(case):
    refused_before_the_lock(case("networks/idle_hook"), "idle_condition", "hook")


def test_a_function_that_changes_nothing_voids_the_equivalence(case):
    plan = case("networks/idle_hook")
    text = plan.read_text().replace("seeds: 5", "seeds: 2").replace("epochs: 10", "epochs: 1").replace("0.7", "0")
    plan.write_text(text.replace("vit.py:silence", "idle.py:silence"))
    (plan.parent / "idle.py").write_text("def silence(network, layer):\n    network.is_silent = True\n")
    (result,) = hypotest.run(plan, plan.parent).verdicts
    assert result.verdict == "invalid"
    find_note(result.reasons[:1], "idle_condition", '"cut"', "nothing")


def test_masked_gradients_void_the_defence_but_not_its_refutation(case):
    plan = case("networks/masked_gradients")
    more = """\
  weak: {null: n, alternative: a, measure: accuracy, predict: "q.pgd > p.pgd", margin: 0.99}
  meant: {null: n, alternative: a, measure: accuracy, predict: "q.pgd > p.pgd", accept: masked_gradients}
"""
    plan.write_text(plan.read_text() + more)
    result = hypotest.run(plan, plan.parent)
    found = {h.name: h.verdict for h in result.verdicts}
    assert found.pop("transfer") != "supported"
    assert found == {"defence_works": "invalid", "weak": "refuted", "meant": "supported"}
    find_note(result.verdicts["defence_works"].reasons[:1], "masked_gradients", "accept: [masked_gradients]")
    assert "Accepted masked_gradients, for meant" in page_texts(result.pdf)[0]
    assert hypotest.verify(result.pdf).complete

    plan.write_text(
        plan.read_text().replace('"q.pgd > p.pgd", margin', '"q.pgd > p.pgd", accept: masked_gradients, margin', 1)
    )
    standing = hypotest.amend(plan, "It is meant after all.").standing
    assert [name for name, status in standing.status.items() if status != "confirmatory"] == ["defence_works"]


def test_tiny_differences_are_no_round_off(case):
    plan = case("tables/tiny_differences")
    table = pl.read_csv(plan.parent / "t.csv").pivot("model", index="seed", values="score")
    expected = stats.ttest_rel(table["yc"], table["yb"], alternative="greater").pvalue
    (result,) = hypotest.run(plan, plan.parent).verdicts
    assert result.p == pytest.approx(expected, 1e-6) == pytest.approx(1.26754e-9, 1e-5)


def test_data_sets_are_not_averaged_as_repeats(case):
    folder = case("tables/data_sets_and_seeds").parent
    table = {"path": "scores.csv", "model": "classifier", "seed": "repeat", "repeats": "mean"}
    plan = write_plan(folder, {"claim": claim("wide > slim")}, table=table, seeds=5)
    refused_before_the_lock(plan, "mixed_repeats", '"dataset"', "line 2")


def judge_without_report(plan):
    design, _, measurements, *_ = import_table(load_plan(PlanFile(plan)), plan.parent)
    statuses = Statuses(dict.fromkeys(design.plan.hypotheses, "retrospective"))
    return compute_verdicts(TableInspector(design, measurements), statuses, fit_robustness_models=False)["claim"]


@pytest.mark.parametrize(
    ("name", "p"), [("benchmark", 0.0001988), ("unequal_scales", 5.624e-12), ("data_sets_and_iterations", 3.689e-06)]
)
def test_a_benchmark_is_decided_over_its_tasks(case, name, p):
    result = judge_without_report(case(f"results/{name}"))
    assert (result.verdict, result.p) == ("supported", pytest.approx(p, 1e-3))


def test_three_seeds_decide_against_all_five_baselines(case):
    plan = case("results/benchmark")
    baselines = set(pl.read_csv(plan.parent / "data/results.csv")["method"]) - {"Ours"}
    predictions = json.dumps([f"mean(Ours) > mean(`{name}`)" for name in baselines])
    plan.write_text(plan.read_text().replace('"mean(Ours) > mean(CutMix)"', predictions))
    result = judge_without_report(plan)
    assert (result.verdict, len(result.comparisons)) == ("supported", 5)


def test_unequal_scales_need_a_task_scale(case):
    plan = case("results/unequal_scales")
    plan.write_text(plan.read_text().replace("{task_scale: log}", "{}"))
    refused_before_the_lock(plan, "task_scale_needed", '"rmse"')


def test_the_interquartile_mean_of_normalised_scores(case):
    result = judge_without_report(case("results/iqm_normalised"))
    assert (result.verdict, result.comparisons[0].estimate) == ("supported", pytest.approx(0.189, abs=5e-4))


def test_data_sets_are_not_taken_for_unpaired_runs(case):
    plan = case("results/data_sets_and_iterations")
    draft = draft_plan(plan.parent / "data/scores.csv", plan)
    assert re.search(r"^  task: \?\?\? .*dataset_name", draft, re.MULTILINE) and "  seed: ???" in draft
    table = {"path": "data/scores.csv", "model": "classifier_name", "where": {"iteration": 0}}
    plan = write_plan(plan.parent, {"claim": claim("alder > birch")}, table=table, analysis={"paired": False})
    refused_before_the_lock(plan, "mixed_repeats", 'task: "dataset_name"')


@pytest.mark.parametrize(
    ("name", "difference", "p"),
    [("predictions_and_labels", 0.323, 6e-07), ("corpus_ratio", 0.057, 0.015), ("pass_at_k", 0.231, 0.002)],
)
def test_a_metric_is_computed_for_the_whole_set(case, name, difference, p):
    result = judge_without_report(case(f"results/{name}"))
    assert result.verdict == "supported"
    assert abs(result.comparisons[0].estimate) == pytest.approx(difference, abs=5e-4)
    assert result.p == pytest.approx(p, rel=0.25)


def test_perplexity_from_log_likelihoods(case):
    plan = case("results/log_likelihoods")
    result = hypotest.run(plan, plan.parent)
    assert result.verdicts["claim"].verdict == "supported"
    assert pl.read_parquet(result.trials).sort("model")["value"].to_list() == pytest.approx([12.3, 22.0], abs=0.05)
    assert hypotest.verify(result.pdf).complete


def test_a_negative_perplexity_points_to_log_likelihood(case):
    plan = case("results/log_likelihoods")
    plan.write_text(
        plan.read_text().replace("ppl: {measure: perplexity, log_likelihood: perplexity}", "perplexity: {}")
    )
    refused_before_the_lock(plan, "impossible_negative_value", "{measure: perplexity, log_likelihood: perplexity}")


@pytest.mark.slow
@pytest.mark.slurm
@pytest.mark.skipif(not os.environ.get("HYPOTEST_TEST_SLURM"), reason="run it under tools/slurm.sh")
def test_an_ordinary_script_gives_the_same_trials_here_and_on_slurm(case):
    plan = case("command")
    here = hypotest.run(plan, plan.parent / "here", workers=2, threads=1)
    there = hypotest.run(plan, plan.parent / "there", executor=hypotest.Slurm(memory="2G"), threads=1)
    trials = pl.read_parquet(here.trials)
    assert trials.equals(pl.read_parquet(there.trials))
    table = trials.pivot("model", index="seed", values="value")
    gains = (table["smoothed"] - table["plain"]).to_numpy()
    # The case gives the mean gain at each look. The evidence at 10 seeds is borderline, so it may stop there or at 20.
    expected_gains = {5: 0.013, 10: 0.010, 20: 0.007}
    looks = here.verdicts["helps"].looks
    for look in looks:
        assert gains[: look.n].mean() == pytest.approx(expected_gains[look.n], abs=0.001)
    assert (looks[0].verdict, looks[-1].verdict, looks[-1].n) == ("inconclusive", "supported", len(gains))
