"""An export in the style of Weights & Biases, from plan to verdicts. The numbers are invented."""

import csv

import numpy as np
import pytest
from scipy import stats

from hypotest.plan.reading.file import PlanFile
from hypotest.plan.reading.loading import load_plan
from hypotest.sources.tables.collector.importer import import_table
from tests.checks import find_note
from tests.sources.tables.studies import delimited, verdicts

PLAN = """
format: 1
table:
  path: export.csv
  where: {State: finished}
  model: "{optimizer}[{task}]"
seeds: 4
models:
  sgd:  {sweep: &tasks {task: [birds, cars]}}
  lion: {sweep: *tasks}
measures:
  accuracy: {column: eval/top1, scale: 0.01}
  ece:      {column: eval/ece}
controls:
  trained: {measure: accuracy, predict: sgd > 0.5}
hypotheses:
  on_average: {null: No gain., alternative: A gain., measure: accuracy, predict: mean(lion - sgd) > 0, margin: 0.005}
  on_birds:   {null: No gain., alternative: A gain., measure: accuracy, predict: "lion[birds] > sgd[birds]"}
  calibrated: {null: Worse., alternative: No worse., measure: ece, predict: lion < sgd + 0.01}
"""
TOP1 = {
    ("sgd", "birds"): [71.2, 70.8, 71.9, 71.0],
    ("sgd", "cars"): [85.1, 84.7, 85.5, 85.0],
    ("lion", "birds"): [73.4, 72.7, 74.2, 73.5],
    ("lion", "cars"): [86.0, 85.9, 86.3, 86.4],
}
ECE = {"sgd": [0.031, 0.029, 0.034, 0.03], "lion": [0.071, 0.074, 0.07, 0.076]}
HEADER = ["Name", "State", "Notes", "Created", "seed", "optimizer", "task", "eval/top1", "eval/ece"]
RUNS = [
    [f"calm-sky-{seed}", "finished", "-", "2026-01-31T09:30:00.000Z", seed, name, task, value, ECE[name][seed]]
    for (name, task), values in TOP1.items()
    for seed, value in enumerate(values)
]


def crashed(run):
    return [run[0], "crashed", *run[2:7], 12.5, ""]


@pytest.fixture
def judged(tmp_path):
    def judge(runs):
        (tmp_path / "export.csv").write_text(delimited([HEADER, *runs], quoting=csv.QUOTE_ALL))
        return verdicts(import_table(load_plan(PlanFile(tmp_path / "plan.yaml", PLAN.encode())), tmp_path))

    return judge


def test_verdicts(judged):
    found = judged([crashed(RUNS[0]), *reversed(RUNS)])
    assert [result.verdict for result in found.hypotheses] == ["supported", "supported", "refuted"]
    gains = np.mean([np.subtract(TOP1["lion", task], TOP1["sgd", task]) for task in ("birds", "cars")], axis=0) / 100
    assert found["on_average"].p == pytest.approx(stats.ttest_1samp(gains, 0.005, alternative="greater").pvalue)
    assert found.warnings == ()


def test_a_crashed_run_voids_only_the_verdicts_that_need_it(judged):
    found = judged([*RUNS[:-1], crashed(RUNS[-1])])
    assert [result.verdict for result in found.hypotheses] == ["invalid", "supported", "invalid"]
    (reason,) = found["on_average"].reasons
    find_note([reason], "missing_trials", '"accuracy"', '"lion[cars]"', "missing", "seed 3")


def test_a_task_outside_the_plan_joins_no_family(judged):
    extra = [[*run[:6], "pets", 1.5, 0.5] for run in RUNS[:4]]
    assert judged([*RUNS, *extra]).hypotheses == judged(RUNS).hypotheses


def test_a_task_without_any_run_is_missing(judged):
    assert judged([run for run in RUNS if run[6] != "cars"])["on_average"].verdict == "invalid"
