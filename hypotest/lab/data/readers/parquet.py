"""Parquet files of encoded images, as Hugging Face lays them out."""

import filecmp
import itertools
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hypotest.lab.data.labels import numbered
from hypotest.lab.data.naming import UNDIVIDED, chosen_splits, split_of, splits_in
from hypotest.lab.data.parts import Found, Part, Picture
from hypotest.lab.data.trees import FETCH_AGAIN, reading
from hypotest.spec.data import Data
from hypotest.spec.errors import InputError, suggest
from hypotest.spec.wording import listing

_LABEL_COLUMNS = ("label", "labels", "fine_label", "target", "class")
_SPLIT_COLUMN = "split"
_LAYOUT = "A data folder holds train*.parquet and test*.parquet, or the folders train/ and test/ with Parquet files."


def has_images(file: Path) -> bool:
    return any(_columns(file).values())


def read(files: list[Path], root: Path, options: Data) -> Found:
    """`root` is the folder of `files`, or the only file."""
    found = by_split(files, root)
    first = found.get("train", next(iter(found.values())))[0]
    image, label = _column(first, options.image, "image"), _column(first, options.label, "label")
    if "validation" in found and all(_is_unlabelled(file, label) for file in found.get("test", ())):
        found.pop("test", None)
    splits, notes = chosen_splits(found, root, options)
    for split in splits:
        check_shards(found[split], split)
    columns = [(f'{file}, column "{label}"', _cells(file, label)) for split in splits for file in found[split]]
    labels, parts = iter(numbered(columns, notes)), []
    for own in (found[split] for split in splits):
        parts.append(Part(str(own[0]), partial(_pictures, own, image), np.concatenate([next(labels) for _ in own])))
    if splits == [UNDIVIDED] and _SPLIT_COLUMN in _columns(first):
        named = np.array([split_of(str(cell)) for file in found[UNDIVIDED] for cell in _cells(file, _SPLIT_COLUMN)])
        splits, chosen = chosen_splits(set(named.tolist()), root, options)
        parts, notes = [parts[0].only(named == split) for split in splits], notes + chosen
    return Found.of(parts, notes)


def by_split(files: list[Path], root: Path) -> dict[str, list[Path]]:
    found: dict[str, list[Path]] = {}
    for file in sorted(files):
        names = reversed(file.relative_to(root).parts or (file.name,))
        splits = next(filter(None, map(splits_in, names)), [UNDIVIDED])
        if len(splits) > 1 and len(files) > 1:
            raise InputError(f"{file} is named for two splits.", f"Rename it. {_LAYOUT}")
        found.setdefault(splits[0] if len(splits) == 1 else UNDIVIDED, []).append(file)
    return found


def _is_unlabelled(file: Path, label: str) -> bool:
    """Hugging Face marks withheld labels with -1."""
    return label not in _columns(file) or all(cell in (None, -1) for cell in _cells(file, label))


def check_shards(files: list[Path], split: str) -> None:
    folders, what = sorted({file.parent for file in files}), f"the {split} split" if split else "the data"
    if len(folders) > 1:
        problem = f"there are files of {what} in several folders: {listing(folders, 4)}."
        raise InputError(problem, "Point the path at the folder of one configuration.")
    shards = [(int(m[1]), int(m[2])) for file in files if (m := re.search(r"(\d+)-of-(\d+)", file.name))]
    if shards and (len({total for _, total in shards}) > 1 or not len(files) == len(set(shards)) == shards[0][1]):
        raise InputError(
            f"{what} should have {shards[0][1]} files, but {folders[0]} has: "
            f"{listing((file.name for file in files), 8)}.",
            "Download what is missing, and remove copies.",
        )
    for first, second in itertools.combinations(files, 2):
        if filecmp.cmp(first, second, shallow=False):
            raise InputError(
                f"{first} and {second} are the same, so each example would count twice.", "Remove the copy."
            )


@contextmanager
def _opened(file: Path) -> Iterator[Any]:
    import pyarrow
    import pyarrow.parquet

    try:  # with these options, pages are read as they are needed, however large a row group is
        with file.open("rb") as stream:
            yield pyarrow.parquet.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
    except MemoryError:
        raise
    except (OSError, ValueError, pyarrow.ArrowException) as error:
        reason = str(error).partition("\n")[0].rstrip(". ")
        raise InputError(f"{file} cannot be read as Parquet: {reason}.", FETCH_AGAIN) from None


def _columns(file: Path) -> dict[str, bool]:
    """For each column, whether it can hold images: bytes, alone or in a struct."""
    with _opened(file) as table:
        return {
            field.name: "binary" in str(field.type).partition("<")[0]
            or any(field.type.field(index).name == "bytes" for index in range(field.type.num_fields))
            for field in table.schema_arrow
        }


def rows_in(file: Path) -> list[dict[str, Any]]:
    with _opened(file) as table:
        return list(table.read().to_pylist())


def _cells(file: Path, column: str, batch: int = 4096) -> Iterator[Any]:
    if column not in _columns(file):
        raise InputError(f'{file} lacks the column "{column}".', "Give all files of a data set the same columns.")
    with _opened(file) as table:
        for rows in table.iter_batches(batch, columns=[column], use_threads=False):
            yield from rows.column(column).to_pylist()


def _column(file: Path, given: str | None, role: str) -> str:
    columns = _columns(file)
    fitting = [name for name, is_image in columns.items() if is_image == (role == "image")]
    if given is None and role == "label":
        fitting = [name for usual in _LABEL_COLUMNS for name in fitting if name.lower() == usual][:1] or fitting
    if given in fitting or (given is None and len(fitting) == 1):
        return given or fitting[0]
    if given is not None:
        remedy = suggest(given, fitting, f"The columns that could hold {role}s are")
        raise InputError(f'{file} has no column "{given}" of {role}s.', remedy, where=(role,))
    remedy = f"Name it in the plan: data: {{path: ..., {role}: COLUMN}}. Images are encoded files, such as PNG."
    if not fitting:
        remedy = (
            "Images are the bytes of files, such as PNG. Save a table of numbers as .npz, or read it in a function."
        )
    raise InputError(f"cannot tell which column of {file} holds the {role}s; it has {listing(columns)}.", remedy)


def _pictures(files: list[Path], column: str) -> Iterator[Picture]:
    for file in files:
        for row, cell in enumerate(_cells(file, column, batch=64), 1):
            place = f'{file}, column "{column}", row {row}'
            content, path = (cell.get("bytes"), cell.get("path")) if isinstance(cell, dict) else (cell, None)
            if path and not content:
                with reading(f"{place}: {path}"):
                    content = (file.parent / path).read_bytes()
            yield Picture(place, content if isinstance(content, bytes) else b"")
