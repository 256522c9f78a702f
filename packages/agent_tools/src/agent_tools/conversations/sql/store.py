"""A store: an open database, with all that is done to its conversations.

``reading.py`` reads them, ``changes.py`` and ``erasure.py`` change them from outside, and ``saving.py`` for a turn.
"""

from __future__ import annotations

import os

import sqlalchemy as sa

from ..errors import StoreError
from .changes import Changes
from .database import Database, parse_url, url_of
from .erasure import Erasure
from .reading import Reader


class Store(Reader):
    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self.changes, self.erasure = Changes(self), Erasure(self)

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
