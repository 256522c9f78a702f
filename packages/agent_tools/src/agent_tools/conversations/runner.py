"""Runs one turn of a stored conversation, here or on Temporal: claims it, saves each checkpoint, and lets it go.

A call is committed as started before it runs. The event loop waits for no lock, and for the disk only while a sync
caller's turn is all that it has to do. A step that the database did not take is kept and saved later. An edit or a
regenerate changes nothing until its first message is saved, in the transaction that sets the old version aside.
"""

from __future__ import annotations

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

from attrs import evolve

from agent_core import (
    Agent,
    ConfigurationError,
    Context,
    ContextError,
    Event,
    GuardrailError,
    Hook,
    Model,
    ModelFinished,
    PromptError,
    Request,
    Result,
    Run,
    RunFinished,
    Usage,
)
from agent_core.extend import JSONObject
from agent_core.extend.plumbing import Emit, cached_property
from agent_core.extend.storage import ModelCall, added_charges, state_changes, turn_model

from ..records.exceptions import safe_text
from ..records.parts import calls_in
from ..records.pending import open_calls
from ..runtime.waits import INBOX, inbox
from ..tools.toolbox import Toolbox
from .errors import ConversationBusyError, ConversationNotFoundError, StoreError
from .info import ConversationStatus, Ref, Snapshot, is_answer
from .jobs import KeptJob
from .queue import Queued, due_at, has_key, is_cut_off, keeping_key, queued
from .recording import MAX_ERROR_CHARS, Record, Recorder
from .sql import saving
from .sql.database import WouldWaitError, at_once
from .sql.reading import Standing
from .sql.rows import Head, new_token
from .sql.saving import Admit, Branch, Ending, Step
from .sql.store import Store
from .threads import call_in
from .turns import EXTRA_INSTRUCTIONS, EventReader, TurnOptions, TurnRequest
from .versions import Replacement

T = TypeVar("T")

# PostgreSQL frees the locks of a process a moment after it has died.
_PATIENCE_SECONDS = 0.5
# How long a turn waits for a database that is restarting, before it ends and leaves its step to be saved later.
_OUTAGE_SECONDS = 20.0
_RETRY_SECONDS = 0.2
_STATUS_AFTER: dict[str, ConversationStatus] = {"done": "idle", "paused": "waiting"}

_HAD_DEPS = f"{INBOX}had_deps"
_NO_DEPS = (
    "Nothing was run: the conversation's last turn had deps, which are never stored. Give the worker turn_options= to "
    "make them, then resume the conversation with deps=."
)

_current: ContextVar[TurnRunner] = ContextVar("agent_tools.runner")


def current_owner() -> str:
    """Of the turn that this code runs in, even in an agent that a tool runs with no ``parent``. Outside any, ""."""
    return runner.owner if (runner := _current.get(None)) else ""


class _Saving(Hook):
    async def on_checkpoint(self, run: Run) -> None:
        await _current.get().checkpoint(run)


class _ExtraInstructions(Hook):
    async def after_render(self, run: Run, request: Request) -> Request | None:
        text = run.context.state.get(EXTRA_INSTRUCTIONS)
        if not text or request.purpose != "reply":
            return None
        return evolve(request, instructions=f"{request.instructions}\n\n{text}".lstrip())


class SavingAgent:
    """An agent as runners need it. Saving is its last hook, so that it saves what the others have changed."""

    def __init__(self, agent: Agent[Any], models: Sequence[Model] = ()) -> None:
        """``models`` are a worker's. A turn that was sent to one of them resumes on it."""
        self._plain = agent.copy(hooks=[*agent.hooks, _Saving()])
        self.models = {model.name: model for model in (agent.model, *models)}

    def options(self, request: TurnRequest, context: Context) -> TurnOptions:
        if request.input is not None or request.options.get("model"):
            return request.options
        # Another answer is a new turn, although it has no input.
        model = self._plain.model if request.replacing else self._other_model(turn_model(context))
        return request.options | {"model": model}

    def _other_model(self, name: str | None) -> Model | None:
        model = self.models.get(name or "")
        return None if model is self._plain.model else model

    def answering(self, request: TurnRequest, message: Queued) -> TurnRequest:
        if message.model and message.model not in self.models:
            raise ConfigurationError(f"A queued message is for {message.model}. Add it to the worker's models.")
        model = self.models[message.model] if message.model else request.options.get("model")
        return evolve(request, input=message.input, options=request.options | {"model": model})

    def for_turn(self, context: Context) -> Agent[Any]:
        """A hook that sees requests makes each model call dearer, so only a conversation that needs one gets it."""
        return self._instructed if context.state.get(EXTRA_INSTRUCTIONS) else self._plain

    def starts_calls_at_once(self, run: Run) -> bool:
        """Whether the last message has calls, and no hook, rule or switch has a say before they are marked started."""
        calls = open_calls(run.context)
        if not calls or run.agent is not self._plain or len(run.hooks) > 1 or run.options["tools"]:
            return False
        return all(call.name in self._unconditional_tools for call in calls)

    @cached_property
    def _instructed(self) -> Agent[Any]:
        return self._plain.copy(hooks=[_ExtraInstructions(), *self._plain.hooks])

    @cached_property
    def _unconditional_tools(self) -> set[str]:
        toolbox = Toolbox.of(self._plain.tools)
        if toolbox.groups:  # Each is asked for its tools before any call, which may take long.
            return set()
        return {tool.name for tool in toolbox.tools if not tool.needs_approval}


class TurnRunner:
    def __init__(
        self, agent: SavingAgent, store: Store, ref: Ref, emit: Emit, is_alone: Callable[[], bool] = lambda: False
    ) -> None:
        self.token = new_token()
        self._agent, self._store, self._ref, self._emit = agent, store, ref, emit
        self._is_alone = is_alone
        self._saving = asyncio.Lock()
        self._stopped = self._abandoned = self._has_saved = False
        self._task: asyncio.Task[Result[Any]] | None = None
        self._run: Run | None = None
        self._saved: Context
        self._branch: Branch | None = None
        """Until the turn has begun the version that it was asked for."""
        self._revision: int
        self.conversation_id, self.owner = ref.id, ""
        self._recorder = Recorder(keeps_bodies=store.keeps_bodies)
        self._records: list[Record] = []
        """Of the model calls that no step has saved yet."""
        self._status: ConversationStatus = "running"
        """As it is stored. A turn that ends with an answer has saved that with its status, and needs no more."""
        self._ending: Ending | None = None
        """The status and the error to leave. Until the turn begins, they are those that it found."""
        self._found: Head
        self._is_due = False
        self._answering: str | None = None
        """The state key of the queued message that is the turn's input, until that is in the log."""
        self._notes: dict[str, Any] = {}
        """Changes to the state that go with the turn's first save."""
        self._key: str | None = None
        """The request's, until the turn's first message is in the log."""
        self.due: float | None = None
        """Once it is released: when the conversation next has work, as far as this turn knows."""
        self._charged_late = 0
        """How many model calls were entered after the conversation had been deleted."""
        self._failed: Step | None = None
        """The latest step, if saving it failed. The database may have it all the same."""
        self._give_up_at = 0.0
        self._reader: EventReader
        self._held: list[Event] | None = None
        """While a reply waits to be saved with the start of its first call, the events that tell of it wait too."""

    async def claim(self, admit: Admit | None = None, *, saves_at_once: bool = False, is_due: bool = False) -> None:
        """By default it must be idle. Call ``release`` afterwards, even if this fails.

        A turn that ``saves_at_once``, as one with an input does, may leave it to that save to mark it as running.
        """
        claimed = saving.reclaim(self._store, self._ref, self._adopt) if saves_at_once and not admit else None
        self._saved, head = claimed or await self._claim_anew(admit or self._store.require_idle)
        self._revision, self.owner = head.revision, head.owner
        self._status, self._ending = head.status if claimed else "running", Ending(head.status, head.error)
        self._found, self._is_due = head, is_due

    async def _in_store(self, work: Callable[[], T], then: Callable[[T], object] = lambda _: None) -> T:
        """Handing a transaction to a thread costs more than the transaction, and is needless if nobody else waits."""
        if self._store.database.is_local and self._is_alone():
            with suppress(WouldWaitError):
                then(result := at_once(work))
                return result
        return await self._store.database.threads.run(work, then)

    def _adopt(self, token: int) -> None:
        self.token = token

    async def _claim_anew(self, admit: Admit) -> tuple[Context, Head]:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            try:
                return await self._in_store(partial(saving.claim, self._store, self._ref, self.token, admit))
            except ConversationBusyError:
                if time.monotonic() > deadline:
                    raise
            await asyncio.sleep(0.05)

    async def release(self) -> None:
        # A turn that has saved nothing has done nothing, and its caller will send the message again.
        if self._failed and self._has_saved and not self._abandoned:
            self._store.owe(self._ref.key, partial(saving.save, self._store, self._failed))
        try:
            if (ending := self._ending) and not (self._failed or self._abandoned):
                self.due = None if ending.is_stalled else due_at(self._saved, ending.status)
                if ending != Ending(self._status):
                    with suppress(StoreError, ConversationBusyError, ConversationNotFoundError):
                        ending = ending._replace(due=self.due)
                        end = partial(saving.end_turn, self._store, self._ref, self.token, ending, self._records)
                        await self._in_store(end)
        finally:
            await self._store.database.release(self.token)

    def fail(self, error: Exception) -> None:
        is_stalled = self._is_due and (self._answering is not None or not self._has_saved)
        self._ending = Ending("failed", safe_text(error)[:MAX_ERROR_CHARS], is_stalled)

    def stop(self) -> None:
        """Ends the run with the status "cancelled"."""
        if self._task and not self._stopped:
            self._task.get_loop().call_soon(self._task.cancel)  # After its first step, or it would never begin.
        self._stopped = True

    def abandon(self) -> None:
        """Ends the run and saves no more, so that the next runner finds it as after a crash."""
        self._abandoned = True
        self.stop()

    async def run(self, request: TurnRequest) -> Result[Any]:
        if (request.is_due and not self._has_work()) or (request.key and has_key(self._saved, request.key)):
            self._emit(Snapshot(self._saved))
            return Result(None, "", "cancelled", Usage(), self._saved)
        self._note_deps(request)
        if request.replacing:
            await self._go_back(request.replacing, has_input=request.input is not None)
        self._ending, self._key = Ending("unfinished"), request.key
        try:
            result = await self._run_until_stopped(request)
        except Exception as error:
            if self._answering and self._run and isinstance(error, GuardrailError | PromptError):
                self._take_from_queue(self._run)  # It would be refused again, and hold up those behind it.
                await self._save(self._run)
            self.fail(error)
            raise
        self._ending = Ending(_STATUS_AFTER.get(result.status, "unfinished"))
        return result

    def _note_deps(self, request: TurnRequest) -> None:
        """A turn that nobody asked for must not go on without the deps that the conversation's last one was given."""
        has_deps, had_deps = request.options.get("deps") is not None, _HAD_DEPS in self._saved.state
        if request.is_due and had_deps and not has_deps:
            self.fail(error := ConfigurationError(_NO_DEPS))
            raise error
        if has_deps != had_deps and (has_deps or request.input is not None):
            self._notes[_HAD_DEPS] = has_deps or None

    def _has_work(self) -> bool:
        """Another worker may have done it since this one looked."""
        due = due_at(self._saved, self._found.status)
        is_awaited = self._found.due is not None or self._found.status == "running"
        return is_awaited and due is not None and due <= time.time()

    def _with_queued_input(self, request: TurnRequest) -> TurnRequest:
        if not request.is_due or open_calls(self._saved) or is_cut_off(self._saved, self._found.status):
            return request
        self._answering, message = next(queued(self._saved))
        return self._agent.answering(request, message)

    def _take_from_queue(self, run: Run) -> None:
        if self._answering:
            run.set_state({self._answering: None})
            self._answering = None

    async def _run_until_stopped(self, request: TurnRequest) -> Result[Any]:
        self._emit(Snapshot(self._saved))
        loop = asyncio.get_running_loop()
        work = self._task = loop.create_task(self._work(request))
        if self._stopped:
            loop.call_soon(work.cancel)

        def heed(standing: Standing | None) -> None:
            """Another process can only stop the run, or signal it, through the database."""
            if standing is None or standing.cancelled or standing.runner != self.token:
                call_in(loop, self.stop)
            elif standing.revision != self._revision:
                call_in(loop, partial(news.put_nowait, standing.revision))

        news = asyncio.Queue[int]()
        listening = loop.create_task(self._take_signals(news))
        unsubscribe = self._store.watcher.subscribe(self._ref.key, heed)
        try:
            return await work
        except asyncio.CancelledError:
            task = asyncio.current_task()
            if self._run is None or (task and task.cancelling()):
                raise
            # A cancelled loop keeps quiet if its last save fails, as it does when this runner has lost its place.
            if not self._abandoned:
                await self._save(self._run)
            return self._run.finish("cancelled").result
        finally:
            unsubscribe()
            listening.cancel()

    async def _take_signals(self, news: asyncio.Queue[int]) -> None:
        """Any save would find them too, but a wait may be racing a step that saves nothing for a long time."""
        seen = None
        while True:
            revision = await news.get()
            async with self._saving:
                run, saved = self._run, self._saved
                if revision in (seen, self._revision) or self._failed or self._branch:
                    continue
                if run and open_calls(run.context):
                    with suppress(StoreError, ConversationNotFoundError):
                        stored, seen = await self._in_store(partial(self._store.load, self._ref)), revision
                        new = {key: item for key, item in inbox(stored, "signal").items() if key not in saved.state}
                        if new and self._saved is saved:
                            self._saved = saved.with_state(new)
                            run.set_state(new)

    async def _go_back(self, replacement: Replacement, has_input: bool) -> None:
        position = replacement.position(self._saved.messages, has_input)
        if position < len(self._saved.messages):  # Otherwise there is no answer yet, and so nothing to replace.
            branch = partial(saving.branch, self._store, self._ref, self._saved, position)
            self._branch, start = await self._in_store(branch)
            self._saved = start.with_state(replacement.state)

    async def _work(self, request: TurnRequest) -> Result[Any]:
        _current.set(self)
        request = self._with_queued_input(request)
        agent, self._reader = self._agent.for_turn(self._saved), request.reader
        options = self._agent.options(request, self._saved)
        if not request.streaming:
            return await agent.arun(request.input, context=self._saved, keeper=self, **options)
        async with agent.astream(request.input, context=self._saved, keeper=self, **options) as events:
            async for event in events:
                if isinstance(event, RunFinished):
                    result = event.result
                elif self._held is not None:
                    self._held.append(event)
                else:
                    self._emit(event)
                    if isinstance(event, ModelFinished) and calls_in(event.message):
                        await self._reader.wait_while_away()
        return result

    def note_call(self, run: Run, call: ModelCall) -> None:
        self._records.append(self._recorder.record(run, call))

    def keep_job(self, name: str, title: str, stop: Callable[[], object]) -> Callable[[JSONObject], None]:
        return KeptJob(self._store, self._ref, name, title, stop).end

    async def checkpoint(self, run: Run) -> None:
        self._run = self._run or run
        if run is not self._run:  # A tool may run the same agent on a context of its own.
            return
        if self._notes and run.context is not self._saved:
            run.set_state(self._notes)
            self._notes = {}
        if (self._answering or self._key) and len(run.context.messages) > len(self._saved.messages):
            self._take_from_queue(run)
            if self._key:
                run.set_state(keeping_key(run.context, self._key))
                self._key = None
        if run.context is self._saved and not (self._failed or self._abandoned or self._saving.locked()):
            return
        async with self._saving:
            if self._abandoned:
                raise asyncio.CancelledError
            if self._can_wait_for_start(run):
                self._held = []
            elif run.context is not self._saved or self._failed:
                await self._save(run)

    def _can_wait_for_start(self, run: Run) -> bool:
        """A new reply needs no commit of its own if the next comes before anything is done, or told to anyone."""
        if self._held is not None or not run.iteration or run.inbox.closed or self._reader.has_left_a_loop:
            return False
        return len(run.context.messages) > len(self._saved.messages) and self._agent.starts_calls_at_once(run)

    async def _save(self, run: Run) -> None:
        """Waits out a short absence of the database, unless the run is being stopped."""
        while True:
            context, began = run.context, time.monotonic()
            step = self._step_to(context)
            try:
                await self._in_store(partial(self._write, step), partial(self._took, run, step))
                return
            except StoreError as error:
                self._give_up_at = self._give_up_at or began + _OUTAGE_SECONDS
                stopping = self._stopped or (self._task and self._task.cancelling())
                if stopping or not error.retryable or time.monotonic() > self._give_up_at:
                    raise
            await asyncio.sleep(_RETRY_SECONDS)

    def _step_to(self, context: Context) -> Step:
        known = len(self._saved.messages)
        untouched = context.messages is self._saved.messages
        if not untouched and tuple(context.messages[:known]) != tuple(self._saved.messages):
            raise ContextError(
                "A hook has changed earlier messages, and a stored conversation only grows. "
                "Change what is sent instead, in after_render."
            )
        changes = state_changes(self._saved.state, context.state)
        if self._failed:
            changes |= {name: context.state.get(name) for name in self._failed.changes}
        charges = added_charges(context.messages[known:], self._saved.state, context.state)
        status = self._status
        if len(context.messages) > known:
            status = "idle" if is_answer(context.messages[-1]) else "running"
        news = changes, charges, self._records.copy(), status
        return Step(self._ref, self.token, self._revision, self._saved, context, *news, self._branch)

    def _write(self, step: Step) -> tuple[int, dict[str, Any] | None]:
        try:
            if self._failed:
                self._store.database.renew()
            return saving.save(self._store, step)
        except StoreError:
            self._failed = step
            raise
        except ConversationNotFoundError:
            saving.charge_owner(self._store, self.owner, step.charges[self._charged_late :])
            self._charged_late = len(step.charges)
            raise

    def _took(self, run: Run, step: Step, outcome: tuple[int, dict[str, Any] | None]) -> None:
        """The database has the step now."""
        context, self._status = step.after, step.status
        # A sub-agent's call may have ended after the context was taken, and then its charge comes with the next step.
        if step.records:
            saved = Counter(step.charges)
            saved.subtract(record.charge for record in step.records if record.charge)
            self._records[: len(step.records)] = [r for r in step.records if r.charge and saved[r.charge] < 0]
        self._revision, edited = outcome
        self._failed, self._give_up_at = None, 0.0
        known = len(self._saved.messages)
        if self._branch and len(context.messages) == known:  # It has only the model calls, with the old version.
            return
        self._saved, self._branch, self._has_saved = context, None, True
        if edited is not None:  # Such as a group that was switched meanwhile.
            theirs, newer = state_changes(context.state, edited), state_changes(context.state, run.context.state)
            self._saved = context.with_state(theirs)
            run.set_state(theirs | newer)
        held, self._held = self._held, None
        for event in held or ():
            self._emit(event)
        if any(message.role == "user" for message in context.messages[known:]):
            self._emit(Snapshot(self._saved))
