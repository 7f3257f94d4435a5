"""Spreading alpha over planned looks, by Pocock's (1977) boundary or O'Brien and Fleming's (1979).

The sequential p of a look is the chance, on the null's boundary, that some look crosses the boundary of that shape
which passes through the observed p. It is integrated as by Armitage, McPherson and Rowe (1969).
"""

import functools
import itertools
import math

import numpy as np
from scipy import interpolate, optimize, special

from hypotest.stats.differences import Floats

_HEIGHTS = np.arange(-4, 10.1, 0.25)
"""The boundaries, as normal scores at the last look, whose chance of being crossed is integrated."""


class Spending:
    """`looks` are numbers of seeds. A greater number than the last stands for the last."""

    def __init__(self, looks: tuple[int, ...], method: str) -> None:
        self.looks = looks
        self._times = np.array(looks) / looks[-1]
        self._shape = np.ones(len(looks)) if method == "pocock" else self._times**-0.5

    def sequential_p(self, seeds: int, p: Floats) -> Floats:
        heights = -special.ndtri(p) / self._shape_at(seeds)
        return np.clip(self._chance(heights), p, 1.0)

    def level(self, seeds: int, alpha: float) -> float:
        """What the p of that look must be below, for the sequential p to be below `alpha`."""
        if len(self.looks) == 1:
            return alpha
        height = optimize.brentq(lambda height: self._chance(np.array(height)) - alpha, -4, 40)
        return float(special.ndtr(-height * self._shape_at(seeds)))

    def _shape_at(self, seeds: int) -> float:
        return float(self._shape[self.looks.index(min(seeds, self.looks[-1]))])

    def _chance(self, heights: Floats) -> Floats:
        return np.asarray(self._union_bound(heights) * self._overlap(np.clip(heights, _HEIGHTS[0], _HEIGHTS[-1])))

    def _union_bound(self, heights: Floats) -> Floats:
        return np.asarray(special.ndtr(-np.multiply.outer(heights, self._shape)).sum(axis=-1))

    @functools.cached_property
    def _overlap(self) -> interpolate.CubicSpline:
        """The chance of crossing, as a share of the sum of the looks' own chances."""
        return interpolate.CubicSpline(_HEIGHTS, [self._crossing(c) for c in _HEIGHTS] / self._union_bound(_HEIGHTS))

    def _crossing(self, height: float) -> float:
        """The chance that Brownian motion is above the boundary at some look."""
        steps = np.sqrt(np.diff(self._times, prepend=0))
        positions, chances, crossed = np.zeros(1), np.ones(1), 0.0
        for time, shape, step, after in itertools.zip_longest(self._times, self._shape, steps, steps[1:]):
            spread = math.sqrt(time)
            bound = height * shape * spread
            crossed += float(chances @ special.ndtr((positions - bound) / step))
            if after:
                low, high = min(bound, 0) - 6 * spread, min(bound, 12 * spread)
                nodes, weights = _gauss_legendre(32 * math.ceil(spread / min(step, after)))
                reached = low + (high - low) * (nodes + 1) / 2
                density = np.exp(-((np.subtract.outer(reached, positions) / step) ** 2) / 2) @ chances
                positions, chances = reached, density * weights * (high - low) / 2 / (step * math.sqrt(2 * math.pi))
        return crossed


spending_of = functools.cache(Spending)
_gauss_legendre = functools.cache(special.roots_legendre)
