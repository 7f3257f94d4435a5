"""Fit a hierarchical normal model, which is defined in PyMC, with the nutpie sampler.

The model is compiled on first use on a machine, which takes seconds. Later fits take a fraction of a second. It expects
standardised data, so that its priors are proper and do not depend on a measure's units. Differences between versions of
PyMC, nutpie and ArviZ are handled in this module only.
"""

import functools
import importlib.util
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from hypotest.stats.differences import FloatArray
from hypotest.stats.fit_cache import SampledFit, load_or_sample_fit
from hypotest.stats.model_cache import COMPILER_LIBRARIES, load_or_compile_model

CHAINS, DRAWS, TUNE = 4, 1000, 400
MAX_R_HAT, MIN_ESS = 1.01, 400
LIBRARIES = ("pymc", "nutpie", "arviz")

_VARIABLES = ("mean", "spread", "log_ratio")
"""The variables whose draws are kept.

`mean` and `spread` are the mean and standard deviation of the groups' true effects. `log_ratio` is the log of a group's
true standard error divided by its estimate.
"""


@dataclass(frozen=True, kw_only=True)
class SamplerDiagnostics:
    """Convergence diagnostics of one MCMC fit.

    Attributes:
        r_hat: The largest R-hat of any variable, or None if it is not finite.
        ess: The smallest effective sample size of any variable, or None if it is not finite.
        divergences: The number of divergent transitions.
        problems: A description of each failed check. It is empty if the sampler converged.
    """

    r_hat: float | None
    ess: float | None
    divergences: int
    problems: tuple[str, ...]


def is_installed() -> bool:
    """Return whether the libraries for sampling are installed. An installation may leave them out to save space."""
    return all(importlib.util.find_spec(name) for name in LIBRARIES)


def sample_hierarchy(
    means: FloatArray, errors: FloatArray, sizes: FloatArray
) -> tuple[dict[str, FloatArray], SamplerDiagnostics]:
    """Fit a random-effects model to the mean differences of several groups, such as the models of a plan.

    Args:
        means: Each group's standardised mean difference.
        errors: The standard error of each mean.
        sizes: The number of differences behind each mean.

    Returns:
        The posterior draws and the diagnostics. The draws are `mean` and `spread` (the mean and standard deviation of
        the true effects), and `error` (each group's true standard error, with shape (draws, groups)).
    """
    count = len(means)
    # Each array size needs a separate compilation, so pad the data to a power of two.
    capacity = max(16, 1 << (count - 1).bit_length())

    def padded(values: FloatArray) -> FloatArray:
        return np.pad(values.astype(np.float64), (0, capacity - count), constant_values=1.0)

    is_real_group = (np.arange(capacity) < count).astype(np.float64)
    data = {"means": padded(means), "errors": padded(errors), "sizes": padded(sizes)}
    draws, diagnostics = _fit(capacity, data | {"used": is_real_group})
    draws["error"] = errors * np.exp(draws.pop("log_ratio")[:, :count])
    return draws, diagnostics


def diagnose_convergence(draws: dict[str, FloatArray], divergences: int) -> SamplerDiagnostics:
    """Check convergence against the thresholds of Vehtari et al. (2021).

    Each array in `draws` has shape (chains, draws, ...).
    """
    with _silence_libraries():
        import arviz

        # Diagnose each element of each variable separately, as an array of shape (chains, draws).
        variables = [values.reshape(*values.shape[:2], -1) for values in draws.values()]
        elements = [values[..., i] for values in variables for i in range(values.shape[-1])]
        r_hat = float(np.max([arviz.rhat(element) for element in elements]))
        ess = float(np.min([arviz.ess(element) for element in elements]))
    passed_by_problem = {
        f"the chains disagree (R-hat {r_hat:.3f})": r_hat <= MAX_R_HAT,
        f"the effective sample size is only {ess:.0f}": ess >= MIN_ESS,
        f"{divergences} of its steps diverged": divergences == 0,
    }
    return SamplerDiagnostics(
        r_hat=r_hat if np.isfinite(r_hat) else None,
        ess=ess if np.isfinite(ess) else None,
        divergences=divergences,
        problems=tuple(problem for problem, passed in passed_by_problem.items() if not passed),
    )


def _fit(capacity: int, data: dict[str, FloatArray]) -> tuple[dict[str, FloatArray], SamplerDiagnostics]:
    """Fit the model for `capacity` groups or load its cached fit, and return the draws with their diagnostics."""

    def sample() -> SampledFit:
        with _silence_libraries():
            draws, diagnostics = _sample(_get_compiled_model(capacity).with_data(**data))
        return draws, asdict(diagnostics)

    draws, metadata = load_or_sample_fit(_cache_key(capacity), list(data.values()), sample)
    metadata["problems"] = tuple(metadata["problems"])
    return draws, SamplerDiagnostics(**metadata)


@functools.cache
def _cache_key(capacity: int) -> str:
    """Return a string that changes whenever this file, the sampler settings or a library version changes."""
    settings = CHAINS, DRAWS, TUNE, MAX_R_HAT, MIN_ESS
    versions = [version(name) for name in (*COMPILER_LIBRARIES, "arviz")]
    return repr((capacity, settings, Path(__file__).read_bytes(), versions))


@functools.cache
def _get_compiled_model(capacity: int) -> Any:
    """Return the compiled model, from memory or from the disk cache if possible."""
    return load_or_compile_model(_cache_key(capacity), lambda: _compile_hierarchy(capacity))


def _sample(model: Any) -> tuple[dict[str, FloatArray], SamplerDiagnostics]:
    """Run the sampler, and return the concatenated chains with their diagnostics.

    If the first attempt does not converge, a second one uses smaller steps and more draws.
    """
    import nutpie

    for target_accept, length_factor in ((0.9, 1), (0.995, 3)):
        settings = {"draws": DRAWS * length_factor, "tune": TUNE * length_factor, "target_accept": target_accept}
        trace = nutpie.sample(model, chains=CHAINS, seed=1, progress_bar=False, return_raw_trace=True, **settings)
        # Building ArviZ's container from the raw trace would take as long as the sampling.
        chains, sampler_statistics = trace.get_arrow_trace()
        draws = {name: _read_draws(chains, name, DRAWS * length_factor) for name in _VARIABLES}
        diagnostics = diagnose_convergence(
            draws, int(_read_draws(sampler_statistics, "diverging", DRAWS * length_factor).sum())
        )
        if not diagnostics.problems:
            break
    return {name: values.reshape(-1, *values.shape[2:]) for name, values in draws.items()}, diagnostics


def _read_draws(chains: Sequence[Any], name: str, n_draws: int) -> FloatArray:
    """Return one column of each chain's Arrow table as an array (chains, draws, ...), without the tuning steps."""
    columns = [pl.Series(chain.column(name)).tail(n_draws) for chain in chains]
    return np.array([column.to_list() if column.dtype.is_nested() else column.to_numpy() for column in columns])


def _compile_hierarchy(capacity: int) -> Any:
    """Compile the random-effects model for up to `capacity` groups.

    `means`, `errors` and `sizes` are the arguments of `sample_hierarchy`. `used` is 1 for a group and 0 for padding.

    The groups' effects and their mean are integrated out analytically, which avoids a funnel-shaped posterior.
    """
    import nutpie
    import pymc as pm

    with pm.Model(check_bounds=False) as model:
        means, errors, sizes, used = (pm.Data(name, np.ones(capacity)) for name in ("means", "errors", "sizes", "used"))
        spread = pm.HalfNormal("spread", 2.5)
        # The log of the ratio between a group's true standard deviation over seeds and its sample estimate.
        log_ratio = pm.Normal("log_ratio", 0, 2, shape=capacity)
        log_likelihood_of_variances = -(sizes - 1) * (log_ratio + pm.math.exp(-2 * log_ratio) / 2)
        variance = spread**2 + errors**2 * pm.math.exp(2 * log_ratio)
        # The mean has a Normal(0, 10) prior. Its conditional posterior is normal, with this precision and centre.
        precision = (used / variance).sum() + 1 / 10**2
        centre = (used * means / variance).sum() / precision
        # Draw the mean from that conditional posterior, by scaling and shifting a standard normal variable "z".
        pm.Deterministic("mean", centre + pm.Normal("z", 0, 1) / pm.math.sqrt(precision))
        log_likelihood_of_means = -(pm.math.log(variance) + (means - centre) ** 2 / variance) / 2
        # The last term comes from integrating out "mean".
        pm.Potential(
            "likelihood",
            (used * (log_likelihood_of_variances + log_likelihood_of_means)).sum()
            - (pm.math.log(precision) + (centre / 10) ** 2) / 2,
        )
    return nutpie.compile_pymc_model(model)


@contextmanager
def _silence_libraries() -> Iterator[None]:
    """Hide log messages and warnings about BLAS, compilers and deprecations.

    Problems with a fit itself are reported in its diagnostics.
    """
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(level)
