"""The class offset: how far from zero a norm layer leaves each class's mean activation."""

import contextlib

import torch

from hypotest.lab.blocks import blocks_in, jackknife
from hypotest.lab.data.dataset import Tick
from hypotest.lab.functions import Code
from hypotest.lab.measures.kind import Outcome, measured
from hypotest.lab.subjects import Subject
from hypotest.lab.substitutions import Table
from hypotest.spec.errors import InputError
from hypotest.spec.measures.class_offset import ClassOffset


class _Reached(BaseException):
    """Ends a pass at the layer that is measured. It is no `Exception`, so a network's own handlers let it through."""


@measured.register
def class_offset(measure: ClassOffset, subject: Subject, code: Code, tick: Tick) -> Outcome:
    """The root mean square, over classes and channels, of the class's mean of (x - mean) / sqrt(variance + eps).

    x is the layer's input, and mean and variance are those that each image gets. Under its own class's pooled
    statistics, the first layer centres each training class exactly.
    """
    network, layer = subject.network, measure.layer or subject.network.sites[0]
    if layer not in network.sites:
        raise InputError(f'the norm layer "{layer}" does not run under this condition.', "Measure another layer.")
    seen: list[torch.Tensor] = []

    def normalise(site: str, inputs: torch.Tensor) -> None:
        if site == layer:
            level = inputs.reshape(*inputs.shape[:2], -1).mean(2)
            seen.append(
                (level - network.stored(site, "mean")) / (network.stored(site, "variance") + network.eps(site)).sqrt()
            )
            raise _Reached

    def up_to_layer(pixels: torch.Tensor, buffers: Table) -> torch.Tensor:
        with contextlib.suppress(_Reached):
            network(pixels, buffers)
        # A network may fold frames or patches into the batch, so that each image has several rows.
        return torch.unflatten(seen.pop(), 0, (len(pixels), -1)).mean(1)

    images = subject.view(measure.split)
    with network.before_sites(normalise):
        levels = subject.gather(up_to_layer, images, tick).cpu().double()
    _, rows, sizes = images.labels.cpu().unique(return_inverse=True, return_counts=True)
    totals, blocks = levels.new_zeros(len(sizes), levels.shape[1]).index_add_(0, rows, levels), blocks_in(images)

    def without(block: int) -> torch.Tensor:
        """A class that has no other images keeps its mean."""
        own = blocks == block
        left, rest = sizes - rows[own].bincount(minlength=len(sizes)), totals.index_add(0, rows[own], -levels[own])
        return torch.where(left[:, None] > 0, rest / left[:, None], means).square().mean().sqrt()

    means = totals / sizes[:, None]
    value = means.square().mean().sqrt()
    return {"value": value, "blocks": jackknife(value, without, blocks)}
