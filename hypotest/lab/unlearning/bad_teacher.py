"""Bad teacher unlearning (Chundawat et al., 2023).

The student is distilled from two teachers: a randomly initialised network on the forget set, and the original network
on the retain set. Its outputs thus become uninformative on the forget set only. With the norm layers in train mode, the
method is also known as the "incompetent teacher".
"""

import itertools
from collections.abc import Iterator

import torch

from hypotest.lab.hashing import hash_tensors
from hypotest.lab.models.network import Network
from hypotest.lab.randomness import seed_global_generators
from hypotest.lab.unlearning.base import apply_unlearning
from hypotest.lab.unlearning.context import UnlearningContext
from hypotest.spec.errors import InputError
from hypotest.spec.unlearning.bad_teacher import BadTeacher


@apply_unlearning.register
def run_bad_teacher(options: BadTeacher, context: UnlearningContext) -> None:
    """Minimise a weighted sum of the student's KL divergences from the two teachers."""
    original = context.network.copy()
    random_teacher = build_random_teacher(context.network, context.seed)
    batches = _iter_batches_with_outputs(options, context)
    for forget_inputs, retain_inputs, outputs in itertools.islice(batches, options.steps):
        num_forget = len(forget_inputs)
        forget_loss = context.compute_distillation_loss(
            random_teacher, forget_inputs, options.temperature, outputs[:num_forget]
        )
        retain_loss = context.compute_distillation_loss(
            original, retain_inputs, options.temperature, outputs[num_forget:]
        )
        # With `retain_share`, the forget and retain examples form one batch, in which all examples weigh the same.
        forget_weight = num_forget / len(outputs) if options.retain_share else options.forget_weight
        loss = forget_weight * forget_loss + (1 - forget_weight) * retain_loss
        context.take_sgd_step(loss, options.lr)


def _iter_batches_with_outputs(
    options: BadTeacher, context: UnlearningContext
) -> Iterator[tuple[torch.Tensor, torch.Tensor, torch.Tensor]]:
    """Yield forget images, retain images and the student's outputs on both, without end.

    If the plan sets `retain_share`, the fraction of each batch that comes from the retain set, both pass through the
    network as one batch, and so share their batch statistics.
    """
    if options.retain_share:
        for (inputs, _), num_forget in context.iter_mixed_batches(options.retain_share):
            yield inputs[:num_forget], inputs[num_forget:], context.compute_outputs(inputs)
        return
    forget_batches = context.iter_batches(context.forget_set, random_stream="forget")
    retain_batches = context.iter_batches(context.retain_set, random_stream="retain")
    for forget_batch, retain_batch in zip(forget_batches, retain_batches, strict=True):
        outputs = torch.cat(
            [context.compute_outputs(forget_batch.inputs), context.compute_outputs(retain_batch.inputs)]
        )
        yield forget_batch.inputs, retain_batch.inputs, outputs


def build_random_teacher(network: Network, seed: int) -> Network:
    """Return a copy of the network with each layer re-initialised by its `reset_parameters` method.

    The weights are drawn on the CPU, so they are the same on every device.
    """
    teacher = network.copy()
    device = next(teacher.module.parameters()).device
    with seed_global_generators(seed, "unlearning/random teacher"):
        for layer in teacher.module.cpu().modules():
            reset_parameters = getattr(layer, "reset_parameters", lambda: None)
            reset_parameters()
    teacher.module.to(device)
    if hash_tensors(teacher.module.state_dict()) == hash_tensors(network.module.state_dict()):
        raise InputError(
            "bad_teacher needs a randomly initialised copy of the network, but no layer has a reset_parameters() "
            "method that changes its weights.",
            "Add a reset_parameters() method to the network's layers.",
            code="no_reset_parameters",
        )
    return teacher
