"""Checks that an image's outputs depend on that image and the network's own tensors alone.

Swaps may sort images into batches by class. A network that looked at its batch would learn labels from that.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn

from hypotest.lab.models.inspection.tracing import Trace, differ
from hypotest.spec.errors import InputError

_STORED_STATISTICS = (
    "In eval mode, norm layers must use stored statistics: keep track_running_stats=True, pass "
    "training=self.training to F.batch_norm, and let train(False) reach every layer. To test with batch "
    "statistics, write a condition {adapt: batch}."
)


@contextmanager
def requiring_whole_tokens(module: nn.Module, data: torch.Tensor, inputs: object, name: str) -> Iterator[None]:
    """Refuse a pass that looks `inputs` up in an embedding after they were scaled. A cast would cut them silently.

    `data` are the same examples before their normalisation. An embedding of positions gets the same ids for each.
    """

    if not isinstance(inputs, torch.Tensor) or not inputs.is_floating_point():
        yield
        return

    def check(layer: nn.Module, args: tuple[Any, ...]) -> None:
        if not args or args[0].numel() != inputs.numel():
            return
        ids, cut = args[0].reshape(len(inputs), -1), inputs.flatten(1).long()
        if bool((ids == cut).all() | ((data == data.round()).all() & (ids != ids[0]).any())):
            raise InputError(
                f"{name} takes token ids, but they reach it scaled or normalised as pixels are.",
                'Give the data "values: numbers" and "normalize: none".',
            )

    embeddings = [layer for layer in module.modules() if isinstance(layer, nn.Embedding | nn.EmbeddingBag)]
    with ExitStack() as stack:
        if embeddings and bool((inputs != inputs.round()).any()):
            for layer in embeddings:
                stack.enter_context(layer.register_forward_pre_hook(check))
        yield


def check_own_weights(first: Trace, second: Trace, name: str) -> None:
    """Parameters that a pass makes anew are different ones in the second."""
    for key in first.strangers.keys() & second.strangers.keys():
        raise InputError(
            f"{name} uses a weight of the shape {tuple(first.strangers[key].shape)} that is not among its own, "
            "so it would be neither loaded nor trained.",
            "Make each layer an attribute of the module: use nn.ModuleList for a list, and no global variables.",
        )


def check_stored_statistics(trace: Trace, images: int, name: str) -> None:
    """This finds even a layer that leaves no mark on the outputs yet, as in a branch whose scale starts at zero."""
    for norm in trace.norms:
        # Batch norm also serves to standardise weights, which it then takes as a batch of one.
        if norm.arguments.get("training") and len(norm.arguments["input"]) == images:
            place = f'the layer "{norm.inside.name}" of {name}' if norm.inside and norm.inside.name else name
            raise InputError(
                f"{place} normalises by the statistics of its batch even in eval mode, so an image's outputs "
                "depend on the images beside it.",
                _STORED_STATISTICS,
            )


def check_unchanged(module: nn.Module, before: dict[str, torch.Tensor], trace: Trace, name: str) -> None:
    now = float_buffers(module)
    for key in (*trace.changed, *(key for key in before if key in now and differ(before[key], now[key]))):
        raise InputError(
            f'{name} changes its buffer "{key}" even in eval mode, so outputs depend on the images that came before.',
            "Update buffers only if self.training. Switch a quantised network's observers off.",
        )


def float_buffers(module: nn.Module) -> dict[str, torch.Tensor]:
    """The float buffers that are saved with the weights. Others are mostly caches."""
    saved = module.state_dict()
    return {key: b.detach().clone() for key, b in module.named_buffers() if key in saved and b.is_floating_point()}


def check_repeatable(first: torch.Tensor, second: torch.Tensor, name: str) -> None:
    if differ(first, second, 1e-5):
        raise InputError(
            f"{name} gives other outputs each time that it sees the same images, even in eval mode.",
            "Draw random numbers only if self.training: pass training=self.training to F.dropout, for one.",
        )


def check_independent(
    run: Callable[[torch.Tensor], torch.Tensor], images: torch.Tensor, name: str, *, may_dim: bool
) -> None:
    """A dimmed image among others, and among its own copies. The batch keeps its shape, and so its rounding."""
    mixed = torch.cat([images[:1], images[1:2] / 2, images[2:]]) if may_dim else images
    if differ(run(mixed)[1].clone(), run(mixed[1:2].expand_as(mixed))[1], 1e-4):
        raise InputError(
            f"the outputs of {name} for one image depend on the other images in its batch.",
            f"Take no mean, softmax or attention along axis 0. {_STORED_STATISTICS}",
        )


def check_any_size(alone: torch.Tensor, in_batch: torch.Tensor, name: str) -> None:
    if differ(alone, in_batch, 0.05):  # loosely, as kernels round differently from one size to the next
        raise InputError(
            f"the outputs of {name} for one image depend on the size of its batch.",
            "Let nothing in forward depend on the length of axis 0 but the shapes.",
        )


def layout_keeps(gradient: Callable[[bool], torch.Tensor]) -> bool:
    """Whether a gradient is the same with the channels last. A user's own backward pass may need the usual layout."""
    try:
        return not differ(gradient(False), gradient(True), 1e-2)
    except Exception:
        return False
