"""An attack as a condition: a split's images are made once, in parts of a fixed size, and then held."""

import dataclasses
import functools
import math
import tempfile
from collections import Counter
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from hypotest.lab.attacks.climbing import climb
from hypotest.lab.attacks.matching import matched
from hypotest.lab.data import Split, Tick
from hypotest.lab.outside import Made, Outside
from hypotest.lab.randomness import each, shuffled_order
from hypotest.lab.splits import View
from hypotest.lab.subjects import Subject
from hypotest.lab.substitutions import Table
from hypotest.spec import findings
from hypotest.spec.attacks import AnyAttack, Attack, MatchFeatures
from hypotest.spec.conditions import Step, behind_images, is_white_box

PART_BYTES = 2**25
"""Of the images that are made and stored together. An interruption costs at most one such part."""
MOST_BYTES = 2**28
"""More images than this are held in a temporary file."""


def attacked(
    subject: Subject, step: AnyAttack, earlier: tuple[Step, ...], tick: Tick, outside: Outside | None
) -> Subject:
    """Without a source the attack sees the network under the earlier steps. A source is taken as it is."""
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
        held, size, counts = _room(len(images), shape), max(1, PART_BYTES // (4 * math.prod(shape))), Counter[str]()
        for start in range(0, len(images), size):
            part = range(start, min(start + size, len(images)))

            def make(part: range = part) -> Made:
                return _made(maker(), images, part, step, tick)

            made = outside.kept(listed, split, part, make) if outside and not any(map(is_white_box, listed)) else make()
            held[part.start : part.stop] = made["images"].numpy()
            counts.update({name: int(count) for name, count in made.items() if name != "images"})
        changed, positions = Split(split, held, images.labels), _positions(images)
        return dataclasses.replace(images, source=lambda _, ids: changed.pixels(positions[ids]), findings=dict(counts))

    return dataclasses.replace(subject, viewer=viewer)


def _made(maker: Subject, whole: View, part: range, step: AnyAttack, tick: Tick) -> Made:
    images = dataclasses.replace(whole, ids=whole.ids[part.start : part.stop])
    others = _other_images(whole, maker.seed)[part.start : part.stop] if isinstance(step, MatchFeatures) else None

    def work(index: torch.Tensor, buffers: Table) -> tuple[torch.Tensor, ...]:
        pixels, streams = images.pixels(index), images.streams(maker.seed, "attack", images.ids[index])
        if isinstance(step, Attack):
            return climb(
                functools.partial(maker.classify, buffers=buffers), pixels, images.labels[index], step, streams
            )
        assert others is not None
        starts = each(streams, torch.rand, pixels) if step.start == "noise" else whole.pixels(others[index])
        return (matched(maker.network, pixels, starts, step),)

    made = {"images": torch.empty(len(images), *maker.data.shape)}
    for index, (pixels, *marks) in maker.batches(images, work):
        made["images"][index.cpu()] = pixels.cpu()
        for name, marked in zip((findings.ALL_STEPS, findings.ONE_STEP, findings.ZERO_GRADIENT), marks, strict=False):
            made[name] = made.get(name, 0) + marked.sum().cpu()
        tick(len(index) * step.cost)
    return made | ({findings.ATTACKED: torch.tensor(len(images))} if isinstance(step, Attack) else {})


def _other_images(images: View, seed: int) -> torch.Tensor:
    """For each image the position of another, whatever their labels: its neighbour in a shuffled ring."""
    ring = shuffled_order(len(images), seed, "other image", images.ids.device)
    return ring.roll(1)[ring.argsort()]


def _positions(images: View) -> torch.Tensor:
    """For each id of the root, its position in the view."""
    positions = torch.full((len(images.root),), len(images))
    positions[images.ids.cpu()] = torch.arange(len(images))
    return positions.to(images.ids.device)


def _room(images: int, shape: tuple[int, ...]) -> NDArray[Any]:
    if 4 * images * math.prod(shape) <= MOST_BYTES:
        return np.empty((images, *shape), np.float32)
    with tempfile.TemporaryFile() as file:  # the mapping outlives it
        file.writelines(bytes(4 * math.prod(shape)) for _ in range(images))  # a full disk raises here, not later
        file.flush()
        return np.memmap(file, np.float32, "r+", shape=(images, *shape))
