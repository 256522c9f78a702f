"""Saves the checkpoints of one turn, and brings what others have changed meanwhile into its run.

A call is committed as started before it runs. The event loop waits for no lock, and for the disk only while a sync
caller's turn is all that it has to do. A step that the database did not take is kept and saved later. An edit or a
regenerate changes nothing until its first message is saved, in the transaction that sets the old version aside.
"""

from __future__ import annotations

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, Protocol, TypeVar

from agent_core import Context, ContextError, Event, Run
from agent_core.extend import JSONObject
from agent_core.extend.plumbing import Emit, defines
from agent_core.extend.storage import ModelCall, added_charges, state_changes

from ..records.pending import open_calls
from ..runtime.waits import stored_signals
from .errors import ConversationNotFoundError, StoreError
from .info import ConversationStatus, Ref, Snapshot, is_answer
from .jobs import KeptJob
from .queue import UNREPORTED, is_over
from .recording import Record, Recorder
from .sql import saving
from .sql.rows import Head
from .sql.saving import Branch, Step
from .sql.store import Store
from .threads import call_in
from .versions import Replacement

T = TypeVar("T")

# How long a turn waits for a database that is restarting, before it ends and leaves its step to be saved later.
_OUTAGE_SECONDS = 20.0
_RETRY_SECONDS = 0.2
_UNSAVED_CHARGE_SECONDS = 0.5

current_saver: ContextVar[Saver] = ContextVar("agent_tools.saver")


def current_owner() -> str:
    """Of the turn that this code runs in, even in an agent that a tool runs with no ``parent``. Outside any, ""."""
    return saver.owner if (saver := current_saver.get(None)) else ""


class Runner(Protocol):
    store: Store
    ref: Ref
    token: int
    emit: Emit
    is_abandoned: bool

    @property
    def is_stopping(self) -> bool: ...

    def starts_calls_at_once(self, run: Run) -> bool: ...

    async def in_store(self, work: Callable[[], T], then: Callable[[T], object] = ...) -> T: ...


class Saver:
    """For a runner that has claimed its conversation. It is also the keeper of the turn's runs."""

    def __init__(self, runner: Runner, context: Context, head: Head) -> None:
        self._runner, self._store, self._ref = runner, runner.store, runner.ref
        self.conversation_id, self.owner = head.id, head.owner
        self.saved, self.revision = context, head.revision
        self.status: ConversationStatus = head.status
        """As it is stored. A turn that ends with an answer has saved that with its status, and needs no more."""
        self.run: Run | None = None
        self.records: list[Record] = []
        """Of the model calls that no step has saved yet."""
        self.with_first_save: dict[str, Any] = {}
        self.with_first_message: dict[str, Any] = {}
        """Like ``with_first_save``, changes to the state that are yet to be made."""
        self.has_saved_message = False
        self.answering: str | None = None
        """The state key of the queued message that is to be its first."""
        self.failed: Step | None = None
        """The latest step, if saving it failed. The database may have it all the same."""
        self.held: list[Event] | None = None
        """While a reply waits to be saved with the start of its first call, the events that tell of it wait too."""
        self._saving = asyncio.Lock()
        self._has_saved = False
        self._branch: Branch | None = None
        """Until the turn has begun the version that it was asked for."""
        self._recorder = Recorder(keeps_bodies=self._store.keeps_bodies)
        self._charged_late = 0
        """How many model calls were entered after the conversation, or the turn's message, had gone."""
        self._give_up_at = 0.0
        self._loop = asyncio.get_running_loop()
        self.saving_charges: asyncio.Task[None] | None = None

    def note_call(self, run: Run, call: ModelCall) -> None:
        self.records.append(self._recorder.record(run, call))
        if run is not self.run:
            call_in(self._loop, self._save_charges_soon)

    def _save_charges_soon(self) -> None:
        """An agent that a tool runs by itself saves no step, and a crash must not forget what it has spent."""

        async def save(run: Run) -> None:
            await asyncio.sleep(_UNSAVED_CHARGE_SECONDS)
            self.saving_charges = None  # A save that has begun is not cancelled, and a later charge needs another.
            if self.records and open_calls(run.context) and not run.inbox.closed:
                with suppress(Exception):  # The turn's own next save meets it again.
                    await run.checkpoint()

        if self.run and not self.run.inbox.closed and not self.saving_charges:
            self.saving_charges = asyncio.create_task(save(self.run))

    def keep_job(self, name: str, title: str, stop: Callable[[], object]) -> Callable[[JSONObject], None]:
        return KeptJob(self._store, self._ref, name, title, stop).end

    async def go_back(self, replacement: Replacement, has_input: bool) -> None:
        position = replacement.position(self.saved.messages, has_input)
        if position < len(self.saved.messages):  # Otherwise there is no answer yet, and so nothing to replace.
            branch = partial(saving.branch, self._store, self._ref, self.saved, position)
            self._branch, start = await self._runner.in_store(branch)
            self.saved = start.with_state(replacement.state)

    async def take_signals(self, news: asyncio.Queue[int]) -> None:
        """Any save would find them too, but a wait may be racing a step that saves nothing for a long time."""
        seen = None
        while True:
            revision = await news.get()
            async with self._saving:
                run, saved = self.run, self.saved
                if revision in (seen, self.revision) or self.failed or self._branch:
                    continue
                if run and open_calls(run.context):
                    with suppress(StoreError, ConversationNotFoundError):
                        signals, seen = await self._runner.in_store(self._stored_signals), revision
                        new = {key: item for key, item in signals.items() if key not in saved.state}
                        if new and self.saved is saved:
                            self.saved = saved.with_state(new)
                            run.set_state(new)

    def _stored_signals(self) -> dict[str, JSONObject]:
        """The news may be of one of this turn's own earlier saves, and a long turn's state is dear to load."""
        is_as_saved = self._store.standing(self._ref).revision == self.revision
        return {} if is_as_saved else stored_signals(self._store.load(self._ref))

    async def checkpoint(self, run: Run) -> None:
        self.run = self.run or run
        if run is not self.run:  # A tool may run the same agent on a context of its own.
            return
        if self.with_first_save and run.context is not self.saved:
            run.set_state(self.with_first_save)
            self.with_first_save = {}
        if len(log := run.context.messages) > len(self.saved.messages):
            if self.with_first_message:
                run.set_state(self.with_first_message)
                self.with_first_message = {}
            if is_answer(log[-1]) and any(defines(hook, "after_run") for hook in run.hooks):
                run.set_state({UNREPORTED: len(log)})
        if run.context is self.saved and not (self.failed or self._runner.is_abandoned or self._saving.locked()):
            return
        async with self._saving:
            if self._runner.is_abandoned:
                raise asyncio.CancelledError
            if self._can_wait_for_start(run):
                self.held = []
            elif run.context is not self.saved or self.failed:
                await self.save(run)

    def _can_wait_for_start(self, run: Run) -> bool:
        """A new reply needs no commit of its own if the next comes before anything is done, or told to anyone."""
        if self.held is not None or not run.iteration or run.inbox.closed:
            return False
        return len(run.context.messages) > len(self.saved.messages) and self._runner.starts_calls_at_once(run)

    def owe_failed_step(self) -> None:
        """A turn that has saved nothing has done nothing, and its caller will send the message again."""
        if self.failed and self._has_saved:
            self._store.owe(self._ref.key, partial(saving.save, self._store, self.failed))

    async def save(self, run: Run) -> None:
        """Waits out a short absence of the database, unless the run is being stopped."""
        while True:
            context, began = run.context, time.monotonic()
            step = self._step_to(context)
            try:
                await self._runner.in_store(partial(self._write, step), partial(self._took, run, step))
                return
            except StoreError as error:
                self._give_up_at = self._give_up_at or began + _OUTAGE_SECONDS
                if self._runner.is_stopping or not error.retryable or time.monotonic() > self._give_up_at:
                    raise
            await asyncio.sleep(_RETRY_SECONDS)

    def _step_to(self, context: Context) -> Step:
        known = len(self.saved.messages)
        untouched = context.messages is self.saved.messages
        if not untouched and tuple(context.messages[:known]) != tuple(self.saved.messages):
            raise ContextError(
                "A hook has changed earlier messages, and a stored conversation only grows. "
                "Change what is sent instead, in after_render."
            )
        changes = state_changes(self.saved.state, context.state)
        if self.failed:
            changes |= {name: context.state.get(name) for name in self.failed.changes}
        charges = added_charges(context.messages[known:], self.saved.state, context.state)
        status = self.status
        if len(context.messages) > known:
            status = "idle" if is_over(context) else "running"
        answering = None if self.has_saved_message else self.answering
        news = changes, charges, self.records.copy(), status
        return Step(self._ref, self._runner.token, self.revision, self.saved, context, *news, self._branch, answering)

    def _write(self, step: Step) -> tuple[int, dict[str, Any] | None]:
        try:
            if self.failed:
                self._store.database.renew()
            return saving.save(self._store, step)
        except StoreError:
            self.failed = step
            raise
        except (ConversationNotFoundError, saving.TakenBackError):
            saving.charge_owner(self._store, self.owner, step.charges[self._charged_late :])
            self._charged_late = len(step.charges)
            raise

    def _took(self, run: Run, step: Step, outcome: tuple[int, dict[str, Any] | None]) -> None:
        """The database has the step now."""
        context, self.status = step.after, step.status
        # A sub-agent's call may have ended after the context was taken, and then its charge comes with the next step.
        if step.records:
            saved = Counter(step.charges)
            saved.subtract(record.charge for record in step.records if record.charge)
            self.records[: len(step.records)] = [r for r in step.records if r.charge and saved[r.charge] < 0]
        self.revision, edited = outcome
        self.failed, self._give_up_at = None, 0.0
        known = len(self.saved.messages)
        if self._branch and len(context.messages) == known:  # It has only the model calls, with the old version.
            return
        self.saved, self._branch, self._has_saved = context, None, True
        self.has_saved_message |= len(context.messages) > known
        if edited is not None:  # Such as a group that was switched meanwhile.
            theirs, newer = state_changes(context.state, edited), state_changes(context.state, run.context.state)
            self.saved = context.with_state(theirs)
            run.set_state(theirs | newer)
        held, self.held = self.held, None
        for event in held or ():
            self._runner.emit(event)
        if any(message.role == "user" for message in context.messages[known:]):
            self._runner.emit(Snapshot(self.saved))
