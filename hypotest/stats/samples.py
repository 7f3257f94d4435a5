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
from scipy import special

from hypotest.spec.analysis import AnalysisOptions
from hypotest.spec.blocks import DEFAULT_BLOCK_COUNT
from hypotest.stats.differences import MAX_T, FloatArray, Interval, sign_relative_to

_VARIANCE_CONFIDENCE = 0.95
"""The confidence level of the upper limit of a group's variance in `summarize_independent`."""


class VarianceComponent(NamedTuple):
    """One source of an estimate's uncertainty, such as the seeds or the examples.

    Attributes:
        standard_errors: The standard error in each study. It is 0 if all differences are equal.
        df: The degrees of freedom.
        n_units: The number of independent observations, which determines the skew allowance. For a combination of
            several groups of runs it is an equivalent number, which need not be whole.
        effective_n: (standard deviation of one observation / standard error)^2, which scales the Bayesian prior.
        skewness: The sample skewness in each study.
        runs_per_group: If several groups of runs are combined, their typical size. Small groups cannot reveal their
            skewness however many groups there are, so this sets a lower limit on the skew allowance.
    """

    standard_errors: FloatArray
    df: FloatArray | float
    n_units: FloatArray | float
    effective_n: FloatArray | float
    skewness: FloatArray
    runs_per_group: FloatArray | float | None = None


class RareExampleAllowance(NamedTuple):
    """The inputs of the allowance for types of example that are too rare to appear in the test set.

    With 0/1 scores, all observed examples may agree, which makes the standard error 0 although the truth is uncertain.

    Attributes:
        max_change_per_example: How much an unseen type of example could change the difference.
        n_examples: The number of examples that were scored.
    """

    max_change_per_example: float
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
        bias_range: How far a measure's bias on a finite test set may have lowered the mean (the first value, at most 0)
            and raised it (the second, at least 0).
        component_if_correlated: For a benchmark under `tasks: fixed`, the variance component of the seeds' totals over
            all tasks. It would replace the first component if the tasks were not independent, so a plain t test with it
            must pass too.
        n_diverged: The number of seeds or tasks, not counted in `n`, in which a run diverged or failed. The sign test
            counts them as losses. Under any other test, this is 0.
        value_range: The smallest and the largest difference that is possible. It is set only if the comparison uses
            `improvement()`, the probability that a run of one model beats a run of another.
        is_simulated: Whether the studies are simulated. Only their verdicts are then needed, so the p-values may be
            computed by faster approximations.
        is_hypothetical: Whether the sample stands for data that a real study might have had, such as more seeds. Only
            its verdicts are then needed, so a p-value that cannot pass need not be computed in full.
        is_continuous: Whether `values` were drawn from a continuous distribution, and so have no ties.
    """

    n: int
    means: FloatArray
    components: tuple[VarianceComponent, ...]
    values: FloatArray | None = None
    tolerance: float = 0.0
    rare_allowance: RareExampleAllowance | None = None
    bias_range: Interval = (0.0, 0.0)
    component_if_correlated: VarianceComponent | None = None
    n_diverged: int = 0
    value_range: Interval | None = None
    is_simulated: bool = False
    is_hypothetical: bool = False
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
    def has_no_uncertainty(self) -> bool:
        """Whether the standard error is 0, and no allowance for rare examples takes its place."""
        return not self.standard_errors.any() and self.rare_allowance is None

    @property
    def without_example_variance(self) -> "SampleSummary":
        """A copy with only the first variance component, as used by the conventional t test that papers report."""
        return dataclasses.replace(
            self, components=self.components[:1], rare_allowance=None, component_if_correlated=None
        )

    @property
    def if_tasks_are_correlated(self) -> "SampleSummary | None":
        """A copy in which `component_if_correlated` is the first component, or None if there is no such component."""
        if self.component_if_correlated is None:
            return None
        return dataclasses.replace(self, components=(self.component_if_correlated, *self.components[1:]))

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

    The skew allowance uses a table of critical values (`skew.csv`) that covers only a limited range of skewness.
    Per-example scores can be far more skewed than that, but the means of blocks are much less so. The mean and the
    standard error do not change.
    """
    (component,) = sample.components
    n_examples = float(component.n_units)
    n_blocks = min(n_examples, DEFAULT_BLOCK_COUNT)
    skewness = component.skewness * math.sqrt(n_blocks / n_examples)
    return dataclasses.replace(sample, components=(component._replace(n_units=n_blocks, skewness=skewness),))


def summarize_independent(groups: Sequence[SampleSummary], weights: Sequence[float] | None = None) -> SampleSummary:
    """Summarise the sum of independent samples' means, with Welch's (1947) degrees of freedom.

    For the skew allowance, the sum is treated like the mean of one sample that has the same degrees of freedom, and
    whose mean is equally skewed. If a small group's variance is underestimated by chance, Welch's formula gives too
    many degrees of freedom. The formula is therefore applied again with every variance at its upper confidence limit,
    and the skew allowance uses the smaller of the two results.

    Args:
        groups: The summary of each group's values, which already include the group's weight. A group with a single
            value is treated as a constant.
        weights: The factor by which each group's runs were multiplied, such as 1/26 in a mean over 26 data sets. The
            default is 1 for every group. They only affect `effective_n`, so that the Bayesian prior still applies to
            the effect in units of one run's standard deviation.

    Returns:
        A summary with one variance component.
    """
    weights = weights or [1.0] * len(groups)
    varying = [(group, weight) for group, weight in zip(groups, weights, strict=True) if group.n > 1]
    # The last axis of these arrays indexes the groups.
    sizes = np.array([group.n for group, _ in varying])
    standard_errors = np.stack([group.standard_errors for group, _ in varying], axis=-1)
    skewness = np.stack([group.components[0].skewness for group, _ in varying], axis=-1)

    shares = _variance_shares(standard_errors)
    upper_limit_shares = _variance_shares(
        standard_errors * np.sqrt((sizes - 1) / special.chdtri(sizes - 1, _VARIANCE_CONFIDENCE))
    )
    df = 1 / (shares**2 / (sizes - 1)).sum(axis=-1)
    n_units = 1 + np.minimum(df, 1 / (upper_limit_shares**2 / (sizes - 1)).sum(axis=-1))
    component = VarianceComponent(
        standard_errors=np.hypot.reduce(standard_errors, axis=-1),
        df=df,
        n_units=n_units,
        effective_n=1 / sum(weight**2 / group.n for group, weight in varying),
        skewness=np.sqrt(n_units) * (shares**1.5 * skewness / np.sqrt(sizes)).sum(axis=-1),
        runs_per_group=1 / (upper_limit_shares / sizes).sum(axis=-1),
    )
    means = np.asarray(sum(group.means for group in groups))
    first = groups[0]
    return SampleSummary(
        int(sizes.min()), means, (component,), tolerance=first.tolerance, is_simulated=first.is_simulated
    )


def summarize_unpaired(
    groups: Sequence[SampleSummary], weights: Sequence[float], analysis: AnalysisOptions
) -> SampleSummary:
    """Summarise groups of runs that are not paired by seed, under the plan's version of the decision rule.

    `groups` and `weights` are as in `summarize_independent`, which implements the current version. A plan that was
    locked under version 1 keeps that version. There the weights are ignored, and the skew allowance uses the size of
    the smallest group, even if that group adds little to the variance.
    """
    if analysis.pools_unpaired_groups:  # This is true from version 2 of the decision rule on.
        return summarize_independent(groups, weights)
    sample = summarize_independent(groups)
    (pooled,) = sample.components
    version_1_component = pooled._replace(
        df=np.where(pooled.standard_errors > 0, pooled.df, sample.n - 1),
        n_units=sample.n,
        skewness=pooled.skewness * np.sqrt(sample.n / pooled.n_units),
        runs_per_group=None,
    )
    return dataclasses.replace(sample, components=(version_1_component,))


def _variance_shares(standard_errors: FloatArray) -> FloatArray:
    """Return each group's share of the total variance, along the last axis. If none varies, the first has it all."""
    total = np.hypot.reduce(standard_errors, axis=-1, keepdims=True)
    only_first = np.arange(standard_errors.shape[-1]) == 0
    return np.where(total > 0, _divide_or_zero(standard_errors, total) ** 2, only_first)


def add_example_variance(
    sample: SampleSummary, residuals: Sequence[FloatArray], n_blocks: int, n_effective_blocks: int | None = None
) -> SampleSummary:
    """Add the variance component that comes from sampling the test examples.

    The component is estimated by a two-way ANOVA of seeds by blocks. With a single seed, it replaces the seed
    component.

    Args:
        sample: The summary over seeds.
        residuals: One array (..., seeds, blocks) for paired runs, or one for each group of unpaired runs. An entry is
            the block's jackknife pseudo-value minus that seed's difference.
        n_blocks: The number of blocks that contain an example.
        n_effective_blocks: A smaller number of blocks for the skew allowance, if a few of them carry most of the
            weight.

    Returns:
        A new summary that includes the example component.
    """
    n_columns = residuals[0].shape[-1]
    block_means = np.asarray(sum(matrix.mean(axis=-2) for matrix in residuals))
    _, stds, skewness = _moments(block_means, sample.tolerance)
    # The ANOVA estimate is (MS_blocks - MS_residual) / n_seeds, where MS is a mean square. It is computed as a share
    # of MS_blocks / n_seeds, so that the squares cannot overflow or underflow.
    share_due_to_blocks = np.ones_like(stds)
    for matrix in residuals:
        n_seeds = matrix.shape[-2]
        if n_seeds > 1:
            scaled_anova_residuals = _divide_or_zero(
                matrix - matrix.mean(axis=-2, keepdims=True), stds[..., None, None]
            )
            share_due_to_blocks = share_due_to_blocks - (scaled_anova_residuals**2).sum(axis=(-2, -1)) / (
                (n_seeds - 1) * (n_columns - 1) * n_seeds
            )
    standard_errors = stds * np.sqrt(np.where(share_due_to_blocks > 1e-9, share_due_to_blocks, 0.0) / n_columns)
    # As in `treat_as_block_means`, use the skewness that the means of `DEFAULT_BLOCK_COUNT` blocks would have.
    n_blocks_for_skew = min(n_effective_blocks or n_blocks, DEFAULT_BLOCK_COUNT)
    example_component = VarianceComponent(
        standard_errors=standard_errors,
        df=n_blocks - 1,
        n_units=n_blocks_for_skew,
        effective_n=n_blocks,
        skewness=skewness * math.sqrt(n_blocks_for_skew / n_columns),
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
