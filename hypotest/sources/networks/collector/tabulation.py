"""From finished jobs to the tables that the statistics side reads."""

import functools
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence

import polars as pl
import torch

from hypotest.lab.blocks import blocks_in, sums
from hypotest.lab.data.splits import view
from hypotest.lab.measures.kind import Outcome
from hypotest.plan.catalog import Cell
from hypotest.sources.networks.collector.job import Job
from hypotest.sources.networks.collector.preflight.checked_inputs import CheckedInputs
from hypotest.spec.blocks import BLOCKS
from hypotest.spec.findings import CLEAN, FINDINGS, VANISHED
from hypotest.trials.measurements import BIN_PARTS, BLOCK_SUMS, CLASS_PART, DETAILS, EXAMPLES, LAYER_PART, TRIAL, TRIALS


def trials_table(jobs: Sequence[Job]) -> pl.DataFrame:
    rows = [
        (job.model, job.seed, cell.condition, cell.measure, job.trials[cell].value)
        for job in jobs
        for cell in job.cells
    ]
    return pl.DataFrame(rows, schema=TRIALS, orient="row")


def examples_table(jobs: Sequence[Job], inputs: CheckedInputs) -> pl.DataFrame | None:
    """The scores of one network, which is a model's first."""
    parts = [
        _keyed(_scores(outcome, cell, inputs).with_row_index("example"), job, cell, EXAMPLES)
        for job in jobs
        for cell in job.cells
        if cell in inputs.design.by_example and job.seed == inputs.catalog.seeds(job.model)[0]
        if "scores" in (outcome := job.outcome(cell))
    ]
    return pl.concat([EXAMPLES.to_frame(), *parts]) if inputs.design.by_example else None


def blocks_table(jobs: Sequence[Job], inputs: CheckedInputs, cells: Container[Cell]) -> pl.DataFrame | None:
    """The block sums of those cells, and those by batch. A user's measure that gives a single number has none."""
    blocks = functools.cache(lambda model, split, batch: blocks_in(view(inputs.data[model], split), batch))
    batches, trials, tables = defaultdict(list), [], []
    for cell, size in sorted(inputs.design.in_batches):
        batches[cell].append(size)
    for job, cell in ((own, cell) for own in jobs for cell in own.cells if cell in cells):
        outcome, split = job.outcome(cell), inputs.catalog.measure(cell).split
        if "blocks" in outcome:
            tables.append(outcome["blocks"])
            trials.append((*cell, job.seed, 0))
        elif "scores" in outcome:
            tables += (sums(outcome["scores"], blocks(job.model, split, batch)) for batch in (0, *batches[cell]))
            trials += ((*cell, job.seed, batch) for batch in (0, *batches[cell]))
    if not trials:
        return None
    rows = pl.DataFrame(trials, schema=[*TRIAL, "batch"], orient="row").join(
        pl.select(block=pl.int_range(BLOCKS)), how="cross", maintain_order="left_right"
    )
    rows = rows.with_columns(pl.col("block") + BLOCKS * pl.col("batch"))
    rows = rows.hstack(pl.DataFrame(torch.cat(tables).numpy(), schema=["size", "value"], orient="row"))
    return rows.filter((pl.col("size") > 0) | (pl.col("value") != 0)).select(BLOCK_SUMS.names()).cast(BLOCK_SUMS)


def details_table(jobs: Sequence[Job], inputs: CheckedInputs) -> pl.DataFrame | None:
    """The bins of each calibration error, the layers of each drift, the means of what is shown by class, and what was
    noted beside the trials about robustness and users' functions."""
    design = inputs.design

    def parts(job: Job, cell: Cell) -> Iterator[pl.DataFrame]:
        has_parts = inputs.catalog.measure(cell).parts
        is_own = any(step.is_own for step in inputs.catalog.steps(cell))
        if not (has_parts or is_own or cell in design.shown_by_class or cell in design.clean):
            return
        outcome = job.outcome(cell)
        noted = {name: float(outcome[name]) for name in FINDINGS if name in outcome}
        if clean := design.clean.get(cell):
            noted[CLEAN] = job.trials[clean].value
        if noted:
            yield pl.DataFrame({"part": list(noted), "value": list(noted.values())}).with_columns(index=0)
        if "bins" in outcome:
            bins = pl.DataFrame(outcome["bins"].numpy(), schema=list(BIN_PARTS), orient="row").with_row_index("index")
            yield bins.unpivot(index="index", variable_name="part")
        # Positions name no layers where a user's condition has cut some out.
        if "layers" in outcome and len(outcome["layers"]) == len(inputs.catalog.layers[job.model]) > 0:
            layers = pl.DataFrame({"value": outcome["layers"].numpy()}).with_row_index("index")
            yield layers.with_columns(part=pl.lit(LAYER_PART))
        if cell in design.shown_by_class and "scores" in outcome:
            scores = pl.col("value").drop_nans() if VANISHED in outcome else pl.col("value")
            means = _scores(outcome, cell, inputs).group_by(index="label").agg(scores.mean())
            yield means.sort("index").with_columns(part=pl.lit(CLASS_PART))

    found = [_keyed(part, job, cell, DETAILS) for job in jobs for cell in job.cells for part in parts(job, cell)]
    return pl.concat(found) if found else None


def _scores(outcome: Outcome, cell: Cell, inputs: CheckedInputs) -> pl.DataFrame:
    labels = view(inputs.data[cell.model], inputs.catalog.measure(cell).split).labels
    return pl.DataFrame({"value": outcome["scores"].double().numpy(), "label": labels.cpu().numpy()})


def _keyed(rows: pl.DataFrame, job: Job, cell: Cell, schema: pl.Schema) -> pl.DataFrame:
    keys = {name: pl.lit(value) for name, value in (cell._asdict() | {"seed": job.seed}).items()}
    return rows.with_columns(**keys).select(schema.names()).cast(schema)
