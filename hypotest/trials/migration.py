"""Upgrade manifests of earlier formats to the current one.

Formats 1 and 2 stored notes as plain strings, so each gets a code that is derived from its last sentence. Format 1 also
stored flaws as ordinary warnings, so they are recognised by their wording and moved to the list of flaws.
"""

import re
from collections.abc import Iterable
from typing import Any

from hypotest.spec.format_history import CURRENT_FORMAT, KNOWN_FORMATS, features_of
from hypotest.spec.formatting import strip_sweep_label
from hypotest.trials.stored_notes import note_from_uncoded_text, note_to_json

_MODEL_WARNINGS_KEY = "cautions"
"""The key under which a stored manifest lists the warnings about a model's network or checkpoint."""
_FLAW_NAME_BY_PHRASE: dict[str, str | None] = {
    'The plan gives no "normalize"': None,
    'Another "size" may suit a network trained elsewhere': None,
    # hypotest itself drew the test split on which a checkpoint is scored.
    "A network that was trained elsewhere on these examples has seen it": "own_split",
    # The network has more outputs than there are classes.
    "Label k is scored against output k": "spare_outputs",
    # Every seed gets the same initial weights.
    "starts from the same weights": "same_start",
    # Images that should be held out also occur in the training data.
    "of the test images that": "seen_images",
    "A temperature is fitted on training images": "seen_images",
    # The members and non-members of a membership inference attack differ in their classes.
    "have different classes, which alone can tell them apart": "unmatched_classes",
    # Rows with different settings were merged as repeats of one trial.
    "Rows that were taken for repeats of one trial differ in": "mixed_repeats",
    # The results come from different epochs or steps.
    "The rows that count are not all from the same": "unequal_progress",
    # A value looks like a marker for a failed run.
    "If it marks a failed run, empty its cell": None,
    "has a scale of 0.01, as for percent": None,
}
"""Maps a phrase that identifies a format 1 warning as a flaw to the flaw's name.

A plan can list that name under `accept` to keep its verdicts valid. None marks a flaw that no plan can accept.
The phrases are fragments of the stored messages, and must keep their exact wording.
"""
_PHRASES_ABOUT_ONE_MEASURE = (
    "is scored on.",  # The network or a probe was fitted on examples that the measure is scored on.
    "have different classes",  # The members and non-members of a membership inference attack differ in their classes.
    "failed run",  # A value of the measure looks like a marker for a failed run.
    "a scale",  # The measure has a scale of 0.01, as for percent.
)
"""A format 1 warning that has one of these phrases is about the measure that it names, and not about all measures."""

# Some format 1 warnings quote names from rows of the table that the plan does not use. Such names could identify the
# author of an anonymous report, so these patterns find them in the old wording and they are removed.
_UNUSED_MODELS_SENTENCE = re.compile(r' (?:Did you mean ".*)?The models that the plan does not use are.*')
_SIMILAR_NAME = re.compile(r"(?<=^The table also has the ).*(?=\. Its rows were not counted)")
# This matches the brackets in: Rows [...] differ in "lr" (0.1 and 0.01), and only one of them counts.
_COLUMN_VALUES_IN_BRACKETS = re.compile(r'(?<=") \(.*\)(?=, and only one of them counts)')


def migrate_manifest(manifest: dict[str, Any]) -> dict[str, Any]:
    """Return a parsed manifest in the current format. A manifest of an unknown format is returned unchanged."""
    stored_format = manifest.get("format", 1)
    if stored_format not in KNOWN_FORMATS:
        return manifest
    features = features_of(stored_format)
    if not features.separates_flaws:  # The manifest has its flaws among the warnings.
        manifest = _separate_flaws(manifest)
    if not features.notes_have_codes:
        _add_codes_to_warnings(manifest)
    return manifest | {"format": CURRENT_FORMAT}


def _add_codes_to_warnings(manifest: dict[str, Any]) -> None:
    for model_entry in manifest.get("models", {}).values():
        model_entry[_MODEL_WARNINGS_KEY] = _add_codes(model_entry.get(_MODEL_WARNINGS_KEY, ()))
    if table := manifest.get("table"):
        table["warnings"] = _add_codes(table.get("warnings", ()))


def _add_codes(texts: Iterable[str]) -> list[dict[str, str]]:
    return [note_to_json(note_from_uncoded_text(text)) for text in texts]


def _separate_flaws(manifest: dict[str, Any]) -> dict[str, Any]:
    """Move the warnings of a format 1 manifest that describe flaws to its list of flaws."""
    # "expected" lists each cell that the study was to measure, with its seeds.
    cells = [(model, condition, measure) for model, condition, measure, _seeds in manifest["expected"]]
    flaws = []

    def extract_flaws(warnings: Iterable[str], prefix: str, model: str | None) -> list[str]:
        """Append the warnings that are flaws to `flaws`, and return the rest. A `model` of None means all models."""
        remaining = []
        for text in warnings:
            flaw_names = [name for phrase, name in _FLAW_NAME_BY_PHRASE.items() if phrase in text]
            if not flaw_names:
                remaining.append(text)
                continue
            affected = [
                (cell_model, condition, measure)
                for cell_model, condition, measure in cells
                if model in (None, cell_model) and _affects_measure(text, measure)
            ]
            flaws.append(
                {"problem": prefix + text, "remedy": "Amend the plan.", "name": flaw_names[0], "cells": affected}
            )
        return remaining

    for name, model_entry in manifest.get("models", {}).items():
        model_entry[_MODEL_WARNINGS_KEY] = extract_flaws(
            model_entry.get(_MODEL_WARNINGS_KEY, ()), f'Model "{name}": ', name
        )
    table = manifest.get("table")
    if table:
        table["warnings"] = extract_flaws(map(_remove_unused_names, table["warnings"]), prefix="", model=None)
    return manifest | {"flaws": flaws}


def _remove_unused_names(warning: str) -> str:
    """Delete each clause that lists unused names, and replace a name within a sentence by a neutral phrase."""
    # One warning quotes a name in the table that resembles a name in the plan. The words "like name" (that is, "similar
    # name") take the place of the quoted name.
    warning = _SIMILAR_NAME.sub("like name", warning)
    warning = _COLUMN_VALUES_IN_BRACKETS.sub("", warning)
    return _UNUSED_MODELS_SENTENCE.sub("", warning)


def _affects_measure(warning: str, measure: str) -> bool:
    """Return whether the flaw that a format 1 warning describes affects the trials of `measure`."""
    if "output k" in warning:
        # This warning says that the network has more outputs than there are classes. It does not affect the three
        # built-in measures that read only the network's inner layers.
        return strip_sweep_label(measure) not in ("probe", "class_offset", "drift")
    is_about_one_measure = any(phrase in warning for phrase in _PHRASES_ABOUT_ONE_MEASURE)
    return not is_about_one_measure or f'"{strip_sweep_label(measure)}"' in warning or f'"{measure}"' in warning
