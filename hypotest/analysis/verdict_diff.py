"""Compare the verdicts that a report states with recomputed ones. Both are parsed contents of verdict.json."""

import json
import math
from collections.abc import Iterator
from typing import Any

RELATIVE_TOLERANCE = 1e-6
"""The relative tolerance for numbers.

Results from other machines and SciPy releases agree far more closely, and reports print fewer digits.
"""

_KEYS_NOT_RECOMPUTED = frozenset({"robust", "hierarchical", "versions"})
"""The fits of the Student-t ("robust") and hierarchical models, and the versions of the libraries."""
_PROSE_KEYS = frozenset({"reasons", "reason_codes", "warnings", "warning_codes", "problem", "subject"})
"""The keys that only explain a result. Another release may give them other words or codes, or may lack them."""
_ITEM_NOUNS = {"hypotheses": "hypothesis", "controls": "control", "comparisons": "comparison", "withdrawn": "withdrawn"}
"""The lists whose items are identified by name in messages, each with the noun for one item."""
_SHOW_KEY = "show"
_MAX_VALUE_LENGTH = 120


def diff_verdicts(stated: Any, recomputed: Any, *, same_release: bool) -> list[str]:
    """Describe each difference between stated and recomputed verdicts.

    Args:
        stated: The contents of verdict.json in the report.
        recomputed: The contents of verdict.json as computed now.
        same_release: Whether this release wrote the report. If not, reworded prose and new fields are ignored.

    Returns:
        One sentence per difference. Differences in a verdict or a status come first.
    """
    differences = _JsonDiffer(same_release).differences(stated, recomputed, path=(), key="")
    in_verdict_or_status: list[str] = []
    others: list[str] = []
    for key, text in differences:
        if key in ("verdict", "status"):
            in_verdict_or_status.append(text)
        else:
            others.append(text)
    return in_verdict_or_status + others


class _JsonDiffer:
    def __init__(self, same_release: bool) -> None:
        self._same_release = same_release
        self._skipped_keys = _KEYS_NOT_RECOMPUTED if same_release else _KEYS_NOT_RECOMPUTED | _PROSE_KEYS

    def differences(self, stated: Any, recomputed: Any, path: tuple[str, ...], key: str) -> Iterator[tuple[str, str]]:
        """Compare two JSON values recursively, and yield the key and a description of each difference.

        `path` holds the words that locate the values in a message. `key` is the name of the field that holds them, or
        empty at the top level and under a key that is a user's name or a seed.
        """
        if isinstance(stated, dict) and isinstance(recomputed, dict):
            # The keys under "show" are the user's names, and those under "leave_one_out" are seeds. They must not be
            # mistaken for field names.
            keys_are_data = key in (_SHOW_KEY, "leave_one_out")
            # A later release may add fields, so for another release's report only the stated fields are compared.
            names = (stated | recomputed) if self._same_release or keys_are_data else stated
            for name in names:
                if keys_are_data or name not in self._skipped_keys:
                    # A message says `hypothesis "h1"`, so the name of the list, "hypotheses", is left out.
                    child_path = path if name in _ITEM_NOUNS else (*path, name)
                    child_key = "" if keys_are_data else name
                    yield from self.differences(stated.get(name), recomputed.get(name), child_path, child_key)
        elif isinstance(stated, list) and isinstance(recomputed, list) and len(stated) == len(recomputed):
            for index, (stated_item, recomputed_item) in enumerate(zip(stated, recomputed, strict=True)):
                item_path = _item_path(path, key, index, recomputed_item)
                yield from self.differences(stated_item, recomputed_item, item_path, key)
        elif not _values_agree(stated, recomputed, key):
            # The name of a list such as "hypotheses" is not in `path`, but is needed if the whole list differs.
            where = ", ".join((*path, key) if key in _ITEM_NOUNS else path)
            yield (
                key,
                f"{where}: the report has {_format_value(stated)}, but it recomputes as {_format_value(recomputed)}.",
            )


def _item_path(path: tuple[str, ...], key: str, index: int, value: Any) -> tuple[str, ...]:
    if key in _ITEM_NOUNS:
        return *path, f'{_ITEM_NOUNS[key]} "{value.get("name") or value.get("label")}"'
    return *path[:-1], f"{path[-1]}[{index}]"


def _values_agree(stated: Any, recomputed: Any, key: str) -> bool:
    if type(stated) in (int, float) and type(recomputed) is float:
        # An absolute tolerance makes sense only for numbers without a unit: logarithms, and Cohen's dz. For all other
        # numbers it is practically zero.
        absolute_tolerance = 1e-9 if key.startswith(("log10", "dz")) else 1e-300
        return math.isclose(stated, recomputed, rel_tol=RELATIVE_TOLERANCE, abs_tol=absolute_tolerance)
    return type(stated) is type(recomputed) and bool(stated == recomputed)


def _format_value(value: Any) -> str:
    text = f"{value:.7g}" if isinstance(value, float) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _MAX_VALUE_LENGTH else f"{text[:_MAX_VALUE_LENGTH]}..."
