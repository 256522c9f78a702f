"""PostgreSQL: a pool for transactions, and one more connection that holds all of a process's advisory locks.

So a long run takes nothing from the pool. Locks that were lost with that connection are taken again, and a forked
child lets go of its parent's sockets, so that the parent's locks end when it does.

A session may not be ours alone: the engine may be the application's, and a pooler gives each transaction any session.
Such a one keeps nothing of ours between transactions. Behind a pooler the locks are held inside one long transaction,
which pins its session, and the pooler closes that session if the process dies.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any
from weakref import WeakSet

import psycopg
import sqlalchemy as sa

from agent_core import ConfigurationError

from ..threads import Ticks, every
from .database import NEWS_SECONDS, WAIT_SECONDS, Database, Purpose, WouldWaitError

_POOL_SIZE = 9
_SCHEMA_LOCK = 0x6167656E745F6462
_HELD = sa.text(
    "SELECT classid::bigint << 32 | objid::bigint FROM pg_locks "
    "WHERE locktype = 'advisory' AND objsubid = 1 AND mode = 'ExclusiveLock' AND granted"
)
_TOKEN = sa.bindparam("token", type_=sa.BigInteger)
_IS_FREE = sa.select(sa.func.pg_try_advisory_xact_lock_shared(_TOKEN))
# Without parameters, since a bound statement's snapshot would last as long as its transaction, and hold back VACUUM.
_LOCK, _UNLOCK, _PING = "SELECT pg_advisory_lock({})", "SELECT pg_advisory_unlock({})", "SELECT 1"
# Without these, the locks of a machine that froze or vanished would last for hours.
_KEEPALIVES = "SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 4"
_POOLED = "agent_core.pooled"
# The SQLSTATEs of a lost connection, a rollback, a shutdown, a full server, a standby and a locked table.
_PASSING = ("08", "40", "57P", "53300", "25006", "55P03")
_CONNECTS_AMID_FORKS = 5

# What a forked child got from its parent. Collecting it would try to say goodbye to the server.
_inherited: list[object] = []


class PostgreSQL(Database):
    driver_error: type[Exception] = psycopg.Error
    _engine: sa.Engine

    def __init__(self, url: sa.URL, engine: sa.Engine | None = None) -> None:
        if engine and engine.driver not in ("psycopg", "psycopg2"):
            raise ConfigurationError(f"The engine's driver must be psycopg or psycopg2, not {engine.driver}.")
        if engine and None in (engine.get_execution_options().get("schema_translate_map") or ()):
            raise ConfigurationError("The store cannot follow a schema_translate_map. Set the engine's search_path.")
        defaults = {"connect_timeout": "10", "keepalives_idle": "10", "keepalives_interval": "5"}
        defaults |= {"tcp_user_timeout": f"{WAIT_SECONDS}000", "client_encoding": "utf8"}
        self._url, self._theirs, self._forks = url.set(query=defaults | dict(url.query)), engine, 0
        place = f"{url.host or url.query.get('host', 'localhost')}" + (f":{url.port}" if url.port else "")
        super().__init__(f"{url.database or 'postgres'} at {place}", writers=_POOL_SIZE)

    def start_afresh(self) -> None:
        if self._theirs:
            self._engine = self._theirs.execution_options(isolation_level="READ COMMITTED")
            self.driver_error = self._engine.dialect.loaded_dbapi.Error
        else:
            self._engine = sa.create_engine(
                self._url,
                isolation_level="READ COMMITTED",
                pool_size=_POOL_SIZE,
                max_overflow=0,
                pool_timeout=WAIT_SECONDS,
                pool_pre_ping=True,
                hide_parameters=True,
            )
            sa.event.listen(self._engine, "do_connect", self._connect)
        self._connections: WeakSet[Any] = WeakSet()
        self._guard = threading.Lock()
        self._locks: sa.Connection | None = None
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

    def after_fork(self, in_child: bool) -> None:
        self._forks += 1
        if in_child:
            with open(os.devnull, "rb") as nothing:
                for connection in self._connections:
                    if not connection.closed:
                        os.dup2(nothing.fileno(), connection.fileno(), inheritable=False)
            _inherited.append((self._engine.pool, self._locks))
            if self._theirs:
                self._theirs.dispose(close=False)
            self.start_afresh()

    @contextmanager
    def _transaction(self, purpose: Purpose) -> Iterator[sa.Connection]:
        """A claim is as durable as any write, since runners outlive a crash of the server."""
        if purpose == "glance":
            raise WouldWaitError
        with self._engine.connect() as connection:
            is_shared = self._is_pooled(connection) or self._theirs
            if purpose == "read":
                connection.execution_options(isolation_level="REPEATABLE READ")
            with connection.begin():
                if is_shared:
                    connection.exec_driver_sql(_limits(local=True))
                if purpose == "migrate":
                    connection.exec_driver_sql("SET LOCAL lock_timeout = 0")  # Another's migration may take long.
                    connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_SCHEMA_LOCK)))
                yield connection

    def _is_pooled(self, connection: sa.Connection) -> bool:
        """Also readies a connection that is new to us. A pooler gives its clients a process id that it has made up."""
        if _POOLED not in connection.info:
            driver: Any = connection.connection.dbapi_connection
            with connection.begin():
                is_pooled = driver.info.backend_pid != connection.scalar(sa.select(sa.func.pg_backend_pid()))
                if is_pooled and isinstance(driver, psycopg.Connection):
                    driver.prepare_threshold = None
                if not is_pooled and not self._theirs:
                    connection.exec_driver_sql(f"{_KEEPALIVES}; {_limits(local=False)}")
            connection.info[_POOLED] = is_pooled
        return bool(connection.info[_POOLED])

    def _session(self) -> sa.Connection:
        """A connection outside the pool, for what lasts as long as a session. End it with ``invalidate``."""
        connection = self._engine.connect()
        if not self._is_pooled(connection):
            connection.execution_options(isolation_level="AUTOCOMMIT").exec_driver_sql(_KEEPALIVES)
        self._connections.add(connection.connection.dbapi_connection)
        connection.detach()
        return connection

    def live_among(self, connection: sa.Connection, tokens: Collection[int]) -> set[int]:
        if len(tokens) > 1:
            return set(connection.scalars(_HELD)).intersection(tokens)
        return {token for token in tokens if not connection.scalar(_IS_FREE, {"token": token})}

    def hold(self, token: int) -> None:
        with self._explained(), self._guard:
            if token not in self._held:
                self._held.add(token)
                if not self._on_lock_connection(_LOCK, token):
                    self._take_all()

    def renew(self) -> None:
        with self._explained(), self._guard:
            if self._held and not self._on_lock_connection(_PING):
                self._take_all()

    async def release(self, token: int) -> None:
        await self.threads.run(partial(self._unlock, token))

    def _unlock(self, token: int) -> None:
        with self._guard:
            self._held.discard(token)
            self._on_lock_connection(_UNLOCK, token)

    def _take_all(self) -> None:
        self._locks = self._session()
        for token in self._held:
            self._on_lock_connection(_LOCK, token)

    def _on_lock_connection(self, statement: str, token: int | None = None) -> bool:
        """False if there is no such connection, and so no lock."""
        if self._locks:
            try:
                if not self._locks.in_transaction() and self._locks.info[_POOLED]:
                    # A pooler may not notice that a machine has vanished. A live one pings: see ``renew``.
                    self._locks.exec_driver_sql(_limits(local=True))
                self._locks.exec_driver_sql(statement.format(token))
                if not self._held:
                    self._locks.commit()
            except sa.exc.DBAPIError:
                self._drop_locks()
        return self._locks is not None

    def _drop_locks(self) -> None:
        if self._locks:
            self._locks.invalidate()
            self._locks = None

    def announce(self, connection: sa.Connection) -> None:
        connection.exec_driver_sql("NOTIFY agent_events")

    def announcements(self) -> Ticks:
        while True:
            with suppress(self.driver_error, sa.exc.SQLAlchemyError, OSError):
                listening = self._session()
                try:
                    driver = listening.connection.dbapi_connection
                    if listening.info[_POOLED] or not isinstance(driver, psycopg.Connection):
                        break
                    listening.exec_driver_sql("LISTEN agent_events")
                    yield True  # For what was announced before.
                    while True:
                        time.sleep(NEWS_SECONDS)  # So that one look serves many announcements.
                        yield bool(list(driver.notifies(timeout=1, stop_after=1)))
                finally:
                    listening.invalidate()
            time.sleep(1)
            yield True
        yield from every(2 * NEWS_SECONDS)

    def disconnect(self) -> None:
        with self._guard:
            if not self._held:
                self._drop_locks()
        if not self._theirs:
            self._engine.dispose()

    def _is_passing(self, error: BaseException) -> bool:
        if state := getattr(error, "sqlstate", None) or getattr(error, "pgcode", None):
            return str(state).startswith(_PASSING)
        lost = self._engine.dialect.loaded_dbapi.OperationalError
        return isinstance(error, lost | ConnectionError | sa.exc.TimeoutError)


def _limits(*, local: bool) -> str:
    """Nothing can interrupt a statement, so one that waits for a locked table must end by itself."""
    return (
        f"SELECT set_config('idle_in_transaction_session_timeout', '{WAIT_SECONDS}s', {local});"
        f"SELECT set_config('lock_timeout', '{WAIT_SECONDS}s', {local}) WHERE current_setting('lock_timeout') = '0'"
    )
