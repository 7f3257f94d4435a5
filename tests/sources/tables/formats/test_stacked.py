"""Headers of several rows. The files are pandas' own, or typed as a spreadsheet saves merged cells."""

import itertools

import pandas as pd
import pytest

from tests.sources.tables.studies import EVERYTHING, HEADER, TRIALS, assert_refusal

LONG = pd.DataFrame(TRIALS, columns=HEADER)
ROLES = HEADER[:-1]
PIVOTS = [list(across) for size in (2, 3) for across in itertools.permutations(ROLES, size)]
BOTH = "measure: [accuracy, loss], predict: a > b"
SMALL = [
    (7, "a", "accuracy", 0.9), (7, "a", "loss", 1.0), (7, "b", "accuracy", 0.7), (7, "b", "loss", 2.0),
    (9, "a", "accuracy", 0.8), (9, "a", "loss", 3.0), (9, "b", "accuracy", 0.6), (9, "b", "loss", 4.0),
]  # fmt: skip
MERGED = "seed,a,,b,\n,loss,accuracy,loss,accuracy\n7,1,0.9,2,0.7\n9,3,0.8,4,0.6\n"


def pivot(across, frame=LONG):
    return frame.pivot(index=[role for role in ROLES if role not in across], columns=across, values="value")


def small(study, content, **options):
    return [trial[1:] for trial in study.trials(content, BOTH, **options)]


@pytest.mark.parametrize("across", PIVOTS, ids="-".join)
def test_every_pivot_of_two_or_three_roles(study, across):
    assert study.trials(pivot(across).to_csv(), EVERYTHING) == TRIALS


@pytest.mark.parametrize(
    "save",
    [
        lambda wide: wide.to_csv(sep=";", decimal=","),
        lambda wide: wide.rename_axis(columns=[None, None]).to_csv(),
        lambda wide: wide.reset_index().to_csv(),
        lambda wide: wide.reset_index().to_csv(index=False),
        lambda wide: wide.reset_index().rename_axis(columns=[None, None]).to_csv(),
        lambda wide: wide.reset_index().to_json(orient="records"),
        lambda wide: wide.to_csv(lineterminator="\r\r\n"),  # on Windows, into a file that was opened as text
        lambda wide: wide.to_parquet(),
        lambda wide: wide.reset_index().to_parquet(),
        lambda wide: f"Results of May\n\n{wide.to_csv()}\nAll runs finished.\n",
    ],
)
@pytest.mark.parametrize("across", [["measure", "condition"], ["model", "measure"]], ids="-".join)
def test_the_ways_to_save_one(study, across, save):
    assert study.trials(save(pivot(across)), EVERYTHING) == TRIALS


@pytest.mark.parametrize("top", ["", "seeds: [7, 9]"])
@pytest.mark.parametrize(
    "content",
    [
        MERGED,
        "seed,a,,,b,,notes\n,loss,accuracy,,loss,accuracy,\n7,1,0.9,,2,0.7,slow\n9,3,0.8,,4,0.6,\nMean,2,0.85,,3,0.65,\n",
        "a,,seed,b,\nloss,accuracy,,loss,accuracy\n1,0.9,7,2,0.7\n3,0.8,9,4,0.6\n",
        ",loss,,accuracy,\nseed,a,b,a,b\n7,1,2,0.9,0.7\n9,3,4,0.8,0.6\n",
        "seed,net,,,\n,a,,b,\n,loss,accuracy,loss,accuracy\n7,1,0.9,2,0.7\n9,3,0.8,4,0.6\n",
        "condition,loss,,accuracy,\n,seed_7,seed_9,seed_7,seed_9\na,1,3,0.9,0.8\nb,2,4,0.7,0.6\n",
    ],
)
def test_merged_cells(study, content, top):
    table = "measure: header 3" * content.startswith("seed,net")
    assert small(study, content, top=top, table=table) == SMALL


def test_the_lower_row_is_not_passed_over_where_the_plan_lists_seeds(study):
    content = MERGED.replace("accuracy", "recall")
    assert_refusal(study.refusal(content, top="seeds: [7, 9]"), "measure_not_given", "loss, recall")


def test_whole_numbers_may_be_labels(study):
    epochs = MERGED.replace("loss,accuracy", "10,20")
    assert_refusal(study.refusal(epochs, top="seeds: [7, 9]"), "measure_not_given", "10, 20")
    assert study.values(epochs, table="where: {header 2: 20}") == [0.9, 0.7, 0.8, 0.6]


def test_a_single_measure_keeps_its_name(study):
    content = LONG.query("model == 'net' and measure == 'loss'").rename(columns={"value": "loss"})
    content = content.pivot(index="seed", columns="condition", values=["loss"]).to_csv()
    assert study.values(content, "predict: noisy > plain") == [1.25, 0.31, 0.98, 0.35, 1.5, 0.29]
    assert_refusal(study.refusal(content, "measure: accuracy, predict: noisy > plain"), "unknown_measure", '"accuracy"')


def test_a_row_that_the_plan_does_not_place_is_never_taken_for_repeats(study):
    content = ",,accuracy,accuracy\n,,max,last\nseed,condition,,\n7,a,0.9,0.8\n7,b,0.7,0.6\n9,a,1,0.5\n9,b,1,0.4\n"
    message = study.refusal(content, table="repeats: mean")
    assert_refusal(message, "header_level_unassigned", "max, last", 'where: {"header 2": "max"}')
    imported = study.read(content, table="where: {header 2: last}")
    assert imported.measurements.trials["value"].to_list() == [0.8, 0.5, 0.6, 0.4]
    assert (imported.measurements.manifest.table.n_rows, imported.measurements.manifest.table.n_filtered_rows) == (4, 0)


def test_a_mistake_names_its_line_in_the_file(study):
    assert_refusal(study.refusal(MERGED.replace("0.6", "six"), BOTH), "not_a_number", at="results.csv:4")


@pytest.mark.parametrize(
    "content",
    [
        "seed,a,b\n,%,%\n7,0.9,0.7\n9,0.8,0.6\n",
        ",Results,,Settings,\nseed,a,b,lr,lr\n7,0.9,0.7,1,2\n9,0.8,0.6,1,2\n",
        "name,state,seed,a,b,name\nr0,crashed,,,,r0\nr1,done,7,0.9,0.7,r1\nr2,done,9,0.8,0.6,r2\n",
        ",Results,,\n,seed,a,b\n,7,0.9,0.7\n,9,0.8,0.6\n",
        "seed,a,std,b,std\n,%,points,%,points\n7,0.9,1,0.7,1\n9,0.8,1,0.6,1\n",
        "condition,seed_7,seed_9\na,0.9,0.8\nc,,\nb,0.7,0.6\n",
    ],
)
def test_units_titles_and_failed_runs_are_no_levels(study, content):
    assert study.values(content, top="seeds: [7, 9]") == [0.9, 0.7, 0.8, 0.6]


def test_pairs_of_numbers_as_names_are_no_levels(study):
    wide = pd.DataFrame({"seed": [7, 9], "a": [0.9, 0.8], "b": [0.7, 0.6], "(0.9, 0.99)": 1, "(0.9, 0.999)": 2})
    assert study.values(wide.to_parquet()) == [0.9, 0.7, 0.8, 0.6]
