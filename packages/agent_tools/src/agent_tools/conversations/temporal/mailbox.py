"""The rows through which a client and a worker pass one turn's request, events and outcome.

So Temporal sees only ids. The request is cleared when the turn ends, and the rest by a later turn.
"""

from __future__ import annotations

import time
from collections.abc import Collection
from typing import Any

import sqlalchemy as sa

from agent_core.extend import JSONObject

from ..errors import ConversationBusyError
from ..info import Ref
from ..sql.database import Database
from ..sql.rows import Head, batches, locked_head, own_head, update
from ..sql.schema import conversations, events, new_stamp, turns
from ..sql.store import Store

# Long enough for any client that is still reading.
_KEPT_SECONDS = 600


def latest_events(database: Database, turn_ids: Collection[str]) -> dict[str, int]:
    """The number of each turn's last batch of events."""
    last = sa.select(sa.func.max(events.c.number)).where(events.c.turn == turns.c.id).scalar_subquery()
    latest: dict[str, int] = {}
    with database.reading() as connection:
        for some in batches(list(turn_ids)):
            rows = connection.execute(sa.select(turns.c.id, last.label("number")).where(turns.c.id.in_(some)))
            latest |= {row.id: row.number for row in rows}
    return latest


class Mailbox:
    def __init__(self, store: Store, turn_id: str) -> None:
        self._store, self._database, self.id = store, store.database, turn_id
        self._select = turns.select().where(turns.c.id == turn_id)
        self._update = turns.update().where(turns.c.id == turn_id)

    def post(self, ref: Ref, request: JSONObject) -> None:
        with self._database.writing() as connection:
            self._store.require_idle(connection, locked_head(connection, ref))
            update(connection, ref, revision=new_stamp())  # So that open tabs hear of it.
            connection.execute(turns.insert(), {"id": self.id, "conversation": ref.key, "request": request})

    def receive(self) -> tuple[Ref, JSONObject] | None:
        """None if the turn has ended, or its conversation has been deleted."""
        query = sa.select(conversations.c.key, conversations.c.id, turns.c.request).join_from(turns, conversations)
        with self._database.reading() as connection:
            row = connection.execute(query.where(turns.c.id == self.id, turns.c.ended_at.is_(None))).first()
        if not row:
            return None
        return (Ref(row.key, row.id), row.request)

    def admit(self, connection: sa.Connection, conversation: Head, token: int) -> Any:
        """Part of a worker's claim. Returns the turn as it stood before."""
        turn = connection.execute(self._select).one()
        if turn.runner is None:
            self._store.require_idle(connection, conversation)
            # With any that were never handed over, so that those stop counting as queued.
            unclaimed = turns.update().filter_by(conversation=turn.conversation, runner=None)
            connection.execute(unclaimed.values(first_length=conversation.length))
        elif turn.runner != conversation.runner:
            raise ConversationBusyError(f"Another runner has taken over the conversation {conversation.id!r}.")
        # Otherwise Temporal has given up on the earlier worker. If that one is only slow, the fence stops it.
        connection.execute(self._update.values(runner=token))
        return turn

    def publish(self, ref: Ref, token: int, batch: list[JSONObject]) -> None:
        with self._database.writing() as connection:
            own_head(connection, ref, token)
            connection.execute(events.insert(), {"turn": self.id, "batch": batch})
            self._database.announce(connection)

    def events_after(self, number: int) -> tuple[int, list[JSONObject]]:
        query = events.select().where(events.c.turn == self.id, events.c.number > number).order_by(events.c.number)
        with self._database.reading() as connection:
            rows = connection.execute(query).all()
        return rows[-1].number if rows else number, [event for row in rows for event in row.batch]

    def cancel(self, ref: Ref) -> bool:
        """Stops this turn, never a later one. True if it is still open and no live runner will end it."""
        with self._database.writing() as connection:
            conversation = locked_head(connection, ref)
            turn = connection.execute(self._select.where(turns.c.ended_at.is_(None))).first()
            if turn is None:
                return False
            connection.execute(self._update.values(cancelled=True))
            if turn.runner != conversation.runner:
                return True
            update(connection, ref, cancelled=True)
            return not self._database.is_live(connection, turn.runner)

    def end(self, outcome: JSONObject | None, token: int | None = None) -> None:
        """With a token, only if that runner still has the turn."""
        ending = self._update.where(turns.c.ended_at.is_(None))
        now = time.time()
        with self._database.writing() as connection:
            if token is not None:
                ending = ending.where(turns.c.runner == token)
            connection.execute(ending.values(request=None, outcome=outcome, ended_at=now))
            old = sa.select(turns.c.id).where(turns.c.ended_at < now - _KEPT_SECONDS)
            connection.execute(turns.delete().where(turns.c.id.in_(old.with_for_update(skip_locked=True))))

    def outcome(self) -> JSONObject | None:
        with self._database.reading() as connection:
            turn = connection.execute(self._select).first()
        if not turn:
            return None
        return turn.outcome or {"cancelled": turn.cancelled}
