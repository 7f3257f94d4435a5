"""Import a table: read its files, resolve the plan against it, and build the trials.

Anything ambiguous is an error, and everything that is left out is counted for the report.
"""

import dataclasses
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import polars as pl

from hypotest.plan.catalog import Cell
from hypotest.plan.design import Design
from hypotest.plan.patterns import Match
from hypotest.plan.predictions.mentions import entries_of, mentions, writes
from hypotest.plan.predictions.resolution import resolve
from hypotest.plan.schema import Plan
from hypotest.registration.inventory import Inventory, Runs, marks_of
from hypotest.sources.tables.catalog import TableCatalog
from hypotest.sources.tables.collector import doubts, examples, units
from hypotest.sources.tables.collector.inventories import inventory_of, used
from hypotest.sources.tables.collector.layout import misspelled_columns, wanted_by
from hypotest.sources.tables.collector.placing import Placed, place
from hypotest.sources.tables.collector.values import scores_of
from hypotest.sources.tables.files import table_files, table_pattern
from hypotest.sources.tables.formats.joining import read_sheet
from hypotest.spec.errors import InputError, blame
from hypotest.spec.flaws import Flaw
from hypotest.spec.wording import family_of
from hypotest.trials.manifest import Manifest, TableRecord
from hypotest.trials.measurements import CELL, TRIAL, TRIALS, Measurements

_MAX_SKIPPED_FILE_HINTS = 3


class Imported(NamedTuple):
    """A table after it has been converted to trials.

    Attributes:
        design: The plan, resolved against the table.
        inventory: The names that `design` uses and the hashes of the values, to be recorded in the lock.
        measurements: The trials. Their manifest does not name a run yet.
        unit_counts: The number of clusters in each cell, or the number of examples if there are no clusters.
        hints: Hints for the author. They stay out of the report, because they name rows that the plan does not use.
    """

    design: Design
    inventory: Inventory
    measurements: Measurements
    units: dict[Cell, int]
    hints: tuple[str, ...] = ()


def import_table(plan: Plan, folder: Path, earlier_runs: Runs | None = None, files: Sequence[Match] = ()) -> Imported:
    """Read a plan's table and convert it to trials.

    Args:
        plan: A plan that has a `table`.
        folder: The folder at which the table's path starts.
        earlier_runs: The seeds of the unpaired runs that the table had when it was last read.
        files: The table's files, if the caller has already found them.

    Returns:
        The design, the trials, and what the lock should record about the table.

    Raises:
        InputError: If the table cannot be read, is ambiguous, or does not match the plan.
    """
    pattern = table_pattern(plan, folder)
    files = files or table_files(plan, folder)
    is_in_plan = writes(plan)
    if not files and pattern.is_wild:
        raise InputError(f"no file matches {pattern.path}.", "Paths start at the plan's folder.").at("table", "path")
    # A pattern such as {model}.json also matches configuration files, and models that the plan does not use.
    captured_models = (file.captures.get("model") for file in files)
    plan_models = {name for name in captured_models if name and is_in_plan(family_of(name).strip())}
    hints = []

    def should_skip(file: Match, error: InputError) -> bool:
        hints.append(f"{file.path} is of no model of the plan, and was passed over: {error.problem}")
        return bool(plan_models) and file.captures.get("model") not in plan_models

    with blame("table"):
        options = wanted_by(plan, mentions(entries_of(plan)))
        sheet = read_sheet(pattern.path, files or [Match(pattern.path, pattern.tail, {})], options, should_skip)
        labelled = place(sheet, plan)
    full_inventory = inventory_of(labelled, earlier_runs or {})
    try:
        design = resolve(plan, TableCatalog(plan, full_inventory))
    except InputError as error:
        error.remedy += "".join(f"\n{hint}" for hint in misspelled_columns(sheet, plan))
        raise
    missing_model_notes = doubts.absent_models(labelled.rows, design)
    result = measured([labelled], design, used(full_inventory, design), design.in_blocks, missing_model_notes)
    hints = hints[:_MAX_SKIPPED_FILE_HINTS]
    hints += [f"{note} {hint}" for note, hint in missing_model_notes.items() if hint]
    # Resolve again, now that the inventory has the range of each measure.
    return result._replace(design=resolve(plan, TableCatalog(plan, result.inventory)), hints=tuple(hints))


def measured(
    parts: Sequence[Placed], design: Design, inventory: Inventory, in_blocks: Collection[Cell], notes: Collection[str]
) -> Imported:
    """Build the trials of a design from one or more labelled sheets.

    Args:
        parts: The sheets. No two of them hold the same model.
        design: The design whose trials are needed.
        inventory: The names that the design uses.
        in_blocks: The cells for which block sums of the examples are kept.
        notes: Notes to include among the manifest's warnings.

    Returns:
        The trials, with a copy of `inventory` that also has the measures' ranges and the hashes of the values.

    Raises:
        InputError: If a value cannot be parsed or is out of range, or if rows conflict.
    """
    plan = design.plan
    selections = []
    warnings = list(notes)
    flaws: list[Flaw] = []
    planned_example_counts: dict[str, tuple[int, ...]] = {}
    # The order of the rows matters if only the first runs are used, as in an early look.
    uses_first_runs = bool(plan.analysis.looks)
    for part in parts:
        selection, unused_entries = part.asked(design)
        table = selection.table
        entries, summary_notes = examples.without_summaries(selection.cells)
        examples.require_names(selection.sheet, table, entries)
        selections.append(selection._replace(cells=entries))
        # A `where` filter that lists the examples also fixes their number.
        counts = table.examples or [
            len(values) for column, values in table.kept.items() if column == (table.example or "example")
        ]
        planned_example_counts |= dict.fromkeys(entries["model"].unique(), tuple(counts))
        warnings += [*summary_notes, *doubts.empty_files(part.sheet), *doubts.unlisted_seeds(unused_entries, plan)]
        warnings += doubts.filtered_seeds(part.layout, design)
        flaws += doubts.look_alikes(part.sheet, part.rows, design, bool(part.layout.seeds))
        flaws += doubts.short_rows(part.sheet, entries)
        flaws += doubts.groups_beside_tasks(part.sheet, entries)
        flaws += doubts.dependent_seeds(table, plan, entries)
        if not part.layout.seeds:
            flaws += doubts.not_runs(part.sheet, entries, selection.spare)
            uses_first_runs |= bool(len(unused_entries))

    scores, merged_count, value_notes, value_flaws, failed_trials = scores_of(selections, plan)
    has_example = pl.col("example") != ""
    example_scores = scores.filter(has_example)
    listed_examples = pl.concat(
        selection.cells.filter(has_example).select(*CELL, "example", "cluster") for selection in selections
    )
    duplicates = examples.repeated_items(selections, plan)
    aggregated = examples.over_examples(
        example_scores, listed_examples, design, planned_example_counts, in_blocks, duplicates
    )
    trials = scores.filter(~has_example).select(TRIALS.names()).cast(TRIALS)
    trials = trials.vstack(pl.DataFrame(aggregated.trials, TRIALS, orient="row")).sort(TRIAL)
    if not all(part.layout.seeds for part in parts):
        flaws += doubts.sorted_runs(trials, uses_first_runs)

    record = TableRecord(
        files=len(parts[-1].sheet.files) or 1,
        rows=sum(part.sheet.written_rows or len(part.sheet.cells) for part in parts),
        filtered=sum(part.layout.filtered for part in parts),
        unplaced=sum(part.passed_over for part in parts),
        merged=merged_count,
        warnings=(*aggregated.notes, *value_notes, *warnings),
    )
    manifest = Manifest(
        run="",
        expected=design.expected,
        table=record,
        flaws=(*value_flaws, *flaws),
        gaps=(*failed_trials, *aggregated.gaps),
        clustered=tuple(aggregated.clustered),
    )
    example_values = pl.concat(aggregated.examples) if aggregated.examples else None
    block_sums = pl.concat(aggregated.blocks) if aggregated.blocks else None
    measurements = Measurements(trials, example_values, manifest, blocks=block_sums).signed()
    inventory = dataclasses.replace(
        units.with_spans(inventory, plan, scores, example_scores),
        digest=measurements.digest,
        marks=marks_of(trials.iter_rows(named=True), aggregated.digests),
    )
    return Imported(design, inventory, measurements, aggregated.units)
