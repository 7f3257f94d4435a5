"""The bounds beside a verdict agree with it."""

import math

import numpy as np
import pytest
from scipy import stats

from hypotest.analysis.effects import Effect
from hypotest.reporting.numbers import format_effect
from tests.checks import codes
from tests.study.results import SLEEP, claim, judged, rows_of


def by_bounds(comparison):
    """The verdict that a reader takes from the numbers as they are printed."""
    text = format_effect(Effect(comparison)).replace("−", "-").replace("∞", "inf")
    low, high = map(float, text.partition("[")[2].rstrip("]").split(", "))
    margin = comparison.margin
    inside, outside = -margin < low and high < margin, low > margin or high < -margin
    holds, fails = {
        ">": (low > margin, high < margin),
        "<": (high < -margin, low > -margin),
        "~": (inside, outside),
        "!=": (outside, inside),
    }[comparison.relation]
    return "supported" if holds else "refuted" if fails else "inconclusive"


@pytest.mark.parametrize(
    "analysis",
    [
        {},
        {"skew": 0},
        {"skew": 0, "posterior": 0.995, "correction": "none"},
        {"correction": "bonferroni"},
        {"test": "permutation", "skew": 0},
        {"test": "wilcoxon"},
        {"paired": False},
        {"folds": 12},
        {"looks": [4, 8]},
    ],
    ids=str,
)
def test_every_verdict_can_be_read_from_its_bounds(tmp_path, analysis):
    random, seen = np.random.default_rng(1), set()
    values = {f"c{i}": random.normal(random.uniform(-2.5, 2.5), 0.7, 12).round(4) for i in range(12)}
    values["base"] = random.normal(0, 0.05, 12).round(4)
    predictions = [f"c{i} {relation} base" for i, relation in enumerate([">", "<", "~", "!="] * 3)]
    predictions += ["c0 < base < c1", "c2 < c3 < c4"]
    for margin in (0.3, 1, 3):
        hypotheses = {f"h{i}": claim(text, margin=margin) for i, text in enumerate(predictions)}
        for result in judged(tmp_path, rows_of(values), hypotheses, seeds=12, analysis=analysis):
            read = set(map(by_bounds, result.comparisons))
            assert result.verdict == ("refuted" if "refuted" in read else min(read))
            seen.add(result.verdict)
    assert len(seen) == 3


def test_one_symmetric_link_has_the_one_sided_interval_of_the_t_test(tmp_path):
    analysis = {"skew": 0, "posterior": 0.5}
    (found,) = judged(tmp_path, rows_of(SLEEP), {"h": claim("x < y")}, analysis=analysis)["h"].comparisons
    test = stats.ttest_rel(SLEEP["x"], SLEEP["y"])
    assert (*found.bounds, *found.ci) == pytest.approx(
        (*test.confidence_interval(0.9), *test.confidence_interval(0.95))
    )


def test_a_bound_is_not_rounded_onto_its_boundary(tmp_path):
    analysis = {"skew": 0, "posterior": 0.5}
    result = judged(tmp_path, rows_of(SLEEP), {"h": claim("y > x", margin=0.867)}, analysis=analysis)["h"]
    assert (result.verdict, format_effect(Effect(result.comparisons[0]))) == (
        "inconclusive",
        "+1.58000 [0.86699, 2.29301]",
    )


def test_too_few_equal_differences_bound_nothing(tmp_path):
    result = judged(tmp_path, rows_of({"a": [2, 3, 5], "b": [1, 2, 4]}), {"h": claim("a > b")})["h"]
    assert (result.verdict, format_effect(Effect(result.comparisons[0]))) == ("inconclusive", "+1.000 [−∞, ∞]")


def test_where_skew_alone_leaves_it_undecided_the_seeds_that_would_decide_are_told(tmp_path):
    def verdict(n):
        values = 1.45 + stats.zscore(np.arange(n), ddof=1)
        return judged(tmp_path, rows_of({"a": values}), {"h": claim("a > 0")})["h"]

    result = verdict(5)
    assert result.p == pytest.approx(stats.t.sf(1.45 * math.sqrt(5), 4)) and result.p < 0.05 < result.p_skew
    assert codes(result.reasons[:2]) == ["blocked_by_skew", "more_seeds_needed"] and "7 seeds" in result.reasons[1]
    assert [verdict(n).verdict for n in (6, 7)] == ["inconclusive", "supported"]
