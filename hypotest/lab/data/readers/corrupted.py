"""Read the corrupted test images of CIFAR-10-C and of data sets with the same layout.

Each corruption is one file, NAME.npy, which holds five corrupted copies of the test set, from the mildest to the most
severe.
"""

from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hypotest.lab.data.dataset import Dataset, Split
from hypotest.lab.hashing import hash_tensors
from hypotest.spec.errors import InputError, suggest_choices

NUM_SEVERITIES = 5
_FOLDER_HINT = "Unpack CIFAR-10-C.tar, or an archive with the same layout, and give the path of the resulting folder."


@dataclass(frozen=True, eq=False)
class CorruptedFile:
    """The test images under one corruption, at all severities.

    Attributes:
        path: The file of images.
        images: A memory-mapped array of shape (severities, N, C, H, W).
        labels: The N labels, which are the same for every severity.
        digest: A hash of the images and labels.
    """

    path: Path
    images: NDArray[Any]
    labels: NDArray[Any]
    digest: str

    def find_matching_positions(self, data: Dataset) -> NDArray[np.int64] | None:
        """Return, for each of the data's test images, the position in the file of an image of the same class.

        The result is None if the labels are already in the same order.

        Raises:
            InputError: If the file's shapes or classes differ from those of the test split.
        """
        test_labels = data.splits["test"].labels.cpu().numpy()
        if self.images.shape[1:] != (len(test_labels), *data.shape):
            raise InputError(
                f"this file has {len(self.labels):,} images of shape {self.images.shape[2:]} for each severity, but "
                f"the data has {len(test_labels):,} test images of shape {data.shape}.",
                "Use the corrupted images with the complete data set that they were made from.",
                code="corrupted_shape_mismatch",
                file=self.path,
            )
        if np.array_equal(test_labels, self.labels):
            return None
        if not np.array_equal(np.sort(test_labels), np.sort(self.labels)):
            raise InputError(
                "the labels in the labels.npy next to this file do not match those of the data's test images.",
                "Use the corrupted images with the data set that they were made from.",
                code="corrupted_class_mismatch",
                file=self.path,
            )
        # Pair the k-th test image of each class with the k-th image of that class in the file.
        positions_when_sorted_by_class = np.argsort(np.argsort(test_labels, kind="stable"))
        return np.argsort(self.labels, kind="stable")[positions_when_sorted_by_class]

    def get_split(self, severity: int, data: Dataset) -> Split:
        """Return the images of one severity (1 to 5) as a replacement for the data's test split."""
        images, file_positions = self.images[severity - 1], self.find_matching_positions(data)
        return Split(
            "test",
            np.ascontiguousarray(images if file_positions is None else images[file_positions]),
            data.splits["test"].labels,
        )


def find_corrupted_file(path: Path) -> Path:
    """Return the file's path, looking also in a subfolder such as CIFAR-10-C, which unpacking the archive creates."""
    return path if path.exists() else next(iter(sorted(path.parent.glob(f"*-C/{path.name}"))), path)


def read_corrupted_file(path: Path) -> CorruptedFile:
    """Open one corruption's file and the labels.npy beside it. Raise `InputError` if either is missing or invalid."""
    path = find_corrupted_file(path)
    if not path.exists():
        names = sorted(file.stem for file in (*path.parent.glob("*.npy"), *path.parent.glob("*-C/*.npy")))
        remedy = (
            suggest_choices(path.stem, (name for name in names if name != "labels"), "The available corruptions are")
            if names
            else _FOLDER_HINT
        )
        raise InputError(f"{path.parent} has no file {path.name}.", remedy, code="file_not_found")
    images, labels = _open_memory_mapped(path), _open_memory_mapped(path.with_name("labels.npy"))
    num_images = len(images) // NUM_SEVERITIES if images.ndim == 4 else 0
    if images.dtype != np.uint8 or not num_images or len(images) % NUM_SEVERITIES:
        raise InputError(
            f"this file holds an array of type {images.dtype} and shape {images.shape}, but it should hold 8-bit "
            "(uint8) images at five severities, with the shape (5 × N, H, W, C).",
            _FOLDER_HINT,
            code="invalid_corrupted_images",
            file=path,
        )
    # The labels are listed either once, or once for each severity.
    has_valid_shape = labels.shape in ((num_images,), (len(images),))
    if not has_valid_shape or (labels.reshape(-1, num_images) != labels[:num_images]).any():
        raise InputError(
            f"this file should hold the same {num_images:,} labels for each severity of {path.name}, but it does not.",
            _FOLDER_HINT,
            code="invalid_corrupted_labels",
            file=path.with_name("labels.npy"),
        )
    labels = labels[:num_images].astype(np.int64)
    # The file has the channels last.
    by_severity = images.reshape(NUM_SEVERITIES, num_images, *images.shape[1:]).transpose(0, 1, 4, 2, 3)
    return CorruptedFile(path, by_severity, labels, hash_tensors({"images": images, "labels": labels}))


def _open_memory_mapped(path: Path) -> NDArray[Any]:
    try:
        return np.lib.format.open_memmap(path, "r")
    except FileNotFoundError:
        raise InputError("this file is missing.", _FOLDER_HINT, code="file_not_found", file=path) from None
    except (OSError, ValueError, EOFError, SyntaxError, TokenError) as error:
        raise InputError(
            f"this is not a complete .npy file: {error}.",
            "Unpack the archive again.",
            code="invalid_numpy_file",
            file=path,
        ) from None
