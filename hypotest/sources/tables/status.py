"""Decide whether the hypotheses of a table plan are confirmatory.

hypotest cannot observe the program that writes the table, so it relies on the order of events in the lock.

- If no version of the plan was locked before the table existed, every hypothesis is retrospective.
- A hypothesis is confirmatory if it is unchanged since the last such version, and the table still holds the seeds and
  values that were first read for it.
- Any other hypothesis is exploratory.

Hypotheses are compared by their `HypothesisDefinition`, which holds the prediction and the controls in a canonical
form. One definition `preserves` another if it has the same prediction and at least the same controls. A hypothesis's
*scope* is the models, conditions and seeds that its names resolve to in the table.

Each time that `hypotest run` reads the table, the lock records a hash of every value. `TableReading` loads one such
record, and `FirstSeenResults` compares the latest reading with the earlier ones. `compute_table_statuses` is the entry
point.
"""

import dataclasses
import itertools
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from hypotest.plan.catalog import Cell
from hypotest.plan.comparisons import Comparison, LinearCombination, ResolvedHypothesis, collect_cells
from hypotest.plan.design import Design
from hypotest.plan.predictions.resolution import resolve_design
from hypotest.plan.schema import Plan
from hypotest.registration.entries import LockEntry, PlanVersion, RunEntry
from hypotest.registration.inputs import SeedsByModelAndCondition
from hypotest.registration.known_results import with_known_results
from hypotest.registration.lock import Lock
from hypotest.registration.recorded_verdicts import with_verdicts_of_withdrawn
from hypotest.registration.status import (
    HypothesisDefinition,
    SeenResults,
    Status,
    Statuses,
    compute_statuses,
    describe_dropped_hypotheses,
    find_late_controls,
)
from hypotest.sources.definitions import build_definitions
from hypotest.sources.tables.catalog import TableCatalog
from hypotest.sources.tables.definitions import WHOLE_TABLE, definitions_from_plan, measure_column_key, plan_rows_key
from hypotest.spec.formatting import format_count, format_list
from hypotest.spec.notes import Note

_PREDATES_NOTE = Note(
    "table_predates_lock",
    "The table already existed when the plan was locked, although at another path than the one that the plan names.",
)
_CHANGED_RESULTS_SCOPE = "revised"
"""Replaces a hypothesis's scope once the table no longer holds the results that were first read for it.

It equals no real scope, so the hypothesis then counts as changed.
"""


class TableReading(NamedTuple):
    """What one run read from the table.

    Attributes:
        design: The design that the run used.
        rows_key: Identifies the file, filters and column roles with which the table was read.
        definitions_and_claims: Each hypothesis, both as the plan writes it and as resolved against the table.
        value_hashes: A hash of the value of each trial that had a value.
        unpaired_seeds: The seeds of each model and condition if runs are unpaired. Empty otherwise.
    """

    design: Design
    rows_key: Hashable
    definitions_and_claims: tuple[tuple[HypothesisDefinition, ResolvedHypothesis], ...]
    value_hashes: dict[tuple[Cell, int], str]
    unpaired_seeds: SeedsByModelAndCondition

    @property
    def seeds_may_start_at_one(self) -> bool:
        """Whether runs are paired and the plan gives only a count of seeds, which may then start at 0 or at 1."""
        table = self.design.plan.table
        return bool(table and table.seeds_given_as_count and self.design.plan.analysis.paired)

    def includes_trial(self, cell: Cell, seed: int) -> bool:
        """Return whether the run would have used this trial if the table had held it."""
        if cell not in self.design.cell_set:
            return False
        return seed in self.design.seeds_of(cell) or not self.design.catalog.seeds_are_declared(cell.model)

    def trial_key(self, cell: Cell, seed: int) -> Hashable:
        """Return a key that is equal across plan versions for trials that come from the same place in the table."""
        return self.rows_key, cell.model, cell.condition, measure_column_key(cell.measure, self.design.plan), seed


class FirstSeenResults:
    """Remembers each model's seeds and each trial's value as they were when a run first read them."""

    def __init__(self, readings: Sequence[TableReading]) -> None:
        self._first_seeds: dict[str, tuple[int, ...]] = {}
        self._first_hashes: dict[Hashable, str] = {}
        self._seen_seeds: dict[tuple[Cell, int], set[int]] = defaultdict(set)
        """For each cell and planned number of seeds, the seeds that were read."""
        self._unpaired_history: dict[Hashable, list[tuple[int, ...]]] = defaultdict(list)
        """For each model and condition, the seeds of the unpaired runs in each reading."""
        for reading in readings:
            for model in reading.design.catalog.models:
                self._first_seeds.setdefault(model, reading.design.catalog.seeds(model))
            for model, seeds_by_condition in reading.unpaired_seeds.items():
                for condition, seeds in seeds_by_condition.items():
                    # Negative seeds are placeholders for runs that are not in the table yet.
                    self._unpaired_history[model, condition].append(tuple(seed for seed in seeds if seed >= 0))
            for (cell, seed), value_hash in reading.value_hashes.items():
                self._first_hashes.setdefault(reading.trial_key(cell, seed), value_hash)
                if reading.seeds_may_start_at_one:
                    self._seen_seeds[cell, len(reading.design.seeds_of(cell))].add(seed)

    def is_unchanged(self, claim: ResolvedHypothesis, reading: TableReading) -> bool:
        """Return whether a hypothesis and its controls still have the seeds and values that were first read.

        Filling in a value that was missing does not count as a change.
        """
        design = reading.design
        catalog = design.catalog
        cells = collect_cells(design.comparisons_with_givens_and_controls(claim))
        undeclared_models = {cell.model for cell in cells if not catalog.seeds_are_declared(cell.model)}
        if any(self._first_seeds[model] != catalog.seeds(model) for model in undeclared_models):
            return False
        if reading.seeds_may_start_at_one:
            for cell in cells:
                seeds = design.seeds_of(cell)
                # This catches a table whose seeds changed from 0 ... N - 1 to 1 ... N.
                if not self._seen_seeds[cell, len(seeds)].issubset(seeds):
                    return False
        for cell in cells:
            for earlier_seeds in self._unpaired_history.get((cell.model, cell.condition), ()):
                if not _keeps_earlier_runs(design.seeds_of(cell), earlier_seeds, design.plan.analysis.looks):
                    return False
        trials = (trial for trial in design.trials(cells) if trial in reading.value_hashes)
        return all(self._first_hashes[reading.trial_key(*trial)] == reading.value_hashes[trial] for trial in trials)


def _keeps_earlier_runs(seeds: Sequence[int], earlier_seeds: Sequence[int], looks: Sequence[int]) -> bool:
    """Return whether every unpaired run that was read earlier is still present, and has not moved to a later look.

    `looks` gives the number of runs at each look. A look with N runs uses the first N of `seeds`.
    """
    return all(set(earlier_seeds[:size]) <= set(seeds[:size]) for size in (*looks, len(seeds)))


def table_design(lock: Lock, run: RunEntry) -> Design:
    """Return the design of a run, rebuilt from the inventory of the table in its lock entry."""
    assert run.table
    plan = lock.version_of(run).plan
    return resolve_design(plan, TableCatalog(plan, run.table))


def load_reading(lock: Lock, run: RunEntry) -> TableReading:
    """Return what a run read from the table, according to its lock entry."""
    assert run.table
    inventory = run.table
    value_hashes = {
        (Cell(model, condition, measure), seed): value_hash
        for model, condition, measure, seed, value_hash in inventory.trial_digests
    }
    design = table_design(lock, run)
    definitions_and_claims = tuple(zip(definitions_from_plan(design.plan), design.hypotheses, strict=True))
    return TableReading(
        design,
        plan_rows_key(design.plan),
        definitions_and_claims,
        value_hashes,
        unpaired_seeds=inventory.unpaired_seeds,
    )


def describe_table_changes(latest: TableReading, earlier: Sequence[TableReading]) -> Iterator[Note]:
    """Yield notes on the values that were replaced, removed or added since earlier runs read the table.

    Only trials that both runs would have used are compared.
    """
    # Each inner dict serves as an ordered set of the names of trials.
    trials_by_event: dict[str, dict[str, None]] = {"replaced": {}, "removed": {}, "added": {}}
    for reading in earlier:
        for cell, seed in dict.fromkeys([*reading.value_hashes, *latest.value_hashes]):
            old_hash = reading.value_hashes.get((cell, seed))
            new_hash = latest.value_hashes.get((cell, seed))
            if old_hash == new_hash or not (reading.includes_trial(cell, seed) and latest.includes_trial(cell, seed)):
                continue
            if reading.trial_key(cell, seed) != latest.trial_key(cell, seed):
                continue
            if old_hash and new_hash:
                event = "replaced"
            elif old_hash:
                event = "removed"
            else:
                event = "added"
            trials_by_event[event][cell.describe_trial(seed)] = None
    for event, trials in trials_by_event.items():
        if trials:
            values = format_count(len(trials), "value was", "values were")
            yield Note(
                "table_values_changed",
                f"Since an earlier run read the table, {values} {event}: {format_list(trials, 3)}.",
            )


class _Renaming(NamedTuple):
    """A hypothesis that tests the same values as a confirmatory hypothesis, but under other names."""

    renamed: HypothesisDefinition
    confirmatory_original: HypothesisDefinition


def compute_table_statuses(lock: Lock, judged_run: RunEntry | None = None) -> Statuses:
    """Compute the status of each hypothesis in the latest version of a table plan.

    Args:
        lock: The study's lock.
        judged_run: The run whose view of the table is judged. By default, this is the latest run in the lock.

    Returns:
        The statuses, along with the withdrawn hypotheses and notes for the report.
    """
    statuses = compute_statuses_from_lock_order(lock, judged_run)
    reason = _explain_not_confirmatory(lock, judged_run)
    if reason:
        downgraded: dict[str, Status] = {
            name: "exploratory" if status == "confirmatory" else status for name, status in statuses.status.items()
        }
        statuses = dataclasses.replace(statuses, status=downgraded, notes=(reason, *statuses.notes))
    # A hypothesis is also retrospective if the plan declares that its result was already known.
    return with_known_results(statuses, lock)


def compute_statuses_from_lock_order(lock: Lock, judged_run: RunEntry | None) -> Statuses:
    """Compute the statuses from the order of the lock's entries alone.

    Unlike `compute_table_statuses`, this does not require a fixed sample size, and so matches the rule of format 1.
    """
    runs = [run for run in lock.runs if run.table]
    if judged_run:
        runs.append(judged_run)
    readings = [load_reading(lock, run) for run in runs]
    entries = [entry for entry in lock.entries if entry.kind in ("register", "amend", "run")]
    # Count the versions that precede both the first run and the first version that was locked while the table existed.
    versions_before_table_count = len(list(itertools.takewhile(_was_locked_before_table, entries)))
    versions_before_table = lock.versions[:versions_before_table_count]
    plan = lock.versions[-1].plan
    notes = tuple(_history_notes(plan, versions_before_table, readings))
    last_version_before_table_and_later = lock.versions[max(0, len(versions_before_table) - 1) :]
    earlier_definitions = (
        definition
        for version in last_version_before_table_and_later
        for definition in definitions_from_plan(version.plan)
    )
    # A control is late if it was added after the table existed.
    late_controls = find_late_controls(definitions_from_plan(plan), earlier_definitions)
    table_existed_at_another_path = any(run.table_predates_lock for run in runs)
    if versions_before_table and table_existed_at_another_path:
        versions_before_table = []
        notes = (_PREDATES_NOTE, *notes)
    if not versions_before_table:
        return Statuses(dict.fromkeys(plan.hypotheses, "retrospective"), notes=notes, late_controls=late_controls)

    # A plan need not list its seeds or the members of a family. They are then fixed by the first reading of the table
    # in which the hypothesis is judged.
    first_seen = FirstSeenResults(readings)
    first_scopes: dict[Hashable, Hashable] = {}
    latest_scopes: dict[Hashable, Hashable] = {}
    for reading in readings:
        for definition, claim in reading.definitions_and_claims:
            scope = _resolved_scope(claim, reading)
            first_scopes.setdefault(definition.prediction, scope)
            latest_scopes[definition.prediction] = (
                scope if first_seen.is_unchanged(claim, reading) else _CHANGED_RESULTS_SCOPE
            )
    registered = [
        _with_scope(definition, first_scopes) for definition in definitions_from_plan(versions_before_table[-1].plan)
    ]
    current = [_with_scope(definition, latest_scopes) for definition in definitions_from_plan(plan)]
    renamings = _find_renamings(registered, readings, first_seen)
    current = [_undo_renaming(definition, registered, renamings) for definition in current]
    # Any later entry is a run that read the table, or a version that was locked while the table existed.
    table_has_existed = len(versions_before_table) < len(entries)
    # Once the table exists, all its trials count as seen, and only the `registered` hypotheses precede them.
    seen_results = [SeenResults(WHOLE_TABLE, registered)] if table_has_existed else []
    statuses = dataclasses.replace(compute_statuses(current, seen_results, notes), late_controls=late_controls)
    # Give each withdrawn hypothesis the verdict that it had while it was confirmatory.
    return with_verdicts_of_withdrawn(statuses, lock)


def _explain_not_confirmatory(lock: Lock, judged_run: RunEntry | None) -> Note | None:
    """Return the reason why no hypothesis is confirmatory even if the plan was locked before its table, or None.

    Either the table was already read by a run that is missing from the lock, or the plan leaves its sample size open.
    """
    runs = [*lock.runs, judged_run] if judged_run else lock.runs
    # `unrecorded_trials` are trials that a run found in the output folder, although no run in the lock had made them.
    if any(run.unrecorded_trials for run in runs):
        return Note(
            "unrecorded_table_read",
            "A table was already read for this plan in a run that the lock does not record, "
            "so no hypothesis is confirmatory.",
        )
    versions_before_table = [version for version in lock.versions if version.locked_before_table]
    if not versions_before_table:
        return None
    plan = versions_before_table[-1].plan
    # A plan fixes its sample size by stating the number of examples, or by listing the seeds. If the table scores
    # individual examples, a list with only one seed is not enough.
    if plan.has_per_example_scores and not plan.fixes_sample_size:
        return Note(
            "sample_size_not_fixed",
            'The plan gives neither its "seeds" nor the number of its "examples", so the author could have '
            "stopped collecting results at a favourable moment. A hypothesis is confirmatory only if the sample size "
            "is fixed before the table exists.",
        )
    inventories = [run.table for run in runs if run.table]
    is_single_run = all(len(seeds) == 1 for inventory in inventories for seeds in inventory.seeds.values())
    if plan.analysis.tasks and not plan.lists_tasks:
        return Note(
            "tasks_not_listed",
            "The plan does not list its tasks, so the author could have added or dropped tasks after seeing their "
            'results. A hypothesis is confirmatory only if they are listed, as "tasks" beside "task" under "table", '
            "before the table exists.",
        )
    # With one run of each model, the sample consists of the examples or the tasks, so no seeds need be listed.
    needs_no_seed_list = is_single_run and (plan.fixes_sample_size or bool(plan.analysis.tasks))
    if not plan.lists_seeds and not needs_no_seed_list:
        return Note(
            "seeds_not_listed",
            'The plan does not list its "seeds", so the author could have stopped adding runs at a favourable moment. '
            "A hypothesis is confirmatory only if the seeds are listed before the table exists.",
        )
    return None


def _find_renamings(
    registered: Sequence[HypothesisDefinition], readings: Sequence[TableReading], first_seen: FirstSeenResults
) -> list[_Renaming]:
    """Find the hypotheses that differ from a confirmatory hypothesis only in their names.

    Names select the table's rows, so changing a name normally creates a new hypothesis. The exception is a hypothesis
    that replaces a confirmatory one and compares exactly the same values.
    """
    renamings: list[_Renaming] = []
    # For each confirmatory hypothesis, two definitions: one by its original names, and one by the hashes of its values.
    confirmatory: list[tuple[HypothesisDefinition, HypothesisDefinition]] = []
    for reading in readings:
        scoped_claims = [
            (_with_scope(unscoped, {unscoped.prediction: _resolved_scope(claim, reading)}), claim)
            for unscoped, claim in reading.definitions_and_claims
        ]
        cells_with_values = {cell for cell, _ in reading.value_hashes}
        for (definition, claim), by_values in zip(scoped_claims, _define_by_values(reading), strict=True):
            if not first_seen.is_unchanged(claim, reading) or not cells_with_values.issuperset(claim.cells):
                continue
            original = _undo_renaming(definition, registered, renamings)
            if any(map(original.preserves, registered)):
                confirmatory.append((original, by_values))
                continue
            with_same_values = [
                earlier for earlier, earlier_by_values in confirmatory if by_values.preserves(earlier_by_values)
            ]
            if with_same_values:
                still_in_plan = {_undo_renaming(other, registered, renamings).prediction for other, _ in scoped_claims}
                replaced = [earlier for earlier in with_same_values if earlier.prediction not in still_in_plan]
                if replaced:
                    renamings.append(_Renaming(definition, replaced[0]))
    return renamings


def _undo_renaming(
    definition: HypothesisDefinition, registered: Sequence[HypothesisDefinition], renamings: Sequence[_Renaming]
) -> HypothesisDefinition:
    """Return the definition with its original prediction and controls, if the hypothesis was merely renamed."""
    if any(map(definition.preserves, registered)):
        return definition
    for renamed, confirmatory_original in renamings:
        if definition.preserves(renamed):
            return dataclasses.replace(
                definition, prediction=confirmatory_original.prediction, controls=confirmatory_original.controls
            )
    return definition


def _define_by_values(reading: TableReading) -> list[HypothesisDefinition]:
    """Return definitions that identify each cell by the hashes of its values instead of by its names."""

    def terms_key(comparison: Comparison, side: LinearCombination) -> Hashable:
        """Identify one side of a comparison by the multiset of its cells, each with its values and its weight."""
        seeds = {cell: group.seeds for group in comparison.run_groups for cell in group.cells}
        # The hashes are those of the values before any logarithm is taken.
        is_logged = {cell: reading.design.catalog.task_scale(cell.measure) == "log" for cell in side.weights}
        terms = (
            (tuple(reading.value_hashes.get((cell, seed)) for seed in seeds[cell]), is_logged[cell], weight)
            for cell, weight in side.weights.items()
        )
        return frozenset(Counter(terms).items())

    # `seen_trial_keys` maps a hypothesis's cells to keys for its trials, which are used to look up whether the author
    # has seen them. All trials of a table become visible at once, so the constant `WHOLE_TABLE` stands for any of them.
    return build_definitions(reading.design, seen_trial_keys=lambda cells: WHOLE_TABLE, terms_key=terms_key)


def _was_locked_before_table(entry: LockEntry) -> bool:
    """Return whether an entry is a plan version that was locked before the table existed."""
    return isinstance(entry, PlanVersion) and entry.locked_before_table


def _resolved_scope(claim: ResolvedHypothesis, reading: TableReading) -> Hashable:
    """Return a hypothesis's scope: the models, conditions and seeds that it resolved to, and its number of cells."""

    def seeds_key(seeds: tuple[int, ...]) -> Hashable:
        if reading.unpaired_seeds:  # For unpaired runs, only their number is known in advance.
            return len(seeds)
        if reading.seeds_may_start_at_one:  # It makes no difference whether the seeds start at 0 or at 1.
            return tuple(range(len(seeds)))
        return seeds

    run_groups = (group for comparison in claim.comparisons for group in comparison.run_groups)
    scope = frozenset(
        (cell.model, cell.condition, seeds_key(group.seeds)) for group in run_groups for cell in group.cells
    )
    return scope, len(claim.cells)


def _with_scope(definition: HypothesisDefinition, scopes: dict[Hashable, Hashable]) -> HypothesisDefinition:
    """Add the scope to a definition's prediction, so that a change of scope counts as a change of hypothesis."""
    return dataclasses.replace(definition, prediction=(definition.prediction, scopes.get(definition.prediction)))


def _history_notes(
    plan: Plan, versions_before_table: Sequence[PlanVersion], readings: Sequence[TableReading]
) -> Iterator[Note]:
    """Yield notes on a changed table path, on hypotheses dropped after they were judged, and on changed values."""
    if len({version.plan.table.path for version in versions_before_table if version.plan.table}) > 1:
        yield Note(
            "table_path_changed",
            "An earlier version of this plan named another table. "
            "The lock does not show whether the author saw the results in that table.",
        )
    registered_names = set(versions_before_table[-1].plan.hypotheses) if versions_before_table else set()
    judged = [
        definition
        for reading in readings
        for definition, _ in reading.definitions_and_claims
        if definition.name not in registered_names
    ]
    yield from describe_dropped_hypotheses(judged, list(definitions_from_plan(plan)))
    if readings:
        yield from describe_table_changes(readings[-1], readings[:-1])
