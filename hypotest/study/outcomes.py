"""Record each verdict in the lock, and keep the report of any result that a later one replaces."""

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


def record_verdicts(space: Workspace, run: Run, verdicts: "Verdicts") -> bool:
    """Add the verdicts to the lock, unless its last record of verdicts says the same. Returns whether it has grown."""
    if run.kind == "pilot" or run not in space.lock.seen_runs:
        return False
    return _append(space, Outcome(version=space.lock.versions[-1].hash, run=run.hash, verdicts=_recorded(verdicts)))


def record_earlier_report(space: Workspace) -> None:
    """Take the verdicts of a lock from before format 3 from its report, which is the only place that has them."""
    report = space.analysis / REPORT
    if space.lock.format >= 3 or space.lock.all(Outcome) or not report.is_file():
        return

    from hypotest.reporting.attachments import LOCK
    from hypotest.reporting.pdf.printed import open_pdf

    with suppress(InputError, LookupError, ValueError):
        files = {name: contents[0] for name, contents in open_pdf(report, looks=False).attachments.items()}
        version = Lock(decode(files[LOCK]), report).versions[-1].hash
        run = space.lock.run(json.loads(files[TRIAL_FILES[0]])["run"])
        if run and any(other.hash == version for other in space.lock.versions):
            _append(space, Outcome(version=version, run=run.hash, verdicts=_recorded(_parsed(files[VERDICTS]))))


def keep_replaced_report(space: Workspace, verdicts: "Verdicts") -> None:
    """Copy the current report to `verdict-HASH.pdf` if it has a finished result that the next one lacks."""
    try:
        earlier = _recorded(_parsed((space.analysis / VERDICTS).read_bytes()))
        report = (space.analysis / REPORT).read_bytes()
    except (OSError, ValueError):
        return
    values = {verdict.values for verdict in _recorded(verdicts)}
    is_lost = any(old.is_complete and old.status != "retrospective" and old.values not in values for old in earlier)
    if is_lost and not any(kept.read_bytes() == report for kept in space.analysis.glob("verdict-*.pdf")):
        path = space.analysis / f"verdict-{hashlib.sha256(report).hexdigest()[:8]}.pdf"
        write_atomically(path, report, replace=False)
        space.tell("Writing the report", f"The earlier report has other results, and is kept as {path}.")


def _append(space: Workspace, outcome: Outcome) -> bool:
    def essence(entry: Outcome) -> object:
        """A p-value may differ in its last digits on another machine, which is no new result."""
        verdicts = [(own.name, own.verdict, own.status, own.values, own.is_complete) for own in entry.verdicts]
        return entry.version, verdicts

    with space.editing_lock():
        if essence(outcome) in map(essence, space.lock.all(Outcome)[-1:]):
            return False
        space.append(outcome)
        outputs.record(space)
    return True


def _parsed(content: bytes) -> "Verdicts":
    from hypotest.analysis.results import Verdicts

    return adapter(Verdicts).validate_json(content)


def _recorded(verdicts: "Verdicts") -> tuple[RecordedVerdict, ...]:
    return tuple(
        RecordedVerdict(
            name=result.name,
            verdict=result.verdict,
            status=result.status,
            n=result.comparisons[result.deciding].n,
            p_value=None if result.verdict == "invalid" else result.deciding_p,
            values=_values_digest(result),
            is_complete=not result.next_look and all(own.estimate is not None for own in result.comparisons),
        )
        for result in verdicts
    )


def _values_digest(result: "HypothesisResult") -> str:
    """Return a digest of the compared values. It does not depend on names, or on which side is written first."""
    sides = (side for comparison in result.comparisons for side in (comparison.left, comparison.right))
    texts = sorted(" ".join(f"{value + 0.0:.10g}" for value in side.values) for side in sides if not side.constant)
    return hashlib.sha256("\n".join(texts).encode()).hexdigest()[:16]
