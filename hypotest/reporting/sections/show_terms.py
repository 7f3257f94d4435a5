"""Group the results of a `show` entry by term, and work out which axis each term can be plotted along.

A term that contains a sweep has one result for each member of the sweep, such as each layer or each noise level.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hypotest.analysis.results import SeriesResult
from hypotest.plan.catalog import NO_CONDITION, Cell, LayerSweep
from hypotest.plan.comparisons import ShownSeries
from hypotest.plan.design import Design
from hypotest.plan.names import get_member_label
from hypotest.plan.numbers import parse_number_or_keep_text
from hypotest.reporting.claims import name_scaled_measure
from hypotest.reporting.grouping import group_by
from hypotest.reporting.sections.sweep_maps import find_cell_for_heatmap
from hypotest.spec.conditions.like import MatchedControl
from hypotest.spec.formatting import format_list, strip_sweep_label
from hypotest.spec.options import to_plan_dict


@dataclass(frozen=True, kw_only=True, eq=False)
class TermDisplay:
    """One term of a `show` entry, for one model and measure.

    Attributes:
        name: The name to use in legends and captions.
        results: The term's single result, or one result for each member of its sweep.
        measure: The name of the measure, or a list of names if the term combines several.
        is_value_of_measure: True if the term is a value of the measure, such as `a` or `(a + b) / 2`. False for a
            difference such as `a - b`.
        value_range: The range of values that the term can take, if that is known.
        scale_key: A key that is equal for terms that can share a y axis. Values and differences never share one,
            because their sizes are too far apart for either to be readable.
        layer_sweeps: The term's sweeps over layers, heads or channels.
        heatmap_cells: A sweep over attention heads or token positions is drawn as a heat map. For such a term, this has
            one cell for each result, whose condition says which head or position the result belongs to.
        swept_options: The names of the options in which the sweep's members differ.
        model_of_each_result: For a table without conditions, the model or expression over models that each result
            stands for. Otherwise empty.
    """

    name: str
    results: list[SeriesResult]
    measure: str
    is_value_of_measure: bool
    value_range: tuple[float, float] | None
    scale_key: Hashable
    layer_sweeps: tuple[LayerSweep, ...]
    heatmap_cells: tuple[Cell, ...]
    swept_options: tuple[str, ...]
    model_of_each_result: tuple[str, ...]

    @property
    def labels(self) -> tuple[str, ...]:
        """The label of each member of the sweep."""
        return tuple(str(result.member) for result in self.results)

    @property
    def is_drawable_as_curve(self) -> bool:
        """Whether the term sweeps over at least three numbers, so that it can be drawn as a curve."""
        has_numeric_labels = not self.layer_sweeps and not any(
            isinstance(parse_number_or_keep_text(label), str) for label in self.labels
        )
        return has_numeric_labels and len(self.results) > 2


def group_into_terms(
    results: Sequence[SeriesResult], planned_series: Sequence[ShownSeries], design: Design
) -> Iterator[TermDisplay]:
    """Group a `show` entry's results into terms.

    A "series" is what one result describes: the values over seeds of one term, for one model, measure and sweep member.
    `planned_series` holds the design's definition of each result's series, in the same order as `results`.
    """
    catalog = design.catalog

    def term_key(pair: tuple[SeriesResult, ShownSeries]) -> Hashable:
        _, series = pair
        # An entry that lists several models or measures shows each term once for each of them.
        model_and_measure = series.scope
        return model_and_measure, series.term

    for pairs in group_by(zip(results, planned_series, strict=True), term_key):
        (_, first), (_, last) = pairs[0], pairs[-1]
        # A series' value is a weighted sum of cells, plus a constant.
        cells = list(first.value.weights)
        # `task_scale` says how a measure is made comparable between tasks, such as "log". It is "none" for raw values,
        # and None if the plan does not say.
        scales = {cell.measure: catalog.task_scale(cell.measure) for cell in cells}
        measure = format_list(name_scaled_measure(name, scale) for name, scale in scales.items())
        is_rescaled = not set(scales.values()) <= {None, "none"}
        # In a difference, the weights sum to 0 instead of 1.
        is_value_of_measure = abs(sum(first.value.weights.values()) - 1) < 1e-9
        is_single_cell = is_value_of_measure and len(cells) == 1 and not first.value.constant
        # The cells that change from the sweep's first member to its last. Their names end in the member's label, as in
        # `noise[0.1]`.
        varying_cells = [cell for cell in cells if cell not in last.value.weights]
        swept_conditions = [cell for cell in varying_cells if cell.condition.endswith(f"[{first.member}]")]
        measure_infos = [catalog.measure_info(cell.measure) for cell in cells]
        # All accuracy-like measures are shares of the examples, and can use one axis.
        is_accuracy_like = not is_rescaled and all(info.is_accuracy_like for info in measure_infos)
        model_and_measure_label = first.scope.label  # It is empty if the entry has only one model and one measure.
        yield TermDisplay(
            name=f"{model_and_measure_label}: {first.term}" if model_and_measure_label else first.term,
            results=[result for result, _ in pairs],
            measure=measure,
            is_value_of_measure=is_value_of_measure,
            value_range=measure_infos[0].value_range if is_single_cell and not is_rescaled else None,
            scale_key=(is_value_of_measure, "share" if is_accuracy_like else measure),
            layer_sweeps=tuple(filter(None, map(catalog.layer_sweep, swept_conditions))),
            heatmap_cells=_find_heatmap_cells([series for _, series in pairs], design),
            swept_options=tuple(dict.fromkeys(_find_swept_options(varying_cells, first, last, design))),
            model_of_each_result=(
                _list_model_names(pairs, is_single_cell) if cells[0].condition == NO_CONDITION else ()
            ),
        )


def _find_heatmap_cells(all_series: Sequence[ShownSeries], design: Design) -> tuple[Cell, ...]:
    """Return, for each series, the cell whose condition names its attention head or token position.

    The result is empty if any series has no such cell.
    """
    cells = []
    for series in all_series:
        swept_cells = [cell for cell in series.value.weights if get_member_label(cell.condition) == series.member]
        cell = find_cell_for_heatmap(swept_cells, design.catalog)
        if not cell:
            return ()
        cells.append(cell)
    return tuple(cells)


def _list_model_names(pairs: Sequence[tuple[SeriesResult, ShownSeries]], is_single_cell: bool) -> tuple[str, ...]:
    """Return the model of each series, for a table without conditions.

    If the term is an expression such as `a - b`, the label of each result is returned instead.
    """
    if is_single_cell:
        return tuple(next(iter(series.value.weights)).model for _, series in pairs)
    return tuple(result.label for result, _ in pairs)


def _find_swept_options(cells: Sequence[Cell], first: ShownSeries, last: ShownSeries, design: Design) -> Iterator[str]:
    """Yield the name of the option that each sweep varies, or the sweep's own name if no varying option is found.

    The option is found by comparing the plan's entries for the first and the last member.
    """
    sections: tuple[Mapping[str, object], ...] = design.plan.models, design.plan.conditions, design.plan.measures
    for cell in cells:
        for name, entries in zip(cell, sections, strict=True):
            if name.endswith(f"[{first.member}]"):
                family = strip_sweep_label(name)
                entry = entries.get(family)
                if isinstance(entry, MatchedControl):  # It has the members of the family that it matches.
                    family = entry.like
                first_and_last_entries = [entries.get(f"{family}[{series.member}]") for series in (first, last)]
                option = (
                    _find_differing_key(*map(to_plan_dict, first_and_last_entries))
                    if all(first_and_last_entries)
                    else None
                )
                yield option or strip_sweep_label(name)


def _find_differing_key(first: Any, second: Any) -> str | None:
    """Return the innermost key at the first place where two nested structures differ, if there is such a key."""
    if isinstance(first, tuple) and isinstance(second, tuple):
        for first_item, second_item in zip(first, second, strict=False):
            if inner_key := _find_differing_key(first_item, second_item):
                return inner_key
    elif isinstance(first, dict) and isinstance(second, dict):
        for key in first:
            if first[key] != second.get(key):
                differing_key: str = _find_differing_key(first[key], second.get(key)) or key
                return differing_key
    return None
