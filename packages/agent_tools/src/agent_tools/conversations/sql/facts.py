"""The facts that are remembered for each owner. Every statement names the owner, and each function is one transaction.

A fact's id is a digest of its owner and its words, so the same fact twice is one row, whoever writes first.
"""

from __future__ import annotations

import hashlib
import time
import unicodedata

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from agent_core import ConfigurationError

from ..info import Fact
from .database import Database
from .schema import facts

MAX_FACTS = 10_000


def read(database: Database, owner: str) -> list[Fact]:
    """The latest first."""
    query = sa.select(*facts.c["id", "text", "at"]).filter_by(owner=owner).order_by(facts.c.at.desc(), facts.c.id)
    with database.reading() as connection:
        return [Fact(*row) for row in connection.execute(query)]


def add(database: Database, owner: str, text: str, replaces: str | None) -> Fact:
    fact = Fact(_id_of(owner, text), text, time.time())
    with database.writing() as connection:
        count = sa.select(sa.func.count()).select_from(facts).filter_by(owner=owner)
        is_new = not connection.scalar(count.filter_by(id=fact.id))
        # A correction that is made again, as after a crash, finds only the new fact.
        if replaces and not _delete(connection, owner, replaces) and is_new:
            raise ConfigurationError(f"There is no fact {replaces[:100]!r} to replace, so nothing was remembered.")
        if is_new and connection.execute(count).scalar_one() >= MAX_FACTS:
            raise ConfigurationError(f"The memory is full: it has {MAX_FACTS:,} facts. Forget or replace one.")
        insert = (sqlite if connection.dialect.name == "sqlite" else postgresql).insert(facts)
        latest = {"text": text, "at": fact.remembered_at}
        upsert = insert.on_conflict_do_update(index_elements=["owner", "id"], set_=latest)
        connection.execute(upsert.values(owner=owner, id=fact.id, **latest))
    return fact


def remove(database: Database, owner: str, id: str) -> bool:
    with database.writing() as connection:
        return _delete(connection, owner, id)


def _delete(connection: sa.Connection, owner: str, id: str) -> bool:
    return bool(connection.execute(facts.delete().filter_by(owner=owner, id=id)).rowcount)


def _id_of(owner: str, text: str) -> str:
    """Case, spacing and a full stop make no other fact. The letter keeps a model from writing an id as a number."""
    words = unicodedata.normalize("NFC", text).casefold().rstrip(".。").split()
    return "m" + hashlib.sha256(ascii([owner, words]).encode()).hexdigest()[:12]
