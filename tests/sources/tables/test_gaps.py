"""A missing run voids a verdict and is named. It never makes n smaller."""

import pytest

from tests.checks import find_note
from tests.sources.tables.studies import assert_refusal

# Student's sleep data. R's t.test(paired = TRUE) gives t = -4.0621 and a two-sided p of 0.0028328902.
B = [0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0, 2]
A = [1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4]
SLEEP = "measure: hours, predict: b < a"


def long(a=A, role="condition"):
    """The rows of `b` are sorted by value, so that only their seeds can pair them."""
    rows = [f"{seed},a,{value}" for seed, value in enumerate(a) if value is not None]
    rows += [f"{seed},b,{B[seed]}" for seed in sorted(range(10), key=B.__getitem__)]
    return "\n".join([f"seed,{role},value", *rows, ""])


def assert_invalid(result, *facts, n=10):
    assert result.verdict == "invalid"
    find_note(result.reasons, "missing_trials", *facts)
    assert [comparison.n for comparison in result.comparisons] == [n]


def test_rows_pair_by_seed(study):
    result = study.verdict(long(), SLEEP)
    assert result.verdict == "supported"
    assert result.comparisons[0].against_zero.t == pytest.approx(-4.0621, abs=1e-4)
    assert result.p == pytest.approx(0.0028328902 / 2)


@pytest.mark.parametrize("role", ["condition", "model"])
@pytest.mark.parametrize(
    ("cell", "state"), [(None, "missing"), ("", "missing"), ("N/A", "missing"), ("NaN", "not finite")]
)
def test_one_side_lacks_a_seed(study, role, cell, state):
    assert_invalid(study.verdict(long([*A[:4], cell, *A[5:]], role), SLEEP), state, "seed 4")


def test_a_wide_row_with_only_its_seed(study):
    assert_invalid(study.verdict("seed,a,b\n0,3,1\n1,4,1\n2,,\n3,5,1\n"), "missing", "seed 2", n=4)


def test_an_empty_column_of_a_seed(study):
    assert_invalid(study.verdict("model,seed_0,seed_1,seed_2\na,3,4,\nb,1,1,\n"), "missing", "seed 2", n=3)


def test_a_listed_seed_without_any_row(study):
    assert_invalid(study.verdict(long(), SLEEP, top="seeds: 11"), "missing", "seed 10", n=11)


def test_a_listed_model_without_any_row(study):
    result = study.verdict(long(role="model"), "predict: c < a", top="seeds: 10\nmodels: {a: {}, c: {}}")
    assert_invalid(result, '"c"', "missing", "seeds 0, 1")


def test_seeds_that_the_plan_does_not_list_are_disclosed(study):
    find_note(study.notes(long(), SLEEP, top="seeds: 8"), "unused_seeds", "2 seeds", "8, 9")
    assert len(study.trials(long(), SLEEP, top="seeds: 8")) == 16


@pytest.mark.parametrize("seed", ["", "nan", "-"])
def test_a_row_without_a_seed(study, seed):
    content = f"seed,a,b\n0,3,1\n1,4,1\n{seed},5,1\n"
    assert_refusal(study.refusal(content), "row_missing_label", "no seed", at="results.csv:4")
    assert_invalid(study.verdict(content, top="seeds: 3"), "missing", "seed 2", n=3)


def test_a_row_without_a_name(study):
    assert_refusal(study.refusal(f"{long()}10,,3\n", SLEEP), "row_missing_label", "condition", at="results.csv:22")


def test_a_family_does_not_lose_a_member_for_want_of_seeds(study):
    content = "model,seed,value\na[x],0,1\na[x],1,2\na[y],,-9\na[y],,-8\n"
    assert_refusal(study.refusal(content, "predict: mean(a) > 0"), "row_missing_label", "no seed", at="results.csv:4")


def test_a_model_that_the_plan_does_not_name_may_lack_seeds(study):
    imported = study.read(f"{long(role='model')},pretrained,3\n", SLEEP)
    assert imported.measurements.manifest.table.n_unlabelled_rows == 1


def test_a_filter_that_removes_a_whole_seed(study):
    content = "model,seed,state,a,b\nnet,0,ok,3,1\nnet,1,ok,4,1\nNet,2,crashed,,\nother,3,crashed,,\n"
    table = "where: {state: ok}"
    note = find_note(study.notes(content, table=table), "seeds_filtered_out", '2 of "net"')
    assert '"other"' not in note
    assert_invalid(study.verdict(content, table=table, top="seeds: 3"), "missing", "seed 2", n=3)


@pytest.mark.parametrize("name", ["net.", "net*", "$net$", "ne\u200bt", "net</b>"])
def test_a_run_under_a_name_with_stray_punctuation_is_a_flaw(study, name):
    content, about = f"model,seed,a,b\nnet,0,3,1\nnet,1,4,1\n{name},2,0,9\n", "model: net, predict: a > b"
    find_note(study.flaw_notes(content, about), "misspelled_name", "line 4", "model", '"net"')
    assert study.verdict(content, about).verdict == "invalid"
    assert study.flaws(f"{content}{name},0,1,1\n", about) == ""  # with runs of its own, it is another model


@pytest.mark.parametrize(
    "marked", ["**{}**", "`{}`", "<b>{}</b>&nbsp;", "\\textbf{{{}}}", "[bold]{}[/bold]", "\x1b[32m{}\x1b[0m"]
)
def test_emphasis_around_a_name_loses_no_row(study, marked):
    content = "model,seed,state,a,b\nnet,0,done,3,1\n{},1,done,4,1\nnet,2,{},0,9\n"
    options = {"claim": "model: net, predict: a > b", "table": "where: {state: done}"}
    assert study.values(content.format(marked.format("net"), marked.format("done")), **options) == [3, 1, 4, 1, 0, 9]


@pytest.mark.parametrize(("wanted", "values"), [('"1.10"', [5, 6]), ("'1.1'", [1, 2]), ('["1.10", "9"]', [5, 6])])
def test_quoted_text_in_a_filter_is_text(study, wanted, values):
    content = "v,seed,a\n1.1,0,1\n1.1,1,2\n1.10,0,5\n1.10,1,6\n"
    assert study.values(content, "predict: a > 0", table=f"where: {{v: {wanted}}}") == values


def test_a_number_in_a_filter_is_a_number(study):
    content = "v,seed,a\n1.1,0,1\n11e-1,1,2\n"
    assert study.values(content, "predict: a > 0", table="where: {v: 1.10}") == [1, 2]
    assert study.refusal(content, "predict: a > 0", table='where: {v: "1.10"}').code == "filter_leaves_no_rows"


@pytest.mark.parametrize(
    "content",
    [
        "model,seed,loss,Accuracy\na,0,9,0.5\na,1,9,0.6\nb,0,9,0.3\nb,1,9,0.4\n",
        "model,seed,measure,value\na,0,loss,9\na,0,accuracy,.5\na,1,accuracy,.6\nb,0,accuracy,.3\nb,1,accuracy,.4\n",
    ],
)
def test_a_plan_that_names_no_measure_is_about_accuracy(study, content):
    assert study.values(content) == [0.5, 0.6, 0.3, 0.4]


def test_a_table_in_which_no_row_names_a_trial(study):
    assert_refusal(study.refusal("seed,a,b\n,1,2\n,3,4\n", top="seeds: 2"), "no_labelled_rows", at="results.csv")
