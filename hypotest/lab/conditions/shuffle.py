"""Shuffling: permute the images while the labels stay in place, so that images say nothing about labels.

Images are permuted within the whole training or test split, so named splits that were disjoint stay disjoint.
"""

import dataclasses
import functools

from hypotest.lab.conditions.base import StepContext, apply_step
from hypotest.lab.data.splits import InputSource, SplitView, select_split
from hypotest.lab.intervened_model import IntervenedModel
from hypotest.lab.randomness import shuffled_order
from hypotest.spec.conditions.base import Step
from hypotest.spec.conditions.shuffle import Shuffle


@apply_step.register
def apply_shuffle(
    step: Shuffle, intervened_model: IntervenedModel, earlier_steps: tuple[Step, ...], context: StepContext
) -> IntervenedModel:
    """Return the model with its images permuted."""

    @functools.cache
    def get_shuffled_source(root_name: str) -> InputSource:
        root_view = intervened_model.view(root_name)
        permutation = shuffled_order(
            len(root_view), intervened_model.seed, f"shuffle/{root_name}", intervened_model.data.device
        )
        return lambda _, ids: root_view.pixels(permutation[ids])

    def get_view(split: str) -> SplitView:
        split_view = select_split(intervened_model.data, split)
        return dataclasses.replace(
            intervened_model.view(split_view.root.name),
            ids=split_view.ids,
            source=get_shuffled_source(split_view.root.name),
        )

    return dataclasses.replace(intervened_model, get_view=get_view)
