"""The mean intersection over union (IoU) of a semantic segmentation, from the pixel counts of each image."""

import numpy as np
from numpy.typing import ArrayLike

from hypotest.metrics.result import Blocks, Floats, MetricResult, SampleLimits, divide, is_for_statistical_test
from hypotest.spec.errors import InputError

MIN_IMAGES_PER_CLASS = 5
"""The smallest harmonic mean, over the classes, of the number of images in which a class occurs."""


def mean_iou(true_pixel_counts: Floats, intersections: Floats, unions: Floats, blocks: ArrayLike) -> MetricResult:
    """Return the mean of the classes' IoUs, as `sklearn.metrics.jaccard_score(average="macro")` does for all pixels.

    Args:
        true_pixel_counts: For each image and class, the number of pixels of that class. Each class must have some.
        intersections: For each image and class, the number of pixels that have the class and are predicted to.
        unions: For each image and class, the number of pixels that have the class or are predicted to.
        blocks: The block number of each image.
    """
    image_blocks = Blocks(blocks)
    class_ious = intersections.sum(axis=0) / unions.sum(axis=0)
    remaining_intersections, remaining_unions = (
        np.stack([image_blocks.leave_one_out_sums(column) for column in counts.T], axis=1)
        for counts in (intersections, unions)
    )
    # A class that has pixels in only one block keeps its IoU when that block is left out.
    ious_without_block = np.where(remaining_unions > 0, divide(remaining_intersections, remaining_unions), class_ious)
    return image_blocks.jackknife_result(
        float(class_ious.mean()),
        ious_without_block.mean(axis=1),
        _compute_sample_limits(true_pixel_counts, image_blocks),
    )


def require_enough_images(true_pixel_counts: Floats) -> None:
    """Raise `InputError` if the classes occur in too few images for a verdict about new images.

    The IoU of a class is a ratio, whose bias is inversely proportional to the number of its images. Averaging over many
    classes shrinks the standard error but not this bias, so the harmonic mean of those numbers is what matters.
    """
    n_images = (true_pixel_counts > 0).sum(axis=0)
    harmonic_mean = len(n_images) / (1 / n_images).sum()
    # `is_for_statistical_test` is false inside `hypotest.measure`, which returns a value without testing anything.
    if harmonic_mean < MIN_IMAGES_PER_CLASS - 1e-9 and is_for_statistical_test():
        raise InputError(
            f"iou needs its classes to occur in at least {MIN_IMAGES_PER_CLASS} images on average, but the harmonic "
            f"mean is only {harmonic_mean:.2f}, and the rarest class occurs in {n_images.min()}. With so few, the IoU "
            "is biased and verdicts are wrong too often.",
            'Score more images, or list the more frequent classes under "classes". For a verdict about these images '
            'alone, write "analysis: {examples: fixed}".',
            code="too_few_in_class",
        )


def _compute_sample_limits(true_pixel_counts: Floats, image_blocks: Blocks) -> SampleLimits:
    """Return what limits the evidence besides the spread between blocks.

    An image counts for a class in proportion to its pixels of that class, so a few large objects can decide the class's
    IoU. The effective number of images is Kish's, sum(pixels)^2 / sum(pixels^2). If there are few, they may all happen
    to be segmented well, and the jackknife alone would then miss most of the uncertainty.
    """
    effective_images = true_pixel_counts.sum(axis=0) ** 2 / (true_pixel_counts**2).sum(axis=0)
    n_classes = len(effective_images)
    # This many equally weighted observations would give a mean with the same variance as the mean over the classes.
    effective_total = n_classes**2 / (1 / effective_images).sum()
    return SampleLimits(
        effective_blocks=min(len(image_blocks), float(effective_total)),
        # These two set the allowance for rare examples. A rare type of image is most easily missed in the class with
        # the fewest images. If all of them were of that type, the mean IoU could change by up to 1 / n_classes.
        rare_count=float(effective_images.min()),
        rare_change=1 / n_classes,
    )
