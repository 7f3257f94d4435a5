"""Convert labels to class numbers, whether they are stored as numbers, names or one-hot rows."""

import itertools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hypotest.spec.errors import InputError
from hypotest.spec.formatting import format_list
from hypotest.spec.notes import Note

MAX_CLASSES = 100_000


def encode_labels(
    columns: Sequence[tuple[str, Iterable[Any]]],
    notes: list[Note],
    get_label_location: Callable[[int], str] | None = None,
) -> list[NDArray[np.int64]]:
    """Convert columns of labels to class numbers, using one numbering for all columns.

    Whole numbers are kept as they are, because label k must remain output k of a pretrained network. Names are numbered
    in sorted order, unless all of them are strings of digits, such as "3". Those are read as numbers.

    Args:
        columns: Pairs of a location, for error messages, and the labels that were read there.
        notes: A list to which a `ClassNamesNote` is appended if the labels are names.
        get_label_location: Returns the location of the label at a position. By default, rows are counted from 1.

    Returns:
        One array of class numbers for each column.

    Raises:
        InputError: If a label is missing or is not a valid class.
    """
    label_columns = [[to_python_label(value) for value in column] for _, column in columns]
    all_labels = itertools.chain.from_iterable(label_columns)
    names = sorted({value for value in all_labels if isinstance(value, str) and value})
    labels_are_numbers = all(name.isdecimal() for name in names)
    number_of_name = {name: int(name) if labels_are_numbers else index for index, name in enumerate(names)}
    if not labels_are_numbers:
        notes.append(build_class_names_note(names))
    for (location, _), labels in zip(columns, label_columns, strict=True):
        for row, value in enumerate(labels):
            if isinstance(value, str):
                number = number_of_name.get(value)
            elif labels_are_numbers:
                number = value
            else:
                number = None  # Numbers cannot be mixed with names.
            if not _is_class_number(number):
                label_description = value
                if _is_multidimensional(value):
                    label_description = f"an array of shape {tuple(value.shape)}"
                elif value in (None, ""):
                    label_description = "empty"
                elif isinstance(value, list):
                    label_description = format_list(value, 6)
                label_location = get_label_location(row) if get_label_location else f"{location}, row {row + 1}"
                raise InputError(
                    f"{label_location}: the label is {label_description}, which is not a valid class.",
                    f"Give each example one label: an integer from 0 to {MAX_CLASSES - 1:,}, a one-hot row, or a "
                    "class name. If you use names, use them in all splits. For a regression or a segmentation, add "
                    '"targets: numbers" or "targets: masks" to the data.',
                    code="invalid_label",
                )
            labels[row] = number
    return [np.array(labels, dtype=np.int64) for labels in label_columns]


def _is_class_number(value: object) -> bool:
    return isinstance(value, int | float) and 0 <= value < MAX_CLASSES and value == int(value)


def _is_multidimensional(label: Any) -> bool:
    """Return whether the label is an array with at least two axes longer than 1, such as a segmentation mask."""
    return sum(length > 1 for length in getattr(label, "shape", ())) > 1


def to_python_label(label: Any) -> Any:
    """Convert a label to a plain Python value. A row of length 1 gives its entry, and a one-hot row its hot index."""
    if _is_multidimensional(label):  # It is no valid label, and would take much more memory as a list.
        return label
    value = label.tolist() if hasattr(label, "tolist") else label
    if isinstance(value, list | tuple):
        if len(value) == 1:
            return to_python_label(value[0])
        is_one_hot = value.count(1) == 1 and value.count(0) == len(value) - 1
        return value.index(1) if is_one_hot else list(value)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


class ClassNamesNote(Note):
    """The note that says how class names were numbered. It also carries the names, in the order of their numbers."""

    names: tuple[str, ...]


def build_class_names_note(names: Sequence[str]) -> ClassNamesNote:
    """Return the note that says which number each class name has."""
    shown = format_list((f'"{name}" is {number}' for number, name in enumerate(names)), 20)
    note = ClassNamesNote(
        "classes_numbered_by_name", f"The classes are numbered in the sorted order of their names: {shown}."
    )
    note.names = tuple(names)
    return note


def match_model_outputs(model: str, id_to_label: Mapping[int, str], names: Sequence[str]) -> list[int]:
    """Return the output index of a pretrained classifier for each of the data's class names.

    Case is ignored. If no output has exactly the name, an output such as "tabby, tabby cat" also matches each of its
    comma-separated parts.

    Args:
        model: The model's name, for error messages.
        id_to_label: The model's class name for each output.
        names: The data's class names.

    Raises:
        InputError: If a name matches no output, or several.
    """

    def find_outputs(name: str, *, match_parts: bool) -> list[int]:
        outputs = []
        for output, label in id_to_label.items():
            output_names = label.split(",") if match_parts else [label]
            if _normalize_name(name) in map(_normalize_name, output_names):
                outputs.append(output)
        return outputs

    indices = []
    for name in names:
        matches = find_outputs(name, match_parts=False) or find_outputs(name, match_parts=True)
        if len(matches) != 1:
            choices = format_list((f'"{text}" is {number}' for number, text in id_to_label.items()), 8)
            raise InputError(
                f'the label "{name}" does not match exactly one class of {model}, so hypotest cannot tell which '
                "output it refers to.",
                f"Use the model's own class names or numbers as labels: {choices}.",
                code="label_output_mismatch",
            )
        indices.append(matches[0])
    return indices


def _normalize_name(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", name).strip().casefold()


def parse_label_entry(entry: Any) -> Any:
    """Parse an entry of a table as a label. Spreadsheets write whole numbers as "1.0" and booleans as "TRUE"."""
    if not isinstance(entry, str):
        return entry
    entry = entry.strip()
    if re.fullmatch(r"-?\d+(\.\d*)?", entry):
        return float(entry)
    return {"true": 1, "false": 0}.get(entry.lower(), entry)


def look_up_class(label: Any, names: Sequence[str], num_classes: int, location: str) -> int:
    """Return the class number for a class name or number, or raise an `InputError` that names `location`.

    This is for additional columns that refer to the data's classes, such as a column of wrong answers.
    """
    if isinstance(label, str):
        normalized_names = [_normalize_name(name) for name in names]
        if _normalize_name(label) in normalized_names:
            return normalized_names.index(_normalize_name(label))
    if isinstance(label, int | float) and label in range(num_classes):
        return int(label)
    raise InputError(
        f'{location}: "{label}" is not a class of the data.',
        f"The classes are: {format_list(names or range(num_classes), 8)}.",
        code="unknown_class",
    )
