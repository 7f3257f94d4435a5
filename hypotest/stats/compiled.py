"""Keeping a PyMC model's machine code in the user's cache, so that only a machine's first run compiles it.

Numba stores and loads object code for its own cache, but cannot key nutpie's functions, which are closures. Whatever
goes wrong with the file, the model is compiled as if there were none.
"""

import dataclasses
import hashlib
import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from typing import Any

import numpy as np

from hypotest.files import cache_folder, write_atomically
from hypotest.stats.differences import Floats

LIBRARIES = ("pymc", "pytensor", "nutpie", "numba", "llvmlite", "numpy", "scipy")
_FUNCTIONS = ("compiled_logp_func", "compiled_expand_func")


def kept_model(source: str, compile: Callable[[], Any]) -> Any:
    """nutpie's compiled model. `source` is a text that changes whenever the model does."""
    from numba.core.registry import cpu_target

    processor = cpu_target.target_context.codegen().magic_tuple()
    key = hashlib.sha256(repr((source, sys.version, processor, [*map(version, LIBRARIES)])).encode()).hexdigest()
    path = cache_folder() / "compiled" / f"{key[:32]}.bin"
    with suppress(Exception):
        # It is code, so a file that another user has put into a shared cache is not loaded.
        if os.name == "nt" or path.stat().st_uid == os.getuid():
            content = path.read_bytes()
            if hashlib.sha256(content[32:]).digest() == content[:32]:
                return _loaded(*pickle.loads(content[32:]))
    model = compile()
    centre = np.mean([model.initial_point_func(seed) for seed in range(16)], axis=0)
    model = dataclasses.replace(model, initial_point_func=_Start(centre))
    with suppress(Exception):
        content = pickle.dumps(_stored(model))
        write_atomically(path, hashlib.sha256(content).digest() + content)
    return model


@dataclasses.dataclass(frozen=True)
class _Start:
    """A chain's starting point, jittered as PyMC does it, but without PyMC."""

    centre: Floats

    def __call__(self, seed: int | None = None) -> Floats:
        return self.centre + np.random.default_rng(seed).uniform(-1, 1, len(self.centre))


@dataclasses.dataclass(frozen=True)
class _Function:
    """All that nutpie asks of a C function is its address. The library keeps that valid."""

    library: Any
    address: int


def _stored(model: Any) -> tuple[Any, dict[str, tuple[Any, str]]]:
    functions = {name: getattr(model, name) for name in _FUNCTIONS}
    if any(function._library.has_dynamic_globals for function in functions.values()):
        raise ValueError("The code holds addresses of this process.")
    code = {name: (own._library.serialize_using_object_code(), own.native_name) for name, own in functions.items()}
    without = dict.fromkeys((*_FUNCTIONS, "logp_func", "expand_func"))
    return dataclasses.replace(model, dims=dict(model.dims), **without), code  # which then holds no class of PyMC's


def _loaded(model: Any, code: dict[str, tuple[Any, str]]) -> Any:
    from numba.core.registry import cpu_target
    from numba.core.runtime import rtsys

    rtsys.initialize(context := cpu_target.target_context)
    functions = {}
    for name, (content, symbol) in code.items():
        library = context.codegen().unserialize_library(content)
        if not (address := library.get_pointer_to_function(symbol)):
            raise LookupError(symbol)
        functions[name] = _Function(library, address)
    return dataclasses.replace(model, **functions).with_data()  # which points it at this process's arrays
