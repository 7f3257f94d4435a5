"""Samples and reference calculations that the tests of the statistical core share."""

from typing import NamedTuple

import numpy as np
from scipy import integrate, special, stats

from hypotest.plan.catalog import Cell
from hypotest.plan.comparisons import Comparison, LinearCombination, TermScope
from hypotest.stats import samples
from hypotest.stats.differences import Differences

# Student (1908), as in R's `sleep`.
SLEEP_X = np.array([0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0, 2])
SLEEP_Y = np.array([1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4])
MEDIUM = 2**-0.5  # BayesFactor's default prior scale
_GAUSS = special.roots_legendre(400)


def paired(left, right=0.0):
    left, right = np.asarray(left, dtype=float), np.asarray(right, dtype=float)
    return Differences(left - right, float(max(np.abs(left).max(), np.abs(right).max())))


def sample_of(differences):
    return samples.summarize_paired(differences.values, differences.tolerance)


def with_t(t, n, boundary=0.0, spread=1.0):
    """Evenly spaced differences whose t statistic against `boundary` is `t`."""
    return paired(boundary + spread * (stats.zscore(np.arange(n), ddof=1) + t / np.sqrt(n)))


def comparison(relation=">", margin=0.0, model="net"):
    left, right = (LinearCombination(name, {Cell(model, name, "accuracy"): 1.0}) for name in "ab")
    return Comparison(left, relation, right, margin, (), TermScope(model, "accuracy", ""), is_constant=False)


def factors_over_effect_size(t, n, scale=MEDIUM):
    """The Bayes factors of an effect above and below 0, by their definition: the likelihood ratio under the prior.

    The ratio of the noncentral to the central t density is E[exp(ncp * u * R - ncp^2 / 2)], with R chi-distributed
    on n degrees of freedom and u = t / sqrt(t^2 + n - 1). The code under test integrates over g instead.
    """
    nodes, weights = _GAUSS
    reach = np.sqrt(n + t * t) + 10 * np.sqrt(1 + t * t / (n - 1))
    r = (nodes + 1) * reach / 2
    log_chi = stats.chi.logpdf(r, n) + np.log(weights * reach / 2)
    u, width = t / np.sqrt(t * t + n - 1), scale * np.sqrt(n)

    def integrand(ncp):
        return np.exp(log_chi + ncp * u * r - ncp**2 / 2).sum() * 2 / (np.pi * width * (1 + (ncp / width) ** 2))

    return [abs(integrate.quad(integrand, 0, end, epsabs=0, epsrel=1e-8)[0]) for end in (reach + 8, -reach - 8)]


def posterior_above(t, n, scale=MEDIUM):
    above, below = factors_over_effect_size(t, n, scale)
    return above / (above + below)


class Grid(NamedTuple):
    mean: np.ndarray
    spread: np.ndarray
    mass: np.ndarray
    """The posterior at each (mean, spread)."""
    effects: list[tuple[np.ndarray, np.ndarray, np.ndarray]]
    """Each model's effect, as a mixture of normals: weights, centres and standard deviations."""


def hierarchy_on_a_grid(means, errors, sizes):
    """The hierarchical posterior of standardised data, with the mean on the grid instead of integrated out.

    A sample mean is Normal(mean, spread^2 + true error^2), and a sample variance is a scaled chi-squared.
    """
    mean, spread = 0.2 * np.sinh(np.linspace(-5.5, 5.5, 201)), np.geomspace(1e-4, 15, 120)
    ratio = np.exp(np.linspace(-3, 7, 41))
    m, s = mean[:, None, None], spread[:, None]
    mass = np.outer(stats.norm.pdf(mean, 0, 10) * np.gradient(mean), stats.halfnorm.pdf(spread, 0, 2.5) * spread)
    parts = []
    for observed, error, n in zip(means, errors, sizes, strict=True):
        within = stats.norm.pdf(np.log(ratio), 0, 2) * stats.chi2.pdf((n - 1) / ratio**2, n - 1) / ratio**2
        joint = within * stats.norm.pdf(observed, m, np.hypot(s, error * ratio))
        mass = mass * joint.sum(axis=2)
        precision = 1 / s**2 + 1 / (error * ratio) ** 2
        given = joint / (joint.sum(axis=2, keepdims=True) + 1e-300)
        parts.append((given, (m / s**2 + observed / (error * ratio) ** 2) / precision, precision**-0.5))
    mass /= mass.sum()
    return Grid(mean, spread, mass, [(mass[..., None] * given, *rest) for given, *rest in parts])


def assert_draws_follow(draws, points, mass):
    """Five quantiles of the draws lie where the grid puts them, within four errors of 1,000 independent draws."""
    levels = np.array([0.025, 0.25, 0.5, 0.75, 0.975])
    found = np.interp(np.quantile(draws, levels), points, (np.cumsum(mass) - mass / 2) / mass.sum())
    np.testing.assert_array_less(np.abs(found - levels), 4 * np.sqrt(levels * (1 - levels) / 1000))
