"""CIFAR, IDX, SVHN and Tiny-ImageNet, as they are published and as people keep them."""

import gzip
import os
import pickle
import struct

import numpy as np
import pytest

from tests.checks import find_note, raises
from tests.lab.data.files import (
    ANNOTATIONS,
    COLOUR,
    GREY,
    MNIST,
    SVHN,
    TINY,
    TINY_ARRAYS,
    assert_holds,
    cifar10,
    idx,
    read,
    records,
    tarred,
    under,
    without,
    write,
    zipped,
)


def python2(images, labels, key=b"labels"):
    """The opcodes that Python 2 wrote for a dictionary with a numpy array, whose strings are raw bytes."""

    def text(content):
        return b"T" + struct.pack("<I", len(content)) + content

    dtype = b"cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb"
    state = b"(K\x01K" + bytes([len(images)]) + b"M\x00\x0c\x86" + dtype + b"\x89" + text(images.tobytes()) + b"tb"
    array = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R" + state
    listed = b"](" + b"".join(b"K" + bytes([label]) for label in labels.tolist()) + b"e"
    return b"\x80\x02}(" + text(b"data") + array + text(key) + listed + b"u."


def python3(protocol, form=list):
    return lambda x, y: pickle.dumps({b"data": x.reshape(len(x), -1), b"labels": form(y)}, protocol)


PICKLES, BINARY = cifar10(python2), cifar10(records, ".bin")
UNPACKED = {name.removesuffix(".gz"): gzip.decompress(content) for name, content in MNIST.items()}
KEPT = {
    "cifar python": (PICKLES, COLOUR),
    "cifar binary": (under("cifar-10-batches-bin", BINARY), COLOUR),
    "cifar archive": ({"cifar-10-python.tar.gz": tarred(under("./cifar-10-batches-py", PICKLES))}, COLOUR),
    "cifar as Safari leaves it": ({"cifar-10-binary.tar": tarred(under("bin", BINARY), "w")}, COLOUR),
    "cifar as torchvision leaves it": (under("py", PICKLES) | {"cifar.tar.gz": tarred(PICKLES)}, COLOUR),
    "cifar saved again, protocol 2": (cifar10(python3(2)), COLOUR),
    "cifar saved again, protocol 5": (cifar10(python3(5, np.array)), COLOUR),
    "idx": (MNIST, GREY),
    "idx as torchvision leaves it": (under("MNIST/raw", MNIST | UNPACKED), GREY),
    "idx with dots": ({name.replace("-idx", ".idx"): content for name, content in UNPACKED.items()}, GREY),
    "idx unpacked by a browser": ({f"{name}.gz": content for name, content in UNPACKED.items()}, GREY),
    "idx in folders of their names": ({f"{name}/{name}": content for name, content in UNPACKED.items()}, GREY),
    "idx of emnist": ({f"emnist-digits-{name.replace('t10k', 'test')}": it for name, it in MNIST.items()}, GREY),
    "idx with wide labels": (UNPACKED | {"t10k-labels-idx1-ubyte": idx(GREY[1][1], 0x0C, ">i4")}, GREY),
    "idx zipped": ({"archive.zip": zipped(MNIST)}, GREY),
    "svhn": (SVHN | {"extra_32x32.mat": b""}, COLOUR),
    "tiny": (under("tiny-imagenet-200", TINY), TINY_ARRAYS),
    "tiny zipped": ({"tiny.zip": zipped(under("tiny-imagenet-200", TINY) | {"__MACOSX/val/x.JPEG": b""})}, TINY_ARRAYS),
    "tiny with val sorted": ({name.replace("val/images", "val/n0"): it for name, it in TINY.items()}, TINY_ARRAYS),
    "tiny from Windows": (
        TINY | {"val/val_annotations.txt": f"file class\n{ANNOTATIONS}\n".replace("\n", "\r\n").encode("utf-16")},
        TINY_ARRAYS,
    ),
}


@pytest.mark.parametrize("kept", KEPT)
def test_images_and_labels_come_back_in_order(tmp_path, kept):
    files, expected = KEPT[kept]
    assert_holds(read(write(tmp_path, files)), expected)
    if len(files) == 1:
        assert_holds(read(tmp_path / next(iter(files))), expected)


def test_the_python_2_sample_is_what_numpy_reads():
    np.testing.assert_equal(
        pickle.loads(python2(*COLOUR[1]).replace(b".core", b"._core"), encoding="bytes")[b"data"].ravel(),
        COLOUR[1][0].ravel(),
    )


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize(("label", "shift"), [(None, 90), ("coarse", 10), ("fine_labels", 90)])
def test_cifar100_has_two_sets_of_labels(tmp_path, binary, label, shift):
    def batch(x, y):
        arrays = {"data": x.reshape(len(x), -1), "coarse_labels": (y + 10).tolist(), "fine_labels": (y + 90).tolist()}
        return records(x, y + 10, y + 90) if binary else pickle.dumps(arrays)

    files = {name + ".bin" * binary: batch(*split) for name, split in zip(("train", "test"), COLOUR, strict=True)}
    assert_holds(read(write(tmp_path, files), label=label), [(x, y + shift) for x, y in COLOUR])


def test_a_pickle_runs_nothing(tmp_path):
    class Mischief:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with raises("invalid_cifar_batch", "test_batch", ".mkdir"):
        read(write(tmp_path, PICKLES | {"test_batch": pickle.dumps({"data": Mischief()})}))
    assert not (tmp_path / "made").exists()


def test_what_stands_in_is_noted(tmp_path):
    find_note(read(write(tmp_path / "tiny", TINY)).notes, "test_images_unlabelled", "validation")
    find_note(read(write(tmp_path / "svhn", SVHN)).notes, "svhn_label_remapped", "label 10", "digit 0")


def annotated(text):
    return TINY | {"val/val_annotations.txt": text.encode()}


OBJECTS = pickle.dumps({"data": np.array([None]), "labels": [0]})
# The files, and a pattern for the message: the place, the fault, and on the next line the remedy.
BROKEN = [
    (without(PICKLES, "batch_3"), "incomplete_dataset", ["CIFAR-10", "data_batch_3"]),
    (PICKLES | {"data_batch_2": PICKLES["data_batch_2"][:999]}, "invalid_cifar_batch", ["data_batch_2"]),
    (PICKLES | {"test_batch": OBJECTS}, "invalid_cifar_batch", ["test_batch", "|O8"]),
    (BINARY | {"test_batch.bin": bytes(5000)}, "file_truncated", ["test_batch.bin", "5,000"]),
    (BINARY | {"data_batch_4.bin": bytes(3073)}, "file_truncated", ["data_batch_4.bin", "fewer"]),
    (BINARY | {"test_batch.bin": b"\x0b" * 3073}, "label_out_of_range", ["test_batch.bin", "label 11"]),
    ({"c.tar.gz": tarred(BINARY)[:-9000]}, "file_unreadable", ["c.tar.gz"]),
    ({"c.tar.gz": tarred(BINARY)[:-8] + bytes(8)}, "file_unreadable", ["c.tar.gz", "CRC"]),
    ({"c.tar": tarred(BINARY, "w")[: 512 * 14]}, "file_unreadable", ["c.tar", "truncated"]),
    ({"c.zip": zipped(BINARY)[:-99]}, "file_unreadable", ["c.zip"]),
    ({"c.tar.gz": b"<!DOCTYPE html>"}, "empty_or_placeholder_file", ["c.tar.gz", "web page"]),
    (under("a", BINARY) | under("b", MNIST), "several_datasets", ["a, b"]),
    (without(MNIST, "t10k-labels"), "incomplete_dataset", ["t10k-images-idx3-ubyte.gz", "labels"]),
    (without(MNIST, "t10k"), "missing_split", ["test_share: 0.2"]),
    (MNIST | {"t10k-labels-idx1-ubyte.gz": idx(GREY[0][1])}, "label_count_mismatch", ["10 labels", "(4, 5, 7)"]),
    (MNIST | {"t10k-labels-idx1-ubyte": idx(GREY[1][1][::-1])}, "conflicting_data_files", ["t10k-labels-idx1-ubyte"]),
    (MNIST | {"t10k-labels-idx1-ubyte.gz": b"version https://git-lfs"}, "invalid_idx_file", ["ubyte.gz", "git lfs"]),
    (UNPACKED | {"t10k-images-idx3-ubyte": idx(GREY[1][0])[:-1]}, "file_truncated", ["139", "140"]),
    ({name: content[:-9] for name, content in MNIST.items()}, "file_unreadable", ["ubyte.gz"]),
    (SVHN | {"test_32x32.mat": SVHN["test_32x32.mat"][:-50]}, "invalid_matlab_file", ["test_32x32.mat"]),
    (annotated(ANNOTATIONS + "val_9.JPEG\tn0"), "annotated_image_missing", ["val_annotations.txt:5", "val_9.JPEG"]),
    (annotated("val_0.JPEG\tn5"), "class_not_in_training", ["val_annotations.txt:1", '"n5"']),
    (annotated(ANNOTATIONS.partition("\n")[2]), "image_without_label", ["val_annotations.txt", "val_0.JPEG"]),
    ({"notes.txt": b"", "test": b""}, "unknown_data_format", ["notes.txt, test", "function"]),
]


@pytest.mark.parametrize(("files", "code", "facts"), BROKEN, ids=range(len(BROKEN)))
def test_broken_files(tmp_path, files, code, facts):
    with raises(code, *facts) as caught:
        read(write(tmp_path, files))
    assert caught.value.remedy


@pytest.mark.parametrize(
    ("name", "code", "facts"),
    [
        ("missing", "file_not_found", ["missing"]),
        ("train-images-idx3-ubyte.gz", "incomplete_dataset", ["folder"]),
        ("table.csv", "unknown_data_format", ["table.csv", "function"]),
    ],
)
def test_a_path_that_is_no_data_set(tmp_path, name, code, facts):
    with raises(code, *facts) as caught:
        read(write(tmp_path, MNIST | {"table.csv": b"a,b"}) / name)
    assert caught.value.remedy
