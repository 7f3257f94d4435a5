"""The functions with which the torch half of each kind of step registers."""

import dataclasses
import functools
import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import torch

from hypotest.lab.data.dataset import Tick, no_tick, stays_on
from hypotest.lab.data.splits import View
from hypotest.lab.functions import Code
from hypotest.lab.outside import Outside
from hypotest.lab.setting import Findings, Setting
from hypotest.lab.subjects import Subject
from hypotest.lab.substitutions import Table
from hypotest.spec.conditions.kind import Step
from hypotest.spec.conditions.statistics import Estimate

Tables = Callable[[Subject, Estimate, tuple[Step, ...]], Table]
"""Gives a subject's table of statistics, which depends on nothing but the estimate and those earlier steps."""


@dataclass(frozen=True)
class Means:
    """What a step may need beside its subject."""

    code: Code
    tables: Tables | None = None
    tick: Tick = no_tick
    outside: Outside | None = None
    averages: dict[Hashable, Any] = dataclasses.field(default_factory=dict)
    """The mean activations that this network's conditions have needed so far."""


@dataclass(frozen=True)
class Use:
    """One use of a step, between the `earlier` and the `later` steps of a condition."""

    condition: str
    earlier: tuple[Step, ...]
    later: tuple[Step, ...]
    measure: str = ""
    splits: tuple[str, ...] = ()
    """The measure's splits, the scored one first. There are none where a network is trained under the step."""


@functools.singledispatch
def apply(step: Step, subject: Subject, earlier: tuple[Step, ...], means: Means) -> Subject:
    """The subject under one more step. Every kind registers here."""
    raise NotImplementedError(f"{type(step).__name__} has no torch half.")


@functools.singledispatch
def check(step: Step, setting: Setting, use: Use) -> Findings:
    """Hold a step against the model's data. A kind registers here if the data can rule it out."""
    return ()


@functools.singledispatch
def rehearse(step: Step, subject: Subject, means: Means) -> Subject:
    """Try a step on a few examples of the network as it is, before the lock. Returns the subject as it leaves it."""
    changed = apply(step, subject, (), means)
    changed.network(changed.view("test").pixels(torch.arange(2, device=subject.data.device)))
    return changed


@functools.singledispatch
def draws_once(step: Step, subject: Subject, means: Means) -> bool:
    """Return whether a user's function turns out to make a random draw that acts on the whole test set."""
    return False


@functools.singledispatch
def digest_other_data(step: Step, setting: Setting) -> str:
    """Read and check the step's `other_data`. A kind registers here if it can have any."""
    raise NotImplementedError(f"{type(step).__name__} names other data, and its torch half does not read it.")


def with_pixels(subject: Subject, change: Callable[[View, torch.Tensor], torch.Tensor]) -> Subject:
    """The subject with the pixels that `change` makes, batch by batch, of the earlier images and the wanted ids.

    On an accelerator, a split that fits is changed once and stays there. `change` may draw on the host, image by image,
    and would otherwise hold up each batch of each pass.
    """

    @functools.cache
    def viewer(split: str) -> View:
        images, data = subject.view(split), subject.data
        if data.records or not stays_on(data.device, 4 * len(images) * math.prod(data.shape)):
            return dataclasses.replace(images, source=lambda _, ids: change(images, ids))

        @functools.cache
        def held() -> tuple[torch.Tensor, torch.Tensor]:
            return torch.cat(
                [change(images, ids) for ids in images.ids.split(subject.network.batch)]
            ), images.positions()

        return dataclasses.replace(images, source=lambda _, ids: held()[0][held()[1][ids]])

    return dataclasses.replace(subject, viewer=viewer)
