"""Runs one turn of a stored conversation, here or on a worker: takes it, saves each step, and lets it go."""

from __future__ import annotations

import asyncio
import secrets
import time
from collections.abc import Coroutine
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

from agent_core import Agent, ContextError, ContextProtocol, Hook, ModelFinished, Result, Run, RunFinished
from agent_core.extend import Emit, added_charges

from ..records.parts import calls_in
from .briefing import Briefing
from .changes import state_changes
from .errors import ConversationBusyError, ConversationNotFoundError, StoreError
from .info import Ref, Snapshot
from .sql.store import Admit, Step, Store
from .turns import TurnRequest
from .watcher import Standing

T = TypeVar("T")

# PostgreSQL frees the locks of a process a moment after it has died.
_PATIENCE_SECONDS = 0.5
# How long a turn waits for a database that is restarting, before it ends and leaves its step to be saved later.
_OUTAGE_SECONDS = 20.0
_RETRY_SECONDS = 0.2

_current: ContextVar[TurnRunner] = ContextVar("agent_tools.runner")


class _Saving(Hook):
    async def on_checkpoint(self, run: Run) -> None:
        await _current.get().checkpoint(run)


def with_saving(agent: Agent[Any]) -> Agent[Any]:
    """The agent that a runner needs. Saving is last, so that it saves what the others have changed."""
    return agent.copy(hooks=[Briefing(), *agent.hooks, _Saving()])


class TurnRunner:
    def __init__(self, store: Store, ref: Ref, emit: Emit) -> None:
        self.token = secrets.randbits(62) | 1 << 62
        self._store, self._ref, self._emit = store, ref, emit
        self._saving = asyncio.Lock()
        self._stopped = self._abandoned = self._has_saved = False
        self._task: asyncio.Task[Result[Any]] | None = None
        self._run: Run | None = None
        self._saved: ContextProtocol
        self._revision: int
        self._owner: str
        self._charged_late = 0
        """How many model calls were entered after the conversation had been deleted."""
        self._failed: Step | None = None
        """The latest step, if saving it failed. The database may have it all the same."""
        self._give_up_at = 0.0

    async def claim(self, admit: Admit) -> None:
        """Call ``release`` afterwards, even if this fails."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            try:
                claim = partial(self._store.claim, self._ref, self.token, admit)
                self._saved, head = await self._store.database.threads.run(claim)
                self._revision, self._owner = head.revision, head.owner
                break
            except ConversationBusyError:
                if time.monotonic() > deadline:
                    raise
                await asyncio.sleep(0.05)
        self._emit(Snapshot(self._saved))

    async def release(self) -> None:
        # A turn that has saved nothing has done nothing, and its caller will send the message again.
        if self._failed and self._has_saved and not self._abandoned:
            self._store.unsaved.keep(self._ref.key, partial(self._store.save, self._failed))
        await self._store.database.release(self.token)

    def stop(self) -> None:
        """Ends the run with the status "cancelled"."""
        if self._task and not self._stopped:
            self._task.get_loop().call_soon(self._task.cancel)  # After its first step, or it would never begin.
        self._stopped = True

    def abandon(self) -> None:
        """Ends the run and saves no more, so that the next runner finds it as after a crash."""
        self._abandoned = True
        self.stop()

    async def run(self, agent: Agent[Any], request: TurnRequest) -> Result[Any]:
        loop = asyncio.get_running_loop()
        work = self._task = loop.create_task(self._work(agent, request))
        if self._stopped:
            loop.call_soon(work.cancel)

        def stop_if_asked(standing: Standing | None) -> None:
            """Another process can only ask through the database."""
            if standing is None or standing.cancelled or standing.runner != self.token:
                with suppress(RuntimeError):  # The event loop has closed.
                    loop.call_soon_threadsafe(self.stop)

        unsubscribe = self._store.watcher.subscribe(self._ref.key, stop_if_asked)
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

    async def _work(self, agent: Agent[Any], request: TurnRequest) -> Result[Any]:
        _current.set(self)
        if not request.streaming:
            return await agent.arun(request.input, context=self._saved, **request.options)
        async with agent.astream(request.input, context=self._saved, **request.options) as events:
            async for event in events:
                if isinstance(event, RunFinished):
                    result = event.result
                else:
                    self._emit(event)
                if isinstance(event, ModelFinished) and calls_in(event.message):
                    await request.reader.wait_while_away()
        return result

    async def checkpoint(self, run: Run) -> None:
        self._run = self._run or run
        if run is self._run:  # A tool may run the same agent on a context of its own.
            async with self._saving:
                if self._abandoned:
                    raise asyncio.CancelledError
                if run.context is not self._saved or self._failed:
                    await self._save(run)

    async def _save(self, run: Run) -> None:
        """Waits out a short absence of the database, unless the run is being stopped."""
        while True:
            context, began = run.context, time.monotonic()
            step = self._step_to(context)
            try:
                await self._store.database.threads.run(partial(self._write, step), partial(self._took, run, context))
                return
            except StoreError as error:
                self._give_up_at = self._give_up_at or began + _OUTAGE_SECONDS
                stopping = self._stopped or (self._task and self._task.cancelling())
                if stopping or not error.retryable or time.monotonic() > self._give_up_at:
                    raise
            await asyncio.sleep(_RETRY_SECONDS)

    def _step_to(self, context: ContextProtocol) -> Step:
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
        return Step(self._ref, self.token, self._revision, known, context.messages, changes, context.state, charges)

    def _write(self, step: Step) -> tuple[int, dict[str, Any] | None]:
        try:
            if self._failed:
                self._store.database.renew()
            return self._store.save(step)
        except StoreError:
            self._failed = step
            raise
        except ConversationNotFoundError:
            self._store.charge_owner(self._owner, step.charges[self._charged_late :])
            self._charged_late = len(step.charges)
            raise

    def _took(self, run: Run, context: ContextProtocol, outcome: tuple[int, dict[str, Any] | None]) -> None:
        """The database has ``context`` now."""
        self._revision, edited = outcome
        self._failed, self._give_up_at, self._has_saved = None, 0.0, True
        known = len(self._saved.messages)
        self._saved = context
        if edited is not None:  # Such as a group that was switched meanwhile.
            theirs, newer = state_changes(context.state, edited), state_changes(context.state, run.context.state)
            self._saved = context.with_state(theirs)
            run.set_state(theirs | newer)
        if any(message.role == "user" for message in context.messages[known:]):
            self._emit(Snapshot(self._saved))


async def uninterrupted(work: Coroutine[Any, Any, T]) -> T:
    """A thread cannot be cancelled, so a cancellation waits until it is known what the thread has done."""
    task = asyncio.create_task(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.gather(task, return_exceptions=True)
        raise
