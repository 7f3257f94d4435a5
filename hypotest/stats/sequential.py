"""Spend alpha over planned looks, with the boundary of Pocock (1977) or of O'Brien and Fleming (1979).

In this module, a boundary gives for each look the z-score above which the study stops. Its *shape* says how these
z-scores relate to each other, and its *height* is the z-score at the last look.

A *nominal* p-value is that of one look, uncorrected for the others. To correct it, choose the height at which the
boundary equals the observed z-score at that look. The *sequential* p-value is the probability, under the null
hypothesis, that any look crosses this boundary. It is computed by the recursive numerical integration of Armitage,
McPherson and Rowe (1969).
"""

import functools
import itertools
import math

import numpy as np
from scipy import interpolate, optimize, special

from hypotest.stats.differences import FloatArray

_HEIGHTS = np.arange(-4, 10.1, 0.25)
"""The grid of boundary heights (z-scores at the last look) at which the crossing probability is integrated."""


class AlphaSpending:
    """A group-sequential boundary, which converts between nominal and sequential p-values.

    The methods treat any size beyond the last look as the last look.

    Args:
        looks: The size of each look, which is its number of seeds or examples.
        method: The shape of the boundary, "pocock" or "obrien_fleming".
    """

    def __init__(self, looks: tuple[int, ...], method: str) -> None:
        self.looks = looks
        self._times = np.array(looks) / looks[-1]  # The information fraction at each look.
        self._shape = np.ones(len(looks)) if method == "pocock" else self._times**-0.5

    def sequential_p(self, size: int, p: FloatArray) -> FloatArray:
        """Convert nominal p-values at the look of this size into sequential p-values."""
        heights = -special.ndtri(p) / self._shape_at(size)
        return np.clip(self._crossing_probability(heights), p, 1.0)

    def nominal_level(self, size: int, alpha: float) -> float:
        """Return the nominal p-value at a look that corresponds to a sequential p-value of `alpha`."""
        if len(self.looks) == 1:
            return alpha
        lowest_height, highest_height = -4, 40  # The range in which the height is searched for.
        height = optimize.brentq(
            lambda height: self._crossing_probability(np.array(height)) - alpha, lowest_height, highest_height
        )
        return float(special.ndtr(-height * self._shape_at(size)))

    def _shape_at(self, size: int) -> float:
        return float(self._shape[self.looks.index(min(size, self.looks[-1]))])

    def _crossing_probability(self, heights: FloatArray) -> FloatArray:
        """Return the probability that any look crosses a boundary of each height, under the null hypothesis."""
        return np.asarray(
            self._union_bound(heights) * self._union_bound_ratio(np.clip(heights, _HEIGHTS[0], _HEIGHTS[-1]))
        )

    def _union_bound(self, heights: FloatArray) -> FloatArray:
        """Return the sum of the looks' separate crossing probabilities."""
        return np.asarray(special.ndtr(-np.multiply.outer(heights, self._shape)).sum(axis=-1))

    @functools.cached_property
    def _union_bound_ratio(self) -> interpolate.CubicSpline:
        """The crossing probability divided by its union bound, as a spline over the boundary height.

        The probability spans many orders of magnitude. This ratio does not, so it can be interpolated accurately.
        """
        return interpolate.CubicSpline(
            _HEIGHTS, [self._integrate_crossing(height) for height in _HEIGHTS] / self._union_bound(_HEIGHTS)
        )

    def _integrate_crossing(self, height: float) -> float:
        """Return the probability that Brownian motion is above the boundary at one or more looks."""
        # The standard deviation of the motion between consecutive looks.
        increment_stds = np.sqrt(np.diff(self._times, prepend=0))
        # `probabilities` holds, for each of the `positions`, the probability that the motion is there and has not yet
        # crossed. The motion starts at position 0.
        positions, probabilities, crossing_probability = np.zeros(1), np.ones(1), 0.0
        for time, shape, increment_std, next_increment_std in itertools.zip_longest(
            self._times, self._shape, increment_stds, increment_stds[1:]
        ):
            std = math.sqrt(time)
            bound = height * shape * std
            crossing_probability += float(probabilities @ special.ndtr((positions - bound) / increment_std))
            if next_increment_std is not None:
                # Carry forward the density of the paths that have not crossed, on quadrature nodes below the bound.
                low, high = min(bound, 0) - 6 * std, min(bound, 12 * std)
                nodes, weights = _gauss_legendre(32 * math.ceil(std / min(increment_std, next_increment_std)))
                next_positions = low + (high - low) * (nodes + 1) / 2
                density = (
                    np.exp(-((np.subtract.outer(next_positions, positions) / increment_std) ** 2) / 2) @ probabilities
                )
                positions = next_positions
                probabilities = density * weights * (high - low) / 2 / (increment_std * math.sqrt(2 * math.pi))
        return crossing_probability


get_alpha_spending = functools.cache(AlphaSpending)
_gauss_legendre = functools.cache(special.roots_legendre)
