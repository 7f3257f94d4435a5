"""Percent and fractions, `scale` and `range`."""

import re

import pytest

from tests.checks import find_note
from tests.sources.tables.studies import assert_refusal

PERCENT = "measures: {accuracy: {scale: 0.01}}"


def about(measure):
    return f"measure: {measure}, predict: a > b"


def table(*values):
    return "seed,a,b\n0,{},{}\n1,{},{}\n".format(*values)


@pytest.mark.parametrize(("sign", "top"), [("", PERCENT), ("%", ""), ("%", PERCENT)])
def test_percent_is_divided_once(study, sign, top):
    content = table(*(f"{value}{sign}" for value in (91, 57, 92.5, 35)))
    assert study.values(content, about("accuracy"), top=top) == [0.91, 0.57, 0.925, 0.35]


def test_any_other_scale(study):
    assert study.values(table(1, 2, 3, 4), about("loss"), top="measures: {loss: {scale: -2}}") == [-2, -4, -6, -8]


@pytest.mark.parametrize(
    ("values", "measure", "top"),
    [
        ((91, 88, 0.92, 87), "accuracy", ""),
        ((91, 88, 0.92, 87), "accuracy", PERCENT),
        ((91, 0.88, 92, 0.87), "accuracy", PERCENT),
        ((91, 0.88, 92, 0.87), "value", ""),
        ((91, 88, 0.92, 0.87), "error_rate", ""),
        (("91%", "88%", 0.92, "87%"), "loss", ""),
    ],
)
def test_percent_mixed_with_fractions(study, values, measure, top):
    message = study.refusal(table(*values), about(measure), top=top)
    assert message.startswith(("results.csv:2: ", "results.csv:3: "))
    assert message.code == ("mixed_percent_signs" if "91%" in values else "mixed_units")


def test_the_message_quotes_both_values(study):
    message = study.refusal(table(0.91, 0.88, 92, 0.87), about("accuracy"))
    values = re.compile(r"seed 0\D+0\.91\b.*seed 1\D+92\b")
    assert_refusal(message, "mixed_units", '"accuracy"', '"model"', '"a"', values, "line 3", at="results.csv:2")


@pytest.mark.parametrize("measure", ["loss", "probe_loss", "value"])
def test_other_measures_may_lie_on_both_sides_of_one(study, measure):
    assert study.warnings(table(1.2, 0.9, 1.4, 0.8), about(measure)) == ""


def test_a_hundredfold_loss_is_only_a_warning(study):
    find_note(study.notes(table(0.3, 0.4, 31, 0.5), about("loss")), "possibly_mixed_units")


def test_a_range_turns_the_refusal_into_a_warning(study):
    top = "measures: {accuracy: {scale: 0.01, range: [0, 1]}}"
    assert study.values(table(70, 60, 1, 62), about("accuracy"), top=top) == [0.7, 0.6, 0.01, 0.62]
    find_note(study.notes(table(70, 60, 1, 62), about("accuracy"), top=top), "possibly_mixed_units")


def test_fractions_under_a_scale_for_percent(study):
    find_note(study.flaw_notes(table(0.9, 0.8, 0.91, 0.82), about("accuracy"), top=PERCENT), "scaled_twice")


def test_a_value_outside_the_range(study):
    message = study.refusal(table(0.9, 0.8, -1, 0.8), about("accuracy"), top="measures: {accuracy: {range: [0, 1]}}")
    assert_refusal(message, "value_out_of_range", "-1", '"accuracy"', "0 to 1", at="results.csv:3")


@pytest.mark.parametrize(
    ("values", "measure", "span"),
    [((0.9, 0.8, 1, 0), "accuracy", (0, 1)), ((90, 80, 91, 82), "accuracy", (0, 100)), ((9, 8, 7, 6), "loss", None)],
)
def test_the_span_that_margins_are_checked_against(study, values, measure, span):
    assert study.read(table(*values), about(measure)).inventory.measure_ranges == {measure: span}


@pytest.mark.parametrize(("options", "code"), [("scale: 0", "zero_scale"), ("range: [1, 0]", "invalid_range")])
def test_senseless_options(study, options, code):
    assert study.refusal(table(1, 2, 3, 4), top=f"measures: {{loss: {{{options}}}}}").code == code


def test_values_of_both_signs_are_neither_fractions_nor_percent(study):
    rows = "model,seed,value\na,0,0.03\na,1,2.9\nb,0,-1.2\nb,1,0.4\n"
    assert (study.values(rows), study.warnings(rows)) == ([0.03, 2.9, -1.2, 0.4], "")
