"""The user's project: which paths can be inputs, their portable names, and which files a lock's snapshot covers.

A portable name is a way of writing a path that stays valid if the project is moved. When a plan is locked, no run has
shown yet which files are inputs, so the lock takes a snapshot: the hashes of all the project's small files.

Paths are plain strings here, because pathlib is too slow for a run that reads a million files.
"""

import glob
import itertools
import os
import re
import subprocess
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from hypotest.files import get_cache_folder
from hypotest.plan import json_schema

HISTORY_FOLDER = ".hypotest"
"""The folder beside a plan that records which run wrote which file."""

# Limits on the files in a snapshot.
MAX_SNAPSHOT_FILES = 5_000
MAX_SNAPSHOT_FILE_BYTES = 1_000_000
MAX_SNAPSHOT_BYTES = 50_000_000
_MAX_SNAPSHOT_FILES_IN_FOLDER = 200
_MAX_FILES_SEARCHED = 50_000

_SYSTEM_PATH = re.compile(
    r"/(?:proc|sys|etc|bin|sbin|lib\d*|boot|snap|nix/store|System|Library|Applications|dev(?!/shm/)|run(?!/media/)"
    r"|usr(?!/src/|/local/(?:bin|data|src)/)|var/(?:lib|cache|log|run|db|spool)|private/(?:etc|var/db)"
    r"|opt/(?:nvidia|rocm[^/]*|homebrew|intel))/|(?i:[a-z]:[\\/](?:windows|program files[^\\/]*)[\\/])"
)
# The next three patterns match where tools such as git, pip and compilers keep their caches, settings and credentials.
_TOOL_FOLDER = re.compile(
    r"__pycache__|\.git|\.hg|\.hypotest|\.nv|\.triton|torchinductor_.*|torch_extensions|\.pytensor|\.matplotlib"
    r"|\.ssh|\.aws|\.gnupg|\.kaggle|\.docker|\.pyenv|\.(?:mypy|pytest|ruff)_cache"
)
_TOOL_CACHE = re.compile(
    r"[\\/]\.(?:cache|config)[\\/](?:matplotlib|fontconfig|pip|uv|wandb|gcloud|git|torch.kernels)$"
)
_TOOL_FILE = re.compile(r"\.netrc|_netrc|\.git(?:config|-credentials)|\.nfs\w+|\.DS_Store|pyvenv\.cfg|.*\.(?:lock|pid)")
_SHARED_LIBRARY = re.compile(r".*\.(?:so(?:\.[\d.]+)?|dylib|dll)")
_ENVIRONMENT_SUBFOLDERS = ("bin", "lib", "lib64", "Lib", "Scripts", "include", "share", "etc", "ssl", "conda-meta")
_STUDY_OUTPUT_MARKERS = ("store/study.json", "verdict.pdf")
"""A folder that contains one of these files holds a study's trials or its report."""
_HYPOTEST_FOLDER = str(Path(__file__).parents[2])


class Project:
    """The files around one plan.

    Args:
        plan: The plan's file.
        output_folders: The folders that the study itself writes to. They hold no inputs.
    """

    def __init__(self, plan: Path, output_folders: Iterable[Path]) -> None:
        self.plan_name = plan.name
        self.plan_folder = str(plan.parent.resolve())
        self.top_folder = _find_repository_root(self.plan_folder, plan.name) or self.plan_folder
        """The git repository that holds the plan, or else the plan's folder."""
        self._excluded_folders = {_HYPOTEST_FOLDER, *(str(folder.resolve()) for folder in output_folders)}
        self._home = os.path.realpath(os.path.expanduser("~"))
        self._is_tool_or_system_cache: dict[str, bool] = {}
        """For each folder, whether it belongs to the system, a tool or hypotest, so that no file in it is an input."""
        self._is_skipped_cache = {self.top_folder: False}
        """For each folder, whether a search of the project skips it. It may be a tool's, or hold a study's outputs."""
        self._name_prefixes: dict[str, str] = {}
        """For each folder, the prefix of its files' portable names."""

    @property
    def history_folder(self) -> Path:
        return Path(self.plan_folder, HISTORY_FOLDER)

    def contains(self, path: str) -> bool:
        return is_within(path, self.top_folder)

    def can_be_input(self, path: str) -> bool:
        """Return whether a file can be an input. System files, environments and tools' state files cannot."""
        folder, name = os.path.split(path)
        if self._is_tool_or_system_folder(folder) or _TOOL_FILE.fullmatch(name):
            return False
        if name in ("token", "stored_tokens") and os.path.basename(folder) == "huggingface":
            return False
        return not _SHARED_LIBRARY.fullmatch(name) or self.contains(path)

    def may_hold_inputs(self, folder: str) -> bool:
        """Return whether an ordinary file in this folder could be an input."""
        return self.can_be_input(os.path.join(folder, "any_ordinary_name"))

    def is_users_file(self, path: str) -> bool:
        """Return whether a file can be an input, and is also neither a plan nor the output of a study."""
        is_skipped = self.contains(path) and self._is_in_skipped_folder(os.path.dirname(path))
        return self.can_be_input(path) and not is_skipped and not self._is_plan(path)

    def is_in_environment(self, program: str) -> bool:
        """Return whether a program is installed in a virtual or conda environment."""
        return _is_environment(os.path.dirname(os.path.dirname(program))) and not _SYSTEM_PATH.match(program)

    def portable_name(self, path: str) -> str:
        """Return a portable name for a path, which stays valid if the project is moved or copied to another machine.

        Paths in or next to the project are named relative to the plan's folder, and other paths under the home folder
        start with `~`.
        """
        folder, name = os.path.split(path)
        if folder not in self._name_prefixes:
            parent = os.path.dirname(self.plan_folder)
            # Folders beside the plan's folder usually move with it. That is not so if the plan's folder is directly in
            # the home folder, or higher up.
            is_next_to_project = is_within(folder, parent) and not is_within(self._home, parent)
            if self.contains(folder) or is_next_to_project:
                prefix = os.path.relpath(folder, self.plan_folder)
            elif is_within(folder, self._home):
                prefix = "~" + folder[len(self._home) :]
            else:
                prefix = folder
            self._name_prefixes[folder] = "" if prefix == "." else prefix.replace(os.sep, "/").rstrip("/") + "/"
        return self._name_prefixes[folder] + name

    def path_of(self, name: str, environment: Mapping[str, str]) -> str | None:
        """Return the path for a portable name, or None if the name starts with a variable that is not set."""
        if name.startswith("${"):  # The name starts with an environment variable, as in "${DATA}/train.csv".
            variable, _, rest = name.removeprefix("${").partition("}")
            name = environment[variable] + rest if environment.get(variable) else ""
        elif name.startswith("~/"):
            name = self._home + name.removeprefix("~")
        return os.path.normpath(os.path.join(self.plan_folder, name)) if name else None

    def files_under(self, top: str) -> Iterator[str]:
        """Yield the files under a folder that can be inputs, leaving out plans, locks and the outputs of studies."""
        for folder in self.folders_under(top):
            with suppress(OSError), os.scandir(folder) as entries:
                paths = sorted(entry.path for entry in entries if entry.is_file())
                yield from (path for path in paths if self.can_be_input(path) and not self._is_plan(path))

    def folders_under(self, top: str) -> Iterator[str]:
        """Yield `top` and the folders under it that may hold inputs, in breadth-first order."""
        folders = [top]
        for folder in folders:  # The list grows during the loop.
            if folder != top and self._is_skipped_in_searches(folder):
                continue
            yield folder
            with suppress(OSError), os.scandir(folder) as entries:
                folders += sorted(entry.path for entry in entries if entry.is_dir(follow_symlinks=False))

    @cached_property
    def small_files(self) -> list[str]:
        """The project's small files that git does not ignore, which is where code and configuration are found.

        A lock's snapshot covers these files. Folders with many files are taken to hold data, and only their Python
        files are included.
        """
        git_files = _run_git(self.top_folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
        if git_files is not None and os.path.exists(os.path.join(self.top_folder, ".git")):
            paths = [
                os.path.normpath(os.path.join(self.top_folder, name)) for name in set(git_files.split("\0")) if name
            ]
        else:
            paths = list(itertools.islice(self.files_under(self.top_folder), _MAX_FILES_SEARCHED))
        files_per_folder = Counter(map(os.path.dirname, paths))
        selected: list[str] = []
        total_bytes = 0
        # In case a limit is reached, Python files come first, and then the files that are least deeply nested.
        for path in sorted(paths, key=lambda path: (not path.endswith(".py"), path.count(os.sep), path)):
            folder = os.path.dirname(path)
            if files_per_folder[folder] > _MAX_SNAPSHOT_FILES_IN_FOLDER and not path.endswith(".py"):
                continue
            if os.path.isfile(path) and self.is_users_file(path):
                size = os.path.getsize(path)
                if size <= MAX_SNAPSHOT_FILE_BYTES and total_bytes + size <= MAX_SNAPSHOT_BYTES:
                    selected.append(path)
                    total_bytes += size
            if len(selected) == MAX_SNAPSHOT_FILES:
                break
        return selected

    def _is_in_skipped_folder(self, folder: str) -> bool:
        if folder not in self._is_skipped_cache:
            parent = os.path.dirname(folder)
            self._is_skipped_cache[folder] = self._is_skipped_in_searches(folder) or self._is_in_skipped_folder(parent)
        return self._is_skipped_cache[folder]

    def _is_skipped_in_searches(self, folder: str) -> bool:
        if self._is_tool_or_system_folder(folder) or folder.endswith(("node_modules", ".dist-info")):
            return True
        is_study_output = any(os.path.exists(os.path.join(folder, name)) for name in _STUDY_OUTPUT_MARKERS)
        return is_study_output and not is_within(self.plan_folder, folder)

    def _is_plan(self, path: str) -> bool:
        """Return whether a file is a plan, the JSON schema of plans, or a plan's PDF.

        Other plans and PDFs are recognised by their locks: `NAME.yaml` and `NAME.pdf` count if `NAME.lock` exists.
        """
        if path.endswith(json_schema.SCHEMA_FILE_NAME) or path == os.path.join(self.plan_folder, self.plan_name):
            return True
        return path.endswith((".yaml", ".yml", ".pdf")) and os.path.exists(f"{os.path.splitext(path)[0]}.lock")

    def _is_tool_or_system_folder(self, folder: str) -> bool:
        if folder not in self._is_tool_or_system_cache:
            self._is_tool_or_system_cache[folder] = self._compute_is_tool_or_system_folder(folder)
        return self._is_tool_or_system_cache[folder]

    def _compute_is_tool_or_system_folder(self, folder: str) -> bool:
        parent, name = os.path.split(folder)
        # These are the folders from the project's top folder down to the plan's folder.
        leads_to_plan = is_within(self.plan_folder, folder) and self.contains(folder)
        if leads_to_plan:
            return False
        if folder in self._excluded_folders or folder == self._cache_folder or _TOOL_FOLDER.fullmatch(name):
            return True
        if _TOOL_CACHE.search(folder) or (name in _ENVIRONMENT_SUBFOLDERS and _is_environment(parent)):
            return True
        if not self.contains(folder) and _SYSTEM_PATH.match(folder + os.sep):
            return True
        # A folder otherwise gets its parent's result. That is not so if the parent is a system folder, because some
        # of their subfolders, such as /dev/shm, may hold the user's data.
        if parent == folder or _SYSTEM_PATH.match(parent + os.sep):
            return False
        return self._is_tool_or_system_folder(parent)

    @cached_property
    def _cache_folder(self) -> str:
        return str(get_cache_folder())


def is_within(path: str, folder: str) -> bool:
    """Return whether a path is the folder itself or lies under it."""
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


def _is_environment(folder: str) -> bool:
    """Return whether this is the top of a virtual or conda environment, or of an installation of Python."""
    if folder == "/usr/local" or os.path.dirname(folder) == folder:
        return False
    markers = ("pyvenv.cfg", "conda-meta", "Lib/os.py", "lib/python3*/os.py")
    return any(glob.glob(os.path.join(glob.escape(folder), marker)) for marker in markers)


def _find_repository_root(folder: str, plan_name: str) -> str | None:
    """Return the root of the plan's git repository. A plan that git ignores, such as a copy in build/, has none."""
    top = _run_git(folder, "rev-parse", "--show-toplevel")
    if top is None or _run_git(folder, "check-ignore", "--", plan_name):
        return None
    return os.path.realpath(top.rstrip("\r\n"))


def _run_git(folder: str, *arguments: str) -> str | None:
    """Return the output of a git command, or None if it fails."""
    with suppress(OSError, subprocess.SubprocessError):
        command = ["git", *arguments]
        result = subprocess.run(
            command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=60, check=True
        )
        return os.fsdecode(result.stdout)
    return None
