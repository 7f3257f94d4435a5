"""The loaded data: a `Dataset` with a training and a test `Split`.

Inputs are kept on the device if they fit, and are otherwise copied there batch by batch. They may be images,
feature vectors, sequences, or ids that refer to tokenised texts in `Dataset.records`.
"""

import hashlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray

from hypotest.lab.data.clusters import ClusterNames, find_first_occurrences, number_clusters
from hypotest.lab.data.records import TensorRecords
from hypotest.lab.hashing import hash_tensors
from hypotest.lab.targets import CLASS_TARGETS, TargetType
from hypotest.spec.data import Normalize
from hypotest.spec.errors import InputError
from hypotest.spec.flaws import Flaw
from hypotest.spec.formatting import format_count
from hypotest.spec.notes import Note

LabelledArrays = tuple[NDArray[Any], NDArray[Any]]
"""Inputs of shape (N, C, ...), as uint8 or float32 and possibly memory-mapped, and their N targets."""

ValueKind = Literal["zero_to_one", "normalized", "any_range", "records"]
"""What `Split.inputs` returns.

- "zero_to_one": Values in [0, 1].
- "normalized": Values that were already normalised in the files.
- "any_range": Numbers of any range.
- "records": The ids of the examples in `Dataset.records`.
"""

TestSplitType = Literal["given", "drawn", "none", "same"]
"""How the test split was obtained.

- "given": The test examples come from the data's own test split. This also applies if the data has nothing but a test
  or validation split, which is then divided into one part for training and one for testing.
- "drawn": It was drawn at random from training data, or from data without named splits.
- "none": There is no separate test split, because all the data is used for testing (`test_share: 1`).
- "same": The data's test split is a copy of its training split.
"""

PixelScale = Literal["known", "unknown_unchanged", "unknown_divided"]
"""Whether the scale of the pixels is known. An image of floats, for example, may or may not run from 0 to 255.

- "known": The scale follows from the data's type, its range or the plan's `values` option.
- "unknown_unchanged": The scale is unknown, and the values are left as they are.
- "unknown_divided": The scale is unknown, and the values are divided by 255. This happens only for plans that were
  locked before format 3 of hypotest's files.
"""

ProgressCallback = Callable[[int], None]
"""Called with the amount of work that has just been done, counted in forward passes of one example."""

CHUNK_BYTES = 2**23
"""The approximate size of the chunks in which large arrays and files are processed."""

_HASH_BYTES = 8  # The size of a uint64.


def ignore_progress(num_passes: int) -> None:
    """Ignore a progress update. This is the default `ProgressCallback`."""


@dataclass(frozen=True, eq=False)
class Split:
    """The whole training or test split of a data set. An example's id is its position in the split.

    Attributes:
        name: "train" or "test".
        stored_inputs: A tensor on the labels' device, or a NumPy array from which each batch is copied to that device.
        labels: The class of each example. If the targets are not classes, all examples count as class 0.
        records: The examples themselves, if `stored_inputs` holds only their record ids.
        cluster_names: Each example's value in the column that the plan's `cluster` option names, if there is one.
        numbers_or_masks: The targets if they are numbers or masks, stored in the same way as `stored_inputs`.
    """

    name: str
    stored_inputs: torch.Tensor | NDArray[Any]
    labels: torch.Tensor
    records: TensorRecords | None = None
    cluster_names: ClusterNames | None = None
    numbers_or_masks: torch.Tensor | NDArray[Any] | None = None

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def input_hashes(self) -> NDArray[np.uint64]:
        """A hash of each example's input, for finding duplicates."""
        rows = (row for chunk in iter_chunks(self.stored_inputs) for row in chunk)
        # For records, a row holds only an id, so hash the example that it refers to.
        inputs = (self.records.get_identifying_bytes(int(row)) if self.records else row.tobytes() for row in rows)
        return np.frombuffer(b"".join(hashlib.sha256(content).digest()[:_HASH_BYTES] for content in inputs), np.uint64)

    @cached_property
    def first_occurrences(self) -> NDArray[np.intp]:
        """For each example, the position of the first example with the same input, which may be its own position."""
        return find_first_occurrences(self.input_hashes)

    @cached_property
    def clusters(self) -> NDArray[np.intp] | None:
        """Each example's cluster as a number from 0, or None if the plan defines no clusters.

        Clusters that contain the same input are merged, because duplicates are not independent either.
        """
        return None if self.cluster_names is None else number_clusters(self.cluster_names, self.input_hashes)

    @cached_property
    def has_duplicates(self) -> bool:
        return bool((self.first_occurrences != np.arange(len(self))).any())

    def inputs(self, index: torch.Tensor | slice) -> torch.Tensor:
        """Return the selected inputs on the labels' device. 8-bit values are converted to float32 in [0, 1]."""
        inputs = self._select_rows(self.stored_inputs, index)
        return inputs.float().div_(255) if inputs.dtype == torch.uint8 else inputs

    def targets(self, index: torch.Tensor | slice) -> torch.Tensor:
        """Return the classes, numbers or masks of the selected examples, on the labels' device."""
        targets = self._select_rows(self.labels if self.numbers_or_masks is None else self.numbers_or_masks, index)
        return targets if targets.is_floating_point() else targets.long()  # Masks are stored in fewer bits.

    def to_cpu(self) -> "Split":
        """Return the split with all its tensors on the CPU."""

        def move(rows: Any) -> Any:
            return rows.cpu() if isinstance(rows, torch.Tensor) else rows

        return replace(
            self,
            stored_inputs=move(self.stored_inputs),
            labels=move(self.labels),
            numbers_or_masks=move(self.numbers_or_masks),
        )

    def _select_rows(self, rows: torch.Tensor | NDArray[Any], index: torch.Tensor | slice) -> torch.Tensor:
        if isinstance(rows, torch.Tensor):
            return rows[index]
        selected = rows[index if isinstance(index, slice) else index.cpu().numpy()]
        return torch.from_numpy(np.require(selected, requirements=["WRITEABLE"])).to(self.labels.device)


@dataclass(frozen=True, eq=False)
class Dataset:
    """A loaded data set.

    Attributes:
        splits: The splits "train" and "test".
        classes: The labels that occur in the training split, in ascending order. Row r of any per-class statistics
            belongs to `classes[r]`.
        num_outputs: The number of outputs that a network needs. For classes and masks, it is at least the largest
            label plus one.
        digest: A hash of the inputs and labels.
        notes: What was done to the data while it was loaded, as sentences for the report.
        value_kind: What the inputs hold. Code that clips to [0, 1], or works in steps of 1/255, requires
            "zero_to_one".
        is_image_size_guessed: Whether images of several sizes were resized to a size that hypotest chose, because the
            plan sets none.
        test_split_type: How the test split was obtained.
        has_predefined_splits: Whether the data came with both splits, so that a pretrained network was presumably
            trained on the training split.
        pixel_scale: Whether the scale of the pixels is known.
        class_names: The name of each label, if the files name the classes.
        records: The examples, if they are dicts of tensors.
        table_digest: A hash of the clusters and, for texts that were read from a table, of all its columns. Cached
            results are recomputed if it changes. Such a change does not make the examples new for the purpose of
            preregistration, which only a change of `digest` does.
        has_integer_inputs: Whether the inputs came as integers, which a network may need unchanged.
        vocabulary_size: The number of tokens if the labels are the next tokens of prompts, and otherwise 0.
        flaws: The flaws that were found while the data was loaded.
        target_type: Whether the targets are classes, numbers or masks. The object has the methods that depend on this.
    """

    splits: dict[str, Split]
    classes: torch.Tensor
    num_outputs: int
    digest: str
    notes: tuple[Note, ...] = ()
    value_kind: ValueKind = "zero_to_one"
    is_image_size_guessed: bool = False
    test_split_type: TestSplitType = "given"
    has_predefined_splits: bool = True
    pixel_scale: PixelScale = "known"
    class_names: tuple[str, ...] = ()
    records: TensorRecords | None = None
    table_digest: str = ""
    has_integer_inputs: bool = False
    vocabulary_size: int = 0
    flaws: tuple[Flaw, ...] = ()
    target_type: TargetType = CLASS_TARGETS

    @classmethod
    def from_arrays(
        cls,
        train: LabelledArrays,
        test: LabelledArrays,
        device: torch.device,
        notes: tuple[Note, ...] = (),
        value_kind: ValueKind = "zero_to_one",
        target_type: TargetType = CLASS_TARGETS,
    ) -> "Dataset":
        """Build a data set from arrays that are already in their final layout, and hash them."""
        splits = {}
        arrays_to_hash: dict[str, NDArray[Any]] = {}
        for name, (inputs, targets) in (("train", train), ("test", test)):
            inputs, targets = np.ascontiguousarray(inputs), np.ascontiguousarray(targets)
            labels = target_type.get_classes(targets)  # These are all 0 if the targets are numbers or masks.
            splits[name] = Split(
                name,
                _move_to_device(inputs, device),
                torch.tensor(labels).to(device),
                numbers_or_masks=None if target_type is CLASS_TARGETS else _move_to_device(targets, device),
            )
            arrays_to_hash |= {f"{name}.images": inputs, f"{name}.labels": targets}
        (_, train_targets), (_, test_targets) = train, test
        classes = torch.from_numpy(np.unique(target_type.get_classes(train_targets))).to(device)
        num_outputs = max(map(target_type.count_outputs, (train_targets, test_targets)))
        digest = hash_tensors(arrays_to_hash)
        return cls(splits, classes, num_outputs, digest, notes, value_kind, target_type=target_type)

    @property
    def train(self) -> Split:
        return self.splits["train"]

    @property
    def device(self) -> torch.device:
        return self.classes.device

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one example."""
        return tuple(self.train.stored_inputs.shape[1:])

    @property
    def example_noun(self) -> str:
        """The word for one example in messages and reports."""
        if self.vocabulary_size:
            # A language model is scored either on plain texts or on prompts that each come with an answer.
            are_plain_texts = self.records and self.records.lacks_answers
            return "text" if are_plain_texts else "prompt"
        return "image" if len(self.shape) == 3 else "example"

    def get_class_indices(self, split: Split) -> torch.Tensor:
        """Return, for each example, the position of its label in `classes`.

        Raises:
            InputError: If a label does not occur in the training split.
        """
        index_of_label = torch.full((self.num_outputs,), -1, device=self.device)
        index_of_label[self.classes] = torch.arange(len(self.classes), device=self.device)
        indices = index_of_label[split.labels]
        if bool((indices < 0).any()):
            raise InputError(
                f"class {int(split.labels[indices < 0][0])} occurs in the {split.name} split but not in the training "
                "split, so its statistics cannot be estimated.",
                "Add examples of every class to the training split.",
                code="class_not_in_training",
            )
        return indices

    def resolve_normalization(self, requested: Normalize | Literal["none"] | None) -> Normalize:
        """Return the mean and standard deviation of each channel by which inputs are to be normalised.

        By default these are the training split's own, unless the data is already normalised or consists of records.

        Raises:
            InputError: If the plan's `normalize` option does not suit the data.
        """
        channels = self.shape[0] if self.shape else 1
        if self.records and isinstance(requested, Normalize):
            raise InputError(
                'the "normalize" option cannot be applied, because the examples are dicts of tensors, which are '
                "passed to the network unchanged.",
                'Remove the "normalize" option.',
                code="cannot_normalize_records",
                where=("normalize",),
            )
        if requested == "none" or (requested is None and self.value_kind in ("normalized", "records")):
            return Normalize(mean=(0.0,) * channels, std=(1.0,) * channels)
        if requested is None:
            return self._training_normalization
        if len(requested.mean) not in (1, channels) or len(requested.std) not in (1, channels):
            raise InputError(
                f'"normalize" has {format_count(len(requested.mean), "mean")} and '
                f"{format_count(len(requested.std), 'standard deviation')}, but the data has "
                f"{format_count(channels, 'channel')}.",
                'For both "mean" and "std", give one value for each channel, or a single value for all channels.',
                code="normalize_channel_mismatch",
                where=("normalize",),
            )
        are_normalized_images = self.value_kind == "normalized" and len(self.shape) == 3
        changes_values = any(requested.mean) or set(requested.std) != {1}
        if self.value_kind == "zero_to_one":
            requested.check_pixel_scale()  # This rejects a mean or std that is meant for pixels in [0, 255].
        elif are_normalized_images and changes_values:
            raise InputError(
                'the images are already normalised, so the "normalize" option would normalise them a second time.',
                'Remove the "normalize" option, or provide the images as pixel values in [0, 1].',
                code="already_normalized",
                where=("normalize",),
            )
        mean = requested.mean * channels if len(requested.mean) == 1 else requested.mean
        std = requested.std * channels if len(requested.std) == 1 else requested.std
        return Normalize(mean=mean, std=std)

    @cached_property
    def _training_normalization(self) -> Normalize:
        mean, std = compute_channel_mean_std(self.train.stored_inputs, recentre=self.value_kind != "zero_to_one")
        nonzero_std = np.where(std > 1e-6, std, 1.0)  # A constant channel is left unscaled.
        return Normalize(mean=tuple(mean.tolist()), std=tuple(nonzero_std.tolist()))


def iter_chunks(inputs: torch.Tensor | NDArray[Any]) -> Iterator[NDArray[Any]]:
    """Yield consecutive chunks of examples as NumPy arrays. The chunk size depends only on the shape and the type."""
    chunk_size = max(1, CHUNK_BYTES // max(1, math.prod(inputs.shape[1:]) * inputs.itemsize))
    for start in range(0, len(inputs), chunk_size):
        chunk = inputs[start : start + chunk_size]
        yield chunk.cpu().numpy() if isinstance(chunk, torch.Tensor) else chunk


def compute_channel_mean_std(inputs: torch.Tensor | NDArray[Any], recentre: bool) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return each channel's mean and standard deviation, with 8-bit values scaled to [0, 1].

    The sums are taken on the CPU in float64, so that every device normalises by exactly the same numbers. `recentre`
    subtracts the first example's mean beforehand, which avoids cancellation if the mean is large and the variance
    small.
    """
    first_chunk = next(iter_chunks(inputs))
    channels = first_chunk.shape[1]
    scale = 255 if first_chunk.dtype == np.uint8 else 1
    first_mean = first_chunk[0].reshape(channels, -1).mean(axis=1, dtype=np.float64)
    centre = first_mean if recentre else np.zeros(channels)
    total, sum_of_squares = np.zeros(channels), np.zeros(channels)
    for chunk in iter_chunks(inputs):
        flat = chunk.reshape(len(chunk), channels, -1)  # The axes are example (n), channel (c) and pixel (p).
        flat = flat - centre[:, None] if recentre else flat
        total += flat.sum(axis=(0, 2), dtype=np.float64)
        sum_of_squares += np.einsum("ncp,ncp->c", flat, flat, dtype=np.float64)
    count = math.prod(inputs.shape) // channels
    mean = total / count / scale
    mean_square = sum_of_squares / count / scale**2
    return mean + centre / scale, np.sqrt(np.maximum(mean_square - mean**2, 0))


def get_split_memory_budget(device: torch.device) -> int:
    """Return how many bytes one split may take on an accelerator. The remaining memory is left for the networks."""
    if device.type != "cuda":
        return 2**30
    free_bytes, _ = torch.cuda.mem_get_info(device.index)
    return free_bytes // 4


def fits_on_accelerator(device: torch.device, num_bytes: int) -> bool:
    """Return whether `device` is an accelerator with room to keep `num_bytes` of inputs."""
    return device.type != "cpu" and num_bytes <= get_split_memory_budget(device)


def _move_to_device(inputs: NDArray[Any], device: torch.device) -> torch.Tensor | NDArray[Any]:
    """Return the inputs as a tensor on the device, or as the array if they are too large or memory-mapped."""
    if device.type != "cpu" and inputs.nbytes > get_split_memory_budget(device):
        return inputs
    if inputs.flags.writeable:
        return torch.from_numpy(inputs).to(device)
    if device.type == "cpu":  # The array is memory-mapped, and torch has no read-only tensors.
        return inputs
    torch_dtype = torch.from_numpy(inputs[:0].copy()).dtype
    tensor = torch.empty(inputs.shape, dtype=torch_dtype, device=device)
    start = 0
    for chunk in iter_chunks(inputs):
        tensor[start : start + len(chunk)] = torch.from_numpy(chunk.copy()).to(device)
        start += len(chunk)
    return tensor
