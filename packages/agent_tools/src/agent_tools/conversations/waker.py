"""The waker: it starts the turns that nobody asks for, after a timer, a signal, a queued message or a crash.

It only finds and starts them. Each is an ordinary turn, which looks again at what is due once it has claimed the
conversation, so any number of wakers may share a database.
"""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

from attrs import define, field

from ..records.exceptions import safe_text
from .errors import ConversationBusyError, ConversationNotFoundError, StoreError
from .info import Ref
from .sql import schedule
from .sql.store import Store
from .turns import Turn, TurnRequest, Turns
from .worker import GRACE_SECONDS, LocalTurn, LocalTurns

logger = logging.getLogger("agent_tools")

_POLL_SECONDS = 0.5
# Temporal's timers do the waking. This finds what a process stored just before it died, and could not tell Temporal.
_SWEEP_SECONDS = 30.0


@define
class Waker:
    store: Store
    turns: Turns
    request_for: Callable[[str, Ref], Awaitable[TurnRequest]]
    max_turns: int = 100
    max_attempts: int = 5
    _jobs: dict[str, asyncio.Task[int]] = field(factory=dict, init=False)
    _leaving: asyncio.Event = field(factory=asyncio.Event, init=False)

    @property
    def _on_temporal(self) -> bool:
        return not isinstance(self.turns, LocalTurns)

    async def start(self, key: str) -> Turn | None:
        """None if the conversation has nothing due. Raises ConversationBusyError if it has a turn already."""
        in_store = self.store.database.threads.run
        with suppress(ConversationNotFoundError):
            try:
                if found := await in_store(partial(schedule.look_at, self.store, key, self.max_attempts)):
                    owner, ref = found
                    return await self.turns.start(ref, await self.request_for(owner, ref))
            except (ConversationBusyError, ConversationNotFoundError, StoreError):
                raise
            except Exception as error:
                logger.error("A turn that is due could not be started: %s", safe_text(error))
                await in_store(partial(schedule.give_up, self.store, key, safe_text(error)))
        return None

    async def run_due(self) -> int:
        """Until nothing is due. Gives the number of turns that it started."""
        count = 0
        try:
            while await self._begin_jobs():
                await asyncio.wait(self._jobs.values(), return_when=asyncio.FIRST_COMPLETED)
                count += sum(job.result() for job in self._ended_jobs())
        except Exception:  # One job's trouble must not cut off the calls of the others.
            await self._leave_jobs(GRACE_SECONDS)
            raise
        finally:
            await self._leave_jobs(0)
        return count

    async def work(self, until: asyncio.Event) -> None:
        stopped = asyncio.create_task(until.wait())
        seconds = _SWEEP_SECONDS if self._on_temporal else _POLL_SECONDS
        try:
            while not until.is_set():
                try:
                    for job in self._ended_jobs():
                        job.result()
                    await self._begin_jobs()
                except Exception as error:  # Such as a database that is away. What is due stays due.
                    logger.warning("What is due could not be run: %s", safe_text(error))
                    await asyncio.wait([stopped], timeout=seconds)
                awaited: list[asyncio.Task[Any]] = [stopped, *self._jobs.values()]
                await asyncio.wait(awaited, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        finally:
            stopped.cancel()
            await self._leave_jobs(GRACE_SECONDS)

    async def _begin_jobs(self) -> bool:
        """False if none is under way."""
        if len(self._jobs) < self.max_turns:
            find = partial(schedule.due_keys, self.store, self.max_turns, on_temporal=self._on_temporal)
            for key in await self.store.database.threads.run(find):
                if key not in self._jobs and len(self._jobs) < self.max_turns:
                    self._jobs[key] = asyncio.create_task(self._job(key))
        return bool(self._jobs)

    def _ended_jobs(self) -> list[asyncio.Task[int]]:
        return [self._jobs.pop(key) for key, job in list(self._jobs.items()) if job.done()]

    async def _job(self, key: str) -> int:
        """One turn, so that a worker which is told to stop begins no other."""
        try:
            turn = await self.start(key)
        except ConversationBusyError:
            theirs = await self.turns.find(Ref(key, "")) if self._on_temporal else None
            await (theirs.wait() if theirs else asyncio.sleep(_POLL_SECONDS))
            return 0
        if turn is None:
            return 0
        await (self._attend(turn) if isinstance(turn, LocalTurn) else turn.wait())
        return 1

    async def _attend(self, turn: LocalTurn) -> None:
        leaving = asyncio.create_task(self._leaving.wait())
        leaving.add_done_callback(lambda _: turn.hand_over())
        try:
            await turn.wait()
        except asyncio.CancelledError:
            turn.leave()
            await turn.wait()
            raise
        finally:
            leaving.cancel()

    async def _leave_jobs(self, grace: float) -> None:
        self._leaving.set()
        try:
            if self._jobs and grace and not self._on_temporal:  # There they run on the workers.
                await asyncio.wait(self._jobs.values(), timeout=grace)
        finally:
            for job in self._jobs.values():
                job.cancel()
            await asyncio.gather(*self._jobs.values(), return_exceptions=True)
