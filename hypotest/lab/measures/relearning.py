"""Relearning speed: how quickly a little fine-tuning restores the accuracy on a split.

Fast relearning suggests that unlearning hid the knowledge instead of removing it. A copy of the network is fine-tuned
on one fixed batch by SGD with momentum, with dropout off. The value is the normalised area under the accuracy curve,
which, unlike the time to reach a threshold, is defined even if the accuracy never recovers.
"""

import itertools

import torch
from torch.nn import functional

from hypotest.lab.data.dataset import Tick
from hypotest.lab.data.splits import View
from hypotest.lab.functions import Code
from hypotest.lab.measures.kind import Outcome, check, measured, unless_broken
from hypotest.lab.models.network import Network
from hypotest.lab.passes.grouped import grouped, groups, rows_of
from hypotest.lab.randomness import shuffled_order, stream
from hypotest.lab.setting import Findings, Setting
from hypotest.lab.subjects import Subject
from hypotest.lab.training.augmentation import augmented, require_images
from hypotest.spec.measures.relearning import MOMENTUM, Relearning


@measured.register
def relearning(measure: Relearning, intervened_model: Subject, code: Code, on_progress: Tick) -> Outcome:
    """Score each image by the fraction of the fine-tuning during which it is classified correctly."""
    scored_view, fit_view = intervened_model.view(measure.split), intervened_model.view(measure.fit)
    network = _copy_with_swapped_statistics(intervened_model, scored_view)
    velocities: dict[torch.Tensor, torch.Tensor] = {}
    order = shuffled_order(len(fit_view), intervened_model.seed, "relearning", intervened_model.data.device)
    index = order[: measure.images]
    curve = [_score_correctness(network, scored_view, on_progress)]
    for start, end in itertools.pairwise(measure.scorings):
        network.use_batch_statistics(measure.norm_mode == "train")
        for step in range(start, end):
            generator = stream(intervened_model.seed, f"relearning/{step}")
            pixels = augmented(fit_view, measure.augment, generator).pixels(index)
            with torch.enable_grad():
                gradients = network.gradients(functional.cross_entropy(network(pixels), fit_view.labels[index]))
            for weight, gradient in gradients.items():
                velocities[weight] = MOMENTUM * velocities.get(weight, 0) + gradient
                weight.detach().sub_(velocities[weight], alpha=measure.lr)
            on_progress(3 * len(index))
        curve.append(_score_correctness(network, scored_view, on_progress))
    progress = torch.tensor(measure.scorings) / measure.steps
    return {"scores": torch.trapezoid(torch.stack(curve), progress, dim=0)}


def _copy_with_swapped_statistics(intervened_model: Subject, split_view: View) -> Network:
    """Return a copy of the network whose running statistics are those that the condition swaps in."""
    network, swaps = intervened_model.network.copy(), intervened_model.substitutions
    _, statistics = next(groups(intervened_model.network, split_view, swaps, rows_of(split_view, swaps)))
    for name, values in statistics.items():
        network.buffer(name).copy_(values)
    return network


def _score_correctness(network: Network, split_view: View, on_progress: Tick) -> torch.Tensor:
    network.use_batch_statistics(False)
    outputs = grouped(network, network, split_view, (), on_progress)
    return unless_broken((outputs.argmax(1) == split_view.labels).float(), outputs).cpu()


@check.register
def _validate_relearning(measure: Relearning, model_context: Setting, name: str) -> Findings:
    require_images(measure.augment, model_context.data.shape)
    model_context.view(measure.fit)  # Raises if the split is empty.
    return ()
