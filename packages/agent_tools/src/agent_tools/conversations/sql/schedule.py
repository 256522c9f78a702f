"""Which conversations are due, for a worker that has only the database.

The column ``due`` is a time to look, and is never later than the work. Whoever adds work lowers it, and only a look
under the head's lock, with no live runner, raises or clears it. A turn that lost its process is found by its status.
"""

from __future__ import annotations

import time

import sqlalchemy as sa

from ...records.pending import open_calls
from ...runtime.waits import has_waits
from ..info import Ref, status_of
from ..queue import due_at, is_cut_off, is_owed, next_in_queue
from . import rows
from .schema import conversations, new_stamp
from .store import Store

_OURS = sa.select(*conversations.c["key", "runner", "due"]).where(conversations.c.task_queue == sa.bindparam("queue"))
_IS_RUNNING = conversations.c.status == "running"
_BEGUN = _OURS.where(_IS_RUNNING)
_DUE = (
    _OURS.where(conversations.c.due <= sa.bindparam("now"), ~_IS_RUNNING)
    .order_by(conversations.c.due)
    .limit(sa.bindparam("limit"))
)
_ONE = sa.select(*conversations.c["id", "due", "status"]).where(rows.THIS_ONE)


def due_keys(store: Store, limit: int, *, on_temporal: bool) -> list[str]:
    """Temporal finds its own lost workers, so there a running turn counts only if it has work behind it."""
    values = {"queue": store.task_queue, "now": (now := time.time()), "limit": limit}
    with store.database.reading() as connection:
        found = [row for query in (_BEGUN, _DUE) for row in connection.execute(query, values)]
        if on_temporal:
            return [row.key for row in found if row.due is not None and row.due <= now]
        live = store.database.live_among(connection, [row.runner for row in found if row.runner is not None])
    return [row.key for row in found if row.runner not in live]


def look_at(store: Store, key: str, max_attempts: int) -> tuple[str, Ref] | None:
    """The owner and the conversation, if it has work now. Raises ConversationBusyError if it may, and is running."""
    with store.database.reading() as connection:
        row = connection.execute(_ONE, {"which": key}).first()
    if row is None or (row.due is None and row.status != "running"):
        return None
    ref = Ref(key, row.id)
    with store.locked(ref) as (connection, head, context):
        if head.due is None and head.status != "running":
            return None
        if open_calls(context) and head.task_queue not in (None, store.task_queue):
            return None  # An alarm on Temporal may be older than the job.
        status, error, attempts = head.status, head.error, head.attempts or 0
        answering, is_stalled = next_in_queue(context, status), False
        if status == "running" and (head.cancelled or not (answering or is_cut_off(context, status))):
            status = status_of(context)
        elif status == "running" and attempts >= max_attempts:
            status, error = "failed", f"The turn lost its process {attempts + 1} times. Resume it to try again."
            is_stalled = answering is not None or is_owed(context, status)  # Its queue would only try that again.
        if head.cancelled and has_waits(context):  # It was cancelled just as it paused.
            status, is_stalled = "unfinished" if status == "waiting" else status, True
        due = None if is_stalled else due_at(context, status)
        if due is not None and head.due is not None and due <= time.time():
            due = min(due, head.due)  # It keeps its place among those that are due.
        attempts = attempts if status == "running" else 0
        rows.update(connection, ref, due=due, status=status, error=error, attempts=attempts)
    return (head.owner, ref) if due is not None and due <= time.time() else None


def queue_of(store: Store, ref: Ref) -> str:
    with store.database.reading() as connection:
        return rows.read_head(connection, ref).task_queue or store.task_queue


def give_up(store: Store, key: str, error: str) -> None:
    """For work that cannot be started. It stays as it is, until someone acts on the conversation."""
    ref = Ref(key, "")
    with store.database.writing() as connection:
        store.require_idle(connection, rows.locked_head(connection, ref))
        rows.update(connection, ref, due=None, status="failed", error=error, revision=new_stamp())
