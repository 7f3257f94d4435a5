"""Calling the functions that a plan names as `file.py:function`."""

import hashlib
import importlib
import sys
import types
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from hypotest.lab.device import without_side_effects
from hypotest.lab.randomness import global_stream
from hypotest.lab.user_code import user_code
from hypotest.spec.errors import InputError, suggest
from hypotest.spec.functions import function_of

Locate = Callable[[str], Path]
"""A function from a path as the plan writes it to the file."""
Around = Callable[[Path, str], AbstractContextManager[None]]
"""Gives the block in which a function of that file is called. While the file itself is run, the name is empty."""


class Code:
    """The user's code, as one study sees it. Each file runs once, and anew for the next study."""

    def __init__(self, locate: Locate, around: Around = lambda path, function: nullcontext()) -> None:
        self.locate = locate
        self._around = around
        self._modules: dict[Path, types.ModuleType] = {}
        self._roots: dict[Path, list[Path]] = {}
        self._neighbours: dict[Path, dict[str, types.ModuleType]] = {}

    def function(self, written: str) -> Callable[..., Any]:
        file, name = function_of(written)
        path = self.locate(file).resolve()
        found: Any = self._module(path)
        for part in name.split("."):
            if not hasattr(found, part):
                own = [key for key, value in vars(found).items() if callable(value) and not key.startswith("_")]
                raise InputError(f'{path} has no function "{name}".', suggest(part, own, "It has"))
            found = getattr(found, part)
        if not callable(found):
            raise InputError(f'"{name}" in {path} is not a function.', "Name a function or a class.")
        function: Callable[..., Any] = found
        return function

    def call(self, written: str, /, *arguments: Any, **options: Any) -> Any:
        function = self.function(written)
        path = self.locate(function_of(written).file).resolve()
        with self._beside(path), without_side_effects(), user_code(written), self._around(path, written):
            return function(*arguments, **options)

    def _module(self, path: Path) -> types.ModuleType:
        if path not in self._modules:
            if not path.is_file():
                raise InputError(f"the Python file {path} does not exist.", "Paths start at the plan's folder.")
            module = types.ModuleType(f"hypotest_user_{hashlib.sha256(bytes(path)).hexdigest()[:12]}")
            module.__file__ = str(path)
            # As a package of its folder, the file may import its neighbours with a leading dot too.
            module.__package__, module.__path__ = module.__name__, [str(path.parent)]
            for name in [name for name in sys.modules if name.startswith(f"{module.__name__}.")]:
                del sys.modules[name]
            sys.modules[module.__name__] = module  # dataclasses and pickle look a class's module up there
            importlib.invalidate_caches()
            arguments, sys.argv = sys.argv, [str(path)]  # a script that parses its arguments gets its defaults
            try:
                # What the file draws while it runs must not depend on which job needs it first.
                with user_code(path):
                    self._execute(path, module)
            finally:
                sys.argv = arguments
            self._modules[path] = module
        return self._modules[path]

    def _execute(self, path: Path, module: types.ModuleType) -> None:
        """A file inside a package may import that package by name, as it can when run from the folder above it."""
        code, roots = compile(path.read_bytes(), path, "exec"), self._roots.setdefault(path.parent, [path.parent])
        while True:
            try:
                with (
                    self._beside(path),
                    without_side_effects(),
                    global_stream(0, "user's file"),
                    self._around(path, ""),
                ):
                    return exec(code, vars(module))
            except ModuleNotFoundError as error:
                root = next((folder.parent for folder in path.parents if folder.name == error.name), path.parent)
                if root in roots:
                    raise
                roots.append(root)

    @contextmanager
    def _beside(self, path: Path) -> Iterator[None]:
        """Let the file import its neighbours, as a script can. They are forgotten again, as they may be edited."""
        roots, neighbours = self._roots[path.parent], self._neighbours.setdefault(path.parent, {})
        before, bytecode = set(sys.modules), sys.dont_write_bytecode
        sys.modules.update({name: module for name, module in neighbours.items() if name not in before})
        sys.path[:0] = map(str, roots)
        sys.dont_write_bytecode = True
        try:
            yield
        finally:
            sys.dont_write_bytecode = bytecode
            for root in roots:
                with suppress(ValueError):  # the code may have rewritten the path
                    sys.path.remove(str(root))
            for name in sys.modules.keys() - before:
                top = name.partition(".")[0]
                if name in neighbours or any(_lies_in(sys.modules[name], root / top) for root in roots):
                    neighbours[name] = sys.modules[name]
            for name in neighbours.keys() - before:
                sys.modules.pop(name, None)


def _lies_in(module: object, top: Path) -> bool:
    """Whether the module is the file `top.py`, or belongs to the package `top`."""
    known = getattr(module, "__dict__", {})
    places = [known["__file__"]] if known.get("__file__") else list(known.get("__path__") or ())
    return any(Path(place) == top.with_suffix(".py") or Path(place).is_relative_to(top) for place in places)
