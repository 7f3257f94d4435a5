"""The series of a `show` entry, gathered into terms that know what they could be drawn against."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hypotest.analysis.results import SeriesResult
from hypotest.plan.catalog import NO_CONDITION, Cell, LayerSweep
from hypotest.plan.design import Design, Series
from hypotest.plan.numbers import as_number
from hypotest.reporting.grouping import grouped
from hypotest.spec.options import as_written
from hypotest.spec.wording import family_of, listing


@dataclass(frozen=True, kw_only=True, eq=False)
class Term:
    """One term of an entry, for one model and measure: a single series, or a family's."""

    name: str
    results: list[SeriesResult]
    measure: str
    is_level: bool
    """Whether it is a value of the measure, and not a difference of values."""
    span: tuple[float, float] | None
    scale: Hashable
    """Terms that agree in this can share an axis. Levels and differences cannot, or both would shrink to dots."""
    layer_sweeps: tuple[LayerSweep, ...]
    swept: tuple[str, ...]
    """What its members differ in."""
    models: tuple[str, ...]
    """In a table without conditions, this is the model, or the expression over models, that each result is."""

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(str(result.member) for result in self.results)

    @property
    def is_numeric(self) -> bool:
        numbers = not self.layer_sweeps and not any(isinstance(as_number(label), str) for label in self.labels)
        return numbers and len(self.results) > 2


def terms_of(show: Sequence[SeriesResult], planned: Sequence[Series], design: Design) -> Iterator[Term]:
    catalog = design.catalog
    for pairs in grouped(zip(show, planned, strict=True), lambda pair: (pair[1].topic, pair[1].term)):
        first, last = pairs[0][1], pairs[-1][1]
        cells = list(first.value.weights)
        measure = listing(dict.fromkeys(cell.measure for cell in cells))
        is_level = abs(sum(first.value.weights.values()) - 1) < 1e-9
        bare = is_level and len(cells) == 1 and not first.value.constant
        varying = [cell for cell in cells if cell not in last.value.weights]
        members = [cell for cell in varying if cell.condition.endswith(f"[{first.member}]")]
        yield Term(
            name=f"{first.topic.label}: {first.term}" if first.topic.label else first.term,
            results=[result for result, _ in pairs],
            measure=measure,
            is_level=is_level,
            span=catalog.span(cells[0].measure) if bare else None,
            scale=(is_level, "share" if all(catalog.is_share(cell.measure) for cell in cells) else measure),
            layer_sweeps=tuple(filter(None, map(catalog.layer_sweep, members))),
            swept=tuple(dict.fromkeys(_swept(varying, first, last, design))),
            models=tuple(
                next(iter(series.value.weights)).model if bare else result.label
                for result, series in pairs
                if cells[0].condition == NO_CONDITION
            ),
        )


def _swept(cells: Sequence[Cell], first: Series, last: Series, design: Design) -> Iterator[str]:
    """The option that each family sweeps; where the plan does not tell, the family's name."""
    sections: tuple[Mapping[str, object], ...] = design.plan.models, design.plan.conditions, design.plan.measures
    for cell in cells:
        for name, entries in zip(cell, sections, strict=True):
            if name.endswith(f"[{first.member}]"):
                ends = [entries.get(f"{family_of(name)}[{series.member}]") for series in (first, last)]
                yield (all(ends) and _differing_key(*map(as_written, ends))) or family_of(name)


def _differing_key(one: Any, other: Any) -> str | None:
    if isinstance(one, tuple) and isinstance(other, tuple):
        return next(filter(None, map(_differing_key, one, other)), None)
    if isinstance(one, dict) and isinstance(other, dict):
        return next(
            (_differing_key(one[key], other.get(key)) or key for key in one if one[key] != other.get(key)), None
        )
    return None
