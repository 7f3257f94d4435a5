"""Track the files that runs write outside their own output folders, and the inputs of the runs that wrote them.

Suppose that one run of `train.py` caches its features in `features.npy`, and later runs load that file. After an edit
to `train.py` the cache is *stale*: it still holds what the old code computed. To notice this, a run that reads such a
file inherits the inputs of the run that wrote it.

The *output history* is the list of which run wrote which file. It is kept beside the plan and not in the store, because
such files remain when the store is deleted. Files appear in it under portable names: paths that are relative to the
plan's folder or the home folder where possible, so that the project can be moved.
"""

import dataclasses
import hashlib
import json
import os
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from hypotest.files import write_atomically, write_gitignore
from hypotest.plan.schema import get_type_adapter
from hypotest.registration.inputs import MISSING, InputKey
from hypotest.runner.inputs.events import read_event_log
from hypotest.runner.inputs.journal import InputRecord, RecordFolder
from hypotest.runner.inputs.project import Project
from hypotest.spec.options import stored_as, to_plan_dict

_HASHED_BYTES_AT_EACH_END = 2**20


@dataclass(frozen=True, kw_only=True)
class WriterRun:
    """A run that has written files, or may still write some. The fields are stored as JSON."""

    name: str
    """A random identifier of the run, which is also the name of its files in the history."""
    plan_name: str = field(metadata=stored_as("plan"))
    """The file name of the run's plan."""
    command_digest: str = field(metadata=stored_as("command"))
    """The hash of the run's command. It is empty for a user-defined function."""
    record_id: str = field(metadata=stored_as("record"))
    """The identifier of the run's input record. Until the run ends, the record has only the inputs known so far."""
    time: float
    """When the run started or, once it has finished, when it ended. It is in seconds since the Unix epoch."""
    written_file_digests: dict[str, str] | None = field(default=None, metadata=stored_as("marks"))
    """A hash of each written file as the run left it. It is None if the run is still going, or was killed."""
    edited_in_place: list[str] = field(default_factory=list, metadata=stored_as("edited"))
    """The user's small files that the run read and then rewrote, such as configuration. These are not caches."""
    event_log: str = ""
    """The path of the log in which a command's file accesses are noted as they happen.

    Until the run finishes, this log is the only record of what it has read.
    """
    exclusions: Sequence[str] = ()
    """The patterns under the plan's `inputs` key that start with "!". What they match does not count as an input."""

    @property
    def is_finished(self) -> bool:
        return self.written_file_digests is not None


class OutputHistory:
    """The record of which runs wrote which files, shared by all plans in one folder."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._folder = project.history_folder / "writers"
        self.records = RecordFolder(project.history_folder / "records")
        self._writers: dict[str, WriterRun] = {}
        self._writers_by_file: dict[str, list[WriterRun]] = {}
        self.refresh()

    def refresh(self) -> None:
        """Reload the history, to include what other processes have added."""
        loaded_before = self._writers
        self._writers = {}
        writers_by_file = defaultdict(list)
        for file in self._folder.glob("*.json"):
            with suppress(OSError, ValueError, TypeError):  # The run may have just ended and removed this file.
                writer = loaded_before.get(file.stem)
                if writer is None or not writer.is_finished:
                    writer = get_type_adapter(WriterRun).validate_python(json.loads(file.read_bytes()))
                self._writers[writer.name] = writer
                names = (
                    self._written_so_far(writer) if writer.written_file_digests is None else writer.written_file_digests
                )
                for name in names:
                    writers_by_file[name].append(writer)
        self._writers_by_file = {
            name: sorted(writers, key=lambda run: -run.time) for name, writers in writers_by_file.items()
        }

    def begin(
        self, command_digest: str, record: InputRecord, event_log: str = "", exclusions: Sequence[str] = ()
    ) -> WriterRun:
        """Register a run that is about to start. The run logs its writes to `written_files_log_path`."""
        write_gitignore(self._project.history_folder)
        writer = WriterRun(
            name=uuid.uuid4().hex[:16],
            plan_name=self._project.plan_name,
            command_digest=command_digest,
            record_id=self.records.put(record),
            time=time.time(),
            event_log=event_log,
            exclusions=exclusions,
        )
        self._save(writer)
        self.written_files_log_path(writer).touch()
        return writer

    def written_files_log_path(self, writer: WriterRun) -> Path:
        """Return the path of the log that lists the files which an unfinished run has written so far."""
        return self._folder / f"{writer.name}.log"

    def finish(
        self, writer: WriterRun, record: InputRecord, written_files: Iterable[str], edited_in_place: Iterable[str]
    ) -> None:
        """Record the files that the run has left, and the inputs that it turned out to have."""
        file_hashes = {self._project.portable_name(path): _hash_file_ends(path) for path in written_files}
        if file_hashes:
            edited_names = sorted(map(self._project.portable_name, edited_in_place))
            record_id = self.records.put(record)
            self._save(
                dataclasses.replace(
                    writer,
                    record_id=record_id,
                    time=time.time(),
                    written_file_digests=file_hashes,
                    edited_in_place=edited_names,
                )
            )
        else:
            (self._folder / f"{writer.name}.json").unlink(missing_ok=True)
        self.written_files_log_path(writer).unlink(missing_ok=True)
        self.refresh()

    def reload(self, writer: WriterRun) -> WriterRun:
        """Return the current state of a run that may have ended since it was loaded."""
        self.refresh()
        return self._writers.get(writer.name, writer)

    @property
    def is_empty(self) -> bool:
        return not self._writers_by_file

    def writers_of(self, path: str) -> list[WriterRun]:
        """Return the runs that have written to this path, the latest first."""
        return self._writers_by_file.get(self._project.portable_name(path), []) if self._writers_by_file else []

    def writer_of_content(self, path: str, excluding: WriterRun | None = None) -> WriterRun | None:
        """Return the run that wrote the file's current content, or None if something else has changed it since.

        The run `excluding` is not considered. A run that is still writing the file is assumed to be its writer.
        """
        writers = [writer for writer in self.writers_of(path) if not excluding or writer.name != excluding.name]
        if not writers:
            return None
        latest_writer = writers[0]
        if not latest_writer.is_finished:
            return latest_writer
        name, digest = self._project.portable_name(path), _hash_file_ends(path)
        return next(
            (
                writer
                for writer in writers
                if writer.written_file_digests and writer.written_file_digests[name] == digest
            ),
            None,
        )

    def is_edited_in_place(self, path: str) -> bool:
        """Return whether this is one of the user's own files that a run read and then rewrote."""
        return any(self._project.portable_name(path) in writer.edited_in_place for writer in self.writers_of(path))

    def has_outputs_under(self, folder: str, suffix: str = "") -> bool:
        """Return whether any run has written a file under `folder` whose name ends in `suffix`."""
        prefix = self._project.portable_name(os.path.join(folder, ""))
        return any(name.startswith(prefix) and name.endswith(suffix) for name in self._writers_by_file)

    def accept_changes(
        self, changes: Sequence[tuple[InputKey, str, str]], digests_match: Callable[[str, str], bool]
    ) -> None:
        """Put the new hashes of changed inputs into the input records of the runs that wrote files.

        This is for an amendment that keeps the finished runs, because a replay has shown or the author has declared
        that the changes do not affect results. The files that those runs wrote then do not count as stale.

        Args:
            changes: Each changed input, with its hash before and after.
            digests_match: Compares a hash from `changes` with a hash from a record. `==` is not enough, because the
                first may come from the lock, whose hashes are salted.
        """
        for writer in list(self._writers.values()):
            record = self.records.get(writer.record_id) or {}
            new_digests = {
                key: after for key, before, after in changes if key in record and digests_match(before, record[key])
            }
            if new_digests and writer.plan_name == self._project.plan_name:
                self._save(dataclasses.replace(writer, record_id=self.records.put(record | new_digests)))
        self._writers = {}
        self.refresh()

    def _written_so_far(self, writer: WriterRun) -> set[str]:
        return {self._project.portable_name(path) for _, path, _ in read_event_log(self.written_files_log_path(writer))}

    def _save(self, writer: WriterRun) -> None:
        write_atomically(self._folder / f"{writer.name}.json", json.dumps(to_plan_dict(writer)).encode())


def _hash_file_ends(path: str) -> str:
    """Return a hash of the file's size, start and end. Reading a whole checkpoint would slow the run down."""
    with suppress(OSError), open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        start = file.read(_HASHED_BYTES_AT_EACH_END)
        file.seek(max(len(start), size - _HASHED_BYTES_AT_EACH_END))
        return hashlib.sha256(b"%d:%b%b" % (size, start, file.read(_HASHED_BYTES_AT_EACH_END))).hexdigest()[:24]
    return MISSING  # This placeholder stands for the hash of a file that cannot be read.
