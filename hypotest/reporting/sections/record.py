"""The closing sections: the plan's history, what the verdicts do not show, and where the numbers came from."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from hypotest.plan.pilots import seeds_of, with_seeds
from hypotest.registration.changes import Change, version_changes
from hypotest.registration.lock import Attempts, LaterReads, Lock, LockEntry, Run, Version
from hypotest.reporting.blocks import Block, bullets, facts, faint, heading, lines, paragraph, table
from hypotest.reporting.context import Context, Wording, commit_name, moment
from hypotest.reporting.numbers import seed_list
from hypotest.reporting.rule import error_rate
from hypotest.spec.wording import Inline, code, counted, listing

MOST_READS = 20


def history_section(lock: Lock, current: Version | None, wording: Wording) -> Iterator[Block]:
    """Each pilot's plan is held against `current`."""
    numbers = {version.hash: number for number, version in enumerate(lock.versions, 1)}

    def event(entry: LockEntry) -> str:
        if isinstance(entry, LaterReads):
            files = counted(len({read for file in entry.code for read in file.reads}), "more file")
            return f"The code of version {numbers[entry.version]} was seen to use {files}."
        if isinstance(entry, Attempts):
            ends = Counter(attempt.failure or "finished" for attempt in entry.attempts)
            return f"Of the commands started, {listing(f'{count:,} {end}' for end, count in ends.items())}."
        if isinstance(entry, Run) and entry.kind == "pilot":
            return f"Pilot started on {seed_list(seeds_of(lock.version_of(entry).plan))}."
        if isinstance(entry, Run):
            held = f", which git commit {commit_name(entry.commit)} held" if entry.commit else ""
            return f"{wording.run_event} under version {numbers[entry.version]}{held}."
        if entry.kind == "draft":
            return "Draft noted for a pilot; it locks nothing."
        done = "Plan registered as" if entry.kind == "register" else "Amended to"
        return f"{done} version {numbers[entry.hash]}.{wording.state(entry)}"

    yield heading("Registration and amendments")
    rows: list[list[Inline]] = [[moment(entry.time), event(entry), code(entry.hash[:16])] for entry in lock.entries]
    yield table([("Time, by the author’s clock", 26), ("Event", 54), ("Hash", 20)], rows)
    for before, after in itertools.pairwise(lock.versions):
        yield heading(f"Version {numbers[after.hash]}", 2, aside=faint(wording.when(lock, after)))
        yield paragraph("Reason given: ", after.reason)
        yield _diff(version_changes(before, after))
    for draft in lock.drafts if current else ():
        assert current
        yield heading(f"Since the pilot of {moment(draft.time)}", 2)
        found = version_changes(draft, replace(current, plan=with_seeds(current.plan, seeds_of(draft.plan))))
        yield _diff(found) if found else paragraph("The plan is as it was piloted, but for the seeds.")


def _diff(found: Sequence[Change]) -> Block:
    rows = [
        (sign, f"{sign} {change.place}: {value}")
        for change in found
        for sign, value in (("−", change.before), ("+", change.after))
        if value is not None
    ]
    return {"kind": "diff", "body": rows}


def limits_section(context: Context) -> Iterator[Block]:
    yield heading("Scope and limits")
    yield bullets(
        [
            "The first page says what each verdict is about. None shows anything of other training data or of "
            "examples unlike these, and networks that share a base or checkpoint support a claim about that one only.",
            *context.wording.limits(context),
            "The frequentist and the Bayesian analysis share the data. Their agreement is no independent confirmation.",
            error_rate(context.verdicts.analysis),
            "A verdict is about the prediction. Whether that captures the alternative as worded is for the reader to "
            "judge.",
            "Inconclusive is not evidence of no effect. Only a supported equivalence, or a refuted margin, is.",
        ]
    )


def provenance_section(context: Context) -> Iterator[Block]:
    manifest = context.measurements.manifest

    def versions(named: dict[str, str]) -> str:
        return ", ".join(f"{name} {version}" for name, version in named.items())

    rows: list[tuple[Inline, Inline]] = [
        ("Plan", code(context.version.hash)),
        ("Trials", lines(code(context.measurements.digest), counted(len(context.measurements.trials), "trial"))),
    ]
    if commit := context.first_run.commit:
        rows.append(("Git commit", code(commit)))
    rows += [
        ("Code", lines([code(file.path), ", with the files beside it that it imports"], code(file.digest)))
        for file in context.version.code
    ]
    later = (entry for entry in context.lock.entries if isinstance(entry, LaterReads))
    files = *context.version.code, *(f for entry in later if entry.version == context.version.hash for f in entry.code)
    if reads := sorted({read for file in files for read in file.reads if read.digest}):
        shown: list[Inline] = [[code(read.path), "\u00a0", code(read.digest[:12])] for read in reads[:MOST_READS]]
        more = [f"and {len(reads) - MOST_READS:,} more, which the lock lists"] if reads[MOST_READS:] else []
        rows.append(("Read by the code", lines(*shown, *more)))
    for name, record in manifest.models.items():
        weights: list[Inline] = [
            [f"seed\u00a0{seed}\u00a0", code(digest[:12]), "  "] for seed, digest in record.weights.items()
        ]
        rows.append((code(name), ["data\u00a0", code(record.data[:12]), "; weights of ", *weights]))
    if manifest.device:
        rows.append(("Measured on", f"{manifest.device}, with {versions(manifest.versions)}"))
    yield heading("Provenance")
    yield facts([*rows, ("Analysed with", versions(context.verdicts.versions))])
