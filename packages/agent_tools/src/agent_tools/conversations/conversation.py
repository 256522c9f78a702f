"""One stored conversation.

The object is only a handle: it keeps no messages or state, and any number of them, in any process, may name the same
conversation. Each method is one transaction or one turn.
"""

from __future__ import annotations

import asyncio
import time
import uuid
from collections.abc import Callable, Coroutine, Generator, Mapping
from contextlib import aclosing, suppress
from copy import copy
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar, Unpack

from attrs import evolve

from agent_core import ConfigurationError, Context, Event, Result, RunFinished
from agent_core.extend import Events, run_sync
from agent_core.extend.plumbing import Waiter, explains_arguments, in_thread, sole_use_of_loop

from ..records.pending import open_calls
from ..runtime.decisions import approve, deny, supply
from ..runtime.guard import clear_untrusted
from ..runtime.handoffs import Team
from ..runtime.waits import signal
from ..runtime.workflows import portable_input
from ..tools.groups import set_group
from .errors import ConversationBusyError, busy
from .info import ConversationInfo, ConversationStatus, Ref, Snapshot, Step, Versions
from .queue import enqueued, for_export, has_queue, queued
from .transcript import as_json, transcript
from .turns import AsyncTurnStream, Turn, TurnOptions, TurnRequest, Turns, TurnStream, pulled
from .versions import Replacement, forked

if TYPE_CHECKING:
    from .sql.search import Hit
    from .sql.store import Store

OutputT = TypeVar("OutputT")
AppsOptions = Callable[["Conversation[Any]"], Coroutine[Any, Any, TurnOptions]]

# At six bytes for each character, an owner and an id together still fit an index entry of PostgreSQL.
_MAX_NAME_CHARS = 200
_MAX_TITLE_CHARS = 500


class Conversation(Generic[OutputT]):
    """One stored conversation, which you get from ``Conversations``.

    Methods without an async twin are short, but they block. In async code, call them with ``asyncio.to_thread``.
    """

    def __init__(self, store: Store, turns: Turns, team: Team, owner: str, ref: Ref, of_app: AppsOptions) -> None:
        self.id, self.owner, self._apps_options = ref.id, owner, of_app
        self._store, self._turns, self._team, self._ref = store, turns, team, ref
        self._replacing: Replacement | None = None
        self._key: str | None = None
        self._by_app = False

    def __repr__(self) -> str:
        return f"Conversation({self.id!r}, owner={self.owner!r})"

    @property
    def info(self) -> ConversationInfo:
        """Its id, owner, title and times, as they are stored now."""
        return self._store.info(self._ref)

    @property
    def status(self) -> ConversationStatus:
        """One of "idle", "running", "waiting", "failed" and "unfinished".

        It has failed if its last turn raised. It is unfinished if that turn was stopped or cut short, lost its
        process, or has its decisions and has not been resumed.
        """
        return "running" if self.is_running() else self.info.status

    @property
    def error(self) -> str | None:
        """Why its last turn failed, or None."""
        return self.info.error

    @property
    def context(self) -> Context:
        """As it is stored now."""
        return self._store.load(self._ref)

    def steps(self) -> tuple[Step, ...]:
        """Each model call that was made for it, in order: those of summaries, sub-agents and other versions too.

        A step's ``error``, like the conversation's, names a library's exception only by its type.
        """
        return self._store.steps(self._ref)

    def send(self, input: Any, **options: Unpack[TurnOptions]) -> Result[OutputT]:
        """Runs one turn. Calls that still wait for a decision are closed as not run."""
        return run_sync(self.asend(input, **options), Waiter())

    async def asend(self, input: Any, **options: Unpack[TurnOptions]) -> Result[OutputT]:
        """Like ``send``, for async code."""
        request = TurnRequest(input, options, streaming=False, replacing=self._replacing, is_alone=sole_use_of_loop())
        async with aclosing(self._attend(request)) as events:
            async for event in events:
                if isinstance(event, RunFinished):
                    result = event.result
        return result

    def resume(self, **options: Unpack[TurnOptions]) -> Result[OutputT]:
        """Carries on after a decision, an error, a cancellation or a crash."""
        return self.send(None, **options)

    async def aresume(self, **options: Unpack[TurnOptions]) -> Result[OutputT]:
        """Like ``resume``, for async code."""
        return await self.asend(None, **options)

    def edit(self, index: int, input: Any, **options: Unpack[TurnOptions]) -> Result[OutputT]:
        """Runs a turn with this input in place of the user message ``context.messages[index]``.

        That message and all after it stay stored as another version. Calls that were made are not undone.
        """
        return run_sync(self.aedit(index, input, **options), Waiter())

    async def aedit(self, index: int, input: Any, **options: Unpack[TurnOptions]) -> Result[OutputT]:
        """Like ``edit``, for async code."""
        if input is None:
            raise ConfigurationError("edit needs an input. To take the message back, use withdraw.")
        return await replacing(self, index, {}).asend(input, **options)

    def regenerate(self, **options: Unpack[TurnOptions]) -> Result[OutputT]:
        """Answers the latest user message again. The earlier answer stays stored as another version."""
        return run_sync(self.aregenerate(**options), Waiter())

    async def aregenerate(self, **options: Unpack[TurnOptions]) -> Result[OutputT]:
        """Like ``regenerate``, for async code."""
        return await replacing(self, None, {}).asend(None, **options)

    def withdraw(self, index: int) -> None:
        """Sets a user message, or the first reply to one, aside with all that follows, and rewinds the state.

        The next turn begins another version there.
        """
        withdraw(self, index, {})

    @property
    def versions(self) -> tuple[Versions, ...]:
        """The places in the current version at which there are others, in order."""
        return self._store.versions(self._ref)

    def switch_version(self, index: int, version: int) -> None:
        """Goes on in another of the ``versions`` at this index, with its messages and its state."""
        switch_version(self, index, version, {})

    def _require_no_turn(self) -> None:
        """The database does not know of a turn that waits for a worker."""
        if run_sync(self._turns.find(self._ref)):
            raise busy(self.id)

    def stream(self, input: Any = None, **options: Unpack[TurnOptions]) -> Generator[Event, None, None]:
        """``send``, or with no input ``resume``, as events. Closing the generator stops the run."""
        request = TurnRequest(input, options, streaming=True, replacing=self._replacing)
        return TurnStream(pulled(self._attend(request), Waiter(comes_back=True)), request.reader)

    def astream(self, input: Any = None, **options: Unpack[TurnOptions]) -> AsyncTurnStream:
        """Like ``stream``, for async code. ``async with`` closes it."""
        request = TurnRequest(input, options, streaming=True, replacing=self._replacing)
        return AsyncTurnStream(self._attend(request), request.reader)

    async def _start(self, request: TurnRequest) -> Turn:
        if request.has_deps and request.input is None and not (request.by_app or request.replacing):
            with suppress(Exception):  # The app's turn stays its own only if its deps are known to be the same.
                deps = (await self._apps_options(self)).get("deps")
                request = evolve(request, by_app=bool(deps == request.options["deps"]))
        input = portable_input(self._team.entry, request.input)
        return await self._turns.start(self._ref, request if input is request.input else evolve(request, input=input))

    async def _attend(self, request: TurnRequest) -> Events:
        turn = await self._start(request)
        try:
            async with aclosing(turn.events(joining=False)) as events:
                async for event in events:
                    if not isinstance(event, Snapshot):
                        request.reader.wants_event = False
                        yield event
                        request.reader.wants_event = True
        except (asyncio.CancelledError, GeneratorExit):
            await turn.cancel()
            await turn.wait()
            raise

    def start(self, input: Any = None, **options: Unpack[TurnOptions]) -> Generator[Event, None, None]:
        """Begins a turn that goes on by itself. Returns what ``watch`` would, which need not be read."""
        return pulled(run_sync(self.astart(input, **options)))

    async def astart(self, input: Any = None, **options: Unpack[TurnOptions]) -> Events:
        """Like ``start``, for async code."""
        request = TurnRequest(
            input, options, True, self._replacing, key=self._key, in_background=True, by_app=self._by_app
        )
        turn = await self._start(request)
        return turn.events(joining=True)

    def watch(self) -> Generator[Event, None, None]:
        """A ``Snapshot``, then all that the live run has done since, up to its end. Leaving stops nothing."""
        return pulled(self.awatch())

    async def awatch(self) -> Events:
        """Like ``watch``, for async code."""
        shown: Context | None = None
        while (turn := await self._turns.find(self._ref)) is None:
            # Of a run in another process, without Temporal, there is only what it saves.
            standing = await in_thread(self._store.standing, self._ref)
            if (context := await in_thread(self._store.load, self._ref)) != shown:
                yield Snapshot(shown := context)
            if not standing.running:
                return
            await self._store.watcher.change_from(self._ref.key, standing)
        async with aclosing(turn.events(joining=True)) as events:
            async for event in events:
                yield event

    def is_running(self) -> bool:
        """Whether a turn is queued or going on, in any process."""
        return self._store.is_running(self._ref) or run_sync(self._turns.find(self._ref)) is not None

    def cancel(self) -> bool:
        """Asks the live run to stop, without waiting, or stops a job that waits for a time or a signal.

        False if there is neither. No worker goes on with it, but ``resume`` does.
        """
        if turn := run_sync(self._turns.find(self._ref)):
            run_sync(turn.cancel())
            return True
        return self._store.changes.ask_to_stop(self._ref)

    def approve(self, call_id: str, arguments: Mapping[str, Any] | None = None, *, by: str | None = None) -> None:
        """Like ``deny`` and ``supply``, it records the decision, and ``by`` whom. ``resume`` acts on it."""
        self._decide(lambda context: approve(context, call_id, arguments, by=by))

    def deny(self, call_id: str, reason: str = "", *, by: str | None = None) -> None:
        """Refuses a waiting call. On ``resume``, the model is told the reason."""
        self._decide(lambda context: deny(context, call_id, reason, by=by))

    def supply(self, call_id: str, value: Any, *, by: str | None = None) -> None:
        """Gives a waiting call its result. On ``resume``, the model is sent it."""
        self._decide(lambda context: supply(context, call_id, value, by=by))

    def _decide(self, decision: Callable[[Context], Context]) -> None:
        self._store.changes.set_state(self._ref, decision, only_idle=True)

    def signal(self, name: str, value: Any = None, *, key: str | None = None) -> None:
        """Leaves a value for one ``wait_for`` of that name, at any time. Of several with one ``key``, one counts."""
        self._post(lambda context: signal(context, name, value, key=key))

    def enqueue(self, input: Any, *, key: str | None = None, model: str | None = None) -> None:
        """Leaves a message, which a worker answers once the turn and its waiting calls are over. It is never busy.

        Of several with one ``key``, one counts. ``model`` is the name of one of the worker's models. The input is
        stored, so a template gets a record in it as a dict, unless its ``input`` names the type.
        """
        input = portable_input(self._team.entry, input)
        self._post(lambda context: enqueued(context, input, key, model))

    @property
    def queued(self) -> list[Any]:
        """The inputs that wait for their turn, oldest first."""
        return [message.input for message in queued(self.context)]

    def dequeue(self) -> Any:
        """Takes out the oldest queued input and gives it, or None. No turn may be running.

        A message whose turn cannot begin holds up the queue until ``resume`` answers it, or this takes it out. Each
        ``enqueue`` tries it again. Its ``key`` stays used.
        """
        return dequeue(self, None)

    def _post(self, change: Callable[[Context], Context]) -> None:
        self._store.changes.set_state(self._ref, change, only_idle=False, wakes=True)
        run_sync(self._turns.set_alarm(self._ref, time.time()))

    def set_group(self, name: str, enabled: bool) -> None:
        """A live run follows the switch from its next step."""
        if name not in (names := [group.name for group in self._team.groups]):
            raise ConfigurationError(f"The agent has no group {name!r}. Its groups: {', '.join(names) or 'none'}.")
        self._store.changes.set_state(self._ref, lambda context: set_group(context, name, enabled), only_idle=False)

    def clear_untrusted(self) -> None:
        """Vouches for all that the conversation holds, for the guard. It must not be running."""
        self._store.changes.set_state(self._ref, clear_untrusted, only_idle=True)

    @explains_arguments
    def set_state(self, changes: Mapping[str, Any]) -> None:
        """Sets keys of your own in the context's state, such as ``myapp.model``. None removes one."""
        self._store.changes.set_state(self._ref, lambda context: context.with_state(changes), only_idle=False)

    def rename(self, title: str) -> None:
        """Sets its title."""
        self._store.changes.rename(self._ref, _check_title(title))

    def fork(
        self, *, id: str | None = None, title: str | None = None, messages: int | None = None
    ) -> Conversation[OutputT]:
        """A copy with the same owner, of all or of the first ``messages``.

        It has the latest state. Calls that the original would run unasked are closed in the copy.
        """
        if title is None:
            title = self.info.title
        ref = create(self._store, self.owner, id, title, forked(self.context, messages), self._ref)
        return Conversation(self._store, self._turns, self._team, self.owner, ref, self._apps_options)

    def export(self, format: Literal["json", "markdown"] = "json") -> str:
        """With its title and all its versions. ``Context.from_json`` reads the current one from the JSON."""
        if format not in ("json", "markdown"):
            raise ConfigurationError(f"format must be 'json' or 'markdown', not {format!r}.")
        return export(self, format, lambda context: context)

    def delete(self) -> None:
        """Removes it, and stops a live run. What its model calls cost still counts against the owner."""
        self.cancel()
        self._store.erasure.delete(self._ref)


def decide(chat: Conversation[Any], decision: Callable[[Context], Context]) -> None:
    """Records the decisions that the function makes, in one transaction with what it reads."""
    chat._decide(decision)


async def next_change(chat: Conversation[Any]) -> Callable[[], Coroutine[Any, Any, None]]:
    """Gives a function that waits until any process has changed the conversation from how it stands now."""
    standing = await in_thread(chat._store.standing, chat._ref)
    return partial(chat._store.watcher.change_from, chat._ref.key, standing)


def replacing(chat: Conversation[OutputT], index: int | None, state: Mapping[str, Any]) -> Conversation[OutputT]:
    """A handle whose turns each begin another version, as ``Replacement`` describes."""
    handle = copy(chat)
    handle._replacing = Replacement(index, state)
    return handle


def keyed(chat: Conversation[OutputT], key: str | None) -> Conversation[OutputT]:
    """A handle whose ``start`` does nothing if a turn with this key has stored a message."""
    handle = copy(chat)
    handle._key = key
    return handle


def of_app(chat: Conversation[OutputT]) -> Conversation[OutputT]:
    """A handle whose ``start`` is given the deps that the store's chat app makes."""
    handle = copy(chat)
    handle._by_app = True
    return handle


def export(chat: Conversation[Any], format: str, shown: Callable[[Context], Context]) -> str:
    """``Conversation.export``, of what ``shown`` makes of each version."""
    context, others = chat._store.load_all(chat._ref)
    others = [other._replace(ending=shown(other.ending)) for other in others]
    info = chat.info
    return (as_json if format == "json" else transcript)(info.title, shown(for_export(context, info.status)), others)


def go_to_hit(chat: Conversation[Any], words: str, state: Mapping[str, Any]) -> Hit | None:
    """Where a search finds the words. That version is made current, unless work under way would be set aside."""
    hit, way = chat._store.hit(chat._ref, words) or (None, [])
    if way and (chat.is_running() or open_calls(context := chat.context) or has_queue(context)):
        raise ConversationBusyError("The words are in another version. Open the result again once this turn is over.")
    for index, version in way:
        switch_version(chat, index, version, state)
    return hit


def switch_version(chat: Conversation[Any], index: int, version: int, state: Mapping[str, Any]) -> None:
    """``Conversation.switch_version``, with changes to that version's state."""
    chat._require_no_turn()
    chat._store.changes.switch_version(chat._ref, index, version, state)


def dequeue(chat: Conversation[Any], id: str | None) -> Any:
    """``Conversation.dequeue``, for the message with this id if one is given."""
    input = chat._store.changes.dequeue(chat._ref, id)
    run_sync(chat._turns.set_alarm(chat._ref, time.time()))
    return input


def withdraw(chat: Conversation[Any], index: int, state: Mapping[str, Any]) -> None:
    """``Conversation.withdraw``, with changes to the rewound state."""
    chat._require_no_turn()
    chat._store.changes.withdraw(chat._ref, index, state)


def create(store: Store, owner: str, id: str | None, title: str, context: Context, source: Ref | None = None) -> Ref:
    id = uuid.uuid4().hex if id is None else check_id(id)
    if ref := store.changes.create(check_owner(owner), id, _check_title(title), context, source):
        return ref
    raise ConfigurationError(f"There is already a conversation {id!r}. Open it, or choose another id.")


def check_id(id: str) -> str:
    if id == "":
        raise ConfigurationError("A conversation's id must not be empty.")
    return _check_text("id", id, _MAX_NAME_CHARS)


def check_owner(owner: str) -> str:
    return _check_text("owner", owner, _MAX_NAME_CHARS)


def _check_title(title: str) -> str:
    return _check_text("title", title, _MAX_TITLE_CHARS)


def _check_text(what: str, value: object, limit: int) -> str:
    if not isinstance(value, str):
        raise ConfigurationError(f"A conversation's {what} must be a str, not {type(value).__name__}.")
    if len(value) > limit:
        raise ConfigurationError(f"A conversation's {what} may have {limit} characters, and this has {len(value):,}.")
    return value
