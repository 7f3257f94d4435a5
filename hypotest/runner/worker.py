"""The trials of one network: train or load it, estimate its statistics, and score each condition."""

import functools
from collections import defaultdict
from collections.abc import Sequence

from hypotest.lab import measures
from hypotest.lab.conditions import bearing_on, under
from hypotest.lab.network import Network
from hypotest.lab.splits import view
from hypotest.lab.statistics import estimate_table
from hypotest.lab.subjects import Subject, Table
from hypotest.lab.training import train
from hypotest.plan.catalog import Cell
from hypotest.runner.materials import Materials
from hypotest.runner.store import Artifact, Store, recipe_key
from hypotest.spec.conditions import Condition, Estimate, Step, Swap, Temperature, steps
from hypotest.spec.errors import blame
from hypotest.spec.measures import ClassOffset, Probe
from hypotest.spec.progress import Meter

TRAINING_COST = 3
"""A training step on an image takes about as long as this many forward passes."""


class Job:
    """One model and seed, with the cells that the design wants from that network.

    Statistics and scores are keyed by the digest of the weights, not by the recipe for them. So if a network is ever
    trained anew and comes out differently, no score of the old one is paired with a score of the new.
    """

    def __init__(self, model: str, seed: int, cells: Sequence[Cell], materials: Materials, store: Store) -> None:
        self.model, self.seed, self.cells = model, seed, cells
        self._catalog = materials.catalog
        self._options = materials.catalog.model_options[model]
        self._data = materials.data[model]
        self._materials = materials
        self._store = store
        self.weights_digest = materials.inputs[model].weights.get(seed)
        self.scores: dict[Cell, Artifact] = {}
        self._look_up()

    def cost(self) -> int:
        """The work still to do, in forward passes of one image."""
        sizes, options = self._materials.splits[self.model].sizes, self._options.train
        work: dict[object, int] = {}
        for condition, cells in self._missing().items():
            listed = steps(condition)
            for position, step in enumerate(listed):
                if isinstance(step, Temperature):
                    work[condition, position] = sizes[step.temperature.from_]
                elif isinstance(step, Swap):
                    key = self._table_key(step.estimate, bearing_on(step, listed[:position]))
                    if key not in work:
                        work[key] = (
                            0 if self.weights_digest and self._store.get(key) else self._sample_size(step.estimate)
                        )
            for measure in map(self._catalog.measure, cells):
                own_pass = measure if isinstance(measure, Probe | ClassOffset) else measure.split
                work[condition, own_pass] = sizes[measure.split]
                if isinstance(measure, Probe):
                    most = measure.per_class * len(self._data.classes) if measure.per_class else sizes[measure.fit]
                    work[condition, own_pass] += min(sizes[measure.fit], most)
        training = options.epochs * sizes[options.split] if options and not self.weights_digest else 0
        return TRAINING_COST * training + sum(work.values())

    def run(self, version: str, meter: Meter) -> None:
        """Fill `scores`, storing each piece of work as soon as it is finished."""
        self._look_up()  # another job may have needed the same things
        if not self._missing():
            return
        with blame("models", self.model):
            plain = Subject(self._network(version, meter), self._data, self.seed)
        tables, code = functools.partial(self._table, version, meter), self._materials.library.code
        for condition, cells in self._missing().items():
            with blame("conditions", self._catalog.entry(cells[0])):
                subject = under(condition, plain, tables, code, meter.advance)
            for cell in cells:
                meter.begin(f"{self._name}: {cell.condition}")
                key = self._scores_key(cell)
                with blame("measures", cell.measure):
                    self.scores[cell] = self._store.get(key) or self._store.put(
                        key, measures.take(subject, self._catalog.measure(cell), code, meter.advance), version
                    )

    @property
    def _name(self) -> str:
        return f"{self.model}, seed {self.seed}"

    @functools.cached_property
    def _recipe(self) -> tuple[object, ...]:
        return *self._catalog.build(self.model), self._data.digest, self._options.data.normalize, self.seed

    def _key(self, kind: str, *options: object) -> str:
        return recipe_key(kind, self._recipe, self.weights_digest, *options)

    def _weights_key(self) -> str:
        start = self._materials.starts.get(self.model)
        return recipe_key("weights", self._recipe, self._options.train, *([start] if start else []))

    def _scores_key(self, cell: Cell) -> str:
        return self._key("scores", *self._catalog.procedure(cell))

    def _table_key(self, estimate: Estimate, earlier: tuple[Step, ...]) -> str:
        return self._key("statistics", estimate, *steps(self._catalog.pinned(earlier)))

    def _sample_size(self, estimate: Estimate) -> int:
        classes = len(self._data.classes)
        images = estimate.images(self._materials.splits[self.model].sizes, classes)
        return images * (classes if estimate.per_class else 1)

    def _look_up(self) -> None:
        if self.weights_digest is None and (weights := self._store.get(self._weights_key())):
            self.weights_digest = weights.digest
        for cell in self.cells if self.weights_digest else ():
            if cell not in self.scores and (scores := self._store.get(self._scores_key(cell))):
                self.scores[cell] = scores

    def _missing(self) -> dict[Condition, list[Cell]]:
        missing = defaultdict(list)
        for cell in self.cells:
            if cell not in self.scores:
                missing[self._catalog.condition(cell)].append(cell)
        return missing

    def _network(self, version: str, meter: Meter) -> Network:
        options, materials = self._options.train, self._materials
        if options is None:
            return materials.loaded(self.model, self.seed)
        weights = self._store.get(self._weights_key())
        if weights is None:
            meter.begin(f"{self._name}: training")
            network, images = materials.network(self.model, self.seed), view(self._data, options.split)
            train(network, images, options, self.seed, lambda count: meter.advance(TRAINING_COST * count))
            weights = self._store.put(self._weights_key(), network.module.state_dict(), version)
        if weights.digest != self.weights_digest:
            self.weights_digest, self.scores = weights.digest, {}
            self._look_up()
        return materials.network(self.model, self.seed, weights.tensors)

    def _table(
        self, version: str, meter: Meter, subject: Subject, estimate: Estimate, earlier: tuple[Step, ...]
    ) -> Table:
        key = self._table_key(estimate, earlier)
        stored = self._store.get(key)
        if stored is None:
            meter.begin(f"{self._name}: {'class ' * estimate.per_class}statistics")
            stored = self._store.put(key, estimate_table(subject, estimate, meter.advance), version)
        return {name: values.to(self._data.device) for name, values in stored.tensors.items()}
