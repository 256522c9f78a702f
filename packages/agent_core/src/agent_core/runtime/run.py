"""``Run``: one run of an agent, as hooks and runtimes see and change it.

Whatever must outlive the run is in ``run.context``, which is replaced at each step and saved at each checkpoint. A loop
adds to it only through the methods here, so every model call is entered once, in this run and in each above it.
"""

from __future__ import annotations

import logging
import threading
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Protocol

from attrs import Factory, define, field, setters
from typing_extensions import TypeVar

from .._internal.bridge import Job, current_job
from ..context.context import Context, latest_of
from ..context.costs import charges_of
from ..context.messages import Charge, Message, Timing, Usage
from ..errors import IterationLimitError, OutputError, ProviderError
from ..events import Result, RunFinished, Status
from ..providers.model import Model
from ..providers.protocol import Request
from ..providers.settings import Settings
from .checks import CARRY_ON, GIVE_AGAIN, Verdict, can_be_continued, from_library, read_answer, said_before
from .costs import Budget, Ledger
from .hooks import Hook, as_written, call_hooks, defines, holds, passed_down

if TYPE_CHECKING:
    from ..agent import Agent

DepsT = TypeVar("DepsT", default=Any)
logger = logging.getLogger("agent_core")


class Inbox(deque[Message]):
    """User messages that wait for the next model call. Those at the front are admitted: the checks have passed them."""

    def __init__(self) -> None:
        super().__init__()
        self.closed = False
        self._admitted = 0
        self._lock = threading.Lock()

    def receive(self, message: Message) -> bool:
        """Queues a message, from any thread. False if the run has ended."""
        with self._lock:
            if not self.closed:
                self.append(message)
            return not self.closed

    def close(self) -> None:
        with self._lock:
            self.closed = True

    def admit(self, message: Message) -> None:
        """Queues a message that the checks have passed, ahead of those that they have not seen."""
        self.insert(self._admitted, message)
        self._admitted += 1

    def take_admitted(self) -> Message | None:
        if not self._admitted or not self:
            return None
        self._admitted -= 1
        return self.popleft()

    def take_unchecked(self) -> Message | None:
        if len(self) <= self._admitted:
            return None
        message = self[self._admitted]
        del self[self._admitted]
        return message


STEERED = "core.steered"
"""The state key that has the positions of the latest steered turn's user messages, since the log does not tell."""


def being_answered(context: Context) -> list[int]:
    """The positions of the latest turn's user messages."""
    latest, steered = latest_of(context.messages, "user"), context.state.get(STEERED, ())
    return list(steered) if latest in steered[-1:] else [latest]


class ModelCall(NamedTuple):
    """A call that was billed, or one that failed for good."""

    model: str
    request: Request
    body: bytes
    """As it was sent. It is empty if the provider does not show it."""
    timing: Timing
    charge: Charge | None
    error: ProviderError | None


class Keeper(Protocol):
    """A store's interface to the runs of one turn: it names the conversation, and is told of each model call."""

    conversation_id: str
    owner: str

    def note_call(self, run: Run, call: ModelCall) -> None:
        """It may be called from any thread."""


@define(eq=False, kw_only=True, on_setattr=setters.NO_OP)
class Run(Generic[DepsT]):
    """One run of an agent, while it is under way. You never make one yourself.

    Each hook method gets it, as do instructions that are a function. Most code only reads the attributes and calls
    ``set_state``; the other methods are for those who write a runtime.
    """

    agent: Agent[Any]
    """The agent that has the conversation now. A runtime may put another in its place."""
    model: Model
    """The model that the next request goes to."""
    settings: Settings
    context: Context
    """The conversation as it stands. It is replaced at each step."""
    input: Any = None
    """What was passed to ``agent.run``, or None if the run carries on from a context."""
    variables: dict[str, Any] = field(factory=dict)
    """The values for the templates."""
    deps: DepsT = field(default=None)
    """The object that you passed as ``deps=``. The model does not see it."""
    streaming: bool = False
    instructions: str = ""
    usage: Usage = field(factory=Usage)
    """The tokens that this run has used so far."""
    iteration: int = 0
    """How many replies the model has given in this run."""
    inbox: Inbox = field(factory=Inbox)
    """User messages that wait for the next model call."""
    options: dict[str, Any] = field(factory=dict, repr=False)
    """The keywords that were passed to the run, of which some are only for a runtime to read."""
    budget: Budget | None = None
    """The agent's, unless the caller or a hook has given another."""
    other_budgets: Sequence[Budget] = field(init=False, default=())
    """Those that a runtime adds, which hold as well."""
    max_iterations: int = field(init=False, default=Factory(lambda run: run.agent.max_iterations, takes_self=True))
    parent: Run | None = None
    """The run on whose behalf this one works, and whose ledger and budget it shares."""
    keeper: Keeper | None = None
    """The store's side of the turn, if the conversation is stored."""
    reachable: Sequence[Agent[Any]] = field(init=False, default=())
    """The agents that may work on this conversation. A runtime lists them, so that their variables are kept."""
    ledger: Ledger = field(
        init=False, default=Factory(lambda run: Ledger(run.context, has_input=run.input is not None), takes_self=True)
    )
    withheld: dict[int, Message] = field(init=False, factory=dict)
    """By position in the log: what the model is shown in place of a message that could not be stored as it was."""
    instructions_made: dict[tuple[Agent[Any], int], str] = field(init=False, factory=dict)
    """What each agent's functions gave, by their places, since an agent may become active more than once."""
    in_hooks: bool = field(init=False, default=True)
    """False while the runtime works. A run that begins then is a sub-agent, and otherwise some hook's helper."""
    _inherited: tuple[Hook, ...] = field(init=False, default=Factory(lambda run: run._from_parent(), takes_self=True))
    hooks: tuple[Hook, ...] = field(init=False, default=())
    """The hooks that apply, outermost first."""
    hook_lock: threading.RLock = field(init=False, factory=threading.RLock)
    """Held by a hook's sync method, so that an earlier checkpoint is never saved over a later one."""
    is_preview: bool = field(init=False, default=False)
    """It ends just before its first request is sent, and its runtime must do nothing on the way there."""
    is_reporting: bool = field(init=False, default=False)
    """It has its result, and has come to ``after_run``."""
    _has_task: bool = field(init=False, default=Factory(lambda run: run.input is None, takes_self=True))
    """Whether the turn has its first user message, so that any other steers it."""
    _begun: list[Hook] = field(init=False, factory=list)
    _lock: threading.Lock = field(init=False, factory=threading.Lock)
    _job: Job[Any] | None = field(init=False, default=None)
    """What a sync caller waits for. Once that caller has gone, the run ends at its next checkpoint."""
    _verdict: tuple[int, Verdict] | None = field(init=False, default=None)
    _output_retries: int = field(init=False, default=0)
    _warned: set[str] = field(init=False, factory=set)

    def _from_parent(self) -> tuple[Hook, ...]:
        if (parent := self.parent) is None:
            return ()
        return tuple(passed_down(parent.hooks, parent.agent.output, to_sub_agent=not parent.in_hooks))

    async def use_hooks(self, own: Sequence[Hook]) -> None:
        """Makes these the run's hooks, inside those that it inherits, and calls ``before_run`` of the new ones."""
        self._job = self._job or (self.parent._job if self.parent else current_job())
        self.hooks = (*_others(self._inherited, own), *own)
        for hook in _others(self.hooks, self._begun):
            self._begun.append(hook)
            await call_hooks([hook], "before_run", self)

    @property
    def conversation_id(self) -> str | None:
        """The id of the stored conversation that the run works for, or None outside a store."""
        return self.keeper.conversation_id if self.keeper else None

    @property
    def owner(self) -> str | None:
        """That conversation's owner, or None outside a store."""
        return self.keeper.owner if self.keeper else None

    @property
    def holds_text(self) -> bool:
        """Whether a hook must pass the model's text before it is streamed or stored."""
        return bool(self.hooks) and any(map(holds, self.hooks))

    def append(self, *messages: Message) -> None:
        """Adds messages to the log, and any usage that they carry to the ledger."""
        for message in messages:
            for charge in charges_of(message):
                self.charge(charge)
            self._log(message)

    def add_reply(self, reply: Message, verdict: Verdict | None = None) -> None:
        """Adds a reply whose model calls the ledger has already, with what the checks made of it."""
        self.iteration += 1
        self._log(reply)
        self._verdict = (len(self.context.messages), verdict) if verdict else None

    def _log(self, message: Message) -> None:
        if message.role != "user":
            message = self.ledger.post(message)
        with self._lock:
            self.context = self.ledger.saved_in(self.context.append(message))

    def set_state(self, changes: Mapping[str, Any]) -> None:
        """Sets keys of the context's state. None removes one. Safe from any thread."""
        with self._lock:
            self.context = self.context.with_state(changes)

    async def checkpoint(self) -> None:
        """Lets hooks save the context. Call it before anything that must not be repeated."""
        with self._lock:
            self.context = self.ledger.saved_in(self.context)
        if self.hooks and not self.is_preview:
            await call_hooks(self.hooks, "on_checkpoint", self)
        if self._job and not self.inbox.closed:
            await self._job.heed_stop()

    def charge(self, charge: Charge) -> None:
        """Enters a model call in the ledger of this run and of each above it. Safe from any thread."""
        for run in self.lineage():
            with run._lock:
                run.ledger.enter(charge)
                run.usage += charge.usage

    def check_budgets(self, *, more_needed: bool = True) -> None:
        """Raises BudgetError if the budget of this run, or of one above it, allows no further model call."""
        if not (self.budget or self.other_budgets or self.parent):
            return
        for run in self.lineage():
            for budget in run._budgets():
                budget.check(run, more_needed=more_needed)

    def require_prices(self, agent: Agent[Any]) -> None:
        """Raises ConfigurationError if a budget of money could not count what the agent spends for this run."""
        if not (self.budget or self.other_budgets or self.parent or agent.budget):
            return
        budgets = [budget for run in self.lineage() for budget in run._budgets()]
        first = self.model
        if agent is not self.agent:
            first = agent.model
            if agent.budget:
                budgets.append(agent.budget)
        for budget in budgets:
            for model in (first, *agent.fallbacks, agent.compaction and agent.compaction.model):
                if isinstance(model, Model):
                    budget.require_price(model)

    def _budgets(self) -> Iterator[Budget]:
        if self.budget:
            yield self.budget
        yield from self.other_budgets

    def lineage(self) -> Iterator[Run]:
        """This run, and then each above it."""
        run: Run | None = self
        while run:
            yield run
            run = run.parent

    def take_inbox(self) -> None:
        """Moves queued messages to the log. One that a check has yet to see waits for the next model call."""
        while message := self.inbox.take_admitted():
            self._take(message)
        while self.inbox and not any(defines(hook, "check_input") for hook in self.hooks):
            self._take(self.inbox.popleft())

    def _take(self, message: Message) -> None:
        if self._has_task and self.context.messages:
            self.set_state({STEERED: [*being_answered(self.context), len(self.context.messages)]})
        elif STEERED in self.context.state:
            self.set_state({STEERED: None})
        self._has_task = True
        self.append(message)

    @property
    def verdict(self) -> Verdict | None:
        """What the checks made of the last message, if it is an answer that this run got."""
        if self._verdict and self._verdict[0] == len(self.context.messages):
            return self._verdict[1]
        return None

    def settle(self) -> RunFinished | None:
        """The end of the run, if the last message is an answer. Otherwise it readies the next model call."""
        self.take_inbox()
        last = self.context.messages[-1]
        if last.role == "assistant" and last.finish_reason != "paused" and not self.inbox:
            typed = self.agent.typed_output
            if self.verdict or last.finish_reason in (None, "stop"):
                verdict = self.verdict or read_answer(typed, said_before(self.context.messages[:-1]) + last.text)
                if verdict.accepted:
                    return self.finish("done", verdict.output)
                self.ask_again(verdict)
            elif not self.iteration:
                self.append(from_library(CARRY_ON if not typed and can_be_continued(last) else GIVE_AGAIN))
            elif typed:
                raise OutputError(f"The reply was cut short ({last.finish_reason}), so it holds no whole output.")
            else:
                return self.finish("incomplete")
        if self.iteration >= self.max_iterations:
            raise IterationLimitError(
                f"The agent has no answer after {self.iteration} model calls. Raise max_iterations, "
                "or carry on from the error's context."
            )
        return None

    def ask_again(self, verdict: Verdict) -> None:
        """Tells the model why its output was not accepted, or raises OutputError if the retries are spent."""
        if self.iteration:
            if self._output_retries >= self.agent.output_retries:
                raise verdict.failure()
            self._output_retries += 1
        if verdict.withheld:
            self.withheld[len(self.context.messages)] = from_library(verdict.feedback(in_full=True))
        self.append(from_library(verdict.feedback()))

    def finish(self, status: Status, output: Any = ...) -> RunFinished:
        """The event that ends a loop. A run that is done and is given no ``output`` has its answer's text as that."""
        reply = _last_reply(self.context.messages)
        text = reply.text if reply else ""
        if output is ...:
            has_text = status == "done" and not self.agent.typed_output
            output = said_before(self.context.messages[:-1]) + text if has_text else None
        charges = tuple(self.ledger.spent.charges)
        return RunFinished(Result(output, text, status, self.usage, self.context, reply, charges=charges))

    def warn_once(self, topic: str, text: str) -> None:
        """Logs a warning, unless this run has logged one on the topic."""
        if topic not in self._warned:
            self._warned.add(topic)
            logger.warning("%s", text)


def _others(hooks: Sequence[Hook], known: Sequence[Hook]) -> list[Hook]:
    """The hooks that are not among the known ones. It compares by identity, since equal hooks may each keep a state."""
    return [hook for hook in hooks if not any(as_written(hook) is as_written(other) for other in known)]


def _last_reply(messages: Sequence[Message]) -> Message | None:
    latest = next((message for message in reversed(messages) if message.role != "runtime"), None)
    if latest and latest.role == "assistant":
        return latest
    return None
