"""Unlearning: each file here that is named for a method is its torch half."""

from hypotest.lab.data.dataset import Dataset, Tick, no_tick
from hypotest.lab.functions import Code
from hypotest.lab.models.network import Network
from hypotest.lab.randomness import global_stream
from hypotest.lab.training.divergence import finite_tensors, spoil_if_diverged
from hypotest.lab.unlearning.kind import forget
from hypotest.lab.unlearning.student import Student
from hypotest.spec.kinds import require_halves
from hypotest.spec.unlearning import KINDS
from hypotest.spec.unlearning.kind import Method

require_halves(__name__, KINDS, forget.registry)


def unlearn(network: Network, data: Dataset, options: Method, seed: int, code: Code, tick: Tick = no_tick) -> None:
    """Change the network in place by one method.

    All methods of one seed see the same batches. One that diverges leaves every weight NaN.
    """
    sound = finite_tensors(network.module)
    student = Student(network, data, options, seed, code, tick)
    with global_stream(seed, "unlearning", data.device):
        forget(options, student)
        student.enter_mode()
        if options.repair_steps:
            for _, batch in zip(range(options.repair_steps), student.batches(student.retain, "repair"), strict=False):
                student.descend(student.loss(batch), options.repair_lr)
    network.module.zero_grad()
    network.module.eval()
    spoil_if_diverged(network.module, sound)
