"""CIFAR-10 and CIFAR-100, in the python and the binary version."""

import io
import pickle
import re
from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hypotest.lab.data.labels import numbered
from hypotest.lab.data.parts import Found, Part
from hypotest.lab.data.trees import FETCH_AGAIN, Name, Tree
from hypotest.spec.data import Data
from hypotest.spec.errors import InputError

_PIXELS = 3 * 32 * 32
_TEN = (*(f"data_batch_{number}" for number in range(1, 6)), "test_batch")
_HUNDRED = ("train", "test")


def find(tree: Tree) -> list[Name]:
    """A file called "test" could be anything, so CIFAR-100 is known by two of its files."""
    marks = (*_HUNDRED, "meta", "fine_label_names.txt")
    hundred = Counter(name.parent for name in tree.files if name.name.removesuffix(".bin") in marks)
    ten = [name.parent for name in tree.files if name.name.removesuffix(".bin") in _TEN]
    return ten + [folder for folder, count in hundred.items() if count > 1]


def read(tree: Tree, folder: Name, options: Data) -> Found:
    present = {name.name.removesuffix(".bin"): name for name in tree.files if name.parent == folder}
    is_ten = not present.keys().isdisjoint(_TEN)
    wanted, title = (_TEN, "CIFAR-10") if is_ten else (_HUNDRED, "CIFAR-100")
    if lacking := [name for name in wanted if name not in present]:
        raise InputError(f"{tree.place(folder)} lacks {title}'s file {lacking[0]}.", "Unpack the whole archive again.")
    kind = re.sub("_labels?$", "", options.label or "fine")
    if kind not in ("fine", "coarse") or (is_ten and options.label):
        remedy = "Remove label." if is_ten else "Write fine for the 100 classes, or coarse for the 20."
        raise InputError(f'{title} has no labels "{options.label}".', remedy, where=("label",))
    images, columns = [], []
    for name in (present[name] for name in wanted):
        content, place = tree.read(name), tree.place(name)
        if name.suffix == ".bin":
            pixels, listed = _binary(content, place, 1 if is_ten else 2, 0 if is_ten or kind == "coarse" else 1)
        else:
            pixels, listed = _pickled(content, place, "labels" if is_ten else f"{kind}_labels")
        (labels,) = numbered([(place, listed)], [])
        if labels.max() >= (10 if is_ten else 20 if kind == "coarse" else 100):
            raise InputError(f"{place} has the label {labels.max()}, so it is no file of {title}.", FETCH_AGAIN)
        images.append(pixels.reshape(-1, 3, 32, 32))
        columns.append(labels)
    if is_ten and len(set(map(len, columns[:-1]))) > 1:
        short = present[wanted[int(np.argmin([len(labels) for labels in columns[:-1]]))]]
        raise InputError(f"{tree.place(short)} has fewer images than the other batches.", FETCH_AGAIN)
    train = Part(tree.place(folder), np.concatenate(images[:-1]), np.concatenate(columns[:-1]))
    test = Part(tree.place(present[wanted[-1]]), images[-1].copy(), columns[-1])
    return Found(train, test, ["The labels are CIFAR-100's 20 coarse classes."] if kind == "coarse" else [])


def _binary(content: bytes, place: str, label_bytes: int, column: int) -> tuple[NDArray[Any], list[Any]]:
    """Each record is its labels, the coarse one first, and then the red, green and blue planes."""
    record = label_bytes + _PIXELS
    if not content or len(content) % record:
        raise InputError(f"{place} has {len(content):,} bytes, but CIFAR's records have {record:,} each.", FETCH_AGAIN)
    records = np.frombuffer(content, np.uint8).reshape(-1, record)
    return records[:, label_bytes:], records[:, column].tolist()


def _pickled(content: bytes, place: str, key: str) -> tuple[NDArray[Any], list[Any]]:
    try:
        loaded = _Unpickler(io.BytesIO(content), encoding="latin1").load()
        batch = {name.decode() if isinstance(name, bytes) else name: value for name, value in loaded.items()}
        pixels, labels = batch["data"].array(), batch[key]
        labels = list(labels.array() if isinstance(labels, _Array) else labels)
        if pixels.dtype != np.uint8 or pixels.shape != (len(labels), _PIXELS) or not labels:
            raise ValueError(f"{len(labels):,} labels for {pixels.dtype} data of shape {pixels.shape}")
    except MemoryError:
        raise
    except Exception as error:  # a damaged pickle can fail in any way
        reason = f"it has no {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{place} is not a batch of CIFAR: {reason}.", FETCH_AGAIN) from None
    return pixels, labels


class _Type:
    """Stands in for a pickled `numpy.dtype`."""

    def __init__(self, code: str, *flags: object) -> None:
        self.code, self.order = code, "="

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.order = state[1]

    def values(self, content: Any) -> NDArray[Any]:
        if not re.fullmatch(r"[<>|=][uif][1248]", code := f"{self.order}{self.code}"):
            raise ValueError(f"it has an array of type {code}")
        return np.frombuffer(content.encode("latin1") if isinstance(content, str) else content, code)


class _Array:
    """Stands in for a pickled array. numpy's own class would let a pickle make objects out of raw bytes."""

    def __init__(self, *arguments: object) -> None:
        self.state: tuple[Any, ...] = ()

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.state = state

    def array(self) -> NDArray[Any]:
        shape, kind, fortran, content = self.state[-4:]
        return _Type.values(kind, content).reshape(shape, order="F" if fortran else "C")


def _from_buffer(content: bytes, kind: _Type, shape: tuple[int, ...], order: str) -> _Array:
    array = _Array()
    array.state = shape, kind, order == "F", content
    return array


class _Unpickler(pickle.Unpickler):
    """Builds plain values and the stand-ins above. It imports nothing, and calls nothing that the file names."""

    def find_class(self, module: str, name: str) -> Any:
        stand_ins = {
            "numpy.ndarray": _Array,
            "numpy._reconstruct": _Array,
            "numpy._frombuffer": _from_buffer,
            "numpy.dtype": _Type,
            "numpy.scalar": lambda kind, content: _Type.values(kind, content)[0],
            "_codecs.encode": lambda text, encoding: str.encode(text, "latin1"),
        }
        if found := stand_ins.get(f"{module.partition('.')[0]}.{name}"):
            return found
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is not run")
