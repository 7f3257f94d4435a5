"""What another process needs to know to run a study's networks. Reading it imports no torch."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from hypotest.plan.design import Reach
from hypotest.registration.entries import InputDigests, Version
from hypotest.runner.executors.assignment import Assignment, Task
from hypotest.runner.inputs.runs import RunRecords, RunSetup
from hypotest.sources.networks.collector.start import Made, Start
from hypotest.spec.progress import Gauge


@dataclass(frozen=True, kw_only=True)
class NetworkAssignment(Assignment):
    version: Version
    """The plan as it was locked. The file is not read again, so it may be edited while jobs wait."""
    hash: str
    """The hash of that version's entry in the lock."""
    folder: Path
    """The plan's."""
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
        runs = RunRecords(self.setup)
        for record in runs.records_with_results(file.full_revision for file in version.code):
            runs.require_unchanged(record)
        observer = FunctionObserver(runs, version.plan, function_files(version.plan, self.folder))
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
