"""An open database of the right version, whose every failure is a StoreError."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial

import sqlalchemy as sa

from agent_core import AgentError

from ..errors import StoreError
from ..threads import Threads
from . import schema
from .backend import Backend
from .connections import Connection
from .postgres import PostgreSQL
from .sqlite import SQLite
from .url import parse_url


class Database:
    def __init__(self, url: str | os.PathLike[str]) -> None:
        parsed = parse_url(url)
        self._backend: Backend = SQLite(parsed) if parsed.drivername == "sqlite" else PostgreSQL(parsed)
        self._errors = (sa.exc.SQLAlchemyError, OSError, self._backend.error)
        self.announce, self.announcements = self._backend.announce, self._backend.announcements
        self.live_among = self._backend.held_among
        self.threads = Threads(self._backend.writers)
        try:
            self._bring_up_to_date()
            self._call(self._backend.clear_dead_locks)
        except StoreError:
            self.disconnect()
            raise

    def _bring_up_to_date(self) -> None:
        with self.reading() as connection:
            if self._version(connection) == schema.latest_version():
                return
        with self._explained(self._backend.migrating()) as connection:
            schema.migrate(connection, self._version(connection))

    def _version(self, connection: Connection) -> int:
        found = schema.stored_version(connection)
        if found > schema.latest_version():
            raise StoreError(
                f"The database {self._backend.name} is from a newer release: it has schema version {found}, and this "
                f"release reads up to {schema.latest_version()}. It was left untouched. Upgrade agent-core."
            )
        return found

    def reading(self) -> AbstractContextManager[Connection]:
        return self._explained(self._backend.reading())

    def writing(self) -> AbstractContextManager[Connection]:
        return self._explained(self._backend.writing())

    def claiming(self) -> AbstractContextManager[Connection]:
        return self._explained(self._backend.claiming())

    def reading_alone(self) -> AbstractContextManager[Connection]:
        return self._explained(self._backend.reading_alone())

    def hold(self, token: int) -> None:
        self._call(partial(self._backend.hold, token))

    def renew(self) -> None:
        self._call(self._backend.renew)

    def erase_deleted(self) -> None:
        self._call(self._backend.erase_deleted)

    async def release(self, token: int) -> None:
        if self._backend.is_remote:
            await self.threads.run(partial(self._backend.release, token))
        else:
            self._backend.release(token)

    def is_live(self, connection: Connection, token: int | None) -> bool:
        return token is not None and bool(self._backend.held_among(connection, [token]))

    def disconnect(self) -> None:
        self.threads.close()
        self._backend.disconnect()

    @contextmanager
    def _explained(self, transaction: AbstractContextManager[Connection]) -> Iterator[Connection]:
        try:
            with transaction as connection:
                yield connection
        except self._errors as error:
            raise self._failure(error) from None

    def _call(self, action: Callable[[], None]) -> None:
        try:
            action()
        except self._errors as error:
            raise self._failure(error) from None

    def _failure(self, error: Exception) -> AgentError:
        """Raise it unchained: the driver's frames hold the password, and some error reporters show local variables."""
        cause = getattr(error, "orig", None) or error
        if isinstance(cause, AgentError):
            return cause
        reason = str(cause).partition("\n")[0].rstrip(".")
        failure = StoreError(
            f"The database {self._backend.name} failed: {reason}. What was saved before is unchanged. "
            "Check the database and its disk, then try again, or resume the conversation."
        )
        failure.retryable = self._backend.is_away(cause)
        return failure
