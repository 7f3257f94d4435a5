"""Compute the posterior of a Student-t model's location, which is an estimate of the mean that resists outliers.

The model has only three parameters, so its posterior is integrated on a grid. That takes milliseconds, and unlike MCMC
it needs no compiled sampler and has no sampling noise. The priors are for standardised data:

    location ~ Normal(0, 100)
    scale ~ LogNormal(0, 1.5)
    degrees of freedom - 1 ~ Gamma(shape 2, rate 0.1)

The grid's three axes are asinh(location), log(scale) and log(degrees of freedom - 1). The function asinh is linear near
zero and logarithmic far from it, so few points cover both the posterior's centre and its long tails.
"""

import math

import numpy as np
from scipy import integrate, special

from hypotest.stats.differences import FloatArray

N_QUANTILES = 4000

_POINTS_PER_AXIS = (96, 24, 16)
_INITIAL_RANGES = ((-7.0, 7.0), (-6.0, 7.0), (-5.0, 5.5))
_NEGLIGIBLE_LOG_DENSITY = 12
"""A grid point is negligible if its log density is this far below the maximum."""
_PADDING_IN_GRID_POINTS = 2
_MAX_REFINEMENTS = 25
_BIN_WIDTH = 0.02
"""Values are merged into bins of this width on the asinh scale, so that a large sample takes little more time."""


def compute_location_quantiles(values: FloatArray) -> FloatArray:
    """Return evenly spaced quantiles of the location's posterior, which can be used like posterior draws.

    Args:
        values: The sample, standardised to a median of 0 and a robust standard deviation of 1.
    """
    bin_means, bin_counts = _merge_into_bins(values)
    axes = [np.linspace(*limits, n_points) for limits, n_points in zip(_INITIAL_RANGES, _POINTS_PER_AXIS, strict=True)]
    log_density = _compute_log_density(axes, bin_means, bin_counts)
    # The larger the sample, the narrower its posterior. So move and shrink the grid until the posterior fills it.
    for _ in range(_MAX_REFINEMENTS):
        non_negligible_indices = np.nonzero(log_density > log_density.max() - _NEGLIGIBLE_LOG_DENSITY)
        if all(map(_fills_axis, axes, non_negligible_indices)):
            break
        axes = list(map(_fit_axis_to_posterior, axes, non_negligible_indices))
        log_density = _compute_log_density(axes, bin_means, bin_counts)

    marginal_density = np.exp(log_density - log_density.max()).sum(axis=(1, 2))
    cumulative = integrate.cumulative_trapezoid(marginal_density, initial=0)
    levels = (np.arange(N_QUANTILES) + 0.5) / N_QUANTILES
    quantiles: FloatArray = np.sinh(np.interp(levels, cumulative / cumulative[-1], axes[0]))
    return quantiles


def _merge_into_bins(values: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the mean and the number of the values in each bin that has any."""
    _, bin_of_value = np.unique(np.round(np.arcsinh(values) / _BIN_WIDTH), return_inverse=True)
    counts = np.bincount(bin_of_value).astype(np.float64)
    return np.bincount(bin_of_value, weights=values) / counts, counts


def _compute_log_density(axes: list[FloatArray], bin_means: FloatArray, bin_counts: FloatArray) -> FloatArray:
    """Return the unnormalised log posterior at each grid point, as a density over the grid's own three axes."""
    asinh_location, log_scale, log_excess_df = np.meshgrid(*axes, indexing="ij", sparse=True)
    location = np.sinh(asinh_location)
    df = 1 + np.exp(log_excess_df)
    # Each prior includes the Jacobian of its axis's transformation.
    location_prior = -((location / 100) ** 2) / 2 + np.log(np.cosh(asinh_location))
    scale_prior = -((log_scale / 1.5) ** 2) / 2
    df_prior = 2 * log_excess_df - 0.1 * (df - 1)

    log_normaliser = special.gammaln((df + 1) / 2) - special.gammaln(df / 2) - np.log(math.pi * df) / 2 - log_scale
    residual_weight = np.exp(-2 * log_scale) / df  # This is 1 / (scale² df), from the Student-t density.
    sum_of_logs = np.zeros(_POINTS_PER_AXIS)
    for value, count in zip(np.clip(bin_means, -1e100, 1e100), bin_counts, strict=True):  # The square must be finite.
        sum_of_logs += count * np.log1p((value - location) ** 2 * residual_weight)
    log_likelihood = bin_counts.sum() * log_normaliser - (df + 1) / 2 * sum_of_logs
    log_density: FloatArray = location_prior + scale_prior + df_prior + log_likelihood
    return log_density


def _fills_axis(axis: FloatArray, indices: np.ndarray) -> bool:
    """Return whether the points at `indices` span at least half of the axis without reaching either end."""
    first, last = int(indices.min()), int(indices.max())
    return first > 0 and last < len(axis) - 1 and last - first >= len(axis) / 2


def _fit_axis_to_posterior(axis: FloatArray, indices: np.ndarray) -> FloatArray:
    """Return an axis with the same number of points, which spans those at `indices` with padding on each side."""
    padding = _PADDING_IN_GRID_POINTS * (axis[1] - axis[0])
    return np.linspace(axis[indices.min()] - padding, axis[indices.max()] + padding, len(axis))
