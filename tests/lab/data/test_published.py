"""CIFAR, IDX, SVHN and Tiny-ImageNet, as they are published and as people keep them."""

import gzip
import os
import pickle
import struct

import numpy as np
import pytest

from hypotest.spec.errors import InputError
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
    noted,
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

    with pytest.raises(
        InputError, match=r"test_batch is not a batch of CIFAR: it asks for \w+.mkdir, which is not run"
    ):
        read(write(tmp_path, PICKLES | {"test_batch": pickle.dumps({"data": Mischief()})}))
    assert not (tmp_path / "made").exists()


def test_what_stands_in_is_noted(tmp_path):
    assert "validation split serves as the test split" in noted(read(write(tmp_path / "tiny", TINY)))
    assert "label 10 was read as the digit 0" in noted(read(write(tmp_path / "svhn", SVHN)))


def annotated(text):
    return TINY | {"val/val_annotations.txt": text.encode()}


OBJECTS = pickle.dumps({"data": np.array([None]), "labels": [0]})
# The files, and a pattern for the message: the place, the fault, and on the next line the remedy.
BROKEN = [
    (without(PICKLES, "batch_3"), r"lacks CIFAR-10's file data_batch_3.\nUnpack"),
    (PICKLES | {"data_batch_2": PICKLES["data_batch_2"][:999]}, r"data_batch_2 is not a batch.*\nDownload"),
    (PICKLES | {"test_batch": OBJECTS}, r"test_batch is not a batch.*type \|O8.\nDownload"),
    (BINARY | {"test_batch.bin": bytes(5000)}, r"test_batch.bin has 5,000 bytes.*\nDownload"),
    (BINARY | {"data_batch_4.bin": bytes(3073)}, r"data_batch_4.bin has fewer images.*\nDownload"),
    (BINARY | {"test_batch.bin": b"\x0b" * 3073}, r"test_batch.bin has the label 11.*\nDownload"),
    ({"c.tar.gz": tarred(BINARY)[:-9000]}, r"c.tar.gz cannot be read.*\nDownload"),
    ({"c.tar.gz": tarred(BINARY)[:-8] + bytes(8)}, r"c.tar.gz cannot be read: CRC.*\nDownload"),
    ({"c.tar": tarred(BINARY, "w")[: 512 * 14]}, r"c.tar cannot be read: it is cut short.*\nDownload"),
    ({"c.zip": zipped(BINARY)[:-99]}, r"c.zip cannot be read.*\nDownload"),
    ({"c.tar.gz": b"<!DOCTYPE html>"}, r"c.tar.gz is a web page.*\nDownload"),
    (under("a", BINARY) | under("b", MNIST), r"several data sets: a, b.\nPoint the path"),
    (without(MNIST, "t10k-labels"), r"t10k-images-idx3-ubyte.gz has no IDX file of labels.*\nAdd it"),
    (without(MNIST, "t10k"), r"no labelled test split.\n.*test_share: 0.2"),
    (MNIST | {"t10k-labels-idx1-ubyte.gz": idx(GREY[0][1])}, r"10 labels for images of the shape \(4, 5, 7\).\nGive"),
    (MNIST | {"t10k-labels-idx1-ubyte": idx(GREY[1][1][::-1])}, r"idx1-ubyte and .* differ.*\nKeep"),
    (MNIST | {"t10k-labels-idx1-ubyte.gz": b"version https://git-lfs"}, r"ubyte.gz is not an IDX file.\n.*git lfs"),
    (UNPACKED | {"t10k-images-idx3-ubyte": idx(GREY[1][0])[:-1]}, r"139 bytes of values.*promises 140.\nDownload"),
    ({name: content[:-9] for name, content in MNIST.items()}, r"ubyte.gz cannot be read.*\nDownload"),
    (SVHN | {"test_32x32.mat": SVHN["test_32x32.mat"][:-50]}, r"test_32x32.mat is cut short.*\nDownload"),
    (annotated(ANNOTATIONS + "val_9.JPEG\tn0"), r"val_annotations.txt:5: there is no image val_9.JPEG.\nUnpack"),
    (annotated("val_0.JPEG\tn5"), r'val_annotations.txt:1: "n5" is not a class.*\nUnpack'),
    (annotated(ANNOTATIONS.partition("\n")[2]), r"val_annotations.txt gives no class for val_0.JPEG.\nUnpack"),
    ({"notes.txt": b"", "test": b""}, r"has no data in a format.*notes.txt, test.\n.*function"),
]


@pytest.mark.parametrize(("files", "message"), BROKEN, ids=range(len(BROKEN)))
def test_broken_files(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        read(write(tmp_path, files))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("missing", "missing does not exist.\nPaths start at the plan's folder"),
        ("train-images-idx3-ubyte.gz", "one file of a data set.\nGive the folder"),
        ("table.csv", "table.csv is in no format.*\n.*function"),
    ],
)
def test_a_path_that_is_no_data_set(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        read(write(tmp_path, MNIST | {"table.csv": b"a,b"}) / name)
