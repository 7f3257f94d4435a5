"""Where the verdicts that a report states differ from those recomputed, both as the values of verdict.json."""

import json
import math
from collections.abc import Iterator
from typing import Any

RELATIVE_ERROR = 1e-6
"""Other machines and releases of SciPy agree far more closely, and pages print fewer digits."""

_NOT_RECOMPUTED = frozenset({"robust", "hierarchical", "versions"})
_PROSE = frozenset({"reasons", "warnings", "problem"})
_NAMED = {"hypotheses": "hypothesis", "controls": "control", "comparisons": "comparison", "withdrawn": "withdrawn"}
_USERS_NAMES = "show"
_LONGEST = 120


def disagreements(stated: Any, recomputed: Any, *, same_release: bool) -> list[str]:
    """The differences between two sets of verdicts, those of a verdict or a status first.

    Another release may word its prose anew, and add fields.
    """
    found = _Walk(same_release).differences(stated, recomputed, (), "")
    return [text for _, text in sorted(found, key=lambda difference: difference[0] not in ("verdict", "status"))]


class _Walk:
    def __init__(self, same_release: bool) -> None:
        self._same_release = same_release
        self._skipped = _NOT_RECOMPUTED if same_release else _NOT_RECOMPUTED | _PROSE

    def differences(self, stated: Any, found: Any, place: tuple[str, ...], key: str) -> Iterator[tuple[str, str]]:
        if isinstance(stated, dict) and isinstance(found, dict):
            is_data = key in (_USERS_NAMES, "leave_one_out")
            for name in stated | found if self._same_release or is_data else stated:
                if is_data or name not in self._skipped:
                    inner = place if name in _NAMED else (*place, name)
                    yield from self.differences(stated.get(name), found.get(name), inner, "" if is_data else name)
        elif isinstance(stated, list) and isinstance(found, list) and len(stated) == len(found):
            for index, (one, other) in enumerate(zip(stated, found, strict=True)):
                yield from self.differences(one, other, _item(place, key, index, other), key)
        elif not _agree(stated, found, key):
            where = ", ".join(place if key not in _NAMED else (*place, key))
            yield key, f"{where}: the report has {_shown(stated)}, but it recomputes as {_shown(found)}."


def _item(place: tuple[str, ...], key: str, index: int, value: Any) -> tuple[str, ...]:
    if key in _NAMED:
        return *place, f'{_NAMED[key]} "{value.get("name") or value.get("label")}"'
    return *place[:-1], f"{place[-1]}[{index}]"


def _agree(stated: Any, found: Any, key: str) -> bool:
    if type(stated) in (int, float) and type(found) is float:
        near_zero = 1e-9 if key.startswith(("log10", "dz")) else 1e-300  # only these are free of the measure's units
        return math.isclose(stated, found, rel_tol=RELATIVE_ERROR, abs_tol=near_zero)
    return type(stated) is type(found) and bool(stated == found)


def _shown(value: Any) -> str:
    text = f"{value:.7g}" if isinstance(value, float) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST else f"{text[:_LONGEST]}..."
