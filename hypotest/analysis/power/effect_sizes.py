"""Derive the true effect that a power simulation assumes, from the author's expectation or from a pilot.

In this module, an effect is the distribution of a comparison's differences: their true mean and their noise.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from hypotest.analysis.benchmark import FixedTasks, differences_by_task, to_pseudo_scores
from hypotest.analysis.blocks import CellBlocks, combine_rare_allowances, compute_example_variation
from hypotest.analysis.pairing import compute_differences
from hypotest.plan.catalog import Catalog, Cell
from hypotest.plan.comparisons import Comparison
from hypotest.plan.schema import Expectation
from hypotest.spec.blocks import DEFAULT_BLOCK_COUNT
from hypotest.stats.differences import Differences, FloatArray, sign_relative_to
from hypotest.stats.samples import (
    RareExampleAllowance,
    VarianceComponent,
    add_example_variance,
    make_component,
    summarize_paired,
)


class PilotData(NamedTuple):
    """The latest pilot's values by seed for each cell that it measured, and their block sums where available."""

    values: Mapping[Cell, FloatArray]
    blocks: Mapping[Cell, CellBlocks]
    invalid_hypotheses: frozenset[str] = frozenset()
    """The hypotheses whose comparisons a flaw made invalid in the pilot, so that its values say nothing about them."""


class NoiseModel(NamedTuple):
    """Normally distributed noise in a comparison's differences.

    Attributes:
        std: The standard deviation.
        loadings: The factor loadings, which reproduce the correlations between comparisons that a pilot showed. The
            simulation draws one standard normal number for each seed of the pilot. All comparisons share these
            numbers, and each one weights them by its own loadings. If None, the noise is independent of all other
            noise.
    """

    std: float
    loadings: FloatArray | None = None


@dataclass(frozen=True, eq=False)
class AssumedEffect:
    """The distribution from which a simulation draws one comparison's differences.

    Attributes:
        mean: The true mean of `left - right`.
        noise_by_run_group: The noise between seeds or, under `tasks: sampled`, between the tasks' differences.
        test_set_noise: The variance component from sampling examples, which is the same in every study.
        is_test_set_known: True if `mean` holds on the study's own test set, as for a pilot. False if it holds on the
            whole population of examples.
        rare_allowance: The extra uncertainty for types of example that are too rare to be in the test set, if it
            applies.
        group_weights: The factor by which each run group enters its side, such as 1/26 in a mean over 26 data sets.
        fixed_tasks: Under `tasks: fixed`, the object that combines the run groups of all tasks. Otherwise None.
        value_range: The smallest and the largest difference that is possible, for a probability of improvement.
    """

    mean: float
    noise_by_run_group: tuple[NoiseModel, ...]
    test_set_noise: VarianceComponent | None = None
    is_test_set_known: bool = True
    rare_allowance: RareExampleAllowance | None = None
    group_weights: Sequence[float] = (1.0,)
    fixed_tasks: FixedTasks | None = None
    value_range: tuple[float, float] | None = None


def effect_from_expectation(
    comparison: Comparison, expectation: Expectation, example_counts: Mapping[Cell, int], catalog: Catalog
) -> AssumedEffect:
    """Return the effect that the author expects.

    `expectation` gives the mean difference (`effect`), and its standard deviation between seeds (`spread`) and between
    examples (`example_spread`). `example_counts` gives the number of test examples in each cell. It omits a cell if
    that number is unknown, or if the plan treats the test set as fixed.
    """
    mean = -expectation.effect if comparison.relation == "<" else expectation.effect
    if comparison.is_over_sampled_tasks:  # Here `spread` is the standard deviation between tasks.
        return AssumedEffect(mean, noise_by_run_group=(NoiseModel(expectation.spread),))
    noise = [NoiseModel(expectation.spread * weight) for weight in comparison.run_group_weights]
    effect = _effect_over_runs(comparison, mean, noise)
    if not all(cell in example_counts for cell in comparison.cells):
        return effect
    test_set_noise = None
    if expectation.example_spread and comparison.max_seeds > 1:
        n_examples = min(example_counts[cell] for cell in comparison.cells)
        n_blocks = min(n_examples, DEFAULT_BLOCK_COUNT)
        # Each block is one observation, so `stds` is the standard deviation of the mean over one block's examples.
        test_set_noise = make_component(
            n_blocks,
            stds=np.array(expectation.example_spread * math.sqrt(n_blocks / n_examples)),
            skewness=np.array(0.0),
        )
    return dataclasses.replace(
        effect,
        test_set_noise=test_set_noise,
        is_test_set_known=False,
        rare_allowance=predict_rare_allowance(comparison, example_counts, catalog),
    )


def _effect_over_runs(comparison: Comparison, mean: float, noise: Sequence[NoiseModel]) -> AssumedEffect:
    """Return the effect of a comparison with the given noise in each of its run groups."""
    fixed_tasks = FixedTasks.from_comparison(comparison) if comparison.is_grouped_by_task else None
    return AssumedEffect(mean, tuple(noise), group_weights=comparison.run_group_weights, fixed_tasks=fixed_tasks)


def predict_rare_allowance(
    comparison: Comparison, example_counts: Mapping[Cell, int], catalog: Catalog
) -> RareExampleAllowance | None:
    """Predict the allowance for rare examples before a run, from the measures that are known to score 0 or 1."""
    binary_cells = (
        cell for cell in comparison.cells if cell in example_counts and catalog.measure_info(cell.measure).is_binary
    )
    return combine_rare_allowances(
        comparison,
        {
            cell: RareExampleAllowance(max_change_per_example=1, n_examples=example_counts[cell])
            for cell in binary_cells
        },
    )


def predict_interim_allowance(comparison: Comparison, n_examples: int, catalog: Catalog) -> RareExampleAllowance | None:
    """Predict the allowance for rare examples at an interim look, where every measure with a range gets one."""
    allowances = {}
    for cell in comparison.cells:
        if value_range := catalog.measure_info(cell.measure).value_range:
            allowances[cell] = RareExampleAllowance(
                max_change_per_example=value_range[1] - value_range[0], n_examples=n_examples
            )
    return combine_rare_allowances(comparison, allowances)


def effect_from_pilot(comparison: Comparison, pilot: PilotData, catalog: Catalog) -> AssumedEffect | None:
    """Return the effect that a pilot showed, or None if the pilot lacks one of the comparison's cells."""
    if not all(cell in pilot.values for cell in comparison.cells):
        return None
    # The values inside `iqm()` or `improvement()` are replaced by numbers whose plain mean is that statistic.
    scores = to_pseudo_scores(comparison, {cell: pilot.values[cell] for cell in comparison.cells})
    group_differences = [
        compute_differences(group, {cell: scores[cell] for cell in group.cells}) for group in comparison.run_groups
    ]
    mean = math.fsum(differences.mean for differences in group_differences)
    # A mean that is within round-off of a boundary is placed exactly on that boundary.
    on_boundary = [
        test.boundary
        for test in comparison.one_sided_tests
        if sign_relative_to(mean, test.boundary, group_differences[0].tolerance) == 0
    ]
    mean = on_boundary[0] if on_boundary else mean
    if comparison.is_over_sampled_tasks:
        task_noise = NoiseModel(differences_by_task(comparison, group_differences).std)
        # A probability of improvement lies between 0 and 1, which limits the difference to `improvement_range`.
        return AssumedEffect(mean, noise_by_run_group=(task_noise,), value_range=comparison.improvement_range)
    noise = [_fit_noise(differences) for differences in group_differences]
    if comparison.is_grouped_by_task:
        # Correlations between many tasks would be spurious if estimated from a pilot's few seeds, so they are dropped.
        noise = [NoiseModel(model.std) for model in noise]
    effect = _effect_over_runs(comparison, mean, noise)
    if not all(cell in pilot.blocks for cell in comparison.cells):
        return effect
    variation = compute_example_variation(comparison, {cell: pilot.blocks[cell] for cell in comparison.cells}, catalog)
    # The residuals say how far each block of examples is from its seed's difference. Of the two counts of blocks, the
    # first sets the degrees of freedom, and the second sets the skew allowance.
    sample = add_example_variance(
        summarize_paired(group_differences[0].values, group_differences[0].tolerance),
        variation.residuals,
        variation.n_independent_blocks,
        variation.n_effective_blocks,
    )
    test_set_noise = sample.components[-1]  # This is the one that `add_example_variance` added.
    return dataclasses.replace(effect, test_set_noise=test_set_noise, rare_allowance=variation.rare_allowance)


def _fit_noise(sample: Differences) -> NoiseModel:
    """Return the noise of a pilot's differences. The loadings are their deviations from the mean, with norm 1."""
    if sample.all_equal:
        return NoiseModel(0.0)
    return NoiseModel(sample.std, loadings=(sample.values - sample.mean) / (sample.std * math.sqrt(sample.n - 1)))


def control_pass_probability(control: Comparison, effect: AssumedEffect, n: int) -> float:
    """Return the probability that a control passes with `n` seeds.

    A comparison of paired runs with a constant must hold in every seed. Any other comparison must hold on the mean.
    """
    is_paired_by_seed = not control.independent_groups  # Only unpaired runs and tasks are split into such groups.
    must_hold_in_every_seed = control.is_against_constant and is_paired_by_seed
    std = math.hypot(*(noise.std for noise in effect.noise_by_run_group)) / (
        1 if must_hold_in_every_seed else math.sqrt(n)
    )
    # How far the true mean lies on the predicted side of each boundary. It is negative on the wrong side.
    distances = np.array([test.predicted_sign * (effect.mean - test.boundary) for test in control.one_sided_tests])
    probabilities = special.ndtr(distances / std) if std else distances > 0
    # For "~" both inequalities must hold, which has probability P(first) + P(second) - 1.
    pass_probability = float(probabilities.sum()) - (1 if control.relation == "~" else 0)
    return min(1.0, max(0.0, pass_probability)) ** (n if must_hold_in_every_seed else 1)
