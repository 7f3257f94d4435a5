"""Reading a vector from the files in which people save one."""

import os

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from hypotest.lab.direction_files import read_direction
from tests.checks import raises

VECTOR = torch.tensor([1.0, -2.5, 0.0, 4.0])  # These numbers are exact in every floating-point type.


class RunsCode:
    def __reduce__(self):
        return os.mkdir, ("made_by_the_file",)


def save(path, content):
    file = path.with_name(path.name.partition("#")[0])
    if isinstance(content, bytes):
        file.write_bytes(content)
    elif file.suffix == ".npy":
        np.save(file, content)
    elif file.suffix == ".npz":
        np.savez(file, **content)
    elif file.suffix == ".safetensors":
        save_file(content, file)
    else:
        torch.save(content, file)
    return path


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("v.npy", VECTOR.numpy()),
        ("v.npy", VECTOR.numpy().astype(np.float16)[None]),
        ("v.npy", VECTOR.numpy().astype(">f8")),
        ("v.npz", {"vector": VECTOR.numpy(), "layer": 3}),
        ("v.pt", VECTOR.bfloat16()[None, None]),
        ("v.pt", torch.nn.Parameter(VECTOR.double()[:, None, None])),
        ("v.pt", torch.stack([-VECTOR, VECTOR], 1)[:, 1]),
        ("v.pt", {"vector": VECTOR, "layer": 3, "scale": torch.tensor(2.0), "model": "gpt2"}),
        ("v.pt#layers.7", {"layers": {6: -VECTOR, 7: VECTOR}}),
        ("v.safetensors", {"vector": VECTOR.half()}),
        ("v.safetensors#b", {"a": -VECTOR, "b": VECTOR}),
    ],
)
def test_a_vector_is_read_however_it_was_saved(tmp_path, name, content):
    actual = read_direction(save(tmp_path / name, content))
    torch.testing.assert_close(actual, VECTOR, rtol=0, atol=0)
    assert not actual.requires_grad


@pytest.mark.parametrize(
    ("name", "content", "code"),
    [
        ("v.npy", np.zeros(4), "direction_is_zero"),
        ("v.npy", np.array([1, np.nan]), "direction_not_finite"),
        ("v.npy", np.array([1, 1e300]), "direction_not_finite"),
        ("v.npy", np.ones((2, 4)), "direction_not_a_vector"),
        ("v.npy", np.array(["a", "b"]), "direction_not_numbers"),
        ("v.npy", {"vector": RunsCode()}, "invalid_numpy_file"),
        ("v.npy", b"", "invalid_numpy_file"),
        ("v.pt", torch.ones(4, dtype=torch.complex64), "direction_not_numbers"),
        ("v.pt", {"vector": VECTOR, "extra": RunsCode()}, "checkpoint_runs_code"),
        ("v.pt", {"layer": 3}, "no_direction_in_file"),
        ("v.pt", {"a": VECTOR, "b": VECTOR}, "several_directions_in_file"),
        ("v.pt#c", {"a": VECTOR}, "unknown_direction_key"),
        ("v.txt", b"1 2 3", "checkpoint_damaged"),
    ],
)
def test_an_unusable_file_is_refused_and_runs_no_code(tmp_path, monkeypatch, name, content, code):
    monkeypatch.chdir(tmp_path)
    with raises(code, name.partition("#")[0]):
        read_direction(save(tmp_path / name, content))
    assert not (tmp_path / "made_by_the_file").exists()
