"""The statements that every turn runs, compiled once.

On SQLite, what SQLAlchemy does around a statement costs several times the statement. So there it writes the SQL and
converts the values, and the driver runs it. A server's round trip outweighs that, and it gets the statement as usual.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import sqlalchemy as sa
from sqlalchemy.dialects import sqlite

_Convert: TypeAlias = Callable[[Any], Any] | None

_DIALECT = sqlite.dialect()


class _Form(NamedTuple):
    sql: str
    parameters: list[tuple[str, Any, _Convert]]
    """The name of each, the value that the statement gives it, and what converts it for the driver."""


def _is_direct(connection: sa.Connection) -> bool:
    """Whoever listens for SQLAlchemy's statements, as a tracer does, still hears them all."""
    return connection.dialect.name == "sqlite" and not connection.engine.dispatch.before_cursor_execute


class Compiled:
    """An insert must be given each column that has a default in Python."""

    def __init__(self, statement: sa.Select[*tuple[Any, ...]] | sa.UpdateBase) -> None:
        self._statement = statement
        self._forms: dict[tuple[str, ...], _Form] = {}
        columns = statement.selected_columns if isinstance(statement, sa.Select) else ()
        self._readers = [column.type.dialect_impl(_DIALECT).result_processor(_DIALECT, None) for column in columns]

    def write(self, connection: sa.Connection, *rows: Mapping[str, Any]) -> int:
        """Runs it for each of the rows, which have the same names. Gives the number of rows that it changed."""
        if not rows:
            return 0
        if not _is_direct(connection):
            return connection.execute(self._statement, rows, execution_options={"preserve_rowcount": True}).rowcount
        sql, values = self._bound(rows)
        count: int = connection.connection.cursor().executemany(sql, values).rowcount
        return count

    def read(self, connection: sa.Connection, given: Mapping[str, Any]) -> Sequence[Sequence[Any]]:
        if not _is_direct(connection):
            return connection.execute(self._statement, given).all()
        sql, [values] = self._bound([given])
        rows: list[Sequence[Any]] = connection.connection.cursor().execute(sql, values).fetchall()
        if not any(self._readers):
            return rows
        return [[read(item) if read else item for read, item in zip(self._readers, row, strict=True)] for row in rows]

    def _bound(self, rows: Sequence[Mapping[str, Any]]) -> tuple[str, list[list[Any]]]:
        names = tuple(rows[0])
        sql, parameters = self._forms.get(names) or self._forms.setdefault(names, self._compile(names))
        return sql, [
            [convert(row.get(name, own)) if convert else row.get(name, own) for name, own, convert in parameters]
            for row in rows
        ]

    def _compile(self, names: Sequence[str]) -> _Form:
        compiled: Any = self._statement.compile(dialect=_DIALECT, column_keys=list(names))
        binds = [(name, compiled.binds[name]) for name in compiled.positiontup]
        converters = [bind.type.dialect_impl(_DIALECT).bind_processor(_DIALECT) for _, bind in binds]
        return _Form(str(compiled), [(n, b.value, c) for (n, b), c in zip(binds, converters, strict=True)])
