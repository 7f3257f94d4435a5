"""Data sets: images and labels, on the device where they fit, and else fetched batch by batch."""

import hashlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray

from hypotest.lab.data.records import Records
from hypotest.lab.digests import tensor_digest
from hypotest.spec.data import Normalize
from hypotest.spec.errors import InputError
from hypotest.spec.flaws import Flaw
from hypotest.spec.wording import counted

Arrays = tuple[NDArray[Any], NDArray[np.int64]]
"""Images (N, C, ...), as 8-bit levels or float32, and their labels (N,). The images may be mapped from a file."""

Values = Literal["unit", "normalized", "other", "records"]
"""What `Split.pixels` gives: values in [0, 1], values that came normalised, numbers of any range, or the examples'
numbers in `Dataset.records`."""

Division = Literal["given", "drawn", "none", "same"]
"""Where the test split is from: the data or a named split of it; a draw from data that has no named split; all of the
data, by `test_share: 1`; or the data's own, which is its training split over again."""

Scale = Literal["known", "open", "guessed"]
"""Images that are neither 8-bit nor 16-bit may still hold levels from 0 to 255. Unless the plan says which, their scale
is "open", and they are left as they are. Under a lock before format 3 it is "guessed", and they are divided by 255."""

Tick = Callable[[int], None]
"""Told of work that has just been done, in forward passes of one image."""

CHUNK_BYTES = 2**23


def no_tick(images: int) -> None:
    """The `Tick` of a caller that shows no progress."""


@dataclass(frozen=True, eq=False)
class Split:
    """Images and labels. An image's id is its position in the split."""

    name: str
    images: torch.Tensor | NDArray[Any]
    """A tensor on the labels' device, or an array on the host, from which each batch is copied."""
    labels: torch.Tensor
    records: Records | None = None
    """The examples themselves, if `images` holds only their numbers."""

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def contents(self) -> NDArray[np.uint64]:
        """A hash of each example's input, by which copies are found."""
        rows = (row for chunk in chunks(self.images) for row in chunk)
        inputs = (self.records.content(int(row)) if self.records else row.tobytes() for row in rows)
        return np.frombuffer(b"".join(hashlib.sha256(content).digest()[:8] for content in inputs), np.uint64)

    @cached_property
    def originals(self) -> NDArray[np.intp]:
        """For each example, the position of the first one with the same input. That is its own unless it is a copy."""
        _, firsts, groups = np.unique(self.contents, return_index=True, return_inverse=True)
        return firsts[groups]

    @cached_property
    def has_copies(self) -> bool:
        return bool((self.originals != np.arange(len(self))).any())

    def pixels(self, index: torch.Tensor | slice) -> torch.Tensor:
        """The chosen images as float32 on the labels' device. 8-bit levels are brought to [0, 1]."""
        if isinstance(self.images, torch.Tensor):
            images = self.images[index]
        else:
            chosen = self.images[index if isinstance(index, slice) else index.cpu().numpy()]
            images = torch.from_numpy(np.require(chosen, requirements="W")).to(self.labels.device)
        return images.float().div_(255) if images.dtype == torch.uint8 else images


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
    values: Values = "unit"
    """Whatever clips to [0, 1], or counts in pixel levels, needs "unit"."""
    guessed_size: bool = False
    """Whether the images had several sizes, and were brought to one that the plan does not give."""
    division: Division = "given"
    has_own_splits: bool = True
    """Whether the data came with both splits, so that a network from elsewhere was presumably trained on `train`."""
    scale: Scale = "known"
    names: tuple[str, ...] = ()
    """The names of the classes, by label, where the files name them."""
    records: Records | None = None
    table_digest: str = ""
    """That of the other columns of texts. They decide what is stored, but not which examples have been seen."""
    is_whole: bool = False
    """Whether the examples came as integers, which a network may need as they were."""
    vocabulary: int = 0
    """The number of tokens, if the labels are those that follow prompts."""
    flaws: tuple[Flaw, ...] = ()

    @classmethod
    def from_arrays(
        cls, train: Arrays, test: Arrays, device: torch.device, notes: tuple[str, ...] = (), values: Values = "unit"
    ) -> "Dataset":
        splits = {}
        contents: dict[str, NDArray[Any]] = {}
        for name, (images, labels) in (("train", train), ("test", test)):
            images, labels = np.ascontiguousarray(images), np.array(labels)
            splits[name] = Split(name, _placed(images, device), torch.from_numpy(labels).to(device))
            contents |= {f"{name}.images": images, f"{name}.labels": labels}
        classes = torch.from_numpy(np.unique(train[1])).to(device)
        outputs = int(max(train[1].max(), test[1].max())) + 1
        return cls(splits, classes, outputs, tensor_digest(contents), notes, values)

    @property
    def train(self) -> Split:
        return self.splits["train"]

    @property
    def device(self) -> torch.device:
        return self.classes.device

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.train.images.shape[1:])

    @property
    def noun(self) -> str:
        """What an example is."""
        return "prompt" if self.vocabulary else "image" if len(self.shape) == 3 else "example"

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
        """One mean and spread for each channel: by default the training split's own, unless it came normalised."""
        channels = self.shape[0] if self.shape else 1
        if self.records and isinstance(given, Normalize):
            problem = "the examples are mappings of tensors, which reach the network as they are."
            raise InputError(problem, "Remove normalize.", where=("normalize",))
        if given == "none" or (given is None and self.values in ("normalized", "records")):
            return Normalize(mean=(0.0,) * channels, std=(1.0,) * channels)
        if given is None:
            return self._moments
        if not {len(given.mean), len(given.std)} <= {1, channels}:
            raise InputError(
                f"normalize has {len(given.mean)} means and {len(given.std)} spreads, "
                f"but the images have {counted(channels, 'channel')}.",
                "Give one value for each channel, or one for all.",
                where=("normalize",),
            )
        if self.values == "unit":
            given.check_for_pixels()
        elif self.values == "normalized" and len(self.shape) == 3 and (any(given.mean) or set(given.std) != {1}):
            raise InputError(
                "the images are already normalised, so this would normalise them twice.",
                "Remove normalize, or keep it and give the images as pixels in [0, 1].",
                where=("normalize",),
            )
        return Normalize(mean=(given.mean * channels)[:channels], std=(given.std * channels)[:channels])

    @cached_property
    def _moments(self) -> Normalize:
        mean, std = moments(self.train.images, recentre=self.values != "unit")
        return Normalize(mean=tuple(mean.tolist()), std=tuple(np.where(std > 1e-6, std, 1.0).tolist()))


def chunks(images: torch.Tensor | NDArray[Any]) -> Iterator[NDArray[Any]]:
    """Consecutive runs of images on the host. The shape and type alone decide where they are cut."""
    step = max(1, CHUNK_BYTES // max(1, math.prod(images.shape[1:]) * images.itemsize))
    for start in range(0, len(images), step):
        chunk = images[start : start + step]
        yield chunk.cpu().numpy() if isinstance(chunk, torch.Tensor) else chunk


def moments(images: torch.Tensor | NDArray[Any], recentre: bool) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each channel's mean and spread. `recentre` guards a small spread around a large mean against cancellation.

    They are summed on the host in float64, so that every device normalises by the very same numbers.
    """
    first = next(chunks(images))
    channels, scale = first.shape[1], 255 if first.dtype == np.uint8 else 1
    centre = first[0].reshape(channels, -1).mean(axis=1, dtype=np.float64) * recentre
    total, squares = np.zeros(channels), np.zeros(channels)
    for chunk in chunks(images):
        flat = chunk.reshape(len(chunk), channels, -1)
        flat = flat - centre[:, None] if recentre else flat
        total += flat.sum(axis=(0, 2), dtype=np.float64)
        squares += np.einsum("ncp,ncp->c", flat, flat, dtype=np.float64)
    count = math.prod(images.shape) // channels
    mean, square = total / count / scale, squares / count / scale**2
    return mean + centre / scale, np.sqrt(np.maximum(square - mean**2, 0))


def room_on(device: torch.device) -> int:
    """The bytes that one split may take on an accelerator. The rest is left to the networks."""
    return torch.cuda.mem_get_info(device.index)[0] // 4 if device.type == "cuda" else 2**30


def stays_on(device: torch.device, size: int) -> bool:
    """Whether images of so many bytes, once made, are kept on an accelerator."""
    return device.type != "cpu" and size <= room_on(device)


def _placed(images: NDArray[Any], device: torch.device) -> torch.Tensor | NDArray[Any]:
    if device.type != "cpu" and images.nbytes > room_on(device):
        return images
    if images.flags.writeable:
        return torch.from_numpy(images).to(device)
    if device.type == "cpu":  # mapped from a file; torch has no tensor that is read-only
        return images
    placed = torch.empty(images.shape, dtype=torch.from_numpy(images[:0].copy()).dtype, device=device)
    start = 0
    for chunk in chunks(images):
        placed[start : start + len(chunk)] = torch.from_numpy(chunk.copy()).to(device)
        start += len(chunk)
    return placed
