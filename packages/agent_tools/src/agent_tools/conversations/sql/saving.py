"""A runner's side of the store: claiming a conversation, saving each step, and ending the turn.

Each function is one transaction. Only the runner that claimed a conversation last can save a step to it, and saving a
step twice stores it once.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

import sqlalchemy as sa

from agent_core import AgentError, Context
from agent_core.extend import Charge
from agent_core.extend.storage import added_charges, state_changes, with_charges_of

from ...records.pending import open_calls
from ...runtime.waits import INBOX
from ..info import ConversationStatus, Ref
from ..queue import has_queue
from ..recording import Record
from ..versions import is_lasting, rewind
from . import rows, steps, usage, versions
from .database import WouldWaitError
from .rows import Head, Known, locked_head, read_head
from .schema import new_stamp, turns
from .store import Store

Admit: TypeAlias = Callable[[sa.Connection, Head], None]


class Branch(NamedTuple):
    """Where a turn will begin a version, and the conversation as the turn found it."""

    position: int
    replaced: Context
    stamp: int
    """That of the version's first message, by which a second try at saving it finds it begun."""


class Step(NamedTuple):
    """What a runner saves. ``revision`` and ``before`` are the conversation's, as the runner last knew them."""

    ref: Ref
    token: int
    revision: int
    before: Context
    after: Context
    changes: Mapping[str, Any]
    charges: Sequence[Charge]
    """The model calls since the last step."""
    records: Sequence[Record]
    status: ConversationStatus
    branch: Branch | None = None
    """If the turn's first message is to begin another version. ``before`` is then the start of that version."""
    answering: str | None = None
    """The state key of a queued message, if any first message of the step is that one."""


class TakenBackError(AgentError):
    """A queued message was taken out before its turn had stored it. Nothing of that turn is stored."""


class Ending(NamedTuple):
    """How a turn leaves its conversation."""

    status: ConversationStatus
    error: str | None = None
    is_stalled: bool = False
    """It has not got past its queued message or its unreported answer, so to wake it would only repeat the turn."""
    due: float | None = None


def claim(store: Store, ref: Ref, token: int, admit: Admit, is_due: bool) -> tuple[Context, Head]:
    """Makes the token the only one that may write, unless ``admit`` raises. Gives the context and its head."""
    store.save_owed(ref.key)
    store.database.hold(token)
    with store.database.claiming() as connection:
        head = locked_head(connection, ref)
        admit(connection, head)
        context = store.context_in(connection, ref, head)
        attempts = (head.attempts or 0) + 1 if head.status == "running" else 0
        # A job that has begun stays with the workers that have its code, whoever resumes it.
        queue = head.task_queue if head.task_queue and open_calls(context) else store.task_queue
        begun = {"status": "running", "error": None, "task_queue": queue, "attempts": attempts}
        rows.update(connection, ref, runner=token, cancelled=False, **begun)
        # Whoever acts sets a stalled queue going. Now, since a turn that ends with an answer writes nothing after it.
        if not is_due and has_queue(context):
            rows.make_due(connection, ref, time.time(), store.task_queue)
        return context, head


def reclaim(store: Store, ref: Ref, adopt: Callable[[int], object]) -> tuple[Context, Head] | None:
    """Like ``claim``, if all is as this process's last runner left it. ``adopt`` gets that runner's token.

    That needs no write, and so no thread. None if it is not so, or if finding out would mean waiting.
    """
    known = store.known(ref)
    if known.runner is None or store.is_owed(ref.key):
        return None
    with suppress(WouldWaitError), store.database.glancing() as connection:
        head = read_head(connection, ref)
        is_as_left = (head.runner, head.revision, head.cancelled) == (known.runner, known.revision, False)
        if is_as_left and head.status == "idle" and not store.database.is_live(connection, known.runner):
            adopt(known.runner)
            store.database.hold(known.runner)
            return store.context_in(connection, ref, head), head
    return None


def branch(store: Store, ref: Ref, context: Context, position: int) -> tuple[Branch, Context]:
    """For a turn that will make another version: where it does so, and that version's start. Nothing is stored."""
    with store.database.reading() as connection:
        return Branch(position, context, new_stamp()), rewind(context, position, versions.history(connection, ref))


def save(store: Store, step: Step) -> tuple[int, dict[str, Any] | None]:
    """Gives the new revision, and the whole state if it has changes that are not the runner's."""
    ref, log, revision = step.ref, step.after.messages, new_stamp()
    records, pieces = steps.cut_up(step.records)
    stored, charges, edited = step.before, usage.described(step.charges, records), None
    with store.database.writing() as connection:
        is_as_known = not step.branch and _advance(
            store, connection, step, step.revision, len(stored.messages), revision
        )
        if not is_as_known:  # Someone else has written, or a commit that seemed to fail went through.
            head = rows.own_head(connection, ref, step.token)
            stored = store.context_in(connection, ref, head)
            if step.branch and rows.stamp_at(connection, ref, step.branch.position) != step.branch.stamp:
                steps.keep(connection, ref.key, pieces)
                if not _begin_version(connection, step._replace(records=records), step.branch, stored):
                    rows.update(connection, ref, revision=revision)
                    return revision, None
                stored, charges = Context(step.before.messages, rows.read_state(connection, ref)), []
            else:
                new = added_charges(log[len(stored.messages) :], stored.state, step.after.state)
                charges = usage.described(new, records)
            _advance(store, connection, step, head.revision, len(stored.messages), revision)
        length = len(stored.messages)
        if step.answering and step.answering not in stored.state and len(log) > length == len(step.before.messages):
            raise TakenBackError("The message was taken out of the queue.")
        stamp = step.branch.stamp if step.branch and length == step.branch.position else revision
        if len(log) > length or charges or pieces:
            rows.append(connection, ref, length, log[length:], stamp)
            usage.count(connection, ref.key, log[length:], charges)
            steps.keep(connection, ref.key, pieces)
        rows.change_state(connection, ref, step.changes, stored.state, len(log))
        if not is_as_known:
            edited = rows.read_state(connection, ref)
    if len(log) > length:
        store.remember(ref, Known(revision, tuple(log), stamp, step.token))
    return revision, edited


def end_turn(store: Store, ref: Ref, token: int, ending: Ending, records: Sequence[Record]) -> None:
    """``records`` are of the calls that failed after the last step."""
    records, pieces = steps.cut_up(records)
    with store.database.writing() as connection:
        rows.own_head(connection, ref, token)
        usage.count(connection, ref.key, (), usage.described((), records))
        steps.keep(connection, ref.key, pieces)
        # A workflow goes from wait to wait without a new message.
        paused = {"updated_at": time.time()} if ending.status == "waiting" else {}
        rows.update(connection, ref, status=ending.status, error=ending.error, changed_at=time.time(), **paused)
        if ending.is_stalled:
            rows.update(connection, ref, due=None)
        elif ending.due is not None:
            rows.make_due(connection, ref, ending.due, store.task_queue)


def excuse(store: Store, ref: Ref, token: int) -> None:
    """The turn is left to the next worker on purpose, so that one's claim does not count as another attempt."""
    with store.database.writing() as connection:
        rows.update(connection, ref, attempts=(rows.own_head(connection, ref, token).attempts or 0) - 1)


def charge_owner(store: Store, owner: str, charges: Sequence[Charge]) -> None:
    """Enters model calls that ended after their conversation was deleted."""
    priced = usage.priced(charges)
    with store.database.writing() as connection:
        usage.count_for_owner(connection, owner, priced)


def _advance(store: Store, connection: sa.Connection, step: Step, known: int, length: int, revision: int) -> bool:
    new = step.after.messages[length:]
    if not new:
        return rows.advance(connection, step.ref, step.token, known, "", revision=revision)
    growth: dict[str, Any] = {"length": length + len(new), "updated_at": time.time(), "status": step.status}
    if not length or any(message.role == "user" for message in new):
        growth["task_queue"] = store.task_queue
    return rows.advance(connection, step.ref, step.token, known, rows.title_of(new), revision=revision, **growth)


def _begin_version(connection: sa.Connection, step: Step, branch: Branch, stored: Context) -> bool:
    """Enters the step's model calls. Only if it has a message, it also sets ``stored`` aside, and gives True."""
    ref, charged = step.ref, with_charges_of(step.after, stored)
    usage.count(connection, ref.key, (), usage.described(added_charges((), stored.state, charged.state), step.records))
    if len(step.after.messages) == branch.position:
        charges = state_changes(stored.state, charged.state)
        rows.change_state(connection, ref, charges, stored.state, len(stored.messages))
        return False
    versions.begin(connection, ref, stored, step.before)
    meanwhile = state_changes(branch.replaced.state, stored.state)  # Such as a group that was switched off.
    kept = {name: value for name, value in meanwhile.items() if is_lasting(name) or name.startswith(INBOX)}
    rows.change_state(connection, ref, kept, step.before.state, branch.position)
    own_turn = (turns.c.conversation == ref.key) & (turns.c.runner == step.token)
    connection.execute(turns.update().where(own_turn).values(first_length=-1))
    return True
