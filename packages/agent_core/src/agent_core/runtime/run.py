"""One run of an agent: what hooks and runtimes see and change."""

from __future__ import annotations

import logging
import threading
from collections import deque
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from attrs import define, field

from .._internal.callbacks import resolve
from ..context.context import ContextProtocol
from ..context.messages import Message, Usage
from ..context.parts import Text
from ..errors import IterationLimitError, OutputError, ValidationError
from ..events import Result, RunFinished, Status
from ..providers.model import Model
from ..providers.settings import Settings

if TYPE_CHECKING:
    from ..agent import Agent

logger = logging.getLogger("agent_core")

_CARRY_ON = "Your reply was cut off. Continue from where it stopped."


@define(eq=False, kw_only=True)
class Run:
    """Core makes one for each run. Its underscored fields are core's own bookkeeping."""

    agent: Agent[Any]
    model: Model
    settings: Settings
    context: ContextProtocol
    input: Any = None
    variables: dict[str, Any] = field(factory=dict)
    deps: Any = None
    streaming: bool = False
    instructions: str = ""
    usage: Usage = field(factory=Usage)
    iteration: int = 0
    """How many replies the model has given in this run."""
    inbox: deque[Message] = field(factory=deque)
    """User messages that wait for the next model call."""
    _inbox_lock: threading.Lock = field(factory=threading.Lock, init=False)
    _ended: bool = field(default=False, init=False)
    _unreported_tokens: int = field(default=0, init=False)
    _earlier_usage: Usage = field(factory=Usage, init=False)
    _output_retries: int = field(default=0, init=False)
    _warned: set[str] = field(factory=set, init=False)

    def append(self, *messages: Message) -> None:
        self.context = self.context.append(*messages)
        for message in messages:
            if message.usage:
                self.usage += message.usage

    def set_state(self, changes: Mapping[str, Any]) -> None:
        self.context = self.context.with_state(changes)

    async def checkpoint(self) -> None:
        """Lets hooks save the context. Call it before anything that must not be repeated."""
        for hook in self.agent.hooks:
            await resolve(hook.on_checkpoint(self))

    def take_inbox(self) -> None:
        while self.inbox:
            self.append(self.inbox.popleft())

    def settle(self) -> RunFinished | None:
        """The end of the run, if the last message is an answer. Otherwise it readies the next model call."""
        self.take_inbox()
        last = self.context.messages[-1]
        if last.role == "assistant" and last.finish_reason != "paused":
            if last.finish_reason in (None, "stop"):
                if finished := self._accept(last):
                    return finished
            elif not self.iteration:
                again = "Your reply was cut off. Give it again, whole." if self.agent.typed_output else _CARRY_ON
                self.append(Message("runtime", (Text(again),)))
            elif self.agent.typed_output:
                raise OutputError(f"The reply was cut short ({last.finish_reason}), so it holds no whole output.")
            else:
                return self.finish("incomplete")
        if self.iteration >= self.agent.max_iterations:
            raise IterationLimitError(
                f"The agent has no answer after {self.iteration} model calls. Raise max_iterations, "
                "or carry on from the error's context."
            )
        return None

    def _accept(self, reply: Message) -> RunFinished | None:
        if self.agent.typed_output is None:
            return self.finish("done")
        try:
            return self.finish("done", self.agent.typed_output.parse(reply.text))
        except ValidationError as error:
            if self.iteration:
                if self._output_retries == self.agent.output_retries:
                    raise OutputError(f"The model's output is still not valid: {error}.") from error
                self._output_retries += 1
            self.append(Message("runtime", (Text(f"That is not valid: {error}. Reply with the corrected JSON only."),)))
            return None

    def finish(self, status: Status, output: Any = ...) -> RunFinished:
        reply = _last_reply(self.context.messages)
        text = reply.text if reply else ""
        if output is ...:
            output = None if self.agent.typed_output else text
        return RunFinished(Result(output, text, status, self.usage, self.context, reply))

    def warn_once(self, topic: str, text: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            logger.warning("%s", text)


def _last_reply(messages: Sequence[Message]) -> Message | None:
    latest = next((message for message in reversed(messages) if message.role != "runtime"), None)
    return latest if latest and latest.role == "assistant" else None
