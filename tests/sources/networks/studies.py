"""Whole runs of small plans, and a count of the work that they do."""

import json
from collections import Counter

import numpy as np
import polars as pl

import hypotest
from hypotest.lab.data.readers.digits import read_digits
from hypotest.lab.measures import score
from hypotest.sources.networks.collector import evaluation, weights
from tests.study.results import claim

CONDITIONS = {
    "global": {},
    "same": {"swap": "same_class"},
    "random": {"swap": "random_class"},
    "sham": {"swap": "sham"},
}
MODEL = {"architecture": "resnet8", "train": {"epochs": 1, "batch": 64}}


def write_plan(folder, **entries):
    """A plan that shows all of its conditions."""
    plan = {"format": 1, "title": "Test", "data": "digits", "seeds": 2, "models": {"bn": MODEL}}
    plan = {key: value for key, value in (plan | {"conditions": CONDITIONS} | entries).items() if value is not None}
    models, names = list(plan["models"]), list(plan["conditions"])
    claim = {"null": "No harm.", "alternative": "Harm.", "predict": f"{names[1]} < {names[0]}"}
    plan.setdefault("hypotheses", {"harm": claim | {"model": models[0], "measure": "accuracy"}})
    plan.setdefault("show", {"all": {"model": models, "measure": "accuracy", "terms": names}})
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "study.yaml").write_text(json.dumps(plan, indent=1))
    return folder / "study.yaml"


def digits_file(folder):
    """The digits as a file, which spares each worker process the import of scikit-learn."""
    (x_train, y_train), (x_test, y_test) = read_digits()
    folder.mkdir(parents=True, exist_ok=True)
    np.savez(folder / "digits.npz", x_train=x_train, y_train=y_train, x_test=x_test, y_test=y_test)
    return {"path": "digits.npz"}


def run(folder, out=None, progress=None, **entries):
    """The trials table."""
    result = hypotest.run(write_plan(folder, **entries), out or folder, device="cpu", progress=progress)
    return pl.read_parquet(result.trials)


def values(trials):
    return {row[:3]: row[3] for row in trials.select("model", "seed", "condition", "value").rows()}


def count_work(monkeypatch):
    """Counts the calls of `train`, `unlearn`, `estimate_statistics` and `compute_scores` from now on."""
    calls = Counter()

    def count(module, name):
        function = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *args, **kwargs: calls.update([name]) or function(*args, **kwargs))

    count(weights, "train")
    count(weights, "unlearn")
    count(evaluation, "estimate_statistics")
    count(score, "compute_scores")
    return calls


def staged(folder, seeds=4):
    """A plan with looks: one hypothesis that is decided at once, and one that never is."""
    return write_plan(
        folder,
        data=digits_file(folder),
        seeds=seeds,
        models={"early": MODEL, "late": MODEL | {"replica": 1}},
        conditions={"global": {}, "twin": {}, "sham": {"swap": "sham"}},
        controls={"runs": {"model": ["early", "late"], "measure": "nll", "predict": "global < 50"}},
        hypotheses={
            "clear": claim("global < 500", model="early", measure="nll"),
            "open": claim("global != twin", model="late", measure="accuracy"),
        },
        show={"both": {"model": ["early", "late"], "measure": "accuracy", "terms": ["sham"]}},
        analysis={"looks": [2, 3], "alpha": 0.02, "skew": 0},
    )


def seeds_run(result):
    trials = pl.read_parquet(result.trials).group_by("model", "condition", "measure").len()
    return {(row[0], row[3]) for row in trials.rows()}
