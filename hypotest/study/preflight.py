"""Looking a plan and its files over, as every command does before it locks or runs anything."""

import dataclasses

from hypotest.plan.flaws import Flaws, design_flaws, refuse_flaws
from hypotest.registration.status import Statuses
from hypotest.registration.workspace import Workspace
from hypotest.sources import source_of
from hypotest.sources.running import PreparedRuns
from hypotest.sources.source import Prepared
from hypotest.spec.errors import InputError
from hypotest.study.attached_code import refuse_credentials_in_code
from hypotest.study.copied_plans import with_seen_hypotheses
from hypotest.study.nodes import missing_libraries
from hypotest.study.secrets import refuse_credentials_in_plan
from hypotest.study.stamping import refuse_idle_seeds


def preflight(space: Workspace, pilot: int | None = None, *, keep: bool = False) -> Prepared:
    """Raises at the first mistake. Nothing is written."""
    source = source_of(space.plan)
    if space.lock.versions and source_of(space.lock.versions[-1].plan).key != source.key:
        problem = "a locked plan cannot change between measuring networks, running commands and reading a table."
        raise InputError(problem, "Save this one under a new name.").at(source.key)
    if pilot is not None or not space.lock.versions or space.changes():
        refuse_credentials_in_plan(space)
    found = source.prepare(space, pilot, keep=keep)
    if isinstance(found, PreparedRuns) and (
        pilot is not None or not space.lock.versions or space.changes(found.version)
    ):
        if space.byline.attach_code:
            refuse_credentials_in_code(found.tracker.known_files(found.version), space.path.parent)
        found = found if pilot is not None else with_seen_hypotheses(space, found)
    refuse_idle_seeds(found)
    design, notes = found.design, list[str]()
    if design:
        notes = [f'Hypothesis "{claim.name}": {text}' for claim in design.claims for text in design.notes_on(claim)]
    return dataclasses.replace(found, warnings=(*space.file.warnings, *found.warnings, *notes))


def vetted(space: Workspace, found: Prepared) -> Prepared:
    """Refuse a flaw while the plan can still change freely. In a locked plan it makes verdicts invalid."""
    if found.design is None:
        return found
    locked = [] if found.version.kind == "draft" or space.changes(found.version) else space.lock.versions[-1:]
    if not locked or (locked[0].unchecked and not any(run.kind == "run" for run in space.lock.runs)):
        refuse_flaws(found.design, (*found.foreseen, *found.flaws))
        if found.version.kind != "draft" and (found.design.plan.analysis.test != "t" or found.example_counts()):
            if missing_libraries():
                unchecked = (
                    'Whether its hypotheses can be decided is not checked here. "hypotest check" tells elsewhere.'
                )
                return dataclasses.replace(found, warnings=(*found.warnings, unchecked))

            from hypotest.analysis.power.feasibility import refuse_undecidable

            refuse_undecidable(found.design, statuses_if_locked(space, found), found.sizes(), found.example_counts())
        return found
    flaws, plan = Flaws((*design_flaws(found.design), *found.flaws)), found.design.plan
    voiding = dict.fromkeys(
        f"The verdicts that rest on this will be invalid. {flaw}"
        for claim in found.design.claims
        for flaw in flaws.under(claim)
        if flaw.name not in plan.accepted(claim.hypothesis)
    )
    return dataclasses.replace(found, warnings=(*found.warnings, *voiding))


def statuses_if_locked(space: Workspace, found: Prepared) -> Statuses:
    """The hypotheses' statuses if the plan were locked as it is, and its table, if there is one, were read."""
    is_locked = space.lock.versions and not space.changes(found.version)
    lock = space.lock if is_locked else space.lock.supposing(found.version)
    return source_of(space.plan).statuses(lock, found.supposed_run(lock.versions[-1].hash))
