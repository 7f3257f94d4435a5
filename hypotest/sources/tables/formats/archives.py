"""A zip archive of JSON files as one document, as Inspect's .eval is. The files of one folder are its rows."""

import io
import lzma
import sys
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hypotest.sources.tables.formats.records import Pairs, Rows, records_in, with_outer_fields
from hypotest.sources.tables.formats.sheets import Wanted
from hypotest.spec.errors import InputError, suggest

if sys.version_info >= (3, 14):
    import zipfile

    from compression import zstd
else:  # Inspect compresses with Zstandard
    from backports import zstd
    from backports.zstd import zipfile

Archive = zipfile.ZipFile
MOST_BYTES = 4_000_000_000


def opened(path: Path, content: bytes) -> Archive:
    with unpacking(path):
        archive = Archive(io.BytesIO(content))
    if sum(member.file_size for member in archive.infolist()) > MOST_BYTES:
        problem = f"this archive unpacks to over {MOST_BYTES // 10**9} GB."
        raise InputError(problem, "Export only the scores, as CSV or Parquet.", file=path)
    return archive


def is_workbook(archive: Archive) -> bool:
    return any(name.startswith("xl/") or name == "content.xml" for name in archive.namelist())


def folders_in(archive: Archive) -> dict[str, int]:
    """Return each folder at the archive's top, with the number of JSON files under it."""
    return dict(Counter(name.partition("/")[0] for name in _members(archive) if "/" in name))


def rows_in(path: Path, archive: Archive, wanted: Wanted) -> Rows:
    """The objects at the archive's top hold the fields that all rows share."""
    names, folders = _members(archive), folders_in(archive)
    if not folders:
        remedy = 'Unpack it, and name its files by a pattern such as "runs/*.csv".'
        raise InputError("this archive is no workbook, and holds no folder of JSON files.", remedy, file=path)
    # Inspect names a sample's file after its id, so an id such as HumanEval/0 puts it into a further folder.
    row_files = [name for name in names if name.startswith(f"{wanted.rows}/")]
    if not row_files:
        remedy = suggest(wanted.rows, folders, 'Under "rows", name one of its folders')
        raise InputError("the plan does not say which files of this archive are the rows.", remedy, file=path)

    def records(files: list[str]) -> Iterator[Pairs]:
        for name in files:
            with unpacking(path):
                text = archive.read(name).decode("utf-8-sig")
            if text.lstrip().startswith("{"):
                yield from (record for _, record in records_in(path / name, text))

    top_files = [name for name in names if "/" not in name]
    outer = Pairs({key: value for record in records(top_files) for key, value in record}.items())
    return enumerate(with_outer_fields(path, records(row_files), outer, wanted), 1)


def _members(archive: Archive) -> list[str]:
    """Of two members with one name, the later is read."""
    return list(dict.fromkeys(name for name in archive.namelist() if name.endswith(".json")))


@contextmanager
def unpacking(path: Path) -> Iterator[None]:
    damaged = (
        zipfile.BadZipFile,
        zlib.error,
        lzma.LZMAError,
        zstd.ZstdError,
        EOFError,
        OSError,
        RuntimeError,
        ValueError,
    )
    try:
        yield
    except damaged as error:
        remedy = "If it is still being written, wait. Otherwise save it again."
        raise InputError(f"this workbook or archive is damaged: {error}.", remedy, file=path) from None
