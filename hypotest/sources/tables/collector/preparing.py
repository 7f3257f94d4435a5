"""Prepare a table plan for locking or running, whether or not its table exists yet."""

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
    """Validate a table plan, and import its table if the table exists or is about to be needed.

    Without a table, the plan is checked against the names that it mentions, and most errors become warnings.

    Raises:
        InputError: If the plan or the table has a mistake.
    """
    plan = space.plan
    earlier_versions = space.lock.versions
    assert plan.table
    pattern = files.table_pattern(plan, space.path.parent)
    files.refuse_as_input(space, pattern.path)
    matches = files.table_files(plan, space.path.parent, space)
    # Once a table has existed for any version of the plan, its results may have been seen.
    table_has_existed = (
        bool(matches)
        or any(run.table for run in space.lock.runs)
        or not all(earlier.table_absent for earlier in earlier_versions)
        or any(files.files_of(space, earlier.plan) for earlier in earlier_versions)
    )
    version = Version(kind="register", plan=plan, layers={}, table_absent=not table_has_existed)
    if matches or space.will_run:
        table = _import_with_advice(space, matches)
        return PreparedTable(
            space=space,
            version=version,
            design=table.design,
            warnings=(*table.measurements.warnings(), *table.hints),
            flaws=table.measurements.manifest.flaws,
            table=table,
            predates=files.predates(pattern, matches, space.lock),
        )
    # Record the hashes of similar files, so that moving one of them to the table's path is noticed later.
    similar = files.similar_tables(pattern)
    version = dataclasses.replace(version, other_tables=tuple(filter(None, map(content_digest, similar))))
    design = None
    warnings = [files.absent_table(pattern, similar)]
    try:
        with space.file.locating():
            design = resolve(plan, TableCatalog(plan, presumed_inventory(plan)))
    except TooLargeError:
        raise
    except InputError as error:
        # The table may yet resolve this error, unless it concerns an analysis whose seeds the plan has fixed.
        is_analysis_error = error.where and error.where[0] == "analysis"
        if is_analysis_error and (plan.lists_seeds or plan.analysis.looks):
            raise
        warnings.append(f"Unless the table holds what settles it, this is a mistake:\n{error}")
    return PreparedTable(space=space, version=version, design=design, warnings=tuple(warnings))


@dataclass(frozen=True, kw_only=True)
class PreparedTable(Prepared):
    """A prepared plan whose trials come from a table.

    Attributes:
        table: The imported table, or None if its files do not exist yet.
        predates_lock: Whether the table existed under another path before the plan was locked.
    """

    table: Imported | None = None
    predates: bool = False

    def work(self) -> Work | None:
        if not self.design or not self.sizes():
            return None
        return Work(trials=sum(1 for _ in self.design.trials()))

    def sizes(self) -> dict[str, int]:
        if not self.design:
            return {}
        if self.table:
            return self.sizes_by(self.table.units)
        return self.sizes_by(self.example_counts()) if self.design.plan.fixes_size else {}

    def example_counts(self) -> dict[Cell, int]:
        if not self.design:
            return {}
        observed_counts = self.table.units if self.table else None
        return catalog_of(self.design).planned_counts(self.design, observed_counts)

    def entry(self, lock: Lock, version: str, lost: Sequence[Trial]) -> Run:
        assert self.table
        return Run(
            kind="run", version=version, table=self.table.inventory, table_predates=self.predates, found=tuple(lost)
        )

    def collect(self, run: Run, reach: Reach | None) -> Measurements:
        assert self.table
        measurements = self.table.measurements
        return dataclasses.replace(measurements, manifest=dataclasses.replace(measurements.manifest, run=run.hash))

    def supposed_run(self, version: str) -> Run | None:
        return self.entry(self.space.lock, version, ()) if self.table else None

    def gaps(self) -> Iterator[str]:
        if not self.table:
            return
        design = self.table.design
        if design.plan.analysis.looks:
            design = design.at(design.plan.analysis.looks[0])
        # The first four items of a value hash and of a gap identify the trial.
        present_trials = {mark[:4] for mark in self.table.inventory.marks}
        causes = {gap[:4]: gap[4] for gap in self.table.measurements.manifest.gaps}
        for claim in design.claims:
            run_groups = (group for comparison in design.needed_by(claim) for group in comparison.runs)
            needed = dict.fromkeys((cell, seed) for group in run_groups for cell in group.cells for seed in group.seeds)
            missing = [(cell, seed) for cell, seed in needed if (*cell, seed) not in present_trials]
            if missing:
                names = listing((cell.named(seed) for cell, seed in missing), 2)
                first_cell, first_seed = missing[0]
                cause = causes.get((*first_cell, first_seed), "")
                yield f'Hypothesis "{claim.name}" is invalid until the table has a value of {names}. {cause}'.rstrip()


def _import_with_advice(space: Workspace, matches: Sequence[Match]) -> Imported:
    """Import the table. If it does not match a plan that was locked earlier, advise against amending the plan."""
    try:
        earlier_runs = [run.table.runs for run in space.lock.runs if run.table]
        return import_table(space.plan, space.path.parent, earlier_runs[-1] if earlier_runs else None, matches)
    except InputError as error:
        if error.where is not None and space.lock.versions and space.lock.versions[-1].table_absent:
            error.remedy += (
                "\nThis plan was locked before its table. If only a name differs, rename the file or its column: "
                "an amendment would make the hypotheses exploratory."
            )
        raise
