"""Mistakes in the files that a plan names come out before anything is locked or trained."""

import re

import pytest
import torch

import hypotest
from tests.checks import raises, states
from tests.lab.toys import architecture, table_of, toy_arrays, write_tables
from tests.sources.networks.studies import count_work, run, values, write_plan


def save_network(path, seed, classes=6):
    torch.manual_seed(seed)
    torch.save(architecture("resnet8", classes=classes).state_dict(), path)


def loading(checkpoint, **options):
    return {
        "data": {"path": "toy", "normalize": "none"},
        "models": {"net": {"architecture": "resnet8", "checkpoint": checkpoint} | options},
    }


@pytest.fixture
def folder(tmp_path):
    for name, sizes in (("toy", {0: 5, 1: 5, 5: 5}), ("unseen", {0: 5, 3: 5})):
        tables = {"train.parquet": table_of(*toy_arrays(0)), "test.parquet": table_of(*toy_arrays(1, sizes))}
        write_tables(tmp_path / name, tables)
    for name, seed in (("net0", 0), ("net1", 1), ("copy0", 0), ("copy1", 0), ("lone0", 0)):
        save_network(tmp_path / f"{name}.pt", seed)
    save_network(tmp_path / "narrow.pt", 0, classes=5)
    return tmp_path


@pytest.mark.parametrize(
    ("entries", "key", "code", "facts"),
    [
        ({"data": {"path": "missing"}}, "data", "file_not_found", ["missing"]),
        ({"data": {"path": "toy", "label": "lable"}}, "label", "unknown_column", ['"lable"', '"label"']),
        ({"data": {"path": "unseen"}}, "data", "class_not_in_training", ["class 3"]),
        (
            {"data": {"path": "toy", "normalize": {"mean": [0, 0], "std": [1]}}},
            "normalize",
            "normalize_channel_mismatch",
            ["3 channels"],
        ),
        (loading("lone{seed}.pt"), "checkpoint", "file_not_found", ["lone1.pt"]),
        (loading("copy{seed}.pt"), "checkpoint", "identical_checkpoints", ["seeds 0 and 1"]),
        (
            loading("net0.pt", architecture="resnet20"),
            "checkpoint",
            "checkpoint_mismatch",
            ["net0.pt", "lacks layer1.1"],
        ),
        (loading("net0.pt", norm="group"), "checkpoint", "checkpoint_mismatch", ["net0.pt", "no bn1.running_mean"]),
        (loading("narrow.pt"), "checkpoint", "checkpoint_mismatch", ["narrow.pt", "linear.weight"]),
    ],
    ids=["path", "column", "class", "channels", "one seed", "copies", "depth", "norm", "too few outputs"],
)
def test_a_mistake_names_its_line_and_leaves_nothing_behind(folder, entries, key, code, facts):
    plan = write_plan(folder, **entries)
    with raises(code) as caught:
        hypotest.run(plan, folder / "out")
    assert caught.value.remedy and states(f"{caught.value.problem}\n{caught.value.remedy}", *facts)
    assert caught.value.file == str(plan)
    assert f'"{key}":' in plan.read_text().splitlines()[caught.value.line - 1]
    assert not plan.with_suffix(".lock").exists()
    assert not (folder / "out").exists()


def test_a_replaced_checkpoint_is_measured_anew(folder, monkeypatch):
    before = values(run(folder, **loading("net{seed}.pt")))
    save_network(folder / "net1.pt", 2)
    with raises("inputs_changed_since_run"):
        hypotest.report(folder / "study.yaml", folder)
    work = count_work(monkeypatch)
    after = values(run(folder, **loading("net{seed}.pt")))
    assert work == {"estimate_statistics": 2, "compute_scores": 4}
    assert all(after[trial] == value for trial, value in before.items() if trial[1] == 0)


def test_a_checkpoint_that_changes_during_the_run_stops_it(folder):
    def overwrite(progress):
        if "seed 0" in progress.task:
            save_network(folder / "net1.pt", 2)

    with raises("weights_changed_during_run", "net1.pt", kind=hypotest.RunError):
        run(folder, progress=overwrite, **loading("net{seed}.pt"))


def test_a_checkpoint_without_its_normalisation_is_refused_before_the_lock(folder):
    plan = write_plan(folder, **loading("net{seed}.pt", data={"path": "toy"}))
    for verb in (hypotest.check, hypotest.register, hypotest.run):
        with raises("unspecified_normalization", re.compile(r"study.yaml:\d+: "), '"normalize"', "normalize: none"):
            verb(plan)
    assert not plan.with_suffix(".lock").exists()
