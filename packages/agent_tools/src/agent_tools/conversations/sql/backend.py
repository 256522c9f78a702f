"""All that differs between SQLite and PostgreSQL: connections, transactions, and locks that die with their process."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import AbstractContextManager
from typing import Protocol

import sqlalchemy as sa

WAIT_SECONDS = 30


class Backend(Protocol):
    name: str
    writers: int
    """How many transactions can write at once."""
    is_remote: bool
    """Whether even letting go of a lock waits for a network."""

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

    def held_among(self, connection: sa.Connection, tokens: Collection[int]) -> set[int]:
        """The tokens whose locks some process holds."""

    def clear_dead_locks(self) -> None:
        """Removes what killed processes have left behind."""

    def is_away(self, error: BaseException) -> bool:
        """Whether a driver's error is one that passes by itself, as in a restart."""

    def disconnect(self) -> None: ...
