"""Search inside conversations: FTS5 in SQLite, and a GIN index of tsvectors in PostgreSQL.

Text is cut into words and stems here, so that both databases find the same. The index has a row for each title and
each message with text. Such a row's id is its conversation's number followed by a slot: 0 for the title, and otherwise
the message's position plus one. A version that has been set aside has one row, whose id is its number, negated.
"""

from __future__ import annotations

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql

from agent_core import ConfigurationError, Media, Message
from agent_core.extend.storage import load_message

from ...sources.search_terms import FOLDING, MAX_WORD_CHARS, UNSPACED, stem_of, words_of
from .compiled import Compiled
from .schema import conversations, indexed, messages, versions

_MAX_INDEXED_BYTES = 500_000  # A tsvector holds a megabyte, with four bytes more for each word.
_MAX_QUERY_CHARS = 1000
_MAX_QUERY_WORDS = 64
_MIN_PREFIX_CHARS = 3
_SNIPPET_CHARS, _LEAD_CHARS = 160, 30
_SPACED_WORD = re.compile(f"[^ {UNSPACED}]+")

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
    "sqlite": words.insert().prefix_with("OR REPLACE").values(words=_TEXT),
    "postgresql": postgresql.insert(words)
    .values(words=_VECTOR)
    .on_conflict_do_update(index_elements=["rowid"], set_={"words": sa.literal_column("excluded.words")}),
}
_INSERTS_IN_SLOT = {dialect: Compiled(insert.values(rowid=_ID)) for dialect, insert in _INSERTS.items()}
_DELETE = Compiled(words.delete().where(words.c.rowid.between(_ID, _FIRST_ID + sa.bindparam("last"))))
_NUMBER_IT = Compiled(indexed.insert().inline())
_VERSION_IDS = sa.select(-versions.c.number).where(versions.c.conversation == sa.bindparam("which"))
_BODY = sa.select(messages.c.body).filter_by(conversation=sa.bindparam("which"), position=sa.bindparam("at"))


class Term(NamedTuple):
    word: str
    is_prefix: bool = False

    def matches(self, word: str) -> bool:
        """As the index does."""
        forms = {word, stem_of(word)}
        begins = self.is_prefix and any(form.startswith(self.word) for form in forms)
        return begins or not forms.isdisjoint((self.word, stem_of(self.word)))


class Hit(NamedTuple):
    """The message that has most of a search's terms."""

    term_count: int
    version: int | None
    """The number of its version's row, if that has been set aside."""
    position: int
    snippet: str
    words: list[str]
    """Those that match, as the message spells them."""


def create_index(connection: sa.Connection) -> None:
    for statement in _DEFINITIONS[connection.dialect.name]:
        connection.execute(sa.text(statement))


def add_conversation(connection: sa.Connection, key: str, title: str) -> None:
    _NUMBER_IT.write(connection, {"conversation": key})
    set_title(connection, key, title)


def set_title(connection: sa.Connection, key: str, title: str) -> None:
    _DELETE.write(connection, {"which": key, "slot": 0, "last": 0})
    _add(connection, key, [(0, title)])


def add_messages(connection: sa.Connection, key: str, placed: Iterable[tuple[int, Message]]) -> None:
    """Each comes with its position."""
    _add(connection, key, [(position + 1, _text_of(message)) for position, message in placed])


def add_version(connection: sa.Connection, number: int, ending: Iterable[Message]) -> None:
    text = _distinct_words(" ".join(map(_text_of, ending)))
    connection.execute(_INSERTS[connection.dialect.name].values(rowid=-number), {"text": text})


def remove_version(connection: sa.Connection, number: int) -> None:
    connection.execute(words.delete().where(words.c.rowid == -number))


def _add(connection: sa.Connection, key: str, texts: list[tuple[int, str]]) -> None:
    rows = [{"which": key, "slot": slot, "text": found} for slot, text in texts if (found := _distinct_words(text))]
    _INSERTS_IN_SLOT[connection.dialect.name].write(connection, *rows)


def remove_messages(connection: sa.Connection, key: str, start: int) -> None:
    _DELETE.write(connection, {"which": key, "slot": start + 1, "last": _SLOTS - 1})


def remove_conversations(connection: sa.Connection, keys: Collection[str]) -> None:
    if keys:
        _DELETE.write(connection, *[{"which": key, "slot": 0, "last": _SLOTS - 1} for key in keys])
        connection.execute(words.delete().where(words.c.rowid.in_(_VERSION_IDS)), [{"which": key} for key in keys])


def holds_all(connection: sa.Connection, terms: Sequence[Term]) -> sa.ColumnElement[bool]:
    """A condition on conversations. The terms may be in different messages, and in different versions."""

    def holders(term: Term) -> sa.CompoundSelect[Any]:
        current = indexed.c.number.in_(_matching(connection, term, _NUMBER).distinct())
        others = sa.select(versions.c.conversation).where(_version_has(connection, term))
        return sa.union_all(sa.select(indexed.c.conversation).where(current), others)

    return sa.and_(*(conversations.c.key.in_(holders(term)) for term in terms))


def hits(connection: sa.Connection, keys: Collection[str], terms: Sequence[Term]) -> dict[str, Hit]:
    """Of these conversations, unless only the title matches. A tie goes to the current version, then to the first."""
    numbered = sa.select(indexed.c.number, indexed.c.conversation).where(indexed.c.conversation.in_(keys))
    key_of = {row.number: row.conversation for row in connection.execute(numbered)}
    in_messages: dict[str, Counter[int]] = defaultdict(Counter)
    in_versions: dict[str, Counter[int]] = defaultdict(Counter)
    for term in terms:
        current = _matching(connection, term, _NUMBER, _POSITION).where(_NUMBER.in_(key_of), _POSITION >= 0)
        for number, position in connection.execute(current):
            in_messages[key_of[number]][position] += 1
        others = sa.select(*versions.c["conversation", "number"]).where(versions.c.conversation.in_(keys))
        for key, number in connection.execute(others.where(_version_has(connection, term))):
            in_versions[key][number] += 1
    found = {}
    for key, counts in in_messages.items():
        position = max(sorted(counts), key=counts.__getitem__)
        body = connection.scalar(_BODY, {"which": key, "at": position})
        if body and (hit := _hit(load_message(body), terms, None, position)):
            found[key] = hit
    for key, counts in in_versions.items():
        number = max(sorted(counts), key=counts.__getitem__)
        if key not in found or counts[number] > found[key].term_count:
            row = connection.execute(versions.select().where(versions.c.number == number)).one()
            for position, body in enumerate(row.ending["messages"] if row.ending else (), row.position):
                hit = _hit(load_message(body), terms, number, position)
                if hit and (key not in found or hit.term_count > found[key].term_count):
                    found[key] = hit
    return found


def _version_has(connection: sa.Connection, term: Term) -> sa.ColumnElement[bool]:
    return versions.c.number.in_(_matching(connection, term, -words.c.rowid).where(words.c.rowid < 0))


def _matching(connection: sa.Connection, term: Term, *columns: sa.ColumnElement[Any]) -> sa.Select[*tuple[Any, ...]]:
    """A term holds only letters and digits, so in quotes it is never syntax."""
    word, stem = term.word, stem_of(term.word)
    if connection.dialect.name == "sqlite":
        condition = words.c.agent_words.op("MATCH")(f'"{stem}" OR "{word}"' + "*" * term.is_prefix)
    else:
        query = sa.cast(sa.literal(f"'{stem}' | '{word}'" + ":*" * term.is_prefix), postgresql.TSQUERY)
        condition = words.c.words.op("@@")(query)
    return sa.select(*columns).where(condition)


def _text_of(message: Message) -> str:
    """What is searched of it."""
    if message.role == "runtime":
        return ""
    return " ".join([message.text, *(part.name for part in message.parts if isinstance(part, Media) and part.name)])


def _distinct_words(text: str) -> str:
    """Each word and each stem once, between spaces."""
    spelled = [word[:MAX_WORD_CHARS] for word in dict.fromkeys(words_of(text))]
    found = " ".join(dict.fromkeys([*spelled, *map(stem_of, spelled)]))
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


def _hit(message: Message, terms: Sequence[Term], version: int | None, position: int) -> Hit | None:
    text = " ".join(_text_of(message).split())
    folded = text.translate(FOLDING)
    found = [spans for term in terms if (spans := list(_spans(folded, term)))]
    if not found:
        return None
    # Folding drops some characters and doubles others. These are where each of the text's ends in the folded one.
    ends = range(1, len(text) + 1) if text.isascii() else list(accumulate(len(FOLDING[ord(c)]) for c in text))
    places = [(bisect_right(ends, start), bisect_right(ends, end)) for spans in found for start, end in spans]
    spelled = dict.fromkeys(text[start : max(end, start + 1)] for start, end in places)
    return Hit(len(found), version, position, _snippet(text, places[0][0]), list(spelled))


def _spans(folded: str, term: Term) -> Iterator[tuple[int, int]]:
    if not _SPACED_WORD.match(term.word):
        return (match.span() for match in re.finditer(re.escape(term.word), folded))
    matching = {word for word in set(_SPACED_WORD.findall(folded)) if term.matches(word[:MAX_WORD_CHARS])}
    return (match.span() for match in _SPACED_WORD.finditer(folded if matching else "") if match[0] in matching)


def _snippet(text: str, around: int) -> str:
    start = max(around - _LEAD_CHARS, 0)
    if start:
        start = text.find(" ", start - 1, start + _LEAD_CHARS) + 1 or start
    end = start + _SNIPPET_CHARS
    return ("…" if start else "") + text[start:end] + ("…" if end < len(text) else "")
