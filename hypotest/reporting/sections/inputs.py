"""The parts of the Methods section that describe the author's own code: its commands, inputs and source files.

Inputs are the files, programs and environment variables that the code was observed to use, as recorded in the lock.
"""

from collections.abc import Iterable, Iterator

from hypotest.registration.entries import ObservedInputsEntry, PlanVersion
from hypotest.registration.inputs import DROPPED, MISSING, UNSET, InputChange, LockedInput
from hypotest.registration.lock import Lock
from hypotest.reporting.blocks import ReportBlock, caption, definition_list, faint, heading, table
from hypotest.reporting.context import ReportContext
from hypotest.reporting.numbers import format_seeds
from hypotest.spec.formatting import (
    InlineText,
    code_span,
    describe_function,
    format_count,
    format_list,
    format_number,
    strip_sweep_label,
)

MAX_INPUT_ROWS = 60
# What the table calls each kind of input other than a single file. A "variable" is an environment variable, and a
# "location" is one whose value is a path. An input of the kind "files" stands for many files at once.
_KIND_LABELS = {"variable": "variable", "location": "variable with a path", "program": "program", "files": "many files"}


def build_inputs_section(lock: Lock, version: PlanVersion) -> Iterator[ReportBlock]:
    """Yield a table of the inputs, with the hash of each and the models or files that use it."""
    inputs = _get_displayed_inputs(lock, version)
    if not inputs:
        return
    # The lock records inputs by revision. Each revision belongs to one model's command or to one Python file, and the
    # name of that model or file is its "owner".
    owners = {revision: strip_sweep_label(model) for model, revision in version.command_revisions.items()}
    owners |= {file.revision_label: file.path for file in version.code_files}  # The label is the file's revision.
    input_keys_by_revision = {revision: lock.inputs_of([revision]).keys() for revision in owners}
    rows: list[list[InlineText]] = []
    for item in inputs[:MAX_INPUT_ROWS]:
        users = dict.fromkeys(
            owner for revision, owner in owners.items() if item.key in input_keys_by_revision[revision]
        )
        used_by = "all" if users.keys() == set(owners.values()) else format_list(users, max_items=3)
        rows.append([code_span(item.name), _KIND_LABELS.get(item.kind, "file"), code_span(item.digest[:12]), used_by])
    yield heading("Inputs", 2)
    headings_and_widths = [("Input", 42), ("Kind", 16), ("Hash", 16), ("Used by", 26)]
    yield table(headings_and_widths, rows) | {"tight": True}  # A tight table has smaller type and less padding.
    if len(inputs) > MAX_INPUT_ROWS:
        yield caption(f"The lock lists {len(inputs) - MAX_INPUT_ROWS:,} more.")


def summarize_inputs(context: ReportContext) -> str:
    """Return a sentence for the first page that says how many inputs the lock records.

    It follows a sentence about the runs, which is what its "they" refers to.
    """
    inputs = _get_displayed_inputs(context.lock, context.version)
    return (
        f"The lock has the hash of {format_count(len(inputs), 'input')} that they used (see Methods)."
        if inputs
        else "No file is locked."
    )


def list_input_limitations(context: ReportContext) -> Iterator[str]:
    """Yield caveats on what the recorded inputs do not cover, for the "Scope and limits" section."""
    lock = context.lock
    revisions = context.version.all_revisions
    # `format_features` says how hypotest behaved under the file format in which a version was locked.
    unobserved_revisions = {
        revision
        for version in lock.entries_of_type(PlanVersion)
        if not version.format_features.observes_inputs
        for revision in version.all_revisions
    }
    if unobserved_revisions.intersection(revisions):
        yield (
            "An earlier release locked the author’s code, and did not observe its runs. The data, environment and "
            "packages of those runs may be missing from the inputs under Methods."
        )
    if revisions:
        yield (
            "Methods lists the inputs that the runs were observed to use. That list omits anything fetched over a "
            "network, and does not show that the code measures what the plan says."
        )


def find_changed_inputs(lock: Lock, before: PlanVersion, after: PlanVersion) -> tuple[InputChange, ...]:
    """Return the inputs that both versions have, but with different hashes.

    Inputs of the kind "files", which stand for many files at once, can differ just because other seeds read other
    files. They count only if a later version records their change.
    """
    # An amendment that keeps runs also keeps their revision, and gives it new hashes. The old hashes must therefore be
    # read only from the entries that precede the first version after `before`.
    first_index_after = lock.entries.index(before) + 1
    next_version_index = next(
        (
            index
            for index in range(first_index_after, len(lock.entries))
            if isinstance(lock.entries[index], PlanVersion)
        ),
        None,
    )
    old_inputs = {
        item.key: item
        for entry in lock.entries[:next_version_index]
        if isinstance(entry, PlanVersion | ObservedInputsEntry)
        for item in entry.inputs
        if not set(item.revisions).isdisjoint(before.all_revisions)
    }
    new_inputs = lock.inputs_of(after.all_revisions)
    changes = tuple(
        InputChange(kind=key.kind, name=key.name, before=old_inputs[key].digest, after=new_inputs[key].digest)
        for key in sorted(old_inputs.keys() & new_inputs.keys())
        if old_inputs[key].digest not in (new_inputs[key].digest, DROPPED) and key.kind != "files"
    )
    later_versions = [version for version in lock.entries[first_index_after:] if isinstance(version, PlanVersion)]
    return changes + tuple(
        change for version in later_versions for change in version.input_changes if change.kind == "files"
    )


def describe_observed_inputs(inputs: Iterable[LockedInput]) -> str:
    """Return a sentence for the history that counts newly observed inputs in the same way as the table of inputs."""
    # DROPPED replaces the hash of a file that turned out to be an output.
    used = {item.key: item for item in inputs if item.digest != DROPPED}.values()
    if not used:
        return "Some files turned out to be outputs."
    counts = {"input": sum(map(_is_displayed, used)), "package": sum(item.kind == "package" for item in used)}
    if not any(counts.values()):
        return "The runs looked for files or variables that did not exist."
    return f"The runs were seen to use {' and '.join(format_count(n, noun) for noun, n in counts.items() if n)}."


def _is_displayed(item: LockedInput) -> bool:
    return item.kind != "package" and item.digest not in (UNSET, MISSING)


def _get_displayed_inputs(lock: Lock, version: PlanVersion) -> list[LockedInput]:
    """Return the inputs to list in the report's table of inputs.

    Missing files and unset variables are left out. So are packages, which the report's Provenance section lists.
    """
    inputs = lock.inputs_of(version.all_revisions).values()
    displayed = filter(_is_displayed, inputs)

    def sort_key(item: LockedInput) -> tuple[bool, bool, str]:
        """Put single files last: first data, then source code."""
        is_single_file = item.kind not in _KIND_LABELS
        return is_single_file, item.key.is_source_code, item.name

    return sorted(displayed, key=sort_key)


def build_commands_section(version: PlanVersion) -> Iterator[ReportBlock]:
    """Yield a list of the plan's commands with their seeds and time limits, if the plan has any commands."""
    rows: list[tuple[InlineText, InlineText]] = []
    for name, (command, _output_path, seeds) in version.plan.all_commands.items():
        limit = f"; stopped after {format_number(command.timeout)} seconds" if command.timeout else ""
        rows.append(
            (code_span(name), [describe_function(command.command, command.options), f"; {format_seeds(seeds)}{limit}."])
        )
    if rows:
        yield heading("Commands", 2)
        yield definition_list(rows)


def build_code_section(context: ReportContext) -> Iterator[ReportBlock]:
    """Yield the table of inputs and the table of source files, if the study runs any of the author's code."""
    if not context.version.all_revisions:
        return
    yield from build_inputs_section(context.lock, context.version)
    yield heading("Code", 2)
    source_files = context.code  # This is empty unless the plan sets `attach_code`.
    if not source_files:
        yield caption("The author’s code is not attached. Ask the author for it to see what it did.")
        return
    not_attached = faint("not attached")
    files = dict.fromkeys((file.path, file.digest[:12], file.attachment) for file in source_files)
    yield table(
        [("Source file", 42), ("Hash", 16), ("Attached as", 42)],
        (
            [code_span(path), code_span(digest), code_span(name) if name else not_attached]
            for path, digest, name in files
        ),
    )
