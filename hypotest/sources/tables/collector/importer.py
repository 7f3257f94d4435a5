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
from hypotest.plan.patterns import FileMatch
from hypotest.plan.predictions.mentions import find_mentioned_names, make_name_matcher
from hypotest.plan.predictions.resolution import resolve_design
from hypotest.plan.schema import Plan
from hypotest.registration.inputs import SeedsByModelAndCondition, TableInventory, hash_trials
from hypotest.sources.tables.catalog import TableCatalog
from hypotest.sources.tables.collector import diagnostics, examples, plausibility, shared_labels, task_scales, tasks
from hypotest.sources.tables.collector.cells import LabelledSheet, label_rows
from hypotest.sources.tables.collector.inventory import build_inventory, restrict_to_design, trailing_empty_entry_notes
from hypotest.sources.tables.collector.layout import misspelled_column_hints
from hypotest.sources.tables.collector.read_options import read_options_for
from hypotest.sources.tables.collector.values import parse_scores
from hypotest.sources.tables.files import find_table_files, table_pattern
from hypotest.sources.tables.formats.reader import read_sheet
from hypotest.spec.errors import InputError, locate_errors_under
from hypotest.spec.flaws import Flaw
from hypotest.spec.formatting import strip_sweep_label
from hypotest.spec.notes import Note
from hypotest.trials.manifest import Manifest, TableRecord
from hypotest.trials.measurements import CELL_COLUMNS, DETAILS_SCHEMA, TRIAL_COLUMNS, TRIALS_SCHEMA, Measurements

_MAX_SKIPPED_FILE_WARNINGS = 3


class ImportedTable(NamedTuple):
    """A table after it has been converted to trials.

    Attributes:
        design: The plan, resolved against the table.
        inventory: The names that `design` uses and the hashes of the values, to be recorded in the lock.
        measurements: The trials. Their manifest does not name a run yet.
        unit_counts: The number of clusters in each cell, or the number of examples if there are no clusters.
        author_only_warnings: Warnings that only the author sees. They stay out of the report, because they would
            disclose the names of models and files that the plan does not use.
    """

    design: Design
    inventory: TableInventory
    measurements: Measurements
    unit_counts: dict[Cell, int]
    author_only_warnings: tuple[str, ...] = ()


def import_table(
    plan: Plan,
    folder: Path,
    earlier_unpaired_seeds: SeedsByModelAndCondition | None = None,
    files: Sequence[FileMatch] = (),
) -> ImportedTable:
    """Read a plan's table and convert it to trials.

    Args:
        plan: A plan that has a `table`.
        folder: The folder at which the table's path starts.
        earlier_unpaired_seeds: The seeds of the unpaired runs that the table had when it was last read.
        files: The table's files, if the caller has already found them.

    Returns:
        The design, the trials, and what the lock should record about the table.

    Raises:
        InputError: If the table cannot be read, is ambiguous, or does not match the plan.
    """
    pattern = table_pattern(plan, folder)
    files = files or find_table_files(plan, folder)
    is_in_plan = make_name_matcher(plan)
    if not files and pattern.has_wildcards:
        raise InputError(
            f"no file matches {pattern.path}.", "The path is relative to the plan's folder.", code="file_not_found"
        ).at("table", "path")
    # A pattern such as {model}.json also matches configuration files, and models that the plan does not use.
    captured_models = (file.captures.get("model") for file in files)
    planned_models_with_files = {
        name for name in captured_models if name and is_in_plan(strip_sweep_label(name).strip())
    }
    author_warnings = []

    def should_skip(file: FileMatch, error: InputError) -> bool:
        """Return whether an unreadable file may be left out, and record a warning that it was.

        If the result is false, the reader raises `error`. The import then ends, and the warning is never shown.
        """
        text = f"{file.path} belongs to no model of the plan, and was skipped: {error.problem}"
        author_warnings.append(Note("file_skipped", text))
        return bool(planned_models_with_files) and file.captures.get("model") not in planned_models_with_files

    with locate_errors_under("table"):
        options = read_options_for(plan, find_mentioned_names(plan))
        # If nothing was found, read the path anyway, so that the error says what is wrong with it.
        files_to_read = files or [FileMatch(pattern.path, relative_path=pattern.relative_pattern, captures={})]
        sheet = read_sheet(pattern.path, files_to_read, options, should_skip)
        labelled = label_rows(sheet, plan)
    required_models = list(plan.table_models)  # The models that the table must hold.
    # There is a note if what the plan calls examples seem to be whole data sets, which are better treated as tasks.
    task_notes = list(tasks.tasks_as_examples_notes(labelled.rows, plan))
    if plan.table and plan.table.task:  # A benchmark's table must hold every method on every task.
        required_models, task_notes = tasks.find_benchmark_models(sheet, labelled.rows, plan)
    full_inventory = build_inventory(labelled, earlier_unpaired_seeds or {}, required_models)
    try:
        design = resolve_design(plan, TableCatalog(plan, full_inventory))
    except InputError as error:
        error.remedy += "".join(f"\n{hint}" for hint in misspelled_column_hints(sheet, plan))
        raise
    missing_model_notes = diagnostics.find_missing_models(labelled.rows, design)
    # Empty entries after the last of a group's unpaired runs are read as padding, although they might be failed runs.
    padding_notes = trailing_empty_entry_notes(labelled, design)
    result = build_trials(
        [labelled],
        design,
        restrict_to_design(full_inventory, design),
        design.cells_with_block_sums,
        (*missing_model_notes, *task_notes, *padding_notes),
    )
    author_warnings = author_warnings[:_MAX_SKIPPED_FILE_WARNINGS]
    author_warnings += [Note(note.code, f"{note} {hint}") for note, hint in missing_model_notes.items() if hint]
    # Resolve again, now that the inventory has the range of each measure.
    return result._replace(
        design=resolve_design(plan, TableCatalog(plan, result.inventory)), author_only_warnings=tuple(author_warnings)
    )


def build_trials(
    labelled_sheets: Sequence[LabelledSheet],
    design: Design,
    inventory: TableInventory,
    cells_with_block_sums: Collection[Cell],
    notes: Collection[Note],
) -> ImportedTable:
    """Build the trials of a design from one or more labelled sheets.

    Args:
        labelled_sheets: The sheets. No two of them hold the same model.
        design: The design whose trials are needed.
        inventory: The names that the design uses.
        cells_with_block_sums: The cells for which block sums of the examples are kept.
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
    # The order of the rows matters if only the first runs are used, as in an interim analysis.
    uses_first_runs = bool(plan.analysis.looks)
    for labelled in labelled_sheets:
        selection, entries_of_other_seeds = labelled.select_entries(design)
        table = selection.table
        entries, summary_notes = examples.drop_summary_examples(selection.entries)
        examples.require_example_names(selection.sheet, table, entries)
        selections.append(selection._replace(entries=entries))
        # The plan may state the number of examples. It may also list the examples to keep, in the table's `where`
        # filter, which fixes their number too. `required_values` holds such lists by column.
        permitted_counts = table.examples or [
            len(values) for column, values in table.required_values.items() if column == (table.example or "example")
        ]
        planned_example_counts |= dict.fromkeys(entries["model"].unique(), tuple(permitted_counts))
        warnings += [
            *summary_notes,
            *labelled.sheet.notes,
            *diagnostics.empty_file_notes(labelled.sheet),
            *diagnostics.unused_seed_notes(entries_of_other_seeds, plan),
        ]
        warnings += diagnostics.filtered_seed_notes(labelled.layout, design)
        # `seed_location` says where the seeds are, such as in a "column". It is None if the runs have no seeds.
        has_seeds = bool(labelled.layout.seed_location)
        flaws += diagnostics.find_misspelled_names(labelled.sheet, labelled.rows, design, has_seeds=has_seeds)
        flaws += diagnostics.find_short_rows(labelled.sheet, entries)  # These are rows with too few fields.
        flaws += diagnostics.find_averages_counted_as_examples(labelled.sheet, entries)
        flaws += diagnostics.find_dependent_seeds(table, plan, entries)
        if not has_seeds:
            flaws += diagnostics.find_rows_that_are_not_runs(labelled.sheet, entries, selection.unused_columns, plan)
            has_more_runs_than_planned = not entries_of_other_seeds.is_empty()
            uses_first_runs |= has_more_runs_than_planned

    scores, merged_row_count, value_notes, value_flaws, failed_trials = parse_scores(selections, plan)
    scores = task_scales.normalise_scores(scores, selections, plan)
    has_example = pl.col("example") != ""
    example_scores = scores.filter(has_example)
    examples_in_table = pl.concat(
        selection.entries.filter(has_example).select(*CELL_COLUMNS, "example", "cluster") for selection in selections
    )
    duplicates = examples.find_duplicate_examples(selections, plan)
    sheet_for_messages = selections[-1].sheet  # The sheets share one list of files, so any of them can name a line.
    aggregated = examples.aggregate_examples(
        sheet_for_messages,
        example_scores,
        examples_in_table,
        design,
        planned_example_counts,
        cells_with_block_sums,
        duplicates,
    )
    flaws += aggregated.flaws.values()
    # Runs that are compared should give each example the same true label and the same weight.
    for finding in shared_labels.check_shared_labels(sheet_for_messages, example_scores, design):
        if isinstance(finding, Flaw):
            flaws.append(finding)
        else:
            warnings.append(finding)
    trials = scores.filter(~has_example).select(TRIALS_SCHEMA.names()).cast(TRIALS_SCHEMA)
    trials = trials.vstack(pl.DataFrame(aggregated.trials, TRIALS_SCHEMA, orient="row")).sort(TRIAL_COLUMNS)
    task_scales.require_positive_under_log(sheet_for_messages, trials, scores, plan)
    if not all(labelled.layout.seed_location for labelled in labelled_sheets):
        # If the table is sorted by a result, its first runs are the best or the worst, and not a random sample.
        flaws += diagnostics.find_sorted_runs(trials, uses_first_runs)

    table_record = TableRecord(
        n_files=len(labelled_sheets[-1].sheet.files) or 1,
        # `row_count_in_files` is set if a sheet was reshaped. It is the number of rows before that.
        n_rows=sum(labelled.sheet.row_count_in_files or len(labelled.sheet.data) for labelled in labelled_sheets),
        n_filtered_rows=sum(labelled.layout.filtered_row_count for labelled in labelled_sheets),
        n_unlabelled_rows=sum(labelled.unlabelled_row_count for labelled in labelled_sheets),
        n_merged_rows=merged_row_count,  # Rows that repeat a trial are merged into one.
        warnings=(*aggregated.notes, *value_notes, *warnings),
    )
    manifest = Manifest(
        run_entry_hash="",  # The hash of the run's lock entry is filled in later.
        expected_trials=design.expected_trials,
        table=table_record,
        flaws=(*value_flaws, *flaws),
        missing_trials=(*failed_trials, *aggregated.missing_trials),
        cells_with_duplicates=tuple(aggregated.cells_with_duplicates),
    )
    # `unit_scores` has the mean score of each example or cluster, for the first seed.
    unit_scores = pl.concat(aggregated.unit_scores) if aggregated.unit_scores else None
    block_sums = pl.concat(aggregated.block_sums) if aggregated.block_sums else None
    # `details` shows whether each trial has enough examples for its metric, such as by the size of the smaller class.
    details = pl.DataFrame(aggregated.details, DETAILS_SCHEMA, orient="row") if aggregated.details else None
    measurements = Measurements(trials, unit_scores, manifest, details, block_sums).with_hashes()
    inventory = dataclasses.replace(
        plausibility.add_measure_ranges(inventory, plan, scores, example_scores),
        digest=measurements.digest,
        # Later runs detect changes by a hash of each trial's value. `aggregated.trial_hashes` covers the names and the
        # scores of a trial's examples.
        trial_digests=hash_trials(trials.iter_rows(named=True), aggregated.trial_hashes),
    )
    return ImportedTable(design, inventory, measurements, aggregated.unit_counts)
