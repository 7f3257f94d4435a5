"""Load and call the user-defined functions that a plan names as `file.py:function`."""

import atexit
import gc
import hashlib
import importlib
import sys
import types
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from hypotest.lab.device import preserve_torch_settings
from hypotest.lab.randomness import seed_global_generators
from hypotest.lab.user_errors import report_user_errors
from hypotest.spec.errors import InputError, suggest_choices
from hypotest.spec.functions import parse_function_reference

PathResolver = Callable[[str], Path]
"""Resolves a path, as written in the plan, to a file."""
CallScope = Callable[[Path, str], AbstractContextManager[None]]
"""Takes a file and a function's reference (`file.py:name`), and returns a context manager to put around the call.

The runner uses it to observe which files the user's code reads. The reference is an empty string while the file's
top-level code runs.
"""


class UserCodeLoader:
    """Loads the user's Python files for one study, and calls functions in them.

    Each file is executed only once by each loader. Every study creates a new loader, so that it runs the current
    version of each file even if an earlier study in the same process has loaded it.
    """

    def __init__(
        self, resolve_path: PathResolver, call_scope: CallScope = lambda path, function: nullcontext()
    ) -> None:
        self.resolve_path = resolve_path
        self._call_scope = call_scope
        self._modules: dict[Path, types.ModuleType] = {}
        # Both dicts are keyed by the folder of a loaded file. The first holds the folders to put on `sys.path` while
        # that file's code runs, and the second holds the modules that have been imported from those folders.
        self._import_folders: dict[Path, list[Path]] = {}
        self._sibling_modules: dict[Path, dict[str, types.ModuleType]] = {}

    def load_function(self, reference: str) -> Callable[..., Any]:
        """Return the function or class that `file.py:name` refers to. The name may be dotted.

        Raises:
            InputError: If the file is missing, fails to run, or has no such callable.
        """
        file, name = parse_function_reference(reference)
        path = self.resolve_path(file).resolve()
        attribute: Any = self._load_module(path)
        for part in name.split("."):
            if not hasattr(attribute, part):
                callables = [
                    key for key, value in vars(attribute).items() if callable(value) and not key.startswith("_")
                ]
                raise InputError(
                    f'{path} has no function "{name}".',
                    suggest_choices(part, callables, "The functions and classes that it defines are"),
                    code="function_not_found",
                )
            attribute = getattr(attribute, part)
        if not callable(attribute):
            raise InputError(
                f'"{name}" in {path} is of type {type(attribute).__name__}, and cannot be called.',
                "Give the name of a function or a class.",
                code="not_a_function",
            )
        function: Callable[..., Any] = attribute
        return function

    def call(self, reference: str, /, *arguments: Any, **options: Any) -> Any:
        """Call the function that `file.py:name` refers to, and return its result.

        Changes that the function makes to torch's settings are undone, and its exceptions become `InputError`s.
        """
        function = self.load_function(reference)
        path = self.resolve_path(parse_function_reference(reference).file).resolve()
        with (
            self._sibling_imports(path),
            preserve_torch_settings(),
            report_user_errors(reference),
            self._call_scope(path, reference),
        ):
            return function(*arguments, **options)

    def _load_module(self, path: Path) -> types.ModuleType:
        if path not in self._modules:
            if not path.is_file():
                raise InputError(
                    f"the Python file {path} does not exist.",
                    "A relative path is resolved from the folder that contains the plan.",
                    code="file_not_found",
                )
            # To exit faster, hypotest's command line registers `gc.freeze`, which skips the final garbage collection.
            # That is undone here, because the collection closes any files that the user's code has left open.
            atexit.unregister(gc.freeze)
            module = types.ModuleType(f"hypotest_user_{hashlib.sha256(bytes(path)).hexdigest()[:12]}")
            module.__file__ = str(path)
            # Making the module a package lets the file import its sibling files with relative imports too.
            module.__package__, module.__path__ = module.__name__, [str(path.parent)]
            # An earlier study may have imported such files, and they may have been edited since.
            old_submodules = [name for name in sys.modules if name.startswith(f"{module.__name__}.")]
            for name in old_submodules:
                del sys.modules[name]
            # dataclasses and pickle look up a class's module in `sys.modules`.
            sys.modules[module.__name__] = module
            importlib.invalidate_caches()
            # A script that parses its command line should get its defaults, not hypotest's arguments.
            original_argv = sys.argv
            sys.argv = [str(path)]
            try:
                with report_user_errors(path):
                    self._execute(path, module)
            finally:
                sys.argv = original_argv
            self._modules[path] = module
        return self._modules[path]

    def _execute(self, path: Path, module: types.ModuleType) -> None:
        """Run the file's top-level code in `module`.

        A file inside a package may import that package by name: `project/nets/resnet.py` may contain `import nets`. If
        such an import fails, the folder above the package (`project`) is added to the import path, and the file is run
        again.
        """
        bytecode = compile(path.read_bytes(), path, "exec")
        import_folders = self._import_folders.setdefault(path.parent, [path.parent])
        while True:
            try:
                with (
                    self._sibling_imports(path),
                    preserve_torch_settings(),
                    # Random draws at import time must not depend on which job loads the file first.
                    # They come from a fixed random stream, which has the seed 0 and the label "user's file".
                    seed_global_generators(0, "user's file"),
                    self._call_scope(path, ""),
                ):
                    return exec(bytecode, vars(module))
            except ModuleNotFoundError as error:
                folder_above_package = next(
                    (folder.parent for folder in path.parents if folder.name == error.name), path.parent
                )
                if folder_above_package in import_folders:  # There is no new folder to try.
                    raise
                import_folders.append(folder_above_package)

    @contextmanager
    def _sibling_imports(self, path: Path) -> Iterator[None]:
        """Let the file import the modules in its own folder, as a script can.

        On exit, those modules are removed from `sys.modules`, because they may be edited before the next study.
        """
        import_folders = self._import_folders[path.parent]
        siblings = self._sibling_modules.setdefault(path.parent, {})
        already_imported = set(sys.modules)
        dont_write_bytecode = sys.dont_write_bytecode
        sys.modules.update({name: module for name, module in siblings.items() if name not in already_imported})
        sys.path[:0] = map(str, import_folders)
        sys.dont_write_bytecode = True
        try:
            yield
        finally:
            sys.dont_write_bytecode = dont_write_bytecode
            for folder in import_folders:
                with suppress(ValueError):  # The user's code may have rewritten `sys.path`.
                    sys.path.remove(str(folder))
            for name in sys.modules.keys() - already_imported:
                top_level_name = name.partition(".")[0]
                if name in siblings or any(
                    _is_loaded_from(sys.modules[name], folder / top_level_name) for folder in import_folders
                ):
                    siblings[name] = sys.modules[name]
            for name in siblings.keys() - already_imported:
                sys.modules.pop(name, None)


def _is_loaded_from(module: object, top_level_path: Path) -> bool:
    """Return whether the module comes from the given top-level module or package.

    For the path `project/nets`, that is the file `project/nets.py` or anything inside the folder `project/nets`.
    """
    attributes = getattr(module, "__dict__", {})
    locations = [attributes["__file__"]] if attributes.get("__file__") else list(attributes.get("__path__") or ())
    return any(
        Path(location) == top_level_path.with_suffix(".py") or Path(location).is_relative_to(top_level_path)
        for location in locations
    )
