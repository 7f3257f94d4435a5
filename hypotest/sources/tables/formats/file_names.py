"""Recognise TensorBoard's event files and locate settings files, from their names alone."""

import re
from pathlib import Path

from hypotest.plan.patterns import FileMatch


def is_event_file(name: str) -> bool:
    """Return whether a file has the name of an event file. TensorBoard, too, recognises them only by their names."""
    is_export = name.lower().endswith((".csv", ".tsv", ".txt", ".json", ".jsonl", ".parquet", ".xlsx"))
    return ".tfevents." in name and not is_export


def without_host_name(file: FileMatch) -> FileMatch:
    """Return the file with the name that messages use for it, which ends with the time at which it was created.

    The rest of the name is that of the machine. It may identify the author, and may change when a run is resumed.
    """
    return file._replace(relative_path=re.sub(r"(\.tfevents\.\d+)\.[^/ ]*", r"\1", file.relative_path))


def settings_path(result_file: Path, beside: str) -> Path:
    """Return the path of a result file's settings, which the plan's `beside` option gives relative to its folder."""
    return result_file.parent / beside.replace("\\", "/")
