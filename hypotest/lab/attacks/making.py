"""An attack as a condition: a split's images are made once, in parts of a fixed size, and then held."""

import dataclasses
import functools
import math
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from hypotest.lab.data.dataset import Split, Tick, stays_on
from hypotest.lab.data.splits import View
from hypotest.lab.outside import Made, Outside
from hypotest.lab.setting import Setting, described
from hypotest.lab.subjects import Subject
from hypotest.lab.substitutions import Table
from hypotest.spec.conditions.kind import Step, behind_images
from hypotest.spec.errors import InputError

PART_BYTES = 2**25
"""The most bytes of the images that are made and stored together. An interruption costs at most one such part."""
MOST_BYTES = 2**28
"""More images than this are held in a temporary file."""

Move = Callable[[Subject, View, torch.Tensor, Table, Sequence[torch.Generator]], Made]
"""Moves the images at some positions of a split, under given statistics and with a random stream for each. Beside
"images" it may return marks under the names in `spec.findings`, which are counted."""


def attacked(
    subject: Subject, step: Step, move: Move, earlier: tuple[Step, ...], tick: Tick, outside: Outside | None
) -> Subject:
    """The subject with its images moved by a step.

    Without a source, it sees the network under the earlier steps. A source is taken as it is.
    """
    listed = behind_images((*earlier, step))

    @functools.cache
    def maker() -> Subject:
        if not step.source:
            return subject
        assert outside
        return Subject(outside.network(step.source), subject.data, subject.seed)

    @functools.cache
    def viewer(split: str) -> View:
        images, shape = subject.view(split), subject.data.shape
        held = _room(len(images), shape, subject.data.device)
        size, counts = max(1, PART_BYTES // (4 * math.prod(shape))), Counter[str]()
        for start in range(0, len(images), size):
            part = range(start, min(start + size, len(images)))

            def make(part: range = part) -> Made:
                return _made(maker(), images, part, move, step, tick)

            made = (
                outside.kept(listed, split, part, make)
                if outside and not any(s.is_white_box for s in listed)
                else make()
            )
            if isinstance(held, torch.Tensor):
                held[part.start : part.stop].copy_(made["images"])
            else:
                held[part.start : part.stop] = made["images"].cpu().numpy()
            counts.update({name: int(count) for name, count in made.items() if name != "images"})
        changed, positions = Split(split, held, images.labels), images.positions()
        return dataclasses.replace(images, source=lambda _, ids: changed.pixels(positions[ids]), findings=dict(counts))

    return dataclasses.replace(subject, viewer=viewer)


def _made(maker: Subject, whole: View, part: range, move: Move, step: Step, tick: Tick) -> Made:
    images = dataclasses.replace(whole, ids=whole.ids[part.start : part.stop])
    made = {"images": torch.empty(len(images), *maker.data.shape, device=maker.data.device)}

    def work(index: torch.Tensor, buffers: Table) -> Made:
        return move(maker, whole, index + part.start, buffers, images.streams(maker.seed, "attack", images.ids[index]))

    for index, moved in maker.batches(images, work):
        made["images"][index] = moved.pop("images")
        for name, marked in moved.items():
            made[name] = made.get(name, 0) + marked.sum()
        tick(len(index) * step.cost)
    return made


def require_fitting_source(step: Step, setting: Setting) -> None:
    if not step.source:
        return
    name, data, theirs = setting.model, setting.data, setting.data_of(step.source)
    if (theirs.shape, theirs.values) != (data.shape, data.values):
        problem = f'the source "{step.source}" takes {described(theirs)}, but model "{name}" takes {described(data)}.'
        raise InputError(problem, 'Give their data the same "size" and "channels".', where=("source",))
    renamed = theirs.names and data.names and theirs.names != data.names
    if step.follows_gradient == "outputs" and (theirs.outputs != data.outputs or renamed):
        problem = f'the source "{step.source}" and model "{name}" have data with different classes.'
        raise InputError(problem, "An attack needs a source that knows the same labels.", where=("source",))


def _room(images: int, shape: tuple[int, ...], device: torch.device) -> torch.Tensor | NDArray[Any]:
    if stays_on(device, 4 * images * math.prod(shape)):
        return torch.empty(images, *shape, device=device)
    if 4 * images * math.prod(shape) <= MOST_BYTES:
        return np.empty((images, *shape), np.float32)
    with tempfile.TemporaryFile() as file:  # the mapping outlives it
        file.writelines(bytes(4 * math.prod(shape)) for _ in range(images))  # a full disk raises here, not later
        file.flush()
        return np.memmap(file, np.float32, "r+", shape=(images, *shape))
