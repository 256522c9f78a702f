"""Runs one turn of a stored conversation, here or on a worker: takes it, saves each step, and lets it go."""

from __future__ import annotations

import asyncio
import secrets
import time
from collections.abc import Coroutine
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, TypeVar

from agent_core import Agent, ContextError, ContextProtocol, Hook, Result, Run, RunFinished
from agent_core.extend import Emit, in_thread

from .errors import ConversationBusyError, StoreError
from .info import Ref, Snapshot
from .sql.store import Admit, Store, state_changes
from .turns import TurnRequest

T = TypeVar("T")

# PostgreSQL frees the locks of a process a moment after it has died.
_PATIENCE_SECONDS = 0.5
_STOP_POLL_SECONDS = 0.5

_current: ContextVar[TurnRunner] = ContextVar("agent_tools.runner")


class _Saving(Hook):
    async def on_checkpoint(self, run: Run) -> None:
        await _current.get().checkpoint(run)


def with_saving(agent: Agent[Any]) -> Agent[Any]:
    """The agent that a runner needs. The hook is last, so that it saves what the others have changed."""
    return agent.copy(hooks=[*agent.hooks, _Saving()])


class TurnRunner:
    def __init__(self, store: Store, ref: Ref, emit: Emit) -> None:
        self.token = secrets.randbits(62) | 1 << 62
        self._store, self._ref, self._emit = store, ref, emit
        self._saving = asyncio.Lock()
        self._stopped = asyncio.Event()
        self._abandoned = False
        self._run: Run | None = None
        self._saved: ContextProtocol
        self._revision: int

    async def claim(self, admit: Admit) -> None:
        """Call ``release`` afterwards, even if this fails."""
        await uninterrupted(in_thread(self._store.database.hold, self.token))
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            try:
                context, self._revision = await uninterrupted(
                    in_thread(self._store.claim, self._ref, self.token, admit)
                )
                break
            except ConversationBusyError:
                if time.monotonic() > deadline:
                    raise
                await asyncio.sleep(0.05)
        self._saved = context
        self._emit(Snapshot(context))

    async def release(self) -> None:
        await uninterrupted(in_thread(self._store.database.release, self.token))

    def stop(self) -> None:
        """Ends the run with the status "cancelled"."""
        self._stopped.set()

    def abandon(self) -> None:
        """Ends the run and saves no more, so that the next runner finds it as after a crash."""
        self._abandoned = True
        self.stop()

    async def run(self, agent: Agent[Any], request: TurnRequest) -> Result[Any]:
        work = asyncio.create_task(self._work(agent, request))
        watcher = asyncio.create_task(self._until_stopped())
        watcher.add_done_callback(lambda _: work.cancel())
        try:
            return await work
        except asyncio.CancelledError:
            task = asyncio.current_task()
            if self._run is None or (task and task.cancelling()):
                raise
            # A cancelled loop keeps quiet if its last save fails, as it does when this runner has lost its place.
            if not self._abandoned:
                await uninterrupted(self._save(self._run))
            return self._run.finish("cancelled").result
        finally:
            watcher.cancel()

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
        return result

    async def _until_stopped(self) -> None:
        """Another process can only ask through the database."""
        while not self._stopped.is_set():
            with suppress(TimeoutError):
                async with asyncio.timeout(_STOP_POLL_SECONDS):
                    await self._stopped.wait()
                    return
            with suppress(StoreError):  # The next checkpoint reports it, if it lasts.
                if await in_thread(self._store.must_stop, self._ref, self.token):
                    return

    async def checkpoint(self, run: Run) -> None:
        self._run = self._run or run
        if run is self._run:  # A tool may run the same agent on a context of its own.
            async with self._saving:
                if self._abandoned:
                    raise asyncio.CancelledError
                if run.context is not self._saved:
                    await uninterrupted(self._save(run))

    async def _save(self, run: Run) -> None:
        context, known = run.context, len(self._saved.messages)
        if tuple(context.messages[:known]) != tuple(self._saved.messages):
            raise ContextError(
                "A hook has changed earlier messages, and a stored conversation only grows. "
                "Change what is sent instead, in after_render."
            )
        changes = state_changes(self._saved.state, context.state)
        self._revision, edited = await in_thread(
            self._store.save, self._ref, self.token, self._revision, context.messages, changes
        )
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
