"""Search inside conversations: FTS5 in SQLite, and a GIN index of tsvectors in PostgreSQL.

Text is cut into words here, so that both databases find the same. The index has a row for each title and each message
with text. A row's id is its conversation's number followed by a slot: 0 for the title, and otherwise the message's
position plus one. So the index alone tells which conversations match.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql

from agent_core import ConfigurationError, Message
from agent_core.extend import load_message

from ...sources.search_terms import FOLDING, MAX_WORD_CHARS, UNSPACED, words_of
from .schema import conversations, indexed, messages

_MAX_INDEXED_BYTES = 500_000  # A tsvector holds a megabyte, with four bytes more for each word.
_MAX_QUERY_CHARS = 1000
_MAX_QUERY_WORDS = 64
_MIN_PREFIX_CHARS = 3
_SNIPPET_CHARS, _LEAD_CHARS = 160, 30

_SLOTS = 2**24
_DEFINITIONS = {
    # Its words come folded and spaced, so the tokenizer has only to split them.
    "sqlite": ["CREATE VIRTUAL TABLE agent_words USING fts5(words, tokenize=ascii, detail=none, columnsize=0)"],
    "postgresql": [
        "CREATE TABLE agent_words (rowid bigint PRIMARY KEY, words tsvector NOT NULL)",
        "CREATE INDEX agent_words_words ON agent_words USING gin (words)",
    ],
}
words = sa.table("agent_words", sa.column("rowid", sa.BigInteger), sa.column("words"), sa.column("agent_words"))
_SIZE = sa.literal_column(str(_SLOTS), sa.BigInteger)
_NUMBER, _POSITION = words.c.rowid.op("/")(_SIZE), words.c.rowid % _SLOTS - 1
_FIRST_ID = sa.select(indexed.c.number * _SIZE).where(indexed.c.conversation == sa.bindparam("which")).scalar_subquery()
_ID, _TEXT = _FIRST_ID + sa.bindparam("slot"), sa.bindparam("text", type_=sa.Text)
_VECTOR = sa.func.array_to_tsvector(sa.func.string_to_array(_TEXT, sa.literal_column("' '")))
# A restore may have left the index ahead of the messages, and that must not stop a save.
_INSERTS = {
    "sqlite": words.insert().prefix_with("OR REPLACE").values(rowid=_ID, words=_TEXT),
    "postgresql": postgresql.insert(words)
    .values(rowid=_ID, words=_VECTOR)
    .on_conflict_do_update(index_elements=["rowid"], set_={"words": sa.literal_column("excluded.words")}),
}
_DELETE = words.delete().where(words.c.rowid.between(_ID, _FIRST_ID + sa.bindparam("last")))


class Term(NamedTuple):
    word: str
    is_prefix: bool = False


def create_index(connection: sa.Connection) -> None:
    for statement in _DEFINITIONS[connection.dialect.name]:
        connection.execute(sa.text(statement))


def add_conversation(connection: sa.Connection, key: str, title: str) -> None:
    connection.execute(indexed.insert(), {"conversation": key})
    set_title(connection, key, title)


def set_title(connection: sa.Connection, key: str, title: str) -> None:
    connection.execute(_DELETE, {"which": key, "slot": 0, "last": 0})
    _add(connection, key, [(0, title)])


def add_messages(connection: sa.Connection, key: str, placed: Iterable[tuple[int, Message]]) -> None:
    """Each comes with its position."""
    _add(connection, key, [(position + 1, message.text) for position, message in placed if message.role != "runtime"])


def _add(connection: sa.Connection, key: str, texts: list[tuple[int, str]]) -> None:
    if rows := [
        {"which": key, "slot": slot, "text": found} for slot, text in texts if (found := _distinct_words(text))
    ]:
        connection.execute(_INSERTS[connection.dialect.name], rows)


def remove_messages(connection: sa.Connection, key: str, start: int) -> None:
    connection.execute(_DELETE, {"which": key, "slot": start + 1, "last": _SLOTS - 1})


def remove_conversations(connection: sa.Connection, keys: Collection[str]) -> None:
    if keys:
        connection.execute(_DELETE, [{"which": key, "slot": 0, "last": _SLOTS - 1} for key in keys])


def holds_all(connection: sa.Connection, terms: Sequence[Term]) -> sa.ColumnElement[bool]:
    """A condition on conversations. The terms may be in different messages."""
    conditions = (indexed.c.number.in_(_matching(connection, term, _NUMBER).distinct()) for term in terms)
    return conversations.c.key.in_(sa.select(indexed.c.conversation).where(*conditions))


def snippets(connection: sa.Connection, keys: Collection[str], terms: Sequence[Term]) -> dict[str, str]:
    """For each of these conversations that has one of the terms in a message, and not only in its title."""
    numbered = sa.select(indexed.c.number, indexed.c.conversation).where(indexed.c.conversation.in_(keys))
    missing = {row.number: row.conversation for row in connection.execute(numbered)}
    body_at = sa.select(messages.c.body).filter_by(conversation=sa.bindparam("which"), position=sa.bindparam("at"))
    found = {}
    for term in terms:
        if not missing:
            break
        first = _matching(connection, term, _NUMBER, sa.func.min(_POSITION)).where(_NUMBER.in_(missing), _POSITION >= 0)
        for number, position in connection.execute(first.group_by(_NUMBER)).all():
            key = missing.pop(number)
            if (body := connection.scalar(body_at, {"which": key, "at": position})) is not None:
                found[key] = _snippet(load_message(body).text, term)
    return found


def _matching(connection: sa.Connection, term: Term, *columns: sa.ColumnElement[Any]) -> sa.Select[*tuple[Any, ...]]:
    """A term holds only letters and digits, so in quotes it is never syntax."""
    if connection.dialect.name == "sqlite":
        condition = words.c.agent_words.op("MATCH")(f'"{term.word}"' + "*" * term.is_prefix)
    else:
        query = sa.cast(sa.literal(f"'{term.word}'" + ":*" * term.is_prefix), postgresql.TSQUERY)
        condition = words.c.words.op("@@")(query)
    return sa.select(*columns).where(condition)


def _distinct_words(text: str) -> str:
    """Each word once, between spaces."""
    found = " ".join(word[:MAX_WORD_CHARS] for word in dict.fromkeys(words_of(text)))
    return found.encode()[:_MAX_INDEXED_BYTES].decode(errors="ignore").rstrip()


def terms_of(query: str, *, partial: bool) -> list[Term]:
    """The longest comes first, as the one that is likely to say most."""
    if not isinstance(query, str):
        raise ConfigurationError(f"A search takes its words as a str, not {type(query).__name__}.")
    found = [word[:MAX_WORD_CHARS] for word in words_of(query[:_MAX_QUERY_CHARS])]
    if len(query) > _MAX_QUERY_CHARS or len(set(found)) > _MAX_QUERY_WORDS:
        raise ConfigurationError(
            f"A search may have {_MAX_QUERY_WORDS} words and {_MAX_QUERY_CHARS:,} characters. Leave some out."
        )
    terms = [Term(word) for word in found]
    if partial and found and len(found[-1]) >= _MIN_PREFIX_CHARS:
        terms[-1] = Term(found[-1], is_prefix=True)
    return sorted(dict.fromkeys(terms), key=lambda term: -len(term.word))


def _snippet(text: str, term: Term) -> str:
    """One line of the text, around the first place that has the term."""
    pattern = re.escape(term.word)
    if not re.match(f"[{UNSPACED}]", term.word):
        is_whole = not term.is_prefix and len(term.word) < MAX_WORD_CHARS
        pattern = f"(?<![^ {UNSPACED}]){pattern}" + (f"(?![^ {UNSPACED}])" if is_whole else "")
    text = " ".join(text.split())
    found = re.search(pattern, text.translate(FOLDING))
    start = max(_unfolded(text, found.start() if found else 0) - _LEAD_CHARS, 0)
    if start:
        start = text.find(" ", start - 1, start + _LEAD_CHARS) + 1 or start
    end = start + _SNIPPET_CHARS
    return ("…" if start else "") + text[start:end] + ("…" if end < len(text) else "")


def _unfolded(text: str, offset: int) -> int:
    """Where in a text stands that which has this offset once it is folded."""
    if text.isascii():
        return offset
    for position, character in enumerate(text):
        offset -= len(FOLDING[ord(character)])
        if offset < 0:
            return position
    return len(text)
