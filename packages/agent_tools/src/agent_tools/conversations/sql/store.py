"""Stored conversations. Each public method is one transaction, and may be called from any thread.

Only the runner that claimed a conversation last can save a step to it, and saving a step twice stores it once. What a
process remembers of a conversation is used only as far as the database vouches for it, so a restore is safe.
"""

from __future__ import annotations

import os
import threading
import time
import uuid
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from agent_core import Context, ContextError, Message
from agent_core.extend import Charge
from agent_core.extend.storage import CONVERSATION_ID, added_charges, state_changes, with_charges_of

from ...runtime.decisions import copied_for
from ...runtime.waits import INBOX
from ..errors import ConversationBusyError, ConversationNotFoundError, StoreError, busy
from ..info import (
    ConversationInfo,
    ConversationStatus,
    OtherVersion,
    Page,
    Ref,
    UsageReport,
    Versions,
    status_of,
    waiting_keys,
)
from ..info import Step as ModelStep
from ..queue import has_queue
from ..recording import Record
from ..threads import ForkAware, Watcher, every
from ..versions import is_lasting, rewind, withdrawal_position
from . import erasure, listing, rows, search, steps, usage, versions
from .database import WAIT_SECONDS, Database, WouldWaitError, parse_url, url_of
from .rows import Head, locked_head, read_head
from .schema import as_stored, conversations, deleted_usage, new_stamp, turns
from .search import Hit

Admit: TypeAlias = Callable[[sa.Connection, Head], None]

_LOOK_SECONDS = 0.4
_CACHED_CONVERSATIONS = 128

_INFO = conversations.select().where(rows.THIS_ONE)
_FIND = sa.select(conversations.c.key).where(
    conversations.c.owner == sa.bindparam("owner"), conversations.c.id == sa.bindparam("id")
)
_STANDINGS = sa.select(*conversations.c["key", "revision", "updated_at", "title", "runner", "cancelled"]).where(
    conversations.c.key.in_(sa.bindparam("keys", expanding=True))
)


class Standing(NamedTuple):
    """It differs after any change to a conversation, and when a run begins or ends."""

    revision: int
    updated_at: float
    title: str
    runner: int | None
    cancelled: bool
    running: bool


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


class Ending(NamedTuple):
    """How a turn leaves its conversation."""

    status: ConversationStatus
    error: str | None = None
    is_stalled: bool = False
    """It was due and failed before it got anywhere, so that to wake it again would only repeat that."""
    due: float | None = None


class _Known(NamedTuple):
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


class Store(ForkAware):
    def __init__(self, database: Database) -> None:
        self.database = database
        self.keeps_bodies = False
        self.task_queue = ""
        self.watcher = Watcher(self._look, partial(every, _LOOK_SECONDS))
        super().__init__()

    @classmethod
    def open(cls, given: str | os.PathLike[str] | sa.Engine, *, migrate: bool = True) -> Store:
        database: Database
        url = url_of(given) if isinstance(given, sa.Engine) else parse_url(given)
        if url.drivername == "sqlite":
            from .sqlite import SQLite

            database = SQLite(url, may_create=migrate)
        else:
            from .postgres import PostgreSQL

            database = PostgreSQL(url, given if isinstance(given, sa.Engine) else None)
        try:
            database.bring_up_to_date(migrate)
        except StoreError:
            database.disconnect()
            raise
        return cls(database)

    def start_afresh(self) -> None:
        self._known: OrderedDict[str, _Known] = OrderedDict()
        self._owed: dict[str, tuple[Step, Callable[[], object]]] = {}
        """Steps that the database did not take, each with the function that ends its retries."""
        self._remembering, self._catching_up = threading.Lock(), threading.Lock()

    def close(self) -> None:
        for key, (_, unsubscribe) in self._owed.copy().items():
            unsubscribe()
            self._try_owed(key)
        self.watcher.wait_for_look()
        self.database.threads.close()
        self.database.disconnect()

    # Finding and reading

    def find(self, owner: str, id: str) -> Ref | None:
        with self.database.reading() as connection:
            key = connection.scalar(_FIND, {"owner": owner, "id": id})
        return Ref(key, id) if key else None

    def page(self, owner: str | None, limit: int, after: str | None, status: ConversationStatus | None) -> Page:
        return listing.page(self.database, owner, limit, after, status)

    def search(self, owner: str, limit: int, after: str | None, words: str, is_partial: bool) -> Page:
        terms = search.terms_of(words, partial=is_partial)
        return listing.page(self.database, owner, limit, after, terms=terms) if terms else Page((), None)

    def usage(self, owner: str | None, since: float | None, until: float | None) -> UsageReport:
        with self.database.reading() as connection:
            return usage.report(connection, owner, since, until)

    def info(self, ref: Ref) -> ConversationInfo:
        with self.database.reading() as connection:
            row = connection.execute(_INFO, {"which": ref.key}).first()
            if row is None:
                raise rows.deleted(ref)
            return listing.info(row, listing.running_keys(self.database, connection, conversations.c.key == ref.key))

    def load(self, ref: Ref) -> Context:
        with self.database.reading() as connection:
            return self._load(connection, ref, read_head(connection, ref))

    def steps(self, ref: Ref) -> tuple[ModelStep, ...]:
        with self.database.reading() as connection:
            read_head(connection, ref)
            return steps.read(connection, ref.key)

    def versions(self, ref: Ref) -> tuple[Versions, ...]:
        with self.database.reading() as connection:
            read_head(connection, ref)
            return versions.listed(connection, ref)

    def load_all(self, ref: Ref) -> tuple[Context, list[OtherVersion]]:
        with self.database.reading() as connection:
            return self._load(connection, ref, read_head(connection, ref)), versions.set_aside(connection, ref)

    def hit(self, ref: Ref, words: str) -> tuple[Hit, list[tuple[int, int]]] | None:
        """What a search for words that are being typed finds in it, and the switches of version that lead there."""
        with self.database.reading() as connection:
            hit = search.hits(connection, [ref.key], search.terms_of(words, partial=True)).get(ref.key)
            return (hit, versions.way_to(connection, ref, hit.version)) if hit else None

    def _load(self, connection: sa.Connection, ref: Ref, head: Head) -> Context:
        """Reads only the messages that follow the known ones, unless the database no longer has those."""
        revision, log, stamp, *_ = self._known.get(ref.key, _Known())
        if revision != head.revision:
            if len(log) > head.length or (log and rows.stamp_at(connection, ref, len(log) - 1) != stamp):
                log = ()
            if len(log) != head.length:
                new, stamp = rows.read_messages(connection, ref, len(log))
                log += new
            self._remember(ref, _Known(head.revision, log, stamp))
        return Context(log, rows.read_state(connection, ref))

    def _remember(self, ref: Ref, known: _Known) -> None:
        with self._remembering:
            self._known[ref.key] = known
            self._known.move_to_end(ref.key)
            if len(self._known) > _CACHED_CONVERSATIONS:
                self._known.popitem(last=False)

    # Changes that are not a runner's

    def create(self, owner: str, id: str, title: str, context: Context) -> Ref | None:
        """None if the owner has that id already."""
        ref, now, log = Ref(uuid.uuid4().hex, id), time.time(), context.messages
        title = title or rows.title_of(log)
        row = {"key": ref.key, "owner": owner, "id": id, "title": title, "length": len(log), "revision": new_stamp()}
        with self.database.writing() as connection:
            insert = (sqlite if connection.dialect.name == "sqlite" else postgresql).insert(conversations)
            insert = insert.on_conflict_do_nothing().values(
                created_at=now, updated_at=now, status=status_of(context), **row
            )
            if not connection.execute(insert.execution_options(preserve_rowcount=True)).rowcount:
                return None
            head = locked_head(connection, ref)
            search.add_conversation(connection, ref.key, title)
            rows.append(connection, ref, 0, log, head.revision)
            rows.replace_state(connection, ref, {**copied_for(owner, context).state, CONVERSATION_ID: id})
        return ref

    def rename(self, ref: Ref, title: str) -> None:
        with self.database.writing() as connection:
            locked_head(connection, ref)
            rows.set_title(connection, ref, title)
            rows.update(connection, ref, changed_at=time.time())

    def delete(self, ref: Ref) -> None:
        with suppress(ConversationNotFoundError), self.database.writing() as connection:
            self.database.is_live(connection, locked_head(connection, ref).runner)  # Clears away a dead runner's lock.
            usage.keep_for_owner(connection, ref.key)
            erasure.remove_conversations(connection, [ref.key])
            erasure.rebuild_indexes(connection)
        self._clear_away([ref.key], f"The conversation {ref.id!r} is")

    def erase(self, owner: str) -> int:
        with self.database.writing() as connection:
            runners = erasure.remove_owner(connection, owner)
            live = self.database.live_among(connection, [token for token in runners.values() if token])
            erasure.rebuild_indexes(connection)
        # A live turn stops once it finds its conversation gone, and enters its last model call for the owner.
        deadline = time.monotonic() + WAIT_SECONDS
        while live and time.monotonic() < deadline:
            time.sleep(_LOOK_SECONDS / 4)
            with self.database.writing() as connection:
                live = self.database.live_among(connection, live)
                connection.execute(deleted_usage.delete().where(deleted_usage.c.owner == owner))
        self._clear_away(runners, "All that was the owner's is")
        if live:
            raise StoreError("The owner's conversations are deleted, but a turn has yet to stop. Erase again later.")
        return len(runners)

    def purge(self, before: float) -> int:
        is_old = (conversations.c.updated_at < before) & (sa.func.coalesce(conversations.c.changed_at, 0) < before)
        old = sa.select(conversations.c.key).where(is_old).with_for_update()
        with self.database.writing() as connection:
            keys = set(connection.scalars(old)) - listing.running_keys(self.database, connection)
            erasure.remove_conversations(connection, keys)
            connection.execute(deleted_usage.delete().where(deleted_usage.c.at < before))
            erasure.rebuild_indexes(connection)
        self._clear_away(keys, "Each old conversation is")
        return len(keys)

    def _clear_away(self, keys: Collection[str], subject: str) -> None:
        """What this process and the database's files still hold of deleted conversations."""
        with self._remembering:
            for key in keys:
                self._known.pop(key, None)
        try:
            self.database.erase_deleted()
        except StoreError as error:
            raise StoreError(
                f"{subject} deleted, but the database's files may still hold its text, until a later delete "
                f"succeeds. {error}"
            ) from None

    def set_state(
        self, ref: Ref, change: Callable[[Context], Context], *, only_idle: bool, wakes: bool = False
    ) -> None:
        revision = new_stamp()
        with self._changing(ref, revision, only_idle=only_idle) as (connection, head):
            known = self._known.get(ref.key, _Known())
            if known.revision != head.revision:
                known = _Known()
            before = known.context or self._load(connection, ref, head)
            after = change(before)
            changes = as_stored(state_changes(before.state, after.state))
            if wakes:
                rows.update(connection, ref, updated_at=time.time())
                rows.make_due(connection, ref, time.time(), self.task_queue)
            waiting = None if known.waiting in changes else known.waiting
            if only_idle and head.status == "waiting" and not waiting:  # This may be the last decision.
                rows.update(connection, ref, status=status_of(after))
                if keys := waiting_keys(after):
                    waiting = keys[len(keys) // 2]  # Decisions taken in order come to it only half-way.
            rows.change_state(connection, ref, changes, before.state, head.length)
            stamp = rows.stamp_at(connection, ref, head.length - 1)
        after = before.with_state(changes)
        self._remember(ref, _Known(revision, tuple(before.messages), stamp, context=after, waiting=waiting))

    def withdraw(self, ref: Ref, index: int, state: Mapping[str, Any]) -> None:
        """Begins an empty version at a message, with these changes to the rewound state."""
        with self._changing(ref, new_stamp()) as (connection, head):
            context = self._load(connection, ref, head)
            position = withdrawal_position(index, context.messages)
            start = rewind(context, position, versions.history(connection, ref))
            versions.begin(connection, ref, context, start.with_state(state))
            rows.make_due(connection, ref, time.time(), self.task_queue)  # Its queue may have waited for a call.
            # With no runner, a step that another process has yet to save cannot land in the wrong version.
            rows.update(connection, ref, runner=None)

    def switch_version(self, ref: Ref, index: int, version: int, state: Mapping[str, Any]) -> None:
        with self._changing(ref, new_stamp()) as (connection, head):
            if versions.switch(connection, ref, self._load(connection, ref, head), index, version, state):
                rows.make_due(connection, ref, time.time(), self.task_queue)
                rows.update(connection, ref, runner=None)

    @contextmanager
    def _changing(self, ref: Ref, revision: int, *, only_idle: bool = True) -> Iterator[tuple[sa.Connection, Head]]:
        self._save_owed(ref.key)
        with self.database.writing() as connection:
            head = locked_head(connection, ref)
            if only_idle:
                self.require_idle(connection, head)
            yield connection, head
            rows.update(connection, ref, revision=revision, changed_at=time.time())

    @contextmanager
    def locked(self, ref: Ref) -> Iterator[tuple[sa.Connection, Head, Context]]:
        """A transaction on a conversation that has no live runner, and gets none meanwhile."""
        self._save_owed(ref.key)
        with self.database.writing() as connection:
            self.require_idle(connection, head := locked_head(connection, ref))
            yield connection, head, self._load(connection, ref, head)

    # Who is running

    def is_running(self, ref: Ref) -> bool:
        with self.database.reading() as connection:
            return self.database.is_live(connection, read_head(connection, ref).runner)

    def require_idle(self, connection: sa.Connection, head: Head) -> None:
        if self.database.is_live(connection, head.runner):
            raise busy(head.id)

    def ask_to_stop(self, ref: Ref) -> bool:
        """False if there is no runner to ask."""
        with suppress(ConversationNotFoundError), self.database.writing() as connection:
            head = locked_head(connection, ref)
            rows.update(connection, ref, cancelled=True)
            return self.database.is_live(connection, head.runner)
        return False

    def standing(self, ref: Ref) -> Standing:
        if standing := self._standings([ref.key]).get(ref.key):
            return standing
        raise rows.deleted(ref)

    def _look(self, keys: Collection[str]) -> dict[str, Standing]:
        self.database.renew()
        return self._standings(list(keys))

    def _standings(self, keys: list[str]) -> dict[str, Standing]:
        with self.database.reading() as connection:
            found = [row for some in rows.batches(keys) for row in connection.execute(_STANDINGS, {"keys": some})]
            live = self.database.live_among(connection, [row.runner for row in found if row.runner is not None])
        return {
            key: Standing(revision, updated_at, title, runner, cancelled, running=runner in live)
            for key, revision, updated_at, title, runner, cancelled in found
        }

    # A runner's side

    def claim(self, ref: Ref, token: int, admit: Admit) -> tuple[Context, Head]:
        """Makes the token the only one that may write, unless ``admit`` raises. Gives the context and its head."""
        self._save_owed(ref.key)
        self.database.hold(token)
        with self.database.claiming() as connection:
            head = locked_head(connection, ref)
            admit(connection, head)
            context = self._load(connection, ref, head)
            attempts = (head.attempts or 0) + 1 if head.status == "running" else 0
            begun = {"status": "running", "error": None, "task_queue": self.task_queue, "attempts": attempts}
            rows.update(connection, ref, runner=token, cancelled=False, **begun)
            if has_queue(context):  # Now, since a turn that ends with an answer writes nothing after it.
                rows.make_due(connection, ref, time.time(), self.task_queue)
            return context, head

    def reclaim(self, ref: Ref, adopt: Callable[[int], object]) -> tuple[Context, Head] | None:
        """Like ``claim``, if all is as this process's last runner left it. ``adopt`` gets that runner's token.

        That needs no write, and so no thread. None if it is not so, or if finding out would mean waiting.
        """
        known = self._known.get(ref.key, _Known())
        if known.runner is None or ref.key in self._owed:
            return None
        with suppress(WouldWaitError), self.database.glancing() as connection:
            head = read_head(connection, ref)
            is_as_left = (head.runner, head.revision, head.cancelled) == (known.runner, known.revision, False)
            if is_as_left and head.status == "idle" and not self.database.is_live(connection, known.runner):
                adopt(known.runner)
                self.database.hold(known.runner)
                return self._load(connection, ref, head), head
        return None

    def branch(self, ref: Ref, context: Context, position: int) -> tuple[Branch, Context]:
        """For a turn that will make another version: where it does so, and that version's start. Nothing is stored."""
        with self.database.reading() as connection:
            return Branch(position, context, new_stamp()), rewind(context, position, versions.history(connection, ref))

    def save(self, step: Step) -> tuple[int, dict[str, Any] | None]:
        """Gives the new revision, and the whole state if it has changes that are not the runner's."""
        ref, log, revision = step.ref, step.after.messages, new_stamp()
        records, pieces = steps.cut_up(step.records)
        stored, charges, edited = step.before, usage.described(step.charges, records), None
        with self.database.writing() as connection:
            is_as_known = not step.branch and _advance(connection, step, step.revision, len(stored.messages), revision)
            if not is_as_known:  # Someone else has written, or a commit that seemed to fail went through.
                head = rows.own_head(connection, ref, step.token)
                stored = self._load(connection, ref, head)
                if step.branch and rows.stamp_at(connection, ref, step.branch.position) != step.branch.stamp:
                    steps.keep(connection, ref.key, pieces)
                    if not _begin_version(connection, step._replace(records=records), step.branch, stored):
                        rows.update(connection, ref, revision=revision)
                        return revision, None
                    stored, charges = Context(step.before.messages, rows.read_state(connection, ref)), []
                else:
                    new = added_charges(log[len(stored.messages) :], stored.state, step.after.state)
                    charges = usage.described(new, records)
                _advance(connection, step, head.revision, len(stored.messages), revision)
            length = len(stored.messages)
            stamp = step.branch.stamp if step.branch and length == step.branch.position else revision
            rows.append(connection, ref, length, log[length:], stamp)
            usage.count(connection, ref.key, log[length:], charges)
            steps.keep(connection, ref.key, pieces)
            rows.change_state(connection, ref, step.changes, stored.state, len(log))
            if not is_as_known:
                edited = rows.read_state(connection, ref)
        if len(log) > length:
            self._remember(ref, _Known(revision, tuple(log), stamp, step.token))
        return revision, edited

    def end_turn(self, ref: Ref, token: int, ending: Ending, records: Sequence[Record]) -> None:
        """``records`` are of the calls that failed after the last step."""
        records, pieces = steps.cut_up(records)
        with self.database.writing() as connection:
            rows.own_head(connection, ref, token)
            usage.count(connection, ref.key, (), usage.described((), records))
            steps.keep(connection, ref.key, pieces)
            # A workflow goes from wait to wait without a new message.
            paused = {"updated_at": time.time()} if ending.status == "waiting" else {}
            rows.update(connection, ref, status=ending.status, error=ending.error, changed_at=time.time(), **paused)
            if ending.is_stalled:
                rows.update(connection, ref, due=None)
            elif ending.due is not None:
                rows.make_due(connection, ref, ending.due, self.task_queue)

    def charge_owner(self, owner: str, charges: Sequence[Charge]) -> None:
        """Enters model calls that ended after their conversation was deleted."""
        priced = usage.priced(charges)
        with self.database.writing() as connection:
            usage.count_for_owner(connection, owner, priced)

    def save_later(self, step: Step) -> None:
        """As soon as the database takes it, and before this process changes the conversation again."""
        self._owed[step.ref.key] = step, self.watcher.subscribe(step.ref.key, lambda _: self._try_owed(step.ref.key))

    def _save_owed(self, key: str) -> None:
        if key not in self._owed:
            return
        with self._catching_up:
            if key in self._owed:
                step, unsubscribe = self._owed[key]
                with suppress(ConversationBusyError, ConversationNotFoundError, ContextError):  # It is too late.
                    self.save(step)
                unsubscribe()
                del self._owed[key]

    def _try_owed(self, key: str) -> None:
        with suppress(StoreError):
            self._save_owed(key)


def _advance(connection: sa.Connection, step: Step, known: int, length: int, revision: int) -> bool:
    new = step.after.messages[length:]
    growth = {"length": length + len(new), "updated_at": time.time(), "status": step.status} if new else {}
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
