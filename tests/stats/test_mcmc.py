import logging

import numpy as np
import pytest

from hypotest.stats import mcmc
from tests.stats.known_answers import assert_draws_follow, hierarchy_on_a_grid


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


def sample_evenly_spaced_groups(count):
    return mcmc.sample_hierarchy(np.linspace(-1, 1, count), np.full(count, 0.3), np.full(count, 5.0))


def test_the_model_compiles_once_and_refits_repeatably():
    first, _ = sample_evenly_spaced_groups(2)
    n_compiled = mcmc._get_compiled_model.cache_info().misses
    sample_evenly_spaced_groups(12)
    assert np.array_equal(sample_evenly_spaced_groups(2)[0]["mean"], first["mean"])
    assert mcmc._get_compiled_model.cache_info().misses == n_compiled
    assert logging.root.manager.disable == logging.NOTSET


def test_a_sampler_that_did_not_converge_tries_again_and_says_so(monkeypatch):
    monkeypatch.setattr(mcmc, "DRAWS", 10)
    draws, diagnostics = sample_evenly_spaced_groups(7)
    assert len(draws["mean"]) > mcmc.CHAINS * 10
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
