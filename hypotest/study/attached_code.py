"""The author's source files in a report: gathering them, and holding them against the lock."""

import os
import re
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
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
    r"(?<![a-z])(settings?|conf|config[a-z]*|cfgs?|secrets?|credentials?|creds|(api)?keys?|tokens?|passwords?|auth|"
    r"private|(dot)?env|environ)(?![a-z])|(^|/)\.\w"
)
"""The names of files and folders that hold settings, also when those are written as code, and of hidden ones."""


class AttachedCode(NamedTuple):
    listed: tuple[SourceFile, ...] = ()
    files: Mapping[str, bytes] = {}
    """The attachments by name, with the list among them."""
    warnings: tuple[str, ...] = ()


def gather(lock: Lock, version: Version, folder: Path) -> AttachedCode:
    """The source files that the version locks, as far as they are here, unchanged, and no settings."""
    found = dict(_found(lock, version, folder))
    ignored = _ignored_by_git([own[0] for own in found.values() if own], folder)
    listed, files, names = list[SourceFile](), dict[str, bytes](), dict[Path, str]()
    for file, own in found.items():
        if own and not (own[0] in ignored or _SETTINGS.search(file.path.lower()) or len(own[1]) > MOST_BYTES):
            name = re.sub(r"[^\w.-]", "_", PurePosixPath(file.path).name, flags=re.ASCII)[-80:]
            file = replace(file, attachment=names.setdefault(own[0], f"{PREFIX}{len(names) + 1}-{name}"))
            files[names[own[0]]] = own[1]
        listed.append(file)
    if listed:
        files[INDEX] = adapter(tuple[SourceFile, ...]).dump_json(tuple(listed), indent=1)
    missing = [file.path for file, own in found.items() if not own]
    withheld = dict.fromkeys(file.path for file in listed if not file.attachment and file.path not in missing)
    warnings = (
        (missing, "These locked files are not here as they were locked, so they are not attached"),
        (withheld, "Not attached, being named like settings, ignored by git, or over 1 MB"),
    )
    return AttachedCode(tuple(listed), files, tuple(f"{told}: {listing(own)}." for own, told in warnings if own))


def _found(lock: Lock, version: Version, folder: Path) -> Iterator[tuple[SourceFile, tuple[Path, bytes] | None]]:
    """Each locked source file, with its place and content if it is here as it was locked."""
    for file in version.code:
        contents: dict[Path, bytes] = {}
        with suppress(InputError, OSError):
            contents = covered(main := Path(expand(file.path, folder)).resolve())
        digests = {path: digest_of(content, ".py") for path, content in contents.items()}
        if joint_digest(digests.values()) != file.digest:
            yield SourceFile(path=file.path, digest=file.digest), None
            continue
        for path, content in contents.items():
            beside = Path(os.path.normpath(Path(file.path).parent / os.path.relpath(path, main.parent))).as_posix()
            shown = file.path if path == main else beside
            yield SourceFile(path=shown, digest=digests[path], part_of=file.path), (path, content)
    for read in _single_files(lock, version):
        own = None
        with suppress(OSError):
            if digest_of(content := (folder / read.path).read_bytes(), read.path) == read.digest:
                own = (folder / read.path).resolve(), content
        yield SourceFile(path=read.path, digest=read.digest), own


def _ignored_by_git(paths: Sequence[Path], folder: Path) -> set[Path]:
    """What the author keeps out of the repository is not published here. An ignored plan's own folder tells nothing."""
    with suppress(OSError, subprocess.SubprocessError):
        top = Path(os.fsdecode(_git(folder, b"", "rev-parse", "--show-toplevel").rstrip(b"\r\n")))
        asked = [folder.resolve() / "any file", *paths]
        inside = b"\0".join(os.fsencode(path) for path in asked if path.is_relative_to(top.resolve()))
        answer = _git(folder, inside, "check-ignore", "-z", "--stdin")
        ignored = {Path(os.fsdecode(path)) for path in answer.split(b"\0") if path}
        return set() if asked[0] in ignored else ignored
    return set()


def _git(folder: Path, given: bytes, *arguments: str) -> bytes:
    """Outside a repository, git prints nothing."""
    return subprocess.run(["git", *arguments], cwd=folder, input=given, capture_output=True, timeout=30).stdout


def as_attached(files: Mapping[str, bytes]) -> AttachedCode:
    listed = adapter(tuple[SourceFile, ...]).validate_json(files.get(INDEX, b"[]"))
    return AttachedCode(listed, {name: own for name, own in files.items() if name == INDEX or name.startswith(PREFIX)})


def mismatches(code: AttachedCode, lock: Lock, version: Version) -> Iterator[str]:
    for name in sorted(code.files.keys() - {INDEX} - {file.attachment for file in code.listed}):
        yield f"{name} is attached, but is none of the listed files."
    single, joint = set(_single_files(lock, version)), {file.path: file.digest for file in version.code}
    held = single | {Read(*pair) for pair in joint.items()}
    for path in sorted({*joint, *(read.path for read in single)} - {file.path for file in code.listed}):
        yield f"The lock holds {path}, which the list of source files leaves out."
    for file in code.listed:
        if file.attachment and file.attachment not in code.files:
            yield f"{file.path} is listed as attached, but is not."
        elif file.attachment and digest_of(code.files[file.attachment], file.path) != file.digest:
            yield f"{file.attachment} is not {file.path} as it was locked."
        elif not file.part_of and Read(file.path, file.digest) not in held:
            yield f"The lock does not hold {file.path} as it is listed."
    for whole in dict.fromkeys(file.part_of for file in code.listed if file.part_of):
        if joint_digest(file.digest for file in code.listed if file.part_of == whole) != joint.get(whole):
            yield f"{whole} and the files that it imports are not those that were locked."


def _single_files(lock: Lock, version: Version) -> list[Read]:
    """The source files that have a digest of their own in the lock."""
    reads = {*lock.reads(version), *(file for scripts in version.scripts for file in scripts.files)}
    return sorted(read for read in reads if read.path.lower().endswith(_SOURCE))
