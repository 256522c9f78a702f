"""The worker that serves a Temporal task queue.

Each attempt at a turn is the same runner as in a single process. One that takes over from a lost worker fences that
worker out, and does not store the turn's input a second time.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any

import sqlalchemy as sa
from attrs import evolve, frozen
from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.worker import Worker

from agent_core import Agent, Event, Model, ModelRestarted, ProviderError
from agent_core.extend import JSONObject
from agent_core.extend.plumbing import in_thread

from ..errors import ConversationBusyError, ConversationNotFoundError, StoreError
from ..info import Ref
from ..runner import TurnRunner
from ..saving_agent import SavingAgent
from ..sql.rows import Head
from ..sql.store import Store
from ..waker import Waker
from ..worker import GRACE_SECONDS, log_failure
from . import codec
from .client import TemporalTurns
from .mailbox import Mailbox
from .workflow import ACTIVITY, RING, AlarmWorkflow, TurnWorkflow

_HEARTBEAT = timedelta(seconds=2)
_PUBLISH_SECONDS = 0.05


async def serve(
    agent: Agent[Any],
    temporal: TemporalTurns,
    waker: Waker,
    until: asyncio.Event,
    *,
    models: Sequence[Model] = (),
    tools: Sequence[Any] = (),
    deps: Callable[[Any], Any] | None = None,
    on_ready: Callable[[], object] | None = None,
) -> None:
    store = temporal.store
    setup = _Setup(SavingAgent(agent, models), store, codec.by_name(tools), deps)

    @activity.defn(name=ACTIVITY)
    async def run_turn(turn_id: str) -> bool:
        """True if the turn is to go on with another worker."""
        beating = asyncio.create_task(_beat())
        try:
            mailbox = Mailbox(store, turn_id)
            if letter := await in_thread(mailbox.receive):
                ref, request = letter
                runner = await _Attempt(setup, mailbox, ref, request).run()
                if runner.due is not None:
                    await temporal.set_alarm(ref, runner.due)
                return runner.is_abandoned
            return False
        finally:
            beating.cancel()

    @activity.defn(name=RING)
    async def ring(key: str, when: float) -> None:
        """It starts the turn and does not wait for it, which would take a second of the worker's places."""
        with suppress(ConversationBusyError):
            if time.time() >= when:  # The server's clock may be ahead of this one.
                await waker.start(key)
                return
        raise ApplicationError("The conversation is busy.", category=ApplicationErrorCategory.BENIGN)

    async with Worker(
        await temporal.client(),
        task_queue=temporal.task_queue,
        workflows=[TurnWorkflow, AlarmWorkflow],
        activities=[run_turn, ring],
        max_concurrent_activities=waker.max_turns,
        # Each poll that a frozen worker has left open swallows a task, which then waits out its timeout.
        max_concurrent_activity_task_polls=1,
        max_concurrent_workflow_task_polls=2,
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=2),
        max_heartbeat_throttle_interval=_HEARTBEAT,
        graceful_shutdown_timeout=timedelta(seconds=GRACE_SECONDS),
    ):
        if on_ready:
            on_ready()
        await waker.work(until)


async def _beat() -> None:
    while True:
        activity.heartbeat()
        await asyncio.sleep(_HEARTBEAT.total_seconds())


@frozen
class _Setup:
    agent: SavingAgent
    store: Store
    tools: dict[str, Any]
    make_deps: Callable[[Any], Any] | None


class _Attempt:
    def __init__(self, setup: _Setup, mailbox: Mailbox, ref: Ref, request: JSONObject) -> None:
        self._setup, self._mailbox, self._ref, self._request = setup, mailbox, ref, request
        self._unpublished: list[Event] = []
        self._runner = TurnRunner(setup.agent, setup.store, ref, self._emit)
        self._news = asyncio.Event()
        self._claimed = self._input_is_stored = self._cancelled = False

    async def run(self) -> TurnRunner:
        """An error of the run is the turn's outcome. Only a StoreError reaches Temporal, which then tries again."""
        leaving = asyncio.create_task(self._hand_over_at_shutdown())
        try:
            try:
                await self._runner.claim(self._admit, is_due=self._request.get("is_due", False))
                outcome = {"result": await self._run_publishing()}
            except StoreError:
                raise
            except Exception as error:
                log_failure(self._ref, error, is_unheard=self._request.get("in_background", False))
                outcome = {"error": codec.dump_error(error)}
            await self._runner.end()  # First, since Temporal does not try a turn again once it has an outcome.
            if not self._runner.is_abandoned:
                await in_thread(self._mailbox.end, outcome, self._runner.token if self._claimed else None)
        finally:
            leaving.cancel()
            await self._runner.release()
        return self._runner

    async def _hand_over_at_shutdown(self) -> None:
        await activity.wait_for_worker_shutdown()
        if not self._request.get("is_due"):  # Someone may be waiting for it, and there may be no other worker.
            await asyncio.sleep(GRACE_SECONDS / 3)
        self._runner.hand_over()

    def _admit(self, connection: sa.Connection, conversation: Head) -> None:
        turn = self._mailbox.admit(connection, conversation, self._runner.token)
        self._claimed, self._cancelled = True, turn.cancelled
        if turn.runner is not None:
            self._input_is_stored = conversation.length > turn.first_length
            self._unpublished.append(ModelRestarted(ProviderError("Another worker has taken over the turn.")))

    async def _run_publishing(self) -> JSONObject:
        setup, runner = self._setup, self._runner
        try:
            request = await in_thread(
                codec.load_request, self._request, setup.agent.models, setup.tools, setup.make_deps
            )
        except Exception as error:
            runner.fail(error)
            raise
        if self._cancelled:
            runner.stop()
        if self._input_is_stored:
            request = evolve(request, input=None, replacing=None, key=None)
        work = asyncio.create_task(runner.run(request))
        work.add_done_callback(lambda _: self._news.set())
        try:
            while not work.done():
                await self._news.wait()
                await asyncio.wait([work], timeout=_PUBLISH_SECONDS)
                await self._publish()
            await self._publish()
        except BaseException:  # The worker is stopping, or Temporal has given the turn to another.
            runner.abandon()
            await asyncio.gather(work, return_exceptions=True)
            raise
        return codec.dump_result(work.result())

    async def _publish(self) -> None:
        self._news.clear()
        if count := len(self._unpublished):
            batch = codec.dump_events(self._unpublished)
            # No reason to break off a call. If the trouble lasts, the runner meets it too.
            with suppress(StoreError, ConversationBusyError, ConversationNotFoundError):
                await in_thread(self._mailbox.publish, self._ref, self._runner.token, batch)
                del self._unpublished[:count]

    def _emit(self, event: Event) -> None:
        self._unpublished.append(event)
        self._news.set()
