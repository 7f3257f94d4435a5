"""What the examples add to shown terms: an interval for one network, and the heads of a sweep that stand out."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence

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

Shown = tuple[SeriesResult, Series, Inspector, Flaws]
"""A term's result, with what it was described from."""


def with_examples(show: Sequence[Shown]) -> list[SeriesResult]:
    """The results of one entry. Holm's correction runs over the heads of each term, whatever the plan's own is."""
    results, maps = [], defaultdict[object, dict[int, Sample | None]](dict)
    for position, (result, series, inspector, flaws) in enumerate(show):
        sample, has_examples = _sample(series, inspector) if result.mean is not None else (None, False)
        if sample and has_examples and result.mean is not None:
            half = float(HalfWidth(sample).at(0.025))
            result = dataclasses.replace(result, ci_examples=(result.mean - half, result.mean + half))
        cells = list(series.value.weights)
        sweeps = filter(None, map(inspector.design.catalog.layer_sweep, cells))
        if series.member and any(s.axis == "head" for s in sweeps) and abs(sum(series.value.weights.values())) < 1e-9:
            maps[series.topic, series.term][position] = None if list(flaws.on(cells)) else sample
        results.append(result)
    for samples in maps.values():
        signs = _signs(list(samples.values()), show[0][2].design.plan.analysis)
        for position, sign in zip(samples, signs, strict=True):
            results[position] = dataclasses.replace(results[position], decided=sign)
    return results


def _sample(series: Series, inspector: Inspector) -> tuple[Sample | None, bool]:
    """The term's values as a hypothesis would take them, and whether the examples have a part in that."""
    design, cells = inspector.design, tuple(series.value.weights)
    unit, catalog = design.plan.analysis.unit, design.catalog
    is_paired = len(series.seeds) == 1 and len(set(map(catalog.images, cells))) == 1 and not catalog.cluster(cells)
    if not design.shows_examples(series) or not (unit == "seed" or (unit == "example" and is_paired)):
        return None, False
    comparison = Comparison(series.value, "!=", Linear("0"), 0.0, series.seeds, series.topic, by_construction=False)
    try:
        paired = inspector.pairing.pair(comparison)
    except MissingTrialsError:
        return None, False
    if unit == "example":
        return paired.sample, True
    distinct = inspector.distinct(comparison)
    if not paired.examples:
        return (paired.keeping([distinct]) if distinct[1:] else None), False
    return paired.keeping([distinct]), True


def _signs(samples: Sequence[Sample | None], analysis: Analysis) -> list[int]:
    tested = [weigh_comparison(sample, "!=", 0.0, analysis).support if sample else None for sample in samples]
    adjusted = corrected([float(own.p_skew) if own else 1.0 for own in tested], "holm")
    return [
        int(np.sign(sample.means)) if sample and own and meets(p, own.posterior, analysis) else 0
        for sample, own, p in zip(samples, tested, adjusted, strict=True)
    ]
