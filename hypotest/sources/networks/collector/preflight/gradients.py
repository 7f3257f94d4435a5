"""Check that a user-defined network provides the input gradients that the plan needs."""

from collections.abc import Iterator

import torch

from hypotest.lab.attacks.gradients import compute_input_gradient, per_example_loss
from hypotest.lab.measures.ligs import compute_ligs_penalty
from hypotest.lab.models.network import Network, probe_indices
from hypotest.lab.randomness import make_generator
from hypotest.lab.user_errors import report_user_errors
from hypotest.sources.networks.catalog import get_network_catalog
from hypotest.sources.networks.collector.inputs import NetworkInputs
from hypotest.spec.conditions.base import GradientStep, Step
from hypotest.spec.conditions.match_features import MatchFeatures
from hypotest.spec.errors import InputError
from hypotest.spec.flaws import Flaw


def check_input_gradient(name: str, network: Network, inputs: NetworkInputs) -> Iterator[Flaw]:
    """Yield a flaw if the plan relies on a network's input gradient, and that gradient is zero.

    The trials of an attack record zero gradients themselves. Training on attacked images, matching features and the
    gradient regulariser have no such trials, so only those uses give a flaw here.

    Raises:
        InputError: If the inputs cannot have gradients, or the regulariser's second derivative fails.
    """
    if network.is_trusted:  # hypotest knows this architecture.
        return
    design = inputs.design
    catalog = get_network_catalog(design)
    train = design.plan.models[name].train
    measured_steps = [(cell.model, step) for cell in design.cells for step in catalog.steps(cell)]
    # These are the steps that have no trials to record a zero gradient.
    unmonitored_steps = [(model, step) for model in design.models for step in catalog.training_steps(model)]
    unmonitored_steps += [(model, step) for model, step in measured_steps if isinstance(step, MatchFeatures)]

    def is_needed(model_steps: list[tuple[str, Step]]) -> bool:
        return any(isinstance(step, GradientStep) and (step.source or model) == name for model, step in model_steps)

    is_regularised = bool(train and train.ligs)  # LIGS is the local input gradient similarity.
    is_measured = any(cell.model == name and catalog.measure(cell).uses_input_gradient for cell in design.cells)
    if not (is_regularised or is_measured or is_needed(measured_steps + unmonitored_steps)):
        return
    if not network.input_format.has_gradients:
        problem = "the plan needs a gradient in the inputs, but they are tokens or mappings of tensors."
        remedy = "Attacks and LIGS need examples that are one float tensor."
        raise InputError(problem, remedy, code="inputs_lack_gradients")
    data = inputs.load_dataset(name)
    index = probe_indices(len(data.train), data.device)
    images = data.train.pixels(index)
    labels = data.train.labels[index]
    if train:  # Perturb the weights, because a zero-initialised layer blocks gradients only until it is trained.
        network = network.copy()
        for weight in network.module.parameters():
            weight.data += 0.01 * torch.randn(weight.shape, generator=make_generator(0, "self-check")).to(weight.device)
    if not compute_input_gradient(lambda pixels: per_example_loss(network(pixels), labels), images).gradient.any():
        if is_regularised or is_needed(unmonitored_steps):
            yield Flaw(
                "No gradient reaches its pixels, so what the plan makes with its gradient, be it training data, "
                "adversarial training or a regulariser, does nothing.",
                "Take rounding, detach() and no_grad() out of its forward pass.",
                "masked_gradients",
            )
    elif is_regularised:
        with report_user_errors("the network's second derivative", 'Remove "ligs" from its training.'):
            compute_ligs_penalty(network, images, labels, torch.full_like(images, 0.01)).backward()
