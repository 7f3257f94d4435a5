"""Activations that stand in for a network's own, batch by batch."""

import functools
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch

from hypotest.lab.data.splits import View
from hypotest.lab.models.inspection.geometry import Layout
from hypotest.lab.models.inspection.places import Place, layer_by_layer, tapped
from hypotest.lab.models.inspection.tapping import around_forward
from hypotest.lab.models.network import Network
from hypotest.spec.errors import InputError

Action = Callable[[torch.Tensor, Layout, int], torch.Tensor]
"""Is given a place's tensor, its layout, and the number of its call in the pass. Returns what the pass goes on with."""
Actions = Sequence[tuple[Place, Action]]


@dataclass(frozen=True, eq=False)
class Batch:
    """Some examples of one length, and what the edits of all conditions that run on them have in common."""

    images: View
    index: torch.Tensor
    edits: Sequence["Edit"]
    shared: dict[Hashable, Any] = field(default_factory=dict)


class Edit(Protocol):
    @property
    def places(self) -> tuple[Place, ...]: ...

    def actions(self, batch: Batch) -> Mapping[Place, Action]:
        """It may run the network to find them, so no other action may be in force."""


def actions_of(edits: Sequence[Edit], batch: Batch) -> Actions:
    return [pair for edit in edits for pair in edit.actions(batch).items()]


def layouts_of(network: Network, places: Sequence[Place]) -> dict[Place, tuple[Layout, ...]]:
    return network.geometry.layouts(places, network.probe)


@contextmanager
def acting(network: Network, actions: Actions, layouts: Mapping[Place, tuple[Layout, ...]]) -> Iterator[None]:
    """Take the actions in every pass of the network, in their order. A pass that leaves one out is refused."""
    calls = Counter[int]()

    def act(number: int, tensor: torch.Tensor) -> torch.Tensor:
        place, action = actions[number]
        call = calls[number] % len(layouts[place])  # a backward pass may run a layer again
        calls[number] += 1
        return action(tensor, layouts[place][call], call)

    def whole_pass(forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        calls.clear()
        output = forward(*args, **kwargs)
        for number, (place, _) in enumerate(actions):
            if calls[number] != len(layouts[place]):
                problem = f"how often a pass reaches {place} depends on the input."
                raise InputError(problem, "Ablate a layer around it, which runs for every example.")
        return output

    with ExitStack() as stack:
        if actions:
            stack.enter_context(layer_by_layer())
            stack.enter_context(around_forward(network.module, whole_pass))
        for number, (place, _) in enumerate(actions):
            stack.enter_context(tapped(place, network.geometry.core, functools.partial(act, number)))
        yield


def editing(network: Network, edits: Sequence[Edit], images: View, index: torch.Tensor) -> AbstractContextManager[None]:
    """The context in which passes over these examples are edited. Making it may take passes of its own."""
    actions = actions_of(edits, Batch(images, index, edits))
    return acting(network, actions, layouts_of(network, [place for place, _ in actions]))
