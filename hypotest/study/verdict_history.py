"""Record verdicts in the lock, and back up reports whose results are about to be replaced.

Together, these ensure that an unwelcome result cannot be made to disappear by amending the plan or running it again.
"""

import hashlib
import json
from contextlib import suppress
from typing import TYPE_CHECKING

from hypotest.files import decode_text, write_atomically
from hypotest.plan.schema import get_type_adapter
from hypotest.registration.entries import RecordedVerdict, RunEntry, VerdictsEntry
from hypotest.registration.lock import Lock
from hypotest.registration.workspace import MANIFEST_FILE, REPORT_FILE, VERDICTS_FILE, Workspace
from hypotest.spec.errors import InputError
from hypotest.spec.format_history import features_of
from hypotest.spec.notes import Note
from hypotest.study import output_folders

if TYPE_CHECKING:
    from hypotest.analysis.results import HypothesisResult, Verdicts


def record_verdicts(workspace: Workspace, run: RunEntry, verdicts: "Verdicts") -> bool:
    """Add the verdicts to the lock, and return whether an entry was added.

    Nothing is added for a pilot, for a run that failed without a result, or if the lock's latest recorded verdicts are
    the same.
    """
    if run.kind == "pilot" or run not in workspace.lock.runs_with_results:
        return False
    return _append_if_new(
        workspace,
        VerdictsEntry(version=workspace.lock.versions[-1].hash, run=run.hash, verdicts=_to_recorded_verdicts(verdicts)),
    )


def record_legacy_verdicts(workspace: Workspace) -> None:
    """Copy the verdicts of an existing report into a lock whose format did not record verdicts.

    The report is then the only place that has them.
    """
    report = workspace.analysis_folder / REPORT_FILE
    format_records_verdicts = features_of(workspace.lock.format).records_verdicts
    if format_records_verdicts or workspace.lock.entries_of_type(VerdictsEntry) or not report.is_file():
        return

    from hypotest.reporting.attachments import LOCK_ATTACHMENT
    from hypotest.reporting.pdf.reader import open_pdf

    with suppress(InputError, LookupError, ValueError):
        # A PDF may hold several attachments under one name. The first is used.
        files = {name: copies[0] for name, copies in open_pdf(report, hash_images=False).attachments.items()}
        version = Lock(decode_text(files[LOCK_ATTACHMENT]), report).versions[-1].hash
        run = workspace.lock.find_run(json.loads(files[MANIFEST_FILE])["run"])
        if run and any(other.hash == version for other in workspace.lock.versions):
            _append_if_new(
                workspace,
                VerdictsEntry(
                    version=version, run=run.hash, verdicts=_to_recorded_verdicts(_parse_verdicts(files[VERDICTS_FILE]))
                ),
            )


def back_up_replaced_report(workspace: Workspace, verdicts: "Verdicts") -> None:
    """Copy the current report to `verdict-HASH.pdf` if it has a finished result that the new `verdicts` lack.

    The result of a retrospective hypothesis does not count, and a report that has a backup is not copied again.
    """
    try:
        old_verdicts = _to_recorded_verdicts(_parse_verdicts((workspace.analysis_folder / VERDICTS_FILE).read_bytes()))
        report = (workspace.analysis_folder / REPORT_FILE).read_bytes()
    except (OSError, ValueError):
        return
    # Two verdicts are about the same result if the hashes of the values that they compared are equal.
    new_value_hashes = {verdict.values_digest for verdict in _to_recorded_verdicts(verdicts)}
    would_lose_result = any(
        old.is_complete and old.status != "retrospective" and old.values_digest not in new_value_hashes
        for old in old_verdicts
    )
    if would_lose_result and not any(
        backup.read_bytes() == report for backup in workspace.analysis_folder.glob("verdict-*.pdf")
    ):
        path = workspace.analysis_folder / f"verdict-{hashlib.sha256(report).hexdigest()[:8]}.pdf"
        write_atomically(path, report, replace=False)
        workspace.report_progress(
            "Writing the report",  # The current activity. The note is shown as a warning.
            Note("earlier_report_kept", f"The previous report had different results, so it was saved as {path}."),
        )


def _append_if_new(workspace: Workspace, new_entry: VerdictsEntry) -> bool:
    """Append `new_entry` to the lock unless it repeats the latest verdicts, and return whether it was appended."""

    def identity_of(entry: VerdictsEntry) -> object:
        """Return the entry's contents without the p-values, whose last digits may differ between machines."""
        verdicts = [
            (verdict.name, verdict.verdict, verdict.status, verdict.values_digest, verdict.is_complete)
            for verdict in entry.verdicts
        ]
        return entry.version, verdicts

    with workspace.exclusive_lock_access():
        recorded_entries = workspace.lock.entries_of_type(VerdictsEntry)
        if recorded_entries and identity_of(recorded_entries[-1]) == identity_of(new_entry):
            return False
        workspace.append(new_entry)
        # The owner file marks the output folders as this study's. It holds a copy of the lock, which is now outdated.
        output_folders.write_owner_file(workspace)
    return True


def _parse_verdicts(content: bytes) -> "Verdicts":
    from hypotest.analysis.results import Verdicts

    return get_type_adapter(Verdicts).validate_json(content)


def _to_recorded_verdicts(verdicts: "Verdicts") -> tuple[RecordedVerdict, ...]:
    return tuple(
        RecordedVerdict(
            name=result.name,
            verdict=result.verdict,
            status=result.status,
            n=result.deciding_comparison.n,
            p_value=None if result.verdict == "invalid" else result.deciding_p,
            values_digest=_hash_compared_values(result),
            # `next_look` is set if the hypothesis is still waiting for the seeds of a later interim analysis.
            is_complete=not result.next_look
            and all(comparison.estimate is not None for comparison in result.comparisons),
        )
        for result in verdicts
    )


def _hash_compared_values(result: "HypothesisResult") -> str:
    """Hash the values that a hypothesis compares, ignoring names and the order of the sides."""
    sides = (side for comparison in result.comparisons for side in (comparison.left, comparison.right))
    # Adding 0.0 turns -0.0 into 0.0.
    texts = sorted(
        " ".join(f"{value + 0.0:.10g}" for value in side.values) for side in sides if not side.is_plain_number
    )
    return hashlib.sha256("\n".join(texts).encode()).hexdigest()[:16]
