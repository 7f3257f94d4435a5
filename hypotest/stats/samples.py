"""Summarise a comparison's differences as an estimate and its variance components.

The uncertainty can come from paired seeds, unpaired runs, cross-validation folds and the sampling of test
examples. The leading axes of all arrays index repetitions of a study. A real verdict has one, so its summaries have
shape (). Leave-one-out checks, power simulations and the error-rate benchmark process many at once.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hypotest.spec.blocks import DEFAULT_BLOCK_COUNT
from hypotest.stats.differences import MAX_T, FloatArray, sign_relative_to


class VarianceComponent(NamedTuple):
    """One source of an estimate's uncertainty, such as the seeds or the examples.

    Attributes:
        standard_errors: The standard error in each study. It is 0 if all differences are equal.
        df: The degrees of freedom.
        n_units: The number of independent observations, which determines the skew allowance.
        effective_n: (standard deviation of one observation / standard error)^2, which scales the Bayesian prior.
        skewness: The sample skewness in each study.
    """

    standard_errors: FloatArray
    df: FloatArray | float
    n_units: int
    effective_n: float
    skewness: FloatArray


class RareExampleAllowance(NamedTuple):
    """The inputs of the allowance for types of example that are too rare to appear in the test set.

    With 0/1 scores, all observed examples may agree, which makes the standard error 0 although the truth is uncertain.

    Attributes:
        max_change: How much an unseen type of example could change the difference, per example.
        n_examples: The number of examples that were scored.
    """

    max_change: float
    n_examples: int


@dataclass(frozen=True, eq=False)
class SampleSummary:
    """Everything that the tests need to know about one comparison's differences, in one or many studies.

    Attributes:
        n: The number of differences. These are seeds or, for a single network, blocks or examples.
        means: The mean difference in each study.
        components: The variance components. The first one belongs to the `n` differences.
        values: The differences whose signs an exact test flips, with shape (..., units). A simulation omits them if its
            test does not need them.
        tolerance: Values that differ by at most this much are treated as equal.
        rare_allowance: The allowance for rare examples, if one applies.
        is_simulated: Whether only verdicts are needed, which permits faster approximations.
        is_continuous: Whether `values` were drawn from a continuous distribution, and so have no ties.
    """

    n: int
    means: FloatArray
    components: tuple[VarianceComponent, ...]
    values: FloatArray | None = None
    tolerance: float = 0.0
    rare_allowance: RareExampleAllowance | None = None
    is_simulated: bool = False
    is_continuous: bool = False

    @cached_property
    def standard_errors(self) -> FloatArray:
        """The total standard error: the root sum of squares of the components' standard errors."""
        return np.asarray(functools.reduce(np.hypot, (component.standard_errors for component in self.components)))

    @cached_property
    def df(self) -> FloatArray:
        return self._harmonic_mean([component.df for component in self.components])

    @cached_property
    def effective_n(self) -> FloatArray:
        return self._harmonic_mean([component.effective_n for component in self.components])

    @property
    def first_component_only(self) -> "SampleSummary":
        """A copy with only the first variance component, as used by the conventional t test that papers report."""
        return dataclasses.replace(self, components=self.components[:1], rare_allowance=None)

    def t_statistic(self, boundary: float) -> FloatArray:
        """Return (mean - boundary) / standard error for each study, or 0 where the standard error is 0."""
        with np.errstate(over="ignore"):
            t = (self.means - boundary) / np.where(self.standard_errors > 0, self.standard_errors, np.inf)
        return np.clip(t, -MAX_T, MAX_T)

    def sign_relative_to(self, boundary: float) -> FloatArray:
        """Return 1, -1 or 0 for each mean that is above, below or within round-off of `boundary`."""
        return sign_relative_to(self.means, boundary, self.tolerance)

    def _harmonic_mean(self, values: Sequence[FloatArray | float]) -> FloatArray:
        """Return the harmonic mean of one value per component, weighted by the components' shares of the variance."""
        if len(values) == 1:
            return np.zeros_like(self.standard_errors) + values[0]
        inverse = sum(
            _divide_or_zero(component.standard_errors, self.standard_errors) ** 2 / value
            for component, value in zip(self.components, values, strict=True)
        )
        return np.where(self.standard_errors > 0, _divide_or_zero(np.array(1.0), np.asarray(inverse)), values[0])


def summarize_paired(differences: FloatArray, tolerance: float = 0.0, folds: int | None = None) -> SampleSummary:
    """Summarise paired differences.

    Args:
        differences: An array of shape (..., n).
        tolerance: The round-off within which differences are equal.
        folds: The number of cross-validation folds, if the differences come from folds.

    Returns:
        A summary with one variance component.
    """
    n = differences.shape[-1]
    means, stds, skewness = _moments(differences, tolerance)
    return SampleSummary(n, means, (make_component(n, stds, skewness, folds),), differences, tolerance)


def make_component(n: int, stds: FloatArray, skewness: FloatArray, folds: int | None = None) -> VarianceComponent:
    """Return the variance component of `n` differences with the given standard deviation and skewness.

    The variance of the mean is std^2 / n. For k-fold cross-validation it is std^2 * (1 / n + 1 / (k - 1)), the
    correction of Nadeau and Bengio (2003).
    """
    effective_size = 1 / (1 / n + 1 / (folds - 1)) if folds else n
    return VarianceComponent(
        standard_errors=stds / math.sqrt(effective_size),
        df=max(1, n - 1),
        n_units=folds or max(2, n),
        effective_n=effective_size,
        skewness=skewness,
    )


def treat_as_block_means(sample: SampleSummary) -> SampleSummary:
    """Return a summary of per-example differences with the count and the skewness that their block means would have.

    Per-example scores can be far more skewed than the critical values in `skew.csv` cover. The mean and the
    standard error do not change.
    """
    (component,) = sample.components
    n_blocks = min(component.n_units, DEFAULT_BLOCK_COUNT)
    skewness = component.skewness * math.sqrt(n_blocks / component.n_units)
    return dataclasses.replace(sample, components=(component._replace(n_units=n_blocks, skewness=skewness),))


def summarize_unpaired(groups: Sequence[SampleSummary]) -> SampleSummary:
    """Summarise the sum of independent samples' means, with Welch's (1947) degrees of freedom.

    A group with a single value is treated as a constant.
    """
    means = sum(group.means for group in groups)
    varying = [group for group in groups if group.n > 1]
    components = [group.components[0] for group in varying]
    n = min(group.n for group in varying)
    errors = np.asarray(functools.reduce(np.hypot, (component.standard_errors for component in components)))
    # Each group's standard error as a fraction of the total. The squares of these shares sum to 1.
    shares = [(_divide_or_zero(component.standard_errors, errors), component) for component in components]
    inverse_df = np.asarray(sum(share**4 / component.df for share, component in shares))
    df = np.where(errors > 0, _divide_or_zero(np.array(1.0), inverse_df), n - 1)
    skewness = np.asarray(
        sum(share**3 * component.skewness * math.sqrt(n / component.n_units) for share, component in shares)
    )
    effective_n = 1 / sum(1 / component.effective_n for component in components)
    welch = VarianceComponent(errors, df, n_units=n, effective_n=effective_n, skewness=skewness)
    return SampleSummary(
        n, np.asarray(means), (welch,), values=None, tolerance=groups[0].tolerance, is_simulated=groups[0].is_simulated
    )


def add_example_variance(sample: SampleSummary, residuals: Sequence[FloatArray], n_blocks: int) -> SampleSummary:
    """Add the variance component that comes from sampling the test examples.

    The component is estimated by a two-way ANOVA of seeds by blocks. With a single seed, it replaces the seed
    component.

    Args:
        sample: The summary over seeds.
        residuals: One array (..., seeds, blocks) for paired runs, or one for each group of unpaired runs. An entry is
            the block's jackknife pseudo-value minus that seed's difference.
        n_blocks: The number of blocks that contain an example.

    Returns:
        A new summary that includes the example component.
    """
    n_columns = residuals[0].shape[-1]
    block_means = np.asarray(sum(matrix.mean(axis=-2) for matrix in residuals))
    _, stds, skewness = _moments(block_means, sample.tolerance)
    # The ANOVA estimate is (MS_blocks - MS_residual) / n. It is computed as a share of MS_blocks / n, so that the
    # squares cannot overflow or underflow.
    variance_share = np.ones_like(stds)
    for matrix in residuals:
        n = matrix.shape[-2]
        if n > 1:
            noise = _divide_or_zero(matrix - matrix.mean(axis=-2, keepdims=True), stds[..., None, None])
            variance_share = variance_share - (noise**2).sum(axis=(-2, -1)) / ((n - 1) * (n_columns - 1) * n)
    errors = stds * np.sqrt(np.where(variance_share > 1e-9, variance_share, 0.0) / n_columns)
    # As in `treat_as_block_means`, use the skewness that the means of `DEFAULT_BLOCK_COUNT` blocks would have.
    units = min(n_blocks, DEFAULT_BLOCK_COUNT)
    example_component = VarianceComponent(
        standard_errors=errors,
        df=n_blocks - 1,
        n_units=units,
        effective_n=n_blocks,
        skewness=skewness * math.sqrt(units / n_columns),
    )
    if sample.n > 1:
        return dataclasses.replace(sample, components=(*sample.components, example_component))
    return dataclasses.replace(
        sample, n=n_blocks, components=(example_component,), values=sample.means[..., None] + block_means
    )


def _moments(values: FloatArray, tolerance: float) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the mean, standard deviation and skewness along the last axis.

    Values whose range is within `tolerance` are treated as equal.
    """
    n = values.shape[-1]
    means = values.mean(axis=-1)
    ranges = np.ptp(values, axis=-1)
    ranges = np.where(ranges > tolerance, ranges, 0.0)
    # Dividing by the range keeps the squares and cubes from overflowing or underflowing.
    deviations = _divide_or_zero(values - means[..., None], ranges[..., None])
    squares = deviations**2
    variance = squares.mean(axis=-1)
    skewness = _divide_or_zero((squares * deviations).mean(axis=-1), variance**1.5)
    return np.asarray(means), np.asarray(ranges * np.sqrt(variance * n / max(1, n - 1))), skewness


def _divide_or_zero(numerators: FloatArray, denominators: FloatArray) -> FloatArray:
    """Divide elementwise, giving 0 where the denominator is 0."""
    return np.asarray(numerators / np.where(denominators > 0, denominators, np.inf))
