"""The bad teacher (Chundawat et al., 2023). With the norm layers in train mode it is called the incompetent teacher."""

import itertools
from collections.abc import Iterator

import torch

from hypotest.lab.digests import tensor_digest
from hypotest.lab.models.network import Network
from hypotest.lab.randomness import global_stream
from hypotest.lab.unlearning.kind import forget
from hypotest.lab.unlearning.student import Student
from hypotest.spec.errors import InputError
from hypotest.spec.unlearning.bad_teacher import BadTeacher


@forget.register
def bad_teacher(options: BadTeacher, student: Student) -> None:
    original, ignorant = student.network.copy(), random_twin(student.network, student.seed)
    for lost, kept, outputs in itertools.islice(_parts(options, student), options.steps):
        forgetting = student.divergence_from(ignorant, lost, options.temperature, outputs[: len(lost)])
        keeping = student.divergence_from(original, kept, options.temperature, outputs[len(lost) :])
        weight = len(lost) / len(outputs) if options.retain_share else options.forget_weight
        student.descend(weight * forgetting + (1 - weight) * keeping, options.lr)


def _parts(options: BadTeacher, student: Student) -> Iterator[tuple[torch.Tensor, torch.Tensor, torch.Tensor]]:
    """Images to forget, images to keep, and the student's outputs on both. With a share, they are one batch."""
    if options.retain_share:
        for (pixels, _), size in student.mixed_batches(options.retain_share):
            yield pixels[:size], pixels[size:], student.outputs(pixels)
    for lost, kept in zip(
        student.batches(student.forget, "forget"), student.batches(student.retain, "retain"), strict=True
    ):
        yield lost.pixels, kept.pixels, torch.cat([student.outputs(lost.pixels), student.outputs(kept.pixels)])


def random_twin(network: Network, seed: int) -> Network:
    """The same layers, each reset as torch does it. They are drawn on the CPU, so every device gets the same."""
    twin = network.copy()
    device = next(twin.module.parameters()).device
    with global_stream(seed, "unlearning/random teacher"):
        for layer in twin.module.cpu().modules():
            getattr(layer, "reset_parameters", lambda: None)()
    twin.module.to(device)
    if tensor_digest(twin.module.state_dict()) == tensor_digest(network.module.state_dict()):
        problem = "no layer of this network has reset_parameters(), so there is no random teacher."
        raise InputError(problem, "Give its layers that method.")
    return twin
