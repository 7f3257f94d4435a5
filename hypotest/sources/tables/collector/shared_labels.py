"""Check that the runs which a plan compares were scored against the same labels.

Examples are paired by their names. If one name has different labels in two runs, the runs have numbered their examples
differently or have used different versions of the test set, and the comparison means nothing.
"""

from collections.abc import Iterator

import polars as pl

from hypotest.plan.catalog import Cell
from hypotest.plan.design import Design
from hypotest.sources.tables.collector.examples import split_by_task
from hypotest.sources.tables.formats.sheets import LINE_COLUMN, Sheet
from hypotest.spec.flaws import Flaw
from hypotest.spec.formatting import strip_sweep_label
from hypotest.spec.notes import Note
from hypotest.trials.measurements import CELL_COLUMNS, unique_cells

_RELATIVE_TOLERANCE = 1e-5
"""How much two numbers may differ and still count as equal, since files may round them differently."""


def check_shared_labels(sheet: Sheet, scores: pl.DataFrame, design: Design) -> Iterator[Flaw | Note]:
    """Yield a flaw wherever compared runs have different labels, and a note if they have different weights.

    `scores` has one row for each trial and example, with its "label", "numeric_label" or "weight".
    """
    for name, options in design.plan.table_measures.items():
        if options.label_column:
            label_type = options.metric.labels if options.metric else None
            column = "numeric_label" if label_type == "number" else "label"
            for lines_phrase, cells in _find_conflicts(sheet, scores.filter(measure=name), column, design):
                yield Flaw(
                    f'One example has different entries in the column "{options.label_column}" on {lines_phrase}, so '
                    "the runs were not scored against the same labels.",
                    "Check that all runs use one version of the test set, and that each example has the same name in "
                    "all of them. Examples of different test sets need different names. "
                    'If a class is only spelled differently, list its spellings under "values".',
                    code="labels_differ",
                    cells=cells,
                    where=("measures", strip_sweep_label(name)),
                )
        elif options.weight:
            for lines_phrase, _ in _find_conflicts(sheet, scores.filter(measure=name), "weight", design):
                yield Note(
                    "weights_differ",
                    f'The runs give one example different weights in "{name}", as on {lines_phrase}. If the weights '
                    "count tokens, values under different tokenizers are not comparable.",
                )
                break


def _find_conflicts(
    sheet: Sheet, rows: pl.DataFrame, column: str, design: Design
) -> Iterator[tuple[str, tuple[Cell, ...]]]:
    """Find the groups of compared cells in which one example has different entries in `column`.

    For each such group, yield a phrase that names two lines of the table that disagree, and the group's cells.
    """
    if rows.is_empty():
        return
    # An analysis that includes the uncertainty from sampling the test examples needs one test set for all seeds.
    # Otherwise each seed may have its own test set, and examples are matched only within a seed.
    key = ["example"] if design.includes_example_uncertainty else ["example", "seed"]
    entry, first = pl.col(column), pl.col(column).first().over(key)
    is_numeric = rows.schema[column].is_numeric()
    differs_from_first = (
        (entry - first).abs() > _RELATIVE_TOLERANCE * entry.abs().mean() if is_numeric else entry != first
    )
    if not rows.select(differs_from_first.any()).item():
        return
    rows_by_cell = {Cell(*cell): part for cell, part in rows.partition_by(CELL_COLUMNS, as_dict=True).items()}
    reported: set[Cell] = set()
    for cells in _groups_on_one_test_set(design):
        present = [cell for cell in cells if cell in rows_by_cell]
        if reported.issuperset(present):
            continue
        group = pl.concat(rows_by_cell[cell] for cell in present)
        conflicts = group.with_columns(first_line=pl.col(LINE_COLUMN).first().over(key)).filter(differs_from_first)
        if not conflicts.is_empty():
            reported.update(present)
            yield sheet.describe_lines(conflicts.select("first_line", LINE_COLUMN).row(0)), unique_cells(group)


def _groups_on_one_test_set(design: Design) -> list[tuple[Cell, ...]]:
    """Return the cells of each comparison, separately for each task, followed by each cell on its own."""
    groups: list[tuple[Cell, ...]] = []
    for comparisons in (*(claim.comparisons + claim.given for claim in design.hypotheses), *design.controls.values()):
        for comparison in comparisons:
            groups += map(tuple, split_by_task(comparison.cells, design))
    return list(dict.fromkeys([*groups, *((cell,) for cell in design.cells)]))
