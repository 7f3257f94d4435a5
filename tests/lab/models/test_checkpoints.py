import argparse
import collections
import enum
import gzip
import os
import pickle
import re
import sys
import types
import warnings
import zipfile
from pathlib import PurePosixPath

import numpy as np
import pytest
import torch
from safetensors.torch import save_file, save_model
from torch import nn
from torch.testing import assert_close

from hypotest.lab.models.weights.checkpoints import read_checkpoint
from hypotest.lab.models.weights.state_dict import load_weights
from tests.checks import raises
from tests.lab.toys import FrozenNorm, toy_module

WEIGHTS = dict(toy_module().state_dict())


def prefixed(prefix):
    return {prefix + name: tensor for name, tensor in WEIGHTS.items()}


def load(path, module):
    """Load the checkpoint into the module, and return the warnings about it."""
    for tensor in module.state_dict().values():
        tensor.zero_()
    weights = read_checkpoint(path)
    return weights.warnings + load_weights(module, weights, path)


def loaded(path):
    module = toy_module()
    assert load(path, module) == ()
    return module.state_dict()


def averaged(prefix=""):
    return {name: tensor + 1 for name, tensor in prefixed(prefix).items()}


CONTENTS = {
    "bare": WEIGHTS,
    "DataParallel": {"state_dict": prefixed("module."), "best_prec1": 91.7},
    "compiled and distributed": {"model": prefixed("_orig_mod.module."), "args": argparse.Namespace(lr=0.1)},
    "Lightning": {"state_dict": prefixed("model."), "epoch": 3, "optimizer_states": [{"state": {}}]},
    "NumPy scalars": {"net": WEIGHTS, "acc": np.float64(0.9), "epoch": np.int64(3)},
    "nested": {"model": {"model_state_dict": WEIGHTS}, "loss": torch.tensor(0.1)},
    "no batch counters": {name: tensor for name, tensor in WEIGHTS.items() if "num_batches" not in name},
    "in the middle": {name.replace(".", "._orig_mod.module.", 1): tensor for name, tensor in WEIGHTS.items()},
    "in one part": {name.replace("5.", "5.module."): tensor for name, tensor in WEIGHTS.items()},
    "an attribute of another name": {"state_dict": prefixed("backbone._orig_mod.")},
    "a loss beside": {
        "state_dict": prefixed("model.") | {"criterion.weight": torch.ones(6), "val_acc.tp": torch.ones(1)}
    },
    "a loss among": WEIGHTS | {"loss_fn.weight": torch.ones(6)},
    "under two names": prefixed("model.") | prefixed("net."),
    "averaged model": prefixed("module.") | {"n_averaged": torch.tensor(4)},
    "a key of another name": {"params": WEIGHTS, "rng": torch.get_rng_state(), "history": {"loss": torch.ones(9)}},
    "an optimiser": {"net_g": WEIGHTS, "optimizer": {"state": {0: {"momentum_buffer": WEIGHTS["4.weight"]}}}},
    "an epoch among": WEIGHTS | {"epoch": 3},
    "NumPy arrays": {"model": WEIGHTS, "confusion": np.eye(3), "rng": np.random.default_rng(0), "ema": None},
    "whole module": toy_module(),
    "whole module, wrapped": {"model": nn.DataParallel(toy_module()), "epoch": 3},
    "parameters": {"model": toy_module().state_dict(keep_vars=True), "folder": PurePosixPath("runs")},
    "float64": {name: tensor.double() for name, tensor in WEIGHTS.items()},
}


@pytest.mark.parametrize("content", CONTENTS)
def test_checkpoints_as_people_save_them(tmp_path, content):
    torch.save(CONTENTS[content], tmp_path / "net.pt")
    assert_close(loaded(tmp_path / "net.pt"), WEIGHTS, rtol=0, atol=0)


def test_safetensors(tmp_path):
    save_file(prefixed("module."), tmp_path / "net.safetensors")
    assert_close(loaded(tmp_path / "net.safetensors"), WEIGHTS, rtol=0, atol=0)


@pytest.mark.parametrize("zipped", [True, False])
def test_tensors_saved_on_a_gpu_in_either_file_format(tmp_path, monkeypatch, zipped):
    monkeypatch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:7")
    torch.save(WEIGHTS, tmp_path / "net.th", _use_new_zipfile_serialization=zipped)
    assert b"cuda:7" in (tmp_path / "net.th").read_bytes()
    assert_close(loaded(tmp_path / "net.th"), WEIGHTS, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("content", "code", "facts"),
    [
        ({k: v for k, v in WEIGHTS.items() if k != "5.running_var"}, "checkpoint_mismatch", ["lacks 5.running_var"]),
        (WEIGHTS | {"extra.bias": torch.ones(1)}, "checkpoint_mismatch", ["no extra.bias"]),
        (WEIGHTS | {"1.bias": torch.ones(1)}, "checkpoint_mismatch", ["1.bias", "(1,)", "(4,)"]),
        ({f"layer{k}": v for k, v in WEIGHTS.items()}, "checkpoint_mismatch", ["lacks 0.weight", "no layer0.weight"]),
        ({"epoch": 3}, "checkpoint_without_weights", []),
        ({}, "checkpoint_without_weights", []),
        (torch.ones(3), "checkpoint_without_weights", []),
        (WEIGHTS | {"0.weight": WEIGHTS["0.weight"].char()}, "checkpoint_mismatch", ["0.weight", "torch.int8"]),
        (
            prefixed("model.") | {"model.12.bias": torch.ones(1), "loss.w": torch.ones(1)},
            "checkpoint_mismatch",
            ["no model.12.bias"],
        ),
        (
            prefixed("model.") | {"head.weight": torch.eye(6)},
            "checkpoint_has_other_layers",
            ["head.weight", "net.pt#model"],
        ),
        (prefixed("model.") | averaged("ema.module."), "checkpoint_ambiguous", ["2 times", "net.pt#"]),
        (WEIGHTS | averaged("ema."), "checkpoint_ambiguous", ["2 times", "no prefix", "net.pt#ema"]),
        (
            {"student": WEIGHTS, "teacher": averaged()},
            "checkpoint_ambiguous",
            ["2 sets", "student, teacher", "net.pt#student"],
        ),
    ],
    ids=lambda value: value[:25] if isinstance(value, str) else "",
)
def test_weights_that_do_not_fit_are_refused(tmp_path, content, code, facts):
    torch.save(content, tmp_path / "net.pt")
    with raises(code, "net.pt", *facts) as caught:
        loaded(tmp_path / "net.pt")
    assert caught.value.remedy


@pytest.mark.parametrize("name", ["net.pt", "net.safetensors"])
@pytest.mark.parametrize("kept", [0, 0.5])
def test_an_incomplete_download(tmp_path, name, kept):
    (torch.save if name == "net.pt" else save_file)(WEIGHTS, path := tmp_path / name)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with raises("checkpoint_damaged", name) as caught:
        read_checkpoint(path)
    assert caught.value.remedy


@pytest.mark.parametrize(
    ("name", "code", "facts"), [("net.pt", "file_not_found", ["net.pt"]), (".", "checkpoint_is_folder", [])]
)
def test_a_path_that_is_no_file(tmp_path, name, code, facts):
    with raises(code, *facts) as caught:
        read_checkpoint(tmp_path / name)
    assert caught.value.remedy


@pytest.mark.parametrize("zipped", [True, False])
def test_no_code_in_a_checkpoint_is_run(tmp_path, monkeypatch, zipped):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")  # as many people set it for older scripts
    path = tmp_path / "net.pt"
    torch.save({"state_dict": WEIGHTS, "note": MakesAFolder()}, path, _use_new_zipfile_serialization=zipped)
    with raises("checkpoint_runs_code"):
        read_checkpoint(path)
    assert not (tmp_path / "made").exists()


@pytest.fixture
def foreign(monkeypatch):
    """Objects as Lightning and OmegaConf leave them, of classes whose every use is noted."""
    uses = []

    class AttributeDict(dict):
        def __init__(self, **entries):
            uses.append("init")
            super().__init__(entries)

    class Config:
        def __setstate__(self, state):
            uses.append("setstate")

    class Steps(list):
        pass

    class Call:
        def __reduce__(self):
            return note, ("call",)

    def note(text):
        uses.append(text)

    stage = enum.Enum("Stage", "FIT")
    monkeypatch.setitem(sys.modules, "foreign", package := types.ModuleType("foreign"))
    for thing in (AttributeDict, Config, Steps, note, stage):
        thing.__module__, thing.__qualname__ = "foreign", thing.__name__
        setattr(package, thing.__name__, thing)
    config = Config()
    config.parent, config.types = config, collections.defaultdict(list, a=[{1, 2}, frozenset("a"), b"\xff", int])
    objects = AttributeDict(config=config, steps=Steps([1, 2]), stage=stage.FIT, call=Call(), path=PurePosixPath("a"))
    uses.clear()
    yield objects
    assert uses == []


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("protocol", [2, 4])
def test_a_lightning_file_is_read_without_using_its_classes(tmp_path, foreign, zipped, protocol):
    best = {"best_model_score": torch.tensor(0.5), "best_k_models": {"runs/epoch=3.ckpt": torch.tensor(0.5)}}
    content = {"state_dict": prefixed("model."), "hyper_parameters": foreign, "callbacks": {"ModelCheckpoint": best}}
    torch.save(content, tmp_path / "net.ckpt", pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
    assert_close(loaded(tmp_path / "net.ckpt"), WEIGHTS, rtol=0, atol=0)


@pytest.mark.parametrize("zipped", [True, False])
def test_every_kind_of_tensor_beside_foreign_objects(tmp_path, foreign, zipped):
    whole = torch.arange(24.0).view(2, 3, 4)
    tensors = {"a.view": whole[1, :, 1:].T, "a.whole": whole, "a.scalar": whole[1, 1, 1], "a.empty": torch.ones(0, 2)}
    tensors |= {"a.last": whole[None].contiguous(memory_format=torch.channels_last), "a.tagged": whole.clone()}
    tensors["a.tagged"].note = "a tensor with an attribute is saved differently"
    kinds = torch.half, torch.bfloat16, torch.double, torch.int64, torch.int32, torch.uint8, torch.bool
    tensors |= {str(kind): whole.to(kind) for kind in (*kinds, *[torch.uint16] * zipped)}
    torch.save({"model": tensors, "args": foreign}, tmp_path / "net.pt", _use_new_zipfile_serialization=zipped)
    assert_close(read_checkpoint(tmp_path / "net.pt"), tensors, rtol=0, atol=0)


@pytest.mark.parametrize("protocol", [2, 5])
def test_a_plain_pickle(tmp_path, protocol):
    (tmp_path / "net.pkl").write_bytes(pickle.dumps({"model": WEIGHTS}, protocol))
    assert_close(loaded(tmp_path / "net.pkl"), WEIGHTS, rtol=0, atol=0)


@pytest.mark.parametrize("zipped", [True, False])
def test_a_damaged_file_with_foreign_objects(tmp_path, foreign, zipped):
    torch.save({"model": WEIGHTS, "args": foreign}, path := tmp_path / "net.pt", _use_new_zipfile_serialization=zipped)
    path.write_bytes(path.read_bytes()[:-30])
    with raises("checkpoint_damaged"):
        read_checkpoint(path)


def test_the_content_decides_and_not_the_name(tmp_path):
    save_file(WEIGHTS, tmp_path / "net.bin")
    with (tmp_path / "net.safetensors").open("wb") as file:
        torch.save(WEIGHTS, file)
    torch.save(WEIGHTS, tmp_path / "run #2")
    for path in tmp_path.iterdir():
        assert_close(loaded(path), WEIGHTS, rtol=0, atol=0)


def archive(path):
    with zipfile.ZipFile(path, "w") as file:
        file.writestr("best.pt", b"")


def script(path):
    with warnings.catch_warnings(action="ignore"):  # deprecated
        torch.jit.script(nn.Linear(2, 2)).save(path)


@pytest.mark.parametrize(
    ("write", "code", "facts"),
    [
        (
            lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"),
            "checkpoint_is_lfs_pointer",
            ["lfs pull"],
        ),
        (lambda path: path.write_text("\n<!DOCTYPE html>"), "checkpoint_is_web_page", []),
        (lambda path: path.write_bytes(gzip.compress(b"weights")), "checkpoint_is_compressed", []),
        (archive, "checkpoint_is_other_archive", ["best.pt"]),
        (script, "checkpoint_is_torchscript", ["torch.jit.load"]),
    ],
)
def test_files_that_are_something_else(tmp_path, write, code, facts):
    write(tmp_path / "net.pt")
    with raises(code, "net.pt", *facts) as caught:
        read_checkpoint(tmp_path / "net.pt")
    assert caught.value.remedy


@pytest.mark.parametrize(
    ("content", "part"),
    [
        ({"state_dict": averaged(), "state_dict_ema": prefixed("module.")}, "state_dict_ema"),
        ({"model": averaged(), "ema": {"module": WEIGHTS, "updates": 9}}, "ema"),
        ({"model": WEIGHTS, "model_ema": averaged()}, "model"),
        ({"state_dict": averaged("model.") | prefixed("ema.module.")}, "ema.module"),
        ({"state_dict": averaged("model.") | prefixed("ema.module.")}, "state_dict.ema"),
        ({"state_dict": averaged("module.student.") | prefixed("module.teacher.")}, "teacher"),
        (prefixed("model.") | {"head.weight": torch.eye(6)}, "model"),
    ],
)
def test_a_part_is_named_after_the_file(tmp_path, content, part):
    torch.save(content, tmp_path / "net.pt")
    assert_close(loaded(tmp_path / f"net.pt#{part}"), WEIGHTS, rtol=0, atol=0)
    with raises("unknown_checkpoint_part", "net.pt", '"other"') as caught:
        read_checkpoint(tmp_path / "net.pt#other")
    assert caught.value.remedy


@pytest.mark.parametrize(
    ("content", "expected_text"),
    [
        (
            {"model": WEIGHTS, "model_ema": averaged()},
            "not those under model_ema. To choose explicitly, give the checkpoint as net.pt#model or",
        ),
        ({"model": WEIGHTS, "ema": {"shadow_params": list(averaged().values())}}, "not those under ema. To use the"),
        (prefixed("model.") | {"temperature": torch.ones(1)}, "not part of the network: temperature."),
        (WEIGHTS | {"metric_fc.weight": torch.eye(6)}, "not part of the network: metric_fc.weight."),
    ],
)
def test_what_is_passed_over_is_named(tmp_path, content, expected_text):
    torch.save(content, tmp_path / "net.pt")
    (warning,) = load(tmp_path / "net.pt", module := toy_module())
    assert expected_text in warning
    assert_close(module.state_dict(), WEIGHTS, rtol=0, atol=0)


def holding(**layers):
    return nn.ModuleDict(layers)


@pytest.mark.parametrize("prefix", ["", "module.", "model.", "model._orig_mod."])
@pytest.mark.parametrize(
    "make",
    [
        lambda: holding(model=nn.Linear(2, 2)),
        lambda: holding(model=nn.Linear(2, 2), head=nn.Linear(2, 2)),
        lambda: holding(model=holding(fc=nn.Linear(2, 2)), fc=nn.Linear(2, 2)),
        lambda: holding(model=holding(model=holding(fc=nn.Linear(2, 2)), fc=nn.Linear(2, 2))),
        lambda: holding(module=holding(fc=nn.Linear(2, 2)), fc=nn.Linear(2, 2)),
    ],
)
def test_a_network_whose_own_layers_are_named_like_wrappers(tmp_path, make, prefix):
    saved = make().state_dict()
    torch.save({prefix + name: tensor for name, tensor in saved.items()}, tmp_path / "net.pt")
    module = make()
    assert load(tmp_path / "net.pt", module) == ()
    assert_close(module.state_dict(), saved, rtol=0, atol=0)


def tied():
    module = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    module[1].weight = module[0].weight
    return module


def test_tied_weights(tmp_path):
    save_model(saved := tied(), str(path := tmp_path / "net.safetensors"))
    assert len(read_checkpoint(path)) == 3
    load(path, module := tied())
    assert_close(module.state_dict(), saved.state_dict(), rtol=0, atol=0)
    untied = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    with raises("checkpoint_mismatch", re.compile(r"lacks ..weight")):
        load(path, untied)
    with raises("checkpoint_mismatch", "one tensor", "0.weight", "1.weight"):
        load_weights(tied(), nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)).state_dict(), "net.pt")


def test_frozen_layers_need_no_batch_counters(tmp_path):
    torch.save(WEIGHTS, tmp_path / "net.pt")
    load(tmp_path / "net.pt", module := toy_module(FrozenNorm))
    assert_close(module[5].running_var, WEIGHTS["5.running_var"], rtol=0, atol=0)
