"""Lay out a sweep over attention heads or token positions as a map, for a hypothesis or a `show` entry.

A map of heads has a row for each attention layer. A map of positions has a column for each position, labelled with its
token, and a row for each layer, head or channel that is swept with it.
"""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from hypotest.plan.catalog import Catalog, Cell, LayerSweep
from hypotest.plan.names import get_member_label
from hypotest.reporting.context import ReportContext
from hypotest.reporting.figures.heatmaps import MapAxis, Tile, draw_heatmap
from hypotest.spec.conditions.positions import reading_order, split_position_label
from hypotest.spec.formatting import format_number
from hypotest.trials.swept_tokens import SweptTokens

_MAX_TOKEN_CHARACTERS = 14
_MAX_ROW_CHARACTERS = 40


class SweepMap(NamedTuple):
    """A drawn map.

    Attributes:
        svg: The figure.
        noun: What one tile stands for, such as "head".
        explanation: Sentences for the caption that explain the axes, each with a space before it.
    """

    svg: str
    noun: str
    explanation: str = ""


def find_cell_for_heatmap(cells: Iterable[Cell], catalog: Catalog) -> Cell | None:
    """Return the cell that places a term or comparison on a map, or None unless its cells agree on one place."""
    # A cell can be on a map if its condition belongs to a sweep over attention heads or over token positions.
    mapped_cells = [cell for cell in cells if _parse_head(cell) or _get_position_sweep(cell, catalog)]
    return mapped_cells[0] if len({get_member_label(cell.condition) for cell in mapped_cells}) == 1 else None


def _parse_head(cell: Cell) -> tuple[str, int] | None:
    """Return the layer and the head of a condition such as `each[L3H7]`, which may also come from a table."""
    match = re.fullmatch(r"L(\d+)H(\d+)", get_member_label(cell.condition))
    return (match[1], int(match[2])) if match else None


def _get_position_sweep(cell: Cell, catalog: Catalog) -> LayerSweep | None:
    """Return the cell's sweep if it is over token positions. A `LayerSweep` can be over any part of a network."""
    sweep = catalog.layer_sweep(cell)
    return sweep if sweep and sweep.axis == "position" else None


def draw_sweep_map(tiles: Mapping[Cell, Tile], measure: str, context: ReportContext, *, around_zero: bool) -> SweepMap:
    """Draw one tile for each member of a sweep.

    `measure` is the title. `around_zero` centres the colour scale on zero, which suits differences.
    """
    first_cell = next(iter(tiles))
    sweep = _get_position_sweep(first_cell, context.design.catalog)  # This is None for a map of heads.
    # A tile's place is the label of its row, and the number of its head or position.
    places = [_parse_head(cell) or split_position_label(get_member_label(cell.condition)) for cell in tiles]
    row_labels = list(dict.fromkeys(row for row, _ in places))
    if not sweep:
        row_labels.sort(key=int)
    # Negative positions count from the end of a text, so they come last: 0, 1, -2, -1.
    column_numbers = sorted({number for _, number in places}, key=reading_order)
    placed_tiles = {
        (row_labels.index(row), column_numbers.index(number)): tile
        for (row, number), tile in zip(places, tiles.values(), strict=True)
    }
    rows = MapAxis("" if sweep else "attention layer", list(map(_shorten_row_label, row_labels)))
    columns = MapAxis("position" if sweep else "head", list(map(format_number, column_numbers)))
    noun, explanation = "head", ""
    if sweep:
        noun = "tile" if any(row_labels) else "position"
        explanation = f" Under “{sweep.name}”, {sweep.caption}."  # The caption says what each member does.
        model_record = context.measurements.manifest.models[first_cell.model]
        # The run recorded which tokens were at the swept positions, for each condition and measure.
        for swept in model_record.swept_tokens:
            if (swept.condition, swept.measure) == (sweep.name, first_cell.measure):
                columns = _label_with_tokens(column_numbers, swept)
                explanation += _explain_tokens(column_numbers, swept, model_record.example_noun)
    return SweepMap(draw_heatmap(placed_tiles, rows, columns, measure, around_zero=around_zero), noun, explanation)


def _label_with_tokens(positions: list[int], swept: SweptTokens) -> MapAxis:
    labels = [f"{_format_token(swept.tokens[position])}\n{format_number(position)}" for position in positions]
    varying = {index for index, position in enumerate(positions) if position in swept.varying_positions}
    return MapAxis("token and position", labels, varying)


def _explain_tokens(positions: list[int], swept: SweptTokens, example_noun: str) -> str:
    explanation = ""
    if any(position in swept.varying_positions for position in positions):
        explanation += (
            f" The tokens are those of the first {example_noun}, in italics where other {example_noun}s have others."
        )
    if swept.shortest != swept.longest:  # The numbers of tokens in the shortest and the longest text.
        explanation += f" The {example_noun}s have {swept.shortest:,} to {swept.longest:,} tokens."
    if min(positions) < 0:
        explanation += " Negative positions count from the end."
    if len(positions) < swept.longest:
        explanation += " Tokens at other positions are not ablated."
    return explanation


def _format_token(token: str) -> str:
    """Return a token as a short label of one line, with escapes for invisible characters such as newlines."""
    text = token.removeprefix(" ") or token
    text = "".join(char if char.isprintable() else repr(char)[1:-1] for char in text).replace(" ", "␣")
    return text if len(text) <= _MAX_TOKEN_CHARACTERS else f"{text[: _MAX_TOKEN_CHARACTERS - 1]}…"


def _shorten_row_label(label: str) -> str:
    return label if len(label) <= _MAX_ROW_CHARACTERS else f"…{label[1 - _MAX_ROW_CHARACTERS :]}"
