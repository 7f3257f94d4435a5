"""A simulation's shortcuts against exact verdicts, and power from a pilot against closed forms."""

import dataclasses
import json
import math
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from hypotest.analysis.power.effect_sizes import PilotData
from hypotest.analysis.power.simulation import estimate_power
from hypotest.plan.catalog import Cell
from hypotest.plan.predictions.resolution import resolve_design
from hypotest.plan.reading.file import PlanFile
from hypotest.plan.reading.loading import load_plan
from hypotest.registration.status import Statuses
from hypotest.sources.tables.catalog import TableCatalog, inventory_from_plan
from hypotest.stats import samples
from hypotest.stats.decision import HypothesisFamily
from hypotest.stats.evidence import combine_comparisons
from hypotest.stats.paired_tests import PAIRED_TESTS
from hypotest.stats.rule import DecisionRule
from tests.study.results import claim


def design_of(hypotheses, **entries):
    text = json.dumps({"format": 1, "table": "none.csv", "hypotheses": hypotheses, **entries})
    plan = load_plan(PlanFile(Path("plan.yaml"), text.encode()))
    return resolve_design(plan, TableCatalog(plan, inventory_from_plan(plan)))


@pytest.mark.parametrize(
    ("test", "n", "correction", "tolerated"),
    [
        ("t", 3, "holm", 0),
        ("t", 10, "bonferroni", 0),
        ("t", 30, "none", 0),
        ("wilcoxon", 9, "holm", 0),
        ("permutation", 9, "holm", 0),
        ("permutation", 16, "holm", 0.02),  # beyond what the simulation works out exactly
        ("wilcoxon", 110, "holm", 0.08),
    ],
)
def test_simulated_studies_get_the_verdicts_of_real_ones(test, n, correction, tolerated):
    hypotheses = {
        "link": claim("a > b", margin=0.2),
        "chain": claim("a < b < c"),
        "same": claim("a ~ b", margin=1),
        "apart": claim("a != b", margin=1),
        "any": claim("a != b"),
    }
    design = design_of(hypotheses, analysis={"test": test, "correction": correction, "posterior": 0.98})
    analysis, confirmatory, studies = design.plan.analysis, [True, True, False, True, True], 60
    random = np.random.default_rng(n)
    values = {
        id(c): random.normal(0, 1, (studies, 1)) + random.normal(0, 0.15 * math.sqrt(n), (studies, n))
        for stated in design.hypotheses
        for c in stated.comparisons
    }

    def simulated_sample(drawn):
        kept = drawn if n <= PAIRED_TESTS[test].max_n_with_individual_draws else None
        return dataclasses.replace(samples.summarize_paired(drawn), values=kept, is_simulated=True, is_continuous=True)

    def family(sample_of):
        def tested(c):
            return DecisionRule(analysis).test(sample_of(values[id(c)]), c.relation, c.margin)

        return HypothesisFamily(
            [combine_comparisons(list(map(tested, s.comparisons))) for s in design.hypotheses],
            confirmatory,
            1,
            DecisionRule(analysis),
        )

    simulated = np.array([decision.verdicts for decision in family(simulated_sample).fast_decisions()])
    exact = family(samples.summarize_paired)
    expected = np.array([decision.verdicts for decision in exact.decisions])
    assert len(set(expected.ravel())) == 3
    assert (simulated != expected).mean() <= tolerated


def from_pilot(predict, pilot, n, expect=None, **entries):
    design = design_of({"h": claim(predict, expect=expect)}, seeds=n, analysis={"posterior": 0.5, "skew": 0}, **entries)
    values = {Cell("model", name, "value"): np.array(column, dtype=float) for name, column in pilot.items()}
    return estimate_power(design, Statuses({"h": "confirmatory"}), {"h": n}, pilot=PilotData(values, {}))[0]


@pytest.mark.parametrize("n", [3, 8])  # fewer seeds than the pilot's, and more
def test_links_that_moved_together_in_the_pilot_do_so_in_the_study(n):
    step = np.array([0, 1, 2, 0, 2])  # mean 1 and spread 1
    found = from_pilot("a < b < c", {"a": 0 * step, "b": step, "c": 2 * step}, n)
    one_link = stats.nct.sf(stats.t.isf(0.05, n - 1), n - 1, math.sqrt(n))
    assert (found.basis, found.chances["supported"]) == ("pilot", pytest.approx(one_link, abs=0.025))


def test_a_control_must_hold_in_each_of_the_seeds():
    pilot = {"a": [1, 2, 3], "b": [101, 103, 105]}
    found = from_pilot("a < b", pilot, 10, controls={"trained": {"predict": "a > 0"}})
    assert found.chances["supported"] == pytest.approx(stats.norm.cdf(2) ** 10, abs=0.025)
    assert found.chances["invalid"] == pytest.approx(1 - found.chances["supported"])


def test_a_stated_effect_takes_nothing_from_the_pilot():
    failing = {"trained": {"predict": "a > 5"}}
    found = from_pilot("a < b", {"a": [1, 2], "b": [1, 3]}, 10, {"effect": 9, "spread": 1}, controls=failing)
    assert (found.basis, found.chances["supported"]) == ("plan", 1)


def test_equal_differences_need_five_seeds():
    found = from_pilot("a < b", {"a": [1, 2, 3], "b": [2, 3, 4]}, 4)
    assert (found.chances["inconclusive"], found.needed) == (1, 5)
