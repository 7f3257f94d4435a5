"""Clusters of examples stay whole in splits and blocks, and the analysis counts them."""

import io

import numpy as np
import polars as pl
import pytest
from PIL import Image

import hypotest
from hypotest.analysis.pairing import pair_comparison
from hypotest.analysis.trial_lookup import TrialLookup
from hypotest.lab.blocks import assign_blocks
from hypotest.lab.data.clusters import number_clusters
from hypotest.lab.data.splits import select_split
from tests.checks import raises
from tests.interventions.studies import measurements, on_texts, prepared, rows, scores, tiny, write, write_rows
from tests.study.results import claim

ABLATED = {"ablated": {"ablate": "zero", "heads": {"1": [0, 3]}}}
TEMPLATES = list("aaaaaabbbbcccddeef")


@pytest.fixture
def folder(tmp_path):
    tiny(tmp_path, "gpt2")
    distinct = list({row["prompt"]: row for row in rows(30)}.values())[: len(TEMPLATES)]
    write_rows(tmp_path, [row | {"template": name} for row, name in zip(distinct, TEMPLATES, strict=True)])
    return tmp_path


def test_with_unit_example_the_standard_error_is_that_of_leaving_out_one_cluster(folder):
    by_example = scores(folder, ABLATED, **on_texts("gpt2"))
    differences, templates = by_example["intact"] - by_example["ablated"], np.array(TEMPLATES)
    left_out = np.array([differences[templates != name].mean() for name in "abcdef"])
    hypotheses = {"h": claim("intact > ablated", measure="log_probability")}
    plan = write(folder, ABLATED, hypotheses=hypotheses, **on_texts("gpt2", cluster="template"))
    design = prepared(plan).inputs.design
    comparison = design.hypotheses[0].comparisons[0]
    variation = pair_comparison(TrialLookup(design, measurements(plan)), comparison).example_variation
    standard_error = variation.residuals[0].std(ddof=1) / np.sqrt(6)
    assert standard_error == pytest.approx(np.sqrt(5 * left_out.var()))
    kish_count = round(18**2 / (36 + 16 + 9 + 4 + 4 + 1))
    assert (variation.n_examples, variation.n_blocks, variation.n_independent_blocks) == (18, 6, kish_count)


def test_a_drawn_test_split_and_its_parts_keep_clusters_whole(folder):
    splits = {"first": {"of": "test", "part": [0, 0.5]}, "second": {"of": "test", "part": [0.5, 1]}}
    inputs = prepared(write(folder, {}, splits=splits, **on_texts("gpt2", cluster="template", test_share=0.67))).inputs
    views = [select_split(inputs.data["m"], inputs.catalog.splits.resolve(name)) for name in ("train", *splits)]
    names = [view.whole_split.cluster_names[view.ids.numpy()].tolist() for view in views]
    assert sorted(name for part in names for name in part) == TEMPLATES
    assert sum(len(set(part)) for part in names) == 6
    assert len(set(names[0])) == 2


def test_clusters_that_share_an_input_are_merged():
    assert number_clusters(np.array(list("xxyyzw")), np.array([5, 1, 1, 2, 3, 2])).tolist() == [0, 0, 0, 0, 1, 0]


@pytest.mark.parametrize("file", ["data.npz", "data.parquet"])
def test_images_have_clusters_too(tmp_path, file):
    images = np.random.default_rng(0).integers(256, size=(600, 8, 8, 3), dtype=np.uint8)
    labels, patients = np.arange(600) % 2, np.arange(600) // 4
    np.savez(tmp_path / "data.npz", x=images, y=labels, patient=patients)
    encoded = [io.BytesIO() for _ in images]
    for image, stream in zip(images, encoded, strict=True):
        Image.fromarray(image).save(stream, "PNG")
    columns = {"image": [stream.getvalue() for stream in encoded], "label": labels, "patient": patients}
    pl.DataFrame(columns).write_parquet(tmp_path / "data.parquet")
    data = {"path": file, "cluster": "patient", "test_share": 0.8}
    models = {"m": {"architecture": "resnet8", "train": {"epochs": 1}}}
    view = select_split(prepared(write(tmp_path, {}, data=data, models=models, seeds=1)).inputs.data["m"], "test")
    blocks = assign_blocks(view).reshape(120, 4)
    assert (blocks == blocks[:, :1]).all()
    assert len(blocks.unique()) == 100


@pytest.mark.slow
def test_removing_the_clusters_after_a_run_makes_the_hypothesis_exploratory(folder):
    plan = write(folder, {}, analysis={}, **on_texts("gpt2", cluster="template"))
    assert hypotest.run(plan, folder, device="cpu").verdicts.hypotheses[0].status == "confirmatory"
    write(folder, {}, analysis={}, **on_texts("gpt2"))
    hypotest.amend(plan, "The interval was too wide.")
    assert hypotest.run(plan, folder, device="cpu").verdicts.hypotheses[0].status == "exploratory"


def test_clusters_that_cannot_be_counted_are_refused(folder):
    with raises("incompatible_analysis_options"):
        prepared(write(folder, {}, analysis={"unit": "class"}, **on_texts("gpt2", cluster="template")))
    with raises("no_columns_to_choose"):
        models = {"m": {"architecture": "resnet8", "train": {"epochs": 1}}}
        prepared(write(folder, {}, data={"name": "digits", "cluster": "writer"}, models=models, seeds=1))
    plan = write(folder, {}, **on_texts("gpt2", cluster="template"))
    write_rows(folder, [row | {"template": "a"} for row in rows()])
    with raises("too_few_units", "one cluster"):
        prepared(plan)
    write_rows(folder, [row | {"template": index or None} for index, row in enumerate(rows())])
    with raises("missing_cluster", "row 1"):
        prepared(plan)
