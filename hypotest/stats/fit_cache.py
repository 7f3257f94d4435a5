"""Cache a study's MCMC draws on disk, so that rebuilding a report from unchanged data needs no sampling."""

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

from hypotest.files import write_atomically, write_gitignore
from hypotest.spec.errors import RunError
from hypotest.stats.differences import FloatArray

SampledFit = tuple[dict[str, FloatArray], dict[str, Any]]
"""The posterior draws by variable name, and JSON-serialisable metadata about them."""

_active_cache: ContextVar[tuple[Path, set[Path]] | None] = ContextVar("active_fit_cache", default=None)
"""The cache folder and the files used so far, or None outside `use_fit_cache`."""


@contextmanager
def use_fit_cache(folder: Path) -> Iterator[None]:
    """Use `folder` as the cache for the fits that are made inside the `with` statement.

    If the statement ends without an error, the cached fits that it did not ask for are deleted.
    """
    used_paths: set[Path] = set()
    token = _active_cache.set((folder, used_paths))
    try:
        yield
    finally:
        _active_cache.reset(token)
    for path in set(folder.glob("*.npz")) - used_paths:
        with suppress(OSError):
            path.unlink()


def load_or_sample_fit(model_key: str, data: list[FloatArray], sample: Callable[[], SampledFit]) -> SampledFit:
    """Return the cached fit for this model and data, or call `sample` and cache its result.

    `model_key` must change whenever the model or the sampler does. Outside `use_fit_cache`, nothing is cached.
    """
    cache = _active_cache.get()
    if cache is None:
        return sample()
    folder, used_paths = cache
    digest = hashlib.sha256(repr((model_key, [values.tobytes() for values in data])).encode()).hexdigest()
    path = folder / f"{digest[:32]}.npz"
    used_paths.add(path)
    # A missing or damaged file is a cache miss. The entry "about" holds the metadata as JSON.
    with (
        suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile),
        np.load(io.BytesIO(path.read_bytes())) as file,
    ):
        return {name: file[name] for name in file if name != "about"}, json.loads(str(file["about"]))
    draws, metadata = sample()
    buffer = io.BytesIO()
    np.savez(buffer, **{"about": json.dumps(metadata), **draws})  # type: ignore[arg-type]
    with suppress(RunError):  # The study's folder may be read-only.
        write_gitignore(path.parent)
        write_atomically(path, buffer.getvalue())
    return draws, metadata
