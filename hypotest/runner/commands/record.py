"""What a lock's record of commands tells, without the store."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator

from hypotest.registration.code import content_digest
from hypotest.registration.lock import Attempt, Lock
from hypotest.registration.workspace import Workspace
from hypotest.spec.wording import counted, listing


def retry_notes(lock: Lock) -> Iterator[str]:
    """A run that is repeated until it suits is no fair one, so every repetition is told."""
    by_recipe: dict[str, list[Attempt]] = defaultdict(list)
    for attempt in lock.attempts:
        by_recipe[attempt.recipe].append(attempt)
    if retried := [attempt for attempts in by_recipe.values() for attempt in attempts[:-1]]:
        told = (f'"{own.model}" for seed {own.seed} {own.failure or "had finished already"}' for own in retried)
        yield f"Commands were started again, {counted(len(retried), 'retry', 'retries')} in all: {listing(told, 4)}."


def require_locked_scripts(space: Workspace) -> list[str]:
    """Raise if a file of the commands is no longer as it was locked. Returns a note on those that are not here."""
    locked, absent, scripts = space.lock.versions[-1], dict[str, None](), []
    for own in locked.scripts:
        now = {file: content_digest(space.path.parent / file.path) for file in own.files}
        absent |= dict.fromkeys(file.path for file in now if now[file] is None)
        files = tuple(dataclasses.replace(file, digest=digest or file.digest) for file, digest in now.items())
        scripts.append(dataclasses.replace(own, files=files))
    space.refuse_changes(dataclasses.replace(locked, scripts=tuple(scripts)))
    told = f"Whether the commands' files are as locked was not checked, since this is not here: {listing(absent, 3)}."
    return [told] if absent else []
