"""Read the report that is to be reproduced, and find its plan's folder within the author's project."""

import dataclasses
import hashlib
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from hypotest.analysis.results import Verdicts
from hypotest.files import decode_text
from hypotest.plan.schema import WITHHELD
from hypotest.registration.credentials import CREDENTIAL_PLACEHOLDER
from hypotest.registration.entries import PlanVersion, VerdictsEntry
from hypotest.registration.lock import Lock
from hypotest.reporting.attachments import LOCK_ATTACHMENT, get_report_attachments
from hypotest.reporting.pdf.reader import open_pdf
from hypotest.sources import get_source
from hypotest.spec.errors import InputError
from hypotest.spec.notes import Note
from hypotest.study.attached_code import AttachedCode, read_attached_code
from hypotest.study.judged_run import JudgedRun
from hypotest.study.verification import verify
from hypotest.trials.measurements import Measurements
from hypotest.trials.renaming import rename_measurements

_LOCK_PATTERNS = ("*.lock", "*/*.lock", "*/*/*.lock", "*/*/*/*.lock")
_WITHHELD_TEXT = re.compile(rf"{WITHHELD}-[0-9a-f]{{8}}|{CREDENTIAL_PLACEHOLDER}")
"""Matches what replaces a private text: "withheld-" and a hash in an anonymous report, or "withheld-credential"."""


@dataclass(frozen=True)
class VerifiedReport:
    """The contents of a report that has passed `verify`.

    Attributes:
        digest: The hash of the PDF.
        reported_run: The author's trials, with their lock and design. Its `entry` is the lock entry of the run of the
            study that the report is about.
        verdicts: The verdicts that the report states.
        code: The source files that are attached.
        plan_folder: The folder of the author's project at which the plan's paths start, if a project was given.
        notes: What a reviewer should know about the report before comparing it with a rerun.
    """

    digest: str
    reported_run: JudgedRun
    verdicts: Verdicts
    code: AttachedCode
    plan_folder: Path | None
    notes: tuple[Note, ...]

    @property
    def version(self) -> PlanVersion:
        """The version of the plan that the verdicts are about."""
        return self.reported_run.lock.version_for_judging(self.reported_run.entry)

    @property
    def author_seconds(self) -> float | None:
        """How long the study took its author, in seconds, or None if the lock does not say (as before format 3).

        Each call of `hypotest run` is timed from its start to its first verdicts, and the longest time is returned.
        """
        lock = self.reported_run.lock
        durations = []
        for run in lock.runs:
            ends = [entry.time for entry in lock.entries_of_type(VerdictsEntry) if entry.run == run.hash]
            is_same_kind = run.kind == self.reported_run.entry.kind  # The kind is "run" or "pilot".
            # In the earliest file formats, the verdicts of a run were written only to its report, and not to the lock.
            if ends and is_same_kind and lock.version_of(run).format_features.records_verdicts:
                with suppress(ValueError, TypeError):
                    durations.append(
                        (datetime.fromisoformat(ends[0]) - datetime.fromisoformat(run.time)).total_seconds()
                    )
        return max(durations, default=None)


def read_report(pdf: Path, project: Path | None) -> VerifiedReport:
    """Verify a report and return its contents.

    Raises:
        InputError: If the report does not verify, or withholds something that the runs need and `project` lacks.
    """
    if project and not project.is_dir():
        remedy = "Give --project the folder that holds the author's code and data."
        raise InputError("this is not a folder.", remedy, code="project_not_a_folder", file=project)
    verification = verify(pdf)
    if not verification.passed or verification.verdicts is None:
        raise InputError(
            f"this report does not pass verification, so it was not reproduced. {verification.problems[0]}",
            'Run "hypotest verify" on it for the details, and ask the author for the original file.',
            code="report_not_verified",
            file=pdf,
        )
    attachments = get_report_attachments(open_pdf(pdf), pdf)
    lock = Lock(decode_text(attachments[LOCK_ATTACHMENT]), LOCK_ATTACHMENT)
    measurements = Measurements.from_files(attachments, Path())
    run = lock.find_run(measurements.manifest.run_entry_hash)
    assert run
    judged = JudgedRun.from_lock(get_source(lock.version_for_judging(run).plan), lock, measurements)
    plan_folder = project
    if project and (match := _find_matching_lock(project, lock)):
        plan_folder, project_lock = match
        # A redacted lock is one from which credentials were cut out.
        if lock.is_anonymous or lock.is_redacted:
            judged = _restore_withheld_texts(judged, project_lock)
    _require_nothing_withheld(judged, pdf)
    # `outdated` has a note for each verdict or status that this release would decide differently.
    notes = [*verification.outdated, *_describe_kept_runs(lock)]
    if not verification.complete:
        text = (
            "Only part of what the PDF prints could be checked against its attached data, so compare its numbers with "
            'those in this output. See "hypotest verify".'
        )
        notes.append(Note("pages_checked_in_part", text))
    return VerifiedReport(
        digest=hashlib.sha256(pdf.read_bytes()).hexdigest(),
        reported_run=judged,
        verdicts=verification.verdicts,
        code=read_attached_code(attachments),
        plan_folder=plan_folder.resolve() if plan_folder else None,
        notes=tuple(notes),
    )


def _find_matching_lock(project: Path, lock: Lock) -> tuple[Path, Lock] | None:
    """Return the folder of the project that holds the report's lock, and that lock without any later entries."""
    n_entries = len(lock.entries)
    for pattern in _LOCK_PATTERNS:
        for path in sorted(filter(Path.is_file, project.glob(pattern))):
            with suppress(InputError):  # Other tools write files such as poetry.lock.
                candidate = Lock("\n".join(Lock.read(path).text.split("\n")[:n_entries]), path)
                if candidate.entries and candidate.entries[-1].hash == lock.entries[-1].hash:
                    return path.parent, candidate
    return None


def _restore_withheld_texts(judged: JudgedRun, full_lock: Lock) -> JudgedRun:
    """Return the run with the paths and commands of the author's own lock, which has the same hash chain."""
    restored = JudgedRun.from_lock(judged.source, full_lock, judged.measurements)
    if restored.design.cells == judged.design.cells:
        return restored
    # A name may contain a withheld text, such as a path that labels a member of a sweep.
    cells = dict(zip(restored.design.cells, judged.design.cells, strict=True))
    models = dict(zip(restored.design.models, judged.design.models, strict=True))
    renamed = rename_measurements(judged.measurements, restored.design, cells, models)
    return dataclasses.replace(restored, measurements=renamed)


def _require_nothing_withheld(judged: JudgedRun, pdf: Path) -> None:
    plan = judged.design.plan
    needed = (plan.models, plan.conditions, plan.measures, plan.commands, plan.command_results, plan.table, plan.inputs)
    if (judged.lock.is_anonymous or judged.lock.is_redacted) and _WITHHELD_TEXT.search(repr(needed)):
        cause = "is anonymous" if judged.lock.is_anonymous else "had a credential removed"
        raise InputError(
            f"this report {cause}, and so it withholds paths, commands or options that are needed to reproduce it.",
            "Ask the authors for their project, including the plan's .lock file, and give its folder to --project.",
            code="needed_texts_withheld",
            file=pdf,
        )


def _describe_kept_runs(lock: Lock) -> Iterator[Note]:
    """Yield a note if an amendment with `--keep-runs` kept any runs from before an input changed."""
    if any(version.kept_runs and version.kept_runs.n_kept for version in lock.versions):
        yield Note(
            "runs_were_kept",
            "The author changed an input and kept runs from before the change. The rerun uses the latest inputs, so a "
            "difference may mean that the change did affect the results.",
        )
