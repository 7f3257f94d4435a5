"""Trying the gradient in the pixels of a user's network, where the plan needs it."""

from collections.abc import Iterator

import torch

from hypotest.lab.attacks.gradients import loss_of, slope
from hypotest.lab.measures.ligs import instability
from hypotest.lab.models.network import Network, probe_positions
from hypotest.lab.randomness import stream
from hypotest.lab.user_code import user_code
from hypotest.sources.networks.catalog import catalog_of
from hypotest.sources.networks.collector.inputs import Inputs
from hypotest.spec.conditions.kind import Step
from hypotest.spec.errors import InputError
from hypotest.spec.flaws import Flaw


def check_gradient(name: str, network: Network, inputs: Inputs) -> Iterator[Flaw]:
    """Try what the plan needs of a user's network's gradient in the pixels.

    The trials of an attack tell of zero gradients themselves; training data and matched features have no such trials.
    """
    if network.is_trusted:
        return
    design, catalog, train = inputs.design, catalog_of(inputs.design), inputs.design.plan.models[name].train
    measured = [(cell.model, step) for cell in design.cells for step in catalog.steps(cell)]
    unchecked = [(model, step) for model in design.models for step in catalog.under(model)]
    unchecked += [(model, step) for model, step in measured if step.follows_gradient == "features"]

    def is_needed(pairs: list[tuple[str, Step]]) -> bool:
        return any(step.follows_gradient and (step.source or model) == name for model, step in pairs)

    regularised = bool(train and train.ligs)
    is_measured = any(cell.model == name and catalog.measure(cell).follows_gradient for cell in design.cells)
    if not (regularised or is_measured or is_needed(measured + unchecked)):
        return
    if not network.feeding.has_gradients:
        problem = "the plan needs a gradient in the inputs, but they are tokens or mappings of tensors."
        raise InputError(problem, "Attacks and LIGS need examples that are one float tensor.")
    data = inputs.dataset(name)
    index = probe_positions(len(data.train), data.device)
    images, labels = data.train.pixels(index), data.train.labels[index]
    if train:  # a layer that starts at zero lets gradients through once it is trained
        network = network.copy()
        for weight in network.module.parameters():
            weight.data += 0.01 * torch.randn(weight.shape, generator=stream(0, "self-check")).to(weight.device)
    if not slope(lambda pixels: loss_of(network(pixels), labels), images).gradient.any():
        if regularised or is_needed(unchecked):
            yield Flaw(
                "No gradient reaches its pixels, so what the plan makes with its gradient, be it training data, "
                "adversarial training or a regulariser, does nothing.",
                "Take rounding, detach() and no_grad() out of its forward pass.",
                "masked_gradients",
            )
    elif regularised:
        with user_code("the network's second derivative", 'Remove "ligs" from its training.'):
            instability(network, images, labels, torch.full_like(images, 0.01)).backward()
