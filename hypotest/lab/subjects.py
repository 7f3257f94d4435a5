"""A network under a condition: what measures are taken on."""

import functools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import torch

from hypotest.lab import passes
from hypotest.lab.data.dataset import Dataset, Tick, no_tick
from hypotest.lab.data.splits import View, Viewer, view
from hypotest.lab.models.network import Network
from hypotest.lab.passes.ablated import Scorer, Wish, ablated
from hypotest.lab.passes.batching import in_batches
from hypotest.lab.passes.edits import Edit, editing
from hypotest.lab.passes.grouped import Function, filled, groups, rows_of
from hypotest.lab.substitutions import Table, Variant
from hypotest.spec.conditions.kind import Step
from hypotest.spec.errors import InputError

T = TypeVar("T")

ONLY_OUTPUTS = "a network that adapts gives its outputs alone, and no features, gradients or statistics."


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
    edits: tuple[Edit, ...] = ()
    adapted: Callable[[str], torch.Tensor] | None = None
    """Gives a split's outputs, where they come from a copy of the network that adapts."""
    beside: Callable[[tuple[Step, ...]], "Subject"] | None = None
    """Gives the same network under other steps."""
    _outputs: dict[str, torch.Tensor] = field(default_factory=dict, init=False, repr=False)
    _scores: dict[Hashable, torch.Tensor] = field(default_factory=dict, init=False, repr=False)

    def view(self, split: str) -> View:
        """A split's images and labels as the conditions leave them. Under an attack, the first call makes them."""
        return self.viewer(split) if self.viewer else view(self.data, split)

    def outputs(self, split: str, tick: Tick = no_tick) -> torch.Tensor:
        """The outputs as (images, classes), in the split's order and on its device. They are computed once."""
        compute_outputs([self], split, tick)
        return self._outputs[split]

    def scores(self, split: str, key: Hashable, scorer: Callable[[], Scorer], tick: Tick = no_tick) -> torch.Tensor:
        """A score for each image. `compute_outputs` may have kept them under `key`, in the place of the outputs."""
        if key in self._scores:
            return self._scores[key]
        outputs, score = self.outputs(split, tick), scorer()
        rows = torch.arange(len(outputs), device=outputs.device).split(max(1, 2**22 // outputs.shape[1]))
        return torch.cat([score(outputs[index], index) for index in rows])

    def features(self, images: View, tick: Tick = no_tick) -> torch.Tensor:
        """The penultimate features, as (images, features)."""
        if self.edits or self.adapted:
            return self.gather(self.network.features, images, tick)
        return passes.run(self.network, self.network.features, images, [self.substitutions], tick)[0]

    def classify(self, pixels: torch.Tensor, buffers: Table) -> torch.Tensor:
        """The outputs for one batch, through which gradients flow."""
        return self.network(pixels, buffers) / self.temperature

    def batches(self, images: View, work: Callable[[torch.Tensor, Table], T]) -> Iterator[tuple[torch.Tensor, T]]:
        """Positions of images that get the same statistics, each with what `work` makes of both under the edits."""
        if self.adapted:
            raise InputError(ONLY_OUTPUTS, "Take a measure of the outputs, such as accuracy or ece.")

        def held(buffers: Table, index: torch.Tensor) -> T:
            network = self.network
            with editing(network, self.edits, images, index), network.holding(buffers), network.arithmetic():
                return work(index, buffers)

        for group, buffers in groups(self.network, images, self.substitutions, rows_of(images, self.substitutions)):
            yield from in_batches(self.network, group, functools.partial(held, buffers), images)

    @torch.no_grad()
    def gather(self, function: Function, images: View, tick: Tick = no_tick) -> torch.Tensor:
        """One row of `function(pixels, buffers)` for each image, in order, each under the statistics that it gets."""
        result = None
        for index, part in self.batches(images, lambda index, buffers: function(images.pixels(index), buffers)):
            result = filled(result, len(images), index, part)
            tick(len(index))
        assert result is not None
        return result


def compute_outputs(
    subjects: Sequence[Subject],
    split: str,
    tick: Tick = no_tick,
    scorers: Mapping[Subject, Mapping[Hashable, Scorer]] | None = None,
) -> None:
    """Compute the outputs in one sweep through the split, for subjects of one seed that have the same network and
    images. Of those that have `scorers`, only the scores are kept.
    """
    scorers, sweeps = scorers or {}, defaultdict[Hashable, list[Subject]](list)
    for subject in (subject for subject in subjects if split not in subject._outputs):
        assert subject.network is subjects[0].network and subject.viewer is subjects[0].viewer
        if subject.adapted:
            subject._outputs[split] = subject.adapted(split) / subject.temperature
        else:
            statistics = tuple((name, own.identity(name)) for own in subject.substitutions for name in own.table)
            sweeps[statistics if subject.edits or subject in scorers else None].append(subject)
    for kind, waiting in sweeps.items():
        network, images = waiting[0].network, waiting[0].view(split)
        if kind is None:
            found = passes.run(network, network, images, [subject.substitutions for subject in waiting], tick)
            for subject, outputs in zip(waiting, found, strict=True):
                subject._outputs[split] = outputs.div_(subject.temperature)
            continue
        wishes = [Wish(subject.edits, _tempered(subject, scorers.get(subject))) for subject in waiting]
        for subject, kept in zip(
            waiting, ablated(network, images, waiting[0].substitutions, wishes, tick), strict=True
        ):
            if subject in scorers:
                subject._scores.update(kept)
            else:
                subject._outputs[split] = kept[None]


def _tempered(subject: Subject, scorers: Mapping[Hashable, Scorer] | None) -> dict[Hashable, Scorer]:
    """The scorers, from the network's own outputs. Without any, the outputs are kept under the key None."""

    def score(scorer: Scorer, outputs: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
        return scorer(outputs / subject.temperature, index)

    return {key: functools.partial(score, own) for key, own in (scorers or {None: lambda rows, _: rows}).items()}
