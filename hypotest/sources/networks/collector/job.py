"""The trials of one network: get its weights, estimate its statistics, and score each condition."""

import functools
import math
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import torch

from hypotest.lab import measures
from hypotest.lab.battery import battery
from hypotest.lab.conditions.kind import Means
from hypotest.lab.conditions.statistics import estimate_table
from hypotest.lab.measures.kind import Outcome, outputs_for
from hypotest.lab.memory import needing_memory
from hypotest.lab.subjects import Subject
from hypotest.lab.substitutions import Table
from hypotest.plan.catalog import Cell
from hypotest.plan.design import Design
from hypotest.runner.executors.assignment import Task
from hypotest.runner.store import recipe_key
from hypotest.sources.networks.catalog import CLEAN_MARK, catalog_of
from hypotest.sources.networks.collector.artifacts import Artifact, TensorStore
from hypotest.sources.networks.collector.costs import image_work, measuring_work
from hypotest.sources.networks.collector.images import ImageCache
from hypotest.sources.networks.collector.inputs import Inputs
from hypotest.sources.networks.collector.weights import Weights
from hypotest.spec.conditions import Condition, steps
from hypotest.spec.conditions.kind import Step, bearing_on
from hypotest.spec.conditions.statistics import Estimate
from hypotest.spec.errors import RunError, blame
from hypotest.spec.measures.kind import Costs
from hypotest.spec.progress import Gauge
from hypotest.spec.splits import steps_of
from hypotest.spec.wording import family_of


class Trial(NamedTuple):
    """A stored trial without its images' scores, which would fill the memory of a large study."""

    value: float
    version: str
    device: str


def cells_by_network(design: Design, made: Container[tuple[str, int]]) -> dict[tuple[str, int], list[Cell]]:
    """Source models come first, and may have no cells. What needs a command's checkpoint waits until it is `made`."""
    catalog, is_free = catalog_of(design), not design.plan.all_commands

    def can_run(models: Iterable[str], seed: int) -> bool:
        return is_free or all(
            task in made for task in commands_behind(design, catalog.with_their_sources(models), seed)
        )

    networks = (network for network in design.networks if can_run([network[0]], network[1]))
    cells: dict[tuple[str, int], list[Cell]] = {network: [] for network in networks}
    for cell, seed in design.trials():
        if can_run(catalog.behind(cell), seed):
            cells[cell.model, seed].append(cell)
    return cells


def commands_behind(design: Design, models: Iterable[str], seed: int) -> list[Task]:
    origins = dict.fromkeys(design.catalog.lineage(model)[-1] for model in sorted(models))
    return [Task(origin, seed) for origin in origins if design.plan.models[origin].command]


def task_of(design: Design, model: str, seed: int) -> Task:
    """A network that is trained here stays with those derived from it, or each of their workers would train it."""
    bases = design.catalog.bases(model) if design.plan.models[model].train else ()
    return Task((model, *bases)[-1], seed)


def _told(cell: Cell) -> str:
    return "clean accuracy" if cell.condition.startswith(CLEAN_MARK) else cell.condition


class Job:
    """One model and seed, with the cells that the design wants from that network.

    Statistics and scores are keyed by the digest of the weights, not by the recipe for them. So if a network is ever
    trained anew and comes out differently, no score of the old one is paired with a score of the new.
    """

    def __init__(self, model: str, seed: int, cells: Sequence[Cell], inputs: Inputs, store: TensorStore) -> None:
        self.model, self.seed, self.cells = model, seed, cells
        self._name = f"{model}, seed {seed}"
        self._catalog = inputs.catalog
        self._data = inputs.dataset(model)
        self._inputs = inputs
        self._store = store
        self.weights = Weights(model, seed, inputs, store)
        self._wanted = [*cells, *filter(None, map(inputs.design.clean.get, cells))]
        listed = (step for cell in cells for step in self._catalog.steps(cell))
        self._sources = self.weights.sources_of(listed)
        self.trials: dict[Cell, Trial] = {}
        """The trials of the cells, and of their clean counterparts."""
        self._outdated: set[Cell] = set()
        """The cells whose stored trial is of a measure that is no mean, and lacks the block sums that are wanted."""
        self._scored: str | None = None
        """The digest of the weights that `trials` belong to."""
        self.look_up()

    @property
    def is_finished(self) -> bool:
        return bool(self.weights.digest) and len(self.trials) == len(self._wanted) and not self._outdated

    def look_up(self) -> None:
        """Take note of what the store holds by now. Another job or another process may have added to it."""
        if not self.is_finished:
            self.weights.look_up()
            self._sources.look_up()
            self._look_up_scores()

    def outcome(self, cell: Cell) -> Outcome:
        if not (scores := self._store.get(self._scores_key(cell))):
            raise RunError(
                f"The stored scores of {cell.named(self.seed)} were damaged just now. Run the command again."
            )
        return scores.tensors

    def trial_keys(self) -> list[str]:
        """Return the store's keys of its finished trials."""
        return [key for cell in self.trials if (key := self._scores_key(cell))]

    def work(self, sizes: Mapping[str, int]) -> Costs:
        """What is still to do, from the sizes of the splits."""
        classes, work = len(self._data.classes), self.weights.work(sizes)
        for condition, cells in self._missing().items():
            listed = steps(condition)
            for position, step in enumerate(listed):
                if split := step.averages_over:
                    work[self, "mean", split, listed[:position]] = sizes[split]
                if not (estimate := step.estimate):
                    continue
                if (self, estimate, earlier := bearing_on(estimate, listed[:position])) not in work:
                    images = estimate.images(sizes, classes) * (classes if estimate.per_class else 1)
                    work[self, estimate, earlier] = 0 if self._store.get(self._table_key(estimate, earlier)) else images
            for measure in map(self._catalog.measure, cells):
                work |= image_work(listed, measure.splits, sizes, self.seed, self)
                passes = measuring_work(listed, measure, sizes, classes)
                work |= {(self, condition, key): cost for key, cost in passes.items()}
        return work

    def run(self, version: str, gauge: Gauge) -> None:
        """Fill `trials`, storing each piece of work as soon as it is finished."""
        self.look_up()
        if not self.is_finished:
            with needing_memory(self._name):
                with blame("models", self.model):
                    network = self.weights.network(version, gauge)
                    self._sources.look_up()  # making those weights may have made a source's too
                    self._sources.make(version, gauge)
                self._look_up_scores()
                self._measure(Subject(network, self._data, self.seed), version, gauge)
            for told in network.slow_paths:
                gauge.warn(f'Model "{family_of(self.model)}" is measured more slowly than it could be. {told}')

    def _measure(self, plain: Subject, version: str, gauge: Gauge) -> None:
        missing, code = self._missing(), self._inputs.cache.code
        wanted: dict[Condition, dict[str, None]] = {condition: {} for condition in missing}
        for condition, cells in missing.items():
            for cell in cells:
                with blame("measures", cell.measure):
                    wanted[condition] |= dict.fromkeys(outputs_for(self._catalog.measure(cell), code))

        @contextmanager
        def working_on(conditions: Sequence[Condition]) -> Iterator[None]:
            first, others = missing[conditions[0]][0], len(conditions) - 1
            gauge.begin(f"{self._name}: {_told(first)}" + (f" and {others} more" if others else ""))
            with blame("conditions", self._catalog.entry(first)):
                yield

        tables = functools.partial(self._table, version, gauge)
        outside = ImageCache(self._sources, self._data, self._store, version, gauge, self._name)
        means = Means(code, tables, gauge.advance, outside)
        taken = {condition: list(map(self._catalog.measure, cells)) for condition, cells in missing.items()}
        for condition, subject in battery(plain, wanted, means, working_on, taken):
            for cell in missing[condition]:
                gauge.begin(f"{self._name}: {_told(cell)}")
                if not (scores := self._store.get(self._scores_key(cell))) or self._is_outdated(cell, scores):
                    with blame("measures", cell.measure):
                        outcome = measures.take(subject, self._catalog.measure(cell), code, gauge.advance)
                    if self._sources.have_diverged(steps(condition)):  # whatever the network makes of such images
                        outcome |= {key: outcome[key] * torch.nan for key in outcome.keys() & {"scores", "value"}}
                    scores = self.weights.put(self._scores_key(cell), outcome, version, replace=bool(scores))
                self._note_scores(cell, scores)

    def _key(self, kind: str, listed: tuple[Step, ...], *options: object) -> str | None:
        """A key in the store, or None while these weights or those of a source of the steps are still to be made."""
        if not self.weights.digest or (sources := self._sources.ingredients(listed)) is None:
            return None
        return recipe_key(kind, self.weights.recipe, self.weights.digest, *options, *sources)

    def _scores_key(self, cell: Cell) -> str | None:
        # A measure that is no mean stores its block sums, and copies among the examples share their blocks.
        measure, splits = self._catalog.measure(cell), self._data.splits
        has_copies = not measure.is_mean and any(splits[steps_of(split)[0]].has_copies for split in measure.splits)
        return self._key("scores", self._catalog.steps(cell), *self._catalog.procedure(cell), *["copies"] * has_copies)

    def _table_key(self, estimate: Estimate, earlier: tuple[Step, ...]) -> str | None:
        if estimate.sample:
            estimate = replace(estimate, sample=estimate.sample.pinned(self._catalog.content_of))
        return self._key("statistics", earlier, estimate, *steps(self._catalog.pinned(earlier)))

    def _look_up_scores(self) -> None:
        if self._scored != self.weights.digest:
            self._scored, self.trials, self._outdated = self.weights.digest, {}, set()
        for cell in self._wanted if self._scored else ():
            if (cell not in self.trials or cell in self._outdated) and (
                scores := self._store.get(self._scores_key(cell))
            ):
                self._note_scores(cell, scores)

    def _note_scores(self, cell: Cell, scores: Artifact) -> None:
        self.trials[cell] = Trial(measures.value_of(scores.tensors), scores.version, scores.device)
        self._outdated = self._outdated | {cell} if self._is_outdated(cell, scores) else self._outdated - {cell}

    def _is_outdated(self, cell: Cell, scores: Artifact) -> bool:
        is_wanted = cell in self._inputs.design.in_blocks and not self._catalog.measure(cell).is_mean
        return is_wanted and "blocks" not in scores.tensors and math.isfinite(measures.value_of(scores.tensors))

    def _missing(self) -> dict[Condition, list[Cell]]:
        missing = defaultdict(list)
        for cell in self._wanted:
            if cell not in self.trials or cell in self._outdated:
                missing[self._catalog.condition(cell)].append(cell)
        return missing

    def _table(
        self, version: str, gauge: Gauge, subject: Subject, estimate: Estimate, earlier: tuple[Step, ...]
    ) -> Table:
        key = self._table_key(estimate, earlier)
        stored = self._store.get(key)
        if stored is None:
            gauge.begin(f"{self._name}: {'class ' if estimate.per_class else ''}statistics")
            sample = estimate.sample
            other = self._inputs.other_data(sample.data) if sample and sample.data else None
            with needing_memory(self._name, "a swap"):
                stored = self.weights.put(key, estimate_table(subject, estimate, gauge.advance, other), version)
        return {name: values.to(self._data.device) for name, values in stored.tensors.items()}
