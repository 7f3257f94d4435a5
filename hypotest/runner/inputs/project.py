"""The user's project: which paths can be inputs, what they are called, and which files a lock covers in advance.

Paths are plain strings here, because pathlib is too slow for a run that reads a million files.
"""

import glob
import os
import re
import subprocess
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from hypotest.files import cache_folder
from hypotest.plan import json_schema

HISTORY_FOLDER = ".hypotest"
"""This folder beside a plan records which run wrote which file."""

SNAPSHOT_FILES, SNAPSHOT_FILE_BYTES, SNAPSHOT_BYTES = 5_000, 1_000_000, 50_000_000
_SNAPSHOT_FILES_IN_FOLDER = 200
_SNAPSHOT_WALK = 50_000

_SYSTEM = re.compile(
    r"/(?:proc|sys|etc|bin|sbin|lib\d*|boot|snap|nix/store|System|Library|Applications|dev(?!/shm/)|run(?!/media/)"
    r"|usr(?!/src/|/local/(?:bin|data|src)/)|var/(?:lib|cache|log|run|db|spool)|private/(?:etc|var/db)"
    r"|opt/(?:nvidia|rocm[^/]*|homebrew|intel))/|(?i:[a-z]:[\\/](?:windows|program files[^\\/]*)[\\/])"
)
_TOOL_FOLDER = re.compile(
    r"__pycache__|\.git|\.hg|\.hypotest|\.nv|\.triton|torchinductor_.*|torch_extensions|\.pytensor|\.matplotlib"
    r"|\.ssh|\.aws|\.gnupg|\.kaggle|\.docker|\.pyenv|\.(?:mypy|pytest|ruff)_cache"
)
_TOOL_CACHE = re.compile(
    r"[\\/]\.(?:cache|config)[\\/](?:matplotlib|fontconfig|pip|uv|wandb|gcloud|git|torch.kernels)$"
)
_TOOL_FILE = re.compile(r"\.netrc|_netrc|\.git(?:config|-credentials)|\.nfs\w+|\.DS_Store|pyvenv\.cfg|.*\.(?:lock|pid)")
_SHARED_LIBRARY = re.compile(r".*\.(?:so(?:\.[\d.]+)?|dylib|dll)")
_PARTS_OF_ENVIRONMENTS = ("bin", "lib", "lib64", "Lib", "Scripts", "include", "share", "etc", "ssl", "conda-meta")
_OF_STUDIES = ("store/study.json", "verdict.pdf")
_HYPOTEST = str(Path(__file__).parents[2])


class Project:
    """The files around one plan.

    Args:
        plan: The plan's file.
        own_folders: The folders that the study itself writes to.
    """

    def __init__(self, plan: Path, own_folders: Iterable[Path]) -> None:
        self.plan_name = plan.name
        self.folder = str(plan.parent.resolve())
        self.root = _repository_of(self.folder, plan.name) or self.folder
        """The git repository that holds the plan, or else the plan's folder."""
        self._own_folders = {_HYPOTEST, *(str(folder.resolve()) for folder in own_folders)}
        self._home = os.path.realpath(os.path.expanduser("~"))
        self._ignored: dict[str, bool] = {}
        self._skipped = {self.root: False}
        self._names: dict[str, str] = {}

    @property
    def history(self) -> Path:
        return Path(self.folder, HISTORY_FOLDER)

    def contains(self, path: str) -> bool:
        return is_within(path, self.root)

    def may_be_input(self, path: str) -> bool:
        """Return whether a file belongs neither to the system, nor to an environment, nor to a tool's own state."""
        folder, name = os.path.split(path)
        if self._is_ignored(folder) or _TOOL_FILE.fullmatch(name):
            return False
        if name in ("token", "stored_tokens") and os.path.basename(folder) == "huggingface":
            return False
        return not _SHARED_LIBRARY.fullmatch(name) or self.contains(path)

    def is_users_file(self, path: str) -> bool:
        """Return whether a file may be an input, and is no plan or result of a study either."""
        is_skipped = self.contains(path) and self._lies_in_skipped_folder(os.path.dirname(path))
        return self.may_be_input(path) and not is_skipped and not self._is_plan(path)

    def is_in_environment(self, program: str) -> bool:
        return _is_environment(os.path.dirname(os.path.dirname(program))) and not _SYSTEM.match(program)

    def name_of(self, path: str) -> str:
        """Return a name for the path that still holds after the project has moved, or on another machine."""
        folder, name = os.path.split(path)
        if folder not in self._names:
            neighbours = os.path.dirname(self.folder)
            if self.contains(folder) or (is_within(folder, neighbours) and not is_within(self._home, neighbours)):
                start = os.path.relpath(folder, self.folder)
            else:
                start = "~" + folder[len(self._home) :] if is_within(folder, self._home) else folder
            self._names[folder] = "" if start == "." else start.replace(os.sep, "/").rstrip("/") + "/"
        return self._names[folder] + name

    def path_of(self, name: str, environment: Mapping[str, str]) -> str | None:
        """Return the path that a name stands for, or None if it starts with a variable that is not set."""
        if name.startswith("${"):
            variable, _, rest = name[2:].partition("}")
            name = environment[variable] + rest if environment.get(variable) else ""
        elif name.startswith("~/"):
            name = self._home + name[1:]
        return os.path.normpath(os.path.join(self.folder, name)) if name else None

    def files_under(self, top: str) -> Iterator[str]:
        """Yield the files that may be inputs, without the plans, locks and results of studies."""
        for folder in self.folders_under(top):
            with suppress(OSError), os.scandir(folder) as entries:
                paths = sorted(entry.path for entry in entries if entry.is_file())
                yield from (path for path in paths if self.may_be_input(path) and not self._is_plan(path))

    def folders_under(self, top: str) -> Iterator[str]:
        """Yield the folders that may hold inputs, the shallowest first."""
        folders = [top]
        for folder in folders:
            if folder != top and self._holds_no_inputs(folder):
                continue
            yield folder
            with suppress(OSError), os.scandir(folder) as entries:
                folders += sorted(entry.path for entry in entries if entry.is_dir(follow_symlinks=False))

    @cached_property
    def small_files(self) -> list[str]:
        """The small files that git does not ignore, which is where code and settings are. Folders of data stay out."""
        listed = _git(self.root, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
        if listed is not None and os.path.exists(os.path.join(self.root, ".git")):
            paths = [os.path.normpath(os.path.join(self.root, name)) for name in set(listed.split("\0")) if name]
        else:
            paths = [path for path, _ in zip(self.files_under(self.root), range(_SNAPSHOT_WALK), strict=False)]
        crowding = Counter(map(os.path.dirname, paths))
        chosen, total = list[str](), 0
        for path in sorted(paths, key=lambda path: (not path.endswith(".py"), path.count(os.sep), path)):
            folder = os.path.dirname(path)
            if crowding[folder] > _SNAPSHOT_FILES_IN_FOLDER and not path.endswith(".py"):
                continue
            if os.path.isfile(path) and self.is_users_file(path):
                size = os.path.getsize(path)
                if size <= SNAPSHOT_FILE_BYTES and total + size <= SNAPSHOT_BYTES:
                    chosen.append(path)
                    total += size
            if len(chosen) == SNAPSHOT_FILES:
                break
        return chosen

    def _lies_in_skipped_folder(self, folder: str) -> bool:
        if folder not in self._skipped:
            parent = os.path.dirname(folder)
            self._skipped[folder] = self._holds_no_inputs(folder) or self._lies_in_skipped_folder(parent)
        return self._skipped[folder]

    def _holds_no_inputs(self, folder: str) -> bool:
        if self._is_ignored(folder) or folder.endswith(("node_modules", ".dist-info")):
            return True
        is_of_a_study = any(os.path.exists(os.path.join(folder, name)) for name in _OF_STUDIES)
        return is_of_a_study and not is_within(self.folder, folder)

    def _is_plan(self, path: str) -> bool:
        if path.endswith(json_schema.FILE) or path == os.path.join(self.folder, self.plan_name):
            return True
        return path.endswith((".yaml", ".yml", ".pdf")) and os.path.exists(f"{os.path.splitext(path)[0]}.lock")

    def _is_ignored(self, folder: str) -> bool:
        if folder not in self._ignored:
            self._ignored[folder] = self._find_whether_ignored(folder)
        return self._ignored[folder]

    def _find_whether_ignored(self, folder: str) -> bool:
        parent, name = os.path.split(folder)
        if is_within(self.folder, folder) and self.contains(folder):
            return False
        if folder in self._own_folders or folder == self._cache or _TOOL_FOLDER.fullmatch(name):
            return True
        if _TOOL_CACHE.search(folder) or (name in _PARTS_OF_ENVIRONMENTS and _is_environment(parent)):
            return True
        if not self.contains(folder) and _SYSTEM.match(folder + os.sep):
            return True
        return parent != folder and not _SYSTEM.match(parent + os.sep) and self._is_ignored(parent)

    @cached_property
    def _cache(self) -> str:
        return str(cache_folder())


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


def _is_environment(folder: str) -> bool:
    """Return whether this is the top of a virtual or conda environment, or of an installation of Python."""
    if folder == "/usr/local" or os.path.dirname(folder) == folder:
        return False
    marks = ("pyvenv.cfg", "conda-meta", "Lib/os.py", "lib/python3*/os.py")
    return any(glob.glob(os.path.join(glob.escape(folder), mark)) for mark in marks)


def _repository_of(folder: str, plan: str) -> str | None:
    """Return the repository's top folder, unless git ignores the plan, as it does a scratch copy under build/."""
    top = _git(folder, "rev-parse", "--show-toplevel")
    if top is None or _git(folder, "check-ignore", "--", plan):
        return None
    return os.path.realpath(top.rstrip("\r\n"))


def _git(folder: str, *arguments: str) -> str | None:
    with suppress(OSError, subprocess.SubprocessError):
        command = ["git", *arguments]
        done = subprocess.run(
            command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=60, check=True
        )
        return os.fsdecode(done.stdout)
    return None
