"""`test: sign`, against SciPy's binomial test and the beta distribution."""

import dataclasses
import re

import numpy as np
import pytest
from scipy import stats

import hypotest
from hypotest.spec.analysis import AnalysisOptions
from hypotest.stats import samples
from hypotest.stats.rule import DecisionRule
from tests.checks import find_note
from tests.study.results import claim, judged, rows_of, write_plan, write_table

BASE = 100 + np.arange(12.0)
GAINS = np.arange(1.0, 13)


def judge(folder, ours, predict="ours > base", **options):
    rows = rows_of({"ours": ours, "base": BASE[: len(ours)]})
    return judged(folder, rows, {"h": claim(predict, **options)}, analysis={"test": "sign"})["h"]


def tail(wins, n):
    return stats.binomtest(wins, n, alternative="greater").pvalue


def test_one_collapsed_run_does_not_hide_a_win_in_most_seeds(tmp_path):
    gains = np.array([-100, *GAINS[1:]])
    result = judge(tmp_path, BASE + gains)
    (comparison,) = result.comparisons
    assert gains.mean() < 0 and result.verdict == "supported"
    assert result.p == result.p_value == pytest.approx(tail(11, 12))
    assert result.posterior_probability == pytest.approx(stats.beta.sf(0.5, 12, 2))
    assert (comparison.estimate, comparison.signs.n_holding) == (np.median(gains), 11)
    lower = stats.quantile_test(gains, alternative="greater").confidence_interval(0.95).low
    assert comparison.bounds[0] == lower


def test_ties_count_as_losses_on_both_sides(tmp_path):
    result = judge(tmp_path, BASE + np.where(GAINS > 4, GAINS, 0))
    assert (result.p, result.p_negation) == (pytest.approx(tail(8, 12)), 1)
    assert (result.verdict, result.comparisons[0].signs.n_tied) == ("inconclusive", 4)


def test_a_margin_and_a_refutation(tmp_path):
    result = judge(tmp_path, BASE + GAINS, margin=11.5)
    assert (result.verdict, result.p_value) == ("refuted", pytest.approx(tail(11, 12)))


@pytest.mark.parametrize("diverging", ["ours", "base"])
def test_a_diverged_run_counts_as_a_loss(tmp_path, diverging):
    scores = {"ours": BASE + GAINS, "base": BASE.copy()}
    scores[diverging][3] = np.nan
    result = judged(tmp_path, rows_of(scores), {"h": claim("ours > base")}, analysis={"test": "sign"})["h"]
    assert (result.verdict, result.p, result.comparisons[0].n) == ("supported", pytest.approx(tail(11, 12)), 12)
    find_note(result.warnings, "diverged_counts_as_loss", "seed 3")


def test_an_absent_run_is_still_invalid(tmp_path):
    rows = rows_of({"ours": (BASE + GAINS)[:-1], "base": BASE})
    assert judged(tmp_path, rows, {"h": claim("ours > base")}, analysis={"test": "sign"})["h"].verdict == "invalid"


def test_wins_within_the_noise_of_the_examples_do_not_count():
    def deciding_p(example_error):
        sample = samples.summarize_paired(GAINS)
        examples = samples.make_component(100, np.array(example_error * 10), np.array(0.0))
        sample = dataclasses.replace(sample, components=(*sample.components, examples))
        return DecisionRule(AnalysisOptions(test="sign", skew=0)).test(sample, ">", 0).support.deciding_p

    assert deciding_p(0.001) == pytest.approx(tail(12, 12))
    # The ten largest gains are at least 3, which is 1.5 standard errors. Nine are too few.
    assert deciding_p(2) == pytest.approx(min(stats.t.sf(1.5, 99), tail(9, 12)))


def test_power_is_binomial(tmp_path):
    write_table(tmp_path, rows_of({"ours": BASE + GAINS, "base": BASE}))
    plan = write_plan(tmp_path, {"h": claim("ours > base")}, analysis={"test": "sign"})
    (power,) = hypotest.check(plan, effect=1, spread=1).power
    assert power.chances["supported"] == pytest.approx(stats.binom.sf(9, 12, stats.norm.cdf(1)), abs=0.03)


def test_equal_differences_give_a_verdict_about_most_seeds(tmp_path):
    result = judged(tmp_path, rows_of({"ours": BASE + 1, "base": BASE}), {"h": claim("ours > base")})["h"]
    assert result.p == 2**-12
    find_note(result.warnings, "about_most_not_mean", "most seeds")


def test_the_advised_number_of_seeds_includes_those_that_diverge(tmp_path):
    result = judge(tmp_path, (BASE + np.where(GAINS > 3, GAINS, np.nan))[:10])
    enough = next(n for n in range(10, 40) if tail(round(0.7 * n), n) < 0.05)
    advice = find_note(result.reasons, "more_seeds_needed")
    assert enough <= int(re.search(r"\d+", advice)[0]) <= enough + 6  # Power does not rise steadily with the seeds.
    assert "plain_t_test" not in result.reason_codes
