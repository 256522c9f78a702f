"""An agent's stored conversations: the store's public face.

Every lookup is by owner, so one owner never sees another's. SQLAlchemy and Temporal are imported only when a store is
made, since they are extras.
"""

from __future__ import annotations

import asyncio
import math
import os
import signal
import threading
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from datetime import datetime
from typing import TYPE_CHECKING, Any, Generic, Self, TypedDict, Unpack

from agent_core import Agent, ConfigurationError, Context, ContextProtocol, Model
from agent_core.extend import Charge, Events, run_sync
from agent_core.extend.plumbing import MaybeAwaitable, OptionTypeError, in_thread, require_extra, require_loop, resolve

from ..runtime.handoffs import Team
from ..sources.cache import forget_results
from ..tools.toolbox import Toolbox, workflow_in
from .conversation import Conversation, OutputT, check_id, check_owner, create
from .errors import ConversationNotFoundError
from .info import STATUSES, ConversationStatus, Page, Ref, UsageReport
from .turns import TurnOptions, TurnRequest, Turns

if TYPE_CHECKING:
    from sqlalchemy import Engine
    from temporalio.client import Client

    from .temporal.client import TemporalTurns
    from .waker import Waker

_DEFAULT_QUEUE = "agent-core"
_MAX_PAGE = 1000
_WAKER_OPTIONS = ("turn_options", "max_turns", "max_attempts", "until")


class WorkerOptions(TypedDict, total=False):
    models: Sequence[Model]
    """Those that clients may pass as a ``Model``, besides the agent's own."""
    tools: Sequence[Any]
    """The tools and groups that clients may pass as a turn's ``tools``."""
    deps: Callable[[Any], Any] | None
    """Makes a turn's deps from the JSON data that the client gave."""
    turn_options: Callable[[Conversation[Any]], MaybeAwaitable[TurnOptions]] | None
    """Gives the options, such as ``deps``, of a turn that nobody asked for."""
    max_turns: int
    max_attempts: int
    """How often a turn that keeps losing its process is resumed, before it has failed. 5 by default."""
    until: asyncio.Event | None
    on_ready: Callable[[], object] | None


class Conversations(Generic[OutputT]):
    """An agent's conversations, saved at each step. One object serves all threads and event loops.

    An ``Engine`` for PostgreSQL may use psycopg or psycopg2. The store keeps one of its connections for locks, uses the
    schema of ``search_path``, and leaves it open. It opens an SQLite file itself, in WAL mode. A statement waits up to
    30 s for another program's lock.

    Args:
        agent: The agent that answers.
        url: An SQLite file or a PostgreSQL database, or a SQLAlchemy ``Engine`` for either.
        migrate: Whether to make or upgrade the tables. If not, `agent-core db upgrade` must have done so.
        temporal: An address or a ``temporalio`` client. With it, turns run on Temporal's workers.
        task_queue: Names the workers that run its turns. By default the agent's name does, so keep that while jobs
            wait. Temporal's own queue is "agent-core" by default, except for a workflow.
        record: Whether the turns that run in this process keep the body of each request, for ``steps()``.

    Example:
        >>> with Conversations(Agent("anthropic:claude-sonnet-5-5"), "sqlite:///chats.db") as conversations:
        ...     conversations.open("trip", owner="ada").send("What is the capital of France?").text
        'Paris.'
    """

    def __init__(
        self,
        agent: Agent[OutputT],
        url: str | os.PathLike[str] | Engine = "sqlite:///conversations.db",
        *,
        migrate: bool = True,
        temporal: str | Client | None = None,
        task_queue: str | None = None,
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
        self._store = Store.open(url, migrate=migrate)
        self._store.keeps_bodies, self._store.task_queue = record, task_queue or default_queue(agent)
        self._temporal: TemporalTurns | None = None
        if temporal:
            from .temporal import client

            # Release 0.2, which had no workflows, may have left turns in this one.
            task_queue = task_queue or (default_queue(agent) if is_workflow(agent) else _DEFAULT_QUEUE)
            self._temporal = client.TemporalTurns(agent, self._store, temporal, task_queue)
        self._turns: Turns = self._temporal or LocalTurns(agent, self._store)
        self._apps_options: list[WorkerOptions] = []

    def open(self, id: str, *, owner: str = "") -> Conversation[OutputT]:
        """Makes it if it is new. Each owner has ids of their own."""
        ref = self._store.find(check_owner(owner), check_id(id)) or self._store.changes.create(owner, id, "", Context())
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
        """A new one, by default empty and with a random id. Unlike a fork, it keeps a context's timers and queue."""
        if context is not None and not hasattr(context, "with_state"):
            raise ConfigurationError("context must be a Context. Read an export with Context.from_json.")
        start = Context() if context is None else Context(context.messages, context.state)
        return self._handle(owner, create(self._store, owner, id, title, start))

    def _handle(self, owner: str, ref: Ref) -> Conversation[OutputT]:
        return Conversation(self._store, self._turns, self._team, owner, ref, self._of_app)

    async def _of_app(self, chat: Conversation[Any]) -> TurnOptions:
        """Of two apps, either may have begun the turn, and the other's deps may allow more."""
        make = self._apps_options[0].get("turn_options") if len(self._apps_options) == 1 else None
        return await resolve(make(chat)) if make else TurnOptions()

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
        """Like ``list``, of those that hold all the words, in any form and any version.

        With ``partial`` the last may be only the start of a word, as while someone types.

        Chinese, Japanese and Thai match by pairs of characters. The index takes 64 characters of a word, and 500 kB of
        a message's distinct words.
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
        """Removes all that is the owner's, with what they have spent, and gives the number of conversations.

        What ``cached`` tools keep for them goes too. In other processes it lasts until it expires.
        """
        try:
            return self._store.erasure.erase(check_owner(owner))
        finally:
            forget_results(owner)

    def purge(self, *, before: datetime | float) -> int:
        """Removes the conversations of all owners that last changed before then, unless they are running.

        The record of what they cost goes too. Gives how many there were.
        """
        if (moment := _unix_time(before)) is None:
            raise ConfigurationError("purge needs a time, such as before=datetime.now() - timedelta(days=90).")
        return self._store.erasure.purge(moment)

    def work(self, **options: Unpack[WorkerOptions]) -> None:
        """Runs turns as they fall due, ``max_turns`` at a time, until Ctrl-C or SIGTERM.

        Running calls then have 30 s to end, and their turns are left to the next worker. On Temporal, a turn that a
        client asked for may still begin calls for the first 10 s.

        Due are timers, signals, queued messages and turns whose process died. On Temporal it runs all other turns too.

        For Temporal's turns, ``models`` and ``tools`` are those that a client may name, and ``deps`` makes the real
        ones from its JSON data. ``on_ready`` is called once the worker has connected.
        """
        with ExitStack() as stack, suppress(KeyboardInterrupt):
            if threading.current_thread() is threading.main_thread():
                stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler))
            run_sync(self.awork(**options))

    async def awork(self, **options: Unpack[WorkerOptions]) -> None:
        """Like ``work``, until it is cancelled or ``until`` is set."""
        waker, until = self._waker(options, streaming=True), options.get("until") or asyncio.Event()
        if self._temporal:
            from .temporal.worker import serve

            served: Any = {name: value for name, value in options.items() if name not in _WAKER_OPTIONS}
            await serve(self.agent, self._temporal, waker, until, **served)
            return
        if on_ready := options.get("on_ready"):
            on_ready()
        await waker.work(until)

    @asynccontextmanager
    async def lifespan(self, app: object = None, **options: Unpack[WorkerOptions]) -> AsyncIterator[None]:
        """For a web app's ``lifespan=``: runs ``awork`` while the app is up, and then closes the store.

        If the worker cannot start, nor does the app. At the end, turns that ``start`` began are treated as its own.
        One that was given options other than ``deps`` gets the 30 s, and is then stopped.
        """
        from .worker import LocalTurns

        options["until"] = stop = options.get("until") or asyncio.Event()
        ready, on_ready = asyncio.Event(), options.get("on_ready")

        def tell() -> None:
            if on_ready:
                on_ready()
            ready.set()

        options["on_ready"] = tell
        async with self:
            work = asyncio.create_task(self.awork(**options))
            work.add_done_callback(lambda _: ready.set())
            try:
                await ready.wait()
                if work.done():
                    work.result()
                yield
            finally:
                stop.set()
                if isinstance(self._turns, LocalTurns):
                    await self._turns.hand_over()
                await work

    def run_due(self, **options: Unpack[WorkerOptions]) -> int:
        """Runs all that is due, waits for it, and gives the number of turns. It takes the options of ``work``.

        A turn that fails raises nothing here: see its conversation's ``status``. On Temporal the workers run the turns.
        """
        return run_sync(self.arun_due(**options))

    async def arun_due(self, **options: Unpack[WorkerOptions]) -> int:
        """Like ``run_due``, for async code."""
        return await self._waker(options, streaming=False).run_due()

    def _offer_models(self, options: WorkerOptions) -> None:
        from .worker import LocalTurns

        if isinstance(self._turns, LocalTurns):  # On Temporal they are for the worker that takes the turn.
            self._turns.agent.models |= {model.name: model for model in options.get("models", ())}

    def _waker(self, options: WorkerOptions, *, streaming: bool, by_app: bool = False) -> Waker:
        from .waker import Waker
        from .worker import LocalTurns

        if unknown := options.keys() - WorkerOptions.__annotations__.keys():
            known = ", ".join(WorkerOptions.__annotations__)
            raise OptionTypeError(f"A worker has no option {', '.join(unknown)}. Use {known}.")
        if (max_turns := options.get("max_turns", 100)) < 1:
            raise ConfigurationError(f"max_turns must be at least 1, not {max_turns}.")
        self._offer_models(options)
        # On Temporal the deps are for the worker that takes the turn.
        make_deps = options.get("deps") if isinstance(self._turns, LocalTurns) else None

        async def request_for(owner: str, ref: Ref) -> TurnRequest:
            made, make_options = TurnOptions(), options.get("turn_options") or self._of_app
            made |= await resolve(await in_thread(make_options, self._handle(owner, ref)))
            has_deps = made.get("deps") is not None
            if make_deps:
                made["deps"] = await in_thread(make_deps, made.get("deps"))
            return TurnRequest(None, made, streaming, in_background=True, is_due=True, has_deps=has_deps, by_app=by_app)

        return Waker(self._store, self._turns, request_for, max_turns, options.get("max_attempts", 5))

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


def include_name(name: str | None, type_: str, parent_names: object = None) -> bool:
    """Alembic's ``include_name`` filter. It keeps autogenerate from proposing to drop the store's tables."""
    from .sql.migrations import table_names

    return type_ != "table" or name not in table_names()


def default_queue(agent: Agent[Any]) -> str:
    """So that agents which share a database never run each other's jobs."""
    return _DEFAULT_QUEUE if agent.name == "agent" else f"{_DEFAULT_QUEUE}:{agent.name}"


def is_workflow(agent: Agent[Any]) -> bool:
    return workflow_in(Toolbox.of(agent.tools)) is not None


def queue_of(store: Conversations[Any]) -> str:
    return (store._temporal or store._store).task_queue


def tell_workers(store: Conversations[Any], options: WorkerOptions) -> None:
    """Has this store's workers go on with an app's turns as the app itself would."""
    store._apps_options.append(options)
    store._offer_models(options)


async def start_due(store: Conversations[Any], chat: Conversation[Any], options: WorkerOptions) -> Events | None:
    """For the chat app: starts one conversation's turn if it is due, and gives what ``watch`` would."""
    turn = await store._waker(options, streaming=True, by_app=True).start(chat._ref.key)
    return turn.events(joining=True) if turn else None


def holding(store: Conversations[Any], owner: str, keys: Sequence[str]) -> dict[str, Conversation[Any]]:
    """For each of these keys, the owner's latest conversation whose state has it."""
    from .sql import listing

    found = listing.holding(store._store.database, check_owner(owner), keys)
    return {key: store._handle(owner, ref) for key, ref in found.items()}


def charge(store: Conversations[Any], owner: str, charges: Sequence[Charge]) -> None:
    """Enters an owner's model calls that belong to no conversation."""
    from .sql import saving

    saving.charge_owner(store._store, owner, charges)


def _check_limit(limit: int) -> int:
    if not isinstance(limit, int) or not 1 <= limit <= _MAX_PAGE:
        raise ConfigurationError(f"limit must be from 1 to {_MAX_PAGE:,}, not {limit!r}.")
    return limit


def _unix_time(moment: datetime | float | None) -> float | None:
    if isinstance(moment, datetime):
        return moment.timestamp()
    if isinstance(moment, bool) or not isinstance(moment, int | float | None):
        raise ConfigurationError(f"A time is a datetime or a Unix time, not {type(moment).__name__}.")
    if moment is not None and math.isnan(moment):  # PostgreSQL takes it to be later than any time.
        raise ConfigurationError("A time cannot be NaN.")
    return moment
