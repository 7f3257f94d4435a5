"""The words in which a prediction and its result are stated come from the formula."""

import pytest

from hypotest.reporting import claims
from hypotest.reporting.markup.inline import render_plain_text
from hypotest.reporting.numbers import format_effect
from hypotest.reporting.sentences import group_sentences
from hypotest.reporting.shared_sentences import extract_shared_sentences
from tests.study.results import SLEEP, claim, judged, rows_of

PLAIN_T_TEST = {"correction": "none", "skew": 0, "posterior": 0.5}
MAIN = [0.80, 0.82, 0.79, 0.81, 0.83, 0.81]  # The mean is 0.81.
ACCURACY = {"measures": {"accuracy": {"column": "value"}}}


def effect_of(folder, columns, hypothesis, **entries):
    verdicts = judged(folder, rows_of(columns), {"h": hypothesis}, analysis=PLAIN_T_TEST, **entries)
    return claims.get_deciding_effect(verdicts["h"]), verdicts.analysis


@pytest.mark.parametrize(
    ("predict", "margin", "words"),
    [
        ("x > y", 0, "value under x is higher than under y"),
        ("x < y", 0.5, "value under x is lower than under y by more than 0.5"),
        ("x > y + 1", 0.5, "value under x is higher than under y by more than 1.5"),
        ("x > y - 1", 0, "value under x is higher than under y, or lower by less than 1"),
        ("x - 1 < y", 0, "value under x is lower than under y, or higher by less than 1"),
        ("x ~ y", 2, "value under x is within 2 of that under y"),
        ("x ~ y + 1", 2, "value under x minus that under y is between −1 and 3"),
        ("x != y", 0, "value under x differs from that under y"),
        ("x != y", 1, "value under x differs from that under y by more than 1"),
        ("x < 3", 1, "value under x is below 2"),
        ("1 < x", 0, "value under x is above 1"),
        ("2 ~ x", 1, "value under x is between 1 and 3"),
        ("y - x > 0.5 * x - 1", 0, "in value, y - x is higher than 0.5 * x, or lower by less than 1"),
    ],
)
def test_a_prediction_is_stated_as_its_formula_has_it(tmp_path, predict, margin, words):
    effect, analysis = effect_of(tmp_path, SLEEP, claim(predict, margin=margin))
    assert render_plain_text(claims.describe_prediction(effect, analysis)) == words


@pytest.mark.parametrize("predict", ["new > main - 0.01", "new + 0.01 > main", "new > main - 1 / 100"])
def test_identical_models_show_no_gain_in_a_claim_of_non_inferiority(tmp_path, predict):
    effect, analysis = effect_of(tmp_path, {"new": MAIN, "main": MAIN}, claim(predict), **ACCURACY)
    assert effect.result.estimate == pytest.approx(0.01)
    assert format_effect(effect) == "0 points" and effect.thresholds == pytest.approx([-1])
    finding = render_plain_text(claims.describe_finding_with_sample(effect, analysis))
    assert "(81.00%) was the same as" in finding and finding.endswith("over 6 seeds")


def test_a_comparison_with_a_number_reports_the_value_itself(tmp_path):
    effect, analysis = effect_of(tmp_path, {"main": MAIN}, claim("0.75 < main"), **ACCURACY)
    # The standard error is 0.577 points, and t(0.95, 5) is 2.015.
    assert format_effect(effect) == "81.0% [79.8, 82.2]"
    assert render_plain_text(claims.describe_prediction(effect, analysis)) == "accuracy under main is above 75%"


def test_a_loss_between_zero_and_one_is_not_printed_in_percent(tmp_path):
    effect, _ = effect_of(tmp_path, {"main": MAIN}, claim("main > 0.75"), measures={"loss": {"column": "value"}})
    assert format_effect(effect) == "0.810 [0.798, 0.822]"


def test_methods_give_a_shared_closing_sentence_once_and_name_exactly_its_entries():
    swaps = {name: ["Swap ", f"{name}. Pooled. In eval mode."] for name in ("a", "b[1]", "b[2]", "c[1]")}
    remaining, shared = extract_shared_sentences(swaps | {"c[2]": "Swap c. Averaged."})
    assert (remaining["a"], remaining["c[2]"]) == (["Swap a."], "Swap c. Averaged.")
    assert shared == [(["a", "b", "c[1]"], "Pooled."), (["a", "b", "c[1]"], "In eval mode.")]


def test_a_sentence_that_many_hypotheses_share_is_given_once():
    lines = group_sentences({name: ["Too noisy.", f"See {name}.", ""] for name in "abc"} | {"d": []})
    assert lines == [(["a", "b", "c"], "Too noisy."), (["a"], "See a."), (["b"], "See b."), (["c"], "See c.")]
