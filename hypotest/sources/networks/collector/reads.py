"""Noting the files that the user's code opens or imports, by their contents. They are part of what a trial is."""

import functools
import itertools
import os
import re
import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from hypotest.lab.functions import Code
from hypotest.lab.user_code import is_users
from hypotest.registration.code import content_digest, covered
from hypotest.spec.errors import InputError, RunError

MOST_FILES = 10_000
MOST_SETTINGS = 10
"""A data function that opens more files like settings than this has one for each example. Those are data."""
_SETTINGS = (".json", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf", ".txt", ".env", ".gin")
_OPENED_NATIVELY = re.compile(r"""[^"'\n]+\.(?:safetensors|h5|hdf5|onnx|parquet|arrow|feather)\b""")
"""Libraries open such files without Python, so they count as read wherever the code or its options name them."""
_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/share/", "/usr/lib/", f"{sys.prefix}{os.sep}lib{os.sep}")
_CACHES = (".cache", ".git", "torchinductor_", "__pycache__")
"""Folders that hold no inputs. Nor do the hidden ones in the home folder, where libraries keep their own."""
_WRITING = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_watching: list["Reads"] = []


class _Opening(NamedTuple):
    file: Path
    owner: Path | None
    """The plan's Python file whose function was running, if that is known."""
    through: frozenset[Path]
    """The user's modules that were at work. Whoever imports one of them may get what it read."""


class Reads:
    """`folder` is the plan's, from which paths are given."""

    def __init__(self, folder: Path, code: Code) -> None:
        self._folder, self._code = folder.resolve(), code
        self._sources: dict[Path, dict[Path, bytes]] = {}
        self._modules: dict[str, Path] = {}
        self._digests: dict[Path, str | None] = {}
        self._stamps: dict[Path, tuple[int, int]] = {}
        self._openings: dict[_Opening, None] = {}
        self._written: set[Path] = set()
        self._of_data: list[_Opening] | None = None
        self._found: dict[Path, dict[str, str]] = {}
        self._is_noting = False

    def follow(self, file: Path, options: str = "") -> None:
        """Take `file` for one of the plan's Python files, whose function is given these options."""
        if file not in self._sources:
            self._sources[file] = covered(file)
            self._modules |= {str(source): source for source in self._sources[file]}
        texts = [options, *(source.decode(errors="replace") for source in self._sources[file].values())]
        named = {name for text in texts for name in _OPENED_NATIVELY.findall(text) if len(name) < 256}
        for name, start in itertools.product(sorted(named), (Path(), file.parent)):
            if os.path.isfile(start / name):  # noqa: PTH113 (Path.is_file raises on some texts)
                self._note(_Opening((start / name).resolve(), file, frozenset()))

    @contextmanager
    def watching(self) -> Iterator[None]:
        _listen()
        _watching.append(self)
        try:
            yield
        finally:
            _watching.remove(self)

    @contextmanager
    def reading_data(self) -> Iterator[None]:
        """What a data function opens is known by the digest of the data. Its modules and settings count as ever."""
        settings: list[_Opening] = []
        self._of_data = settings
        try:
            yield
        finally:
            self._of_data = None
        for opening in settings if len({opening.file for opening in settings}) <= MOST_SETTINGS else ():
            self._note(opening)

    def of(self, file: Path) -> dict[str, str]:
        """The digest of each file that this one has read so far. It is empty for one that the code wrote itself."""
        if file not in self._found:
            read, modules, before = set[Path](), set(self._sources[file]), -1
            words = _words(self._sources[file].values())
            while before < (before := len(read)):  # each module that it imports may import others
                for opened, owner, through in self._openings:
                    imported = {module for module in through if _name_of(module) in words}
                    if opened not in read and (owner == file or imported or through & modules):
                        read.add(opened)
                        if opened.suffix == ".py" and opened.is_file():
                            modules.add(opened)
                            words |= _words([opened.read_bytes()])
            digests = {path: "" if path in self._written else self._digests[path] for path in read}
            self._found[file] = {
                self._relative(path): digest
                for path, digest in sorted(digests.items())
                if digest is not None and path not in self._sources[file] and (digest or path.exists())
            }
        return self._found[file]

    def hold(self, record: Mapping[str, str], files: Iterable[Path]) -> bool:
        """Whether the files in a record are as they were. If so, `files` are known to read them from now on."""
        paths = {(self._folder / path).resolve(): digest for path, digest in record.items()}
        if any(self._digest(path) != digest for path, digest in paths.items() if path not in self._written):
            return False
        for file, path in itertools.product(files, paths):
            if self._relative(path) not in self.of(file):
                self._openings[_Opening(path, file, frozenset())] = None
                self._found[file][self._relative(path)] = "" if path in self._written else paths[path]
        return True

    def _opened(self, name: str, is_written: bool) -> None:
        frames = [frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe())]
        through = frozenset(self._modules[file] for file in frames if file in self._modules)
        if not (through or self._code.running):
            return
        path = Path(name).resolve()
        inner = list(itertools.takewhile(lambda file: file not in self._modules, frames))
        is_import = any(file.startswith("<frozen importlib") for file in inner)
        is_traceback = any(file.endswith("linecache.py") for file in inner)
        if is_traceback or (is_import and path.suffix != ".py") or not self._may_be_input(path):
            return
        if is_import:
            self._modules[name] = self._modules[str(path)] = path
        opening = _Opening(path, self._code.running, through | {path} if is_import else through)
        if is_written:
            self._written.add(path)
            self._found.clear()
        if self._of_data is None or is_import:
            self._note(opening)
        elif path.suffix.lower() in _SETTINGS:
            self._of_data.append(opening)

    def _note(self, opening: _Opening) -> None:
        path = opening.file
        if path in self._written:
            if len(self._written) > MOST_SETTINGS:  # it writes as it works, and none of that is a cache of settings
                return
            self._digests.setdefault(path, "")
        elif not path.is_file():
            return
        else:
            stamp = (status := path.stat()).st_size, status.st_mtime_ns
            if self._digest(path) and self._stamps.setdefault(path, stamp) != stamp:
                if content_digest(path) != self._digests[path]:
                    raise RunError(f"{path} changed during the run. Undo that or amend the plan, then run again.")
                self._stamps[path] = stamp
        if len(self._digests) > MOST_FILES:
            remedy = "Keep them in one file, or give them as the plan's data."
            raise InputError(f"the plan's code reads over {MOST_FILES:,} files.", remedy)
        if opening not in self._openings:
            self._openings[opening] = None
            self._found.clear()

    def _digest(self, path: Path) -> str | None:
        """The file's digest, as this command first found it."""
        if self._digests.get(path) is None:
            self._digests[path] = content_digest(path)
        return self._digests[path]

    def _may_be_input(self, path: Path) -> bool:
        """Whether the file belongs neither to the system, nor to an installed package, nor to a library's cache."""
        folders = set(path.parents) - {self._folder, *self._folder.parents}
        home = Path(os.path.expanduser("~"))  # noqa: PTH111 (Path.home raises without one)
        is_cached = any(f.name.startswith(_CACHES) or (f.name.startswith(".") and f.parent == home) for f in folders)
        return is_users(str(path)) and not (is_cached or str(path).startswith(_SYSTEM))

    def _relative(self, path: Path) -> str:
        return Path(os.path.relpath(path, self._folder)).as_posix() if path.drive == self._folder.drive else str(path)


def _words(sources: Iterable[bytes]) -> set[str]:
    """The names in their import statements."""
    lines = (line for source in sources for line in re.findall(rb"(?m)^.*\bimport\b(?:\s*\([^)]*\))?.*", source))
    return {word for line in lines for word in re.findall(r"\w+", line.decode(errors="replace"))}


def _name_of(module: Path) -> str:
    return module.parent.name if module.stem == "__init__" else module.stem


@functools.cache
def _listen() -> None:
    """Python has no way to remove an audit hook, so there is one, which is idle unless a study is watching."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if not _watching or event not in ("open", "os.rename", "os.remove") or (reads := _watching[-1])._is_noting:
            return
        name = arguments[event == "os.rename"]
        if isinstance(name, str | bytes | os.PathLike):
            reads._is_noting = True
            try:
                reads._opened(os.fsdecode(name), event != "open" or bool(arguments[2] & _WRITING))
            finally:
                reads._is_noting = False

    sys.addaudithook(hook)
