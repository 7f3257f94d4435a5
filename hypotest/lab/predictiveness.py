"""Gradient predictiveness (Santurkar et al., 2018): how well a gradient still holds after the step that it guides."""

import torch
from torch.nn import functional

from hypotest.lab.data import Tick
from hypotest.lab.inspection.tracing import norm_layers
from hypotest.lab.network import Network
from hypotest.lab.randomness import stream
from hypotest.lab.subjects import Subject
from hypotest.spec.errors import InputError
from hypotest.spec.measures import Predictiveness


def predictiveness(subject: Subject, measure: Predictiveness, tick: Tick) -> torch.Tensor:
    """The mean over batches, each from the network as it is. Norm layers use batch statistics, and dropout is off."""
    images, network = subject.view(measure.split), subject.network.copy()
    network.channels_last &= network.is_trusted
    for layer in norm_layers(network.module).values():
        layer.training = True
    weights: list[torch.Tensor] = [weight for weight in network.module.parameters() if weight.requires_grad]
    start, size = [weight.detach().clone() for weight in weights], min(measure.batch, len(images))
    order = torch.randperm(len(images), generator=stream(subject.seed, "predictiveness")).to(images.ids.device)
    changes = []
    for index in order[: len(order) - len(order) % size].split(size)[: measure.batches]:
        batch = images.pixels(index), images.labels[index]
        loss, gradients = _descent(network, weights, *batch)
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.detach().sub_(gradient, alpha=measure.lr)
        later_loss, later = _descent(network, weights, *batch)
        for weight, original in zip(weights, start, strict=True):
            weight.detach().copy_(original)
        one, other = (torch.cat([part.flatten() for part in parts]).cpu().double() for parts in (gradients, later))
        found = {
            "gradient": (other - one).norm(),
            "loss": (later_loss - loss).abs().cpu().double(),
            "direction": one @ other / (one.norm() * other.norm()),
        }
        changes.append(found[measure.of])
        tick(6 * size)
    return torch.stack(changes).mean()


def _descent(
    network: Network, weights: list[torch.Tensor], pixels: torch.Tensor, labels: torch.Tensor
) -> tuple[torch.Tensor, tuple[torch.Tensor, ...]]:
    with torch.enable_grad():
        loss = functional.cross_entropy(network(pixels), labels)
    if not loss.requires_grad:
        raise InputError("the network's outputs depend on no weight that requires a gradient.", "Unfreeze some.")
    return loss.detach(), torch.autograd.grad(loss, weights, materialize_grads=True)
