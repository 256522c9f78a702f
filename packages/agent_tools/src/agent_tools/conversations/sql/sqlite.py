"""SQLite: one connection that writes, a few that read, and locks on files."""

from __future__ import annotations

import sqlite3
import sys
import tempfile
import threading
import time
import weakref
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from pathlib import Path
from queue import LifoQueue

import sqlalchemy as sa

from ...sources.store_files import protect
from ..forks import ForkAware
from .backend import WAIT_SECONDS
from .file_locks import LogGuard, RunLocks
from .prepared import execute

_READERS = 4
_REPLACED = "its files were removed or replaced while it was open, so it may lack the latest turns"


class _FilesReplacedError(OSError):
    pass


class _ConnectionPool:
    """Unlike SQLAlchemy's, it can be emptied and kept empty, and it keeps whole ``Connection`` objects."""

    def __init__(self, size: int) -> None:
        self._size = size
        self.free: LifoQueue[sa.Connection | None] = LifoQueue()
        for _ in range(size):
            self.free.put(None)

    @contextmanager
    def taken(self) -> Iterator[list[sa.Connection | None]]:
        """Waits for every transaction to end. Each place is empty afterwards."""
        places: list[sa.Connection | None] = []
        try:
            for _ in range(self._size):
                places.append(self.free.get())
            yield places
        finally:
            for _ in places:
                self.free.put(None)


class SQLite(ForkAware):
    writers = 1
    is_remote = False

    def __init__(self, url: sa.URL) -> None:
        if url.database and url.database != ":memory:":
            self._path = Path(url.database).expanduser().resolve()
        else:  # A real in-memory database could not be shared by threads.
            self._folder = tempfile.TemporaryDirectory(prefix="agent-core-", ignore_cleanup_errors=True)
            self._path = Path(self._folder.name, "conversations.db")
        self.name = str(self._path)
        protect(self.name, self)
        self._engine = sa.create_engine(
            url.set(database=self.name),
            connect_args={"timeout": WAIT_SECONDS, "isolation_level": None, "check_same_thread": False},
            poolclass=sa.NullPool,
            hide_parameters=True,
        )
        sa.event.listen(self._engine, "connect", self._prepare)
        self._runs = RunLocks(self.name)
        self._guard: LogGuard | None = None
        self._start_afresh()
        self.hear_of_forks()
        weakref.finalize(self, _disconnect_at_exit, weakref.ref(self))

    def _start_afresh(self) -> None:
        # SQLite makes waiting writers sleep and try again, which is slow and unfair among many threads.
        self._writer, self._readers = _ConnectionPool(1), _ConnectionPool(_READERS)
        self._guarding = threading.Lock()

    @staticmethod
    def _prepare(connection: sqlite3.Connection, _: object) -> None:
        connection.execute("PRAGMA foreign_keys = ON")
        connection.execute("PRAGMA synchronous = FULL")  # "Started" must be on the disk before a call runs.

    def reading(self) -> AbstractContextManager[sa.Connection]:
        return self._transaction(self._readers)

    def writing(self) -> AbstractContextManager[sa.Connection]:
        return self._transaction(self._writer)

    migrating = writing

    @contextmanager
    def _transaction(self, pool: _ConnectionPool) -> Iterator[sa.Connection]:
        writes = pool is self._writer
        try:
            with self._connection(pool) as connection:
                guard = self._guard or self._guard_log(connection, writes)
                with guard.writing() if guard and writes else nullcontext():
                    try:
                        execute(connection, "BEGIN IMMEDIATE" if writes else "BEGIN")
                        yield connection
                        execute(connection, "COMMIT")
                    except BaseException:
                        connection.rollback()
                        connection.connection.rollback()  # SQLAlchemy may not know of the transaction.
                        raise
                    finally:
                        if guard and not guard.is_intact():
                            raise _FilesReplacedError(_REPLACED)
        except _FilesReplacedError:
            self.disconnect()
            raise

    @contextmanager
    def _connection(self, pool: _ConnectionPool) -> Iterator[sa.Connection]:
        connection = pool.free.get()
        try:
            if connection is None:
                if not self._path.exists():
                    self._path.parent.mkdir(parents=True, exist_ok=True)
                    self._path.touch(0o600)
                connection = self._engine.connect()
            yield connection
        finally:
            pool.free.put(connection)

    def _guard_log(self, connection: sa.Connection, writes: bool) -> LogGuard | None:
        """Only a writer turns the log on, so that a file which we refuse stays as it was."""
        if writes:
            _turn_log_on(connection)
        if sys.platform == "win32":
            return None
        connection.exec_driver_sql("PRAGMA schema_version").all()  # The first read opens the log.
        if connection.exec_driver_sql("PRAGMA journal_mode").scalar() == "wal":
            with self._guarding:
                self._guard = self._guard or LogGuard(self.name)
        return self._guard

    def hold(self, token: int) -> None:
        with self._connection(self._writer):  # A fork waits for it, so a child knows every descriptor to close.
            self._runs.hold(token)

    def renew(self) -> None:
        pass

    def release(self, token: int) -> None:
        self._runs.release(token)

    def held_among(self, connection: sa.Connection, tokens: Collection[int]) -> set[int]:
        return set(filter(self._runs.is_held, tokens))

    def clear_dead_locks(self) -> None:
        with self._connection(self._readers):
            self._runs.clear_dead()

    def is_away(self, error: BaseException) -> bool:
        return False  # A locked database has been waited for already.

    def disconnect(self) -> None:
        with self._disconnected():
            pass

    @contextmanager
    def _disconnected(self) -> Iterator[None]:
        with self._writer.taken() as writer, self._readers.taken() as readers:
            guard, self._guard = self._guard, None
            if guard and guard.is_intact():  # An old log would ruin a database that has been restored.
                guard.unlock()
            for connection in filter(None, writer + readers):
                connection.close()
            if guard:
                guard.close()
            yield

    def before_fork(self) -> None:
        # SQLite remembers its process's locks. A child that inherited the memory of one would wait for it for ever.
        self._forking = ExitStack()
        self._forking.enter_context(self._disconnected())

    def after_fork_in_parent(self) -> None:
        self._forking.close()

    def after_fork_in_child(self) -> None:
        self._runs.forget()
        self._start_afresh()


def _disconnect_at_exit(reference: weakref.ref[SQLite]) -> None:
    """So that the database is one file again, which people can copy."""
    if backend := reference():
        backend.disconnect()


def _turn_log_on(connection: sa.Connection) -> None:
    deadline = time.monotonic() + WAIT_SECONDS
    while True:
        try:
            connection.exec_driver_sql("PRAGMA journal_mode = WAL").all()
            return
        except sa.exc.OperationalError as error:  # This one statement does not wait for other processes.
            if "locked" not in str(error.orig) or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
