"""The client's side of Temporal: it hands a turn over, and follows it.

It keeps nothing, so any process can follow any turn. A turn that it could not hand over is ended, and never runs later.
"""

from __future__ import annotations

import asyncio
import logging
import uuid
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from temporalio.client import Client, WorkflowExecutionStatus, WorkflowFailureError, WorkflowHandle
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from agent_core import Agent, Event, Result, RunFinished, Usage
from agent_core.extend import Events, Shape
from agent_core.extend.plumbing import in_thread

from ...runtime.handoffs import Team
from ..errors import ConversationNotFoundError, StoreError, busy
from ..info import Ref, Snapshot
from ..sql import schedule
from ..sql.store import Store
from ..threads import Watcher
from ..turns import TurnRequest, latest_snapshot
from . import codec
from .mailbox import Mailbox, latest_events
from .workflow import AlarmWorkflow, TurnWorkflow

logger = logging.getLogger("agent_tools")


class TemporalTurns:
    def __init__(self, agent: Agent[Any], store: Store, server: str | Client, task_queue: str) -> None:
        self.task_queue = task_queue
        self.agent, self.store, self._server = agent, store, server
        self.watcher = Watcher(partial(latest_events, store.database), store.database.announcements)

    async def client(self) -> Client:
        if isinstance(address := self._server, str):
            try:
                self._server = await Client.connect(address.strip())
            except (RuntimeError, ValueError) as error:
                raise StoreError(
                    f"Temporal does not answer at {address}. Give it as host:port, and check that it runs."
                ) from error
        assert isinstance(self._server, Client)
        return self._server

    async def start(self, ref: Ref, request: TurnRequest) -> TemporalTurn:
        client, turn_id = await self.client(), uuid.uuid4().hex
        mailbox = Mailbox(self.store, turn_id)
        handle: WorkflowHandle[Any, None] | None = None

        async def hand_over() -> TemporalTurn:
            nonlocal handle
            await in_thread(mailbox.post, ref, codec.dump_request(request))
            try:
                with _explained():
                    handle = await client.start_workflow(
                        TurnWorkflow.run,
                        turn_id,
                        id=_workflow_id(ref),
                        task_queue=self.task_queue,
                        memo={"turn": turn_id},
                    )
            except (StoreError, WorkflowAlreadyStartedError):
                await in_thread(mailbox.end, None)  # So that it cannot run later, after we said that it failed.
                raise
            return self._turn(client, ref, turn_id, handle.result_run_id, request.streaming)

        try:
            return await _uninterrupted(hand_over())
        except WorkflowAlreadyStartedError:
            raise busy(ref.id) from None
        except asyncio.CancelledError:
            if handle:
                await self._turn(client, ref, turn_id, handle.result_run_id, False).cancel()
            raise

    async def find(self, ref: Ref) -> TemporalTurn | None:
        client = await self.client()
        with _explained():
            found = await client.get_workflow_handle(_workflow_id(ref)).describe()
            if found.status == WorkflowExecutionStatus.RUNNING:
                return self._turn(client, ref, await found.memo_value("turn"), found.run_id, True)
        return None

    async def set_alarm(self, ref: Ref, when: float) -> None:
        try:
            with _explained(), suppress(WorkflowAlreadyStartedError, ConversationNotFoundError):
                queue = self.task_queue
                if queue == self.store.task_queue:  # Otherwise it is the one that all unnamed queues share.
                    queue = await in_thread(schedule.queue_of, self.store, ref)
                await (await self.client()).start_workflow(
                    AlarmWorkflow.run, args=[ref.key, when], id=f"alarm-{ref.key}-{when}", task_queue=queue
                )
        except StoreError as error:  # The database has it, and the workers' sweep finds it there.
            logger.warning("The conversation %r will wake late: %s", ref.id, error)

    def _turn(self, client: Client, ref: Ref, turn_id: str, run_id: str | None, streaming: bool) -> TemporalTurn:
        handle = client.get_workflow_handle(_workflow_id(ref), run_id=run_id)
        return TemporalTurn(self, ref, turn_id, handle, streaming)

    async def close(self) -> None:
        """Turns on workers go on."""
        await in_thread(self.watcher.wait_for_look)


class TemporalTurn:
    def __init__(
        self, turns: TemporalTurns, ref: Ref, turn_id: str, handle: WorkflowHandle[Any, Any], streaming: bool
    ) -> None:
        self._agent, self._store, self._watcher = turns.agent, turns.store, turns.watcher
        self._ref, self._mailbox, self._handle, self._streaming = ref, Mailbox(turns.store, turn_id), handle, streaming

    async def events(self, *, joining: bool) -> Events:
        closed = asyncio.create_task(self.wait())
        try:
            if self._streaming:
                with self._watcher.changes(self._mailbox.id, None) as news:
                    closed.add_done_callback(lambda _: news.set())
                    number = 0
                    while True:
                        was_closed = closed.done()
                        news.clear()
                        number, events = await in_thread(self._read, number, joining)
                        for event in events:
                            yield event
                        if was_closed:
                            break
                        joining = False
                        await news.wait()
            await closed
        finally:
            closed.cancel()
        yield RunFinished(await in_thread(self._result))

    def _read(self, number: int, joining: bool) -> tuple[int, list[Event]]:
        number, stored = self._mailbox.events_after(number)
        load = partial(self._store.load, self._ref)
        events = [event for data in stored if (event := codec.load_event(data, load))]
        if joining:  # A turn that is still queued has no snapshot yet.
            events = events[latest_snapshot(events) :] or [Snapshot(load())]
        return number, events

    def _result(self) -> Result[Any]:
        outcome, context = self._mailbox.outcome(), self._store.load(self._ref)
        match outcome:
            case {"result": result}:
                return codec.load_result(result, self._output_shape(result.get("agent")), context)
            case {"cancelled": True}:
                return Result(None, "", "cancelled", Usage(), context)
            case {"error": details}:
                error = codec.load_error(details)
            case _:
                self._mailbox.end(None)
                error = StoreError(
                    f"The workflow {self._handle.id} ended without an outcome: it was stopped, its workers kept "
                    "failing, or they use another database. Check their logs, then resume the conversation."
                )
        error.context = context
        raise error

    def _output_shape(self, name: str | None) -> Shape | None:
        """That of the agent that answered. The output of one that this process does not know stays JSON data."""
        agent: Agent[Any] | None = self._agent
        if name and name != self._agent.name:
            agent = Team(self._agent).member(name)
        if agent and agent.typed_output:
            return agent.typed_output.shape
        return None

    async def cancel(self) -> None:
        with suppress(ConversationNotFoundError), _explained():
            # A workflow needs a worker even to be cancelled, and there may be none.
            if await in_thread(self._mailbox.cancel, self._ref):
                await in_thread(self._mailbox.end, None)
                await self._handle.terminate(reason="Cancelled while no worker had it.")

    async def wait(self) -> None:
        with _explained(), suppress(WorkflowFailureError):
            await self._handle.result()


def _workflow_id(ref: Ref) -> str:
    return f"conversation-{ref.key}"


@contextmanager
def _explained() -> Iterator[None]:
    """A workflow that is not found has ended, which is no failure. A namespace that is not found is one."""
    try:
        yield
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND or "namespace" in error.message.lower():
            raise StoreError(
                f"Temporal failed: {error.message}. A turn that it had accepted goes on: watch the conversation."
            ) from error


async def _uninterrupted(work: Coroutine[Any, Any, TemporalTurn]) -> TemporalTurn:
    """A thread cannot be cancelled, so a cancellation waits until it is known what the thread has done."""
    task = asyncio.create_task(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.gather(task, return_exceptions=True)
        raise
