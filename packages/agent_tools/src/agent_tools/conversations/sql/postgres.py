"""PostgreSQL: a pool of connections, and advisory locks."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any
from weakref import WeakSet

import sqlalchemy as sa

from ..forks import ForkAware
from ..watcher import Ticks
from .backend import NEWS_SECONDS, WAIT_SECONDS, WouldWaitError
from .connections import Connection, Pool, Prepared

_CONNECTIONS = 10
_SCHEMA_LOCK = 0x6167656E745F6462
_HELD = sa.text(
    "SELECT classid::bigint << 32 | objid::bigint FROM pg_locks "
    "WHERE locktype = 'advisory' AND objsubid = 1 AND mode = 'ExclusiveLock' AND granted"
)
_IS_FREE = Prepared(sa.text("SELECT pg_try_advisory_xact_lock_shared(:token)"))
_LOCK = "SELECT pg_advisory_lock(%s)"
_UNLOCK = "SELECT pg_advisory_unlock(%s)"
_PING = "SELECT 1"
# The SQLSTATEs of a lost connection, a rollback, a shutdown, a full server, a standby and a locked table.
_PASSING = ("08", "40", "57P", "53300", "25006", "55P03")
_CONNECTS_AMID_FORKS = 5

# What a forked child got from its parent. Collecting it would try to say goodbye to the server.
_inherited: list[object] = []


class PostgreSQL(ForkAware):
    """All of a process's locks are advisory locks on one connection, so that a long run takes none from the pool."""

    writers = _CONNECTIONS - 1
    is_remote = True

    def __init__(self, url: sa.URL) -> None:
        place = url.host or url.query.get("host", "localhost")
        self.name = f"{url.database or 'postgres'} at {place}" + (f":{url.port}" if url.port else "")
        defaults = {"connect_timeout": "10", "keepalives_idle": "10", "keepalives_interval": "5"}
        defaults |= {"tcp_user_timeout": f"{WAIT_SECONDS}000", "client_encoding": "utf8"}
        self._url = url.set(query=defaults | dict(url.query))
        self._forks = 0
        self._start_afresh()
        self.hear_of_forks()

    def _start_afresh(self) -> None:
        self._engine = sa.create_engine(
            self._url,
            isolation_level="AUTOCOMMIT",
            poolclass=sa.NullPool,
            hide_parameters=True,
        )
        sa.event.listen(self._engine, "do_connect", self._connect)
        sa.event.listen(self._engine, "connect", self._prepare)
        self.error: type[Exception] = self._engine.dialect.loaded_dbapi.Error
        self._pool = Pool(self.writers)
        self._connections: WeakSet[Any] = WeakSet()
        self._guard = threading.Lock()
        self._locks: Connection | None = None
        self._held: set[int] = set()

    def _connect(self, dialect: sa.Dialect, _: object, arguments: list[Any], options: dict[str, Any]) -> Any:
        """A child that is forked meanwhile gets a socket that it knows nothing of, so that one is given up."""
        for _attempt in range(_CONNECTS_AMID_FORKS):
            forks, connection = self._forks, dialect.connect(*arguments, **options)
            self._connections.add(connection)
            if forks == self._forks:
                return connection
            connection.close()
        raise ConnectionError("the process kept forking while it connected")

    def before_fork(self) -> None:
        self._forks += 1

    after_fork_in_parent = before_fork

    def after_fork_in_child(self) -> None:
        """Lets go of the parent's sockets without a word on them, so that its locks end when it does."""
        with open(os.devnull, "rb") as nothing:
            for connection in self._connections:
                if not connection.closed:
                    os.dup2(nothing.fileno(), connection.fileno(), inheritable=False)
        _inherited.append((self._engine, self._pool, self._locks))
        self._start_afresh()

    @staticmethod
    def _prepare(connection: sa.engine.interfaces.DBAPIConnection, _: object) -> None:
        # Without these, the locks of a machine that froze or vanished would last for hours.
        connection.cursor().execute(
            "SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 4;"
            f"SET idle_in_transaction_session_timeout = '{WAIT_SECONDS}s'"
        )
        # Nothing can interrupt a statement, so one that waits for a locked table must end by itself.
        connection.cursor().execute(
            f"SELECT set_config('lock_timeout', '{WAIT_SECONDS}s', false) WHERE current_setting('lock_timeout') = '0'"
        )

    def reading(self) -> AbstractContextManager[Connection]:
        return self._transaction("BEGIN ISOLATION LEVEL REPEATABLE READ")

    def writing(self) -> AbstractContextManager[Connection]:
        return self._transaction("BEGIN ISOLATION LEVEL READ COMMITTED")

    claiming = writing  # Runners outlive a crash of the server, so their claims must too.

    def reading_alone(self) -> AbstractContextManager[Connection]:
        raise WouldWaitError

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[Connection]:
        connection = self._pool.take()
        try:
            if connection:
                try:
                    connection.start(begin)
                except (self.error, sa.exc.DBAPIError):  # It was lost while it was idle.
                    connection.discard()
            if connection is None or connection.closed:
                connection = Connection(self._engine)
                connection.start(begin)
            yield connection
            connection.send("COMMIT")
        except BaseException:
            if connection:
                connection.undo()
            raise
        finally:
            self._pool.put(connection)

    @contextmanager
    def migrating(self) -> Iterator[Connection]:
        with self.writing() as connection:
            connection.exec_driver_sql("SET LOCAL lock_timeout = 0")  # Another process's migration may take long.
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_SCHEMA_LOCK)))
            yield connection

    def hold(self, token: int) -> None:
        with self._guard:
            if token in self._held:
                return
            self._held.add(token)
            if not self._on_lock_connection(_LOCK, token):
                self._take_all()

    def renew(self) -> None:
        with self._guard:
            if self._held and not self._on_lock_connection(_PING):
                self._take_all()

    def _take_all(self) -> None:
        self._locks = Connection(self._engine)
        for token in self._held:
            self._on_lock_connection(_LOCK, token)

    def release(self, token: int) -> None:
        with self._guard:
            self._held.discard(token)
            self._on_lock_connection(_UNLOCK, token)

    def _on_lock_connection(self, statement: str, *values: int) -> bool:
        """False if there is no such connection, and so no lock."""
        if self._locks:
            try:
                self._locks.driver.execute(statement, values)
            except self.error:
                self._drop_locks()
        return self._locks is not None

    def _drop_locks(self) -> None:
        if self._locks:
            self._locks.discard()
            self._locks = None

    def held_among(self, connection: Connection, tokens: Collection[int]) -> set[int]:
        if len(tokens) > 1:
            return set(connection.scalars(_HELD)).intersection(tokens)
        return {token for token in tokens if not _IS_FREE.rows(connection, token=token)[0][0]}

    def announce(self, connection: Connection) -> None:
        connection.send("NOTIFY agent_events")

    def announcements(self) -> Ticks:
        while True:
            with suppress(self.error, sa.exc.SQLAlchemyError, OSError):
                listening = Connection(self._engine)
                try:
                    listening.driver.execute("LISTEN agent_events")
                    yield True  # For what was announced before.
                    while True:
                        time.sleep(NEWS_SECONDS)  # So that one look serves many announcements.
                        yield bool(list(listening.driver.notifies(timeout=1, stop_after=1)))
                finally:
                    listening.discard()
            time.sleep(1)
            yield True

    def clear_dead_locks(self) -> None:
        pass

    def erase_deleted(self) -> None:
        """The server's files are its own to vacuum."""

    def is_away(self, error: BaseException) -> bool:
        if state := getattr(error, "sqlstate", None):
            return bool(state.startswith(_PASSING))
        dbapi = self._engine.dialect.loaded_dbapi
        return isinstance(error, dbapi.OperationalError | ConnectionError)

    def disconnect(self) -> None:
        with self._guard:
            if not self._held:
                self._drop_locks()
        with self._pool.emptied() as connections:
            for connection in connections:
                connection.discard()
