"""Pair the trials of a comparison by seed, class, example or task, and subtract its sides.

`pair_comparison` is the entry point. The other public functions also serve controls and power simulations.

Each of a comparison's `run_groups` is itself a `Comparison`, which covers only the runs of that group.
"""

import dataclasses
import math
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from hypotest.analysis import benchmark
from hypotest.analysis.blocks import (
    CellBlocks,
    compute_example_variation,
    rare_allowance_from_blocks,
)
from hypotest.analysis.calibration_bias import estimate_calibration_bias
from hypotest.analysis.comparison_data import ComparisonData
from hypotest.analysis.trial_lookup import MissingTrialsError, TrialLookup, class_means
from hypotest.plan.catalog import Cell
from hypotest.plan.comparisons import Comparison, LinearCombination
from hypotest.stats.differences import Differences, FloatArray, Interval, estimate_round_off
from hypotest.trials.measurements import CONFIDENCE_BIN_DETAILS


def pair_comparison(lookup: TrialLookup, comparison: Comparison) -> ComparisonData:
    """Compute a comparison's differences, one for each seed, class, example or task as the plan says.

    Args:
        lookup: The measured trials.
        comparison: The comparison to look up.

    Returns:
        The differences, with the values of both sides and any information about the examples.

    Raises:
        MissingTrialsError: If a required trial is absent or not finite.
    """
    analysis = lookup.design.plan.analysis
    diverged_seeds_or_tasks: tuple[int, ...] = ()
    if analysis.test == "sign" and analysis.unit == "seed":
        comparison, diverged_seeds_or_tasks = _without_diverged_runs(lookup, comparison)
    values_by_group = values_by_run_group(lookup, comparison)
    if comparison.is_over_sampled_tasks:
        data = _pair_by_task(lookup, comparison, values_by_group)
    else:
        data = _add_example_variation(lookup, comparison, _pair_by_unit(lookup, comparison, values_by_group))
    # `improvement_range` is the range of possible differences if the comparison uses `improvement()`, the probability
    # that one model beats another. Otherwise it is None.
    return dataclasses.replace(
        data,
        bias_range=_estimate_bias_range(lookup, comparison),
        diverged=diverged_seeds_or_tasks,
        value_range=comparison.improvement_range,
    )


def values_by_run_group(lookup: TrialLookup, comparison: Comparison) -> list[dict[Cell, FloatArray]]:
    """Return the values of each run group's cells, by seed.

    The values of a cell inside `iqm()` or `improvement()` are replaced by pseudo-scores: one number for each run,
    chosen so that the statistic is their plain mean.
    """
    values: dict[Cell, FloatArray] = {}
    for group in comparison.run_groups:
        values |= lookup.values_by_seed(group.cells, group.seeds)
    values = benchmark.to_pseudo_scores(comparison, values)
    return [{cell: values[cell] for cell in group.cells} for group in comparison.run_groups]


def _pair_by_unit(
    lookup: TrialLookup, comparison: Comparison, values_by_group: list[dict[Cell, FloatArray]]
) -> ComparisonData:
    """Return the differences for each seed, class or example, without the variance from sampling examples."""
    analysis = lookup.design.plan.analysis
    tested_values = reported_values = values_by_group
    # The report lists each side's value for each seed, unless the runs form `independent_groups`, as they do if they
    # are unpaired or belong to different tasks.
    reported_seeds_or_classes = () if comparison.independent_groups else comparison.seeds
    # The allowance for rare examples is computed from blocks, so each example is passed as a block of size one.
    examples_as_blocks = {}
    if analysis.unit != "seed":
        # A table has no class labels. For a table, `labels` instead holds the number of examples behind each score.
        scores, labels = lookup.scores_by_example(comparison.cells)
        reported_seeds_or_classes = tuple(np.unique(labels).tolist())
        reported_values = [class_means(scores, labels)]
        tested_values = reported_values if analysis.unit == "class" else [scores]
        # `is_interim` says that an early look has scored only a part of the cell's split.
        examples_as_blocks = {
            cell: CellBlocks(
                sums=cell_scores[None], sizes=np.ones((1, len(cell_scores))), is_interim=lookup.is_interim(cell)
            )
            for cell, cell_scores in scores.items()
        }
    return ComparisonData(
        analysis,
        differences_by_run_group=tuple(
            map(partial(differences_with_round_off, lookup), comparison.run_groups, tested_values)
        ),
        observation_ids=reported_seeds_or_classes,
        left=_side_values(comparison.left, reported_values),
        right=_side_values(comparison.right, reported_values),
        cell_means=_cell_means(tested_values),
        rare_allowance=rare_allowance_from_blocks(comparison, examples_as_blocks, lookup.design.catalog),
        group_weights=comparison.run_group_weights,
        fixed_tasks=benchmark.FixedTasks.from_comparison(comparison) if comparison.is_grouped_by_task else None,
    )


def _pair_by_task(
    lookup: TrialLookup, comparison: Comparison, values_by_group: list[dict[Cell, FloatArray]]
) -> ComparisonData:
    """Return one difference for each task.

    Their variance already includes the noise of the seeds and of the test examples, so none is added for those.
    """
    group_differences = list(map(partial(differences_with_round_off, lookup), comparison.run_groups, values_by_group))
    measured_tasks = {group.task for group in comparison.run_groups}
    cell_means = _cell_means(values_by_group)
    return ComparisonData(
        lookup.design.plan.analysis,
        differences_by_run_group=(benchmark.differences_by_task(comparison, group_differences),),
        observation_ids=tuple(position for position, task in enumerate(comparison.tasks) if task in measured_tasks),
        left=benchmark.side_by_task(comparison, comparison.left, cell_means),
        right=benchmark.side_by_task(comparison, comparison.right, cell_means),
        cell_means=cell_means,
        has_one_difference_per_task=True,
    )


def _add_example_variation(lookup: TrialLookup, comparison: Comparison, data: ComparisonData) -> ComparisonData:
    """Return the data with the variation between blocks of examples, if every cell has block sums."""
    catalog = lookup.design.catalog
    # Under test-time adaptation, the examples of a batch depend on each other. This size is 0 if nothing adapts.
    adaptation_batch_size = catalog.adaptation_batch_size(comparison.cells)
    blocks = {}
    for group in comparison.run_groups:
        blocks.update(lookup.available_blocks(group.cells, group.seeds, adaptation_batch_size))
    if len(blocks) < len(comparison.cells):
        return data
    variation = compute_example_variation(comparison, blocks, catalog)
    return dataclasses.replace(
        data,
        example_variation=variation,
        rare_allowance=variation.rare_allowance,
        example_differences=None if adaptation_batch_size else _example_differences(lookup, comparison),
    )


def _without_diverged_runs(lookup: TrialLookup, comparison: Comparison) -> tuple[Comparison, tuple[int, ...]]:
    """Remove the seeds or tasks in which a run diverged or failed, which the sign test counts as losses.

    Nothing is removed if fewer than two seeds or tasks would remain, and a trial that is absent without a recorded
    failure is never removed. In both cases the verdict becomes invalid.

    Returns:
        The remaining comparison, and the removed seeds or the indices of the removed tasks.
    """
    failed_seeds_by_group = [lookup.find_failed_seeds(group) for group in comparison.run_groups]
    if comparison.is_over_sampled_tasks:
        groups = comparison.run_groups
        failed_tasks = {group.task for group, seeds in zip(groups, failed_seeds_by_group, strict=True) if seeds}
        diverged = tuple(position for position, task in enumerate(comparison.tasks) if task in failed_tasks)
        n_remaining = len(comparison.tasks) - len(diverged)
        remaining_groups = tuple(group for group in groups if group.task not in failed_tasks)
        remainder = dataclasses.replace(comparison, independent_groups=remaining_groups)
    else:
        (diverged,) = failed_seeds_by_group  # The sign test needs paired runs, which form a single group.
        remaining_seeds = tuple(seed for seed in comparison.seeds if seed not in diverged)
        n_remaining = len(remaining_seeds)
        remainder = dataclasses.replace(comparison, seeds=remaining_seeds)
    return (remainder, diverged) if diverged and n_remaining >= 2 else (comparison, ())


def _estimate_bias_range(lookup: TrialLookup, comparison: Comparison) -> Interval:
    """Return the most negative and the most positive bias that the estimated difference may have.

    The expected calibration error (ECE) is overestimated on a finite test set. The biases of the two sides need not
    cancel, because the bias is largest for a calibrated model and small for a miscalibrated one.
    """
    if not (lookup.design.plan.analysis.accounts_for_measure_bias and lookup.design.includes_example_uncertainty):
        return 0.0, 0.0
    # A trial's details are values stored beside its score. These two give, for each confidence bin of the ECE, the
    # number of examples and the sum of their confidences.
    count_detail, confidence_detail, _ = CONFIDENCE_BIN_DETAILS
    biases = []
    for group in comparison.run_groups:
        for cell, weight in group.difference.weights.items():
            if lookup.has_detail(cell, count_detail):
                counts, confidence_sums = (
                    np.array(list(lookup.detail_values(cell, detail, group.seeds).values()))
                    for detail in (count_detail, confidence_detail)
                )
                bias = estimate_calibration_bias(counts, confidence_sums)
                if lookup.design.catalog.task_scale(cell.measure) == "log":
                    # The true value may be as low as the measured one minus the bias, or near zero.
                    measured = math.exp(lookup.values_or_nan(cell, group.seeds).mean())
                    bias = math.log(measured / max(measured - bias, 1e-6 * measured))
                biases.append(weight * bias)
    return math.fsum(bias for bias in biases if bias < 0), math.fsum(bias for bias in biases if bias > 0)


def _example_differences(lookup: TrialLookup, comparison: Comparison) -> FloatArray | None:
    """Return the first seed's difference on each example or cluster.

    The result is None if per-example scores are missing, if the terms score different examples, or if a network's
    examples are clustered.
    """
    cells = comparison.cells
    if (
        not lookup.design.cells_with_example_scores.issuperset(cells)
        or len(set(map(lookup.design.catalog.scored_data, cells))) > 1
    ):
        return None
    if lookup.is_network(cells[0].model) and any(map(lookup.is_clustered, cells)):
        # A network's per-example scores do not say which examples are copies or share a cluster. The Wilcoxon or
        # permutation test then uses the blocks, which keep those together.
        return None
    with suppress(MissingTrialsError):
        # For clustered examples in a table, there is one score for each cluster, and the second array holds the
        # clusters' sizes. For a network it holds the class labels, which are not used here.
        scores, cluster_sizes = lookup.scores_by_example(cells)
        weights = cluster_sizes / cluster_sizes.mean() if lookup.is_clustered(cells[0]) else 1.0
        return evaluate_linear(comparison.difference, scores) * weights
    return None


def differences_with_round_off(
    lookup: TrialLookup, comparison: Comparison, values: dict[Cell, FloatArray]
) -> Differences:
    """Return the comparison's differences, with the round-off that the plan sets or the values suggest."""
    differences = compute_differences(comparison, values)
    round_off = lookup.design.plan.analysis.round_off
    if round_off is None and not lookup.design.catalog.is_single_precision:
        round_off = estimate_round_off(
            np.concatenate(list(values.values())), differences.values, differences.max_magnitude
        )
    return differences if round_off is None else dataclasses.replace(differences, round_off=round_off)


def evaluate_linear(linear: LinearCombination, values: dict[Cell, FloatArray]) -> FloatArray:
    """Evaluate a linear combination of cells elementwise.

    Terms are added in sorted order, so that the round-off does not depend on how the plan orders them.
    """
    # The result has the length of the combination's own cells, since other cells may have another number of runs.
    # A combination that is only a constant has no cells, so it takes the length of any cell in `values`.
    cell_for_shape = next(iter(linear.weights or values))
    total = np.zeros_like(values[cell_for_shape])
    with np.errstate(over="ignore", invalid="ignore"):
        for cell in sorted(linear.weights):
            total += linear.weights[cell] * values[cell]
        total += linear.constant
    if not (np.abs(total) < 1e300).all():
        raise MissingTrialsError(f'"{linear.label}" is too large to compute with.', code="value_too_large")
    return total


def compute_differences(comparison: Comparison, values: dict[Cell, FloatArray]) -> Differences:
    """Return `left - right` for a comparison, assuming float32 round-off in the values."""
    total = evaluate_linear(comparison.difference, values)
    sides = (comparison.left, comparison.right)
    term_magnitudes = []
    for side in sides:
        term_magnitudes += [abs(weight) * float(np.abs(values[cell]).max()) for cell, weight in side.weights.items()]
    return Differences(total, max(*term_magnitudes, *(abs(side.constant) for side in sides)))


def _side_values(side: LinearCombination, values_by_group: Sequence[dict[Cell, FloatArray]]) -> FloatArray:
    """Return one side's value in each run, or an empty array if its terms come from several run groups."""
    for values in values_by_group:
        if values.keys() >= side.weights.keys():
            return evaluate_linear(side, values)
    return np.empty(0)


def _cell_means(values_by_group: Sequence[dict[Cell, FloatArray]]) -> dict[Cell, float]:
    return {cell: math.fsum(column / len(column)) for values in values_by_group for cell, column in values.items()}
