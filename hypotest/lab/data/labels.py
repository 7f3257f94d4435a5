"""From labels as people store them to class numbers."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hypotest.spec.errors import InputError
from hypotest.spec.wording import listing

MOST_CLASSES = 100_000


def numbered(columns: Sequence[tuple[str, Iterable[Any]]], notes: list[str]) -> list[NDArray[np.int64]]:
    """The classes of each (place, labels).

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
                raise InputError(
                    f"{place}, row {row + 1}: the label is {shown}, which is no class.",
                    "Every image needs one label: a whole number from 0 up, a one-hot row, or in all splits a name.",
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
