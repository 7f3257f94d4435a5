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

from hypotest.lab.data.clusters import ClusterNames, parse_cluster_names
from hypotest.lab.data.file_trees import DOWNLOAD_AGAIN_HINT, translate_read_errors
from hypotest.lab.data.masks import MASK_NAMES
from hypotest.lab.data.raw import RawDataset, RawImage, RawSplit
from hypotest.lab.data.split_names import NO_SPLIT, choose_splits, find_mentioned_split, find_split_names
from hypotest.lab.targets import get_target_type
from hypotest.spec.data import DataOptions
from hypotest.spec.errors import InputError, suggest_choices
from hypotest.spec.formatting import format_list

_LABEL_COLUMNS = ("label", "labels", "fine_label", "target", "class")
_SPLIT_COLUMN = "split"
_LAYOUT_HINT = (
    "The data folder should contain train*.parquet and test*.parquet, or the folders train/ and test/ with Parquet "
    "files."
)


def has_image_column(file: Path) -> bool:
    """Return whether the file has a column that can hold encoded images."""
    return any(_can_hold_images_by_column(file).values())


def read_parquet(files: list[Path], data_path: Path, options: DataOptions) -> RawDataset:
    """Read the splits from Parquet files. `data_path` is the folder that holds `files`, or the only file.

    Splits are recognised by the names of files and folders, or else by a column called "split".
    """
    files_by_split = group_files_by_split(files, data_path)
    any_split_files = next(iter(files_by_split.values()))
    first_file = files_by_split.get("train", any_split_files)[0]
    target_type = get_target_type(options.targets)
    if target_type.is_per_pixel:
        label_column = _choose_mask_column(first_file, options.label)
        image_column = _choose_column(first_file, options.image, "image", excluded=label_column)
    else:
        image_column = _choose_column(first_file, options.image, "image")
        label_column = _choose_column(first_file, options.label, "label")
    if "validation" in files_by_split and all(
        _is_unlabelled(file, label_column) for file in files_by_split.get("test", ())
    ):
        files_by_split.pop("test", None)  # The test labels are withheld, so the validation split is used.
    splits, notes = choose_splits(files_by_split, data_path, options)
    for split in splits:
        validate_shards(files_by_split[split], split)
    # Each file's column of labels, as (location for messages, entries). `read` returns an array for each, and
    # appends to `notes` whatever it assumes about the labels.
    label_columns = [
        (f'{file}, column "{label_column}"', _iter_targets(file, label_column))
        for split in splits
        for file in files_by_split[split]
    ]
    labels_per_file = iter(target_type.read(label_columns, notes))
    raw_splits = []
    for split in splits:
        split_files = files_by_split[split]
        labels = np.concatenate([next(labels_per_file) for _ in split_files])
        images = partial(_iter_images, split_files, image_column)
        clusters = None
        if options.cluster:
            clusters = np.concatenate([_read_cluster_names(file, options.cluster) for file in split_files])
        raw_splits.append(RawSplit(location=str(split_files[0]), inputs=images, labels=labels, cluster_names=clusters))
    no_split_in_paths = splits == [NO_SPLIT]
    if no_split_in_paths and _has_column(first_file, _SPLIT_COLUMN):
        row_splits = np.array(
            [
                find_mentioned_split(str(entry))
                for file in files_by_split[NO_SPLIT]
                for entry in _iter_column(file, _SPLIT_COLUMN)
            ]
        )
        splits, choice_notes = choose_splits(set(row_splits.tolist()), data_path, options)
        raw_splits = [raw_splits[0].subset(row_splits == split) for split in splits]
        notes = notes + choice_notes
    return RawDataset.from_splits(raw_splits, notes)


def group_files_by_split(files: list[Path], data_path: Path) -> dict[str, list[Path]]:
    """Group files by split.

    A file's split is inferred from its name, as in train-0.parquet. If the name mentions none, it is inferred from the
    nearest enclosing folder below `data_path` that does, as in train/0.parquet. Files whose paths mention no split are
    grouped under `NO_SPLIT`.
    """
    files_by_split: dict[str, list[Path]] = {}
    for file in sorted(files):
        names_from_file_upwards = reversed(file.relative_to(data_path).parts or (file.name,))
        splits_in_each_name = (find_split_names(name) for name in names_from_file_upwards)
        splits = next((mentioned for mentioned in splits_in_each_name if mentioned), [NO_SPLIT])
        if len(splits) > 1 and len(files) > 1:
            raise InputError(
                f"the path {file} mentions more than one split.",
                f"Rename the file or its folder. {_LAYOUT_HINT}",
                code="ambiguous_split_name",
            )
        files_by_split.setdefault(splits[0] if len(splits) == 1 else NO_SPLIT, []).append(file)
    return files_by_split


def _read_cluster_names(file: Path, column: str) -> ClusterNames:
    _choose_column(file, column, "cluster")  # This raises an error that lists the columns if there is no such column.
    return parse_cluster_names(_iter_column(file, column), column, lambda position: f"{file}, row {position + 1}")


def _is_unlabelled(file: Path, label_column: str) -> bool:
    """Return whether the file has no labels. Hugging Face marks withheld labels with -1."""
    return not _has_column(file, label_column) or all(entry in (None, -1) for entry in _iter_column(file, label_column))


def validate_shards(files: list[Path], split: str) -> None:
    """Raise `InputError` if a split's files are in several folders, or if a shard is missing or duplicated."""
    folders = sorted({file.parent for file in files})
    description = f"the {split} split" if split != NO_SPLIT else "the data"
    if len(folders) > 1:
        raise InputError(
            f"the files of {description} are in several folders: {format_list(folders, 4)}.",
            'If the data set has several configurations, set "path" to the folder of the one that you want.',
            code="split_in_several_folders",
        )
    matches = [re.search(r"(\d+)-of-(\d+)", file.name) for file in files]
    shards = [(int(match[1]), int(match[2])) for match in matches if match]  # Pairs of (number, total).
    totals = {total for _, total in shards}
    _, expected_total = shards[0] if shards else (None, None)
    has_each_shard_once = len(files) == len(set(shards)) == expected_total
    if shards and (len(totals) > 1 or not has_each_shard_once):
        raise InputError(
            f"according to the file names, {description} should have {expected_total} files, but {folders[0]} has: "
            f"{format_list((file.name for file in files), 8)}.",
            "Download any missing files, and remove any duplicates.",
            code="shard_count_mismatch",
        )
    for first, second in itertools.combinations(files, 2):
        if filecmp.cmp(first, second, shallow=False):
            raise InputError(
                f"{first} and {second} are identical, so each of their examples would be counted twice.",
                "Remove one of the two files.",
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


def _can_hold_images_by_column(file: Path) -> dict[str, bool]:
    """Return, for each column name, whether the column can hold images: bytes, either alone or in a struct."""
    with _open_parquet(file) as parquet_file:
        can_hold_images = {}
        for column in parquet_file.schema_arrow:
            outer_type, _, _ = str(column.type).partition("<")  # For example "struct" in "struct<bytes: binary>".
            field_names = [column.type.field(index).name for index in range(column.type.num_fields)]
            can_hold_images[column.name] = "binary" in outer_type or "bytes" in field_names
        return can_hold_images


def _has_column(file: Path, column: str) -> bool:
    with _open_parquet(file) as parquet_file:
        return column in parquet_file.schema_arrow.names


def read_rows(file: Path) -> list[dict[str, Any]]:
    """Return all rows of the file as dicts."""
    with _open_parquet(file) as parquet_file:
        return list(parquet_file.read().to_pylist())


def _iter_column(file: Path, column: str, batch_size: int = 4096) -> Iterator[Any]:
    if not _has_column(file, column):
        raise InputError(
            f'{file} has no column "{column}".',
            "Give all files of a data set the same columns.",
            code="unknown_column",
        )
    with _open_parquet(file) as parquet_file:
        for rows in parquet_file.iter_batches(batch_size, columns=[column], use_threads=False):
            yield from rows.column(column).to_pylist()


def _choose_mask_column(file: Path, requested: str | None) -> str:
    """Return the column that holds the masks, as image files or as nested lists."""
    can_hold_images = _can_hold_images_by_column(file)
    # A data set may have a class for the whole image too, so a column of labels counts only if it holds images.
    image_label_names = [name for name in _LABEL_COLUMNS if can_hold_images.get(name)]
    usual_names = (requested,) if requested else (*MASK_NAMES, *image_label_names)
    candidates = [name for name in usual_names if name in can_hold_images]
    if len(candidates) != 1:
        raise InputError(
            f"cannot tell which column of {file} holds the masks. It has the columns {format_list(can_hold_images)}.",
            "Name one of these columns in the plan with data: {path: ..., label: COLUMN}.",
            code="ambiguous_column",
        )
    return candidates[0]


def _choose_column(file: Path, requested: str | None, option_name: str, excluded: str | None = None) -> str:
    """Return the column that holds what `option_name` says, which is "image", "label" or "cluster".

    It is the column that the plan requests. Otherwise it is the only suitable column or, for labels, one with a usual
    name. The column `excluded` is never chosen.
    """
    can_hold_images = _can_hold_images_by_column(file)
    candidates = [
        name for name, is_image in can_hold_images.items() if is_image == (option_name == "image") and name != excluded
    ]
    if requested is None and option_name == "label":
        usual_columns = [name for usual_name in _LABEL_COLUMNS for name in candidates if name.lower() == usual_name]
        candidates = usual_columns[:1] or candidates
    if requested in candidates or (requested is None and len(candidates) == 1):
        return requested or candidates[0]
    if requested is not None:
        remedy = suggest_choices(requested, candidates, f"The columns that could hold {option_name}s are")
        raise InputError(
            f'{file} has no column "{requested}" that could hold {option_name}s.',
            remedy,
            code="unknown_column",
            where=(option_name,),
        )
    remedy = f"Name the column in the plan with data: {{path: ..., {option_name}: COLUMN}}."
    if not candidates and option_name == "label":
        remedy = "Add a column of labels to the file."
    elif not candidates:
        remedy = (
            "An image column must hold the bytes of image files, such as PNG. For a table of numbers, save it as .npz "
            'or load it with data: {function: "my_data.py:load"}.'
        )
    raise InputError(
        f"cannot tell which column of {file} holds the {option_name}s. It has the columns "
        f"{format_list(can_hold_images)}.",
        remedy,
        code="ambiguous_column",
    )


def _iter_targets(file: Path, column: str) -> Iterator[Any]:
    """Yield the entries of a column or, if it holds image files, their bytes."""
    if _can_hold_images_by_column(file).get(column):
        return (raw_image.content for raw_image in _iter_images([file], column))
    return _iter_column(file, column)


def _iter_images(files: list[Path], column: str) -> Iterator[RawImage]:
    for file in files:
        for row, entry in enumerate(_iter_column(file, column, batch_size=64), 1):
            location = f'{file}, column "{column}", row {row}'
            content, path = (entry.get("bytes"), entry.get("path")) if isinstance(entry, dict) else (entry, None)
            if path and not content:
                with translate_read_errors(f"{location}: {path}"):
                    content = (file.parent / path).read_bytes()
            yield RawImage(location, content if isinstance(content, bytes) else b"")
