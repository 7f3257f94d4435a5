"""Check that a module gives the same results in the channels_last memory format, in which convolutions are fastest."""

from collections.abc import Callable

import torch

from hypotest.lab.device import has_faulty_pooling
from hypotest.lab.models.inspection.tracing import tensors_agree, tensors_differ
from hypotest.spec.notes import Note

ComputeLogits = Callable[..., torch.Tensor]
"""A function `(images, *, channels_last)` that returns a network's logits, computed in either memory format."""


def find_channels_last_obstacle(compute_logits: ComputeLogits, probes: torch.Tensor) -> Note | None:
    """Return a note on why channels_last cannot be used, or None if it gives the same outputs on the `probes`."""
    if has_faulty_pooling(probes.device, lambda: compute_logits(probes, channels_last=False)):
        text = (
            "The faster channels_last memory format is not used, because CUDA computes wrong gradients for padded "
            "pooling in that format."
        )
        return Note("channels_last_faulty_pooling", text)
    expected = compute_logits(probes, channels_last=False).clone()
    try:
        outputs = compute_logits(probes, channels_last=True)
    except Exception:  # The usual cause is view(), which needs the default memory format.
        outputs = None
    if outputs is not None and tensors_agree(outputs, expected, tolerance=1e-4):
        return None
    if outputs is None:
        code, reason = "channels_last_fails", "fails in that format, which often comes from view()"
    else:
        code, reason = "channels_last_changes_outputs", "gives different outputs in that format"
    return Note(code, f"The faster channels_last memory format is not used, because the network {reason}.")


def channels_last_preserves_gradient(compute_gradient: Callable[[bool], torch.Tensor]) -> bool:
    """Return whether `compute_gradient(channels_last)` gives the same result in both memory formats.

    A user-defined backward pass may fail or go wrong in channels_last.
    """
    try:
        # Unlike `tensors_agree`, this does not require the gradients to be finite in the same places.
        return not tensors_differ(compute_gradient(False), compute_gradient(True), tolerance=1e-2)
    except Exception:
        return False


def channels_last_preserves_input_gradient(compute_logits: ComputeLogits, probes: torch.Tensor) -> bool:
    """Return whether the gradient with respect to the `probes` is the same in both memory formats."""

    def compute_gradient(channels_last: bool) -> torch.Tensor:
        inputs = probes.clone().requires_grad_()
        logits = compute_logits(inputs, channels_last=channels_last)
        (input_gradient,) = torch.autograd.grad(logits[:, -1].sum(), inputs)  # Any one output would do.
        return input_gradient

    return channels_last_preserves_gradient(compute_gradient)
