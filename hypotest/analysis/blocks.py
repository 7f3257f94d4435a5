"""Estimate how much a comparison depends on which test examples were sampled.

A trial stores the sum of its scores in each block of examples. This module turns those sums into jackknife
pseudo-values with shape (seeds, blocks), from which `stats.samples` estimates a variance component. It also derives the
allowance for rare examples, which covers types of example that the test set happens not to contain.

For a metric that is no plain mean, such as F1, the sums are those of pseudo-values (see `hypotest.metrics`). They do
not show how unequal the weights are or how small the rarest class is, so such a trial also stores its `SampleLimits`.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from hypotest.metrics.result import SampleLimits
from hypotest.plan.catalog import Catalog, Cell
from hypotest.plan.comparisons import Comparison
from hypotest.spec.measures.base import ValueRange
from hypotest.stats.differences import FLOAT32_ROUND_OFF, BoolArray, FloatArray
from hypotest.stats.samples import RareExampleAllowance


class CellBlocks(NamedTuple):
    """One cell's scores, summed within each block of examples.

    Attributes:
        sums: The sum of the scores, with shape (seeds, blocks).
        sizes: The number of examples, with the same shape.
        is_clustered: Whether the examples form clusters, in which case the blocks may differ greatly in size.
        limits: For a metric from `hypotest.metrics`, what else limits the evidence, in the least favourable seed.
        is_interim: Whether these are the examples of an interim look, and so only a part of the split.
    """

    sums: FloatArray
    sizes: FloatArray
    is_clustered: bool = False
    limits: SampleLimits | None = None
    is_interim: bool = False

    @classmethod
    def from_rows(
        cls, rows: pl.DataFrame, seeds: Sequence[int], max_blocks: int, is_clustered: bool
    ) -> "CellBlocks | None":
        """Build the arrays from one cell's stored sums, which have the columns seed, block, value and size.

        The result is None unless all sums are finite and every seed has examples in at least two blocks.
        """
        rows = rows.join(pl.DataFrame({"seed": seeds}).with_row_index("row"), on="seed")
        sums, sizes = np.zeros((2, len(seeds), max_blocks))
        indices = rows["row"].to_numpy(), rows["block"].to_numpy()
        sums[indices], sizes[indices] = rows["value"].to_numpy(), rows["size"].to_numpy()
        is_usable = np.isfinite(sums).all() and ((sizes > 0).sum(axis=1) > 1).all()
        return cls(sums, sizes, is_clustered) if is_usable else None

    def with_limits(
        self, effective_blocks: FloatArray, rare_count: FloatArray, rare_change: FloatArray
    ) -> "CellBlocks":
        """Return a copy that has the limits of the least favourable seed. Each argument has one entry for each seed.

        Args:
            effective_blocks: How many independent blocks the sample is worth, given their unequal weights.
            rare_count: The number of examples among which a rare type of example may have failed to appear, such as the
                examples of the smaller class.
            rare_change: How much the metric would change if all of those examples were of that type.
        """
        limits = SampleLimits(float(effective_blocks.min()), float(rare_count.min()), float(rare_change.max()))
        return self._replace(limits=limits)

    @property
    def used_mask(self) -> BoolArray:
        """A mask of the blocks that have an example or a nonzero sum in any seed.

        A block can have a sum although its size is 0 if the measure uses two sets of examples, as membership inference
        does. The sizes then count only the smaller set.
        """
        return np.asarray(((self.sizes > 0) | (self.sums != 0)).any(axis=0))

    @property
    def n_blocks(self) -> int:
        """The number of blocks that contain an example."""
        return int((self.sizes > 0).any(axis=0).sum())

    @property
    def n_independent_blocks(self) -> int:
        """The number of blocks that sets the degrees of freedom of the t test.

        For clusters this is Kish's effective sample size, sum(sizes)^2 / sum(sizes^2), because a few large clusters can
        outweigh the rest.
        """
        if not self.is_clustered:
            return self.n_blocks
        return max(2, round(float((self.sizes.sum(axis=1) ** 2 / (self.sizes**2).sum(axis=1)).min())))

    @property
    def n_effective_blocks(self) -> int:
        """The number of blocks that sets the skew allowance.

        It is `n_independent_blocks`, or fewer if a metric gives the blocks unequal weights.
        """
        if not self.limits:
            return self.n_independent_blocks
        return max(2, min(self.n_independent_blocks, round(self.limits.effective_blocks)))

    @property
    def n_examples(self) -> int:
        """The smallest number of examples in any seed."""
        return int(self.sizes.sum(axis=1).min())

    def rare_allowance(self, value_range: ValueRange | None) -> RareExampleAllowance | None:
        """Return this cell's allowance for rare examples, if it needs one. `value_range` is the measure's range."""
        max_change_per_example = self.max_unseen_score_change(value_range)
        if not max_change_per_example:
            return None
        # The allowance shrinks with the number of observations. These are normally the examples. But if all clusters
        # score the same, what the test set lacks could be a whole cluster, so the observations are the clusters.
        n_observations = round(self.limits.rare_count) if self.limits else self.n_examples
        if self.is_clustered and self.is_constant:
            n_observations = min(n_observations, self.n_effective_blocks) if self.limits else self.n_effective_blocks
        return RareExampleAllowance(max_change_per_example, n_observations)

    def rare_allowance_of_logarithm(self) -> RareExampleAllowance | None:
        """Return the allowance for rare examples of a cell whose sums are on the scale `task_scale: log`.

        Binary scores can be recognised only on their own scale, so this undoes `benchmark.apply_log_scales`. That
        function replaces each score x by log(m) + (x - m) / m, where m is the trial's mean score.
        """
        log_means = self.sums.sum(axis=1, keepdims=True) / self.sizes.sum(axis=1, keepdims=True)
        sums = (self.sums - self.sizes * (log_means - 1)) * np.exp(log_means)
        if np.allclose(sums, sums.round(), rtol=0, atol=1e-9 * sums.max()):
            sums = sums.round()
        allowance = self._replace(sums=sums).rare_allowance(value_range=None)
        if allowance is None:
            return None
        return allowance._replace(
            max_change_per_example=allowance.max_change_per_example / float(np.exp(log_means.min()))
        )

    def max_unseen_score_change(self, value_range: ValueRange | None) -> float | None:
        """Return by how much the score of an example that the test set lacks could differ from the observed scores.

        This is needed if the scores could be binary or are all equal, and at an interim look, which may well lack a few
        extreme scores that the whole split has. Otherwise the result is None, because the observed skewness already
        reflects unusual examples. `value_range` is the measure's range, if it is known.
        A metric states this change in its `limits`, because its pseudo-values do not show whether scores are binary.
        """
        known_change = self.limits.rare_change if self.limits else self._range_width_if_binary(value_range)
        if known_change:
            return known_change
        if not (self.is_constant or self.is_interim):
            return None
        if not value_range:
            return self._max_abs_mean
        low, high = value_range
        return high - low

    def _range_width_if_binary(self, value_range: ValueRange | None) -> float | None:
        """Return the width of the range if all scores could be at its two ends, and otherwise None."""
        # Without a known range, binary scores could be fractions or percentages.
        candidate_ranges = [value_range] if value_range else [(0, 1), (0, 100)]
        for low, high in candidate_ranges:
            # If every score is `low` or `high`, each block has a whole number of high scores.
            counts = (self.sums - low * self.sizes) / (high - low)
            if ((counts == counts.round()) & (counts >= 0) & (counts <= self.sizes)).all():
                return high - low
        return None

    @property
    def is_constant(self) -> bool:
        """Whether all blocks have the same mean score, up to round-off."""
        return bool(np.abs(self.influences()).max() * self.n_blocks <= FLOAT32_ROUND_OFF * self._max_abs_mean)

    @property
    def _max_abs_mean(self) -> float:
        """The largest absolute mean score of any seed."""
        return float(np.abs(self.sums.sum(axis=1)).max()) / self.n_examples

    def influences(self) -> FloatArray:
        """Return each block's contribution to the error of the mean. The squares sum to the cluster-robust variance.

        A large cluster pulls the mean towards itself and so hides its own residual. Clusters therefore use the
        leave-one-out jackknife estimator, which gives the same result when all blocks have the same size.
        """
        n_examples_by_seed = self.sizes.sum(axis=1, keepdims=True)
        n_used_blocks = self.used_mask.sum()
        residuals = self.sums - self.sizes * (self.sums.sum(axis=1, keepdims=True) / n_examples_by_seed)
        if self.is_clustered:
            leave_one_out_changes = residuals / (n_examples_by_seed - self.sizes)
            leave_one_out_changes = np.where(
                self.used_mask,
                leave_one_out_changes - leave_one_out_changes.sum(axis=1, keepdims=True) / n_used_blocks,
                0.0,
            )
            return np.asarray(leave_one_out_changes * np.sqrt((n_used_blocks - 1) / n_used_blocks))
        return np.asarray(residuals / n_examples_by_seed * np.sqrt(n_used_blocks / (n_used_blocks - 1)))


class ExampleVariation(NamedTuple):
    """How a comparison's difference varies across blocks of examples.

    Attributes:
        residuals: One array (seeds, blocks) for each group of runs that are paired by seed. An entry is the block's
            pseudo-value minus that seed's difference.
        n_blocks: The smallest number of blocks in any of the comparison's cells.
        n_independent_blocks: The smallest `CellBlocks.n_independent_blocks` of any of these cells.
        n_effective_blocks: The smallest `CellBlocks.n_effective_blocks` of any of these cells.
        n_examples: The smallest number of examples in any of the comparison's cells.
        rare_allowance: The allowance for rare examples, if one applies.
    """

    residuals: tuple[FloatArray, ...]
    n_blocks: int
    n_independent_blocks: int
    n_effective_blocks: int
    n_examples: int
    rare_allowance: RareExampleAllowance | None


def compute_example_variation(
    comparison: Comparison, blocks: Mapping[Cell, CellBlocks], catalog: Catalog
) -> ExampleVariation:
    """Combine the block sums of a comparison's cells into the residuals of its difference."""
    cell_residuals = _residuals(blocks)
    residuals = tuple(
        np.sum([group.difference.weights[cell] * cell_residuals[cell] for cell in sorted(group.cells)], axis=0)
        for group in comparison.run_groups
    )
    n_blocks = min(cell_blocks.n_blocks for cell_blocks in blocks.values())
    n_independent_blocks = min(cell_blocks.n_independent_blocks for cell_blocks in blocks.values())
    n_effective_blocks = min(cell_blocks.n_effective_blocks for cell_blocks in blocks.values())
    n_examples = min(cell_blocks.n_examples for cell_blocks in blocks.values())
    return ExampleVariation(
        residuals,
        n_blocks,
        n_independent_blocks,
        n_effective_blocks,
        n_examples,
        rare_allowance_from_blocks(comparison, blocks, catalog),
    )


def compute_pseudo_values(
    values: Mapping[Cell, FloatArray], blocks: Mapping[Cell, CellBlocks]
) -> dict[Cell, FloatArray]:
    """Return one pseudo-value per block for cells that have a single seed.

    The pseudo-values have the same mean and standard error as the trial, so they can be treated as a sample.
    """
    # The residuals have one row, that of the only seed.
    return {cell: values[cell] + residuals[0] for cell, residuals in _residuals(blocks).items()}


def rare_allowance_from_blocks(
    comparison: Comparison, blocks: Mapping[Cell, CellBlocks], catalog: Catalog
) -> RareExampleAllowance | None:
    """Return a comparison's allowance for rare examples, based on the observed scores."""
    allowances = {}
    for cell, cell_blocks in blocks.items():
        if catalog.task_scale(cell.measure) == "log":
            allowance = cell_blocks.rare_allowance_of_logarithm()
        else:
            allowance = cell_blocks.rare_allowance(catalog.measure_info(cell.measure).value_range)
        if allowance:
            allowances[cell] = allowance
    return combine_rare_allowances(comparison, allowances)


def combine_rare_allowances(
    comparison: Comparison, allowances: Mapping[Cell, RareExampleAllowance]
) -> RareExampleAllowance | None:
    """Combine the cells' allowances for rare examples into one for the comparison.

    One unseen example could change several cells at once. In `a + b > c`, it could be misclassified under both `a` and
    `b`. The possible changes are therefore added up separately for the cells with positive and with negative weights,
    and the larger total is used.
    """
    # A constant comparison is one whose terms cancel out, so no example can change it.
    if comparison.is_constant or not allowances:
        return None
    changes = np.array(
        [
            comparison.difference.weights[cell] * allowance.max_change_per_example / allowance.n_examples
            for cell, allowance in allowances.items()
        ]
    )
    min_examples = min(allowance.n_examples for allowance in allowances.values())
    largest_change = float(max(changes[changes > 0].sum(), -changes[changes < 0].sum()))
    return RareExampleAllowance(max_change_per_example=largest_change * min_examples, n_examples=min_examples)


def _residuals(blocks: Mapping[Cell, CellBlocks]) -> dict[Cell, FloatArray]:
    """Return each cell's pseudo-values minus their mean, for the blocks that any of the cells uses."""
    # With n blocks, the factor sqrt(n * (n - 1)) makes the usual squared standard error of the residuals' mean equal to
    # the sum of the squared influences.
    used = np.logical_or.reduce([cell_blocks.used_mask for cell_blocks in blocks.values()])
    return {
        cell: cell_blocks.influences()[:, used] * np.sqrt(used.sum() * (used.sum() - 1))
        for cell, cell_blocks in blocks.items()
    }
