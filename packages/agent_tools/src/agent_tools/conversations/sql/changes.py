"""Changes to a conversation that are not a runner's: making it, decisions, signals, titles and versions.

Each method is one transaction, under the head's lock. One that changes the messages or the state makes a new
revision, by which a live runner finds the change at its next save.
"""

from __future__ import annotations

import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from agent_core import Context
from agent_core.extend.storage import CONVERSATION_ID, state_changes

from ...runtime.decisions import copied_for
from ...runtime.waits import has_waits
from ..errors import ConversationNotFoundError
from ..info import ConversationStatus, Ref, status_of, waiting_keys
from ..queue import (
    STOPPED,
    due_at,
    first_in_queue,
    has_queue,
    is_cut_off,
    is_paused,
    queued_at,
    queued_by_id,
    stalled_on,
)
from ..versions import rewind, withdrawal_position
from . import rows, search, versions
from .compiled import Compiled
from .reading import Reader
from .rows import Head, Known, locked_head, new_token
from .schema import IS_QUEUED, as_stored, conversations, new_stamp, turns

_INSERTS = {
    "sqlite": Compiled(sqlite.insert(conversations).on_conflict_do_nothing()),
    "postgresql": Compiled(postgresql.insert(conversations).on_conflict_do_nothing()),
}


class Changes:
    def __init__(self, store: Reader) -> None:
        self._store, self._database = store, store.database

    def create(self, owner: str, id: str, title: str, context: Context, source: Ref | None = None) -> Ref | None:
        """None if the owner has that id already. The ``source`` of a copy must still be there."""
        ref, now, log = Ref(uuid.uuid4().hex, id), time.time(), context.messages
        title = title or rows.title_of(log)
        row = {"key": ref.key, "owner": owner, "id": id, "title": title, "length": len(log), "revision": new_stamp()}
        is_stopped, context = STOPPED in context.state, context.with_state({STOPPED: None})
        status: ConversationStatus = "unfinished" if is_stopped else status_of(context)
        row |= {"created_at": now, "updated_at": now, "status": status, "cancelled": is_stopped}
        # An empty one is as if a runner of this process had left it, so that its first turn can reclaim it.
        token = row["runner"] = None if log or context.state else new_token()
        with self._database.writing() as connection:
            if source:  # Or the copy would bring back what has just been erased.
                locked_head(connection, source)
            if not _INSERTS[connection.dialect.name].write(connection, row):
                return None
            head = locked_head(connection, ref)
            search.add_conversation(connection, ref.key, title)
            rows.append(connection, ref, 0, log, head.revision)
            rows.add_state(connection, ref, {**copied_for(owner, context).state, CONVERSATION_ID: id})
            if not token and (due := due_at(context, status)) is not None:  # An import may sleep, or have a queue.
                rows.make_due(connection, ref, due, self._store.task_queue)
        if token:
            self._store.remember(ref, Known(head.revision, runner=token))
        return ref

    def rename(self, ref: Ref, title: str) -> None:
        with self._database.writing() as connection:
            locked_head(connection, ref)
            rows.set_title(connection, ref, title)
            rows.update(connection, ref, changed_at=time.time())

    def set_state(
        self, ref: Ref, change: Callable[[Context], Context], *, only_idle: bool, wakes: bool = False
    ) -> None:
        revision = new_stamp()
        with self._changing(ref, revision, only_idle=only_idle) as (connection, head):
            known = self._store.known(ref)
            if known.revision != head.revision:
                known = Known()
            before = known.context or self._store.context_in(connection, ref, head)
            after = change(before)
            changes = as_stored(state_changes(before.state, after.state))
            if wakes:
                rows.update(connection, ref, updated_at=time.time())
                if head.status == "idle" and has_queue(after) and not has_queue(before):  # As if it had been sent.
                    rows.update(connection, ref, task_queue=self._store.task_queue)
                rows.make_due(connection, ref, time.time(), self._store.task_queue)
            waiting = None if known.waiting in changes else known.waiting
            if only_idle and head.status == "waiting" and not waiting:  # This may be the last decision.
                rows.update(connection, ref, status=status_of(after))
                if keys := waiting_keys(after):
                    waiting = keys[len(keys) // 2]  # Decisions taken in order come to it only half-way.
            rows.change_state(connection, ref, changes, before.state, head.length)
            stamp = rows.stamp_at(connection, ref, head.length - 1)
        after = before.with_state(changes)
        self._store.remember(ref, Known(revision, tuple(before.messages), stamp, context=after, waiting=waiting))

    def dequeue(self, ref: Ref, id: str | None = None) -> Any:
        """Takes out the first message. A chosen one may also be taken out while a turn runs."""
        with self._changing(ref, new_stamp(), only_idle=id is None) as (connection, head):
            context = self._store.context_in(connection, ref, head)
            if not (name := first_in_queue(context) if id is None else queued_by_id(context).get(id)):
                return None
            if name == stalled_on(context, head.status):
                rows.update(connection, ref, status="idle", error=None)
            rows.change_state(connection, ref, {name: None}, context.state, head.length)
            rows.make_due(connection, ref, time.time(), self._store.task_queue)
            return queued_at(context, name).input

    def withdraw(self, ref: Ref, index: int, state: Mapping[str, Any]) -> None:
        """Begins an empty version at a message, with these changes to the rewound state."""
        with self._changing(ref, new_stamp()) as (connection, head):
            context = self._store.context_in(connection, ref, head)
            position = withdrawal_position(index, context.messages)
            start = rewind(context, position, versions.history(connection, ref))
            versions.begin(connection, ref, context, start.with_state(state))
            rows.make_due(connection, ref, time.time(), self._store.task_queue)  # Its queue may have waited for a call.
            # With no runner, a step that another process has yet to save cannot land in the wrong version.
            rows.update(connection, ref, runner=None)

    def switch_version(self, ref: Ref, index: int, version: int, state: Mapping[str, Any]) -> None:
        with self._changing(ref, new_stamp()) as (connection, head):
            if versions.switch(connection, ref, self._store.context_in(connection, ref, head), index, version, state):
                rows.make_due(connection, ref, time.time(), self._store.task_queue)
                rows.update(connection, ref, runner=None)

    @contextmanager
    def _changing(self, ref: Ref, revision: int, *, only_idle: bool = True) -> Iterator[tuple[sa.Connection, Head]]:
        self._store.save_owed(ref.key)
        with self._database.writing() as connection:
            head = locked_head(connection, ref)
            if only_idle:
                self._store.require_idle(connection, head)
            yield connection, head
            rows.update(connection, ref, revision=revision, changed_at=time.time())

    def ask_to_stop(self, ref: Ref) -> bool:
        """Stops its runner, or the timers and signals that would start one. False if there is neither."""
        with suppress(ConversationNotFoundError), self._database.writing() as connection:
            head = locked_head(connection, ref)
            rows.update(connection, ref, cancelled=True)
            queued = turns.update().where(turns.c.conversation == ref.key, IS_QUEUED)
            connection.execute(queued.values(cancelled=True, request=None, ended_at=time.time()))
            if self._database.is_live(connection, head.runner):
                return True
            context = self._store.context_in(connection, ref, head)
            if is_paused(context, head.status) and has_waits(context) and not head.cancelled:
                rows.update(connection, ref, status="unfinished", due=None, changed_at=time.time())
                return True
            return is_cut_off(context, head.status) and not head.cancelled
        return False
