"""Run the trials of one network: get its weights, apply each condition, and take each measure.

For a cell that tests robustness, the accuracy without the attack or corruption (its clean accuracy) is measured too.

A plan may have interim analyses on growing subsets of a split's examples ("looks over examples"). Each trial is then
measured and stored in *parts*, where a part holds the examples that one look adds (see `example_parts`). Otherwise a
trial has a single part. In this module, a part is represented by a copy of the cell's `Measure` whose `split` names
only the examples of that part.
"""

import copy
import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Container, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple, Self

import torch

from hypotest.lab import measures
from hypotest.lab.conditions.base import StepContext
from hypotest.lab.conditions.statistics import estimate_statistics
from hypotest.lab.data.splits import select_split
from hypotest.lab.intervened_model import IntervenedModel
from hypotest.lab.measures.base import MeasureResult, get_output_splits
from hypotest.lab.memory import explain_out_of_memory
from hypotest.lab.models.network import Network
from hypotest.lab.shared_passes import run_conditions
from hypotest.lab.substitutions import NormStatistics
from hypotest.plan.catalog import Cell
from hypotest.plan.design import ALL_EXAMPLES, Design, TrialBudget
from hypotest.runner.executors.assignment import Job
from hypotest.runner.store import compute_store_key
from hypotest.sources.networks.catalog import CLEAN_ACCURACY_PREFIX, get_network_catalog, list_networks
from hypotest.sources.networks.collector.artifacts import Artifact, TensorStore
from hypotest.sources.networks.collector.costs import attack_costs, measurement_costs
from hypotest.sources.networks.collector.example_parts import LookCache, SplitParts
from hypotest.sources.networks.collector.inputs import NetworkInputs
from hypotest.sources.networks.collector.source_images import StoreBackedServices
from hypotest.sources.networks.collector.weights import NetworkWeights
from hypotest.sources.networks.keys import condition_key, procedure_key
from hypotest.spec.conditions import Condition, condition_from_steps, steps
from hypotest.spec.conditions.ablate import Ablate
from hypotest.spec.conditions.base import Step, steps_affecting_statistics
from hypotest.spec.conditions.statistics import StatisticsRequest
from hypotest.spec.conditions.swap import Swap
from hypotest.spec.errors import RunError, locate_errors_under
from hypotest.spec.formatting import strip_sweep_label
from hypotest.spec.measures.base import CostsByKey, Measure
from hypotest.spec.notes import Note
from hypotest.spec.progress import ProgressReporter
from hypotest.spec.splits import parse_canonical_split
from hypotest.trials.example_looks import ScoredLooks


class TrialSummary(NamedTuple):
    """A stored trial without its per-example scores, which would fill the memory in a large study."""

    value: float
    version_hash: str
    """The hash of the plan's version under which the trial ran."""
    device: str


def group_cells_by_network(
    design: Design, command_checkpoints: Container[tuple[str, int]]
) -> dict[tuple[str, int], list[Cell]]:
    """Return the cells to measure for each model and seed.

    Source models come first, and may have no cells. Some models load a checkpoint that a user's command writes.
    `command_checkpoints` holds the (model, seed) pairs for which that has happened. Networks and cells that still wait
    for such a checkpoint are left out.
    """
    catalog = get_network_catalog(design)
    has_commands = bool(design.plan.all_commands)

    def can_run(models: Iterable[str], seed: int) -> bool:
        if not has_commands:
            return True
        # A model that is trained on derived data also needs the source models on which that data is computed.
        needed_models = catalog.with_training_sources(models)
        return all(job in command_checkpoints for job in required_command_jobs(design, needed_models, seed))

    cells: dict[tuple[str, int], list[Cell]] = {
        (model, seed): [] for model, seed in list_networks(design) if can_run([model], seed)
    }
    for cell, seed in design.trials():
        if can_run(catalog.dependency_models(cell), seed):
            cells[cell.model, seed].append(cell)
    return cells


def required_command_jobs(design: Design, models: Iterable[str], seed: int) -> list[Job]:
    """Return the jobs whose commands write the checkpoints that these models, or their base models, load."""
    catalog = get_network_catalog(design)
    origins = dict.fromkeys(catalog.origin_model(model) for model in sorted(models))
    return [Job(origin, seed) for origin in origins if design.plan.models[origin].command]


def job_for_network(design: Design, model: str, seed: int) -> Job:
    """Return the job in which a worker evaluates this network.

    A network that hypotest trains is in the same job as the networks that are derived from it. If they were in separate
    jobs, each worker would train the base network again.
    """
    origin = get_network_catalog(design).origin_model(model)
    return Job(origin if design.plan.models[model].train else model, seed)


def _progress_label(cell: Cell) -> str:
    return "clean accuracy" if cell.condition.startswith(CLEAN_ACCURACY_PREFIX) else cell.condition


class NetworkEvaluation:
    """Computes and stores the trials of one network, which is one model with one seed.

    Statistics and scores are keyed by the hash of the weights, and not only by the options that produced them. If a
    network is trained again and comes out differently, no score of the old network is paired with one of the new.

    Under looks over examples, `budget` gives the size of the look up to which each cell is scored. By default, a cell
    is scored on its whole split.
    """

    def __init__(
        self,
        model: str,
        seed: int,
        cells: Sequence[Cell],
        inputs: NetworkInputs,
        store: TensorStore,
        budget: TrialBudget | None = None,
    ) -> None:
        self.model = model
        self.seed = seed
        self.cells = cells
        self._label = f"{model}, seed {seed}"
        self._catalog = inputs.catalog
        self._data = inputs.load_dataset(model)
        self._inputs = inputs
        self._store = store
        self.weights = NetworkWeights(model, seed, inputs, store)
        self._required_cells = self._catalog.with_clean_accuracy_cells(cells)
        """The cells, and the cells that give their clean accuracies."""
        self._parts_by_split: dict[tuple[str, bool], SplitParts] = {}
        self._parts_by_cell: dict[Cell, SplitParts] = {}
        """Under looks over examples, how the split of each required cell is divided."""
        self.look_size_by_cell: dict[Cell, int] = {}
        """Under looks over examples, the size of the look that each required cell must reach."""
        if inputs.design.looks_count_examples:
            self._divide_splits(budget or {})
        all_steps = (step for cell in cells for step in self._catalog.steps(cell))
        self._source_models = self.weights.source_models_for(all_steps)
        self.trials: dict[Cell, TrialSummary] = {}
        """The finished trials among the required cells."""
        self._n_stored_parts: dict[Cell, int] = {}
        self._cells_lacking_block_sums: set[Cell] = set()
        """The cells whose stored trial lacks its sums over blocks of examples, and must be repeated to get them."""
        self._scored_weights_hash: str | None = None
        """The hash of the weights to which `trials` belong."""
        self.refresh()

    @property
    def is_finished(self) -> bool:
        return (
            bool(self.weights.digest)  # This is the hash of the weights, or None while they do not exist.
            and len(self.trials) == len(self._required_cells)
            and not self._cells_lacking_block_sums
        )

    def refresh(self) -> None:
        """Look up finished work in the store, to which another evaluation or process may have added."""
        if not self.is_finished:
            self.weights.refresh()
            self._source_models.refresh()
            self._refresh_scores()

    def load_trial_tensors(self, cell: Cell) -> MeasureResult:
        """Return the stored tensors of a finished trial."""
        parts = self._load_parts(cell)
        if len(parts) < len(self._list_parts(cell)):
            raise RunError(
                f"The stored scores of {cell.describe_trial(self.seed)} can no longer be read. Run the command "
                "again to recompute them.",
                code="stored_scores_damaged",
            )
        return self._merge(cell, parts)

    def scored_positions(self, cell: Cell) -> torch.Tensor | slice:
        """Return the positions in the cell's split of the examples that its trial scores."""
        return self._parts_by_cell[cell].positions(len(self._list_parts(cell))) if self._parts_by_cell else slice(None)

    def scored_looks(self, cell: Cell) -> ScoredLooks:
        """Return the looks over examples that the cell's finished trial has reached."""
        parts = self._parts_by_cell[cell]
        sizes = parts.sizes[: len(self._list_parts(cell))]
        counts = itertools.accumulate(parts.example_counts.values())
        return ScoredLooks(
            split_size=parts.sizes[-1], example_count_by_look_size=dict(zip(sizes, counts, strict=False))
        )

    def at_earlier_look(self, size: int) -> Self:
        """Return a copy whose trials cover only the examples of the look of this size.

        The copy has only the cells that went on to a later look.
        """
        cells = [cell for cell in self.cells if size in list(self.scored_looks(cell).example_count_by_look_size)[:-1]]
        return self._restricted_to(cells, dict.fromkeys(self.look_size_by_cell, size))

    def up_to_last_stored_look(self) -> Self:
        """Return a copy in which each trial only has to reach the last look that is stored for it.

        A trial of which nothing is stored has to reach the first look.
        Without looks over examples, the evaluation itself is returned.
        """
        if not self._parts_by_cell:
            return self
        look_size_by_cell = {
            cell: parts.sizes[max(1, self._n_stored_parts.get(cell, 0)) - 1]
            for cell, parts in self._parts_by_cell.items()
        }
        return self._restricted_to(self.cells, look_size_by_cell)

    def trial_keys(self) -> list[str]:
        """Return the store keys of the finished trials."""
        keys = (self._scores_key(cell, part) for cell in self.trials for part in self._list_parts(cell))
        return [key for key in keys if key]

    def remaining_costs(self, split_sizes: Mapping[str, int]) -> CostsByKey:
        """Return the costs of the remaining work, given the number of examples in each split."""
        n_classes = len(self._data.classes)
        for parts in self._parts_by_split.values():
            split_sizes = {**split_sizes, **parts.example_counts}
        # Each key names a piece of work, and work with the same key is counted once. A key contains `self` if no other
        # network shares that work.
        costs = self.weights.remaining_costs(split_sizes)
        for condition, cells in self._missing_cells_by_condition().items():
            step_list = steps(condition)
            for position, step in enumerate(step_list):
                if isinstance(step, Ablate) and step.ablate == "mean":
                    split = step.splits[0]  # The split over which the activations are averaged.
                    costs[self, "mean", split, step_list[:position]] = split_sizes[split]
                if not isinstance(step, Swap):
                    continue
                request = step.statistics_request
                earlier_steps = steps_affecting_statistics(request, step_list[:position])
                if (self, request, earlier_steps) not in costs:
                    n_estimates = n_classes if request.per_class else 1
                    n_images = request.examples_per_estimate(split_sizes, n_classes) * n_estimates
                    is_stored = self._store.get(self._statistics_key(request, earlier_steps))
                    costs[self, request, earlier_steps] = 0 if is_stored else n_images
            for part in (part for cell in cells for part in self._missing_parts(cell)):
                costs |= attack_costs(step_list, part.splits, split_sizes, self.seed, network_key=self)
                measure_costs = measurement_costs(step_list, part, split_sizes, n_classes)
                costs |= {(self, condition, key): cost for key, cost in measure_costs.items()}
        return costs

    def run(self, version_hash: str, progress: ProgressReporter, cache: LookCache | None = None) -> None:
        """Compute the missing trials, storing each piece of work as soon as it is finished.

        Pass the same `cache` for every look over examples.
        """
        cache = cache or LookCache()
        self.refresh()
        if not self.is_finished:
            with explain_out_of_memory(self._label):
                with locate_errors_under("models", self.model):
                    network = self._get_network(version_hash, progress, cache)
                    self._source_models.refresh()  # Training this network may have trained a source model too.
                    self._source_models.ensure_weights(version_hash, progress)
                self._refresh_scores()
                self._measure(IntervenedModel(network, self._data, self.seed), version_hash, progress, cache)
            # Each of these notes says why some optimisation could not be used for this network.
            for reason in network.slow_path_notes:
                text = f'Model "{strip_sweep_label(self.model)}" is measured more slowly than it could be. {reason}'
                progress.warn(Note(reason.code, text))

    def _divide_splits(self, budget: TrialBudget) -> None:
        """Fill in `_parts_by_cell` and `look_size_by_cell`.

        A clean accuracy is scored on the same examples as its cell.
        """
        for cell in self.cells:
            split, is_divisible = self._catalog.measure(cell).split, self._catalog.can_be_scored_in_parts(cell)
            if (split, is_divisible) not in self._parts_by_split:
                looks = self._inputs.design.plan.analysis.looks if is_divisible else ()
                self._parts_by_split[split, is_divisible] = SplitParts(select_split(self._data, split), looks)
            # A budget gives a cell either the size of a look or a tuple of seeds. Without a size, all of the split
            # is scored.
            size = budget.get(cell) if is_divisible else None
            for required in self._catalog.with_clean_accuracy_cells([cell]):
                self._parts_by_cell[required] = self._parts_by_split[split, is_divisible]
                self.look_size_by_cell[required] = size if isinstance(size, int) else ALL_EXAMPLES

    def _restricted_to(self, cells: Sequence[Cell], look_size_by_cell: dict[Cell, int]) -> Self:
        restricted = copy.copy(self)
        restricted.cells, restricted.look_size_by_cell = cells, look_size_by_cell
        restricted._required_cells = self._catalog.with_clean_accuracy_cells(cells)
        restricted._scored_weights_hash = None  # This makes the copy look up its own trials.
        restricted._refresh_scores()
        return restricted

    def _list_parts(self, cell: Cell) -> list[Measure]:
        """Return the parts of the cell's trial up to the look that it must reach."""
        measure = self._catalog.measure(cell)
        if not self._parts_by_cell:
            return [measure]
        parts = self._parts_by_cell[cell]
        splits = list(parts.example_counts)[: parts.count_parts(self.look_size_by_cell[cell])]
        return [replace(measure, split=split) for split in splits]

    def _missing_parts(self, cell: Cell) -> list[Measure]:
        n_usable = 0 if cell in self._cells_lacking_block_sums else self._n_stored_parts.get(cell, 0)
        return self._list_parts(cell)[n_usable:]

    def _load_parts(self, cell: Cell) -> list[Artifact]:
        """Return the stored parts of the cell's trial, up to the first that is missing."""
        parts = []
        for part in self._list_parts(cell):
            stored = self._store.get(self._scores_key(cell, part))
            if not stored:
                break
            parts.append(stored)
        return parts

    def _merge(self, cell: Cell, parts: Sequence[Artifact]) -> MeasureResult:
        return (
            self._parts_by_cell[cell].merge([part.tensors for part in parts])
            if self._parts_by_cell
            else parts[0].tensors
        )

    @property
    def _network_key(self) -> Hashable:
        return self.model, self.seed, self.weights.digest

    def _get_network(self, version_hash: str, progress: ProgressReporter, cache: LookCache) -> Network:
        if self._network_key not in cache.networks:
            cache.networks.clear()
            network = self.weights.get_network(version_hash, progress)  # This may train it, which changes its key.
            cache.networks[self._network_key] = network
        return cache.networks[self._network_key]

    def _measure(
        self, unmodified: IntervenedModel, version_hash: str, progress: ProgressReporter, cache: LookCache
    ) -> None:
        """Apply each condition that has missing trials to the network, and store the result of each measure."""
        missing = self._missing_cells_by_condition()
        user_code = self._inputs.cache.user_code
        # For each condition, an ordered set of the splits on which the network's outputs are needed.
        required_outputs: dict[Condition, dict[str, None]] = {condition: {} for condition in missing}
        for condition, cells in missing.items():
            for cell in cells:
                with locate_errors_under("measures", cell.measure):
                    for part in self._missing_parts(cell):
                        required_outputs[condition] |= dict.fromkeys(get_output_splits(part, user_code))

        @contextmanager
        def working_on(conditions: Sequence[Condition]) -> Iterator[None]:
            """Show progress for conditions that are computed together, and attribute errors to the first."""
            first_cell = missing[conditions[0]][0]
            n_others = len(conditions) - 1
            progress.begin(
                f"{self._label}: {_progress_label(first_cell)}" + (f" and {n_others} more" if n_others else "")
            )
            with locate_errors_under("conditions", self._catalog.condition_name_in_plan(first_cell)):
                yield

        get_statistics = functools.partial(self._get_statistics, version_hash, progress)
        # Through this object, steps such as attacks get the networks of source models and stored images.
        services = StoreBackedServices(
            self._source_models, self._data, self._store, version_hash, progress, self._label
        )
        step_context = StepContext(
            user_code,
            get_statistics,
            progress.advance,
            services,
            mean_activations=cache.mean_activations.setdefault(self._network_key, {}),
            temperatures=cache.temperatures.setdefault(self._network_key, {}),
            load_direction=self._inputs.load_direction,
        )
        measures_by_condition = {
            condition: [part for cell in cells for part in self._missing_parts(cell)]
            for condition, cells in missing.items()
        }
        for condition, intervened in run_conditions(
            unmodified, required_outputs, step_context, working_on, measures_by_condition
        ):
            for cell in missing[condition]:
                progress.begin(f"{self._label}: {_progress_label(cell)}")
                parts = []
                for part in self._list_parts(cell):
                    stored = self._store.get(self._scores_key(cell, part))
                    if not stored or self._lacks_block_sums(cell, stored):
                        with locate_errors_under("measures", cell.measure):
                            outcome = measures.take_measure(intervened, part, user_code, progress.advance)
                        if self._source_models.have_diverged(steps(condition)):
                            # Images from a diverged source model are meaningless, however this network scores them.
                            outcome |= {
                                name: outcome[name] * torch.nan for name in outcome.keys() & {"scores", "value"}
                            }
                        # `weights.put` stores any tensors that were computed with this network, here its scores.
                        stored = self.weights.put(
                            self._scores_key(cell, part), outcome, version_hash, replace=bool(stored)
                        )
                    parts.append(stored)
                self._record_scores(cell, parts)

    def _store_key(self, kind: str, step_list: tuple[Step, ...], *options: object) -> str | None:
        """Return a store key, or None while this network or a source model of the steps has no weights yet."""
        if not self.weights.digest:
            return None
        # Here, `key_parts` are values that go into a store key. They have nothing to do with the parts of a trial.
        source_models_identity = self._source_models.key_parts(step_list)
        if source_models_identity is None:
            return None
        return compute_store_key(kind, self.weights.key_parts, self.weights.digest, *options, *source_models_identity)

    def _scores_key(self, cell: Cell, part: Measure) -> str | None:
        """Return the store key of one part of the cell's trial."""
        # A measure that is not a mean of scores, such as ECE, is stored with its sums over blocks of examples.
        # Duplicate examples are put in the same block, which changes those sums, so the key says whether there are any.
        has_duplicates = not part.is_mean_of_scores and any(
            self._data.splits[train_or_test].has_duplicates
            for train_or_test, _ in map(parse_canonical_split, part.splits)
        )
        duplicates_marker = ["copies"] if has_duplicates else []  # This word is part of existing store keys.
        condition_and_measure = procedure_key(self._catalog, cell, part.split)
        return self._store_key("scores", self._catalog.steps(cell), *condition_and_measure, *duplicates_marker)

    def _statistics_key(self, request: StatisticsRequest, earlier_steps: tuple[Step, ...]) -> str | None:
        if request.sample:
            request = replace(request, sample=request.sample.with_data_hash(self._catalog.hashes.data_hash))
        # `condition_key` replaces the paths in the steps by the hashes of those files, and removes the names of source
        # models. That keeps those paths and names out of the store key.
        steps_without_names = steps(condition_key(self._catalog, earlier_steps))
        return self._store_key("statistics", earlier_steps, request, *steps_without_names)

    def _refresh_scores(self) -> None:
        if self._scored_weights_hash != self.weights.digest:
            self._scored_weights_hash = self.weights.digest
            self.trials = {}
            self._n_stored_parts = {}
            self._cells_lacking_block_sums = set()
        if not self._scored_weights_hash:
            return
        for cell in self._required_cells:
            if cell not in self.trials or cell in self._cells_lacking_block_sums:
                self._record_scores(cell, self._load_parts(cell))

    def _record_scores(self, cell: Cell, parts: Sequence[Artifact]) -> None:
        """Note how many parts of a trial are stored, and record the trial if they are all that it needs."""
        self._n_stored_parts[cell] = len(parts)
        if len(parts) < len(self._list_parts(cell)):
            return
        value = measures.get_trial_value(self._merge(cell, parts))
        self.trials[cell] = TrialSummary(value, parts[0].version, parts[0].device)
        if self._lacks_block_sums(cell, parts[0]):
            self._cells_lacking_block_sums.add(cell)
        else:
            self._cells_lacking_block_sums.discard(cell)

    def _lacks_block_sums(self, cell: Cell, stored: Artifact) -> bool:
        """Return whether the design needs a trial's sums over blocks of examples, and they were not stored.

        For a measure that is a mean of scores, the sums can be computed from the scores, so they are never lacking.
        """
        needs_block_sums = (
            cell in self._inputs.design.cells_with_block_sums and not self._catalog.measure(cell).is_mean_of_scores
        )
        return (
            needs_block_sums
            and "blocks" not in stored.tensors
            and math.isfinite(measures.get_trial_value(stored.tensors))
        )

    def _missing_cells_by_condition(self) -> dict[Condition, list[Cell]]:
        missing = defaultdict(list)
        for cell in self._required_cells:
            if cell not in self.trials or cell in self._cells_lacking_block_sums:
                missing[condition_from_steps(self._catalog.steps(cell))].append(cell)
        return missing

    def _get_statistics(
        self,
        version_hash: str,
        progress: ProgressReporter,
        intervened: IntervenedModel,
        request: StatisticsRequest,
        earlier_steps: tuple[Step, ...],
    ) -> NormStatistics:
        """Return normalisation statistics from the store, or estimate and store them.

        `earlier_steps` are the preceding steps of the condition that affect the estimate.
        """
        key = self._statistics_key(request, earlier_steps)
        stored = self._store.get(key)
        if stored is None:
            progress.begin(f"{self._label}: estimating {'class ' if request.per_class else ''}statistics")
            sample = request.sample
            auxiliary = self._inputs.load_auxiliary_data(sample.data) if sample and sample.data else None
            with explain_out_of_memory(self._label, advise_smaller_batch_for="a swap"):
                stored = self.weights.put(
                    key, estimate_statistics(intervened, request, progress.advance, auxiliary), version_hash
                )
        return {name: values.to(self._data.device) for name, values in stored.tensors.items()}
