"""Decide whether the hypotheses of a table plan are confirmatory.

hypotest cannot observe the program that writes the table, so it relies on the order of events in the lock. A plan
version is called blind if it was locked before the table existed.

- Without a blind version, every hypothesis is retrospective.
- A hypothesis is confirmatory if it is unchanged since the last blind version, and the table still holds the seeds and
  values that were first read for it.
- Any other hypothesis is exploratory.

Each run records a hash of every value that it read. `TableSnapshot` loads that record, and `FirstSeenResults` compares
the latest snapshot with the earlier ones. `compute_table_statuses` is the entry point.
"""

import dataclasses
import itertools
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from hypotest.plan.catalog import Cell
from hypotest.plan.design import Claim, Comparison, Design, cells_of
from hypotest.plan.linear import Linear
from hypotest.plan.predictions.resolution import resolve
from hypotest.plan.schema import Plan
from hypotest.registration.entries import LockEntry, Run, Version
from hypotest.registration.inventory import Runs
from hypotest.registration.lock import Lock
from hypotest.registration.status import Definition, Exposure, Statuses, dropped_note, late_controls, statuses
from hypotest.sources.tables.catalog import TableCatalog
from hypotest.sources.tables.claims import THE_TABLE, column_of, reading, written_definitions
from hypotest.spec.analysis import oriented
from hypotest.spec.wording import counted, listing

_PREDATES_NOTE = "The table had been written before the plan was locked, though not to the path that the plan names."
_REVISED = "revised"
"""Replaces a hypothesis's scope once the table no longer holds the results that were first read for it."""


class Reading(NamedTuple):
    """What one run read from the table.

    Attributes:
        design: The design that the run used.
        rows_key: Identifies the file, filters and column roles with which the table was read.
        claims: Each hypothesis, both as the plan writes it and as resolved against the table.
        value_hashes: A hash of the value of each trial that had a value.
        unpaired_seeds: The seeds of each model and condition if runs are unpaired. Empty otherwise.
    """

    design: Design
    rows: Hashable
    claims: tuple[tuple[Definition, Claim], ...]
    marks: dict[tuple[Cell, int], str]
    runs: Runs

    @property
    def counts_seeds(self) -> bool:
        """Whether the plan pairs its runs and gives only their number, so that seeds may start at 0 or at 1."""
        table = self.design.plan.table
        return bool(table and table.seeds_are_counted and self.design.plan.analysis.paired)

    def asks_for(self, cell: Cell, seed: int) -> bool:
        """Return whether the run would have used this trial if the table had held it."""
        if cell not in self.design.cell_set:
            return False
        return seed in self.design.seeds_of(cell) or not self.design.catalog.seeds_are_declared(cell.model)

    def key(self, cell: Cell, seed: int) -> Hashable:
        """Return a key that is equal across plan versions for trials that come from the same place in the table."""
        return self.rows, cell.model, cell.condition, column_of(cell.measure, self.design.plan), seed


class FirstSight:
    """Remembers each model's seeds and each trial's value as they were when a run first read them."""

    def __init__(self, snapshots: Sequence[Reading]) -> None:
        self._first_seeds: dict[str, tuple[int, ...]] = {}
        self._first_hashes: dict[Hashable, str] = {}
        self._seen_seeds: dict[tuple[Cell, int], set[int]] = defaultdict(set)
        """For each cell and planned number of seeds, the seeds that were read."""
        self._unpaired_history: dict[Hashable, list[tuple[int, ...]]] = defaultdict(list)
        """For each model and condition, the seeds of the unpaired runs in each snapshot."""
        for snapshot in snapshots:
            for model in snapshot.design.catalog.models:
                self._first_seeds.setdefault(model, snapshot.design.catalog.seeds(model))
            for model, seeds_by_condition in snapshot.runs.items():
                for condition, seeds in seeds_by_condition.items():
                    # Negative seeds are placeholders for runs that are not in the table yet.
                    self._unpaired_history[model, condition].append(tuple(seed for seed in seeds if seed >= 0))
            for (cell, seed), value_hash in snapshot.marks.items():
                self._first_hashes.setdefault(snapshot.key(cell, seed), value_hash)
                if snapshot.counts_seeds:
                    self._seen_seeds[cell, len(snapshot.design.seeds_of(cell))].add(seed)

    def holds(self, claim: Claim, snapshot: Reading) -> bool:
        """Return whether a hypothesis and its controls still have the seeds and values that were first read.

        Filling in a value that was missing does not count as a change.
        """
        design = snapshot.design
        catalog = design.catalog
        cells = cells_of(design.needed_by(claim))
        undeclared_models = {cell.model for cell in cells if not catalog.seeds_are_declared(cell.model)}
        if any(self._first_seeds[model] != catalog.seeds(model) for model in undeclared_models):
            return False
        if snapshot.counts_seeds:
            for cell in cells:
                seeds = design.seeds_of(cell)
                # This catches a table whose seeds changed from 0 ... N - 1 to 1 ... N.
                if not self._seen_seeds[cell, len(seeds)].issubset(seeds):
                    return False
        for cell in cells:
            for earlier_seeds in self._unpaired_history.get((cell.model, cell.condition), ()):
                if not _keeps_earlier_runs(design.seeds_of(cell), earlier_seeds, design.plan.analysis.looks):
                    return False
        trials = (trial for trial in design.trials(cells) if trial in snapshot.marks)
        return all(self._first_hashes[snapshot.key(*trial)] == snapshot.marks[trial] for trial in trials)


def _keeps_earlier_runs(seeds: Sequence[int], earlier_seeds: Sequence[int], looks: Sequence[int]) -> bool:
    """Return whether every unpaired run that was read earlier is still present, and has not moved to a later look."""
    return all(set(earlier_seeds[:size]) <= set(seeds[:size]) for size in (*looks, len(seeds)))


def table_design(lock: Lock, run: Run) -> Design:
    """Return the design of a run, rebuilt from the inventory of the table in its lock entry."""
    assert run.table
    plan = lock.version_of(run).plan
    return resolve(plan, TableCatalog(plan, run.table))


def reading_of(lock: Lock, run: Run) -> Reading:
    """Return what a run read from the table, according to its lock entry."""
    assert run.table
    value_hashes = {(Cell(*mark[:3]), mark[3]): mark[4] for mark in run.table.marks}
    design = table_design(lock, run)
    claims = tuple(zip(written_definitions(design.plan), design.claims, strict=True))
    return Reading(design, reading(design.plan), claims, value_hashes, run.table.runs)


def table_changes(latest: Reading, earlier: Sequence[Reading]) -> Iterator[str]:
    """Yield notes on the values that were replaced, removed or added since earlier runs read the table.

    Only trials that both runs would have used are compared.
    """
    changes: dict[str, dict[str, None]] = {"replaced": {}, "removed": {}, "added": {}}
    for snapshot in earlier:
        for cell, seed in dict.fromkeys([*snapshot.marks, *latest.marks]):
            old_hash = snapshot.marks.get((cell, seed))
            new_hash = latest.marks.get((cell, seed))
            if old_hash == new_hash or not (snapshot.asks_for(cell, seed) and latest.asks_for(cell, seed)):
                continue
            if snapshot.key(cell, seed) != latest.key(cell, seed):
                continue
            if old_hash and new_hash:
                event = "replaced"
            elif old_hash:
                event = "removed"
            else:
                event = "added"
            changes[event][cell.named(seed)] = None
    for event, trials in changes.items():
        if trials:
            values = counted(len(trials), "value was", "values were")
            yield f"Since an earlier run read the table, {values} {event}: {listing(trials, 3)}."


class _Renaming(NamedTuple):
    """A hypothesis (`new`) that tests the same values as a confirmatory hypothesis (`origin`) under other names."""

    new: Definition
    origin: Definition


def table_statuses(lock: Lock, last: Run | None = None) -> Statuses:
    """Compute the status of each hypothesis in the latest version of a table plan.

    Args:
        lock: The study's lock.
        last: The run whose view of the table is judged. By default, this is the latest run in the lock.

    Returns:
        The statuses, along with the withdrawn hypotheses and notes for the report.
    """
    runs = [run for run in lock.runs if run.table]
    if last:
        runs.append(last)
    snapshots = [reading_of(lock, run) for run in runs]
    entries = [entry for entry in lock.entries if entry.kind in ("register", "amend", "run")]
    blind_count = len(list(itertools.takewhile(_is_blind, entries)))
    blind_versions = lock.versions[:blind_count]
    plan = lock.versions[-1].plan
    notes = tuple(_history_notes(plan, blind_versions, snapshots))
    since_last_blind = lock.versions[max(0, len(blind_versions) - 1) :]
    earlier_definitions = (
        definition for version in since_last_blind for definition in written_definitions(version.plan)
    )
    late = late_controls(written_definitions(plan), earlier_definitions)
    if blind_versions and any(run.table_predates for run in runs):
        blind_versions = []
        notes = (_PREDATES_NOTE, *notes)
    if not blind_versions:
        return Statuses(dict.fromkeys(plan.hypotheses, "retrospective"), notes=notes, late=late)

    # A plan may leave its seeds and family members open. The first table on which a hypothesis is judged fixes them.
    first_seen = FirstSight(snapshots)
    first_scopes: dict[Hashable, Hashable] = {}
    latest_scopes: dict[Hashable, Hashable] = {}
    for snapshot in snapshots:
        for definition, claim in snapshot.claims:
            scope = _resolved_scope(claim, snapshot)
            first_scopes.setdefault(definition.prediction, scope)
            latest_scopes[definition.prediction] = scope if first_seen.holds(claim, snapshot) else _REVISED
    registered = [_with_scope(definition, first_scopes) for definition in written_definitions(blind_versions[-1].plan)]
    current = [_with_scope(definition, latest_scopes) for definition in written_definitions(plan)]
    renamings = _find_renamings(registered, snapshots, first_seen)
    current = [_undo_renaming(definition, registered, renamings) for definition in current]
    exposures = [Exposure(THE_TABLE, registered)] if len(blind_versions) < len(entries) else []
    return dataclasses.replace(statuses(current, exposures, notes), late=late)


def unconfirmed(lock: Lock, last: Run | None) -> str | None:
    """Return the reason why no hypothesis is confirmatory even if the plan was locked before its table, or None.

    Either an unrecorded run has already read the table, or the plan does not fix its sample size.
    """
    runs = [*lock.runs, last] if last else lock.runs
    if any(run.found for run in runs):
        return "A run that this lock does not record had read a table for this plan, so no hypothesis is confirmatory."
    blind_versions = [version for version in lock.versions if version.table_absent]
    if not blind_versions:
        return None
    plan = blind_versions[-1].plan
    if plan.has_examples and not plan.fixes_size:
        return (
            'The plan gives neither its "seeds" nor the number of its "examples", so the author could stop at '
            "whichever had arrived. No hypothesis is confirmatory unless that is fixed before the table exists."
        )
    inventories = [run.table for run in runs if run.table]
    is_single_run = all(len(seeds) == 1 for inventory in inventories for seeds in inventory.seeds.values())
    if not plan.lists_seeds and not (plan.fixes_size and is_single_run):
        return (
            'The plan does not list its "seeds", so the author could stop at whichever runs had arrived. No hypothesis '
            "is confirmatory unless they are listed before the table exists."
        )
    return None


def _find_renamings(
    registered: Sequence[Definition], snapshots: Sequence[Reading], first_seen: FirstSight
) -> list[_Renaming]:
    """Find the hypotheses that differ from a confirmatory hypothesis only in their names.

    Names select the table's rows, so changing a name normally creates a new hypothesis. The exception is a hypothesis
    that replaces a confirmatory one and compares exactly the same values.
    """
    renamings: list[_Renaming] = []
    # Each confirmatory hypothesis, defined once by its original names and once by its values.
    confirmatory: list[tuple[Definition, Definition]] = []
    for snapshot in snapshots:
        claims = [
            (_with_scope(written, {written.prediction: _resolved_scope(claim, snapshot)}), claim)
            for written, claim in snapshot.claims
        ]
        cells_with_values = {cell for cell, _ in snapshot.marks}
        for definition, claim in claims:
            if not first_seen.holds(claim, snapshot) or not cells_with_values.issuperset(claim.cells):
                continue
            original = _undo_renaming(definition, registered, renamings)
            by_values = _define_by_values(definition, claim, snapshot)
            if any(map(original.keeps, registered)):
                confirmatory.append((original, by_values))
                continue
            matches = [origin for origin, origin_by_values in confirmatory if by_values.keeps(origin_by_values)]
            if matches:
                still_in_plan = {_undo_renaming(other, registered, renamings).prediction for other, _ in claims}
                replaced = [origin for origin in matches if origin.prediction not in still_in_plan]
                if replaced:
                    renamings.append(_Renaming(definition, replaced[0]))
    return renamings


def _undo_renaming(
    definition: Definition, registered: Sequence[Definition], renamings: Sequence[_Renaming]
) -> Definition:
    """Return the definition with its original prediction and controls, if the hypothesis was merely renamed."""
    if any(map(definition.keeps, registered)):
        return definition
    for new, origin in renamings:
        if definition.keeps(new):
            return dataclasses.replace(definition, prediction=origin.prediction, controls=origin.controls)
    return definition


def _define_by_values(definition: Definition, claim: Claim, snapshot: Reading) -> Definition:
    """Return a definition that identifies each cell by the hashes of its values instead of by its names."""

    def comparison_key(comparison: Comparison) -> Hashable:
        seeds = {cell: runs.seeds for runs in comparison.runs for cell in runs.cells}

        def side_key(side: Linear) -> Hashable:
            terms = (
                (tuple(snapshot.marks.get((cell, seed)) for seed in seeds[cell]), weight)
                for cell, weight in side.weights.items()
            )
            return frozenset(Counter(terms).items()), side.constant

        relation = oriented(side_key(comparison.left), comparison.relation, side_key(comparison.right))
        return relation, comparison.margin, comparison.seeds

    plan = snapshot.design.plan
    prediction = (
        frozenset(Counter(map(comparison_key, claim.comparisons)).items()),
        plan.analysis,
        plan.accepted(claim.hypothesis),
    )
    controls = dict.fromkeys(map(comparison_key, (*claim.given, *snapshot.design.controls_on(claim))), "")
    return dataclasses.replace(definition, prediction=prediction, controls=controls)


def _is_blind(entry: LockEntry) -> bool:
    """Return whether an entry is a plan version that was locked before the table existed."""
    return isinstance(entry, Version) and entry.table_absent


def _resolved_scope(claim: Claim, snapshot: Reading) -> Hashable:
    """Return a hypothesis's scope: the models, conditions and seeds that it resolved to, and its number of cells."""

    def seeds_key(seeds: tuple[int, ...]) -> Hashable:
        if snapshot.runs:  # For unpaired runs, only their number is known in advance.
            return len(seeds)
        if snapshot.counts_seeds:  # It makes no difference whether the seeds start at 0 or at 1.
            return tuple(range(len(seeds)))
        return seeds

    run_groups = (group for comparison in claim.comparisons for group in comparison.runs)
    scope = frozenset(
        (cell.model, cell.condition, seeds_key(group.seeds)) for group in run_groups for cell in group.cells
    )
    return scope, len(claim.cells)


def _with_scope(definition: Definition, scopes: dict[Hashable, Hashable]) -> Definition:
    """Add the scope to a definition's prediction, so that a change of scope counts as a change of hypothesis."""
    return dataclasses.replace(definition, prediction=(definition.prediction, scopes.get(definition.prediction)))


def _history_notes(plan: Plan, blind_versions: Sequence[Version], snapshots: Sequence[Reading]) -> Iterator[str]:
    """Yield notes on a changed table path, on hypotheses dropped after they were judged, and on changed values."""
    if len({version.plan.table.path for version in blind_versions if version.plan.table}) > 1:
        yield "An earlier version of this plan named another table. The lock does not show whether that one was seen."
    registered_names = set(blind_versions[-1].plan.hypotheses) if blind_versions else set()
    judged = [
        definition
        for snapshot in snapshots
        for definition, _ in snapshot.claims
        if definition.name not in registered_names
    ]
    yield from dropped_note(judged, list(written_definitions(plan)))
    if snapshots:
        yield from table_changes(snapshots[-1], snapshots[:-1])
