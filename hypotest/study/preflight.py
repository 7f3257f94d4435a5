"""Looking a plan and its files over, as every command does before it locks or runs anything."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from hypotest.plan.changes import changes
from hypotest.plan.code import code_files, content_digest
from hypotest.plan.design import Design
from hypotest.plan.flaws import Flaws, design_flaws, refuse_flaws
from hypotest.plan.formats import FORMAT
from hypotest.plan.history import standing_of
from hypotest.plan.inventory import TableCatalog, presumed_inventory
from hypotest.plan.lab_catalog import LabCatalog
from hypotest.plan.lab_history import lab_design
from hypotest.plan.limits import TooLargeError
from hypotest.plan.lock import Run, Version
from hypotest.plan.notes import design_notes
from hypotest.plan.paths import expand
from hypotest.plan.pilots import with_seeds
from hypotest.plan.resolution import resolve
from hypotest.plan.revisions import revised
from hypotest.plan.schema import Plan
from hypotest.plan.status import Standing
from hypotest.spec.conditions import Corruption
from hypotest.spec.data import Data
from hypotest.spec.errors import InputError, listing
from hypotest.spec.flaws import Flaw
from hypotest.study import outputs
from hypotest.study.table_files import absent_table, predates, refuse_pattern, similar_tables
from hypotest.study.workspace import Workspace

if TYPE_CHECKING:
    from hypotest.runner.experiment import Experiment
    from hypotest.runner.materials import Materials
    from hypotest.tables.outside import Imported


@dataclass(frozen=True)
class Preflight:
    """The plan as a lock would record it. There may be no design while its table does not exist."""

    version: Version
    design: Design | None
    warnings: tuple[str, ...]
    flaws: tuple[Flaw, ...] = ()
    """Those that its files show."""
    table: "Imported | None" = None
    table_predates: bool = False
    materials: "Materials | None" = None
    """None while a file is missing."""

    def reading(self, version: str) -> Run:
        """The lock's entry for a run that reads the table now."""
        assert self.table
        return Run(kind="run", version=version, table=self.table.inventory, table_predates=self.table_predates)

    def experiment(self, space: Workspace) -> "Experiment":
        from hypotest.runner.experiment import Experiment

        assert self.materials
        code = tuple(dataclasses.replace(file, reads=(), revision="") for file in self.version.code)
        return Experiment(dataclasses.replace(self.version, code=code), self.materials, space.trials / "store")


def preflight(space: Workspace, pilot_seeds: Sequence[int] = ()) -> Preflight:
    """Raises at the first mistake. Nothing is written."""
    if space.lock.versions and (space.lock.versions[-1].plan.table is None) != (space.plan.table is None):
        problem = "a locked plan cannot change between running its own trials and reading them from a table."
        raise InputError(problem, "Save this one under a new name.").at("table" if space.plan.table else "models")
    found = _of_table(space) if space.plan.table else _of_networks(space, pilot_seeds)
    notes = design_notes(found.design) if found.design else ()
    return dataclasses.replace(found, warnings=(*space.source.warnings, *found.warnings, *notes))


def vetted(space: Workspace, found: Preflight) -> Preflight:
    """Refuse a flaw while the plan can still change freely. In a locked plan it makes verdicts invalid."""
    if found.design is None:
        return found
    locked = [] if found.version.kind == "draft" or space.changes(found.version) else space.lock.versions[-1:]
    if not locked or (locked[0].unchecked and not any(run.kind == "run" for run in space.lock.runs)):
        refuse_flaws(found.design, found.flaws)
        return found
    flaws, plan = Flaws((*design_flaws(found.design), *found.flaws)), found.design.plan
    voiding = dict.fromkeys(
        f"The verdicts that rest on this will be invalid. {flaw}"
        for claim in found.design.claims
        for flaw in flaws.under(claim)
        if flaw.name not in plan.accepted(claim.hypothesis)
    )
    return dataclasses.replace(found, warnings=(*found.warnings, *voiding))


def standing_if_locked(space: Workspace, found: Preflight) -> Standing:
    """The hypotheses' standing if the plan were locked as it is, and its table, if there is one, were read."""
    is_locked = space.lock.versions and not space.changes(found.version)
    lock = space.lock if is_locked else space.lock.supposing(found.version)
    return standing_of(lock, found.reading(lock.versions[-1].hash) if found.table else None)


def absent_files(design: Design, folder: Path) -> Iterator[str]:
    """The data and checkpoints that the design names, and that are not there."""
    for written in named_files(design):
        if not _exists(written, folder):
            try:
                yield str(expand(written, folder))
            except InputError:  # its variable may be set where the plan will run
                yield written


def named_files(design: Design) -> list[str]:
    """The paths of the design's data and checkpoints, as the plan writes them."""
    models = [design.plan.models[name] for name in design.models]
    paths = [data.path for data in data_of(design) if data.path]
    paths += [model.checkpoint_of(seed) for model in models if model.checkpoint for seed in model.seeds]
    return list(dict.fromkeys(paths))


def data_of(design: Design) -> list[Data]:
    """The models' data, and the other data that conditions read. Corrupted images are known by their folder."""
    assert isinstance(design.catalog, LabCatalog)
    others = design.catalog.read_for(design.cells)
    own = [design.plan.models[name].data for name in design.models]
    return [*own, *(Data(path=step.path) if isinstance(step, Corruption) else data for _, step, data in others)]


def _exists(written: str, folder: Path) -> bool:
    """A checkpoint may be written FILE#PART."""
    try:
        return any(expand(path, folder).exists() for path in (written, written.rpartition("#")[0]) if path)
    except InputError:
        return False


def _of_networks(space: Workspace, pilot_seeds: Sequence[int]) -> Preflight:
    from hypotest.lab.device import repeatable
    from hypotest.runner.materials import Materials
    from hypotest.runner.rehearsal import rehearse

    plan, folder, library = space.plan, space.path.parent, space.library
    plan, code = with_seeds(plan, pilot_seeds) if pilot_seeds else plan, code_files(plan, folder)
    with library.running_code(plan), repeatable():
        version = Version(
            kind="draft" if pilot_seeds else "register", plan=plan, layers=library.survey(plan), code=code
        )
        design = lab_design(version)
        downloads = (library.absent(data) for data in data_of(design) if data.well_known)
        missing = (
            [] if space.will_run else list(dict.fromkeys([*absent_files(design, folder), *filter(None, downloads)]))
        )
        materials = None if missing else Materials(design, library)
        flaws = (*materials.flaws, *rehearse(materials)) if materials else ()
    locked = space.lock.versions[-1:]
    is_settled = any(v.format == FORMAT and not v.unchecked and not changes(v.plan, plan) for v in locked)
    seen = {file: library.reads.of(library.file_of(file.path)) if materials else None for file in code}
    version = dataclasses.replace(
        version,
        code=tuple(revised(file, seen[file], space.lock, folder, is_settled=is_settled) for file in code),
        checkpoints=tuple(
            name
            for name, model in plan.models.items()
            if model.pretrained
            or (model.checkpoint and any(_exists(model.checkpoint_of(s), folder) for s in model.seeds))
        ),
        unchecked=bool(missing),
    )
    absent = f"Not there yet, so not checked: {listing(missing, 6)}. Paths start at the plan's folder."
    return Preflight(
        version, design, tuple(materials.warnings()) if materials else (absent,), flaws, materials=materials
    )


def _of_table(space: Workspace) -> Preflight:
    from hypotest.tables.outside import table_path

    plan, earlier = space.plan, space.lock.versions
    assert plan.table
    outputs.refuse_as_input(space, path := table_path(plan, space.path.parent))
    seen = any(run.table for run in space.lock.runs) or not all(version.table_absent for version in earlier)
    seen = seen or any(table_file(space, other) for other in (plan, *(version.plan for version in earlier)))
    version = Version(kind="register", plan=plan, layers={}, table_absent=not seen)
    if not path.exists():
        refuse_pattern(plan.table.path)
    if path.exists() or space.will_run:
        table = _imported(space)
        notes = *table.measurements.warnings(), *table.hints
        return Preflight(
            version, table.design, notes, table.measurements.manifest.flaws, table, predates(path, space.lock)
        )
    version = dataclasses.replace(version, other_tables=tuple(filter(None, map(content_digest, similar_tables(path)))))
    try:
        with space.source.locating():
            return Preflight(
                version, resolve(plan, TableCatalog(plan, presumed_inventory(plan))), (absent_table(path),)
            )
    except TooLargeError:
        raise
    except InputError as error:
        mistake = f"Unless the table holds what settles it, this is a mistake:\n{error}"
        return Preflight(version, None, (absent_table(path), mistake))


def table_file(space: Workspace, plan: Plan) -> Path | None:
    """The table of a version of the plan, if it exists."""
    from hypotest.tables.outside import table_path

    try:
        path = table_path(plan, space.path.parent)
    except InputError:  # an earlier version's path may use a variable that is no longer set
        return None
    return path if path.exists() else None


def _imported(space: Workspace) -> "Imported":
    from hypotest.tables.outside import import_table

    try:
        return import_table(space.plan, space.path.parent)
    except InputError as error:
        if error.where is not None and any(version.table_absent for version in space.lock.versions[-1:]):
            error.remedy += (
                "\nThis plan was locked before its table. If only a name differs, rename the file or its column: "
                "an amendment would make the hypotheses exploratory."
            )
        raise
