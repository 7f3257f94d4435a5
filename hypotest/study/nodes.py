"""Running where only trials can be made, as on a compute node. `report` then finishes the study elsewhere."""

import importlib.util
import json
from contextlib import suppress

from hypotest.plan.design import Design
from hypotest.registration.workspace import VERDICTS, Workspace
from hypotest.sources.source import RunCounts
from hypotest.spec.errors import RunError, TrialsOnly
from hypotest.spec.wording import listing

_JUDGING = ("scipy", "pingouin", "matplotlib", "typst", "pypdfium2")


def missing_libraries() -> list[str]:
    """Those that a verdict or its report needs, and that are not installed."""
    return [name for name in _JUDGING if importlib.util.find_spec(name) is None]


def reported_looks(space: Workspace, design: Design) -> dict[int, int]:
    """For each claim, by position, the seeds that the last report has taken or awaits."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        hypotheses = json.loads((space.analysis / VERDICTS).read_bytes())["hypotheses"]
        seeds = {own["name"]: own["next_look"] or own["looks"][-1]["n"] for own in hypotheses}
        return {position: int(seeds[claim.name]) for position, claim in enumerate(design.claims) if claim.name in seeds}
    return {}


def unreported(
    space: Workspace, missing: list[str], *, is_pilot: bool, runs: RunCounts | None
) -> TrialsOnly | RunError:
    stored = f"The trials are stored in {space.trials}. They are not judged, as this machine lacks {listing(missing)}."
    verb = "check" if is_pilot else "report"
    told = f'Take that folder, the plan and its lock to a full install, and run "hypotest {verb}" on the plan.'
    if space.plan.analysis.looks and not is_pilot:
        told += f" The run stopped at the next look. For a further one, bring {space.analysis} back, and run again."
    message = "\n".join([*([str(runs)] if runs else []), stored, told])
    return RunError(message) if runs and runs.failed else TrialsOnly(message)
