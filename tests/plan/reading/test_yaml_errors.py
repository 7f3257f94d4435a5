"""The YAML mistakes that people make when they type or paste a plan, and the remedy that each one gets."""

from pathlib import Path

import pytest

import hypotest
from hypotest.plan.reading.file import PlanFile
from hypotest.plan.reading.loading import load_plan
from tests.checks import codes, find_note, raises, states

PLAN = """format: 1
table: r.csv
hypotheses:
  better:
    null: No gain.
    alternative: A gain.
    predict: a > b - 0.5
    margin: 0.005
show:
  all: {terms: [a, b]}
"""


def read(text):
    return load_plan(PlanFile(Path("p.yaml"), text.encode()))


@pytest.mark.parametrize(
    ("usual", "typed"),
    [
        ("\n", "\r\n"),
        ("format", "\ufeffformat"),
        ("  ", "\t"),
        (": ", ":\t"),
        ("0.005\n", "0.005\t# half a point\n\t\n"),
        ("A gain", "A\tgain"),
        ("A gain.", "A gain.\t# it's\tso, it's"),
        ("A gain.", "A gain. # 1 of 2"),
        ("0.005", "5e-3"),
        ("0.005", "5e−3"),
        ("0.005", "5e–3\u200b"),
        ("b - 0.5", "b − 0.5"),
    ],
)
def test_whitespace_and_typography_do_not_change_the_plan(usual, typed):
    assert read(PLAN.replace(usual, typed)) == read(PLAN)


@pytest.mark.parametrize(
    ("usual", "typed", "line", "code", "facts"),
    [
        ("    margin", "\tmargin", 8, "invalid_yaml", ["tab", "spaces"]),
        ("r.csv", "“r.csv”", 2, "curly_quotes", ["straight"]),
        ("a > b - 0.5", "‘a > b’", 7, "curly_quotes", ["straight"]),
        ("A gain.", "“Our claim: a gain.”", 6, "invalid_yaml", ["straight"]),
        ("0.005", "5%", 8, "invalid_value", ["0.05 for 5%"]),
        ("- 0.5", "- 5%", 7, "unexpected_token", ["0.05 for 5%"]),
        ("A gain.", "Our claim: a gain.", 6, "invalid_yaml", ['alternative: "Our claim: a gain."']),
        ("A gain.", "[H1] A gain.", 6, "invalid_yaml", ['alternative: "[H1] A gain."']),
        ("A gain.", "> 5% better", 6, "invalid_yaml", ['alternative: "> 5% better"']),
        ("A gain.", '"A" gains.', 6, "invalid_yaml", ['alternative: "\\"A\\" gains."']),
        ("[a, b]", "[a, b[1] - b[2]]", 10, "invalid_yaml", ['"b[1] - b[2]"']),
        ("[a, b]", "mean(b[0.5]), by: class", 10, "invalid_yaml", ['"mean(b[0.5])"']),
        ("margin: ", "margin\uff1a", 8, "invalid_yaml", ["full-width"]),
        ("[a, b]", "[" * 5000, 1, "plan_too_large", ["brackets"]),
        ("[a, b]", "[" + "1," * 300_000 + "]", 1, "plan_too_large", ["split"]),
    ],
    ids=lambda value: str(value)[:20],
)
def test_each_typing_mistake_gets_its_remedy(usual, typed, line, code, facts):
    with raises(code) as caught:
        read(PLAN.replace(usual, typed))
    assert caught.value.line == line and states(caught.value.remedy, *facts), str(caught.value)


def test_a_tab_or_curly_quotes_inside_text_are_kept():
    assert read(PLAN.replace("r.csv", '"r\t.csv"')).table.path == "r\t.csv"
    assert read(PLAN.replace("A gain.", "“A gain.”")).hypotheses["better"].alternative == "“A gain.”"


@pytest.mark.parametrize(
    ("typed", "is_cut"), [("A is #1.", True), ("The # of errors", True), ("Run  #3", True), ("A gain   # mine", False)]
)
def test_prose_that_a_comment_seems_to_cut_gets_a_warning(tmp_path, typed, is_cut):
    (tmp_path / "p.yaml").write_text(PLAN.replace("A gain.", typed))
    warnings = hypotest.check(tmp_path / "p.yaml").warnings
    if is_cut:
        find_note(warnings, "text_cut_by_comment", f'alternative: "{typed}"')
    else:
        assert "text_cut_by_comment" not in codes(warnings)
