"""Record verdicts in the lock, and back up reports whose results are about to be replaced.

Together, these ensure that an unwelcome result cannot be made to disappear by amending the plan or running it again.
"""

import hashlib
import json
from contextlib import suppress
from typing import TYPE_CHECKING

from hypotest.files import decode, write_atomically
from hypotest.plan.schema import adapter
from hypotest.registration.entries import Outcome, RecordedVerdict, Run
from hypotest.registration.lock import Lock
from hypotest.registration.workspace import REPORT, TRIAL_FILES, VERDICTS, Workspace
from hypotest.spec.errors import InputError
from hypotest.study import outputs

if TYPE_CHECKING:
    from hypotest.analysis.results import HypothesisResult, Verdicts


def record_verdicts(workspace: Workspace, run: Run, verdicts: "Verdicts") -> bool:
    """Add the verdicts to the lock, and return whether an entry was added.

    Nothing is added for a pilot, for a run that failed without a result, or if the lock's latest recorded verdicts are
    the same.
    """
    if run.kind == "pilot" or run not in workspace.lock.seen_runs:
        return False
    return _append_if_new(
        workspace,
        Outcome(version=workspace.lock.versions[-1].hash, run=run.hash, verdicts=_to_recorded_verdicts(verdicts)),
    )


def record_earlier_report(workspace: Workspace) -> None:
    """Copy the verdicts of an existing report into a lock whose format is older than 3.

    Those formats did not record verdicts, so the report is the only place that has them.
    """
    report = workspace.analysis / REPORT
    if workspace.lock.format >= 3 or workspace.lock.all(Outcome) or not report.is_file():
        return

    from hypotest.reporting.attachments import LOCK
    from hypotest.reporting.pdf.printed import open_pdf

    with suppress(InputError, LookupError, ValueError):
        files = {name: contents[0] for name, contents in open_pdf(report, hash_images=False).attachments.items()}
        version = Lock(decode(files[LOCK]), report).versions[-1].hash
        run = workspace.lock.run(json.loads(files[TRIAL_FILES[0]])["run"])
        if run and any(other.hash == version for other in workspace.lock.versions):
            _append_if_new(
                workspace,
                Outcome(
                    version=version, run=run.hash, verdicts=_to_recorded_verdicts(_parse_verdicts(files[VERDICTS]))
                ),
            )


def keep_replaced_report(workspace: Workspace, verdicts: "Verdicts") -> None:
    """Copy the current report to `verdict-HASH.pdf` if it has a finished result that the new `verdicts` lack."""
    try:
        old_verdicts = _to_recorded_verdicts(_parse_verdicts((workspace.analysis / VERDICTS).read_bytes()))
        report = (workspace.analysis / REPORT).read_bytes()
    except (OSError, ValueError):
        return
    new_hashes = {verdict.values for verdict in _to_recorded_verdicts(verdicts)}
    would_lose_result = any(
        old.is_complete and old.status != "retrospective" and old.values not in new_hashes for old in old_verdicts
    )
    if would_lose_result and not any(
        backup.read_bytes() == report for backup in workspace.analysis.glob("verdict-*.pdf")
    ):
        path = workspace.analysis / f"verdict-{hashlib.sha256(report).hexdigest()[:8]}.pdf"
        write_atomically(path, report, replace=False)
        workspace.tell("Writing the report", f"The earlier report has other results, and is kept as {path}.")


def _append_if_new(workspace: Workspace, outcome: Outcome) -> bool:
    """Append `outcome` to the lock unless it repeats the latest outcome, and return whether it was appended."""

    def comparison_key(entry: Outcome) -> object:
        """Leave out the p-values, whose last digits may differ between machines for the same result."""
        verdicts = [
            (verdict.name, verdict.verdict, verdict.status, verdict.values, verdict.is_complete)
            for verdict in entry.verdicts
        ]
        return entry.version, verdicts

    with workspace.editing_lock():
        outcomes = workspace.lock.all(Outcome)
        if outcomes and comparison_key(outcomes[-1]) == comparison_key(outcome):
            return False
        workspace.append(outcome)
        outputs.record(workspace)
    return True


def _parse_verdicts(content: bytes) -> "Verdicts":
    from hypotest.analysis.results import Verdicts

    return adapter(Verdicts).validate_json(content)


def _to_recorded_verdicts(verdicts: "Verdicts") -> tuple[RecordedVerdict, ...]:
    return tuple(
        RecordedVerdict(
            name=result.name,
            verdict=result.verdict,
            status=result.status,
            n=result.comparisons[result.deciding].n,
            p_value=None if result.verdict == "invalid" else result.deciding_p,
            values=_hash_compared_values(result),
            is_complete=not result.next_look
            and all(comparison.estimate is not None for comparison in result.comparisons),
        )
        for result in verdicts
    )


def _hash_compared_values(result: "HypothesisResult") -> str:
    """Hash the values that a hypothesis compares, ignoring names and the order of the sides."""
    sides = (side for comparison in result.comparisons for side in (comparison.left, comparison.right))
    # Adding 0.0 turns -0.0 into 0.0.
    texts = sorted(" ".join(f"{value + 0.0:.10g}" for value in side.values) for side in sides if not side.constant)
    return hashlib.sha256("\n".join(texts).encode()).hexdigest()[:16]
