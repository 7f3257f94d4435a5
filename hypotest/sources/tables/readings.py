"""What each run took from an outside table, and how that changed from run to run."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from hypotest.plan.catalog import Cell
from hypotest.plan.design import Claim, Design, cells_of
from hypotest.plan.predictions.resolution import resolve
from hypotest.registration.entries import Run
from hypotest.registration.inventory import Runs
from hypotest.registration.lock import Lock
from hypotest.registration.status import Definition
from hypotest.sources.tables.catalog import TableCatalog
from hypotest.sources.tables.claims import column_of, reading, written_definitions
from hypotest.spec.wording import counted, listing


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
