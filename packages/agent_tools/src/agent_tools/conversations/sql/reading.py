"""Reading conversations, and what this process remembers of them.

Each method is one transaction, and may be called from any thread. What is remembered is used only as far as the
database vouches for it, so a restore is safe.
"""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple

import sqlalchemy as sa

from agent_core import Context, ContextError

from ..errors import ConversationBusyError, ConversationNotFoundError, StoreError, busy
from ..info import ConversationInfo, ConversationStatus, OtherVersion, Page, Ref, Step, UsageReport, Versions
from ..threads import ForkAware, Watcher, every
from . import listing, rows, search, steps, usage, versions
from .database import Database
from .rows import Head, Known, locked_head, read_head
from .schema import conversations
from .search import Hit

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


class Reader(ForkAware):
    def __init__(self, database: Database) -> None:
        self.database = database
        self.keeps_bodies = False
        self.task_queue = ""
        self.watcher = Watcher(self._look, partial(every, _LOOK_SECONDS))
        super().__init__()

    def start_afresh(self) -> None:
        self._known: OrderedDict[str, Known] = OrderedDict()
        self._owed: dict[str, tuple[Callable[[], object], Callable[[], object]]] = {}
        """For each step: the function that saves it, and the one that ends its retries."""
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
            return self.context_in(connection, ref, read_head(connection, ref))

    def steps(self, ref: Ref) -> tuple[Step, ...]:
        with self.database.reading() as connection:
            read_head(connection, ref)
            return steps.read(connection, ref.key)

    def versions(self, ref: Ref) -> tuple[Versions, ...]:
        with self.database.reading() as connection:
            read_head(connection, ref)
            return versions.listed(connection, ref)

    def load_all(self, ref: Ref) -> tuple[Context, list[OtherVersion]]:
        with self.database.reading() as connection:
            return self.context_in(connection, ref, read_head(connection, ref)), versions.set_aside(connection, ref)

    def hit(self, ref: Ref, words: str) -> tuple[Hit, list[tuple[int, int]]] | None:
        """What a search for words that are being typed finds in it, and the switches of version that lead there."""
        with self.database.reading() as connection:
            hit = search.hits(connection, [ref.key], search.terms_of(words, partial=True)).get(ref.key)
            return (hit, versions.way_to(connection, ref, hit.version)) if hit else None

    def context_in(self, connection: sa.Connection, ref: Ref, head: Head) -> Context:
        """Reads only the messages that follow the known ones, unless the database no longer has those."""
        revision, log, stamp, *_ = self.known(ref)
        if revision != head.revision:
            if len(log) > head.length or (log and rows.stamp_at(connection, ref, len(log) - 1) != stamp):
                log = ()
            if len(log) != head.length:
                new, stamp = rows.read_messages(connection, ref, len(log))
                log += new
            self.remember(ref, Known(head.revision, log, stamp))
        return Context(log, rows.read_state(connection, ref))

    def known(self, ref: Ref) -> Known:
        return self._known.get(ref.key, Known())

    def forget(self, keys: Collection[str]) -> None:
        with self._remembering:
            for key in keys:
                self._known.pop(key, None)

    def remember(self, ref: Ref, known: Known) -> None:
        with self._remembering:
            self._known[ref.key] = known
            self._known.move_to_end(ref.key)
            if len(self._known) > _CACHED_CONVERSATIONS:
                self._known.popitem(last=False)

    @contextmanager
    def locked(self, ref: Ref) -> Iterator[tuple[sa.Connection, Head, Context]]:
        """A transaction on a conversation that has no live runner, and gets none meanwhile."""
        self.save_owed(ref.key)
        with self.database.writing() as connection:
            self.require_idle(connection, head := locked_head(connection, ref))
            yield connection, head, self.context_in(connection, ref, head)

    # Who is running

    def is_running(self, ref: Ref) -> bool:
        with self.database.reading() as connection:
            return self.database.is_live(connection, read_head(connection, ref).runner)

    def require_idle(self, connection: sa.Connection, head: Head) -> None:
        if self.database.is_live(connection, head.runner):
            raise busy(head.id)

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

    # Steps that the database did not take

    def owe(self, key: str, save: Callable[[], object]) -> None:
        """It is saved as soon as the database takes it, and before this process changes the conversation again."""
        self._owed[key] = save, self.watcher.subscribe(key, lambda _: self._try_owed(key))

    def is_owed(self, key: str) -> bool:
        return key in self._owed

    def save_owed(self, key: str) -> None:
        if key not in self._owed:
            return
        with self._catching_up:
            if key in self._owed:
                save, unsubscribe = self._owed[key]
                with suppress(ConversationBusyError, ConversationNotFoundError, ContextError):  # It is too late.
                    save()
                unsubscribe()
                del self._owed[key]

    def _try_owed(self, key: str) -> None:
        with suppress(StoreError):
            self.save_owed(key)
