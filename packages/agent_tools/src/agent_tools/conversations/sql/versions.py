"""Versions: endings of a conversation that have been set aside, and can take the current one's place again.

The tables of messages and state always hold the current version, so a turn knows nothing of the others.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from itertools import groupby
from typing import Any

import sqlalchemy as sa

from agent_core import ConfigurationError, Context
from agent_core.extend import dump_message, load_message

from ...records.calls import calls
from ...records.pending import call_state, unfinished_calls
from ..info import Ref, Versions
from ..rewinding import Change, branch_position, rewind, succeeding
from .connections import Connection
from .database import Database
from .logs import append, cut_off, title_of
from .rows import read_head, replace_state, set_title, update
from .schema import conversations, state_history, versions


class VersionStore:
    """Each method is one transaction."""

    def __init__(
        self, database: Database, changing: Callable[[Ref], AbstractContextManager[tuple[Connection, Context]]]
    ) -> None:
        self._database, self._changing = database, changing

    def listed(self, ref: Ref) -> tuple[Versions, ...]:
        with self._database.reading() as connection:
            read_head(connection, ref)
            rows = connection.execute(_reachable(ref)).all()
        found = []
        for position, group in groupby(rows, lambda row: row.position):
            siblings = list(group)
            if len(siblings) > 1:
                found.append(
                    Versions(position, len(siblings), _current(siblings), any(row.made_calls for row in siblings))
                )
        return tuple(found)

    def withdraw(self, ref: Ref, index: int) -> int:
        """Begins an empty version at a message. Gives the number of the one that it replaces."""
        with self._changing(ref) as (connection, context):
            change, position = _Transaction(connection, ref, context), branch_position(index, context.messages)
            if not change.siblings(position):
                change.add_version(position)
            replaced = _current(change.siblings(position))
            earlier = rewind(context, position, change.history())
            change.set_aside(position)
            change.add_version(position)
            change.make_current(earlier, position)
        return replaced

    def switch(self, ref: Ref, index: int, version: int, *, only_if_empty: bool = False) -> None:
        with self._changing(ref) as (connection, context):
            change, length = _Transaction(connection, ref, context), len(context.messages)
            siblings = change.siblings(index) if type(index) is int and 0 <= index <= length else []
            if type(version) is not int or not 0 <= version < len(siblings):
                raise ConfigurationError(
                    f"There is no version {version!r} at the index {index!r}. See the conversation's versions."
                )
            if siblings[version].is_current or (only_if_empty and length > index):
                return
            change.set_aside(index)
            change.restore(siblings[version].number, index)


def _current(siblings: list[Any]) -> int:
    return [row.is_current for row in siblings].index(True)


def _reachable(ref: Ref) -> sa.Select[Any]:
    columns = versions.c["number", "position", "made_calls"]
    query = sa.select(*columns, versions.c.ending.is_(None).label("is_current"))
    query = query.where(versions.c.conversation == ref.key, versions.c.inside.is_(None))
    return query.order_by(versions.c.position, versions.c.number)


class _Transaction:
    def __init__(self, connection: Connection, ref: Ref, context: Context) -> None:
        self.context = context
        """The version that was current when the transaction began."""
        self._connection, self._ref = connection, ref
        self._own_versions = versions.c.conversation == ref.key
        self._own_history = state_history.c.conversation == ref.key

    def siblings(self, position: int) -> list[Any]:
        return list(self._connection.execute(_reachable(self._ref).where(versions.c.position == position)))

    def history(self) -> list[Change]:
        query = sa.select(*state_history.c[Change._fields]).where(self._own_history).order_by(state_history.c.number)
        return [Change(*row) for row in self._connection.execute(query)]

    def add_version(self, position: int) -> None:
        self._connection.execute(versions.insert().values(conversation=self._ref.key, position=position))

    def set_aside(self, position: int) -> None:
        """Moves the current version's ending into its row, and hides the versions that branch off that ending."""
        execute, tail = self._connection.execute, self.context.messages[position:]
        number = next(row.number for row in self.siblings(position) if row.is_current)
        if not tail:
            execute(versions.delete().where(versions.c.number == number))
            return
        ending = {
            "messages": [dump_message(message) for message in tail],
            "state": dict(self.context.state),
            "history": [change for change in self.history() if change.length > position],
        }
        made_calls = _has_run_calls(Context(tail, self.context.state))
        execute(versions.update().where(versions.c.number == number).values(ending=ending, made_calls=made_calls))
        later = versions.update().where(self._own_versions, versions.c.inside.is_(None), versions.c.position > position)
        execute(later.values(inside=number))
        execute(state_history.delete().where(self._own_history, state_history.c.length > position))
        cut_off(self._connection, self._ref.key, position)

    def restore(self, number: int, position: int) -> None:
        execute, this_one = self._connection.execute, versions.c.number == number
        ending = execute(sa.select(versions.c.ending).where(this_one)).scalar_one()
        execute(versions.update().where(this_one).values(ending=None, made_calls=False))
        execute(versions.update().where(self._own_versions, versions.c.inside == number).values(inside=None))
        for change in ending["history"]:
            execute(state_history.insert(), {"conversation": self._ref.key, **Change(*change)._asdict()})
        log = (*self.context.messages[:position], *map(load_message, ending["messages"]))
        self.make_current(succeeding(self.context, Context(log, ending["state"])), position)

    def make_current(self, context: Context, position: int) -> None:
        connection, ref = self._connection, self._ref
        append(connection, ref.key, position, context.messages[position:])
        replace_state(connection, ref, context.state)
        # With no runner, a step that another process has yet to save cannot land in the wrong version.
        update(connection, ref, length=len(context.messages), runner=None)
        title = connection.scalar(sa.select(conversations.c.title).where(conversations.c.key == ref.key))
        if title == title_of(self.context.messages):  # Nobody chose it, so it follows the first message.
            set_title(connection, ref, title_of(context.messages))


def _has_run_calls(context: Context) -> bool:
    begun = any(call_state(context, call).get("started") for *_, call in unfinished_calls(context))
    return begun or any(call.status not in ("pending", "denied") for call in calls(context))
