"""The versions of the packages that a study's runs really used, for its manifest and its report."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from hypotest.registration.workspace import TRIAL_FILES
from hypotest.runner.inputs.journal import Record

_AND = " and "


def package_versions(record: Record) -> dict[str, str]:
    return {key.name: version for key, version in sorted(record.items()) if key.kind == "package"}


def stored_versions(trials: Path) -> dict[str, str]:
    """Return the versions in the last manifest. For the runs of an earlier format, nothing else has them."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        return dict(json.loads((trials / TRIAL_FILES[0]).read_bytes())["versions"])
    return {}


def merged_versions(listed: Iterable[Mapping[str, str]]) -> dict[str, str]:
    """Return each package's versions in one text, such as "2.1.0 and 2.2.0" where the runs had several."""
    versions: dict[str, set[str]] = defaultdict(set)
    for one in listed:
        for name, text in one.items():
            versions[name].update(text.split(_AND))
    return {name: _AND.join(sorted(numbers)) for name, numbers in versions.items()}
