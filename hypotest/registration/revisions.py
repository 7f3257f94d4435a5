"""Holding the files that the user's code reads against those that the lock records. A changed one is an edit."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from hypotest.registration.code import CodeFile, Read, content_digest
from hypotest.registration.lock import Attempts, LaterReads, Lock, Run, Stamp

Digests = Mapping[str, str]
"""Digests by path from the plan's folder."""


def revised(file: CodeFile, seen: Digests | None, lock: Lock, folder: Path, *, is_settled: bool) -> CodeFile:
    """The file with what it reads, and the revision under which the lock knows those contents, or else a new one.

    `seen` is what it read when it was tried just now. Without that, a file that is not here is no sign of an edit.
    If the plan `is_settled`, it was tried in the same way when it was locked, so a file that it did not read then is.
    """
    known = _known(file, lock)
    if not known:
        return replace(file, reads=_listed(seen or {}))
    latest = known[next(reversed(known))]
    found = {path: digest and content_digest(folder / path) for path, digest in latest.items()}
    now = {path: digest for path, digest in found.items() if digest is not None}
    now = {**latest, **now} if seen is None else now
    now |= {path: digest for path, digest in (seen or {}).items() if now.get(path) != ""}

    def fits(then: Digests) -> bool:
        contents, earlier = set(now.values()), set(then.values())
        kept = all(now[path] in (d, "") if path in now else d in contents for path, d in then.items() if d)
        return kept and not (is_settled and any(now[path] not in ("", *earlier) for path in seen or ()))

    new = hashlib.sha256(repr(sorted(now.items())).encode()).hexdigest()
    revision = next((revision for revision, then in reversed(known.items()) if fits(then)), new)
    return replace(file, reads=_listed(now), revision=revision)


def unrecorded(code: Iterable[CodeFile], seen: Mapping[str, Digests], lock: Lock) -> Iterator[CodeFile]:
    """Each of the locked files with those of the files that it was `seen` to read which the lock does not have."""
    for file in code:
        known = _known(file, lock)[file.revision]
        new = {path: d for path, d in seen[file.path].items() if (path not in known if d else known.get(path))}
        if new:
            yield replace(file, reads=_listed(new))


def _known(file: CodeFile, lock: Lock) -> dict[str, dict[str, str]]:
    """What this code has read under each revision, with that of the latest version last."""
    known: dict[str, dict[str, str]] = defaultdict(dict)
    for entry in lock.entries:
        for other in () if isinstance(entry, Run | Attempts | Stamp) or entry.kind == "draft" else entry.code:
            if other.digest == file.digest:
                reads = known[other.revision] if isinstance(entry, LaterReads) else known.pop(other.revision, {})
                known[other.revision] = reads | {read.path: read.digest for read in other.reads}
    return dict(known)


def _listed(digests: Digests) -> tuple[Read, ...]:
    return tuple(Read(*item) for item in sorted(digests.items()))
