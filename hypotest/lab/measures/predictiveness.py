"""Gradient predictiveness (Santurkar et al., 2018): how much the gradient changes over one step along it.

For each batch, one SGD step is taken from the network's weights and then undone. The measure is the distance between
the gradients before and after the step, their cosine, or the change in the loss. Norm layers use batch statistics, as
in training, and dropout is off. The measure is defined for a batch and not for a single image, so each batch counts
as one observation.
"""

import torch
from torch.nn import functional

from hypotest.lab.blocks import sum_by_block
from hypotest.lab.data.dataset import ProgressCallback
from hypotest.lab.functions import UserCodeLoader
from hypotest.lab.intervened_model import IntervenedModel
from hypotest.lab.measures.base import MeasureResult, compute_measure
from hypotest.lab.models.network import Network
from hypotest.lab.randomness import shuffled_order, split_into_full_batches
from hypotest.spec.blocks import DEFAULT_BLOCK_COUNT
from hypotest.spec.measures.predictiveness import Predictiveness


@compute_measure.register
def compute_predictiveness(
    measure: Predictiveness, intervened_model: IntervenedModel, user_code: UserCodeLoader, on_progress: ProgressCallback
) -> MeasureResult:
    """Average over batches the quantity that `measure.of` selects.

    "gradient" is the distance between the two gradients, "direction" is their cosine, and "loss" is the absolute change
    in the loss.
    """
    split_view = intervened_model.view(measure.split)
    network = intervened_model.network.copy()
    network.use_batch_statistics(True)
    order = shuffled_order(len(split_view), intervened_model.seed, "predictiveness", intervened_model.data.device)
    changes = []
    batch_size, max_batches = measure.batch, measure.batches
    for index in split_into_full_batches(order, batch_size)[:max_batches]:
        batch_changes = _measure_step_changes(network, split_view.inputs(index), split_view.labels[index], measure.lr)
        changes.append(batch_changes[measure.of])
        # Progress is counted in forward passes of one image. Each of the two gradients costs as much as three of them.
        on_progress(2 * 3 * len(index))
    values = torch.stack(changes)
    block_of_batch = torch.arange(len(values)) % DEFAULT_BLOCK_COUNT
    return {"value": values.mean(), "blocks": sum_by_block(values, block_of_batch)}


@torch.enable_grad()
def _measure_step_changes(
    network: Network, inputs: torch.Tensor, labels: torch.Tensor, lr: float
) -> dict[str, torch.Tensor]:
    """Take one SGD step on a batch, restore the weights, and return how the gradient and the loss changed."""
    loss = functional.cross_entropy(network(inputs), labels)
    gradients_before = network.gradients(loss)
    original_weights = {weight: weight.detach().clone() for weight in gradients_before}
    for weight, gradient in gradients_before.items():
        weight.detach().sub_(gradient, alpha=lr)
    loss_after = functional.cross_entropy(network(inputs), labels)
    gradients_after = network.gradients(loss_after)
    for weight, original in original_weights.items():
        weight.detach().copy_(original)

    def flatten(gradients: dict[torch.Tensor, torch.Tensor]) -> torch.Tensor:
        parts = [
            gradients.get(weight, torch.zeros_like(weight)).flatten() for weight in gradients_before | gradients_after
        ]
        return torch.cat(parts).cpu().double()

    vector_before, vector_after = flatten(gradients_before), flatten(gradients_after)
    return {
        "gradient": (vector_after - vector_before).norm(),
        "loss": (loss_after - loss).detach().abs().cpu().double(),
        "direction": vector_before @ vector_after / (vector_before.norm() * vector_after.norm()),
    }
