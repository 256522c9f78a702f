"""Usage: a row for each reply and call as it is stored, summed when asked for."""

from __future__ import annotations

import time
from collections.abc import Sequence

import sqlalchemy as sa

from agent_core import Message, Timing, Usage
from agent_core.extend import charges_of

from ...records.parts import results_in
from ..info import ModelUsage, ToolUsage, UsageReport
from .prepared import Prepared
from .schema import conversations, usage

_STATUSES = ("ok", "error", "denied", "interrupted")
_TOKEN_COLUMNS = ("input_tokens", "output_tokens", "cached_tokens", "reasoning_tokens")
_OTHER = "(tools and summaries)"
_INSERT = Prepared(usage.insert().inline(), "conversation", "at", "name", "status", "duration", *_TOKEN_COLUMNS)


def count(connection: sa.Connection, key: str, messages: Sequence[Message]) -> None:
    def add(name: str, status: str | None, timing: Timing | None, tokens: Usage | None) -> None:
        about = {"conversation": key, "at": time.time(), "name": name, "status": status}
        counts = {column: getattr(tokens, column, None) for column in _TOKEN_COLUMNS}
        _INSERT.run(connection, about | {"duration": timing and timing.duration} | counts)

    for message in messages:
        for charge in charges_of(message):
            add(charge.model if ":" in charge.model else _OTHER, None, message.timing, charge.usage)
        for result in results_in(message):
            add(result.name, result.status, result.timing, None)


def report(connection: sa.Connection, owner: str | None, since: float | None) -> UsageReport:
    total = sa.func.count()
    query = sa.select(usage.c.name, total).group_by(usage.c.name).order_by(total.desc(), usage.c.name)
    if owner is not None:
        query = query.join(conversations).where(conversations.c.owner == owner)
    if since is not None:
        query = query.where(usage.c.at >= since)
    by_status = (sa.func.count(sa.case((usage.c.status == status, 1))) for status in _STATUSES)
    tools = query.add_columns(*by_status, sa.func.avg(usage.c.duration)).where(usage.c.status.is_not(None))
    tokens = (sa.cast(sa.func.coalesce(sa.func.sum(usage.c[name]), 0), sa.BigInteger) for name in _TOKEN_COLUMNS)
    models = query.add_columns(*tokens).where(usage.c.status.is_(None))
    return UsageReport(
        tuple(ToolUsage(*row) for row in connection.execute(tools)),
        tuple(ModelUsage(*row) for row in connection.execute(models)),
    )
