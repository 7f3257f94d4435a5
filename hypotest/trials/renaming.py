"""Reuse stored trials for an amended plan, which may give its models, conditions and measures other names."""

import dataclasses
from collections import defaultdict
from collections.abc import Mapping

import polars as pl

from hypotest.plan.catalog import Cell
from hypotest.plan.design import Design
from hypotest.spec.errors import InputError
from hypotest.trials.measurements import CELL_COLUMNS, TRIALS_SCHEMA, Measurements


def reuse_for_amended_plan(measurements: Measurements, original: Design, amended: Design) -> Measurements:
    """Select the stored trials that an amended plan needs, and give them that plan's names.

    Trials are matched by their definition and not by name. A condition that kept its name but changed its options is
    therefore not mistaken for the old one.

    Args:
        measurements: The stored measurements.
        original: The design for which they were run.
        amended: The design of the amended plan.

    Returns:
        The measurements under the amended plan's names.

    Raises:
        InputError: If the amended plan needs a trial, or per-example scores, that were not stored.
    """
    remedy = 'Run "hypotest run" on the plan. It reuses all finished work.'
    has_example_looks = original.looks_count_examples or amended.looks_count_examples
    if has_example_looks and _get_stopping_settings(original) != _get_stopping_settings(amended):
        problem = "the amendment may change how many examples are needed, and which looks are stored."
        raise InputError(problem, remedy, code="trials_not_run", where=())
    # A trial's identity is its definition without the plan's names. Several cells of the original plan may have the
    # same identity, and only some of them may have been stored with sums over blocks of examples or with per-class
    # values. Sort those last, so that they are the ones that remain in `cell_by_identity`.
    cells = sorted(
        original.cells, key=lambda cell: (cell in original.cells_with_block_sums, cell in original.cells_shown_by_class)
    )
    cell_by_identity = {
        (original.catalog.trial_identity(cell, seed), seed): cell for cell, seed in original.trials(cells)
    }
    original_trials = set(original.trials())
    stored_model_names: dict[str, str] = {}
    stored_cells: dict[Cell, Cell] = {}
    for cell, seed in amended.trials():
        identity = amended.catalog.trial_identity(cell, seed)
        kept_its_name = (cell, seed) in original_trials and original.catalog.trial_identity(cell, seed) == identity
        stored_cell = cell if kept_its_name else cell_by_identity.get((identity, seed))
        if stored_cell is None:
            problem = f"the amended plan needs trials that have not been run, such as {cell.describe_trial(seed)}."
            raise InputError(problem, remedy, code="trials_not_run", where=())
        lacks_blocks = cell in amended.cells_with_block_sums and stored_cell not in original.cells_with_block_sums
        lacks_scores = (
            cell in amended.cells_with_example_scores and stored_cell not in original.cells_with_example_scores
        )
        # Under test-time adaptation, sums of scores are also stored for each batch.
        lacks_batches = any(
            batched_cell == cell and (stored_cell, batch_size) not in original.cells_with_batch_sums
            for batched_cell, batch_size in amended.cells_with_batch_sums
        )
        if lacks_blocks or lacks_scores or lacks_batches:
            problem = f"the amended plan needs a score for each example of {cell}, but those scores were not stored."
            raise InputError(problem, remedy, code="example_scores_not_stored", where=())
        stored_cells[cell] = stored_cell
        stored_model_names[cell.model] = stored_cell.model
        stored_model_names |= dict(
            zip(amended.catalog.source_models(cell), original.catalog.source_models(stored_cell), strict=False)
        )
    return rename_measurements(measurements, amended, stored_cells, stored_model_names)


def _get_stopping_settings(design: Design) -> object:
    """Return the parts of a design that determine how many examples are scored, if the looks are over examples."""
    comparisons = [claim.comparisons for claim in design.hypotheses]
    return (
        design.plan.analysis,
        comparisons,
        design.control_and_given_comparisons,
        design.shows,
        design.cells_shown_by_class,
    )


def rename_measurements(
    measurements: Measurements, design: Design, stored_cells: Mapping[Cell, Cell], stored_model_names: Mapping[str, str]
) -> Measurements:
    """Return the trials of `design` under its names.

    `stored_cells` and `stored_model_names` map each of the design's cells and models to the one under which its trials
    are stored. The manifest's hashes are recomputed only if the stored trials still match the old hashes, so that
    renaming cannot hide an edit.
    """
    new_columns = {f"new {column}": column for column in CELL_COLUMNS}
    schema = {
        **{column: TRIALS_SCHEMA[column] for column in (*CELL_COLUMNS, "seed")},
        **dict.fromkeys(new_columns, pl.String()),
    }
    # Each row holds a trial's stored cell, its seed and its new cell.
    renaming_table = pl.DataFrame(
        [(*stored_cells[cell], seed, *cell) for cell, seed in design.trials()], schema=schema, orient="row"
    )

    def rename(table: pl.DataFrame) -> pl.DataFrame:
        joined = renaming_table.join(table, on=[*CELL_COLUMNS, "seed"], maintain_order="left_right")
        return joined.drop(CELL_COLUMNS).rename(new_columns).select(table.columns)

    new_cells_by_stored_cell = defaultdict(list)
    for cell, stored_cell in stored_cells.items():
        new_cells_by_stored_cell[stored_cell].append(cell)
    manifest = measurements.manifest
    manifest = dataclasses.replace(
        manifest,
        expected_trials=design.expected_trials,
        trial_checksums=(),
        missing_trials=tuple(
            (*new_cell, seed, cause)
            for model, condition, measure, seed, cause in manifest.missing_trials
            for new_cell in new_cells_by_stored_cell[Cell(model, condition, measure)]
        ),
        # These are the cells in which some examples are copies of others.
        cells_with_duplicates=tuple(
            new_cell for cell in manifest.cells_with_duplicates for new_cell in new_cells_by_stored_cell[Cell(*cell)]
        ),
        models={
            name: manifest.models[stored_name]
            for name, stored_name in stored_model_names.items()
            if stored_name in manifest.models
        },
        flaws=tuple(
            dataclasses.replace(
                flaw,
                cells=tuple(new_cell for cell in flaw.cells for new_cell in new_cells_by_stored_cell[Cell(*cell)]),
                where=(),
            )
            for flaw in manifest.flaws
        ),
    )
    # The details are the values by class, confidence bin or layer, and the counts from which flaws are detected.
    optional_tables = measurements.example_scores, measurements.details, measurements.block_sums
    example_scores, details, block_sums = (None if table is None else rename(table) for table in optional_tables)
    result = Measurements(rename(measurements.trials), example_scores, manifest, details, block_sums)
    return result.with_hashes() if measurements.is_intact else result
