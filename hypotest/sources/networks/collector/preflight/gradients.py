"""Check that a user-defined network provides the input gradients that the plan needs."""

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
    """Yield a flaw if the plan relies on a network's input gradient, and that gradient is zero.

    The trials of an attack record zero gradients themselves. Training on attacked images, matching features and the
    gradient regulariser have no such trials, so only those uses give a flaw here.

    Raises:
        InputError: If the inputs cannot have gradients, or the regulariser's second derivative fails.
    """
    if network.is_trusted:
        return
    design = inputs.design
    catalog = catalog_of(design)
    train = design.plan.models[name].train
    measured_steps = [(cell.model, step) for cell in design.cells for step in catalog.steps(cell)]
    unmonitored_steps = [(model, step) for model in design.models for step in catalog.under(model)]
    unmonitored_steps += [(model, step) for model, step in measured_steps if step.follows_gradient == "features"]

    def is_needed(model_steps: list[tuple[str, Step]]) -> bool:
        return any(step.follows_gradient and (step.source or model) == name for model, step in model_steps)

    is_regularised = bool(train and train.ligs)
    is_measured = any(cell.model == name and catalog.measure(cell).follows_gradient for cell in design.cells)
    if not (is_regularised or is_measured or is_needed(measured_steps + unmonitored_steps)):
        return
    if not network.feeding.has_gradients:
        problem = "the plan needs a gradient in the inputs, but they are tokens or mappings of tensors."
        raise InputError(problem, "Attacks and LIGS need examples that are one float tensor.")
    data = inputs.dataset(name)
    index = probe_positions(len(data.train), data.device)
    images = data.train.pixels(index)
    labels = data.train.labels[index]
    if train:  # Perturb the weights, because a zero-initialised layer blocks gradients only until it is trained.
        network = network.copy()
        for weight in network.module.parameters():
            weight.data += 0.01 * torch.randn(weight.shape, generator=stream(0, "self-check")).to(weight.device)
    if not slope(lambda pixels: loss_of(network(pixels), labels), images).gradient.any():
        if is_regularised or is_needed(unmonitored_steps):
            yield Flaw(
                "No gradient reaches its pixels, so what the plan makes with its gradient, be it training data, "
                "adversarial training or a regulariser, does nothing.",
                "Take rounding, detach() and no_grad() out of its forward pass.",
                "masked_gradients",
            )
    elif is_regularised:
        with user_code("the network's second derivative", 'Remove "ligs" from its training.'):
            instability(network, images, labels, torch.full_like(images, 0.01)).backward()
