import dataclasses
import os
import time

import pytest
import torch
from safetensors.torch import save_file
from torch.testing import assert_close

from hypotest.lab.hashing import hash_tensors
from hypotest.runner.store import compute_store_key
from hypotest.sources.networks.collector.artifacts import TensorStore
from hypotest.spec.conditions import UnchangedCondition
from hypotest.spec.conditions.swap import Swap
from hypotest.spec.errors import RunError
from hypotest.spec.models import TrainOptions

TENSORS = {"scores": torch.tensor([0.0, 1.0, torch.nan]), "count": torch.tensor(3), "view": torch.eye(2, 3).T}


def assert_holds(artifact, version):
    assert_close(artifact.tensors, TENSORS, rtol=0, atol=0, equal_nan=True)
    assert artifact.version == version


def test_what_is_put_comes_back(tmp_path):
    assert TensorStore(tmp_path).get("kind/key") is None
    TensorStore(tmp_path).put("kind/key", TENSORS, "first")
    assert_holds(TensorStore(tmp_path).get("kind/key"), "first")


def test_the_first_writer_wins(tmp_path):
    TensorStore(tmp_path).put("kind/key", TENSORS, "first")
    assert_holds(TensorStore(tmp_path).put("kind/key", {"scores": torch.ones(3)}, "second"), "first")


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[:-1],
        lambda content: content[:-1] + bytes([content[-1] ^ 1]),
        lambda content: content.replace(b'"F32"', b'"I32"'),
        lambda content: content.replace(b'"digest"', b'"dizest"'),
        lambda content: content.replace(b'"first"', b'"firsu"'),
    ],
    ids=["empty", "cut short", "one bit", "type", "metadata", "version"],
)
def test_a_damaged_file_counts_as_none_and_is_replaced(tmp_path, damage):
    store = TensorStore(tmp_path)
    store.put("kind/key", TENSORS, "first")
    (file,) = (tmp_path / "kind").iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert store.get("kind/key") is None
    assert_holds(store.put("kind/key", TENSORS, "second"), "second")
    assert_holds(store.get("kind/key"), "second")


@pytest.mark.parametrize(
    ("error", "raised"), [(OSError(28, "Disk full"), RunError), (KeyboardInterrupt, KeyboardInterrupt)]
)
def test_a_file_appears_whole_or_not_at_all(tmp_path, monkeypatch, error, raised):
    def fail(descriptor):
        assert not list(tmp_path.glob("kind/*.safetensors"))  # what a kill at this moment would leave
        raise error

    TensorStore(tmp_path).put("other/key", TENSORS, "first")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(raised):
        TensorStore(tmp_path).put("kind/key", TENSORS, "first")
    assert list((tmp_path / "kind").iterdir()) == []


def test_a_file_without_a_device_or_a_seal_is_read(tmp_path):
    (tmp_path / "kind").mkdir()
    tensors = {name: tensor.contiguous() for name, tensor in TENSORS.items()}
    save_file(tensors, tmp_path / "kind/key.safetensors", {"digest": hash_tensors(tensors), "version": "first"})
    assert_holds(TensorStore(tmp_path).get("kind/key"), "first")


def test_only_temporary_files_that_no_one_writes_any_more_are_removed(tmp_path):
    TensorStore(tmp_path).put("kind/key", TENSORS, "first")
    for name in (".old.tmp", ".new.tmp"):
        (tmp_path / "kind" / name).touch()
    for name in (".old.tmp", "key.safetensors"):
        os.utime(tmp_path / "kind" / name, (time.time() - 7200,) * 2)
    TensorStore(tmp_path).remove_partial_files()
    assert sorted(file.name for file in (tmp_path / "kind").iterdir()) == [".new.tmp", "key.safetensors"]


def test_every_option_has_a_say_in_the_key():
    swaps = {"swap": "sham", "only": "mean", "layers": ("bn1",), "blend": 0.5, "estimator": "ema", "batch": 64}
    training = {"epochs": 2, "batch": 64, "lr": 0.2, "momentum": 0, "weight_decay": 0, "schedule": "constant"}
    training |= {"precision": "mixed"}
    recipes = [UnchangedCondition()]
    for base, changes in ((Swap(swap="same_class"), swaps), (TrainOptions(epochs=1), training)):
        recipes += [base, *(dataclasses.replace(base, **{name: value}) for name, value in changes.items())]
    assert len({compute_store_key("kind", recipe) for recipe in recipes}) == len(recipes)


def test_an_option_added_later_keeps_the_old_keys():
    later = dataclasses.make_dataclass("Later", [("augment", bool, False)], bases=(TrainOptions,), frozen=True)
    assert compute_store_key("weights", later(epochs=1)) == compute_store_key("weights", TrainOptions(epochs=1))
    assert compute_store_key("weights", later(epochs=1, augment=True)) != compute_store_key(
        "weights", TrainOptions(epochs=1)
    )
