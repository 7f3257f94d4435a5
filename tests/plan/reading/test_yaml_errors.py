"""Plans as people type and paste them."""

from pathlib import Path

import pytest

import hypotest
from hypotest.plan.reading.file import PlanFile
from hypotest.plan.reading.loading import load_plan
from hypotest.spec.errors import InputError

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
def test_these_are_the_same_plan(usual, typed):
    assert read(PLAN.replace(usual, typed)) == read(PLAN)


@pytest.mark.parametrize(
    ("usual", "typed", "line", "remedy"),
    [
        ("    margin", "\tmargin", 8, "Replace the tab with spaces."),
        ("r.csv", "“r.csv”", 2, "Make them straight"),
        ("a > b - 0.5", "‘a > b’", 7, "Make them straight"),
        ("A gain.", "“Our claim: a gain.”", 6, "Make them straight"),
        ("0.005", "5%", 8, "0.05 for 5%"),
        ("- 0.5", "- 5%", 7, "0.05 for 5%"),
        ("A gain.", "Our claim: a gain.", 6, 'Write alternative: "Our claim: a gain."'),
        ("A gain.", "[H1] A gain.", 6, 'Write alternative: "[H1] A gain."'),
        ("A gain.", "> 5% better", 6, 'Write alternative: "> 5% better"'),
        ("A gain.", '"A" gains.', 6, r'Write alternative: "\"A\" gains."'),
        ("[a, b]", "[a, b[1] - b[2]]", 10, 'needs quotes: "b[1] - b[2]".'),
        ("[a, b]", "mean(b[0.5]), by: class", 10, 'needs quotes: "mean(b[0.5])".'),
        ("margin: ", "margin\uff1a", 8, "full-width"),
        ("[a, b]", "[" * 5000, 1, "Check its brackets"),
        ("[a, b]", "[" + "1," * 300_000 + "]", 1, "split the plan"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_these_get_their_remedy(usual, typed, line, remedy):
    with pytest.raises(InputError) as caught:
        read(PLAN.replace(usual, typed))
    assert (caught.value.line, remedy in caught.value.remedy) == (line, True), str(caught.value)


def test_a_tab_or_curly_quotes_inside_text_are_kept():
    assert read(PLAN.replace("r.csv", '"r\t.csv"')).table.path == "r\t.csv"
    assert read(PLAN.replace("A gain.", "“A gain.”")).hypotheses["better"].alternative == "“A gain.”"


@pytest.mark.parametrize(
    ("typed", "is_cut"), [("A is #1.", True), ("The # of errors", True), ("Run  #3", True), ("A gain   # mine", False)]
)
def test_prose_that_a_comment_seems_to_cut_gets_a_warning(tmp_path, typed, is_cut):
    (tmp_path / "p.yaml").write_text(PLAN.replace("A gain.", typed))
    assert (f'Write alternative: "{typed}"' in " ".join(hypotest.check(tmp_path / "p.yaml").warnings)) == is_cut
