"""Estimating the statistics that swaps put in the place of the stored ones."""

from collections import defaultdict
from collections.abc import Sequence

import torch

from hypotest.lab.data.dataset import Dataset, Tick, no_tick
from hypotest.lab.data.splits import View, view
from hypotest.lab.models.inspection.tapping import BUFFERS
from hypotest.lab.models.network import Network
from hypotest.lab.passes.edits import Edit, editing
from hypotest.lab.randomness import shuffled_order, stream
from hypotest.lab.subjects import Subject
from hypotest.lab.substitutions import Table
from hypotest.lab.training.augmentation import augmented
from hypotest.spec.conditions.statistics import EMA_MOMENTUM, Estimate

_Moments = tuple[int, torch.Tensor, torch.Tensor]
"""The moments of one batch at one layer: the values in each channel, their means, and their variances."""


def samples(data: Dataset, per_class: bool, seed: int) -> list[torch.Tensor]:
    """Training images in a seeded, shuffled order: those of each class, or a class-blind sample of a class's size."""
    train = data.train
    order = shuffled_order(len(train), seed, "class statistics" if per_class else "sham", data.device)
    if per_class:
        return [order[train.labels[order] == label] for label in data.classes]
    return [order[: len(train) // len(data.classes)]]


def estimate_table(subject: Subject, estimate: Estimate, tick: Tick = no_tick, other: Dataset | None = None) -> Table:
    """Class and sham statistics come from the untouched training images; a split's, from what `subject` sees.

    `other` is the data that the estimate's sample names, if it names any.
    """
    network, data = subject.network, subject.data
    if estimate.sample:
        images = view(other, estimate.sample.from_) if other else subject.view(estimate.sample.from_)
        images = augmented(images, estimate.sample.augment, stream(subject.seed, "sample/augmentation"))
        order = shuffled_order(len(images), subject.seed, "sample", data.device)
        rows = [estimate_row(network, images, order[: estimate.sample.images], estimate, tick, subject.edits)]
    else:
        drawn = samples(data, estimate.per_class, subject.seed)
        rows = [estimate_row(network, view(data, "train"), sample, estimate, tick, subject.edits) for sample in drawn]
    return {name: torch.stack([row[name] for row in rows]) for name in rows[0]}


@torch.no_grad()
def estimate_row(
    network: Network,
    split: View,
    sample: torch.Tensor,
    estimate: Estimate,
    tick: Tick = no_tick,
    edits: Sequence[Edit] = (),
) -> dict[str, torch.Tensor]:
    """The mean and variance at every norm layer for one sample of images.

    Each layer normalises by its batch's own statistics, as in training, so a deeper layer sees what it will see once
    the layers before it are swapped too. The network stays in eval mode, which keeps dropout off: a hook writes the
    batch's statistics into stand-ins for the layer's buffers just before the layer reads them.
    """
    stand_ins = {
        f"{s}.{name}": network.stored(s, kind).clone() for s in network.sites for kind, name in BUFFERS.items()
    }
    batches: dict[str, list[_Moments]] = defaultdict(list)
    latest: dict[str, _Moments] = {}  # a pass that starts again in another layout must not count twice

    def use_batch_statistics(site: str, inputs: torch.Tensor) -> None:
        mean, variance = _moments(inputs)
        stand_ins[f"{site}.running_mean"].copy_(mean)
        stand_ins[f"{site}.running_var"].copy_(variance)
        latest[site] = inputs.numel() // inputs.shape[1], mean, variance

    with network.laid_out():
        for index in sample.split(estimate.batch):
            pixels = split.pixels(index)  # an attack may make them now, by passes of its own
            with editing(network, edits, split, index), network.before_sites(use_batch_statistics):
                network(pixels, stand_ins)
            for site, moments in latest.items():
                batches[site].append(moments)
            tick(len(index))

    combine = _pooled if estimate.estimator == "pooled" else _moving_average
    row = {}
    for site, seen in batches.items():
        row[f"{site}.running_mean"], row[f"{site}.running_var"] = combine(seen)
    return row


def _moments(inputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Each channel's mean and variance. On a CPU, pieces that fit its cache are much faster than var()."""
    axes = [0, *range(2, inputs.dim())]
    if not inputs.is_cpu:
        variance, mean = torch.var_mean(inputs, axes, correction=0)
        return mean, variance
    mean, pieces = inputs.mean(axes, keepdim=True), inputs.split(max(1, 2**18 // inputs[0].numel()))
    sums = torch.stack([(piece - mean).square_().sum(axes) for piece in pieces])
    return mean.flatten(), sums.sum(0) / (inputs.numel() // inputs.shape[1])


def _pooled(batches: list[_Moments]) -> tuple[torch.Tensor, torch.Tensor]:
    """The mean and unbiased variance of all values together: the spread within batches plus that between them."""
    total = sum(count for count, _, _ in batches)
    mean = torch.stack([count / total * m for count, m, _ in batches]).sum(0)
    variance = torch.stack([count / max(total - 1, 1) * (v + (m - mean) ** 2) for count, m, v in batches]).sum(0)
    return mean, variance


def _moving_average(batches: list[_Moments]) -> tuple[torch.Tensor, torch.Tensor]:
    """BatchNorm's own update, from 0 and 1. After k batches, 0.9^k of each statistic is still that starting value."""
    mean, variance = torch.zeros_like(batches[0][1]), torch.ones_like(batches[0][2])
    for count, m, v in batches:
        if count > 1:
            mean = mean.lerp(m, EMA_MOMENTUM)
            variance = variance.lerp(v * (count / (count - 1)), EMA_MOMENTUM)
    return mean, variance
