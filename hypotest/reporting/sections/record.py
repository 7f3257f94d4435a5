"""The closing sections: the plan's history, what the verdicts do not show, and where the numbers came from."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from hypotest.plan.pilots import seeds_of, with_seeds
from hypotest.registration.changes import Change, version_changes
from hypotest.registration.entries import (
    Attempts,
    Failure,
    LockEntry,
    Misnaming,
    Observation,
    Outcome,
    Run,
    Stamp,
    Version,
)
from hypotest.registration.inputs import DROPPED
from hypotest.registration.lock import Lock
from hypotest.registration.timestamps import Reply
from hypotest.reporting.blocks import Block, bullets, facts, faint, heading, lines, paragraph, table
from hypotest.reporting.context import Context, Wording, commit_name
from hypotest.reporting.grouping import grouped
from hypotest.reporting.numbers import seed_list
from hypotest.reporting.rule import error_rate
from hypotest.reporting.sections.dating import date_limits
from hypotest.reporting.sections.inputs import changes_between
from hypotest.spec.wording import Inline, code, counted, family_of, listing, moment


def history_section(lock: Lock, current: Version | None, wording: Wording) -> Iterator[Block]:
    """Each pilot's plan is held against `current`."""
    numbers = {version.hash: number for number, version in enumerate(lock.versions, 1)}

    def event(entry: LockEntry) -> str:
        if isinstance(entry, Observation):
            inputs = {item.key for item in entry.inputs if item.digest != DROPPED}
            return (
                f"The runs were seen to use {counted(len(inputs), 'input')}."
                if inputs
                else "Some files turned out to be outputs."
            )
        if isinstance(entry, Failure):
            return "The author’s code failed by itself, and gave no result."
        if isinstance(entry, Misnaming):
            return f"The plan names the {entry.subject} {entry.named}, but the runs wrote only {entry.written}."
        if isinstance(entry, Outcome):
            counts = Counter(verdict.verdict for verdict in entry.verdicts)
            return f"Judged under version {numbers[entry.version]}: {listing(f'{n:,} {v}' for v, n in counts.items())}."
        if isinstance(entry, Stamp):
            reply, seeds = Reply.of(entry), f" It gives the seeds from {entry.first_seed}." if entry.first_seed else ""
            return f"Version {numbers[entry.version]} stamped {moment(reply.time)} by {reply.authority}.{seeds}"
        if isinstance(entry, Attempts):
            ends = Counter(attempt.failure or "finished" for attempt in entry.attempts)
            return f"Of the commands started, {listing(f'{count:,} {end}' for end, count in ends.items())}."
        if isinstance(entry, Run) and entry.kind == "pilot":
            return f"Pilot started on {seed_list(seeds_of(lock.version_of(entry).plan))}."
        if isinstance(entry, Run):
            held = f", which git commit {commit_name(entry.commit)} held" if entry.commit else ""
            again = " The earlier runs were not in the store, so this is a rerun." if entry.is_rerun else ""
            return f"{wording.run_event} under version {numbers[entry.version]}{held}.{again}"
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
        changed = version_changes(before, after)
        yield _diff(changed) if changed else paragraph("Only files had changed that no run had read by then.")
        if after.kept_runs and after.kept_runs.kept:
            yield paragraph(str(after.kept_runs))
    for draft in lock.drafts if current else ():
        assert current
        yield heading(f"Since the pilot of {moment(draft.time)}", 2)
        plan, input_changes = with_seeds(current.plan, seeds_of(draft.plan)), changes_between(lock, draft, current)
        found = version_changes(draft, replace(current, plan=plan, input_changes=input_changes))
        yield _diff(found) if found else paragraph("The plan is as it was piloted, but for the seeds.")


def merged(found: Sequence[Change]) -> Iterator[Change]:
    """The same change to several entries of a section as one, which names them all: `models.{a, b}.seeds`."""

    def but_for_the_entry(change: Change) -> object:
        return (change.where[0], change.where[2:], change.before, change.after) if change.where[2:] else id(change)

    for alike in grouped(found, but_for_the_entry):
        first = alike[0]
        if alike[1:]:
            names = ", ".join(str(change.where[1]) for change in alike)
            first = replace(first, where=(first.where[0], f"{{{names}}}", *first.where[2:]))
        yield first


def _diff(found: Sequence[Change]) -> Block:
    rows = [
        (sign, f"{sign} {change.place}: {value}")
        for change in merged(found)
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
            *date_limits(context.lock),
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
    alike = grouped(manifest.models, lambda name: manifest.models[name].data)
    for names in alike:
        whose = listing(dict.fromkeys(map(family_of, names)), 4)
        rows.append(("Data", [code(manifest.models[names[0]].data[:12]), f" for {whose}"]))
    for name, record in manifest.models.items():
        model = context.design.plan.models[name]
        origin: Inline = [code(model.architecture), [" at revision ", code(record.revision)] if record.revision else ""]
        if not (model.is_made or model.from_):
            digests = dict.fromkeys(digest[:12] for digest in record.weights.values())
            rows.append((code(name), [origin, "; weights ", code(listing(digests))]))
        elif record.revision and not model.from_:
            rows.append((code(name), origin))
    if any(context.design.plan.models[name].is_made for name in manifest.models):
        rows.append(("Weights", ["The attached ", code("manifest.json"), " has a digest of each network’s."]))
    if manifest.device or manifest.versions.keys() - {"hypotest"}:
        device = f"{manifest.device}, with " if manifest.device else ""
        rows.append(("Measured on" if device else "Run with", device + versions(manifest.versions)))
    yield heading("Provenance")
    yield facts([*rows, ("Analysed with", versions(context.verdicts.versions))])
