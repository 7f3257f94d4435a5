"""Relabelling: keep the images, and give each one the next class or a random class as its label.

Labels are drawn for the whole training or test split, so an image has the same new label in every subset of it.
"""

import dataclasses

import torch

from hypotest.lab.conditions.base import StepContext, apply_step
from hypotest.lab.data.splits import SplitView
from hypotest.lab.intervened_model import IntervenedModel
from hypotest.lab.randomness import make_generator
from hypotest.spec.conditions.base import Step
from hypotest.spec.conditions.relabel import Relabel


@apply_step.register
def apply_relabelling(
    step: Relabel, intervened_model: IntervenedModel, earlier_steps: tuple[Step, ...], context: StepContext
) -> IntervenedModel:
    """Return the model with new labels from the training split's classes. A random label may equal the true one."""
    classes = intervened_model.data.classes

    def get_view(split: str) -> SplitView:
        split_view = intervened_model.view(split)
        whole_split = split_view.whole_split
        labels = whole_split.labels if split_view.label_override is None else split_view.label_override
        if step.relabel == "next":
            # `classes` is sorted, so this finds the class after each label, and wraps around after the last.
            class_indices = torch.searchsorted(classes.cpu(), labels.cpu(), right=True) % len(classes)
        else:
            num_earlier_uses = earlier_steps.count(step)  # A step that is applied twice draws new labels each time.
            generator = make_generator(intervened_model.seed, f"relabel {num_earlier_uses}/{whole_split.name}")
            class_indices = torch.randint(len(classes), labels.shape, generator=generator)
        return dataclasses.replace(split_view, label_override=classes[class_indices.to(classes.device)])

    return dataclasses.replace(intervened_model, get_view=get_view)
