"""Run the trials of one network: get its weights, apply each condition, and take each measure."""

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
    """A stored trial without its per-example scores, which would fill the memory in a large study."""

    value: float
    version: str
    """The hash of the plan's version under which the trial ran."""
    device: str


def cells_by_network(
    design: Design, command_checkpoints: Container[tuple[str, int]]
) -> dict[tuple[str, int], list[Cell]]:
    """Return the cells to measure for each model and seed.

    Source models come first, and may have no cells. Networks and cells that need a command's checkpoint are left out
    until it is in `command_checkpoints`.
    """
    catalog = catalog_of(design)
    has_commands = bool(design.plan.all_commands)

    def can_run(models: Iterable[str], seed: int) -> bool:
        if not has_commands:
            return True
        return all(
            task in command_checkpoints for task in commands_behind(design, catalog.with_their_sources(models), seed)
        )

    cells: dict[tuple[str, int], list[Cell]] = {
        (model, seed): [] for model, seed in design.networks if can_run([model], seed)
    }
    for cell, seed in design.trials():
        if can_run(catalog.behind(cell), seed):
            cells[cell.model, seed].append(cell)
    return cells


def commands_behind(design: Design, models: Iterable[str], seed: int) -> list[Task]:
    """Return the runs of commands that write the checkpoints from which these models start."""
    origins = dict.fromkeys(design.catalog.lineage(model)[-1] for model in sorted(models))
    return [Task(origin, seed) for origin in origins if design.plan.models[origin].command]


def task_of(design: Design, model: str, seed: int) -> Task:
    """Return the worker task to which a network belongs.

    A network that hypotest trains shares a task with those derived from it. Otherwise each of their workers would train
    it.
    """
    bases = design.catalog.bases(model) if design.plan.models[model].train else ()
    return Task((model, *bases)[-1], seed)


def _progress_label(cell: Cell) -> str:
    return "clean accuracy" if cell.condition.startswith(CLEAN_MARK) else cell.condition


class Job:
    """The trials of one model and seed.

    Statistics and scores are keyed by the hash of the weights, and not only by the options that produced them. If a
    network is trained again and comes out differently, no score of the old network is paired with one of the new.
    """

    def __init__(self, model: str, seed: int, cells: Sequence[Cell], inputs: Inputs, store: TensorStore) -> None:
        self.model = model
        self.seed = seed
        self.cells = cells
        self._name = f"{model}, seed {seed}"
        self._catalog = inputs.catalog
        self._data = inputs.dataset(model)
        self._inputs = inputs
        self._store = store
        self.weights = Weights(model, seed, inputs, store)
        self._required_cells = [*cells, *filter(None, map(inputs.design.clean.get, cells))]
        """The cells, and the cells that give their clean accuracies."""
        all_steps = (step for cell in cells for step in self._catalog.steps(cell))
        self._source_models = self.weights.sources_of(all_steps)
        self.trials: dict[Cell, Trial] = {}
        """The finished trials among the required cells."""
        self._cells_lacking_blocks: set[Cell] = set()
        """The cells whose stored trial has to be repeated to get its block sums."""
        self._scored_weights_hash: str | None = None
        """The hash of the weights to which `trials` belong."""
        self.look_up()

    @property
    def is_finished(self) -> bool:
        return (
            bool(self.weights.digest)
            and len(self.trials) == len(self._required_cells)
            and not self._cells_lacking_blocks
        )

    def look_up(self) -> None:
        """Look up finished work in the store, to which another job or process may have added."""
        if not self.is_finished:
            self.weights.look_up()
            self._source_models.look_up()
            self._refresh_scores()

    def outcome(self, cell: Cell) -> Outcome:
        """Return the stored tensors of a finished trial."""
        scores = self._store.get(self._scores_key(cell))
        if not scores:
            raise RunError(
                f"The stored scores of {cell.named(self.seed)} were damaged just now. Run the command again."
            )
        return scores.tensors

    def trial_keys(self) -> list[str]:
        """Return the store keys of the finished trials."""
        keys = (self._scores_key(cell) for cell in self.trials)
        return [key for key in keys if key]

    def work(self, sizes: Mapping[str, int]) -> Costs:
        """Return the costs of the remaining work, given the number of examples in each split."""
        n_classes = len(self._data.classes)
        costs = self.weights.work(sizes)
        for condition, cells in self._missing_by_condition().items():
            step_list = steps(condition)
            for position, step in enumerate(step_list):
                split = step.averages_over
                if split:
                    costs[self, "mean", split, step_list[:position]] = sizes[split]
                estimate = step.estimate
                if not estimate:
                    continue
                earlier = bearing_on(estimate, step_list[:position])
                if (self, estimate, earlier) not in costs:
                    n_images = estimate.images(sizes, n_classes) * (n_classes if estimate.per_class else 1)
                    is_stored = self._store.get(self._statistics_key(estimate, earlier))
                    costs[self, estimate, earlier] = 0 if is_stored else n_images
            for measure in map(self._catalog.measure, cells):
                costs |= image_work(step_list, measure.splits, sizes, self.seed, self)
                passes = measuring_work(step_list, measure, sizes, n_classes)
                costs |= {(self, condition, key): cost for key, cost in passes.items()}
        return costs

    def run(self, version_hash: str, gauge: Gauge) -> None:
        """Compute the missing trials, storing each piece of work as soon as it is finished."""
        self.look_up()
        if not self.is_finished:
            with needing_memory(self._name):
                with blame("models", self.model):
                    network = self.weights.network(version_hash, gauge)
                    self._source_models.look_up()  # Training this network may have trained a source model too.
                    self._source_models.make(version_hash, gauge)
                self._refresh_scores()
                self._measure(Subject(network, self._data, self.seed), version_hash, gauge)
            for reason in network.slow_paths:
                gauge.warn(f'Model "{family_of(self.model)}" is measured more slowly than it could be. {reason}')

    def _measure(self, unmodified: Subject, version_hash: str, gauge: Gauge) -> None:
        """Apply each condition that has missing trials to the network, and store the result of each measure."""
        missing = self._missing_by_condition()
        code = self._inputs.cache.code
        required_outputs: dict[Condition, dict[str, None]] = {condition: {} for condition in missing}
        for condition, cells in missing.items():
            for cell in cells:
                with blame("measures", cell.measure):
                    required_outputs[condition] |= dict.fromkeys(outputs_for(self._catalog.measure(cell), code))

        @contextmanager
        def working_on(conditions: Sequence[Condition]) -> Iterator[None]:
            """Show progress for conditions that are computed together, and attribute errors to the first."""
            first = missing[conditions[0]][0]
            n_others = len(conditions) - 1
            gauge.begin(f"{self._name}: {_progress_label(first)}" + (f" and {n_others} more" if n_others else ""))
            with blame("conditions", self._catalog.entry(first)):
                yield

        get_statistics = functools.partial(self._get_statistics, version_hash, gauge)
        services = ImageCache(self._source_models, self._data, self._store, version_hash, gauge, self._name)
        step_context = Means(code, get_statistics, gauge.advance, services)
        measures_by_condition = {
            condition: list(map(self._catalog.measure, cells)) for condition, cells in missing.items()
        }
        for condition, intervened in battery(
            unmodified, required_outputs, step_context, working_on, measures_by_condition
        ):
            for cell in missing[condition]:
                gauge.begin(f"{self._name}: {_progress_label(cell)}")
                scores = self._store.get(self._scores_key(cell))
                if not scores or self._lacks_block_sums(cell, scores):
                    with blame("measures", cell.measure):
                        outcome = measures.take(intervened, self._catalog.measure(cell), code, gauge.advance)
                    if self._source_models.have_diverged(steps(condition)):
                        # Images from a diverged source model are meaningless, however this network scores them.
                        outcome |= {key: outcome[key] * torch.nan for key in outcome.keys() & {"scores", "value"}}
                    scores = self.weights.put(self._scores_key(cell), outcome, version_hash, replace=bool(scores))
                self._record_scores(cell, scores)

    def _store_key(self, kind: str, step_list: tuple[Step, ...], *options: object) -> str | None:
        """Return a store key, or None while this network or a source model of the steps has no weights yet."""
        if not self.weights.digest:
            return None
        source_parts = self._source_models.ingredients(step_list)
        if source_parts is None:
            return None
        return recipe_key(kind, self.weights.recipe, self.weights.digest, *options, *source_parts)

    def _scores_key(self, cell: Cell) -> str | None:
        # A measure that is not a mean stores its block sums. Duplicate examples share a block, which changes those
        # sums, so the key says whether there are any.
        measure = self._catalog.measure(cell)
        splits = self._data.splits
        has_duplicates = not measure.is_mean and any(splits[steps_of(split)[0]].has_copies for split in measure.splits)
        marker = ["copies"] if has_duplicates else []
        return self._store_key("scores", self._catalog.steps(cell), *self._catalog.procedure(cell), *marker)

    def _statistics_key(self, estimate: Estimate, earlier_steps: tuple[Step, ...]) -> str | None:
        if estimate.sample:
            estimate = replace(estimate, sample=estimate.sample.pinned(self._catalog.content_of))
        return self._store_key("statistics", earlier_steps, estimate, *steps(self._catalog.pinned(earlier_steps)))

    def _refresh_scores(self) -> None:
        if self._scored_weights_hash != self.weights.digest:
            self._scored_weights_hash = self.weights.digest
            self.trials = {}
            self._cells_lacking_blocks = set()
        if not self._scored_weights_hash:
            return
        for cell in self._required_cells:
            if cell not in self.trials or cell in self._cells_lacking_blocks:
                scores = self._store.get(self._scores_key(cell))
                if scores:
                    self._record_scores(cell, scores)

    def _record_scores(self, cell: Cell, scores: Artifact) -> None:
        self.trials[cell] = Trial(measures.value_of(scores.tensors), scores.version, scores.device)
        if self._lacks_block_sums(cell, scores):
            self._cells_lacking_blocks.add(cell)
        else:
            self._cells_lacking_blocks.discard(cell)

    def _lacks_block_sums(self, cell: Cell, scores: Artifact) -> bool:
        """Return whether a stored trial lacks block sums that the design needs and its scores cannot supply."""
        needs_blocks = cell in self._inputs.design.in_blocks and not self._catalog.measure(cell).is_mean
        return needs_blocks and "blocks" not in scores.tensors and math.isfinite(measures.value_of(scores.tensors))

    def _missing_by_condition(self) -> dict[Condition, list[Cell]]:
        missing = defaultdict(list)
        for cell in self._required_cells:
            if cell not in self.trials or cell in self._cells_lacking_blocks:
                missing[self._catalog.condition(cell)].append(cell)
        return missing

    def _get_statistics(
        self, version_hash: str, gauge: Gauge, intervened: Subject, estimate: Estimate, earlier_steps: tuple[Step, ...]
    ) -> Table:
        """Return normalisation statistics from the store, or estimate and store them.

        `earlier_steps` are the preceding steps of the condition that affect the estimate.
        """
        key = self._statistics_key(estimate, earlier_steps)
        stored = self._store.get(key)
        if stored is None:
            gauge.begin(f"{self._name}: {'class ' if estimate.per_class else ''}statistics")
            sample = estimate.sample
            auxiliary = self._inputs.other_data(sample.data) if sample and sample.data else None
            with needing_memory(self._name, "a swap"):
                stored = self.weights.put(
                    key, estimate_table(intervened, estimate, gauge.advance, auxiliary), version_hash
                )
        return {name: values.to(self._data.device) for name, values in stored.tensors.items()}
