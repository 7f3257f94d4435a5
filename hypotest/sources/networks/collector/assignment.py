"""Describe the work that is sent to a worker process or a Slurm task.

These objects are pickled. The module imports torch only when a worker starts to run jobs.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from hypotest.plan.design import Reach
from hypotest.registration.entries import InputDigests, Version
from hypotest.runner.executors.assignment import Assignment, Task
from hypotest.runner.inputs.runs import RunRecords, RunSetup
from hypotest.spec.progress import Gauge


class Start(NamedTuple):
    """A fingerprint of the initial weights of a user-defined network.

    The user's code may load those weights from a file that the lock does not track, so the worker that trains the
    network checks that it gets the same ones.
    """

    digest: str
    sketch: tuple[float, ...]
    """One number per tensor that is insensitive to rounding, since processors can round the same draws differently."""


class Made(NamedTuple):
    """A checkpoint that a user's command has written.

    Attributes:
        path: The checkpoint's path.
        digest: The hash of its weights.
        earlier_key: The extra values in this network's store keys, if the command was locked in an earlier format.
    """

    path: Path
    digest: str
    earlier_key: dict[str, str] | None = None

    def __repr__(self) -> str:
        # This text is hashed into the name by which a queued Slurm job is found again, so it must not change.
        return f"Made(path={self.path!r}, digest={self.digest!r}, earlier_key={self.earlier_key!r})"


@dataclass(frozen=True, kw_only=True)
class NetworkAssignment(Assignment):
    """Everything that another process needs in order to run a study's jobs.

    Attributes:
        version: The plan as it was locked. The plan's file is not read again, so it may be edited while jobs wait.
        version_hash: The hash of that version's entry in the lock.
        folder: The plan's folder.
        inputs: The hashes of each model's data and checkpoints.
        initial_weights: The fingerprint of each user-defined network that hypotest trains.
        command_checkpoints: The checkpoints that commands have written, by model and seed.
        setup: The settings for tracking the inputs of the user's code.
        seed_budget: The seeds that are needed up to the next look, or None to run all seeds.
        device: The device that the user requested.
    """

    version: Version
    hash: str
    folder: Path
    inputs: dict[str, InputDigests]
    starts: dict[str, Start]
    made: dict[tuple[str, int], Made]
    setup: RunSetup
    reach: Reach | None
    device: str

    @property
    def work(self) -> object:
        return (
            self.store,
            self.hash,
            self.inputs,
            [start.digest for start in self.starts.values()],
            self.reach,
            *self.made.values(),
        )

    def serve(self, number: int, tasks: Iterable[Task], gauge: Gauge) -> Iterator[Task]:
        from hypotest.lab.device import device_of_worker, working
        from hypotest.registration.code import function_files
        from hypotest.runner.inputs.functions import FunctionObserver
        from hypotest.sources.networks.collector.artifacts import TensorStore
        from hypotest.sources.networks.collector.cache import Cache
        from hypotest.sources.networks.collector.inputs import Inputs
        from hypotest.sources.networks.collector.job import Job, cells_by_network, task_of
        from hypotest.sources.networks.collector.stored_code import StoredCode
        from hypotest.sources.networks.collector.versions import library_versions
        from hypotest.sources.networks.status import storage_design

        version = self.version
        design = replace(storage_design(version), reach=self.reach)
        run_records = RunRecords(self.setup)
        for record in run_records.records_with_results(file.full_revision for file in version.code):
            run_records.require_unchanged(record)
        observer = FunctionObserver(run_records, version.plan, function_files(version.plan, self.folder))
        cache = Cache(self.folder, device_of_worker(self.device, number), gauge.begin, observer, may_download=True)
        inputs = Inputs(design, cache, self.inputs, self.starts)
        inputs.made = self.made
        networks = cells_by_network(design, self.made)
        store = TensorStore(self.store, StoredCode(version.code, observer), library_versions(version.plan))
        with cache.running_code(version.plan):
            for task in tasks:
                with working(self.threads, cache.device):
                    for (model, seed), cells in networks.items():
                        if task_of(design, model, seed) == task:
                            Job(model, seed, cells, inputs, store).run(self.hash, gauge)
                yield task
