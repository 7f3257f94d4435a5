"""NumPy's files: an .npz, or a folder of .npz or .npy files. Arrays are found by their names."""

import math
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from tokenize import TokenError
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hypotest.lab.data.labels import numbered
from hypotest.lab.data.naming import IMAGE_NAMES, LABEL_NAMES, chosen_splits, split_of, splits_in, words_of
from hypotest.lab.data.parts import Found, Part
from hypotest.lab.data.storage import gathered
from hypotest.lab.data.trees import FETCH_AGAIN, Name, Tree, pieces
from hypotest.spec.data import Data
from hypotest.spec.errors import InputError
from hypotest.spec.wording import listing

_SAVE = "Save them as: np.savez(FILE, x_train=..., y_train=..., x_test=..., y_test=...)."


class _Entry(NamedTuple):
    key: str
    split: str
    place: str
    open: Callable[[], AbstractContextManager[IO[bytes]]]


def has_splits(tree: Tree, names: list[Name]) -> bool:
    """Whether there are training images and labels among the arrays."""
    train = [entry for entry in _entries(tree, names) if entry.split == "train"]
    return all(_fitting(train, None, usual) for usual in (("x", "image", "images"), LABEL_NAMES))


def read(tree: Tree, names: list[Name], options: Data) -> Found:
    entries = _entries(tree, names)
    if not any(entry.split == "train" for entry in entries) and any(entry.split for entry in entries):
        entries = [entry._replace(split=entry.split or "train") for entry in entries]  # x and y beside x_test
    labelled = {entry.split for entry in _fitting(entries, options.label, LABEL_NAMES)}
    splits, notes = chosen_splits(labelled, tree.root, options)
    images = [_sole(tree, entries, split, options.image, IMAGE_NAMES, "image") for split in splits]
    columns = [_sole(tree, entries, split, options.label, LABEL_NAMES, "label") for split in splits]
    labels = numbered([(entry.place, _rows(_array(entry))) for entry in columns], notes)
    parts = [Part(entry.place, _array(entry), own) for entry, own in zip(images, labels, strict=True)]
    return Found.of(parts, notes)


def _entries(tree: Tree, names: list[Name]) -> list[_Entry]:
    def entry(key: str, file: Name, place: str, opener: Any) -> _Entry:
        outer = (*reversed(file.parts), tree.root.name if tree.is_archive else "")
        return _Entry(key, next(filter(None, map(split_of, (key, *outer))), ""), place, opener)

    entries = []
    for name in names:
        if name.suffix.lower() == ".npy":
            entries.append(entry(name.stem, name, tree.place(name), partial(tree.open, name)))
            continue
        with tree.open(name) as file, zipfile.ZipFile(file) as archive:
            for member in archive.namelist():
                key, opener = member.removesuffix(".npy"), partial(_open_member, tree, name, member)
                entries.append(entry(key, name, f"{tree.place(name)}/{member}", opener))
    return entries


@contextmanager
def _open_member(tree: Tree, name: Name, member: str) -> Iterator[IO[bytes]]:
    with tree.open(name) as file, zipfile.ZipFile(file) as archive, archive.open(member) as inner:
        yield inner


def _role(key: str) -> str:
    """A name without its split: `x` of `X_train`."""
    return "_".join(word for word in words_of(key) if not splits_in(word))


def _fitting(entries: list[_Entry], given: str | None, usual: tuple[str, ...]) -> list[_Entry]:
    """The arrays that have the given name or a usual one; failing that, those that end in a usual one."""
    if given is not None:
        alike = [entry for entry in entries if _role(entry.key) == _role(given)]
        return [entry for entry in alike if re.findall(r"\d+", entry.key) == re.findall(r"\d+", given)]
    exact = [entry for entry in entries if _role(entry.key) in usual]
    return exact or [entry for entry in entries if _role(entry.key).rpartition("_")[2] in usual]


def _sole(
    tree: Tree, entries: list[_Entry], split: str, given: str | None, usual: tuple[str, ...], role: str
) -> _Entry:
    fitting = _fitting([entry for entry in entries if entry.split == split], given, usual)
    if len(fitting) == 1:
        return fitting[0]
    names = listing(entry.place.removeprefix(str(tree.root))[1:].removesuffix(".npy") for entry in fitting or entries)
    raise InputError(
        f"cannot tell which array of {tree.root} holds the {f'{split} {role}s'.strip()}; it has {names}.",
        f"Give the array's name without its split: data: {{path: ..., {role}: NAME}}. Or: {_SAVE}",
    )


def _rows(labels: NDArray[Any]) -> NDArray[Any]:
    """MATLAB's vectors are one row."""
    return labels[0] if labels.ndim == 2 and len(labels) == 1 else np.atleast_1d(labels)


def _array(entry: _Entry) -> NDArray[Any]:
    """Read piece by piece, since `np.load` would hold all of an .npz's array in memory."""
    with entry.open() as file:
        try:
            version = np.lib.format.read_magic(file)
            header = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
            shape, fortran, dtype = header(file)
        except (ValueError, SyntaxError, TokenError):
            raise InputError(f"{entry.place} is not a NumPy array.", FETCH_AGAIN) from None
        if dtype.hasobject:
            raise InputError(
                f"{entry.place} holds pickled Python objects, which could run code when they are loaded.",
                "Save plain arrays: np.stack(images), and for names labels.astype(str). "
                "Images of several sizes go into class folders.",
            )
        content = gathered(pieces(file))
    if not len(content) or len(content) != math.prod(shape) * dtype.itemsize:
        raise InputError(f"{entry.place} is empty or cut short.", FETCH_AGAIN)
    return content.view(dtype).reshape(shape, order="F" if fortran else "C")
