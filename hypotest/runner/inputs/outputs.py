"""The files that runs wrote outside their own folders, each with the inputs of the run that wrote it.

Cached features and checkpoints to resume from outlive the code that made them. A run that reads such a file therefore
takes on its writer's inputs. This history lies beside the plan, since those files also outlive the store.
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

from hypotest.files import keep_out_of_git, write_atomically
from hypotest.registration.inputs import MISSING, InputKey
from hypotest.runner.inputs.events import read_log
from hypotest.runner.inputs.journal import Record, RecordFolder
from hypotest.runner.inputs.project import Project

_SAMPLE_BYTES = 2**20


@dataclass(frozen=True, kw_only=True)
class Writer:
    """A run, as the writer of files."""

    name: str
    plan: str
    command: str
    """A digest of its command. It is empty for a function."""
    record: str
    """The identifier of its inputs. Until it has finished, those are the inputs that were known at its start."""
    time: float
    marks: dict[str, str] | None = None
    """A digest of each file as the run left it. It is None for a run that is still going, or that was killed."""
    edited: list[str] = field(default_factory=list)
    """The user's own small files that it read and then rewrote, such as settings. Those are no caches."""


class OutputHistory:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._folder = project.history / "writers"
        self.records = RecordFolder(project.history / "records")
        self._writers: dict[str, Writer] = {}
        self._by_file: dict[str, list[Writer]] = {}
        self.refresh()

    def refresh(self) -> None:
        """Take in what other processes have written since."""
        known, self._writers = self._writers, {}
        by_file = defaultdict(list)
        for file in self._folder.glob("*.json"):
            with suppress(OSError, ValueError, TypeError):  # Its run may have just ended, and removed it.
                writer = known.get(file.stem)
                if writer is None or writer.marks is None:
                    writer = Writer(**json.loads(file.read_bytes()))
                self._writers[writer.name] = writer
                for name in self._written_so_far(writer) if writer.marks is None else writer.marks:
                    by_file[name].append(writer)
        self._by_file = {name: sorted(writers, key=lambda w: -w.time) for name, writers in by_file.items()}

    def begin(self, command: str, record: Record) -> Writer:
        """Enter a run that is about to start. It logs its writes to `write_log`."""
        keep_out_of_git(self._project.history)
        writer = Writer(
            name=uuid.uuid4().hex[:16],
            plan=self._project.plan_name,
            command=command,
            record=self.records.put(record),
            time=time.time(),
        )
        self._save(writer)
        self.write_log(writer).touch()
        return writer

    def write_log(self, writer: Writer) -> Path:
        return self._folder / f"{writer.name}.log"

    def finish(self, writer: Writer, record: Record, paths: Iterable[str], edited: Iterable[str]) -> None:
        """Enter the files that the run has left, and the inputs that it turned out to have."""
        marks = {self._project.name_of(path): _mark(path) for path in paths}
        if marks:
            names = sorted(map(self._project.name_of, edited))
            record_id = self.records.put(record)
            self._save(dataclasses.replace(writer, record=record_id, time=time.time(), marks=marks, edited=names))
        else:
            (self._folder / f"{writer.name}.json").unlink(missing_ok=True)
        self.write_log(writer).unlink(missing_ok=True)
        self.refresh()

    @property
    def is_empty(self) -> bool:
        return not self._by_file

    def writers(self, path: str) -> list[Writer]:
        """Return the runs that have written to this path, the latest first."""
        return self._by_file.get(self._project.name_of(path), []) if self._by_file else []

    def writer_of_content(self, path: str, besides: Writer | None = None) -> Writer | None:
        """Return the run that left the file as it is now, unless someone else has changed it since."""
        writers = [writer for writer in self.writers(path) if not besides or writer.name != besides.name]
        if not writers or writers[0].marks is None:
            return next(iter(writers), None)
        name, mark = self._project.name_of(path), _mark(path)
        return next((writer for writer in writers if writer.marks and writer.marks[name] == mark), None)

    def is_edited_in_place(self, path: str) -> bool:
        return any(self._project.name_of(path) in writer.edited for writer in self.writers(path))

    def has_outputs_under(self, folder: str, suffix: str = "") -> bool:
        start = self._project.name_of(os.path.join(folder, ""))
        return any(name.startswith(start) and name.endswith(suffix) for name in self._by_file)

    def accept(self, changes: Sequence[tuple[InputKey, str, str]], is_same: Callable[[str, str], bool]) -> None:
        """Let files stay valid after changes that were shown, or declared, to be harmless.

        Args:
            changes: Each changed input, with its digest before and after.
            is_same: Tells whether a digest in `changes` stands for one in a record.
        """
        for writer in list(self._writers.values()):
            record = self.records.get(writer.record) or {}
            changed = {key: after for key, before, after in changes if key in record and is_same(before, record[key])}
            if changed and writer.plan == self._project.plan_name:
                self._save(dataclasses.replace(writer, record=self.records.put(record | changed)))
        self._writers = {}
        self.refresh()

    def _written_so_far(self, writer: Writer) -> set[str]:
        return {self._project.name_of(path) for _, path, _ in read_log(self.write_log(writer))}

    def _save(self, writer: Writer) -> None:
        write_atomically(self._folder / f"{writer.name}.json", json.dumps(dataclasses.asdict(writer)).encode())


def _mark(path: str) -> str:
    """Return a digest of the file's size and both its ends. Reading a whole checkpoint would slow its run down."""
    with suppress(OSError), open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        start = file.read(_SAMPLE_BYTES)
        file.seek(max(len(start), size - _SAMPLE_BYTES))
        return hashlib.sha256(b"%d:%b%b" % (size, start, file.read(_SAMPLE_BYTES))).hexdigest()[:24]
    return MISSING
