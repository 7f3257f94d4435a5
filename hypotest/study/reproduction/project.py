"""Find the code and data that a report's runs need, and check each of them against the lock.

Only these files are copied into the folder in which the runs are made again. The rest of the author's project may hold
results that a script has cached. A run that found them would repeat the author's numbers without measuring anything.
"""

import hashlib
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from hypotest.plan.paths import resolve_path
from hypotest.registration.inputs import MISSING, SOURCE_SUFFIXES, UNSET, InputKey, salt_digest
from hypotest.registration.migration import combine_digests, read_with_imports
from hypotest.registration.user_code import hash_content, hash_file, iter_plan_functions
from hypotest.runner.inputs.lock_summaries import hash_folder_contents
from hypotest.runner.inputs.state import hash_dotenv, hash_variable
from hypotest.sources.networks.files import list_input_paths
from hypotest.spec.data import HUB_PREFIX
from hypotest.spec.errors import InputError
from hypotest.spec.formatting import format_list
from hypotest.spec.functions import is_function_reference, parse_function_reference
from hypotest.spec.notes import Note
from hypotest.study.reproduction.report import VerifiedReport

_FOLDER_MARKERS = ("store/study.json", "verdict.pdf", "pyvenv.cfg", "conda-meta")
"""Files that mark a folder as a study's output or as a Python environment."""
_MAX_LISTED_PROBLEMS = 50


@dataclass
class ProjectFiles:
    """The files that the runs need. A name is a path that starts at the plan's folder, and may begin with `..`.

    Attributes:
        attached: The content of each source file that comes from the PDF.
        copied: The location of each file that comes from the author's project.
        folders: The names of the subfolders of the plan's folder. A script may expect to be able to write into them.
        listing: A line for each file or folder that says where it comes from, and whether it was checked.
        locked_digests: The lock's hash for each input that was found to match it.
        notes: Remarks on what could not be checked.
    """

    attached: dict[str, bytes] = field(default_factory=dict)
    copied: dict[str, Path] = field(default_factory=dict)
    folders: list[str] = field(default_factory=list)
    listing: list[str] = field(default_factory=list)
    locked_digests: dict[str, str] = field(default_factory=dict)
    notes: list[Note] = field(default_factory=list)

    @property
    def fingerprint(self) -> str:
        """A hash that changes if any of the files does."""
        stats = {name: path.stat() for name, path in self.copied.items() if name not in self.locked_digests}
        file_signatures = [(name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in stats.items()]
        return hashlib.sha256(repr((self.attached, self.locked_digests, sorted(file_signatures))).encode()).hexdigest()

    def nested_plan_folder(self, root_folder: Path, original: Path | None) -> Path:
        """Return a folder for the plan that is so deep under `root_folder` that no file's name leads out of it.

        For example, "../../data.csv" needs a depth of two. The folders are named after the last parts of `original`,
        which is the plan's folder in the author's project. Any further ones are called "plan".
        """
        depth = max((PurePosixPath(name).parts.count("..") for name in (*self.attached, *self.copied)), default=0)
        original_parts = original.parts[1:] if original else ()
        parts = [*["plan"] * depth, *original_parts]
        return root_folder.joinpath(*parts[len(parts) - depth :])

    def write(self, plan_folder: Path) -> None:
        """Write the files around a plan folder that comes from `nested_plan_folder`."""
        for name in (".", *self.folders):
            (plan_folder / name).mkdir(parents=True, exist_ok=True)
        for name in (*self.copied, *self.attached):
            target = Path(os.path.normpath(plan_folder / name))
            target.parent.mkdir(parents=True, exist_ok=True)
            if name in self.attached:
                target.write_bytes(self.attached[name])
                if self.attached[name].startswith(b"#!"):  # An attachment does not record that it was executable.
                    target.chmod(0o755)
            else:
                shutil.copy(self.copied[name], target)


def find_project_files(report: VerifiedReport) -> ProjectFiles:
    """Return the files that the report's runs need, from its attachments and from the author's project.

    Raises:
        InputError: If any input is missing or differs from the lock. The message names each of them.
    """
    finder = _FileFinder(report)
    finder.find_all()
    if finder.problems:
        listed = finder.problems[:_MAX_LISTED_PROBLEMS]
        if len(finder.problems) > len(listed):
            listed.append(f"... and {len(finder.problems) - len(listed):,} more.")
        remedy = "Ask the author for the project as it was when the study ran, and give its folder to --project."
        if report.plan_folder:
            remedy += f" Relative paths were taken to start at {report.plan_folder}."
        lines = "".join(f"\n  {make_printable(problem)}" for problem in listed)
        raise InputError(
            f"The report cannot be reproduced, because of these inputs:{lines}", remedy, code="inputs_unavailable"
        )
    return finder.files


def make_printable(text: str) -> str:
    """Escape control characters, with which a stranger's text could hide other lines on a terminal."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def _relative_name(name: str) -> str | None:
    """Return a relative path in normal form, in which `..` occurs only at the start. Return None for any other path."""
    if name.startswith(("/", "~", "${")) or any(character in name for character in "\\:\0"):
        return None
    return PurePosixPath(os.path.normpath(name).replace(os.sep, "/")).as_posix()


def _walk_files(root_folder: Path) -> Iterator[Path]:
    """Yield the files under a folder, except in hidden folders, Python environments and the outputs of studies."""
    for folder, subfolders, names in os.walk(root_folder):
        subfolders[:] = sorted(name for name in subfolders if _is_ordinary_folder(Path(folder, name)))
        yield from filter(Path.is_file, (Path(folder, name) for name in sorted(names)))


def _is_ordinary_folder(path: Path) -> bool:
    is_marked = any((path / marker).exists() for marker in _FOLDER_MARKERS)
    return path.is_dir() and not is_marked and not path.name.startswith((".", "__pycache__"))


class _FileFinder:
    """Collects the `ProjectFiles` of a report, and a description of each input that is missing or differs."""

    def __init__(self, report: VerifiedReport) -> None:
        self.files = ProjectFiles()
        self.problems: list[str] = []
        self._report = report
        self._plan_folder = report.plan_folder
        self._lock = report.reported_run.lock
        self._handled_names: set[str] = set()  # The names that are already in the listing or among the problems.

    def find_all(self) -> None:
        version = self._report.version
        self._add_attachments()
        for key, locked in sorted(self._lock.inputs_of(version.all_revisions).items()):
            # An "imports" input is a Python file that an older lock hashed together with the files that it imports.
            if key.kind in ("file", "dotenv", "imports") and locked.digest != MISSING:
                self._add_locked_file(key, locked.digest)
            elif key.kind == "files":
                # The lock has one hash for many files under one folder.
                self._add_locked_folder(key.name, locked.digest)
            elif key.kind in ("variable", "location"):
                # A "location" is an environment variable that holds a path.
                self._check_variable(key, locked.digest)
        for _key_path, function_reference, _options in iter_plan_functions(version.plan):
            self._add_without_hash_check(parse_function_reference(function_reference).file, "not in the lock")
        if version.plan.models:
            self._add_data_and_checkpoints()
        # A plan has revisions only if it runs commands or Python files of the author.
        if self._plan_folder and version.all_revisions:
            self.files.folders = sorted(path.name for path in self._plan_folder.iterdir() if _is_ordinary_folder(path))
            if not version.format_features.observes_inputs:
                self._add_unobserved_files(self._plan_folder)

    def _add_attachments(self) -> None:
        """Add the attached source files, which `verify` has checked. Only relative paths are ever written."""
        attachment_contents = self._report.code.files
        for file in self._report.code.locked_files:
            name = _relative_name(file.path)
            if file.attachment and name and name.lower().endswith(SOURCE_SUFFIXES) and name not in self.files.attached:
                self.files.attached[name] = attachment_contents[file.attachment]
                self._add_to_listing(name, f"attached as {file.attachment}, matches the lock")

    def _add_locked_file(self, key: InputKey, locked_digest: str) -> None:
        path = self._locate(key.name)
        name = _relative_name(key.name)
        digest, paths = self._hash_input(key, path) if path and path.is_file() else (None, [])
        matches = self._matches(digest, locked_digest)
        if name in self.files.attached:
            if digest and not matches:
                text = f"The project's {key.name} differs from the lock, so the attached version is used instead."
                self.files.notes.append(Note("attachment_preferred", text))
        elif not matches:
            self._handled_names.add(name or key.name)
            self.problems.append(f"{key.label} {'differs from its hash in the lock' if digest else 'is missing'}.")
        else:
            assert path
            self.files.locked_digests[name or key.name] = locked_digest
            for file in paths:
                file_name = key.name if file == path else _name_of_other_file(key.name, path.resolve(), file)
                self._add_to_copied(file_name, file)
                self._add_to_listing(file_name, "matches the lock")

    def _hash_input(self, key: InputKey, path: Path) -> tuple[str | None, list[Path]]:
        """Return the hash of an input, and the files that it covers. Older locks hash a file with its imports.

        If the file cannot be read or parsed, the result is its plain hash, or None, with no files.
        """
        try:
            if key.kind != "imports":
                return hash_dotenv(str(path)) if key.kind == "dotenv" else hash_file(path), [path]
            contents = read_with_imports(path.resolve())
        except (OSError, InputError):
            return hash_file(path), []
        return combine_digests(hash_content(content, ".py") for content in contents.values()), list(contents)

    def _add_locked_folder(self, name: str, locked_digest: str) -> None:
        """Add a folder of many data files, for which the lock has one hash of those that the runs read."""
        folder = self._locate(name)
        if not folder or not folder.is_dir():
            self.problems.append(f"The folder {name} is missing.")
            return
        paths = {name.removeprefix("./") + path.relative_to(folder).as_posix(): path for path in _walk_files(folder)}
        digests = {
            InputKey("file", file_name): str(hash_file(path))
            for file_name, path in paths.items()
            if file_name not in self._handled_names
        }
        for key in digests:
            self._add_to_copied(key.name, paths[key.name])
        if self._matches(hash_folder_contents(digests), locked_digest):
            self._add_to_listing(name, "matches the lock")
            return
        self._add_to_listing(name, "DOES NOT MATCH the lock as a whole")
        text = (
            f"The files under {name} do not match the lock's hash of them. Either they have changed, or the folder "
            "also holds files that the author's runs did not read."
        )
        self.files.notes.append(Note("folder_not_confirmed", text))

    def _check_variable(self, key: InputKey, locked_digest: str) -> None:
        """Note a variable that differs. Many, such as those that choose a GPU, differ between machines by nature."""
        digest = hash_variable(key, os.environ)
        if digest is not None and not self._matches(digest, locked_digest):
            here = "is not set here" if digest == UNSET else "has another value here"
            text = f"The author's runs read {key.label}, which {here}."
            self.files.notes.append(Note("variable_differs", text))

    def _add_data_and_checkpoints(self) -> None:
        """Add the files that hypotest itself reads. The lock has hashes of their contents as tensors, not as files."""
        check_status = "checked against the lock once it is loaded"
        for path in list_input_paths(self._report.reported_run.design):
            location = self._locate(path)
            exists_as_written = location and location.exists()
            path_without_part = path.rpartition("#")[0] or path  # FILE#PART names a part of a checkpoint.
            self._add_without_hash_check(path if exists_as_written else path_without_part, check_status)
        for model in self._report.version.plan.models.values():
            for reference in (model.architecture, model.data.tokenizer, model.data.label_defining_hub_model):
                if reference and reference.startswith(HUB_PREFIX) and not is_function_reference(reference):
                    location = self._locate(reference.removeprefix(HUB_PREFIX))
                    if location and location.is_dir():  # It is a local folder, and not a repository on the Hub.
                        self._add_without_hash_check(reference.removeprefix(HUB_PREFIX), check_status)

    def _add_without_hash_check(self, name: str, check_status: str) -> None:
        """Add a file or folder that the plan names, unless it was added already."""
        if (_relative_name(name) or name) in self._handled_names:
            return
        path = self._locate(name)
        if not path or not path.exists():
            self._handled_names.add(_relative_name(name) or name)
            self.problems.append(f"{name} is missing.")
            return
        if path.is_dir():
            for file in _walk_files(path):
                self._add_to_copied(f"{name}/{file.relative_to(path).as_posix()}", file)
        elif path.is_file():
            self._add_to_copied(name, path)
        self._add_to_listing(name, check_status)

    def _add_unobserved_files(self, folder: Path) -> None:
        """Add all other files, because a lock before format 3 may not list everything that the runs used."""
        unchecked_names = []
        for path in _walk_files(folder):
            name = path.relative_to(folder).as_posix()
            is_plan_or_lock = path.suffix in (".yaml", ".yml", ".lock") and path.with_suffix(".lock").exists()
            if name in self._handled_names or name in self.files.copied or is_plan_or_lock:
                continue
            unchecked_names.append(name)
            self._add_to_copied(name, path)
            if name.lower().endswith(SOURCE_SUFFIXES):
                self._add_to_listing(name, "not in the lock")
        if unchecked_names:
            text = (
                "This report's release did not observe which files the runs read, so these were copied without being "
                f"checked: {format_list(unchecked_names, 5)}. Make sure that the code reads no saved results from them."
            )
            self.files.notes.append(Note("files_not_locked", text))

    def _locate(self, name: str) -> Path | None:
        """Return the absolute path on this machine for a path from the lock.

        The result is None if the path is relative and no project was given, or if it cannot be resolved, for example
        because it uses an environment variable that is not set.
        """
        if self._plan_folder is None and _relative_name(name):
            return None
        try:
            path = resolve_path(name, self._plan_folder or Path())
        except InputError:
            return None
        return path if path.is_absolute() else None

    def _matches(self, digest: str | None, locked_digest: str) -> bool:
        return digest is not None and locked_digest in (digest, salt_digest(digest, self._lock.salt))

    def _add_to_copied(self, name: str, path: Path) -> None:
        """Add a file to those that will be copied. A file whose path is not relative is read where it is."""
        relative_name = _relative_name(name)
        if relative_name and relative_name not in self.files.attached:
            self.files.copied[relative_name] = path

    def _add_to_listing(self, name: str, check_status: str) -> None:
        name = _relative_name(name) or name
        if name not in self._handled_names:
            self._handled_names.add(name)
            self.files.listing.append(f"{name} ({check_status})")


def _name_of_other_file(name: str, path: Path, other: Path) -> str:
    """Return the name of the file `other`, given that the file at `path` is called `name`.

    For example, if /project/src/a.py is called "src/a.py", then /project/src/utils/b.py is called "src/utils/b.py".
    """
    return (PurePosixPath(name).parent / Path(os.path.relpath(other, path.parent)).as_posix()).as_posix()
