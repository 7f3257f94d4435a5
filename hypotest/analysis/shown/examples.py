"""Add statistics that depend on per-example scores to the terms that a plan lists under `show`.

There are two. One is a confidence interval that includes the variance from sampling examples. The other applies to a
sweep over attention heads or token positions, and is the sign of each member's effect if that is significant.

A series (`ShownSeries`) is one such term for one model, measure and member of a sweep. Its `value` is a weighted sum of
cells, such as `ablated - intact`, and its `scope` holds the model and the measure.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hypotest.analysis.inspector import Inspector
from hypotest.analysis.pairing import pair_comparison
from hypotest.analysis.results import SeriesResult
from hypotest.analysis.trial_lookup import MissingTrialsError
from hypotest.plan.comparisons import Comparison, LinearCombination, ShownSeries
from hypotest.plan.flaws import FlawIndex
from hypotest.spec.analysis import AnalysisOptions
from hypotest.stats.frequentist import adjust_pvalues
from hypotest.stats.half_width import HalfWidth
from hypotest.stats.rule import DecisionRule
from hypotest.stats.samples import SampleSummary


class EvaluatedSeries(NamedTuple):
    """The result of one series, with the inputs from which it was computed."""

    result: SeriesResult
    series: ShownSeries
    inspector: Inspector
    flaws: FlawIndex


def add_example_statistics(all_series: Sequence[EvaluatedSeries]) -> list[SeriesResult]:
    """Return the results of one `show` entry with two fields filled in.

    `ci_examples` is the confidence interval. `decided` is 1 or -1 for a significantly positive or negative effect, and
    0 for an effect that is not significant.

    The p-values of the members of one sweep are always corrected by Holm's method, whichever correction the plan uses
    for hypotheses.
    """
    results = []
    # For each sweep, this maps the position of each member in `all_series` to the summary of its effect, or to None if
    # the member cannot be tested.
    samples_by_sweep: dict[object, dict[int, SampleSummary | None]] = defaultdict(dict)
    for position, (result, series, inspector, flaws) in enumerate(all_series):
        sample = None
        if result.mean is not None:
            sample, includes_examples = _summarize(series, inspector)
            if sample and includes_examples:
                half_width = float(HalfWidth(sample).at_level(0.025))  # 2.5% in each tail gives a 95% interval.
                result = dataclasses.replace(result, ci_examples=(result.mean - half_width, result.mean + half_width))
        if _is_difference_in_head_or_position_sweep(series, inspector):
            cells = list(series.value.weights.keys())
            is_flawed = bool(flaws.affecting(cells))
            samples_by_sweep[series.scope, series.term][position] = None if is_flawed else sample
        results.append(result)
    for samples in samples_by_sweep.values():
        signs = _significant_signs(list(samples.values()), all_series[0].inspector.design.plan.analysis)
        for position, sign in zip(samples, signs, strict=True):
            results[position] = dataclasses.replace(results[position], decided=sign)
    return results


def _is_difference_in_head_or_position_sweep(series: ShownSeries, inspector: Inspector) -> bool:
    """Return whether the term belongs to a sweep over heads or positions and has weights that sum to zero."""
    if not series.member:
        return False
    weights = series.value.weights
    # `layer_sweep` returns the sweep over layers, heads, channels or token positions that a cell is part of, if any.
    sweeps = (inspector.design.catalog.layer_sweep(cell) for cell in weights)
    # The sweeps over heads or positions are the ones that the report draws as heat maps.
    return any(sweep and sweep.is_drawn_as_heatmap for sweep in sweeps) and abs(sum(weights.values())) < 1e-9


def _summarize(series: ShownSeries, inspector: Inspector) -> tuple[SampleSummary | None, bool]:
    """Summarise a term as a hypothesis test would. Also return whether the summary includes example variance.

    A term gets an interval over examples if its models have the same weights in every seed, if it is a sweep over heads
    or token positions, or if it is a sweep over layers or channels with one seed. The summary is None for other terms,
    if a trial is missing, or if neither the seeds nor the examples give a variance.
    """
    design, cells = inspector.design, tuple(series.value.weights)
    unit, catalog = design.plan.analysis.unit, design.catalog
    datasets_and_splits = set(map(catalog.scored_data, cells))
    cells_share_examples = len(datasets_and_splits) == 1
    # Under test-time adaptation, the examples of a batch depend on each other. Without it, this batch size is 0.
    examples_depend_on_batch = bool(catalog.adaptation_batch_size(cells))
    pairs_by_example = len(series.seeds) == 1 and cells_share_examples and not examples_depend_on_batch
    if not design.has_example_interval(series) or not (unit == "seed" or (unit == "example" and pairs_by_example)):
        return None, False
    # Treat the term as the comparison `term != 0`, so that its trials are paired as those of a hypothesis are.
    comparison = Comparison(
        left=series.value,
        relation="!=",
        right=LinearCombination("0"),
        margin=0.0,
        seeds=series.seeds,
        scope=series.scope,
        is_constant=False,
    )
    try:
        data = pair_comparison(inspector.lookup, comparison)
    except MissingTrialsError:
        return None, False
    if unit == "example":
        return data.sample, True
    distinct_seeds = inspector.distinct_seed_positions(comparison)  # Seeds that are copies of others are left out.
    has_example_variance = bool(data.example_variation)
    if not has_example_variance and len(distinct_seeds) <= 1:
        return None, False
    positions_by_run_group = [distinct_seeds]  # The comparison is paired, so it has one run group.
    return data.summarize_subset(positions_by_run_group), has_example_variance


def _significant_signs(samples: Sequence[SampleSummary | None], analysis: AnalysisOptions) -> list[int]:
    """Return the sign of each mean that differs significantly from zero after Holm's correction, and 0 for the rest."""
    rule = DecisionRule(analysis)
    # The prediction to be supported is that the mean is not zero.
    all_evidence = [rule.test(sample, "!=", margin=0.0).support if sample else None for sample in samples]
    adjusted = adjust_pvalues([float(evidence.deciding_p) if evidence else 1.0 for evidence in all_evidence], "holm")
    return [
        int(np.sign(sample.means)) if sample and evidence and rule.passes(p, evidence.posterior) else 0
        for sample, evidence, p in zip(samples, all_evidence, adjusted, strict=True)
    ]
