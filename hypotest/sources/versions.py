"""Collect the package versions that a study's runs actually used, for the manifest and the report."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from hypotest.registration.workspace import MANIFEST_FILE
from hypotest.runner.inputs.journal import InputRecord

_VERSION_SEPARATOR = " and "


def package_versions(record: InputRecord) -> dict[str, str]:
    """Return the version of each package in a run's record of inputs."""
    return {key.name: version for key, version in sorted(record.items()) if key.kind == "package"}


def load_stored_versions(trials_folder: Path) -> dict[str, str]:
    """Return the package versions that the manifest in `trials_folder` lists, or an empty dict if it is unreadable.

    For runs that were stored in an earlier format, the manifest is the only record of these versions.
    """
    with suppress(OSError, ValueError, LookupError, TypeError):
        return dict(json.loads((trials_folder / MANIFEST_FILE).read_bytes())["versions"])
    return {}


def merge_versions(versions_by_run: Iterable[Mapping[str, str]]) -> dict[str, str]:
    """Combine the package versions of several runs. Versions that differ are joined, as in "2.1.0 and 2.2.0"."""
    versions: dict[str, set[str]] = defaultdict(set)
    for run_versions in versions_by_run:
        for name, text in run_versions.items():
            versions[name].update(text.split(_VERSION_SEPARATOR))
    return {name: _VERSION_SEPARATOR.join(sorted(numbers)) for name, numbers in versions.items()}
