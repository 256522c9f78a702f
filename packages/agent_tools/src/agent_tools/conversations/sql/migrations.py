"""How a new database gets its tables, and an older one comes up to date, in one transaction.

A process of an older release may still be running afterwards, and must not write. Each release's writes name the
column ``revision`` of its own version, so every migration renames it, and the database refuses those statements.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, cast

import sqlalchemy as sa

from agent_core import ConfigurationError, Context, ContextError, Message
from agent_core.extend.storage import load_message

from ..info import Ref, status_of
from . import rows, schema, search
from .schema import conversations, indexed, messages


def _to_version_2(connection: sa.Connection) -> None:
    _add_column(connection, messages.c.stamp, str(schema.new_stamp()))
    for column in schema.usage.c["cache_write_tokens", "cost", "estimated_cost"]:
        _add_column(connection, column)
    for table in (schema.deleted_usage, schema.state_history, schema.versions, indexed):
        table.create(connection)
    search.create_index(connection)


def _to_version_3(connection: sa.Connection) -> None:
    """Also indexes everything anew. Version 1 had no index, and its processes could spoil that of version 2."""
    _add_column(connection, conversations.c.status, "'unfinished'")
    for column in conversations.c["error", "task_queue", "due", "attempts", "changed_at"]:
        _add_column(connection, column)
    for column in schema.usage.c["agent", "purpose", "depth", "error", "body"]:
        _add_column(connection, column)
    schema.by_status.create(connection)
    for index in schema.state_by_name:
        index.create(connection)
    connection.execute(sa.text("DROP INDEX ix_agent_state_conversation"))
    schema.by_due.create(connection)
    schema.pieces.create(connection)
    schema.facts.create(connection)
    connection.execute(search.words.delete())
    connection.execute(indexed.delete())
    for key, title in connection.execute(sa.select(conversations.c.key, conversations.c.title)).all():
        search.add_conversation(connection, key, title)
        log, ref = dict(_readable_messages(connection, key)), Ref(key, "")
        search.add_messages(connection, key, log.items())
        with suppress(ContextError):
            rows.update(connection, ref, status=status_of(Context(log.values(), rows.read_state(connection, ref))))
    set_aside = sa.select(schema.versions.c.number).where(schema.versions.c.ending.is_not(None))
    for number in connection.scalars(set_aside).all():
        with suppress(ContextError):
            ending = connection.execute(sa.select(schema.versions.c.ending).filter_by(number=number)).scalar_one()
            search.add_version(connection, number, map(load_message, ending["messages"]))


MIGRATIONS: list[Callable[[sa.Connection], None]] = [_to_version_2, _to_version_3]
"""The first takes a database from version 1 to 2, and so on, up to ``schema.VERSION``."""


def is_up_to_date(connection: sa.Connection) -> bool:
    return _stored_version(connection) == schema.VERSION


def migrate(connection: sa.Connection) -> None:
    found = _stored_version(connection)
    if found == schema.VERSION:  # Another process was first.
        return
    if found:
        # First, because on PostgreSQL it also waits for the writes that are under way.
        old, new = "revision" if found < 3 else f"revision_{found}", conversations.c.revision.name
        if old != new:
            connection.exec_driver_sql(f"ALTER TABLE {conversations.name} RENAME COLUMN {old} TO {new}")
        for migration in MIGRATIONS[found - 1 :]:
            migration(connection)
        connection.execute(schema.version.update().values(version=schema.VERSION))
    else:
        _create(connection, checkfirst=True)


def _create(connection: sa.Connection, *, checkfirst: bool) -> None:
    schema.metadata.create_all(connection, checkfirst=checkfirst)
    search.create_index(connection)
    connection.execute(schema.version.insert().values(version=schema.VERSION))


def creation_sql(url: sa.URL) -> list[str]:
    """The statements that give a new database of that kind its tables. It connects to nothing."""
    statements = []

    def note(statement: sa.ClauseElement, *_: object) -> None:
        statements.append(str(statement.compile(dialect=mock.dialect, compile_kwargs={"literal_binds": True})).strip())

    mock = sa.create_mock_engine(url, note)
    _create(cast(sa.Connection, mock), checkfirst=False)
    return statements


def grants_sql(url: sa.URL, role: str) -> list[str]:
    """All that a role needs to use the tables, and not to change them."""
    if url.drivername == "sqlite":
        raise ConfigurationError("SQLite has no roles, so there is nothing to grant.")
    grantee = '"{}"'.format(role.replace('"', '""'))
    tables = [table for table in schema.metadata.sorted_tables if table is not schema.version]
    names = ", ".join([*(table.name for table in tables), search.words.name])
    serials = [column for table in tables if (column := table.autoincrement_column) is not None]
    sequences = ", ".join(f"{column.table.name}_{column.name}_seq" for column in serials)
    return [
        f"GRANT SELECT ON {schema.version.name} TO {grantee}",
        f"GRANT SELECT, INSERT, UPDATE, DELETE ON {names} TO {grantee}",
        f"GRANT USAGE ON SEQUENCE {sequences} TO {grantee}",
    ]


def table_names() -> set[str]:
    """With those that SQLite keeps for the index of words."""
    kept_by_fts5 = ("_data", "_idx", "_content", "_docsize", "_config")
    return {*schema.metadata.tables, *(search.words.name + ending for ending in ("", *kept_by_fts5))}


def _stored_version(connection: sa.Connection) -> int:
    """0 for a database without our tables."""
    if not sa.inspect(connection).has_table(schema.version.name):
        return 0
    found: int = connection.scalar(schema.version.select()) or 0
    if found > schema.VERSION:
        raise schema.newer_release(found)
    return found


def _add_column(connection: sa.Connection, column: sa.Column[Any], default: str = "NULL") -> None:
    """``default`` is the SQL for the value of the rows that exist. Neither database rewrites them."""
    definition = sa.schema.CreateColumn(column).compile(connection)
    connection.exec_driver_sql(f"ALTER TABLE {column.table.name} ADD COLUMN {definition} DEFAULT {default}")


def _readable_messages(connection: sa.Connection, key: str) -> Iterator[tuple[int, Message]]:
    query = sa.select(messages.c.position, sa.type_coerce(messages.c.body, sa.Text))
    for position, body in connection.execute(query.where(messages.c.conversation == key)).all():
        with suppress(ContextError):  # One damaged message must not lock every conversation away.
            yield position, load_message(schema.decode(body))
