"""Lists of conversations, by owner, status or words. No list loads a context.

The stored status "running" means that a turn began and has not ended. It is shown so only while that turn's runner
lives, and as "unfinished" once it has died. A turn that waits for a Temporal worker counts as running too.
"""

from __future__ import annotations

import uuid
from collections.abc import Collection, Sequence
from typing import Any

import sqlalchemy as sa

from agent_core import ConfigurationError

from ..info import STATUSES, ConversationInfo, ConversationStatus, Page, Ref
from . import search
from .database import Database
from .schema import IS_QUEUED, conversations, start_of, state, turns

_ORDER = (conversations.c.updated_at, conversations.c.key)
_SEARCHED_FOR_STATE = 2000


def running_keys(database: Database, connection: sa.Connection, *where: sa.ColumnElement[bool]) -> set[str]:
    begun = sa.select(conversations.c.runner, conversations.c.key).where(conversations.c.status == "running", *where)
    keys = {runner: key for runner, key in connection.execute(begun) if runner is not None}
    return {*map(keys.__getitem__, database.live_among(connection, keys)), *queued_keys(connection)}


def queued_keys(connection: sa.Connection) -> set[str]:
    return set(connection.scalars(sa.select(turns.c.conversation).where(IS_QUEUED)))


def holding(database: Database, owner: str, names: Sequence[str]) -> dict[str, Ref]:
    """State is indexed within a conversation, so only the owner's latest ones are looked at."""
    latest = sa.select(conversations.c.id, *_ORDER).where(conversations.c.owner == owner)
    recent = latest.order_by(*map(sa.desc, _ORDER)).limit(_SEARCHED_FOR_STATE).subquery()
    query = sa.select(state.c.name, recent.c.key, recent.c.id).join(recent, recent.c.key == state.c.conversation)
    query = query.where(state.c.name.in_(names), start_of(state.c.name).in_(names)).order_by(recent.c.updated_at)
    with database.reading() as connection:
        return {name: Ref(key, id) for name, key, id in connection.execute(query)}


def page(
    database: Database,
    owner: str | None,
    limit: int,
    after: str | None,
    status: ConversationStatus | None = None,
    terms: Sequence[search.Term] = (),
) -> Page:
    """Of all owners if ``owner`` is None. With ``terms``, only of the conversations that hold them all."""
    query = conversations.select().order_by(*map(sa.desc, _ORDER)).limit(limit + 1)
    # Most are idle, so an owner's idle ones are found sooner by owner, and the others by status. SQLite cannot know
    # that, so the column whose index it must not use is made an expression.
    owners, statuses = conversations.c.owner, conversations.c.status
    if owner is not None:
        query = query.where((owners if status in (None, "idle") else owners.concat("")) == owner)
    stored = statuses.concat("") if owner is not None and status == "idle" else statuses
    if after:
        query = query.where(sa.tuple_(*_ORDER) < _read_cursor(after))
    with database.reading() as connection:
        if terms:
            query = query.where(search.holds_all(connection, terms))
        running = running_keys(database, connection)
        parts = _conditions(stored, status, running) if status or owner is None else [sa.true()]
        found = [row for part in parts for row in connection.execute(query.where(part))]
        found = sorted(found, key=lambda row: (row.updated_at, row.key), reverse=True)[: limit + 1]
        hits = search.hits(connection, [row.key for row in found[:limit]], terms) if terms else {}
    cursor = f"{found[-2].updated_at!r}_{found[-2].key}" if len(found) > limit else None
    return Page(tuple(info(row, running, hits.get(row.key)) for row in found[:limit]), cursor)


def asking(database: Database) -> list[ConversationInfo]:
    """Those with a call that waits for a person, whatever their status: a turn may fail or stop while one waits."""
    value = sa.type_coerce(state.c.value, sa.Text)
    asks = sa.or_(*(value.contains(f'"waiting_for":"{what}"') for what in ("approval", "result")))
    query = conversations.select().where(conversations.c.key.in_(sa.select(state.c.conversation).where(asks)))
    with database.reading() as connection:
        running = running_keys(database, connection)
        return [info(row, running) for row in connection.execute(query.order_by(*_ORDER))]


def _conditions(
    stored: sa.ColumnElement[str], status: ConversationStatus | None, running: Collection[str]
) -> list[sa.ColumnElement[bool]]:
    """One for each stored status, since the index has each of those in order."""
    is_running = conversations.c.key.in_(sa.bindparam("running", list(running), literal_execute=True))
    if status is None:
        return [stored == name for name in STATUSES]
    if status == "running":
        return [is_running]
    stored_as = ("unfinished", "running") if status == "unfinished" else (status,)
    return [(stored == name) & ~is_running for name in stored_as]


def info(row: Any, running: Collection[str], hit: search.Hit | None = None) -> ConversationInfo:
    status: ConversationStatus = "unfinished" if row.status == "running" else row.status
    error = row.error
    if row.key in running:
        status, error = "running", None
    about = row.id, row.owner, row.title, row.created_at, row.updated_at, hit.snippet if hit else None
    is_elsewhere = hit is not None and hit.version is not None
    return ConversationInfo(*about, status=status, error=error, in_other_version=is_elsewhere)


def _read_cursor(cursor: str) -> tuple[float, str]:
    moment, _, key = str(cursor).partition("_")
    try:
        return float(moment), uuid.UUID(key).hex
    except ValueError:
        raise ConfigurationError("after must be the next of an earlier page.") from None
