"""Local input gradient similarity (Benz et al., 2021), as a measure and as a regulariser."""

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
def ligs(measure: Ligs, subject: Subject, code: Code, tick: Tick) -> Outcome:
    """An image on which a gradient vanishes has no cosine. It scores NaN, is counted, and is left out of the mean."""
    images = subject.view(measure.split)

    def work(index: torch.Tensor, buffers: Table) -> tuple[torch.Tensor, torch.Tensor]:
        classify, pixels, labels = (
            functools.partial(subject.classify, buffers=buffers),
            images.pixels(index),
            images.labels[index],
        )
        streams = images.streams(subject.seed, "ligs", images.ids[index])
        if measure.attack:
            near = pgd(classify, pixels, labels, measure.attack, streams, checked=False).images
        elif measure.perturbation == "uniform":
            near = pixels + measure.noise * (2 * each(streams, torch.rand, pixels) - 1)
        else:
            near = pixels + measure.noise * each(streams, torch.randn, pixels)
        here, there = (_slope(classify, point, labels) for point in (pixels, near))
        one, other = (found.gradient.flatten(1).cpu().double() for found in (here, there))
        cosines = (one * other).sum(1) / ((one * one).sum(1) * (other * other).sum(1)).sqrt()
        return cosines.clamp(-1, 1), (here.losses + there.losses).isfinite().all().cpu()

    scores, sound = torch.empty(len(images), dtype=torch.float64), True
    for index, (cosines, finite) in subject.batches(images, work):
        scores[index.cpu()], sound = cosines, sound and bool(finite)
        tick(len(index) * measure.cost)
    if not sound:  # the network has diverged
        return {"scores": scores.fill_(torch.nan)}
    return {"scores": scores, "value": scores.nanmean(), VANISHED: scores.isnan().sum()}


@check.register
def _check(measure: Ligs, setting: Setting, name: str) -> Findings:
    if measure.attack:
        require_pixels(setting, flat=True)
    elif setting.data.values != "unit":
        yield f"The data is not pixels in [0, 1], so LIGS's noise of {measure.noise:g} is in the data's own units."


def instability(classify: Classify, images: torch.Tensor, labels: torch.Tensor, change: torch.Tensor) -> torch.Tensor:
    """The batch's mean of 1 - LIGS, to be differentiated in the weights. A vanishing gradient adds nothing."""
    with sdpa_kernel(SDPBackend.MATH):  # the fused kernels of attention have no second derivative
        here, there = (_slope(classify, point, labels, graph=True).gradient for point in (images, images + change))
    counts = (largest(here.detach()) > 0) & (largest(there.detach()) > 0)
    return ((1 - (unit(here) * unit(there)).flatten(1).sum(1)) * counts).mean()


def _slope(classify: Classify, point: torch.Tensor, labels: torch.Tensor, graph: bool = False) -> Slope:
    return slope(lambda variable: loss_of(classify(variable), labels), point, graph)
