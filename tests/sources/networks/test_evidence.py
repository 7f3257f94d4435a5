"""What counts as evidence about a network: draws made once, copies among the examples, and the scale of its inputs."""

import numpy as np
import polars as pl
import pytest
import torch
from scipy import stats

import hypotest
from tests.checks import find_note, raises
from tests.sources.networks.studies import write_plan
from tests.study.results import claim

CODE = """
import torch
from torch import nn

def build():
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 32), nn.BatchNorm1d(32), nn.Linear(32, 10))

def steer(module, draws):
    direction = torch.randn(32) if draws else torch.ones(32)
    module[2].register_forward_hook(lambda layer, inputs, output: output + direction)

def adapt(module, remembers):
    seen = []
    def score(inputs):
        seen.append(inputs.mean())
        return module(inputs - seen[0 if remembers else -1])
    return score

def noisy(image):
    return image + 0.1 * torch.randn_like(image)
"""
X, Y = np.random.default_rng(0).integers(0, 256, (500, 1, 8, 8), dtype=np.uint8), np.arange(500) % 10
SAVED = {"architecture": "own.py:build", "checkpoint": "net.pt"}
TRAINED = {"architecture": "own.py:build", "train": {"epochs": 1}}
CONTRAST = {"corruption": "contrast", "severity": 3}


@pytest.fixture
def network(tmp_path):
    (tmp_path / "own.py").write_text(CODE)
    exec(CODE, functions := {})
    torch.manual_seed(0)
    torch.save((module := functions["build"]()).state_dict(), tmp_path / "net.pt")
    return module.eval()


@pytest.fixture
def plan(tmp_path, network):
    def written(condition=CONTRAST, test=range(300, 500), images=X, model=SAVED, data=None, **entries):
        test = list(test)
        np.savez(tmp_path / "data.npz", x_train=images[:300], y_train=Y[:300], x_test=images[test], y_test=Y[test])
        usual = {
            "data": {"path": "data.npz", "normalize": "none"} | (data or {}),
            "models": {"net": model},
            "conditions": {"plain": {}, "changed": condition},
            "hypotheses": {"h": claim("changed > plain", measure="nll")},
            "seeds": None if model is SAVED else 2,
            "show": {},
        }
        return write_plan(tmp_path, **usual | entries)

    return written


@pytest.mark.parametrize(
    "condition",
    [
        {"swap": {"from": "train", "images": 8}},
        {"swap": "sham"},
        {"swap": "same_class", "estimator": "ema"},
        {"adapt": "tent", "batch": 20},
        {"modify": "own.py:steer", "options": {"draws": True}},
        {"adapt": "own.py:adapt", "batch": 20, "options": {"remembers": True}},
    ],
    ids=str,
)
def test_a_draw_for_the_whole_test_set_needs_seeds(plan, condition):
    with raises("single_random_draw"):
        hypotest.register(plan(condition))
    assert hypotest.register(plan(condition, seeds=5)).is_new


@pytest.mark.parametrize(
    "condition",
    [
        {"swap": {"from": "train"}},
        {"swap": "random_class"},
        {"corruption": "gaussian_noise", "severity": 3},
        {"transform": "own.py:noisy"},
        {"modify": "own.py:steer", "options": {"draws": False}},
        {"adapt": "own.py:adapt", "batch": 20, "options": {"remembers": False}},
    ],
    ids=str,
)
def test_no_draw_or_one_for_each_example_needs_none(plan, condition):
    assert hypotest.register(plan(condition)).is_new


def test_a_control_needs_no_seeds_for_its_draw(plan):
    entries = {"controls": {"runs": {"measure": "nll", "predict": "changed < 50"}}}
    assert hypotest.register(plan({"swap": "sham"}, hypotheses={"h": claim("plain < 50", measure="nll")}, **entries))


def test_a_pilot_of_one_seed_runs_and_gives_no_verdict_on_one_draw(plan, tmp_path):
    result = hypotest.run(plan({"swap": "sham"}, model=TRAINED), tmp_path, pilot=1).verdicts["h"]
    assert result.verdict == "invalid" and result.comparisons[0].estimate is not None


def test_copies_of_an_example_are_one_cluster(plan, network, tmp_path):
    claims = {"h": claim("plain > 2", measure="nll")}
    result = hypotest.run(plan(test=[*range(300, 310)] * 9, hypotheses=claims), tmp_path)
    with torch.no_grad():
        outputs = network(torch.tensor(X[300:310]) / 255)
    losses = torch.nn.functional.cross_entropy(outputs, torch.tensor(Y[300:310]), reduction="none")
    assert result.verdicts["h"].p == pytest.approx(stats.ttest_1samp(losses, 2, alternative="greater").pvalue, rel=1e-3)
    find_note(result.verdicts.warnings, "duplicates_clustered", "80 of the 90")
    assert hypotest.verify(result.pdf).complete


@pytest.mark.parametrize("entries", [{"analysis": {"unit": "example"}}, {"condition": {"adapt": "batch", "batch": 20}}])
def test_copies_are_a_flaw_where_they_cannot_be_clustered(plan, entries):
    with raises("repeated_examples", "accept: [repeated_examples]"):
        hypotest.register(plan(test=[*range(300, 400), 300, 301], **entries))


@pytest.mark.parametrize("model", [SAVED, TRAINED], ids=["checkpoint", "trained here"])
def test_test_rows_that_are_also_training_rows(plan, tmp_path, model):
    with raises("seen_images", "2 of the 200", "accept: [seen_images]"):
        hypotest.check(plan(test=[7, 8, *range(302, 500)], model=model), tmp_path)
    warnings = hypotest.check(plan(test=[7, *range(301, 500)], model=model), tmp_path).warnings
    find_note(warnings, "small_train_test_overlap", "1 of the 200")


@pytest.mark.parametrize(("data", "divisor"), [({}, 1), ({"values": "numbers"}, 1), ({"values": "pixels"}, 255)])
def test_float_images_are_rescaled_only_if_the_plan_says_so(plan, network, tmp_path, data, divisor):
    images = X.astype(np.float32)
    result = hypotest.run(plan({"swap": "same_class"}, images=images, data=data), tmp_path)
    with torch.no_grad():
        expected = torch.nn.functional.cross_entropy(
            network(torch.tensor(images[300:]) / divisor), torch.tensor(Y[300:])
        )
    assert pl.read_parquet(result.trials).filter(condition="plain")["value"].item() == pytest.approx(
        expected.item(), rel=1e-4
    )


@pytest.mark.parametrize(("mean", "std", "is_asked"), [(0.5, 0.25, True), (125, 60, False)])
def test_the_scale_is_asked_for_where_the_normalisation_leaves_it_open(plan, tmp_path, mean, std, is_asked):
    path = plan({"swap": "same_class"}, images=X.astype(np.float32), data={"normalize": {"mean": mean, "std": std}})
    if is_asked:
        with raises("ambiguous_pixel_scale", "values: pixels"):
            hypotest.register(path)
    else:
        assert hypotest.register(path).is_new


def test_a_pretrained_network_of_ones_own_must_say_how_it_is_normalised(plan):
    with raises("unspecified_normalization", '"normalize"'):
        hypotest.register(plan(model={"architecture": "own.py:build", "pretrained": True}, data={"normalize": None}))
