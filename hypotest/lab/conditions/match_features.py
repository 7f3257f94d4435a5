"""Feature matching, which builds the robust and non-robust data sets of Ilyas et al. (2019).

Each image is replaced by one that starts from noise or from another image, and is optimised until the network's
penultimate features match those of the original. The result carries only what that network uses of the original.
Gradients are normalised, so that the step size does not depend on the scale of the features.
"""

import functools
from collections.abc import Sequence

import torch

from hypotest.lab.attacks.gradients import per_image, slope, unit
from hypotest.lab.attacks.making import attacked, require_fitting_source
from hypotest.lab.conditions.kind import Means, Use, apply, check
from hypotest.lab.data.splits import View
from hypotest.lab.models.network import Network
from hypotest.lab.outside import Made
from hypotest.lab.randomness import each, shuffled_order
from hypotest.lab.setting import Findings, Setting, require_pixels
from hypotest.lab.subjects import Subject
from hypotest.lab.substitutions import Table
from hypotest.spec.conditions.kind import Step
from hypotest.spec.conditions.match_features import MatchFeatures


@torch.no_grad()
@apply.register
def _apply_feature_matching(
    step: MatchFeatures, intervened_model: Subject, earlier_steps: tuple[Step, ...], context: Means
) -> Subject:
    get_partners = functools.cache(
        lambda count: _draw_partners(count, intervened_model.seed, intervened_model.data.device)
    )

    def match_batch(
        source_model: Subject, split_view: View, index: torch.Tensor, buffers: Table, streams: Sequence[torch.Generator]
    ) -> Made:
        pixels = split_view.pixels(index)
        if step.start == "noise":
            starts = each(streams, torch.rand, pixels)
        else:
            starts = split_view.pixels(get_partners(len(split_view))[index])
        return {"images": matched(source_model.network, pixels, starts, step)}

    return attacked(intervened_model, step, match_batch, earlier_steps, context.tick, context.outside)


@check.register
def _validate_feature_matching(step: MatchFeatures, model_context: Setting, usage: Use) -> Findings:
    require_pixels(model_context, flat=True)
    require_fitting_source(step, model_context)
    return ()


def matched(network: Network, images: torch.Tensor, starts: torch.Tensor, options: MatchFeatures) -> torch.Tensor:
    """Optimise `starts` within [0, 1] until their features approach those of `images`, and return the result.

    An image whose target features are not finite becomes NaN.
    """
    target_features = network.features(images).clone()
    current = starts

    def distances(candidates: torch.Tensor) -> torch.Tensor:
        return (network.features(candidates) - target_features).square().sum(1)

    for _ in range(options.steps):
        direction = unit(slope(distances, current).gradient)
        current = torch.sub(current, direction, alpha=options.step).clamp_(0, 1)
    return current.masked_fill(per_image(~target_features.isfinite().all(1), current), torch.nan)


def _draw_partners(count: int, seed: int, device: torch.device) -> torch.Tensor:
    """Return, for each image, the position of another image of any label: its neighbour in a shuffled ring."""
    ring = shuffled_order(count, seed, "other image", device)
    return ring.roll(1)[ring.argsort()]
