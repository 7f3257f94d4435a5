"""The randomness of simulated studies. The stream is fixed, so a plan always gets the same answer."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence

import numpy as np
from scipy import stats

from hypotest.analysis.power.effect_sizes import EffectSize, Noise
from hypotest.spec.analysis import Analysis
from hypotest.stats import samples
from hypotest.stats.differences import Floats
from hypotest.stats.paired_tests import TESTS
from hypotest.stats.samples import Sample

STUDIES = 4000
"""Simulated for each n, which gives a chance to within about 1.5 points."""
_MOST_DRAWN = 100
"""Beyond this many differences, a sample's skewness is that of so many, scaled."""


class Draws:
    def __init__(self, pilot_seeds: int, analysis: Analysis) -> None:
        self._random, self._pilot_seeds, self._analysis = np.random.default_rng(0), pilot_seeds, analysis
        self._shared: dict[tuple[int, int], tuple[Floats, Floats]] = {}
        self._uniform: dict[int, Floats] = {}

    def uniform(self, key: int) -> Floats:
        if key not in self._uniform:
            self._uniform[key] = self._random.random(STUDIES)
        return self._uniform[key]

    def looks(self, effect: EffectSize, sizes: Sequence[Sequence[int]]) -> Iterator[Sample]:
        """A comparison's sample at each look. `sizes` has, for each of its sets of runs, their number at each look."""
        mean = np.full(STUDIES, effect.mean)
        if effect.examples and not effect.is_test_set_known:
            mean += effect.examples.errors * self._random.standard_normal(STUDIES)
        growing = [self._growing(noise, own) for noise, own in zip(effect.runs, sizes, strict=True)]
        for first, *others in zip(*growing, strict=True):
            sample = samples.unpaired([first, *others]) if others else first
            yield dataclasses.replace(
                sample,
                means=sample.means + mean,
                parts=(*sample.parts, effect.examples) if effect.examples else sample.parts,
                values=None if sample.values is None else sample.values + mean[:, None],
                rare=effect.rare,
            )

    def _growing(self, noise: Noise, sizes: Sequence[int]) -> Iterator[Sample]:
        """Differences of mean 0. Each look keeps those of the one before, and adds to them."""
        n, means, squares, drawn = 0, np.zeros(STUDIES), np.zeros(STUDIES), []
        order, folds = self._random.permutation(STUDIES), self._analysis.folds
        # Folds share their data, so their mean varies as the corrected variance says.
        offsets = self._random.standard_normal(STUDIES) / math.sqrt(folds - 1) if folds else 0.0
        for size in sizes:
            if added := size - n:
                own, deviations = self._added(noise, n, size)
                squares = squares + (deviations**2).sum(axis=1) + (own - means) ** 2 * n * added / size
                n, means = size, means + (own - means) * added / size
                drawn.append(own[:, None] + deviations)
            values = noise.spread * np.hstack(drawn) if self._needs_values(n) else None
            spreads = noise.spread * np.sqrt(squares / max(1, n - 1))
            part = samples.part_of(n, spreads, _skewness(n)[order], folds)
            yield Sample(n, noise.spread * (means + offsets), (part,), values, is_simulated=True, is_untied=True)

    def _needs_values(self, n: int) -> bool:
        return n <= TESTS[self._analysis.test].most_simulated

    def _added(self, noise: Noise, start: int, end: int) -> tuple[Floats, Floats]:
        """The mean of the differences from `start` to `end`, and their deviations from it."""
        if noise.loadings is None:
            means, deviations = self._noise(end - start, 1, self._needs_values(end))
            return means[..., 0], deviations[..., 0]
        if (start, end) not in self._shared:
            self._shared[start, end] = self._noise(end - start, self._pilot_seeds, self._needs_values(end))
        means, deviations = self._shared[start, end]
        return means @ noise.loadings, deviations @ noise.loadings

    def _noise(self, n: int, factors: int, with_values: bool) -> tuple[Floats, Floats]:
        """The means (studies, factors) of n standard normals, and their deviations (studies, n, factors) from it.

        Where only sums of squares are needed, fewer rows give the same ones: Bartlett's factor of a Wishart matrix.
        """
        if with_values or n <= factors:
            noise = self._random.standard_normal((STUDIES, n, factors))
            return noise.mean(axis=1), noise - noise.mean(axis=1, keepdims=True)
        factor = np.triu(self._random.standard_normal((STUDIES, factors, factors)), 1)
        diagonal = np.arange(factors)
        factor[:, diagonal, diagonal] = np.sqrt(self._random.chisquare(n - 1 - diagonal, (STUDIES, factors)))
        return self._random.standard_normal((STUDIES, factors)) / math.sqrt(n), factor


@functools.lru_cache(256)
def _skewness(n: int) -> Floats:
    """The skewness of n normal values is independent of their mean and spread, so it can be drawn apart from them."""
    drawn = np.random.default_rng(1).standard_normal((max(3, min(n, _MOST_DRAWN)), STUDIES))
    return np.asarray(stats.skew(drawn) * math.sqrt(len(drawn) / n))
