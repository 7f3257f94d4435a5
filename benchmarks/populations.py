"""Draw the samples of simulated studies, for `error_rates.py`.

A *noise* draws single differences. A *population* draws whole studies, and summarises them as hypotest summarises real
results. Unless a function says otherwise, the true mean difference is 0.
"""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from hypotest.analysis.blocks import CellBlocks
from hypotest.spec.blocks import DEFAULT_BLOCK_COUNT
from hypotest.stats import samples
from hypotest.stats.samples import RareExampleAllowance, SampleSummary

Floats = NDArray[np.float64]
Noise = Callable[[np.random.Generator, tuple[int, ...]], Floats]
"""Takes a random generator and a shape, and returns independent differences of that shape."""
Population = Callable[[np.random.Generator, int, Sequence[int]], Iterator[SampleSummary]]
"""Takes a random generator, the number of studies and the size of each look. Yields each look's sample."""

TOLERANCE = 1e-9
"""Differences that are this close count as equal."""
NOISE_SCALE = 0.01
"""The standard deviation of the normal and the skewed noise, which is typical of an accuracy."""

NOISES: dict[str, Noise] = {
    "Normal": lambda random, shape: NOISE_SCALE * random.standard_normal(shape),
    "Heavy-tailed": lambda random, shape: NOISE_SCALE * random.standard_t(3, shape),
    "Discrete": lambda random, shape: (random.binomial(50, 0.98, shape) - random.binomial(50, 0.98, shape)) / 50,
    "Skewed": lambda random, shape: NOISE_SCALE * (random.standard_exponential(shape) - 1),
}


def resampled(values: Floats, centre: Callable[[Floats], float] = np.mean) -> Noise:
    """Return noise that is drawn with replacement from `values`, after subtracting their mean or another centre."""
    centred = values - centre(values)
    return lambda random, shape: random.choice(centred, shape)


def already_drawn(sample: SampleSummary) -> Population:
    """Return a population that always gives this sample, for studies without looks that are slow to draw."""
    return lambda random, studies, looks: iter([sample])


def paired_seeds(noise: Noise) -> Population:
    """Return studies with one difference for each seed."""

    def draw(random: np.random.Generator, studies: int, looks: Sequence[int]) -> Iterator[SampleSummary]:
        differences = noise(random, (studies, looks[-1]))
        return (samples.summarize_paired(differences[:, :n], TOLERANCE) for n in looks)

    return draw


def unpaired_runs(noise: Noise, other_noise: Noise, other_runs: int, spread_ratio: float) -> Population:
    """Return studies that compare the runs of one group with `other_runs` independent runs of another.

    The first group's noise is multiplied by `spread_ratio`.
    """

    def draw(random: np.random.Generator, studies: int, looks: Sequence[int]) -> Iterator[SampleSummary]:
        (n,) = looks
        groups = spread_ratio * noise(random, (studies, n)), -other_noise(random, (studies, other_runs))
        yield samples.summarize_independent([samples.summarize_paired(runs, TOLERANCE) for runs in groups])

    return draw


def cross_validation(noise: Noise) -> Population:
    """Return cross-validations whose K folds have the correlation 1 / K that the corrected t test assumes."""

    def draw(random: np.random.Generator, studies: int, looks: Sequence[int]) -> Iterator[SampleSummary]:
        (n_folds,) = looks
        noise_of_each_fold = noise(random, (studies, n_folds))
        shared_noise = noise(random, (studies, 1)) / np.sqrt(n_folds - 1)
        yield samples.summarize_paired(noise_of_each_fold + shared_noise, TOLERANCE, n_folds)

    return draw


def summarize_blocks(block_means: Floats, rare_allowance: RareExampleAllowance | None) -> SampleSummary:
    """Summarise differences of shape (studies, seeds, blocks of examples), with the examples counted as a sample."""
    seed_means = block_means.mean(axis=2)
    sample = samples.summarize_paired(seed_means, TOLERANCE)
    sample = samples.add_example_variance(sample, [block_means - seed_means[..., None]], block_means.shape[2])
    return dataclasses.replace(sample, rare_allowance=rare_allowance)


def seeds_and_examples(
    differences: Floats,
    n_examples: int,
    examples_are_fixed: bool = False,
    max_blocks: int = DEFAULT_BLOCK_COUNT,
    centre: Callable[[Floats], float] = np.mean,
) -> Population:
    """Return studies that draw both their seeds and their examples from real results.

    Args:
        differences: The real differences, with shape (seeds, examples).
        n_examples: The number of examples in a study. More than 100 get the allowance for rare examples, as scores of
            0 or 1 do. Fewer stand for clusters of examples, such as the subjects of an exam.
        examples_are_fixed: Whether the analysis ignores the choice of examples, as under `examples: fixed`.
        max_blocks: The largest number of blocks into which the examples are divided.
        centre: The statistic of the seeds' mean differences that is made 0.
    """
    centred = differences - centre(differences.mean(axis=1))
    by_example = np.ascontiguousarray(centred.T, np.float32)
    n_blocks = min(n_examples, max_blocks)
    rare_allowance = RareExampleAllowance(1, n_examples) if n_examples > DEFAULT_BLOCK_COUNT else None

    def draw(random: np.random.Generator, studies: int, looks: Sequence[int]) -> Iterator[SampleSummary]:
        block_means = np.empty((studies, looks[-1], n_blocks))
        for study in block_means:
            examples = random.integers(len(by_example), size=(n_examples // n_blocks, n_blocks))
            seeds = random.integers(len(differences), size=looks[-1])
            study[:] = by_example[examples].mean(axis=0).T[seeds]
        if examples_are_fixed:
            return (samples.summarize_paired(block_means[:, :n].mean(axis=2), TOLERANCE) for n in looks)
        return (summarize_blocks(block_means[:, :n], rare_allowance) for n in looks)

    return draw


def examples_at_looks(differences: Floats, allowance: Literal["always", "interim", "never"] = "always") -> Population:
    """Return studies of one network whose looks count examples, which are drawn from its `differences`.

    `allowance` says which looks get the allowance for rare examples, for scores whose range has a width of 1.
    """
    centred = differences - differences.mean()

    def draw(random: np.random.Generator, studies: int, looks: Sequence[int]) -> Iterator[SampleSummary]:
        sums, sizes = np.zeros((2, studies, DEFAULT_BLOCK_COUNT))
        for start, stop in itertools.pairwise((0, *looks)):
            blocks = np.arange(start, stop) % DEFAULT_BLOCK_COUNT  # As in a run, the examples are dealt out in turn.
            sizes += np.bincount(blocks, minlength=DEFAULT_BLOCK_COUNT)
            for study in sums:
                study += np.bincount(blocks, random.choice(centred, len(blocks)), minlength=DEFAULT_BLOCK_COUNT)
            residuals = CellBlocks(sums, sizes).influences() * np.sqrt(DEFAULT_BLOCK_COUNT * (DEFAULT_BLOCK_COUNT - 1))
            pseudo_values = sums.sum(axis=1, keepdims=True) / stop + residuals
            has_allowance = allowance == "always" or (allowance == "interim" and stop < looks[-1])
            yield summarize_blocks(pseudo_values[:, None], RareExampleAllowance(1, stop) if has_allowance else None)

    return draw


def few_clusters(noise: Noise, n_clusters: int) -> Population:
    """Return studies on a few clusters of examples, whose effects have that noise.

    Each seed adds normal noise with a third of the standard deviation to each cluster.
    """

    def draw(random: np.random.Generator, studies: int, looks: Sequence[int]) -> Iterator[SampleSummary]:
        effects = noise(random, (studies, 1, n_clusters))
        differences = effects + NOISES["Normal"](random, (studies, looks[-1], n_clusters)) / 3
        return (summarize_blocks(differences[:, :n], None) for n in looks)

    return draw


def one_checkpoint(accuracy: float, n_examples: int, n_blocks: int = DEFAULT_BLOCK_COUNT) -> Population:
    """Return studies that compare one checkpoint's measured accuracy with its true `accuracy`."""
    block_size = n_examples // n_blocks

    def draw(random: np.random.Generator, studies: int, looks: Sequence[int]) -> Iterator[SampleSummary]:
        n_correct = random.binomial(block_size, accuracy, (studies, 1, n_blocks))
        yield summarize_blocks(n_correct / block_size - accuracy, RareExampleAllowance(1, n_examples))

    return draw
