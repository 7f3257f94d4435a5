"""Read Parquet files of encoded images, in the layout that Hugging Face uses.

The `text` reader also uses this module's functions for grouping files by split and for checking shards.
"""

import filecmp
import itertools
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hypotest.lab.data.file_trees import DOWNLOAD_AGAIN_HINT, translate_read_errors
from hypotest.lab.data.labels import encode_labels
from hypotest.lab.data.raw import RawDataset, RawImage, RawSplit
from hypotest.lab.data.split_names import NO_SPLIT, choose_splits, find_split_names, infer_split
from hypotest.spec.data import DataOptions
from hypotest.spec.errors import InputError, suggest_choices
from hypotest.spec.formatting import format_list

_LABEL_COLUMNS = ("label", "labels", "fine_label", "target", "class")
_SPLIT_COLUMN = "split"
_LAYOUT_HINT = (
    "A data folder holds train*.parquet and test*.parquet, or the folders train/ and test/ with Parquet files."
)


def has_image_column(file: Path) -> bool:
    """Return whether the file has a column that can hold encoded images."""
    return any(_inspect_columns(file).values())


def read_parquet(files: list[Path], root: Path, options: DataOptions) -> RawDataset:
    """Read the splits from Parquet files. `root` is the folder that holds `files`, or the only file.

    Splits are recognised by the names of files and folders, or else by a column called "split".
    """
    files_by_split = group_files_by_split(files, root)
    any_split_files = next(iter(files_by_split.values()))
    first_file = files_by_split.get("train", any_split_files)[0]
    image_column = _choose_column(first_file, options.image, "image")
    label_column = _choose_column(first_file, options.label, "label")
    if "validation" in files_by_split and all(
        _is_unlabelled(file, label_column) for file in files_by_split.get("test", ())
    ):
        files_by_split.pop("test", None)  # The test labels are withheld, so the validation split is used.
    splits, notes = choose_splits(files_by_split, root, options)
    for split in splits:
        validate_shards(files_by_split[split], split)
    columns = [
        (f'{file}, column "{label_column}"', _iter_column(file, label_column))
        for split in splits
        for file in files_by_split[split]
    ]
    labels_per_file = iter(encode_labels(columns, notes))
    raw_splits = []
    for split in splits:
        split_files = files_by_split[split]
        labels = np.concatenate([next(labels_per_file) for _ in split_files])
        raw_splits.append(RawSplit(str(split_files[0]), partial(_iter_images, split_files, image_column), labels))
    if splits == [NO_SPLIT] and _SPLIT_COLUMN in _inspect_columns(first_file):
        row_splits = np.array(
            [infer_split(str(cell)) for file in files_by_split[NO_SPLIT] for cell in _iter_column(file, _SPLIT_COLUMN)]
        )
        splits, choice_notes = choose_splits(set(row_splits.tolist()), root, options)
        raw_splits = [raw_splits[0].subset(row_splits == split) for split in splits]
        notes = notes + choice_notes
    return RawDataset.from_splits(raw_splits, notes)


def group_files_by_split(files: list[Path], root: Path) -> dict[str, list[Path]]:
    """Group files by the split that each is named for, or else that its nearest folder below `root` is named for."""
    files_by_split: dict[str, list[Path]] = {}
    for file in sorted(files):
        names = reversed(file.relative_to(root).parts or (file.name,))
        splits_per_name = (find_split_names(name) for name in names)
        splits = next((mentioned for mentioned in splits_per_name if mentioned), [NO_SPLIT])
        if len(splits) > 1 and len(files) > 1:
            raise InputError(
                f"{file} is named for two splits.", f"Rename it. {_LAYOUT_HINT}", code="ambiguous_split_name"
            )
        files_by_split.setdefault(splits[0] if len(splits) == 1 else NO_SPLIT, []).append(file)
    return files_by_split


def _is_unlabelled(file: Path, label: str) -> bool:
    """Return whether the file has no labels. Hugging Face marks withheld labels with -1."""
    return label not in _inspect_columns(file) or all(cell in (None, -1) for cell in _iter_column(file, label))


def validate_shards(files: list[Path], split: str) -> None:
    """Raise `InputError` if a split's files are in several folders, or if a shard is missing or duplicated."""
    folders = sorted({file.parent for file in files})
    description = f"the {split} split" if split else "the data"
    if len(folders) > 1:
        problem = f"there are files of {description} in several folders: {format_list(folders, 4)}."
        raise InputError(problem, "Point the path at the folder of one configuration.", code="split_in_several_folders")
    matches = [re.search(r"(\d+)-of-(\d+)", file.name) for file in files]
    shards = [(int(match[1]), int(match[2])) for match in matches if match]  # Pairs of (number, total).
    totals = {total for _, total in shards}
    _, expected_total = shards[0] if shards else (None, None)
    has_each_shard_once = len(files) == len(set(shards)) == expected_total
    if shards and (len(totals) > 1 or not has_each_shard_once):
        raise InputError(
            f"{description} should have {expected_total} files, but {folders[0]} has: "
            f"{format_list((file.name for file in files), 8)}.",
            "Download what is missing, and remove copies.",
            code="shard_count_mismatch",
        )
    for first, second in itertools.combinations(files, 2):
        if filecmp.cmp(first, second, shallow=False):
            raise InputError(
                f"{first} and {second} are the same, so each example would count twice.",
                "Remove the copy.",
                code="duplicate_data_file",
            )


@contextmanager
def _open_parquet(file: Path) -> Iterator[Any]:
    import pyarrow
    import pyarrow.parquet

    try:  # With these options, pages are read on demand, however large a row group is.
        with file.open("rb") as stream:
            yield pyarrow.parquet.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
    except MemoryError:
        raise
    except (OSError, ValueError, pyarrow.ArrowException) as error:
        reason = str(error).partition("\n")[0].rstrip(". ")
        raise InputError(
            f"{file} cannot be read as Parquet: {reason}.", DOWNLOAD_AGAIN_HINT, code="invalid_parquet_file"
        ) from None


def _inspect_columns(file: Path) -> dict[str, bool]:
    """Return, for each column name, whether the column can hold images: bytes, either alone or in a struct."""
    with _open_parquet(file) as table:
        return {
            field.name: "binary" in str(field.type).partition("<")[0]
            or any(field.type.field(index).name == "bytes" for index in range(field.type.num_fields))
            for field in table.schema_arrow
        }


def read_rows(file: Path) -> list[dict[str, Any]]:
    """Return all rows of the file as dicts."""
    with _open_parquet(file) as table:
        return list(table.read().to_pylist())


def _iter_column(file: Path, column: str, batch_size: int = 4096) -> Iterator[Any]:
    if column not in _inspect_columns(file):
        raise InputError(
            f'{file} lacks the column "{column}".',
            "Give all files of a data set the same columns.",
            code="unknown_column",
        )
    with _open_parquet(file) as table:
        for rows in table.iter_batches(batch_size, columns=[column], use_threads=False):
            yield from rows.column(column).to_pylist()


def _choose_column(file: Path, requested: str | None, option_name: str) -> str:
    """Return the image or label column (`option_name`): the one that the plan requests, or the only candidate."""
    columns = _inspect_columns(file)
    candidates = [name for name, is_image in columns.items() if is_image == (option_name == "image")]
    if requested is None and option_name == "label":
        usual_columns = [name for usual_name in _LABEL_COLUMNS for name in candidates if name.lower() == usual_name]
        candidates = usual_columns[:1] or candidates
    if requested in candidates or (requested is None and len(candidates) == 1):
        return requested or candidates[0]
    if requested is not None:
        remedy = suggest_choices(requested, candidates, f"The columns that could hold {option_name}s are")
        raise InputError(
            f'{file} has no column "{requested}" of {option_name}s.',
            remedy,
            code="unknown_column",
            where=(option_name,),
        )
    remedy = f"Name it in the plan: data: {{path: ..., {option_name}: COLUMN}}. Images are encoded files, such as PNG."
    if not candidates:
        remedy = (
            "Images are the bytes of files, such as PNG. Save a table of numbers as .npz, or read it in a function."
        )
    raise InputError(
        f"cannot tell which column of {file} holds the {option_name}s; it has {format_list(columns)}.",
        remedy,
        code="ambiguous_column",
    )


def _iter_images(files: list[Path], column: str) -> Iterator[RawImage]:
    for file in files:
        for row, cell in enumerate(_iter_column(file, column, batch_size=64), 1):
            location = f'{file}, column "{column}", row {row}'
            content, path = (cell.get("bytes"), cell.get("path")) if isinstance(cell, dict) else (cell, None)
            if path and not content:
                with translate_read_errors(f"{location}: {path}"):
                    content = (file.parent / path).read_bytes()
            yield RawImage(location, content if isinstance(content, bytes) else b"")
