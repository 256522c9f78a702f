"""The rows of versions: endings of a conversation that have been set aside, and can take the current one's place.

The tables of messages and state always hold the current version. Each function here is part of a transaction, and
its ``current`` is that version as the transaction found it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

import sqlalchemy as sa

from agent_core import ConfigurationError, Context
from agent_core.extend.storage import dump_message, load_message

from ..info import OtherVersion, Ref, Versions, status_of
from ..versions import Change, has_run_calls, succeeding
from . import rows, search
from .schema import conversations, new_stamp, state_history, versions


def listed(connection: sa.Connection, ref: Ref) -> tuple[Versions, ...]:
    found = []
    for position, group in groupby(connection.execute(_reachable(ref)), lambda row: row.position):
        if len(siblings := list(group)) > 1:
            current = [row.is_current for row in siblings].index(True)
            found.append(Versions(position, len(siblings), current, any(row.made_calls for row in siblings)))
    return tuple(found)


def set_aside(connection: sa.Connection, ref: Ref) -> list[OtherVersion]:
    """Oldest first."""
    query = versions.select().where(versions.c.conversation == ref.key, versions.c.ending.is_not(None))
    found = connection.execute(query.order_by(versions.c.number)).all()
    indexes = {row.number: index for index, row in enumerate(found)}
    endings = (Context(map(load_message, row.ending["messages"]), row.ending["state"]) for row in found)
    return [OtherVersion(row.position, indexes.get(row.inside), next(endings)) for row in found]


def way_to(connection: sa.Connection, ref: Ref, number: int | None) -> list[tuple[int, int]]:
    """The switches, each a position and a version, that make the version of this row current."""
    query = sa.select(*versions.c["number", "position", "inside"]).where(versions.c.conversation == ref.key)
    found = {row.number: row for row in connection.execute(query.order_by(versions.c.number))}
    way: list[tuple[int, int]] = []
    while row := found.get(number):
        siblings = [other for other in found.values() if (other.position, other.inside) == (row.position, row.inside)]
        way.insert(0, (row.position, siblings.index(row)))
        number = row.inside
    return way


def history(connection: sa.Connection, ref: Ref) -> list[Change]:
    query = sa.select(*state_history.c[Change._fields]).where(state_history.c.conversation == ref.key)
    return [Change(*row) for row in connection.execute(query.order_by(state_history.c.number))]


def begin(connection: sa.Connection, ref: Ref, current: Context, start: Context) -> None:
    """Sets aside what follows ``start``, which becomes a new version with no message of its own."""
    position = len(start.messages)
    add_version = versions.insert().values(conversation=ref.key, position=position)
    if not _siblings(connection, ref, position):
        connection.execute(add_version)
    _set_aside(connection, ref, current, position)
    connection.execute(add_version)
    _make_current(connection, ref, current, start, position)


def switch(
    connection: sa.Connection, ref: Ref, current: Context, position: int, version: int, state: Mapping[str, Any]
) -> bool:
    """``state`` has changes to that version's. False if that version is current already."""
    is_in_log = type(position) is int and 0 <= position <= len(current.messages)
    siblings = _siblings(connection, ref, position) if is_in_log else []
    if type(version) is not int or not 0 <= version < len(siblings):
        raise ConfigurationError(
            f"There is no version {version!r} at the index {position!r}. See the conversation's versions."
        )
    if siblings[version].is_current:
        return False
    _set_aside(connection, ref, current, position)
    execute, number = connection.execute, siblings[version].number
    ending = execute(sa.select(versions.c.ending).where(versions.c.number == number)).scalar_one()
    execute(versions.update().where(versions.c.number == number).values(ending=None, made_calls=False))
    search.remove_version(connection, number)
    execute(
        versions.update().where(versions.c.conversation == ref.key, versions.c.inside == number).values(inside=None)
    )
    for change in ending["history"]:
        execute(state_history.insert(), {"conversation": ref.key, **Change(*change)._asdict()})
    log = (*current.messages[:position], *map(load_message, ending["messages"]))
    new = succeeding(current, Context(log, ending["state"])).with_state(state)
    _make_current(connection, ref, current, new, position)
    return True


def _reachable(ref: Ref) -> sa.Select[Any]:
    query = sa.select(*versions.c["number", "position", "made_calls"], versions.c.ending.is_(None).label("is_current"))
    query = query.where(versions.c.conversation == ref.key, versions.c.inside.is_(None))
    return query.order_by(versions.c.position, versions.c.number)


def _siblings(connection: sa.Connection, ref: Ref, position: int) -> Sequence[Any]:
    return connection.execute(_reachable(ref).where(versions.c.position == position)).all()


def _set_aside(connection: sa.Connection, ref: Ref, current: Context, position: int) -> None:
    """Moves the current version's ending into its row, and hides the versions that branch off that ending."""
    execute, tail = connection.execute, current.messages[position:]
    number = next(row.number for row in _siblings(connection, ref, position) if row.is_current)
    if not tail:
        execute(versions.delete().where(versions.c.number == number))
        return
    ending = {
        "messages": [dump_message(message) for message in tail],
        "state": dict(current.state),
        "history": [change for change in history(connection, ref) if change.length > position],
    }
    made_calls = has_run_calls(Context(tail, current.state))
    execute(versions.update().where(versions.c.number == number).values(ending=ending, made_calls=made_calls))
    search.add_version(connection, number, tail)
    later = (versions.c.conversation == ref.key) & versions.c.inside.is_(None) & (versions.c.position > position)
    execute(versions.update().where(later).values(inside=number))
    execute(state_history.delete().where(state_history.c.conversation == ref.key, state_history.c.length > position))
    rows.cut_off(connection, ref, position)


def _make_current(connection: sa.Connection, ref: Ref, current: Context, new: Context, position: int) -> None:
    rows.append(connection, ref, position, new.messages[position:], new_stamp())
    rows.replace_state(connection, ref, new.state)
    rows.update(connection, ref, length=len(new.messages), status=status_of(new), error=None)
    title = connection.scalar(sa.select(conversations.c.title).where(conversations.c.key == ref.key))
    if title == rows.title_of(current.messages):  # Nobody chose it, so it follows the first message.
        rows.set_title(connection, ref, rows.title_of(new.messages))
