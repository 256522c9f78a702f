"""Runs one turn of a stored conversation, here or on Temporal: claims it, runs the agent, and leaves it a status.

``saver.py`` saves the steps in between. A turn that nobody asked for decides what to do only once it has the
conversation. A new turn that stores no message leaves the one before it to go on, if that was paused or cut off.
"""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from attrs import evolve

from agent_core import (
    ConfigurationError,
    Context,
    ContextError,
    GuardrailError,
    ModelFinished,
    Result,
    Run,
    RunFinished,
    Usage,
)
from agent_core.extend.plumbing import Emit

from ..records.exceptions import advised_text, safe_text
from ..records.parts import calls_in
from ..runtime.gate import Gate
from ..runtime.waits import INBOX
from .errors import ConversationBusyError, ConversationNotFoundError, StoreError
from .info import ConversationStatus, Ref, Snapshot
from .queue import (
    BY_APP,
    REFUSAL,
    UNREPORTED,
    due_at,
    has_key,
    is_cut_off,
    is_owed,
    is_paused,
    keeping_key,
    next_in_queue,
    queued_at,
    stalled_on,
)
from .recording import MAX_ERROR_CHARS
from .saver import Saver, current_saver
from .saving_agent import SavingAgent
from .sql import saving
from .sql.database import WouldWaitError, at_once
from .sql.reading import Standing
from .sql.rows import Head, new_token
from .sql.saving import Admit, Ending
from .sql.store import Store
from .threads import call_in
from .turns import EventReader, TurnRequest

logger = logging.getLogger("agent_tools")

T = TypeVar("T")

# PostgreSQL frees the locks of a process a moment after it has died.
_PATIENCE_SECONDS = 0.5
_CANNOT_WRITE = (StoreError, ConversationBusyError, ConversationNotFoundError)
_STATUS_AFTER: dict[str, ConversationStatus] = {"done": "idle", "paused": "waiting"}

_HELD = "(The queued message waits: resume answers it, and dequeue takes it out.)"
_HAD_DEPS = f"{INBOX}had_deps"
_NO_DEPS = (
    "Nothing was run: the conversation's last turn had deps, which are never stored. Give the worker turn_options= to "
    "make them, then resume the conversation with deps=."
)


class TurnRunner:
    def __init__(
        self, agent: SavingAgent, store: Store, ref: Ref, emit: Emit, is_alone: Callable[[], bool] = lambda: False
    ) -> None:
        self.token = new_token()
        self.store, self.ref, self.emit = store, ref, emit
        self.is_abandoned = False
        self.due: float | None = None
        """Once it is released: when the conversation next has work, as far as this turn knows."""
        self._agent, self._is_alone = agent, is_alone
        self._stopped = False
        self._gate = Gate(self._leave_when_saved, lambda: self.is_stopping)
        self._leaving: asyncio.Task[None] | None = None
        self._task: asyncio.Task[Result[Any]] | None = None
        self._reader: EventReader
        self._saver: Saver
        self._found: Ending | None = None
        """The status and the error that it found, once it has the conversation."""
        self._ending: Ending | None = None
        """Those to leave in their place."""
        self._is_needless = False
        """It was due, but another worker has been first."""
        self._answering: str | None = None
        """The state key of the queued message that is its input."""
        self._supersedes = False
        """Whether its first message would end a turn that goes on by itself."""

    async def claim(self, admit: Admit | None = None, *, saves_at_once: bool = False, is_due: bool = False) -> None:
        """By default it must be idle. Call ``release`` afterwards, even if this fails.

        A turn that ``saves_at_once``, as one with an input does, may leave it to that save to mark it as running.
        """
        reclaimed = saving.reclaim(self.store, self.ref, self._adopt) if saves_at_once and not admit else None
        context, head = reclaimed or await self._claim_anew(admit or self.store.require_idle, is_due)
        self._saver = Saver(self, context, head if reclaimed else head._replace(status="running"))
        self._found = Ending(head.status, head.error)
        if not is_due:
            self._supersedes = is_paused(context, head.status) or is_cut_off(context, head.status)
        elif _has_work(context, head):
            self._answering = next_in_queue(context, head.status)
        else:
            self._is_needless = True

    async def in_store(self, work: Callable[[], T], then: Callable[[T], object] = lambda _: None) -> T:
        """Handing a transaction to a thread costs more than the transaction, and is needless if nobody else waits."""
        if self.store.database.is_local and self._is_alone():
            with suppress(WouldWaitError):
                then(result := at_once(work))
                return result
        return await self.store.database.threads.run(work, then)

    def _adopt(self, token: int) -> None:
        self.token = token

    async def _claim_anew(self, admit: Admit, is_due: bool) -> tuple[Context, Head]:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            try:
                return await self.in_store(partial(saving.claim, self.store, self.ref, self.token, admit, is_due))
            except ConversationBusyError:
                if time.monotonic() > deadline:
                    raise
            await asyncio.sleep(0.05)

    async def release(self) -> None:
        try:
            await self.end()
        finally:
            await self.store.database.release(self.token)

    async def end(self) -> None:
        """Leaves the conversation its status, once. Without that, it is found as after a crash."""
        found, self._found = self._found, None
        if found is None:
            return
        if self.is_abandoned:
            with suppress(*_CANNOT_WRITE):
                await self.in_store(partial(saving.excuse, self.store, self.ref, self.token))
            return
        if self._saver.failed:
            self._saver.owe_failed_step()
            return
        ending, records = self._ending_after(found), self._saver.records
        self.due = ending.due
        if (ending.status, ending.error) != (self._saver.status, None):
            with suppress(*_CANNOT_WRITE):
                await self.in_store(partial(saving.end_turn, self.store, self.ref, self.token, ending, records))

    def _ending_after(self, found: Ending) -> Ending:
        saver = self._saver
        if self._ending is None or self._is_needless or (self._supersedes and not saver.has_saved_message):
            return found
        ending = self._ending
        if self._answering and self._answering in saver.saved.state:
            return ending._replace(is_stalled=True, error=ending.error and f"{ending.error} {_HELD}")
        if is_owed(saver.saved, ending.status):
            return ending._replace(is_stalled=True)
        return ending._replace(due=due_at(saver.saved, ending.status))

    def fail(self, error: Exception) -> None:
        self._ending = Ending("failed", advised_text(error)[:MAX_ERROR_CHARS])

    def stop(self) -> None:
        """Ends the run with the status "cancelled"."""
        if self._task and not self._stopped:
            self._task.get_loop().call_soon(self._task.cancel)  # After its first step, or it would never begin.
        self._stopped = True

    def abandon(self) -> None:
        """Ends the run and saves no more, so that the next runner finds it as after a crash."""
        self.is_abandoned = True
        self.stop()

    def leave(self, *, to_workers: bool) -> None:
        """For a process that is ending. A turn that has only to report its answer is always left to the next worker."""
        if to_workers or (self._found and is_owed(self._saver.saved, "running")):
            self.abandon()
        else:
            self.stop()

    def hand_over(self) -> None:
        """Starts no more calls, and abandons the run once those that are running have ended. It may end before that."""
        self._gate.is_closed = True

    def _leave_when_saved(self) -> None:
        async def leave() -> None:
            with suppress(Exception):  # What is not saved is recovered, as after a crash.
                if run := self._saver.run:
                    await run.checkpoint()
            self.abandon()

        if not (self._leaving or self.is_stopping):
            self._leaving = asyncio.create_task(leave())

    @property
    def is_stopping(self) -> bool:
        return self._stopped or bool(self._task and self._task.cancelling())

    def starts_calls_at_once(self, run: Run) -> bool:
        return not (self._reader.has_left_a_loop or self._gate.is_closed) and self._agent.starts_calls_at_once(run)

    async def run(self, request: TurnRequest) -> Result[Any]:
        saver = self._saver
        if self._is_needless or (request.key and has_key(saver.saved, request.key)):
            self.emit(Snapshot(saver.saved))
            return Result(None, "", "cancelled", Usage(), saver.saved)
        assert self._found, "It has claimed the conversation."
        if request.input is None and request.replacing is None:
            self._supersedes = False
            self._answering = self._answering or stalled_on(saver.saved, self._found.status)
        elif not request.replacing and is_owed(saver.saved, self._found.status):
            await self._report_owed(request)
        self._note_deps(request)
        if request.replacing:
            await saver.go_back(request.replacing, has_input=request.input is not None)
        self._note_app(request)
        if request.key:
            saver.with_first_message |= keeping_key(saver.saved, request.key)
        self._ending = Ending("unfinished")
        try:
            result = await self._run_until_stopped(request)
        except saving.TakenBackError:
            self._is_needless = True
            if self._found and (self._found.error or "").endswith(_HELD):
                self._found = Ending("idle")
            return Result(None, "", "cancelled", Usage(), saver.saved)
        except Exception as error:
            is_refused = isinstance(error, GuardrailError) and not saver.has_saved_message
            if self._answering and is_refused and saver.run:  # It would be refused again, and hold up those behind it.
                saver.run.set_state({self._answering: None, REFUSAL: advised_text(error)[:MAX_ERROR_CHARS]})
                await saver.save(saver.run)
            self.fail(error)
            if saver.run and saver.run.is_reporting:
                await self._save_report()
            raise
        self._ending = Ending(_STATUS_AFTER.get(result.status, "unfinished"))
        if self.is_abandoned or not (saver.run and saver.run.is_reporting):
            return result
        context = await self._save_report()
        return result if context is result.context else evolve(result, context=context)

    async def _report_owed(self, request: TurnRequest) -> None:
        """A new message has come before any worker. It is not held up by what goes wrong with the last answer."""
        try:
            await self._run_until_stopped(evolve(request, input=None, streaming=False))
        except Exception as error:
            logger.error("The last answer in %r could not be reported: %s", self.ref.id, safe_text(error))
        if self._saver.run and not self.is_abandoned:
            await self._save_report()
        self._saver.run = None

    async def _save_report(self) -> Context:
        """Saves that ``after_run`` has had the outcome, with any state that it has set."""
        saver = self._saver
        run = saver.run
        assert run
        if UNREPORTED in run.context.state:
            run.set_state({UNREPORTED: None})
        if run.context is not saver.saved:
            with suppress(*_CANNOT_WRITE):
                try:
                    await saver.save(run)
                except ContextError as error:  # The turn has its outcome all the same.
                    logger.error("What after_run changed in the conversation %r is not stored. %s", self.ref.id, error)
                    run.context = saver.saved.with_state({UNREPORTED: None})
                    await saver.save(run)
        return run.context

    def _note_deps(self, request: TurnRequest) -> None:
        """A turn that nobody asked for must not go on without the deps that the conversation's last one was given."""
        has_deps, had_deps = request.has_deps, _HAD_DEPS in self._saver.saved.state
        if (request.is_due or self._answering) and had_deps and not has_deps:
            self.fail(error := ConfigurationError(_NO_DEPS))
            raise error
        if has_deps and not had_deps:
            self._saver.with_first_save[_HAD_DEPS] = True
        elif had_deps and not has_deps and request.input is not None:
            self._saver.with_first_message[_HAD_DEPS] = None

    def _note_app(self, request: TurnRequest) -> None:
        """A worker's turn changes nothing in this, nor does a resume without deps, or a message that is refused."""
        saver, by_app = self._saver, request.by_app and request.has_deps
        is_new = request.input is not None or self._answering or request.replacing
        is_anothers = not request.is_due and (is_new or request.has_deps)
        if by_app != (BY_APP in saver.saved.state) and (by_app or is_anothers):
            (saver.with_first_message if is_new else saver.with_first_save)[BY_APP] = by_app or None

    async def _run_until_stopped(self, request: TurnRequest) -> Result[Any]:
        saver, loop = self._saver, asyncio.get_running_loop()
        self.emit(Snapshot(saver.saved))
        work = self._task = loop.create_task(self._work(request))
        if self._stopped:
            loop.call_soon(work.cancel)

        def heed(standing: Standing | None) -> None:
            """Another process can only stop the run, or signal it, through the database."""
            if standing is None or standing.cancelled or standing.runner != self.token:
                call_in(loop, self.stop)
            elif standing.revision != saver.revision:
                call_in(loop, partial(news.put_nowait, standing.revision))

        news = asyncio.Queue[int]()
        listening = loop.create_task(saver.take_signals(news))
        unsubscribe = self.store.watcher.subscribe(self.ref.key, heed)
        try:
            return await work
        except asyncio.CancelledError:
            task = asyncio.current_task()
            if saver.run is None or (task and task.cancelling()):
                raise
            # A cancelled loop keeps quiet if its last save fails, as it does when this runner has lost its place.
            if not self.is_abandoned:
                await saver.save(saver.run)
            return saver.run.finish("cancelled").result
        finally:
            unsubscribe()
            for task in filter(None, (listening, self._leaving, saver.saving_charges)):
                task.cancel()

    async def _work(self, request: TurnRequest) -> Result[Any]:
        current_saver.set(saver := self._saver)
        self._gate.guard()
        if self._answering:
            request = self._agent.answering(request, queued_at(saver.saved, self._answering))
            saver.with_first_message[self._answering] = None
            saver.answering = self._answering
        agent, self._reader = self._agent.for_turn(saver.saved), request.reader
        options = self._agent.options(request, saver.saved)
        if not request.streaming:
            return await agent.arun(request.input, context=saver.saved, keeper=saver, **options)
        async with agent.astream(request.input, context=saver.saved, keeper=saver, **options) as events:
            async for event in events:
                if isinstance(event, RunFinished):
                    result = event.result
                elif saver.held is not None:
                    saver.held.append(event)
                else:
                    self.emit(event)
                    if isinstance(event, ModelFinished) and calls_in(event.message):
                        await self._reader.wait_while_away()
        return result


def _has_work(context: Context, head: Head) -> bool:
    is_awaited = head.due is not None or head.status == "running"
    return is_awaited and (due := due_at(context, head.status)) is not None and due <= time.time()
