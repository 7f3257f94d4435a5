"""Long and wide tables, and the keys that map columns onto trials."""

import pytest

from tests.sources.tables.studies import CLEAN, EVERYTHING, TRIALS, VALUES, assert_refusal, delimited

MODELS, CONDITIONS, MEASURES, SEEDS = ("net", "big"), ("plain", "noisy"), ("accuracy", "loss"), range(3)


def test_conditions_across(study):
    rows = [[m, k, s, *(VALUES[m, c, k][s] for c in CONDITIONS)] for m in MODELS for k in MEASURES for s in SEEDS]
    assert study.trials(delimited([["model", "measure", "seed", "Plain", "NOISY"], *rows]), EVERYTHING) == TRIALS


def test_measures_across(study):
    rows = [[m, c, s, *(VALUES[m, c, k][s] for k in MEASURES)] for m in MODELS for c in CONDITIONS for s in SEEDS]
    assert study.trials(delimited([["model", "condition", "seed", *MEASURES], *rows]), EVERYTHING) == TRIALS


def seeds_across(header, *more):
    rows = [[*cell, *values, *more] for cell, values in VALUES.items()]
    return delimited([["model", "condition", "measure", *map(header.format, SEEDS), *more], *rows])


@pytest.mark.parametrize("header", ["seed_{}", "Seed {}", "run-{}", "seed={}"])
def test_seeds_across(study, header):
    assert study.trials(seeds_across(header), EVERYTHING) == TRIALS


def test_a_bare_number_beside_named_seeds_is_no_seed(study):
    assert study.trials(seeds_across("seed_{}", 2026), EVERYTHING) == TRIALS


def test_bare_numbers_are_seeds_only_if_the_plan_lists_seeds(study):
    assert study.trials(seeds_across("{}"), EVERYTHING, top="seeds: 3") == TRIALS
    assert_refusal(study.refusal(seeds_across("{}"), EVERYTHING), "ambiguous_seed_columns", "0, 1, 2")


def test_other_column_names(study):
    content = CLEAN.replace("model,seed,condition,measure,value", "Arch,Random Seed,input,metric,score")
    table = 'model: "{arch}", seed: random_seed, condition: {input}, measure: metric, value: score'
    assert study.trials(content, EVERYTHING, table=table) == TRIALS


def test_model_and_measure_may_be_absent(study):
    content = "seed,condition,value\n0,a,3\n0,b,1\n1,a,4\n1,b,2\n"
    assert study.trials(content)[0] == ("model", 0, "a", "value", 3)
    assert study.trials(content, "model: net, measure: steps, predict: a > b")[0] == ("net", 0, "a", "steps", 3)


def test_only_the_trials_that_the_plan_names_are_read(study):
    assert study.values("seed,a,b,c\n0,3,1,oops\n1,4,2,7\n") == [3, 1, 4, 2]


def test_a_column_called_value_does_not_stand_in_for_a_measure_with_its_own(study):
    content = "seed,condition,value,loss\n0,a,7,3\n0,b,7,1\n1,a,7,4\n1,b,7,2\n"
    assert study.values(content, "measure: loss, predict: a > b") == [3, 1, 4, 2]


def test_a_setting_named_like_a_model_is_no_condition(study):
    content = "model,seed,mixup,loss\nbase,0,0,3\nbase,1,0,4\nmixup,0,0.2,1\nmixup,1,0.2,2\n"
    assert study.values(content, "measure: loss, predict: mixup < base") == [3, 4, 1, 2]


def test_a_family_across(study):
    trials = study.trials("seed,blend[0.50],Blend[1],b\n0,1,2,3\n1,4,5,6\n", "predict: blend < b")
    assert [trial[2:] for trial in trials[:3]] == [
        ("b", "value", 3),
        ("blend[0.50]", "value", 1),
        ("blend[1]", "value", 2),
    ]


def test_labels_pair_however_their_numbers_are_spelled(study):
    content = "seed;method;lr;value\n0;a;0,10;3\n1;a;0,1;4\n0;b;1e-1;1\n1;b;0,1;2\n"
    trials = study.trials(content, table='model: "{method}[{lr}]"')
    assert [trial[0] for trial in trials] == ["a[0.10]", "a[0.10]", "b[0.10]", "b[0.10]"]


def test_names_that_the_plan_tells_apart_by_case_stay_apart(study):
    assert study.values("seed,condition,value\n0,A,1\n0,a,2\n1,A,3\n1,a,4\n", "predict: a > A") == [1, 2, 3, 4]


def test_a_setting_above_the_header_is_not_the_header(study):
    assert study.values("seed,42\n\nseed,a,b\n0,3,1\n1,4,2\n") == [3, 1, 4, 2]


def test_run_names_do_not_make_a_row_the_header(study):
    assert study.values("name,seed,a,b\nrun-7,seed0,3,1\nrun-8,seed1,4,2\n") == [3, 1, 4, 2]


@pytest.mark.parametrize(
    ("where", "values"),
    [
        ("{Split: TEST, lr: 1e-1}", [3, 1, 4, 2]),
        ("{split: [val, other], lr: 0.1}", [7, 5, 8, 6]),
        ("{lr: null}", [0, 0, 9, 9]),
    ],
)
def test_where(study, where, values):
    content = "seed,split,lr,a,b\n0,test,0.1,3,1\n1,test,0.10,4,2\n0,val,0.1,7,5\n1,val,0.1,8,6\n0,x,,0,0\n1,x,,9,9\n"
    imported = study.read(content, table=f"where: {where}")
    assert imported.measurements.trials.sort("seed", "condition")["value"].to_list() == values
    assert (imported.measurements.manifest.table.n_rows, imported.measurements.manifest.table.n_filtered_rows) == (6, 4)


@pytest.mark.parametrize(
    ("content", "table", "code", "facts"),
    [
        ("run,a,b\n0,1,2\n", "", "missing_role_column", ['"seed"', "run, a, b"]),
        ("seed,method,value\n0,a,2\n", "", "missing_role_column", ['"condition"', '"model"']),
        ("seed,condition,measure,score\n0,a,x,2\n", "", "missing_role_column", ['"value"']),
        ("seed,method,value\n0,a,2\n", 'model: "{methd}"', "unknown_column", ['"methd"', '"method"']),
        ("seed,a,b,state\n0,1,2,done\n", "where: {state: finished}", "filter_leaves_no_rows", ["results.csv", "done"]),
    ],
)
def test_a_mapping_that_does_not_fit_is_blamed_on_the_plan(study, content, table, code, facts):
    assert_refusal(study.refusal(content, table=table), code, *facts, at="plan.yaml:2")


def test_an_empty_condition_column_means_no_conditions(study):
    content = "model,seed,condition,measure,value\na,0,,loss,3\na,1,,loss,4\nb,0,,loss,1\nb,1,,loss,2\n"
    assert study.values(content) == [3, 4, 1, 2]
