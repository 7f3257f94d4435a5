"""From a table and a plan to verdicts: pairing, gaps, controls and sensitivity."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from tests.checks import codes, find_note, states
from tests.study.results import SLEEP, claim, judged, rows_of

LESS = {"h": claim("x < y")}


def test_the_sleep_data_give_the_values_of_r(tmp_path):
    result = judged(tmp_path, rows_of(SLEEP), LESS)["h"]
    (comparison,) = result.comparisons
    assert (result.verdict, comparison.n) == ("supported", 10)
    assert comparison.against_zero.p == pytest.approx(0.0028328902, rel=1e-7)  # t.test(paired = TRUE)
    assert 10**comparison.against_zero.log10_bf10 == pytest.approx(17.25888, rel=1e-5)  # BayesFactor
    assert comparison.dz_ci == pytest.approx((-2.1180165, -0.4146278), rel=1e-5)  # TOSTER


def test_sorting_one_side_changes_nothing(tmp_path):
    rows = rows_of(SLEEP)
    assert judged(tmp_path, sorted(rows[:10], key=lambda row: row[3]) + rows[10:], LESS) == judged(tmp_path, rows, LESS)


@pytest.mark.parametrize(
    ("value", "words"), [(None, "missing"), ("", "missing"), ("NaN", "not finite"), ("inf", "not finite")]
)
def test_a_gap_voids_only_the_verdict_that_needs_it_and_is_named(tmp_path, value, words):
    rows = [row for row in rows_of(SLEEP) if row[1:3] != (7, "y")] + [("m", 7, "y", value)] * (value is not None)
    verdicts = judged(tmp_path, rows, LESS | {"other": claim("x < 5")})
    assert verdicts["h"].verdict == "invalid"
    find_note(verdicts["h"].reasons[:1], "missing_trials", '"y"', words, "seed 7")
    assert (verdicts["h"].p, verdicts["h"].comparisons[0].n, verdicts["h"].comparisons[0].estimate) == (1, 10, None)
    alone = stats.ttest_1samp(SLEEP["x"], 5, alternative="less").pvalue
    assert (verdicts["other"].verdict, verdicts["other"].p_adjusted) == ("supported", pytest.approx(2 * alone))


def test_a_listed_seed_with_no_row_at_all_is_missing(tmp_path):
    result = judged(tmp_path, rows_of(SLEEP), LESS, seeds=11)["h"]
    assert result.verdict == "invalid"
    find_note(result.reasons[:1], "missing_trials", "seed 10")


@pytest.mark.parametrize(
    ("x", "y", "p", "verdict"),
    [
        ([i / 20 for i in range(10)], [0.3 + i / 20 for i in range(10)], 2**-10, "supported"),
        ([4.28, 4.34], [4.33, 4.39], 0.25, "inconclusive"),
    ],
)
def test_equal_differences_give_no_infinite_t(tmp_path, x, y, p, verdict):
    verdicts = judged(tmp_path, rows_of({"x": x, "y": y}), LESS)
    (comparison,) = json.loads(verdicts.to_json())["hypotheses"][0]["comparisons"]
    assert (verdicts["h"].verdict, comparison["p"]) == (verdict, p)
    assert comparison["against_zero"]["t"] is comparison["dz"] is comparison["posterior_probability"] is None


@pytest.mark.parametrize("unit", [2.0**-600, 2.0**600])
def test_extreme_units(tmp_path, unit):
    zero = judged(tmp_path, rows_of({"x": [unit, 2 * unit], "y": [0, 0]}), LESS)["h"].comparisons[0].against_zero
    assert (zero.t, zero.p) == pytest.approx((3, 0.204833), rel=1e-5)


def test_ranks_that_tie_but_for_round_off_are_ties(tmp_path):
    x, y = [0.3, 0.7, 0.9, 0.2, 0.6, 0.5], [0.2, 0.6, 0.7, 0.3, 0.3, 0.1]  # +1 +1 +2 -1 +3 +4 tenths
    result = judged(tmp_path, rows_of({"x": x, "y": y}), {"h": claim("x > y")}, analysis={"test": "wilcoxon"})["h"]
    assert result.p == 4 / 64  # the negative ranks add up to 2 or less: none, or one of the three that tie


def test_equivalence_has_the_larger_p_with_bounds_in_raw_units(tmp_path):
    result = judged(tmp_path, rows_of(SLEEP), {"h": claim("x ~ y", margin=0.5)}, analysis={"skew": 0})["h"]
    assert (result.p, result.verdict) == (pytest.approx(0.989, abs=5e-4), "refuted")  # TOSTER


def test_a_margin_in_points_on_fractions_voids_the_verdict(tmp_path):
    rows = rows_of({"x": [0.81, 0.83, 0.80], "y": [0.85, 0.88, 0.86]})
    result = judged(tmp_path, rows, {"h": claim("x < y", margin=1.0)})["h"]
    assert result.verdict == "invalid"
    find_note(result.reasons[:1], "boundary_out_of_range", "0.01")


def test_both_sides_at_the_ceiling_are_warned_of(tmp_path):
    (warning,) = judged(tmp_path, rows_of({"x": [0.995, 0.991, 1], "y": [0.999, 0.997, 0.998]}), LESS)["h"].warnings
    assert warning.code == "both_at_ceiling"


def two_models():
    return rows_of(SLEEP, "good") + rows_of({"x": [-9, *SLEEP["x"][1:]], "y": SLEEP["y"]}, "bad")


def test_a_control_against_a_constant_must_hold_in_every_seed_and_voids_only_its_model(tmp_path):
    hypotheses = {"h": claim("x < y", sweep={"model": ["good", "bad"]}), "both": claim("x < y", model=["good", "bad"])}
    verdicts = judged(
        tmp_path,
        two_models(),
        hypotheses,
        controls={"c": {"predict": "x > -2", "model": ["good", "bad"]}},
        analysis={"skew": 1},
    )
    assert [h.verdict for h in verdicts.hypotheses] == ["supported", "invalid", "invalid"]
    assert codes(verdicts["both"].reasons) == ["control_failed"]
    assert states(verdicts["both"].reasons[0], '"c"', "model bad", '"bad: x > -2"', "seed 0")


@pytest.mark.parametrize(("margin", "verdict"), [(1.6, "supported"), (1.5, "invalid")])
def test_another_control_must_hold_on_the_mean(tmp_path, margin, verdict):
    controls = {"c": {"predict": "x ~ y", "margin": margin}}  # the mean difference is 1.58, the largest 4.6
    assert judged(tmp_path, rows_of(SLEEP), LESS, controls=controls)["h"].verdict == verdict


def test_given_voids_its_own_verdict_alone(tmp_path):
    verdicts = judged(tmp_path, rows_of(SLEEP), LESS | {"guarded": claim("x < y", given="x > 0")})
    assert [h.verdict for h in verdicts.hypotheses] == ["supported", "invalid"]
    assert verdicts["guarded"].given[0].failed_seeds == (1, 2, 3, 4, 8)


def test_sums_over_a_family_are_taken_within_each_seed(tmp_path):
    values = np.random.default_rng(0).normal(size=(4, 6))
    rows = rows_of(dict(zip(["all", "one", "part[a]", "part[b]"], values.tolist(), strict=True)))
    result = judged(tmp_path, rows, {"h": claim("all - one > 2 * sum(all - part)", margin=0.1)})["h"]
    differences = values[0] - values[1] - 2 * (2 * values[0] - values[2] - values[3])
    assert result.p == pytest.approx(stats.ttest_1samp(differences, 0.1, alternative="greater").pvalue)


def test_leaving_out_a_seed_is_judging_the_table_without_it(tmp_path):
    hypotheses = {"h": claim("x < y", margin=0.75)}
    result = judged(tmp_path, rows_of(SLEEP), hypotheses)["h"]
    without = {
        seed: judged(tmp_path, [row for row in rows_of(SLEEP) if row[1] != seed], hypotheses)["h"].verdict
        for seed in range(10)
    }
    changed = {seed: verdict for seed, verdict in without.items() if verdict != result.verdict}
    assert 0 < len(changed) < 10
    assert result.comparisons[0].leave_one_out == changed


def findings(verdicts):
    (h,) = verdicts.hypotheses
    return h.verdict, pytest.approx(
        [h.p, h.p_negation, h.posterior_probability or 0, h.posterior_negation or 0], rel=1e-6, abs=1e-12
    )


@settings(max_examples=40)
@given(
    values=st.lists(st.tuples(*[st.integers(-20, 20)] * 3), min_size=2, max_size=8),
    relations=st.tuples(*[st.sampled_from(["<", ">", "~", "!="])] * 2),
    margin=st.integers(1, 12),
    unit=st.sampled_from([1e-9, 0.01, 0.3, 100, 7e11]),
    test=st.sampled_from(["t", "wilcoxon", "permutation"]),
    order=st.randoms(use_true_random=False),
)
def test_row_order_units_and_the_side_that_a_term_is_on_change_nothing(
    tmp_path, values, relations, margin, unit, test, order
):
    def study(predict, scale=1, shuffle=list.sort):
        rows = rows_of({name: [scale * row[i] for row in values] for i, name in enumerate("abc")})
        shuffle(rows)
        entries = {"analysis": {"test": test}, "measures": {"value": {"range": [-20 * scale, 20 * scale]}}}
        return judged(tmp_path, rows, {"h": claim(predict, margin=margin * scale)}, **entries)

    first, second = relations
    mirrored = [{"<": ">", ">": "<"}.get(relation, relation) for relation in relations]
    predict = f"a {first} b {second} c"
    plain = study(predict)
    assert study(predict, shuffle=order.shuffle) == plain
    for other in (study(predict, unit), study(f"c {mirrored[1]} b {mirrored[0]} a")):
        verdict, numbers = findings(other)
        assert (verdict, numbers.expected) == findings(plain)
