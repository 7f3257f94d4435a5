"""Read a zip archive of JSON files, such as an `.eval` log of the Inspect evaluation framework, as a table.

The files in one folder are the rows. The files at the top level hold the fields that all rows share.
"""

import io
import lzma
import sys
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hypotest.sources.tables.formats.records import JsonPairs, NumberedObjects, add_document_fields, parse_json_objects
from hypotest.sources.tables.formats.sheets import ReadOptions
from hypotest.spec.errors import InputError, suggest_choices

if sys.version_info >= (3, 14):
    import zipfile

    from compression import zstd
else:  # Inspect compresses with Zstandard, which the standard library supports only from Python 3.14.
    from backports import zstd
    from backports.zstd import zipfile

Archive = zipfile.ZipFile
MAX_ARCHIVE_BYTES = 4_000_000_000


def open_archive(path: Path, content: bytes) -> Archive:
    """Open a zip archive, and reject it if it is damaged or would unpack to more than `MAX_ARCHIVE_BYTES`."""
    with handle_archive_errors(path):
        archive = Archive(io.BytesIO(content))
    if sum(member.file_size for member in archive.infolist()) > MAX_ARCHIVE_BYTES:
        problem = f"this archive would be larger than the limit of {MAX_ARCHIVE_BYTES // 10**9} GB when unpacked."
        raise InputError(problem, "Export only the scores, as CSV or Parquet.", code="file_too_large", file=path)
    return archive


def is_workbook(archive: Archive) -> bool:
    """Return whether the archive is an XLSX or ODS workbook."""
    return any(name.startswith("xl/") or name == "content.xml" for name in archive.namelist())


def count_files_by_folder(archive: Archive) -> dict[str, int]:
    """Return the number of JSON files under each top-level folder of the archive."""
    return dict(Counter(name.partition("/")[0] for name in _json_members(archive) if "/" in name))


def read_archive_rows(path: Path, archive: Archive, options: ReadOptions) -> NumberedObjects:
    """Return the JSON objects in the folder that the plan names under `rows`, numbered from 1.

    An object is given as `JsonPairs`, which is a list of its keys and values. `add_document_fields` extends each one
    with those shared fields that the plan names as columns or that describe the run, such as the name of the model.
    """
    names = _json_members(archive)
    folders = count_files_by_folder(archive)
    if not folders:
        remedy = 'Unpack it, and set "path" to a pattern for its files, such as "runs/*.csv".'
        raise InputError(
            "this zip archive is not a workbook, and does not contain a folder of JSON files.",
            remedy,
            code="archive_without_json",
            file=path,
        )
    # Inspect names a sample's file after its id, so an id such as HumanEval/0 puts it into a further folder.
    row_files = [name for name in names if name.startswith(f"{options.rows}/")]
    if not row_files:
        remedy = suggest_choices(options.rows, folders, 'Set "rows" to one of its folders')
        raise InputError(
            "the plan does not name a folder of this archive that holds the rows.",
            remedy,
            code="archive_rows_not_chosen",
            file=path,
        )

    def read_objects(files: list[str]) -> Iterator[JsonPairs]:
        for name in files:
            with handle_archive_errors(path):
                text = archive.read(name).decode("utf-8-sig")
            if text.lstrip().startswith("{"):  # A file that holds anything but an object, such as a list, is skipped.
                yield from (record for _, record in parse_json_objects(path / name, text))

    top_level_files = [name for name in names if "/" not in name]
    last_value_by_key = {key: value for record in read_objects(top_level_files) for key, value in record}
    shared_fields = JsonPairs(last_value_by_key.items())
    return enumerate(add_document_fields(path, read_objects(row_files), shared_fields, options), start=1)


def _json_members(archive: Archive) -> list[str]:
    """Return the names of the JSON files without duplicates. If a name occurs twice, `zipfile` reads the later file."""
    return list(dict.fromkeys(name for name in archive.namelist() if name.endswith(".json")))


@contextmanager
def handle_archive_errors(path: Path) -> Iterator[None]:
    """Convert the exceptions that a damaged archive causes into an `InputError`."""
    damage_errors = (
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
    except damage_errors as error:
        remedy = "If the file is still being written, wait until it is complete. Otherwise save it again."
        raise InputError(
            f"this workbook or archive is damaged: {error}.", remedy, code="damaged_archive", file=path
        ) from None
