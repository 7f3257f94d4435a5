"""Decide the status of each hypothesis of a network plan from the order of versions and runs in the lock.

A hypothesis is confirmatory only if it was locked before any of its trials could be seen. Trials are compared by keys
that describe what they measure, so renaming a condition or moving a file does not make a trial count as unseen. The
module `identity` builds these keys.

A run that tests robustness also measures each model's accuracy without attack or corruption. Those clean accuracies
count as seen too.
"""

import functools
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations

from hypotest.plan.catalog import Cell
from hypotest.plan.comparisons import Comparison, LinearCombination
from hypotest.plan.design import Design
from hypotest.plan.predictions.resolution import resolve_design
from hypotest.plan.schema import Plan
from hypotest.registration.entries import InputDigests, PlanVersion, RunEntry
from hypotest.registration.lock import Lock
from hypotest.registration.status import HypothesisDefinition, SeenResults, Statuses
from hypotest.sources.definitions import build_definitions
from hypotest.sources.networks.catalog import NetworkCatalog, get_network_catalog
from hypotest.sources.networks.files import auxiliary_data_for, find_auxiliary_data
from hypotest.sources.networks.identity import (
    IdentifyingCatalog,
    identity_ignoring_classes,
    identity_ignoring_examples,
    identity_on_split,
    ignoring_code_changes,
)
from hypotest.sources.status import compute_run_statuses
from hypotest.spec.formatting import format_noun_list
from hypotest.spec.models import weights_key
from hypotest.spec.notes import Note
from hypotest.spec.splits import drop_class_filters, splits_may_overlap

RevealedKeysRule = Callable[[RunEntry, Design, Collection[str]], frozenset[Hashable]]
"""Takes a run, its design and the splits that any version scores, and returns the keys of the trials it reveals."""


def build_network_design(version: PlanVersion, file_hashes: dict[Hashable, str] | None = None) -> Design:
    """Return the design of a version of the plan. `file_hashes` identifies the files that runs have read."""
    catalog = IdentifyingCatalog(
        version.plan,
        version.norm_layers_by_model,
        file_hashes,
        version.code_files,
        version.command_revisions,
        version.modules_by_model,
    )
    return resolve_design(version.plan, catalog)


def build_storage_design(version: PlanVersion, file_hashes: dict[Hashable, str] | None = None) -> Design:
    """Return the design from which store keys are built.

    It omits the revisions of the user's code and commands. Otherwise, a change to any one input would change the keys,
    and even the stored work that never read that input could not be reused.
    """
    # A file's revision is its hash plus a suffix such as "+1", which counts changes to the inputs that it reads. A
    # command's revision is a hash of the command and its inputs.
    code = tuple(replace(file, revision_suffix="") for file in version.code_files)
    return build_network_design(replace(version, code_files=code, command_revisions={}), file_hashes)


def compute_network_statuses(
    lock: Lock, judged_run: RunEntry | None = None, *, find_revealed_keys: RevealedKeysRule | None = None
) -> Statuses:
    """Return the statuses of the hypotheses in the latest version of the plan.

    Args:
        lock: The study's lock.
        judged_run: The run whose trials are judged. If a file changed between runs, its path in the plan is taken to
            mean the contents that this run read. The default is the latest run.
        find_revealed_keys: The rule that says which trials count as seen after a run. The default is the current rule.

    Returns:
        The statuses, with notes on the order of events.
    """
    find_revealed_keys = find_revealed_keys or _keys_revealed_by_run
    # This gets one item for each occasion on which results could be seen, in order of time.
    seen_results = []
    designs: dict[Hashable, Design] = {}

    def get_design(version: PlanVersion, hashes: dict[Hashable, str]) -> Design:
        """Return the design of a version, which is resolved only once for the same files."""
        key = version.hash, frozenset(hashes.items())
        if key not in designs:
            designs[key] = build_network_design(version, hashes)
        return designs[key]

    file_hashes: dict[Hashable, str] = {}
    runs_with_results = lock.runs_with_results
    # A version may score other splits than the runs before it did.
    scored_splits: set[str] = set()
    plan_has_changed = len({version.hash for version in (*lock.versions, *map(lock.version_of, lock.runs))}) > 1
    if plan_has_changed:
        for version in lock.versions:
            scored_splits |= _get_scored_splits(get_design(version, file_hashes))
    for run in lock.runs:
        file_hashes = file_hashes | _hashes_read_by(lock, run)
        design = get_design(lock.version_of(run), file_hashes)
        # When the run began, the store may already have held trials from a run that the lock does not record. Those
        # trials count as having been seen before this run.
        unrecorded = (design.catalog.trial_identity(Cell(*cell), seed) for *cell, seed in run.unrecorded_trials)
        seen_results.append(SeenResults(frozenset(unrecorded)))
        if run in runs_with_results:
            # A pilot's trials count as seen, but its hypotheses were only drafts, so their definitions are left out.
            is_pilot = run.kind == "pilot"
            seen_results.append(
                SeenResults(
                    find_revealed_keys(run, design, scored_splits), () if is_pilot else _hypothesis_definitions(design)
                )
            )
    if judged_run:
        file_hashes = file_hashes | _hashes_read_by(lock, judged_run)
    design = get_design(lock.versions[-1], file_hashes)

    def definitions_of(version: PlanVersion, run: RunEntry | None) -> list[HypothesisDefinition]:
        hashes_at_run = (file_hashes | _hashes_read_by(lock, run)) if run else file_hashes
        is_current = version is lock.versions[-1] and hashes_at_run == file_hashes
        return current_definitions if is_current else _hypothesis_definitions(get_design(version, hashes_at_run))

    current_definitions = _hypothesis_definitions(design)
    notes = list(_status_notes(lock))
    study_has_run = any(run.kind != "pilot" for run in lock.runs)
    if study_has_run and any(key not in file_hashes for key in _input_file_keys(design)):
        notes.append(
            Note(
                "files_not_yet_read",
                "The plan names files that no run has read yet. If they have the same contents as files that earlier "
                "runs read under another path, the next run will count those trials as already seen, and the statuses "
                "may change.",
            )
        )
    return compute_run_statuses(lock, seen_results, definitions_of, judged_run, notes)


def find_unrecorded_trials(lock: Lock, run: RunEntry, stored: Sequence[tuple[Cell, int]]) -> list[tuple[Cell, int]]:
    """Return the trials in `stored` that no earlier run in the lock accounts for."""
    accounted_for: set[Hashable] = set()
    for earlier in lock.runs:
        design = build_network_design(lock.version_of(earlier), _hashes_read_by(lock, earlier))
        accounted_for |= _trial_identities(design, get_network_catalog(design).with_clean_accuracy_cells(design.cells))
    catalog = build_network_design(lock.version_of(run), _hashes_read_by(lock, run)).catalog
    return [trial for trial in stored if catalog.trial_identity(*trial) not in accounted_for]


def find_trials_seen_in(
    other_lock: Lock, version: PlanVersion, inputs: Mapping[str, InputDigests]
) -> set[tuple[Cell, int]]:
    """Return the trials of `version` whose results the runs in another plan's lock have already shown.

    `inputs` holds the hashes of the version's files for each model. It is empty if the files are not available.
    """
    seen_keys: set[Hashable] = set()
    network_keys = _coarse_network_keys(version.plan)
    get_design = functools.cache(lambda: build_storage_design(version, _content_hashes(version.plan, inputs)))
    for run in other_lock.runs_with_results:
        if network_keys.isdisjoint(_coarse_network_keys(other_lock.version_of(run).plan)):
            continue
        # If this plan's files are not available, both plans have to be compared by path.
        other_design = build_storage_design(
            other_lock.version_of(run), _hashes_read_by(other_lock, run) if inputs else {}
        )
        seen_keys |= _keys_revealed_by_run(run, other_design, _get_scored_splits(get_design()))
    if not seen_keys:
        return set()
    design = get_design()
    catalogs = _catalogs_with_and_without_code_hashes(design)
    return {
        trial for trial in design.trials() if any(catalog.trial_identity(*trial) in seen_keys for catalog in catalogs)
    }


def _coarse_network_keys(plan: Plan) -> set[Hashable]:
    """Return a rough key for each network, from its architecture, number of epochs and seed.

    Two plans that share no such key cannot share a trial, which saves the slow work of resolving their designs.
    """
    return {
        (model.architecture if model.is_built_in else "", (model.train.epochs, seed) if model.train else None)
        for model in plan.models.values()
        for seed in model.seeds
    }


def _status_notes(lock: Lock) -> Iterator[Note]:
    """Yield notes on weights that predate the lock, and on files that changed between runs."""
    runs = [run for run in lock.runs if run.kind != "pilot"]
    yield from _preexisting_weights_notes(lock)
    hashes_by_run = [_hashes_read_by(lock, run) for run in runs]
    for earlier, later in combinations(hashes_by_run, 2):
        if any(later.get(key, digest) != digest for key, digest in earlier.items()):
            yield Note(
                "contents_differ_between_runs",
                "The contents of a data set or checkpoint changed between runs of this plan.",
            )
            break


def _preexisting_weights_notes(lock: Lock) -> Iterator[Note]:
    """Yield notes on weights that existed before the lock, since the author could already have measured them.

    What counts is whether a checkpoint existed when the first version that names it was locked. Older locks do not
    record that.
    """
    existed_at_lock: dict[Hashable, bool | None] = {}
    for version in lock.versions:
        for name, model in version.plan.models.items():
            # A version lists the models whose weights existed when it was locked. In older locks, that list is None.
            existed = (
                None if version.models_with_existing_weights is None else name in version.models_with_existing_weights
            )
            existed_at_lock.setdefault(weights_key(model, model.seeds[0]), existed)
    # These are neither trained nor derived. A derived model names its base model in `from_`.
    loaded_models = {
        name: model
        for name, model in lock.versions[-1].plan.models.items()
        if not (model.is_trained_by_plan or model.from_)
    }
    for existed, verb in ((True, "existed"), (None, "may have existed")):
        names = [
            name
            for name, model in loaded_models.items()
            if existed_at_lock[weights_key(model, model.seeds[0])] is existed
        ]
        if names:
            listed_models = format_noun_list("model", names, max_items=6)
            yield Note(
                "weights_predate_lock",
                f"The weights of {listed_models} {verb} before the plan was locked. "
                "The lock cannot show that the author had not already evaluated them outside hypotest.",
            )


def _input_file_keys(design: Design) -> Iterator[Hashable]:
    """Yield the keys of the datasets and checkpoints that a design reads."""
    for name in design.models:
        model = design.plan.models[name]
        if model.data.path or model.data.function:
            yield model.data.content_key
        if model.checkpoint and not model.command:
            yield from (weights_key(model, seed) for seed in model.seeds)
    yield from (
        data.content_key
        for _, _, data in auxiliary_data_for(get_network_catalog(design), design.cells)
        if not data.built_in_name
    )


def _hypothesis_definitions(design: Design) -> list[HypothesisDefinition]:
    """Describe each hypothesis by what it tests, including the keys of its trials, to compare it across versions."""

    def terms_key(comparison: Comparison, side: LinearCombination) -> Hashable:
        """Return a key for one side of a comparison.

        The key holds the side's trials with their weights. It also holds two settings that change the verdict although
        they are not in a trial's own key: which trials `task_scale` rescales, and how the examples are clustered.
        """
        rescaled = {cell: weight for cell, weight in side.weights.items() if design.catalog.is_rescaled(cell.measure)}
        whole_and_rescaled = side, LinearCombination(side.label, rescaled)
        trials = tuple(frozenset(part.weights_by_identity(design.catalog).items()) for part in whole_and_rescaled)
        return trials, frozenset(design.plan.models[cell.model].data.cluster for cell in side.weights)

    return build_definitions(
        design, lambda cells: seen_trial_keys(design, cells, by_class=cells, by_example=cells), terms_key
    )


def _trial_identities(design: Design, cells: Sequence[Cell]) -> frozenset[Hashable]:
    return frozenset(design.catalog.trial_identity(cell, seed) for cell, seed in design.trials(cells))


def _get_scored_splits(design: Design) -> set[str]:
    catalog = get_network_catalog(design)
    return {catalog.measure(cell).split for cell in design.cells}


def _keys_revealed_by_run(run: RunEntry, design: Design, other_splits: Collection[str]) -> frozenset[Hashable]:
    """Return the keys of all trials that a run reveals. `design` is that of the version that ran.

    Scores by class or by example also reveal the result on any subset of the classes. And a trial gives away much of
    its result on each of `other_splits` that shares examples and at least half of the classes with its own split.
    """
    n_classes_by_model = run.class_counts
    cells = get_network_catalog(design).with_clean_accuracy_cells(design.cells)
    by_class = design.cells_shown_by_class | design.cells_with_example_scores

    @functools.cache
    def find_overlapping(split: str, is_scored_by_class: bool, n_classes: int | None) -> list[str]:
        def as_compared(name: str) -> str:
            return drop_class_filters(name) if is_scored_by_class else name

        return [
            other
            for other in other_splits
            if other != split and splits_may_overlap(as_compared(split), as_compared(other), n_classes)
        ]

    keys_on_other_splits = frozenset(
        identity_on_split(catalog, split, cell, seed)
        for catalog in _catalogs_with_and_without_code_hashes(design)
        for cell, seed in design.trials(cells)
        for split in find_overlapping(catalog.measure(cell).split, cell in by_class, n_classes_by_model.get(cell.model))
    )
    # The keys above already cover every split that overlaps, so scores by example reveal nothing further.
    return keys_on_other_splits | seen_trial_keys(design, cells, by_class, by_example=())


def seen_trial_keys(
    design: Design, cells: Iterable[Cell], by_class: Iterable[Cell], by_example: Iterable[Cell]
) -> frozenset[Hashable]:
    """Return every key under which these cells' trials count as seen.

    Each trial has a key with and without the hashes of the user's code, so that editing the code does not make it
    unseen. Cells in `by_class` and `by_example` also get keys that match any subset of their classes or examples.
    """
    keys: set[Hashable] = set()
    for catalog in _catalogs_with_and_without_code_hashes(design):
        for make_key, chosen_cells in (
            (type(catalog).trial_identity, cells),
            (identity_ignoring_classes, by_class),
            (identity_ignoring_examples, by_example),
        ):
            keys.update(make_key(catalog, *trial) for trial in design.trials(chosen_cells))
    return frozenset(keys)


def _catalogs_with_and_without_code_hashes(design: Design) -> set[NetworkCatalog]:
    """Return the design's catalog and, if the plan uses the user's code, a second one that ignores edits to it."""
    catalog = get_network_catalog(design)
    return {catalog, ignoring_code_changes(catalog)}


def _hashes_read_by(lock: Lock, run: RunEntry) -> dict[Hashable, str]:
    return _content_hashes(lock.version_of(run).plan, run.inputs)


def _content_hashes(plan: Plan, digests_by_model: Mapping[str, InputDigests]) -> dict[Hashable, str]:
    """Return the hashes in `digests_by_model`, keyed by dataset and checkpoint as `NetworkCatalog` expects them."""
    models = plan.models
    auxiliary = find_auxiliary_data(plan)
    file_hashes = {}
    for name, inputs in digests_by_model.items():
        file_hashes[models[name].data.content_key] = inputs.data
        # Add the datasets that conditions read besides the model's own, and then the checkpoints.
        file_hashes.update({auxiliary[key].content_key: digest for key, digest in inputs.auxiliary_data.items()})
        file_hashes.update({weights_key(models[name], seed): digest for seed, digest in inputs.weights.items()})
    return file_hashes
