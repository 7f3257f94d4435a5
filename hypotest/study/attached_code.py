"""Attach the author's source files to a report, and verify attached files against the lock.

Source files are attached only if the plan sets `attach_code`. Files that may hold secrets are never attached.
"""

import os
import re
import subprocess
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from hypotest.files import decode_text
from hypotest.plan.paths import resolve_path
from hypotest.plan.schema import get_type_adapter
from hypotest.registration.credentials import find_credentials, require_no_credentials
from hypotest.registration.entries import PlanVersion
from hypotest.registration.inputs import SOURCE_SUFFIXES, SourceFile, salt_digest
from hypotest.registration.lock import Lock
from hypotest.registration.migration import combine_digests, read_with_imports
from hypotest.registration.user_code import hash_content
from hypotest.spec.errors import InputError
from hypotest.spec.formatting import format_list
from hypotest.spec.notes import Note

CODE_INDEX_FILE = "code.json"
CODE_ATTACHMENT_PREFIX = "code-"
MAX_SOURCE_BYTES = 1_000_000
_MAX_NAME_LENGTH = 80
_SENSITIVE_PATH_PATTERN = re.compile(
    r"(?<![a-z])(settings?|conf|config[a-z]*|cfgs?|secrets?|credentials?|creds|(api)?keys?|tokens?|passwords?|auth|"
    r"private|(dot)?env|environ)(?![a-z])|(^|/)\.\w"
)
"""Matches hidden files and folders, and paths whose names suggest settings or secrets, such as `config.py`."""


class AttachedCode(NamedTuple):
    """The source files of a report.

    Attributes:
        locked_files: Every locked source file, whether or not it is attached.
        files: The contents of the attachments by name, including the index `code.json`.
        warnings: Messages about files that could not be attached.
    """

    locked_files: tuple[SourceFile, ...] = ()
    files: Mapping[str, bytes] = {}
    warnings: tuple[Note, ...] = ()


class _LocalFile(NamedTuple):
    """A source file on this machine that matches its hash in the lock."""

    path: Path
    content: bytes


def collect_source_files(lock: Lock, version: PlanVersion, folder: Path) -> AttachedCode:
    """Collect the source files that `version` locks, for attaching to the report.

    A file is listed but not attached if it is missing or changed, is named like a settings file, is ignored by git, is
    too large, or seems to contain a credential. Paths are relative to the plan's `folder`.
    """
    local_files = dict(_find_locked_files(lock, version, folder))
    ignored = _find_git_ignored([local.path for local in local_files.values() if local], folder)
    locked_files: list[SourceFile] = []
    attachments: dict[str, bytes] = {}
    attachment_names: dict[Path, str] = {}
    paths_with_credentials = dict.fromkeys(
        file.path for file, local in local_files.items() if local and _has_credential(local.content, file.path)
    )
    for file, local in local_files.items():
        if (
            local
            and _may_attach(file.path, local.path, local.content, ignored)
            and file.path not in paths_with_credentials
        ):
            safe_name = re.sub(r"[^\w.-]", "_", PurePosixPath(file.path).name, flags=re.ASCII)[-_MAX_NAME_LENGTH:]
            attachment = attachment_names.setdefault(
                local.path, f"{CODE_ATTACHMENT_PREFIX}{len(attachment_names) + 1}-{safe_name}"
            )
            file = replace(file, attachment=attachment)
            attachments[attachment] = local.content
        locked_files.append(file)
    if locked_files:
        attachments[CODE_INDEX_FILE] = get_type_adapter(tuple[SourceFile, ...]).dump_json(
            tuple(locked_files), indent=1, by_alias=True
        )
    missing = [file.path for file, local in local_files.items() if not local]
    withheld = dict.fromkeys(
        file.path
        for file in locked_files
        if not file.attachment and file.path not in (*missing, *paths_with_credentials)
    )
    omissions = (
        (
            "locked_files_unavailable",
            missing,
            "These source files are not attached, because they are missing or have changed since they were locked",
        ),
        (
            "source_files_withheld",
            withheld,
            "These source files are not attached, because they are named like settings files, are ignored by git, or "
            "are larger than 1 MB",
        ),
        (
            "source_files_with_credentials",
            paths_with_credentials,
            "These source files are not attached, because they appear to contain a credential",
        ),
    )
    warnings = tuple(Note(code, f"{reason}: {format_list(paths)}.") for code, paths, reason in omissions if paths)
    return AttachedCode(tuple(locked_files), attachments, warnings)


def reject_credentials_in_code(names: Iterable[str], folder: Path) -> None:
    """Raise `InputError` if one of the named files would be attached and seems to contain a credential."""
    paths = {}
    for name in names:
        if not name.lower().endswith(SOURCE_SUFFIXES):
            continue
        with suppress(InputError):
            paths[name] = resolve_path(name, folder).resolve()
    ignored = _find_git_ignored(list(paths.values()), folder)
    remedy = (
        "Make the code read the credential from an environment variable, whose value you can change at any time. "
        'Or remove "attach_code" from the plan, so that no source files are attached to the report.'
    )
    for name, path in paths.items():
        with suppress(OSError):
            content = path.read_bytes()
            if _may_attach(name, path, content, ignored):
                require_no_credentials(decode_text(content), path, remedy, is_code=_is_non_shell_code(name))


def drop_files_with_credentials(code: AttachedCode) -> AttachedCode:
    """Return the code of an existing report without the attachments that seem to contain a credential."""
    path_by_attachment = {file.attachment: file.path for file in code.locked_files if file.attachment in code.files}
    unsafe = {name for name, path in path_by_attachment.items() if name and _has_credential(code.files[name], path)}
    if not unsafe:
        return code
    locked_files = tuple(
        replace(file, attachment=None) if file.attachment in unsafe else file for file in code.locked_files
    )
    files = {name: content for name, content in code.files.items() if name not in unsafe}
    return AttachedCode(
        locked_files,
        files
        | {CODE_INDEX_FILE: get_type_adapter(tuple[SourceFile, ...]).dump_json(locked_files, indent=1, by_alias=True)},
    )


def _may_attach(name: str, path: Path, content: bytes, ignored: Container[Path]) -> bool:
    """Return False for a file that git ignores, whose name suggests settings or secrets, or that is too large."""
    return path not in ignored and not _SENSITIVE_PATH_PATTERN.search(name.lower()) and len(content) <= MAX_SOURCE_BYTES


def _has_credential(content: bytes, name: str) -> bool:
    return len(content) <= MAX_SOURCE_BYTES and bool(
        find_credentials(decode_text(content), is_code=_is_non_shell_code(name))
    )


def _is_non_shell_code(name: str) -> bool:
    """Return whether the file is source code other than a shell script.

    In such code, `token=abc` refers to a variable, so only quoted text can be a credential. In a shell script, the
    unquoted `abc` can be one too.
    """
    return not name.lower().endswith((".sh", ".bash", ".bat"))


def _find_locked_files(
    lock: Lock, version: PlanVersion, folder: Path
) -> Iterator[tuple[SourceFile, _LocalFile | None]]:
    """Yield each locked source file with its local copy, or with None if the file is missing or has changed."""
    # Older locks have one hash that covers a main file and everything that it imports. Each of those files is listed
    # on its own, with the name of the main file.
    for name, locked_hash in _combined_hashes(lock, version).items():
        contents: dict[Path, bytes] = {}
        with suppress(InputError, OSError):
            main = Path(resolve_path(name, folder)).resolve()
            contents = read_with_imports(main)
        digests = {path: hash_content(content, ".py") for path, content in contents.items()}
        if not _matches_locked_hash(combine_digests(digests.values()), locked_hash, lock):
            yield SourceFile(path=name, digest=locked_hash), None
            continue
        for path, content in contents.items():
            relative_name = Path(os.path.normpath(Path(name).parent / os.path.relpath(path, main.parent))).as_posix()
            file = SourceFile(path=name if path == main else relative_name, digest=digests[path], imported_by=name)
            yield file, _LocalFile(path, content)
    for name, locked_hash in _individual_hashes(lock, version).items():
        local = None
        with suppress(InputError, OSError):
            path = resolve_path(name, folder).resolve()
            content = path.read_bytes()
            if _matches_locked_hash(hash_content(content, name), locked_hash, lock):
                local = _LocalFile(path, content)
        yield SourceFile(path=name, digest=locked_hash), local


def _matches_locked_hash(digest: str, locked_hash: str | None, lock: Lock) -> bool:
    return locked_hash in (digest, salt_digest(digest, lock.salt))


def _find_git_ignored(paths: Sequence[Path], folder: Path) -> set[Path]:
    """Return the paths that git ignores. What the author keeps out of the repository is not published in a report.

    If git ignores the plan's whole `folder`, the author has not singled out any file, so the result is empty.
    """
    with suppress(OSError, subprocess.SubprocessError):
        repository = Path(os.fsdecode(_run_git(folder, b"", "rev-parse", "--show-toplevel").rstrip(b"\r\n")))
        made_up_file = folder.resolve() / "any file"  # git ignores it only if it ignores the whole folder.
        candidates = [made_up_file, *paths]
        stdin = b"\0".join(os.fsencode(path) for path in candidates if path.is_relative_to(repository.resolve()))
        output = _run_git(folder, stdin, "check-ignore", "-z", "--stdin")
        ignored = {Path(os.fsdecode(path)) for path in output.split(b"\0") if path}
        return set() if made_up_file in ignored else ignored
    return set()


def _run_git(folder: Path, stdin: bytes, *arguments: str) -> bytes:
    """Run git in `folder`, and return its standard output, which is empty outside a repository."""
    return subprocess.run(["git", *arguments], cwd=folder, input=stdin, capture_output=True, timeout=30).stdout


def read_attached_code(files: Mapping[str, bytes]) -> AttachedCode:
    """Pick out the source files and their index from all attachments of a report."""
    locked_files = get_type_adapter(tuple[SourceFile, ...]).validate_json(files.get(CODE_INDEX_FILE, b"[]"))
    return AttachedCode(
        locked_files,
        {
            name: content
            for name, content in files.items()
            if name == CODE_INDEX_FILE or name.startswith(CODE_ATTACHMENT_PREFIX)
        },
    )


def find_code_mismatches(code: AttachedCode, lock: Lock, version: PlanVersion) -> Iterator[Note]:
    """Yield a message for each inconsistency between the attached source files, their index and the lock."""
    for name in sorted(code.files.keys() - {CODE_INDEX_FILE} - {file.attachment for file in code.locked_files}):
        yield Note("unlisted_source_file", f"{name} is attached, but is not in the report's list of source files.")
    individual_hashes = _individual_hashes(lock, version)
    combined_hashes = _combined_hashes(lock, version)
    for path in sorted({*combined_hashes, *individual_hashes} - {file.path for file in code.locked_files}):
        yield Note("source_file_omitted", f"{path} is in the lock, but not in the report's list of source files.")
    # A file has `imported_by` if an older lock covers it by one combined hash with the main file of that name. Such
    # files are compared with the lock in the last loop.
    for file in code.locked_files:
        content = code.files.get(file.attachment or "")
        if file.attachment and content is None:
            yield Note("source_file_not_attached", f"{file.path} is listed as attached, but the attachment is missing.")
        elif content is not None and not _matches_locked_hash(hash_content(content, file.path), file.digest, lock):
            yield Note(
                "source_file_altered",
                f"The attachment {file.attachment} differs from the locked version of {file.path}.",
            )
        elif not file.imported_by and file.digest not in (
            individual_hashes.get(file.path),
            combined_hashes.get(file.path),
        ):
            yield Note("source_file_not_locked", f"The hash that the report lists for {file.path} is not in the lock.")
    for main_file in dict.fromkeys(file.imported_by for file in code.locked_files if file.imported_by):
        digest = combine_digests(file.digest for file in code.locked_files if file.imported_by == main_file)
        if not _matches_locked_hash(digest, combined_hashes.get(main_file), lock):
            yield Note(
                "imported_files_altered", f"{main_file} or a file that it imports differs from its locked version."
            )


def _individual_hashes(lock: Lock, version: PlanVersion) -> dict[str, str]:
    """Return the locked hash of each source file that is hashed on its own, by file name."""
    # `all_revisions` has one label for each command and Python file that this version of the plan runs. The lock
    # records their inputs under those labels.
    inputs = lock.inputs_of(version.all_revisions)
    return {key.name: inputs[key].digest for key in sorted(inputs) if key.is_source_code}


def _combined_hashes(lock: Lock, version: PlanVersion) -> dict[str, str]:
    """Return the hashes from older lock formats, each of which covers a Python file and the files that it imports."""
    return {
        key.name: item.digest for key, item in lock.inputs_of(version.all_revisions).items() if key.kind == "imports"
    }
