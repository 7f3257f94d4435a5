import logging

import numpy as np
import pytest
from scipy import stats

from hypotest.stats import mcmc
from tests.stats.known_answers import SLEEP_X, SLEEP_Y, assert_draws_follow, hierarchy_on_a_grid


def student_t_on_a_grid(values):
    """The location's posterior, summed over scale and tails. The priors are restated; the sampler's tricks are not."""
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
def test_the_student_t_model_matches_a_grid(values):
    draws, diagnostics = mcmc.sample_student_t(np.array(values))
    assert diagnostics.problems == ()
    assert_draws_follow(draws, *student_t_on_a_grid(values))


@pytest.mark.parametrize("spread", [0.0, 1.0])
@pytest.mark.parametrize("count", [2, 4, 12])
def test_the_hierarchical_model_matches_a_grid(count, spread):
    random = np.random.default_rng(count)
    sizes, errors = np.resize([3.0, 10.0, 2.0], count), random.uniform(0.05, 0.5, count)
    means = random.normal(0, np.hypot(spread, errors))
    draws, diagnostics = mcmc.sample_hierarchy(means, errors, sizes)
    assert diagnostics.problems == ()
    assert draws["error"].shape == (len(draws["mean"]), count)
    grid = hierarchy_on_a_grid(means, errors, sizes)
    assert_draws_follow(draws["mean"], grid.mean, grid.mass.sum(axis=1))
    assert_draws_follow(draws["spread"], grid.spread, grid.mass.sum(axis=0))


def test_each_model_compiles_once_and_refits_repeatably():
    first = mcmc.sample_student_t(np.array([-1.0, 0, 2]))[0]
    mcmc.sample_student_t(np.linspace(-2, 2, 7))
    assert np.array_equal(mcmc.sample_student_t(np.array([-1.0, 0, 2]))[0], first)
    for count in (2, 12):
        mcmc.sample_hierarchy(np.linspace(-1, 1, count), np.full(count, 0.3), np.full(count, 5.0))
    assert mcmc._compiled.cache_info().misses == 2
    assert logging.root.manager.disable == logging.NOTSET


def test_a_sampler_that_did_not_converge_tries_again_and_says_so(monkeypatch):
    monkeypatch.setattr(mcmc, "DRAWS", 10)
    draws, diagnostics = mcmc.sample_student_t(np.linspace(-2, 2, 7))
    assert len(draws) > mcmc.CHAINS * 10
    assert any("effective sample size" in problem for problem in diagnostics.problems)


NOISE = np.random.default_rng(0).standard_normal((4, 1000, 2))


@pytest.mark.parametrize(
    ("draws", "divergences", "problems"),
    [
        (NOISE, 0, []),
        (NOISE, 3, ["3 of its steps diverged"]),
        (NOISE + np.arange(4)[:, None, None] * [0, 1], 0, ["chains disagree", "effective sample size"]),
        (NOISE * np.nan, 0, ["chains disagree", "effective sample size"]),
    ],
    ids=["independent", "divergent", "one entry apart", "not numbers"],
)
def test_diagnostics_name_each_problem(draws, divergences, problems):
    diagnostics = mcmc.diagnose_convergence({"good": NOISE[..., 0], "other": draws}, divergences)
    assert all(words in found for words, found in zip(problems, diagnostics.problems, strict=True))
    assert all(value is None or np.isfinite(value) for value in (diagnostics.r_hat, diagnostics.ess))
