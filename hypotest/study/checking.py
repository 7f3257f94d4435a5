"""Looking a plan over before it runs: its mistakes, the work ahead, and its chance of success. Nothing is written."""

import dataclasses
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from hypotest.plan.schema import Expectation
from hypotest.registration.status import Statuses
from hypotest.registration.workspace import PathLike, Workspace
from hypotest.sources.source import Work
from hypotest.spec.errors import InputError
from hypotest.spec.wording import listing
from hypotest.study import outputs
from hypotest.study.preflight import preflight, statuses_if_locked, vetted

if TYPE_CHECKING:
    from hypotest.analysis.power.chances import Power


@dataclass(frozen=True, kw_only=True)
class Check:
    """`standing` is what the hypotheses would have if the plan were locked as it is now."""

    title: str
    unit: str
    locked: bool
    work: Work | None
    standing: Statuses
    power: tuple["Power", ...]
    warnings: tuple[str, ...]


def check(plan: PathLike, out: PathLike = ".", *, effect: float | None = None, spread: float | None = None) -> Check:
    """Validate a plan, and tell the work ahead, the chance of each verdict, and what cannot succeed.

    The chances follow from `effect` and `spread`, or else from a hypothesis's `expect`, or else from the latest pilot
    under `out`. A mistake raises `InputError`; a file that is not there yet is only a warning.
    """
    given = _expectation(effect, spread)
    space = Workspace(plan, out)
    with space.file.locating():
        warnings = []
        try:
            outputs.adopt(space, write=False)
        except InputError as error:  # it may be run with another --out
            warnings.append(str(error))
        found = vetted(space, preflight(space))
        design, changed = found.design, space.changes(found.version)
        warnings += found.warnings
        if changed:
            places = listing((change.place for change in changed), 5)
            warnings.append(f'The plan differs from its locked version ({places}). It needs "hypotest amend" to run.')
        locked = bool(space.lock.versions) and not changed
        statuses = statuses_if_locked(space, found)
        unit = space.plan.analysis.unit
        result = Check(
            title=space.plan.title, unit=unit, locked=locked, work=None, standing=statuses, power=(), warnings=()
        )
        if design is None:
            return dataclasses.replace(result, warnings=tuple(warnings))

        from hypotest.analysis.power.chances import power
        from hypotest.analysis.power.feasibility import out_of_reach

        work, sizes, counts = found.work(), found.sizes(), found.example_counts()
        for claim, texts in zip(design.claims, out_of_reach(design, statuses, sizes, counts), strict=True):
            warnings += [f'Hypothesis "{claim.name}": {text}' for text in texts.values()]
        piloted, told = found.pilot()
        warnings += [*found.gaps(), *told]
        prospects = power(design, statuses, sizes, given, piloted, counts)
        return dataclasses.replace(result, work=work, power=prospects, warnings=tuple(warnings))


def _expectation(effect: float | None, spread: float | None) -> Expectation | None:
    if effect is None and spread is None:
        return None
    if effect is None or spread is None or not math.isfinite(effect) or not 0 < spread < math.inf:
        remedy = "Give both, in the measure's units and the spread above 0: --effect 0.02 --spread 0.01."
        raise InputError("power needs an expected effect and the spread of the differences.", remedy)
    return Expectation(effect=effect, spread=spread)
