"""All that differs between SQLite and PostgreSQL: connections, transactions, and locks that die with their process."""

from __future__ import annotations

import sqlite3
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol

import sqlalchemy as sa

from ...sources.store_files import protect

_WAIT_SECONDS = 30
_SCHEMA_LOCK = 0x6167656E745F6462


class Backend(Protocol):
    name: str

    def reading(self) -> AbstractContextManager[sa.Connection]:
        """A transaction that sees the database as it was at one moment."""

    def writing(self) -> AbstractContextManager[sa.Connection]: ...

    def migrating(self) -> AbstractContextManager[sa.Connection]:
        """A transaction that no other process is in at the same time."""

    def hold(self, token: int) -> None:
        """Takes a lock that lasts until it is released, or this process ends."""

    def renew(self) -> None:
        """Takes again the locks that were lost with a connection."""

    def release(self, token: int) -> None: ...

    def is_held(self, connection: sa.Connection, token: int) -> bool: ...

    def disconnect(self) -> None: ...


class SQLite:
    """A lock is an empty database beside the real one: SQLite knows how to lock a file on every system."""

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
            connect_args={"timeout": _WAIT_SECONDS, "isolation_level": None},
            hide_parameters=True,
        )
        sa.event.listen(self._engine, "connect", self._prepare)
        # SQLite makes waiting writers sleep and try again, which is slow and unfair among many threads.
        self._writer = threading.Lock()
        self._held: dict[int, sqlite3.Connection] = {}

    @staticmethod
    def _prepare(connection: sqlite3.Connection, _: object) -> None:
        connection.execute("PRAGMA foreign_keys = ON")
        connection.execute("PRAGMA synchronous = FULL")  # "Started" must be on the disk before a call runs.

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        if not self._path.exists():
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.touch(0o600)
        with self._engine.begin() as connection:
            connection.exec_driver_sql("BEGIN")
            yield connection

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        with self._writer, self._engine.begin() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def migrating(self) -> AbstractContextManager[sa.Connection]:
        deadline = time.monotonic() + _WAIT_SECONDS
        while True:
            try:
                with self._engine.begin() as connection:
                    connection.exec_driver_sql("PRAGMA journal_mode = WAL")
                return self.writing()
            except sa.exc.OperationalError as error:  # This one statement does not wait for other processes.
                if "locked" not in str(error.orig) or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    def hold(self, token: int) -> None:
        lock = self._held[token] = sqlite3.connect(self._lock_path(token), check_same_thread=False)
        lock.execute("PRAGMA journal_mode = OFF")
        lock.execute("BEGIN EXCLUSIVE")

    def renew(self) -> None:
        pass

    def release(self, token: int) -> None:
        if lock := self._held.pop(token, None):
            lock.close()
        with suppress(OSError):
            self._lock_path(token).unlink()

    def is_held(self, connection: sa.Connection, token: int) -> bool:
        path = self._lock_path(token)
        try:
            with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, timeout=0)) as probe:
                probe.execute("PRAGMA schema_version")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                return True
            if path.exists():
                raise
        else:
            self.release(token)  # Its process died and left the file.
        return False

    def _lock_path(self, token: int) -> Path:
        return Path(f"{self._path}-run-{token:x}")

    def disconnect(self) -> None:
        self._engine.dispose()


class PostgreSQL:
    """All of a process's locks are advisory locks on one connection, so that a long run takes none from the pool."""

    def __init__(self, url: sa.URL) -> None:
        place = url.host or url.query.get("host", "localhost")
        self.name = f"{url.database or 'postgres'} at {place}" + (f":{url.port}" if url.port else "")
        defaults = {"connect_timeout": "10", "keepalives_idle": "10", "keepalives_interval": "5"}
        defaults |= {"tcp_user_timeout": f"{_WAIT_SECONDS}000", "client_encoding": "utf8"}
        self._engine = sa.create_engine(
            url.set(query=defaults | dict(url.query)),
            isolation_level="READ COMMITTED",
            pool_size=10,
            max_overflow=0,
            pool_pre_ping=True,
            hide_parameters=True,
        )
        sa.event.listen(self._engine, "connect", self._prepare)
        self._guard = threading.Lock()
        self._locks: sa.Connection | None = None
        self._held: set[int] = set()

    @staticmethod
    def _prepare(connection: sa.engine.interfaces.DBAPIConnection, _: object) -> None:
        # Without these, the locks of a machine that froze or vanished would last for hours.
        connection.cursor().execute(
            "SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 4;"
            f"SET idle_in_transaction_session_timeout = '{_WAIT_SECONDS}s'"
        )
        connection.commit()

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        with self._engine.connect() as connection:
            yield connection.execution_options(isolation_level="REPEATABLE READ")

    def writing(self) -> AbstractContextManager[sa.Connection]:
        return self._engine.begin()

    @contextmanager
    def migrating(self) -> Iterator[sa.Connection]:
        with self.writing() as connection:
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_SCHEMA_LOCK)))
            yield connection

    def hold(self, token: int) -> None:
        with self._guard:
            self._held.add(token)
            if not self._on_lock_connection(sa.func.pg_advisory_lock(token)):
                self._take_all()

    def renew(self) -> None:
        with self._guard:
            if self._held and not self._on_lock_connection(sa.func.now()):
                self._take_all()

    def _take_all(self) -> None:
        self._locks = self._engine.connect().execution_options(isolation_level="AUTOCOMMIT")
        for token in self._held:
            self._on_lock_connection(sa.func.pg_advisory_lock(token))

    def release(self, token: int) -> None:
        with self._guard:
            self._held.discard(token)
            self._on_lock_connection(sa.func.pg_advisory_unlock(token))

    def _on_lock_connection(self, function: sa.Function[Any]) -> bool:
        """False if there is no such connection, and so no lock."""
        if self._locks:
            try:
                self._locks.execute(sa.select(function))
            except sa.exc.SQLAlchemyError:
                self._drop_locks()
        return self._locks is not None

    def _drop_locks(self) -> None:
        if self._locks:
            self._locks.invalidate()
            self._locks.close()
            self._locks = None

    def is_held(self, connection: sa.Connection, token: int) -> bool:
        return not connection.scalar(sa.select(sa.func.pg_try_advisory_xact_lock_shared(token)))

    def disconnect(self) -> None:
        with self._guard:
            if not self._held:
                self._drop_locks()
        self._engine.dispose()
