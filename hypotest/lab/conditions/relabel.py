"""Relabelling: keep the images, and give each one the next class or a random class as its label.

Labels are drawn for the whole training or test split, so an image has the same new label in every named split.
"""

import dataclasses

import torch

from hypotest.lab.conditions.kind import Means, apply
from hypotest.lab.data.splits import View
from hypotest.lab.randomness import stream
from hypotest.lab.subjects import Subject
from hypotest.spec.conditions.kind import Step
from hypotest.spec.conditions.relabel import Relabel


@apply.register
def relabelled(step: Relabel, intervened_model: Subject, earlier_steps: tuple[Step, ...], context: Means) -> Subject:
    """Return the model with new labels from the training split's classes. A random label may equal the true one."""
    classes = intervened_model.data.classes

    def get_view(split: str) -> View:
        split_view = intervened_model.view(split)
        labels = split_view.root.labels if split_view.relabelled is None else split_view.relabelled
        if step.relabel == "next":
            class_indices = torch.searchsorted(classes.cpu(), labels.cpu(), right=True) % len(classes)
        else:
            generator = stream(intervened_model.seed, f"relabel {earlier_steps.count(step)}/{split_view.root.name}")
            class_indices = torch.randint(len(classes), labels.shape, generator=generator)
        return dataclasses.replace(split_view, relabelled=classes[class_indices.to(classes.device)])

    return dataclasses.replace(intervened_model, viewer=get_view)
