"""Recognise TensorBoard's event files and locate settings files, from their names alone."""

import re
from pathlib import Path

from hypotest.plan.patterns import FileMatch


def is_event_file(name: str) -> bool:
    """Return whether a file has the name of an event file. TensorBoard, too, recognises them only by their names."""
    is_export = name.lower().endswith((".csv", ".tsv", ".txt", ".json", ".jsonl", ".parquet", ".xlsx"))
    return ".tfevents." in name and not is_export


def without_host_name(file: FileMatch) -> FileMatch:
    """Return the match with the host name removed from the path that messages show for an event file.

    For example, `events.out.tfevents.1700000000.my-laptop` becomes `events.out.tfevents.1700000000`. The host name may
    identify the author, and may change when a run is resumed.
    """
    return file._replace(relative_path=re.sub(r"(\.tfevents\.\d+)\.[^/ ]*", r"\1", file.relative_path))


def settings_path(result_file: Path, beside: str) -> Path:
    """Return the path of the file that holds the settings of the run that wrote `result_file`.

    `beside` is the plan's option of that name: a path relative to the result file's folder, such as `hparams.yaml`.
    """
    return result_file.parent / beside.replace("\\", "/")
