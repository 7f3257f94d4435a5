"""Tell which installed package a file belongs to, and which version of that package is installed.

A folder holds packages if it has `.dist-info` folders, so this covers `pip install --target` as well as environments.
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
_HYPOTEST = ("hypotest-verdicts", "hypotest-verifier")


class Distribution:
    """One installed package, as its `.dist-info` folder describes it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.name = re.sub(r"[-_.]+", "-", folder.name.removesuffix(".dist-info").partition("-")[0]).lower()

    @cached_property
    def files(self) -> str:
        """The table of its files, with their hashes."""
        return self._text("RECORD")

    @cached_property
    def top_levels(self) -> set[str]:
        """The names of its modules, and of its packages' folders."""
        return set(re.findall(r"(?m)^[^/,.\n]+", self.files) or self._text("top_level.txt").split() or [self.name])

    @cached_property
    def version(self) -> str:
        """Its version, with the commit if it was installed from a repository, and a mark if it was edited since."""
        stated = re.search(r"(?m)^Version: *(\S+)", self._text("METADATA"))
        parts = [stated[1] if stated else self._folder.stem.partition("-")[2]]
        with suppress(ValueError, LookupError, TypeError):
            parts.append(f"commit {json.loads(self._text('direct_url.json'))['vcs_info']['commit_id'][:12]}")
        if edits := "".join(self._edited_sources()):
            parts.append(f"edited {hashlib.sha256(edits.encode()).hexdigest()[:8]}")
        return " ".join(parts)

    def _edited_sources(self) -> Iterable[str]:
        installed = (self._folder / "RECORD").stat().st_mtime_ns if self.files else 0
        site = str(self._folder.parent)
        for name, recorded, *_ in csv.reader(line for line in self.files.splitlines() if ".py,sha256=" in line):
            with suppress(OSError):
                if os.stat(path := f"{site}/{name}").st_mtime_ns > installed:
                    digest = base64.urlsafe_b64encode(hashlib.sha256(Path(path).read_bytes()).digest())
                    if (current := f"sha256={digest.decode().rstrip('=')}") != recorded:
                        yield current

    def _text(self, name: str) -> str:
        with suppress(OSError):
            return (self._folder / name).read_text("utf-8", errors="replace")
        return ""


class Packages:
    """The installed packages as they are now. What it reads is remembered until a folder of packages changes."""

    def __init__(self) -> None:
        self._sites: dict[str, dict[str, Distribution]] = {}
        self._times: dict[str, int] = {}
        self._by_top_level: dict[str, dict[str, list[Distribution]]] = {}
        self._site_above: dict[str, str | None] = {}

    def refresh(self) -> None:
        """Forget the folders that packages have been added to or removed from."""
        for site in [site for site, time in self._times.items() if _modified(site) != time]:
            del self._sites[site], self._times[site]
            self._by_top_level.pop(site, None)

    def owners(self, path: str) -> list[tuple[str, str]] | None:
        """Return the name and folder of each package that the file is part of, or None if it is part of none.

        The list is empty for a package's metadata and start-up hooks, which Python reads whatever is imported.
        """
        site = self._find_site(os.path.dirname(path))
        if site is None:
            return None
        first, *inner = path[len(site) + 1 :].split(os.sep)
        if first.endswith((".dist-info", ".egg-info", ".pth")) or first.startswith(_LOADED_AT_EVERY_START):
            return []
        top_level = (inner[0] if first == "__pycache__" and inner else first).partition(".")[0]
        owners = self._top_levels(site).get(top_level)
        if owners and len(owners) > 1 and inner:  # Several packages share a namespace, such as google/ or nvidia/.
            owners = [owner for owner in owners if f"{first}/{inner[0]}" in owner.files]
        if owners is None or (inner and not os.path.isdir(os.path.join(site, first))):
            return None
        return [(owner.name, site) for owner in owners if owner.name not in _HYPOTEST]

    def version(self, name: str, sites: Iterable[str]) -> str | None:
        """Return the version that an interpreter with this search path would import, if there is one."""
        installed = (self._distributions(site).get(name) for site in sites)
        return next((distribution.version for distribution in installed if distribution), None)

    def _find_site(self, folder: str) -> str | None:
        if folder not in self._site_above:
            parent = os.path.dirname(folder)
            before, marker, _ = (folder + os.sep).rpartition(f"{os.sep}site-packages{os.sep}")
            if marker:  # Packages such as setuptools carry others inside them, which are not installed themselves.
                self._site_above[folder] = before + marker[:-1]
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
            folders = sorted((Path(site, name) for name in names), key=lambda folder: _modified(str(folder)))
            self._sites[site] = {found.name: found for found in map(Distribution, folders)}
            if names:
                self._times[site] = _modified(site)
        return self._sites[site]

    def _top_levels(self, site: str) -> dict[str, list[Distribution]]:
        if site not in self._by_top_level:
            owners = defaultdict(list)
            for distribution in self._distributions(site).values():
                for top_level in distribution.top_levels:
                    owners[top_level].append(distribution)
            self._by_top_level[site] = dict(owners)
        return self._by_top_level[site]


def _modified(folder: str) -> int:
    with suppress(OSError):
        return os.stat(folder).st_mtime_ns
    return 0
