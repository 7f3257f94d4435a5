"""Local input gradient similarity (LIGS; Benz et al., 2021), as a measure and as a training regulariser.

LIGS is the cosine similarity between the loss's input gradient at an image and at a perturbed copy of it. It is close
to 1 where the network is locally linear. The perturbation is random noise or an adversarial attack.
"""

import functools

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from hypotest.lab.attacks.gradients import (
    Classify,
    LossAndGradient,
    attack_objective,
    compute_input_gradient,
    linf_norm,
    normalize_per_example,
)
from hypotest.lab.attacks.pgd import run_pgd
from hypotest.lab.data.dataset import ProgressCallback
from hypotest.lab.functions import UserCodeLoader
from hypotest.lab.intervened_model import IntervenedModel
from hypotest.lab.measures.base import MeasureResult, compute_measure, validate_measure
from hypotest.lab.model_context import CheckFindings, ModelContext, require_pixels
from hypotest.lab.randomness import draw_per_example
from hypotest.lab.substitutions import NormStatistics
from hypotest.spec.measures.ligs import Ligs
from hypotest.spec.notes import Note
from hypotest.spec.trial_diagnostics import VANISHED_GRADIENT_COUNT


@compute_measure.register
def compute_ligs(
    measure: Ligs, intervened_model: IntervenedModel, user_code: UserCodeLoader, on_progress: ProgressCallback
) -> MeasureResult:
    """Compute LIGS for each image.

    The cosine is undefined where a gradient is zero. Such an image scores NaN, is counted, and is left out of the mean.
    """
    split_view = intervened_model.view(measure.split)

    def score_batch(index: torch.Tensor, swapped_statistics: NormStatistics) -> tuple[torch.Tensor, torch.Tensor]:
        """Return each image's cosine, and whether all losses in the batch are finite.

        `swapped_statistics` are the BatchNorm statistics that the condition substitutes for this batch, if any.
        """
        classify = functools.partial(intervened_model.compute_logits, swapped_statistics=swapped_statistics)
        pixels = split_view.inputs(index)
        labels = split_view.labels[index]
        generators = split_view.get_generators(intervened_model.seed, "ligs", split_view.ids[index])
        if measure.attack:
            perturbed_pixels = run_pgd(
                classify, pixels, labels, measure.attack, generators, with_diagnostics=False
            ).images
        elif measure.perturbation == "uniform":
            perturbed_pixels = pixels + measure.noise * (2 * draw_per_example(generators, torch.rand, pixels) - 1)
        else:
            perturbed_pixels = pixels + measure.noise * draw_per_example(generators, torch.randn, pixels)
        original = _compute_loss_gradient(classify, pixels, labels)
        perturbed = _compute_loss_gradient(classify, perturbed_pixels, labels)
        original_gradient = original.gradient.flatten(1).cpu().double()
        perturbed_gradient = perturbed.gradient.flatten(1).cpu().double()
        squared_norm_products = (original_gradient * original_gradient).sum(1) * (
            perturbed_gradient * perturbed_gradient
        ).sum(1)
        cosines = (original_gradient * perturbed_gradient).sum(1) / squared_norm_products.sqrt()
        return cosines.clamp(-1, 1), (original.losses + perturbed.losses).isfinite().all().cpu()

    scores = torch.empty(len(split_view), dtype=torch.float64)
    all_finite = True
    for index, (cosines, is_finite) in intervened_model.map_batches(split_view, score_batch):
        scores[index.cpu()] = cosines
        all_finite = all_finite and bool(is_finite)
        on_progress(len(index) * measure.cost_per_example)
    if not all_finite:  # The network has diverged.
        return {"scores": scores.fill_(torch.nan)}
    return {"scores": scores, "value": scores.nanmean(), VANISHED_GRADIENT_COUNT: scores.isnan().sum()}


@validate_measure.register
def _validate_ligs(measure: Ligs, model_context: ModelContext, name: str) -> CheckFindings:
    if measure.attack:
        require_pixels(model_context, allow_any_shape=True)
    elif model_context.data.value_kind != "zero_to_one":
        yield Note(
            "noise_in_data_units",
            f"The inputs are not pixels in [0, 1], so the noise level of {measure.noise:g} that the measure ligs "
            "uses is in the data's own units.",
        )


def compute_ligs_penalty(
    classify: Classify, images: torch.Tensor, labels: torch.Tensor, perturbation: torch.Tensor
) -> torch.Tensor:
    """Return the batch mean of 1 - LIGS, differentiable in the weights. Images with a zero gradient contribute 0."""
    with sdpa_kernel(SDPBackend.MATH):  # Fused attention kernels have no second derivative.
        perturbed_images = images + perturbation
        original = _compute_loss_gradient(classify, images, labels, create_graph=True).gradient
        perturbed = _compute_loss_gradient(classify, perturbed_images, labels, create_graph=True).gradient
    has_gradient = (linf_norm(original.detach()) > 0) & (linf_norm(perturbed.detach()) > 0)
    cosines = (normalize_per_example(original) * normalize_per_example(perturbed)).flatten(1).sum(1)
    return ((1 - cosines) * has_gradient).mean()


def _compute_loss_gradient(
    classify: Classify, pixels: torch.Tensor, labels: torch.Tensor, create_graph: bool = False
) -> LossAndGradient:
    """Return each example's loss and its gradient with respect to the pixels.

    The loss, `attack_objective`, is log((1 - p) / p), where p is the label's probability. Its gradient points in the
    same direction as that of the cross-entropy, but does not round to zero for a confident network.
    """
    return compute_input_gradient(lambda inputs: attack_objective(classify(inputs), labels), pixels, create_graph)
