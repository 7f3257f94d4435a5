"""Support machines that can run trials but lack the libraries for statistics and reports.

On such a machine, typically a cluster's compute node, `run` stores the trials and stops. The user then finishes the
study with `report` on a machine that has a full installation.
"""

import importlib.util
import json
from contextlib import suppress

from hypotest.plan.design import Design
from hypotest.registration.workspace import VERDICTS_FILE, Workspace
from hypotest.sources.base import RunCounts
from hypotest.spec.errors import RunError, TrialsOnly
from hypotest.spec.formatting import format_list

_JUDGING = ("scipy", "pingouin", "matplotlib", "typst", "pypdfium2")
"""The libraries that are needed to judge trials and write a report."""


def find_missing_libraries() -> list[str]:
    """Return the names of the libraries that verdicts and reports need but that are not installed."""
    return [name for name in _JUDGING if importlib.util.find_spec(name) is None]


def read_reported_looks(workspace: Workspace, design: Design) -> dict[int, int]:
    """Read from the last `verdict.json` how many seeds each hypothesis needs.

    Returns:
        A mapping from the index of each hypothesis to the number of seeds at its next look, or at its last look if it
        has finished. The mapping is empty if the file cannot be read.
    """
    with suppress(OSError, ValueError, LookupError, TypeError):
        hypotheses = json.loads((workspace.analysis_folder / VERDICTS_FILE).read_bytes())["hypotheses"]
        # "next_look" is a number of seeds, or null for a finished hypothesis. "n" is the seeds at a past look.
        seeds = {
            hypothesis["name"]: hypothesis["next_look"] or hypothesis["looks"][-1]["n"] for hypothesis in hypotheses
        }
        return {
            position: int(seeds[claim.name]) for position, claim in enumerate(design.hypotheses) if claim.name in seeds
        }
    return {}


def build_trials_only_error(
    workspace: Workspace, missing: list[str], *, is_pilot: bool, runs: RunCounts | None
) -> TrialsOnly | RunError:
    """Build the exception that tells the user that the trials are stored but could not be judged here.

    The exception is a `RunError` if any run failed, and otherwise `TrialsOnly`. `missing` names the missing libraries.
    """
    stored = (
        f"The trials are stored in {workspace.trials_folder}. They are not judged, "
        f"as this machine lacks {format_list(missing)}."
    )
    subcommand = "check" if is_pilot else "report"
    instructions = (
        f'Take that folder, the plan and its lock to a full install, and run "hypotest {subcommand}" on the plan.'
    )
    if workspace.plan.analysis.looks and not is_pilot:
        instructions += (
            f" The run stopped at the next look. For a further one, bring {workspace.analysis_folder} back, "
            "and run again."
        )
    lines = [str(runs)] if runs else []
    message = "\n".join([*lines, stored, instructions])
    return (
        RunError(message, code="runs_failed") if runs and runs.failed else TrialsOnly(message, code="missing_library")
    )
