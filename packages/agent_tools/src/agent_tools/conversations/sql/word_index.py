"""The full-text index: FTS5 in SQLite, and a GIN index of tsvectors in PostgreSQL.

It has a row for each title and each message with text. A row's id is its conversation's number followed by a slot:
0 for the title and otherwise the message's position plus one. So the index alone tells which conversations match.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql

from ..words import Term, indexed
from .connections import Connection, Prepared

_SLOTS = 2**24
_TITLE = -1

_DEFINITIONS = {
    # Its words come folded and spaced, so the tokenizer has only to split them.
    "sqlite": ["CREATE VIRTUAL TABLE agent_words USING fts5(words, tokenize=ascii, detail=none, columnsize=0)"],
    "postgresql": [
        "CREATE TABLE agent_words (rowid bigint PRIMARY KEY, words tsvector NOT NULL)",
        "CREATE INDEX agent_words_words ON agent_words USING gin (words)",
    ],
}
_FIRST_ID = f"(SELECT number * {_SLOTS} FROM agent_indexed WHERE conversation = :which)"
_ROW = f"INTO agent_words (rowid, words) VALUES ({_FIRST_ID} + :slot, {{}})"
# A restore may have left the index ahead of the messages, and that must not stop a save.
_INSERTS = {
    "sqlite": Prepared(sa.text("INSERT OR REPLACE " + _ROW.format(":words"))),
    "postgresql": Prepared(
        sa.text(
            "INSERT "
            + _ROW.format("array_to_tsvector(string_to_array(:words, ' '))")
            + " ON CONFLICT (rowid) DO UPDATE SET words = excluded.words"
        )
    ),
}
_DELETE = Prepared(
    sa.text(f"DELETE FROM agent_words WHERE rowid >= {_FIRST_ID} + :first AND rowid <= {_FIRST_ID} + :last")
)

_rows = sa.table("agent_words", sa.column("rowid", sa.BigInteger), sa.column("words"), sa.column("agent_words"))
NUMBER = _rows.c.rowid.op("/")(sa.literal_column(str(_SLOTS)))
"""That of a row's conversation."""
POSITION = _rows.c.rowid % _SLOTS - 1
"""That of a row's message. A title's is below 0."""


def create(connection: Connection) -> None:
    for statement in _DEFINITIONS[connection.dialect.name]:
        connection.exec_driver_sql(statement)


def add(connection: Connection, key: str, texts: Iterable[tuple[int, str]]) -> None:
    """Each text comes with its message's position."""
    for position, text in texts:
        if words := indexed(text):
            _INSERTS[connection.dialect.name].run(connection, which=key, slot=position + 1, words=words)


def set_title(connection: Connection, key: str, title: str) -> None:
    _DELETE.run(connection, which=key, first=0, last=0)
    add(connection, key, [(_TITLE, title)])


def remove(connection: Connection, key: str, start: int = _TITLE) -> None:
    """The messages from a position on, or by default all and the title."""
    _DELETE.run(connection, which=key, first=start + 1, last=_SLOTS - 1)


def purge(connection: Connection) -> None:
    """FTS5 only marks a row's words as removed, and keeps them until it merges their pages."""
    if connection.dialect.name == "sqlite":
        # 'optimize' is quicker, but SQLite 3.40 finds the index malformed after a thousand of them.
        connection.exec_driver_sql("INSERT INTO agent_words (agent_words) VALUES ('rebuild')")


def matching(connection: Connection, term: Term, *columns: sa.ColumnElement[Any]) -> sa.Select[*tuple[Any, ...]]:
    """A term holds only letters and digits, so in quotes it is never syntax."""
    if connection.dialect.name == "sqlite":
        condition = _rows.c.agent_words.op("MATCH")(f'"{term.word}"' + "*" * term.is_prefix)
    else:
        query = sa.cast(sa.literal(f"'{term.word}'" + ":*" * term.is_prefix), postgresql.TSQUERY)
        condition = _rows.c.words.op("@@")(query)
    return sa.select(*columns).where(condition)
