"""What a call must pass before it runs: its arguments' schema, its tool's approval rule, and the check for repeats.

A refusal is a ``ToolError`` in words for the model. Nothing here changes the context or the arguments in the log, and a
rule that fails makes the call wait.
"""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Sequence
from typing import Any

from attrs import evolve, frozen

from agent_core import ConfigurationError
from agent_core.extend import JSONObject, ValidationError

from ..errors import NoProgressError, ToolError
from ..records.exceptions import safe_text
from ..records.parts import ToolCall, ToolResult
from ..tools.arguments import coerce
from ..tools.tool import Tool, apply_rule

logger = logging.getLogger("agent_tools")

REPEATED = "You have made this call before, with the same result. Do something else, or answer with what you have."

_REPEATS_TO_WARN = 3
_REPEATS_TO_STOP = 5
_LONGEST_CYCLE = 3


@frozen
class Checked:
    """A call that may run. Its arguments are mended to fit the schema; ``values`` are their Python form."""

    call: ToolCall
    tool: Tool
    values: JSONObject
    asks: bool | None = None
    """Once it is ``judged``: whether the tool's rule asks for approval, or None if the user has not said."""

    async def judged(self, deps: Any) -> Checked:
        asks = await self._verdict(deps)
        return self if asks is None else evolve(self, asks=bool(asks))

    async def _verdict(self, deps: Any) -> bool | None:
        rule = self.tool.needs_approval
        if not callable(rule):
            return rule
        try:
            return await apply_rule(rule, self._as_the_tool_gets_them(), deps)
        except Exception:
            logger.warning(
                "The approval rule of %s failed, so the call waits for approval.", self.tool.name, exc_info=True
            )
            return True

    def _as_the_tool_gets_them(self) -> JSONObject:
        """The arguments as JSON data. pydantic reads "yes" as True, and a rule must judge the value that will run."""
        properties = (self.tool.parameters.get("properties") or {}).items()
        defaults = {
            name: inner["default"] for name, inner in properties if isinstance(inner, dict) and "default" in inner
        }
        written = coerce(self.call.arguments, self.tool.parameters)
        converted = {name: value for name, value in self.values.items() if type(value) in (bool, int, float, str)}
        return defaults | self.call.arguments | written | converted


def check(call: ToolCall, tool: Tool) -> Checked:
    """Raises ToolError, in words for the model, if the arguments do not fit."""
    try:
        # A copy, so that a tool which changes its arguments does not change the log.
        try:
            return Checked(call, tool, tool.arguments.load(copied(call.arguments)))
        except ValidationError:
            mended = coerce(call.arguments, tool.parameters)
            return Checked(evolve(call, arguments=mended), tool, tool.arguments.load(copied(mended)))
    except ValidationError as error:
        raise ToolError(f"The arguments of {call.name} are not valid: {error}. Correct them and call again.") from error
    except Exception as error:  # A server's broken schema, or a class whose constructor fails.
        logger.warning("The arguments of %s could not be checked.", call.name, exc_info=True)
        reason = error if isinstance(error, ConfigurationError) else safe_text(error, tool.function)
        raise ToolError(f"The arguments of {call.name} could not be checked: {reason}") from error


def copied(data: Any) -> Any:
    """A deep copy of JSON data, at a fifth of the cost of ``copy.deepcopy``."""
    if isinstance(data, dict):
        return {key: copied(value) for key, value in data.items()}
    if isinstance(data, list):
        return [copied(item) for item in data]
    return data


class Repeats:
    """Notices a model that goes round in circles. A repeated call with new results, as in polling, is progress."""

    def __init__(self, max_retries: int) -> None:
        self.repeating = False
        """The model should be told."""
        self.stalled = False
        """The model is asked to answer, and the calls that it has been repeating are refused."""
        self.polled: set[str] = set()
        """The names of tools whose calls are meant to repeat."""
        self._max_retries = max_retries
        self._refused_in_a_row = 0
        self._recent: deque[list[Any]] = deque(maxlen=_REPEATS_TO_STOP * _LONGEST_CYCLE)

    def observe(self, calls: Sequence[ToolCall], results: Sequence[ToolResult], *, all_refused: bool) -> None:
        self._refused_in_a_row = self._refused_in_a_row + 1 if all_refused else 0
        pairs = zip(calls, results, strict=True)
        made = [(c.name, c.arguments, r.status, r.value, r.media) for c, r in pairs if c.name not in self.polled]
        if all_refused or not made:
            self.repeating = False
            return
        is_known = made in self._recent
        self._recent.append(made)
        self.repeating = is_known and self._has_come(_REPEATS_TO_WARN)
        self.stalled = self.repeating and self._has_come(_REPEATS_TO_STOP)

    def _has_come(self, times: int) -> bool:
        recent = list(self._recent)
        return any(recent[-cycle * times :] == recent[-cycle:] * times for cycle in range(1, _LONGEST_CYCLE + 1))

    def refuses(self, call: ToolCall) -> bool:
        return self.stalled and any((call.name, call.arguments) == made[:2] for batch in self._recent for made in batch)

    def check(self, last: Sequence[ToolResult]) -> None:
        if self._refused_in_a_row > self._max_retries:
            raise NoProgressError(
                f"The model made {self._refused_in_a_row} replies in a row with no call that could run. "
                f"The last was told: {last[0].text[:300]}"
            )

    def restart(self) -> None:
        """The user has said something new."""
        self.stalled, self._refused_in_a_row = False, 0
        self._recent.clear()
