"""An open database: its transactions, and the locks that say which runners are alive.

Every failure leaves here as a StoreError, and no message or chained error holds the URL, which may have a password.
``sqlite.py`` and ``postgres.py`` have all that differs between the two.
"""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Literal, TypeAlias, TypeVar

import sqlalchemy as sa

from agent_core import AgentError, ConfigurationError
from agent_core.extend.plumbing import require_extra

from ..errors import StoreError
from ..threads import ForkAware, Threads, Ticks
from . import migrations

T = TypeVar("T")

WAIT_SECONDS = 30
NEWS_SECONDS = 0.05
_MAY_BE_SAVED = "This last change may have been saved too, so look first, or give a message or signal a key."
_URL_FORMS = "Use sqlite:///path/to/file.db or postgresql://user:password@host/database."

Purpose: TypeAlias = Literal["read", "write", "claim", "glance", "migrate", "tidy"]


class WouldWaitError(Exception):
    """What was to be done at once has to be done on a thread instead."""


may_wait = ContextVar("agent_tools.may_wait", default=True)


def at_once(work: Callable[[], T]) -> T:
    """Inside it, a transaction that would wait for a lock raises WouldWaitError as it begins."""
    token = may_wait.set(False)
    try:
        return work()
    finally:
        may_wait.reset(token)


class Database(ForkAware, ABC):
    driver_error: type[Exception]
    is_local = False
    """Whether its transactions run in this process. Only then can they be tried ``at_once``."""

    def __init__(self, name: str, writers: int) -> None:
        self.name, self.threads = name, Threads(writers)
        super().__init__()

    def bring_up_to_date(self, may_migrate: bool) -> None:
        """Makes or migrates the tables. It refuses those of a newer release, and leaves them untouched."""
        with self.reading() as connection:
            if migrations.is_up_to_date(connection):
                return
        if not may_migrate:
            raise StoreError(
                f"The database {self.name} lacks this release's tables. "
                "Run `agent-core db upgrade --db URL` as a role that may change the schema."
            )
        with self._explained_transaction("migrate") as connection:
            migrations.migrate(connection)

    def reading(self) -> AbstractContextManager[sa.Connection]:
        """A transaction that sees the database as it was at one moment."""
        return self._explained_transaction("read")

    def writing(self) -> AbstractContextManager[sa.Connection]:
        """A transaction that is on the disk when it ends."""
        return self._explained_transaction("write")

    def claiming(self) -> AbstractContextManager[sa.Connection]:
        """A transaction whose writes matter only as long as the processes that use the database live."""
        return self._explained_transaction("claim")

    def glancing(self) -> AbstractContextManager[sa.Connection]:
        """A transaction that reads while no store writes. It raises WouldWaitError where it would have to wait."""
        return self._explained_transaction("glance")

    def is_live(self, connection: sa.Connection, token: int | None) -> bool:
        return token is not None and bool(self.live_among(connection, [token]))

    @abstractmethod
    def live_among(self, connection: sa.Connection, tokens: Collection[int]) -> set[int]:
        """The tokens whose locks some process holds."""

    @abstractmethod
    def hold(self, token: int) -> None:
        """Takes a lock that lasts until it is released, or this process ends."""

    @abstractmethod
    async def release(self, token: int) -> None: ...

    def renew(self) -> None:
        """Takes again the locks that were lost with a connection."""

    def announce(self, connection: sa.Connection) -> None:
        """Makes every process's ``announcements`` tick, once the transaction has been committed."""

    @abstractmethod
    def announcements(self) -> Ticks: ...

    def erase_deleted(self) -> None:
        """Removes what is left of deleted rows from the files, if they are ours and not a server's."""

    @abstractmethod
    def disconnect(self) -> None:
        """Closes the connections. Later work opens new ones."""

    @abstractmethod
    def _transaction(self, purpose: Purpose) -> AbstractContextManager[sa.Connection]:
        """No two processes are in one for "migrate" at the same time. In one for "tidy", each statement commits."""

    def _is_passing(self, error: BaseException) -> bool:
        """Whether a driver's error is one that passes by itself, as in a restart."""
        return False

    @contextmanager
    def _explained_transaction(self, purpose: Purpose) -> Iterator[sa.Connection]:
        is_committing = False
        try:
            with self._explained(), self._transaction(purpose) as connection:
                yield connection
                is_committing = purpose == "write"
        except StoreError as error:
            if is_committing and error.retryable and not self.is_local:
                error.args = (f"{error} {_MAY_BE_SAVED}",)
            raise

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sa.exc.SQLAlchemyError, self.driver_error, OSError) as error:
            # Unchained: the driver's frames hold the password, and some error reporters show local variables.
            raise self._failure(error.orig or error if isinstance(error, sa.exc.StatementError) else error) from None

    def _failure(self, cause: BaseException) -> AgentError:
        if isinstance(cause, AgentError):
            return cause
        reason = str(cause).partition("\n")[0].rstrip(".")
        failure = StoreError(
            f"The database {self.name} failed: {reason}. What was saved before is unchanged. "
            "Check the database and its disk, then try again, or resume the conversation."
        )
        failure.retryable = self._is_passing(cause)
        return failure


def url_of(engine: sa.Engine) -> sa.URL:
    """Of an SQLite engine only the file is used, since our connections need settings that would change its own."""
    if engine.name != "sqlite":
        return parse_url(engine.url.render_as_string())
    try:
        with engine.connect() as connection:
            return sa.URL.create("sqlite", database=connection.exec_driver_sql("PRAGMA database_list").all()[0].file)
    except sa.exc.DBAPIError as error:
        raise StoreError(f"The database {engine.url.database} cannot be opened: {error.orig}.") from None


def parse_url(given: str | os.PathLike[str]) -> sa.URL:
    if hasattr(given, "sync_engine"):
        raise ConfigurationError("An AsyncEngine cannot be used. Pass a plain Engine, or the database's URL.")
    text = str(given)
    names_a_file = "://" not in text and (text == ":memory:" or text.lower().endswith((".db", ".sqlite", ".sqlite3")))
    if isinstance(given, os.PathLike) or names_a_file:
        return sa.URL.create("sqlite", database=os.fspath(given))
    try:
        url = sa.make_url(text.strip())
    except (sa.exc.ArgumentError, ValueError):
        raise ConfigurationError(f"The database URL cannot be read. {_URL_FORMS}") from None
    backend = url.drivername.lower().partition("+")[0]
    if backend == "sqlite":
        if url.host or url.query:
            raise ConfigurationError(f"An SQLite URL has three slashes, then a path, and no options. {_URL_FORMS}")
        return url.set(drivername="sqlite")
    if backend not in ("postgresql", "postgres"):
        raise ConfigurationError(f"Conversations are stored in SQLite or PostgreSQL, not {backend}. {_URL_FORMS}")
    if text.count("@") > 1:  # The rest of the password would be taken for the host, and shown in errors.
        raise ConfigurationError("The database URL has more than one @. Write those in names and passwords as %40.")
    require_extra("PostgreSQL", "postgres", "psycopg")
    return url.set(drivername="postgresql+psycopg")
