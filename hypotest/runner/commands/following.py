"""The user's files that a script leads to, found by reading it. None of them is run."""

import ast
import functools
import json
import os
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hypotest.files import decode
from hypotest.registration.code import imported, parsed
from hypotest.spec.errors import InputError

CODE = (".py", ".ipynb", ".sh", ".bash", ".r", ".jl", ".js", ".mjs", ".ts", ".lua", ".m", ".pl", ".rb", ".ps1", ".bat")
COMPILED = (".c", ".cc", ".cpp", ".cu", ".h", ".hpp", ".rs", ".go", ".java", ".scala", ".pyx")
SETTINGS = (".yaml", ".yml", ".toml", ".json", ".jsonnet", ".ini", ".cfg", ".conf", ".gin")
_LARGEST = 2**22
_OF_ENVIRONMENTS = ("bin", "lib", "Lib", "Scripts")
_MODULE = re.compile(r"(?<![\w./-])[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)+|(?<=-m )[A-Za-z_]\w*")
_LOCATE = """
import importlib.util, json, sys
specs = filter(None, map(importlib.util.find_spec, sys.argv[1:]))
print("\\0" + json.dumps({own.name: list(own.submodule_search_locations or [own.origin]) for own in specs}))
"""
"""A program that finds top-level modules, and imports none of them."""


class Search(NamedTuple):
    """Where modules are looked for: in these folders, and wherever this interpreter finds them."""

    roots: tuple[Path, ...]
    python: Path | None

    def widened(self, roots: Iterable[Path]) -> "Search":
        return self._replace(roots=tuple(dict.fromkeys([*self.roots, *roots])))


class Follower:
    """`folder` is where commands run. It remembers what it has read, as the models of a sweep share their files."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.unread: dict[Path, InputError] = {}
        """Python files that this Python cannot parse. All those beside them are taken for their imports."""
        self.unfound: dict[str, Path] = {}
        """The scripts that a shell script or the like names, and that were not found, each with that file."""
        self._next = functools.cache(self._leads_to)
        self._homes: dict[tuple[Path, str], list[Path]] = {}

    def reached(self, files: Iterable[Path], text: str, search: Search) -> set[Path]:
        """The files, the modules that `text` names, and all that those import or name in turn."""
        modules, found = _MODULE.findall(text), set[Path]()
        search = search.widened([self._folder, *self._elsewhere(re.findall(r"-m (\w+)", text), search.python)])
        waiting = [(file, search) for file in (*sorted(files), *_modules(modules, search.roots))]
        while waiting:
            file, search = waiting.pop()
            if (file := Path(os.path.normpath(file))) not in found:
                found.add(file)
                others, search = self._next(file.resolve(), search)  # a link's imports lie beside what it points to
                waiting += [(other, search) for other in others]
        return found

    def _leads_to(self, file: Path, search: Search) -> tuple[list[Path], Search]:
        """The next files, and where their imports are looked for."""
        if file.suffix.lower() not in (*CODE, *SETTINGS, "") or file.stat().st_size > _LARGEST:
            return [], search
        if b"\0" in (content := file.read_bytes()):
            return [], search
        if file.suffix == ".py" or re.match(rb"#!.*python", content):
            return self._from_python(file, content, search)
        if is_installed(file):
            return [], search
        text = re.sub(r"(?m)^\s*#.*", "", decode(content))
        places = self._places(file, re.findall(r"\b(?:cd|pushd) +(\S+)", text))
        if file.suffix.lower() not in SETTINGS:
            search = search.widened(
                [*self.python_path(text), *places, *self._elsewhere(re.findall(r"-m (\w+)", text), search.python)]
            )
            self.unfound |= {w: file for w in _files_in(text) if w.lower().endswith(CODE) and not _located(w, places)}
        named = (path for word in _files_in(text) for path in _located(word, places))
        return [*named, *_modules(_MODULE.findall(text), search.roots)], search

    def _from_python(self, file: Path, content: bytes, search: Search) -> tuple[list[Path], Search]:
        try:
            tree = parsed(content, file)
        except InputError as error:
            self.unread[file] = error
            return sorted(file.parent.glob("*.py")), search
        nodes = list(ast.walk(tree))
        prose = {id(node.value) for node in nodes if isinstance(node, ast.Expr)}
        constants = (node.value for node in nodes if isinstance(node, ast.Constant) and id(node) not in prose)
        texts = [value for value in constants if isinstance(value, str)]
        added = self._places(file, texts) if b"sys.path" in content else ()
        own = [] if (file.parent / "__init__.py").exists() else [file.parent]
        search = search.widened([*own, *added, *self._elsewhere(imported_names(nodes), search.python)])
        roots = search.roots
        found = [other for root in dict.fromkeys([*roots, file.parent]) for other in imported(tree, file, root)]
        if re.search(rb"import_module|__import__", content):  # then any module of a package that it names may be meant
            names = [match[0] for text in texts if (match := re.fullmatch(r"[\w.]+", text))]
            packages = (root.joinpath(*name.split(".")) for name in names if name.strip(".") for root in roots)
            found += [*_modules(names, roots), *(other for package in packages for other in package.glob("*.py"))]
            found += file.parent.glob("*.py") if file.name == "__init__.py" else ()
        named = (path for word in _files_in(" ".join(texts)) for path in _located(word, [self._folder, file.parent]))
        return [*found, *named], search

    def python_path(self, text: str) -> list[Path]:
        entries = (entry for value in re.findall(r"PYTHONPATH=(\S+)", text) for entry in value.strip("\"'").split(":"))
        return [path for entry in entries if is_folder(path := self._folder / entry)]

    def _places(self, file: Path, texts: Iterable[str]) -> list[Path]:
        """Where a file that changes its folder or its `sys.path` may look: above itself, and in those that it names."""
        starts = [self._folder, *file.parents[:3]]
        named = (start / text.strip("\"';") for text in dict.fromkeys(texts) if text.strip() for start in starts)
        places = (Path(os.path.normpath(path)) for path in (*starts, *named) if is_folder(path))
        return [path for path in dict.fromkeys(places) if not is_installed(path)]

    def _elsewhere(self, names: Iterable[str], python: Path | None) -> list[Path]:
        """The user's folders from which that Python imports these: by PYTHONPATH, or as editable installations."""
        if python is None:
            return []
        names = sorted({*names} - sys.stdlib_module_names)
        if asked := [name for name in names if (python, name) not in self._homes]:
            found = {}
            with suppress(OSError, ValueError):
                answer = subprocess.run([python, "-c", _LOCATE, *asked], capture_output=True, cwd=self._folder)
                found = json.loads(answer.stdout.rpartition(b"\0")[2])
            for name in asked:
                places = (self._folder / place for place in found.get(name, ()))
                self._homes[python, name] = [path.parent for path in places if path.exists() and not is_installed(path)]
        return [home for name in names for home in self._homes[python, name]]


def is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 (Path.is_file raises on a text that is too long to be a name)


def is_folder(path: Path) -> bool:
    return os.path.isdir(path)  # noqa: PTH112 (likewise)


def is_installed(path: Path) -> bool:
    """Whether it belongs to the system, to an environment or to hypotest."""
    homes: tuple[Path | str, ...] = (
        "/usr/bin",
        "/usr/lib",
        "/usr/local/bin",
        "/bin",
        "/etc",
        "/proc",
        "/sys",
        Path(__file__).parents[2],
    )
    homes += tuple(Path(sys.base_prefix, part) for part in _OF_ENVIRONMENTS)
    marks = ("pyvenv.cfg", "conda-meta")
    return (
        bool({"site-packages", "dist-packages", "node_modules"} & set(path.parts))
        or any(map(path.is_relative_to, homes))
        or any(
            (folder.parent / mark).exists()
            for folder in path.parents
            if folder.name in _OF_ENVIRONMENTS
            for mark in marks
        )
    )


def _modules(names: Iterable[str], roots: Iterable[Path]) -> list[Path]:
    tree = ast.Module([ast.Import([ast.alias(f"{name}.__main__") for name in dict.fromkeys(names)])], [])
    return [file for root in roots for file in imported(tree, root, root)]


def imported_names(nodes: Iterable[ast.AST]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]


def _files_in(text: str) -> list[str]:
    return [word for word in dict.fromkeys(re.findall(r"[\w./-]+", text)) if word.lower().endswith((*CODE, *SETTINGS))]


def _located(word: str, places: Sequence[Path]) -> list[Path]:
    """What a path may mean from these folders. Its start may be a variable, so less and less of that is tried."""
    parts = word.split("/")
    for start in range(len(parts)):
        paths = (place / "/".join(parts[start:]) for place in places)
        if found := [path for path in paths if is_file(path) and not is_installed(path)]:
            return found
    return []
