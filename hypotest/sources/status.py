"""Decide which hypotheses are confirmatory, for the sources that execute runs themselves.

A hypothesis is confirmatory only if it was locked, as it now stands, before its results could be seen. Hypotheses are
compared across plan versions by their *definitions*, which are canonical forms that do not depend on names or wording.
A definition's `prediction` is such a form too, so it serves here as the key that identifies a hypothesis.

`compute_run_statuses` applies the general rule from `hypotest.registration.status`, and also makes a hypothesis
exploratory if:

- another plan in the same folder had already run its trials,
- its runs come from both before and after an input change that no replay checked, or
- a rerun changed its verdict.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace

from hypotest.registration.entries import PlanVersion, RunEntry, VerdictsEntry
from hypotest.registration.known_results import with_known_results
from hypotest.registration.lock import Lock
from hypotest.registration.recorded_verdicts import PastVerdict, Rerun, find_rerun
from hypotest.registration.status import (
    HypothesisDefinition,
    SeenResults,
    Statuses,
    compute_statuses,
    find_late_controls,
)
from hypotest.runner.commands.retries import describe_retries
from hypotest.spec.formatting import format_count, format_list, format_timestamp
from hypotest.spec.notes import Note

DefinitionsGetter = Callable[[PlanVersion, RunEntry | None], Sequence[HypothesisDefinition]]
"""A function that returns the definitions of a plan version's hypotheses.

Paths in the plan refer to the files as the given run read them, or as the latest run did if the run is None.
"""


def compute_run_statuses(
    lock: Lock,
    seen_results: Sequence[SeenResults],
    get_definitions: DefinitionsGetter,
    judged_run: RunEntry | None,
    notes: Sequence[Note],
) -> Statuses:
    """Compute the status of each hypothesis in the latest version of the plan.

    Args:
        lock: The study's lock.
        seen_results: Each occasion on which results could be seen, with the hypotheses that were locked at that time.
        get_definitions: A function that returns the definitions of a plan version's hypotheses.
        judged_run: The run being judged, or None for the latest. The plan's paths refer to the files that it read.
        notes: Source-specific notes to add to the result.

    Returns:
        The statuses, along with the withdrawn hypotheses and notes for the report.
    """
    current_definitions = get_definitions(lock.versions[-1], judged_run)
    # Controls are late if they were added after the hypothesis's results could be seen.
    late_controls = find_late_controls(
        current_definitions, (definition for seen in seen_results for definition in seen.definitions)
    )
    seen_elsewhere = _predictions_seen_by_other_plans(lock, get_definitions, judged_run)
    mixed_inputs = _predictions_with_mixed_inputs(lock, get_definitions, judged_run)
    reruns = _find_reruns(lock, get_definitions, current_definitions)
    with_changed_verdict = {
        definition.prediction
        for definition in current_definitions
        if definition.name in reruns and reruns[definition.name].changes_verdict
    }
    notes = [
        *_rerun_notes(lock, reruns),
        *_history_notes(lock, current_definitions, seen_elsewhere, mixed_inputs),
        *notes,
    ]
    # If the runs no longer test a hypothesis as it was registered, pair its prediction with the tag "altered". The
    # pair equals no registered prediction, so the hypothesis becomes exploratory and its registered form is withdrawn.
    altered = mixed_inputs | with_changed_verdict
    current_definitions = [
        replace(definition, prediction=(definition.prediction, "altered"))
        if definition.prediction in altered
        else definition
        for definition in current_definitions
    ]
    # Include the tagged form too, so that a prediction whose results another plan saw never counts as confirmatory.
    known_before = seen_elsewhere | {(prediction, "altered") for prediction in seen_elsewhere}
    statuses = replace(
        compute_statuses(current_definitions, seen_results, notes, known_before), late_controls=late_controls
    )
    # A hypothesis is retrospective if its author has declared that its result was known beforehand.
    return with_known_results(statuses, lock)


def _predictions_seen_by_other_plans(
    lock: Lock, get_definitions: DefinitionsGetter, judged_run: RunEntry | None
) -> set[Hashable]:
    """Return the predictions whose trials another plan had already run when the prediction was first locked."""
    was_seen_by_prediction: dict[Hashable, bool] = {}
    if any(version.hypotheses_run_by_other_plans for version in lock.versions):
        for version in lock.versions:
            for definition in get_definitions(version, judged_run):
                was_seen_by_prediction.setdefault(
                    definition.prediction, definition.name in version.hypotheses_run_by_other_plans
                )
    return {prediction for prediction, was_seen in was_seen_by_prediction.items() if was_seen}


def _predictions_with_mixed_inputs(
    lock: Lock, get_definitions: DefinitionsGetter, judged_run: RunEntry | None
) -> set[Hashable]:
    """Return the predictions whose runs come from both before and after an input change that no replay checked."""
    mixed = set[Hashable]()
    for version in lock.versions:
        # `kept_runs` describes the runs that `amend --keep-runs` kept although their inputs had changed.
        if version.kept_runs and version.kept_runs.hypotheses_with_old_and_new_runs:
            mixed |= {
                definition.prediction
                for definition in get_definitions(version, judged_run)
                if definition.name in version.kept_runs.hypotheses_with_old_and_new_runs
            }
    return mixed


def _find_reruns(
    lock: Lock, get_definitions: DefinitionsGetter, current_definitions: Sequence[HypothesisDefinition]
) -> dict[str, Rerun]:
    """Return the rerun of each hypothesis whose trials were run again and gave different values, by its name."""
    verdict_entries = lock.entries_of_type(VerdictsEntry)
    # If all recorded verdicts rest on the same trial values, no rerun has changed anything.
    distinct_hashes = {frozenset(verdict.values_digest for verdict in entry.verdicts) for entry in verdict_entries}
    if len(distinct_hashes) < 2:
        return {}
    verdicts_by_prediction: dict[Hashable, list[PastVerdict]] = defaultdict(list)
    for entry in verdict_entries:
        definitions_by_name = {
            definition.name: definition
            for definition in get_definitions(lock.version_of(entry), lock.find_run(entry.run))
        }
        for verdict in entry.verdicts:
            if verdict.name in definitions_by_name:
                verdicts_by_prediction[definitions_by_name[verdict.name].prediction].append(PastVerdict(entry, verdict))
    reruns = {}
    for definition in current_definitions:
        rerun = find_rerun(verdicts_by_prediction[definition.prediction])
        if rerun:
            reruns[definition.name] = rerun
    return reruns


def _rerun_notes(lock: Lock, reruns: Mapping[str, Rerun]) -> Iterator[Note]:
    """Yield a note for the report if the study's trials were run more than once."""
    non_pilot_runs = [run for run in lock.runs_with_results if run.kind == "run"]
    if reruns:
        rerun = next(iter(reruns.values()))
        # `rerun.first` and `rerun.later` are two recorded verdicts, each with the lock entry that holds it.
        first_run_hash = rerun.first.entry.run
        first_run = lock.find_run(first_run_hash)
        first_time = format_timestamp((first_run or rerun.first.entry).time)
        later_time = format_timestamp(rerun.later.entry.time)
        if not rerun.is_current:  # The trials being judged are not those of the rerun.
            names = format_list(reruns, max_items=4)
            yield Note(
                "later_rerun_differs",
                f"These are the trials of {first_time}. A rerun on {later_time} gave different values for {names}.",
            )
            return
        changed_names = [name for name, rerun in reruns.items() if rerun.changes_verdict]
        rerun_text = f"This is a rerun, made on {later_time}. "
        rerun_text += f"The same trials were first made on {first_time}, with different values. "
        if changed_names:
            names = format_list(changed_names, max_items=4)
            consequence = f"The verdict on {names} differs from the first one, so it is exploratory."
            yield Note("rerun_changed_verdict", rerun_text + consequence)
        else:
            yield Note("rerun_same_verdicts", rerun_text + "The verdicts did not change.")
        return
    rerun_entry = next((run for run in non_pilot_runs if run.is_rerun), None)
    if rerun_entry:
        earlier_entries = (
            entry for entry in lock.entries[: lock.entries.index(rerun_entry)] if isinstance(entry, VerdictsEntry)
        )
        # A recorded verdict is complete if every trial that it needs was there.
        has_recorded_values = any(verdict.is_complete for entry in earlier_entries for verdict in entry.verdicts)
        if not has_recorded_values:
            yield Note(
                "rerun_not_comparable",
                f"This is a rerun, made on {format_timestamp(rerun_entry.time)} without the stored runs from "
                f"{format_timestamp(non_pilot_runs[0].time)}. The lock does not record their values, "
                "so the two cannot be compared.",
            )


def _history_notes(
    lock: Lock,
    current_definitions: Sequence[HypothesisDefinition],
    seen_elsewhere: Container[Hashable],
    mixed_inputs: Container[Hashable],
) -> Iterator[Note]:
    """Yield notes on unrecorded runs, results that other plans saw, runs kept after an input change, and retries."""
    # `unrecorded_trials` already existed when a run started, although no run in the lock had made them.
    if any(run.unrecorded_trials for run in lock.runs if run.kind == "run"):
        yield Note(
            "unrecorded_run",
            "Some trials were already in the cache, from an earlier run that this lock does not record. "
            "Hypotheses that use them are exploratory.",
        )
    names = [definition.name for definition in current_definitions if definition.prediction in seen_elsewhere]
    if names:
        yield Note(
            "seen_by_other_plan",
            f"Another plan in the same folder had already run the trials of {format_list(names, max_items=4)} when "
            "this one was locked, so the author could have known the result. A confirmatory test needs new seeds.",
        )
    for number, version in enumerate(lock.versions, 1):
        if version.kept_runs and version.kept_runs.n_kept and not version.kept_runs.n_replayed:
            changed = format_list((change.label for change in version.input_changes), max_items=4)
            yield Note(
                "kept_without_replay",
                f"Version {number} kept {format_count(version.kept_runs.n_kept, 'run')} from before a "
                f"change to {changed}, without a replay. That the change does not affect them is the author’s "
                "statement, and has not been checked.",
            )
    names = [definition.name for definition in current_definitions if definition.prediction in mixed_inputs]
    if names:
        yield Note(
            "mixed_inputs",
            f"Some runs of {format_list(names, max_items=4)} come from before a change to their inputs, and some "
            "from after it, so the verdict is exploratory.",
        )
    yield from describe_retries(lock)
