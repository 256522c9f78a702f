"""Finds the conversations that hold some words, and a line from each that shows why."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import sqlalchemy as sa

from agent_core.extend import load_message

from ..words import Term, snippet
from .connections import Connection
from .schema import conversations, indexed, messages
from .word_index import NUMBER, POSITION, matching

_BODY = sa.select(messages.c.body).where(
    messages.c.conversation == sa.bindparam("which"), messages.c.position == sa.bindparam("at")
)


def holds_all(connection: Connection, terms: Sequence[Term]) -> sa.ColumnElement[bool]:
    """A condition on conversations. The terms may be in different messages."""
    conditions = (indexed.c.number.in_(matching(connection, term, NUMBER).distinct()) for term in terms)
    return conversations.c.key.in_(sa.select(indexed.c.conversation).where(*conditions))


def snippets(connection: Connection, keys: Collection[str], terms: Sequence[Term]) -> dict[str, str]:
    """For each of these conversations that has one of the terms in a message, and not only in its title."""
    numbered = sa.select(indexed.c.number, indexed.c.conversation).where(indexed.c.conversation.in_(keys))
    missing = {row.number: row.conversation for row in connection.execute(numbered)}
    found = {}
    for term in terms:
        if not missing:
            break
        first = matching(connection, term, NUMBER, sa.func.min(POSITION)).where(NUMBER.in_(missing), POSITION >= 0)
        for number, position in connection.execute(first.group_by(NUMBER)).all():
            key = missing.pop(number)
            body = connection.execute(_BODY, {"which": key, "at": position}).scalar()
            if body is not None:
                found[key] = snippet(load_message(body).text, term)
    return found
