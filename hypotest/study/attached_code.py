"""The author's source files in a report: gathering them, and holding them against the lock."""

import os
import re
import subprocess
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from hypotest.files import decode
from hypotest.plan.paths import expand
from hypotest.plan.schema import adapter
from hypotest.registration.code import digest_of
from hypotest.registration.credentials import find_credentials, refuse_credentials
from hypotest.registration.entries import Version
from hypotest.registration.inputs import SOURCE_SUFFIXES, SourceFile, salted
from hypotest.registration.lock import Lock
from hypotest.registration.migration import joint_digest, with_imports
from hypotest.spec.errors import InputError
from hypotest.spec.wording import listing

INDEX, PREFIX = "code.json", "code-"
MOST_BYTES = 1_000_000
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
    with_credentials = dict.fromkeys(
        file.path for file, own in found.items() if own and _has_credential(own[1], file.path)
    )
    for file, own in found.items():
        if own and _may_attach(file.path, *own, ignored) and file.path not in with_credentials:
            name = re.sub(r"[^\w.-]", "_", PurePosixPath(file.path).name, flags=re.ASCII)[-80:]
            file = replace(file, attachment=names.setdefault(own[0], f"{PREFIX}{len(names) + 1}-{name}"))
            files[names[own[0]]] = own[1]
        listed.append(file)
    if listed:
        files[INDEX] = adapter(tuple[SourceFile, ...]).dump_json(tuple(listed), indent=1)
    missing = [file.path for file, own in found.items() if not own]
    withheld = dict.fromkeys(
        file.path for file in listed if not file.attachment and file.path not in (*missing, *with_credentials)
    )
    warnings = (
        (missing, "These locked files are not here as they were locked, so they are not attached"),
        (withheld, "Not attached, being named like settings, ignored by git, or over 1 MB"),
        (with_credentials, "Not attached, since they seem to hold a credential"),
    )
    return AttachedCode(tuple(listed), files, tuple(f"{told}: {listing(own)}." for own, told in warnings if own))


def refuse_credentials_in_code(names: Iterable[str], folder: Path) -> None:
    """Raise if one of these files would be attached, and holds a credential."""
    paths = {}
    for name in (name for name in names if name.lower().endswith(SOURCE_SUFFIXES)):
        with suppress(InputError):
            paths[name] = expand(name, folder).resolve()
    ignored = _ignored_by_git(list(paths.values()), folder)
    remedy = (
        "Have the code read it from an environment variable, which may be rotated at any time. Or remove "
        '"attach_code" from the plan, so that no source file goes into the report.'
    )
    for name, path in paths.items():
        with suppress(OSError):
            if _may_attach(name, path, content := path.read_bytes(), ignored):
                refuse_credentials(decode(content), path, remedy, is_code=_is_code(name))


def without_credentials(code: AttachedCode) -> AttachedCode:
    """Return the code of an earlier report without the files that hold a credential."""
    attached = {file.attachment: file.path for file in code.listed if file.attachment in code.files}
    unsafe = {name for name, path in attached.items() if name and _has_credential(code.files[name], path)}
    if not unsafe:
        return code
    listed = tuple(replace(file, attachment=None) if file.attachment in unsafe else file for file in code.listed)
    files = {name: content for name, content in code.files.items() if name not in unsafe}
    return AttachedCode(listed, files | {INDEX: adapter(tuple[SourceFile, ...]).dump_json(listed, indent=1)})


def _may_attach(name: str, path: Path, content: bytes, ignored: Container[Path]) -> bool:
    return path not in ignored and not _SETTINGS.search(name.lower()) and len(content) <= MOST_BYTES


def _has_credential(content: bytes, name: str) -> bool:
    return len(content) <= MOST_BYTES and bool(find_credentials(decode(content), is_code=_is_code(name)))


def _is_code(name: str) -> bool:
    """In a shell script, unlike in other languages, a word without quotes is text."""
    return not name.lower().endswith((".sh", ".bash", ".bat"))


def _found(lock: Lock, version: Version, folder: Path) -> Iterator[tuple[SourceFile, tuple[Path, bytes] | None]]:
    """Each locked source file, with its place and content if it is here as it was locked."""
    for name, locked in _joint_files(lock, version).items():
        contents: dict[Path, bytes] = {}
        with suppress(InputError, OSError):
            contents = with_imports(main := Path(expand(name, folder)).resolve())
        digests = {path: digest_of(content, ".py") for path, content in contents.items()}
        if not _is_locked(joint_digest(digests.values()), locked, lock):
            yield SourceFile(path=name, digest=locked), None
            continue
        for path, content in contents.items():
            beside = Path(os.path.normpath(Path(name).parent / os.path.relpath(path, main.parent))).as_posix()
            yield SourceFile(path=name if path == main else beside, digest=digests[path], part_of=name), (path, content)
    for name, locked in _single_files(lock, version).items():
        own = None
        with suppress(InputError, OSError):
            path = expand(name, folder).resolve()
            if _is_locked(digest_of(content := path.read_bytes(), name), locked, lock):
                own = path, content
        yield SourceFile(path=name, digest=locked), own


def _is_locked(digest: str, locked: str | None, lock: Lock) -> bool:
    return locked in (digest, salted(digest, lock.salt))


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
    single, joint = _single_files(lock, version), _joint_files(lock, version)
    for path in sorted({*joint, *single} - {file.path for file in code.listed}):
        yield f"The lock holds {path}, which the list of source files leaves out."
    for file in code.listed:
        content = code.files.get(file.attachment or "")
        if file.attachment and content is None:
            yield f"{file.path} is listed as attached, but is not."
        elif content is not None and not _is_locked(digest_of(content, file.path), file.digest, lock):
            yield f"{file.attachment} is not {file.path} as it was locked."
        elif not file.part_of and file.digest not in (single.get(file.path), joint.get(file.path)):
            yield f"The lock does not hold {file.path} as it is listed."
    for whole in dict.fromkeys(file.part_of for file in code.listed if file.part_of):
        digest = joint_digest(file.digest for file in code.listed if file.part_of == whole)
        if not _is_locked(digest, joint.get(whole), lock):
            yield f"{whole} and the files that it imports are not those that were locked."


def _single_files(lock: Lock, version: Version) -> dict[str, str]:
    """The source files that have a digest of their own in the lock."""
    inputs = lock.inputs_of(version.all_revisions)
    return {key.name: inputs[key].digest for key in sorted(inputs) if key.is_source}


def _joint_files(lock: Lock, version: Version) -> dict[str, str]:
    """The Python files that an earlier format locked under one digest with the files that they import."""
    return {
        key.name: item.digest for key, item in lock.inputs_of(version.all_revisions).items() if key.kind == "imports"
    }
