"""Compute the current hash of each input, and compare a run's record with those hashes.

A file's *fingerprint* is its signature (its size and modification times) together with its hash. Fingerprints are
cached, so that unchanged data is read only once.

An `InputKey` identifies an input by its kind and its name.
Besides a "file", "variable", "program" or "package", an input's kind can be:

- "output": a file that another run wrote.
- "absence": a file that the run looked for and did not find.
- "dotenv": a file of environment variables.
- "listing": the names in a folder that match a pattern.
- "location": an environment variable that says where files are. Only whether it is set counts.
- "imports": a Python file together with the files that it imports.
- "files": a summary of many files under one folder, which is not hashed here.
"""

import fnmatch
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from hypotest.files import decode_text, get_cache_folder, write_atomically
from hypotest.registration.credentials import is_credential_name, mask_credentials
from hypotest.registration.inputs import MISSING, UNSET, InputKey
from hypotest.registration.migration import hash_with_imports
from hypotest.registration.user_code import hash_file
from hypotest.runner.inputs.events import FOLDER, SPECIAL, file_signature
from hypotest.runner.inputs.journal import InputRecord
from hypotest.runner.inputs.output_history import OutputHistory
from hypotest.runner.inputs.packages import InstalledPackages
from hypotest.runner.inputs.project import Project
from hypotest.spec.errors import InputError, RunError

# For a package, `InputKey.installed_in` is one of these three values, or the path of a site-packages folder.
IN_COMMAND_PYTHON = ""
"""The Python on PATH, which commands use."""
IN_HYPOTEST_PYTHON = "(hypotest)"
"""The interpreter that runs hypotest."""
IN_ENVIRONMENT_BIN = "(PATH)"
"""An executable in the `bin` folder of a virtual environment."""
SYSTEM_PROGRAM, IS_SET = "system", "set"
"""Placeholder hashes: for a system program, whose content is ignored, and for a "location" variable that is set."""
FILE_KINDS = ("file", "dotenv", "output", "absence")

_PRINT_VERSION_AND_PATH = "import json, sys; print('\\0' + json.dumps([sys.version.split()[0], sys.path]))"

_MIN_AGE_NANOSECONDS = 2 * 10**9
"""The hash of a file that changed more recently is not saved in the cache.

Some file systems store times so coarsely that a second edit within that time could leave the signature unchanged.
"""
_MAX_SAVED_FILES = 5_000_000

Fingerprint = tuple[str, str]
"""A file's signature, which is the string "size:mtime:ctime", and the hash of its content."""


class InputDifference(NamedTuple):
    """An input with its recorded hash and its current hash."""

    key: InputKey
    before: str
    after: str


class _Interpreter(NamedTuple):
    """A Python interpreter's version, or None if it could not be started, and its `sys.path`."""

    version: str | None
    search_path: list[str]


class InputState:
    """The current state of inputs on this machine. Each hash is cached until `refresh` is called.

    Args:
        project: The plan's project.
        environment: The environment variables that a run would be started with.
        fingerprints: In a worker, the fingerprints that the parent process took when the study started.
    """

    def __init__(
        self, project: Project, environment: Mapping[str, str], fingerprints: dict[str, Fingerprint] | None = None
    ) -> None:
        self.project, self.environment = project, dict(environment)
        self.hash_cache = FingerprintCache(project.top_folder, fingerprints)
        self.packages = InstalledPackages()
        self.output_history = OutputHistory(project)
        """The record of which run wrote which file."""
        self._hypotest_search_path = [os.path.abspath(entry) for entry in sys.path]
        self._digests: dict[InputKey, str | None] = {}

    def refresh(self) -> None:
        self._digests.clear()
        self.packages.refresh()
        self.output_history.refresh()

    def path_of(self, key: InputKey) -> str | None:
        return self.project.path_of(key.name, self.environment)

    def digest(self, key: InputKey) -> str | None:
        """Return the input's current hash, or None if it is unknown here, as for data that only compute nodes have."""
        if key not in self._digests:
            self._digests[key] = self._compute_digest(key)
        return self._digests[key]

    def find_differences(self, record: InputRecord, *, count_rewritten_outputs: bool = False) -> list[InputDifference]:
        """Return the inputs whose current hashes differ from those in the record.

        Args:
            record: The hash of each input that a run used.
            count_rewritten_outputs: Whether it counts as a change if a file that the runs themselves write was
                rewritten or deleted. Callers set this to decide whether a finished run can be reused under a new
                revision.
        """
        differences = []
        for key, recorded in record.items():
            current = self.digest(key)
            if current is None or current == recorded:
                continue
            is_deleted_output = key.kind == "output" and current == MISSING
            if is_deleted_output and not count_rewritten_outputs:
                continue
            # A run may look for a cache file and then create it. That is never a change.
            ignores_writes_by_runs = not count_rewritten_outputs or key.kind == "absence"
            if ignores_writes_by_runs and self.is_written_by_a_run(key):
                continue
            differences.append(InputDifference(key, recorded, current))
        return differences

    def is_written_by_a_run(self, key: InputKey) -> bool:
        """Return whether the input is a file whose current content was written by a run."""
        path = self.path_of(key) if key.kind in FILE_KINDS and not self.output_history.is_empty else None
        return bool(path and self.output_history.writer_of_content(path))

    def label_for_install_folder(self, install_folder: str, *, in_process: bool) -> str:
        """Return the value of `InputKey.installed_in` for a package in this site-packages folder.

        The active environment is not named by its path, so that its packages are later looked up in whichever
        environment is active then. `in_process` says whether hypotest's own interpreter imported the package.
        """
        if in_process and install_folder in self._hypotest_search_path:
            return IN_HYPOTEST_PYTHON
        if not in_process and install_folder in self._command_python.search_path:
            return IN_COMMAND_PYTHON
        return self.project.portable_name(install_folder) or "."  # The name of the plan's own folder is empty.

    def which(self, program: str) -> str | None:
        """Return the path of a program on the PATH with which runs are started, or None if it is not there."""
        return shutil.which(program, path=self.environment.get("PATH"))

    def _compute_digest(self, key: InputKey) -> str | None:
        if key.kind in ("variable", "location"):
            return hash_variable(key, self.environment)
        if key.kind == "program" or key.installed_in == IN_ENVIRONMENT_BIN:
            return self._program_digest(key)
        if key.kind == "package":
            return self._package_version(key)
        path = self.path_of(key)
        if path is None or key.kind == "files":
            return None
        if key.kind == "listing":
            return _hash_listing(path + "/" if key.name.endswith("/") else path)
        # An empty file is only a marker, such as a lock or "done" file, and counts as absent.
        if key.kind == "absence":
            # A file's signature is "size:mtime:ctime". It is empty if the path does not exist, and is FOLDER or
            # SPECIAL for anything but a regular file.
            is_absent = file_signature(path) in ("", FOLDER, SPECIAL) or file_signature(path).startswith("0:")
            return MISSING if is_absent else self.hash_cache.digest(path)
        return self._file_digest(key, path) or self._missing_file_digest(key, path)

    def _file_digest(self, key: InputKey, path: str) -> str | None:
        if key.kind in ("file", "output"):
            return self.hash_cache.digest(path)
        try:
            return hash_with_imports(Path(path)) if key.kind == "imports" else hash_dotenv(path)
        except OSError:
            return None
        except InputError:  # It is no longer valid Python.
            return self.hash_cache.digest(path)

    def _missing_file_digest(self, key: InputKey, path: str) -> str | None:
        """Return `MISSING` if an absent file was deleted, or None if it may just be on another machine.

        It counts as deleted if it belongs to the project, or if its folder exists here. For a name that starts with a
        variable, the folder that the variable names must exist.
        """
        if key.name.startswith("${"):
            variable, _, _ = key.name.removeprefix("${").partition("}")  # The name is "${VARIABLE}/...".
            return MISSING if os.path.exists(self.environment[variable]) else None
        return MISSING if self.project.contains(path) or os.path.isdir(os.path.dirname(path)) else None

    def _program_digest(self, key: InputKey) -> str | None:
        path = self.which(key.name)
        if path is None:
            return None
        # `can_be_input` is false for the files of the operating system, of Python environments and of tools.
        if key.kind == "program" and not self.project.can_be_input(os.path.realpath(path)):
            return SYSTEM_PROGRAM
        digest = self.hash_cache.digest(path)
        # A Python environment's program is recorded as a package, with a short hash in place of a version.
        return digest[:12] if digest and key.installed_in == IN_ENVIRONMENT_BIN else digest

    def _package_version(self, key: InputKey) -> str | None:
        if key.name == "python":
            return self._command_python.version if key.installed_in == IN_COMMAND_PYTHON else None
        if key.installed_in == IN_HYPOTEST_PYTHON:
            install_folders = self._hypotest_search_path
        elif key.installed_in == IN_COMMAND_PYTHON:
            install_folders = self._command_python.search_path
        else:
            folder = self.project.path_of(key.installed_in, self.environment)
            install_folders = [folder] if folder and os.path.isdir(folder) else []
        if not install_folders:
            return None
        return self.packages.find_version(key.name, install_folders) or MISSING

    @cached_property
    def _command_python(self) -> _Interpreter:
        """The version and `sys.path` of the interpreter that `python` refers to in a command."""
        python = self.which("python") or self.which("python3")
        with suppress(OSError, ValueError, subprocess.SubprocessError):
            result = subprocess.run(
                [python or "python", "-c", _PRINT_VERSION_AND_PATH],
                cwd=self.project.plan_folder,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=60,
            )
            _, _, description = result.stdout.rpartition(b"\0")  # Skip whatever Python printed at startup.
            version, search_path = json.loads(description)
            return _Interpreter(version, [entry for entry in search_path if entry])
        return _Interpreter(None, [])


def hash_text(text: str) -> str:
    """Return the SHA-256 of a string, in hexadecimal."""
    return hashlib.sha256(os.fsencode(text)).hexdigest()


def hash_variable(key: InputKey, environment: Mapping[str, str]) -> str | None:
    """Return the hash of an input of the kind "variable" or "location", or None if it is a credential."""
    if is_credential_name(key.name):  # Older formats recorded credentials too, but they are not compared.
        return None
    if key.name not in environment:
        return UNSET
    assignment = mask_credentials(f"{key.name}={environment[key.name]}")
    _, _, masked_value = assignment.partition("=")
    return IS_SET if key.kind == "location" else hash_text(masked_value)


def is_dotenv(path: str) -> bool:
    """Return whether a file's name marks it as a dotenv file, which holds environment variables."""
    name = os.path.basename(path)
    return name.startswith(".env") or name.endswith(".env")


def hash_dotenv(path: str) -> str:
    """Return a hash of a dotenv file without its comments and credentials, so that an API key may be rotated."""
    lines = []
    for line in decode_text(Path(path).read_bytes()).splitlines():
        assignment = re.match(r"\s*(?:export\s+)?(\w+)\s*=", line)
        is_comment = line.lstrip().startswith("#")
        sets_credential = assignment and is_credential_name(assignment[1])
        if line.strip() and not is_comment and not sets_credential:
            lines.append(mask_credentials(line.strip()))
    return hash_text("\n".join(lines))


def _hash_listing(pattern: str) -> str | None:
    """Return a hash of the file names that match `FOLDER/*.SUFFIX`, or of the subfolder names for `FOLDER/*/`."""
    folder, name_pattern = os.path.split(pattern.rstrip("/"))
    with suppress(OSError), os.scandir(folder) as entries:
        names = [entry.name for entry in entries if entry.is_dir() == pattern.endswith("/")]
        matching = (name for name in fnmatch.filter(names, name_pattern) if not name.startswith((".", "__pycache__")))
        return hash_text("/".join(sorted(matching)))
    return None


class FingerprintCache:
    """The cache of file hashes for one project.

    Args:
        project_folder: The project's folder, from which the name of the cache file is derived.
        earlier_fingerprints: Fingerprints that another process took. If a file has changed since, they still give the
            hash of what a run read.
    """

    def __init__(self, project_folder: str, earlier_fingerprints: dict[str, Fingerprint] | None = None) -> None:
        self._project_folder = project_folder
        self._taken_earlier = dict(earlier_fingerprints or {})
        self._taken_by_this_process: dict[str, Fingerprint] = {}
        self._is_cache_file_current = True

    def digest(self, path: str) -> str | None:
        """Return the hash of the file as it is now, or None if there is no such file."""
        return self.digest_for_signature(path, file_signature(path))

    def fingerprint(self, path: str) -> Fingerprint | None:
        current = file_signature(path)
        digest = self.digest_for_signature(path, current)
        return (current, digest) if digest else None

    def digest_for_signature(self, path: str, expected_signature: str) -> str | None:
        """Return the hash that the file had when it had this signature, or None if that is no longer known."""
        if expected_signature in ("", FOLDER, SPECIAL):  # The path is missing, or is not a regular file.
            return None
        for fingerprints in (self._taken_by_this_process, self._taken_earlier, self._cached_on_disk):
            cached = fingerprints.get(path)
            if cached:
                cached_signature, cached_digest = cached
                if cached_signature == expected_signature:
                    return cached_digest
        digest = hash_file(Path(path))
        if digest is None or file_signature(path) != expected_signature:
            return None
        if path in self._taken_by_this_process:
            self._taken_earlier[path] = self._taken_by_this_process[path]
        self._taken_by_this_process[path] = expected_signature, digest
        _size, _mtime, ctime = expected_signature.split(":")
        if int(ctime) < time.time_ns() - _MIN_AGE_NANOSECONDS:
            self._cached_on_disk[path] = expected_signature, digest
            self._is_cache_file_current = False
        return digest

    def save(self) -> None:
        if not self._is_cache_file_current:
            latest = dict(list(self._cached_on_disk.items())[-_MAX_SAVED_FILES:])
            with suppress(RunError):  # Without a writable cache, the files are simply read again.
                write_atomically(self._cache_file, json.dumps(latest).encode())
            self._is_cache_file_current = True

    @cached_property
    def _cache_file(self) -> Path:
        project_hash = hashlib.sha256(os.fsencode(self._project_folder)).hexdigest()[:32]
        return get_cache_folder() / "fingerprints" / f"{project_hash}.json"

    @cached_property
    def _cached_on_disk(self) -> dict[str, Fingerprint]:
        with suppress(OSError, ValueError, TypeError):
            return dict(json.loads(self._cache_file.read_bytes()))
        return {}
