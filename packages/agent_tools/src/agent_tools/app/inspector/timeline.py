"""One conversation as the inspector shows it, on the page and in the terminal alike.

Model calls come from ``steps()`` and tool calls from the current version's context, and their times put them in order.
What was done inside a call stands directly below it.
"""

from __future__ import annotations

import heapq
import math
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from itertools import groupby
from typing import Any, Literal, cast

from attrs import define, field

from agent_core import Context, ContextError, ContextProtocol, Message
from agent_core.extend.plumbing import json_text
from agent_core.extend.storage import load_part

from ...conversations import Conversation, ConversationInfo, ConversationNotFoundError, Conversations, Step
from ...conversations.info import ConversationStatus
from ...conversations.queue import queued
from ...conversations.sql.listing import asking
from ...records.calls import Call, arguments_used, call_families, calls
from ...records.parts import ToolResult, calls_in
from ...records.pending import SEPARATOR, CallState, call_states
from ...runtime.waits import WAIT_FOR, stored_signals
from ..status import money
from .requests import Change, Sent, changes, rewritten

URGENT_FIRST: tuple[ConversationStatus, ...] = ("failed", "waiting", "unfinished", "running", "idle")

# No provider caches less than this, and the shortest caches last five minutes.
_LEAST_CACHED_TOKENS = 1024
_CACHE_SECONDS = 300


@define
class Entry:
    kind: Literal["user", "model", "tool"]
    at: float
    name: str
    text: str = ""
    depth: int = 0
    seconds: float | None = None
    problem: str = ""
    note: str = ""
    """What the request changed of the one before, and whether the cache was missed for that."""
    number: int = 0
    """A model call's place among the steps, from 1."""
    step: Step | None = None
    previous: Entry | None = None
    """The model call that this one follows on from."""
    call: Call | None = None
    inside: list[Entry] = field(factory=list, repr=False)
    """The calls that this one made, in the order in which it made them."""
    models: list[Entry] = field(factory=list, repr=False)
    """The model calls of its sub-agent."""

    @property
    def ends_at(self) -> float:
        if self.call and self.call.timing:
            return self.call.timing.started_at + self.call.timing.duration
        return math.inf if self.call and self.call.status == "pending" else self.at + (self.seconds or 0)

    @property
    def stands_out(self) -> bool:
        return bool(
            self.kind == "user"
            or self.problem
            or self.note
            or (self.call and (self.call.decided_at or self.call.status != "ok"))
        )

    def changes(self) -> list[Change] | None:
        """None unless this request and the one before were both recorded."""
        bodies = [entry.step.body if entry and entry.step else None for entry in (self.previous, self)]
        return None if None in bodies else list(changes(*map(Sent.of, bodies)))


class Timeline:
    def __init__(self, chat: Conversation[Any]) -> None:
        self.info, context = chat.info, chat.context
        replies = {message.timing.started_at: message for message in context.messages if message.timing}
        self.steps = list(_model_entries(chat.steps(), replies))
        others = list(_other_entries(context))
        by_id = {entry.call.id: entry for entry in others if entry.call}
        for entry in reversed(others):  # A call that has paused has only the time of its last stretch.
            if entry.call and (outer := by_id.get(entry.call.parent or "")):
                outer.inside.append(entry)
                if entry.call.timing or entry.inside:  # A signal may be older than the call that took it.
                    outer.at = min(outer.at, entry.at)
        for entry in others:
            entry.inside.reverse()
        outermost = [entry for entry in others if not (entry.call and entry.call.parent)]
        outermost += _without_a_caller(self.steps, list(by_id.values()))
        self.entries = list(_nested(sorted(outermost, key=lambda entry: entry.at)))
        self.entries += _posted_entries(context)

    def step(self, number: int) -> Entry:
        if not 1 <= number <= len(self.steps):
            raise ConversationNotFoundError(f"There is no step {number}: the conversation has {len(self.steps)}.")
        return self.steps[number - 1]

    def find(self, text: str) -> str:
        """In words, which steps' requests hold the text."""
        needle = json_text(text)[1:-1].casefold()
        bodies = ((entry.number, entry.step and entry.step.body) for entry in self.steps)
        numbers = [number for number, body in bodies if body and needle in json_text(body).casefold()]
        runs = [[number for _, number in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
        spans = ", ".join(f"{run[0]} to {run[-1]}" if run[1:] else str(run[0]) for run in runs)
        return f"Sent at steps {spans}, of {len(self.steps)}." if spans else "No recorded request holds that."

    @property
    def totals(self) -> dict[str, str]:
        steps = [entry.step for entry in self.steps if entry.step and not entry.step.error]
        read = sum(step.usage.input_tokens or 0 for step in steps)
        cached = sum(step.usage.cached_tokens or 0 for step in steps)
        costs = [step.cost for step in steps if step.cost is not None]
        estimates = [step.estimated_cost for step in steps if step.estimated_cost is not None]
        dollars = sum(costs + estimates, Decimal(0))
        cost = money(None, dollars) if estimates else money(dollars)
        return {
            "model calls": f"{len(self.steps):,}",
            "tool calls": f"{sum(entry.kind == 'tool' for entry in self.entries):,}",
            "failed": f"{sum(bool(entry.problem) for entry in self.entries):,}",
            "tokens in": f"{read:,}",
            "from the cache": f"{cached / (read or 1):.0%}",
            "tokens out": f"{sum(step.usage.output_tokens or 0 for step in steps):,}",
            "cost": cost if len(costs + estimates) == len(steps) else "unknown",
        }


def _nested(entries: Iterable[Entry]) -> Iterator[Entry]:
    for entry in entries:
        yield entry
        yield from _nested(heapq.merge(entry.inside, entry.models, key=lambda inner: inner.at))


def _without_a_caller(models: list[Entry], tools: list[Entry]) -> Iterator[Entry]:
    """Puts the others into their callers. A step does not name its call, so that is told by its agent and its time."""
    ahead = deque(sorted(tools, key=lambda tool: tool.at))
    running: list[Entry] = []
    for model in sorted(models, key=lambda model: model.at):
        while ahead and ahead[0].at <= model.at:
            running.append(ahead.popleft())
        running = [tool for tool in running if tool.ends_at >= model.at]
        if not (model.depth and running):
            yield model
            continue
        named = [tool for tool in running if tool.name == model.name] or running[-1:]
        caller = min(named, key=lambda tool: tool.models[-1].ends_at if tool.models else 0)
        model.depth = caller.depth + 1
        caller.models.append(model)


def _model_entries(steps: tuple[Step, ...], replies: dict[float, Message]) -> Iterator[Entry]:
    latest: dict[object, tuple[Entry, Step, Sent | None]] = {}
    has_cache = any(step.usage.cached_tokens is not None for step in steps)
    for number, step in enumerate(steps, 1):
        entry = Entry(
            "model", step.started_at, step.agent or step.model, "", step.depth, step.seconds, step.error or ""
        )
        entry.number, entry.step = number, step
        if reply := replies.get(step.started_at):
            entry.text = reply.text or "Calls " + ", ".join(call.name for call in calls_in(reply))
        sent = None if (body := step.body) is None else Sent.of(body)
        if step.purpose == "summary":
            entry.note = "Summarises older messages."
        elif sent or not step.depth:
            # Each task of a sub-agent is a conversation of its own, which its first message tells from the others.
            thread = step.depth and sent and (step.agent, sent.opening)
            if thread in latest:
                entry.previous, earlier, sent_earlier = latest[thread]
                cause = rewritten(sent_earlier, sent) if sent and sent_earlier else None
                entry.note = _note(earlier, step, cause, has_cache)
            if not step.error:
                latest[thread] = entry, step, sent
        yield entry


def _note(earlier: Step, step: Step, cause: str | None, has_cache: bool) -> str:
    """``cause`` is what the request has rewritten, or None if that is not known."""
    offered, cached = earlier.usage.input_tokens or 0, step.usage.cached_tokens or 0
    if step.error or not has_cache or offered < _LEAST_CACHED_TOKENS or cached >= offered / 2:
        return f"Since the last request, {cause}." if cause else ""
    pause = step.started_at - earlier.started_at - (earlier.seconds or 0)
    if step.model != earlier.model:
        cause = "the model changed"
    elif not cause and pause > _CACHE_SECONDS:
        cause = f"the last request was {duration(pause)} earlier"
    elif cause is None:
        cause = "the requests were not recorded, so the cause is unknown"
    return f"Cache missed: {cause or 'the request began as the last did, so the provider did not keep it'}."


def _other_entries(context: ContextProtocol) -> Iterator[Entry]:
    """What has no time of its own, such as a user's message, comes just after what preceded it."""
    now, families, states = 0.0, call_families(context), call_states(context)
    callers = {call.parent for family in families.values() for call in family}
    for message in context.messages:
        if message.timing:
            now = message.timing.started_at + message.timing.duration
        if message.role == "user":
            yield Entry("user", now, "User", message.text)
        for call in (call for part in calls_in(message) for call in families.pop(part.id, ())):
            at, seconds = (
                (call.timing.started_at, call.timing.duration) if call.timing else (call.decided_at or now, None)
            )
            now = max(now, at + (seconds or 0))
            problem = _problem(call, states.get(call.id, {}), has_calls=call.id in callers)
            depth = call.id.count(SEPARATOR)
            yield Entry("tool", at, call.name, json_text(arguments_used(call)), depth, seconds, problem, call=call)


def _posted_entries(context: Context) -> Iterator[Entry]:
    """The signals and messages that no turn has taken yet."""
    for item in stored_signals(context).values():
        yield Entry("user", item.get("at", 0), "Signal, not yet taken", f"{item['name']}: {json_text(item['value'])}")
    for message in queued(context):
        yield Entry("user", math.inf, "Queued", message.shown.text)


def _problem(call: Call, state: CallState, *, has_calls: bool) -> str:
    """A wait that runs out is no failure, nor a child that its caller has cancelled. A step to be tried again is."""
    if "last_words" in state and not state.get("started"):
        earlier = cast(ToolResult, load_part(state["last_words"]))
        return f"{earlier.status}: {earlier.text}"
    has_run_out = call.name == WAIT_FOR.name and call.decided_at
    if call.parent and (has_run_out or (call.status == "interrupted" and has_calls)):
        return ""
    return f"{call.status}: {call.result}" if call.status in ("error", "interrupted") else ""


def inbox(store: Conversations[Any]) -> Iterator[tuple[ConversationInfo, Call]]:
    """The calls of all conversations that wait for a person, the oldest first."""
    for info in asking(store._store.database):
        with suppress(ConversationNotFoundError, ContextError):
            context = store.get(info.id, owner=info.owner).context
            yield from ((info, call) for call in calls(context) if call.waiting_for in ("approval", "result"))


def standing(call: Call) -> str:
    if call.waiting_for:
        return f"waits for its {call.waiting_for}"
    until = "" if call.wakes_at is None else f" until {moment(call.wakes_at)}"
    if call.signal:
        return f"waits for the signal {call.signal}{until}"
    return f"sleeps{until}" if until else call.status


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:,.0f} min"


def moment(at: float) -> str:
    return f"{datetime.fromtimestamp(at, UTC).astimezone():%Y-%m-%d %H:%M:%S}"


def tokens(step: Step) -> str:
    usage = step.usage
    counts = {"in": usage.input_tokens, "cached": usage.cached_tokens, "out": usage.output_tokens}
    return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count is not None)
