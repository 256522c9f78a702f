"""Conversations as rows. Each method is one transaction."""

from __future__ import annotations

import threading
import time
import uuid
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from agent_core import ConfigurationError, Context, ContextProtocol, Message, Text
from agent_core.extend import CONVERSATION_ID, dump_message, load_message

from ..errors import ConversationBusyError, ConversationNotFoundError, busy
from ..info import ConversationInfo, Page, Ref, UsageReport
from . import usage
from .database import Database
from .schema import conversations, messages, state

Row: TypeAlias = Any
Admit: TypeAlias = Callable[[sa.Connection, Row], None]

_CACHED_CONVERSATIONS = 128
_TITLE_CHARS = 60

# Every turn uses these, and building a statement costs more than running it.
_ONE = conversations.c.key == sa.bindparam("which")
_READ = conversations.select().where(_ONE)
_LOCK = _READ.with_for_update(key_share=True)
_UPDATE = conversations.update().where(_ONE)
_STATE = sa.select(state.c.name, state.c.value).where(state.c.conversation == sa.bindparam("which"))
_UNSET = state.delete().where(state.c.conversation == sa.bindparam("which"), state.c.name == sa.bindparam("unset"))
_MESSAGES = (
    sa.select(messages.c.body)
    .where(messages.c.conversation == sa.bindparam("which"), messages.c.position >= sa.bindparam("start"))
    .order_by(messages.c.position)
)


class Store:
    def __init__(self, database: Database) -> None:
        self.database = database
        # A log only grows, so what was read once stays true, whoever wrote since.
        self._logs: OrderedDict[str, tuple[Message, ...]] = OrderedDict()
        self._logs_lock = threading.Lock()

    def find(self, owner: str, id: str) -> Ref | None:
        query = sa.select(conversations.c.key).where(conversations.c.owner == owner, conversations.c.id == id)
        with self.database.reading() as connection:
            key = connection.scalar(query)
        return Ref(key, id) if key else None

    def create(self, owner: str, id: str, title: str, context: ContextProtocol) -> Ref | None:
        """None if the owner has that id already."""
        ref, now, log = Ref(uuid.uuid4().hex, id), time.time(), context.messages
        row = {"key": ref.key, "owner": owner, "id": id, "title": title or _title_of(log), "length": len(log)}
        with self.database.writing() as connection:
            insert = (sqlite if connection.dialect.name == "sqlite" else postgresql).insert(conversations)
            insert = insert.on_conflict_do_nothing().values(created_at=now, updated_at=now, **row)
            if not connection.execute(insert.execution_options(preserve_rowcount=True)).rowcount:
                return None
            _append(connection, ref, 0, log)
            _set_state(connection, ref, {**context.state, CONVERSATION_ID: id})
        return ref

    def page(self, owner: str, limit: int, after: str | None) -> Page:
        order = (conversations.c.updated_at, conversations.c.key)
        query = conversations.select().where(conversations.c.owner == owner).order_by(*map(sa.desc, order))
        if after:
            query = query.where(sa.tuple_(*order) < _read_cursor(after))
        with self.database.reading() as connection:
            rows = connection.execute(query.limit(limit + 1)).all()
        cursor = f"{rows[-2].updated_at!r}_{rows[-2].key}" if len(rows) > limit else None
        return Page(tuple(map(_info, rows[:limit])), cursor)

    def usage(self, owner: str | None, since: float | None) -> UsageReport:
        with self.database.reading() as connection:
            return usage.report(connection, owner, since)

    def info(self, ref: Ref) -> ConversationInfo:
        with self.database.reading() as connection:
            return _info(_row(connection, ref, _READ))

    def load(self, ref: Ref) -> Context:
        with self.database.reading() as connection:
            return self._load(connection, ref, _row(connection, ref, _READ))

    def rename(self, ref: Ref, title: str) -> None:
        with self.database.writing() as connection:
            locked_row(connection, ref)
            _update(connection, ref, title=title)

    def delete(self, ref: Ref) -> None:
        with self.database.writing() as connection:
            if row := connection.execute(_LOCK, {"which": ref.key}).first():
                self.database.is_live(connection, row.runner)  # This clears away the lock of a dead runner.
                connection.execute(conversations.delete().where(_ONE), {"which": ref.key})
        with self._logs_lock:
            self._logs.pop(ref.key, None)

    def set_state(self, ref: Ref, change: Callable[[Context], Context], *, only_idle: bool) -> None:
        with self.database.writing() as connection:
            row = locked_row(connection, ref)
            if only_idle:
                self.require_idle(connection, row)
            before = self._load(connection, ref, row)
            _set_state(connection, ref, state_changes(before.state, change(before).state))
            _update(connection, ref, revision=row.revision + 1)

    def is_running(self, ref: Ref) -> bool:
        with self.database.reading() as connection:
            return self.database.is_live(connection, _row(connection, ref, _READ).runner)

    def ask_to_stop(self, ref: Ref) -> bool:
        """False if there is no runner to ask."""
        with self.database.writing() as connection:
            row = connection.execute(_LOCK, {"which": ref.key}).first()
            _update(connection, ref, cancelled=True)
            return row is not None and self.database.is_live(connection, row.runner)

    def must_stop(self, ref: Ref, token: int) -> bool:
        """A runner's regular look at its place. It also mends a lock that was lost with a connection."""
        with self.database.reading() as connection:
            row = connection.execute(_READ, {"which": ref.key}).first()
            if row is None or row.cancelled or row.runner != token:
                return True
            if self.database.is_live(connection, token):
                return False
        self.database.renew()
        return False

    def require_idle(self, connection: sa.Connection, row: Row) -> None:
        if self.database.is_live(connection, row.runner):
            raise busy(row.id)

    def claim(self, ref: Ref, token: int, admit: Admit) -> tuple[Context, int]:
        """Makes the token the only one that may write, unless ``admit`` raises. Gives the context and its revision."""
        with self.database.writing() as connection:
            row = locked_row(connection, ref)
            admit(connection, row)
            _update(connection, ref, runner=token, cancelled=False)
            return self._load(connection, ref, row), row.revision

    def save(
        self, ref: Ref, token: int, revision: int, log: Sequence[Message], changes: Mapping[str, Any]
    ) -> tuple[int, dict[str, Any] | None]:
        """Gives the new revision, and the whole state if someone else has changed it since ``revision``."""
        with self.database.writing() as connection:
            row = own_row(connection, ref, token)
            values: dict[str, Any] = {"revision": row.revision + 1}
            # By the stored length, because a commit that seemed to fail may have gone through.
            if new := log[row.length :]:
                _append(connection, ref, row.length, new)
                usage.count(connection, ref.key, new)
                values |= {"length": len(log), "updated_at": time.time(), "title": row.title or _title_of(new)}
            _set_state(connection, ref, changes)
            _update(connection, ref, **values)
            edited = None if row.revision == revision else _state(connection, ref)
        self._remember(ref, tuple(log))
        return row.revision + 1, edited

    def _load(self, connection: sa.Connection, ref: Ref, row: Row) -> Context:
        log = self._logs.get(ref.key, ())[: row.length]
        if len(log) < row.length:
            log += tuple(map(load_message, connection.scalars(_MESSAGES, {"which": ref.key, "start": len(log)})))
            self._remember(ref, log)
        return Context(log, _state(connection, ref))

    def _remember(self, ref: Ref, log: tuple[Message, ...]) -> None:
        with self._logs_lock:
            self._logs[ref.key] = log
            self._logs.move_to_end(ref.key)
            if len(self._logs) > _CACHED_CONVERSATIONS:
                self._logs.popitem(last=False)


def state_changes(before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, Any]:
    """What ``with_state`` needs to make the one into the other."""
    return {name: after.get(name) for name in {**before, **after} if before.get(name) != after.get(name)}


def locked_row(connection: sa.Connection, ref: Ref) -> Row:
    return _row(connection, ref, _LOCK)


def own_row(connection: sa.Connection, ref: Ref, token: int) -> Row:
    """The fence: a runner passes it before each write."""
    row = locked_row(connection, ref)
    if row.runner != token:
        raise ConversationBusyError(
            f"Another runner has taken over the conversation {ref.id!r}, so this one has stopped without writing."
        )
    return row


def _row(connection: sa.Connection, ref: Ref, query: sa.Executable) -> Row:
    if (row := connection.execute(query, {"which": ref.key}).first()) is None:
        raise ConversationNotFoundError(f"The conversation {ref.id!r} has been deleted.")
    return row


def _update(connection: sa.Connection, ref: Ref, **values: Any) -> None:
    connection.execute(_UPDATE, {"which": ref.key} | values)


def _append(connection: sa.Connection, ref: Ref, start: int, new: Sequence[Message]) -> None:
    if rows := [{"conversation": ref.key, "position": i, "body": dump_message(m)} for i, m in enumerate(new, start)]:
        connection.execute(messages.insert(), rows)


def _state(connection: sa.Connection, ref: Ref) -> dict[str, Any]:
    return {row.name: row.value for row in connection.execute(_STATE, {"which": ref.key})}


def _set_state(connection: sa.Connection, ref: Ref, changes: Mapping[str, Any]) -> None:
    if changes:
        connection.execute(_UNSET, [{"which": ref.key, "unset": name} for name in changes])
    if rows := [{"conversation": ref.key, "name": k, "value": v} for k, v in changes.items() if v is not None]:
        connection.execute(state.insert(), rows)


def _info(row: Row) -> ConversationInfo:
    return ConversationInfo(row.id, row.owner, row.title, row.created_at, row.updated_at)


def _title_of(log: Sequence[Message]) -> str:
    parts = (part for message in log if message.role == "user" for part in message.parts)
    text = next((part.text.strip() for part in parts if isinstance(part, Text)), "")
    title = " ".join(text[: 10 * _TITLE_CHARS].split())
    return title if len(title) <= _TITLE_CHARS else title[: _TITLE_CHARS - 1].rstrip() + "…"


def _read_cursor(cursor: str) -> tuple[float, str]:
    moment, _, key = str(cursor).partition("_")
    try:
        return float(moment), uuid.UUID(key).hex
    except ValueError:
        raise ConfigurationError("after must be the next of an earlier page.") from None
