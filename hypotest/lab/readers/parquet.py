"""Reading image data sets from Parquet folders, as Hugging Face lays them out."""

import filecmp
import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from hypotest.lab.data import Arrays
from hypotest.spec.errors import InputError, listing, suggest

if TYPE_CHECKING:
    import polars as pl
    from PIL.Image import Image

MOST_CLASSES = 100_000
_SPLIT_WORDS = {
    "train": ("train", "training"),
    "test": ("test", "testing"),
    "validation": ("validation", "valid", "val", "dev", "eval"),
}
_LABEL_COLUMNS = ("label", "labels", "fine_label", "target", "class")
_LAYOUT = "A data folder holds train*.parquet and test*.parquet, or the folders train/ and test/ with Parquet files."


def read_parquet(folder: Path, image: str | None = None, label: str | None = None) -> tuple[Arrays, Arrays]:
    """The training and the test split. A validation split serves as the test split where there is no other."""
    files = _split_files(folder)
    schema = _schema(files[0][0])
    image = _column(schema, image, "image", files[0][0])
    label = _column(schema, label, "label", files[0][0])
    labels = _labels(files, label)
    images = _images([file for split in files for file in split], image, sum(map(len, labels)))
    size = len(labels[0])
    return (images[:size], labels[0]), (images[size:], labels[1])


def _split_files(folder: Path) -> tuple[list[Path], list[Path]]:
    if not folder.is_dir():
        problem = "is a file, not a folder" if folder.exists() else "does not exist"
        raise InputError(f"the data path {folder} {problem}.", f"Paths start at the plan's folder. {_LAYOUT}")
    found: dict[str, list[Path]] = {split: [] for split in _SPLIT_WORDS}
    for file in sorted(folder.rglob("*")):
        parts = file.relative_to(folder).parts
        if file.suffix.lower() != ".parquet" or any(part.startswith(".") for part in parts):
            continue
        for part in reversed(parts):
            words = re.findall("[a-z]+", part.lower())
            if splits := [split for split, names in _SPLIT_WORDS.items() if set(names) & set(words)]:
                if len(splits) > 1:
                    raise InputError(f"{file} is named for two splits.", f"Rename it. {_LAYOUT}")
                found[splits[0]].append(file)
                break
    chosen = {"train": found["train"], "test": found["test"] or found["validation"]}
    for split, files in chosen.items():
        if not files:
            raise InputError(f"{folder} has no Parquet files of a {split} split.", _LAYOUT)
        _check_shards(files, split)
    return chosen["train"], chosen["test"]


def _check_shards(files: list[Path], split: str) -> None:
    folders = sorted({file.parent for file in files})
    if len(folders) > 1:
        problem = f"there are files of the {split} split in several folders: {listing(folders, 4)}."
        raise InputError(problem, "Point the path at the folder of one configuration.")
    shards = [(int(m[1]), int(m[2])) for file in files if (m := re.search(r"(\d+)-of-(\d+)", file.name))]
    if shards and (len({total for _, total in shards}) > 1 or not len(files) == len(set(shards)) == shards[0][1]):
        raise InputError(
            f"the {split} split should have {shards[0][1]} files, but {folders[0]} has: "
            f"{listing((file.name for file in files), 8)}.",
            "Download what is missing, and remove copies.",
        )
    for first, second in itertools.combinations(files, 2):
        if filecmp.cmp(first, second, shallow=False):
            raise InputError(f"{first} and {second} are the same, so each image would count twice.", "Remove the copy.")


def _unreadable(file: Path, error: BaseException) -> InputError:
    remedy = "Download it again. In a clone of a data set's repository, run: git lfs pull."
    return InputError(f"{file} cannot be read as Parquet: {str(error).splitlines()[0]}.", remedy)


def _schema(file: Path) -> "pl.Schema":
    import polars as pl

    try:
        return pl.scan_parquet(file, glob=False).collect_schema()
    except (OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise _unreadable(file, error) from None


def _read(file: Path, column: str) -> "pl.Series":
    import polars as pl

    if column not in _schema(file):
        raise InputError(f'{file} lacks the column "{column}".', "Give all files of a data set the same columns.")
    try:
        return (
            pl.scan_parquet(file, glob=False).select(pl.nth(_schema(file).names().index(column))).collect().to_series()
        )
    except (OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise _unreadable(file, error) from None


def _column(schema: "pl.Schema", given: str | None, role: str, file: Path) -> str:
    import polars as pl

    def is_image(kind: Any) -> bool:
        return bool(kind == pl.Binary or (kind == pl.Struct and "bytes" in kind.to_schema()))

    fitting = [name for name, kind in schema.items() if is_image(kind) == (role == "image")]
    if given is None and role == "label":
        fitting = [name for usual in _LABEL_COLUMNS for name in fitting if name.lower() == usual][:1] or fitting
    if given in fitting or (given is None and len(fitting) == 1):
        return given or fitting[0]
    if given is not None:
        remedy = suggest(given, fitting, f"The columns that could hold {role}s are")
        raise InputError(f'{file} has no column "{given}" of {role}s.', remedy, where=(role,))
    remedy = f"Name it in the plan: data: {{path: ..., {role}: COLUMN}}. Images are encoded files, such as PNG."
    raise InputError(f"cannot tell which column of {file} holds the {role}s; it has {listing(schema)}.", remedy)


def _labels(splits: tuple[list[Path], list[Path]], column: str) -> list[NDArray[np.int64]]:
    """Whole numbers stay as they are, since a checkpoint's outputs follow them. Names are numbered in sorted order."""
    values = {file: _read(file, column).to_list() for split in splits for file in split}
    texts = sorted({value for listed in values.values() for value in listed if isinstance(value, str)})
    numerals = all(text.isdecimal() for text in texts)
    numbers = {text: int(text) if numerals else index for index, text in enumerate(texts)}
    for file, listed in values.items():
        for row, value in enumerate(listed):
            number = numbers[value] if isinstance(value, str) else value if numerals else None
            if not isinstance(number, int | float) or not 0 <= number < MOST_CLASSES or number != int(number):
                raise InputError(
                    f'{file}, row {row + 1}: "{column}" is {"empty" if value is None else value}, which is no class.',
                    "Every image needs a label: a whole number from 0 up, or in all files a name. "
                    "A split without labels cannot be scored.",
                )
            listed[row] = number
    result = [np.array([label for file in split for label in values[file]], dtype=np.int64) for split in splits]
    for split, labels in zip(splits, result, strict=True):
        if len(labels) < 2:
            raise InputError(f"{split[0]} and its split hold fewer than two images.", "Check the download.")
    if len(np.unique(result[0])) < 2:
        raise InputError(f'"{column}" in {splits[0][0]} has only one class.', "Name the label column: label: COLUMN.")
    return result


def _images(files: list[Path], column: str, count: int) -> NDArray[Any]:
    """(count, C, H, W). Greyscale images among colour ones get three equal channels."""
    images: NDArray[Any] | None = None
    for index, (place, pixels) in enumerate(_decoded(files, column)):
        if images is None:
            images = np.empty((count, *pixels.shape), dtype=pixels.dtype)
        if pixels.shape[1:] != images.shape[2:] or pixels.dtype != images.dtype:
            sizes = [
                f"{a.shape[-1]}x{a.shape[-2]} ({'8' if a.dtype == np.uint8 else '16'}-bit)" for a in (pixels, images)
            ]
            problem = f"{place}: this image is {sizes[0]}, but those before it are {sizes[1]}."
            raise InputError(problem, "Bring all images to one size and depth.")
        if len(pixels) > images.shape[1]:
            images = images.repeat(3, axis=1)
        images[index] = pixels
    assert images is not None
    return images


def _decoded(files: list[Path], column: str) -> Iterator[tuple[str, NDArray[Any]]]:
    from PIL import Image

    for file in files:
        for row, cell in enumerate(_read(file, column), 1):
            place = f"{file}, row {row}"
            content, path = (cell.get("bytes"), cell.get("path")) if isinstance(cell, dict) else (cell, None)
            try:
                with Image.open(file.parent / path if path and not content else io.BytesIO(content or b"")) as image:
                    pixels = _pixels(image)
            except (OSError, ValueError, TypeError, SyntaxError, Image.DecompressionBombError):
                problem = f'{place}: "{column}" holds no image that can be read.'
                raise InputError(
                    problem, "Store each image as the bytes of an 8- or 16-bit file, such as PNG."
                ) from None
            yield place, pixels


def _pixels(image: "Image") -> NDArray[Any]:
    from PIL import ImageOps

    if "exif" in image.info:
        image = ImageOps.exif_transpose(image) or image
    if image.mode.startswith("I;16"):
        return np.asarray(image, dtype=np.float32)[None] / np.float32(65535)
    if image.mode in ("I", "F"):
        raise ValueError("32-bit pixels have no known range")
    if image.mode in ("1", "L", "LA"):
        return np.asarray(image.convert("L"))[None]
    return np.asarray(image if image.mode == "RGB" else image.convert("RGBA"))[..., :3].transpose(2, 0, 1)
