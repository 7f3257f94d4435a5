"""Import the user's modules afresh for each study, so that a study never runs an outdated copy of their code."""

import sys
import types
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path

from hypotest.lab.user_errors import is_user_file


class FreshImports:
    """Keeps one study's copies of the user's modules apart from those of the calling process.

    The caller, such as a notebook, may have imported a module before it was edited. The caller's copies are set aside
    while the study runs, and are put back afterwards.
    """

    def __init__(self) -> None:
        self._study_modules: dict[str, types.ModuleType] = {}
        self._extra_paths: list[str] = []

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Put the study's modules and import paths in place of the caller's."""
        caller_modules = _pop_user_modules()
        caller_path = list(sys.path)
        sys.modules.update(self._study_modules)
        sys.path[:0] = self._extra_paths
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            self._study_modules = _pop_user_modules()
            self._extra_paths = [folder for folder in sys.path if folder not in caller_path]
            sys.modules.update(caller_modules)
            sys.path[:] = caller_path

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: types.ModuleType | None = None
    ) -> ModuleSpec | None:
        """Find a module with the other finders, and bypass the bytecode cache for the user's files.

        Python calls this method for each import while this object is in `sys.meta_path`.
        """
        for finder in sys.meta_path:
            if finder is self or not hasattr(finder, "find_spec"):
                continue
            spec = finder.find_spec(name, path, target)
            if spec:
                if type(spec.loader) is SourceFileLoader and spec.origin and is_user_file(spec.origin):
                    spec.loader = _UncachedSourceLoader(name, spec.origin)
                return spec
        return None


class _UncachedSourceLoader(SourceFileLoader):
    """Compiles the file on every import.

    Python's bytecode cache compares only the size and the time in whole seconds, so it can miss a quick edit.
    """

    def get_code(self, fullname: str) -> types.CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


def _pop_user_modules() -> dict[str, types.ModuleType]:
    """Remove the user's modules from `sys.modules`, and return them.

    Packages with compiled extensions are left in place, because extensions cannot be loaded twice.
    """
    locations = {}
    for name, module in list(sys.modules.items()):
        attributes = getattr(module, "__dict__", {})
        # A namespace package has folders but no file. `_path` lists them without searching `sys.path` again.
        is_namespace = not attributes.get("__file__") and type(attributes.get("__path__")).__name__ == "_NamespacePath"
        location = next(iter(attributes["__path__"]._path), None) if is_namespace else attributes.get("__file__")
        if isinstance(location, str) and "site-packages" not in location and is_user_file(location):
            locations[name] = Path(location)
    compiled_packages = {
        name.partition(".")[0] for name, location in locations.items() if location.suffix in (".so", ".pyd")
    }
    excluded = {*compiled_packages, "__main__", "__mp_main__"}
    return {name: sys.modules.pop(name) for name in locations if name.partition(".")[0] not in excluded}
