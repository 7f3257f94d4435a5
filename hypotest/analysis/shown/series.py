"""Summarise one shown term over its seeds, with its optional ratio, classes, calibration bins or layers."""

import dataclasses
from collections.abc import Iterator

from hypotest.analysis.inspector import Inspector
from hypotest.analysis.pairing import MissingTrialsError, Pairing, combine
from hypotest.analysis.results import ClassResult, SeriesResult, ShareResult
from hypotest.plan.design import Series
from hypotest.plan.flaws import Flaws
from hypotest.plan.linear import Linear
from hypotest.stats.differences import Differences, Floats, Interval
from hypotest.stats.frequentist import mean_interval, share_of
from hypotest.trials.measurements import CLASS_PART


def describe_series(series: Series, by_class: bool, inspector: Inspector, flaws: Flaws) -> SeriesResult:
    """Return the result of one shown term, with notes on the flaws and methods that affect its cells.

    Missing trials do not raise an error. They are described in the result's `problem`.
    """
    cells = list(series.value.weights)
    notes = *(flaw.problem for flaw in flaws.on(cells)), *inspector.cell_notes(cells)
    return dataclasses.replace(_compute_series(series, by_class, inspector), warnings=tuple(dict.fromkeys(notes)))


def _compute_series(series: Series, by_class: bool, inspector: Inspector) -> SeriesResult:
    lookup = inspector.pairing
    result = SeriesResult(
        label=series.value.label,
        model=series.topic.model,
        measure=series.topic.measure,
        term=series.term,
        member=series.member,
        seeds=series.seeds,
    )
    cells = list(series.value.weights)
    is_bare_cell = len(cells) == 1 and series.value.weights[cells[0]] == 1 and not series.value.constant
    try:
        values = combine(series.value, lookup.by_seed(cells, series.seeds))
        mean, ci = mean_and_interval(values)
        result = dataclasses.replace(result, values=tuple(values.tolist()), mean=mean, ci=ci)
        if series.whole:
            result = dataclasses.replace(result, share=_compute_share(series, series.whole, lookup))
        if by_class:
            return dataclasses.replace(result, classes=tuple(_class_results(series, lookup)))
        if is_bare_cell:
            return inspector.with_parts(result, cells[0])
    except MissingTrialsError as error:
        return dataclasses.replace(result, problem=str(error))
    return result


def mean_and_interval(values: Floats) -> tuple[float, Interval | None]:
    """Return the mean and its 95% t confidence interval, which is None for a single value."""
    sample = Differences(values, float(abs(values).max()), round_off=1e-12)
    return sample.mean, mean_interval(sample) if sample.n > 1 else None


def _compute_share(series: Series, whole: Linear, lookup: Pairing) -> ShareResult:
    values = lookup.by_unit(series.cells, series.seeds)
    denominators = combine(whole, values)
    magnitude = max(float(abs(values[cell]).max()) for cell in whole.weights)
    share, ci = share_of(combine(series.value, values), denominators, magnitude)
    return ShareResult(of=whole.label, whole=float(denominators.mean()), share=share, ci=ci)


def _class_results(series: Series, lookup: Pairing) -> Iterator[ClassResult]:
    """Yield the term's result for each class that all its cells have."""
    class_values = {cell: lookup.parts(cell, CLASS_PART, series.seeds) for cell in series.value.weights}
    for label in sorted(set.intersection(*map(set, class_values.values()))):
        mean, ci = mean_and_interval(
            combine(series.value, {cell: classes[label] for cell, classes in class_values.items()})
        )
        yield ClassResult(label=label, mean=mean, ci=ci)
