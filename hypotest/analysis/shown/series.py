"""Summarise one term of a plan's `show` section by its mean and confidence interval over the seeds.

A *series* is one such term for one model and measure, with a value for each seed. Its result may also give the term as
a share of another term, or break it down by class, by calibration bin or by layer.
"""

import dataclasses
from collections.abc import Iterator

from hypotest.analysis.inspector import Inspector
from hypotest.analysis.pairing import evaluate_linear
from hypotest.analysis.results import ClassResult, SeriesResult, ShareResult
from hypotest.analysis.trial_lookup import MissingTrialsError, TrialLookup
from hypotest.plan.comparisons import LinearCombination, ShownSeries
from hypotest.plan.flaws import FlawIndex
from hypotest.spec.notes import Note
from hypotest.stats.differences import Differences, FloatArray, Interval
from hypotest.stats.frequentist import fieller_ratio, mean_confidence_interval
from hypotest.trials.measurements import CLASS_MEAN_DETAIL


def describe_series(series: ShownSeries, by_class: bool, inspector: Inspector, flaws: FlawIndex) -> SeriesResult:
    """Return the result of one shown term, with notes on the flaws that affect its cells and on how they were measured.

    Missing trials do not raise an error. They are described in the result's `problem`.
    """
    # `series.value` is the term as a linear combination of cells, and `weights` maps each cell to its coefficient.
    cells = list(series.value.weights)
    notes = [flaw.to_note(text=flaw.problem) for flaw in flaws.affecting(cells)]
    notes += inspector.cell_notes(cells)
    notes += [
        Note("shown_on_log_scale", f'The values of "{cell.measure}" are natural logarithms, as in the tests.')
        for cell in cells
        if inspector.lookup.design.catalog.task_scale(cell.measure) == "log"
    ]
    return dataclasses.replace(_compute_series(series, by_class, inspector), warnings=tuple(dict.fromkeys(notes)))


def _compute_series(series: ShownSeries, by_class: bool, inspector: Inspector) -> SeriesResult:
    lookup = inspector.lookup
    defaults = series.scope  # The model and measure that apply wherever the term does not name its own.
    result = SeriesResult(
        label=series.value.label,
        model=defaults.model,
        measure=defaults.measure,
        term=series.term,  # The term as the plan writes it.
        member=series.member,  # The label of the sweep member, if the term is a sweep.
        seeds=series.seeds,
    )
    cells = list(series.value.weights)
    is_single_unweighted_cell = len(cells) == 1 and series.value.weights[cells[0]] == 1 and not series.value.constant
    try:
        values = evaluate_linear(series.value, lookup.values_by_seed(cells, series.seeds))
        mean, ci = mean_and_interval(values)
        result = dataclasses.replace(result, values=tuple(values.tolist()), mean=mean, ci=ci)
        if series.denominator:
            result = dataclasses.replace(result, share=_compute_share(series, series.denominator, lookup))
        if by_class:
            return dataclasses.replace(result, classes=tuple(_class_results(series, lookup)))
        if is_single_unweighted_cell:
            # Add the calibration bins or the per-layer values, if the measure has them.
            return inspector.with_details(result, cells[0])
    except MissingTrialsError as error:
        return dataclasses.replace(result, problem=str(error))
    return result


def mean_and_interval(values: FloatArray) -> tuple[float, Interval | None]:
    """Return the mean and its 95% t confidence interval, which is None for a single value."""
    # `Differences` serves for any sample. It treats variation below `round_off * max_magnitude` as rounding error.
    sample = Differences(values, max_magnitude=float(abs(values).max()), round_off=1e-12)
    return sample.mean, mean_confidence_interval(sample) if sample.n > 1 else None


def _compute_share(series: ShownSeries, denominator: LinearCombination, lookup: TrialLookup) -> ShareResult:
    """Return the ratio of the term's mean to the denominator's mean, with Fieller's confidence interval."""
    # There is usually a value for each seed. With a single seed, there may be one for each class, example or block.
    values = lookup.values_by_unit(series.cells, series.seeds)
    denominator_values = evaluate_linear(denominator, values)
    magnitude = max(float(abs(values[cell]).max()) for cell in denominator.weights)
    share, ci = fieller_ratio(evaluate_linear(series.value, values), denominator_values, magnitude)
    denominator_mean = float(denominator_values.mean())
    return ShareResult(of=denominator.label, whole=denominator_mean, share=share, ci=ci)


def _class_results(series: ShownSeries, lookup: TrialLookup) -> Iterator[ClassResult]:
    """Yield the term's result for each class that all its cells have."""
    class_values = {cell: lookup.detail_values(cell, CLASS_MEAN_DETAIL, series.seeds) for cell in series.value.weights}
    shared_class_labels = set.intersection(*(set(values_by_class) for values_by_class in class_values.values()))
    for class_label in sorted(shared_class_labels):
        mean, ci = mean_and_interval(
            evaluate_linear(series.value, {cell: classes[class_label] for cell, classes in class_values.items()})
        )
        yield ClassResult(label=class_label, mean=mean, ci=ci)
