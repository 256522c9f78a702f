"""Removing conversations, and all else that is an owner's, so that no table or index keeps any of it.

The rows go in one transaction. ``Database.erase_deleted`` then clears SQLite's files.
"""

from __future__ import annotations

import time
from collections.abc import Collection
from contextlib import suppress

import sqlalchemy as sa

from ..errors import ConversationNotFoundError, StoreError
from ..info import Ref
from . import listing, rows, search, usage
from .database import WAIT_SECONDS
from .reading import Reader
from .rows import locked_head
from .schema import conversations, deleted_usage, facts, metadata

_LOOK_SECONDS = 0.1
# In one order, or two removals could each wait for the other.
_LOCKING = sa.select(conversations.c.key, conversations.c.runner).order_by(conversations.c.key).with_for_update()


class Erasure:
    def __init__(self, store: Reader) -> None:
        self._store, self._database = store, store.database

    def delete(self, ref: Ref) -> None:
        with suppress(ConversationNotFoundError), self._database.writing() as connection:
            head = locked_head(connection, ref)
            if self._database.is_live(connection, head.runner):  # This also clears away a dead runner's lock.
                usage.expect_more(connection, head.owner, head.runner)
            usage.keep_for_owner(connection, ref.key)
            _remove_conversations(connection, [ref.key])
            _rebuild_indexes(connection)
        self._clear_away([ref.key], f"The conversation {ref.id!r} is")

    def erase(self, owner: str) -> int:
        with self._database.writing() as connection:
            runners = _remove_their_conversations(connection, owner)
            tokens = [*filter(None, runners.values()), *usage.expected_from(connection, owner)]
            live = self._database.live_among(connection, tokens)
            _remove_their_rows(connection, owner)
            _rebuild_indexes(connection)
        # A live turn stops once it finds its conversation gone, but may still enter a model call or remember a fact.
        deadline = time.monotonic() + WAIT_SECONDS
        while live and time.monotonic() < deadline:
            time.sleep(_LOOK_SECONDS)
            with self._database.writing() as connection:
                live = self._database.live_among(connection, live)
                for table in (deleted_usage, facts):
                    connection.execute(table.delete().filter_by(owner=owner))
                for token in live:  # In case it outlasts the wait.
                    usage.expect_more(connection, owner, token)
        self._clear_away(runners, "All that was the owner's is")
        if live:
            raise StoreError("The owner's conversations are deleted, but a turn has yet to stop. Erase again later.")
        return len(runners)

    def purge(self, before: float) -> int:
        is_old = (conversations.c.updated_at < before) & (sa.func.coalesce(conversations.c.changed_at, 0) < before)
        with self._database.writing() as connection:
            runners = {row.key: row.runner for row in connection.execute(_LOCKING.where(is_old))}
            # By their locks, since a turn may have begun without storing that yet.
            live = self._database.live_among(connection, [token for token in runners.values() if token])
            keys = {key for key, token in runners.items() if token not in live} - listing.queued_keys(connection)
            _remove_conversations(connection, keys)
            connection.execute(deleted_usage.delete().where(deleted_usage.c.at < before))
            _rebuild_indexes(connection)
        self._clear_away(keys, "Each old conversation is")
        return len(keys)

    def _clear_away(self, keys: Collection[str], subject: str) -> None:
        """What this process and the database's files still hold of deleted conversations."""
        self._store.forget(keys)
        try:
            self._database.erase_deleted()
        except StoreError as error:
            raise StoreError(
                f"{subject} deleted, but the database's files may still hold its text, until a later delete "
                f"succeeds. {error}"
            ) from None


def _remove_conversations(connection: sa.Connection, keys: Collection[str]) -> None:
    """The tables that have a conversation's key follow by their foreign keys."""
    search.remove_conversations(connection, keys)
    for some in rows.batches(list(keys)):
        connection.execute(conversations.delete().where(conversations.c.key.in_(some)))


def _remove_their_conversations(connection: sa.Connection, owner: str) -> dict[str, int | None]:
    """Gives the keys of the conversations that it removed, with their runners."""
    theirs, runners = _LOCKING.where(conversations.c.owner == owner), dict[str, int | None]()
    # On PostgreSQL a query does not see a copy that was made while it waited for the original's lock.
    while found := {row.key: row.runner for row in connection.execute(theirs)}:
        _remove_conversations(connection, found)
        runners |= found
    return runners


def _remove_their_rows(connection: sa.Connection, owner: str) -> None:
    for table in reversed(metadata.sorted_tables):
        if "owner" in table.c and table is not conversations:
            connection.execute(table.delete().where(table.c.owner == owner))


def _rebuild_indexes(connection: sa.Connection) -> None:
    """FTS5 keeps a removed row's words until it merges their pages.

    "optimize" would do that more quickly, but SQLite 3.40 finds the index malformed after a thousand of those.
    """
    if connection.dialect.name == "sqlite":
        found = "SELECT name FROM sqlite_master WHERE name GLOB 'agent_*' AND sql LIKE 'CREATE VIRTUAL TABLE%fts5%'"
        for name in connection.exec_driver_sql(found).scalars().all():
            index = sa.table(name, sa.column(name))
            connection.execute(index.insert().values({name: "rebuild"}))
