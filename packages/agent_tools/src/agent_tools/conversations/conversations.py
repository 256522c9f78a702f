"""An agent's stored conversations: the store's public face.

Every lookup is by owner, so one owner never sees another's. SQLAlchemy and Temporal are imported only when a store is
made, since they are extras.
"""

from __future__ import annotations

import asyncio
import os
import signal
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from datetime import datetime
from typing import TYPE_CHECKING, Any, Generic, Self, TypedDict, Unpack

from agent_core import Agent, ConfigurationError, Context, ContextProtocol, Model
from agent_core.extend import require_extra, require_loop, run_sync

from ..runtime.handoffs import Team
from .conversation import Conversation, OutputT, check_id, check_owner, create
from .errors import ConversationNotFoundError
from .info import STATUSES, ConversationStatus, Page, Ref, UsageReport
from .turns import Turns

if TYPE_CHECKING:
    from temporalio.client import Client

    from .temporal.client import TemporalTurns

_MAX_PAGE = 1000


class WorkerOptions(TypedDict, total=False):
    models: Sequence[Model]
    """Those that clients may pass as a ``Model``, besides the agent's own."""
    tools: Sequence[Any]
    """The tools and groups that clients may pass as a turn's ``tools``."""
    deps: Callable[[Any], Any] | None
    """Makes a turn's deps from the JSON data that the client gave."""
    max_turns: int
    until: asyncio.Event | None
    on_ready: Callable[[], object] | None


class Conversations(Generic[OutputT]):
    """An agent's conversations, saved at each step. One object serves all threads and event loops.

    Args:
        agent: The agent that answers.
        url: An SQLite file or a PostgreSQL database.
        temporal: An address or a ``temporalio`` client. With it, turns run on Temporal's workers.
        task_queue: The queue of those workers.
        record: Whether the turns that run in this process keep the body of each request, for ``steps()``.

    Example:
        >>> with Conversations(Agent("anthropic:claude-sonnet-5-5"), "sqlite:///chats.db") as conversations:
        ...     conversations.open("trip", owner="ada").send("What is the capital of France?").text
        'Paris.'
    """

    def __init__(
        self,
        agent: Agent[OutputT],
        url: str | os.PathLike[str] = "sqlite:///conversations.db",
        *,
        temporal: str | Client | None = None,
        task_queue: str = "agent-core",
        record: bool = False,
    ) -> None:
        if not isinstance(agent, Agent):
            raise ConfigurationError(f"Conversations takes an Agent first, not {type(agent).__name__}.")
        if temporal:
            require_extra("Temporal", "temporal", "temporalio", "sqlalchemy")
        require_extra("Storing conversations", "postgres" if str(url).startswith("postgres") else "chat", "sqlalchemy")
        from .sql.store import Store
        from .worker import LocalTurns

        self.agent = agent
        self._team = Team(agent)
        self._store = Store.open(url)
        self._store.keeps_bodies = record
        self._temporal: TemporalTurns | None = None
        if temporal:
            from .temporal import client

            self._temporal = client.TemporalTurns(agent, self._store, temporal, task_queue)
        self._turns: Turns = self._temporal or LocalTurns(agent, self._store)

    def open(self, id: str, *, owner: str = "") -> Conversation[OutputT]:
        """Makes it if it is new. Each owner has ids of their own."""
        ref = self._store.find(check_owner(owner), check_id(id)) or self._store.create(owner, id, "", Context())
        if ref:
            return self._handle(owner, ref)
        return self.get(id, owner=owner)

    def get(self, id: str, *, owner: str = "") -> Conversation[OutputT]:
        """One that exists. Raises ConversationNotFoundError otherwise."""
        if ref := self._store.find(check_owner(owner), check_id(id)):
            return self._handle(owner, ref)
        raise ConversationNotFoundError(f"There is no conversation {id!r}.")

    def create(
        self, *, owner: str = "", title: str = "", id: str | None = None, context: ContextProtocol | None = None
    ) -> Conversation[OutputT]:
        """A new one, by default empty and with a random id."""
        if context is not None and not isinstance(context, ContextProtocol):
            raise ConfigurationError("context must be a Context. Read an export with Context.from_json.")
        start = Context() if context is None else Context(context.messages, context.state)
        return self._handle(owner, create(self._store, owner, id, title, start))

    def _handle(self, owner: str, ref: Ref) -> Conversation[OutputT]:
        return Conversation(self._store, self._turns, self._team, owner, ref)

    def list(
        self,
        *,
        owner: str = "",
        limit: int = 50,
        after: str | None = None,
        everyone: bool = False,
        status: ConversationStatus | None = None,
    ) -> Page:
        """The conversations of one owner or of ``everyone``, the one with the latest message first."""
        if status not in (None, *STATUSES):
            raise ConfigurationError(f"status must be one of {', '.join(STATUSES)}, not {status!r}.")
        return self._store.page(None if everyone else check_owner(owner), _check_limit(limit), after, status)

    def search(
        self, words: str, *, owner: str = "", limit: int = 50, after: str | None = None, partial: bool = False
    ) -> Page:
        """Like ``list``, of those whose title and messages hold all the words, whatever their case and accents.

        With ``partial`` the last may be only the start of a word, as while someone types.
        """
        return self._store.search(check_owner(owner), _check_limit(limit), after, words, partial)

    def usage(
        self,
        *,
        owner: str = "",
        since: datetime | float | None = None,
        until: datetime | float | None = None,
        everyone: bool = False,
    ) -> UsageReport:
        """Calls for each tool, and tokens and cost for each model, of one owner or of ``everyone``."""
        return self._store.usage(None if everyone else check_owner(owner), _unix_time(since), _unix_time(until))

    def erase(self, *, owner: str) -> int:
        """Removes all that is the owner's, with what they have spent, and stops their turns. Gives how many
        conversations there were."""
        return self._store.erase(check_owner(owner))

    def purge(self, *, before: datetime | float) -> int:
        """Removes the conversations of all owners whose latest message is from before then, unless they are running.

        The record of what they cost goes too. Gives how many there were.
        """
        if (moment := _unix_time(before)) is None:
            raise ConfigurationError("purge needs a time, such as before=datetime.now() - timedelta(days=90).")
        return self._store.purge(moment)

    def work(self, **options: Unpack[WorkerOptions]) -> None:
        """Serves the task queue, ``max_turns`` at a time, until Ctrl-C or SIGTERM. Turns then get time to end."""
        with ExitStack() as stack, suppress(KeyboardInterrupt):
            if threading.current_thread() is threading.main_thread():
                stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler))
            run_sync(self.awork(**options))

    async def awork(self, **options: Unpack[WorkerOptions]) -> None:
        """Like ``work``, until it is cancelled or ``until`` is set."""
        if self._temporal is None:
            raise ConfigurationError('A worker needs Temporal. Pass its address, such as temporal="localhost:7233".')
        from .temporal.worker import serve

        await serve(self.agent, self._store, self._temporal, **options)

    def close(self) -> None:
        """Stops the turns that run in this process, and closes the connections."""
        run_sync(self.aclose())

    async def aclose(self) -> None:
        """Like ``close``, for async code."""
        require_loop()
        await self._turns.close()
        await self._store.database.threads.run(self._store.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


def _check_limit(limit: int) -> int:
    if not isinstance(limit, int) or not 1 <= limit <= _MAX_PAGE:
        raise ConfigurationError(f"limit must be from 1 to {_MAX_PAGE:,}, not {limit!r}.")
    return limit


def _unix_time(moment: datetime | float | None) -> float | None:
    if isinstance(moment, datetime):
        return moment.timestamp()
    if moment is not None and not isinstance(moment, int | float):
        raise ConfigurationError(f"A time is a datetime or a Unix time, not {type(moment).__name__}.")
    return moment
