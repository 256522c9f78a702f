"""SQLite in WAL mode: one transaction that writes and a few that read at a time, and locks on files.

No connection is open during a fork, because a child that inherited SQLite's memory of a lock would wait for it for
ever. A transaction that finds the files replaced raises, so no commit goes unnoticed to a file that nobody will read.
"""

from __future__ import annotations

import sqlite3
import sys
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path

import sqlalchemy as sa

from ...sources.store_files import protect
from ..errors import StoreError
from ..threads import Ticks, every
from .database import NEWS_SECONDS, WAIT_SECONDS, Database, Purpose, WouldWaitError, may_wait
from .file_locks import LogGuard, RunLocks

_READERS = 4
_SETTINGS = (
    "foreign_keys = ON",
    "fullfsync = ON",  # On macOS, fsync alone leaves a commit in the drive's cache.
    "secure_delete = ON",
    # A commit that lengthens the log costs nearly twice one that overwrites it. This log is reused sooner than the
    # default one of 1,000 pages, and its extra checkpoints cost about 1%.
    "wal_autocheckpoint = 400",
)


class SQLite(Database):
    driver_error, is_local = sqlite3.Error, True

    def __init__(self, url: sa.URL, *, may_create: bool = True) -> None:
        if url.database and url.database != ":memory:":
            path = Path(url.database).expanduser().resolve()
            if not may_create and not path.exists():
                raise StoreError(f"There is no database at {path}. Check the path, or run `agent-core db upgrade`.")
        else:  # A real in-memory database could not be shared by threads.
            self._folder = tempfile.TemporaryDirectory(prefix="agent-core-", ignore_cleanup_errors=True)
            path = Path(self._folder.name, "conversations.db")
        protect(str(path), self)
        self._engine = sa.create_engine(
            url.set(database=str(path)),
            connect_args={"timeout": WAIT_SECONDS, "isolation_level": None},
            pool_size=_READERS + 1,
            pool_use_lifo=True,  # The connection that wrote last has those pages in its cache.
            hide_parameters=True,
        )
        sa.event.listen(self._engine, "do_connect", partial(_make_file, path))
        sa.event.listen(self._engine, "connect", _prepare)
        self._runs = RunLocks(str(path))
        self._runs.clear_dead()
        self._guard: LogGuard | None = None
        self._writing: sa.Connection | None = None
        super().__init__(str(path), writers=1)
        weakref.finalize(self, _disconnect_at_exit, weakref.ref(self))

    def start_afresh(self) -> None:
        self._runs.forget()
        # SQLite makes waiting writers sleep and try again, which is slow and unfair among many threads.
        self._writer, self._readers = threading.Lock(), threading.Semaphore(_READERS)
        self._guarding = threading.Lock()
        self._opening = threading.Lock()
        """For lock files. A fork waits for it, so that a child knows every descriptor to close."""

    def before_fork(self) -> None:
        self._forking = ExitStack()
        self._forking.enter_context(self._disconnected())
        self._forking.enter_context(self._opening)

    def after_fork(self, in_child: bool) -> None:
        if in_child:
            self.start_afresh()
        else:
            self._forking.close()

    @contextmanager
    def _transaction(self, purpose: Purpose) -> Iterator[sa.Connection]:
        writes, waits, is_replaced = purpose != "read", purpose != "glance" and may_wait.get(), False
        place = self._writer if writes else self._readers
        if not place.acquire(waits):
            raise WouldWaitError
        try:
            if not waits and not (self._guard and self._writing):
                raise WouldWaitError
            connection = self._writing if writes and self._writing else self._engine.connect()
            if writes:
                self._writing = connection  # Taking it from the pool for each save would cost as much as a statement.
            guard = None
            try:
                guard = self._guard or self._guard_log(connection, writes)
                with guard.writing(waits) if guard and writes else nullcontext():
                    pooled = connection.connection
                    try:
                        _begin(pooled, purpose, waits)
                        yield connection
                        # SQLAlchemy knows of the transaction only once it has run a statement in it.
                        (connection if connection.in_transaction() else pooled).commit()
                    except BaseException:
                        (connection if connection.in_transaction() else pooled).rollback()
                        raise
            except BaseException:
                if writes:
                    self._writing = None  # The pool sees to whatever state it is in.
                raise
            finally:
                is_replaced = guard is not None and not guard.is_intact()
                if connection is not self._writing:
                    connection.close()
        finally:
            place.release()
            if is_replaced:
                self.disconnect()
                raise OSError("its files were removed or replaced while it was open, so it may lack the latest turns")

    def _guard_log(self, connection: sa.Connection, writes: bool) -> LogGuard | None:
        """Only a writer turns the log on, so that a file which we refuse stays as it was."""
        with connection.begin():
            if writes:
                _wait_for(partial(_turn_log_on, connection), "database is locked")
            connection.exec_driver_sql("PRAGMA schema_version").all()  # The first read opens the log.
            if sys.platform != "win32" and connection.exec_driver_sql("PRAGMA journal_mode").scalar() == "wal":
                with self._guarding:
                    self._guard = self._guard or LogGuard(self.name)
        return self._guard

    def live_among(self, connection: sa.Connection, tokens: Collection[int]) -> set[int]:
        return set(filter(self._runs.is_held, tokens))

    def hold(self, token: int) -> None:
        with self._explained(), self._opening:
            self._runs.hold(token)

    async def release(self, token: int) -> None:
        self._runs.release(token)

    def announcements(self) -> Ticks:
        return every(NEWS_SECONDS)  # SQLite cannot wake another process.

    def erase_deleted(self) -> None:
        """``secure_delete`` is not enough: a page keeps pieces of the rows that SQLite has moved to another."""
        with self._explained():
            with self._transaction("tidy") as connection:
                connection.exec_driver_sql("VACUUM")
            _wait_for(self._empty_log, "another program is still reading its log")

    def _empty_log(self) -> bool:
        """False if a reader still needs it. Writers wait meanwhile, so this waits only briefly."""
        with self._transaction("tidy") as connection:
            connection.exec_driver_sql("PRAGMA busy_timeout = 10")
            try:
                return not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
            finally:
                connection.exec_driver_sql(f"PRAGMA busy_timeout = {WAIT_SECONDS * 1000:.0f}")

    def disconnect(self) -> None:
        with self._disconnected():
            pass

    @contextmanager
    def _disconnected(self) -> Iterator[None]:
        """Waits for every transaction to end and closes the connections. None begins meanwhile."""
        with self._writer, ExitStack() as readers:
            for _ in range(_READERS):
                readers.enter_context(self._readers)
            guard, self._guard = self._guard, None
            if guard and guard.is_intact():  # An old log would ruin a database that has been restored.
                guard.unlock()
            if self._writing:
                self._writing.close()
                self._writing = None
            self._engine.dispose()
            if guard:
                guard.close()
            yield


def _make_file(path: Path, *_: object) -> None:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o600)


def _prepare(connection: sqlite3.Connection, _: object) -> None:
    for setting in _SETTINGS:
        connection.execute(f"PRAGMA {setting}")


def _begin(pooled: sa.PoolProxiedConnection, purpose: Purpose, waits: bool) -> None:
    """The driver would begin a transaction only at its first write, which is too late to take the lock."""
    cursor, settings = pooled.cursor(), pooled.info
    wanted = {"busy_timeout": f"{WAIT_SECONDS * 1000 * waits:.0f}"}
    if purpose not in ("read", "glance"):
        # "Started" must be on the disk before a call runs. A claim need not be: a power cut ends its runner too.
        wanted["synchronous"] = "NORMAL" if purpose == "claim" else "FULL"
    for name, value in wanted.items():
        if settings.get(name) != value:
            settings[name] = None
            cursor.execute(f"PRAGMA {name} = {value}")
            settings[name] = value
    try:
        if purpose != "tidy":
            cursor.execute("BEGIN" if purpose in ("read", "glance") else "BEGIN IMMEDIATE")
    except sqlite3.OperationalError as error:
        if not waits and error.sqlite_errorname.startswith("SQLITE_BUSY"):
            raise WouldWaitError from None
        raise


def _disconnect_at_exit(reference: weakref.ref[SQLite]) -> None:
    """So that the database is one file again, which people can copy."""
    if database := reference():
        database.disconnect()


def _turn_log_on(connection: sa.Connection) -> bool:
    try:
        connection.exec_driver_sql("PRAGMA journal_mode = WAL").all()
    except sa.exc.OperationalError as error:  # This one statement does not wait for other processes.
        if "locked" not in str(error.orig):
            raise
        return False
    return True


def _wait_for(attempt: Callable[[], bool], obstacle: str) -> None:
    deadline = time.monotonic() + WAIT_SECONDS
    while not attempt():
        if time.monotonic() > deadline:
            raise TimeoutError(obstacle)
        time.sleep(0.02)
