"""Plans for a regression and a segmentation, from their checks to their reports."""

import json
import re

import numpy as np
import polars as pl
import pytest
import torch
from pypdf import PdfReader
from sklearn.metrics import jaccard_score
from torch.nn import functional

import hypotest
from tests.checks import raises
from tests.interventions.studies import measurements, prepared

RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.integers(0, 256, (80, 3, 8, 8), dtype=np.uint8)
TARGETS = {"numbers": IMAGES.mean((1, 2, 3)) / 255, "masks": IMAGES.argmax(1)}
NETWORKS = """
import torch
from torch import nn

class Rounding(nn.Module):
    def forward(self, inputs):
        return inputs.round()

def build(targets, rounds=False):
    head = [nn.Flatten(), nn.Linear(4 * 64, 1)] if targets == "numbers" else [nn.Conv2d(4, 3, 1)]
    return nn.Sequential(Rounding() if rounds else nn.Identity(), nn.Conv2d(3, 4, 1), nn.BatchNorm2d(4), *head)

def check_targets(module, data):
    _, target = data[0]
    assert (target.shape, target.dtype) in [((1,), torch.float32), ((8, 8), torch.int64)]
    module[1].weight.data *= 2
"""
TRAIN = {"epochs": 1, "batch": 20, "lr": 0.01}
ATTACK = {"attack": "pgd", "ball": {"linf": 0.05}, "steps": 2}


def write_plan(folder, targets, model=None, **entries):
    """Write a plan that compares the condition `changed` with `clean`, and return its path."""
    arrays = {"x_train": IMAGES[:40], "x_test": IMAGES[40:]}
    np.savez(folder / "data.npz", **arrays, y_train=TARGETS[targets][:40], y_test=TARGETS[targets][40:])
    (folder / "networks.py").write_text(NETWORKS)
    network = {"architecture": "networks.py:build", "options": {"targets": targets}, "train": TRAIN}
    plan = {
        "format": 1,
        "data": {"path": "data.npz", "targets": targets},
        "seeds": 2,
        "models": {"net": network | (model or {})},
        "conditions": {"clean": {}, "changed": ATTACK},
        "hypotheses": {"differs": {"predict": "changed != clean"}},
    }
    (folder / "study.yaml").write_text(json.dumps(plan | entries, indent=1))
    return folder / "study.yaml"


@pytest.mark.parametrize(
    ("targets", "facts", "wrong_words"),
    [
        ("numbers", ["1 numeric target", "maximise the mean squared error"], r"\bclass|accura|entropy"),
        ("masks", ["masks of 3 classes", "cross-entropy of the labelled pixels"], r"each class|accura"),
    ],
)
def test_the_report_has_the_words_of_its_targets(tmp_path, targets, facts, wrong_words):
    path = write_plan(
        tmp_path,
        targets,
        {"train": TRAIN | {"under": "attack", "augment": "flip"}},
        splits={"half": {"of": "train", "part": [0, 0.5]}},
        conditions={"clean": {}, "attack": ATTACK, "swap": {"swap": {"from": "half"}}, "changed": ["swap", "attack"]},
    )
    result = hypotest.run(path, tmp_path)
    text = " ".join(" ".join(page.extract_text() for page in PdfReader(result.pdf).pages).split())
    assert [fact for fact in facts if fact not in text] == re.findall(wrong_words, text, re.IGNORECASE) == []
    (verdict,) = result.verdicts
    assert verdict.verdict != "invalid" and verdict.comparisons[0].uncertainty.n_blocks == 40
    assert hypotest.verify(result.pdf).problems == ()


@pytest.mark.parametrize("targets", TARGETS)
def test_an_attack_records_its_zero_gradients(tmp_path, targets):
    path = write_plan(tmp_path, targets, {"options": {"targets": targets, "rounds": True}})
    details = measurements(path).details.filter(condition="changed")
    assert details.filter(part="zero_gradient")["value"].to_list() == [40, 40]


@pytest.mark.parametrize("targets", TARGETS)
def test_derived_models_get_the_targets(tmp_path, targets):
    network = {"architecture": "networks.py:build", "options": {"targets": targets}, "train": TRAIN}
    ascent = {"method": "gradient_ascent", "norm_mode": "eval", "steps": 3, "lr": 0.01, "augment": "crop"}
    models = {"net": network, "ascended": {"from": "net", "unlearn": ascent}}
    models["applied"] = {"from": "net", "apply": "networks.py:check_targets"}
    path = write_plan(
        tmp_path,
        targets,
        models=models,
        splits={"forget": {"of": "train", "part": [0, 0.5]}},
        conditions={"clean": {}},
        hypotheses={"differs": {"predict": "clean > 0", "model": list(models)}},
    )
    assert measurements(path).trials["value"].n_unique() == 6


@pytest.mark.parametrize(
    ("entries", "place"),
    [
        ({"conditions": {"clean": {}, "changed": {"swap": "same_class"}}}, ("conditions", "changed")),
        ({"measures": {"calibration": {"measure": "ece"}}}, ("measures", "calibration")),
        ({"show": {"each": {"terms": ["clean"], "by": "class"}}}, ("show", "each", "by")),
        ({"model": {"train": TRAIN | {"ligs": {"weight": 1}}}}, ("models", "net", "train", "ligs")),
        (
            {"splits": {"some": {"of": "train", "classes": [0]}}, "model": {"train": TRAIN | {"split": "some"}}},
            ("splits", "some"),
        ),
    ],
)
def test_what_needs_classes_is_refused_at_its_place(tmp_path, entries, place):
    with raises("wrong_target_type", "numbers") as caught:
        prepared(write_plan(tmp_path, "numbers", **entries))
    assert tuple(caught.value.where[: len(place)]) == place and caught.value.line


def test_iou_needs_enough_images_only_if_they_are_a_sample(tmp_path):
    entries = {"splits": {"few": {"of": "test", "examples": [0, 1, 2, 3]}}}
    entries["measures"] = {"few": {"measure": "iou", "split": "few"}}
    with raises("too_few_in_class", "4.00"):
        prepared(write_plan(tmp_path, "masks", **entries))
    assert prepared(write_plan(tmp_path, "masks", analysis={"examples": "fixed"}, **entries))


def test_a_single_network_that_adapts_is_tested_over_its_batches(tmp_path):
    conditions = {"clean": {}, "changed": {"adapt": "batch", "batch": 8}}
    result = measurements(write_plan(tmp_path, "masks", seeds=1, conditions=conditions))
    for condition, value in result.trials.select("condition", "value").rows():
        by_batch = result.block_sums.filter(pl.col("block") >= 800, condition=condition)
        assert by_batch["size"].to_list() == [8] * 5 and by_batch["value"].n_unique() == 5
        assert by_batch["value"].sum() / 40 == pytest.approx(value)


def test_a_segmentation_model_of_transformers(tmp_path):
    transformers = pytest.importorskip("transformers")
    sizes = {"depths": [1], "sr_ratios": [1], "hidden_sizes": [8], "num_attention_heads": [1], "mlp_ratios": [1]}
    sizes |= {"num_encoder_blocks": 1, "patch_sizes": [3], "strides": [2], "decoder_hidden_size": 8}
    torch.manual_seed(0)
    module = transformers.SegformerForSemanticSegmentation(transformers.SegformerConfig(num_labels=3, **sizes))
    module.eval().save_pretrained(tmp_path / "segformer")
    path = write_plan(
        tmp_path,
        "masks",
        data={"path": "data.npz", "targets": "masks", "normalize": "none"},
        models={"net": {"architecture": "hf:segformer", "pretrained": True}},
        seeds=1,
        conditions={"clean": {}, "changed": {"corruption": "contrast", "severity": 5}},
    )
    logits = functional.interpolate(module(torch.from_numpy(IMAGES[40:]) / 255).logits, 8, mode="bilinear")
    expected = jaccard_score(TARGETS["masks"][40:].ravel(), logits.argmax(1).ravel(), average="macro")
    assert measurements(path).trials.filter(condition="clean")["value"].item() == pytest.approx(expected, abs=1e-3)
