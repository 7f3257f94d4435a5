"""Drift: how far the normalisation statistics under a condition are from the network's stored statistics.

For each channel, the distance is the 2-Wasserstein distance between the two normal distributions, in units of the
condition's standard deviation so that channels are comparable. A layer's drift is the root mean square over channels
and images, since a swap may give each image different statistics. The measure's value is the mean over layers. Its
uncertainty comes from a jackknife over blocks of examples.
"""

import torch

from hypotest.lab.blocks import assign_blocks, jackknife
from hypotest.lab.data.dataset import ProgressCallback
from hypotest.lab.functions import UserCodeLoader
from hypotest.lab.intervened_model import IntervenedModel
from hypotest.lab.measures.base import MeasureResult, compute_measure
from hypotest.lab.passes.grouped import group_by_statistics, statistics_row_per_example
from hypotest.spec.blocks import DEFAULT_BLOCK_COUNT
from hypotest.spec.measures.drift import Drift


@compute_measure.register
def _compute_drift(
    measure: Drift, intervened_model: IntervenedModel, user_code: UserCodeLoader, on_progress: ProgressCallback
) -> MeasureResult:
    block_of_example = assign_blocks(intervened_model.view(measure.split))
    squared_drifts_by_block = sum_squared_drifts(intervened_model, measure.split)
    diverged = any(weight.isnan().any() for weight in intervened_model.network.module.parameters())
    n_examples = len(block_of_example)
    block_sizes = block_of_example.bincount(minlength=DEFAULT_BLOCK_COUNT)
    squared_sums = squared_drifts_by_block.sum(0)
    layer_drifts = (squared_sums / n_examples).sqrt()
    num_layers = max(1, len(squared_sums))
    value = layer_drifts.sum() / num_layers + (torch.nan if diverged else 0)
    # Row b holds each layer's mean squared drift without block b.
    remaining_means = (squared_sums - squared_drifts_by_block).clamp(min=0) / (n_examples - block_sizes)[:, None]
    leave_one_out = remaining_means.sqrt().sum(1) / num_layers
    return {
        "value": value,
        "layers": layer_drifts,
        # The analysis expects a sum of scores for each block, but drift is not a mean of scores. `jackknife` therefore
        # constructs sums whose mean is `value` and whose standard error is the jackknife's estimate.
        "blocks": jackknife(value, lambda block: leave_one_out[block], block_of_example),
    }


def sum_squared_drifts(intervened_model: IntervenedModel, split: str) -> torch.Tensor:
    """Return the squared drift summed over each block's images, with shape (blocks, layers).

    An image's squared drift is the mean over channels of ((m - m')² + (s - s')²) / s'². Here m and s are the stored
    mean and standard deviation, and m' and s' are those under the condition.
    """
    network = intervened_model.network
    split_view = intervened_model.view(split)
    substitutions = intervened_model.substitutions  # One for each swap in the condition.
    squared_sums = torch.zeros(DEFAULT_BLOCK_COUNT, len(network.norm_layer_names), dtype=torch.float64)
    block_of_example = assign_blocks(split_view)
    # A swap has a table of statistics, with a row for each class for instance, and assigns one row to each example.
    assigned_rows_by_swap = statistics_row_per_example(split_view, substitutions)
    # Each group holds the positions of the examples that get the same statistics.
    for group, swapped_statistics in group_by_statistics(network, split_view, substitutions, assigned_rows_by_swap):
        group_sizes_by_block = block_of_example[group.cpu()].bincount(minlength=DEFAULT_BLOCK_COUNT)
        for layer_index, layer_name in enumerate(network.norm_layer_names):
            running_mean = network.norm_layers.get_statistic(layer_name, "mean")
            running_variance = network.norm_layers.get_statistic(layer_name, "variance")
            stored_mean = running_mean.cpu().double()
            swapped_mean = swapped_statistics.get(f"{layer_name}.running_mean", running_mean).cpu().double()
            swapped_variance = swapped_statistics.get(f"{layer_name}.running_var", running_variance)
            stored_std = (running_variance.cpu().double() + network.norm_layers.eps(layer_name)).sqrt()
            swapped_std = (swapped_variance.cpu().double() + network.norm_layers.eps(layer_name)).sqrt()
            squared_distances = (
                (stored_mean - swapped_mean).square() + (stored_std - swapped_std).square()
            ) / swapped_std.square()
            squared_sums[:, layer_index] += squared_distances.mean() * group_sizes_by_block
    return squared_sums
