"""Other labels for the same images."""

import dataclasses

import torch

from hypotest.lab.conditions.kind import Means, apply
from hypotest.lab.data.splits import View
from hypotest.lab.randomness import stream
from hypotest.lab.subjects import Subject
from hypotest.spec.conditions.kind import Step
from hypotest.spec.conditions.relabel import Relabel


@apply.register
def relabelled(step: Relabel, subject: Subject, earlier: tuple[Step, ...], means: Means) -> Subject:
    """The new label is one of the training split's classes. A random one may be the image's own."""
    classes = subject.data.classes

    def viewer(split: str) -> View:
        images = subject.view(split)
        labels = images.root.labels if images.relabelled is None else images.relabelled
        if step.relabel == "next":
            rows = torch.searchsorted(classes.cpu(), labels.cpu(), right=True) % len(classes)
        else:
            generator = stream(subject.seed, f"relabel {earlier.count(step)}/{images.root.name}")
            rows = torch.randint(len(classes), labels.shape, generator=generator)
        return dataclasses.replace(images, relabelled=classes[rows.to(classes.device)])

    return dataclasses.replace(subject, viewer=viewer)
