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


class _Syscall(NamedTuple):
    """A system call's number on each architecture, what the call does, and the indices of its arguments."""

    name: str
    x86_64: int
    aarch64: int | None
    action: str
    """One of "open", "open_how" (an open whose flags are in a struct), "write", "rename", "execute" and "stat"."""
    dirfd_index: int | None
    """The index of the argument `dirfd`, where a relative path starts. None means the working directory."""
    path_index: int
    flags_index: int | None = None


# The numbers are from the kernel's asm/unistd_64.h and asm-generic/unistd.h.
_SYSCALLS = (
    _Syscall("open", x86_64=2, aarch64=None, action="open", dirfd_index=None, path_index=0, flags_index=1),
    _Syscall("openat", x86_64=257, aarch64=56, action="open", dirfd_index=0, path_index=1, flags_index=2),
    _Syscall("openat2", x86_64=437, aarch64=437, action="open_how", dirfd_index=0, path_index=1, flags_index=2),
    _Syscall("creat", x86_64=85, aarch64=None, action="write", dirfd_index=None, path_index=0),
    _Syscall("unlink", x86_64=87, aarch64=None, action="write", dirfd_index=None, path_index=0),
    _Syscall("unlinkat", x86_64=263, aarch64=35, action="write", dirfd_index=0, path_index=1),
    _Syscall("rename", x86_64=82, aarch64=None, action="rename", dirfd_index=None, path_index=0),
    _Syscall("renameat", x86_64=264, aarch64=38, action="rename", dirfd_index=0, path_index=1),
    _Syscall("renameat2", x86_64=316, aarch64=276, action="rename", dirfd_index=0, path_index=1),
    _Syscall("execve", x86_64=59, aarch64=221, action="execute", dirfd_index=None, path_index=0),
    _Syscall("execveat", x86_64=322, aarch64=281, action="execute", dirfd_index=0, path_index=1),
    _Syscall("stat", x86_64=4, aarch64=None, action="stat", dirfd_index=None, path_index=0),
    _Syscall("access", x86_64=21, aarch64=None, action="stat", dirfd_index=None, path_index=0),
    _Syscall("newfstatat", x86_64=262, aarch64=79, action="stat", dirfd_index=0, path_index=1, flags_index=3),
    _Syscall("statx", x86_64=332, aarch64=291, action="stat", dirfd_index=0, path_index=1, flags_index=2),
    _Syscall("faccessat", x86_64=269, aarch64=48, action="stat", dirfd_index=0, path_index=1),
    _Syscall("faccessat2", x86_64=439, aarch64=439, action="stat", dirfd_index=0, path_index=1),
)


class _Architecture(NamedTuple):
    """The kernel's AUDIT_ARCH constant for an architecture, and the number of its seccomp system call."""

    audit_arch: int
    seccomp_syscall: int


_ARCHITECTURES = {"x86_64": _Architecture(0xC000003E, 317), "aarch64": _Architecture(0xC00000B7, 277)}

# Constants from the kernel's filter.h, seccomp.h, prctl.h and fcntl.h, most of them with shortened names.
_BPF_LOAD, _BPF_JUMP_IF_EQUAL, _BPF_JUMP_IF_SET, _BPF_RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _NOTIFY = 0x7FFF0000, 0x7FC00000
_PR_SET_NO_NEW_PRIVS, _SET_MODE_FILTER = 38, 1
_FLAG_ALLOW_SPECULATION, _FLAG_NEW_LISTENER, _FLAG_WAIT_KILLABLE_RECV = 4, 8, 32
_IOCTL_RECEIVE, _IOCTL_SEND, _IOCTL_SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_CONTINUE, _SYNC_WAKE_UP = 1, 1
_AT_FDCWD, _AT_EMPTY_PATH, _AT_SYMLINK_NOFOLLOW = -100, 0x1000, 0x100
_O_PATH, _O_TMPFILE = 0o10000000, 0o20000000
_NOTIFICATION = struct.Struct("QIIiIQ6Q")
"""struct seccomp_notif: identifier, thread, flags, call number, architecture, instruction pointer and six arguments."""
_RESPONSE = struct.Struct("QqiI")
"""struct seccomp_notif_resp: identifier, return value, error and flags."""
_PAGE_BYTES = 4096


def _syscalls_by_number() -> dict[int, _Syscall]:
    machine = platform.machine()
    return {getattr(call, machine): call for call in _SYSCALLS if getattr(call, machine) is not None}


def _build_filter_program() -> bytes:
    """Return the BPF program that notifies on the traced calls and allows all others."""
    # An instruction is (operation, instructions to skip if true, instructions to skip if false, operand).
    program = [
        (_BPF_LOAD, 0, 0, 4),  # The offset of seccomp_data.arch.
        (_BPF_JUMP_IF_EQUAL, 1, 0, _ARCHITECTURES[platform.machine()].audit_arch),
        (_BPF_RETURN, 0, 0, _ALLOW),
        (_BPF_LOAD, 0, 0, 0),  # The offset of seccomp_data.nr.
    ]
    for number, call in _syscalls_by_number().items():
        decision = [(_BPF_RETURN, 0, 0, _NOTIFY)]
        if call.action == "stat" and call.flags_index is not None:
            # With either of these flags, the call acts as fstat or lstat, which are not traced.
            decision = [
                (_BPF_LOAD, 0, 0, 16 + 8 * call.flags_index),  # The offset of seccomp_data.args[call.flags_index].
                (_BPF_JUMP_IF_SET, 0, 1, _AT_EMPTY_PATH | _AT_SYMLINK_NOFOLLOW),
                (_BPF_RETURN, 0, 0, _ALLOW),
                *decision,
            ]
        program += [(_BPF_JUMP_IF_EQUAL, 0, len(decision), number), *decision]
    program.append((_BPF_RETURN, 0, 0, _ALLOW))
    return b"".join(struct.pack("HBBI", *instruction) for instruction in program)


def _install_filter() -> int:
    """Install the filter on the calling thread and its future children. Return the listener descriptor, or -1."""
    libc = ctypes.CDLL(None, use_errno=True)
    program_bytes = _build_filter_program()
    program_buffer = ctypes.create_string_buffer(program_bytes)
    # This struct holds the number of instructions, of eight bytes each, and their address.
    sock_fprog = struct.pack("HP", len(program_bytes) // 8, ctypes.addressof(program_buffer))
    # Without the second flag (SECCOMP_FILTER_FLAG_SPEC_ALLOW), some kernels restrict speculative execution in the
    # process, which slows it down.
    required = _FLAG_NEW_LISTENER | _FLAG_ALLOW_SPECULATION
    libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    for flags in (required | _FLAG_WAIT_KILLABLE_RECV, required):  # WAIT_KILLABLE_RECV needs Linux 5.19.
        listener: int = libc.syscall(
            _ARCHITECTURES[platform.machine()].seccomp_syscall, _SET_MODE_FILTER, flags, sock_fprog
        )
        if listener >= 0:
            break
    return listener


def can_trace() -> bool:
    """Return whether this kernel, and any container around this process, lets it trace its children."""
    if sys.platform != "linux" or platform.machine() not in _ARCHITECTURES:
        return False
    if tuple(map(int, re.findall(r"\d+", platform.release())[:2])) < (5, 5):  # Older kernels cannot resume a call.
        return False
    child = os.fork()  # A filter cannot be removed, so it is tested in a throwaway process.
    if not child:
        os._exit(1 if _install_filter() < 0 else 0)
    _, exit_status = os.waitpid(child, 0)
    return exit_status == 0


def trace_next_child(recorder: events.EventRecorder) -> Callable[[], None]:
    """Start the thread that handles the kernel's notifications. Return the `preexec_fn` of the process to trace.

    The child installs the filter and sends the listener descriptor back to this process over a socket.
    """
    parent_socket, child_socket = socket.socketpair()

    def serve() -> None:
        with parent_socket:
            _, (listener,), _, _ = socket.recv_fds(parent_socket, bufsize=1, maxfds=1)
        child_socket.close()
        _NotificationHandler(listener, recorder).serve()

    def install_in_child() -> None:
        socket.send_fds(child_socket, [b"x"], [_install_filter()])

    threading.Thread(target=serve, daemon=True).start()
    return install_in_child


class _NotificationHandler:
    """Receives each paused system call from the kernel, records it, and lets it continue."""

    def __init__(self, listener: int, recorder: events.EventRecorder) -> None:
        self._listener, self._recorder = listener, recorder
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._buffer = ctypes.create_string_buffer(_PAGE_BYTES)
        self._view = memoryview(self._buffer)
        self._local_iovec = (ctypes.c_size_t * 2)(ctypes.addressof(self._buffer), _PAGE_BYTES)
        self._remote_iovec = (ctypes.c_size_t * 2)()
        self._calls = _syscalls_by_number()
        self._is_git_by_thread: dict[int, bool] = {}
        self._paths_seen_by_stat: set[bytes] = set()
        self._seen_packages: set[tuple[bytes, ...]] = set()

    def serve(self) -> None:
        """Handle notifications until every traced process has ended."""
        import fcntl

        with suppress(OSError):  # Since Linux 6.6, this makes each round trip several times as fast.
            fcntl.ioctl(self._listener, _IOCTL_SET_FLAGS, _SYNC_WAKE_UP)
        self._recorder.emit((events.TRACED, "", ""))  # Record that tracing is active. This event has no arguments.
        poll = select.poll()
        poll.register(self._listener, select.POLLIN)
        while True:
            try:
                notification = fcntl.ioctl(self._listener, _IOCTL_RECEIVE, bytes(_NOTIFICATION.size))
            except OSError:  # The caller was interrupted, or every traced process has ended.
                if any(flags & select.POLLHUP for _, flags in poll.poll(0)):
                    return
                continue
            identifier, thread_id, _flags, number, _architecture, _pointer, *arguments = _NOTIFICATION.unpack(
                notification
            )
            try:
                self._record(thread_id, self._calls[number], arguments)
            except (FileNotFoundError, ProcessLookupError):
                pass  # The process has just been killed, or its call is about to fail.
            except OSError:
                with suppress(OSError):
                    self._recorder.emit((events.UNTRACED, "", ""))  # Record that a file may have been missed.
            try:
                fcntl.ioctl(self._listener, _IOCTL_SEND, _RESPONSE.pack(identifier, 0, 0, _CONTINUE))
            except OSError:  # The caller was interrupted meanwhile.
                continue

    def _record(self, thread_id: int, call: _Syscall, arguments: list[int]) -> None:
        """Read a system call's arguments from the calling thread's memory, and pass the call to the recorder."""
        raw_path = self._read_string(thread_id, arguments[call.path_index])
        # Most calls of a short run are Python's imports, which test the same folders again and again.
        if raw_path.startswith(b"/") and call.action == "stat":
            if raw_path in self._paths_seen_by_stat or b"/site-packages/" in raw_path:
                return
            self._paths_seen_by_stat.add(raw_path)
        elif raw_path.startswith(b"/") and call.action == "open" and b"/site-packages/" in raw_path:
            environment, _, path_in_packages = raw_path.partition(b"/site-packages/")
            # One file is enough to show that a package was used. A package is identified by the first two parts of the
            # path below site-packages, because packages may share a namespace, as google/protobuf and google/auth do.
            package = environment, *path_in_packages.split(b"/", 2)[:2]
            if package in self._seen_packages:
                return
            self._seen_packages.add(package)
        path = self._resolve_path(
            thread_id, None if call.dirfd_index is None else arguments[call.dirfd_index], raw_path
        )
        if call.action == "execute":
            self._is_git_by_thread.pop(thread_id, None)
        # An execute call is about to turn the thread into another program, so do not cache whether it is git.
        if not path or self._is_git_process(thread_id, cache_answer=call.action != "execute"):
            return
        if call.action == "stat":
            self._recorder.on_existence_check(path)
        elif call.action == "execute":
            self._recorder.on_execute(path)
        elif call.action in ("write", "rename"):
            self._recorder.on_write(path)
            if call.action == "rename":
                # The arguments are rename(old, new), or renameat(old_dirfd, old, new_dirfd, new).
                new_dirfd = None if call.dirfd_index is None else arguments[2]
                new_path = self._read_string(thread_id, arguments[1 if call.dirfd_index is None else 3])
                self._recorder.on_write(self._resolve_path(thread_id, new_dirfd, new_path))
        else:
            assert call.flags_index is not None  # The remaining calls open a file, and they all take flags.
            flags = arguments[call.flags_index]
            if call.action == "open_how":  # The argument points to a struct whose first eight bytes are the flags.
                flags = int.from_bytes(self._read_memory(thread_id, flags, 8), "little")
            if not flags & (_O_PATH | _O_TMPFILE):
                self._recorder.on_open(path, flags)

    def _is_git_process(self, thread_id: int, cache_answer: bool) -> bool:
        """Return whether the thread belongs to git, whose reads are ignored.

        Experiment loggers call `git status` and `git diff`, which read the whole repository but affect no result.
        """
        is_git = self._is_git_by_thread.get(thread_id)
        if is_git is None:
            is_git = os.path.basename(os.readlink(f"/proc/{thread_id}/exe")) == "git"
            if cache_answer:
                self._is_git_by_thread[thread_id] = is_git
        return is_git

    def _read_string(self, thread_id: int, address: int) -> bytes:
        # Most paths are short. The first read stops at the end of the page, because the next page may not be mapped.
        bytes_left_in_page = _PAGE_BYTES - address % _PAGE_BYTES
        text = self._read_memory(thread_id, address, min(256, bytes_left_in_page))
        if b"\0" not in text:
            text = self._read_memory(thread_id, address, _PAGE_BYTES)
        return text.partition(b"\0")[0]

    def _resolve_path(self, thread_id: int, dirfd: int | None, raw_path: bytes) -> str:
        path = os.fsdecode(raw_path)
        if path and not path.startswith("/"):
            descriptor = _AT_FDCWD if dirfd is None else ctypes.c_int(dirfd).value
            start = "cwd" if descriptor == _AT_FDCWD else f"fd/{descriptor}"
            path = f"{os.readlink(f'/proc/{thread_id}/{start}')}/{path}"
        needs_normalising = "/." in path or "//" in path or path.endswith("/")
        return events.absolute_path(path) if needs_normalising else path

    def _read_memory(self, thread_id: int, address: int, size: int) -> bytes:
        self._remote_iovec[0], self._remote_iovec[1] = address, size  # An iovec is a buffer's address and size.
        count = self._libc.process_vm_readv(thread_id, self._local_iovec, 1, self._remote_iovec, 1, 0)
        if count < 0:
            error = ctypes.get_errno()
            if error != errno.EFAULT:  # With a bad address the traced call fails too, so nothing is missed.
                raise OSError(error, os.strerror(error))
        return self._view[: max(count, 0)].tobytes()
