import math
import re

import pytest
from scipy import stats

import hypotest
from tests.checks import codes, find_note, raises
from tests.sources.networks import studies
from tests.study.results import claim, write_plan

FREQUENTIST = {"posterior": 0.5, "skew": 0}
"""Any t on the predicted side reaches this posterior, which leaves the t test, whose power has a closed form."""


def t_power(n, dz, alpha=0.05):
    return stats.nct.sf(stats.t.isf(alpha, n - 1), n - 1, dz * math.sqrt(n))


def checked(folder, hypotheses, **entries):
    return hypotest.check(write_plan(folder, hypotheses, **entries))


@pytest.mark.parametrize("predict", ["a > b", "a < b"])
@pytest.mark.parametrize(("dz", "needed"), [(1.0, 8), (0.5, 27), (0.2, 156)])  # G*Power: one-tailed, paired, 80%
def test_power_is_that_of_the_noncentral_t_beyond_the_margin(tmp_path, predict, dz, needed):
    hypothesis = claim(predict, margin=0.01, expect={"effect": 0.01 + 0.02 * dz, "spread": 0.02})
    (power,) = checked(tmp_path, {"h": hypothesis}, seeds=10, analysis=FREQUENTIST).power
    assert (power.basis, power.n, sum(power.chances.values())) == ("plan", 10, pytest.approx(1))
    assert power.chances["supported"] == pytest.approx(t_power(10, dz), abs=0.025)
    assert power.chances["refuted"] == pytest.approx(t_power(10, -dz), abs=0.01)
    assert power.needed == pytest.approx(needed, rel=0.06, abs=1)


@pytest.mark.parametrize(("n", "rate"), [(3, 0.027), (5, 0.033), (10, 0.037)])
def test_on_the_boundary_the_whole_rule_has_its_known_error_rate(tmp_path, n, rate):
    plan = write_plan(tmp_path, {"h": claim("a > b")}, seeds=n, analysis={"skew": 0})
    (power,) = hypotest.check(plan, effect=0, spread=1).power
    assert (power.basis, power.needed) == ("given", None)
    assert power.chances["supported"] == pytest.approx(rate, abs=0.009)


def test_a_chain_needs_every_link_and_an_unknown_hypothesis_costs_the_others(tmp_path):
    hypotheses = {"chain": claim("a < b < c", expect={"effect": 1, "spread": 1}), "unknown": claim("c < d")}
    chain, unknown = checked(tmp_path, hypotheses, seeds=10, analysis=FREQUENTIST).power
    assert chain.chances["supported"] == pytest.approx(t_power(10, 1, 0.025) ** 2, abs=0.025)
    assert (unknown.basis, unknown.chances) == (None, None)


def test_without_seeds_or_a_table_only_the_seeds_needed_are_known(tmp_path):
    (power,) = checked(tmp_path, {"h": claim("a > b", expect={"effect": 1, "spread": 1})}, analysis=FREQUENTIST).power
    assert (power.n, power.chances, power.needed) == (None, None, 8)


@pytest.mark.parametrize(
    ("predictions", "seeds", "needs"),
    [
        (["a < b"], 5, {}),
        (["a < b < c"], 5, {"refuted": 6}),  # a negation with two links doubles p
    ],
)
@pytest.mark.parametrize("test", ["wilcoxon", "permutation"])
def test_too_few_seeds_for_an_exact_test_are_warned_of(tmp_path, test, predictions, seeds, needs):
    hypotheses = {f"h{index}": claim(text) for index, text in enumerate(predictions)}
    found = [w for w in checked(tmp_path, hypotheses, seeds=seeds, analysis={"test": test}).warnings if '"h0"' in w]
    assert len(found) == len(needs)
    for warning, (verdict, n) in zip(found, needs.items(), strict=True):
        find_note([warning], "too_few_differences", verdict, f"{n} or more")


@pytest.mark.parametrize(
    ("predictions", "seeds", "looks", "needed"),
    [
        (["a < b"], 4, [], 5),  # 1/16 is above 0.05, and 1/32 below
        (["a < b", "b < c"], 5, [], 6),  # Holm's first step doubles p
        (["a != b"], 5, [], 6),
        (["a < b"], 5, [2, 3], 6),  # and looks raise it
    ],
)
def test_a_design_that_can_decide_nothing_is_refused_before_the_lock(tmp_path, predictions, seeds, looks, needed):
    hypotheses = {f"h{index}": claim(text) for index, text in enumerate(predictions)}
    plan = write_plan(tmp_path, hypotheses, seeds=seeds, analysis={"test": "wilcoxon", "looks": looks})
    for verb in (hypotest.check, hypotest.register):
        with raises("no_decidable_hypothesis", f"{needed} or more"):
            verb(plan)
    assert not plan.with_suffix(".lock").exists()


@pytest.mark.parametrize(("n", "dz"), [(5, 2.7), (10, 1.2), (30, 0.55)])
def test_the_allowance_for_skew_leaves_80_percent_power_at_these_effects(tmp_path, n, dz):
    (power,) = hypotest.check(write_plan(tmp_path, {"h": claim("a > b")}, seeds=n), effect=dz, spread=1).power
    assert 0.8 < power.chances["supported"] < 0.9


@pytest.mark.parametrize(
    ("analysis", "size", "df"), [({"paired": False}, 10, 38), ({"folds": 10}, 1 / (1 / 20 + 1 / 9), 19)]
)
def test_power_without_pairing_and_under_folds(tmp_path, analysis, size, df):
    plan = write_plan(tmp_path, {"h": claim("a > b")}, seeds=20, analysis=FREQUENTIST | analysis)
    (power,) = hypotest.check(plan, effect=0.8, spread=1).power
    assert power.chances["supported"] == pytest.approx(
        stats.nct.sf(stats.t.isf(0.05, df), df, 0.8 * size**0.5), abs=0.025
    )


def test_the_examples_limit_what_more_seeds_can_do(tmp_path):
    expect = {"effect": 0.05, "spread": 0.001}
    hypotheses = {"h": claim("same > global", measure="nll", expect=expect)}
    (open_,) = hypotest.check(studies.write_plan(tmp_path, seeds=30, hypotheses=hypotheses, show={})).power
    assert (open_.lacks_examples, open_.chances["supported"]) == (True, 1)
    expect["example_spread"] = 0.025 * 597**0.5
    plan = studies.write_plan(tmp_path, seeds=30, hypotheses=hypotheses, show={}, analysis=FREQUENTIST)
    (power,) = hypotest.check(plan).power
    assert power.chances["supported"] == pytest.approx(stats.norm.sf(stats.t.isf(0.05, 99) - 2), abs=0.025)
    assert (power.lacks_examples, power.needed) == (False, None)


def test_the_work_ahead_and_a_design_that_cannot_fail(tmp_path):
    hypotheses = {"points": claim("same < global", margin=0.05), "either": claim("same != global")}
    plan = studies.write_plan(tmp_path, seeds=3, hypotheses=hypotheses, show={})
    found = hypotest.check(plan, tmp_path)
    assert (found.work.networks_to_train, found.work.epochs, found.work.trials, found.work.trials_stored) == (
        3,
        3,
        6,
        0,
    )
    assert found.work.images == 3 * (3 * 1200 + 1200 + 2 * 597)  # an epoch, the class statistics, two conditions
    assert found.warnings[0].code == "not_refutable"
    assert [path.name for path in tmp_path.iterdir()] == ["study.yaml"]


def test_files_that_are_not_there_yet_are_only_a_warning(tmp_path, monkeypatch):
    monkeypatch.delenv("ELSEWHERE", raising=False)
    models = {"bn": {"architecture": "resnet20", "checkpoint": "run{seed}.pt"}}
    found = hypotest.check(studies.write_plan(tmp_path, data={"path": "${ELSEWHERE}/images"}, models=models))
    assert (found.work.networks_to_load, found.work.images) == (2, None)
    find_note(found.warnings[:1], "missing_files_not_checked", "${ELSEWHERE}/images", "run0.pt", "run1.pt")


def test_a_mistake_that_shows_without_the_table_is_pointed_out(tmp_path):
    found = checked(tmp_path, {"h": claim("a ~ b")}, seeds=5)
    assert codes(found.warnings[:2]) == ["table_not_yet_written", "possible_plan_mistake"]
    assert "margin" in found.warnings[1].partition("study.yaml:")[2]


def test_a_table_that_lacks_a_listed_model_is_pointed_out(tmp_path):
    (tmp_path / "results.csv").write_text("model,seed,value\nbase,0,1\nbase,1,2\nours,0,3\nours,1,5\n")
    _, absent, invalid = checked(tmp_path, {"h": claim("base < our")}, seeds=2, models={"base": {}, "our": {}}).warnings
    find_note([absent], "model_not_in_table", '"our"', '"ours"')
    find_note([invalid], "missing_trials", '"h"', '"value"', '"our"', "seed 0")


def test_check_tells_what_an_amendment_would_cost(tmp_path):
    hypotest.register(write_plan(tmp_path, {"h": claim("a < b")}, seeds=2))
    (tmp_path / "results.csv").write_text("seed,a,b\n0,1,2\n1,2,4\n")
    lock = (tmp_path / "study.lock").read_bytes()
    found = checked(tmp_path, {"h": claim("a < b", margin=0.5)}, seeds=2)
    assert (found.locked, found.standing.status) == (False, {"h": "exploratory"})
    assert (tmp_path / "study.lock").read_bytes() == lock


@pytest.mark.parametrize(("effect", "spread"), [(1, None), (None, 1), (1, 0), (math.nan, 1), (1, math.inf)])
def test_half_an_expectation_is_refused(tmp_path, effect, spread):
    with raises("invalid_expectation", "--effect 0.02 --spread 0.01"):
        hypotest.check(write_plan(tmp_path, {"h": claim("a < b")}), effect=effect, spread=spread)


def test_a_margin_that_too_few_examples_cannot_show_is_warned_of_and_refused_if_nothing_is_left(tmp_path):
    """0.05 ** (1 / 597) is 0.995, so no score of digits' 597 test images shows more."""
    hypotheses = {"high": claim("global > 0.996"), "low": claim("global > 0.994")}
    (warning,) = hypotest.check(studies.write_plan(tmp_path, hypotheses=hypotheses, show={})).warnings
    find_note([warning], "too_few_examples", '"high"', "supported", "597 examples")
    splits, measures = {"few": {"of": "test", "examples": [1, 2, 3]}}, {"few": {"measure": "accuracy", "split": "few"}}
    plan = studies.write_plan(
        tmp_path, seeds=1, hypotheses={"h": claim("same < global")}, show={}, splits=splits, measures=measures
    )
    with raises("no_decidable_hypothesis"):
        hypotest.register(plan)


@pytest.mark.parametrize(
    ("analysis", "code", "fact"),
    [
        ({"folds": 10}, "incomplete_folds", "5 folds"),
        ({"looks": [3, 8]}, "look_beyond_budget", re.compile(r"8 seeds\D+5\b")),
    ],
)
def test_seeds_that_do_not_suit_the_analysis_are_refused_before_the_table_exists(tmp_path, analysis, code, fact):
    with raises(code, fact):
        hypotest.register(write_plan(tmp_path, {"h": claim("a > b")}, seeds=5, analysis=analysis))
