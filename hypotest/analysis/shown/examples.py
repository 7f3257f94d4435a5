"""Add statistics that depend on per-example scores to shown terms.

These are a confidence interval that includes the variance from sampling examples, and, in a sweep over attention heads,
a mark on each head whose effect is significant.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hypotest.analysis.inspector import Inspector
from hypotest.analysis.pairing import MissingTrialsError
from hypotest.analysis.results import SeriesResult
from hypotest.plan.design import Comparison, Series
from hypotest.plan.flaws import Flaws
from hypotest.plan.linear import Linear
from hypotest.spec.analysis import Analysis
from hypotest.stats.evidence import meets, weigh_comparison
from hypotest.stats.frequentist import corrected
from hypotest.stats.half_width import HalfWidth
from hypotest.stats.samples import Sample


class Shown(NamedTuple):
    """A shown term's result, with the inputs from which it was computed."""

    result: SeriesResult
    series: Series
    inspector: Inspector
    flaws: Flaws


def with_examples(terms: Sequence[Shown]) -> list[SeriesResult]:
    """Return the results of one `show` entry with `ci_examples` and `decided` filled in where they apply.

    The heads of each term are always corrected by Holm's method, whichever correction the plan uses for hypotheses.
    """
    results = []
    head_sweeps: dict[object, dict[int, Sample | None]] = defaultdict(dict)
    for position, (result, series, inspector, flaws) in enumerate(terms):
        sample = None
        if result.mean is not None:
            sample, includes_examples = _summarize(series, inspector)
            if sample and includes_examples:
                half_width = float(HalfWidth(sample).at(0.025))
                result = dataclasses.replace(result, ci_examples=(result.mean - half_width, result.mean + half_width))
        if _is_difference_in_head_sweep(series, inspector):
            is_flawed = bool(list(flaws.on(list(series.value.weights))))
            head_sweeps[series.topic, series.term][position] = None if is_flawed else sample
        results.append(result)
    for samples in head_sweeps.values():
        signs = _significant_signs(list(samples.values()), terms[0].inspector.design.plan.analysis)
        for position, sign in zip(samples, signs, strict=True):
            results[position] = dataclasses.replace(results[position], decided=sign)
    return results


def _is_difference_in_head_sweep(series: Series, inspector: Inspector) -> bool:
    """Return whether the term belongs to a sweep over attention heads and has weights that sum to zero."""
    if not series.member:
        return False
    weights = series.value.weights
    sweeps = (inspector.design.catalog.layer_sweep(cell) for cell in weights)
    return any(sweep and sweep.axis == "head" for sweep in sweeps) and abs(sum(weights.values())) < 1e-9


def _summarize(series: Series, inspector: Inspector) -> tuple[Sample | None, bool]:
    """Summarise a term as a hypothesis test would. Also return whether the summary includes example variance."""
    design, cells = inspector.design, tuple(series.value.weights)
    unit, catalog = design.plan.analysis.unit, design.catalog
    pairs_by_example = (
        len(series.seeds) == 1 and len(set(map(catalog.images, cells))) == 1 and not catalog.cluster(cells)
    )
    if not design.shows_examples(series) or not (unit == "seed" or (unit == "example" and pairs_by_example)):
        return None, False
    comparison = Comparison(series.value, "!=", Linear("0"), 0.0, series.seeds, series.topic, by_construction=False)
    try:
        data = inspector.pairing.pair(comparison)
    except MissingTrialsError:
        return None, False
    if unit == "example":
        return data.sample, True
    distinct = inspector.distinct(comparison)
    if not data.examples:
        return (data.keeping([distinct]) if len(distinct) > 1 else None), False
    return data.keeping([distinct]), True


def _significant_signs(samples: Sequence[Sample | None], analysis: Analysis) -> list[int]:
    """Return the sign of each mean that differs significantly from zero after Holm's correction, and 0 for the rest."""
    all_evidence = [weigh_comparison(sample, "!=", 0.0, analysis).support if sample else None for sample in samples]
    adjusted = corrected([float(evidence.p_skew) if evidence else 1.0 for evidence in all_evidence], "holm")
    return [
        int(np.sign(sample.means)) if sample and evidence and meets(p, evidence.posterior, analysis) else 0
        for sample, evidence, p in zip(samples, all_evidence, adjusted, strict=True)
    ]
