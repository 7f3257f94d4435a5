"""Two rows for one trial."""

import pytest

CLAIM = "predict: a > 0"


def table(first, second, third=None):
    return f"seed,when,a\n0,{first},5\n1,,7\n0,{second},2\n" + (f"0,{third},11\n" if third else "")


def test_a_repeat_is_refused_by_default(study):
    message = study.refusal(table(1, 2), CLAIM)
    assert message.startswith('results.csv:4: "value" of model "model" under "a" for seed 0 stands 2 times')
    assert "on lines 2, 4.\nThey differ in: when, a." in message


def test_even_an_identical_row(study):
    assert "stands 2 times" in study.refusal("seed,a\n0,5\n1,7\n0,5\n", CLAIM)


@pytest.mark.parametrize(("repeats", "value"), [("first", 5), ("last", 11), ("mean", 6)])
def test_merging_in_the_order_of_the_file(study, repeats, value):
    imported = study.read(table(3, 1, 2), CLAIM, table=f"repeats: {repeats}")
    assert imported.measurements.trials["value"].to_list() == [value, 7]
    assert imported.measurements.manifest.table.merged == 2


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
    assert message.startswith(f'results.csv:4: "{second}" under "when" cannot tell first from last.')


def test_a_tie_matters_only_where_it_decides(study):
    assert study.values(table(1, 1, 2), CLAIM, table="repeats: last, order: when") == [11, 7]
    assert 'with the same "when"' in study.refusal(table(1, 1, 2), CLAIM, table="repeats: first, order: when")


def test_an_order_that_would_be_ignored(study):
    assert study.refusal(table(1, 2), CLAIM, table="order: when").startswith('plan.yaml:2: "order" does nothing')


def test_rows_that_differ_only_in_case_are_never_merged(study):
    content = "seed,condition,value\n0,a,1\n1,a,2\n0,A,3\n"
    assert 'spelled "model a value", "model A value"' in study.refusal(content, CLAIM, table="repeats: mean")


@pytest.mark.parametrize("repeats", ["mean", "last"])
def test_merging_does_not_hide_a_nan(study, repeats):
    result = study.verdict("seed,a\n0,5\n1,7\n2,6\n0,nan\n", CLAIM, table=f"repeats: {repeats}")
    assert result.verdict == "invalid"


@pytest.mark.parametrize("repeats", ["error", "first"])
def test_an_empty_cell_is_no_repeat_where_another_row_counts(study, repeats):
    content, table = "seed,a\n0,5\n1,7\n0,\n", f"repeats: {repeats}"
    assert study.values(content, CLAIM, table=table) == [5, 7]
    assert (repeats == "first") != ("passed over for 1 trial" in study.warnings(content, CLAIM, table=table))


def log(epochs):
    rows = (f"{seed},{name},{epoch},0.{epoch}{seed}" for name in "ab" for seed in (0, 1) for epoch in epochs[name])
    return "\n".join(["seed,condition,trainer/epoch,value", *rows])


@pytest.mark.parametrize("order", ["", ", order: trainer/epoch"])
def test_runs_that_end_at_different_epochs_are_a_flaw(study, order):
    told = study.flaws(log({"a": [1, 2, 3], "b": [1]}), table=f"repeats: last{order}")
    assert 'under "b" for seed 0 is from 1, but' in told and 'under "a" for seed 1 from 3' in told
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
    told = study.flaws("\n".join([f"name,seed,{header},a", *rows]), CLAIM, table=f"repeats: {repeats}")
    assert (f'differ in "{header}"' in told) is is_setting and '"name"' not in told


@pytest.mark.parametrize(("header", "places"), [("epoch", (9, 3)), ("Created", ("2026-02-01", "2026-01-31"))])
def test_a_table_that_lists_its_newest_rows_first_needs_an_order(study, header, places):
    content = "\n".join(
        [f"seed,{header},a", *(f"{seed},{at},{seed + n}" for seed in (0, 1) for n, at in enumerate(places))]
    )
    assert f'Add order: "{header}"' in study.flaws(content, CLAIM, table="repeats: last")
    assert study.flaws(content, CLAIM, table=f"repeats: last, order: {header}") == ""


def test_a_mean_over_other_epochs_for_each_condition_is_a_flaw(study):
    assert "from 1, but" in study.flaws(log({"a": [1, 2, 3], "b": [1]}), table="repeats: mean")
    assert "from 1, but" in study.flaws(log({"a": [1, 2, 3], "b": [2, 3]}), table="repeats: mean")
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
    ("table", "problem"),
    [
        ("repeats: last, order: val_loss", "is a score"),
        ("best: val_loss", "whether lower or higher"),
        ("best: {min: val_loss, max: kappa}", 'either "min" or "max"'),
        ("best: {min: val_loss}, repeats: last", "both say"),
        ("blocks: 5", "unknown key"),
    ],
)
def test_a_choice_of_rows_that_is_unclear_is_refused(study, table, problem):
    assert problem in study.refusal(EPOCHS, CLAIM, table=table)


def test_a_score_of_an_unknown_name_is_no_order_either(study):
    assert "rises and falls" in study.flaws(EPOCHS, CLAIM, table="repeats: last, order: kappa")


def test_the_highest_loss_is_not_the_best(study):
    assert "not_the_best" in study.flaws(EPOCHS, CLAIM, table="best: {max: val_loss}")
