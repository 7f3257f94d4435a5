"""Tables as pandas writes them when it is given no options."""

import json

import pandas as pd
import pytest

from tests.sources.tables.studies import assert_refusal

WIDE = pd.DataFrame({"a": [0.91, 0.93], "b": [0.5, 0.25]}, index=[7, 42])
TRIALS = [(7, "a", 0.91), (7, "b", 0.5), (42, "a", 0.93), (42, "b", 0.25)]
LONG = pd.DataFrame(TRIALS, columns=["seed", "condition", "value"])


def read(study, *given, **options):
    return [(seed, condition, value) for _, seed, condition, _, value in study.trials(*given, **options)]


@pytest.mark.parametrize(
    "content", [LONG.to_json(), LONG.to_json(orient="index", indent=1), json.dumps(LONG.to_dict(orient="list"))]
)
def test_a_whole_table_in_one_json_object(study, content):
    assert read(study, content, name="results.json") == TRIALS


@pytest.mark.parametrize("content", [WIDE.to_csv(), WIDE.to_json()])
def test_an_index_holds_the_seeds_only_if_the_plan_says_so(study, content):
    message = study.refusal(content)
    assert_refusal(message, "missing_role_column", ": a, b.", 'seed: "Unnamed: 0"')
    assert read(study, content, table='seed: "Unnamed: 0"') == TRIALS


def test_an_index_is_not_among_the_columns_in_which_repeats_differ(study):
    twice = pd.concat([LONG.assign(data="cars"), LONG.assign(data="birds")], ignore_index=True)
    assert_refusal(study.refusal(twice.to_csv()), "repeated_rows", ": data.")


def test_a_column_that_is_really_called_unnamed_comes_before_the_index(study):
    saved_twice = WIDE.reset_index(names="Unnamed: 0").to_csv()
    assert read(study, saved_twice, table='seed: "Unnamed: 0"') == TRIALS
