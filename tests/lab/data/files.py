"""Tiny data sets, written by the formats' published layouts, and reading them back."""

import gzip
import io
import struct
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import scipy.io
from numpy.testing import assert_equal

from hypotest.lab.data.loading import load_dataset
from hypotest.lab.functions import UserCodeLoader
from hypotest.spec.data import DataOptions
from tests.lab.toys import CPU, encoded


def read(path=None, device=CPU, on_status=lambda text: None, **options):
    return load_dataset(DataOptions(path=path and str(path), **options), Path, UserCodeLoader(Path), device, on_status)


def get_split_arrays(data):
    """Return the images and labels of both splits, as the data set stores them."""
    return [(np.asarray(split.stored_inputs), split.labels.numpy()) for split in data.splits.values()]


def assert_holds(data, expected):
    assert_equal(get_split_arrays(data), [tuple(split) for split in expected])


def make_random_splits(shape, counts=(10, 4), classes=3):
    """A training and a test split of 8-bit noise, in which every class occurs."""
    rng = np.random.default_rng(0)
    return [(rng.integers(0, 256, (n, *shape), np.uint8), rng.permutation(np.arange(n) % classes)) for n in counts]


def write(folder, files):
    """Write the files, given as a dict from name to content. A content of None creates an empty folder."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).mkdir() if content is None else (folder / name).write_bytes(content)
    return folder


def under(folder, files):
    return {f"{folder}/{name}": content for name, content in files.items()}


def without(files, part):
    return {name: content for name, content in files.items() if part not in name}


def tarred(files, mode="w:gz"):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode=mode) as archive:
        for name, content in files.items():
            (member := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def png(image):
    return encoded(image.transpose(1, 2, 0))


def idx(array, code=0x08, dtype="u1"):
    """LeCun's page: two zeros, the type, the number of axes, and big-endian lengths and values."""
    return struct.pack(f">HBB{array.ndim}I", 0, code, array.ndim, *array.shape) + array.astype(dtype).tobytes()


GREY = make_random_splits((1, 5, 7))
MNIST = {
    f"{split}-{kind}-ubyte.gz": gzip.compress(idx(array))
    for split, (images, labels) in zip(("train", "t10k"), GREY, strict=True)
    for kind, array in (("images-idx3", images[:, 0]), ("labels-idx1", labels))
}

COLOUR = make_random_splits((3, 32, 32))


def records(images, *labels):
    """Krizhevsky's page: the label bytes, then 1,024 red, green and blue values, row by row."""
    return np.column_stack([*labels, images.reshape(len(images), -1)]).astype(np.uint8).tobytes()


def cifar10(batch, suffix=""):
    (images, labels), test = COLOUR
    train = {f"data_batch_{n + 1}{suffix}": batch(images[2 * n :][:2], labels[2 * n :][:2]) for n in range(5)}
    return train | {f"test_batch{suffix}": batch(*test), "readme.html": b"<html>"}


def mat(images, labels, **options):
    arrays = {"X": images.transpose(2, 3, 1, 0), "y": np.where(labels == 0, 10.0, labels)[:, None]}
    scipy.io.savemat(buffer := io.BytesIO(), {"about": "text", **arrays}, **options)
    return buffer.getvalue()


SVHN = {"train_32x32.mat": mat(*COLOUR[0], do_compression=True), "test_32x32.mat": mat(*COLOUR[1])}

SORTED = [
    (images[np.argsort(labels, kind="stable")], np.sort(labels)) for images, labels in make_random_splits((3, 4, 6))
]
WNIDS = ("n01443537", "n02124075", "n09193705")
ANNOTATIONS = "".join(f"val_{n}.JPEG\t{WNIDS[y]}\t0\t32\t44\t62\n" for n, y in enumerate(SORTED[1][1][::-1]))
TINY = {
    **{f"train/{WNIDS[y]}/images/{WNIDS[y]}_{n}.JPEG": png(x) for n, (x, y) in enumerate(zip(*SORTED[0], strict=True))},
    **{f"train/{wnid}/{wnid}_boxes.txt": b"" for wnid in WNIDS},
    **{f"val/images/val_{n}.JPEG": png(x) for n, x in enumerate(SORTED[1][0][::-1])},
    "val/val_annotations.txt": ANNOTATIONS.encode(),
    "test/images/test_0.JPEG": png(SORTED[0][0][0]),
    "wnids.txt": "\n".join(WNIDS[::-1]).encode(),
}
TINY_ARRAYS = [SORTED[0], (SORTED[1][0][::-1], SORTED[1][1][::-1])]


def class_folders(split, names=("ant", "bee", "cow")):
    return {f"{names[y]}/{n}.png": png(x) for n, (x, y) in enumerate(zip(*SORTED[split], strict=True))}


FOLDERS = under("train", class_folders(0)) | under("test", class_folders(1))
