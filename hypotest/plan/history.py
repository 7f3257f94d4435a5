"""What a lock says about one of its runs: the plan that it is judged by, its design, and its standing."""

from dataclasses import replace

from hypotest.plan.design import Design
from hypotest.plan.lab_history import lab_design, lab_standing
from hypotest.plan.lock import Lock, Run, Version
from hypotest.plan.status import Standing, Status
from hypotest.plan.table_history import table_standing, unconfirmed
from hypotest.plan.table_readings import table_design


def judged_version(lock: Lock, run: Run) -> Version:
    """The latest version; for a pilot, its own draft."""
    return lock.version_of(run) if run.kind == "pilot" else lock.versions[-1]


def design_of(lock: Lock, run: Run) -> Design:
    return table_design(lock, run) if run.table else lab_design(judged_version(lock, run))


def standing_of(lock: Lock, run: Run | None = None) -> Standing:
    """The standing of the current hypotheses: with the trials of `run`, or else before any more are run."""
    found = standing_by_order(lock, run)
    if lock.versions and lock.versions[-1].plan.table and (reason := unconfirmed(lock, run)):
        status: dict[str, Status] = {
            name: "exploratory" if status == "confirmatory" else status for name, status in found.status.items()
        }
        return replace(found, status=status, notes=(reason, *found.notes))
    return found


def standing_by_order(lock: Lock, run: Run | None = None) -> Standing:
    """What follows from the order of versions and runs alone."""
    if run and run.kind == "pilot":
        note = "This is a pilot, on seeds outside the plan's. It informs the plan and confirms nothing."
        return Standing(dict.fromkeys(lock.version_of(run).plan.hypotheses, "exploratory"), notes=(note,))
    return (table_standing if lock.versions[-1].plan.table else lab_standing)(lock, run)
