"""Machine unlearning: change a trained network so that it forgets one split and retains another.

Start with `unlearn` below. `student` wraps the network with the batches, losses and SGD step that all methods share,
and `base` defines the generic functions that each method implements. Every other module is the torch implementation of
one method, whose options are in the module of the same name in `hypotest.spec.unlearning`. `gradient_ascent` is the
simplest.
"""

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


def unlearn(
    network: Network, data: Dataset, options: Method, seed: int, code: Code, on_progress: Tick = no_tick
) -> None:
    """Apply an unlearning method to the network in place, followed by any repair steps on the retain set.

    For a given seed, all methods see the same batches. If a method diverges, every weight is set to NaN.

    Args:
        network: The network to change. It is left in eval mode.
        data: The data set that contains the forget and retain sets.
        options: The method and its hyperparameters.
        seed: The seed for all random draws.
        code: Loads and calls user-defined functions.
        on_progress: Called with the amount of work done.

    Raises:
        InputError: If the method does not suit the network, or a user-defined method misbehaves.
    """
    initially_finite = finite_tensors(network.module)
    student = Student(network, data, options, seed, code, on_progress)
    with global_stream(seed, "unlearning", data.device):
        forget(options, student)
        student.enter_mode()
        if options.repair_steps:
            for _, batch in zip(range(options.repair_steps), student.batches(student.retain, "repair"), strict=False):
                student.descend(student.loss(batch), options.repair_lr)
    network.module.zero_grad()
    network.module.eval()
    spoil_if_diverged(network.module, initially_finite)
