"""Read the corrupted test images of CIFAR-10-C and of data sets with the same layout.

Each corruption is one file, NAME.npy, which holds the test images five times in order of increasing severity.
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
_FOLDER_HINT = "Give the folder that CIFAR-10-C.tar unpacks to."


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

    def match_order(self, data: Dataset) -> NDArray[np.int64] | None:
        """Return, for each of the data's test images, the position in the file of an image of the same class.

        The result is None if the labels are already in the same order.

        Raises:
            InputError: If the file's shapes or classes differ from those of the test split.
        """
        test_labels = data.splits["test"].labels.cpu().numpy()
        if self.images.shape[1:] != (len(test_labels), *data.shape):
            problem = (
                f"each severity has {len(self.labels):,} images of the shape {self.images.shape[2:]}, but the data has "
                f"{len(test_labels):,} test images of the shape {data.shape}."
            )
            raise InputError(
                problem,
                "Use the files with the whole set that they were made from.",
                code="corrupted_shape_mismatch",
                file=self.path,
            )
        if np.array_equal(test_labels, self.labels):
            return None
        if not np.array_equal(np.sort(test_labels), np.sort(self.labels)):
            problem = "its labels.npy has other classes than the data's test images."
            raise InputError(
                problem,
                "Use the files with the set that they were made from.",
                code="corrupted_class_mismatch",
                file=self.path,
            )
        # Pair the k-th test image of each class with the k-th image of that class in the file.
        rank_by_class = np.argsort(np.argsort(test_labels, kind="stable"))
        return np.argsort(self.labels, kind="stable")[rank_by_class]

    def get_split(self, severity: int, data: Dataset) -> Split:
        """Return the images of one severity (1 to 5) as a replacement for the data's test split."""
        images, order = self.images[severity - 1], self.match_order(data)
        return Split(
            "test", np.ascontiguousarray(images if order is None else images[order]), data.splits["test"].labels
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
            suggest_choices(path.stem, (name for name in names if name != "labels"), "It has")
            if names
            else _FOLDER_HINT
        )
        raise InputError(f"{path.parent} has no {path.name}.", remedy, code="file_not_found")
    images, labels = _map_array(path), _map_array(path.with_name("labels.npy"))
    count = len(images) // NUM_SEVERITIES if images.ndim == 4 else 0
    if images.dtype != np.uint8 or not count or len(images) % NUM_SEVERITIES:
        problem = f"this holds {images.dtype} of the shape {images.shape}, not 8-bit images at five severities."
        raise InputError(problem, _FOLDER_HINT, code="invalid_corrupted_images", file=path)
    # The labels are listed either once, or once for each severity.
    if labels.shape not in ((count,), (len(images),)) or (labels.reshape(-1, count) != labels[:count]).any():
        problem = f"this does not give the same {count:,} labels for each severity of {path.name}."
        raise InputError(problem, _FOLDER_HINT, code="invalid_corrupted_labels", file=path.with_name("labels.npy"))
    labels = labels[:count].astype(np.int64)
    # The file has the channels last.
    by_severity = images.reshape(NUM_SEVERITIES, count, *images.shape[1:]).transpose(0, 1, 4, 2, 3)
    return CorruptedFile(path, by_severity, labels, hash_tensors({"images": images, "labels": labels}))


def _map_array(path: Path) -> NDArray[Any]:
    try:
        return np.lib.format.open_memmap(path, "r")
    except FileNotFoundError:
        raise InputError("this file is missing.", _FOLDER_HINT, code="file_not_found", file=path) from None
    except (OSError, ValueError, EOFError, SyntaxError, TokenError) as error:
        raise InputError(
            f"this is no whole .npy file: {error}.", "Unpack the archive again.", code="invalid_numpy_file", file=path
        ) from None
