"""Semantic segmentation: each pixel has a class or is ignored, and a network gives logits for each pixel."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch.nn import functional

from hypotest.lab.attacks.gradients import attack_objective
from hypotest.lab.data.masks import IGNORED, MASK_NAMES, compact_mask, prepare_masks, to_raw_mask_vector
from hypotest.lab.data.raw import RawSplit
from hypotest.lab.data.split_names import LABEL_NAMES
from hypotest.lab.models.inspection.outputs import LogitExtractor, OutputExtractor, find_float_tensors
from hypotest.lab.models.inspection.tracing import ForwardTrace
from hypotest.lab.targets.base import TargetColumns, TargetType
from hypotest.spec.data import DataOptions
from hypotest.spec.notes import Note


class MaskTargets(TargetType):
    """The targets have the shape (examples, height, width), and the logits (examples, classes, height, width)."""

    name = "masks"
    usual_column_names = (*MASK_NAMES, *LABEL_NAMES)
    is_per_pixel = True

    def to_compact_form(self, target: Any) -> Any:
        """Return one example's mask as an array that takes little memory."""
        return compact_mask(target)

    def read(
        self, columns: TargetColumns, notes: list[Note], get_location: Callable[[int], str] | None = None
    ) -> list[NDArray[Any]]:
        """Return each column as a one-dimensional array of objects, with one mask for each example.

        The masks are not yet checked or resized, which `prepare` does. Each is kept with its location, for error
        messages. `get_location` gives that location, such as a file and a row, from the example's position.
        """
        return [to_raw_mask_vector(location, column, get_location) for location, column in columns]

    def prepare(
        self, raw_splits: Sequence[RawSplit], input_shape: tuple[int, ...], options: DataOptions, notes: list[Note]
    ) -> list[NDArray[Any]]:
        return prepare_masks(raw_splits, input_shape, options, notes)

    def build_extractor(
        self, trace: ForwardTrace, batch_shape: tuple[int, ...], num_outputs: int | None, network_name: str
    ) -> OutputExtractor:
        """Return an object that finds the logits in the network's output. `trace` records one sample forward pass."""
        return _PixelLogitExtractor(trace, batch_shape, num_outputs, network_name)

    def loss(self, outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """Return the mean cross-entropy of the batch's labelled pixels, or 0 if it has none."""
        # On CUDA, the reduction inside `cross_entropy` is not deterministic for images.
        losses = functional.cross_entropy(outputs, targets, ignore_index=IGNORED, reduction="none")
        return losses.sum() / (targets != IGNORED).sum().clamp_min(1)

    def example_losses(self, outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """Return the mean cross-entropy of each image's labelled pixels, or 0 if it has none."""
        is_labelled = targets != IGNORED
        # `attack_objective` is log((1 - p) / p), where p is the probability of the true class, so its softplus is the
        # cross-entropy. Computed in this way, its gradient does not round to zero where the network is confident.
        losses = functional.softplus(attack_objective(outputs, targets.clamp_min(0)))
        return (losses * is_labelled).sum((1, 2)) / is_labelled.sum((1, 2)).clamp_min(1)


class _PixelLogitExtractor(LogitExtractor):
    """Extracts the logits of each pixel, and enlarges them to the size of the image if they are smaller."""

    _wrong_output_remedy = (
        "Use a segmentation network, and make its forward return only the logits, with the shape (examples, classes, "
        "height, width). Their height and width must be those of the image, or those divided by a whole number."
    )

    def __init__(
        self, trace: ForwardTrace, batch_shape: tuple[int, ...], n_classes: int | None, network_name: str
    ) -> None:
        batch_size, _, height, width = batch_shape
        self._image_size = height, width
        super().__init__(trace, batch_size, n_classes, network_name)
        logit_height, logit_width = super().logits(trace.output, batch_size).shape[2:]
        if (logit_height, logit_width) != self._image_size:
            text = (
                f"Its logits of {logit_height}×{logit_width} pixels are enlarged to the masks' {height}×{width} by "
                "bilinear interpolation, without aligning the corners."
            )
            self.notes.append(Note("logits_enlarged", text))

    def logits(self, output: object, batch_size: int, training: bool = False) -> torch.Tensor:
        logits = super().logits(output, batch_size, training)
        if logits.shape[2:] == self._image_size:
            return logits
        return functional.interpolate(logits, self._image_size, mode="bilinear", align_corners=False)

    def _find_tensors(self, output: object) -> list[torch.Tensor]:
        # torchvision's segmentation models return the logits under "out", and those of an auxiliary head under "aux".
        return find_float_tensors(output["out"] if isinstance(output, Mapping) and "out" in output else output)

    def _reshape(self, tensor: torch.Tensor, batch_size: int) -> torch.Tensor | None:
        if tensor.dim() == 3:  # There is one logit for each pixel.
            tensor = tensor[:, None]
        is_usable = (
            tensor.dim() == 4
            and len(tensor) == batch_size
            and _is_image_size_over_stride(tensor.shape[2:], self._image_size)
        )
        return tensor if is_usable else None


def _is_image_size_over_stride(output_size: Sequence[int], image_size: Sequence[int]) -> bool:
    """Return whether the output's size is the image's size divided by one whole stride, rounded either way.

    Unpadded convolutions give other sizes. Their outputs describe only the middle of the image, so stretching them
    would compare the wrong pixels. A single position is the output of a classifier.
    """
    if tuple(output_size) == (1, 1):
        return False
    return any(
        all(abs(side / stride - output_side) < 1 for side, output_side in zip(image_size, output_size, strict=True))
        for stride in range(1, max(image_size))
    )
