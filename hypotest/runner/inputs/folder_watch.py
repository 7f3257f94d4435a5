"""See which files are opened in some folders, by any library or child process, through Linux's inotify."""

import errno
import itertools
import os
import sys
import tempfile
from collections.abc import Iterable
from typing import Any

from hypotest.runner.inputs import events
from hypotest.runner.inputs.project import Project, is_within

MOST_PROJECT_FOLDERS, MOST_OTHER_FOLDERS = 5_000, 200
_LONGEST_PATH = 4096


class FolderWatch:
    """Watches the project from the start, and other folders as they are added."""

    def __init__(self, project: Project) -> None:
        self.is_complete = False
        """Whether no file can have been opened in the project without an event."""
        self._project = project
        self._inotify: Any = None
        self._folders: dict[int, str] = {}
        self._considered: set[str] = set()
        self._busy_folders = {os.path.realpath(tempfile.gettempdir()), os.path.expanduser("~")}

    def __enter__(self) -> "FolderWatch":
        if sys.platform == "linux":
            from inotify_simple import INotify

            try:
                self._inotify, self.is_complete = INotify(nonblocking=True), True
            except OSError:  # The user has reached the system's limit.
                return self
            folders = self._project.folders_under(self._project.root)
            self._watch(itertools.islice(folders, MOST_PROJECT_FOLDERS))
            self.is_complete &= next(folders, None) is None
        return self

    def __exit__(self, *details: object) -> None:
        if self._inotify:
            self._inotify.close()
        self._inotify = None

    def add(self, text: str) -> None:
        """If the text is a path, watch the folder that it names or that its file really lies in."""
        if not self._inotify or text in self._considered or os.sep not in text or len(text) > _LONGEST_PATH:
            return
        self._considered.add(text)
        kind = events.signature(text := os.path.expanduser(text))
        if kind in ("", events.SPECIAL):
            return
        path = os.path.realpath(text)
        folder = path if kind == events.FOLDER else os.path.dirname(path)
        if folder in self._busy_folders or not self._project.may_be_input(os.path.join(folder, "file")):
            return
        if kind != events.FOLDER:
            self._watch([folder])
        elif not is_within(self._project.folder, folder):
            self._watch(itertools.islice(self._project.folders_under(folder), MOST_OTHER_FOLDERS))

    def take_events(self, *, may_overflow: bool = True) -> list[tuple[str, str, str]]:
        """Return the events since the last call. Those of Python's sources are left to the audit hook."""
        if not self._inotify:
            return []
        from inotify_simple import flags

        opened, written = dict[str, None](), dict[str, None]()
        for event in self._inotify.read(timeout=0):
            if event.mask & flags.Q_OVERFLOW:
                self.is_complete &= may_overflow
            elif event.name and not event.mask & flags.ISDIR and not event.name.endswith((".py", ".pyc")):
                path = os.path.join(self._folders[event.wd], event.name)
                (opened if event.mask & flags.OPEN else written)[path] = None
        # Opening a file to write it gives an event of each kind, so the writes go first.
        reads = [(events.READ, path, events.signature(path)) for path in opened if path not in written]
        return [*((events.WRITE, path, "") for path in written), *(read for read in reads if read[2])]

    def _watch(self, folders: Iterable[str]) -> None:
        from inotify_simple import flags

        for folder in folders:
            try:
                self._folders[self._inotify.add_watch(folder, flags.OPEN | flags.CLOSE_WRITE | flags.MOVED_TO)] = folder
            except OSError as error:
                self.is_complete &= error.errno != errno.ENOSPC
