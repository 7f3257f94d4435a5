"""Read the files of a folder, a zip archive or a tar archive through one interface, without unpacking archives."""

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

from hypotest.file_formats.magic_bytes import N_BYTES_TO_DETECT_FORMAT, detect_format
from hypotest.lab.data.dataset import CHUNK_BYTES
from hypotest.lab.data.storage import concatenate_bytes
from hypotest.spec.errors import InputError
from hypotest.spec.formatting import format_list

TreePath = PurePosixPath
"""The path of a file or folder, relative to the folder or archive that a `FileTree` reads."""

DOWNLOAD_AGAIN_HINT = 'Download or copy the file again. If it is in a Git repository that uses LFS, run "git lfs pull".'
_UNPACK_REMEDY = 'Unpack the archive, and set "path" to the resulting folder.'
_MAX_TAR_TRAILER_BYTES = 2**24
_READ_ERRORS = (
    OSError,
    EOFError,
    zlib.error,
    lzma.LZMAError,
    tarfile.TarError,
    zipfile.BadZipFile,
    NotImplementedError,
)


@dataclass(frozen=True)
class FileTree:
    """The contents of a folder or an archive, without hidden files and folders.

    Attributes:
        path: The folder or the archive file.
        files: The paths of all files, sorted.
        folders: The paths of the folders. For an archive, these are only the folders that have an entry of their own.
    """

    path: Path
    files: list[TreePath]
    folders: list[TreePath]
    _open_file: Callable[[TreePath], IO[bytes]]

    def get_location(self, name: TreePath) -> str:
        """Return the full path of a file or folder, for error messages."""
        return str(self.path / name)

    @contextmanager
    def open(self, name: TreePath) -> Iterator[IO[bytes]]:
        with translate_read_errors(self.get_location(name)), self._open_file(name) as file:
            yield file

    def read(self, name: TreePath, size: int = -1) -> bytes:
        with self.open(name) as file:
            return file.read(size)

    @property
    def is_archive(self) -> bool:
        return not self.path.is_dir()

    def get_single_folder(self, folders: list[TreePath]) -> TreePath | None:
        """Given the folders that seem to hold a data set, return the only one, or None. Raise if there are several."""
        folders = sorted(set(folders))
        if len(folders) > 1:
            raise InputError(
                f"{self.path} contains several data sets: {format_list(folders, 6)}.",
                'Set "path" to the folder of the one that you want.',
                code="several_datasets",
            )
        return folders[0] if folders else None


@contextmanager
def translate_read_errors(location: object) -> Iterator[None]:
    """Turn errors from reading a file or an archive into an `InputError` that names `location`."""
    try:
        yield
    except PermissionError as error:
        raise InputError(
            f"you do not have permission to read {error.filename or location}.",
            "Change its permissions, or use a copy that you can read.",
            code="file_unreadable",
        ) from None
    except _READ_ERRORS as error:
        reason = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise InputError(f"{location} cannot be read: {reason}.", DOWNLOAD_AGAIN_HINT, code="file_unreadable") from None


def iter_file_chunks(file: IO[bytes] | gzip.GzipFile) -> Iterator[bytes]:
    """Return an iterator over the rest of the file, in chunks of bytes."""
    return iter(lambda: file.read(CHUNK_BYTES), b"")


def open_tree(path: Path, exit_stack: ExitStack) -> FileTree:
    """Open a folder, a zip archive or a tar archive. `exit_stack` closes any file that has to stay open."""
    with translate_read_errors(path):
        if path.is_dir():
            files: list[TreePath] = []
            folders: list[TreePath] = []
            _walk(path, tree_path=TreePath(), ancestors=(), files=files, folders=folders)
            return FileTree(path, sorted(files), folders, lambda name: (path / name).open("rb"))
        with path.open("rb") as file:
            is_zip = detect_format(file.read(N_BYTES_TO_DETECT_FORMAT)) == "zip"
        return _open_zip(path, exit_stack.enter_context(zipfile.ZipFile(path))) if is_zip else _open_tar(path)


def _is_visible(name: TreePath) -> bool:
    """Return whether a path is neither hidden nor inside a metadata folder of macOS, Python or Synology (@eaDir)."""
    return not any(part.startswith(".") or part in ("__MACOSX", "__pycache__", "@eaDir") for part in name.parts)


def _walk(
    path: Path, tree_path: TreePath, ancestors: tuple[Path, ...], files: list[TreePath], folders: list[TreePath]
) -> None:
    """Append everything below `path` to `files` and `folders`.

    `tree_path` is `path` relative to the top of the tree, and `ancestors` are the resolved folders that lead to it.
    Symbolic links are followed, unless they point to an enclosing folder, which would cause endless recursion.

    `os.walk` is not used, because it silently skips folders that it may not read.
    """
    ancestors = (*ancestors, path.resolve())
    with os.scandir(path) as entries:
        children = [(entry.name, entry.is_dir()) for entry in entries if _is_visible(TreePath(entry.name))]
    for child_name, is_folder in children:
        if not is_folder:
            files.append(tree_path / child_name)
            continue
        target = (path / child_name).resolve()
        is_enclosing_folder = ancestors[-1].is_relative_to(target) or target in ancestors
        if not is_enclosing_folder:
            folders.append(tree_path / child_name)
            _walk(path / child_name, tree_path / child_name, ancestors, files, folders)


def _open_zip(path: Path, archive: zipfile.ZipFile) -> FileTree:
    members = {TreePath(member.filename.replace("\\", "/").lstrip("/")): member for member in archive.infolist()}
    if any(member.flag_bits & 1 for member in members.values()):  # Bit 0 marks an encrypted file.
        raise InputError(f"{path} is protected by a password.", _UNPACK_REMEDY, code="archive_encrypted")
    folders = [name for name, member in members.items() if member.is_dir() and _is_visible(name)]
    files = [name for name, member in members.items() if not member.is_dir() and _is_visible(name)]
    return FileTree(path, sorted(files), folders, lambda name: archive.open(members[name]))


def _open_tar(path: Path) -> FileTree:
    """Open a tar archive by reading all of its files in one pass, since a compressed tar has no random access."""
    byte_ranges: dict[TreePath, slice] = {}
    folders: list[TreePath] = []

    def iter_contents() -> Iterator[bytes]:
        start = 0
        with tarfile.open(path) as archive:
            for member in archive:
                name = TreePath(member.name.lstrip("/"))
                if not _is_visible(name):
                    continue
                if member.isdir():
                    folders.append(name)
                elif member.issym() or member.islnk():
                    raise InputError(
                        f"{path} contains the link {name}, and links in archives are not supported.",
                        _UNPACK_REMEDY,
                        code="link_in_archive",
                    )
                else:
                    file = archive.extractfile(member)
                    if file:
                        byte_ranges[name] = slice(start, start + member.size)
                        start += member.size
                        yield from iter_file_chunks(file)
            # If the archive is truncated between two files, tarfile assumes that it ends there. The checksum of a
            # compressed archive is also verified only at its very end. So read the rest, and require the zeros with
            # which every complete tar archive ends.
            assert archive.fileobj
            rest = archive.fileobj.read(_MAX_TAR_TRAILER_BYTES)
            if not rest or any(rest[: tarfile.BLOCKSIZE]):
                raise EOFError("it is truncated or damaged")

    uint8_array = concatenate_bytes(iter_contents())  # It is backed by a temporary file if the archive is large.
    return FileTree(
        path, sorted(byte_ranges), folders, lambda name: io.BytesIO(uint8_array[byte_ranges[name]].tobytes())
    )
