"""Usage: a row for each model call and each tool call, summed when asked for.

A row is written in the transaction that saves its call, at the price of that moment. Deleting a conversation moves
its model calls to its owner, so it frees no money.
"""

from __future__ import annotations

import time
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from typing import Any, TypeAlias, cast

import sqlalchemy as sa

from agent_core import Message
from agent_core.extend import Charge, total_cost
from agent_core.extend.storage import likely_cost, load_part

from ...records.parts import ToolResult, results_in
from ...records.pending import INNER_VALUE, state_key
from ..info import ModelUsage, ToolUsage, UsageReport
from ..recording import Record
from .compiled import Compiled
from .schema import TOKEN_COLUMNS, conversations, deleted_usage, state, usage

_Query: TypeAlias = "sa.Select[Any, int]"

_STATUSES = ("ok", "error", "denied", "interrupted")
_CHARGE_COLUMNS = ("at", "name", *TOKEN_COLUMNS, "cost", "estimated_cost")
_OTHER = "(tools and summaries)"
_FAILED = "failed"
_RUNNER = "(turn) "
_IS_RUNNER = sa.type_coerce(deleted_usage.c.name, sa.Text).startswith(_RUNNER)
_BLANK = dict.fromkeys(column.key for column in usage.c if column.key not in ("number", "conversation"))
_INSERT = Compiled(usage.insert().inline())

# Money is stored in whole picodollars, since SQLite has no exact decimals.
_DECIMALS = 12
_LARGEST = 2**63 - 1
_SPLIT = 1_000_000


def priced(charges: Iterable[Charge]) -> list[dict[str, Any]]:
    """The charges as rows. Looking up a price can be slow, so call this before the transaction."""
    rows = []
    for charge in charges:
        cost = total_cost([charge])
        row: dict[str, Any] = {column: getattr(charge.usage, column) for column in TOKEN_COLUMNS}
        row |= {"at": time.time(), "name": charge.model if ":" in charge.model else _OTHER, "cost": _stored(cost)}
        rows.append(row | {"estimated_cost": _stored(likely_cost(charge)) if cost is None else None})
    return rows


def described(charges: Sequence[Charge], records: Sequence[Record]) -> list[dict[str, Any]]:
    """Like ``priced``, with what was recorded of each call, and with a row for each call that failed."""
    if not (charges or records):
        return []
    waiting: defaultdict[Charge | None, deque[dict[str, Any]]] = defaultdict(deque)
    for record in records:
        waiting[record.charge].append(record.columns)
    rows = [_BLANK | row for row in priced(charges)]
    for row, charge in zip(rows, charges, strict=True):
        if equal := waiting[charge]:
            row |= equal.popleft()
    return rows + [_BLANK | columns | {"status": _FAILED} for columns in waiting[None]]


def model_calls(connection: sa.Connection, key: str) -> Sequence[Any]:
    is_call = (usage.c.status.is_(None) & (usage.c.name != _OTHER)) | (usage.c.status == _FAILED)
    query = usage.select().where(usage.c.conversation == key, is_call).order_by(usage.c.at, usage.c.number)
    return connection.execute(query).all()


def dollars(stored: int | None) -> Decimal | None:
    return None if stored is None else Decimal(stored) / 10**_DECIMALS


def _stored(dollars: Decimal | None) -> int | None:
    return None if dollars is None else min(round(dollars.scaleb(_DECIMALS)), _LARGEST)


def count(connection: sa.Connection, key: str, messages: Sequence[Message], charges: list[dict[str, Any]]) -> None:
    results = (result for message in messages for result in results_in(message))
    calls = [row | {"at": time.time()} for result in results for row in _call_rows(result)]
    for rows in filter(None, (charges, calls)):
        _INSERT.write(connection, *(row | {"conversation": key} for row in rows))


def _call_rows(result: ToolResult) -> Iterator[dict[str, Any]]:
    status, duration = result.status, result.timing and result.timing.duration
    yield {"name": result.name, "status": status, "duration": duration}
    for _, inner in result.inner_calls():
        if inner:
            yield from _call_rows(inner)


def keep_for_owner(connection: sa.Connection, key: str) -> None:
    """Before a conversation is deleted, so that deleting frees no money."""
    charges = sa.select(conversations.c.owner, *usage.c[_CHARGE_COLUMNS]).join_from(usage, conversations)
    charges = charges.where(usage.c.conversation == key, usage.c.status.is_(None))
    connection.execute(deleted_usage.insert().from_select(["owner", *_CHARGE_COLUMNS], charges))


def expect_more(connection: sa.Connection, owner: str, runner: int | None) -> None:
    """Notes a turn that outlives its conversation, so that erasing its owner can wait for its last writes."""
    count_for_owner(connection, owner, [{"at": time.time(), "name": f"{_RUNNER}{runner}"}])


def expected_from(connection: sa.Connection, owner: str) -> list[int]:
    names = connection.scalars(sa.select(deleted_usage.c.name).where(deleted_usage.c.owner == owner, _IS_RUNNER))
    return [int(name.removeprefix(_RUNNER)) for name in names]


def count_for_owner(connection: sa.Connection, owner: str, charges: list[dict[str, Any]]) -> None:
    for row in charges:
        connection.execute(deleted_usage.insert(), row | {"owner": owner})


def report(connection: sa.Connection, owner: str | None, since: float | None, until: float | None) -> UsageReport:
    kept, gone = _by_name(usage, since, until), _by_name(deleted_usage, since, until)
    if owner is not None:
        kept = kept.join(conversations).where(conversations.c.owner == owner)
        gone = gone.where(deleted_usage.c.owner == owner)
    by_status = (sa.func.count(sa.case((usage.c.status == status, 1))) for status in _STATUSES)
    timed = (sa.func.count(usage.c.duration), sa.func.coalesce(sa.func.sum(usage.c.duration), 0.0))
    tools = kept.add_columns(*by_status, *timed).where(usage.c.status.in_(_STATUSES))
    models, spent = _models(connection, usage, kept.where(usage.c.status.is_(None)))
    deleted, spent_in_deleted = _models(connection, deleted_usage, gone.where(~_IS_RUNNER))
    used = _tools(connection.execute(tools), _not_yet_logged(connection, owner, since, until))
    return UsageReport(used, models, deleted, spent + spent_in_deleted)


def _not_yet_logged(
    connection: sa.Connection, owner: str | None, since: float | None, until: float | None
) -> Iterator[dict[str, Any]]:
    """Calls that have ended while others of their reply have not. Their results wait in the state."""
    name = sa.type_coerce(state.c.name, sa.Text)
    is_call = name.startswith(state_key("")) & ~name.contains(INNER_VALUE)
    query = sa.select(state.c.value, conversations.c.updated_at).join_from(state, conversations).where(is_call)
    if owner is not None:
        query = query.where(conversations.c.owner == owner)
    for call_state, updated_at in connection.execute(query).all():
        if "result" in call_state:
            result = cast(ToolResult, load_part(call_state["result"]))
            at = result.timing.started_at if result.timing else updated_at
            if (since is None or at >= since) and (until is None or at < until):
                yield from _call_rows(result)


def _tools(sums: Iterable[Sequence[Any]], more_calls: Iterable[dict[str, Any]]) -> tuple[ToolUsage, ...]:
    """A sum is a tool's name, its calls in all and by status, how many of them were timed, and their seconds."""
    totals = {name: figures for name, *figures in sums}
    for call in more_calls:
        by_status = (call["status"] == status for status in _STATUSES)
        added = [1, *by_status, call["duration"] is not None, call["duration"] or 0]
        before = totals.get(call["name"], [0] * len(added))
        totals[call["name"]] = [old + new for old, new in zip(before, added, strict=True)]
    tools = [
        ToolUsage(name, calls, ok, errors, denied, interrupted, seconds / timed if timed else None)
        for name, (calls, ok, errors, denied, interrupted, timed, seconds) in totals.items()
    ]
    return tuple(sorted(tools, key=lambda tool: -tool.calls))


def _by_name(table: sa.Table, since: float | None, until: float | None) -> _Query:
    total = sa.func.count()
    query = sa.select(table.c.name, total)
    if since is not None:
        query = query.where(table.c.at >= since)
    if until is not None:
        query = query.where(table.c.at < until)
    return query.group_by(table.c.name).order_by(total.desc(), table.c.name)


def _models(connection: sa.Connection, table: sa.Table, query: _Query) -> tuple[tuple[ModelUsage, ...], Decimal]:
    """Each model's usage, and what all have spent as far as that is known."""
    money = sa.func.coalesce(table.c.cost, table.c.estimated_cost)
    # In two parts, because 64 bits of picodollars are only nine million dollars.
    sums = (money // _SPLIT, money % _SPLIT, *table.c[TOKEN_COLUMNS])
    totals = (sa.cast(sa.func.coalesce(sa.func.sum(column), 0), sa.BigInteger) for column in sums)
    models, spent = [], Decimal(0)
    for row in connection.execute(query.add_columns(sa.func.count(table.c.cost), sa.func.count(money), *totals)):
        name, calls, calls_with_cost, calls_with_estimate, high, low, *tokens = row
        dollars = Decimal(high * _SPLIT + low) / 10**_DECIMALS
        counts = dict(zip(TOKEN_COLUMNS, tokens, strict=True))
        cost = dollars if calls_with_cost == calls else None
        estimate = dollars if calls_with_cost < calls_with_estimate == calls else None
        models.append(ModelUsage(name, calls, **counts, cost=cost, estimated_cost=estimate))
        spent += dollars
    return tuple(models), spent
