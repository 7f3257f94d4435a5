"""Read the scalars in TensorBoard's event files, with the `tensorboard` package, which does not need TensorFlow.

An event file is a sequence of records. A record may hold scalars, each with a step and a tag, which is a name such as
`eval/return`. Each tag becomes a column, beside the column "step".

A run that is interrupted and resumed writes a second file into the same folder. It starts again from its last
checkpoint, so the second file may repeat steps that the first file already has.
"""

import struct
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from hypotest.plan.patterns import FileMatch
from hypotest.sources.tables.formats.sheets import LINE_COLUMN, NoRowsError, ReadOptions, Sheet, make_sheet
from hypotest.spec.errors import InputError

_RECORD_HEADER = struct.Struct("<QI")
"""A record starts with the length of its data and a checksum of that length."""
_RECORD_OVERHEAD_BYTES = _RECORD_HEADER.size + 4  # The data is followed by its own checksum.


class Scalar(NamedTuple):
    """One logged number, as text."""

    tag: str
    step: int
    value: str


@dataclass(frozen=True)
class EventFileScalars:
    """The scalars of one event file, in the order in which they were written."""

    file: FileMatch
    scalars: Sequence[Scalar]


def read_event_file(file: FileMatch) -> EventFileScalars:
    """Return a file's scalars. Images, histograms and texts are skipped.

    Raises:
        NoRowsError: If the file has no scalars.
        InputError: If the file is damaged, or if the `tensorboard` package is not installed.
    """
    scalars = list(_read_scalars(file.path))
    if not scalars:
        raise NoRowsError("this event file has no scalars.", "Choose another file.", code="no_rows", file=file.path)
    return EventFileScalars(file, scalars)


def _read_scalars(path: Path) -> Iterator[Scalar]:
    try:
        from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.util.tensor_util import make_ndarray
    except ModuleNotFoundError:
        raise InputError(
            "reading TensorBoard's event files needs the package tensorboard, which is not installed.",
            "Install it in the same Python environment as hypotest: pip install tensorboard.",
            code="missing_library",
            where=("path",),
        ) from None

    plugin_by_tag: dict[str, str] = {}
    bytes_read = 0
    for record in RawEventFileLoader(str(path)).Load():
        bytes_read += len(record) + _RECORD_OVERHEAD_BYTES
        event = Event.FromString(record)
        for value in event.summary.value:
            if value.HasField("simple_value"):  # This is how PyTorch writes a scalar by default.
                yield Scalar(value.tag, event.step, str(np.float32(value.simple_value)))
            elif value.HasField("tensor"):  # TensorFlow 2 writes a tensor, and may name its kind only the first time.
                plugin = plugin_by_tag.setdefault(value.tag, value.metadata.plugin_data.plugin_name)
                if plugin == "scalars" and (array := make_ndarray(value.tensor)).size == 1:
                    yield Scalar(value.tag, event.step, str(array.flat[0]))
    _require_no_damage(path, bytes_read)


def _require_no_damage(path: Path, bytes_read: int) -> None:
    """Raise an error if the reader stopped before the end of the file, which it does silently at a wrong checksum.

    An incomplete last record is not damage. A job that is killed while it writes leaves one.
    """
    from tensorboard.compat.tensorflow_stub.pywrap_tensorflow import masked_crc32c

    with path.open("rb") as file:
        file.seek(bytes_read)
        header = file.read(_RECORD_HEADER.size)
    if len(header) < _RECORD_HEADER.size:
        return
    length, checksum = _RECORD_HEADER.unpack(header)
    is_incomplete = bytes_read + length + _RECORD_OVERHEAD_BYTES > path.stat().st_size
    is_harmless = is_incomplete and checksum == masked_crc32c(struct.pack("<Q", length))  # The length is intact.
    if not is_harmless:
        problem = f"this event file is damaged or compressed, and cannot be read beyond byte {bytes_read:,}."
        remedy = "Copy the file again, as the run wrote it."
        raise InputError(problem, remedy, code="damaged_event_file", file=path)


def drop_abandoned_steps(event_files: Mapping[int, EventFileScalars]) -> dict[int, EventFileScalars]:
    """Drop the scalars that a run logged after the checkpoint from which it was later resumed.

    `event_files` holds the files, oldest first. Each key is the file's index in the list of all files that the caller
    has read, and the result has the same keys. A later file in the same folder resumes a tag if it starts that tag at a
    later step. A file that starts from the beginning is another attempt, and replaces nothing.
    """
    kept_files = {}
    later_first_steps: dict[Hashable, list[int]] = {}
    for index, event_file in reversed(list(event_files.items())):
        # The files of one run have the same folder, and the same text for each `{name}` in the plan's path pattern.
        run_key = event_file.file.path.parent, *event_file.file.captures.values()
        first_steps = {scalar.tag: scalar.step for scalar in reversed(event_file.scalars)}
        resumed_at = {}
        for tag, first_step in first_steps.items():
            later_steps = later_first_steps.setdefault((run_key, tag), [])
            resumed_at[tag] = min((step for step in later_steps if step > first_step), default=np.inf)
            later_steps.append(first_step)
        kept_files[index] = EventFileScalars(
            event_file.file, [scalar for scalar in event_file.scalars if scalar.step < resumed_at[scalar.tag]]
        )
    return dict(reversed(kept_files.items()))


def event_log_to_sheet(event_file: EventFileScalars, options: ReadOptions) -> Sheet:
    """Return a sheet whose rows are in the order of their steps.

    The tags that the plan names share one row at each step, so that a validation score can select a test score. The
    other tags share another row. They are kept apart because some of them, such as the learning rate, are logged only
    now and then. In the same rows as the results, they would be mistaken for hyperparameters that differ between the
    rows of one run. A tag that is logged twice at one step gets a further row.
    """
    tags = list(dict.fromkeys(scalar.tag for scalar in event_file.scalars))
    # A tag matches the options if the plan may refer to it, by its name or by a pattern such as `acc_{seed}`.
    is_named_in_plan = {tag: options.matches(tag) for tag in tags}
    occurrences = Counter[tuple[str, int]]()
    rows: dict[tuple[int, bool, int], dict[str, str]] = {}
    for tag, step, value in event_file.scalars:
        occurrences[tag, step] += 1
        rows.setdefault((step, is_named_in_plan[tag], occurrences[tag, step]), {})[tag] = value
    keys = sorted(rows)
    columns = [[str(step) for step, _, _ in keys], *([rows[key].get(tag, "") for key in keys] for tag in tags)]
    # Every sheet records the line that each row came from. An event file has no lines, so its rows are just numbered.
    data = pl.DataFrame(
        {LINE_COLUMN: range(1, len(keys) + 1), **{str(position): texts for position, texts in enumerate(columns)}}
    )
    # A tag that is itself called "step" is renamed, so that it does not clash with the column of steps.
    header = ["step", *("step tag" if tag == "step" else tag for tag in tags)]
    return make_sheet(event_file.file.path, header, data)
