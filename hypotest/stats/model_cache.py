"""Cache the machine code of compiled PyMC models, so that each model is compiled only once per machine.

Numba's public cache, `cfunc(cache=True)`, does not work for nutpie's functions, which are closures, and Numba has no
public way to save object code. `_get_cache_path`, `_serialize_model` and `_deserialize_model` therefore use its private
interfaces. `load_or_compile_model` ignores any exception from them, so if a release of Numba changes those interfaces,
or a cache file is damaged, the model is simply compiled again.
"""

import dataclasses
import hashlib
import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from hypotest.files import get_cache_folder, write_atomically
from hypotest.stats.differences import FloatArray

COMPILER_LIBRARIES = ("pymc", "pytensor", "nutpie", "numba", "llvmlite", "numpy", "scipy")
"""The libraries whose versions are part of the cache key."""
_CHECKSUM_BYTES = 32
_COMPILED_FUNCTIONS = ("compiled_logp_func", "compiled_expand_func")


def load_or_compile_model(model_key: str, compile_model: Callable[[], Any]) -> Any:
    """Return nutpie's compiled model from the user's cache, or call `compile_model` and cache the result.

    `model_key` must change whenever the model does. A cache file is a 32-byte SHA-256 checksum followed by a pickle.
    """
    with suppress(Exception):
        path = _get_cache_path(model_key)
        # The file is executable code, so ignore it if another user put it into a shared cache.
        if os.name == "nt" or path.stat().st_uid == os.getuid():
            content = path.read_bytes()
            checksum, pickled = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
            if hashlib.sha256(pickled).digest() == checksum:
                return _deserialize_model(*pickle.loads(pickled))
    model = compile_model()
    # Replace PyMC's function for the chains' starting points by one that loads without PyMC. That function adds random
    # jitter to a fixed centre, which is estimated here by averaging several of its points.
    centre = np.mean([model.initial_point_func(seed) for seed in range(16)], axis=0)
    model = dataclasses.replace(model, initial_point_func=_InitialPoint(centre))
    with suppress(Exception):
        content = pickle.dumps(_serialize_model(model))
        write_atomically(_get_cache_path(model_key), hashlib.sha256(content).digest() + content)
    return model


def _get_cache_path(model_key: str) -> Path:
    """Return the cache file for a model on this processor, with these versions of Python and the libraries."""
    from numba.core.registry import cpu_target

    processor = cpu_target.target_context.codegen().magic_tuple()  # The platform, and the CPU's name and features.
    versions = [version(library) for library in COMPILER_LIBRARIES]
    key = hashlib.sha256(repr((model_key, sys.version, processor, versions)).encode()).hexdigest()
    return get_cache_folder() / "compiled" / f"{key[:32]}.bin"


@dataclasses.dataclass(frozen=True)
class _InitialPoint:
    """Generates a chain's starting point with the same jitter as PyMC, without importing PyMC."""

    centre: FloatArray

    def __call__(self, seed: int | None = None) -> FloatArray:
        return self.centre + np.random.default_rng(seed).uniform(-1, 1, len(self.centre))


@dataclasses.dataclass(frozen=True)
class _LoadedFunction:
    """A stand-in for a Numba C function, of which nutpie needs only the address.

    Holding a reference to `library` keeps the address valid.
    """

    library: Any
    address: int


def _serialize_model(model: Any) -> tuple[Any, dict[str, tuple[Any, str]]]:
    """Return the model without its functions, and each compiled function's object code and symbol name."""
    functions = {name: getattr(model, name) for name in _COMPILED_FUNCTIONS}
    if any(function._library.has_dynamic_globals for function in functions.values()):
        raise ValueError("The code holds addresses of this process.")
    code = {
        name: (function._library.serialize_using_object_code(), function.native_name)
        for name, function in functions.items()
    }
    cleared_fields = dict.fromkeys((*_COMPILED_FUNCTIONS, "logp_func", "expand_func"))
    # With `dims` as a plain dict, the pickle refers to no PyMC class and loads without importing PyMC.
    return dataclasses.replace(model, dims=dict(model.dims), **cleared_fields), code


def _deserialize_model(model: Any, code: dict[str, tuple[Any, str]]) -> Any:
    """Rebuild a compiled model from the output of `_serialize_model`."""
    from numba.core.registry import cpu_target
    from numba.core.runtime import rtsys

    context = cpu_target.target_context
    rtsys.initialize(context)  # Start Numba's runtime system, which the compiled code calls to manage memory.
    functions = {}
    for name, (content, symbol) in code.items():
        library = context.codegen().unserialize_library(content)
        address = library.get_pointer_to_function(symbol)
        if not address:
            raise LookupError(symbol)
        functions[name] = _LoadedFunction(library, address)
    # `with_data` points the model at the data arrays of the current process.
    return dataclasses.replace(model, **functions).with_data()
