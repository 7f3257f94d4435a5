"""What the latest pilot measured of the cells that a plan has now."""

import dataclasses
from collections.abc import Callable

from hypotest.analysis.pairing import MissingTrialsError, Pairing
from hypotest.analysis.power.effect_sizes import Pilot
from hypotest.plan.design import Design
from hypotest.plan.pilots import seeds_of, with_seeds
from hypotest.registration.entries import Version
from hypotest.registration.workspace import PILOT, Workspace
from hypotest.spec.wording import counted
from hypotest.trials.measurements import MANIFEST, load


def latest_pilot(
    space: Workspace, version: Version, design_of: Callable[[Version], Design]
) -> tuple[Pilot | None, list[str]]:
    """Its values, and warnings about it."""
    pilots = [run for run in space.lock.runs if run.kind == "pilot"]
    if space.plan.analysis.unit != "seed" or not pilots:
        return None, []
    folder = space.trials / PILOT
    measurements = load(folder) if (folder / MANIFEST).exists() else None
    run = next((run for run in pilots if measurements and run.hash == measurements.manifest.run), None)
    if measurements is None or run is None:
        return None, [
            f"The lock notes {counted(len(pilots), 'pilot')}, but none is stored in {folder}. Give its --out."
        ]
    warnings = [f"Pilot: {warning}" for warning in measurements.warnings()]
    then = design_of(space.lock.version_of(run))
    seeds, pairing = seeds_of(then.plan), Pairing(then, measurements)
    if len(seeds) == 1:
        return None, [*warnings, "The latest pilot has one seed, so it shows no spread from which to work out power."]
    now = design_of(dataclasses.replace(version, plan=with_seeds(version.plan, seeds)))
    measured = {then.catalog.identity(cell, seeds[0]): cell for cell in then.cells}
    values, blocks = {}, {}
    for cell in now.cells:
        if origin := measured.get(now.catalog.identity(cell, seeds[0])):
            try:
                values[cell] = pairing.by_seed([origin], seeds)[origin]
            except MissingTrialsError as gap:
                warnings.append(f"Pilot: {gap}")
            if now.takes_examples and (own := pairing.blocks(origin, seeds)):
                blocks[cell] = own
    return Pilot(values, blocks), warnings
