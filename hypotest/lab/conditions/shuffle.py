"""The shuffle: images dealt out among the labels."""

import dataclasses
import functools

from hypotest.lab.conditions.kind import Means, apply
from hypotest.lab.data.splits import Pixels, View, view
from hypotest.lab.randomness import shuffled_order
from hypotest.lab.subjects import Subject
from hypotest.spec.conditions.kind import Step
from hypotest.spec.conditions.shuffle import Shuffle


@apply.register
def shuffled(step: Shuffle, subject: Subject, earlier: tuple[Step, ...], means: Means) -> Subject:
    """Images are dealt out within the whole training or test split, so named splits that were apart stay apart."""

    @functools.cache
    def dealt(name: str) -> Pixels:
        whole = subject.view(name)
        dealing = shuffled_order(len(whole), subject.seed, f"shuffle/{name}", subject.data.device)
        return lambda _, ids: whole.pixels(dealing[ids])

    def viewer(split: str) -> View:
        own = view(subject.data, split)
        return dataclasses.replace(subject.view(own.root.name), ids=own.ids, source=dealt(own.root.name))

    return dataclasses.replace(subject, viewer=viewer)
