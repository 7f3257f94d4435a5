"""Find which installed package a file belongs to, and which version of that package is installed.

In this module, a *site* is a place where packages are installed, as in `site-packages`. It is any folder that contains
`.dist-info` folders, so this covers `pip install --target` as well as environments.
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

_LOADED_AT_EVERY_START = ("_distutils_hack", "_virtualenv", "__editable__", "_editable_impl")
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
        return set(
            re.findall(r"(?m)^[^/,.\n]+", self.record_text)
            or self._read_metadata("top_level.txt").split()
            or [self.name]
        )

    @cached_property
    def version(self) -> str:
        """The version, plus the commit if it was installed from a repository, and a hash of any edits made since."""
        match = re.search(r"(?m)^Version: *(\S+)", self._read_metadata("METADATA"))
        _, _, version_in_folder_name = self._folder.stem.partition("-")
        parts = [match[1] if match else version_in_folder_name]
        with suppress(ValueError, LookupError, TypeError):
            parts.append(f"commit {json.loads(self._read_metadata('direct_url.json'))['vcs_info']['commit_id'][:12]}")
        edits = "".join(self._hash_edited_sources())
        if edits:
            parts.append(f"edited {hashlib.sha256(edits.encode()).hexdigest()[:8]}")
        return " ".join(parts)

    def _hash_edited_sources(self) -> Iterable[str]:
        """Yield the hash of each Python file that no longer matches its hash in RECORD."""
        install_time = (self._folder / "RECORD").stat().st_mtime_ns if self.record_text else 0
        site = str(self._folder.parent)
        for name, recorded, *_ in csv.reader(line for line in self.record_text.splitlines() if ".py,sha256=" in line):
            path = f"{site}/{name}"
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
    """An index of the installed packages. What it reads of a site is cached until that site changes."""

    def __init__(self) -> None:
        self._sites: dict[str, dict[str, Distribution]] = {}
        self._site_mtimes: dict[str, int] = {}
        self._by_top_level: dict[str, dict[str, list[Distribution]]] = {}
        self._site_above: dict[str, str | None] = {}

    def refresh(self) -> None:
        """Drop the cached data of the sites in which packages have been added or removed."""
        for site in [site for site, time in self._site_mtimes.items() if _get_mtime(site) != time]:
            del self._sites[site], self._site_mtimes[site]
            self._by_top_level.pop(site, None)

    def find_owners(self, path: str) -> list[tuple[str, str]] | None:
        """Return the name and site of each package that contains the file, or None if the file is in no package.

        The list is empty for a package's metadata and startup hooks, which Python reads regardless of what is imported.
        """
        site = self._find_site(os.path.dirname(path))
        if site is None:
            return None
        first_part, *inner_parts = path[len(site) + 1 :].split(os.sep)
        if first_part.endswith((".dist-info", ".egg-info", ".pth")) or first_part.startswith(_LOADED_AT_EVERY_START):
            return []
        # The bytecode of a package that is a single module lies in the site's own __pycache__.
        file_or_folder = inner_parts[0] if first_part == "__pycache__" and inner_parts else first_part
        top_level, _, _ = file_or_folder.partition(".")
        owners = self._top_levels(site).get(top_level)
        # Several packages may share a namespace, such as google/ or nvidia/.
        if owners and len(owners) > 1 and inner_parts:
            owners = [owner for owner in owners if f"{first_part}/{inner_parts[0]}" in owner.record_text]
        if owners is None:
            return None
        is_folder_gone = bool(inner_parts) and not os.path.isdir(os.path.join(site, first_part))
        if is_folder_gone:
            return None
        return [(owner.name, site) for owner in owners if owner.name not in _HYPOTEST_DISTRIBUTIONS]

    def find_version(self, name: str, sites: Iterable[str]) -> str | None:
        """Return the version that an interpreter with this search path would import, if there is one."""
        installed = (self._distributions(site).get(name) for site in sites)
        return next((distribution.version for distribution in installed if distribution), None)

    def _find_site(self, folder: str) -> str | None:
        if folder not in self._site_above:
            parent = os.path.dirname(folder)
            before, marker, _ = (folder + os.sep).rpartition(f"{os.sep}site-packages{os.sep}")
            if marker:  # Packages such as setuptools vendor others, which do not count as installed.
                self._site_above[folder] = before + marker.removesuffix(os.sep)
            elif self._distributions(folder):
                self._site_above[folder] = folder
            else:
                self._site_above[folder] = None if parent == folder else self._find_site(parent)
        return self._site_above[folder]

    def _distributions(self, site: str) -> dict[str, Distribution]:
        if site not in self._sites:
            names = []
            with suppress(OSError):
                names = [name for name in os.listdir(site) if name.endswith(".dist-info")]
            # An upgrade with `pip install --target` leaves the old metadata behind, so the newest counts.
            folders = sorted((Path(site, name) for name in names), key=lambda folder: _get_mtime(str(folder)))
            self._sites[site] = {distribution.name: distribution for distribution in map(Distribution, folders)}
            if names:
                self._site_mtimes[site] = _get_mtime(site)
        return self._sites[site]

    def _top_levels(self, site: str) -> dict[str, list[Distribution]]:
        if site not in self._by_top_level:
            owners = defaultdict(list)
            for distribution in self._distributions(site).values():
                for top_level in distribution.top_level_names:
                    owners[top_level].append(distribution)
            self._by_top_level[site] = dict(owners)
        return self._by_top_level[site]


def _get_mtime(folder: str) -> int:
    with suppress(OSError):
        return os.stat(folder).st_mtime_ns
    return 0
