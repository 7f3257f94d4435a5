"""Turn finished evaluations into the tables that the analysis reads.

An evaluation holds the trials of one network, that is, of one model with one seed.
"""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence

import polars as pl
import torch

from hypotest.lab.blocks import assign_blocks
from hypotest.lab.data.splits import select_split
from hypotest.lab.measures.base import MeasureResult, compute_block_sums
from hypotest.metrics import SampleLimits
from hypotest.plan.catalog import Cell
from hypotest.sources.networks.collector.evaluation import NetworkEvaluation
from hypotest.sources.networks.collector.preflight.checked_inputs import CheckedInputs
from hypotest.spec.blocks import DEFAULT_BLOCK_COUNT
from hypotest.spec.conditions.attack import Attack
from hypotest.spec.trial_diagnostics import CLEAN_ACCURACY, TRIAL_DIAGNOSTICS, VANISHED_GRADIENT_COUNT
from hypotest.trials.example_looks import tabulate_earlier_look, tabulate_scored_looks
from hypotest.trials.manifest import Manifest
from hypotest.trials.measurements import (
    BLOCK_SUMS_SCHEMA,
    CLASS_MEAN_DETAIL,
    CONFIDENCE_BIN_DETAILS,
    DETAILS_SCHEMA,
    EXAMPLES_SCHEMA,
    LAYER_DRIFT_DETAIL,
    TRIAL_COLUMNS,
    TRIALS_SCHEMA,
    Measurements,
)

_ORDINARY_BLOCKS = 0
"""Stands in for the batch size (the column "batch") if the blocks need not keep whole batches together."""


def build_measurements(
    evaluations: Sequence[NetworkEvaluation],
    inputs: CheckedInputs,
    cells_with_blocks: Container[Cell],
    manifest: Manifest,
) -> Measurements:
    """Return all tables with their manifest.

    If the plan has looks over examples, the table of details also says which looks each trial has reached, and holds
    the trials as they were at each earlier look.
    """

    def tabulate(evaluations: Sequence[NetworkEvaluation]) -> Measurements:
        return Measurements(
            build_trials_table(evaluations),
            build_examples_table(evaluations, inputs),
            manifest,
            build_details_table(evaluations, inputs),
            build_blocks_table(evaluations, inputs, cells_with_blocks),
        )

    measurements = tabulate(evaluations)
    if inputs.design.looks_count_examples:
        details = [] if measurements.details is None else [measurements.details]
        looks_reached_by_trial = {
            (cell, evaluation.seed): evaluation.scored_looks(cell)
            for evaluation in evaluations
            for cell in evaluation.cells
        }
        details.append(tabulate_scored_looks(looks_reached_by_trial))
        for size in inputs.design.plan.analysis.looks:
            earlier = tabulate([evaluation.at_earlier_look(size) for evaluation in evaluations])
            details.append(tabulate_earlier_look(size, earlier))
        measurements = dataclasses.replace(measurements, details=pl.concat(details))
    return measurements.with_hashes()


def build_trials_table(evaluations: Sequence[NetworkEvaluation]) -> pl.DataFrame:
    """Return a table with one row for each trial."""
    rows = [
        (evaluation.model, evaluation.seed, cell.condition, cell.measure, evaluation.trials[cell].value)
        for evaluation in evaluations
        for cell in evaluation.cells
    ]
    return pl.DataFrame(rows, schema=TRIALS_SCHEMA, orient="row")


def build_examples_table(evaluations: Sequence[NetworkEvaluation], inputs: CheckedInputs) -> pl.DataFrame | None:
    """Return per-example scores for the cells that are analysed by example, or None if there are no such cells.

    Only each model's first seed is included.
    """
    frames = []
    for evaluation in evaluations:
        for cell in evaluation.cells:
            if (
                cell not in inputs.design.cells_with_example_scores
                or evaluation.seed != inputs.catalog.seeds(evaluation.model)[0]
            ):
                continue
            measure_result = evaluation.load_trial_tensors(cell)
            if "scores" in measure_result:
                scores = _scores_with_labels(measure_result, evaluation, cell, inputs)
                frames.append(_with_trial_columns(scores, evaluation, cell, EXAMPLES_SCHEMA))
    return pl.concat([EXAMPLES_SCHEMA.to_frame(), *frames]) if inputs.design.cells_with_example_scores else None


def build_blocks_table(
    evaluations: Sequence[NetworkEvaluation], inputs: CheckedInputs, cells: Container[Cell]
) -> pl.DataFrame | None:
    """Return the sum of scores in each block for the given cells, or None if no trial has any.

    Under test-time adaptation, the examples of a batch depend on each other. A cell that is adapted, or is compared
    with an adapted cell, therefore gets a further set of blocks for each batch size, in which no batch is divided.

    A user-defined measure that returns a single number has no block sums.
    """
    get_block_of_each_example = functools.cache(
        lambda model, split, batch_size: assign_blocks(select_split(inputs.data[model], split), batch_size)
    )
    trial_keys = []
    block_sums_by_trial = []  # For each item of `trial_keys`, a tensor with the size and the sum of each block.
    batch_sizes_by_cell = defaultdict(list)  # The sizes of the batches that a cell's further sets of blocks keep whole.
    for cell, batch_size in sorted(inputs.design.cells_with_batch_sums):
        batch_sizes_by_cell[cell].append(batch_size)
    for evaluation in evaluations:
        for cell in evaluation.cells:
            if cell not in cells:
                continue
            measure_result = evaluation.load_trial_tensors(cell)
            measure = inputs.catalog.measure(cell)
            for batch_size in (_ORDINARY_BLOCKS, *batch_sizes_by_cell[cell]):
                # The result has "blocks" if the measure has computed its own block sums.
                if "blocks" in measure_result and batch_size == _ORDINARY_BLOCKS:
                    block_sums: torch.Tensor | None = measure_result["blocks"]
                elif "blocks" in measure_result and not measure.allows_any_blocks:
                    # This measure cannot regroup its examples after scoring them, so it has no sums for whole batches.
                    block_sums = None
                else:
                    blocks = get_block_of_each_example(evaluation.model, measure.split, batch_size)
                    block_sums = compute_block_sums(measure, measure_result, blocks[evaluation.scored_positions(cell)])
                if block_sums is not None:
                    block_sums_by_trial.append(block_sums)
                    trial_keys.append((*cell, evaluation.seed, batch_size))
    if not trial_keys:
        return None
    # Give each trial one row per block, in the same order as the concatenated block sums.
    rows = pl.DataFrame(trial_keys, schema=[*TRIAL_COLUMNS, "batch"], orient="row").join(
        pl.select(block=pl.int_range(DEFAULT_BLOCK_COUNT)), how="cross", maintain_order="left_right"
    )
    # Offset the block numbers by the batch size, so that a trial's several sets of blocks have different numbers.
    rows = rows.with_columns(pl.col("block") + DEFAULT_BLOCK_COUNT * pl.col("batch"))
    rows = rows.hstack(pl.DataFrame(torch.cat(block_sums_by_trial).numpy(), schema=["size", "value"], orient="row"))
    # For a measure that is not a mean, the sums come from a jackknife. A block of size 0 can then have a sum.
    is_nonempty_block = (pl.col("size") > 0) | (pl.col("value") != 0)
    return rows.filter(is_nonempty_block).select(BLOCK_SUMS_SCHEMA.names()).cast(BLOCK_SUMS_SCHEMA)


def build_details_table(evaluations: Sequence[NetworkEvaluation], inputs: CheckedInputs) -> pl.DataFrame | None:
    """Return the details that accompany trials, or None if there are none.

    These are the bins of calibration errors, how far a swap has moved each norm layer's statistics (their drift), the
    per-class means of results that are shown by class, and diagnostics about attacks and user-defined functions. A
    metric such as macro-F1 adds its `SampleLimits`. The column `part` names the detail, and `index` is the bin, layer
    or class.
    """
    design = inputs.design

    def detail_frames(evaluation: NetworkEvaluation, cell: Cell) -> Iterator[pl.DataFrame]:
        measure = inputs.catalog.measure(cell)
        # A breakdown is a measure's result by confidence bin or by layer. Sample limits are the numbers that the
        # analysis needs beyond the block sums, for example for the allowance for rare examples.
        has_own_details = measure.recorded_breakdown or measure.stores_sample_limits
        has_custom_step = any(step.is_custom for step in inputs.catalog.steps(cell))
        # If `cell` tests robustness, `clean_cell` measures the accuracy without its attack or corruption.
        clean_cell = inputs.catalog.clean_accuracy_cell(cell)
        has_attack = any(isinstance(step, Attack) for step in inputs.catalog.steps(cell))
        if not (has_own_details or has_custom_step or has_attack or cell in design.cells_shown_by_class or clean_cell):
            return
        measure_result = evaluation.load_trial_tensors(cell)
        diagnostics = {
            name: float(measure_result[name])
            for name in (*TRIAL_DIAGNOSTICS, *SampleLimits._fields)
            if name in measure_result
        }
        if clean_cell:
            diagnostics[CLEAN_ACCURACY] = evaluation.trials[clean_cell].value
        if diagnostics:
            yield pl.DataFrame({"part": list(diagnostics), "value": list(diagnostics.values())}).with_columns(index=0)
        if "bins" in measure_result:
            bins = pl.DataFrame(
                measure_result["bins"].numpy(), schema=list(CONFIDENCE_BIN_DETAILS), orient="row"
            ).with_row_index("index")
            yield bins.unpivot(index="index", variable_name="part")
        # Per-layer values are matched to the names of the layers by position. If a user's function has removed layers,
        # that is no longer possible, so the values are left out.
        if (
            "layers" in measure_result
            and len(measure_result["layers"]) == len(inputs.catalog.norm_layers_by_model[evaluation.model]) > 0
        ):
            layers = pl.DataFrame({"value": measure_result["layers"].numpy()}).with_row_index("index")
            yield layers.with_columns(part=pl.lit(LAYER_DRIFT_DETAIL))
        if cell in design.cells_shown_by_class and "scores" in measure_result:
            # A measure of input gradients gives no score to an example whose gradient vanishes. Leave those out.
            scores = pl.col("value").drop_nans() if VANISHED_GRADIENT_COUNT in measure_result else pl.col("value")
            means = (
                _scores_with_labels(measure_result, evaluation, cell, inputs).group_by(index="label").agg(scores.mean())
            )
            yield means.sort("index").with_columns(part=pl.lit(CLASS_MEAN_DETAIL))

    frames = []
    for evaluation in evaluations:
        for cell in evaluation.cells:
            frames += [
                _with_trial_columns(frame, evaluation, cell, DETAILS_SCHEMA)
                for frame in detail_frames(evaluation, cell)
            ]
    return pl.concat(frames) if frames else None


def _scores_with_labels(
    measure_result: MeasureResult, evaluation: NetworkEvaluation, cell: Cell, inputs: CheckedInputs
) -> pl.DataFrame:
    """Return the score, the label and the position in its split of each example that a trial scores."""
    labels = select_split(inputs.data[cell.model], inputs.catalog.measure(cell).split).labels.cpu()
    positions = torch.arange(len(labels))[evaluation.scored_positions(cell)]
    columns = {"example": positions, "value": measure_result["scores"].double(), "label": labels[positions]}
    return pl.DataFrame({name: column.numpy() for name, column in columns.items()})


def _with_trial_columns(
    rows: pl.DataFrame, evaluation: NetworkEvaluation, cell: Cell, schema: pl.Schema
) -> pl.DataFrame:
    """Add the trial's model, condition, measure and seed to each row, and cast the rows to `schema`."""
    keys = {name: pl.lit(value) for name, value in (cell._asdict() | {"seed": evaluation.seed}).items()}
    return rows.with_columns(**keys).select(schema.names()).cast(schema)
