"""The statuses of a plan whose trials come from an outside table."""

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

_PREDATES = "The table had been written before the plan was locked, though not to the path that the plan names."
_REVISED = "revised"
"""This stands for a claim's extent once the table no longer holds what was first seen of it."""



class Reading(NamedTuple):
    """What one run took from the table. `marks` has a digest for each trial that had a value."""

    design: Design
    rows: Hashable
    claims: tuple[tuple[Definition, Claim], ...]
    """Each as it is written, and as the table resolved it."""
    marks: dict[tuple[Cell, int], str]
    runs: Runs

    @property
    def counts_seeds(self) -> bool:
        table = self.design.plan.table
        return bool(table and table.seeds_are_counted and self.design.plan.analysis.paired)

    def asks_for(self, cell: Cell, seed: int) -> bool:
        if cell not in self.design.cell_set:
            return False
        return seed in self.design.seeds_of(cell) or not self.design.catalog.seeds_are_declared(cell.model)

    def key(self, cell: Cell, seed: int) -> Hashable:
        """A key that trials share if different versions of the plan take them from the same place."""
        return self.rows, cell.model, cell.condition, column_of(cell.measure, self.design.plan), seed


class FirstSight:
    """Each model's seeds and each trial's value, as they were when a run first read them."""

    def __init__(self, readings: Sequence[Reading]) -> None:
        self._seeds: dict[str, tuple[int, ...]] = {}
        self._marks: dict[Hashable, str] = {}
        self._seen_seeds: dict[tuple[Cell, int], set[int]] = defaultdict(set)
        """For each cell and count of seeds, the seeds that were read under that count."""
        self._runs: dict[Hashable, list[tuple[int, ...]]] = defaultdict(list)
        for read in readings:
            for model in read.design.catalog.models:
                self._seeds.setdefault(model, read.design.catalog.seeds(model))
            for model, own in read.runs.items():
                for condition, seeds in own.items():
                    self._runs[model, condition].append(tuple(seed for seed in seeds if seed >= 0))
            for trial, mark in read.marks.items():
                self._marks.setdefault(read.key(*trial), mark)
                if read.counts_seeds:
                    self._seen_seeds[trial[0], len(read.design.seeds_of(trial[0]))].add(trial[1])

    def holds(self, claim: Claim, read: Reading) -> bool:
        """Whether the claim and its controls have the seeds and values first seen. Gaps may have been filled."""
        design, catalog = read.design, read.design.catalog
        cells = cells_of(design.needed_by(claim))
        open_models = {cell.model for cell in cells if not catalog.seeds_are_declared(cell.model)}
        if any(self._seeds[model] != catalog.seeds(model) for model in open_models):
            return False
        for cell in cells if read.counts_seeds else ():
            seeds = design.seeds_of(cell)
            if not self._seen_seeds[cell, len(seeds)].issubset(seeds):  # Seeds 0 to N - 1 have become 1 to N.
                return False
        looks = design.plan.analysis.looks
        if not all(_still_has(design.seeds_of(c), seen, looks) for c in cells for seen in self._runs.get(c[:2], ())):
            return False
        trials = (trial for trial in design.trials(cells) if trial in read.marks)
        return all(self._marks[read.key(*trial)] == read.marks[trial] for trial in trials)


def _still_has(runs: Sequence[int], seen: Sequence[int], looks: Sequence[int]) -> bool:
    """Whether no unpaired run that was seen has left, or has moved to a later look."""
    return all(set(seen[:size]) <= set(runs[:size]) for size in (*looks, len(runs)))


def table_design(lock: Lock, run: Run) -> Design:
    assert run.table
    plan = lock.version_of(run).plan
    return resolve(plan, TableCatalog(plan, run.table))


def reading_of(lock: Lock, run: Run) -> Reading:
    assert run.table
    marks = {(Cell(*mark[:3]), mark[3]): mark[4] for mark in run.table.marks}
    design = table_design(lock, run)
    claims = tuple(zip(written_definitions(design.plan), design.claims, strict=True))
    return Reading(design, reading(design.plan), claims, marks, run.table.runs)


def table_changes(last: Reading, earlier: Sequence[Reading]) -> Iterator[str]:
    """What became of the table between runs, as far as they asked it for the same trials."""
    found: dict[str, dict[str, None]] = {"replaced": {}, "removed": {}, "added": {}}
    for read in earlier:
        for cell, seed in dict.fromkeys([*read.marks, *last.marks]):
            before, now = read.marks.get((cell, seed)), last.marks.get((cell, seed))
            asked = before != now and read.asks_for(cell, seed) and last.asks_for(cell, seed)
            if asked and read.key(cell, seed) == last.key(cell, seed):
                event = "replaced" if before and now else "removed" if before else "added"
                found[event][cell.named(seed)] = None
    for event, trials in found.items():
        if trials:
            values = counted(len(trials), "value was", "values were")
            yield f"Since an earlier run read the table, {values} {event}: {listing(trials, 3)}."


class _Renaming(NamedTuple):
    new: Definition
    origin: Definition


def table_statuses(lock: Lock, last: Run | None = None) -> Statuses:
    """The current hypotheses' statuses, for the table as `last` read it, by default the latest run."""
    runs = [run for run in lock.runs if run.table]
    readings = [reading_of(lock, run) for run in (*runs, *([last] if last else ()))]
    entries = [entry for entry in lock.entries if entry.kind in ("register", "amend", "run")]
    blind = lock.versions[: len(list(itertools.takewhile(_is_blind, entries)))]
    plan = lock.versions[-1].plan
    notes = tuple(_notes(plan, blind, readings))
    seen = lock.versions[max(0, len(blind) - 1) :]
    late = late_controls(written_definitions(plan), (d for version in seen for d in written_definitions(version.plan)))
    if blind and any(run.table_predates for run in (*runs, *([last] if last else ()))):
        blind, notes = [], (_PREDATES, *notes)
    if not blind:
        return Statuses(dict.fromkeys(plan.hypotheses, "retrospective"), notes=notes, late=late)

    # Seeds and family members that the plan leaves open are fixed by the first table that a claim was judged on.
    sight = FirstSight(readings)
    first: dict[Hashable, Hashable] = {}
    now: dict[Hashable, Hashable] = {}
    for read in readings:
        for definition, claim in read.claims:
            first.setdefault(definition.prediction, _extent(claim, read))
            now[definition.prediction] = _extent(claim, read) if sight.holds(claim, read) else _REVISED
    stood = [_extended(definition, first) for definition in written_definitions(blind[-1].plan)]
    current = [_extended(definition, now) for definition in written_definitions(plan)]
    renamings = _renamings(stood, readings, sight)
    current = [_as_first_written(definition, stood, renamings) for definition in current]
    exposures = [Exposure(THE_TABLE, stood)] if len(blind) < len(entries) else []
    return dataclasses.replace(statuses(current, exposures, notes), late=late)


def unconfirmed(lock: Lock, last: Run | None) -> str | None:
    """Why no hypothesis is confirmatory although the plan was locked before its table, if that is so."""
    if any(run.found for run in (*lock.runs, *([last] if last else ()))):
        return "A run that this lock does not record had read a table for this plan, so no hypothesis is confirmatory."
    blind = [version for version in lock.versions if version.table_absent]
    if not blind:
        return None
    plan, held = blind[-1].plan, (run.table.seeds for run in (*lock.runs, *([last] if last else ())) if run.table)
    if plan.has_examples and not plan.fixes_size:
        return (
            'The plan gives neither its "seeds" nor the number of its "examples", so the author could stop at '
            "whichever had arrived. No hypothesis is confirmatory unless that is fixed before the table exists."
        )
    is_single = all(len(own) == 1 for seeds in held for own in seeds.values())
    if not plan.lists_seeds and not (plan.fixes_size and is_single):
        return (
            'The plan does not list its "seeds", so the author could stop at whichever runs had arrived. No hypothesis '
            "is confirmatory unless they are listed before the table exists."
        )
    return None


def _renamings(stood: Sequence[Definition], readings: Sequence[Reading], sight: FirstSight) -> list[_Renaming]:
    """A table's names pick its rows, so other names make another claim.

    The exception is one that takes the place of a confirmatory claim, and compares the very values that it did.
    """
    renamings: list[_Renaming] = []
    confirmed: list[tuple[Definition, Definition]] = []  # each as first written, and by its values
    for read in readings:
        claims = [
            (_extended(written, {written.prediction: _extent(claim, read)}), claim) for written, claim in read.claims
        ]
        measured = {cell for cell, _ in read.marks}
        for definition, claim in claims:
            if not sight.holds(claim, read) or not measured.issuperset(claim.cells):
                continue
            first, values = _as_first_written(definition, stood, renamings), _by_values(definition, claim, read)
            if any(map(first.keeps, stood)):
                confirmed.append((first, values))
            elif matches := [origin for origin, then in confirmed if values.keeps(then)]:
                taken = {_as_first_written(other, stood, renamings).prediction for other, _ in claims}
                renamings += [_Renaming(definition, origin) for origin in matches if origin.prediction not in taken][:1]
    return renamings


def _as_first_written(
    definition: Definition, stood: Sequence[Definition], renamings: Sequence[_Renaming]
) -> Definition:
    for new, origin in () if any(map(definition.keeps, stood)) else renamings:
        if definition.keeps(new):
            return dataclasses.replace(definition, prediction=origin.prediction, controls=origin.controls)
    return definition


def _by_values(definition: Definition, claim: Claim, read: Reading) -> Definition:
    """The claim with each cell's values in the place of its names."""

    def meaning(comparison: Comparison) -> Hashable:
        def side(form: Linear) -> Hashable:
            seeds = {cell: runs.seeds for runs in comparison.runs for cell in runs.cells}
            marks = ((tuple(read.marks.get((cell, s)) for s in seeds[cell]), w) for cell, w in form.weights.items())
            return frozenset(Counter(marks).items()), form.constant

        relation = oriented(side(comparison.left), comparison.relation, side(comparison.right))
        return relation, comparison.margin, comparison.seeds

    plan = read.design.plan
    prediction = (
        frozenset(Counter(map(meaning, claim.comparisons)).items()),
        plan.analysis,
        plan.accepted(claim.hypothesis),
    )
    controls = dict.fromkeys(map(meaning, (*claim.given, *read.design.controls_on(claim))), "")
    return dataclasses.replace(definition, prediction=prediction, controls=controls)


def _is_blind(entry: LockEntry) -> bool:
    return isinstance(entry, Version) and entry.table_absent


def _extent(claim: Claim, read: Reading) -> Hashable:
    """The models, conditions and seeds that a claim came to, and the number of its trials in each seed.

    Of runs that do not pair, only the number is known ahead. A count of seeds is the same from 0 and from 1.
    """

    def known_ahead(seeds: tuple[int, ...]) -> Hashable:
        return len(seeds) if read.runs else tuple(range(len(seeds))) if read.counts_seeds else seeds

    runs = (own for comparison in claim.comparisons for own in comparison.runs)
    places = frozenset((*cell[:2], known_ahead(own.seeds)) for own in runs for cell in own.cells)
    return places, len(claim.cells)


def _extended(definition: Definition, extents: dict[Hashable, Hashable]) -> Definition:
    return dataclasses.replace(definition, prediction=(definition.prediction, extents.get(definition.prediction)))


def _notes(plan: Plan, blind: Sequence[Version], readings: Sequence[Reading]) -> Iterator[str]:
    if len({version.plan.table.path for version in blind if version.plan.table}) > 1:
        yield "An earlier version of this plan named another table. The lock does not show whether that one was seen."
    stood = {name for version in blind[-1:] for name in version.plan.hypotheses}
    judged = [d for read in readings for d, _ in read.claims if d.name not in stood]
    yield from dropped_note(judged, list(written_definitions(plan)))
    if readings:
        yield from table_changes(readings[-1], readings[:-1])
