"""The messages of conversations, and a cache of them that the database vouches for on each use."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from agent_core import Message, Text
from agent_core.extend import dump_message, load_message

from ..forks import ForkAware
from ..words import searchable_text
from . import word_index
from .connections import Connection, Prepared
from .schema import messages, new_stamp

_CACHED_CONVERSATIONS = 128
_TITLE_CHARS = 60

_OF_ONE = messages.c.conversation == sa.bindparam("which")
_STAMP = Prepared(sa.select(messages.c.stamp).where(_OF_ONE, messages.c.position == sa.bindparam("last")))
_FROM = (
    sa.select(messages.c.body, messages.c.stamp)
    .where(_OF_ONE, messages.c.position >= sa.bindparam("start"))
    .order_by(messages.c.position)
)
_INSERT = Prepared(messages.insert(), "conversation", "position", "body", "stamp")


class KnownLog(NamedTuple):
    messages: tuple[Message, ...] = ()
    stamp: int | None = None
    """The last message's."""
    runner: int | None = None
    """The token of this process's runner, if that wrote the last message."""


class Logs(ForkAware):
    def __init__(self) -> None:
        self.after_fork_in_child()
        self.hear_of_forks()

    def after_fork_in_child(self) -> None:
        self._known: OrderedDict[str, KnownLog] = OrderedDict()
        self._lock = threading.Lock()

    def known(self, key: str) -> KnownLog:
        return self._known.get(key, KnownLog())

    def read(self, connection: Connection, key: str, length: int, known: KnownLog) -> tuple[Message, ...]:
        """Reads only what follows ``known``, unless the database no longer has that, as after a restore."""
        log = known.messages
        if len(log) > length or (log and _STAMP.rows(connection, which=key, last=len(log) - 1) != [(known.stamp,)]):
            log = ()
        if len(log) < length and (rows := connection.execute(_FROM, {"which": key, "start": len(log)}).all()):
            log += tuple(load_message(row.body) for row in rows)
            self.remember(key, log, rows[-1].stamp)
        return log

    def remember(self, key: str, log: tuple[Message, ...], stamp: int, runner: int | None = None) -> None:
        with self._lock:
            self._known[key] = KnownLog(log, stamp, runner)
            self._known.move_to_end(key)
            if len(self._known) > _CACHED_CONVERSATIONS:
                self._known.popitem(last=False)

    def forget(self, key: str) -> None:
        with self._lock:
            self._known.pop(key, None)


def append(connection: Connection, key: str, start: int, new: Sequence[Message]) -> int:
    """Gives the stamp that the messages got."""
    stamp = new_stamp()
    for position, message in enumerate(new, start):
        _INSERT.run(connection, conversation=key, position=position, body=dump_message(message), stamp=stamp)
    word_index.add(connection, key, enumerate(map(searchable_text, new), start))
    return stamp


def cut_off(connection: Connection, key: str, start: int) -> None:
    connection.execute(messages.delete().where(_OF_ONE, messages.c.position >= start), {"which": key})
    word_index.remove(connection, key, start)


def title_of(log: Sequence[Message]) -> str:
    parts = (part for message in log if message.role == "user" for part in message.parts)
    text = next((part.text.strip() for part in parts if isinstance(part, Text)), "")
    title = " ".join(text[: 10 * _TITLE_CHARS].split())
    return title if len(title) <= _TITLE_CHARS else title[: _TITLE_CHARS - 1].rstrip() + "…"
