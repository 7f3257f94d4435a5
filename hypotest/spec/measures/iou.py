"""Options of the mean intersection over union (IoU) of a segmentation."""

from dataclasses import dataclass
from typing import Literal

from hypotest.spec.errors import InputError
from hypotest.spec.formatting import format_noun_list
from hypotest.spec.measures.base import Measure
from hypotest.spec.options import option


@dataclass(frozen=True, kw_only=True)
class Iou(Measure):
    """The mean intersection over union of a segmentation, for data with "targets: masks".

    Each class's pixels are counted over the whole split before they are divided, as for Pascal VOC and Cityscapes.
    """

    measure: Literal["iou"] = option("What is measured")
    classes: tuple[int, ...] | None = option(
        "The classes over which the IoU is averaged, such as [1] for the foreground of binary masks. By default they "
        "are all classes that occur in the split's masks",
        None,
        min_length=1,
    )

    target_types = ("masks",)
    value_range = (0.0, 1.0)
    better_direction = 1  # Higher is better.
    is_mean_of_scores = False  # The value is computed from pooled pixel counts, not from a score for each image.
    is_random = False  # For a given network, the value does not depend on the seed.
    uses_class_outputs = True  # Output k of the network is taken as the score of class k.
    treats_outputs_as_logits = False  # Only the ranking of the outputs matters.
    reads_outputs = True  # The measure needs the outputs of an ordinary forward pass over the split.
    scores_examples_independently = True  # Each image's pixels are counted as soon as its outputs are known.
    # The value is stored with counts, such as the size of the rarest class. The analysis uses them to estimate the
    # uncertainty that comes from the choice of test images.
    stores_sample_limits = True
    allows_any_blocks = True  # The images can be regrouped into any blocks after they have been scored.

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.class_ is not None:
            raise InputError(
                '"class" selects whole examples, but in a segmentation each pixel has its own class.',
                f"For the IoU of one class, write classes: [{self.class_}].",
                code="wrong_target_type",
                where=("class",),
            )
        if self.classes:
            object.__setattr__(self, "classes", tuple(sorted(set(self.classes))))

    def describe(self) -> str:
        images = self.scored_images_phrase  # Such as "test images".
        pixels = f"with the pixels of all {images} counted together"
        if not self.classes:
            return f"The mean intersection over union (IoU) of the classes in the masks, {pixels}."
        classes = format_noun_list("class", self.classes, max_items=200, plural="classes")
        return f"The {'mean ' if len(self.classes) > 1 else ''}intersection over union (IoU) of {classes}, {pixels}."
