"""Gradient predictiveness (Santurkar et al., 2018): how well a gradient still holds after the step that it guides."""

import torch
from torch.nn import functional

from hypotest.lab.blocks import sums
from hypotest.lab.data.dataset import Tick
from hypotest.lab.functions import Code
from hypotest.lab.measures.kind import Outcome, measured
from hypotest.lab.models.network import Network
from hypotest.lab.randomness import full_batches, shuffled_order
from hypotest.lab.subjects import Subject
from hypotest.spec.blocks import BLOCKS
from hypotest.spec.measures.predictiveness import Predictiveness


@measured.register
def predictiveness(measure: Predictiveness, subject: Subject, code: Code, tick: Tick) -> Outcome:
    """The mean over batches, each from the network as it is. Norm layers use batch statistics, and dropout is off.

    Its examples are the batches, since an image has no part in it apart from its batch.
    """
    images, network = subject.view(measure.split), subject.network.copy()
    network.use_batch_statistics(True)
    order, changes = shuffled_order(len(images), subject.seed, "predictiveness", subject.data.device), []
    for index in full_batches(order, measure.batch)[: measure.batches]:
        changes.append(_changes(network, images.pixels(index), images.labels[index], measure.lr)[measure.of])
        tick(6 * len(index))
    values = torch.stack(changes)
    return {"value": values.mean(), "blocks": sums(values, torch.arange(len(values)) % BLOCKS)}


@torch.enable_grad()
def _changes(network: Network, pixels: torch.Tensor, labels: torch.Tensor, lr: float) -> dict[str, torch.Tensor]:
    before = network.gradients(loss := functional.cross_entropy(network(pixels), labels))
    start = {weight: weight.detach().clone() for weight in before}
    for weight, gradient in before.items():
        weight.detach().sub_(gradient, alpha=lr)
    after = network.gradients(later := functional.cross_entropy(network(pixels), labels))
    for weight, original in start.items():
        weight.detach().copy_(original)
    one, other = (
        torch.cat([found.get(weight, torch.zeros_like(weight)).flatten() for weight in before | after]).cpu().double()
        for found in (before, after)
    )
    return {
        "gradient": (other - one).norm(),
        "loss": (later - loss).detach().abs().cpu().double(),
        "direction": one @ other / (one.norm() * other.norm()),
    }
