"""Data sets: images and labels that live on the device as a whole."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray

from hypotest.lab.digests import tensor_digest
from hypotest.spec.data import Normalize
from hypotest.spec.errors import InputError

Arrays = tuple[NDArray[Any], NDArray[np.int64]]
"""Images (N, C, H, W), as 8-bit levels or floats in [0, 1], and their labels (N,)."""

Tick = Callable[[int], None]
"""Told the number of images that have just been through a network."""


def no_tick(images: int) -> None:
    """The `Tick` of a caller that shows no progress."""


@dataclass(frozen=True, eq=False)
class Split:
    """Images and labels. An image's id is its position in the split."""

    name: str
    images: torch.Tensor
    labels: torch.Tensor

    def __len__(self) -> int:
        return len(self.labels)

    def pixels(self, index: torch.Tensor | slice) -> torch.Tensor:
        """The chosen images as float32 in [0, 1]."""
        images = self.images[index]
        return images.float() / 255 if images.dtype == torch.uint8 else images


@dataclass(frozen=True, eq=False)
class Dataset:
    splits: dict[str, Split]
    classes: torch.Tensor
    """The labels that occur in the training split, in ascending order. Row r of a class table is `classes[r]`'s."""
    outputs: int
    """The largest label plus one."""
    digest: str
    notes: tuple[str, ...] = ()
    """What was done to the data on reading, as sentences for the report."""

    @classmethod
    def from_arrays(cls, train: Arrays, test: Arrays, device: torch.device) -> "Dataset":
        tensors = {
            f"{name}.{part}": torch.from_numpy(np.ascontiguousarray(array))
            for name, arrays in (("train", train), ("test", test))
            for part, array in zip(("images", "labels"), arrays, strict=True)
        }
        splits = {
            name: Split(name, tensors[f"{name}.images"].to(device), tensors[f"{name}.labels"].to(device))
            for name in ("train", "test")
        }
        classes = torch.from_numpy(np.unique(train[1])).to(device)
        return cls(splits, classes, int(max(train[1].max(), test[1].max())) + 1, tensor_digest(tensors))

    @property
    def train(self) -> Split:
        return self.splits["train"]

    @property
    def device(self) -> torch.device:
        return self.classes.device

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.train.images.shape[1:])

    def class_rows(self, split: Split) -> torch.Tensor:
        """For each image, the position of its label in `classes`."""
        table = torch.full((self.outputs,), -1, device=self.device)
        table[self.classes] = torch.arange(len(self.classes), device=self.device)
        rows = table[split.labels]
        if bool((rows < 0).any()):
            raise InputError(
                f"class {int(split.labels[rows < 0][0])} is in the {split.name} split, but has no training image "
                "to take its statistics from.",
                "Give the training split images of every class.",
            )
        return rows

    def normalization(self, given: Normalize | Literal["none"] | None) -> Normalize:
        """One mean and spread for each channel: those given, or else the training split's own."""
        if given is None:
            return self._moments
        channels = self.shape[0]
        if given == "none":
            return Normalize(mean=(0.0,) * channels, std=(1.0,) * channels)
        if not {len(given.mean), len(given.std)} <= {1, channels}:
            raise InputError(
                f"normalize has {len(given.mean)} means and {len(given.std)} spreads, "
                f"but the images have {channels} channel{'s' * (channels > 1)}.",
                "Give one value for each channel, or one for all.",
                where=("normalize",),
            )
        return Normalize(mean=(given.mean * channels)[:channels], std=(given.std * channels)[:channels])

    @cached_property
    def _moments(self) -> Normalize:
        # Summed on the host in float64, so that every device normalises by the very same numbers.
        images = self.train.images.cpu().numpy()
        scale = 255 if images.dtype == np.uint8 else 1
        count = images.size // images.shape[1]
        mean = images.sum(axis=(0, 2, 3), dtype=np.float64) / count / scale
        square = np.einsum("nchw,nchw->c", images, images, dtype=np.float64) / count / scale**2
        std = np.sqrt(np.maximum(square - mean**2, 0))
        return Normalize(mean=tuple(mean.tolist()), std=tuple(np.where(std > 1e-6, std, 1.0).tolist()))
