"""The two PyMC models, sampled by nutpie and diagnosed by ArviZ. Only this module knows their versions' differences.

Each model is compiled at its first use on a machine, which takes seconds, and refitted in a fraction of one.
Both take standardised data, so that their priors are proper and free of units.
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

from hypotest.stats.compiled import LIBRARIES, kept_model
from hypotest.stats.differences import Floats
from hypotest.stats.fits import Fit, kept_fit

CHAINS, DRAWS, TUNE = 4, 1000, 400
MOST_R_HAT, LEAST_ESS = 1.01, 400


@dataclass(frozen=True, kw_only=True)
class Diagnostics:
    r_hat: float | None
    ess: float | None
    divergences: int
    problems: tuple[str, ...]
    """There are no problems if the sampler converged."""


def sample_student_t(values: Floats) -> tuple[Floats, Diagnostics]:
    """Draws of the location of `values`, which have median 0 and a robust spread of 1."""
    draws, diagnostics = _fit(_student_t, (), {"values": values}, ("location", "scale"), ("location",))
    return draws["location"], diagnostics


def sample_hierarchy(means: Floats, errors: Floats, sizes: Floats) -> tuple[dict[str, Floats], Diagnostics]:
    """Draws of `mean`, `spread` and `error` (draws, models), from each model's mean, standard error and size."""
    count = len(means)
    capacity = max(16, 1 << (count - 1).bit_length())  # each capacity costs a compilation

    def padded(values: Floats) -> Floats:
        return np.pad(values.astype(np.float64), (0, capacity - count), constant_values=1.0)

    used = (np.arange(capacity) < count).astype(np.float64)
    data, names = (
        {"means": padded(means), "errors": padded(errors), "sizes": padded(sizes)},
        ("mean", "spread", "log_ratio"),
    )
    draws, diagnostics = _fit(_hierarchy, (capacity,), data | {"used": used}, names, names)
    draws["error"] = errors * np.exp(draws.pop("log_ratio")[:, :count])
    return draws, diagnostics


def diagnose(draws: dict[str, Floats], divergences: int) -> Diagnostics:
    """Convergence by the thresholds of Vehtari et al. (2021). Each entry of `draws` is (chains, draws, ...)."""
    with _quiet():
        import arviz

        series = [values.reshape(*values.shape[:2], -1) for values in draws.values()]
        chains = [values[..., i] for values in series for i in range(values.shape[-1])]
        r_hat = float(np.max([arviz.rhat(chain) for chain in chains]))
        ess = float(np.min([arviz.ess(chain) for chain in chains]))
    checks = {
        f"the chains disagree (R-hat {r_hat:.3f})": r_hat <= MOST_R_HAT,
        f"the effective sample size is only {ess:.0f}": ess >= LEAST_ESS,
        f"{divergences} of its steps diverged": divergences == 0,
    }
    return Diagnostics(
        r_hat=r_hat if np.isfinite(r_hat) else None,
        ess=ess if np.isfinite(ess) else None,
        divergences=divergences,
        problems=tuple(problem for problem, passed in checks.items() if not passed),
    )


def _fit(
    model: Callable[..., Any],
    sizes: tuple[int, ...],
    data: dict[str, Floats],
    names: tuple[str, ...],
    kept: tuple[str, ...],
) -> tuple[dict[str, Floats], Diagnostics]:
    """The draws of `kept`, and the diagnostics of all `names`."""

    def sample() -> Fit:
        with _quiet():
            draws, diagnostics = _sample(_compiled(model, sizes).with_data(**data), names)
        return {name: draws[name] for name in kept}, asdict(diagnostics)

    draws, about = kept_fit(_source(model, sizes), list(data.values()), sample)
    about["problems"] = tuple(about["problems"])
    return draws, Diagnostics(**about)


@functools.cache
def _source(model: Callable[..., Any], sizes: tuple[int, ...]) -> str:
    settings = CHAINS, DRAWS, TUNE, MOST_R_HAT, LEAST_ESS
    return repr((model.__name__, sizes, settings, Path(__file__).read_bytes(), [*map(version, (*LIBRARIES, "arviz"))]))


@functools.cache
def _compiled(model: Callable[..., Any], sizes: tuple[int, ...]) -> Any:
    return kept_model(_source(model, sizes), lambda: model(*sizes))


def _sample(model: Any, names: tuple[str, ...]) -> tuple[dict[str, Floats], Diagnostics]:
    """Sample; if that did not converge, once more with smaller steps and more draws. Chains come back joined."""
    import nutpie

    for accept, length in ((0.9, 1), (0.995, 3)):
        settings = {"draws": DRAWS * length, "tune": TUNE * length, "target_accept": accept}
        trace = nutpie.sample(model, chains=CHAINS, seed=1, progress_bar=False, return_raw_trace=True, **settings)
        # Building ArviZ's container from the raw trace would take as long as the sampling.
        chains, statistics = trace.get_arrow_trace()
        draws = {name: _kept(chains, name, DRAWS * length) for name in names}
        diagnostics = diagnose(draws, int(_kept(statistics, "diverging", DRAWS * length).sum()))
        if not diagnostics.problems:
            break
    return {name: values.reshape(-1, *values.shape[2:]) for name, values in draws.items()}, diagnostics


def _kept(chains: Sequence[Any], name: str, draws: int) -> Floats:
    """One column of each chain's Arrow table, as (chains, draws, ...), without the tuning steps at its start."""
    columns = [pl.Series(chain.column(name)).tail(draws) for chain in chains]
    return np.array([column.to_list() if column.dtype.is_nested() else column.to_numpy() for column in columns])


def student_t_density(t: Any, df: Any, log: Callable[[Any], Any]) -> Any:
    """The logarithm of Student's density, to 1e-9 for df of 1 or more.

    The gradient of PyMC's own calls SciPy's digamma by its address, so its machine code could not be kept. Here
    the ratio of gamma functions is carried up six steps by their recurrence, and taken from Stirling's series.
    """
    x = df / 2
    y = x + 6
    ratio = log(y) / 2 - 1 / (8 * y) + 1 / (192 * y**3) - 1 / (640 * y**5) + 17 / (14336 * y**7)
    ratio -= log(math.prod(1 + 0.5 / (x + step) for step in range(6)))
    return ratio - log(math.pi * df) / 2 - (x + 0.5) * log(1 + t**2 / df)


def _student_t() -> Any:
    import nutpie
    import pymc as pm

    with pm.Model(check_bounds=False) as model:
        values = pm.Data("values", np.zeros(3))
        scale = pm.LogNormal("scale", 0, 1.5)
        # The location is sampled in units of the scale, which removes the funnel that few differences would give.
        z = pm.Flat("z")
        location = pm.Deterministic("location", z * scale)
        pm.Potential("location_prior", pm.logp(pm.Normal.dist(0, 100), location) + pm.math.log(scale))
        tails = 1 + pm.Gamma("tails", 2, 0.1)
        pm.Potential(
            "likelihood", student_t_density((values - location) / scale, tails, pm.math.log) - pm.math.log(scale)
        )
    return nutpie.compile_pymc_model(model)


def _hierarchy(capacity: int) -> Any:
    """The effects and their mean are integrated out, which leaves no funnel. Slots beyond the models are not `used`."""
    import nutpie
    import pymc as pm

    with pm.Model(check_bounds=False) as model:
        means, errors, sizes, used = (pm.Data(name, np.ones(capacity)) for name in ("means", "errors", "sizes", "used"))
        spread = pm.HalfNormal("spread", 2.5)
        log_ratio = pm.Normal("log_ratio", 0, 2, shape=capacity)  # of a model's true spread over seeds to its sample's
        within = -(sizes - 1) * (log_ratio + pm.math.exp(-2 * log_ratio) / 2)
        variance = spread**2 + errors**2 * pm.math.exp(2 * log_ratio)
        # The mean has the prior Normal(0, 10). Given the rest it is normal, with this precision and centre.
        precision = (used / variance).sum() + 1 / 10**2
        centre = (used * means / variance).sum() / precision
        pm.Deterministic("mean", centre + pm.Normal("z", 0, 1) / pm.math.sqrt(precision))
        between = -(pm.math.log(variance) + (means - centre) ** 2 / variance) / 2
        pm.Potential(
            "likelihood", (used * (within + between)).sum() - (pm.math.log(precision) + (centre / 10) ** 2) / 2
        )
    return nutpie.compile_pymc_model(model)


@contextmanager
def _quiet() -> Iterator[None]:
    """Hide notices about BLAS, compilers and coming releases. What concerns a fit comes back in its diagnostics."""
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(level)
