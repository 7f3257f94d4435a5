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

_ANALYSIS_LIBRARIES = ("scipy", "pingouin", "matplotlib", "typst", "pypdfium2")
"""The libraries that are needed to judge trials and write a report."""


def find_missing_libraries() -> list[str]:
    """Return the names of the libraries that verdicts and reports need but that are not installed."""
    return [name for name in _ANALYSIS_LIBRARIES if importlib.util.find_spec(name) is None]


def read_reported_looks(workspace: Workspace, design: Design) -> dict[int, int]:
    """Read from the last `verdict.json` how many seeds or examples each hypothesis needs for its interim analyses.

    Returns:
        A mapping from the index of each hypothesis to the size of its next look, or of its last look if it has
        finished. The mapping is empty if the file cannot be read.
    """
    with suppress(OSError, ValueError, LookupError, TypeError):
        hypotheses = json.loads((workspace.analysis_folder / VERDICTS_FILE).read_bytes())["hypotheses"]
        size_by_name = {}
        for hypothesis in hypotheses:
            next_look = hypothesis["next_look"]  # This is null if the hypothesis has finished.
            size_by_name[hypothesis["name"]] = next_look or hypothesis["looks"][-1]["n"]  # "n" is a look's size.
        return {
            position: int(size_by_name[claim.name])
            for position, claim in enumerate(design.hypotheses)
            if claim.name in size_by_name
        }
    return {}


def build_trials_only_error(
    workspace: Workspace, missing_libraries: list[str], *, is_pilot: bool, runs: RunCounts | None
) -> TrialsOnly | RunError:
    """Build the exception that tells the user that the trials are stored but could not be judged here.

    The exception is a `RunError` if any run failed, and otherwise `TrialsOnly`. The latter is not a failure, and the
    command line exits with status 0 for it.
    """
    summary = (
        f"The trials are stored in {workspace.trials_folder}. They have not been analysed, because these libraries "
        f"are not installed on this machine: {format_list(missing_libraries)}."
    )
    subcommand = "check" if is_pilot else "report"
    instructions = (
        "Copy that folder, the plan and its lock to a machine with a full installation of hypotest, and run "
        f'"hypotest {subcommand}" on the plan there.'
    )
    if workspace.plan.analysis.looks and not is_pilot:
        instructions += (
            " The run stopped at the next look (interim analysis). If the report asks for more trials, copy "
            f"{workspace.analysis_folder} back to this machine, and run the plan again."
        )
    run_count_lines = [str(runs)] if runs else []
    message = "\n".join([*run_count_lines, summary, instructions])
    return (
        RunError(message, code="runs_failed") if runs and runs.failed else TrialsOnly(message, code="missing_library")
    )
