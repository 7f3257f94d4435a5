"""Trace the files that a command and all its child processes use, on Linux 5.5 and later.

A seccomp filter makes the kernel pause each system call that takes a path and notify this process, which reads the
path and lets the call continue. See seccomp_unotify(2). Unlike Python's audit hook, this sees compiled libraries and
programs in any language. Unlike inotify, it sees every folder, and does not confuse one run with another or with an
editor. It needs no privileges and no other program, and it never blocks or changes a call.
"""

import ctypes
import errno
import os
import platform
import re
import select
import socket
import struct
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from hypotest.runner.inputs import events


class _Call(NamedTuple):
    """A system call's number on each architecture, and the positions of its arguments."""

    x86_64: int
    aarch64: int | None
    action: str
    folder: int | None
    """The descriptor of the folder that a relative path starts from. Without one, it is the working directory."""
    path: int
    flags: int | None = None


# The numbers are from the kernel's asm/unistd_64.h and asm-generic/unistd.h.
_CALLS = (
    _Call(2, None, "open", None, 0, 1),  # open
    _Call(257, 56, "open", 0, 1, 2),  # openat
    _Call(437, 437, "open_how", 0, 1, 2),  # openat2
    _Call(85, None, "write", None, 0),  # creat
    _Call(87, None, "write", None, 0),  # unlink
    _Call(263, 35, "write", 0, 1),  # unlinkat
    _Call(82, None, "rename", None, 0),  # rename
    _Call(264, 38, "rename", 0, 1),  # renameat
    _Call(316, 276, "rename", 0, 1),  # renameat2
    _Call(59, 221, "execute", None, 0),  # execve
    _Call(322, 281, "execute", 0, 1),  # execveat
    _Call(4, None, "probe", None, 0),  # stat
    _Call(21, None, "probe", None, 0),  # access
    _Call(262, 79, "probe", 0, 1, 3),  # newfstatat
    _Call(332, 291, "probe", 0, 1, 2),  # statx
    _Call(269, 48, "probe", 0, 1),  # faccessat
    _Call(439, 439, "probe", 0, 1),  # faccessat2
)
_ARCHITECTURES = {"x86_64": (0xC000003E, 317), "aarch64": (0xC00000B7, 277)}
"""Each architecture's AUDIT_ARCH constant, and its number of the seccomp call."""

_BPF_LOAD, _BPF_JUMP_IF_EQUAL, _BPF_JUMP_IF_SET, _BPF_RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _NOTIFY = 0x7FFF0000, 0x7FC00000
_PR_SET_NO_NEW_PRIVS, _SET_MODE_FILTER = 38, 1
_FLAG_SPEC_ALLOW, _FLAG_NEW_LISTENER, _FLAG_WAIT_KILLABLE_RECV = 4, 8, 32
_IOCTL_RECEIVE, _IOCTL_SEND, _IOCTL_SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_CONTINUE, _SYNC_WAKE_UP = 1, 1
_AT_FDCWD, _AT_EMPTY_PATH, _AT_SYMLINK_NOFOLLOW = -100, 0x1000, 0x100
_O_PATH, _O_TMPFILE = 0o10000000, 0o20000000
_NOTIFICATION, _RESPONSE = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
_PAGE = 4096


def _machine_calls() -> dict[int, _Call]:
    machine = platform.machine()
    return {number: call for call in _CALLS if (number := getattr(call, machine)) is not None}


def _filter_program() -> bytes:
    """Return the BPF program that notifies on the traced calls and allows all others."""
    program = [
        (_BPF_LOAD, 0, 0, 4),  # The offset of seccomp_data.arch.
        (_BPF_JUMP_IF_EQUAL, 1, 0, _ARCHITECTURES[platform.machine()][0]),
        (_BPF_RETURN, 0, 0, _ALLOW),
        (_BPF_LOAD, 0, 0, 0),  # The offset of seccomp_data.nr.
    ]
    for number, call in _machine_calls().items():
        decision = [(_BPF_RETURN, 0, 0, _NOTIFY)]
        if call.action == "probe" and call.flags is not None:  # With these flags, it is fstat or lstat.
            decision = [
                (_BPF_LOAD, 0, 0, 16 + 8 * call.flags),
                (_BPF_JUMP_IF_SET, 0, 1, _AT_EMPTY_PATH | _AT_SYMLINK_NOFOLLOW),
                (_BPF_RETURN, 0, 0, _ALLOW),
                *decision,
            ]
        program += [(_BPF_JUMP_IF_EQUAL, 0, len(decision), number), *decision]
    program.append((_BPF_RETURN, 0, 0, _ALLOW))
    return b"".join(struct.pack("HBBI", *instruction) for instruction in program)


def _install_filter() -> int:
    """Filter the calling thread and whatever it starts. Returns the descriptor that gets the notifications, or -1."""
    libc = ctypes.CDLL(None, use_errno=True)
    program = ctypes.create_string_buffer(code := _filter_program())
    header = struct.pack("HP", len(code) // 8, ctypes.addressof(program))
    required = _FLAG_NEW_LISTENER | _FLAG_SPEC_ALLOW  # Without SPEC_ALLOW, some kernels slow the process down.
    libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    for flags in (required | _FLAG_WAIT_KILLABLE_RECV, required):  # Linux 5.19 added the first.
        listener: int = libc.syscall(_ARCHITECTURES[platform.machine()][1], _SET_MODE_FILTER, flags, header)
        if listener >= 0:
            break
    return listener


def can_trace() -> bool:
    """Return whether this kernel, and any container around this process, lets it trace its children."""
    if sys.platform != "linux" or platform.machine() not in _ARCHITECTURES:
        return False
    if tuple(map(int, re.findall(r"\d+", platform.release())[:2])) < (5, 5):  # Older kernels cannot continue a call.
        return False
    if not (child := os.fork()):  # A filter cannot be removed, so it is tried in a process of its own.
        os._exit(_install_filter() < 0)
    return os.waitpid(child, 0)[1] == 0


def trace_next_child(recorder: events.Recorder) -> Callable[[], None]:
    """Start the thread that answers the kernel. Returns the `preexec_fn` for the process that is to be traced."""
    ours, theirs = socket.socketpair()

    def serve() -> None:
        with ours:
            (listener,) = socket.recv_fds(ours, 1, 1)[1]
        theirs.close()
        _Supervisor(listener, recorder).serve()

    def in_child() -> None:
        socket.send_fds(theirs, [b"x"], [_install_filter()])

    threading.Thread(target=serve, daemon=True).start()
    return in_child


class _Supervisor:
    def __init__(self, listener: int, recorder: events.Recorder) -> None:
        self._listener, self._recorder = listener, recorder
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._buffer = ctypes.create_string_buffer(_PAGE)
        self._view = memoryview(self._buffer)
        self._local = (ctypes.c_size_t * 2)(ctypes.addressof(self._buffer), _PAGE)
        self._remote = (ctypes.c_size_t * 2)()
        self._calls = _machine_calls()
        self._is_git: dict[int, bool] = {}
        self._probed: set[bytes] = set()
        self._packages: set[tuple[bytes, ...]] = set()

    def serve(self) -> None:
        import fcntl

        with suppress(OSError):  # Since Linux 6.6, this makes each round trip several times as fast.
            fcntl.ioctl(self._listener, _IOCTL_SET_FLAGS, _SYNC_WAKE_UP)
        self._recorder.emit((events.TRACED, "", ""))
        poll = select.poll()
        poll.register(self._listener, select.POLLIN)
        while True:
            try:
                notification = fcntl.ioctl(self._listener, _IOCTL_RECEIVE, bytes(_NOTIFICATION.size))
            except OSError:  # The caller was interrupted, or every traced process has ended.
                if any(flags & select.POLLHUP for _, flags in poll.poll(0)):
                    return
                continue
            identifier, thread, _, number, _, _, *arguments = _NOTIFICATION.unpack(notification)
            try:
                self._record(thread, self._calls[number], arguments)
            except (FileNotFoundError, ProcessLookupError):
                pass  # The process has just been killed, or its call is about to fail.
            except OSError:
                with suppress(OSError):
                    self._recorder.emit((events.UNTRACED, "", ""))
            try:
                fcntl.ioctl(self._listener, _IOCTL_SEND, _RESPONSE.pack(identifier, 0, 0, _CONTINUE))
            except OSError:  # The caller was interrupted meanwhile.
                continue

    def _record(self, thread: int, call: _Call, arguments: list[int]) -> None:
        written = self._text(thread, arguments[call.path])
        # Most calls of a short run are Python's imports, which test the same folders again and again.
        if written.startswith(b"/") and call.action == "probe":
            if written in self._probed or b"/site-packages/" in written:
                return
            self._probed.add(written)
        elif written.startswith(b"/") and call.action == "open" and b"/site-packages/" in written:
            site, _, inner = written.partition(b"/site-packages/")
            package = site, *inner.split(b"/", 2)[:2]  # One of a package's files shows that it was used.
            if package in self._packages:
                return
            self._packages.add(package)
        path = self._resolve(thread, None if call.folder is None else arguments[call.folder], written)
        if call.action == "execute":
            self._is_git.pop(thread, None)
        if not path or self._runs_git(thread, remember=call.action != "execute"):
            return
        if call.action == "probe":
            self._recorder.probing(path)
        elif call.action == "execute":
            self._recorder.executing(path)
        elif call.action in ("write", "rename"):
            self._recorder.writing(path)
            if call.action == "rename":
                folder, target = (None, arguments[1]) if call.folder is None else arguments[2:4]
                self._recorder.writing(self._resolve(thread, folder, self._text(thread, target)))
        else:
            flags = arguments[call.flags or 0]
            if call.action == "open_how":
                flags = int.from_bytes(self._memory(thread, flags, 8), "little")
            if not flags & (_O_PATH | _O_TMPFILE):
                self._recorder.opening(path, flags)

    def _runs_git(self, thread: int, remember: bool) -> bool:
        """Loggers call `git status` and `git diff`, which read the whole repository but affect no result."""
        is_git = self._is_git.get(thread)
        if is_git is None:
            is_git = os.path.basename(os.readlink(f"/proc/{thread}/exe")) == "git"
            if remember:
                self._is_git[thread] = is_git
        return is_git

    def _text(self, thread: int, address: int) -> bytes:
        text = self._memory(thread, address, min(256, _PAGE - address % _PAGE))  # The next page may not be mapped.
        if b"\0" not in text:
            text = self._memory(thread, address, _PAGE)
        return text.partition(b"\0")[0]

    def _resolve(self, thread: int, folder: int | None, written: bytes) -> str:
        path = os.fsdecode(written)
        if path and not path.startswith("/"):
            descriptor = _AT_FDCWD if folder is None else ctypes.c_int(folder).value
            start = "cwd" if descriptor == _AT_FDCWD else f"fd/{descriptor}"
            path = f"{os.readlink(f'/proc/{thread}/{start}')}/{path}"
        return events.absolute(path) if "/." in path or "//" in path or path.endswith("/") else path

    def _memory(self, thread: int, address: int, size: int) -> bytes:
        self._remote[0], self._remote[1] = address, size
        count = self._libc.process_vm_readv(thread, self._local, 1, self._remote, 1, 0)
        if count < 0 and (error := ctypes.get_errno()) != errno.EFAULT:  # With a bad address, the call itself fails.
            raise OSError(error, os.strerror(error))
        return self._view[: max(count, 0)].tobytes()
