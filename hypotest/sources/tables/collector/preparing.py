"""A plan and its table, read and ready to be judged."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from hypotest.plan.catalog import Cell
from hypotest.plan.design import Reach
from hypotest.plan.patterns import Match
from hypotest.plan.predictions.limits import TooLargeError
from hypotest.plan.predictions.resolution import resolve
from hypotest.registration.code import content_digest
from hypotest.registration.entries import Run, Version
from hypotest.registration.lock import Lock
from hypotest.registration.workspace import Workspace
from hypotest.sources.source import Prepared, Trial, Work
from hypotest.sources.tables import files
from hypotest.sources.tables.catalog import TableCatalog, catalog_of, presumed_inventory
from hypotest.sources.tables.collector.importing import Imported, import_table
from hypotest.spec.errors import InputError
from hypotest.spec.wording import listing
from hypotest.trials.measurements import Measurements


def prepare(space: Workspace) -> "PreparedTable":
    plan, earlier = space.plan, space.lock.versions
    assert plan.table
    files.refuse_as_input(space, (pattern := files.table_pattern(plan, space.path.parent)).path)
    found = files.table_files(plan, space.path.parent, space)
    seen = bool(found) or any(run.table for run in space.lock.runs) or not all(v.table_absent for v in earlier)
    seen = seen or any(files.files_of(space, version.plan) for version in earlier)
    version = Version(kind="register", plan=plan, layers={}, table_absent=not seen)
    if found or space.will_run:
        table = _imported(space, found)
        return PreparedTable(
            space=space,
            version=version,
            design=table.design,
            warnings=(*table.measurements.warnings(), *table.hints),
            flaws=table.measurements.manifest.flaws,
            table=table,
            predates=files.predates(pattern, found, space.lock),
        )
    similar = files.similar_tables(pattern)
    version = dataclasses.replace(version, other_tables=tuple(filter(None, map(content_digest, similar))))
    design, warnings = None, [files.absent_table(pattern, similar)]
    try:
        with space.file.locating():
            design = resolve(plan, TableCatalog(plan, presumed_inventory(plan)))
    except TooLargeError:
        raise
    except InputError as error:
        if (error.where or ())[:1] == ("analysis",) and (plan.lists_seeds or plan.analysis.looks):
            raise
        warnings.append(f"Unless the table holds what settles it, this is a mistake:\n{error}")
    return PreparedTable(space=space, version=version, design=design, warnings=tuple(warnings))


@dataclass(frozen=True, kw_only=True)
class PreparedTable(Prepared):
    table: Imported | None = None
    """It is None while the file does not exist."""
    predates: bool = False

    def work(self) -> Work | None:
        return Work(trials=sum(1 for _ in self.design.trials())) if self.design and self.sizes() else None

    def sizes(self) -> dict[str, int]:
        design = self.design
        is_known = design and (self.table or design.plan.fixes_size)
        return self.sizes_by(self.table.units if self.table else self.example_counts()) if is_known else {}

    def example_counts(self) -> dict[Cell, int]:
        return (
            catalog_of(self.design).planned_counts(self.design, self.table and self.table.units) if self.design else {}
        )

    def entry(self, lock: Lock, version: str, lost: Sequence[Trial]) -> Run:
        assert self.table
        return Run(
            kind="run", version=version, table=self.table.inventory, table_predates=self.predates, found=tuple(lost)
        )

    def collect(self, run: Run, reach: Reach | None) -> Measurements:
        assert self.table
        found = self.table.measurements
        return dataclasses.replace(found, manifest=dataclasses.replace(found.manifest, run=run.hash))

    def supposed_run(self, version: str) -> Run | None:
        return self.entry(self.space.lock, version, ()) if self.table else None

    def gaps(self) -> Iterator[str]:
        if not self.table:
            return
        design, held = self.table.design, {mark[:4] for mark in self.table.inventory.marks}
        design = design.at(design.plan.analysis.looks[0]) if design.plan.analysis.looks else design
        causes = {gap[:4]: gap[4] for gap in self.table.measurements.manifest.gaps}
        for claim in design.claims:
            runs = (own for comparison in design.needed_by(claim) for own in comparison.runs)
            needed = dict.fromkeys((cell, seed) for own in runs for cell in own.cells for seed in own.seeds)
            if gaps := [(cell, seed) for cell, seed in needed if (*cell, seed) not in held]:
                told = listing((cell.named(seed) for cell, seed in gaps), 2)
                cause = causes.get((*gaps[0][0], gaps[0][1]), "")
                yield f'Hypothesis "{claim.name}" is invalid until the table has a value of {told}. {cause}'.rstrip()


def _imported(space: Workspace, found: Sequence[Match]) -> Imported:
    try:
        earlier = [run.table.runs for run in space.lock.runs if run.table]
        return import_table(space.plan, space.path.parent, earlier[-1] if earlier else None, found)
    except InputError as error:
        if error.where is not None and any(version.table_absent for version in space.lock.versions[-1:]):
            error.remedy += (
                "\nThis plan was locked before its table. If only a name differs, rename the file or its column: "
                "an amendment would make the hypotheses exploratory."
            )
        raise
