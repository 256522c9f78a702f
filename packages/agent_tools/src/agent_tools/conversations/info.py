"""What the store tells about its conversations: lists, versions, snapshots and usage.

These are frozen values. None refers to the database, so each stays as it was when it was read.
"""

from __future__ import annotations

from collections.abc import Callable
from decimal import Decimal
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

from attrs import field, frozen

from agent_core import Context, ContextProtocol, Event, Message, Usage

from ..records.parts import calls_in, results_in
from ..records.pending import call_state, call_states, open_calls, state_key

ConversationStatus: TypeAlias = Literal["idle", "running", "waiting", "failed", "unfinished"]
STATUSES: tuple[ConversationStatus, ...] = get_args(ConversationStatus)


def status_of(context: ContextProtocol) -> ConversationStatus:
    """For a context that no turn has just left, such as an import, or one with a new decision."""
    if not context.messages or is_answer(context.messages[-1]):
        return "idle"
    if waiting_keys(context):
        return "waiting"
    has_wait = any("waiting_for" in state for state in call_states(context).values())
    return "waiting" if has_wait and not can_go_on(context) else "unfinished"


def waiting_keys(context: ContextProtocol) -> list[str]:
    """The state keys of the calls that wait for a decision, and not for a time or a signal."""
    states = call_states(context)
    return [state_key(id) for id, state in states.items() if "waiting_for" in state and "since" not in state]


def can_go_on(context: ContextProtocol) -> bool:
    """Whether a decision lets a paused call get further, and no turn has acted on it."""
    return any(
        state.get("suspended") is False and not state.get("stopped") if state.get("started") else state.get("approved")
        for state in (call_state(context, call) for call in open_calls(context))
    )


def is_answer(message: Message) -> bool:
    if message.role == "assistant":
        return message.finish_reason in (None, "stop") and not calls_in(message)
    return any(result.final for result in results_in(message))


@frozen
class ConversationInfo:
    """A conversation's entry in a list. The times are Unix times.

    ``updated_at`` is that of the latest message, signal or pause.
    """

    id: str
    owner: str
    title: str
    created_at: float
    updated_at: float
    snippet: str | None = field(default=None, eq=False)
    """In the result of a search, a line of plain text from a message that has one of the words."""
    status: ConversationStatus = field(default="idle", kw_only=True)
    """As ``Conversation.status`` describes it."""
    error: str | None = field(default=None, kw_only=True)
    """Why its last turn failed, if it did."""
    in_other_version: bool = field(default=False, kw_only=True, eq=False)
    """Whether the ``snippet`` is from a version that is not the current one."""


@frozen
class Fact:
    """What ``memory()`` keeps. ``remembered_at`` is the Unix time at which it was last stated."""

    id: str
    text: str
    remembered_at: float


@frozen
class Page:
    """One page of conversations. Pass ``next`` as ``after`` for the following one; it is None on the last."""

    items: tuple[ConversationInfo, ...]
    next: str | None


@frozen
class Versions:
    """A place where a conversation goes on in several ways."""

    index: int
    """Where they part in ``context.messages``. It is the log's length if the current one has no message yet."""
    count: int
    current: int
    """They are numbered from 0, oldest first."""
    made_calls: bool
    """Whether tools have run in one of the others. What they did is not undone."""


class OtherVersion(NamedTuple):
    """A version that has been set aside."""

    position: int
    inside: int | None
    """The index, among those set aside, of the version that has its earlier messages. None for the current one."""
    ending: Context
    """Its messages from the position on, and its state."""


@frozen
class Snapshot(Event):
    """The whole conversation. It replaces all that a watcher has seen, and later events build on it."""

    context: Context = field(repr=False)


@frozen(kw_only=True)
class Step:
    """One model call. Those from before schema version 3 have no ``agent``, ``purpose`` or ``seconds``."""

    model: str
    agent: str | None
    purpose: str | None
    """"reply" or "summary"."""
    usage: Usage
    cost: Decimal | None
    estimated_cost: Decimal | None = None
    """In place of a ``cost`` that is unknown, as that of a stopped reply is."""
    started_at: float
    seconds: float | None
    depth: int
    """0 for the conversation's own agent, 1 for an agent that works for that one, and so on."""
    error: str | None
    """If the call failed, after its retries."""
    _read_body: Callable[[], Any] | None = field(eq=False, repr=False)

    @property
    def body(self) -> Any:
        """The JSON that was sent, as data, or None if it was not recorded. It is put together at each use."""
        return self._read_body() if self._read_body else None


@frozen
class ToolUsage:
    """A tool's calls, by how they ended."""

    name: str
    calls: int
    ok: int
    errors: int
    denied: int
    interrupted: int
    mean_duration: float | None
    """In seconds, over the calls that ran to an end."""

    @property
    def success_rate(self) -> float | None:
        """A denial says nothing about the tool, so denied calls are left out."""
        tried = self.calls - self.denied
        return self.ok / tried if tried else None


@frozen
class ModelUsage:
    """A model's calls: replies, summaries, and those of hooks and sub-agents."""

    name: str
    replies: int
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    reasoning_tokens: int
    cache_write_tokens: int = 0
    cost: Decimal | None = None
    """In dollars, or None if that of any call is unknown."""
    estimated_cost: Decimal | None = None
    """In place of a ``cost`` that is unknown, if each call has at least an estimate."""


@frozen
class UsageReport:
    """What the tools and the models were used for in some period, with the most used first."""

    tools: tuple[ToolUsage, ...]
    models: tuple[ModelUsage, ...]
    deleted: tuple[ModelUsage, ...] = ()
    """The model calls of conversations that have been deleted, which ``cost`` and ``spent`` include."""
    spent: Decimal = Decimal(0)
    """The dollars that a budget counts: each known cost, and an estimate where only a call's tokens are unknown."""

    @property
    def cost(self) -> Decimal | None:
        """What all model calls cost in dollars, or None if that of any is unknown."""
        if any(model.cost is None for model in (*self.models, *self.deleted)):
            return None
        return self.spent

    @property
    def estimated_cost(self) -> Decimal | None:
        """In place of a ``cost`` that is unknown, if each call has at least an estimate."""
        estimates = [model.estimated_cost for model in (*self.models, *self.deleted) if model.cost is None]
        return self.spent if estimates and None not in estimates else None


@frozen
class Ref:
    """Names a conversation. Its ``key`` is never used again, even if the id is."""

    key: str
    id: str
