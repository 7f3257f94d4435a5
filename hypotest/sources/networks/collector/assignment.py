"""What another process needs to know to run a study's networks. Reading it imports no torch."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from hypotest.plan.design import Reach
from hypotest.registration.lock import InputDigests, Version
from hypotest.runner.executors.assignment import Assignment, Task
from hypotest.sources.networks.collector.start import Made, Start
from hypotest.spec.errors import RunError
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
    reads: dict[str, str]
    """The digests of the files that the code is known to read, by their paths from `folder`."""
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
        from hypotest.registration.code import code_files
        from hypotest.sources.networks.collector.artifacts import TensorStore
        from hypotest.sources.networks.collector.cache import Cache
        from hypotest.sources.networks.collector.inputs import Inputs
        from hypotest.sources.networks.collector.job import Job, cells_by_network, task_of
        from hypotest.sources.networks.status import network_design

        version = self.version
        design = replace(network_design(version), reach=self.reach)
        cache = Cache(self.folder, device_of_worker(self.device, number), gauge.begin, may_download=True)
        inputs = Inputs(design, cache, self.inputs, self.starts)
        inputs.made = self.made
        networks, store = cells_by_network(design, self.made), TensorStore(self.store, cache, version.code)
        with cache.running_code(version.plan):
            edited = [file.path for file in set(code_files(version.plan, self.folder)) - set(version.code)]
            edited += [path for path, digest in self.reads.items() if not cache.reads.hold({path: digest}, ())]
            for path in edited:
                raise RunError(f"{path} changed during the run. Undo that or amend the plan, then run again.")
            for task in tasks:
                with working(self.threads, cache.device):
                    for (model, seed), cells in networks.items():
                        if task_of(design, model, seed) == task:
                            Job(model, seed, cells, inputs, store).run(self.hash, gauge)
                yield task
