"""One conversation's rows, inside a transaction: its head, its messages and its state.

The head is the fence. Whoever writes locks it first, and a runner writes only while it holds that runner's token.
Each change to the messages or the state gives the head a new random revision.
"""

from __future__ import annotations

import secrets
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import sqlalchemy as sa

from agent_core import Context, Message, Text
from agent_core.extend.storage import dump_message, load_message

from ..errors import ConversationBusyError, ConversationNotFoundError
from ..info import ConversationStatus, Ref
from ..versions import is_lasting
from . import schema, search
from .compiled import Compiled
from .schema import conversations, messages, start_of, state, state_history

T = TypeVar("T")

_VALUES_AT_ONCE = 500
_TITLE_CHARS = 60

# The statements of every turn are built once, because building one costs more than running it.
_KEY = sa.bindparam("which", type_=sa.Text)
THIS_ONE = conversations.c.key == _KEY
_VERSION = schema.version.select().scalar_subquery()
_HEAD_COLUMNS = conversations.c[
    "owner", "length", "revision", "runner", "cancelled", "status", "error", "due", "attempts", "task_queue"
]
_READ_HEAD = sa.select(*_HEAD_COLUMNS, _VERSION).where(THIS_ONE)
_HEAD, _LOCKED_HEAD = Compiled(_READ_HEAD), Compiled(_READ_HEAD.with_for_update(key_share=True))
_UPDATE = conversations.update().where(THIS_ONE)
_FENCED = _UPDATE.where(
    conversations.c.runner == sa.bindparam("token"),
    conversations.c.revision == sa.bindparam("known"),
    _VERSION.op("=")(sa.literal_column(str(schema.VERSION))),
)
_CHOSEN_TITLE = sa.func.nullif(conversations.c.title, sa.literal_column("''"))
_TITLE = sa.func.coalesce(_CHOSEN_TITLE, sa.bindparam("first_words", type_=conversations.c.title.type))
_SET, _ADVANCE, _ADVANCE_TITLED = map(Compiled, (_UPDATE, _FENCED, _FENCED.values(title=_TITLE)))

_OWN_MESSAGES = messages.c.conversation == _KEY
_FROM_START = messages.c.position >= sa.bindparam("start")
_STAMP = sa.select(messages.c.stamp).where(_OWN_MESSAGES, messages.c.position == sa.bindparam("at"))
_MESSAGES = sa.select(*messages.c["body", "stamp"]).where(_OWN_MESSAGES, _FROM_START).order_by(messages.c.position)
_APPEND = Compiled(messages.insert())

_OWN_STATE = state.c.conversation == _KEY
_NAME = sa.bindparam("changed", type_=state.c.name.type)
_UNDECODED = (sa.type_coerce(column, sa.Text) for column in state.c["name", "value"])
_STATE = Compiled(sa.select(*_UNDECODED).where(_OWN_STATE).order_by(state.c.number))
_NAMED = _OWN_STATE & (start_of(state.c.name) == start_of(_NAME)) & (state.c.name == _NAME)
_ADD, _REPLACE, _REMOVE = map(
    Compiled, (state.insert().inline(), state.update().where(_NAMED), state.delete().where(_NAMED))
)
_BEFORE = sa.select(state.c.value).where(_NAMED).scalar_subquery()
_REMEMBER = Compiled(state_history.insert().inline().values(conversation=_KEY, name=_NAME, before=_BEFORE))


class Head(NamedTuple):
    """How far a conversation has got, and the token of the runner that may write to it."""

    id: str
    owner: str
    length: int
    revision: int
    runner: int | None
    cancelled: bool
    status: ConversationStatus
    error: str | None
    due: float | None
    attempts: int | None
    task_queue: str | None


class Known(NamedTuple):
    """What this process remembers of a conversation at a revision."""

    revision: int | None = None
    messages: tuple[Message, ...] = ()
    stamp: int | None = None
    """The last message's."""
    runner: int | None = None
    """The token of this process's runner, if that made the revision."""
    context: Context | None = None
    """For a run of decisions. No caller gets it, since a caller may change a value of its state in place."""
    waiting: str | None = None
    """The state key of a call that waits in ``context``. Until that changes, no decision can end the waiting."""


def new_token() -> int:
    return secrets.randbits(62) | 1 << 62


def read_head(connection: sa.Connection, ref: Ref, query: Compiled = _HEAD) -> Head:
    found = query.read(connection, {"which": ref.key})
    if not found:
        raise deleted(ref)
    *progress, version = found[0]
    if version != schema.VERSION:
        raise schema.newer_release(version)
    return Head(ref.id, *progress)


def locked_head(connection: sa.Connection, ref: Ref) -> Head:
    return read_head(connection, ref, _LOCKED_HEAD)


def own_head(connection: sa.Connection, ref: Ref, token: int) -> Head:
    head = locked_head(connection, ref)
    if head.runner != token:
        raise ConversationBusyError(
            f"Another runner has taken over the conversation {ref.id!r}, so this one has stopped without writing."
        )
    return head


def deleted(ref: Ref) -> ConversationNotFoundError:
    return ConversationNotFoundError(f"The conversation {ref.id!r} has been deleted.")


def update(connection: sa.Connection, ref: Ref, **values: Any) -> None:
    _SET.write(connection, {"which": ref.key} | values)


def make_due(connection: sa.Connection, ref: Ref, when: float, task_queue: str) -> None:
    """Has a worker look at the conversation by then. One that has had a turn stays with that turn's workers."""
    due = sa.case((conversations.c.due < when, conversations.c.due), else_=when)
    queue = sa.func.coalesce(conversations.c.task_queue, sa.literal(task_queue, conversations.c.task_queue.type))
    connection.execute(_UPDATE.values(due=due, task_queue=queue), {"which": ref.key})


def advance(connection: sa.Connection, ref: Ref, token: int, known: int, first_words: str, **values: Any) -> bool:
    """The fence and an update in one. False unless the token may write and the revision is ``known``."""
    values |= {"which": ref.key, "token": token, "known": known}
    if first_words:
        return bool(_ADVANCE_TITLED.write(connection, values | {"first_words": first_words}))
    return bool(_ADVANCE.write(connection, values))


def set_title(connection: sa.Connection, ref: Ref, title: str) -> None:
    update(connection, ref, title=title)
    search.set_title(connection, ref.key, title)


def title_of(log: Sequence[Message]) -> str:
    parts = (part for message in log if message.role == "user" for part in message.parts)
    text = next((part.text.strip() for part in parts if isinstance(part, Text)), "")
    title = " ".join(text[: 10 * _TITLE_CHARS].split())
    return title if len(title) <= _TITLE_CHARS else title[: _TITLE_CHARS - 1].rstrip() + "…"


def stamp_at(connection: sa.Connection, ref: Ref, position: int) -> int | None:
    stamp: int | None = connection.scalar(_STAMP, {"which": ref.key, "at": position})
    return stamp


def read_messages(connection: sa.Connection, ref: Ref, start: int) -> tuple[tuple[Message, ...], int | None]:
    """Those from a position on, and the stamp of the last."""
    rows = connection.execute(_MESSAGES, {"which": ref.key, "start": start}).all()
    return tuple(load_message(row.body) for row in rows), rows[-1].stamp if rows else None


def append(connection: sa.Connection, ref: Ref, start: int, new: Sequence[Message], stamp: int) -> None:
    if new:
        row = {"conversation": ref.key, "stamp": stamp}
        _APPEND.write(connection, *(row | {"position": i, "body": dump_message(m)} for i, m in enumerate(new, start)))
        search.add_messages(connection, ref.key, enumerate(new, start))


def cut_off(connection: sa.Connection, ref: Ref, start: int) -> None:
    connection.execute(messages.delete().where(_OWN_MESSAGES, _FROM_START), {"which": ref.key, "start": start})
    search.remove_messages(connection, ref.key, start)


def read_state(connection: sa.Connection, ref: Ref) -> dict[str, Any]:
    """Decoded as one object, since each turn reads all of it, and a queue or a workflow may have thousands of rows."""
    pairs = [f'"{name}":{value or "null"}' for name, value in _STATE.read(connection, {"which": ref.key})]
    values: dict[str, Any] = schema.decode(f"{{{','.join(pairs)}}}")
    return values


def change_state(
    connection: sa.Connection, ref: Ref, changes: Mapping[str, Any], stored: Mapping[str, Any], length: int
) -> None:
    """``stored`` is the state before. ``length`` is the log's, with any messages that are saved with this."""
    remembered, added, replaced, removed = [], [], [], []
    for name, value in changes.items():
        if is_lasting(name):
            remembered.append({"which": ref.key, "changed": name, "length": length})
        if value is None:
            removed.append({"which": ref.key, "changed": name})
        elif stored.get(name) is None:
            added.append({"conversation": ref.key, "name": name, "value": value})
        else:
            replaced.append({"which": ref.key, "changed": name, "value": value})
    for statement, rows in ((_REMEMBER, remembered), (_ADD, added), (_REPLACE, replaced), (_REMOVE, removed)):
        if rows:
            statement.write(connection, *rows)


def replace_state(connection: sa.Connection, ref: Ref, values: Mapping[str, Any]) -> None:
    """Unlike a change, it leaves no history."""
    connection.execute(state.delete().where(_OWN_STATE), {"which": ref.key})
    add_state(connection, ref, values)


def add_state(connection: sa.Connection, ref: Ref, values: Mapping[str, Any]) -> None:
    rows = [{"conversation": ref.key, "name": name, "value": values[name]} for name in values]
    _ADD.write(connection, *(row for row in rows if row["value"] is not None))


def batches(values: Sequence[T]) -> Iterator[Sequence[T]]:
    """A statement takes only so many values."""
    return (values[start : start + _VALUES_AT_ONCE] for start in range(0, len(values), _VALUES_AT_ONCE))
