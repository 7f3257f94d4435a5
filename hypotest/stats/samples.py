"""A comparison's estimate and the parts of its uncertainty, from paired seeds, sets of runs, folds and examples.

Leading axes count studies. A verdict has one study, whose summaries have the shape (); leaving seeds out, power and
the error-rate benchmark have many.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hypotest.spec.blocks import BLOCKS
from hypotest.stats.differences import LARGEST_T, Floats, side_of


class Part(NamedTuple):
    """One source of an estimate's uncertainty, such as the seeds or the examples."""

    errors: Floats
    """The standard errors, which are 0 where all differences are equal."""
    df: Floats | float
    units: int
    """The number of independent observations, which sets the allowance for skew."""
    size: float
    """The squared ratio of one observation's spread to the standard error, which the Bayesian prior is scaled by."""
    skewness: Floats


class RareExamples(NamedTuple):
    """Scores of 0 or 1 on so many examples. A kind that none of them shows may change a difference by `step`."""

    step: float
    examples: int


@dataclass(frozen=True, eq=False)
class Sample:
    n: int
    """The number of differences: of seeds, or for one network of its blocks or examples."""
    means: Floats
    parts: tuple[Part, ...]
    """The first is that of those differences."""
    values: Floats | None = None
    """What an exact test flips: (..., units). A simulation leaves them out where its test can do without."""
    tolerance: float = 0.0
    rare: RareExamples | None = None
    is_simulated: bool = False
    """Whether only the verdicts are wanted."""
    is_untied: bool = False
    """Whether the values are continuous draws, so that none tie."""

    @cached_property
    def errors(self) -> Floats:
        return np.asarray(functools.reduce(np.hypot, (part.errors for part in self.parts)))

    @cached_property
    def df(self) -> Floats:
        return self._pooled([part.df for part in self.parts])

    @cached_property
    def size(self) -> Floats:
        return self._pooled([part.size for part in self.parts])

    @property
    def leading(self) -> "Sample":
        """The sample with its first part alone, as the test that papers print takes it."""
        return dataclasses.replace(self, parts=self.parts[:1], rare=None)

    def t(self, boundary: float) -> Floats:
        """The t statistic of each mean's distance from `boundary`, and 0 without a spread."""
        with np.errstate(over="ignore"):
            t = (self.means - boundary) / np.where(self.errors > 0, self.errors, np.inf)
        return np.clip(t, -LARGEST_T, LARGEST_T)

    def side_of(self, boundary: float) -> Floats:
        return side_of(self.means, boundary, self.tolerance)

    def _pooled(self, values: Sequence[Floats | float]) -> Floats:
        """The harmonic mean of the parts' values, weighted by their shares of the variance."""
        if len(values) == 1:
            return np.zeros_like(self.errors) + values[0]
        inverse = sum(_ratio(p.errors, self.errors) ** 2 / value for p, value in zip(self.parts, values, strict=True))
        return np.where(self.errors > 0, _ratio(np.array(1.0), np.asarray(inverse)), values[0])


def paired(differences: Floats, tolerance: float = 0.0, folds: int | None = None) -> Sample:
    """The sample of `differences` (..., n). Those of `folds` have Nadeau and Bengio's (2003) variance."""
    n = differences.shape[-1]
    means, spreads, skewness = _moments(differences, tolerance)
    return Sample(n, means, (part_of(n, spreads, skewness, folds),), differences, tolerance)


def part_of(n: int, spreads: Floats, skewness: Floats, folds: int | None = None) -> Part:
    """The part of n differences with this standard deviation and skewness."""
    size = 1 / (1 / n + 1 / (folds - 1)) if folds else n
    return Part(spreads / math.sqrt(size), max(1, n - 1), folds or max(2, n), size, skewness)


def in_blocks(sample: Sample) -> Sample:
    """A sample of single examples, with the allowance for skew that their blocks would get."""
    (part,) = sample.parts
    count = min(part.units, BLOCKS)
    skewness = part.skewness * math.sqrt(count / part.units)
    return dataclasses.replace(sample, parts=(part._replace(units=count, skewness=skewness),))


def unpaired(groups: Sequence[Sample]) -> Sample:
    """The sum of independent samples' means, with Welch's (1947) degrees of freedom. A single value is a constant."""
    means, varying = sum(group.means for group in groups), [group for group in groups if group.n > 1]
    parts, n = [group.parts[0] for group in varying], min(group.n for group in varying)
    errors = np.asarray(functools.reduce(np.hypot, (part.errors for part in parts)))
    shares = [(_ratio(part.errors, errors), part) for part in parts]
    df = np.where(errors > 0, _ratio(np.array(1.0), np.asarray(sum(s**4 / part.df for s, part in shares))), n - 1)
    skewness = np.asarray(sum(s**3 * part.skewness * math.sqrt(n / part.units) for s, part in shares))
    welch = Part(errors, df, n, 1 / sum(1 / part.size for part in parts), skewness)
    return Sample(n, np.asarray(means), (welch,), None, groups[0].tolerance, is_simulated=groups[0].is_simulated)


def with_examples(sample: Sample, residuals: Sequence[Floats], count: int) -> Sample:
    """The sample, with the part that the choice of examples has in it. For one seed, that takes the seeds' place.

    `residuals` has, for each independent set of runs, the matrix (..., seeds, blocks) of each block's pseudo-value
    less its seed's difference. `count` is the number of blocks that hold an example.
    """
    blocks = residuals[0].shape[-1]
    columns = np.asarray(sum(matrix.mean(axis=-2) for matrix in residuals))
    _, spreads, skewness = _moments(columns, sample.tolerance)
    # This is (MS_blocks - MS_residual) / n in units of MS_blocks / n, in which no square leaves a float's range.
    kept = np.ones_like(spreads)
    for matrix in residuals:
        if (n := matrix.shape[-2]) > 1:
            noise = _ratio(matrix - matrix.mean(axis=-2, keepdims=True), spreads[..., None, None])
            kept = kept - (noise**2).sum(axis=(-2, -1)) / ((n - 1) * (blocks - 1) * n)
    errors = spreads * np.sqrt(np.where(kept > 1e-9, kept, 0.0) / blocks)
    # Single examples can be far more skewed than the allowance reaches, so it is that of their means in 100 blocks.
    units = min(count, BLOCKS)
    examples = Part(errors, count - 1, units, count, skewness * math.sqrt(units / blocks))
    if sample.n > 1:
        return dataclasses.replace(sample, parts=(*sample.parts, examples))
    return dataclasses.replace(sample, n=count, parts=(examples,), values=sample.means[..., None] + columns)


def _moments(values: Floats, tolerance: float) -> tuple[Floats, Floats, Floats]:
    """The mean, the standard deviation and the skewness along the last axis. Values within `tolerance` are equal."""
    n, means, widths = values.shape[-1], values.mean(axis=-1), np.ptp(values, axis=-1)
    widths = np.where(widths > tolerance, widths, 0.0)
    deviations = _ratio(values - means[..., None], widths[..., None])
    squares = deviations**2
    variance = squares.mean(axis=-1)
    skewness = _ratio((squares * deviations).mean(axis=-1), variance**1.5)
    return np.asarray(means), np.asarray(widths * np.sqrt(variance * n / max(1, n - 1))), skewness


def _ratio(values: Floats, wholes: Floats) -> Floats:
    """The quotients, and 0 where the whole is."""
    return np.asarray(values / np.where(wholes > 0, wholes, np.inf))
