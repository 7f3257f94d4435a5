"""The mean intersection over union (IoU) of a segmentation network, computed by `hypotest.metrics`.

The logits of a batch are reduced at once to pixel counts for each image and class, so they need not be kept.
"""

import torch

import hypotest.metrics as metrics
from hypotest.lab.blocks import assign_blocks
from hypotest.lab.data.dataset import ProgressCallback
from hypotest.lab.data.masks import IGNORED
from hypotest.lab.functions import UserCodeLoader
from hypotest.lab.intervened_model import IntervenedModel
from hypotest.lab.measures.base import (
    MeasureResult,
    build_scorer,
    compute_block_sums,
    compute_example_scores,
    compute_measure,
    mask_non_finite,
    to_measure_result,
    validate_measure,
)
from hypotest.lab.model_context import CheckFindings, ModelContext
from hypotest.lab.passes.ablations import Scorer
from hypotest.metrics.result import is_for_statistical_test
from hypotest.metrics.segmentation import require_enough_images
from hypotest.spec.errors import InputError
from hypotest.spec.formatting import format_list
from hypotest.spec.measures.iou import Iou

_MASKS_PER_BATCH = 32


@build_scorer.register
def _build_pixel_counter(measure: Iou, intervened_model: IntervenedModel, on_progress: ProgressCallback) -> Scorer:
    split_view = intervened_model.view(measure.split)

    def count(outputs: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
        """Return the pixels of each class in each image: those in the mask, in the intersection and in the union."""
        masks, num_classes = split_view.targets(index).cpu(), outputs.shape[1]
        predictions = outputs.max(1).indices.cpu().masked_fill(masks == IGNORED, IGNORED)
        correct_pixels = masks.masked_fill(predictions != masks, IGNORED)
        labelled, predicted, intersections = (
            _count_pixels(maps, num_classes) for maps in (masks, predictions, correct_pixels)
        )
        counts = torch.stack([labelled, intersections, labelled + predicted - intersections], dim=1)
        # An image whose outputs are not finite gets NaN counts.
        return mask_non_finite(counts.double(), outputs)

    return count


@compute_measure.register
def _compute_iou(
    measure: Iou, intervened_model: IntervenedModel, user_code: UserCodeLoader, on_progress: ProgressCallback
) -> MeasureResult:
    counts = compute_example_scores(measure, intervened_model, on_progress)
    if counts.isnan().any():  # The network has diverged.
        return {"value": torch.tensor(torch.nan, dtype=torch.float64)}
    labelled_pixels = counts[:, 0]  # The shape is (images, classes).
    class_occurs_in_masks = labelled_pixels.any(dim=0)
    classes = list(measure.classes) if measure.classes else class_occurs_in_masks
    pixel_counts = counts[:, :, classes].int()
    return _compute_mean_iou(pixel_counts, assign_blocks(intervened_model.view(measure.split))) | {
        "pixel_counts": pixel_counts
    }


@compute_block_sums.register
def _compute_iou_block_sums(measure: Iou, result: MeasureResult, blocks: torch.Tensor) -> torch.Tensor | None:
    has_several_blocks = len(blocks.unique()) > 1
    return (
        _compute_mean_iou(result["pixel_counts"], blocks)["blocks"]
        if "pixel_counts" in result and has_several_blocks
        else None
    )


def _compute_mean_iou(pixel_counts: torch.Tensor, blocks: torch.Tensor) -> MeasureResult:
    """Return the mean IoU under "value" and its block sums under "blocks", given each image's block number."""
    labelled, intersections, unions = (column.double().numpy() for column in pixel_counts.unbind(1))
    return to_measure_result(metrics.mean_iou(labelled, intersections, unions, blocks.numpy()))


@validate_measure.register
def _validate_iou(measure: Iou, model_context: ModelContext, name: str) -> CheckFindings:
    """Check that the classes occur in the scored masks, and in enough of them if the images are a sample."""
    split_view, split_phrase = model_context.view(measure.split), model_context.describe_split(measure.split)
    batches = torch.arange(len(split_view), device=split_view.ids.device).split(_MASKS_PER_BATCH)
    labelled = torch.cat(
        [_count_pixels(split_view.targets(index).cpu(), model_context.data.num_outputs) for index in batches]
    )
    present_classes = labelled.any(0).nonzero().flatten().tolist()
    absent_classes = [label for label in measure.classes or () if label not in present_classes]
    if absent_classes or not present_classes:
        absent = f"class {absent_classes[0]}" if absent_classes else "any class"
        raise InputError(
            f"the masks of {split_phrase} have no pixel of {absent}, so its IoU is undefined.",
            f"The classes that occur in them are: {format_list(present_classes, 30) or 'none'}.",
            code="unknown_class",
        )
    # `is_for_statistical_test()` is False only within `hypotest.measure`, which returns a value and tests nothing.
    if len(assign_blocks(split_view).unique()) < 2 and is_for_statistical_test():
        raise InputError(
            f"{split_phrase} has only one image or cluster, but iou needs at least two.",
            "Score more images.",
            code="too_few_examples",
        )
    if model_context.samples_examples:  # The analysis treats the scored images as a random sample.
        require_enough_images(labelled[:, list(measure.classes or present_classes)].double().numpy())
    return ()  # There are no notes or flaws to report.


def _count_pixels(class_maps: torch.Tensor, num_classes: int) -> torch.Tensor:
    """Return the number of pixels of each class in each image, with the shape (images, classes)."""
    return torch.stack([image[image != IGNORED].bincount(minlength=num_classes) for image in class_maps])
