"""The worker in this process, which runs turns where there is no Temporal.

Each turn is a task on the event loop that began it. It keeps all of its events, so any thread or loop can follow it
from any point.
"""

from __future__ import annotations

import asyncio
import logging
import threading
from contextlib import suppress
from functools import partial
from typing import Any

from agent_core import Agent, Event, RunFinished
from agent_core.extend import Events
from agent_core.extend.plumbing import require_loop

from ..records.exceptions import safe_text
from .info import Ref
from .runner import TurnRunner
from .saving_agent import SavingAgent
from .sql.store import Store
from .threads import ForkAware, call_in
from .turns import TurnRequest, latest_snapshot

logger = logging.getLogger("agent_tools")

GRACE_SECONDS = 30.0
"""How long a worker that is told to stop gives its running calls to end."""


def log_failure(ref: Ref, error: BaseException, *, is_unheard: bool) -> None:
    level = logging.ERROR if is_unheard else logging.INFO
    logger.log(level, "The turn of conversation %r failed: %s", ref.id, safe_text(error))


class LocalTurns(ForkAware):
    def __init__(self, agent: Agent[Any], store: Store) -> None:
        self.agent, self._store = SavingAgent(agent), store
        super().__init__()

    def start_afresh(self) -> None:
        self._live: dict[LocalTurn, str] = {}

    async def start(self, ref: Ref, request: TurnRequest) -> LocalTurn:
        turn = LocalTurn(self.agent, self._store, ref, request)
        self._live[turn] = ref.key
        turn.task.add_done_callback(lambda _: self._live.pop(turn))
        try:
            await turn.claimed()
        except asyncio.CancelledError:
            turn.leave()
            await turn.wait()
            raise
        return turn

    async def find(self, ref: Ref) -> LocalTurn | None:
        return next((turn for turn, key in self._live.copy().items() if key == ref.key and turn.is_live), None)

    async def set_alarm(self, ref: Ref, when: float) -> None:
        pass

    async def hand_over(self) -> None:
        """Gives the turns that go on by themselves the grace of a worker's, and leaves the rest of them to the next."""
        turns = [turn for turn in self._live.copy() if turn.in_background]
        for turn in turns:
            if not turn.has_own_options:  # Another worker would go on without them.
                turn.hand_over()
        with suppress(TimeoutError):
            async with asyncio.timeout(GRACE_SECONDS):
                for turn in turns:
                    await turn.wait()

    async def close(self) -> None:
        turns = self._live.copy()
        for turn in turns:
            turn.leave()
        for turn in turns:
            await turn.wait()


class LocalTurn:
    def __init__(self, agent: SavingAgent, store: Store, ref: Ref, request: TurnRequest) -> None:
        self._events: list[Event] = []
        self._ended = False
        self._error: BaseException | None = None
        self._lock = threading.Lock()
        self._waiting: dict[asyncio.Event, asyncio.AbstractEventLoop] = {}
        self._runner = TurnRunner(agent, store, ref, self._put, request.is_alone)
        self._loop, self._is_for_workers = require_loop(), request.is_due
        self.in_background = request.in_background
        self.has_own_options = not request.is_due and any(name != "deps" for name in request.options)
        self.task = asyncio.create_task(self._run(ref, request))

    @property
    def is_live(self) -> bool:
        return bool(self._events) and not self._ended

    async def _run(self, ref: Ref, request: TurnRequest) -> None:
        last: list[Event] = []
        try:
            try:
                await self._runner.claim(saves_at_once=request.input is not None, is_due=request.is_due)
                last.append(RunFinished(await self._runner.run(request)))
            finally:
                await self._runner.release()  # Before anyone hears of the end, and sends the next message.
        except BaseException as error:  # Even a hook's sys.exit() is for those who follow the turn.
            # Otherwise the caller gets the error, or the program is ending.
            is_unheard = request.in_background and bool(self._events) and isinstance(error, Exception)
            log_failure(ref, error, is_unheard=is_unheard)
            self._error = error
        finally:
            self._put(*last, ended=True)

    def _put(self, *events: Event, ended: bool = False) -> None:
        with self._lock:
            self._events += events
            self._ended = ended
            waiting, self._waiting = self._waiting, {}
        for news, loop in waiting.items():
            if loop is self._loop:
                news.set()
            else:
                call_in(loop, news.set)

    async def _more_than(self, count: int) -> bool:
        """Waits for another event. False if the turn has ended without one."""
        with self._lock:
            if len(self._events) > count or self._ended:
                return len(self._events) > count
            news = asyncio.Event()
            self._waiting[news] = asyncio.get_running_loop()
        await news.wait()
        return len(self._events) > count

    async def claimed(self) -> None:
        if not await self._more_than(0) and self._error:
            raise self._error

    async def events(self, *, joining: bool) -> Events:
        position = latest_snapshot(self._events) if joining else 0
        while await self._more_than(position):
            yield self._events[position]
            position += 1
        if self._error:
            raise self._error

    async def cancel(self) -> None:
        call_in(self._loop, self._runner.stop)

    def hand_over(self) -> None:
        self._is_for_workers = True
        call_in(self._loop, self._runner.hand_over)

    def leave(self) -> None:
        call_in(self._loop, partial(self._runner.leave, to_workers=self._is_for_workers))

    async def wait(self) -> None:
        while await self._more_than(len(self._events)):
            pass
