"""Reading the manifests of earlier formats. Format 1 kept as warnings what are now flaws."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from hypotest.plan.formats import FORMAT
from hypotest.spec.wording import family_of

_FLAWS: dict[str, str | None] = {
    'The plan gives no "normalize"': None,
    'Another "size" may suit a network trained elsewhere': None,
    "A network that was trained elsewhere on these examples has seen it": "own_split",
    "Label k is scored against output k": "spare_outputs",
    "starts from the same weights": "same_start",
    "of the test images that": "seen_images",
    "A temperature is fitted on training images": "seen_images",
    "have different classes, which alone can tell them apart": "unmatched_classes",
    "Rows that were taken for repeats of one trial differ in": "mixed_repeats",
    "The rows that count are not all from the same": "unequal_progress",
    "If it marks a failed run, empty its cell": None,
    "has a scale of 0.01, as for percent": None,
}
"""Words of each such warning, with the flaw's name."""
_UNUSED_NAMES = re.compile(
    r' (?:Did you mean ".*)?The models that the plan does not use are.*'
    r'|(?<=^The table also has the ).*(?=\. Its rows were not counted)|(?<=") \(.*\)(?=, and only one of them counts)'
)
"""Where a warning names rows that the plan does not use, which an anonymous report must not."""


def migrated(manifest: dict[str, Any]) -> dict[str, Any]:
    """The values of a manifest of any known format, as those of today's."""
    if manifest.get("format") == 2:
        return manifest | {"format": FORMAT}
    if manifest.get("format", 1) != 1:
        return manifest
    cells, flaws = [tuple(cell[:3]) for cell in manifest["expected"]], []

    def notes(warnings: Iterable[str], opening: str, is_about: Callable[[str], bool]) -> list[str]:
        kept = []
        for text in warnings:
            if not (names := [name for words, name in _FLAWS.items() if words in text]):
                kept.append(text)
                continue
            on = [cell for cell in cells if is_about(cell[0]) and _bears_on(text, cell[2])]
            flaws.append({"problem": opening + text, "remedy": "Amend the plan.", "name": names[0], "cells": on})
        return kept

    for name, record in manifest.get("models", {}).items():
        record["cautions"] = notes(record.get("cautions", ()), f'Model "{name}": ', name.__eq__)
    if table := manifest.get("table"):
        plain = (_UNUSED_NAMES.sub(lambda m: "" if m[0][0] == " " else "like name", t) for t in table["warnings"])
        table["warnings"] = notes(plain, "", lambda _: True)
    return manifest | {"format": FORMAT, "flaws": flaws}


def _bears_on(warning: str, measure: str) -> bool:
    if "output k" in warning:
        return family_of(measure) not in ("probe", "class_offset", "drift")
    names_one = any(words in warning for words in ("is scored on.", "have different classes", "failed run", "a scale"))
    return not names_one or f'"{family_of(measure)}"' in warning or f'"{measure}"' in warning
