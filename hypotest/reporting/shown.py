"""The terms that a plan shows without judging them: a figure where they have an axis, and a table."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from hypotest.analysis.results import SeriesResult, Verdicts
from hypotest.plan.design import Design, Series
from hypotest.plan.lab_catalog import LabCatalog
from hypotest.plan.leaks import leak_caution
from hypotest.plan.names import family_of
from hypotest.plan.source import as_number
from hypotest.reporting import charts
from hypotest.reporting.blocks import Block, Inline, caption, code, faint, figure, heading, table, together, warning
from hypotest.reporting.charts import Line, Point
from hypotest.reporting.numbers import plain, with_interval
from hypotest.reporting.strips import Scale
from hypotest.spec.conditions import Swap, steps
from hypotest.spec.errors import listing

T = TypeVar("T")

MOST_ROWS = 12
"""A family with more members than this is only drawn. Its numbers are in verdict.json."""

_SWEEPS = {
    "each_layer": "only the layer on the axis is swapped",
    "first_layers": "the layer on the axis and all before it are swapped",
    "last_layers": "the layer on the axis and all after it are swapped",
}


class _Term(NamedTuple):
    """One term of an entry, for one model and measure: a single series, or a family's."""

    name: str
    results: list[SeriesResult]
    measure: str
    scale: Hashable
    """Equal for terms that can share an axis. Levels and differences cannot, or both would shrink to dots."""
    sweeps: dict[str, str]
    """The layer sweeps that it runs over, by name."""
    families: tuple[str, ...]

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(str(result.member) for result in self.results)

    @property
    def is_numeric(self) -> bool:
        numbers = not self.sweeps and not any(isinstance(as_number(label), str) for label in self.labels)
        return numbers and len(self.results) > 2


def show_section(verdicts: Verdicts, design: Design) -> Iterator[Block]:
    if verdicts.show:
        yield heading("Shown, not judged")
    for name, show in verdicts.show.items():
        terms = _terms(show, design.shows[name], design)
        yield heading(name, 2)
        drawn = [term for term in terms if all(result.mean is not None for result in term.results)]
        yield from _layer_figures([term for term in drawn if term.sweeps])
        yield from _curves([term for term in drawn if term.is_numeric])
        yield from _class_figures(terms)
        yield from _reliability_diagrams(terms)
        listed = [t for t in terms if len(t.results) <= MOST_ROWS or t not in drawn or not (t.sweeps or t.is_numeric)]
        for group in _grouped(listed, lambda term: (term.measure, term.scale)):
            yield _table([result for term in group for result in term.results], group[0].measure)
        yield from map(warning, dict.fromkeys(r.problem for r in show if r.problem and r.mean is not None))
        yield from map(
            warning, leak_caution((c for series in design.shows[name] for c in series.value.weights), design)
        )
    if verdicts.show:
        yield caption("Marks are means over the seeds, with their 95% intervals. In the tables, dots are seeds.")


def _grouped(items: Iterable[T], key: Callable[[T], Hashable], most: int = 10**9) -> Iterator[list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return (group[start : start + most] for group in groups.values() for start in range(0, len(group), most))


def _terms(show: Sequence[SeriesResult], planned: Sequence[Series], design: Design) -> list[_Term]:
    terms, catalog = [], design.catalog
    for pairs in _grouped(zip(show, planned, strict=True), lambda pair: (pair[1].context, pair[1].term)):
        first = pairs[0][1]
        cells, others = list(first.value.weights), pairs[-1][1].value.weights
        measure = listing(dict.fromkeys(cell.measure for cell in cells))
        is_level = abs(sum(first.value.weights.values()) - 1) < 1e-9
        scale = is_level, "share" if all(catalog.is_share(cell.measure) for cell in cells) else measure
        varying = [cell for cell in cells if cell not in others]
        sweeps = {}
        for cell in varying if isinstance(catalog, LabCatalog) else ():
            assert isinstance(catalog, LabCatalog)
            for step in steps(design.plan.conditions[catalog.entry(cell)]):
                if isinstance(step, Swap) and step.sweep and cell.condition.endswith(f"[{first.member}]"):
                    sweeps[catalog.entry(cell)] = str(step.sweep)
        swept = (name for cell in varying for name in cell if name.endswith(f"[{first.member}]"))
        name = f"{first.context.label}: {first.term}" if first.context.label else first.term
        results = [result for result, _ in pairs]
        terms.append(_Term(name, results, measure, scale, sweeps, tuple(dict.fromkeys(map(family_of, swept)))))
    return terms


def _line(term: _Term, xs: Iterable[float]) -> Line:
    return Line(term.name, [Point(x, r.mean or 0.0, r.ci) for x, r in zip(xs, term.results, strict=True)])


def _measures(terms: Sequence[_Term]) -> str:
    return listing(dict.fromkeys(term.measure for term in terms), 3)


def _layer_figures(terms: Sequence[_Term]) -> Iterator[Block]:
    def alone(term: _Term) -> bool:
        return set(term.sweeps.values()) == {"each_layer"}

    for group in _grouped(terms, lambda term: (term.labels, term.scale, alone(term)), charts.MOST_LINES):
        layers = group[0].labels
        lines = [_line(term, range(len(layers))) for term in group]
        sweeps = {name: kind for term in group for name, kind in term.sweeps.items()}
        told: list[Inline] = [["Under ", code(name), f", {_SWEEPS[kind]}. "] for name, kind in sweeps.items()]
        chart = charts.layer_chart(lines, layers, _measures(group), bars=alone(group[0]))
        yield together(figure(chart, f"{listing(t.name for t in group)} at each norm layer."), caption(told))


def _curves(terms: Sequence[_Term]) -> Iterator[Block]:
    for group in _grouped(terms, lambda term: (term.labels, term.scale), charts.MOST_LINES):
        lines = [_line(term, [float(as_number(label)) for label in term.labels]) for term in group]
        across = listing(dict.fromkeys(family for term in group for family in term.families), 3)
        yield figure(
            charts.curve_chart(lines, across, _measures(group)), f"{listing(t.name for t in group)} over {across}."
        )


def _singles(terms: Sequence[_Term]) -> Iterator[tuple[str, _Term, SeriesResult]]:
    """Each series with a name of its own."""
    for term in terms:
        for result in term.results:
            yield term.name.removesuffix(result.term) + result.label, term, result


def _class_figures(terms: Sequence[_Term]) -> Iterator[Block]:
    def axes(single: tuple[str, _Term, SeriesResult]) -> Hashable:
        return single[1].scale, single[2].model, tuple(c.label for c in single[2].classes)

    for group in _grouped((single for single in _singles(terms) if single[2].classes), axes, charts.MOST_LINES):
        lines = [Line(name, [Point(x, c.mean, c.ci) for x, c in enumerate(r.classes)]) for name, _, r in group]
        chart = charts.class_chart(lines, [c.label for c in group[0][2].classes], _measures([t for _, t, _ in group]))
        yield figure(chart, f"{listing(line.name for line in lines)} for each class.")


def _reliability_diagrams(terms: Sequence[_Term]) -> Iterator[Block]:
    panels = [(f"{name}: ECE {plain(r.mean or 0.0, 2)}", r.bins) for name, _, r in _singles(terms) if r.bins]
    for row in _grouped(panels, lambda _: None, charts.PANELS):
        yield figure(charts.reliability_chart(row), f"Reliability diagrams of {listing(name for name, _ in row)}.")
    if panels:
        yield caption(
            "Dots are the accuracy in each bin of confidence, over all seeds; a calibrated network lies on the dashed "
            "line. Bars are each bin’s share of the images."
        )


def _table(group: Sequence[SeriesResult], measure: str) -> Block:
    scale = Scale(value for series in group for value in (*series.values, *(series.ci or ())))
    several = len({series.model for series in group}) > 1
    rows: list[list[Inline]] = []
    for series in group:
        label = code(f"{series.model}: {series.label}" if several else series.label)
        if series.mean is None:
            rows.append([label, faint(str(series.problem)), "not measured", ""])
        else:
            strip = scale.strip(series.mean, series.ci, series.values)
            rows.append([label, strip, with_interval(series.mean, series.ci), str(len(series.seeds))])
    return table(
        [("Term", 32), (measure, 36), ("Mean [95% CI]", 25), ("Seeds", 7)], [*rows, ["", scale.axis(), "", ""]]
    )
