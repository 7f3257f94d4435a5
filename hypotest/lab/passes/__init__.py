"""Passes over a split under substituted statistics, each by the fastest way that is shown to be right.

`grouped` is the plain way. `mixed` is checked against it, and `mixed` with replay against `mixed` without. Which way a
variant takes depends on that variant alone, and replay changes no bit, so no result depends on what ran beside it.
"""

from collections.abc import Sequence
from contextlib import suppress

import torch

from hypotest.lab.data.dataset import Tick, no_tick
from hypotest.lab.data.splits import View
from hypotest.lab.models.inspection.tracing import agree
from hypotest.lab.models.network import PROBES, Network, probe_positions
from hypotest.lab.passes.grouped import Function, grouped, plain_pass
from hypotest.lab.passes.mixed import mixed
from hypotest.lab.passes.replay import UNSHARED, UnfitError
from hypotest.lab.substitutions import Variant

TOLERANCE = 1e-4
"""How far the mixed way may be from the plain one, as a share of the largest output."""


@torch.no_grad()
def run(
    network: Network, function: Function, images: View, variants: Sequence[Variant], tick: Tick = no_tick
) -> list[torch.Tensor]:
    """For each variant, one row of `function` for each image. `function` is the network, or its `features`."""
    with network.laid_out():
        return _run(network, function, images, variants, tick)


def _run(
    network: Network, function: Function, images: View, variants: Sequence[Variant], tick: Tick
) -> list[torch.Tensor]:
    results: dict[int, torch.Tensor] = {}
    with network.exactly():
        check = _SelfCheck(network, function, images) if any(variants) and network.outline.is_regular else None
        fit = {i: found for i, own in enumerate(variants) if check and (found := check.alone(own)) is not None}
        together = [variants[i] for i in fit]
        replays = check and len(fit) > 1 and check.replays(together, list(fit.values()))
    if len(fit) > 1 and not replays:
        network.slow_paths[UNSHARED] = None
    if replays:
        with suppress(UnfitError):
            results = dict(zip(fit, mixed(network, function, images, together, tick), strict=True))
    for i, variant in enumerate(variants):
        if i not in results and i in fit and variant:
            with suppress(UnfitError):
                (results[i],) = mixed(network, function, images, [variant], tick)
        if i not in results:
            if variant:
                network.slow_paths[f"Swaps go class by class and share no work, since {_why_grouped(network)}."] = None
            results[i] = grouped(network, function, images, variant, tick)
    return [results[i] for i in range(len(variants))]


def _why_grouped(network: Network) -> str:
    if network.outline.is_regular:
        return "the network gives other outputs when each image of a batch has its own statistics"
    return "a norm layer has arithmetic of its own, or the network sorts or routes its images"


class _SelfCheck:
    """The fast ways, tried on a few images from all over the split."""

    def __init__(self, network: Network, function: Function, images: View) -> None:
        self._network, self._function = network, function
        index = probe_positions(len(images), images.ids.device)
        pixels = images.pixels(index)
        self._images = View(images.root, torch.arange(PROBES).to(index.device), lambda _, ids: pixels[ids])

    def alone(self, variant: Variant) -> torch.Tensor | None:
        """What the variant gives when it is the only one, unless the mixed way is wrong for it."""
        network, function, images = self._network, self._function, self._images
        if not variant:
            return function(images.pixels(images.ids), {})
        try:
            (found,) = mixed(network, function, images, [variant], rows=self._rows)
        except UnfitError:
            return None
        expected = plain_pass(network, function, images, variant, self._rows(variant))
        return found if agree(found, expected, TOLERANCE) else None

    def replays(self, variants: Sequence[Variant], alone: Sequence[torch.Tensor]) -> bool:
        try:
            found = mixed(self._network, self._function, self._images, variants, rows=self._rows)
        except UnfitError:
            return False
        return all(one.isclose(other, 0, 0, equal_nan=True).all() for one, other in zip(found, alone, strict=True))

    def _rows(self, variant: Variant) -> list[torch.Tensor]:
        """Neighbours get different rows, whatever their labels, so that a mix-up of the images would show."""
        return [self._images.ids % max(map(len, substitution.table.values()), default=1) for substitution in variant]
