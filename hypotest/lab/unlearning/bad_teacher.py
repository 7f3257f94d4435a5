"""The bad teacher (Chundawat et al., 2023). With the norm layers in train mode it is called the incompetent teacher."""

import itertools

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
    pairs = zip(student.batches(student.forget, "forget"), student.batches(student.retain, "retain"), strict=True)
    for lost, kept in itertools.islice(pairs, options.steps):
        forgetting = student.divergence_from(ignorant, lost.pixels, options.temperature)
        keeping = student.divergence_from(original, kept.pixels, options.temperature)
        student.descend(options.forget_weight * forgetting + (1 - options.forget_weight) * keeping, options.lr)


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
