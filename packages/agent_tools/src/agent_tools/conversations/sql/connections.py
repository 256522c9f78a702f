"""Connections, and the statements of every turn. SQLAlchemy's way of running one costs more than the statement does."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from queue import SimpleQueue
from typing import Any, TypeAlias, cast

import sqlalchemy as sa

_Form: TypeAlias = tuple[str, dict[str, Callable[[Any], Any]], list[str] | None]
"""The SQL, the encoders of our column types, and the order of the values if the driver takes them by position."""


class Connection(sa.Connection):
    """One whose driver begins no transaction by itself. ``send`` takes SQL as the driver does."""

    def __init__(self, engine: sa.Engine) -> None:
        super().__init__(engine)
        self.driver = cast(Any, self.connection.dbapi_connection)
        self._send_directly = self.driver.cursor().execute
        self._setting, self._is_traced = "", False

    def set(self, setting: str) -> None:
        """Sends the statement, unless it is the last that was sent in this way."""
        if setting != self._setting:
            self._setting = ""
            self._send_directly(setting)
            self._setting = setting

    def start(self, begin: str) -> None:
        """Begins a transaction. It goes straight to the driver, unless a tracer listens for SQLAlchemy's statements."""
        self._is_traced = bool(self.dispatch.before_cursor_execute)
        self.send(begin)

    def send(self, text: str, values: Any = ()) -> Any:
        if self._is_traced:
            return self.exec_driver_sql(text, values)
        return self._send_directly(text, values)

    def undo(self) -> None:
        """Ends a transaction that has failed. If even that fails, the connection is closed."""
        try:
            self.driver.rollback()
        except self.dialect.loaded_dbapi.Error:
            self.discard()

    def discard(self) -> None:
        if not self.closed:
            self.invalidate()
            self.close()


class Pool:
    """Unlike SQLAlchemy's, it can be emptied and kept empty, and it keeps whole ``Connection`` objects."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._idle: list[Connection | None] = [None] * size
        self._permits: SimpleQueue[None] = SimpleQueue()
        self._emptying = threading.Lock()
        for _ in range(size):
            self._permits.put(None)

    def take(self, *, waits: bool = True) -> Connection | None:
        """Takes a place, or raises queue.Empty, and gives the connection that is in it. Call ``put`` afterwards."""
        self._permits.get(waits)
        return self._idle.pop()

    def put(self, connection: Connection | None) -> None:
        if connection and (connection.closed or connection.invalidated):
            connection = None
        self._idle.append(connection)
        self._permits.put(None)

    @contextmanager
    def emptied(self) -> Iterator[list[Connection]]:
        """Waits for every transaction to end, and gives the connections, for closing. None begins meanwhile."""
        with self._emptying, ExitStack() as places:
            taken = []
            for _ in range(self._size):
                taken.append(self.take())
                places.callback(self.put, None)
            yield list(filter(None, taken))


class Prepared:
    """A statement that is compiled once for each kind of database. Its rows are tuples of the driver's values."""

    def __init__(self, statement: sa.ClauseElement, *columns: str) -> None:
        """``columns`` are those that an insert or update sets. Each other value needs a named ``bindparam``."""
        self._statement, self._columns = statement, list(columns) or None
        self._forms: dict[str, _Form] = {}

    def run(self, connection: Connection, **values: Any) -> Any:
        """Gives a cursor, which holds until the connection's next statement."""
        text, encoders, order = self._forms.get(connection.dialect.name) or self._compile(connection.dialect)
        for name, encode in encoders.items():
            values[name] = encode(values[name])
        return connection.send(text, tuple(map(values.get, order)) if order else values)

    def rows(self, connection: Connection, **values: Any) -> Sequence[Any]:
        rows: Sequence[Any] = self.run(connection, **values).fetchall()
        return rows

    def _compile(self, dialect: sa.Dialect) -> _Form:
        compiled = dialect.statement_compiler(dialect, self._statement, column_keys=self._columns)
        encoders: dict[str, Callable[[Any], Any]] = {
            name: encode
            for parameter, name in compiled.bind_names.items()
            if isinstance(parameter.type, sa.TypeDecorator) and (encode := parameter.type.bind_processor(dialect))
        }
        form = self._forms[dialect.name] = compiled.string, encoders, compiled.positiontup
        return form
