"""Shuffling: permute the images while the labels stay in place, so that images say nothing about labels.

Images are permuted within the whole training or test split, so named splits that were disjoint stay disjoint.
"""

import dataclasses
import functools

from hypotest.lab.conditions.base import StepContext, apply_step
from hypotest.lab.data.splits import InputGetter, SplitView, select_split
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
    def get_shuffled_inputs(whole_split: str) -> InputGetter:
        whole_view = intervened_model.view(whole_split)
        permutation = shuffled_order(
            len(whole_view), intervened_model.seed, f"shuffle/{whole_split}", intervened_model.data.device
        )
        # An `InputGetter` is called with a split and the ids of some of its examples. This one serves a single split,
        # so it ignores the first argument.
        return lambda _split, ids: whole_view.inputs(permutation[ids])

    def get_view(split: str) -> SplitView:
        split_view = select_split(intervened_model.data, split)
        whole_split = split_view.whole_split.name  # "train" or "test".
        return dataclasses.replace(
            intervened_model.view(whole_split),
            ids=split_view.ids,
            get_inputs=get_shuffled_inputs(whole_split),
        )

    return dataclasses.replace(intervened_model, get_view=get_view)
