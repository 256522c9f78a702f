"""Locks beside an SQLite database that outlast a tool's reading of its files.

SQLite's own are POSIX locks, and a process loses all of those on a file when it closes any descriptor of that file.
The locks here belong to one descriptor each. On Windows all locks do, and an open file cannot be removed.
"""

from __future__ import annotations

import os
import re
import struct
import sys
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from .database import WAIT_SECONDS, WouldWaitError

if sys.platform != "win32":
    import fcntl

# The bytes that each open connection locks for reading, as a start and a length. Whoever can lock them for writing
# takes itself for the only user: it deletes the log, or empties the log's index.
_IN_USE = {"": (0x40000002, 510), "-shm": (128, 1)}


class RunLocks:
    """Each live run holds a lock on an empty file that is named for its token."""

    def __init__(self, database: str) -> None:
        self._prefix = f"{database}-run-"
        self._held: dict[int, int] = {}

    def hold(self, token: int) -> None:
        while token not in self._held:
            descriptor = self._held[token] = os.open(self._path(token), os.O_CREAT | os.O_RDWR, 0o644)
            if sys.platform != "win32":
                fcntl.flock(descriptor, fcntl.LOCK_EX)
                if not os.fstat(descriptor).st_nlink:  # Another process took it for a dead run's, just before.
                    os.close(self._held.pop(token))

    def release(self, token: int) -> None:
        if (descriptor := self._held.pop(token, None)) is not None:
            if sys.platform == "win32":
                os.close(descriptor)
            with suppress(OSError):  # While it is locked, since the next turn may make this file again.
                os.unlink(self._path(token))
            if sys.platform != "win32":
                fcntl.flock(descriptor, fcntl.LOCK_UN)  # Closing is not enough, if another thread has just forked.
                os.close(descriptor)

    def is_held(self, token: int) -> bool:
        """It also removes the file of a run whose process has died."""
        if token in self._held:
            return True
        try:
            return not _remove_unless_locked(self._path(token))
        except FileNotFoundError:
            return False

    def clear_dead(self) -> None:
        folder, prefix = os.path.split(self._prefix)
        with suppress(OSError):  # It is only tidying.
            for name in os.listdir(folder):
                if found := re.fullmatch(f"{re.escape(prefix)}([0-9a-f]{{16}})", name):
                    self.is_held(int(found[1], 16))

    def forget(self) -> None:
        """For a forked child. The parent keeps its locks, and they now end with the parent."""
        while self._held:
            os.close(self._held.popitem()[1])

    def _path(self, token: int) -> str:
        return f"{self._prefix}{token:x}"


def _remove_unless_locked(path: str) -> bool:
    """False if a process holds the file's lock."""
    if sys.platform == "win32":
        with suppress(PermissionError):
            os.unlink(path)
        return not os.path.exists(path)
    with open(path, "rb", buffering=0) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        if os.fstat(file.fileno()).st_nlink:  # Otherwise the path may be the next turn's.
            with suppress(PermissionError):
                os.unlink(path)
    return True


class LogGuard:
    """Stands in for SQLite's locks on a database that is open in WAL mode. Not for Windows.

    On Linux no other process can take the log away. Elsewhere ``is_intact`` finds out if one has.
    """

    def __init__(self, database: str) -> None:
        self._database, self._identity = database, os.stat(database)
        self._log = os.open(f"{database}-wal", os.O_RDONLY)  # SQLite locks nothing in this one.
        self._close_log = weakref.finalize(self, os.close, self._log)
        self._close_log.atexit = False
        marks: list[int] = []
        self.unlock = weakref.finalize(self, _unmark, marks, database)
        """Lets the last connection that closes fold the log into the database, as it also should at exit."""
        if sys.platform == "linux":
            for ending, (start, length) in _IN_USE.items():
                marks.append(_descriptor_of(f"{database}{ending}"))
                _lock_bytes(marks[-1], fcntl.F_RDLCK, start, length)

    @contextmanager
    def writing(self, waits: bool) -> Iterator[None]:
        """Keeps other stores from writing, even if SQLite's own lock is lost in the middle of a transaction."""
        deadline, pause = time.monotonic() + WAIT_SECONDS, 0.0005
        while True:
            try:
                fcntl.flock(self._log, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if not waits:
                    raise WouldWaitError from None
                if time.monotonic() > deadline:
                    raise TimeoutError("database is locked") from None
                time.sleep(pause)
                pause = min(2 * pause, 0.01)
        try:
            yield
        finally:
            fcntl.flock(self._log, fcntl.LOCK_UN)

    def is_intact(self) -> bool:
        """False if the connections use files that nobody else will ever see."""
        try:
            return os.fstat(self._log).st_nlink > 0 and os.path.samestat(self._identity, os.stat(self._database))
        except OSError:
            return False

    def close(self) -> None:
        self.unlock()
        self._close_log()
        _close_spares()


# Closing these would cost the process's other connections to that database their locks, the application's own too.
# So each waits, with the path of its database, until it is needed again or nobody has the database open.
_spares: dict[int, str] = {}
_spares_lock = threading.RLock()


def _descriptor_of(path: str) -> int:
    wanted = os.stat(path)
    with _spares_lock:
        _close_spares()
        for descriptor in list(_spares):
            if os.path.samestat(os.fstat(descriptor), wanted):
                del _spares[descriptor]
                return descriptor
    return os.open(path, os.O_RDONLY)


def _unmark(marks: list[int], database: str) -> None:
    for descriptor in marks:
        _lock_bytes(descriptor, fcntl.F_UNLCK, 0, 0)
        _spares[descriptor] = database


def _close_spares() -> None:
    with _spares_lock:
        for descriptor, database in _spares.copy().items():
            if not os.path.exists(f"{database}-wal"):
                del _spares[descriptor]
                os.close(descriptor)


def _forget_spares() -> None:
    """A forked child that used one would share its locks with the parent."""
    while _spares:
        os.close(_spares.popitem()[0])


def _lock_bytes(descriptor: int, kind: int, start: int, length: int) -> None:
    if sys.platform == "linux":
        fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", kind, os.SEEK_SET, start, length, 0))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_spares)
