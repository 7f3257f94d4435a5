"""SVHN's cropped digits: MATLAB 5 files with the images `X` (32, 32, 3, N) and the labels `y`."""

import struct
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hypotest.lab.readers.labels import numbered
from hypotest.lab.readers.naming import chosen_splits, split_of
from hypotest.lab.readers.parts import Found, Part
from hypotest.lab.readers.trees import FETCH_AGAIN, Name, Tree
from hypotest.spec.data import Data
from hypotest.spec.errors import InputError

_TYPES = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8", 12: "i8", 13: "u8"}
_MATRIX, _COMPRESSED = 14, 15
_NUMERIC_CLASSES = range(6, 16)


def find(tree: Tree) -> list[Name]:
    return [name.parent for name in tree.files if _is_named(name)]


def read(tree: Tree, folder: Name, options: Data) -> Found:
    files = {split_of(name.name): name for name in tree.files if _is_named(name)}
    splits, notes = chosen_splits(files, tree.place(folder), options)
    parts = []
    for split in splits:
        place = tree.place(files[split])
        arrays = numeric_arrays(tree.read(files[split]), place)
        if not {"X", "y"} <= arrays.keys() or arrays["X"].ndim != 4:
            raise InputError(f"{place} lacks the arrays X and y of SVHN's cropped digits.", FETCH_AGAIN)
        (labels,) = numbered([(place, arrays["y"].ravel())], notes)
        parts.append(Part(place, arrays["X"].transpose(3, 2, 0, 1), np.where(labels == 10, 0, labels)))
    notes.append("SVHN's label 10 was read as the digit 0. Its extra images are not used.")
    return Found(parts[0], parts[1] if parts[1:] else None, notes)


def _is_named(name: Name) -> bool:
    return name.name.lower() in ("train_32x32.mat", "test_32x32.mat")


def numeric_arrays(content: bytes, place: str) -> dict[str, NDArray[Any]]:
    """The plain arrays of a file in MathWorks' "MAT-File Format", level 5."""
    if content.startswith(b"MATLAB 7.3"):
        raise InputError(f"{place} is in MATLAB's format 7.3.", "Use the published file, or save it with -v7.")
    arrays = {}
    try:
        order = {b"IM": "<", b"MI": ">"}[content[126:128]]
        for kind, body in _elements(memoryview(content)[128:], order):
            if kind == _COMPRESSED:
                kind, body = next(_elements(memoryview(zlib.decompress(body)), order))
            if kind == _MATRIX:
                fields = (np.frombuffer(part, order + _TYPES.get(code, "u1")) for code, part in _elements(body, order))
                if int(next(fields)[0]) & 0xFF in _NUMERIC_CLASSES:
                    shape, name, values = next(fields), next(fields), next(fields)
                    arrays[name.tobytes().decode()] = values.reshape(shape, order="F")
    except (LookupError, ValueError, StopIteration, struct.error, zlib.error):
        raise InputError(f"{place} is cut short, damaged, or no MATLAB file.", FETCH_AGAIN) from None
    return arrays


def _elements(content: memoryview, order: str) -> Iterator[tuple[int, memoryview]]:
    while content:
        kind, size = struct.unpack_from(f"{order}II", content)
        if kind >> 16:  # up to four bytes are packed into the tag itself
            yield kind & 0xFFFF, content[4 : 4 + (kind >> 16)]
            content = content[8:]
        elif len(content) < 8 + size:
            raise ValueError
        else:
            yield kind, content[8 : 8 + size]
            content = content[8 + size + (0 if kind == _COMPRESSED else -size % 8) :]
