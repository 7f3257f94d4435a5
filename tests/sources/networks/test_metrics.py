"""Whole runs of networks with macro-F1, AUROC, the calibration error, tasks and the sign test."""

import math

import numpy as np
import polars as pl
import pytest
import torch
from scipy import special, stats
from sklearn.metrics import f1_score, roc_auc_score

import hypotest
from hypotest.registration.lock import Lock
from tests.checks import find_note, raises
from tests.sources.networks.studies import count_work, write_plan
from tests.study.results import claim

CODE = """
import torch
from torch import nn

def identity():
    layer = nn.Linear(3, 3, bias=False)
    nn.init.eye_(layer.weight)
    return layer

def sharpen(module):
    module.register_forward_hook(lambda module, inputs, outputs: 2.5 * outputs)

def linear():
    return nn.Linear(3, 3)

def unstable():
    layer = nn.Linear(3, 3)
    if layer.weight[0, 0] > 0.2:  # This is so for about a third of the seeds.
        layer.register_forward_hook(lambda module, inputs, outputs: outputs * torch.inf if module.training else None)
    return layer
"""
CHECKPOINT = {"architecture": "own.py:identity", "checkpoint": "net.pt"}
CONDITIONS = {"plain": {}, "shuffled": {"shuffle": "images"}}


def write_data(path, n_test, sharpness=2.0, seed=0):
    """Write examples whose inputs are the logits of a perfectly calibrated model. Return the test split."""
    random = np.random.default_rng(seed)
    logits = (sharpness * random.normal(size=(200 + n_test, 3))).astype(np.float32)
    labels = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    np.savez(path, x_train=logits[:200], y_train=labels[:200], x_test=logits[200:], y_test=labels[200:])
    return logits[200:].astype(float), labels[200:]


@pytest.fixture
def plan(tmp_path):
    """Return a function that writes a plan, by default about a checkpoint that outputs its inputs."""
    (tmp_path / "own.py").write_text(CODE)
    torch.save({"weight": torch.eye(3)}, tmp_path / "net.pt")
    usual = {"seeds": None, "models": {"net": CHECKPOINT}, "conditions": CONDITIONS, "show": {}}
    usual["data"] = {"path": "data.npz", "normalize": "none"}
    return lambda **entries: write_plan(tmp_path, **usual | entries)


def test_macro_f1_and_auroc_equal_scikit_learns_and_verify(plan, tmp_path):
    logits, labels = write_data(tmp_path / "data.npz", 300)
    hypotheses = {name: claim("plain > 0.5", measure=name) for name in ("macro_f1", "auroc")}
    result = hypotest.run(plan(hypotheses=hypotheses), tmp_path)
    assert dict(pl.read_parquet(result.trials).select("measure", "value").rows()) == pytest.approx(
        {
            "macro_f1": f1_score(labels, logits.argmax(axis=1), average="macro"),
            "auroc": roc_auc_score(labels, special.softmax(logits, axis=1), multi_class="ovr"),
        }
    )
    assert [result.verdicts[name].verdict for name in hypotheses] == ["supported", "supported"]
    assert hypotest.verify(result.pdf).complete


def test_a_perfect_auroc_is_bounded_by_the_size_of_the_smaller_class(plan, tmp_path):
    labels = (np.arange(300) < 8).astype(int)
    logits = (9 * np.eye(3)[labels] + np.random.default_rng(0).normal(size=(300, 3))).astype(np.float32)
    np.savez(tmp_path / "data.npz", x_train=logits + 1, y_train=np.arange(300) % 3, x_test=logits, y_test=labels)
    result = hypotest.run(plan(hypotheses={"h": claim("plain > 0.9", measure="auroc")}), tmp_path)
    (comparison,) = result.verdicts["h"].comparisons
    assert (result.verdicts["h"].verdict, comparison.estimate) == ("inconclusive", pytest.approx(0.1))
    assert comparison.bounds[0] == pytest.approx(0.1 - (1 - 0.05 ** (1 / 8)) / 2)
    assert hypotest.verify(result.pdf).complete


@pytest.mark.parametrize(("format", "expected"), [(3, "inconclusive"), (2, "supported")])
def test_ten_members_cannot_show_that_a_membership_attack_is_nearly_perfect(
    plan, tmp_path, monkeypatch, format, expected
):
    """If a sixth of all members looked like non-members, the AUC would be 0.92. One study in six would draw none."""
    margins = np.concatenate([np.linspace(3, 4, 10), np.linspace(0, 3.05, 300)])  # The members come first.
    labels = np.arange(310) % 3
    logits = (margins[:, None] * np.eye(3)[labels]).astype(np.float32)
    np.savez(tmp_path / "data.npz", x_train=logits[:10], y_train=labels[:10], x_test=logits[10:], y_test=labels[10:])
    monkeypatch.setattr(Lock, "format", format)
    result = hypotest.run(plan(hypotheses={"h": claim("plain > 0.92", measure="membership_auc")}), tmp_path)
    (comparison,) = result.verdicts["h"].comparisons
    assert comparison.estimate == pytest.approx(roc_auc_score(np.arange(310) < 10, margins) - 0.92)
    assert result.verdicts["h"].verdict == expected
    if format == 3:  # The allowance for rare examples makes up nearly all of the interval.
        assert comparison.estimate - comparison.bounds[0] == pytest.approx((1 - 0.05 ** (1 / 10)) / 2, rel=0.02)


@pytest.mark.parametrize(
    ("measure", "code"),
    [
        ({"measure": "macro_f1", "split": "few"}, "too_few_in_class"),
        ({"measure": "auroc", "class": 1}, "too_few_in_class"),
        ({"measure": "membership_tpr"}, "too_few_false_positives"),
        ({"measure": "membership_tpr", "fpr": 0}, "too_few_false_positives"),
        ({"measure": "log_probability", "task_scale": "log"}, "log_of_negative_measure"),
    ],
)
def test_an_unsuitable_measure_is_refused_before_the_lock(plan, tmp_path, measure, code):
    write_data(tmp_path / "data.npz", 499)
    splits = {"few": {"of": "test", "part": [0, 0.04]}}
    path = plan(measures={"m": measure}, splits=splits, hypotheses={"h": claim("plain > 0.5", measure="m")})
    with raises(code, "study.yaml"):
        hypotest.run(path, tmp_path)
    assert not path.with_suffix(".lock").exists()


def test_five_false_positives_are_enough_for_membership_tpr(plan, tmp_path):
    write_data(tmp_path / "data.npz", 500)
    result = hypotest.run(plan(hypotheses={"h": claim("plain < 0.5", measure="membership_tpr")}), tmp_path)
    assert result.verdicts["h"].verdict == "supported"


def test_a_calibrated_model_is_not_found_to_be_miscalibrated(plan, tmp_path):
    write_data(tmp_path / "data.npz", 2000)
    conditions = {"plain": {}, "overconfident": {"modify": "own.py:sharpen"}}
    hypotheses = {name: claim(f"{name} > 0.002", measure="ece") for name in conditions}
    verdicts = hypotest.run(plan(conditions=conditions, hypotheses=hypotheses), tmp_path).verdicts
    (calibrated,) = verdicts["plain"].comparisons
    assert calibrated.estimate > 1.65 * calibrated.uncertainty.examples  # Its standard error alone would support it.
    assert (verdicts["plain"].verdict, verdicts["overconfident"].verdict) == ("inconclusive", "supported")


# Two sampled tasks cannot decide anything, but they spare the test the compilation of a sampler.
@pytest.mark.parametrize(("tasks", "n_tasks", "expected"), [("sampled", 2, "inconclusive"), ("fixed", 5, "supported")])
def test_networks_are_compared_over_tasks_on_a_log_scale(plan, tmp_path, monkeypatch, tasks, n_tasks, expected):
    files = [f"task{index}.npz" for index in range(n_tasks)]
    for index, name in enumerate(files):
        write_data(tmp_path / name, 100, sharpness=2 + index, seed=index)
    data = {name.removesuffix(".npz"): {"path": name, "normalize": "none"} for name in files}
    model = {"architecture": "own.py:linear", "train": {"epochs": 2, "batch": 50}, "sweep": {"data": data}}

    def write(scale):
        return plan(
            data=None,
            seeds=2,
            models={"net": model},
            measures={"loss": {"measure": "nll", "task_scale": scale}},
            analysis={"tasks": tasks},
            hypotheses={"h": claim("mean(net.plain) < mean(net.shuffled)", measure="loss")},
        )

    def estimate(result, transform):
        trials = pl.read_parquet(result.trials)
        means = [transform(trials.filter(condition=name)["value"].to_numpy()).mean() for name in CONDITIONS]
        return pytest.approx(means[0] - means[1])

    logged = hypotest.run(write("log"), tmp_path)
    verdict = logged.verdicts["h"]
    assert (verdict.verdict, verdict.status) == (expected, "confirmatory")
    assert verdict.comparisons[0].estimate == estimate(logged, np.log)
    assert hypotest.verify(logged.pdf).complete

    work = count_work(monkeypatch)
    hypotest.amend(write("none"), "Compare the losses as they are.", out=tmp_path)
    plain = hypotest.run(tmp_path / "study.yaml", tmp_path)
    assert plain.verdicts["h"].comparisons[0].estimate == estimate(plain, np.asarray)
    assert plain.verdicts["h"].status == "exploratory" and not work


def test_a_diverged_training_counts_as_a_loss_under_the_sign_test(plan, tmp_path):
    write_data(tmp_path / "data.npz", 200)
    models = {"net": {"architecture": "own.py:unstable", "train": {"epochs": 3, "batch": 50}}}
    hypotheses = {"h": claim("plain > shuffled", measure="accuracy")}
    analysis = {"test": "sign", "examples": "fixed"}
    result = hypotest.run(plan(seeds=8, models=models, hypotheses=hypotheses, analysis=analysis), tmp_path)
    values = pl.read_parquet(result.trials).filter(condition="plain")["value"].drop_nulls()
    n_finite = sum(map(math.isfinite, values))
    verdict = result.verdicts["h"]
    assert 2 <= n_finite < 8 and verdict.comparisons[0].n == 8
    assert verdict.p == pytest.approx(stats.binomtest(n_finite, 8, alternative="greater").pvalue)
    find_note(verdict.warnings, "diverged_counts_as_loss")


def test_all_classes_but_one_have_been_seen_after_a_run_on_the_whole_split(plan, tmp_path):
    write_data(tmp_path / "data.npz", 300)
    sections = {
        "splits": {"most": {"of": "test", "except": [2]}, "one": {"of": "test", "classes": [2]}},
        "measures": {name: {"measure": "accuracy", "split": name} for name in ("test", "most", "one")},
    }
    hypotheses = {name: claim("plain > 0.5", measure=name) for name in sections["measures"]}
    hypotest.run(plan(hypotheses={"test": hypotheses["test"]}, **sections), tmp_path)
    statuses = hypotest.check(plan(hypotheses=hypotheses, **sections), tmp_path).standing.status
    assert statuses == {"test": "confirmatory", "most": "exploratory", "one": "confirmatory"}
