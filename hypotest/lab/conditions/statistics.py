"""Estimate the normalisation statistics that a swap uses instead of a network's running statistics.

A sample is a set of images, such as those of one class. Its statistics are estimated in one forward pass per batch,
and then combined over the batches.

The `pooled` estimator gives the exact mean and variance of all values. The `ema` estimator imitates BatchNorm's moving
average, which is what recalibrating in training mode would give.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import torch

from hypotest.lab.data.dataset import Dataset, ProgressCallback, ignore_progress
from hypotest.lab.data.splits import SplitView, select_split
from hypotest.lab.intervened_model import IntervenedModel
from hypotest.lab.models.inspection.hooks import STATISTIC_BUFFERS
from hypotest.lab.models.network import Network
from hypotest.lab.passes.edits import Edit, apply_edits
from hypotest.lab.randomness import make_generator, shuffled_order
from hypotest.lab.substitutions import NormStatistics
from hypotest.lab.training.augmentation import augment_view
from hypotest.spec.conditions.statistics import EMA_MOMENTUM, StatisticsRequest

_VALUES_PER_PIECE = 2**18
"""The number of activations that are processed at a time on a CPU, so that they fit in its cache."""


class _BatchMoments(NamedTuple):
    """The mean and the biased variance of each channel, for one batch at one layer."""

    n_values_per_channel: int
    mean: torch.Tensor
    variance: torch.Tensor


def draw_training_samples(data: Dataset, per_class: bool, seed: int) -> list[torch.Tensor]:
    """Return shuffled ids of training images: one sample for each class, or one sham sample.

    The sham sample has the size of an average class but ignores the labels, as a control for sampling noise.
    """
    train = data.train
    order = shuffled_order(len(train), seed, "class statistics" if per_class else "sham", data.device)
    if per_class:
        return [order[train.labels[order] == label] for label in data.classes]
    return [order[: len(train) // len(data.classes)]]


def estimate_statistics(
    intervened_model: IntervenedModel,
    request: StatisticsRequest,
    on_progress: ProgressCallback = ignore_progress,
    other_data: Dataset | None = None,
) -> NormStatistics:
    """Estimate the statistics of every norm layer, with one row for each sample of images.

    Statistics for each class, and for a sham swap, come from the unchanged training images. If the request names a
    split instead, they come from that split's images, after the condition's earlier steps have changed them.

    Args:
        intervened_model: The model under the steps before the swap.
        request: Which images and which estimator to use.
        on_progress: Called with the amount of work done.
        other_data: The data set to sample from, if the request names another one than the model's own.

    Returns:
        A tensor of shape (samples, channels) for each running-mean and running-variance buffer.
    """
    network, data = intervened_model.network, intervened_model.data
    if request.sample:  # The plan says which split to sample from, and how many images.
        split = request.sample.from_
        split_view = select_split(other_data, split) if other_data else intervened_model.view(split)
        generator = make_generator(intervened_model.seed, "sample/augmentation")
        split_view = augment_view(split_view, request.sample.augment, generator, (other_data or data).target_type)
        order = shuffled_order(len(split_view), intervened_model.seed, "sample", data.device)
        n_examples = request.sample.requested_size
        sample_indices = order[:n_examples]
        statistics_by_sample = [
            estimate_sample_statistics(
                network, split_view, sample_indices, request, on_progress, intervened_model.activation_edits
            )
        ]
    else:
        class_or_sham_samples = draw_training_samples(data, request.per_class, intervened_model.seed)
        statistics_by_sample = [
            estimate_sample_statistics(
                network,
                select_split(data, "train"),
                sample_indices,
                request,
                on_progress,
                intervened_model.activation_edits,
            )
            for sample_indices in class_or_sham_samples
        ]
    return {
        name: torch.stack([statistics[name] for statistics in statistics_by_sample]) for name in statistics_by_sample[0]
    }


@torch.no_grad()
def estimate_sample_statistics(
    network: Network,
    split_view: SplitView,
    sample: torch.Tensor,
    request: StatisticsRequest,
    on_progress: ProgressCallback = ignore_progress,
    edits: Sequence[Edit] = (),
) -> dict[str, torch.Tensor]:
    """Return the mean and variance at every norm layer for one sample of images, keyed by buffer name.

    `sample` holds the indices of the images in `split_view`.

    Each layer normalises by the batch's own statistics, as in training, so a deeper layer sees the inputs that it will
    see once the layers before it are swapped too. The network stays in eval mode, which keeps dropout off. A hook
    writes the batch's statistics into copies of the layer's buffers just before the layer reads them.
    """
    buffers = {}
    for site in network.norm_layer_names:
        for statistic, buffer_name in STATISTIC_BUFFERS.items():  # Such as "mean" and "running_mean".
            buffers[f"{site}.{buffer_name}"] = network.norm_layers.get_statistic(site, statistic).clone()
    moments_by_site: dict[str, list[_BatchMoments]] = defaultdict(list)
    # If a forward pass fails in the channels-last memory layout, the network repeats it in the default layout. Keeping
    # only each layer's latest moments avoids counting that batch twice.
    latest_moments: dict[str, _BatchMoments] = {}

    def use_batch_statistics(site: str, inputs: torch.Tensor) -> None:
        mean, variance = _compute_channel_moments(inputs)
        buffers[f"{site}.running_mean"].copy_(mean)
        buffers[f"{site}.running_var"].copy_(variance)
        latest_moments[site] = _BatchMoments(inputs.numel() // inputs.shape[1], mean, variance)

    batch_size = request.batch
    with network.channels_last_weights():
        for index in sample.split(batch_size):
            # Get the inputs before installing the hooks, because attacked inputs are computed by running the network.
            batch_inputs = split_view.inputs(index)
            with apply_edits(network, edits, split_view, index), network.hook_norm_inputs(use_batch_statistics):
                network(batch_inputs, buffers=buffers)  # For this pass, the copies replace the layers' own buffers.
            for site, moments in latest_moments.items():
                moments_by_site[site].append(moments)
            on_progress(len(index))

    combine = _pool_moments if request.estimator == "pooled" else _compute_moving_average
    statistics = {}
    for site, site_moments in moments_by_site.items():
        statistics[f"{site}.running_mean"], statistics[f"{site}.running_var"] = combine(site_moments)
    return statistics


def _compute_channel_moments(inputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return each channel's mean and biased variance. On a CPU, cache-sized pieces are much faster than `var()`."""
    axes = [0, *range(2, inputs.dim())]
    if not inputs.is_cpu:
        variance, mean = torch.var_mean(inputs, axes, correction=0)
        return mean, variance
    mean = inputs.mean(axes, keepdim=True)
    pieces = inputs.split(max(1, _VALUES_PER_PIECE // inputs[0].numel()))
    sums = torch.stack([(piece - mean).square_().sum(axes) for piece in pieces])
    return mean.flatten(), sums.sum(0) / (inputs.numel() // inputs.shape[1])


def _pool_moments(batches: list[_BatchMoments]) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the mean and unbiased variance of all values, from the variance within and between batches."""
    n_values = sum(batch.n_values_per_channel for batch in batches)
    mean = torch.stack([batch.n_values_per_channel / n_values * batch.mean for batch in batches]).sum(0)
    variance_contributions = [
        batch.n_values_per_channel / max(n_values - 1, 1) * (batch.variance + (batch.mean - mean) ** 2)
        for batch in batches
    ]
    variance = torch.stack(variance_contributions).sum(0)
    return mean, variance


def _compute_moving_average(batches: list[_BatchMoments]) -> tuple[torch.Tensor, torch.Tensor]:
    """Apply BatchNorm's update rule to each batch, starting from mean 0 and variance 1.

    After k batches, the starting value still has a weight of 0.9^k.
    """
    mean, variance = torch.zeros_like(batches[0].mean), torch.ones_like(batches[0].variance)
    for count, batch_mean, batch_variance in batches:
        if count > 1:  # A single value has no unbiased variance.
            mean = mean.lerp(batch_mean, EMA_MOMENTUM)
            variance = variance.lerp(batch_variance * (count / (count - 1)), EMA_MOMENTUM)
    return mean, variance
