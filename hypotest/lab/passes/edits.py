"""Edits: changes to a network's activations during a forward pass, such as ablations and patches.

For each batch, an `Edit` provides one hook per activation site. `apply_edits` installs these hooks.
"""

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
"""Receives a site's tensor, its layout and the number of the call within the pass. Returns the replacement tensor."""
Actions = Sequence[tuple[Place, Action]]


@dataclass(frozen=True, eq=False)
class Batch:
    """A batch of equally long examples, for which edits prepare their hooks.

    Attributes:
        images: The split.
        index: The indices of the batch's examples in `images`.
        edits: The edits of all conditions that will run on this batch.
        cache: Storage for results that those edits can share.
    """

    images: View
    index: torch.Tensor
    edits: Sequence["Edit"]
    shared: dict[Hashable, Any] = field(default_factory=dict)


class Edit(Protocol):
    """A change to the activations at some sites."""

    @property
    def places(self) -> tuple[Place, ...]: ...

    def actions(self, batch: Batch) -> Mapping[Place, Action]:
        """Return the hook for each site. This may run the network, so no other hooks may be installed."""


def actions_of(edits: Sequence[Edit], batch: Batch) -> Actions:
    """Return the (site, hook) pairs of all the edits, in order."""
    return [pair for edit in edits for pair in edit.actions(batch).items()]


def layouts_of(network: Network, sites: Sequence[Place]) -> dict[Place, tuple[Layout, ...]]:
    """Return the axes of the tensor at each site, with one layout per call in a forward pass."""
    return network.geometry.layouts(sites, network.probe)


@contextmanager
def acting(network: Network, hooks: Actions, layouts: Mapping[Place, tuple[Layout, ...]]) -> Iterator[None]:
    """Run the hooks, in order, in every forward pass within the context.

    A pass raises an `InputError` if it does not reach each site once per layout.
    """
    call_counts = Counter[int]()

    def run_hook(hook_index: int, tensor: torch.Tensor) -> torch.Tensor:
        site, hook = hooks[hook_index]
        # With activation checkpointing, the backward pass runs layers again.
        call_number = call_counts[hook_index] % len(layouts[site])
        call_counts[hook_index] += 1
        return hook(tensor, layouts[site][call_number], call_number)

    def check_call_counts(forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        call_counts.clear()
        output = forward(*args, **kwargs)
        for hook_index, (site, _) in enumerate(hooks):
            if call_counts[hook_index] != len(layouts[site]):
                problem = f"how often a pass reaches {site} depends on the input."
                raise InputError(problem, "Ablate a layer around it, which runs for every example.")
        return output

    with ExitStack() as stack:
        if hooks:
            stack.enter_context(layer_by_layer())
            stack.enter_context(around_forward(network.module, check_call_counts))
        for hook_index, (site, _) in enumerate(hooks):
            stack.enter_context(tapped(site, network.geometry.core, functools.partial(run_hook, hook_index)))
        yield


def editing(network: Network, edits: Sequence[Edit], images: View, index: torch.Tensor) -> AbstractContextManager[None]:
    """Return a context in which passes over the examples at `index` are edited. Creating it may run the network."""
    hooks = actions_of(edits, Batch(images, index, edits))
    return acting(network, hooks, layouts_of(network, [site for site, _ in hooks]))
