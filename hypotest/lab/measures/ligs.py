"""Local input gradient similarity (LIGS; Benz et al., 2021), as a measure and as a training regulariser.

LIGS is the cosine similarity between the loss's input gradient at an image and at a perturbed copy of it. It is close
to 1 where the network is locally linear. The perturbation is random noise or an adversarial attack.
"""

import functools

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from hypotest.lab.attacks.gradients import Classify, Slope, largest, loss_of, slope, unit
from hypotest.lab.attacks.pgd import pgd
from hypotest.lab.data.dataset import Tick
from hypotest.lab.functions import Code
from hypotest.lab.measures.kind import Outcome, check, measured
from hypotest.lab.randomness import each
from hypotest.lab.setting import Findings, Setting, require_pixels
from hypotest.lab.subjects import Subject
from hypotest.lab.substitutions import Table
from hypotest.spec.findings import VANISHED
from hypotest.spec.measures.ligs import Ligs


@measured.register
def ligs(measure: Ligs, intervened_model: Subject, code: Code, on_progress: Tick) -> Outcome:
    """Compute LIGS for each image.

    The cosine is undefined where a gradient is zero. Such an image scores NaN, is counted, and is left out of the mean.
    """
    split_view = intervened_model.view(measure.split)

    def score_batch(index: torch.Tensor, buffers: Table) -> tuple[torch.Tensor, torch.Tensor]:
        classify = functools.partial(intervened_model.classify, buffers=buffers)
        pixels = split_view.pixels(index)
        labels = split_view.labels[index]
        streams = split_view.streams(intervened_model.seed, "ligs", split_view.ids[index])
        if measure.attack:
            perturbed_pixels = pgd(classify, pixels, labels, measure.attack, streams, checked=False).images
        elif measure.perturbation == "uniform":
            perturbed_pixels = pixels + measure.noise * (2 * each(streams, torch.rand, pixels) - 1)
        else:
            perturbed_pixels = pixels + measure.noise * each(streams, torch.randn, pixels)
        original = _compute_input_gradient(classify, pixels, labels)
        perturbed = _compute_input_gradient(classify, perturbed_pixels, labels)
        first = original.gradient.flatten(1).cpu().double()
        second = perturbed.gradient.flatten(1).cpu().double()
        cosines = (first * second).sum(1) / ((first * first).sum(1) * (second * second).sum(1)).sqrt()
        return cosines.clamp(-1, 1), (original.losses + perturbed.losses).isfinite().all().cpu()

    scores = torch.empty(len(split_view), dtype=torch.float64)
    all_finite = True
    for index, (cosines, is_finite) in intervened_model.batches(split_view, score_batch):
        scores[index.cpu()] = cosines
        all_finite = all_finite and bool(is_finite)
        on_progress(len(index) * measure.cost)
    if not all_finite:  # The network has diverged.
        return {"scores": scores.fill_(torch.nan)}
    return {"scores": scores, "value": scores.nanmean(), VANISHED: scores.isnan().sum()}


@check.register
def _validate_ligs(measure: Ligs, model_context: Setting, name: str) -> Findings:
    if measure.attack:
        require_pixels(model_context, flat=True)
    elif model_context.data.values != "unit":
        yield f"The data is not pixels in [0, 1], so LIGS's noise of {measure.noise:g} is in the data's own units."


def instability(
    classify: Classify, images: torch.Tensor, labels: torch.Tensor, perturbation: torch.Tensor
) -> torch.Tensor:
    """Return the batch mean of 1 - LIGS, differentiable in the weights. Images with a zero gradient contribute 0."""
    with sdpa_kernel(SDPBackend.MATH):  # Fused attention kernels have no second derivative.
        perturbed_images = images + perturbation
        original = _compute_input_gradient(classify, images, labels, graph=True).gradient
        perturbed = _compute_input_gradient(classify, perturbed_images, labels, graph=True).gradient
    has_gradient = (largest(original.detach()) > 0) & (largest(perturbed.detach()) > 0)
    return ((1 - (unit(original) * unit(perturbed)).flatten(1).sum(1)) * has_gradient).mean()


def _compute_input_gradient(
    classify: Classify, pixels: torch.Tensor, labels: torch.Tensor, graph: bool = False
) -> Slope:
    return slope(lambda inputs: loss_of(classify(inputs), labels), pixels, graph)
