"""The trials of one network: train or load it, estimate its statistics, and score each condition."""

import functools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch

from hypotest.lab import measures
from hypotest.lab.battery import battery
from hypotest.lab.conditions import bearing_on
from hypotest.lab.device import describe_device
from hypotest.lab.memory import is_out_of_memory
from hypotest.lab.network import Network
from hypotest.lab.snapshots import Snapshot, epochs_of
from hypotest.lab.splits import view
from hypotest.lab.statistics import estimate_table
from hypotest.lab.subjects import Subject
from hypotest.lab.substitutions import Table
from hypotest.lab.training import train
from hypotest.plan.catalog import Cell
from hypotest.plan.design import Design
from hypotest.runner.executors.assignment import Task
from hypotest.runner.store import Artifact, Store, recipe_key
from hypotest.runner.supplies import Supplies
from hypotest.spec.conditions import Condition, Estimate, Step, Swap, Temperature, steps
from hypotest.spec.errors import RunError, blame
from hypotest.spec.measures import ClassOffset, Probe
from hypotest.spec.models import Train
from hypotest.spec.progress import Gauge

TRAINING_COST = 3
"""A training step on an image takes about as long as this many forward passes."""

_FIXED_BATCH = 'The "batch" of {} shapes the result, so it is never made smaller unless the plan says so. '


class Trial(NamedTuple):
    """A stored trial without its images' scores, which would fill the memory of a large study."""

    value: float
    version: str
    device: str


def cells_by_task(design: Design) -> dict[Task, list[Cell]]:
    cells = defaultdict(list)
    for cell, seed in design.trials():
        cells[Task(cell.model, seed)].append(cell)
    return cells


class Job:
    """One model and seed, with the cells that the design wants from that network.

    Statistics and scores are keyed by the digest of the weights, not by the recipe for them. So if a network is ever
    trained anew and comes out differently, no score of the old one is paired with a score of the new.
    """

    def __init__(self, model: str, seed: int, cells: Sequence[Cell], supplies: Supplies, store: Store) -> None:
        self.model, self.seed, self.cells, self.task = model, seed, cells, Task(model, seed)
        self._catalog = supplies.catalog
        self._options = supplies.catalog.model_options[model]
        self._data = supplies.dataset(model)
        self._supplies = supplies
        self._store = store
        self.weights_digest = supplies.inputs[model].weights.get(seed)
        self.diverged = False
        self.trained_on = ""
        self.trials: dict[Cell, Trial] = {}
        self.look_up()

    @property
    def is_finished(self) -> bool:
        return len(self.trials) == len(self.cells)

    def look_up(self) -> None:
        """Take note of what the store holds by now. Another job or another process may have added to it."""
        if self._options.train and not self.is_finished and (weights := self._store.get(self._weights_key())):
            self._note_weights(weights)
        for cell in self.cells if self.weights_digest else ():
            if cell not in self.trials and (scores := self._store.get(self._scores_key(cell))):
                self._note_scores(cell, scores)

    def outcome(self, cell: Cell) -> measures.Outcome:
        if not (scores := self._store.get(self._scores_key(cell))):
            raise RunError(
                f"The stored scores of {cell.named(self.seed)} were damaged just now. Run the command again."
            )
        return scores.tensors

    def cost(self, sizes: Mapping[str, int]) -> int:
        """The work still to do, in forward passes of one image, from the sizes of the splits."""
        classes = len(self._data.classes)
        work: dict[object, int] = {}
        for condition, cells in self._missing().items():
            listed = steps(condition)
            for position, step in enumerate(listed):
                if isinstance(step, Temperature):
                    work[condition, position] = sizes[step.temperature.from_]
                elif isinstance(step, Swap):
                    key = self._table_key(step.estimate, bearing_on(step, listed[:position]))
                    if key not in work:
                        images = step.estimate.images(sizes, classes) * (classes if step.estimate.per_class else 1)
                        work[key] = 0 if self.weights_digest and self._store.get(key) else images
            for measure in map(self._catalog.measure, cells):
                own_pass = measure if isinstance(measure, Probe | ClassOffset) else measure.split
                work[condition, own_pass] = sizes[measure.split]
                if isinstance(measure, Probe):
                    most = measure.per_class * classes if measure.per_class else sizes[measure.fit]
                    work[condition, own_pass] += min(sizes[measure.fit], most)
        if (options := self._options.train) and not self.weights_digest:
            snapshot = self._snapshot()
            epochs = options.epochs - (epochs_of(snapshot) if snapshot else 0)
            work["training"] = TRAINING_COST * epochs * sizes[options.split]
        return sum(work.values())

    def run(self, version: str, gauge: Gauge) -> None:
        """Fill `trials`, storing each piece of work as soon as it is finished."""
        self.look_up()
        if not self.is_finished:
            with self._needing_memory():
                with blame("models", self.model):
                    network = self._network(version, gauge)
                self._measure(Subject(network, self._data, self.seed), version, gauge)

    def _measure(self, plain: Subject, version: str, gauge: Gauge) -> None:
        missing, code = self._missing(), self._supplies.library.code
        wanted: dict[Condition, dict[str, None]] = {condition: {} for condition in missing}
        for condition, cells in missing.items():
            for cell in cells:
                with blame("measures", cell.measure):
                    if measures.reads_outputs(measure := self._catalog.measure(cell), code):
                        wanted[condition][measure.split] = None

        @contextmanager
        def working_on(conditions: Sequence[Condition]) -> Iterator[None]:
            first, others = missing[conditions[0]][0], len(conditions) - 1
            gauge.begin(f"{self.task}: {first.condition}" + f" and {others} more" * bool(others))
            with blame("conditions", self._catalog.entry(first)):
                yield

        tables = functools.partial(self._table, version, gauge)
        for condition, subject in battery(plain, wanted, tables, code, gauge.advance, working_on):
            for cell in missing[condition]:
                gauge.begin(f"{self.task}: {cell.condition}")
                key, measure = self._scores_key(cell), self._catalog.measure(cell)
                with blame("measures", cell.measure):
                    scores = self._store.get(key) or self._put(
                        key, measures.take(subject, measure, code, gauge.advance), version
                    )
                self._note_scores(cell, scores)

    @functools.cached_property
    def _recipe(self) -> tuple[object, ...]:
        return *self._catalog.build(self.model), self._data.digest, self._options.data.normalize, self.seed

    def _key(self, kind: str, *options: object) -> str:
        return recipe_key(kind, self._recipe, self.weights_digest, *options)

    def _weights_key(self, kind: str = "weights") -> str:
        start = self._supplies.starts.get(self.model)
        return recipe_key(kind, self._recipe, self._options.train, *([start.digest] if start else []))

    def _scores_key(self, cell: Cell) -> str:
        return self._key("scores", *self._catalog.procedure(cell))

    def _table_key(self, estimate: Estimate, earlier: tuple[Step, ...]) -> str:
        return self._key("statistics", estimate, *steps(self._catalog.pinned(earlier)))

    def _put(self, key: str, tensors: Mapping[str, torch.Tensor], version: str, replace: bool = False) -> Artifact:
        return self._store.put(key, tensors, version, describe_device(self._data.device), replace=replace)

    def _note_weights(self, weights: Artifact) -> None:
        if weights.digest != self.weights_digest:
            self.weights_digest, self.trials, self.trained_on = weights.digest, {}, weights.device
            self.diverged = any(tensor.isnan().any() for tensor in weights.tensors.values())

    def _note_scores(self, cell: Cell, scores: Artifact) -> None:
        self.trials[cell] = Trial(measures.value_of(scores.tensors), scores.version, scores.device)

    def _missing(self) -> dict[Condition, list[Cell]]:
        missing = defaultdict(list)
        for cell in self.cells:
            if cell not in self.trials:
                missing[self._catalog.condition(cell)].append(cell)
        return missing

    def _network(self, version: str, gauge: Gauge) -> Network:
        if self._options.train is None:
            return self._supplies.loaded(self.model, self.seed)
        weights = self._store.get(self._weights_key()) or self._train(self._options.train, version, gauge)
        self._store.discard(self._weights_key("training"))
        if weights.digest != self.weights_digest:
            self._note_weights(weights)
            self.look_up()
        return self._supplies.network(self.model, self.seed, weights.tensors)

    def _snapshot(self) -> Snapshot | None:
        stored = self._store.get(self._weights_key("training"))
        return stored.tensors if stored else None

    def _train(self, options: Train, version: str, gauge: Gauge) -> Artifact:
        resume = self._snapshot()
        gauge.begin(f"{self.task}: training" + (f", from epoch {epochs_of(resume) + 1}" if resume else ""))
        network, images = self._supplies.network(self.model, self.seed), view(self._data, options.split)
        keep = functools.partial(self._put, self._weights_key("training"), version=version, replace=True)
        self._supplies.check_start(self.model)

        def tick(images: int) -> None:
            gauge.advance(TRAINING_COST * images)

        def warn(warning: str) -> None:
            gauge.warn(f'Model "{self.model}": {warning}')

        with self._needing_memory(_FIXED_BATCH.format("training")):
            train(network, images, options, self.seed, tick, resume, keep, warn)
        return self._put(self._weights_key(), network.module.state_dict(), version)

    def _table(
        self, version: str, gauge: Gauge, subject: Subject, estimate: Estimate, earlier: tuple[Step, ...]
    ) -> Table:
        key = self._table_key(estimate, earlier)
        stored = self._store.get(key)
        if stored is None:
            gauge.begin(f"{self.task}: {'class ' * estimate.per_class}statistics")
            with self._needing_memory(_FIXED_BATCH.format("a swap")):
                stored = self._put(key, estimate_table(subject, estimate, gauge.advance), version)
        return {name: values.to(self._data.device) for name, values in stored.tensors.items()}

    @contextmanager
    def _needing_memory(self, note: str = "") -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            raise RunError(
                f"The device ran out of memory on {self.task}. {note}Free some memory, use fewer --workers or choose "
                "another --device, then run again. Finished work is kept."
            ) from error
