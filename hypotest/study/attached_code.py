"""The author's source files in a report: gathering them, and holding them against the lock."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from hypotest.plan.paths import expand
from hypotest.plan.schema import adapter
from hypotest.registration.code import Read, covered, digest_of, joint_digest
from hypotest.registration.lock import Lock, Version
from hypotest.reporting.context import SourceFile
from hypotest.runner.commands.following import CODE, COMPILED
from hypotest.spec.errors import InputError
from hypotest.spec.wording import listing

INDEX, PREFIX = "code.json", "code-"
MOST_BYTES = 1_000_000
_SOURCE = tuple(suffix for suffix in (*CODE, *COMPILED) if suffix != ".ipynb")  # a notebook holds its outputs too
_SETTINGS = re.compile(
    r"(?<![a-z])(settings?|conf|configs?|cfgs?|secrets?|credentials?|creds|(api)?keys?|tokens?|passwords?|auth|env)"
    r"(?![a-z])|(^|/)\.\w"
)
"""The names of files and folders that hold settings, also when those are written as code, and of hidden ones."""


class AttachedCode(NamedTuple):
    listed: tuple[SourceFile, ...] = ()
    files: Mapping[str, bytes] = {}
    """The attachments by name, with the list among them."""
    warnings: tuple[str, ...] = ()


def gather(lock: Lock, version: Version, folder: Path) -> AttachedCode:
    """The source files that the version locks, as far as they are here and unchanged."""
    listed, files, missing = list[SourceFile](), dict[str, bytes](), list[str]()
    names: dict[tuple[str, str], str] = {}

    def add(path: str, content: bytes, part_of: str | None) -> None:
        key = path, digest_of(content, path)
        is_settings = _SETTINGS.search("/".join(path.lower().split("/")[-2:]))
        if key not in names and not is_settings and len(content) <= MOST_BYTES:
            name = re.sub(r"[^\w.-]", "_", PurePosixPath(path).name, flags=re.ASCII)[-80:]
            names[key] = f"{PREFIX}{len(names) + 1}-{name}"
            files[names[key]] = content
        listed.append(SourceFile(path=path, digest=key[1], attachment=names.get(key), part_of=part_of))

    for file in version.code:
        contents: dict[Path, bytes] = {}
        with suppress(InputError, OSError):
            contents = covered(main := Path(expand(file.path, folder)).resolve())
        if joint_digest(digest_of(content, ".py") for content in contents.values()) != file.digest:
            missing.append(file.path)
            continue
        for path, content in contents.items():
            beside = Path(file.path).parent / os.path.relpath(path, main.parent)
            add(file.path if path == main else Path(os.path.normpath(beside)).as_posix(), content, file.path)
    for read in _single_files(lock, version):
        with suppress(OSError):
            if digest_of(content := (folder / read.path).read_bytes(), read.path) == read.digest:
                add(read.path, content, None)
                continue
        missing.append(read.path)
    if listed:
        files[INDEX] = adapter(tuple[SourceFile, ...]).dump_json(tuple(listed), indent=1)
    told = f"These locked files are not here as they were locked, so they are not attached: {listing(missing)}."
    return AttachedCode(tuple(listed), files, (told,) if missing else ())


def as_attached(files: Mapping[str, bytes]) -> AttachedCode:
    listed = adapter(tuple[SourceFile, ...]).validate_json(files.get(INDEX, b"[]"))
    return AttachedCode(listed, {name: own for name, own in files.items() if name == INDEX or name.startswith(PREFIX)})


def mismatches(code: AttachedCode, lock: Lock, version: Version) -> Iterator[str]:
    for name in sorted(code.files.keys() - {INDEX} - {file.attachment for file in code.listed}):
        yield f"{name} is attached, but is none of the listed files."
    single, joint = set(_single_files(lock, version)), {file.path: file.digest for file in version.code}
    for file in code.listed:
        if file.attachment and file.attachment not in code.files:
            yield f"{file.path} is listed as attached, but is not."
        elif file.attachment and digest_of(code.files[file.attachment], file.path) != file.digest:
            yield f"{file.attachment} is not {file.path} as it was locked."
        elif not file.part_of and Read(file.path, file.digest) not in single:
            yield f"The lock does not hold {file.path} as it is listed."
    for whole in dict.fromkeys(file.part_of for file in code.listed if file.part_of):
        if joint_digest(file.digest for file in code.listed if file.part_of == whole) != joint.get(whole):
            yield f"{whole} and the files that it imports are not those that were locked."


def _single_files(lock: Lock, version: Version) -> list[Read]:
    """The source files that have a digest of their own in the lock."""
    reads = {*lock.reads(version), *(file for scripts in version.scripts for file in scripts.files)}
    return sorted(read for read in reads if read.path.lower().endswith(_SOURCE))
