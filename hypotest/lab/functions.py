"""Calling the functions that a plan names as `file.py:function`."""

import hashlib
import sys
import traceback
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from hypotest.spec.errors import HypotestError, InputError, suggest
from hypotest.spec.functions import function_of

Locate = Callable[[str], Path]
"""From a path as the plan writes it to the file."""


class Code:
    """The user's code, as one study sees it. Each file runs once, and anew for the next study."""

    def __init__(self, locate: Locate) -> None:
        self._locate = locate
        self._modules: dict[Path, types.ModuleType] = {}
        self._neighbours: dict[Path, dict[str, types.ModuleType]] = {}

    def function(self, written: str) -> Callable[..., Any]:
        file, name = function_of(written)
        path = self._locate(file).resolve()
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
        path = self._locate(function_of(written).file).resolve()
        with self._beside(path), blaming_user(written):
            return function(*arguments, **options)

    def _module(self, path: Path) -> types.ModuleType:
        if path not in self._modules:
            if not path.is_file():
                raise InputError(f"the Python file {path} does not exist.", "Paths start at the plan's folder.")
            module = types.ModuleType(f"hypotest_user_{hashlib.sha256(bytes(path)).hexdigest()[:12]}")
            module.__file__ = str(path)
            sys.modules[module.__name__] = module  # dataclasses and pickle look a class's module up there
            with self._beside(path), blaming_user(path):
                exec(compile(path.read_bytes(), path, "exec"), vars(module))
            self._modules[path] = module
        return self._modules[path]

    @contextmanager
    def _beside(self, path: Path) -> Iterator[None]:
        """Let the file import its neighbours, as a script can. They are forgotten again, as they may be edited."""
        folder = path.parent
        neighbours = self._neighbours.setdefault(folder, {})
        before, bytecode = set(sys.modules), sys.dont_write_bytecode
        sys.modules.update({name: module for name, module in neighbours.items() if name not in before})
        sys.path.insert(0, str(folder))
        sys.dont_write_bytecode = True  # cached bytecode misses an edit within the same second
        try:
            yield
        finally:
            sys.dont_write_bytecode = bytecode
            sys.path.remove(str(folder))
            for name in sys.modules.keys() - before:
                top = folder / name.partition(".")[0]
                if name in neighbours or _lies_in(sys.modules[name], top):
                    neighbours[name] = sys.modules[name]
            for name in neighbours.keys() - before:
                sys.modules.pop(name, None)


def _lies_in(module: object, top: Path) -> bool:
    """Whether the module is the file `top.py`, or belongs to the package `top`."""
    known = getattr(module, "__dict__", {})
    places = [known["__file__"]] if known.get("__file__") else list(known.get("__path__") or ())
    return any(Path(place) == top.with_suffix(".py") or Path(place).is_relative_to(top) for place in places)


@contextmanager
def blaming_user(what: object) -> Iterator[None]:
    """Turn an exception in the user's code into an input error that names the line of theirs that raised it."""
    try:
        yield
    except (HypotestError, MemoryError, torch.OutOfMemoryError):
        raise
    except (Exception, SystemExit) as error:
        package = str(Path(__file__).parents[1])
        frames = traceback.extract_tb(error.__traceback__)
        own = [f for f in frames if not f.filename.startswith((package, "<", sys.prefix, sys.base_prefix))]
        place = f" at {own[-1].filename}:{own[-1].lineno}" if own else ""
        remedy = "Correct the code, or the options that the plan gives it."
        if isinstance(error, SystemExit):
            remedy = 'Put what the file does as a script under if __name__ == "__main__":.'
        raise InputError(f"{what} failed{place}: {type(error).__name__}: {error}", remedy) from error
