"""The trials of one network: train or load it, estimate its statistics, and score each condition."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from hypotest.lab import measures
from hypotest.lab.building import build_network
from hypotest.lab.network import Network
from hypotest.lab.statistics import Table, estimate_table
from hypotest.lab.subjects import Subject
from hypotest.lab.swaps import swapped
from hypotest.lab.training import train
from hypotest.plan.catalog import Cell
from hypotest.runner.materials import Materials
from hypotest.runner.store import Artifact, Store, recipe_key
from hypotest.spec.conditions import Condition, Estimate, Swap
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
        self._options = materials.design.plan.models[model]
        self._data = materials.data[model]
        self._materials = materials
        self._store = store
        self.weights_digest = materials.inputs[model].weights.get(seed)
        self.scores: dict[Cell, Artifact] = {}
        self._look_up()

    def cost(self) -> int:
        """The work still to do, in forward passes of one image."""
        missing = self._missing()
        estimates = {condition.estimate for condition in missing if isinstance(condition, Swap)}
        estimates = {e for e in estimates if not (self.weights_digest and self._store.get(self._key("statistics", e)))}
        size = len(self._data.train)
        epochs = self._options.train.epochs if self._options.train and not self.weights_digest else 0
        options = self._materials.catalog.measure_options
        passes = {(condition, options[cell.measure].split) for condition, cells in missing.items() for cell in cells}
        scoring = sum(len(self._data.splits[split]) for _, split in passes)
        statistics = sum(size if estimate.per_class else size // len(self._data.classes) for estimate in estimates)
        return TRAINING_COST * epochs * size + statistics + scoring

    def run(self, version: str, meter: Meter) -> None:
        """Fill `scores`, storing each piece of work as soon as it is finished."""
        self._look_up()  # another job may have needed the same things
        if not self._missing():
            return
        plain = Subject(self._network(version, meter), self._data, self.seed)
        tables: dict[Estimate, Table] = {}
        for condition, cells in self._missing().items():
            subject = plain
            if isinstance(condition, Swap):
                if condition.estimate not in tables:
                    tables[condition.estimate] = self._table(plain.network, condition.estimate, version, meter)
                subject = swapped(plain, condition, tables[condition.estimate])
            for cell in cells:
                meter.begin(f"{self._name}: {cell.condition}")
                scores = measures.scores(subject, self._materials.catalog.measure_options[cell.measure], meter.advance)
                self.scores[cell] = self._store.put(self._scores_key(cell), {"scores": scores}, version)

    @property
    def _name(self) -> str:
        return f"{self.model}, seed {self.seed}"

    @cached_property
    def _recipe(self) -> tuple[object, ...]:
        options = self._options
        return options.architecture, options.norm, self._data.digest, options.data.normalize, self.seed

    def _key(self, kind: str, *options: object) -> str:
        return recipe_key(kind, self._recipe, self.weights_digest, *options)

    def _weights_key(self) -> str:
        return recipe_key("weights", self._recipe, self._options.train)

    def _scores_key(self, cell: Cell) -> str:
        catalog = self._materials.catalog
        return self._key("scores", catalog.condition(cell), catalog.measure_options[cell.measure])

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
                missing[self._materials.catalog.condition(cell)].append(cell)
        return missing

    def _network(self, version: str, meter: Meter) -> Network:
        options, data, seed = self._options, self._data, self.seed
        if options.train is None:
            return build_network(options, data, seed, self._materials.checkpoint(self.model, seed))
        weights = self._store.get(self._weights_key())
        if weights is None:
            meter.begin(f"{self._name}: training")
            network = build_network(options, data, seed)
            train(network, data.train, options.train, seed, lambda images: meter.advance(TRAINING_COST * images))
            weights = self._store.put(self._weights_key(), network.module.state_dict(), version)
        if weights.digest != self.weights_digest:
            self.weights_digest, self.scores = weights.digest, {}
            self._look_up()
        return build_network(options, data, seed, weights.tensors)

    def _table(self, network: Network, estimate: Estimate, version: str, meter: Meter) -> Table:
        key = self._key("statistics", estimate)
        stored = self._store.get(key)
        if stored is None:
            meter.begin(f"{self._name}: {'class' if estimate.per_class else 'sham'} statistics")
            stored = self._store.put(
                key, estimate_table(network, self._data, estimate, self.seed, meter.advance), version
            )
        return {name: values.to(self._data.device) for name, values in stored.tensors.items()}
