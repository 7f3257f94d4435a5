"""Comparing a benchmark's trials with those of a rerun. Tables stand in for the runs, so that nothing is run."""

import numpy as np
import pytest

from hypotest.plan.reading.file import PlanFile
from hypotest.plan.reading.loading import load_plan
from hypotest.sources.tables.collector.importer import import_table
from hypotest.study.reproduction.comparison import are_mostly_repeated, compare_trials
from tests.analysis.test_benchmarks import rows
from tests.checks import codes
from tests.study.results import claim, write_plan, write_table

LEVELS = 10.0 ** np.arange(-4, 4)[:, None]


def draw_runs(random_seed, n_seeds, factor=0.9):
    noise = np.exp(np.random.default_rng(random_seed).normal(0, 0.03, (2, len(LEVELS), n_seeds)))
    return {"ours": factor * LEVELS * noise[0], "base": LEVELS * noise[1]}


def compare(folder, reported, rerun):
    entries = {"analysis": {"tasks": "sampled"}, "measures": {"value": {"task_scale": "log"}}}
    plan = write_plan(folder, {"h": claim("mean(ours.test) < mean(base.test)")}, **entries)
    sides = []
    for runs in (reported, rerun):
        write_table(folder, rows(**runs))
        design, _, measurements, *_ = import_table(load_plan(PlanFile(plan)), folder)
        sides.append(measurements)
    return compare_trials(design, *sides, list(design.trials()), allows_noise=True)


@pytest.mark.parametrize("n_seeds", [1, 3])
def test_an_honest_rerun_is_consistent_and_is_compared_on_the_log_scale(tmp_path, n_seeds):
    reported = draw_runs(0, n_seeds)
    result = compare(tmp_path, reported, draw_runs(1, n_seeds))
    assert result.outcome == "consistent"
    assert result.comparisons[0].reported == pytest.approx(np.log(reported["ours"] / reported["base"]).mean())


@pytest.mark.parametrize(("n_seeds", "factor"), [(1, 0.85), (3, 0.95)])
def test_a_gain_that_is_invented_on_the_tasks_with_small_units_is_different(tmp_path, n_seeds, factor):
    reported = draw_runs(0, n_seeds, factor=1)
    reported["ours"][:-1] *= factor
    result = compare(tmp_path, reported, draw_runs(1, n_seeds, factor=1))
    assert result.outcome == "different" and codes(result.reasons)[0] in ("shift", "steady_shift")


def test_the_logarithms_of_rounded_values_do_not_prove_that_training_repeats(tmp_path):
    reported = {name: (runs / LEVELS).round(2) for name, runs in draw_runs(0, 4).items()}
    rerun = {name: runs.copy() for name, runs in reported.items()}
    rerun["ours"][0, 0] += 0.01
    result = compare(tmp_path, reported, rerun)
    assert result.outcome == "consistent" and are_mostly_repeated(result.trials)


def test_a_deterministic_baseline_does_not_show_that_another_method_repeats(tmp_path):
    reported = draw_runs(0, 3)
    result = compare(tmp_path, reported, draw_runs(1, 3) | {"base": reported["base"]})
    assert result.outcome == "consistent" and not are_mostly_repeated(result.trials)
