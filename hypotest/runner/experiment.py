"""All trials of a design: the jobs, their running, and the tables that come of them."""

import platform
from collections import defaultdict
from pathlib import Path

import polars as pl
import torch

from hypotest.lab.device import describe_device, repeatable
from hypotest.lab.measures import value_of
from hypotest.lab.splits import view
from hypotest.plan.catalog import Cell
from hypotest.plan.design import Design
from hypotest.runner.library import Library
from hypotest.runner.materials import Materials
from hypotest.runner.store import Store
from hypotest.runner.worker import Job
from hypotest.spec.errors import RunError
from hypotest.spec.progress import Listener, Meter
from hypotest.tables.trials import EXAMPLES, TRIALS, Manifest, Measurements, ModelRecord
from hypotest.version import __version__


class Experiment:
    """Making one reads and checks the design's files and finds its finished work. It computes and writes nothing."""

    def __init__(self, design: Design, library: Library, store_folder: Path) -> None:
        with repeatable():
            self.materials = Materials(design, library)
        cells = defaultdict(list)
        for cell, seed in design.trials():
            cells[cell.model, seed].append(cell)
        store = Store(store_folder)
        self._jobs = [Job(model, seed, wanted, self.materials, store) for (model, seed), wanted in cells.items()]

    def stored(self) -> dict[tuple[Cell, int], str]:
        """The trials that are finished already, each with the hash of the plan's version that it ran under."""
        return {(cell, job.seed): scores.version for job in self._jobs for cell, scores in job.scores.items()}

    def cost(self) -> int:
        """The work left, in forward passes of one image."""
        return sum(job.cost() for job in self._jobs)

    def run(self, version: str, run: str, listener: Listener) -> Measurements:
        """Run the missing trials. `version` and `run` are the hashes of the lock's entries for this run."""
        meter = Meter(listener, self.cost())
        try:
            with repeatable():
                for job in self._jobs:
                    job.run(version, meter)
        except (torch.OutOfMemoryError, MemoryError) as error:
            remedy = "Free some memory or choose another --device, then run again. Finished work is kept."
            raise RunError(f"The device ran out of memory. {remedy}") from error
        by_example = self.materials.design.plan.analysis.unit != "seed"
        return Measurements(self._trials(), self._examples() if by_example else None, self._manifest(run)).signed()

    def _trials(self) -> pl.DataFrame:
        rows = [
            (job.model, job.seed, cell.condition, cell.measure, value_of(job.scores[cell].tensors))
            for job in self._jobs
            for cell in job.cells
        ]
        return pl.DataFrame(rows, schema=TRIALS, orient="row")

    def _examples(self) -> pl.DataFrame:
        parts = [EXAMPLES.to_frame()]
        for job in self._jobs:
            for cell in (cell for cell in job.cells if "scores" in job.scores[cell].tensors):
                split = view(self.materials.data[job.model], self.materials.catalog.measure(cell).split)
                columns = {"value": job.scores[cell].tensors["scores"].numpy(), "label": split.labels.cpu().numpy()}
                keys = {name: pl.lit(value) for name, value in (cell._asdict() | {"seed": job.seed}).items()}
                part = pl.DataFrame(columns).with_row_index("example").with_columns(**keys)
                parts.append(part.select(EXAMPLES.names()).cast(EXAMPLES))
        return pl.concat(parts)

    def _manifest(self, run: str) -> Manifest:
        design, models = self.materials.design, {}
        for name, data in self.materials.data.items():
            normalize = self.materials.normalize[name]
            models[name] = ModelRecord(
                data=data.digest,
                shape=data.shape,
                classes=len(data.classes),
                examples=self.materials.splits[name].sizes,
                mean=normalize.mean,
                std=normalize.std,
                weights={job.seed: str(job.weights_digest) for job in self._jobs if job.model == name},
            )
        return Manifest(
            run=run,
            expected=tuple((*cell, design.catalog.seeds(cell.model)) for cell in design.cells),
            models=models,
            device=describe_device(self.materials.library.device),
            versions={"hypotest": __version__, "python": platform.python_version(), "torch": str(torch.__version__)},
        )
