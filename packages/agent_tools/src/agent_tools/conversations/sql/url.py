"""Reads a database's URL. No message repeats it, because it may hold a password."""

from __future__ import annotations

import os

import sqlalchemy as sa

from agent_core import ConfigurationError
from agent_core.extend import require_extra

_FORMS = "Use sqlite:///path/to/file.db or postgresql://user:password@host/database."


def parse_url(given: str | os.PathLike[str]) -> sa.URL:
    if isinstance(given, os.PathLike) or ("://" not in str(given) and _names_a_file(str(given))):
        return sa.URL.create("sqlite", database=os.fspath(given))
    try:
        url = sa.make_url(str(given).strip())
    except (sa.exc.ArgumentError, ValueError):
        raise ConfigurationError(f"The database URL cannot be read. {_FORMS}") from None
    backend = url.drivername.lower().partition("+")[0]
    if backend == "sqlite":
        if url.host or url.query:
            raise ConfigurationError(f"An SQLite URL has three slashes, then a path, and no options. {_FORMS}")
        return url.set(drivername="sqlite")
    if backend not in ("postgresql", "postgres"):
        raise ConfigurationError(f"Conversations are stored in SQLite or PostgreSQL, not {backend}. {_FORMS}")
    if str(given).count("@") > 1:  # The rest of the password would be taken for the host, and shown in errors.
        raise ConfigurationError("The database URL has more than one @. Write those in names and passwords as %40.")
    require_extra("PostgreSQL", "postgres", "psycopg")
    return url.set(drivername="postgresql+psycopg")


def _names_a_file(text: str) -> bool:
    return text == ":memory:" or text.lower().endswith((".db", ".sqlite", ".sqlite3"))
