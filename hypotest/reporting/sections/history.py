"""The closing sections of a report: the plan's history, the limitations of the verdicts, and provenance."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from hypotest.plan.pilots import get_pilot_seeds, to_pilot_plan
from hypotest.registration.changes import PlanChange, diff_versions
from hypotest.registration.entries import (
    AttemptsEntry,
    FailureEntry,
    LockEntry,
    MisnamingEntry,
    ObservedInputsEntry,
    PlanVersion,
    RunEntry,
    TimestampEntry,
    VerdictsEntry,
)
from hypotest.registration.lock import Lock
from hypotest.registration.timestamps import TimestampReply
from hypotest.reporting.blocks import ReportBlock, bullets, definition_list, faint, heading, multiline, paragraph, table
from hypotest.reporting.context import ReportContext, SourceWording, format_commit
from hypotest.reporting.decision_rule import describe_error_rate_limits
from hypotest.reporting.grouping import group_by
from hypotest.reporting.numbers import format_seeds
from hypotest.reporting.sections.date_evidence import list_timestamp_limitations
from hypotest.reporting.sections.inputs import describe_observed_inputs, find_changed_inputs
from hypotest.spec.formatting import (
    InlineText,
    code_span,
    format_count,
    format_list,
    format_timestamp,
    strip_sweep_label,
)


def build_history_section(lock: Lock, current: PlanVersion | None, wording: SourceWording) -> Iterator[ReportBlock]:
    """Yield a table of all lock entries, followed by the changes that each amendment made.

    If `current` is given, the section also shows how that version differs from the plan of each pilot.
    """
    version_numbers = {version.hash: number for number, version in enumerate(lock.versions, 1)}

    def describe_event(entry: LockEntry) -> str:
        if isinstance(entry, ObservedInputsEntry):
            return describe_observed_inputs(entry.inputs)
        if isinstance(entry, FailureEntry):
            return "The author’s code failed, and gave no result."
        if isinstance(entry, MisnamingEntry):
            # The runs wrote a single file or column of results, and the plan asks for it under another name. For
            # example, the plan says "acc" where the column is called "accuracy".
            expected, written = entry.name_in_plan, entry.name_in_results
            file_or_column = entry.subject
            return f"The plan names the {file_or_column} {expected}, but the runs wrote only {written}."
        if isinstance(entry, VerdictsEntry):
            counts = Counter(verdict.verdict for verdict in entry.verdicts)
            summary = format_list(f"{count:,} {verdict}" for verdict, count in counts.items())
            return f"Judged under version {version_numbers[entry.version]}: {summary}."
        if isinstance(entry, TimestampEntry):
            reply = TimestampReply.from_entry(entry)
            # A plan may derive its seeds from the timestamp, so that the author cannot choose them.
            seeds = f" The seeds follow from it, starting at {entry.first_seed}." if entry.first_seed else ""
            return (
                f"Version {version_numbers[entry.version]} timestamped {format_timestamp(reply.time)} by "
                f"{reply.authority}.{seeds}"
            )
        if isinstance(entry, AttemptsEntry):
            outcomes = Counter(attempt.failure or "finished" for attempt in entry.attempts)
            return (
                "Outcomes of the commands: "
                f"{format_list(f'{count:,} {outcome}' for outcome, count in outcomes.items())}."
            )
        if isinstance(entry, RunEntry) and entry.kind == "pilot":
            return f"Pilot started on {format_seeds(get_pilot_seeds(lock.version_of(entry).plan))}."
        if isinstance(entry, RunEntry):
            commit_clause = f", which was already in git commit {format_commit(entry.commit)}" if entry.commit else ""
            rerun_remark = " The earlier runs were not in the cache, so this is a rerun." if entry.is_rerun else ""
            # `run_event` is the source's phrase for a run of the study, such as "Table read".
            return f"{wording.run_event} under version {version_numbers[entry.version]}{commit_clause}.{rerun_remark}"
        if entry.kind == "draft":
            return "Draft of the plan recorded for a pilot. It may still change."
        action = "Plan registered as" if entry.kind == "register" else "Amended to"
        what_existed_remark = wording.describe_state_at_lock(entry)  # Such as " The table did not exist yet.", or "".
        return f"{action} version {version_numbers[entry.hash]}.{what_existed_remark}"

    yield heading("Registration and amendments")
    rows: list[list[InlineText]] = [
        [format_timestamp(entry.time), describe_event(entry), code_span(entry.hash[:16])] for entry in lock.entries
    ]
    headings_and_widths = [("Time, by the author’s clock", 26), ("Event", 54), ("Hash", 20)]
    yield table(headings_and_widths, rows)
    for before, after in itertools.pairwise(lock.versions):
        yield heading(
            f"Version {version_numbers[after.hash]}",
            level=2,
            aside=faint(wording.describe_amendment_timing(lock, after)),
        )
        yield paragraph("Reason given: ", after.reason)
        changes = diff_versions(before, after)
        yield _build_diff(changes) if changes else paragraph("The only changes were to files that no run had read yet.")
        keep_runs_outcome = after.kept_runs  # It is set if the amendment was made with --keep-runs.
        if keep_runs_outcome and keep_runs_outcome.n_kept:
            yield paragraph(str(keep_runs_outcome))
    if not current:
        return
    for draft in lock.drafts:
        yield heading(f"Since the pilot of {format_timestamp(draft.time)}", level=2)
        changes = find_changes_since_pilot(lock, draft, current)
        yield _build_diff(changes) if changes else paragraph("Apart from its seeds, the plan has not changed.")


def find_changes_since_pilot(lock: Lock, draft: PlanVersion, current: PlanVersion) -> list[PlanChange]:
    """Return how the current plan and its inputs differ from a pilot's draft, apart from the seeds."""
    plan = to_pilot_plan(current.plan, get_pilot_seeds(draft.plan))
    input_changes = find_changed_inputs(lock, draft, current)
    return list(merge_identical_changes(diff_versions(draft, replace(current, plan=plan, input_changes=input_changes))))


def merge_identical_changes(changes: Sequence[PlanChange]) -> Iterator[PlanChange]:
    """Merge identical changes to several entries of a plan section into one, as in `models.{a, b}.seeds`."""

    def key_ignoring_entry(change: PlanChange) -> object:
        # `where` is the path (section, entry, option, ...). A change to a whole entry or section is never merged.
        if len(change.where) <= 2:
            return id(change)
        section, _entry, *option_path = change.where
        return section, tuple(option_path), change.before, change.after

    for group in group_by(changes, key_ignoring_entry):
        first = group[0]
        if len(group) > 1:
            names = ", ".join(str(entry) for _section, entry, *_ in (change.where for change in group))
            section, _entry, *option_path = first.where
            first = replace(first, where=(section, "{" + names + "}", *option_path))
        yield first


def _build_diff(changes: Sequence[PlanChange]) -> ReportBlock:
    """Return a diff with a line for each old value and each new value."""
    rows = []
    for change in merge_identical_changes(changes):
        for sign, value in (("−", change.before), ("+", change.after)):
            if value is not None:
                rows.append((sign, f"{sign} {change.dotted_path}: {value}"))
    return {"kind": "diff", "body": rows}


def build_limits_section(context: ReportContext) -> Iterator[ReportBlock]:
    """Yield the "Scope and limits" section, which lists what the verdicts do not show."""
    yield heading("Scope and limits")
    scope_sentence = "The verdicts say nothing about other training data, or about examples unlike these."
    if context.verdicts.analysis.tasks == "sampled":
        scope_sentence = (
            "A verdict about new tasks assumes that these tasks are an independent, random sample of them. It does not "
            "hold if the tasks were chosen by their results, and it says nothing about any one task. Any other verdict "
            "says nothing about other training data."
        )
    yield bullets(
        [
            f"{scope_sentence} Networks that share a base model or a checkpoint support a claim about that one only.",
            *context.wording.list_limitations(context),
            *list_timestamp_limitations(context.lock),
            "The p-value and the posterior probability come from the same data, so one does not confirm the other.",
            describe_error_rate_limits(context.verdicts.analysis),
            "A verdict is about the prediction’s formula. The reader must judge whether that matches the author’s "
            "wording. The authors’ names, the “About” line and the choice of the first figure are not locked.",
            "An inconclusive verdict does not show that there is no effect. That takes a supported equivalence, or a "
            "refuted prediction with a margin.",
        ]
    )


def build_provenance_section(context: ReportContext) -> Iterator[ReportBlock]:
    """Yield the hashes of the plan, trials, data and weights, and the software versions that were used."""
    manifest = context.measurements.manifest

    def format_versions(versions: dict[str, str]) -> str:
        return ", ".join(f"{name} {version}" for name, version in versions.items())

    rows: list[tuple[InlineText, InlineText]] = [
        ("Plan", code_span(context.version.hash)),
        (
            "Trials",
            multiline(code_span(context.measurements.digest), format_count(len(context.measurements.trials), "trial")),
        ),
    ]
    if commit := context.first_run.commit:
        rows.append(("Git commit", code_span(commit)))
    groups_with_same_data = group_by(manifest.models, lambda name: manifest.models[name].data_digest)
    for names in groups_with_same_data:
        model_names = format_list(dict.fromkeys(map(strip_sweep_label, names)), max_items=4)
        rows.append(("Data", [code_span(manifest.models[names[0]].data_digest[:12]), f" for {model_names}"]))
    for name, record in manifest.models.items():
        model = context.design.plan.models[name]
        architecture: InlineText = [
            code_span(model.architecture),
            [" at revision ", code_span(record.hub_commit)] if record.hub_commit else "",
        ]
        is_derived = bool(model.from_)
        if not (model.is_trained_by_plan or is_derived):
            digests = dict.fromkeys(digest[:12] for digest in record.weight_digests.values())
            rows.append((code_span(name), [architecture, "; weights ", code_span(format_list(digests))]))
        elif record.hub_commit and not is_derived:
            rows.append((code_span(name), architecture))
    if any(context.design.plan.models[name].is_trained_by_plan for name in manifest.models):
        rows.append(
            ("Weights", ["The attached ", code_span("manifest.json"), " has a hash of each network’s weights."])
        )
    if manifest.device or manifest.versions.keys() - {"hypotest"}:
        device = f"{manifest.device}, with " if manifest.device else ""
        rows.append(("Measured on" if device else "Run with", device + format_versions(manifest.versions)))
    yield heading("Provenance")
    yield definition_list([*rows, ("Analysed with", format_versions(context.verdicts.versions))])
