"""Drift: how far the normalisation statistics under a condition are from the network's stored statistics.

For each channel, the distance is the 2-Wasserstein distance between the two normal distributions, in units of the
condition's standard deviation so that channels are comparable. A layer's drift is the root mean square over channels
and images, and the value is the mean over layers. Its uncertainty comes from a jackknife over blocks.
"""

import torch

from hypotest.lab.blocks import blocks_in, jackknife
from hypotest.lab.data.dataset import Tick
from hypotest.lab.functions import Code
from hypotest.lab.measures.kind import Outcome, measured
from hypotest.lab.passes.grouped import groups, rows_of
from hypotest.lab.subjects import Subject
from hypotest.spec.blocks import BLOCKS
from hypotest.spec.measures.drift import Drift


@measured.register
def _compute_drift(measure: Drift, intervened_model: Subject, code: Code, on_progress: Tick) -> Outcome:
    blocks = blocks_in(intervened_model.view(measure.split))
    by_block = squared_drifts(intervened_model, measure.split)
    diverged = any(weight.isnan().any() for weight in intervened_model.network.module.parameters())
    block_sizes = blocks.bincount(minlength=BLOCKS)
    squared_sums = by_block.sum(0)
    layer_drifts = (squared_sums / len(blocks)).sqrt()
    num_layers = max(1, len(squared_sums))
    value = layer_drifts.sum() / num_layers + (torch.nan if diverged else 0)
    # Row b holds each layer's mean squared drift without block b.
    remaining_means = (squared_sums - by_block).clamp(min=0) / (len(blocks) - block_sizes)[:, None]
    leave_one_out = remaining_means.sqrt().sum(1) / num_layers
    return {
        "value": value,
        "layers": layer_drifts,
        "blocks": jackknife(value, lambda block: leave_one_out[block], blocks),
    }


def squared_drifts(intervened_model: Subject, split: str) -> torch.Tensor:
    """Return the squared drift summed over each block's images, with shape (blocks, layers).

    An image's squared drift is the mean over channels of ((m - m')² + (s - s')²) / s'². Here m and s are the stored
    mean and standard deviation, and m' and s' are those under the condition.
    """
    network = intervened_model.network
    split_view = intervened_model.view(split)
    substitutions = intervened_model.substitutions
    squared_sums = torch.zeros(BLOCKS, len(network.sites), dtype=torch.float64)
    blocks = blocks_in(split_view)
    for group, buffers in groups(network, split_view, substitutions, rows_of(split_view, substitutions)):
        sizes = blocks[group.cpu()].bincount(minlength=BLOCKS)
        for position, site in enumerate(network.sites):
            stored = {name: network.buffer(name) for name in (f"{site}.running_mean", f"{site}.running_var")}
            mean, variance = (values.cpu().double() for values in stored.values())
            new_mean, new_variance = (buffers.get(name, values).cpu().double() for name, values in stored.items())
            std, new_std = ((values + network.eps(site)).sqrt() for values in (variance, new_variance))
            distances = ((mean - new_mean).square() + (std - new_std).square()) / new_std.square()
            squared_sums[:, position] += distances.mean() * sizes
    return squared_sums
