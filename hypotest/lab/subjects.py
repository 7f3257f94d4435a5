"""A network under a condition: what measures are taken on."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import torch

from hypotest.lab import passes
from hypotest.lab.data.dataset import Dataset, Tick, no_tick
from hypotest.lab.data.splits import View, Viewer, view
from hypotest.lab.models.network import Network
from hypotest.lab.passes.batching import in_batches
from hypotest.lab.passes.grouped import Function, grouped, groups, rows_of
from hypotest.lab.substitutions import Table, Variant

T = TypeVar("T")


@dataclass
class Effect:
    """What a user's function has been seen to do so far."""

    has_changed: bool | None = None
    """Whether any image or output came out otherwise. None before the function has been given any."""
    idle_hooks: int = 0


@dataclass(frozen=True, eq=False)
class Subject:
    """A condition turns one subject into another. The network is shared by all of them, and none changes it."""

    network: Network
    data: Dataset
    seed: int
    substitutions: Variant = ()
    viewer: Viewer | None = None
    temperature: float = 1.0
    effects: tuple[Effect, ...] = ()
    """One for each function of the user's that it has been through."""
    _outputs: dict[str, torch.Tensor] = field(default_factory=dict, init=False, repr=False)

    def view(self, split: str) -> View:
        """A split's images and labels as the conditions leave them. Under an attack, the first call makes them."""
        return self.viewer(split) if self.viewer else view(self.data, split)

    def outputs(self, split: str, tick: Tick = no_tick) -> torch.Tensor:
        """The outputs as (images, classes), in the split's order and on its device. They are computed once."""
        compute_outputs([self], split, tick)
        return self._outputs[split]

    def features(self, images: View, tick: Tick = no_tick) -> torch.Tensor:
        """The penultimate features, as (images, features)."""
        return passes.run(self.network, self.network.features, images, [self.substitutions], tick)[0]

    def classify(self, pixels: torch.Tensor, buffers: Table) -> torch.Tensor:
        """The outputs for one batch, through which gradients flow."""
        return self.network(pixels, buffers) / self.temperature

    def batches(self, images: View, work: Callable[[torch.Tensor, Table], T]) -> Iterator[tuple[torch.Tensor, T]]:
        """Positions of images that get the same statistics, each with what `work` makes of both."""

        def held(buffers: Table, index: torch.Tensor) -> T:
            with self.network.holding(buffers):
                return work(index, buffers)

        for group, buffers in groups(self.network, images, self.substitutions, rows_of(images, self.substitutions)):
            yield from in_batches(self.network, group, functools.partial(held, buffers))

    def gather(self, function: Function, images: View, tick: Tick = no_tick) -> torch.Tensor:
        """One row of `function(pixels, buffers)` for each image, in order, each under the statistics that it gets."""
        return grouped(self.network, function, images, self.substitutions, tick)


def compute_outputs(subjects: Sequence[Subject], split: str, tick: Tick = no_tick) -> None:
    """Compute the outputs in one sweep through the split, for subjects of one seed that have the same network and
    images.
    """
    if waiting := [subject for subject in subjects if split not in subject._outputs]:
        first = waiting[0]
        assert all(subject.network is first.network and subject.viewer is first.viewer for subject in waiting)
        found = passes.run(first.network, first.network, first.view(split), [s.substitutions for s in waiting], tick)
        for subject, outputs in zip(waiting, found, strict=True):
            subject._outputs[split] = outputs.div_(subject.temperature)
