"""Fit two PyMC models with the nutpie sampler: a robust Student-t model and a hierarchical normal model.

Each model is compiled on first use on a machine, which takes seconds. Later fits take a fraction of a second. Both
models expect standardised data, so that their priors are proper and do not depend on a measure's units. Differences
between versions of PyMC, nutpie and ArviZ are handled in this module only.
"""

import functools
import logging
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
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


def sample_student_t(values: FloatArray) -> tuple[FloatArray, SamplerDiagnostics]:
    """Fit a Student-t distribution to `values`, and return posterior draws of its location with diagnostics.

    `values` must be standardised to a median of 0 and a robust standard deviation of 1.
    """
    draws, diagnostics = _fit(
        _compile_student_t,
        compile_args=(),
        data={"values": values},
        names=("location", "scale"),
        returned_names=("location",),
    )
    return draws["location"], diagnostics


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

    used = (np.arange(capacity) < count).astype(np.float64)
    data = {"means": padded(means), "errors": padded(errors), "sizes": padded(sizes)}
    # `log_ratio` is the log of each group's true standard error divided by its estimate in `errors`.
    names = ("mean", "spread", "log_ratio")
    draws, diagnostics = _fit(_compile_hierarchy, (capacity,), data | {"used": used}, names, names)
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
    checks = {
        f"the chains disagree (R-hat {r_hat:.3f})": r_hat <= MAX_R_HAT,
        f"the effective sample size is only {ess:.0f}": ess >= MIN_ESS,
        f"{divergences} of its steps diverged": divergences == 0,
    }
    return SamplerDiagnostics(
        r_hat=r_hat if np.isfinite(r_hat) else None,
        ess=ess if np.isfinite(ess) else None,
        divergences=divergences,
        problems=tuple(problem for problem, passed in checks.items() if not passed),
    )


def _fit(
    compile_model: Callable[..., Any],
    compile_args: tuple[int, ...],
    data: dict[str, FloatArray],
    names: tuple[str, ...],
    returned_names: tuple[str, ...],
) -> tuple[dict[str, FloatArray], SamplerDiagnostics]:
    """Fit a model or load its cached fit. Return the draws of `returned_names`, and diagnostics over all `names`."""

    def sample() -> SampledFit:
        with _silence_libraries():
            draws, diagnostics = _sample(_compiled(compile_model, compile_args).with_data(**data), names)
        return {name: draws[name] for name in returned_names}, asdict(diagnostics)

    draws, metadata = load_or_sample_fit(_cache_key(compile_model, compile_args), list(data.values()), sample)
    metadata["problems"] = tuple(metadata["problems"])
    return draws, SamplerDiagnostics(**metadata)


@functools.cache
def _cache_key(compile_model: Callable[..., Any], compile_args: tuple[int, ...]) -> str:
    """Return a string that changes whenever this file, the sampler settings or a library version changes."""
    settings = CHAINS, DRAWS, TUNE, MAX_R_HAT, MIN_ESS
    return repr(
        (
            compile_model.__name__,
            compile_args,
            settings,
            Path(__file__).read_bytes(),
            [*map(version, (*COMPILER_LIBRARIES, "arviz"))],
        )
    )


@functools.cache
def _compiled(compile_model: Callable[..., Any], compile_args: tuple[int, ...]) -> Any:
    """Return the compiled model, from memory or from the disk cache if possible."""
    return load_or_compile_model(_cache_key(compile_model, compile_args), lambda: compile_model(*compile_args))


def _sample(model: Any, names: tuple[str, ...]) -> tuple[dict[str, FloatArray], SamplerDiagnostics]:
    """Run the sampler, and return the concatenated chains with their diagnostics.

    If the first attempt does not converge, a second one uses smaller steps and more draws.
    """
    import nutpie

    for target_accept, length_factor in ((0.9, 1), (0.995, 3)):
        settings = {"draws": DRAWS * length_factor, "tune": TUNE * length_factor, "target_accept": target_accept}
        trace = nutpie.sample(model, chains=CHAINS, seed=1, progress_bar=False, return_raw_trace=True, **settings)
        # Building ArviZ's container from the raw trace would take as long as the sampling.
        chains, statistics = trace.get_arrow_trace()
        draws = {name: _read_draws(chains, name, DRAWS * length_factor) for name in names}
        diagnostics = diagnose_convergence(
            draws, int(_read_draws(statistics, "diverging", DRAWS * length_factor).sum())
        )
        if not diagnostics.problems:
            break
    return {name: values.reshape(-1, *values.shape[2:]) for name, values in draws.items()}, diagnostics


def _read_draws(chains: Sequence[Any], name: str, draws: int) -> FloatArray:
    """Return one column of each chain's Arrow table as an array (chains, draws, ...), without the tuning steps."""
    columns = [pl.Series(chain.column(name)).tail(draws) for chain in chains]
    return np.array([column.to_list() if column.dtype.is_nested() else column.to_numpy() for column in columns])


def student_t_log_density(t: Any, df: Any, log: Callable[[Any], Any]) -> Any:
    """Return the log density of Student's t distribution, accurate to 1e-9 for df >= 1.

    PyMC's implementation cannot be cached as machine code, because its gradient calls SciPy's digamma function by
    memory address. This version needs only arithmetic and `log`. It computes log(Gamma(x + 1/2) / Gamma(x)) by
    Stirling's series at x + 6, and steps back to x with the recurrence of the gamma function.
    """
    x = df / 2
    y = x + 6
    ratio = log(y) / 2 - 1 / (8 * y) + 1 / (192 * y**3) - 1 / (640 * y**5) + 17 / (14336 * y**7)
    ratio -= log(math.prod(1 + 0.5 / (x + step) for step in range(6)))
    return ratio - log(math.pi * df) / 2 - (x + 0.5) * log(1 + t**2 / df)


def _compile_student_t() -> Any:
    import nutpie
    import pymc as pm

    with pm.Model(check_bounds=False) as model:
        values = pm.Data("values", np.zeros(3))
        scale = pm.LogNormal("scale", 0, 1.5)
        # Sampling the location in units of the scale avoids a funnel-shaped posterior when there are few values.
        z = pm.Flat("z")
        location = pm.Deterministic("location", z * scale)
        # The term log(scale) is the Jacobian of that change of variables.
        pm.Potential("location_prior", pm.logp(pm.Normal.dist(0, 100), location) + pm.math.log(scale))
        df = 1 + pm.Gamma("tails", 2, 0.1)  # The degrees of freedom.
        pm.Potential(
            "likelihood", student_t_log_density((values - location) / scale, df, pm.math.log) - pm.math.log(scale)
        )
    return nutpie.compile_pymc_model(model)


def _compile_hierarchy(capacity: int) -> Any:
    """Compile the random-effects model for up to `capacity` groups. `used` is 1 for a group and 0 for padding.

    The groups' effects and their mean are integrated out analytically, which avoids a funnel-shaped posterior.
    """
    import nutpie
    import pymc as pm

    with pm.Model(check_bounds=False) as model:
        means, errors, sizes, used = (pm.Data(name, np.ones(capacity)) for name in ("means", "errors", "sizes", "used"))
        spread = pm.HalfNormal("spread", 2.5)
        # The log of the ratio between a group's true standard deviation over seeds and its sample estimate.
        log_ratio = pm.Normal("log_ratio", 0, 2, shape=capacity)
        # The log likelihood of each group's sample variance.
        within = -(sizes - 1) * (log_ratio + pm.math.exp(-2 * log_ratio) / 2)
        variance = spread**2 + errors**2 * pm.math.exp(2 * log_ratio)
        # The mean has a Normal(0, 10) prior. Its conditional posterior is normal, with this precision and centre.
        precision = (used / variance).sum() + 1 / 10**2
        centre = (used * means / variance).sum() / precision
        pm.Deterministic("mean", centre + pm.Normal("z", 0, 1) / pm.math.sqrt(precision))
        # The log likelihood of each group's mean. The last term of "likelihood" comes from integrating out "mean".
        between = -(pm.math.log(variance) + (means - centre) ** 2 / variance) / 2
        pm.Potential(
            "likelihood", (used * (within + between)).sum() - (pm.math.log(precision) + (centre / 10) ** 2) / 2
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
