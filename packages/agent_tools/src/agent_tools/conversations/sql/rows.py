"""A conversation's own row, which is also its fence, and the rows of its state."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import sqlalchemy as sa

from ..errors import ConversationBusyError, ConversationNotFoundError
from ..info import Ref
from ..rewinding import is_lasting
from . import word_index
from .prepared import Prepared
from .schema import conversations, decode, state, state_history

THIS_ONE = conversations.c.key == sa.bindparam("which")
_HEAD = sa.select(*conversations.c["owner", "length", "revision", "runner"]).where(THIS_ONE)
_READ = Prepared(_HEAD)
_LOCK = Prepared(_HEAD.with_for_update(key_share=True))

_OWN_STATE = state.c.conversation == sa.bindparam("which")
_STATE = Prepared(sa.select(state.c.name, state.c.value).where(_OWN_STATE))
_UNSET = Prepared(state.delete().where(_OWN_STATE, state.c.name == sa.bindparam("unset")))
_SET = Prepared(state.insert().inline(), "conversation", "name", "value")
_NAME = sa.bindparam("changed", type_=state.c.name.type)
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


def read_head(connection: sa.Connection, ref: Ref) -> Head:
    return _head(connection, ref, _READ)


def locked_head(connection: sa.Connection, ref: Ref) -> Head:
    return _head(connection, ref, _LOCK)


def own_head(connection: sa.Connection, ref: Ref, token: int) -> Head:
    """The fence: a runner passes it before each write."""
    head = locked_head(connection, ref)
    if head.runner != token:
        raise ConversationBusyError(
            f"Another runner has taken over the conversation {ref.id!r}, so this one has stopped without writing."
        )
    return head


def _head(connection: sa.Connection, ref: Ref, query: Prepared) -> Head:
    if rows := query.rows(connection, {"which": ref.key}):
        owner, *progress = rows[0]
        return Head(ref.id, decode(f'"{owner}"'), *progress)
    raise deleted(ref)


def deleted(ref: Ref) -> ConversationNotFoundError:
    return ConversationNotFoundError(f"The conversation {ref.id!r} has been deleted.")


def update(connection: sa.Connection, ref: Ref, **values: Any) -> None:
    connection.execute(conversations.update().where(THIS_ONE), {"which": ref.key} | values)


def set_title(connection: sa.Connection, ref: Ref, title: str) -> None:
    update(connection, ref, title=title)
    word_index.set_title(connection, ref.key, title)


def read_state(connection: sa.Connection, ref: Ref) -> dict[str, Any]:
    return {decode(f'"{name}"'): decode(value) for name, value in _STATE.rows(connection, {"which": ref.key})}


def change_state(connection: sa.Connection, ref: Ref, changes: Mapping[str, Any], length: int) -> None:
    """``length`` is that of the log, with any messages that are saved together with the changes."""
    for name, value in changes.items():
        if is_lasting(name):
            _REMEMBER.run(connection, {"which": ref.key, "now": length, "changed": name})
        _UNSET.run(connection, {"which": ref.key, "unset": name})
        if value is not None:
            _SET.run(connection, {"conversation": ref.key, "name": name, "value": value})


def replace_state(connection: sa.Connection, ref: Ref, values: Mapping[str, Any]) -> None:
    """Unlike a change, it leaves no history."""
    connection.execute(state.delete().where(_OWN_STATE), {"which": ref.key})
    for name, value in values.items():
        if value is not None:
            _SET.run(connection, {"conversation": ref.key, "name": name, "value": value})
