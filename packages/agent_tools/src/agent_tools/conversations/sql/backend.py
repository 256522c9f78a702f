"""All that differs between SQLite and PostgreSQL: connections, transactions, and locks that die with their process."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import AbstractContextManager
from typing import Protocol

from ..watcher import Ticks
from .connections import Connection

WAIT_SECONDS = 30
NEWS_SECONDS = 0.05


class WouldWaitError(Exception):
    """What was to be done at once has to be done on a thread instead."""


class Backend(Protocol):
    name: str
    writers: int
    """How many transactions can write at once."""
    error: type[Exception]
    """The base of its driver's errors."""
    is_remote: bool
    """Whether even letting go of a lock waits for a network."""

    def reading(self) -> AbstractContextManager[Connection]:
        """A transaction that sees the database as it was at one moment."""

    def writing(self) -> AbstractContextManager[Connection]:
        """A transaction that is on the disk when it ends."""

    def claiming(self) -> AbstractContextManager[Connection]:
        """A transaction whose writes matter only as long as the processes that use the database live."""

    def reading_alone(self) -> AbstractContextManager[Connection]:
        """A transaction that reads while no store writes. It waits for nothing, and raises WouldWaitError instead."""

    def migrating(self) -> AbstractContextManager[Connection]:
        """A transaction that no other process is in at the same time."""

    def hold(self, token: int) -> None:
        """Takes a lock that lasts until it is released, or this process ends."""

    def renew(self) -> None:
        """Takes again the locks that were lost with a connection."""

    def release(self, token: int) -> None: ...

    def held_among(self, connection: Connection, tokens: Collection[int]) -> set[int]:
        """The tokens whose locks some process holds."""

    def announce(self, connection: Connection) -> None:
        """Makes every process's ``announcements`` tick, once the transaction has been committed."""

    def announcements(self) -> Ticks: ...

    def clear_dead_locks(self) -> None:
        """Removes what killed processes have left behind."""

    def erase_deleted(self) -> None:
        """Removes from the database's files what is left of rows that have been deleted."""

    def is_away(self, error: BaseException) -> bool:
        """Whether a driver's error is one that passes by itself, as in a restart."""

    def disconnect(self) -> None: ...
