"""PostgreSQL: a pool for transactions, and one more connection that holds all of a process's advisory locks.

So a long run takes nothing from the pool. Locks that were lost with that connection are taken again, and a forked
child lets go of its parent's sockets, so that the parent's locks end when it does.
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

from ..threads import Ticks
from .database import NEWS_SECONDS, WAIT_SECONDS, Database, Purpose, WouldWaitError

_POOL_SIZE = 9
_SCHEMA_LOCK = 0x6167656E745F6462
_HELD = sa.text(
    "SELECT classid::bigint << 32 | objid::bigint FROM pg_locks "
    "WHERE locktype = 'advisory' AND objsubid = 1 AND mode = 'ExclusiveLock' AND granted"
)
_TOKEN = sa.bindparam("token", type_=sa.BigInteger)
_IS_FREE = sa.select(sa.func.pg_try_advisory_xact_lock_shared(_TOKEN))
_LOCK = sa.select(sa.func.pg_advisory_lock(_TOKEN))
_UNLOCK = sa.select(sa.func.pg_advisory_unlock(_TOKEN))
_PING = sa.select(1)
# The SQLSTATEs of a lost connection, a rollback, a shutdown, a full server, a standby and a locked table.
_PASSING = ("08", "40", "57P", "53300", "25006", "55P03")
_CONNECTS_AMID_FORKS = 5

# What a forked child got from its parent. Collecting it would try to say goodbye to the server.
_inherited: list[object] = []


class PostgreSQL(Database):
    driver_error = psycopg.Error

    def __init__(self, url: sa.URL) -> None:
        defaults = {"connect_timeout": "10", "keepalives_idle": "10", "keepalives_interval": "5"}
        defaults |= {"tcp_user_timeout": f"{WAIT_SECONDS}000", "client_encoding": "utf8"}
        self._url, self._forks = url.set(query=defaults | dict(url.query)), 0
        place = f"{url.host or url.query.get('host', 'localhost')}" + (f":{url.port}" if url.port else "")
        super().__init__(f"{url.database or 'postgres'} at {place}", writers=_POOL_SIZE)

    def start_afresh(self) -> None:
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
        sa.event.listen(self._engine, "connect", _prepare)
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
            _inherited.append((self._engine, self._locks))
            self.start_afresh()

    @contextmanager
    def _transaction(self, purpose: Purpose) -> Iterator[sa.Connection]:
        """A claim is as durable as any write, since runners outlive a crash of the server."""
        if purpose == "glance":
            raise WouldWaitError
        with self._engine.connect() as connection:
            if purpose == "read":
                connection.execution_options(isolation_level="REPEATABLE READ")
            with connection.begin():
                if purpose == "migrate":
                    connection.exec_driver_sql("SET LOCAL lock_timeout = 0")  # Another's migration may take long.
                    connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_SCHEMA_LOCK)))
                yield connection

    def _session(self) -> sa.Connection:
        """A connection outside the pool, for what lasts as long as a session. End it with ``invalidate``."""
        connection = self._engine.connect().execution_options(isolation_level="AUTOCOMMIT")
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

    def _on_lock_connection(self, statement: sa.Executable, token: int | None = None) -> bool:
        """False if there is no such connection, and so no lock."""
        if self._locks:
            try:
                self._locks.execute(statement, {"token": token})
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
            with suppress(psycopg.Error, sa.exc.SQLAlchemyError, OSError):
                listening = self._session()
                try:
                    listening.exec_driver_sql("LISTEN agent_events")
                    driver: Any = listening.connection.dbapi_connection
                    yield True  # For what was announced before.
                    while True:
                        time.sleep(NEWS_SECONDS)  # So that one look serves many announcements.
                        yield bool(list(driver.notifies(timeout=1, stop_after=1)))
                finally:
                    listening.invalidate()
            time.sleep(1)
            yield True

    def disconnect(self) -> None:
        with self._guard:
            if not self._held:
                self._drop_locks()
        self._engine.dispose()

    def _is_passing(self, error: BaseException) -> bool:
        if isinstance(error, psycopg.Error) and error.sqlstate:
            return error.sqlstate.startswith(_PASSING)
        return isinstance(error, psycopg.OperationalError | ConnectionError | sa.exc.TimeoutError)


def _prepare(connection: psycopg.Connection[Any], _: object) -> None:
    # Without these, the locks of a machine that froze or vanished would last for hours.
    connection.execute(
        "SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 4;"
        f"SET idle_in_transaction_session_timeout = '{WAIT_SECONDS}s'"
    )
    # Nothing can interrupt a statement, so one that waits for a locked table must end by itself.
    connection.execute(
        f"SELECT set_config('lock_timeout', '{WAIT_SECONDS}s', false) WHERE current_setting('lock_timeout') = '0'"
    )
    connection.commit()
