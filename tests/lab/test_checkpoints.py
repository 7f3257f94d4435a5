import argparse
import os

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch.testing import assert_close

from hypotest.lab.checkpoints import read_checkpoint
from hypotest.lab.fitting import load_weights
from hypotest.spec.errors import InputError
from tests.lab.toys import toy_module

WEIGHTS = dict(toy_module().state_dict())


def prefixed(prefix):
    return {prefix + name: tensor for name, tensor in WEIGHTS.items()}


def loaded(path):
    module = toy_module()
    for tensor in module.state_dict().values():
        tensor.zero_()
    load_weights(module, read_checkpoint(path), path)
    return module.state_dict()


CONTENTS = {
    "bare": WEIGHTS,
    "DataParallel": {"state_dict": prefixed("module."), "best_prec1": 91.7},
    "compiled and distributed": {"model": prefixed("_orig_mod.module."), "args": argparse.Namespace(lr=0.1)},
    "Lightning": {"state_dict": prefixed("model."), "epoch": 3, "optimizer_states": [{"state": {}}]},
    "NumPy scalars": {"net": WEIGHTS, "acc": np.float64(0.9), "epoch": np.int64(3)},
    "nested": {"model": {"model_state_dict": WEIGHTS}, "loss": torch.tensor(0.1)},
    "no batch counters": {name: tensor for name, tensor in WEIGHTS.items() if "num_batches" not in name},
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
    ("content", "message"),
    [
        ({k: v for k, v in WEIGHTS.items() if k != "5.running_var"}, "it lacks 5.running_var.\nCheck that"),
        (WEIGHTS | {"extra.bias": torch.ones(1)}, "the architecture has no extra.bias.\nCheck that"),
        (WEIGHTS | {"1.bias": torch.ones(1)}, r"1.bias \(\(1,\) in the file, \(4,\) wanted\).\nCheck that"),
        (prefixed("backbone."), "it lacks 0.weight.* has no backbone.0.weight.*\nCheck that"),
        ({"epoch": 3}, "holds no weights.*\nSave the weights alone"),
        ({}, "holds no weights.*\nSave the weights alone"),
        (torch.ones(3), "holds no weights.*\nSave the weights alone"),
        (toy_module(), "holds Python objects.*\nSave the weights alone"),
    ],
    ids=["missing", "extra", "shape", "unknown prefix", "no weights", "empty", "one tensor", "whole module"],
)
def test_weights_that_do_not_fit_are_refused(tmp_path, content, message):
    torch.save(content, tmp_path / "net.pt")
    with pytest.raises(InputError, match=f"net.pt .*{message}"):
        loaded(tmp_path / "net.pt")


@pytest.mark.parametrize("name", ["net.pt", "net.safetensors"])
@pytest.mark.parametrize("kept", [0, 0.5])
def test_an_incomplete_download(tmp_path, name, kept):
    (torch.save if name == "net.pt" else save_file)(WEIGHTS, path := tmp_path / name)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match=f"{name} cannot be read.*\nDownload it again"):
        read_checkpoint(path)


@pytest.mark.parametrize(("name", "problem"), [("net.pt", "net.pt does not exist"), (".", "is a folder")])
def test_a_path_that_is_no_file(tmp_path, name, problem):
    with pytest.raises(InputError, match=f"{problem}.*\nPaths start at the plan's folder"):
        read_checkpoint(tmp_path / name)


@pytest.mark.parametrize("zipped", [True, False])
def test_no_code_in_a_checkpoint_is_run(tmp_path, monkeypatch, zipped):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")  # as many people set it for older scripts
    path = tmp_path / "net.pt"
    torch.save({"state_dict": WEIGHTS, "note": MakesAFolder()}, path, _use_new_zipfile_serialization=zipped)
    with pytest.raises(InputError, match="holds Python objects, and loading those could run code"):
        read_checkpoint(path)
    assert not (tmp_path / "made").exists()
