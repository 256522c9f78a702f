"""A conversation's own row, which is also its fence, and the rows of its state."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import sqlalchemy as sa

from ..errors import ConversationBusyError, ConversationNotFoundError
from ..info import Ref
from ..rewinding import is_lasting
from . import word_index
from .connections import Connection, Prepared
from .schema import conversations, decode, state, state_history

_VALUES_AT_ONCE = 500

THIS_ONE = conversations.c.key == sa.bindparam("which")
_HEAD = sa.select(*conversations.c["owner", "length", "revision", "runner", "cancelled"]).where(THIS_ONE)
_READ = Prepared(_HEAD)
_LOCK = Prepared(_HEAD.with_for_update(key_share=True))

_OWN_STATE = state.c.conversation == sa.bindparam("which")
_STATE = Prepared(sa.select(state.c.name, state.c.value).where(_OWN_STATE))
_NAME = sa.bindparam("changed", type_=state.c.name.type)
# Names have no index. Those that change are among the newest, so this finds one without going through thousands.
_NAMED = state.c.number == (
    sa.select(sa.func.max(state.c.number)).where(_OWN_STATE, state.c.name == _NAME).correlate(None).scalar_subquery()
)
_ADD = Prepared(state.insert().inline(), "conversation", "name", "value")
_REPLACE = Prepared(state.update().where(_NAMED), "value")
_REMOVE = Prepared(state.delete().where(_NAMED))
_REMEMBER = Prepared(
    state_history.insert()
    .inline()
    .values(
        conversation=sa.bindparam("which"),
        length=sa.bindparam("now"),
        name=_NAME,
        before=sa.select(state.c.value).where(_OWN_STATE, state.c.name == _NAME).scalar_subquery(),
    )
)


class Head(NamedTuple):
    """How far a conversation has got, and the token of the runner that may write to it."""

    id: str
    owner: str
    length: int
    revision: int
    runner: int | None
    cancelled: bool


def batches(values: list[str]) -> list[list[str]]:
    """A statement takes only so many values."""
    return [values[start : start + _VALUES_AT_ONCE] for start in range(0, len(values), _VALUES_AT_ONCE)]


def read_head(connection: Connection, ref: Ref) -> Head:
    return _head(connection, ref, _READ)


def locked_head(connection: Connection, ref: Ref) -> Head:
    return _head(connection, ref, _LOCK)


def own_head(connection: Connection, ref: Ref, token: int) -> Head:
    """The fence: a runner passes it before each write."""
    head = locked_head(connection, ref)
    if head.runner != token:
        raise ConversationBusyError(
            f"Another runner has taken over the conversation {ref.id!r}, so this one has stopped without writing."
        )
    return head


def _head(connection: Connection, ref: Ref, query: Prepared) -> Head:
    if rows := query.rows(connection, which=ref.key):
        owner, *progress = rows[0]
        return Head(ref.id, decode(f'"{owner}"'), *progress)
    raise deleted(ref)


def deleted(ref: Ref) -> ConversationNotFoundError:
    return ConversationNotFoundError(f"The conversation {ref.id!r} has been deleted.")


def update(connection: Connection, ref: Ref, **values: Any) -> None:
    connection.execute(conversations.update().where(THIS_ONE), {"which": ref.key} | values)


def set_title(connection: Connection, ref: Ref, title: str) -> None:
    update(connection, ref, title=title)
    word_index.set_title(connection, ref.key, title)


def read_state(connection: Connection, ref: Ref) -> dict[str, Any]:
    return {decode(f'"{name}"'): decode(value) for name, value in _STATE.rows(connection, which=ref.key)}


def change_state(
    connection: Connection, ref: Ref, changes: Mapping[str, Any], stored: Mapping[str, Any], length: int
) -> None:
    """``stored`` is the state before. ``length`` is the log's, with any messages that are saved with this."""
    removed = []
    for name, value in changes.items():
        if is_lasting(name):
            _REMEMBER.run(connection, which=ref.key, now=length, changed=name)
        if value is None:
            removed.append(name)
        elif stored.get(name) is not None:
            _REPLACE.run(connection, which=ref.key, changed=name, value=value)
        else:
            _ADD.run(connection, conversation=ref.key, name=name, value=value)
    if len(removed) == 1:
        _REMOVE.run(connection, which=ref.key, changed=removed.pop())
    for some in batches(removed):
        connection.execute(state.delete().where(_OWN_STATE, state.c.name.in_(some)), {"which": ref.key})


def replace_state(connection: Connection, ref: Ref, values: Mapping[str, Any]) -> None:
    """Unlike a change, it leaves no history."""
    connection.execute(state.delete().where(_OWN_STATE), {"which": ref.key})
    for name, value in values.items():
        if value is not None:
            _ADD.run(connection, conversation=ref.key, name=name, value=value)
