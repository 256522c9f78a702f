"""Conversations as rows. Each method is one transaction."""

from __future__ import annotations

import time
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from agent_core import ConfigurationError, Context, ContextProtocol
from agent_core.extend import CONVERSATION_ID, Charge, added_charges

from ...records.copies import copied_for
from ..changes import state_changes
from ..errors import ConversationNotFoundError, StoreError, busy
from ..info import ConversationInfo, Page, Ref, UsageReport
from ..unsaved import Unsaved
from ..watcher import Standing, Watcher, every
from ..words import Term
from . import search, usage, word_index
from .backend import WouldWaitError
from .connections import Connection, Prepared
from .database import Database
from .logs import Logs, append, title_of
from .rows import (
    THIS_ONE,
    Head,
    batches,
    change_state,
    deleted,
    locked_head,
    own_head,
    read_head,
    read_state,
    replace_state,
    set_title,
    update,
)
from .schema import conversations, indexed
from .versions import VersionStore

Admit: TypeAlias = Callable[[Connection, Head], None]

_LOOK_SECONDS = 0.4

_UPDATE = conversations.update().where(THIS_ONE)
_INFO = conversations.select().where(THIS_ONE)
_IS_NAMED = (conversations.c.owner == sa.bindparam("owner")) & (conversations.c.id == sa.bindparam("id"))
_FIND = Prepared(sa.select(conversations.c.key).where(_IS_NAMED))
_CLAIM = Prepared(_UPDATE, "runner", "cancelled")
_STANDINGS = sa.select(*conversations.c["key", "revision", "updated_at", "title", "runner", "cancelled"]).where(
    conversations.c.key.in_(sa.bindparam("keys", expanding=True))
)
_AS_KNOWN = _UPDATE.where(
    conversations.c.runner == sa.bindparam("token"),
    conversations.c.revision == sa.bindparam("known_revision"),
    conversations.c.length == sa.bindparam("known_length"),
)
_KEPT_TITLE = sa.func.nullif(conversations.c.title, sa.literal_column("''"))
_TITLE = sa.func.coalesce(_KEPT_TITLE, sa.bindparam("first_words", type_=conversations.c.title.type))
_ADVANCE = Prepared(_AS_KNOWN, "revision")
_ADVANCE_LOG = Prepared(_AS_KNOWN.values(title=_TITLE), "revision", "length", "updated_at")


class Step(NamedTuple):
    """What a runner saves. ``revision`` and ``before`` are the conversation's, as the runner last knew them."""

    ref: Ref
    token: int
    revision: int
    before: ContextProtocol
    after: ContextProtocol
    changes: Mapping[str, Any]
    charges: Sequence[Charge]
    """The model calls since the last step."""


class Store:
    def __init__(self, database: Database) -> None:
        self.database = database
        self._logs = Logs()
        self.watcher = Watcher(self._look, partial(every, _LOOK_SECONDS))
        self._unsaved = Unsaved(self.watcher)
        self.versions = VersionStore(database, self._changing)

    def save_later(self, step: Step) -> None:
        """As soon as the database takes it."""
        self._unsaved.keep(step.ref.key, partial(self.save, step))

    def close(self) -> None:
        self._unsaved.close()
        self.watcher.wait_for_look()
        self.database.disconnect()

    def find(self, owner: str, id: str) -> Ref | None:
        with self.database.reading() as connection:
            rows = _FIND.rows(connection, owner=owner, id=id)
        return Ref(rows[0][0], id) if rows else None

    def create(self, owner: str, id: str, title: str, context: ContextProtocol) -> Ref | None:
        """None if the owner has that id already."""
        ref, now, log = Ref(uuid.uuid4().hex, id), time.time(), context.messages
        title = title or title_of(log)
        row = {"key": ref.key, "owner": owner, "id": id, "title": title, "length": len(log)}
        with self.database.writing() as connection:
            insert = (sqlite if connection.dialect.name == "sqlite" else postgresql).insert(conversations)
            insert = insert.on_conflict_do_nothing().values(created_at=now, updated_at=now, **row)
            if not connection.execute(insert.execution_options(preserve_rowcount=True)).rowcount:
                return None
            connection.execute(indexed.insert(), {"conversation": ref.key})
            word_index.set_title(connection, ref.key, title)
            append(connection, ref.key, 0, log)
            replace_state(connection, ref, {**copied_for(owner, context).state, CONVERSATION_ID: id})
        return ref

    def page(self, owner: str, limit: int, after: str | None, terms: Sequence[Term] = ()) -> Page:
        """With ``terms``, only of the conversations that hold them all."""
        order = (conversations.c.updated_at, conversations.c.key)
        query = conversations.select().where(conversations.c.owner == owner).order_by(*map(sa.desc, order))
        if after:
            query = query.where(sa.tuple_(*order) < _read_cursor(after))
        with self.database.reading() as connection:
            if terms:
                query = query.where(search.holds_all(connection, terms))
            rows = connection.execute(query.limit(limit + 1)).all()
            snippets = search.snippets(connection, [row.key for row in rows[:limit]], terms) if terms else {}
        cursor = f"{rows[-2].updated_at!r}_{rows[-2].key}" if len(rows) > limit else None
        return Page(tuple(_info(row, snippets.get(row.key)) for row in rows[:limit]), cursor)

    def usage(self, owner: str | None, since: float | None, until: float | None) -> UsageReport:
        with self.database.reading() as connection:
            return usage.report(connection, owner, since, until)

    def charge_owner(self, owner: str, charges: Sequence[Charge]) -> None:
        """Enters model calls that ended after their conversation was deleted."""
        rows = usage.priced(charges)
        with self.database.writing() as connection:
            usage.count_for_owner(connection, owner, rows)

    def info(self, ref: Ref) -> ConversationInfo:
        with self.database.reading() as connection:
            row = connection.execute(_INFO, {"which": ref.key}).first()
        if row is None:
            raise deleted(ref)
        return _info(row)

    def load(self, ref: Ref) -> Context:
        known = self._logs.known(ref.key)  # First, so that it is no newer than what the transaction sees.
        with self.database.reading() as connection:
            log = self._logs.read(connection, ref.key, read_head(connection, ref).length, known)
            return Context(log, read_state(connection, ref))

    def rename(self, ref: Ref, title: str) -> None:
        with self.database.writing() as connection:
            locked_head(connection, ref)
            set_title(connection, ref, title)

    def delete(self, ref: Ref) -> None:
        with suppress(ConversationNotFoundError), self.database.writing() as connection:
            self.database.is_live(connection, locked_head(connection, ref).runner)  # Clears away a dead runner's lock.
            usage.keep_for_owner(connection, ref.key)
            word_index.remove(connection, ref.key)
            word_index.purge(connection)
            connection.execute(conversations.delete().where(THIS_ONE), {"which": ref.key})
        self._logs.forget(ref.key)
        try:
            self.database.erase_deleted()
        except StoreError as error:
            raise StoreError(
                f"The conversation {ref.id!r} is deleted, but the database's files may still hold its text, until "
                f"a later delete succeeds. {error}"
            ) from None

    @contextmanager
    def _changing(self, ref: Ref, *, only_idle: bool = True) -> Iterator[tuple[Connection, Context]]:
        """A transaction in which someone other than a runner changes the conversation."""
        self._unsaved.save(ref.key)
        with self.database.writing() as connection:
            head = locked_head(connection, ref)
            if only_idle:
                self.require_idle(connection, head)
            yield connection, self._load(connection, ref, head)
            update(connection, ref, revision=head.revision + 1)

    def set_state(self, ref: Ref, change: Callable[[Context], Context], *, only_idle: bool) -> None:
        with self._changing(ref, only_idle=only_idle) as (connection, before):
            changes = state_changes(before.state, change(before).state)
            change_state(connection, ref, changes, before.state, len(before.messages))

    def is_running(self, ref: Ref) -> bool:
        with self.database.reading() as connection:
            return self.database.is_live(connection, read_head(connection, ref).runner)

    def ask_to_stop(self, ref: Ref) -> bool:
        """False if there is no runner to ask."""
        with suppress(ConversationNotFoundError), self.database.writing() as connection:
            head = locked_head(connection, ref)
            update(connection, ref, cancelled=True)
            return self.database.is_live(connection, head.runner)
        return False

    def standing(self, ref: Ref) -> Standing:
        if standing := self._standings([ref.key]).get(ref.key):
            return standing
        raise deleted(ref)

    def _look(self, keys: Collection[str]) -> dict[str, Standing]:
        self.database.renew()
        return self._standings(list(keys))

    def _standings(self, keys: list[str]) -> dict[str, Standing]:
        rows: list[Any] = []
        with self.database.reading() as connection:
            for some in batches(keys):
                rows += connection.execute(_STANDINGS, {"keys": some}).all()
            live = self.database.live_among(connection, [row.runner for row in rows if row.runner is not None])
        return {
            key: Standing(revision, updated_at, title, runner, cancelled, running=runner in live)
            for key, revision, updated_at, title, runner, cancelled in rows
        }

    def require_idle(self, connection: Connection, head: Head) -> None:
        if self.database.is_live(connection, head.runner):
            raise busy(head.id)

    def claim(self, ref: Ref, token: int, admit: Admit) -> tuple[Context, Head]:
        """Makes the token the only one that may write, unless ``admit`` raises. Gives the context and its head."""
        self._unsaved.save(ref.key)
        self.database.hold(token)
        with self.database.claiming() as connection:
            head = locked_head(connection, ref)
            admit(connection, head)
            _CLAIM.run(connection, which=ref.key, runner=token, cancelled=False)
            return self._load(connection, ref, head), head

    def reclaim(self, ref: Ref, adopt: Callable[[int], object]) -> tuple[Context, Head] | None:
        """Like ``claim``, if this process's last runner is still the one that may write. ``adopt`` gets its token.

        That needs no write, and so no thread. None if it is not so, or if finding out would mean waiting.
        """
        known = self._logs.known(ref.key)
        if known.runner is None:
            return None
        with suppress(WouldWaitError), self.database.reading_alone() as connection:
            head = read_head(connection, ref)
            is_as_left = (head.runner, head.length) == (known.runner, len(known.messages)) and not head.cancelled
            if is_as_left and not self.database.is_live(connection, head.runner) and ref.key not in self._unsaved:
                adopt(known.runner)
                self.database.hold(known.runner)
                return self._load(connection, ref, head), head
        return None

    def save(self, step: Step) -> tuple[int, dict[str, Any] | None]:
        """Gives the new revision, and the whole state if someone else has changed it. It is safe to repeat."""
        ref, revision, log = step.ref, step.revision, step.after.messages
        length, stored = len(step.before.messages), step.before.state
        edited = stamp = None
        charges = usage.priced(step.charges)
        with self.database.writing() as connection:
            if not _advance(connection, step, revision, length):
                # Someone else has written, or a commit that seemed to fail went through.
                head = own_head(connection, ref, step.token)
                revision, length, stored = head.revision, head.length, read_state(connection, ref)
                _advance(connection, step, revision, length)
                charges = usage.priced(added_charges(log[length:], stored, step.after.state))
            if new := log[length:]:
                stamp = append(connection, ref.key, length, new)
            usage.count(connection, ref.key, new, charges)
            change_state(connection, ref, step.changes, stored, len(log))
            if revision != step.revision:
                edited = read_state(connection, ref)
        if stamp is not None:
            self._logs.remember(ref.key, tuple(log), stamp, step.token)
        return revision + 1, edited

    def _load(self, connection: Connection, ref: Ref, head: Head) -> Context:
        log = self._logs.read(connection, ref.key, head.length, self._logs.known(ref.key))
        return Context(log, read_state(connection, ref))


def _advance(connection: Connection, step: Step, revision: int, length: int) -> bool:
    """The fence and the update of the conversation's row, in one. False if the row is not as given."""
    log = step.after.messages
    values: dict[str, Any] = {"known_revision": revision, "known_length": length, "revision": revision + 1}
    statement = _ADVANCE
    if len(log) > length:
        statement = _ADVANCE_LOG
        values |= {"length": len(log), "updated_at": time.time(), "first_words": title_of(log[length:])}
    return bool(statement.run(connection, which=step.ref.key, token=step.token, **values).rowcount)


def _info(row: Any, snippet: str | None = None) -> ConversationInfo:
    return ConversationInfo(row.id, row.owner, row.title, row.created_at, row.updated_at, snippet)


def _read_cursor(cursor: str) -> tuple[float, str]:
    moment, _, key = str(cursor).partition("_")
    try:
        return float(moment), uuid.UUID(key).hex
    except ValueError:
        raise ConfigurationError("after must be the next of an earlier page.") from None
