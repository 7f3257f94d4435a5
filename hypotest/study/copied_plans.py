"""Notice a plan that asks only about trials which another plan in its folder has already run."""

import dataclasses
from contextlib import suppress
from pathlib import Path

from hypotest.plan.catalog import Cell
from hypotest.registration.lock import Lock
from hypotest.registration.workspace import Workspace
from hypotest.sources import source_of
from hypotest.sources.running import PreparedRuns
from hypotest.spec.errors import InputError


def with_seen_hypotheses(space: Workspace, found: PreparedRuns) -> PreparedRuns:
    """Return the plan with the hypotheses marked whose results the locks beside it show to have been available."""
    seen: set[tuple[Cell, int]] = set()
    for path in sorted(space.lock_path.parent.glob("*.lock")):
        with suppress(InputError):  # Other tools write files such as poetry.lock.
            if path != space.lock_path and _starts_like_a_lock(path):
                other = Lock.read(path)
                if other.runs and source_of(other.version_of(other.runs[-1]).plan).key == source_of(space.plan).key:
                    seen |= found.seen_in(other)
    design = found.design
    names = tuple(claim.name for claim in design.claims if seen and seen.issuperset(design.trials(claim.cells)))
    return dataclasses.replace(found, version=dataclasses.replace(found.version, seen_beside=names))


def _starts_like_a_lock(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return b'"hash"' in file.read(40).replace(b"\0", b"")
    return False
