"""The inputs of the author's commands and functions, as the lock holds them."""

from collections.abc import Iterator

from hypotest.registration.entries import Version
from hypotest.registration.inputs import MISSING, UNSET, Input, InputChange
from hypotest.registration.lock import Lock
from hypotest.reporting.blocks import Block, caption, heading, table
from hypotest.reporting.context import Context
from hypotest.spec.wording import Inline, code, counted, family_of, listing

MOST_ROWS = 60
_KINDS = {"variable": "variable", "location": "variable with a path", "program": "program", "files": "many files"}


def inputs_section(lock: Lock, version: Version) -> Iterator[Block]:
    inputs = _listed(lock, version)
    if not inputs:
        return
    owners = {revision: family_of(model) for model, revision in version.revisions.items()}
    owners |= {file.full_revision: file.path for file in version.code}
    keys = {revision: lock.inputs_of([revision]).keys() for revision in owners}
    rows: list[list[Inline]] = []
    for item in inputs[:MOST_ROWS]:
        users = dict.fromkeys(owner for revision, owner in owners.items() if item.key in keys[revision])
        used_by = "all" if users.keys() == set(owners.values()) else listing(users, 3)
        rows.append([code(item.name), _KINDS.get(item.kind, "file"), code(item.digest[:12]), used_by])
    yield heading("Inputs", 2)
    yield table([("Input", 42), ("Kind", 16), ("Digest", 16), ("Used by", 26)], rows) | {"tight": True}
    if len(inputs) > MOST_ROWS:
        yield caption(f"The lock lists {len(inputs) - MOST_ROWS:,} more.")


def inputs_line(context: Context) -> str:
    inputs = _listed(context.lock, context.version)
    return (
        f"The lock holds {counted(len(inputs), 'input')} of theirs (see Methods)." if inputs else "No file is locked."
    )


def input_limits(context: Context) -> Iterator[str]:
    lock, revisions = context.lock, context.version.all_revisions
    earlier = {revision for version in lock.all(Version) if version.format < 3 for revision in version.all_revisions}
    if earlier.intersection(revisions):
        yield (
            "An earlier release locked the author’s code, and did not observe its runs. The data, environment and "
            "packages of those runs may be missing from the inputs under Methods."
        )
    if revisions:
        yield (
            "The inputs under Methods are what the runs were seen to use. They do not cover what was fetched over a "
            "network, and cannot tell whether the code measures what the plan says."
        )


def changes_between(lock: Lock, before: Version, after: Version) -> tuple[InputChange, ...]:
    """Return the inputs that two versions both have, with different digests."""
    then = lock.inputs_of(revision for revision in before.all_revisions if revision not in after.all_revisions)
    now = lock.inputs_of(after.all_revisions)
    return tuple(
        InputChange(kind=key.kind, name=key.name, before=then[key].digest, after=now[key].digest)
        for key in sorted(then.keys() & now.keys())
        if then[key].digest != now[key].digest and key.kind != "files"
    )


def _listed(lock: Lock, version: Version) -> list[Input]:
    """Return the inputs that a reader should see. The packages' versions are under Provenance."""
    inputs = lock.inputs_of(version.all_revisions).values()
    shown = (item for item in inputs if item.kind != "package" and item.digest not in (UNSET, MISSING))
    return sorted(shown, key=lambda item: (item.kind not in _KINDS, item.key.is_source, item.name))
