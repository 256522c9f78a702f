"""The statements of every turn. SQLAlchemy's way of running one costs SQLite ten times what the statement does."""

from __future__ import annotations

import sqlite3
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import sqlalchemy as sa

_Form: TypeAlias = tuple[str, dict[str, Callable[[Any], Any]], list[str] | None]
"""The SQL, the encoders of our column types, and the order of the values if the driver takes them by position."""


class Prepared:
    """A statement that is compiled once for each kind of database. Its rows are tuples of the driver's values."""

    def __init__(self, statement: sa.ClauseElement, *columns: str) -> None:
        """``columns`` are those that an insert or update sets. Each other value needs a named ``bindparam``."""
        self._statement, self._columns = statement, list(columns) or None
        self._forms: dict[str, _Form] = {}

    def run(self, connection: sa.Connection, values: dict[str, Any]) -> sqlite3.Cursor | sa.CursorResult[Any]:
        dialect = connection.dialect
        text, encoders, order = self._forms.get(dialect.name) or self._compile(dialect)
        if encoders:
            values = values | {name: encode(values[name]) for name, encode in encoders.items()}
        return execute(connection, text, tuple(map(values.get, order)) if order else values)

    def rows(self, connection: sa.Connection, values: dict[str, Any]) -> Sequence[Any]:
        return self.run(connection, values).fetchall()

    def _compile(self, dialect: sa.Dialect) -> _Form:
        compiled = dialect.statement_compiler(dialect, self._statement, column_keys=self._columns)
        encoders: dict[str, Callable[[Any], Any]] = {
            name: encode
            for parameter, name in compiled.bind_names.items()
            if isinstance(parameter.type, sa.TypeDecorator) and (encode := parameter.type.bind_processor(dialect))
        }
        form = self._forms[dialect.name] = compiled.string, encoders, compiled.positiontup
        return form


def execute(connection: sa.Connection, text: str, values: Any = ()) -> sqlite3.Cursor | sa.CursorResult[Any]:
    """Goes straight to SQLite's driver, unless a tracer or the like listens for SQLAlchemy's statements."""
    driver = connection.connection.dbapi_connection
    if isinstance(driver, sqlite3.Connection) and not connection.dispatch.before_cursor_execute:
        return driver.execute(text, values)
    return connection.exec_driver_sql(text, values)
