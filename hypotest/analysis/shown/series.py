"""One shown term over the seeds, with its share, classes, bins or layers."""

import dataclasses
from collections.abc import Iterator

from hypotest.analysis.inspector import Inspector
from hypotest.analysis.pairing import MissingTrialsError, Pairing, combine
from hypotest.analysis.results import ClassResult, SeriesResult, ShareResult
from hypotest.plan.design import Series
from hypotest.plan.flaws import Flaws
from hypotest.plan.linear import Linear
from hypotest.stats.differences import Differences, Floats, Interval
from hypotest.stats.frequentist import mean_interval
from hypotest.stats.ratios import share_of
from hypotest.trials.measurements import CLASS_PART


def describe_series(series: Series, by_class: bool, inspector: Inspector, flaws: Flaws) -> SeriesResult:
    cells = list(series.value.weights)
    notes = *(flaw.problem for flaw in flaws.on(cells)), *inspector.cell_notes(cells)
    return dataclasses.replace(_series(series, by_class, inspector), warnings=tuple(dict.fromkeys(notes)))


def _series(series: Series, by_class: bool, inspector: Inspector) -> SeriesResult:
    pairing = inspector.pairing
    result = SeriesResult(
        label=series.value.label,
        model=series.topic.model,
        measure=series.topic.measure,
        term=series.term,
        member=series.member,
        seeds=series.seeds,
    )
    first, *others = cells = list(series.value.weights)
    try:
        values = combine(series.value, pairing.by_seed(cells, series.seeds))
        mean, ci = mean_and_interval(values)
        result = dataclasses.replace(result, values=tuple(values.tolist()), mean=mean, ci=ci)
        if series.whole:
            result = dataclasses.replace(result, share=_share(series, series.whole, pairing))
        if by_class:
            return dataclasses.replace(result, classes=tuple(_classes(series, pairing)))
        if not others and series.value.weights[first] == 1 and not series.value.constant:
            return inspector.with_parts(result, first)
    except MissingTrialsError as gap:
        return dataclasses.replace(result, problem=str(gap))
    return result


def mean_and_interval(values: Floats) -> tuple[float, Interval | None]:
    sample = Differences(values, float(abs(values).max()), round_off=1e-12)
    return sample.mean, mean_interval(sample) if sample.n > 1 else None


def _share(series: Series, whole: Linear, pairing: Pairing) -> ShareResult:
    values = pairing.by_unit(series.cells, series.seeds)
    wholes, largest = combine(whole, values), max(float(abs(values[cell]).max()) for cell in whole.weights)
    share, ci = share_of(combine(series.value, values), wholes, largest)
    return ShareResult(of=whole.label, whole=float(wholes.mean()), share=share, ci=ci)


def _classes(series: Series, pairing: Pairing) -> Iterator[ClassResult]:
    """The term's value in each class that all its trials have."""
    parts = {cell: pairing.parts(cell, CLASS_PART, series.seeds) for cell in series.value.weights}
    for label in sorted(set.intersection(*map(set, parts.values()))):
        mean, ci = mean_and_interval(combine(series.value, {cell: classes[label] for cell, classes in parts.items()}))
        yield ClassResult(label=label, mean=mean, ci=ci)
