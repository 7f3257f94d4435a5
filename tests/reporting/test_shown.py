"""One small study with every figure, from its trials to its pages."""

import json
import shutil

import numpy as np
import polars as pl
import pytest
from pypdf import PdfReader

import hypotest
from hypotest.spec.progress import ProgressTracker
from tests.sources.networks.studies import CONDITIONS, write_plan

ENTRIES = {
    "models": {"bn": {"architecture": "simple_cnn", "width": 0.125, "train": {"epochs": 4, "batch": 32}}},
    "splits": {"tune": {"of": "test", "part": [0, 0.5]}, "held": {"of": "test", "part": [0.5, 1]}},
    "conditions": CONDITIONS
    | {
        "layer": {"swap": "same_class", "sweep": "each_layer"},
        "deep": {"swap": "same_class", "sweep": "last_layers"},
        "blend": {"swap": "same_class", "sweep": {"blend": [0, 0.5, 1]}},
        "ema": {"swap": "sham", "estimator": "ema", "batch": 60},
        "shuffled": {"shuffle": "images"},
        "scaled": {"temperature": {"from": "tune"}},
        "leak": ["shuffled", "same"],
        "same_scaled": ["same", "scaled"],
    },
    "measures": {
        "ece": {"measure": "ece", "bins": 5, "split": "held"},
        "probe": {"measure": "probe", "fit": "tune", "split": "held"},
        "each": {"measure": "accuracy", "sweep": {"class": [0, 9]}},
    },
    "hypotheses": {
        name: {"null": "No.", "alternative": "Yes.", "measure": measure, "predict": predict}
        for name, measure, predict in (("reads", "probe", "same > 0.5"), ("short", "accuracy", "ema < sham"))
    },
    "show": {
        "layers": {"measure": "accuracy", "terms": ["global - layer", "deep", "blend"]},
        "calibration": {"measure": "ece", "terms": ["same", "same_scaled"]},
        "classes": {"measure": "accuracy", "terms": ["global - same"], "by": "class"},
        "each": {"measure": "each", "terms": ["global - same"]},
        "probes": {"measure": "probe", "terms": ["leak", "random", "same"]},
    },
}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder, work = tmp_path_factory.mktemp("shown"), []
    plan = write_plan(folder, **ENTRIES)
    expected = hypotest.check(plan, folder).work.images
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ProgressTracker, "advance", lambda _, images: work.append(images))
        return folder, hypotest.run(plan, folder, device="cpu"), (sum(work), expected)


def test_the_work_ahead_is_the_work_done(study):
    done, expected = study[2]
    assert done == pytest.approx(expected, rel=0.05)  # two names for one trial are counted twice


def test_a_classs_effect_is_the_effect_on_that_classs_split(study):
    show = study[1].verdicts.show
    (series,) = show["classes"]
    assert [c.label for c in series.classes] == list(range(10))
    for label, alone in zip((0, 9), show["each"], strict=True):
        assert (series.classes[label].mean, *series.classes[label].ci) == pytest.approx((alone.mean, *alone.ci))


def test_the_bins_give_each_seeds_calibration_error(study):
    folder, result, _ = study
    details = pl.read_parquet(folder / "trials/study/details.parquet").filter(measure="ece", condition="same")
    bins = details.pivot("part", index=["seed", "index"], values="value")
    gaps = bins.group_by("seed").agg(
        (pl.col("bin_confidence") - pl.col("bin_correct")).abs().sum() / pl.sum("bin_images")
    )
    plain, scaled = result.verdicts.show["calibration"]
    assert plain.values == pytest.approx(gaps.sort("seed")["bin_confidence"].to_list())
    assert all(b.low < b.confidence <= b.high for b in plain.bins)
    hits = [np.dot([b.images for b in s.bins], [b.accuracy for b in s.bins]) for s in (plain, scaled)]
    assert hits[0] == pytest.approx(hits[1])  # a temperature changes no prediction


def test_the_pages_draw_each_figure_and_give_each_warning(study):
    text = " ".join(" ".join(page.extract_text() for page in PdfReader(study[1].pdf).pages).split())
    for words in (
        "only the layer on the axis is swapped",
        "the layer on the axis and all after it",
        "features.9",
        "same_scaled: ECE",
        "top probability",
        "blend: the weight on the network's own statistics",
        "difference in accuracy",
        'A probe under "random" may be able to read the label',
        "still scores",
        "81% of each statistic",  # 120 images are two batches, and 0.9² = 0.81
        "from 50% to 100% of each class",
    ):
        assert words in text


def test_the_report_verifies_and_a_changed_detail_does_not(study, tmp_path):
    folder, result, _ = study
    assert hypotest.verify(result.pdf).word_for_word
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    details = tmp_path / "trials/study/details.parquet"
    pl.read_parquet(details).with_columns(pl.col("value") * 2).write_parquet(details)
    assert not hypotest.verify(hypotest.report(tmp_path / "study.yaml", tmp_path).pdf).passed


def test_after_an_amendment_report_carries_the_details_over_and_names_those_it_lacks(study, tmp_path):
    shutil.copytree(study[0], tmp_path, dirs_exist_ok=True)
    plan = tmp_path / "study.yaml"
    values = json.loads(plan.read_text().replace('"bn"', '"net"').replace('"held"', '"rest"'))
    values["show"]["probes"]["by"] = "class"
    plan.write_text(json.dumps(values))
    hypotest.amend(plan, "Other names.")
    show = hypotest.report(plan, tmp_path).verdicts.show
    assert show["classes"][0].classes == study[1].verdicts.show["classes"][0].classes
    assert "hypotest run" in show["probes"][0].problem


def test_a_shown_term_carries_the_warnings_of_its_trials(study):
    assert [len(series.warnings) for series in study[1].verdicts.show["probes"]] == [0, 1, 1]
