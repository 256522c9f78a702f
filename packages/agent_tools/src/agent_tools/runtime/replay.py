"""The record of the calls that a running call has made, as a replay takes them again.

A call is known by what it asks, since parallel ones may come in another order when the tool runs again. Where several
ask the same, each branch of the code gets its own: the one that followed the same step before.
"""

from __future__ import annotations

import heapq
import json
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from agent_core import ConfigurationError, Message, Run
from agent_core.extend import Shape, ValidationError, to_json_value
from agent_core.extend.plumbing import json_text
from agent_core.extend.storage import dump_message

from ..errors import WorkflowChangedError
from ..records.parts import ToolCall
from ..records.pending import SEPARATOR, inner_calls, inner_id, inner_key, log_key
from ..tools.tool import Delegate, Tool
from .admission import copied


class Replay:
    """It is true while a call on record has not been taken again. ``after`` is always the number of a step."""

    def __init__(self, run: Run, caller: ToolCall, skip: int = 0) -> None:
        """The first ``skip`` calls on record are not there to be taken."""
        self._run, self._caller = run, caller
        self.reached = skip
        """The highest number among the calls that were taken."""
        self.length = 0
        """How many calls the record has."""
        self._left: dict[str, deque[ToolCall]] = {}
        """Those not taken again, by what they ask."""
        self._following: dict[str, dict[str, ToolCall]] = {}
        """The same by id, under the number of the step that came before each in its branch."""
        self._before: dict[str, str] = {}
        """That number, by the call's id."""
        self._in_order: deque[ToolCall] = deque()
        self._starts: list[tuple[float, int, ToolCall]] = []
        """When each began that has run, as a heap."""
        for call, result in inner_calls(run.context, caller):
            if self.length < skip:
                self.length += 1
                continue
            if result and result.timing:
                heapq.heappush(self._starts, (result.timing.started_at, self.length, call))
            after = run.context.state.get(self._key_of_branch()) or str(self.length)
            self._left.setdefault(_identity(call.name, call.arguments), deque()).append(call)
            self._following.setdefault(after, {})[call.id] = call
            self._before[call.id] = after
            self._in_order.append(call)
            self.length += 1

    def __bool__(self) -> bool:
        return bool(self._left)

    def first(self, before: ToolCall | None = None) -> ToolCall | None:
        """The earliest call that has not been taken again."""
        while self._in_order and not self.is_left(self._in_order[0]):
            self._in_order.popleft()
        if not self._in_order or (before and int(number_of(self._in_order[0].id)) > int(number_of(before.id))):
            return None
        return self._in_order[0]

    def has(self, name: str, arguments: Mapping[str, Any]) -> bool:
        """Whether any branch has such a call left."""
        return _identity(name, arguments) in self._left

    def is_left(self, call: ToolCall) -> bool:
        """Whether this call on record has yet to be taken again."""
        return call.id in self._following[self._before[call.id]]

    def pop_begun_before(self, moment: float) -> tuple[ToolCall, float] | None:
        """A call that is left and had begun by then, with when it did. Each is given once."""
        while self._starts and self._starts[0][0] < moment:
            started_at, _, call = heapq.heappop(self._starts)
            if self.is_left(call):
                return call, started_at
        return None

    def forget_starts(self) -> None:
        self._starts.clear()

    def misfit(self, does: str, step: ToolCall, more: str = "") -> WorkflowChangedError:
        return WorkflowChangedError(
            f"The workflow {self._run.agent.name} does not fit its record: it {does} the step "
            f"{shown(step.name, step.arguments)}, id {step.id}{more}. It has run no new step. Its code has changed, "
            "or goes by the clock or by chance. Bring back the code that it began with and resume, or send it a "
            "new input."
        )

    def was_followed(self, number: str) -> bool:
        """Whether an earlier run of the code took a further step after this one."""
        return number in self._following

    def in_branch(self, name: str, arguments: Mapping[str, Any], after: str | None) -> ToolCall | None:
        """The equal call that came next in this branch."""
        following = {} if after is None else self._following.get(after, {})
        equal = self._left.get(_identity(name, arguments), ()) if following else ()
        return next((call for call in equal if call.id in following), None)

    def left_in_branch(self, after: str) -> Iterable[ToolCall]:
        """The calls that came next in this branch, and have not been taken again."""
        return self._following.get(after, {}).values()

    def same_wait(self, name: str, arguments: Mapping[str, Any], after: str | None = None) -> ToolCall | None:
        """A wait for the same, in this branch or with None in any. Its time may differ: a wait keeps its first."""
        left = (calls[0] for calls in self._left.values()) if after is None else self.left_in_branch(after)
        asked = name, arguments.get("signal")
        return next((call for call in left if (call.name, call.arguments.get("signal")) == asked), None)

    def take(self, name: str, arguments: Mapping[str, Any], after: str | None) -> ToolCall:
        """The call on record that asks this, or else a new one, which joins the record."""
        if self._left and (equal := self._left.get(identity := _identity(name, arguments))):
            call = self.in_branch(name, arguments, after) or equal[0]
            equal.remove(call)
            del self._following[self._before[call.id]][call.id]
            if not equal:
                del self._left[identity]
            self.reached = max(self.reached, int(number_of(call.id)))
            return call
        call = ToolCall(str(self.length + 1), name, to_json_value(arguments))
        changes: dict[str, Any] = {log_key(self._caller.id, self.length): dump_message(Message("assistant", (call,)))}
        if after not in (None, str(self.length)):  # Steps in sequence store nothing more.
            changes[self._key_of_branch()] = after
        self._run.set_state(changes)
        self.reached = self.length = self.length + 1
        return ToolCall(inner_id(self._caller.id, call.id), name, call.arguments)

    def _key_of_branch(self) -> str:
        """Where the record's next call says which step it followed."""
        return inner_key(self._caller.id, f"after.{self.length + 1}")


def number_of(call_id: str) -> str:
    """The call's place in its caller's record, from 1."""
    return call_id.rpartition(SEPARATOR)[2]


def shown(name: str, arguments: Mapping[str, Any]) -> str:
    return f"{name}({json_text(to_json_value(arguments))[:200]})"


def mean_the_same(tool: Tool, recorded: Mapping[str, Any], asked: Mapping[str, Any]) -> bool:
    """As they do where a class has gained a field with a default since the step was recorded."""
    with suppress(ValidationError, ConfigurationError):
        if isinstance(tool, Delegate) and "input" in recorded and "input" in asked:  # It declares no type.
            return _builds(recorded["input"], asked["input"])
        return (tool.arguments.load(copied(recorded)) == tool.arguments.load(to_json_value(asked))) is True
    return False


def _builds(data: Any, value: Any) -> bool:
    if isinstance(value, dict) and isinstance(data, dict):
        return data.keys() == set(map(str, value)) and all(_builds(data[str(key)], value[key]) for key in value)
    if isinstance(value, list | tuple) and isinstance(data, list):
        return len(data) == len(value) and all(map(_builds, data, value))
    return data == to_json_value(value) or (Shape(type(value), lenient=True).load(data) == value) is True


def _identity(name: str, arguments: Mapping[str, Any]) -> str:
    return json.dumps([name, to_json_value(arguments)], sort_keys=True)
