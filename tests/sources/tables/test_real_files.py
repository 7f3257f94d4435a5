"""Statuses of a plan that is locked before its table, with real files."""

import os

import pytest

import hypotest
from tests.checks import find_note, raises
from tests.study.results import claim, rows_of, text_of, write_plan, write_table

VALUES = {"a": [1.0, 2.0], "b": [3.0, 4.5], "c": [5.0, 7.0]}
HYPOTHESES = {"h": claim("a < b"), "failed": claim("c < b")}


@pytest.fixture
def plan(tmp_path):
    hypotest.register(path := write_plan(tmp_path, HYPOTHESES, seeds=2))
    return path


def run(plan, values):
    write_table(plan.parent, rows_of(values))
    result = hypotest.run(plan, plan.parent)
    assert hypotest.verify(result.pdf).problems == ()
    return {h.name: h.status for h in result.verdicts.hypotheses}, [w.name for w in result.verdicts.withdrawn]


def amend(plan, hypotheses, **entries):
    standing = hypotest.amend(write_plan(plan.parent, hypotheses, seeds=2, **entries), "Second thoughts.").standing
    return standing.status, [w.name for w in standing.withdrawn]


KEPT = {"h": "confirmatory", "failed": "confirmatory"}, []
ALTERED = {"h": "exploratory", "failed": "confirmatory"}, ["h"]


def test_a_gap_may_be_filled_but_a_value_not_replaced(plan):
    assert run(plan, VALUES | {"a": [1.0]}) == KEPT
    assert run(plan, VALUES) == KEPT
    assert run(plan, VALUES | {"a": [1.0, 2.4]}) == ALTERED


def test_renaming_a_condition_in_plan_and_table_is_no_change(plan):
    run(plan, VALUES)
    renamed = {"first": VALUES["a"], "b": VALUES["b"], "c": VALUES["c"]}
    write_table(plan.parent, rows_of(renamed))
    assert amend(plan, HYPOTHESES | {"h": claim("b > first")}) == KEPT
    assert run(plan, renamed) == KEPT
    assert run(plan, renamed | {"first": [1.0, 2.4]}) == ALTERED


@pytest.mark.parametrize("other", [claim("a < c"), claim("a < b", margin=0.1), claim("b < a")])
def test_other_rows_or_another_bar_are_a_change(plan, other):
    run(plan, VALUES)
    assert amend(plan, HYPOTHESES | {"h": other}) == ALTERED
    assert run(plan, VALUES) == ALTERED


def test_a_gap_may_be_filled_after_a_renaming(plan):
    run(plan, VALUES | {"a": [1.0]})
    write_table(plan.parent, rows_of(VALUES | {"first": [1.0]}))
    amend(plan, HYPOTHESES | {"h": claim("first < b")})
    assert run(plan, {"first": [1.0], "b": VALUES["b"], "c": VALUES["c"]}) == KEPT
    assert run(plan, {"first": VALUES["a"], "b": VALUES["b"], "c": VALUES["c"]}) == KEPT


def test_swapping_two_names_in_the_table_and_the_prediction_is_a_change(plan):
    run(plan, VALUES)
    amend(plan, HYPOTHESES | {"h": claim("b < a")})
    assert run(plan, VALUES | {"a": VALUES["b"], "b": VALUES["a"]})[0]["h"] == "exploratory"


def test_a_new_hypothesis_on_values_that_coincide_with_an_old_ones_is_exploratory(plan):
    run(plan, VALUES | {"twin": VALUES["a"]})
    assert amend(plan, HYPOTHESES | {"new": claim("twin < b")}) == (KEPT[0] | {"new": "exploratory"}, [])


def test_a_table_that_was_read_and_then_removed_has_been_seen(plan):
    run(plan, VALUES)
    (plan.parent / "results.csv").unlink()
    amend(plan, HYPOTHESES, title="Reworded")
    write_table(plan.parent, rows_of(VALUES))
    assert "Amended to version 2. The table existed." in text_of(hypotest.run(plan, plan.parent).pdf)


def test_an_interrupted_report_leaves_the_earlier_one_with_its_verdicts(plan):
    def interrupt(progress):
        if progress.task == "Writing the report":
            raise KeyboardInterrupt

    run(plan, VALUES)
    before = {path: path.read_bytes() for path in (plan.parent / "analysis/study").iterdir()}
    with pytest.raises(KeyboardInterrupt):
        hypotest.report(plan, plan.parent, progress=interrupt, anonymous=True)
    assert (
        len(before) == 2 and {path: path.read_bytes() for path in (plan.parent / "analysis/study").iterdir()} == before
    )


def test_a_misnamed_column_comes_with_the_remedy_that_keeps_the_status(plan):
    (plan.parent / "results.csv").write_text("run,a,b,c\n0,1,2,3\n1,2,4,7\n")
    with raises("missing_role_column", "rename"):
        hypotest.run(plan, plan.parent)


def test_dropping_a_retrospective_hypothesis_is_disclosed(tmp_path):
    run(plan := write_plan(tmp_path, HYPOTHESES, seeds=2), VALUES)
    amend(plan, {"renamed": HYPOTHESES["h"]})
    (warning,) = hypotest.report(plan, tmp_path).verdicts.warnings
    find_note([warning], "judged_hypotheses_removed", ": failed.")


def test_a_misspelled_path_is_told_of_the_table_beside_it(tmp_path):
    write_table(tmp_path, rows_of(VALUES))
    (slip,) = hypotest.register(write_plan(tmp_path, HYPOTHESES, table="resutls.csv")).warnings
    find_note([slip], "similar_table_exists", '"results.csv"')
    (other,) = hypotest.amend(write_plan(tmp_path, HYPOTHESES, table="second.csv"), "Another name.").warnings
    assert other.code == "table_not_yet_written" and "results.csv" not in other


def test_a_table_that_is_older_than_its_lock_is_retrospective(plan):
    write_table(plan.parent, rows_of(VALUES))
    os.utime(plan.parent / "results.csv", (0, 0))
    verdicts = hypotest.run(plan, plan.parent).verdicts
    assert {h.status for h in verdicts} == {"retrospective"} and verdicts.warnings[0].code == "table_predates_lock"


@pytest.mark.parametrize("change", [{"measures": {"value": {"scale": 2}}}, {"seeds": [0, 1, 2]}])
def test_asking_for_other_values_is_no_change_of_the_table(tmp_path, change):
    run(write_plan(tmp_path, HYPOTHESES, seeds=2), {name: [*values, 9] for name, values in VALUES.items()})
    standing = hypotest.amend(write_plan(tmp_path, HYPOTHESES, **{"seeds": 2} | change), "Second thoughts.").standing
    assert standing.notes == ()


def test_a_moved_table_is_no_change_and_report_reads_it(plan):
    run(plan, VALUES)
    (plan.parent / "results.csv").rename(plan.parent / "moved.csv")
    assert amend(plan, HYPOTHESES, table="moved.csv") == KEPT
    assert "from the table moved.csv" in text_of(hypotest.report(plan, plan.parent).pdf)


def test_amendments_are_free_until_a_table_exists_wherever_the_plan_then_points(plan):
    assert amend(plan, HYPOTHESES | {"h": claim("a < c")}) == KEPT
    write_table(plan.parent, rows_of(VALUES))
    assert amend(plan, {"h": claim("a < c")}, table="not-yet.csv") == ({"h": "exploratory"}, ["h", "failed"])


def test_a_locked_plan_cannot_trade_its_table_for_networks(plan):
    plan.write_text(hypotest.new(plan.with_name("other.yaml")).read_text())
    with raises("source_changed"):
        hypotest.amend(plan, "Second thoughts.")
