"""The files of a folder, a zip or a tar archive, behind one interface. Archives are never unpacked."""

import gzip
import io
import lzma
import os
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

from hypotest.lab.data.dataset import CHUNK_BYTES
from hypotest.lab.data.storage import gathered
from hypotest.spec.errors import InputError
from hypotest.spec.wording import listing

Name = PurePosixPath
"""A file or folder within a tree."""

FETCH_AGAIN = "Download or copy it again. In a clone of a data set's repository, run: git lfs pull."
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile, NotImplementedError)


@dataclass(frozen=True)
class Tree:
    """Hidden files and folders are left out."""

    root: Path
    files: list[Name]
    folders: list[Name]
    _open: Callable[[Name], IO[bytes]]

    def place(self, name: Name) -> str:
        return str(self.root / name)

    @contextmanager
    def open(self, name: Name) -> Iterator[IO[bytes]]:
        with reading(self.place(name)), self._open(name) as file:
            yield file

    def read(self, name: Name, size: int = -1) -> bytes:
        with self.open(name) as file:
            return file.read(size)

    @property
    def is_archive(self) -> bool:
        return not self.root.is_dir()

    def sole(self, folders: list[Name]) -> Name | None:
        """The one folder in which a format was found, if any."""
        if len(folders := sorted(set(folders))) > 1:
            problem = f"{self.root} holds several data sets: {listing(folders, 6)}."
            raise InputError(problem, "Point the path at the folder of one.")
        return folders[0] if folders else None


@contextmanager
def reading(place: object) -> Iterator[None]:
    try:
        yield
    except PermissionError as error:
        raise InputError(f"{error.filename or place} may not be read.", "Give yourself the permission.") from None
    except _DAMAGE as error:
        reason = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise InputError(f"{place} cannot be read: {reason}.", FETCH_AGAIN) from None


def pieces(file: IO[bytes] | gzip.GzipFile) -> Iterator[bytes]:
    return iter(lambda: file.read(CHUNK_BYTES), b"")


def open_tree(path: Path, held: ExitStack) -> Tree:
    """`held` closes it."""
    with reading(path):
        if path.is_dir():
            files: list[Name] = []
            folders: list[Name] = []
            _walk(path, Name(), (), files, folders)
            return Tree(path, sorted(files), folders, lambda name: (path / name).open("rb"))
        with path.open("rb") as file:
            is_zip = file.read(2) == b"PK"
        return _zip(path, held.enter_context(zipfile.ZipFile(path))) if is_zip else _tar(path)


def _visible(name: Name) -> bool:
    return not any(part.startswith(".") or part in ("__MACOSX", "__pycache__", "@eaDir") for part in name.parts)


def _walk(path: Path, name: Name, above: tuple[Path, ...], files: list[Name], folders: list[Name]) -> None:
    """Follows links, but for those that lead back up. `os.walk` would skip a folder that is closed to it."""
    above = (*above, path.resolve())
    with os.scandir(path) as entries:
        found = [(entry.name, entry.is_dir()) for entry in entries if _visible(Name(entry.name))]
    for entry, is_folder in found:
        if not is_folder:
            files.append(name / entry)
        elif not above[-1].is_relative_to(real := (path / entry).resolve()) and real not in above:
            folders.append(name / entry)
            _walk(path / entry, name / entry, above, files, folders)


def _zip(path: Path, archive: zipfile.ZipFile) -> Tree:
    members = {Name(member.filename.replace("\\", "/").lstrip("/")): member for member in archive.infolist()}
    if any(member.flag_bits & 1 for member in members.values()):
        raise InputError(f"{path} needs a password.", "Unpack it, and give the folder.")
    folders = [name for name, member in members.items() if member.is_dir() and _visible(name)]
    files = [name for name, member in members.items() if not member.is_dir() and _visible(name)]
    return Tree(path, sorted(files), folders, lambda name: archive.open(members[name]))


def _tar(path: Path) -> Tree:
    """A compressed tar can only be read from front to back, so its contents are gathered in one pass."""
    spans: dict[Name, slice] = {}
    folders: list[Name] = []

    def contents() -> Iterator[bytes]:
        start = 0
        with tarfile.open(path) as archive:
            for member in archive:
                if not _visible(name := Name(member.name.lstrip("/"))):
                    continue
                if member.isdir():
                    folders.append(name)
                elif member.issym() or member.islnk():
                    raise InputError(f"{path} holds the link {name}.", "Unpack it, and give the folder.")
                elif file := archive.extractfile(member):
                    spans[name] = slice(start, start := start + member.size)
                    yield from pieces(file)
            # tarfile takes a cut between two files for the end, and a checksum is met only at the very end.
            assert archive.fileobj
            rest = archive.fileobj.read(2**24)
            if not rest or any(rest[:512]):
                raise EOFError("it is cut short or damaged")

    content = gathered(contents())
    return Tree(path, sorted(spans), folders, lambda name: io.BytesIO(content[spans[name]].tobytes()))
