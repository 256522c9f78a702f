"""What a call must pass before it runs: its arguments' schema, and its tool's approval rule."""

from __future__ import annotations

import logging
from typing import Any

from attrs import evolve, frozen

from agent_core import ConfigurationError
from agent_core.extend import JSONObject, ValidationError, resolve

from ..errors import ToolError
from ..records.exceptions import safe_text
from ..records.parts import ToolCall
from ..tools.coercion import coerce
from ..tools.tool import Tool, apply_rule

logger = logging.getLogger("agent_tools")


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
            return await resolve(apply_rule(rule, self._as_the_tool_gets_them(), deps))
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
