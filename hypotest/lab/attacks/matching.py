"""Images that a network cannot tell from others: the robust and non-robust data of Ilyas et al. (2019)."""

import torch

from hypotest.lab.attacks.gradients import per_image, slope, unit
from hypotest.lab.network import Network
from hypotest.spec.attacks import MatchFeatures


@torch.no_grad()
def matched(network: Network, images: torch.Tensor, starts: torch.Tensor, options: MatchFeatures) -> torch.Tensor:
    """`starts`, moved within [0, 1] towards the features of `images`. NaN where those are not finite."""
    goal, point = network.features(images).clone(), starts

    def distances(variable: torch.Tensor) -> torch.Tensor:
        return (network.features(variable) - goal).square().sum(1)

    for _ in range(options.steps):
        point = torch.sub(point, unit(slope(distances, point).gradient), alpha=options.step).clamp_(0, 1)
    return point.masked_fill(per_image(~goal.isfinite().all(1), point), torch.nan)
