"""The user's files that a script leads to, found by reading it. Nothing of it is run."""

import ast
import functools
import importlib.util
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from hypotest.files import decode
from hypotest.registration.code import imported, parsed
from hypotest.spec.errors import InputError

CODE = (".py", ".ipynb", ".sh", ".bash", ".r", ".jl", ".js", ".mjs", ".ts", ".lua", ".m", ".pl", ".rb", ".ps1", ".bat")
COMPILED = (".c", ".cc", ".cpp", ".cu", ".h", ".hpp", ".rs", ".go", ".java", ".scala", ".pyx")
SETTINGS = (".yaml", ".yml", ".toml", ".json", ".jsonnet", ".ini", ".cfg", ".conf", ".gin")
_LARGEST = 2**22
_OF_ENVIRONMENTS = ("bin", "lib", "Lib", "Scripts")
_MODULE = re.compile(r"(?<![\w./-])[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)+|(?<=-m )[A-Za-z_]\w*")


class Follower:
    """`folder` is where commands run. It remembers what it has read, as the models of a sweep share their files."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.unread: dict[Path, InputError] = {}
        """Python files that this Python cannot parse. All those beside them are taken for their imports."""
        self._next = functools.cache(self._leads_to)

    def reached(self, files: Iterable[Path], text: str, roots: Sequence[Path]) -> set[Path]:
        """The files, the modules that `text` names, and all that those import or name in turn."""
        roots, found = (self._folder, *roots), set[Path]()
        waiting = [(file, roots) for file in (*files, *_modules(_MODULE.findall(text), roots))]
        while waiting:
            file, roots = waiting.pop()
            if (file := Path(os.path.normpath(file))) not in found:
                found.add(file)
                others, roots = self._next(file, roots)
                waiting += [(other, roots) for other in others]
        return found

    def _leads_to(self, file: Path, roots: tuple[Path, ...]) -> tuple[list[Path], tuple[Path, ...]]:
        """The next files, and the folders from which they import."""
        if file.suffix.lower() not in (*CODE, *SETTINGS, "") or file.stat().st_size > _LARGEST:
            return [], roots
        if b"\0" in (content := file.read_bytes()):
            return [], roots
        if file.suffix != ".py" and not re.match(rb"#!.*python", content):
            text = decode(content)
            roots = tuple(dict.fromkeys([*roots, *self.python_path(text)]))
            return [*self._named(text, file), *_modules(_MODULE.findall(text), roots)], roots
        try:
            tree = parsed(content, file)
        except InputError as error:
            self.unread[file] = error
            return sorted(file.parent.glob("*.py")), roots
        nodes = list(ast.walk(tree))
        prose = {id(node.value) for node in nodes if isinstance(node, ast.Expr)}
        constants = (node.value for node in nodes if isinstance(node, ast.Constant) and id(node) not in prose)
        texts = [value for value in constants if isinstance(value, str)]
        added = self._added_to_the_path(file, texts) if b"sys.path" in content else ()
        own = [] if (file.parent / "__init__.py").exists() else [file.parent]
        roots = tuple(dict.fromkeys([*roots, *own, *added, *_elsewhere(nodes)]))
        found = [other for root in dict.fromkeys([*roots, file.parent]) for other in imported(tree, file, root)]
        if re.search(rb"import_module|__import__", content):  # then any module of a package that it names may be meant
            names = [match[0] for text in texts if (match := re.fullmatch(r"[\w.]+", text))]
            packages = (root.joinpath(*name.split(".")) for name in names if name.strip(".") for root in roots)
            found += [*_modules(names, roots), *(other for package in packages for other in package.glob("*.py"))]
            found += file.parent.glob("*.py") if file.name == "__init__.py" else ()
        return [*found, *self._named(" ".join(texts), file)], roots

    def python_path(self, text: str) -> list[Path]:
        entries = (entry for value in re.findall(r"PYTHONPATH=(\S+)", text) for entry in value.strip("\"'").split(":"))
        return [path for entry in entries if is_folder(path := self._folder / entry)]

    def _named(self, text: str, file: Path) -> Iterator[Path]:
        for word in dict.fromkeys(re.findall(r"[\w./-]+", text)):
            if word.lower().endswith((*CODE, *SETTINGS)):
                places = (self._folder / word, file.parent / word.lstrip("/"))
                yield from (path for path in places if is_file(path) and not is_installed(path))

    def _added_to_the_path(self, file: Path, texts: Iterable[str]) -> Iterator[Path]:
        """Where a file that changes `sys.path` may import from: the folders above it, and those that it names."""
        starts = [self._folder, *file.parents[:3]]
        named = (start / text for text in dict.fromkeys(texts) if text.strip() for start in starts)
        places = (Path(os.path.normpath(path)) for path in (*starts, *named) if is_folder(path))
        return (path for path in places if not is_installed(path))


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


def _elsewhere(nodes: Iterable[ast.AST]) -> Iterator[Path]:
    """The user's folders from which Python would import these names: by PYTHONPATH, or as editable installations."""
    for node in nodes:
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        names += [node.module] if isinstance(node, ast.ImportFrom) and node.module and not node.level else []
        for top in (name.partition(".")[0] for name in names):
            with suppress(ImportError, ValueError):
                if top not in sys.stdlib_module_names and (spec := importlib.util.find_spec(top)):
                    places = map(Path, spec.submodule_search_locations or filter(None, [spec.origin]))
                    yield from (place.parent for place in places if place.exists() and not is_installed(place))
