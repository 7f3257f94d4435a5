"""Importing the user's modules anew for each study, from their source as it is now."""

import sys
import types
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path

from hypotest.lab.user_code import is_users


class FreshImports:
    """One study's copies of the user's modules. The caller's may be outdated, and stay its own."""

    def __init__(self) -> None:
        self._own: dict[str, types.ModuleType] = {}
        self._path: list[str] = []

    @contextmanager
    def in_force(self) -> Iterator[None]:
        callers, path = _take_users_modules(), list(sys.path)
        sys.modules.update(self._own)
        sys.path[:0] = self._path
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            self._own, self._path = _take_users_modules(), [folder for folder in sys.path if folder not in path]
            sys.modules.update(callers)
            sys.path[:] = path

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: types.ModuleType | None = None
    ) -> ModuleSpec | None:
        for finder in sys.meta_path:
            if finder is not self and hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                if type(spec.loader) is SourceFileLoader and spec.origin and is_users(spec.origin):
                    spec.loader = _SourceLoader(name, spec.origin)
                return spec
        return None


class _SourceLoader(SourceFileLoader):
    """Python's cached bytecode misses an edit that keeps a file's size and falls within the same second."""

    def get_code(self, fullname: str) -> types.CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


def _take_users_modules() -> dict[str, types.ModuleType]:
    """Remove them from `sys.modules`. A package with compiled parts stays, since those cannot be loaded twice."""
    places = {}
    for name, module in list(sys.modules.items()):
        known = getattr(module, "__dict__", {})
        is_namespace = not known.get("__file__") and type(known.get("__path__")).__name__ == "_NamespacePath"
        place = next(iter(known["__path__"]._path), None) if is_namespace else known.get("__file__")
        if isinstance(place, str) and "site-packages" not in place and is_users(place):
            places[name] = Path(place)
    compiled = {name.partition(".")[0] for name, place in places.items() if place.suffix in (".so", ".pyd")}
    staying = {*compiled, "__main__", "__mp_main__"}
    return {name: sys.modules.pop(name) for name in places if name.partition(".")[0] not in staying}
