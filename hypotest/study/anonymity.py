"""Remove identifying information from a study's lock and trials, for double-blind review.

A plan's private texts are its paths, commands, function options and row filters. The lock stores them in a form that
lets them be withheld without breaking its hash chain. This module withholds them, removes them from the trials'
manifest too, and searches the files that are attached to the PDF for anything that is left.
"""

import dataclasses
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING

from hypotest.plan.design import Design
from hypotest.plan.paths import resolve_path
from hypotest.plan.schema import WITHHELD
from hypotest.registration.anonymization import (
    ADDRESS_PATTERN,
    build_identity_pattern,
    is_file_name,
    whole_word_patterns,
)
from hypotest.registration.entries import MisnamingEntry, ObservedInputsEntry, PlanVersion
from hypotest.registration.lock import Lock
from hypotest.registration.status import Statuses
from hypotest.registration.workspace import Workspace
from hypotest.sources.base import Source
from hypotest.sources.execution import ExecutableSource
from hypotest.spec.errors import InputError
from hypotest.spec.formatting import format_list
from hypotest.spec.notes import Note
from hypotest.study.judged_run import JudgedRun
from hypotest.trials.stored_notes import reword_note

if TYPE_CHECKING:
    from hypotest.trials.measurements import Measurements

_COMMON_LIBRARIES = ("hypotest", "python", "torch", "numpy", "transformers", "timm", "torchvision")
"""The libraries whose versions an anonymous report lists. Any other package might be the author's own."""


def anonymize_lock(workspace: Workspace, source: Source) -> Lock:
    """Return the study's lock with its private texts withheld, for the PDF of the plan.

    Raises:
        InputError: If withholding the texts would change the number of cells or any status, or if the lock has an
            unsalted hash of an environment variable, whose value could be guessed.
    """

    def cell_count_and_statuses_under(lock: Lock) -> object:
        design = source.planned_design(lock.versions[-1]) if isinstance(source, ExecutableSource) else None
        return _cell_count_and_statuses(design, source.compute_statuses(lock))

    anonymous = _withhold_private_texts(workspace)
    if cell_count_and_statuses_under(anonymous) != cell_count_and_statuses_under(workspace.lock):
        raise _changed_results_error(workspace)
    return anonymous


def anonymize_run(workspace: Workspace, original: JudgedRun) -> JudgedRun:
    """Return a run with the private texts withheld from its lock, its design and its trials.

    Raises:
        InputError: For the same reasons as `anonymize_lock`.
    """
    from hypotest.trials.renaming import rename_measurements

    measurements = original.measurements
    anonymous = JudgedRun.from_lock(original.source, _withhold_private_texts(workspace), measurements)
    if _cell_count_and_statuses(anonymous.design, anonymous.statuses) != _cell_count_and_statuses(
        original.design, original.statuses
    ):
        raise _changed_results_error(workspace)
    # Withholding a text may have changed the names of cells or models, and the trials must then be renamed to match.
    if original.design.cells != anonymous.design.cells or original.design.models != anonymous.design.models:
        cells = zip(anonymous.design.cells, original.design.cells, strict=True)
        models = zip(anonymous.design.models, original.design.models, strict=True)
        measurements = rename_measurements(measurements, anonymous.design, dict(cells), dict(models))
    return dataclasses.replace(anonymous, measurements=_scrub_manifest(measurements, workspace))


def _withhold_private_texts(workspace: Workspace) -> Lock:
    """Return the anonymous copy of the lock, or raise `InputError` if a private value could be guessed from it."""
    # `migration` converts the entries that earlier releases wrote. While doing so, it lists the environment variables
    # whose values they hashed without a salt.
    unsalted_variables = dict.fromkeys(workspace.lock.migration.unsalted_variables)
    if unsalted_variables:
        problem = (
            f"an earlier release locked {format_list(unsalted_variables)} as an unsalted hash, "
            "from which a reader could guess the value."
        )
        remedy = "Leave out --anonymous, or save the plan under a new name and run that."
        raise InputError(problem, remedy, code="unsalted_variable_hash", file=workspace.lock_path)
    return workspace.lock.anonymize()


def _cell_count_and_statuses(design: Design | None, statuses: Statuses) -> object:
    """Return the properties of a study that must be the same in its anonymous copy."""
    cell_count = len(design.cells) if design else None
    status_by_hypothesis = statuses.status
    return cell_count, list(status_by_hypothesis.values()), len(statuses.withdrawn)


def _changed_results_error(workspace: Workspace) -> InputError:
    return InputError(
        "this study cannot be made anonymous: hiding its paths and options would change its trials or statuses.",
        "Leave out --anonymous.",
        code="anonymity_changes_results",
        file=workspace.lock_path,
    )


def _scrub_manifest(measurements: "Measurements", workspace: Workspace) -> "Measurements":
    """Return the trials with paths and names removed from the messages in their manifest."""
    # Longer patterns take precedence. The fallback "(?!)" matches nothing.
    private_pattern = re.compile("|".join(sorted(_private_text_patterns(workspace), key=len, reverse=True)) or "(?!)")
    identity_pattern = re.compile(build_identity_pattern(workspace.byline.authors))

    def scrub(text: str) -> str:
        return identity_pattern.sub(f"({WITHHELD})", private_pattern.sub(f"({WITHHELD})", text))

    def scrub_notes(notes: Iterable[Note]) -> tuple[Note, ...]:
        return tuple(reword_note(note, scrub(note)) for note in notes)

    manifest = measurements.manifest
    table = (
        dataclasses.replace(manifest.table, warnings=scrub_notes(manifest.table.warnings)) if manifest.table else None
    )
    manifest = dataclasses.replace(
        manifest,
        models={
            name: dataclasses.replace(
                record,
                data_notes=tuple(map(scrub, record.data_notes)),
                network_warnings=scrub_notes(record.network_warnings),
                hub_commit="",  # The commit hash would identify the model's repository on the Hugging Face Hub.
            )
            for name, record in manifest.models.items()
        },
        versions={name: number for name, number in manifest.versions.items() if name in _COMMON_LIBRARIES},
        table=table,
        missing_trials=tuple(
            (model, condition, measure, seed, scrub(reason))
            for model, condition, measure, seed, reason in manifest.missing_trials
        ),
        flaws=tuple(dataclasses.replace(flaw, problem=scrub(flaw.problem), where=()) for flaw in manifest.flaws),
    )
    return dataclasses.replace(measurements, manifest=manifest)


def check_anonymity(files: Mapping[str, bytes], workspace: Workspace) -> list[Note]:
    """Search a PDF's attachments for identifying text, and return a warning if they contain an author's name.

    The pages are generated from the attachments, so the pages need no separate search.

    Raises:
        InputError: If an attachment still contains a private or absolute path, a URL, or an e-mail address.
    """
    texts = (content.decode() for name, content in files.items() if not name.endswith(".parquet"))
    # Decode JSON's Unicode escapes, and turn other escape sequences into spaces, so that they cannot hide a match.
    combined_text = re.sub(
        r"\\u([0-9a-f]{4})|\\.", lambda match: chr(int(match[1], 16)) if match[1] else " ", "\n".join(texts)
    )
    private_paths = [text for text in _private_texts_except_observed(workspace) if is_file_name(text)]
    if leaks := dict.fromkeys(
        re.findall("|".join([ADDRESS_PATTERN, *whole_word_patterns(private_paths)]), combined_text)
    ):
        problem = (
            f"this study cannot be made anonymous: its lock has {format_list(map(repr, leaks), max_items=5)} "
            "in a place that cannot be hidden, such as the name of an entry."
        )
        remedy = "Nothing was written. Replace that text, save the plan under a new name, and run that."
        raise InputError(problem, remedy, code="private_text_exposed", file=workspace.lock_path)
    quoted_names = format_list(
        dict.fromkeys(
            f'"{name}"' for name in re.findall(build_identity_pattern(workspace.byline.authors), combined_text)
        ),
        max_items=5,
    )
    warning = Note(
        "identifying_names",
        f"An anonymous report still prints the names of the plan's entries and classes. These contain {quoted_names}, "
        "which may identify you.",
    )
    return [warning] if quoted_names else []


def _private_texts_except_observed(workspace: Workspace) -> list[str]:
    """Return the lock's private texts, except for the names of inputs that runs were observed to use.

    Such a name, say that of a script, becomes private only when a run is seen to use it. The plan's title or hypotheses
    may have mentioned it before then, and that must not count as a leak.
    """
    entries: list[PlanVersion | ObservedInputsEntry] = [
        *workspace.lock.entries_of_type(PlanVersion),
        *workspace.lock.entries_of_type(ObservedInputsEntry),
    ]
    # If the input is a Python package, `installed_in` says where it is installed.
    observed = {text for entry in entries for item in entry.inputs for text in (item.name, item.installed_in)}
    # A `MisnamingEntry` holds the name that the plan expected for a result, and the name that the runs wrote instead.
    observed |= {
        text
        for entry in workspace.lock.entries_of_type(MisnamingEntry)
        for text in (entry.name_in_plan, entry.name_in_results)
    }
    return [text for text in workspace.lock.private_texts if text not in observed]


def _private_text_patterns(workspace: Workspace) -> Iterator[str]:
    """Yield a regular expression for each way in which a private text may appear in a message.

    A path may appear as written, as its file name alone, or expanded, and it may be part of a longer path.
    """
    for text in (*_private_texts_except_observed(workspace), *filter(is_file_name, workspace.lock.private_texts)):
        forms = {text, PureWindowsPath(text).name}
        for folder in (workspace.path.parent, workspace.path.parent.resolve()):
            with suppress(InputError, OSError):
                forms.add(str(Path(resolve_path(text, folder))))
        for form in forms:
            if len(form.strip("./\\")) <= 2:  # So short a text would match all over a message.
                continue
            escaped = re.escape(form).replace(re.escape("{seed}"), r"\d+")
            # Match the text as a whole word, together with any folders before it and the rest of the path after it.
            yield rf"""(?:[^\s"'(]*[/\\])?(?<!\w){escaped}(?!\w)(?:[/\\][^\s"',:)]*)?"""
