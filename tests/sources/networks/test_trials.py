"""The trials of whole runs, against swaps done by hand."""

import dataclasses
import re

import numpy as np
import polars as pl
import pytest
import torch

import hypotest
from hypotest.lab.data.readers.digits import read_digits
from hypotest.lab.training import loop as training
from hypotest.sources.networks.collector import weights
from tests.checks import find_note, states
from tests.lab import plain
from tests.lab.toys import architecture
from tests.sources.networks.studies import MODEL, run, values, write_plan

LAYERS = ["bn1", *(f"layer{stage}.0.bn{i}" for stage in (1, 2, 3) for i in (1, 2))]
SAME = {"swap": "same_class"}
CONDITIONS = {
    "global": {},
    "same": SAME,
    "wrong": {"swap": "wrong_class"},
    "chosen": SAME | {"layers": ["layer3", "layer[12].*2"], "only": "variance", "blend": 0.25},
    "each": SAME | {"sweep": "each_layer"},
    "first": SAME | {"sweep": "first_layers"},
    "last": SAME | {"sweep": "last_layers"},
}
BY_HAND = {
    "global": {"layers": []},
    "same": {},
    "wrong": {},
    "chosen": {"layers": [LAYERS[i] for i in (2, 4, 5, 6)], "only": "variance", "blend": 0.25},
    **{f"each[{name}]": {"layers": [name]} for name in LAYERS},
    **{f"first[{name}]": {"layers": LAYERS[: i + 1]} for i, name in enumerate(LAYERS)},
    **{f"last[{name}]": {"layers": LAYERS[i:]} for i, name in enumerate(LAYERS)},
}


def fitted(inputs, labels):
    torch.manual_seed(0)
    module = architecture("resnet8", channels=1)
    optimizer = torch.optim.Adam(module.parameters(), 3e-3)
    for x, y in zip(inputs.split(30), labels.split(30), strict=True):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(module(x), y).backward()
        optimizer.step()
    return module


def test_every_example_of_a_checkpoint_scores_as_it_does_by_hand(tmp_path):
    (train, train_labels), (test, labels) = read_digits()
    normalize = {"mean": float(train.mean()), "std": float(train.std())}
    train, test = (torch.from_numpy((images - train.mean()) / train.std()) for images in (train, test))
    module = fitted(train, torch.from_numpy(train_labels))
    torch.save(module.state_dict(), tmp_path / "net.pt")
    models = {"net": {"architecture": "resnet8", "checkpoint": "net.pt"}}
    data = {"name": "digits", "normalize": normalize}
    trials = values(
        run(tmp_path, data=data, models=models, seeds=None, conditions=CONDITIONS, analysis={"unit": "example"})
    )
    examples = pl.read_parquet(tmp_path / "trials/study/examples.parquet")

    assert set(trials) == {("net", 0, name) for name in BY_HAND}
    assert trials["net", 0, "global"] > 0.8 > trials["net", 0, "same"]
    # A class fits in one batch, so the order of its images plays no part.
    table = [plain.statistics(module, train[train_labels == label]) for label in range(10)]
    for name, options in BY_HAND.items():
        outputs = plain.outputs(module, test, ((labels + 5 * (name == "wrong")) % 10).tolist(), table, **options)
        clear = (outputs.topk(2).values.diff().abs() > 1e-3).numpy().ravel()  # round-off may decide the rest
        found = examples.filter(condition=name).sort("example")
        assert clear.mean() > 0.98
        np.testing.assert_equal(found["value"].to_numpy()[clear], (outputs.argmax(1).numpy() == labels)[clear], name)
        assert found["label"].to_list() == labels.tolist()
        assert trials["net", 0, name] == found["value"].sum() / 597


def test_a_diverged_network_makes_the_verdict_invalid(tmp_path):
    plan = write_plan(tmp_path, models={"bn": MODEL | {"train": {"epochs": 1, "lr": 1e20}}})
    result = hypotest.run(plan, tmp_path, device="cpu")
    assert pl.read_parquet(result.trials)["value"].is_nan().all()
    assert result.verdicts["harm"].verdict == "invalid"


def test_one_diverged_seed_voids_only_what_needs_it(tmp_path, monkeypatch):
    def train(network, images, options, seed, *rest, **keywords):
        wild = seed == 1 and options.epochs == 2
        options = dataclasses.replace(options, lr=1e20) if wild else options
        training.train(network, images, options, seed, *rest, **keywords)

    monkeypatch.setattr(weights, "train", train)
    claim = {"null": "No harm.", "alternative": "Harm.", "predict": "same < global", "measure": "accuracy"}
    models = {"bn": MODEL, "shaky": MODEL | {"train": {"epochs": 2}}}
    plan = write_plan(tmp_path, models=models, hypotheses={name: claim | {"model": name} for name in models})
    result = hypotest.run(plan, tmp_path, device="cpu")
    lost = pl.read_parquet(result.trials).filter(pl.col("value").is_nan())
    assert lost.select("model", "seed").rows() == [("shaky", 1)] * 4
    assert result.verdicts["shaky"].verdict == "invalid" != result.verdicts["bn"].verdict
    find_note(result.verdicts["shaky"].reasons[:1], "missing_trials", "not finite", re.compile(r"seed 1\b"))
    (warning,) = (warning for warning in result.verdicts.warnings if warning.code == "weights_diverged")
    assert states(warning, '"shaky"', "Training", re.compile(r"seed 1\b"))


def test_measures_on_two_splits_and_their_progress(tmp_path):
    measures = {"fit": {"measure": "accuracy", "split": "train"}}
    show, told = {"fit": {"measure": "fit", "terms": ["global", "same"]}}, []
    trials = run(tmp_path, progress=told.append, measures=measures, show=show)
    assert trials["measure"].value_counts().sort("measure").rows() == [("accuracy", 4), ("fit", 4)]
    for measure, value in trials.select("measure", "value").rows():
        correct = value * (1200 if measure == "fit" else 597)
        assert correct == pytest.approx(round(correct))
    fractions = [progress.fraction for progress in told if progress.fraction is not None]
    assert fractions == sorted(fractions)
    assert fractions.index(1) == len(fractions) - 5  # the last pass, then the last network's four trials
