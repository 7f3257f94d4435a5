"""The files of CIFAR-10-C and its like: NAME.npy holds the test images five times over, by rising severity."""

from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hypotest.lab.data.dataset import Dataset, Split
from hypotest.lab.digests import tensor_digest
from hypotest.spec.errors import InputError, suggest

SEVERITIES = 5
_UNPACK = "Give the folder that CIFAR-10-C.tar unpacks to."


@dataclass(frozen=True, eq=False)
class CorruptedFile:
    path: Path
    images: NDArray[Any]
    """The images as (severities, N, C, H, W), mapped from the file."""
    labels: NDArray[Any]
    digest: str

    def order(self, data: Dataset) -> NDArray[np.int64] | None:
        """The file's order, or None if it has that of the data's test images.

        For each of those, it gives one of its class.
        """
        own = data.splits["test"].labels.cpu().numpy()
        if self.images.shape[1:] != (len(own), *data.shape):
            problem = (
                f"each severity has {len(self.labels):,} images of the shape {self.images.shape[2:]}, but the data has "
                f"{len(own):,} test images of the shape {data.shape}."
            )
            raise InputError(problem, "Use the files with the whole set that they were made from.", file=self.path)
        if np.array_equal(own, self.labels):
            return None
        if not np.array_equal(np.sort(own), np.sort(self.labels)):
            problem = "its labels.npy has other classes than the data's test images."
            raise InputError(problem, "Use the files with the set that they were made from.", file=self.path)
        return np.argsort(self.labels, kind="stable")[np.argsort(np.argsort(own, kind="stable"))]

    def split(self, severity: int, data: Dataset) -> Split:
        images, order = self.images[severity - 1], self.order(data)
        return Split(
            "test", np.ascontiguousarray(images if order is None else images[order]), data.splits["test"].labels
        )


def find_file(path: Path) -> Path:
    """The archive's own folder may lie inside the one that the plan names."""
    return path if path.exists() else next(iter(sorted(path.parent.glob(f"*-C/{path.name}"))), path)


def read_corrupted(path: Path) -> CorruptedFile:
    path = find_file(path)
    if not path.exists():
        names = sorted(file.stem for file in (*path.parent.glob("*.npy"), *path.parent.glob("*-C/*.npy")))
        remedy = suggest(path.stem, (name for name in names if name != "labels"), "It has") if names else _UNPACK
        raise InputError(f"{path.parent} has no {path.name}.", remedy)
    images, labels = _array(path), _array(path.with_name("labels.npy"))
    count = len(images) // SEVERITIES if images.ndim == 4 else 0
    if images.dtype != np.uint8 or not count or len(images) % SEVERITIES:
        problem = f"this holds {images.dtype} of the shape {images.shape}, not 8-bit images at five severities."
        raise InputError(problem, _UNPACK, file=path)
    if labels.shape not in ((count,), (len(images),)) or (labels.reshape(-1, count) != labels[:count]).any():
        problem = f"this does not give the same {count:,} labels for each severity of {path.name}."
        raise InputError(problem, _UNPACK, file=path.with_name("labels.npy"))
    labels = labels[:count].astype(np.int64)
    by_severity = images.reshape(SEVERITIES, count, *images.shape[1:]).transpose(0, 1, 4, 2, 3)
    return CorruptedFile(path, by_severity, labels, tensor_digest({"images": images, "labels": labels}))


def _array(path: Path) -> NDArray[Any]:
    try:
        return np.lib.format.open_memmap(path, "r")
    except FileNotFoundError:
        raise InputError("this file is missing.", _UNPACK, file=path) from None
    except (OSError, ValueError, EOFError, SyntaxError, TokenError) as error:
        raise InputError(f"this is no whole .npy file: {error}.", "Unpack the archive again.", file=path) from None
