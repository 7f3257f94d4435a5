"""Find which installed package a file belongs to, and which version of that package is installed.

An *install folder* is any folder that contains `.dist-info` folders. That covers the target of `pip install --target`
as well as the `site-packages` of an environment.
"""

import base64
import csv
import hashlib
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

_STARTUP_HOOK_PREFIXES = ("_distutils_hack", "_virtualenv", "__editable__", "_editable_impl")
_HYPOTEST_DISTRIBUTIONS = ("hypotest-verdicts", "hypotest-verifier")


class Distribution:
    """One installed package, as its `.dist-info` folder describes it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        # The folder is called NAME-VERSION.dist-info. The name is normalised as PyPI does it.
        self.name = re.sub(r"[-_.]+", "-", folder.name.removesuffix(".dist-info").partition("-")[0]).lower()

    @cached_property
    def record_text(self) -> str:
        """The contents of the package's RECORD file, which lists its files with their hashes."""
        return self._read_metadata("RECORD")

    @cached_property
    def top_level_names(self) -> set[str]:
        """The top-level modules and folders that the package installs."""
        # Each line of RECORD starts with a path. This takes "numpy" from "numpy/core.py", and "six" from "six.py".
        names_in_record = re.findall(r"(?m)^[^/,.\n]+", self.record_text)
        return set(names_in_record or self._read_metadata("top_level.txt").split() or [self.name])

    @cached_property
    def version(self) -> str:
        """The version, plus the commit if it was installed from a repository, and a hash of any edits made since."""
        match = re.search(r"(?m)^Version: *(\S+)", self._read_metadata("METADATA"))
        _, _, version_in_folder_name = self._folder.stem.partition("-")
        parts = [match[1] if match else version_in_folder_name]
        with suppress(ValueError, LookupError, TypeError):
            parts.append(f"commit {json.loads(self._read_metadata('direct_url.json'))['vcs_info']['commit_id'][:12]}")
        edited_file_hashes = "".join(self._hash_edited_sources())
        if edited_file_hashes:
            parts.append(f"edited {hashlib.sha256(edited_file_hashes.encode()).hexdigest()[:8]}")
        return " ".join(parts)

    def _hash_edited_sources(self) -> Iterable[str]:
        """Yield the hash of each Python file that no longer matches its hash in RECORD."""
        install_time = (self._folder / "RECORD").stat().st_mtime_ns if self.record_text else 0
        install_folder = str(self._folder.parent)
        python_file_rows = (line for line in self.record_text.splitlines() if ".py,sha256=" in line)
        for name, recorded, *_ in csv.reader(python_file_rows):
            path = f"{install_folder}/{name}"
            with suppress(OSError):
                if os.stat(path).st_mtime_ns > install_time:
                    digest = base64.urlsafe_b64encode(hashlib.sha256(Path(path).read_bytes()).digest())
                    current = f"sha256={digest.decode().rstrip('=')}"
                    if current != recorded:
                        yield current

    def _read_metadata(self, name: str) -> str:
        with suppress(OSError):
            return (self._folder / name).read_text("utf-8", errors="replace")
        return ""


class InstalledPackages:
    """An index of the installed packages. Each install folder is read once, and again only after it has changed."""

    def __init__(self) -> None:
        self._distributions_by_folder: dict[str, dict[str, Distribution]] = {}
        self._folder_mtimes: dict[str, int] = {}
        self._top_level_index: dict[str, dict[str, list[Distribution]]] = {}
        self._install_folder_above: dict[str, str | None] = {}

    def refresh(self) -> None:
        """Drop the cached data of the install folders in which packages have been added or removed."""
        changed_folders = [folder for folder, mtime in self._folder_mtimes.items() if _get_mtime(folder) != mtime]
        for install_folder in changed_folders:
            del self._distributions_by_folder[install_folder], self._folder_mtimes[install_folder]
            self._top_level_index.pop(install_folder, None)

    def find_owners(self, path: str) -> list[tuple[str, str]] | None:
        """Return the name and install folder of each package that contains the file, or None if no package does.

        The list is empty for a package's metadata and startup hooks, which Python reads regardless of what is imported,
        and for hypotest's own files.
        """
        install_folder = self._find_install_folder(os.path.dirname(path))
        if install_folder is None:
            return None
        first_part, *inner_parts = path[len(install_folder) + 1 :].split(os.sep)
        if first_part.endswith((".dist-info", ".egg-info", ".pth")) or first_part.startswith(_STARTUP_HOOK_PREFIXES):
            return []
        # The bytecode of a package that is a single module lies in the install folder's own __pycache__.
        file_or_folder = inner_parts[0] if first_part == "__pycache__" and inner_parts else first_part
        top_level, _, _ = file_or_folder.partition(".")
        owners = self._distributions_by_top_level_name(install_folder).get(top_level)
        # Several packages may share a namespace, such as google/ or nvidia/.
        if owners and len(owners) > 1 and inner_parts:
            owners = [owner for owner in owners if f"{first_part}/{inner_parts[0]}" in owner.record_text]
        if owners is None:
            return None
        # The metadata may list a top-level folder, such as numpy/, that is not on disk. No package owns a path in it.
        is_package_folder_missing = bool(inner_parts) and not os.path.isdir(os.path.join(install_folder, first_part))
        if is_package_folder_missing:
            return None
        return [(owner.name, install_folder) for owner in owners if owner.name not in _HYPOTEST_DISTRIBUTIONS]

    def find_version(self, name: str, install_folders: Iterable[str]) -> str | None:
        """Return the package's version in the first of `install_folders` that has it, or None if none does."""
        installed = (self._distributions(install_folder).get(name) for install_folder in install_folders)
        return next((distribution.version for distribution in installed if distribution), None)

    def _find_install_folder(self, folder: str) -> str | None:
        """Return the install folder that is, or contains, this folder."""
        if folder not in self._install_folder_above:
            parent = os.path.dirname(folder)
            path_above, site_packages, _ = (folder + os.sep).rpartition(f"{os.sep}site-packages{os.sep}")
            # Inside site-packages, skip the search for `.dist-info` folders. It would find the copies of other packages
            # that some packages bundle, as setuptools does.
            if site_packages:
                self._install_folder_above[folder] = path_above + site_packages.removesuffix(os.sep)
            elif self._distributions(folder):
                self._install_folder_above[folder] = folder
            else:
                self._install_folder_above[folder] = None if parent == folder else self._find_install_folder(parent)
        return self._install_folder_above[folder]

    def _distributions(self, install_folder: str) -> dict[str, Distribution]:
        if install_folder not in self._distributions_by_folder:
            names = []
            with suppress(OSError):
                names = [name for name in os.listdir(install_folder) if name.endswith(".dist-info")]
            # An upgrade with `pip install --target` leaves the old metadata behind, so the newest counts.
            folders = sorted((Path(install_folder, name) for name in names), key=lambda folder: _get_mtime(str(folder)))
            self._distributions_by_folder[install_folder] = {
                distribution.name: distribution for distribution in map(Distribution, folders)
            }
            if names:
                self._folder_mtimes[install_folder] = _get_mtime(install_folder)
        return self._distributions_by_folder[install_folder]

    def _distributions_by_top_level_name(self, install_folder: str) -> dict[str, list[Distribution]]:
        if install_folder not in self._top_level_index:
            owners = defaultdict(list)
            for distribution in self._distributions(install_folder).values():
                for top_level in distribution.top_level_names:
                    owners[top_level].append(distribution)
            self._top_level_index[install_folder] = dict(owners)
        return self._top_level_index[install_folder]


def _get_mtime(folder: str) -> int:
    with suppress(OSError):
        return os.stat(folder).st_mtime_ns
    return 0
