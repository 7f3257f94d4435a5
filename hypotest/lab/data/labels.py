"""From labels as people store them to class numbers."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hypotest.spec.errors import InputError
from hypotest.spec.wording import listing

MOST_CLASSES = 100_000


def numbered(
    columns: Sequence[tuple[str, Iterable[Any]]], notes: list[str], place_of: Callable[[int], str] | None = None
) -> list[NDArray[np.int64]]:
    """The classes of each (place, labels). `place_of` names a label by its position, where rows are not counted so.

    Whole numbers stay as they are, since a checkpoint's outputs follow them. Names are numbered in sorted order.
    """
    values = [[plain(value) for value in column] for _, column in columns]
    texts = sorted({value for listed in values for value in listed if isinstance(value, str) and value})
    numerals = all(text.isdecimal() for text in texts)
    numbers = {text: int(text) if numerals else index for index, text in enumerate(texts)}
    if not numerals:
        notes.append(numbering(texts))
    for (place, _), listed in zip(columns, values, strict=True):
        for row, value in enumerate(listed):
            number = numbers.get(value) if isinstance(value, str) else value if numerals else None
            if not isinstance(number, int | float) or not 0 <= number < MOST_CLASSES or number != int(number):
                shown = "empty" if value in (None, "") else listing(value, 6) if isinstance(value, list) else value
                where = place_of(row) if place_of else f"{place}, row {row + 1}"
                raise InputError(
                    f"{where}: the label is {shown}, which is no class.",
                    "Every example needs one label: a whole number from 0 up, a one-hot row, or in all splits a name.",
                )
            listed[row] = number
    return [np.array(listed, dtype=np.int64) for listed in values]


def plain(label: Any) -> Any:
    """A label as a Python value. A row of one gives its entry, and a one-hot row the place of its 1."""
    value = label.tolist() if hasattr(label, "tolist") else label
    if isinstance(value, list | tuple):
        if len(value) == 1:
            return plain(value[0])
        return value.index(1) if value.count(1) == 1 and value.count(0) == len(value) - 1 else list(value)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


class Numbering(str):
    """The note on how the classes' names became numbers. It keeps the names, in that order."""

    names: tuple[str, ...]


def numbering(names: Sequence[str]) -> Numbering:
    shown = listing((f'"{name}" is {number}' for number, name in enumerate(names)), 20)
    note = Numbering(f"The classes are numbered in the sorted order of their names: {shown}.")
    note.names = tuple(names)
    return note


def numbers_in(model: str, known: Mapping[int, str], names: Sequence[str]) -> list[int]:
    """The output of a published classifier for each of the data's class names. `known` are its own, by output.

    Case does not count, and a name such as "tabby, tabby cat" also goes by each of its parts.
    """

    def outputs(name: str, separator: str) -> list[int]:
        return [k for k, own in known.items() if _bare(name) in map(_bare, own.split(separator))]

    found = [outputs(name, "\0") or outputs(name, ",") for name in names]
    for name, own in zip(names, found, strict=True):
        if len(own) != 1:
            told = listing((f'"{text}" is {number}' for number, text in known.items()), 8)
            problem = f'the label "{name}" does not name one class of {model} alone, so its output is not known.'
            raise InputError(problem, f"Give the labels as the model's names or numbers: {told}.")
    return [own[0] for own in found]


def _bare(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", name).strip().casefold()


def as_label(cell: Any) -> Any:
    """A cell as a label. A spreadsheet writes whole numbers with a point, and truth values in capitals."""
    if not isinstance(cell, str):
        return cell
    if re.fullmatch(r"-?\d+(\.\d*)?", cell := cell.strip()):
        return float(cell)
    return {"true": 1, "false": 0}.get(cell.lower(), cell)


def class_of(label: Any, names: Sequence[str], classes: int, place: str) -> int:
    """The number of a label in another column than the data's own."""
    if isinstance(label, str) and _bare(label) in (known := [_bare(name) for name in names]):
        return known.index(_bare(label))
    if isinstance(label, int | float) and label in range(classes):
        return int(label)
    raise InputError(f'{place}: "{label}" is no class.', f"The classes are: {listing(names or range(classes), 8)}.")
