"""How far the statistics that a condition gives the images lie from the stored ones."""

import torch

from hypotest.lab.data.dataset import Tick
from hypotest.lab.functions import Code
from hypotest.lab.measures.kind import Outcome, measured
from hypotest.lab.passes.grouped import groups, rows_of
from hypotest.lab.subjects import Subject
from hypotest.spec.measures.drift import Drift


@measured.register
def _measured(measure: Drift, subject: Subject, code: Code, tick: Tick) -> Outcome:
    layers = layer_drifts(subject, measure.split)
    diverged = any(weight.isnan().any() for weight in subject.network.module.parameters())
    return {"value": layers.sum() / max(1, len(layers)) + (torch.nan if diverged else 0), "layers": layers}


def layer_drifts(subject: Subject, split: str) -> torch.Tensor:
    """For each norm layer, the root mean square, over channels and images, of sqrt((m - m')² + (s - s')²) / s'.

    m and s are the stored mean and spread, m' and s' the condition's. That is the 2-Wasserstein distance between two
    normal distributions, in units of the second's spread.
    """
    network, images, variant = subject.network, subject.view(split), subject.substitutions
    squares = torch.zeros(len(network.sites), dtype=torch.float64)
    for group, buffers in groups(network, images, variant, rows_of(images, variant)):
        for position, site in enumerate(network.sites):
            stored = {name: network.buffer(name) for name in (f"{site}.running_mean", f"{site}.running_var")}
            mean, variance = (values.cpu().double() for values in stored.values())
            new_mean, new_variance = (buffers.get(name, values).cpu().double() for name, values in stored.items())
            spread, new_spread = ((values + network.eps(site)).sqrt() for values in (variance, new_variance))
            distances = ((mean - new_mean).square() + (spread - new_spread).square()) / new_spread.square()
            squares[position] += distances.mean() * len(group) / len(images)
    return squares.sqrt()
