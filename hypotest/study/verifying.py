"""Recomputing a verdict PDF from the files inside it. Nothing else is read, and none of the author's code runs."""

import dataclasses
import functools
import json
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from hypotest.files import decode, write_atomically
from hypotest.plan.formats import FORMAT, by_default
from hypotest.registration.changes import changes
from hypotest.registration.lock import Lock
from hypotest.registration.status import Statuses
from hypotest.registration.workspace import VERDICTS, PathLike
from hypotest.sources import source_of
from hypotest.spec.analysis import Analysis
from hypotest.spec.errors import InputError
from hypotest.spec.wording import counted, listing, named
from hypotest.study.attached_code import AttachedCode, as_attached, mismatches, without_credentials
from hypotest.study.secrets import publishable

if TYPE_CHECKING:
    from cryptography.x509 import Certificate

    from hypotest.analysis.results import Verdicts
    from hypotest.reporting.context import Context
    from hypotest.reporting.pdf.printed import Printed
    from hypotest.trials.measurements import Measurements

_MOST_SHOWN = 5


@dataclass(frozen=True)
class Step:
    """One part of a verification. `claim` is what holds if there are no `problems`."""

    name: str
    claim: str
    problems: tuple[str, ...] = ()


@dataclass(frozen=True)
class Timestamp:
    """A stamp whose signature holds. Unless it `is_trusted`, anyone may have made it, with any name and time."""

    authority: str
    time: str
    version: int
    gives_seeds: bool
    is_trusted: bool
    precedes_runs: bool
    is_of_judged_version: bool
    """Whether it signs the very version that the verdicts are about, and not one that was amended afterwards."""


@dataclass(frozen=True)
class Verification:
    """`verdicts` are recomputed, if it came that far. `notes` say what was not checked."""

    steps: tuple[Step, ...]
    notes: tuple[str, ...]
    verdicts: "Verdicts | None"
    word_for_word: bool
    """Whether the pages were set again, and their whole text found the same."""
    complete: bool = False
    """Whether they also look the same, so that nothing on them is left unchecked."""
    outdated: tuple[str, ...] = ()
    """Where this release would judge an older report's trials otherwise. These are among the `notes` too."""
    timestamps: tuple[Timestamp, ...] = ()
    copy: Path | None = None
    """The clean copy, if one was asked for and could be made."""

    @property
    def problems(self) -> tuple[str, ...]:
        return tuple(problem for step in self.steps for problem in step.problems)

    @property
    def passed(self) -> bool:
        return not self.problems


def verify(pdf: PathLike, *, trust: PathLike | Sequence[PathLike] = (), copy: PathLike | None = None) -> Verification:
    """Recompute every verdict from the PDF's attachments, and check that its pages say the same.

    A file that is no verdict PDF raises `InputError`. One that was changed gives a result that has not `passed`.
    `trust` names the root certificates of timestamp authorities to trust beside certifi's. `copy` is a new file for
    the report as this release judges and sets it, which is written if lock, trials, plan and code are sound.
    """
    from hypotest.registration.timestamps import trusted_roots
    from hypotest.reporting.attachments import opened
    from hypotest.reporting.pdf.printed import open_pdf

    target = None if copy is None else Path(copy).expanduser()
    if target and target.exists():
        raise InputError("this exists already, and was left as it is.", "Give --copy a new file's name.", file=target)
    files = [trust] if isinstance(trust, str | os.PathLike) else trust
    roots = trusted_roots([Path(file).expanduser() for file in files])
    printed = open_pdf(path := Path(pdf).expanduser())
    audit = _Audit(printed, opened(printed, path), roots)
    try:
        audit.run()
    except InputError as error:
        place = "".join(f"{part}:" for part in (error.file, error.line) if part is not None)
        audit.fail(f"{place} {error.problem}".strip())
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, AssertionError) as error:
        audit.fail(f"The attachments are malformed, or do not belong together ({type(error).__name__}).")
    if target and audit.clean_copy:
        write_atomically(target, audit.clean_copy(), replace=False)
    elif target:
        audit.notes.append("No clean copy was written, as the attachments themselves are not sound.")
    return Verification(
        steps=tuple(audit.steps),
        notes=(*audit.notes, *audit.outdated),
        verdicts=audit.verdicts,
        word_for_word=audit.word_for_word,
        complete=audit.complete,
        outdated=tuple(audit.outdated),
        timestamps=tuple(audit.timestamps),
        copy=target if audit.clean_copy else None,
    )


def reconsidered(context: "Context") -> list[str]:
    """Where this release would judge the trials of a report otherwise than its `verdicts` say, by its own rule."""
    statuses = source_of(context.design.plan).statuses(context.lock, context.run)
    found = []
    for then, now in zip(context.verdicts, _judged(context, context.design.plan.analysis, statuses), strict=True):
        if now.verdict != then.verdict:
            reason = f" {now.reasons[0]}" if now.verdict == "invalid" else ""
            found.append(f'This release finds "{now.name}" {now.verdict}, not {then.verdict}.{reason}')
        if now.status != then.status:
            found.append(f'This release finds "{now.name}" {now.status}, not {then.status}. {statuses.notes[0]}')
    return found


def _under_todays_rule(context: "Context", statuses: Statuses) -> Iterator[str]:
    """A plan keeps the rule that it was locked under, but a reader should know where today's would differ."""
    analysis = context.design.plan.analysis
    for then, now in zip(context.verdicts, _judged(context, by_default(analysis), statuses), strict=True):
        if now.verdict not in (then.verdict, "invalid"):
            yield f'Under today\'s default rule, "{now.name}" would be {now.verdict}, not {then.verdict}.'
    if analysis.examples == "fixed" and analysis.unit == "seed" and context.design.catalog.has_examples:
        yield "Today's default rule also takes in the choice of test examples, whose scores this report does not hold."


def _judged(context: "Context", analysis: Analysis, statuses: Statuses) -> "Verdicts":
    from hypotest.analysis.judging import judge

    source, plan = source_of(context.design.plan), dataclasses.replace(context.design.plan, analysis=analysis)
    inspector = source.inspector(dataclasses.replace(context.design, plan=plan), context.measurements)
    return judge(inspector, statuses, sample=False)


class _Audit:
    def __init__(self, printed: "Printed", files: dict[str, bytes], roots: "Sequence[Certificate]") -> None:
        self.steps: list[Step] = []
        self.notes: list[str] = []
        self.verdicts: Verdicts | None = None
        self.word_for_word = self.complete = False
        self.outdated: list[str] = []
        self.timestamps: list[Timestamp] = []
        self.clean_copy: Callable[[], bytes] | None = None
        self._roots = roots
        self._printed = printed
        self._files = files
        self._stage = "attachments"

    def fail(self, problem: str) -> None:
        self._done("", [problem])

    def run(self) -> None:
        from hypotest.analysis.agreement import disagreements
        from hypotest.analysis.judging import judge
        from hypotest.reporting import attachments
        from hypotest.reporting.context import Context
        from hypotest.trials.measurements import Measurements

        if problems := attachments.irregularities(self._printed):
            return self._done("", problems)
        record = attachments.print_record(self._files)
        same_release = record.edition == attachments.edition()

        self._stage = "lock"
        lock = Lock(decode(self._files[attachments.LOCK]), attachments.LOCK)
        self._done(f"Its {counted(len(lock.entries), 'entry', 'entries')} form an unbroken chain.", [])

        if lock.is_anonymous:
            self.notes.append(
                "Paths, options and row filters are withheld. Where an amendment changed one, ask for the ordinary "
                "report to see that it is another."
            )

        if lock.is_redacted:
            self.notes.append("A credential was cut out of a command or a path, so that text could not be checked.")

        if lock.stamps and not self._check_stamps(lock):
            return None

        self._stage = "trials"
        measurements = Measurements.from_files(self._files, Path())
        run = lock.run(measurements.manifest.run)
        if run is None:
            return self.fail("The trials come from a run that the attached lock does not record.")
        source = source_of((version := lock.judged_version(run)).plan)
        problems = _changed_trials(measurements) or source.altered_trials(measurements, lock, run)
        self._done(f"All {len(measurements.trials):,} are as the run wrote them.", problems)

        self._stage = "plan"
        plan, byline = attachments.attached_plan(self._files[attachments.PLAN], lock, version)
        problems = [f"The attached plan differs from the locked one in {c}" for c in changes(version.plan, plan)]
        self._done(f"It is the one in the lock, {version.hash[:16]}.", problems)

        code = as_attached(self._files)
        if code.files:
            self._stage = "code"
            problems = list(mismatches(code, lock, version))
            self._done("Each attached file is as it was locked, but for its comments. None was run.", problems)
            if absent := [file.path for file in code.listed if not file.attachment]:
                self.notes.append(f"These locked source files are not attached: {listing(absent)}.")

        self._stage = "verdicts"
        design, stated = source.design(lock, run), self._files[VERDICTS]
        is_older = record.format < FORMAT and not same_release
        inspector = source.inspector(design, measurements)
        inspector.format = record.format if is_older else FORMAT
        statuses = source.statuses(lock, run, inspector.format)
        self.verdicts = judge(inspector, statuses, sample=False)
        context = Context(lock, design, measurements, self.verdicts, source.wording(), byline, code.listed)
        if not any(step.problems for step in self.steps):
            self.clean_copy = functools.partial(_set_anew, context, self._files[attachments.PLAN], code)
        problems = disagreements(json.loads(stated), json.loads(self.verdicts.to_json()), same_release=same_release)
        self._done("Each verdict, status and statistic recomputes to what the report states.", problems)
        self.notes.append("The sampled Student-t and hierarchical models were not run again. They decide no verdict.")

        self._stage = "pages"
        context = dataclasses.replace(context, verdicts=attachments.stated_verdicts(stated, design))
        if lock.format == 1 and not problems:
            self.notes += _under_todays_rule(context, statuses)
        if is_older and not problems:
            self.outdated = reconsidered(context)
        return self._proofread(context, record.pages, None if same_release else record.hypotest)

    def _check_stamps(self, lock: Lock) -> bool:
        from hypotest.registration.timestamps import Reply, ReplyError, checked

        self._stage, problems, judged = "timestamp", [], len(lock.versions)
        for stamp in lock.stamps:
            version = lock.number_of(stamp)
            try:
                is_trusted, reply = checked(stamp, lock, self._roots), Reply.of(stamp)
            except ReplyError as error:
                problems.append(f"The stamp of version {version} does not hold: {error}.")
                continue
            traits = stamp.first_seed is not None, is_trusted, lock.precedes_runs(stamp), version == judged
            self.timestamps.append(Timestamp(reply.authority, reply.time, version, *traits))
        seeds = ", and the seeds follow from it" if lock.first_seed else ""
        signed = sorted({lock.number_of(stamp) for stamp in lock.stamps})
        claim = f"{'Each' if lock.stamps[1:] else 'Its'} signature fits the plan{seeds}."
        if judged not in signed:
            claim = f"Only {named('version', signed)} was signed{seeds}. Version {judged}, which was judged, was not."
        self._done(claim, problems)
        return not problems

    def _proofread(self, context: "Context", recorded: tuple[str, ...], other_release: str | None) -> None:
        """Set the pages again and compare. Where they may rightly differ, do what can be done without them."""
        from hypotest.reporting.pages import pages
        from hypotest.reporting.pdf import fonts, proofreading
        from hypotest.reporting.pdf.printed import read_pdf
        from hypotest.reporting.pdf.typesetting import render

        blocks, found = pages(context), self._printed.pages
        proof = read_pdf(render(context.verdicts.title, blocks, {}), "the proof").pages
        text = [page.text for page in found]
        problems = list(proofreading.misprints(text, [page.text for page in proof]))
        if marked := [number for number, page in enumerate(found, 1) if page.annotations]:
            self.notes.append(f"Comments or stamps were added, and may cover the text: page {listing(marked)}.")
        self.word_for_word = not problems
        may_differ = other_release or fonts.beyond_bundled(json.dumps(blocks, ensure_ascii=False))
        if not problems:
            pairs = enumerate(zip(found, proof, strict=True), 1)
            redrawn = [number for number, (page, other) in pairs if page.look != other.look]
            self.complete = not redrawn
            if redrawn and may_differ:
                self.notes.append(
                    f"The text is right, but these pages look otherwise than when set here: {listing(redrawn)}. Other "
                    "fonts or another release can cause that, and so can a changed plot or a picture over the text."
                )
            else:
                problems = [
                    f"Page {n} has the right text, but something on it is drawn over or redrawn." for n in redrawn
                ]
        elif may_differ:
            cause = "Their text needs fonts that differ between machines"
            if other_release:
                cause = f"They come from another build of hypotest ({other_release}), typst or matplotlib"
            self.notes.append(
                f"The pages could not be set again word for word. {cause}. Beyond verdicts, estimates and corrected p, "
                "they were held only against a copy of their text inside the file, which a forger could change too."
            )
            self.notes += [f"Against the pages as set here: {problem}" for problem in problems[:_MOST_SHOWN]]
            if len(problems) > _MOST_SHOWN:
                self.notes.append(f"They differ in {len(problems)} places in all.")
            problems = [*proofreading.misprints(text, recorded), *proofreading.missing_findings(text, context.verdicts)]
            return self._done("They print each recomputed verdict, estimate and corrected p.", problems)
        return self._done(f"All {len(found)} say, word for word, what follows from the attachments.", problems)

    def _done(self, claim: str, problems: list[str]) -> None:
        self.steps.append(Step(self._stage, claim, tuple(problems)))


def _set_anew(context: "Context", plan: bytes, code: AttachedCode) -> bytes:
    """The report as this release judges its trials. It takes nothing from the author's pages or verdict.json."""
    from hypotest.reporting.attachments import verdict_pdf

    statuses = source_of(context.design.plan).statuses(context.lock, context.run)
    verdicts = _judged(context, context.design.plan.analysis, statuses)
    lock, plan, _ = publishable(context.lock, plan, "plan.lock")
    code, design = without_credentials(code), source_of(context.design.plan).design(lock, context.run)
    context = dataclasses.replace(context, lock=lock, design=design, verdicts=verdicts, code=code.listed)
    return verdict_pdf(context, plan, code.files).content


def _changed_trials(measurements: "Measurements") -> list[str]:
    if measurements.intact:
        return []
    named = [f"{trial} was changed, added or removed." for trial in measurements.altered()]
    return named or ["The tables do not match the digest in their manifest."]
