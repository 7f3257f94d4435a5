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

from hypotest.lab.data.splits import SplitView
from hypotest.lab.models.inspection.activation_layouts import ActivationLayout
from hypotest.lab.models.inspection.activation_sites import ActivationSite, disable_attention_fast_path, hook_activation
from hypotest.lab.models.inspection.hooks import wrap_forward
from hypotest.lab.models.network import Network
from hypotest.lab.passes.continuations import count_appended_tokens, edit_prompt_only
from hypotest.spec.errors import InputError

SiteHook = Callable[[torch.Tensor, ActivationLayout, int], torch.Tensor]
"""A function that returns the replacement for the tensor at a site.

It receives the tensor, its layout (which axes hold the examples and the channels), and a call number. That number
counts from 0 in each forward pass, because one pass may call the same layer several times.
"""
SiteHooks = Sequence[tuple[ActivationSite, SiteHook]]


@dataclass(frozen=True, eq=False)
class EditBatch:
    """The batch of examples for which edits prepare their hooks. Sequences in it all have the same length.

    Attributes:
        split_view: The split that the batch is taken from.
        index: The indices of the batch's examples in `split_view`.
        edits: The edits of all conditions that will run on this batch.
        cache: Storage for results that those edits can share.
    """

    split_view: SplitView
    index: torch.Tensor
    edits: Sequence["Edit"]
    cache: dict[Hashable, Any] = field(default_factory=dict)


class Edit(Protocol):
    """A change to the activations at some sites."""

    @property
    def sites(self) -> tuple[ActivationSite, ...]: ...

    @property
    def has_token_positions(self) -> bool:
        """Whether the edit acts only at certain token positions. These are in the prompt, never in its answer."""

    def make_hooks(self, batch: EditBatch) -> Mapping[ActivationSite, SiteHook]:
        """Return the hook for each site.

        This method may run the network to compute replacement activations, so call it before installing any hooks.
        """


def collect_hooks(edits: Sequence[Edit], batch: EditBatch) -> SiteHooks:
    """Return the (site, hook) pairs of all the edits, in order."""
    # To score or generate an answer, tokens are appended to each prompt. An edit at certain token positions refers to
    # the prompt, so its hook is wrapped to leave the appended tokens alone.
    num_appended = count_appended_tokens(batch.split_view)
    return [
        (
            site,
            functools.partial(edit_prompt_only, hook, num_appended)
            if num_appended and edit.has_token_positions
            else hook,
        )
        for edit in edits
        for site, hook in edit.make_hooks(batch).items()
    ]


def get_site_layouts(
    network: Network, sites: Sequence[ActivationSite]
) -> dict[ActivationSite, tuple[ActivationLayout, ...]]:
    """Return the layout of the tensor at each site, once for each time that a forward pass reaches the site.

    The layouts are found by running the network on copies of one example (`run_on_probe_input`).
    """
    return network.activation_inspector.layouts(sites, network.run_on_probe_input)


@contextmanager
def apply_hooks(
    network: Network, hooks: SiteHooks, layouts: Mapping[ActivationSite, tuple[ActivationLayout, ...]]
) -> Iterator[None]:
    """Run the hooks, in order, in every forward pass within the context.

    `layouts` has one entry for each time that a pass is expected to reach a site. A pass that reaches a site more or
    less often raises an `InputError`.
    """
    call_counts = Counter[int]()

    def run_hook(hook_index: int, tensor: torch.Tensor) -> torch.Tensor:
        site, hook = hooks[hook_index]
        # With activation checkpointing, the backward pass runs layers again, so the count wraps around.
        call_number = call_counts[hook_index] % len(layouts[site])
        call_counts[hook_index] += 1
        return hook(tensor, layouts[site][call_number], call_number)

    def check_call_counts(forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        call_counts.clear()
        output = forward(*args, **kwargs)
        for hook_index, (site, _) in enumerate(hooks):
            if call_counts[hook_index] != len(layouts[site]):
                raise InputError(
                    f"{site} cannot be ablated, because the number of times that it runs depends on the input.",
                    "Ablate a layer that contains it and that runs for every example.",
                    code="layer_calls_vary",
                )
        return output

    naming_root = network.activation_inspector.inner_module  # The module relative to which sites are named.
    with ExitStack() as stack:
        if hooks:
            # The fused fast path of torch's transformer layers does not call their submodules, so it would skip hooks.
            stack.enter_context(disable_attention_fast_path())
            stack.enter_context(wrap_forward(network.module, check_call_counts))
        for hook_index, (site, _) in enumerate(hooks):
            stack.enter_context(hook_activation(site, naming_root, functools.partial(run_hook, hook_index)))
        yield


def apply_edits(
    network: Network, edits: Sequence[Edit], split_view: SplitView, index: torch.Tensor
) -> AbstractContextManager[None]:
    """Return a context in which forward passes over one batch are edited. Creating it may run the network.

    `index` holds the indices of the batch's examples in `split_view`.
    """
    hooks = collect_hooks(edits, EditBatch(split_view, index, edits))
    return apply_hooks(network, hooks, get_site_layouts(network, [site for site, _ in hooks]))
