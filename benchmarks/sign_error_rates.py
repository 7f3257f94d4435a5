"""The section of `error_rates.py` for `test: sign`, which claims that one side wins in most seeds.

The median difference lies on the boundary here, and not the mean.
"""

import math
from pathlib import Path

import numpy as np
import real_runs
from populations import NOISE_SCALE, NOISES, Floats, Noise, paired_seeds, resampled, seeds_and_examples
from scipy import stats
from simulation import HOLM_FAMILY, SINGLE_TEST, Simulation, print_header

SEED_COUNTS = (5, 8, 10, 30)
COLLAPSE_RATE = 0.1
COLLAPSE_LOSS = 30 * NOISE_SCALE


def _collapsing(usual_gain: float) -> Noise:
    """Return normal differences around `usual_gain`, from which a collapsed run loses thirty standard deviations."""

    def draw(random: np.random.Generator, shape: tuple[int, ...]) -> Floats:
        has_collapsed = random.random(shape) < COLLAPSE_RATE
        return usual_gain + NOISES["Normal"](random, shape) - COLLAPSE_LOSS * has_collapsed

    return draw


def _wins_or_ties(random: np.random.Generator, shape: tuple[int, ...]) -> Floats:
    """Return a win in half of the seeds and a tie in the others. A test that dropped ties would see only wins."""
    return NOISE_SCALE * random.integers(2, size=shape)


def print_sign_test(run: Simulation, data: Path | None) -> None:
    """The sign test, with ties, collapsing runs, looks and sampled examples."""
    gain_for_zero_median = NOISE_SCALE * stats.norm.ppf(0.5 / (1 - COLLAPSE_RATE))
    noises: dict[str, Noise] = {
        "Normal": NOISES["Normal"],
        "Skewed": lambda random, shape: NOISE_SCALE * (random.standard_exponential(shape) - math.log(2)),
        "Discrete": NOISES["Discrete"],
        "Half wins, half ties": _wins_or_ties,
        "Collapsing": _collapsing(gain_for_zero_median),
    }
    if data:
        noises["Real"] = resampled(real_runs.bert_differences(data)[-1], np.median)
    designs = {name: paired_seeds(noise) for name, noise in noises.items()}
    if data:
        for name, differences in real_runs.cifar_differences(data).items():
            designs[f"{name}, 1,000 images"] = seeds_and_examples(differences, 1000, centre=np.median)
    rows = [(name, population, "sign") for name, population in designs.items()]
    mean_on_boundary = paired_seeds(_collapsing(COLLAPSE_RATE * COLLAPSE_LOSS))
    rows.append(("Collapsing, with the default test of the mean", mean_on_boundary, "t"))

    print_header(
        "Differences", *(f"{n} seeds" for n in SEED_COUNTS), "Holm family, 10 seeds", "Looks at 5, 10 and 20 seeds"
    )
    for name, population, test in rows:
        cells = [run.rates(SINGLE_TEST, population, n, test=test) for n in SEED_COUNTS]
        cells.append(run.rates(HOLM_FAMILY, population, 10, test=test))
        cells.append(run.rates(SINGLE_TEST, population, 20, test=test, looks=(5, 10)))
        run.row([name], cells)
