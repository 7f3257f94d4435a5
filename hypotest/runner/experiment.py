"""All trials of a design: the jobs, their running, and the tables that come of them."""

import platform
from collections import defaultdict
from pathlib import Path

import torch

from hypotest.lab.device import describe_device, repeatable
from hypotest.plan.catalog import Cell
from hypotest.plan.design import Design
from hypotest.runner.library import Library
from hypotest.runner.materials import Materials
from hypotest.runner.rehearsal import rehearse
from hypotest.runner.store import Store
from hypotest.runner.tabulation import details_table, examples_table, trials_table
from hypotest.runner.worker import Job
from hypotest.spec.errors import RunError
from hypotest.spec.progress import Listener, Meter
from hypotest.tables.trials import Manifest, Measurements, ModelRecord
from hypotest.version import __version__


class Experiment:
    """Making one checks the design's files and code, and finds its finished work. It writes nothing."""

    def __init__(self, design: Design, library: Library, store_folder: Path) -> None:
        with repeatable():
            self.materials = Materials(design, library)
        cells = defaultdict(list)
        for cell, seed in design.trials():
            cells[cell.model, seed].append(cell)
        store = Store(store_folder)
        self._jobs = [Job(model, seed, wanted, self.materials, store) for (model, seed), wanted in cells.items()]
        with repeatable():
            rehearse(self.materials, (cell for job in self._jobs for cell in job.cells if cell not in job.scores))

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
        jobs, materials = self._jobs, self.materials
        examples = None if materials.design.plan.analysis.unit == "seed" else examples_table(jobs, materials)
        return Measurements(trials_table(jobs), examples, self._manifest(run), details_table(jobs, materials)).signed()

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
                guessing=self.materials.splits[name].largest_shares(),
                names=data.names,
                notes=data.notes,
                cautions=tuple(self.materials.cautions[name]),
                weights={job.seed: str(job.weights_digest) for job in self._jobs if job.model == name},
            )
        return Manifest(
            run=run,
            expected=tuple((*cell, design.catalog.seeds(cell.model)) for cell in design.cells),
            models=models,
            device=describe_device(self.materials.library.device),
            versions={"hypotest": __version__, "python": platform.python_version(), "torch": str(torch.__version__)},
        )
