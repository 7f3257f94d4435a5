"""Feature matching, which builds the robust and non-robust data sets of Ilyas et al. (2019).

Each image is replaced by one that starts from noise or from another image, and is optimised until the network's
penultimate features match those of the original. The result thus shares with the original only the features that
this network has learned. Gradients are normalised, so that the step size does not depend on the scale of the features.
"""

import functools
from collections.abc import Sequence

import torch

from hypotest.lab.attacks.attacked_splits import require_compatible_source, with_attack
from hypotest.lab.attacks.gradients import broadcast_per_example, compute_input_gradient, normalize_per_example
from hypotest.lab.conditions.base import StepContext, StepUsage, apply_step, validate_step
from hypotest.lab.data.splits import SplitView
from hypotest.lab.intervened_model import IntervenedModel
from hypotest.lab.model_context import CheckFindings, ModelContext, require_pixels
from hypotest.lab.models.network import Network
from hypotest.lab.randomness import draw_per_example, shuffled_order
from hypotest.lab.runner_services import AttackResult
from hypotest.lab.substitutions import NormStatistics
from hypotest.spec.conditions.base import Step
from hypotest.spec.conditions.match_features import MatchFeatures


@apply_step.register
def _apply_feature_matching(
    step: MatchFeatures, intervened_model: IntervenedModel, earlier_steps: tuple[Step, ...], context: StepContext
) -> IntervenedModel:
    # Feature matching runs as an attack, because it too replaces each batch by images that are computed from gradients.
    get_start_indices = functools.cache(
        lambda count: _draw_start_indices(count, intervened_model.seed, intervened_model.data.device)
    )

    def match_batch(
        attacked_model: IntervenedModel,
        split_view: SplitView,
        index: torch.Tensor,
        swapped_statistics: NormStatistics,
        generators: Sequence[torch.Generator],
    ) -> AttackResult:
        pixels = split_view.inputs(index)
        if step.start == "noise":
            starts = draw_per_example(generators, torch.rand, pixels)
        else:  # Start from another image of the same split.
            starts = split_view.inputs(get_start_indices(len(split_view))[index])
        return {"images": match_image_features(attacked_model.network, pixels, starts, step)}

    # `context.services` loads the source model's network, and caches images that several networks can share.
    return with_attack(intervened_model, step, match_batch, earlier_steps, context.on_progress, context.services)


@validate_step.register
def _validate_feature_matching(step: MatchFeatures, model_context: ModelContext, usage: StepUsage) -> CheckFindings:
    require_pixels(model_context, allow_any_shape=True)
    # If the images are optimised on another model, that source model must take the same inputs as this one.
    require_compatible_source(step, model_context)
    return ()


@torch.no_grad()
def match_image_features(
    network: Network, images: torch.Tensor, starts: torch.Tensor, options: MatchFeatures
) -> torch.Tensor:
    """Optimise `starts` within [0, 1] until their features approach those of `images`, and return the result.

    An image whose target features are not finite becomes NaN.
    """
    target_features = network.features(images).clone()
    step_size = options.step
    n_iterations = options.steps
    current = starts

    def distances(candidates: torch.Tensor) -> torch.Tensor:
        return (network.features(candidates) - target_features).square().sum(1)

    for _ in range(n_iterations):
        direction = normalize_per_example(compute_input_gradient(distances, current).gradient)
        current = torch.sub(current, direction, alpha=step_size).clamp_(0, 1)
    return current.masked_fill(broadcast_per_example(~target_features.isfinite().all(1), current), torch.nan)


def _draw_start_indices(count: int, seed: int, device: torch.device) -> torch.Tensor:
    """Return, for each image, the index of another image from which its optimisation starts.

    The images are shuffled into a ring and each takes its predecessor, so no image starts from itself unless it is the
    only one. Labels are ignored.
    """
    ring = shuffled_order(count, seed, random_stream="other image", device=device)
    predecessors, position_in_ring = ring.roll(1), ring.argsort()
    return predecessors[position_in_ring]
