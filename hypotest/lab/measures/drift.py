"""How far the statistics that a condition gives the images lie from the stored ones."""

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
def _measured(measure: Drift, subject: Subject, code: Code, tick: Tick) -> Outcome:
    blocks, by_block = blocks_in(subject.view(measure.split)), squared_drifts(subject, measure.split)
    diverged = any(weight.isnan().any() for weight in subject.network.module.parameters())
    sizes, squares = blocks.bincount(minlength=BLOCKS), by_block.sum(0)
    layers, count = (squares / len(blocks)).sqrt(), max(1, len(squares))
    value = layers.sum() / count + (torch.nan if diverged else 0)
    left_out = ((squares - by_block).clamp(min=0) / (len(blocks) - sizes)[:, None]).sqrt().sum(1) / count
    return {"value": value, "layers": layers, "blocks": jackknife(value, left_out.__getitem__, blocks)}


def squared_drifts(subject: Subject, split: str) -> torch.Tensor:
    """For each block and layer, the images' sum of the channel mean of ((m - m')² + (s - s')²) / s'².

    m and s are the stored mean and spread, m' and s' the condition's. Its root is the 2-Wasserstein distance between
    two normal distributions, in units of the second's spread.
    """
    network, images, variant = subject.network, subject.view(split), subject.substitutions
    squares, blocks = torch.zeros(BLOCKS, len(network.sites), dtype=torch.float64), blocks_in(images)
    for group, buffers in groups(network, images, variant, rows_of(images, variant)):
        sizes = blocks[group.cpu()].bincount(minlength=BLOCKS)
        for position, site in enumerate(network.sites):
            stored = {name: network.buffer(name) for name in (f"{site}.running_mean", f"{site}.running_var")}
            mean, variance = (values.cpu().double() for values in stored.values())
            new_mean, new_variance = (buffers.get(name, values).cpu().double() for name, values in stored.items())
            spread, new_spread = ((values + network.eps(site)).sqrt() for values in (variance, new_variance))
            distances = ((mean - new_mean).square() + (spread - new_spread).square()) / new_spread.square()
            squares[:, position] += distances.mean() * sizes
    return squares
