"""Verify a verdict PDF by recomputing it from its attachments.

Verification uses nothing of the study but the PDF, and never runs the author's code. It checks, in order, the
attachments, the lock, the timestamps, the trials, the plan, the attached code, the verdicts and the pages.
"""

import dataclasses
import functools
import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from hypotest.files import decode_text, write_atomically
from hypotest.registration.changes import diff_plans
from hypotest.registration.lock import Lock
from hypotest.registration.workspace import VERDICTS_FILE, PathLike
from hypotest.sources import get_source
from hypotest.spec.errors import InputError
from hypotest.spec.format_history import CURRENT_FORMAT, features_of
from hypotest.spec.formatting import format_count, format_list, format_noun_list
from hypotest.spec.notes import Note
from hypotest.study.attached_code import (
    AttachedCode,
    drop_files_with_credentials,
    find_code_mismatches,
    read_attached_code,
)
from hypotest.study.judged_run import JudgedRun
from hypotest.study.older_reports import (
    compare_with_default_rule,
    compute_statuses_under_format,
    find_outdated_verdicts,
)
from hypotest.study.redaction import redact_credentials

if TYPE_CHECKING:
    from cryptography.x509 import Certificate

    from hypotest.analysis.results import Verdicts
    from hypotest.reporting.context import ReportContext
    from hypotest.reporting.pdf.reader import PdfContents
    from hypotest.trials.measurements import Measurements

_MAX_LISTED_DIFFERENCES = 5


@dataclass(frozen=True)
class VerificationStep:
    """One stage of a verification. It is unrelated to the steps of a condition.

    Attributes:
        name: What the stage checks, such as "lock", "trials" or "pages".
        success_message: A sentence that states what the stage has established, provided that `problems` is empty.
        problems: A description of each discrepancy, whose `code` names its kind.
    """

    name: str
    success_message: str
    problems: tuple[Note, ...] = ()


@dataclass(frozen=True)
class VerifiedTimestamp:
    """A timestamp in the report's lock whose signature is valid.

    Attributes:
        authority: The name of the authority that signed.
        time: The time that the authority certified.
        version: The number of the plan version that was signed.
        gives_seeds: Whether the plan's seeds are derived from this signature.
        is_trusted: Whether a trusted root certificate vouches for the authority. If not, anyone could have made the
            timestamp, with any name and time.
        precedes_runs: Whether the lock records the timestamp before the study's runs.
        is_of_judged_version: Whether the signed version is the one that the verdicts are about, rather than a version
            that was amended afterwards.
    """

    authority: str
    time: str
    version: int
    gives_seeds: bool
    is_trusted: bool
    precedes_runs: bool
    is_of_judged_version: bool


@dataclass(frozen=True)
class Verification:
    """The result of `verify`.

    Attributes:
        steps: The stages that were carried out, each with the problems that it found.
        notes: Remarks on what could not be checked.
        verdicts: The recomputed verdicts, or None if verification stopped before that stage.
        word_for_word: Whether typesetting the pages again gave exactly the same text.
        complete: Whether the pages also look identical when rendered, so that nothing on them is left unchecked.
        outdated: For a report from an older release, each verdict or status that this release would decide differently.
            These messages are also included in `notes`.
        timestamps: The lock's timestamps that have a valid signature.
        copy: The path of the regenerated report that `verify` wrote, if its `copy` argument asked for one.
    """

    steps: tuple[VerificationStep, ...]
    notes: tuple[Note, ...]
    verdicts: "Verdicts | None"
    word_for_word: bool
    complete: bool = False
    outdated: tuple[Note, ...] = ()
    timestamps: tuple[VerifiedTimestamp, ...] = ()
    copy: Path | None = None

    @property
    def problems(self) -> tuple[Note, ...]:
        """The problems that were found in all stages."""
        return tuple(problem for step in self.steps for problem in step.problems)

    @property
    def passed(self) -> bool:
        """Whether no stage found a problem."""
        return not self.problems


def verify(pdf: PathLike, *, trust: PathLike | Sequence[PathLike] = (), copy: PathLike | None = None) -> Verification:
    """Recompute every verdict from a report's attachments, and check that its pages state the same results.

    A report that was tampered with raises no exception, but gives a result whose `passed` is False. Passing shows that
    the report follows from its plan and trials. It does not show that the trials were really measured, which
    `reproduce` checks.

    Args:
        pdf: The path of the verdict PDF.
        trust: One or more files with root certificates of timestamp authorities, to trust in addition to those of
            certifi.
        copy: A new path at which to write a clean copy of the report, which this release judges and typesets afresh
            from the attachments. It is written only if the attached lock, trials, plan and code pass their checks.

    Returns:
        The outcome of each check, and the recomputed verdicts.

    Raises:
        InputError: If the file is not a verdict PDF, a certificate cannot be read, or `copy` already exists.

    Examples:
        >>> import hypotest
        >>> verification = hypotest.verify(hypotest.run("plan.yaml").pdf)
        >>> verification.passed
        True
        >>> verification.verdicts["claim"].verdict
        'supported'
    """
    from hypotest.registration.timestamps import load_trusted_roots
    from hypotest.reporting.attachments import get_report_attachments
    from hypotest.reporting.pdf.reader import open_pdf

    target = None if copy is None else Path(copy).expanduser()
    if target and target.exists():
        raise InputError(
            "this file already exists, and was not overwritten.",
            "Give --copy a path that does not exist yet.",
            code="file_exists",
            file=target,
        )
    certificate_files = [trust] if isinstance(trust, str | os.PathLike) else trust
    trusted_roots = load_trusted_roots([Path(file).expanduser() for file in certificate_files])
    path = Path(pdf).expanduser()
    pdf_contents = open_pdf(path)
    verifier = _ReportVerifier(pdf_contents, get_report_attachments(pdf_contents, path), trusted_roots)
    try:
        verifier.run()
    except InputError as error:
        place = "".join(f"{part}:" for part in (error.file, error.line) if part is not None)
        verifier.fail(Note(error.code, f"{place} {error.problem}".strip()))
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, AssertionError) as error:
        verifier.fail(
            Note(
                "malformed_attachments",
                f"The attachments are malformed, or do not belong together ({type(error).__name__}).",
            )
        )
    if target and verifier.render_clean_copy:
        write_atomically(target, verifier.render_clean_copy(), replace=False)
    elif target:
        verifier.notes.append(
            Note("no_clean_copy", "No clean copy was written, because the attachments did not pass their checks.")
        )
    return Verification(
        steps=tuple(verifier.steps),
        notes=(*verifier.notes, *verifier.outdated_notes),
        verdicts=verifier.verdicts,
        word_for_word=verifier.pages_have_same_text,
        complete=verifier.pages_look_same,
        outdated=tuple(verifier.outdated_notes),
        timestamps=tuple(verifier.timestamps),
        copy=target if verifier.render_clean_copy else None,
    )


class _ReportVerifier:
    """Runs the stages of `verify` in order, and collects the values for a `Verification`.

    `render_clean_copy` stays None until the attachments have passed their checks.
    """

    def __init__(
        self, pdf_contents: "PdfContents", attachments: dict[str, bytes], trusted_roots: "Sequence[Certificate]"
    ) -> None:
        self.steps: list[VerificationStep] = []
        self.notes: list[Note] = []
        self.verdicts: Verdicts | None = None
        self.pages_have_same_text = False
        self.pages_look_same = False
        self.outdated_notes: list[Note] = []
        self.timestamps: list[VerifiedTimestamp] = []
        self.render_clean_copy: Callable[[], bytes] | None = None
        self._trusted_roots = trusted_roots
        self._pdf = pdf_contents
        self._attachments = attachments
        self._stage = "attachments"

    def fail(self, problem: Note) -> None:
        """Record the current stage as failed."""
        self._finish_stage(success_message="", problems=[problem])

    def run(self) -> None:
        """Run all stages, stopping early if a failure makes the later stages impossible."""
        from hypotest.analysis.verdict_diff import diff_verdicts
        from hypotest.reporting import attachments
        from hypotest.reporting.context import ReportContext
        from hypotest.trials.measurements import Measurements

        if problems := attachments.find_attachment_problems(self._pdf):
            return self._finish_stage(success_message="", problems=problems)
        # This attachment says which format and build of hypotest wrote the PDF, and holds the text of its pages.
        writer_info = attachments.parse_print_record(self._attachments)
        # The hash covers the source code and the library versions that determine what the pages print.
        same_release = writer_info.build_hash == attachments.compute_build_hash()

        self._stage = "lock"
        lock = Lock(decode_text(self._attachments[attachments.LOCK_ATTACHMENT]), attachments.LOCK_ATTACHMENT)
        self._finish_stage(
            f"Its {format_count(len(lock.entries), 'entry', 'entries')} form an unbroken hash chain.", []
        )

        if lock.is_anonymous:
            self.notes.append(
                Note(
                    "private_texts_withheld",
                    "This report is anonymous, so paths, options and row filters are withheld. If an amendment changed "
                    "one of them, ask the authors for the non-anonymous report to check that change.",
                )
            )

        if lock.is_redacted:
            self.notes.append(
                Note(
                    "credential_redacted",
                    "A credential was removed from a command or a path, so that text could not be checked.",
                )
            )

        if lock.timestamps and not self._check_timestamps(lock):
            return None

        self._stage = "trials"
        measurements = Measurements.from_files(self._attachments, folder=Path())
        run = lock.find_run(measurements.manifest.run_entry_hash)
        if run is None:
            return self.fail(
                Note("unrecorded_trials", "The trials come from a run that the attached lock does not record.")
            )
        version = lock.version_for_judging(run)  # The plan's latest version, or the draft if the run is a pilot.
        source = get_source(version.plan)
        problems = _find_altered_trials(measurements) or [
            Note("trials_differ_from_lock", text) for text in source.find_altered_trials(measurements, lock, run)
        ]
        self._finish_stage(f"All {len(measurements.trials):,} trials are unchanged since the run.", problems)

        self._stage = "plan"
        plan, byline = attachments.parse_attached_plan(self._attachments[attachments.PLAN_ATTACHMENT], lock, version)
        problems = [
            Note("plan_differs_from_lock", f"The attached plan differs from the locked one in {change}")
            for change in diff_plans(version.plan, plan)
        ]
        self._finish_stage(f"The attached plan matches the locked version {version.hash[:16]}.", problems)

        code = read_attached_code(self._attachments)
        if code.files:
            self._stage = "code"
            problems = list(find_code_mismatches(code, lock, version))
            self._finish_stage(
                "Each attached file matches its locked version, apart from comments. No code was run.", problems
            )
            if unattached := [file.path for file in code.locked_files if not file.attachment]:
                self.notes.append(
                    Note(
                        "source_files_unattached",
                        f"These locked source files are not attached: {format_list(unattached)}.",
                    )
                )

        self._stage = "verdicts"
        judged = JudgedRun.from_lock(source, lock, measurements)
        design = judged.design
        reported_json = self._attachments[VERDICTS_FILE]
        is_older_format = writer_info.has_older_format and not same_release
        # An older report is judged as its own release judged it. `features.checks` leaves out checks added since then.
        features = features_of(writer_info.format if is_older_format else CURRENT_FORMAT)
        statuses = compute_statuses_under_format(judged, features)
        self.verdicts = judged.compute_verdicts(fit_robustness_models=False, checks=features.checks, statuses=statuses)
        context = ReportContext(
            lock, design, measurements, self.verdicts, source.report_wording(), byline, code.locked_files
        )
        if not any(step.problems for step in self.steps):
            self.render_clean_copy = functools.partial(
                _render_clean_copy, judged, context, self._attachments[attachments.PLAN_ATTACHMENT], code
            )
        differences = diff_verdicts(
            json.loads(reported_json), json.loads(self.verdicts.to_json()), same_release=same_release
        )
        problems = [Note("verdicts_differ", text) for text in differences]
        self._finish_stage("Every recomputed verdict, status and statistic matches the report.", problems)
        self.notes.append(
            Note(
                "sampled_models_skipped",
                "The fits of the Student-t and hierarchical models were not repeated. No verdict depends on them.",
            )
        )

        self._stage = "pages"
        context = dataclasses.replace(context, verdicts=attachments.parse_verdicts(reported_json, design))
        if not features_of(lock.format).has_current_analysis_defaults and not problems:
            # The plan keeps the decision rule that it was locked with. Note any verdict that today's rule would change.
            self.notes += compare_with_default_rule(judged, statuses, context.verdicts)
        if is_older_format and not problems:
            self.outdated_notes = find_outdated_verdicts(context)
        writer_version = writer_info.hypotest  # The version number of the release that wrote the PDF.
        return self._check_pages(
            context, recorded_text=writer_info.pages, other_release=None if same_release else writer_version
        )

    def _check_timestamps(self, lock: Lock) -> bool:
        """Check the signature of each timestamp, and return whether all are valid."""
        from hypotest.registration.timestamps import TimestampReply, TimestampReplyError, verify_timestamp

        self._stage = "timestamp"
        problems = []
        judged_version = len(lock.versions)  # Versions count from 1, and the latest is the one that is judged.
        for timestamp in lock.timestamps:
            version = lock.version_number_of(timestamp)
            try:
                is_trusted = verify_timestamp(timestamp, lock, self._trusted_roots)
                reply = TimestampReply.from_entry(timestamp)
            except TimestampReplyError as error:
                problems.append(Note("invalid_timestamp", f"The timestamp of version {version} is invalid: {error}."))
                continue
            self.timestamps.append(
                VerifiedTimestamp(
                    authority=reply.authority,
                    time=reply.time,
                    version=version,
                    gives_seeds=timestamp.first_seed is not None,
                    is_trusted=is_trusted,
                    precedes_runs=lock.precedes_results(timestamp),
                    is_of_judged_version=version == judged_version,
                )
            )
        seeds_clause = ", and the seeds are derived from it" if lock.first_seed else ""
        signed_versions = sorted({lock.version_number_of(timestamp) for timestamp in lock.timestamps})
        conclusion = f"{'Each' if len(lock.timestamps) > 1 else 'The'} signature matches the plan{seeds_clause}."
        if judged_version not in signed_versions:
            conclusion = (
                f"Only {format_noun_list('version', signed_versions)} was signed{seeds_clause}. "
                f"The verdicts are about version {judged_version}, which has no timestamp."
            )
        self._finish_stage(conclusion, problems)
        return not problems

    def _check_pages(self, context: "ReportContext", recorded_text: tuple[str, ...], other_release: str | None) -> None:
        """Typeset the pages again, and compare their text and appearance with those of the PDF.

        The pages can legitimately differ if another release wrote them, or if they need fonts that hypotest does not
        ship. If the text then differs, this falls back on two weaker checks: the text must match the copy that is
        stored in the PDF, and must contain the main recomputed results.

        Args:
            context: The report's contents, with the verdicts that the report states.
            recorded_text: The text of each page, as stored in the PDF's attachments.
            other_release: The version of hypotest that wrote the PDF, or None if it was an identical build.
        """
        from hypotest.reporting.pages import build_pages
        from hypotest.reporting.pdf import proofreading, typesetting
        from hypotest.reporting.pdf.reader import read_pdf
        from hypotest.reporting.pdf.typesetting import render_pdf

        blocks = build_pages(context)
        actual_pages = self._pdf.pages
        expected_pdf = render_pdf(context.verdicts.title, blocks, attachments={})
        expected_pages = read_pdf(expected_pdf, name="the regenerated report").pages
        page_texts = [page.text for page in actual_pages]
        problems = list(proofreading.find_text_differences(page_texts, [page.text for page in expected_pages]))
        if annotated_pages := [number for number, page in enumerate(actual_pages, 1) if page.n_annotations]:
            self.notes.append(
                Note(
                    "pages_annotated",
                    f"Comments or stamps were added to {format_noun_list('page', annotated_pages)}, and may cover "
                    "the text.",
                )
            )
        self.pages_have_same_text = not problems
        difference_may_be_harmless = other_release or typesetting.find_unbundled_characters(
            json.dumps(blocks, ensure_ascii=False)
        )
        if not problems:
            pairs = enumerate(zip(actual_pages, expected_pages, strict=True), 1)
            pages_that_look_different = [
                number for number, (page, expected) in pairs if page.image_hash != expected.image_hash
            ]
            self.pages_look_same = not pages_that_look_different
            if pages_that_look_different and difference_may_be_harmless:
                self.notes.append(
                    Note(
                        "pages_look_different",
                        "These pages have the correct text, but look different when they are regenerated on this "
                        f"machine: {format_list(pages_that_look_different)}. The cause may be different fonts or "
                        "another release of hypotest, but it may also be an altered plot or an image placed over "
                        "the text.",
                    )
                )
            else:
                problems = [
                    Note(
                        "page_redrawn",
                        f"Page {number} has the correct text, but something on it has been covered or altered.",
                    )
                    for number in pages_that_look_different
                ]
        elif difference_may_be_harmless:
            cause = "their text needs fonts that differ between machines"
            if other_release:
                cause = f"they were written by another build of hypotest ({other_release}), typst or matplotlib"
            self.notes.append(
                Note(
                    "pages_not_reproduced",
                    f"The pages could not be regenerated word for word, because {cause}. The verdicts, estimates and "
                    "corrected p-values on them were checked. The remaining text was only compared with a copy that "
                    "is stored in the PDF, which a forger could also change.",
                )
            )
            self.notes += [
                Note(problem.code, f"Compared with the regenerated pages: {problem}")
                for problem in problems[:_MAX_LISTED_DIFFERENCES]
            ]
            if len(problems) > _MAX_LISTED_DIFFERENCES:
                self.notes.append(
                    Note("more_page_differences", f"In total, the pages differ in {len(problems)} places.")
                )
            problems = [
                *proofreading.find_text_differences(page_texts, recorded_text),
                *proofreading.find_missing_results(page_texts, context.verdicts),
            ]
            return self._finish_stage(
                "The pages show every recomputed verdict, estimate and corrected p-value.", problems
            )
        return self._finish_stage(
            f"All {len(actual_pages)} pages match, word for word, those regenerated from the attachments.", problems
        )

    def _finish_stage(self, success_message: str, problems: list[Note]) -> None:
        """Record the outcome of the current stage. `success_message` is shown only if there are no problems."""
        self.steps.append(VerificationStep(self._stage, success_message, tuple(problems)))


def _render_clean_copy(
    judged: JudgedRun, context: "ReportContext", plan_file_content: bytes, code: AttachedCode
) -> bytes:
    """Render the report as this release judges its trials, using neither the author's pages nor `verdict.json`."""
    from hypotest.reporting.attachments import render_verdict_pdf

    verdicts = judged.compute_verdicts(fit_robustness_models=False)
    lock, plan_file_content, _ = redact_credentials(context.lock, plan_file_content, lock_path="plan.lock")
    code = drop_files_with_credentials(code)
    run_entry = judged.entry
    design = judged.source.design_for_run(lock, run_entry)
    context = dataclasses.replace(context, lock=lock, design=design, verdicts=verdicts, code=code.locked_files)
    return render_verdict_pdf(context, plan_file_content, code.files).content


def _find_altered_trials(measurements: "Measurements") -> list[Note]:
    if measurements.is_intact:
        return []
    problems = [
        Note("altered_trials", f"{trial} was changed, added or removed.") for trial in measurements.altered_trials()
    ]
    return problems or [
        Note("manifest_digest_mismatch", "The tables of trials do not match the hash in their manifest.")
    ]
