"""Measure how often `hypotest reproduce` calls a simulated study `different`, for honest and for forged reports.

Each study compares two models, so it has two cells and one comparison. The differences between the models have a
standard deviation (SD) of 1 between seeds. The correlation says how closely a rerun follows the author's run of the
same seed: 1 is fully repeatable, and 0 is as different as another seed.
"""

import argparse
from collections.abc import Callable
from functools import partial

import numpy as np

from hypotest.stats.agreement import (
    RepeatedBlocks,
    RepeatedQuantity,
    RepeatedValues,
    estimate_resolution,
    find_disagreements,
)

N_SEEDS = 10
RERUN_SEEDS = (1, 2, 3, 5, 10)
N_BLOCKS, BLOCK_SIZE = 100, 6

Study = tuple[np.ndarray, np.ndarray]
"""The reported and the rerun values, each with the shape (models, seeds) or (models, seeds, blocks)."""
Simulation = Callable[[np.random.Generator], Study]

NOISES = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "skewed": lambda rng, shape: rng.exponential(size=shape) - 1,
    "heavy": lambda rng, shape: rng.standard_t(3, size=shape) / np.sqrt(3),
    "collapse": lambda rng, shape: rng.normal(size=shape) - 30 * (rng.random(shape) < 0.1),
}


def honest(rng, correlation=0.0, noise="normal", n_models=2, n_seeds=N_SEEDS, step=None, share_equal=0.0):
    """Simulate an honest study. Values are rounded to `step`, and a share of the seeds may repeat exactly."""
    shared, first, second = NOISES[noise](rng, (3, n_models, n_seeds))
    reported, rerun = (
        (np.sqrt(correlation) * shared + np.sqrt(1 - correlation) * separate) / np.sqrt(2) + 200
        for separate in (first, second)
    )
    rerun = np.where(rng.random(n_seeds) < share_equal, reported, rerun)
    return (np.round(reported / step) * step, np.round(rerun / step) * step) if step else (reported, rerun)


def inflated(rng, by, n_altered=N_SEEDS, **options):
    """Simulate a report in which the first model's value was raised for some of the seeds."""
    reported, rerun = honest(rng, **options)
    reported[0, rng.permutation(N_SEEDS)[:n_altered]] += by
    return reported, rerun


def narrowed(rng, factor, **options):
    """Simulate a report whose values were moved towards their mean, which shrinks the standard error."""
    reported, rerun = honest(rng, **options)
    mean = reported.mean(axis=1, keepdims=True)
    return mean + factor * (reported - mean), rerun


def with_blocks(rng, n_seeds=N_SEEDS, is_repeatable=False, smoothing=1.0, gain=0.0):
    """Simulate accuracies on blocks of examples, whose difficulty differs between blocks and between the models."""
    chances = rng.beta(4, 1, size=(2, 1, N_BLOCKS))
    reported, rerun = rng.binomial(BLOCK_SIZE, chances, size=(2, 2, n_seeds, N_BLOCKS)) / BLOCK_SIZE
    rerun = reported.copy() if is_repeatable else rerun
    mean = reported.mean(axis=-1, keepdims=True)
    reported = reported if smoothing == 1 else mean + smoothing * (reported - mean)
    reported[0] += gain
    return reported, rerun


def is_different(study: Study, n_rerun: int) -> bool:
    """Test each model's cell, and the comparison of each model with the next."""
    reported, rerun = study[0], study[1][:, :n_rerun]
    has_blocks = reported.ndim == 3
    trials = [side.mean(axis=-1) if has_blocks else side for side in (reported, rerun)]
    resolution = estimate_resolution(trials[0].ravel(), trials[1].ravel())
    cells = np.eye(len(reported))
    quantities = []
    for weights in (*cells, *(cells[::2] - cells[1::2])):
        blocks = None
        if has_blocks:
            first, second = (np.tensordot(weights, side, 1) for side in (reported, rerun))
            blocks = RepeatedBlocks(
                *((side - side.mean(axis=1, keepdims=True)) / N_BLOCKS for side in (first, second)),
                mean_shift=first[:n_rerun].mean() - second.mean(),
                has_equal_trials=np.allclose(trials[0][weights != 0, :n_rerun], trials[1][weights != 0], rtol=1e-12),
            )
        values = RepeatedValues(weights @ trials[0], weights @ trials[1], resolution, blocks)
        quantities.append(RepeatedQuantity((values,), decides_verdict=weights.sum() == 0))
    return bool(find_disagreements(quantities))


HONEST: dict[str, Simulation] = {
    "Normal noise, correlation 0": honest,
    "Normal noise, correlation 0.9": partial(honest, correlation=0.9),
    "Skewed noise, correlation 0": partial(honest, noise="skewed"),
    "Heavy tails, correlation 0": partial(honest, noise="heavy"),
    "One run in ten collapses, correlation 0": partial(honest, noise="collapse"),
    "Accuracies in steps of half an SD": partial(honest, step=0.5),
    "The same, and 70% of the seeds repeat exactly": partial(honest, step=0.5, share_equal=0.7),
    "Five seeds": partial(honest, n_seeds=5),
    "Ten comparisons": partial(honest, n_models=20),
    "Ten comparisons, heavy tails": partial(honest, n_models=20, noise="heavy"),
    "Ten comparisons, one run in ten collapses": partial(honest, n_models=20, noise="collapse"),
    "Accuracies with block sums": with_blocks,
    "A single network whose answers are sampled": partial(with_blocks, n_seeds=1),
}
FORGED: dict[str, Simulation] = {
    "Gain raised by 3 SD, correlation 0": partial(inflated, by=3),
    "Gain raised by 3 SD, correlation 0.9": partial(inflated, by=3, correlation=0.9),
    "Gain raised by 1 SD, correlation 0": partial(inflated, by=1),
    "Gain raised by 1 SD, correlation 0.9": partial(inflated, by=1, correlation=0.9),
    "Gain raised by 1 SD, repeatable": partial(inflated, by=1, correlation=1),
    "Two trials raised by 1 SD, repeatable loss": partial(inflated, by=1, n_altered=2, correlation=1),
    "Two trials raised by 1 SD, repeatable accuracy": partial(inflated, by=1, n_altered=2, correlation=1, step=0.1),
    "Two trials raised by 5 SD, repeatable accuracy": partial(inflated, by=5, n_altered=2, correlation=1, step=0.1),
    "Two trials raised by 5 SD, correlation 0": partial(inflated, by=5, n_altered=2),
    "Spread between seeds cut to a third, repeatable": partial(narrowed, factor=1 / 3, correlation=1),
    "Spread between blocks halved, repeatable": partial(with_blocks, is_repeatable=True, smoothing=0.5),
    "Spread between blocks halved, not repeatable": partial(with_blocks, smoothing=0.5),
    "A single network raised by 3 points, repeatable": partial(with_blocks, n_seeds=1, is_repeatable=True, gain=0.03),
}


def measure_rate(simulate: Simulation, n_rerun: int, n_studies: int) -> float | None:
    """Return the share of studies that are called different, or None if they have fewer seeds than `n_rerun`."""
    rng = np.random.default_rng(0)
    if simulate(rng)[0].shape[1] < n_rerun:
        return None
    return sum(is_different(simulate(rng), n_rerun) for _ in range(n_studies)) / n_studies


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=2000, help="The number of simulated studies for each rate.")
    n_studies = parser.parse_args().studies
    for heading, simulations in (("Honest study", HONEST), ("Forged report", FORGED)):
        print(f"\n| {heading} | {' | '.join(f'K = {n}' for n in RERUN_SEEDS)} |\n|---|{'---|' * len(RERUN_SEEDS)}")
        for name, simulate in simulations.items():
            rates = (measure_rate(simulate, n_rerun, n_studies) for n_rerun in RERUN_SEEDS)
            print(f"| {name} | {' | '.join('' if rate is None else f'{rate:.1%}' for rate in rates)} |", flush=True)


if __name__ == "__main__":
    main()
