"""The tables. A change to them needs a new ``VERSION``, a step in ``migrations.py`` and a fixture in the tests.

A table that holds anything of an owner's has a column ``owner``, or is deleted with its conversation, so that ``erase``
finds it. Any text can be stored: what either database would refuse is escaped as in JSON. The index of words is in
``search.py``.
"""

from __future__ import annotations

import json
import secrets
from typing import Any

import sqlalchemy as sa

from agent_core import ContextError

from ..errors import StoreError

VERSION = 3
TOKEN_COLUMNS = ("input_tokens", "output_tokens", "cached_tokens", "reasoning_tokens", "cache_write_tokens")

_as_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def _encode(value: Any) -> str:
    # JSON escapes NUL, which PostgreSQL refuses. The encoding step escapes lone surrogates, which both refuse.
    try:
        text = _as_json(value)
    except (TypeError, ValueError) as error:
        raise ContextError(f"The conversation cannot be saved, because a value is not JSON: {error}.") from error
    return text.encode("utf-8", "backslashreplace").decode()


def decode(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise ContextError(f"A stored value is damaged: {error}. Restore the database from a backup.") from error


def as_stored(value: Any) -> Any:
    """A copy, as it would be read back."""
    return decode(_encode(value))


def new_stamp() -> int:
    return secrets.randbits(63)


def newer_release(found: int) -> StoreError:
    return StoreError(
        f"The database is from a newer release: it has schema version {found}, and this release uses {VERSION}. "
        "It was left untouched. Upgrade agent-core."
    )


class Json(sa.TypeDecorator[Any]):
    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: sa.Dialect) -> str | None:
        return None if value is None else _encode(value)

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> Any:
        return None if value is None else decode(value)


class AnyText(sa.TypeDecorator[str]):
    """A JSON string without its quotes, so that ordinary text stands as it is."""

    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return None if value is None else _encode(value)[1:-1]

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> Any:
        return None if value is None else decode(f'"{value}"')


def _serial() -> sa.Column[int]:
    return sa.Column("number", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True)


def _conversation(**options: Any) -> sa.Column[str]:
    parent = sa.ForeignKey("agent_conversations.key", ondelete="CASCADE")
    return sa.Column("conversation", sa.Text, parent, nullable=False, **options)


def _charge_columns() -> list[sa.Column[int]]:
    """Costs are in picodollars. Only a call whose cost is unknown may have an estimate."""
    return [sa.Column(name, sa.BigInteger) for name in (*TOKEN_COLUMNS, "cost", "estimated_cost")]


metadata = sa.MetaData()

version = sa.Table("agent_schema", metadata, sa.Column("version", sa.Integer, primary_key=True, autoincrement=False))

conversations = sa.Table(
    "agent_conversations",
    metadata,
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("owner", AnyText, nullable=False),
    sa.Column("id", AnyText, nullable=False),
    sa.Column("title", AnyText, nullable=False),
    sa.Column("created_at", sa.Double, nullable=False),
    sa.Column("updated_at", sa.Double, nullable=False),
    sa.Column("length", sa.Integer, nullable=False, default=0),
    # Random for each change. Its name has the version in it, so that an older release's statements fail.
    sa.Column(f"revision_{VERSION}", sa.BigInteger, key="revision", nullable=False),
    # The token of the latest runner, the only one that may write. It is live while it holds the token's lock.
    sa.Column("runner", sa.BigInteger),
    sa.Column("cancelled", sa.Boolean, nullable=False, default=False),
    # As the latest turn left it. "running" outlasts a runner that dies: see listing.py.
    sa.Column("status", sa.Text),
    sa.Column("error", AnyText),
    # Whose workers wake it, when they are to look at it, and how often they have resumed its turn: see schedule.py.
    sa.Column("task_queue", AnyText),
    sa.Column("due", sa.Double),
    sa.Column("attempts", sa.Integer),
    # The latest change that does not move it up a list, such as a decision or a new title. Only a purge reads it.
    sa.Column("changed_at", sa.Double),
    sa.UniqueConstraint("owner", "id", name="agent_conversations_id"),
    sa.Index("agent_conversations_latest", "owner", "updated_at", "key"),
)
by_status = sa.Index("agent_conversations_status", *conversations.c["status", "updated_at", "key", "owner"])
_HAS_DUE = conversations.c.due.is_not(None)
by_due = sa.Index(
    "agent_conversations_due", *conversations.c["task_queue", "due"], sqlite_where=_HAS_DUE, postgresql_where=_HAS_DUE
)

messages = sa.Table(
    "agent_messages",
    metadata,
    _conversation(primary_key=True),
    sa.Column("position", sa.Integer, primary_key=True),
    sa.Column("body", Json, nullable=False),
    # Random for each write. A log changes only at its end, so a message with a known stamp follows the known messages.
    sa.Column("stamp", sa.BigInteger),
)

state = sa.Table(
    "agent_state",
    metadata,
    _serial(),
    _conversation(),
    sa.Column("name", AnyText, nullable=False),
    sa.Column("value", Json),
)


def start_of(name: sa.ColumnElement[str]) -> sa.ColumnElement[str]:
    """The part of a name that PostgreSQL indexes. A name holds a call's id, which may be too long for that."""
    return sa.func.substr(name, sa.literal_column("1"), sa.literal_column("400"))


state_by_name = (
    sa.Index("agent_state_name", state.c.conversation, state.c.name).ddl_if(dialect="sqlite"),
    sa.Index("agent_state_name_start", state.c.conversation, start_of(state.c.name)).ddl_if(dialect="postgresql"),
)

# The number by which the index of words knows a conversation. None is used twice.
indexed = sa.Table("agent_indexed", metadata, _serial(), _conversation(unique=True), sqlite_autoincrement=True)

# What each lasting key of the state was before a change, and the length of the log with that change.
state_history = sa.Table(
    "agent_state_history",
    metadata,
    _serial(),
    _conversation(index=True),
    sa.Column("length", sa.Integer, nullable=False),
    sa.Column("name", AnyText, nullable=False),
    sa.Column("before", Json),
)

# One row for each way in which a conversation goes on from a position.
versions = sa.Table(
    "agent_versions",
    metadata,
    _serial(),
    _conversation(index=True),
    sa.Column("position", sa.Integer, nullable=False),
    # The version, itself set aside, that has the messages before the position. Null if the current log has them.
    sa.Column("inside", sa.BigInteger),
    # Its messages, state and history of state. Null for the current one.
    sa.Column("ending", Json),
    sa.Column("made_calls", sa.Boolean, nullable=False, default=False),
)

# One row for each finished tool call, and for each model call: its status is null, or "failed" if nothing was billed.
usage = sa.Table(
    "agent_usage",
    metadata,
    _serial(),
    _conversation(index=True),
    sa.Column("at", sa.Double, nullable=False),
    sa.Column("name", AnyText, nullable=False),
    sa.Column("status", sa.Text),
    sa.Column("duration", sa.Double),
    *_charge_columns(),
    sa.Column("agent", AnyText),
    sa.Column("purpose", AnyText),
    sa.Column("depth", sa.Integer),
    sa.Column("error", AnyText),
    # Names the request's body among the pieces, if it was recorded.
    sa.Column("body", sa.Text),
)

# The recorded bodies of requests, cut up so that what they share is stored once. See steps.py.
pieces = sa.Table(
    "agent_pieces",
    metadata,
    _conversation(primary_key=True),
    sa.Column("digest", sa.Text, primary_key=True),
    sa.Column("text", AnyText, nullable=False),
)

# The model calls of conversations that have been deleted. They still count against their owner.
deleted_usage = sa.Table(
    "agent_deleted_usage",
    metadata,
    _serial(),
    sa.Column("owner", AnyText, nullable=False),
    sa.Column("at", sa.Double, nullable=False),
    sa.Column("name", AnyText, nullable=False),
    *_charge_columns(),
    sa.Index("agent_deleted_usage_owner", "owner", "at"),
)

# What memory() keeps. It has no index of words: a search reads one owner's facts.
facts = sa.Table(
    "agent_facts",
    metadata,
    sa.Column("owner", AnyText, primary_key=True),
    sa.Column("id", AnyText, primary_key=True),
    sa.Column("text", AnyText, nullable=False),
    sa.Column("at", sa.Double, nullable=False),
)

# These two carry what would otherwise go through Temporal, and are cleared soon after a turn.
turns = sa.Table(
    "agent_turns",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    _conversation(index=True),
    sa.Column("request", Json),
    sa.Column("runner", sa.BigInteger),
    # A log that is longer holds the turn's input. It is -1 once the turn has begun another version.
    sa.Column("first_length", sa.Integer),
    sa.Column("cancelled", sa.Boolean, nullable=False, default=False),
    sa.Column("outcome", Json),
    sa.Column("ended_at", sa.Double, index=True),
)
# A client may die before it has told Temporal. Its turn counts as queued until it is cancelled, or another is begun.
IS_QUEUED = turns.c.ended_at.is_(None) & turns.c.first_length.is_(None)

events = sa.Table(
    "agent_events",
    metadata,
    _serial(),
    sa.Column("turn", sa.Text, sa.ForeignKey(turns.c.id, ondelete="CASCADE"), nullable=False),
    sa.Column("batch", Json, nullable=False),
    sa.Index("agent_events_turn", "turn", "number"),
)
