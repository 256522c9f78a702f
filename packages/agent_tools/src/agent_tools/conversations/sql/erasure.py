"""Removing conversations, and all else that is an owner's, so that no table or index keeps any of it.

Each function works inside one transaction. ``Database.erase_deleted`` then clears SQLite's files.
"""

from __future__ import annotations

from collections.abc import Collection

import sqlalchemy as sa

from . import rows, search
from .schema import conversations, metadata


def remove_conversations(connection: sa.Connection, keys: Collection[str]) -> None:
    """The tables that have a conversation's key follow by their foreign keys."""
    search.remove_conversations(connection, keys)
    for some in rows.batches(list(keys)):
        connection.execute(conversations.delete().where(conversations.c.key.in_(some)))


def remove_owner(connection: sa.Connection, owner: str) -> dict[str, int | None]:
    """Gives the keys of the conversations that it removed, with their runners."""
    theirs = sa.select(conversations.c.key, conversations.c.runner).where(conversations.c.owner == owner)
    runners = {row.key: row.runner for row in connection.execute(theirs.with_for_update())}
    remove_conversations(connection, runners)
    for table in reversed(metadata.sorted_tables):
        if "owner" in table.c and table is not conversations:
            connection.execute(table.delete().where(table.c.owner == owner))
    return runners


def rebuild_indexes(connection: sa.Connection) -> None:
    """FTS5 keeps a removed row's words until it merges their pages.

    "optimize" would do that more quickly, but SQLite 3.40 finds the index malformed after a thousand of those.
    """
    if connection.dialect.name == "sqlite":
        found = "SELECT name FROM sqlite_master WHERE name GLOB 'agent_*' AND sql LIKE 'CREATE VIRTUAL TABLE%fts5%'"
        for name in connection.exec_driver_sql(found).scalars().all():
            index = sa.table(name, sa.column(name))
            connection.execute(index.insert().values({name: "rebuild"}))
