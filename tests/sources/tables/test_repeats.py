"""Two rows for one trial."""

import re

import pytest

from tests.checks import find_note
from tests.sources.tables.studies import assert_refusal

CLAIM = "predict: a > 0"


def table(first, second, third=None):
    return f"seed,when,a\n0,{first},5\n1,,7\n0,{second},2\n" + (f"0,{third},11\n" if third else "")


def test_a_repeat_is_refused_by_default(study):
    message = study.refusal(table(1, 2), CLAIM)
    trial = ['"value"', '"model"', '"a"', "seed 0"]
    assert_refusal(message, "repeated_rows", *trial, "2 times", "lines 2, 4", "when, a", at="results.csv:4")


def test_even_an_identical_row(study):
    assert_refusal(study.refusal("seed,a\n0,5\n1,7\n0,5\n", CLAIM), "repeated_rows", "2 times")


@pytest.mark.parametrize(("repeats", "value"), [("first", 5), ("last", 11), ("mean", 6)])
def test_merging_in_the_order_of_the_file(study, repeats, value):
    imported = study.read(table(3, 1, 2), CLAIM, table=f"repeats: {repeats}")
    assert imported.measurements.trials["value"].to_list() == [value, 7]
    assert imported.measurements.manifest.table.n_merged_rows == 2


@pytest.mark.parametrize(
    ("later", "earlier"),
    [
        ("10", "9"),
        ("2026-02-01", "2026-01-31T23:59"),
        ("2026-01-31 10:00", "2026-01-31 9:30"),
        ("2026-01-31 10:00", "2026-01-31T09:30"),
        ("2026-01-31T09:00:00.000Z", "2026-01-31T10:30:00+02:00"),
    ],
)
def test_order(study, later, earlier):
    assert study.values(table(later, earlier), CLAIM, table="repeats: last, order: when") == [5, 7]
    assert study.values(table(later, earlier), CLAIM, table="repeats: first, order: when") == [2, 7]


@pytest.mark.parametrize(
    ("first", "second"),
    [("2026-01-02", "01/02/2026"), ("1", "nan"), ("1", ""), ("1", "2026-01-02"), ("2026-01-02", "2026-01-02T10:00Z")],
)
def test_an_order_that_cannot_be_told(study, first, second):
    message = study.refusal(table(first, second), CLAIM, table="repeats: last, order: when")
    assert_refusal(message, "unsortable_order_value", f'"{second}"', '"when"', at="results.csv:4")


def test_a_tie_matters_only_where_it_decides(study):
    assert study.values(table(1, 1, 2), CLAIM, table="repeats: last, order: when") == [11, 7]
    message = study.refusal(table(1, 1, 2), CLAIM, table="repeats: first, order: when")
    assert_refusal(message, "tied_order_values", '"when"')


def test_an_order_that_would_be_ignored(study):
    message = study.refusal(table(1, 2), CLAIM, table="order: when")
    assert_refusal(message, "option_has_no_effect", '"order"', at="plan.yaml:2")


def test_rows_that_differ_only_in_case_are_never_merged(study):
    content = "seed,condition,value\n0,a,1\n1,a,2\n0,A,3\n"
    message = study.refusal(content, CLAIM, table="repeats: mean")
    assert_refusal(message, "repeats_spelled_differently", '"model a value"', '"model A value"')


@pytest.mark.parametrize("repeats", ["mean", "last"])
def test_merging_does_not_hide_a_nan(study, repeats):
    result = study.verdict("seed,a\n0,5\n1,7\n2,6\n0,nan\n", CLAIM, table=f"repeats: {repeats}")
    assert result.verdict == "invalid"


@pytest.mark.parametrize("repeats", ["error", "first"])
def test_an_empty_cell_is_no_repeat_where_another_row_counts(study, repeats):
    content, table = "seed,a\n0,5\n1,7\n0,\n", f"repeats: {repeats}"
    assert study.values(content, CLAIM, table=table) == [5, 7]
    notes = study.notes(content, CLAIM, table=table)
    assert (repeats == "first") != any(note.code == "empty_rows_skipped" and "1 trial" in note for note in notes)


def log(epochs):
    rows = (f"{seed},{name},{epoch},0.{epoch}{seed}" for name in "ab" for seed in (0, 1) for epoch in epochs[name])
    return "\n".join(["seed,condition,trainer/epoch,value", *rows])


@pytest.mark.parametrize("order", ["", ", order: trainer/epoch"])
def test_runs_that_end_at_different_epochs_are_a_flaw(study, order):
    told = study.flaw_notes(log({"a": [1, 2, 3], "b": [1]}), table=f"repeats: last{order}")
    find_note(told, "unequal_progress", re.compile(r'"b"\D+seed 0\D+1\b'), re.compile(r'"a"\D+seed 1\D+3\b'))
    assert study.flaws(log({"a": [1, 2, 3], "b": [1, 3]}), table=f"repeats: last{order}") == ""


@pytest.mark.parametrize("repeats", ["last", "mean"])
@pytest.mark.parametrize(
    ("header", "kinds", "is_setting"),
    [
        ("data", ("cars", "birds"), True),
        ("lr", (0.1, 0.01), True),
        ("fold", (0, 1), True),
        ("repeat", (0, 1), False),
        ("run", ("r1", "r2"), False),
        ("host", ("a", "b"), False),
        ("eval", ("train", "test"), True),
        ("trial", (1, 20), True),
        ("k", (1, 2), True),
    ],
)
def test_repeats_may_differ_in_a_counter_or_a_runs_name_but_not_in_a_setting(study, repeats, header, kinds, is_setting):
    rows = [f"run {seed}{kind},{seed},{kind},{seed + 5}" for seed in (0, 1, 2) for kind in kinds]
    told = study.flaw_notes("\n".join([f"name,seed,{header},a", *rows]), CLAIM, table=f"repeats: {repeats}")
    assert any(flaw.code == "mixed_repeats" and f'"{header}"' in flaw for flaw in told) is is_setting
    assert not any('"name"' in flaw for flaw in told)


@pytest.mark.parametrize(("header", "places"), [("epoch", (9, 3)), ("Created", ("2026-02-01", "2026-01-31"))])
def test_a_table_that_lists_its_newest_rows_first_needs_an_order(study, header, places):
    content = "\n".join(
        [f"seed,{header},a", *(f"{seed},{at},{seed + n}" for seed in (0, 1) for n, at in enumerate(places))]
    )
    find_note(study.flaw_notes(content, CLAIM, table="repeats: last"), "newest_rows_first", f'order: "{header}"')
    assert study.flaws(content, CLAIM, table=f"repeats: last, order: {header}") == ""


def test_a_mean_over_other_epochs_for_each_condition_is_a_flaw(study):
    find_note(study.flaw_notes(log({"a": [1, 2, 3], "b": [1]}), table="repeats: mean"), "unequal_progress", "from 1")
    find_note(study.flaw_notes(log({"a": [1, 2, 3], "b": [2, 3]}), table="repeats: mean"), "unequal_progress", "from 1")
    assert study.flaws(log({"a": [2, 3], "b": [2, 3]}), table="repeats: mean") == ""


@pytest.mark.parametrize(
    ("column", "cells", "is_sound"), [("lr", (0.1, 0.01), True), ("data", ("cars", "cats"), False)]
)
def test_a_log_may_have_a_schedule_and_steps_of_its_own(study, column, cells, is_sound):
    rows = [
        f"{seed},{name},{epoch},{epoch * steps},{cells[epoch - 1]},0.{epoch}{seed}"
        for name, steps in (("a", 100), ("b", 50))
        for seed in (0, 1)
        for epoch in (1, 2)
    ]
    content = "\n".join([f"seed,condition,epoch,global_step,{column},value", *rows])
    assert (study.flaws(content, table="repeats: last, order: epoch") == "") is is_sound


EPOCHS = "seed,epoch,val_loss,kappa,a\n" + "".join(
    f"{seed},{epoch},{loss},{1 - loss},{seed + epoch}\n"
    for seed in (0, 1)
    for epoch, loss in ((1, 0.5), (2, 0.2), (3, 0.9))
)


@pytest.mark.parametrize("best", ["{min: val_loss}", "{max: kappa}"])
def test_best_takes_the_row_with_the_best_score(study, best):
    assert study.values(EPOCHS, CLAIM, table=f"best: {best}") == [2, 3]
    assert study.flaws(EPOCHS, CLAIM, table=f"best: {best}") == ""


@pytest.mark.parametrize(
    ("table", "code", "facts"),
    [
        ("repeats: last, order: val_loss", "order_is_a_score", []),
        ("best: val_loss", "best_needs_direction", ["{min: val_loss}", "{max: val_loss}"]),
        ("best: {min: val_loss, max: kappa}", "best_needs_direction", ['"min"', '"max"']),
        ("best: {min: val_loss}, repeats: last", "best_and_repeats", []),
        ("blocks: 5", "unknown_key", []),
    ],
)
def test_a_choice_of_rows_that_is_unclear_is_refused(study, table, code, facts):
    assert_refusal(study.refusal(EPOCHS, CLAIM, table=table), code, *facts)


def test_a_score_of_an_unknown_name_is_no_order_either(study):
    find_note(study.flaw_notes(EPOCHS, CLAIM, table="repeats: last, order: kappa"), "order_is_a_score")


def test_the_highest_loss_is_not_the_best(study):
    find_note(study.flaw_notes(EPOCHS, CLAIM, table="best: {max: val_loss}"), "not_the_best", "[not_the_best]")
