"""Machine unlearning: change a trained network so that it forgets one split and retains another.

Start with `unlearn` below. `context` wraps the network with the batches, losses and SGD step that all methods share,
and `base` defines the generic functions that each method implements. Every other module is the torch implementation of
one method, whose options are in the module of the same name in `hypotest.spec.unlearning`. `gradient_ascent` is the
simplest.
"""

import itertools

from hypotest.lab.data.dataset import Dataset, ProgressCallback, ignore_progress
from hypotest.lab.functions import UserCodeLoader
from hypotest.lab.models.network import Network
from hypotest.lab.randomness import seed_global_generators
from hypotest.lab.training.divergence import fill_nan_if_diverged, finite_tensor_names
from hypotest.lab.unlearning.base import apply_unlearning
from hypotest.lab.unlearning.context import UnlearningContext
from hypotest.spec.kinds import require_implementations
from hypotest.spec.unlearning import METHOD_KINDS
from hypotest.spec.unlearning.base import UnlearningMethod

# Import the module of every method, and check that each has registered its implementation.
require_implementations(__name__, METHOD_KINDS, apply_unlearning.registry)


def unlearn(
    network: Network,
    data: Dataset,
    options: UnlearningMethod,
    seed: int,
    user_code: UserCodeLoader,
    on_progress: ProgressCallback = ignore_progress,
) -> None:
    """Apply an unlearning method to the network in place, optionally followed by fine-tuning on the retain set.

    That fine-tuning is called repair. For a given seed, all methods see the same batches. If a method diverges, every
    weight is set to NaN.

    Args:
        network: The network to change. It is left in eval mode.
        data: The data set that contains the forget and retain sets.
        options: The method and its hyperparameters.
        seed: The seed for all random draws.
        user_code: Loads and calls user-defined functions.
        on_progress: Called with the amount of work done.

    Raises:
        InputError: If the method does not suit the network, or a user-defined method misbehaves.
    """
    initially_finite = finite_tensor_names(network.module)
    context = UnlearningContext(network, data, options, seed, user_code, on_progress)
    with seed_global_generators(seed, "unlearning", data.device):
        apply_unlearning(options, context)
        context.apply_norm_mode()  # Restore the plan's choice of train or eval mode, which the method may have changed.
        if options.repair_steps:
            # The label "repair" selects the random stream for shuffling.
            repair_batches = context.iter_batches(context.retain_set, "repair")
            for batch in itertools.islice(repair_batches, options.repair_steps):
                context.take_sgd_step(context.compute_loss(batch), options.repair_lr)
    network.module.zero_grad()
    network.module.eval()
    fill_nan_if_diverged(network.module, initially_finite)
