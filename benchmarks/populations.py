"""Populations of differences whose true mean is 0, made up and real, and the samples that studies draw from them."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hypotest.spec.blocks import DEFAULT_BLOCK_COUNT
from hypotest.stats import samples
from hypotest.stats.samples import RareExampleAllowance, SampleSummary

Floats = NDArray[np.float64]
Noise = Callable[[np.random.Generator, tuple[int, ...]], Floats]
Population = Callable[[np.random.Generator, int, Sequence[int]], Iterator[SampleSummary]]
"""From a stream, a number of studies and the seeds at each look, to the studies' sample at each look."""

TOLERANCE = 1e-9

NOISES: dict[str, Noise] = {  # each has mean 0, on the scale of an accuracy
    "normal": lambda random, shape: 0.01 * random.standard_normal(shape),
    "heavy-tailed": lambda random, shape: 0.01 * random.standard_t(3, shape),
    "discrete": lambda random, shape: (random.binomial(50, 0.98, shape) - random.binomial(50, 0.98, shape)) / 50,
    "skewed": lambda random, shape: 0.01 * (random.standard_exponential(shape) - 1),
}


def resampled(values: Floats) -> Noise:
    return lambda random, shape: random.choice(values - values.mean(), shape)


def seeds(noise: Noise) -> Population:
    def draw(random: np.random.Generator, studies: int, looks: Sequence[int]) -> Iterator[SampleSummary]:
        values = noise(random, (studies, looks[-1]))
        return (samples.summarize_paired(values[:, :n], TOLERANCE) for n in looks)

    return draw


def unpaired(noise: Noise) -> Population:
    """So many runs of that noise, against twice as many that are normal with a third of its spread."""

    def draw(random: np.random.Generator, studies: int, looks: Sequence[int]) -> Iterator[SampleSummary]:
        (n,) = looks
        groups = noise(random, (studies, n)), NOISES["normal"](random, (studies, 2 * n)) / 3
        yield samples.summarize_independent([samples.summarize_paired(values, TOLERANCE) for values in groups])

    return draw


def folds(noise: Noise) -> Population:
    """One cross-validation, whose folds have the correlation 1 / K that the corrected t test assumes."""

    def draw(random: np.random.Generator, studies: int, looks: Sequence[int]) -> Iterator[SampleSummary]:
        (k,) = looks
        yield samples.summarize_paired(
            noise(random, (studies, k)) + noise(random, (studies, 1)) / np.sqrt(k - 1), TOLERANCE, k
        )

    return draw


def in_blocks(matrix: Floats, rare: RareExampleAllowance | None, sampled: bool = True) -> SampleSummary:
    """The sample of block means (studies, seeds, blocks)."""
    sample = samples.summarize_paired(matrix.mean(axis=2), TOLERANCE)
    if sampled:
        sample = samples.add_example_variance(sample, [matrix - matrix.mean(axis=2, keepdims=True)], matrix.shape[2])
    return dataclasses.replace(sample, rare_allowance=rare if sampled else None)


def examples(table: Floats, count: int, sampled: bool = True, most_blocks: int = DEFAULT_BLOCK_COUNT) -> Population:
    """Seeds and examples drawn from a table (seeds, examples) of differences. Up to 100 examples are tasks."""
    by_example, blocks = np.ascontiguousarray((table - table.mean()).T, np.float32), min(count, most_blocks)
    rare = RareExampleAllowance(1, count) if count > DEFAULT_BLOCK_COUNT else None

    def draw(random: np.random.Generator, studies: int, looks: Sequence[int]) -> Iterator[SampleSummary]:
        matrix = np.empty((studies, looks[-1], blocks))
        for study in matrix:
            means = by_example[random.integers(len(by_example), size=(count // blocks, blocks))].mean(axis=0)
            study[:] = means.T[random.integers(len(table), size=looks[-1])]
        return (in_blocks(matrix[:, :n], rare, sampled) for n in looks)

    return draw


def tasks(noise: Noise, count: int) -> Population:
    """Tasks whose effects have that noise. A seed adds normal noise of a third of its spread to each."""

    def draw(random: np.random.Generator, studies: int, looks: Sequence[int]) -> Iterator[SampleSummary]:
        matrix = noise(random, (studies, 1, count)) + NOISES["normal"](random, (studies, looks[-1], count)) / 3
        return (in_blocks(matrix[:, :n], None) for n in looks)

    return draw


def near_the_ceiling(accuracy: float, count: int, blocks: int = DEFAULT_BLOCK_COUNT) -> Population:
    """One checkpoint's accuracy on so many examples, less its true one."""

    def draw(random: np.random.Generator, studies: int, looks: Sequence[int]) -> Iterator[SampleSummary]:
        right = random.binomial(count // blocks, accuracy, (studies, 1, blocks))
        yield in_blocks(right / (count // blocks) - accuracy, RareExampleAllowance(1, count))

    return draw


def berts(folder: Path) -> Floats:
    """The 38 accuracies of each of 100 BERTs that differ in their seed (McCoy, Min and Linzen, 2020)."""
    table = pl.read_csv(folder / "seeds/berts-of-a-feather.csv", infer_schema_length=None)
    return table.filter(pl.nth(0).str.contains(r"^Run \d+$")).drop(table.columns[0]).cast(pl.Float64).to_numpy()


def small_networks(folder: Path) -> dict[str, Floats]:
    """Differences (40 seeds, 30,000 images) between whether small networks get unseen CIFAR-10 images right."""
    with np.load(folder / "seeds/correct-by-seed-and-image.npz") as file:
        own, other, dull = (file[name].astype(np.float64) for name in ("batchnorm", "layernorm", "batchnorm_dull"))
    return {"two models": own - other, "two conditions": own - dull, "a model and a constant": own}
