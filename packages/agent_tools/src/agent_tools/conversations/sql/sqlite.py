"""SQLite: one connection that writes, a few that read, and locks on files."""

from __future__ import annotations

import sqlite3
import sys
import tempfile
import threading
import time
import weakref
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from queue import Empty

import sqlalchemy as sa

from ...sources.store_files import protect
from ..forks import ForkAware
from ..watcher import Ticks, every
from .backend import NEWS_SECONDS, WAIT_SECONDS, WouldWaitError
from .connections import Connection, Pool
from .file_locks import LogGuard, RunLocks

_READERS = 4
_REPLACED = "its files were removed or replaced while it was open, so it may lack the latest turns"


class SQLite(ForkAware):
    writers = 1
    error: type[Exception] = sqlite3.Error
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
        self._writer, self._readers = Pool(1), Pool(_READERS)
        self._guarding = threading.Lock()
        self._opening = threading.Lock()
        """For lock files. A fork waits for it, so that a child knows every descriptor to close."""

    @staticmethod
    def _prepare(connection: sqlite3.Connection, _: object) -> None:
        connection.execute("PRAGMA foreign_keys = ON")
        connection.execute("PRAGMA synchronous = FULL")  # "Started" must be on the disk before a call runs.
        connection.execute("PRAGMA fullfsync = ON")  # On macOS, fsync alone leaves a commit in the drive's cache.
        connection.execute("PRAGMA secure_delete = ON")
        # A commit that lengthens the log costs nearly twice one that overwrites it. This log is reused sooner than
        # the default one of 1,000 pages, and its extra checkpoints cost about 1%.
        connection.execute("PRAGMA wal_autocheckpoint = 400")

    def reading(self) -> AbstractContextManager[Connection]:
        return self._transaction(self._readers)

    def writing(self) -> AbstractContextManager[Connection]:
        return self._transaction(self._writer)

    migrating = writing

    def claiming(self) -> AbstractContextManager[Connection]:
        # A power cut ends every runner too, and the next commit takes this one to the disk with it.
        return self._transaction(self._writer, durable=False)

    def reading_alone(self) -> AbstractContextManager[Connection]:
        return self._transaction(self._writer, waits=False)

    @contextmanager
    def _transaction(
        self, pool: Pool, *, durable: bool = True, waits: bool = True, begins: bool = True
    ) -> Iterator[Connection]:
        """One that does not wait keeps other stores from writing, and only reads."""
        writes, guard = pool is self._writer, None
        try:
            connection = pool.take(waits=waits)
        except Empty:
            raise WouldWaitError from None
        try:
            if not waits and not (connection and self._guard):
                raise WouldWaitError
            connection = connection or self._connect()
            guard = self._guard or self._guard_log(connection, writes)
            if guard and writes:
                guard.begin_writing(waits=waits)
                connection.set("PRAGMA synchronous = FULL" if durable else "PRAGMA synchronous = NORMAL")
            if begins:
                connection.start("BEGIN IMMEDIATE" if writes and waits else "BEGIN")
            yield connection
            if begins:
                connection.send("COMMIT")
        except BaseException:
            if connection:
                connection.undo()
            raise
        finally:
            if guard and writes:
                guard.end_writing()
            is_replaced = guard and not guard.is_intact()
            pool.put(connection)
            if is_replaced:
                self.disconnect()
                raise OSError(_REPLACED)

    def _connect(self) -> Connection:
        if not self._path.exists():
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.touch(0o600)
        return Connection(self._engine)

    def _guard_log(self, connection: Connection, writes: bool) -> LogGuard | None:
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
        with self._opening:
            self._runs.hold(token)

    def renew(self) -> None:
        pass

    def release(self, token: int) -> None:
        self._runs.release(token)

    def held_among(self, connection: Connection, tokens: Collection[int]) -> set[int]:
        return set(filter(self._runs.is_held, tokens))

    def announce(self, connection: Connection) -> None:
        pass

    def announcements(self) -> Ticks:
        return every(NEWS_SECONDS)  # SQLite cannot wake another process.

    def clear_dead_locks(self) -> None:
        with self._opening:
            self._runs.clear_dead()

    def erase_deleted(self) -> None:
        """``secure_delete`` is not enough: a page keeps pieces of the rows that SQLite has moved to another."""
        with self._transaction(self._writer, begins=False) as connection:
            connection.exec_driver_sql("VACUUM")
        deadline = time.monotonic() + WAIT_SECONDS
        while not self._empty_log():
            if time.monotonic() > deadline:
                raise TimeoutError("another program is still reading its log")
            time.sleep(0.05)

    def _empty_log(self) -> bool:
        """False if a reader still needs it. Writers wait meanwhile, so this waits only briefly."""
        with self._transaction(self._writer, begins=False) as connection:
            connection.exec_driver_sql("PRAGMA busy_timeout = 50")
            try:
                return not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
            finally:
                connection.exec_driver_sql(f"PRAGMA busy_timeout = {WAIT_SECONDS * 1000:.0f}")

    def is_away(self, error: BaseException) -> bool:
        return False  # A locked database has been waited for already.

    def disconnect(self) -> None:
        with self._disconnected():
            pass

    @contextmanager
    def _disconnected(self) -> Iterator[None]:
        with self._writer.emptied() as writer, self._readers.emptied() as readers:
            guard, self._guard = self._guard, None
            if guard and guard.is_intact():  # An old log would ruin a database that has been restored.
                guard.unlock()
            for connection in writer + readers:
                connection.close()
            if guard:
                guard.close()
            yield

    def before_fork(self) -> None:
        # SQLite remembers its process's locks. A child that inherited the memory of one would wait for it for ever.
        self._forking = ExitStack()
        self._forking.enter_context(self._disconnected())
        self._forking.enter_context(self._opening)

    def after_fork_in_parent(self) -> None:
        self._forking.close()

    def after_fork_in_child(self) -> None:
        self._runs.forget()
        self._start_afresh()


def _disconnect_at_exit(reference: weakref.ref[SQLite]) -> None:
    """So that the database is one file again, which people can copy."""
    if backend := reference():
        backend.disconnect()


def _turn_log_on(connection: Connection) -> None:
    deadline = time.monotonic() + WAIT_SECONDS
    while True:
        try:
            connection.exec_driver_sql("PRAGMA journal_mode = WAL").all()
            return
        except sa.exc.OperationalError as error:  # This one statement does not wait for other processes.
            if "locked" not in str(error.orig) or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
