"""Keeping a study's sampled fits, so that a report whose numbers have not changed samples nothing."""

import hashlib
import io
import json
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import numpy as np

from hypotest.files import keep_out_of_git, write_atomically
from hypotest.spec.errors import RunError
from hypotest.stats.differences import Floats

Fit = tuple[dict[str, Floats], dict[str, Any]]
"""Draws by name, and plain values about them."""

_keeping: ContextVar[tuple[Path, set[Path]] | None] = ContextVar("keeping", default=None)


@contextmanager
def keeping_fits(folder: Path) -> Iterator[None]:
    """Fits inside the block are looked up in `folder`, which afterwards holds just those."""
    used: set[Path] = set()
    token = _keeping.set((folder, used))
    try:
        yield
    finally:
        _keeping.reset(token)
    for path in set(folder.glob("*.npz")) - used:
        with suppress(OSError):
            path.unlink()


def kept_fit(source: str, data: list[Floats], sample: Callable[[], Fit]) -> Fit:
    """What `sample` gives. `source` is a text that changes whenever the model or the sampler does."""
    if (keeping := _keeping.get()) is None:
        return sample()
    digest = hashlib.sha256(repr((source, [values.tobytes() for values in data])).encode()).hexdigest()
    keeping[1].add(path := keeping[0] / f"{digest[:32]}.npz")
    with (
        suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile),
        np.load(io.BytesIO(path.read_bytes())) as file,
    ):
        return {name: file[name] for name in file if name != "about"}, json.loads(str(file["about"]))
    draws, about = sample()
    np.savez(content := io.BytesIO(), **{"about": json.dumps(about), **draws})  # type: ignore[arg-type]
    with suppress(RunError):  # the trials may lie in a folder that is read-only
        keep_out_of_git(path.parent)
        write_atomically(path, content.getvalue())
    return draws, about
