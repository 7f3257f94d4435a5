"""Looking a plan over before it runs: its mistakes, the work ahead, and its chance of success. Nothing is written."""

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from hypotest.plan.catalog import Cell
from hypotest.plan.design import Design
from hypotest.plan.inventory import Inventory
from hypotest.plan.lab_history import lab_design
from hypotest.plan.lock import Version
from hypotest.plan.pilots import seeds_of, with_seeds
from hypotest.plan.schema import Expectation
from hypotest.plan.status import Standing
from hypotest.spec.errors import InputError, counted, listing
from hypotest.study import outputs
from hypotest.study.preflight import Preflight, preflight, standing_if_locked, vetted
from hypotest.study.workspace import PILOT, PathLike, Workspace

if TYPE_CHECKING:
    from hypotest.analysis.differences import Floats
    from hypotest.analysis.power import Power


@dataclass(frozen=True, kw_only=True)
class Work:
    """What a plan asks for. A plan with a table has only trials."""

    trials: int
    networks_to_train: int = 0
    epochs: int = 0
    """Over all networks."""
    networks_to_load: int = 0
    networks_to_derive: int = 0
    trials_stored: int | None = None
    """Finished already under `out`. This and the next are None while a file is missing."""
    images: int | None = None
    """The work left, in forward passes of one image. Training and attacks take several for each."""


@dataclass(frozen=True, kw_only=True)
class Check:
    """`standing` is what the hypotheses would have if the plan were locked as it is now."""

    title: str
    unit: str
    locked: bool
    work: Work | None
    standing: Standing
    power: tuple["Power", ...]
    warnings: tuple[str, ...]


def check(plan: PathLike, out: PathLike = ".", *, effect: float | None = None, spread: float | None = None) -> Check:
    """Validate a plan, and tell the work ahead, the chance of each verdict, and what cannot succeed.

    The chances follow from `effect` and `spread`, or else from a hypothesis's `expect`, or else from the latest pilot
    under `out`. A mistake raises `InputError`; a file that is not there yet is only a warning.
    """
    given = _expectation(effect, spread)
    space = Workspace(plan, out)
    with space.source.locating():
        warnings = []
        try:
            outputs.adopt(space, write=False)
        except InputError as error:  # it may be run with another --out
            warnings.append(str(error))
        found = vetted(space, preflight(space))
        version, design, changed = found.version, found.design, space.changes(found.version)
        warnings += found.warnings
        if changed:
            places = listing((change.place for change in changed), 5)
            warnings.append(f'The plan differs from its locked version ({places}). It needs "hypotest amend" to run.')
        locked = bool(space.lock.versions) and not changed
        standing = standing_if_locked(space, found)
        unit = space.plan.analysis.unit
        result = Check(
            title=space.plan.title, unit=unit, locked=locked, work=None, standing=standing, power=(), warnings=()
        )
        if design is None:
            return dataclasses.replace(result, warnings=tuple(warnings))

        from hypotest.analysis.feasibility import out_of_reach
        from hypotest.analysis.power import power

        work, sizes = _table_work(design, found) if space.plan.table else _lab_work(space, found, design)
        for claim, texts in zip(design.claims, out_of_reach(design, standing, sizes), strict=True):
            warnings += [f'Hypothesis "{claim.name}": {text}' for text in texts]
        warnings += _gaps(design, found.table.inventory) if found.table else ()
        prospects = power(design, standing, sizes, given, _pilot_values(space, version, warnings))
        return dataclasses.replace(result, work=work, power=prospects, warnings=tuple(warnings))


def _expectation(effect: float | None, spread: float | None) -> Expectation | None:
    if effect is None and spread is None:
        return None
    if effect is None or spread is None or not math.isfinite(effect) or not 0 < spread < math.inf:
        remedy = "Give both, in the measure's units and the spread above 0: --effect 0.02 --spread 0.01."
        raise InputError("power needs an expected effect and the spread of the differences.", remedy)
    return Expectation(effect=effect, spread=spread)


def _seed_counts(design: Design) -> dict[str, int]:
    return {claim.name: min(len(comparison.seeds) for comparison in claim.comparisons) for claim in design.claims}


def _table_work(design: Design, found: Preflight) -> tuple[Work | None, dict[str, int]]:
    if not found.table and not all(map(design.catalog.seeds_are_declared, design.models)):
        return None, {}
    return Work(trials=sum(1 for _ in design.trials())), _seed_counts(design)


def _gaps(design: Design, table: Inventory) -> Iterator[str]:
    held = {mark[:4] for mark in table.marks}
    for claim in design.claims:
        needed = dict.fromkeys((cell, seed) for c in design.needed_by(claim) for cell in c.cells for seed in c.seeds)
        if gaps := [cell.named(seed) for cell, seed in needed if (*cell, seed) not in held]:
            yield f'Hypothesis "{claim.name}" is invalid until the table has a value of {listing(gaps, 2)}.'


def _lab_work(space: Workspace, found: Preflight, design: Design) -> tuple[Work, dict[str, int]]:
    models = design.plan.models
    networks = {(name, seed) for own, seed in design.networks for name in design.catalog.lineage(own)}
    origins = [(name, models[name], seed) for name, seed in networks if not models[name].from_]
    work = Work(
        trials=sum(1 for _ in design.trials()),
        networks_to_train=sum(1 for _, model, _ in origins if model.train),
        epochs=sum(model.train.epochs for _, model, _ in origins if model.train),
        networks_to_load=len({(name, m.shares_weights or (seed,)) for name, m, seed in origins if not m.train}),
        networks_to_derive=sum(1 for name, _ in networks if models[name].unlearn),
    )
    unit = design.plan.analysis.unit
    sizes = _seed_counts(design) if unit == "seed" else {}
    if not found.materials:
        return work, sizes
    experiment = found.experiment(space)
    for claim in design.claims if unit != "seed" else ():
        sizes[claim.name] = min(map(experiment.materials.units, claim.cells))
    return dataclasses.replace(work, trials_stored=len(experiment.stored()), images=experiment.cost()), sizes


def _pilot_values(space: Workspace, version: Version, warnings: list[str]) -> dict[Cell, "Floats"]:
    """The latest pilot's values for those cells of the plan that it measured, whatever it called them."""
    from hypotest.analysis.pairing import MissingTrialsError, Pairing
    from hypotest.tables import trials

    pilots = [run for run in space.lock.runs if run.kind == "pilot"]
    if space.plan.table or space.plan.analysis.unit != "seed" or not pilots:
        return {}
    folder = space.trials / PILOT
    measurements = trials.load(folder) if (folder / trials.MANIFEST).exists() else None
    run = next((run for run in pilots if measurements and run.hash == measurements.manifest.run), None)
    if measurements is None or run is None:
        warnings.append(
            f"The lock notes {counted(len(pilots), 'pilot')}, but none is stored in {folder}. Give its --out."
        )
        return {}
    warnings += [f"Pilot: {warning}" for warning in measurements.warnings()]
    then = lab_design(space.lock.version_of(run))
    seeds, pairing = seeds_of(then.plan), Pairing(then, measurements)
    now = lab_design(dataclasses.replace(version, plan=with_seeds(version.plan, seeds)))
    measured = {then.catalog.identity(cell, seeds[0]): cell for cell in then.cells}
    values = {}
    for cell in now.cells:
        if origin := measured.get(now.catalog.identity(cell, seeds[0])):
            try:
                values[cell] = pairing.by_seed([origin], seeds)[origin]
            except MissingTrialsError as gap:
                warnings.append(f"Pilot: {gap}")
    return values
