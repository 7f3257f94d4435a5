"""Draw the random samples of simulated studies. The seed is fixed, so a plan always gets the same answer."""

import dataclasses
import functools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import scipy  # It loads `scipy.stats`, which is slow to import, only on first use.

from hypotest.analysis.power.effect_sizes import AssumedEffect, NoiseModel
from hypotest.spec.analysis import AnalysisOptions
from hypotest.stats import samples
from hypotest.stats.differences import FloatArray
from hypotest.stats.paired_tests import PAIRED_TESTS
from hypotest.stats.samples import SampleSummary
from hypotest.stats.tasks import summarize_fixed_tasks

N_SIMULATED_STUDIES = 4000
"""The number of studies per sample size, which estimates a probability to within about 1.5 percentage points."""
_MAX_N_FOR_SKEWNESS = 100
"""For larger samples, the skewness is drawn at this size and rescaled."""


class StudySampler:
    """Draws the samples of `N_SIMULATED_STUDIES` studies at once.

    Args:
        n_pilot_seeds: The number of seeds in the pilot, or 0 without one. Comparisons that were correlated in the pilot
            must be correlated in the simulation, so their noise is mixed from this many shared normal variables, which
            are called factors here.
        analysis: The plan's analysis options.
    """

    def __init__(self, n_pilot_seeds: int, analysis: AnalysisOptions) -> None:
        self._random = np.random.default_rng(0)
        self._n_pilot_seeds = n_pilot_seeds
        self._analysis = analysis
        # The shared noise for the seeds from `start` to `end`, as `_draw_normals` returns it, by (start, end).
        self._pilot_noise: dict[tuple[int, int], tuple[FloatArray, FloatArray]] = {}
        self._uniform_draws_by_key: dict[int, FloatArray] = {}

    def uniform(self, key: int) -> FloatArray:
        """Return one uniform random number per study. The same `key` always gives the same numbers.

        The key identifies what the numbers decide, such as whether one particular control passes.
        """
        if key not in self._uniform_draws_by_key:
            self._uniform_draws_by_key[key] = self._random.random(N_SIMULATED_STUDIES)
        return self._uniform_draws_by_key[key]

    def samples_at_looks(self, effect: AssumedEffect, sizes: Sequence[Sequence[int]]) -> Iterator[SampleSummary]:
        """Yield a comparison's sample at each look.

        `effect` describes the distribution from which the comparison's differences are drawn.

        `sizes[i][j]` is the size of group i at look j. Paired runs form one group, and unpaired runs several.
        """
        mean = np.full(N_SIMULATED_STUDIES, effect.mean)
        # Unless a pilot measured the effect on the actual test set, each study gets a random offset, as if it had drawn
        # its own test set.
        if effect.test_set_noise and not effect.is_test_set_known:
            mean += effect.test_set_noise.standard_errors * self._random.standard_normal(N_SIMULATED_STUDIES)
        noise_streams = [
            self._accumulate_noise(noise, look_sizes)
            for noise, look_sizes in zip(effect.noise_by_run_group, sizes, strict=True)
        ]
        for groups in zip(*noise_streams, strict=True):
            sample = self._combine_run_groups(groups, effect)
            example_components = (effect.test_set_noise,) if effect.test_set_noise else ()
            yield dataclasses.replace(
                sample,
                means=sample.means + mean,
                components=(*sample.components, *example_components),
                values=None if sample.values is None else sample.values + mean[:, None],
                rare_allowance=effect.rare_allowance,
                value_range=effect.value_range,
            )

    def _combine_run_groups(self, groups: Sequence[SampleSummary], effect: AssumedEffect) -> SampleSummary:
        """Return the sample of a comparison, given the samples of its run groups."""
        if len(groups) == 1:
            return groups[0]
        if not effect.fixed_tasks:
            return samples.summarize_unpaired(groups, effect.group_weights, self._analysis)
        # Under `tasks: fixed`, the standard error also depends on each method's total over all tasks, seed by seed. The
        # simulated groups hold only summary statistics, so these totals are drawn separately, with the right variance.
        variance_by_method: dict[int, float] = defaultdict(float)
        for method, noise, group in zip(
            effect.fixed_tasks.method_index_by_group, effect.noise_by_run_group, groups, strict=True
        ):
            variance_by_method[method] += noise.std**2 if group.n > 1 else 0.0
        shape = N_SIMULATED_STUDIES, max(group.n for group in groups)
        totals = [math.sqrt(variance) * self._random.standard_normal(shape) for variance in variance_by_method.values()]
        # The minimum standard error is usually 0. It is positive for a prediction about the probability that one
        # method beats another, because the estimated error of that probability vanishes if one method always wins.
        return summarize_fixed_tasks(groups, totals, effect.fixed_tasks.min_standard_error)

    def _accumulate_noise(self, noise: NoiseModel, sizes: Sequence[int]) -> Iterator[SampleSummary]:
        """Yield a sample of zero-mean differences at each look. Each sample extends the previous one."""
        n = 0
        means = np.zeros(N_SIMULATED_STUDIES)
        sum_of_squares = np.zeros(N_SIMULATED_STUDIES)
        values_added_at_looks = []
        # `_draw_skewness` always returns the same values. Shuffling them keeps different comparisons independent.
        study_permutation = self._random.permutation(N_SIMULATED_STUDIES)
        folds = None if self._analysis.tasks else self._analysis.folds
        # Cross-validation folds share training data, so their differences are correlated. Adding one random offset to
        # all folds of a study gives their mean the variance that Nadeau and Bengio's corrected t test assumes.
        offsets = self._random.standard_normal(N_SIMULATED_STUDIES) / math.sqrt(folds - 1) if folds else 0.0
        for size in sizes:
            added = size - n
            if added:
                new_means, deviations = self._draw_increment(noise, n, size)
                # Merge the running mean and sum of squares with those of the new differences.
                sum_of_squares = (
                    sum_of_squares + (deviations**2).sum(axis=1) + (new_means - means) ** 2 * n * added / size
                )
                means = means + (new_means - means) * added / size
                n = size
                values_added_at_looks.append(new_means[:, None] + deviations)
            values = noise.std * np.hstack(values_added_at_looks) if self._needs_values(n) else None
            stds = noise.std * np.sqrt(sum_of_squares / max(1, n - 1))
            variance_component = samples.make_component(n, stds, _draw_skewness(n)[study_permutation], folds)
            yield SampleSummary(
                n,
                noise.std * (means + offsets),
                (variance_component,),
                values,
                is_simulated=True,
                is_continuous=True,  # The values have no ties.
            )

    def _needs_values(self, n: int) -> bool:
        """Return whether the plan's test needs the individual differences, and not only their summary."""
        # Each test has a sample size above which the mean and standard deviation are enough to simulate it.
        return n <= PAIRED_TESTS[self._analysis.test].max_n_with_individual_draws

    def _draw_increment(self, noise: NoiseModel, start: int, end: int) -> tuple[FloatArray, FloatArray]:
        """Draw the differences that grow a sample from size `start` to `end`. Return their mean and deviations."""
        # `loadings` weight the shared noise factors, which reproduces the pilot's correlations between comparisons.
        # Without them, the noise is a single factor of its own.
        if noise.loadings is None:
            means, deviations = self._draw_normals(end - start, n_factors=1, with_values=self._needs_values(end))
            return means[..., 0], deviations[..., 0]
        if (start, end) not in self._pilot_noise:
            self._pilot_noise[start, end] = self._draw_normals(
                end - start, self._n_pilot_seeds, self._needs_values(end)
            )
        means, deviations = self._pilot_noise[start, end]
        return means @ noise.loadings, deviations @ noise.loadings

    def _draw_normals(self, n: int, n_factors: int, with_values: bool) -> tuple[FloatArray, FloatArray]:
        """Draw n standard normals for each study and factor, and return their means and deviations.

        The shapes are (studies, factors) and (studies, n, factors). If only sums of squares are needed, the deviations
        are replaced by Bartlett's decomposition of a Wishart matrix, which has the same sums of squares in fewer rows.
        """
        if with_values or n <= n_factors:
            noise = self._random.standard_normal((N_SIMULATED_STUDIES, n, n_factors))
            return noise.mean(axis=1), noise - noise.mean(axis=1, keepdims=True)
        bartlett_factor = np.triu(self._random.standard_normal((N_SIMULATED_STUDIES, n_factors, n_factors)), 1)
        diagonal = np.arange(n_factors)
        bartlett_factor[:, diagonal, diagonal] = np.sqrt(
            self._random.chisquare(n - 1 - diagonal, (N_SIMULATED_STUDIES, n_factors))
        )
        return self._random.standard_normal((N_SIMULATED_STUDIES, n_factors)) / math.sqrt(n), bartlett_factor


@functools.lru_cache(256)
def _draw_skewness(n: int) -> FloatArray:
    """Draw the sample skewness of n normal values for each study.

    It is independent of the sample's mean and standard deviation, so it can be drawn separately from them.
    """
    drawn = np.random.default_rng(1).standard_normal((max(3, min(n, _MAX_N_FOR_SKEWNESS)), N_SIMULATED_STUDIES))
    return np.asarray(scipy.stats.skew(drawn) * math.sqrt(len(drawn) / n))
