"""The speed of relearning: how soon a little fine-tuning brings a split's accuracy back."""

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
def relearning(measure: Relearning, subject: Subject, code: Code, tick: Tick) -> Outcome:
    """An image's score is the share of the fine-tuning during which the copy gets it right. Dropout is off."""
    scored, fit = subject.view(measure.split), subject.view(measure.fit)
    network, velocities = _copy(subject, scored), dict[torch.Tensor, torch.Tensor]()
    index = shuffled_order(len(fit), subject.seed, "relearning", subject.data.device)[: measure.images]
    curve = [_correct(network, scored, tick)]
    for start, end in itertools.pairwise(measure.scorings):
        network.use_batch_statistics(measure.norm_mode == "train")
        for step in range(start, end):
            pixels = augmented(fit, measure.augment, stream(subject.seed, f"relearning/{step}")).pixels(index)
            with torch.enable_grad():
                gradients = network.gradients(functional.cross_entropy(network(pixels), fit.labels[index]))
            for weight, gradient in gradients.items():
                velocities[weight] = MOMENTUM * velocities.get(weight, 0) + gradient
                weight.detach().sub_(velocities[weight], alpha=measure.lr)
            tick(3 * len(index))
        curve.append(_correct(network, scored, tick))
    places = torch.tensor(measure.scorings) / measure.steps
    return {"scores": torch.trapezoid(torch.stack(curve), places, dim=0)}


def _copy(subject: Subject, images: View) -> Network:
    """A copy that has the condition's statistics as its own."""
    network, swaps = subject.network.copy(), subject.substitutions
    _, statistics = next(groups(subject.network, images, swaps, rows_of(images, swaps)))
    for name, values in statistics.items():
        network.buffer(name).copy_(values)
    return network


def _correct(network: Network, images: View, tick: Tick) -> torch.Tensor:
    network.use_batch_statistics(False)
    outputs = grouped(network, network, images, (), tick)
    return unless_broken((outputs.argmax(1) == images.labels).float(), outputs).cpu()


@check.register
def _check(measure: Relearning, setting: Setting, name: str) -> Findings:
    require_images(measure.augment, setting.data.shape)
    setting.view(measure.fit)
    return ()
