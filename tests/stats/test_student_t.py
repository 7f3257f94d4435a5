import numpy as np
import pytest
from scipy import optimize, stats

from hypotest.stats.student_t import compute_location_quantiles
from tests.stats.known_answers import SLEEP_X, SLEEP_Y

LEVELS = np.array([0.025, 0.25, 0.5, 0.75, 0.975])


def student_t_on_a_grid(values):
    """The location's posterior from SciPy's densities, on one fixed and fine grid."""
    location = np.sinh(np.linspace(-6, 6, 401))
    scale, tails = np.geomspace(0.01, 300, 60)[:, None], np.geomspace(0.01, 150, 40)
    prior = stats.lognorm.pdf(scale, 1.5) * scale * stats.gamma.pdf(tails, 2, scale=10) * tails
    density = prior * stats.norm.pdf(location, 0, 100)[:, None, None]
    for value in values:
        density = density * stats.t.pdf((value - location[:, None, None]) / scale, 1 + tails) / scale
    return location, density.sum(axis=(1, 2)) * np.gradient(location)


@pytest.mark.parametrize(
    "values", [[-1.0, 0, 0.7], [-1.1, -0.4, 0, 0.7, 500], SLEEP_X - SLEEP_Y + 1.3], ids=["three", "outlier", "sleep"]
)
def test_a_small_sample_matches_scipys_densities(values):
    quantiles = np.quantile(compute_location_quantiles(np.array(values)), LEVELS)
    location, mass = student_t_on_a_grid(values)
    assert np.interp(quantiles, location, (np.cumsum(mass) - mass / 2) / mass.sum()) == pytest.approx(LEVELS, abs=0.003)


@pytest.mark.parametrize("df", [1.5, 5])
def test_a_large_sample_matches_the_maximum_likelihood_estimate_and_its_standard_error(df):
    values = stats.t.rvs(df, loc=0.1, size=20_000, random_state=0)
    fit = optimize.minimize(lambda p: -stats.t.logpdf(values, *p).sum(), [df, 0.1, 1], method="Nelder-Mead")
    fitted_df, location, scale = fit.x
    standard_error = scale * np.sqrt((fitted_df + 3) / (fitted_df + 1) / len(values))  # From the Fisher information.
    expected = stats.norm.ppf(LEVELS, location, standard_error)
    assert np.quantile(compute_location_quantiles(values), LEVELS) == pytest.approx(expected, abs=0.1 * standard_error)


def test_a_value_whose_square_overflows_is_only_an_outlier():
    quantiles = compute_location_quantiles(np.array([-1, -0.5, 0, 0.5, 1, 1e200]))
    assert np.median(quantiles) == pytest.approx(0, abs=0.01)
