"""The terms of `show` entries: described over the seeds, never judged."""

import dataclasses
from collections.abc import Iterator

from hypotest.analysis.differences import Differences, Floats
from hypotest.analysis.frequentist import mean_interval
from hypotest.analysis.lab_notes import lab_notes
from hypotest.analysis.pairing import MissingTrialsError, Pairing, combine
from hypotest.analysis.ratios import share_of
from hypotest.analysis.results import BinResult, ClassResult, Interval, LayerResult, SeriesResult, ShareResult
from hypotest.plan.catalog import Cell
from hypotest.plan.design import Design, Series
from hypotest.plan.flaws import Flaws
from hypotest.plan.lab_catalog import LabCatalog
from hypotest.plan.linear import Linear
from hypotest.spec.conditions import Modify, steps
from hypotest.spec.measures import Drift, Ece
from hypotest.tables.trials import BIN_PARTS, CLASS_PART, LAYER_PART, Manifest


def describe_show(
    name: str, design: Design, pairing: Pairing, manifest: Manifest, flaws: Flaws
) -> Iterator[SeriesResult]:
    for series in design.shows[name]:
        cells = list(series.value.weights)
        notes = *(flaw.problem for flaw in flaws.on(cells)), *lab_notes(cells, design, pairing, manifest)
        result = _series(series, bool(design.plan.show[name].by), design, pairing)
        yield dataclasses.replace(result, warnings=tuple(dict.fromkeys(notes)))


def _series(series: Series, by_class: bool, design: Design, pairing: Pairing) -> SeriesResult:
    result = SeriesResult(
        label=series.value.label,
        model=series.context.model,
        measure=series.context.measure,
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
        bare = not others and series.value.weights[first] == 1 and not series.value.constant
        if bare and isinstance(design.catalog, LabCatalog) and isinstance(design.catalog.measure(first), Ece):
            return dataclasses.replace(result, bins=tuple(_bins(first, series.seeds, pairing)))
        if bare and isinstance(design.catalog, LabCatalog) and isinstance(design.catalog.measure(first), Drift):
            names = design.catalog.layers[first.model]
            cut = any(isinstance(step, Modify) for step in steps(design.catalog.condition(first)))
            try:
                layers = pairing.parts(first, LAYER_PART, series.seeds) if names else {}
            except MissingTrialsError:
                if not cut:
                    raise
                return dataclasses.replace(result, problem=f'"{result.label}" has other layers, so none is drawn.')
            found = ((names[index], *mean_and_interval(drifts)) for index, drifts in layers.items())
            return dataclasses.replace(result, layers=tuple(LayerResult(name=n, mean=m, ci=ci) for n, m, ci in found))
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
    """Those that all the term's trials have."""
    parts = {cell: pairing.parts(cell, CLASS_PART, series.seeds) for cell in series.value.weights}
    for label in sorted(set.intersection(*map(set, parts.values()))):
        mean, ci = mean_and_interval(combine(series.value, {cell: classes[label] for cell, classes in parts.items()}))
        yield ClassResult(label=label, mean=mean, ci=ci)


def _bins(cell: Cell, seeds: tuple[int, ...], pairing: Pairing) -> Iterator[BinResult]:
    counts, confidences, hits = (pairing.parts(cell, part, seeds) for part in BIN_PARTS)
    for index, count in counts.items():
        if images := int(count.sum()):
            yield BinResult(
                low=index / len(counts),
                high=(index + 1) / len(counts),
                images=images,
                confidence=float(confidences[index].sum()) / images,
                accuracy=float(hits[index].sum()) / images,
            )
