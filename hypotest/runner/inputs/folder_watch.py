"""Use Linux's inotify to see which files are opened in a set of folders, by any library or child process."""

import errno
import itertools
import os
import sys
import tempfile
from collections.abc import Iterable
from typing import Any

from hypotest.runner.inputs import events
from hypotest.runner.inputs.project import Project, is_within

MAX_PROJECT_FOLDERS, MAX_OTHER_FOLDERS = 5_000, 200
_MAX_PATH_LENGTH = 4096


class FolderWatcher:
    """A context manager that watches the project's folders, and other folders as they are added.

    On other systems than Linux it reports no events.
    """

    def __init__(self, project: Project) -> None:
        self.is_complete = False
        """Whether every file that was opened in the project is certain to have caused an event."""
        self._project = project
        self._inotify: Any = None
        self._folders: dict[int, str] = {}
        """The watched folders, by inotify's watch descriptor."""
        self._considered: set[str] = set()
        self._noisy_folders = {os.path.realpath(tempfile.gettempdir()), os.path.expanduser("~")}

    def __enter__(self) -> "FolderWatcher":
        if sys.platform == "linux":
            from inotify_simple import INotify

            try:
                self._inotify = INotify(nonblocking=True)
            except OSError:  # The user has reached the system's limit on inotify instances.
                return self
            self.is_complete = True
            folders = self._project.folders_under(self._project.root)
            self._watch(itertools.islice(folders, MAX_PROJECT_FOLDERS))
            has_unwatched_folders = next(folders, None) is not None
            self.is_complete &= not has_unwatched_folders
        return self

    def __exit__(self, *details: object) -> None:
        if self._inotify:
            self._inotify.close()
        self._inotify = None

    def watch_path(self, text: str) -> None:
        """If the string is the path of a folder, watch that folder. For a file, watch the folder that holds it."""
        if not self._inotify or text in self._considered or os.sep not in text or len(text) > _MAX_PATH_LENGTH:
            return
        self._considered.add(text)
        text = os.path.expanduser(text)
        signature = events.file_signature(text)
        if signature in ("", events.SPECIAL):  # The path is missing, or is a device or a pipe.
            return
        path = os.path.realpath(text)
        folder = path if signature == events.FOLDER else os.path.dirname(path)
        # `may_be_input` judges files, so it is asked about a made-up file in the folder.
        if folder in self._noisy_folders or not self._project.may_be_input(os.path.join(folder, "file")):
            return
        if signature != events.FOLDER:
            self._watch([folder])
        elif not is_within(self._project.folder, folder):  # A folder above the plan says nothing about what is read.
            self._watch(itertools.islice(self._project.folders_under(folder), MAX_OTHER_FOLDERS))

    def take_events(self, *, may_overflow: bool = True) -> list[tuple[str, str, str]]:
        """Return the events since the last call, except for Python sources, which Python's audit hook reports.

        An event is (kind, path, detail). The detail of a read is the file's signature: its size and times.

        If the kernel's queue has overflowed, `is_complete` becomes false unless `may_overflow` is true.
        """
        if not self._inotify:
            return []
        from inotify_simple import flags

        # These dicts serve as ordered sets.
        opened: dict[str, None] = {}
        written: dict[str, None] = {}
        for event in self._inotify.read(timeout=0):
            if event.mask & flags.Q_OVERFLOW:
                self.is_complete &= may_overflow
            elif event.name and not event.mask & flags.ISDIR and not event.name.endswith((".py", ".pyc")):
                path = os.path.join(self._folders[event.wd], event.name)
                if event.mask & flags.OPEN:
                    opened[path] = None
                else:
                    written[path] = None
        # Writing a file also causes an OPEN event, which must not count as a read.
        reads = [(events.READ, path, events.file_signature(path)) for path in opened if path not in written]
        writes = [(events.WRITE, path, "") for path in written]
        return writes + [(kind, path, signature) for kind, path, signature in reads if signature]

    def _watch(self, folders: Iterable[str]) -> None:
        from inotify_simple import flags

        for folder in folders:
            try:
                self._folders[self._inotify.add_watch(folder, flags.OPEN | flags.CLOSE_WRITE | flags.MOVED_TO)] = folder
            except OSError as error:
                self.is_complete &= error.errno != errno.ENOSPC  # ENOSPC means that the limit on watches is reached.
