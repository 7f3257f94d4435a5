"""Data that is too large for memory, or for the device, gives just what small data gives."""

import errno
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from hypotest.lab.data import dataset as data_module
from hypotest.lab.data import decoding, storage
from hypotest.spec.errors import RunError
from tests.checks import raises
from tests.lab.data.files import FOLDERS, SORTED, assert_holds, png, read, tarred, write
from tests.lab.strict import OneDevice, lazy_device
from tests.lab.toys import table_of, write_tables

(X, Y), (TEST_X, TEST_Y) = SORTED


def npz(folder, **arrays):
    np.savez_compressed(folder / "a.npz", **arrays)
    return {"path": folder}


def function(folder):
    code = "from tests.lab.data.files import SORTED\ndef load(): return [list(zip(*split)) for split in SORTED]"
    return {"function": f"{write(folder, {'mine.py': code.encode()})}/mine.py:load"}


SOURCES = {
    "folder": lambda folder: {"path": write(folder, FOLDERS)},
    "tar": lambda folder: {"path": write(folder, {"a.tgz": tarred(FOLDERS)})},
    "parquet": lambda folder: {"path": write_tables(folder, {"all.parquet": table_of(X, Y)})},
    "npz": lambda folder: npz(folder, x_train=X, y_train=Y, x_test=TEST_X, y_test=TEST_Y),
    "npz, converted and divided": lambda folder: npz(folder, x=X.transpose(0, 2, 3, 1) * 9.5, y=Y),
    "function": function,
}


@pytest.mark.parametrize("source", SOURCES)
def test_mapped_data_equals_data_in_memory(tmp_path, monkeypatch, source):
    options = SOURCES[source](tmp_path)
    small = read(**options)
    moments = small.resolve_normalization(None)
    monkeypatch.setattr(storage, "MAX_IN_MEMORY_BYTES", 300)
    monkeypatch.setattr(data_module, "CHUNK_BYTES", 200)
    large = read(**options)
    assert torch.is_tensor(small.train.stored_inputs) and not large.train.stored_inputs.flags.writeable
    assert (large.digest, large.notes, large.shape) == (small.digest, small.notes, small.shape)
    np.testing.assert_allclose(
        [*vars(large.resolve_normalization(None)).values()], [moments.mean, moments.std], rtol=1e-12
    )
    for index in (torch.tensor([5, 0, 5, 2]), torch.tensor([3]), torch.arange(0), slice(1, 4)):
        assert torch.equal(large.train.inputs(index), small.train.inputs(index))


@pytest.mark.parametrize("room", [0, 10**6])
def test_data_stays_on_the_host_unless_the_device_has_room(tmp_path, little_memory, monkeypatch, room):
    monkeypatch.setattr(data_module, "get_split_memory_budget", lambda device: room)
    device = lazy_device()
    with OneDevice():
        data = read(write(tmp_path, FOLDERS), device)
        pixels = data.train.inputs(torch.tensor([7, 1]).to(device))
    assert (
        torch.is_tensor(data.train.stored_inputs) == bool(room) and pixels.device == data.train.labels.device == device
    )
    np.testing.assert_allclose(pixels.cpu(), X[[7, 1]] / 255, rtol=1e-6)


def decodes(path, **options):
    messages = []
    data = read(path, on_status=messages.append, **options)
    return data, "Decoding images: 14 of 14" in messages


def test_images_are_decoded_once_until_a_file_or_an_option_changes(tmp_path, little_memory, cache):
    write(tmp_path, FOLDERS)
    assert [decodes(tmp_path)[1] for _ in range(2)] == [True, False]
    assert_holds(read(tmp_path), SORTED)
    for options in ({}, {"resize": 5}, {"resize": 5, "interpolation": "nearest"}):
        assert decodes(tmp_path, size=(4,), **options)[1]
    write(tmp_path, {"train/ant/0.png": png(X[1])})
    assert np.array_equal(read(tmp_path).train.stored_inputs[0], X[1])
    for file in cache.rglob("*.bin"):
        os.truncate(file, 9)
    assert decodes(tmp_path)[1]


def test_small_data_leaves_nothing_in_the_cache(tmp_path, cache):
    read(write(tmp_path, FOLDERS))
    assert not list(cache.iterdir())


def test_two_runs_that_meet(cache):
    meeting = threading.Barrier(2)

    def runs():
        yield X[:5]
        meeting.wait(30)
        yield X[5:]

    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda _: storage.load_or_cache_array("key", runs(), X.shape, X.dtype), range(2)))
    np.testing.assert_equal(results, [X, X])
    assert [file.name for file in cache.glob("*/*")] == ["key.bin"]


def test_a_failure_leaves_no_file_and_old_remains_are_cleared(tmp_path, little_memory, cache):
    write(cache, {"decoded/.killed.tmp": b"", "decoded/.busy.tmp": b""})
    os.utime(cache / "decoded/.killed.tmp", (0, 0))
    with raises("image_unreadable", "truncated"):
        read(write(tmp_path, FOLDERS | {"test/cow/9.png": png(X[0])[:70]}))
    assert [file.name for file in cache.glob("*/*")] == [".busy.tmp"]


@pytest.mark.parametrize("when", ["at the start", "on the way"])
def test_a_full_disk(tmp_path, little_memory, cache, monkeypatch, when):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    usage = shutil.disk_usage(cache)._replace(free=9)
    monkeypatch.setattr(*((os, "fsync", full) if when == "on the way" else (shutil, "disk_usage", lambda _: usage)))
    with raises("write_failed", "HYPOTEST_CACHE", kind=RunError):
        read(write(tmp_path, FOLDERS))
    assert not list(cache.glob("*/*"))


def test_data_that_fits_in_memory_does_without_the_cache(tmp_path, little_memory, cache):
    write(cache, {"decoded": b"a file where the folder should be"})
    assert read(write(tmp_path, FOLDERS), size=(2,)).shape == (3, 2, 2)


def test_a_cached_file_with_one_wrong_bit_is_decoded_again(tmp_path, little_memory, cache):
    write(tmp_path, FOLDERS)
    read(tmp_path)
    for file in cache.rglob("*.bin"):
        file.write_bytes(bytes([file.read_bytes()[0] ^ 1]) + file.read_bytes()[1:])
    assert_holds(read(tmp_path), SORTED)


def test_many_small_images_are_opened_only_in_the_first_run(tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "MIN_IMAGES_TO_CACHE", 2)
    first, opened = read(folder := write(tmp_path, FOLDERS)), decoding.open_image
    monkeypatch.setattr(decoding, "open_image", None)
    again = read(folder)
    assert (again.digest, again.notes) == (first.digest, first.notes)
    monkeypatch.setattr(decoding, "open_image", opened)
    one, other = sorted(folder.rglob("*.png"))[:2]
    one.write_bytes(other.read_bytes())
    assert read(folder).digest != first.digest
