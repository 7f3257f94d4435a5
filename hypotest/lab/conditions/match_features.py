"""Images that a network cannot tell from others: the robust and non-robust data of Ilyas et al. (2019)."""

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
def _apply(step: MatchFeatures, subject: Subject, earlier: tuple[Step, ...], means: Means) -> Subject:
    others = functools.cache(lambda count: _other_images(count, subject.seed, subject.data.device))

    def move(
        maker: Subject, images: View, index: torch.Tensor, buffers: Table, streams: Sequence[torch.Generator]
    ) -> Made:
        pixels, is_noise = images.pixels(index), step.start == "noise"
        starts = each(streams, torch.rand, pixels) if is_noise else images.pixels(others(len(images))[index])
        return {"images": matched(maker.network, pixels, starts, step)}

    return attacked(subject, step, move, earlier, means.tick, means.outside)


@check.register
def _check(step: MatchFeatures, setting: Setting, use: Use) -> Findings:
    require_pixels(setting, flat=True)
    require_fitting_source(step, setting)
    return ()


def matched(network: Network, images: torch.Tensor, starts: torch.Tensor, options: MatchFeatures) -> torch.Tensor:
    """`starts`, moved within [0, 1] towards the features of `images`. NaN where those are not finite."""
    goal, point = network.features(images).clone(), starts

    def distances(variable: torch.Tensor) -> torch.Tensor:
        return (network.features(variable) - goal).square().sum(1)

    for _ in range(options.steps):
        point = torch.sub(point, unit(slope(distances, point).gradient), alpha=options.step).clamp_(0, 1)
    return point.masked_fill(per_image(~goal.isfinite().all(1), point), torch.nan)


def _other_images(count: int, seed: int, device: torch.device) -> torch.Tensor:
    """For each image the position of another, whatever their labels: its neighbour in a shuffled ring."""
    ring = shuffled_order(count, seed, "other image", device)
    return ring.roll(1)[ring.argsort()]
