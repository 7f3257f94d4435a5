"""Compute the numbers that a report's figures show and that verdict.json does not hold."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hypotest.analysis.effects import Effect
from hypotest.analysis.pairing import pair_comparison
from hypotest.analysis.results import ComparisonResult, HypothesisResult, SeriesResult
from hypotest.analysis.shown.series import mean_and_interval
from hypotest.analysis.trial_lookup import MissingTrialsError, TrialLookup
from hypotest.plan.comparisons import ResolvedHypothesis
from hypotest.plan.design import Design
from hypotest.spec.analysis import AnalysisOptions
from hypotest.stats.differences import FloatArray, Interval
from hypotest.stats.sequential import get_alpha_spending
from hypotest.trials.measurements import Measurements


def compute_paired_effects(effect: Effect) -> list[float]:
    """Return the effect in each seed, fold, class or sampled task. Unpaired runs have no such values."""
    comparison = effect.result
    unpaired_group_sizes = comparison.runs
    if unpaired_group_sizes:
        return []
    pairs = zip(comparison.left.values, comparison.right.values, strict=True)
    # Left minus right is converted to the effect as the report states it, whose sign or offset may differ.
    return [effect.convert_difference(left - right) for left, right in pairs]


def compute_task_effects(effect: Effect) -> list[float]:
    """Return the effect on each task of a benchmark.

    Each is computed from the task's mean scores, even if the hypothesis compares interquartile means over all tasks.
    """
    benchmark = effect.result.benchmark
    assert benchmark
    # There are no results per task if a run diverged. Only the sign test still gives an estimate in that case, from the
    # paired differences of the other tasks.
    if not benchmark.tasks:
        return compute_paired_effects(effect)
    return [effect.convert_difference(task.estimate) for task in benchmark.tasks]


def is_tested_over_examples(comparison: ComparisonResult, analysis: AnalysisOptions) -> bool:
    """Return whether the test's observations are one network's examples or blocks, rather than seeds or classes."""
    # `uncertainty` has a part from the seeds and a part from the examples. The first is None for a single network.
    only_examples_vary = comparison.uncertainty is not None and comparison.uncertainty.seeds is None
    return analysis.unit == "example" or only_examples_vary


class ExampleDifferenceLookup:
    """Recovers from the trials the differences per example or block, which are too many to store in a result."""

    def __init__(self, design: Design, measurements: Measurements) -> None:
        self._design = design
        self._get_trials_at_look = functools.cache(
            lambda look_size: TrialLookup(design.at_look(look_size) if look_size else design, measurements)
        )

    def find(self, hypothesis: HypothesisResult, claim: ResolvedHypothesis, index: int) -> FloatArray | None:
        """Return the differences on which the hypothesis's comparison with this `index` was tested.

        The result is None if the test was not over examples, or if trials are missing.
        """
        if not is_tested_over_examples(hypothesis.comparisons[index], self._design.plan.analysis):
            return None
        looks_count_examples = hypothesis.example_looks is not None
        # A look's size, `n`, is then the number of examples or clusters that it includes.
        look_size = hypothesis.looks[-1].n if looks_count_examples else None
        try:
            paired = pair_comparison(self._get_trials_at_look(look_size), claim.comparisons[index])
        except MissingTrialsError:
            return None
        # `example_variation` holds the variation between blocks of examples, if the analysis includes it.
        is_over_blocks = bool(paired.example_variation)
        # In a test over blocks of examples there is only one distinct network, and any further seeds repeat its values.
        summary_of_differences = (paired.first_seed_only() if is_over_blocks else paired).sample
        return summary_of_differences.values


class StoppingBoundaries(NamedTuple):
    """The significance levels that the p-values of a hypothesis must fall below, at each planned look.

    Attributes:
        sizes: The number of seeds or examples at each look.
        prediction: The level for the prediction at each look.
        negation: The level for its negation at each look.
    """

    sizes: Sequence[int]
    prediction: list[float]
    negation: list[float]


def list_planned_looks(hypothesis: HypothesisResult, max_seeds: int, analysis: AnalysisOptions) -> tuple[int, ...]:
    """Return the number of seeds or examples at each look that a hypothesis may reach."""
    return hypothesis.example_looks.sizes if hypothesis.example_looks else analysis.look_schedule(max_seeds)


def compute_stopping_boundaries(
    hypothesis: HypothesisResult, max_seeds: int, analysis: AnalysisOptions
) -> StoppingBoundaries:
    """Return the stopping boundaries of a hypothesis that has been analysed at one look or more.

    The levels of the later looks depend on the correction for multiple hypotheses, which is assumed to stay as it was
    at the latest look.
    """
    spending = get_alpha_spending(list_planned_looks(hypothesis, max_seeds, analysis), analysis.spending)
    size_so_far = hypothesis.looks[-1].n

    def with_future_levels(levels: list[float]) -> list[float]:
        # `sequential_p` is the inverse of `nominal_level`, so it turns the latest look's level into the overall alpha.
        alpha = float(spending.sequential_p(size_so_far, np.array(levels[-1])))
        return levels + [spending.nominal_level(size, alpha) for size in spending.looks if size > size_so_far]

    return StoppingBoundaries(
        sizes=spending.looks,
        prediction=with_future_levels([look.level for look in hypothesis.looks]),
        negation=with_future_levels([look.level_negation for look in hypothesis.looks]),
    )


def sum_parts_by_model(parts: Sequence[Sequence[SeriesResult]]) -> dict[str, tuple[float, Interval | None]]:
    """Add up several terms seed by seed, and return the mean and 95% confidence interval of each model's sum.

    Each item of `parts` is a term that the plan lists under `show`, with one result for each model. A model is left out
    if it lacks a part or its parts have different seeds, because its sum would be misleading.
    """
    results_by_model: dict[str, list[SeriesResult]] = {}
    for part in parts:
        for result in part:
            results_by_model.setdefault(result.model or "", []).append(result)
    return {
        model: mean_and_interval(np.sum([result.values for result in results], axis=0))
        for model, results in results_by_model.items()
        if len(results) == len(parts) and len({result.seeds for result in results}) == 1
    }
