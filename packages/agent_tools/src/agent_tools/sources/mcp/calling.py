"""One call of a server's tool, through lost connections and the server's questions."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING, Any, cast

from attrs import frozen

from agent_core.extend import JSONObject

from ...errors import Interrupted, ToolError
from ...records.pending import INTERRUPTED
from ...runtime.execution import Execution
from ...runtime.inner import Inner
from ...tools.tool import ToolContext
from .connection import Connect, Lost, reconnecting
from .questions import ask_by_suspending, question_of
from .results import value_of
from .status import MCPServerError

if TYPE_CHECKING:
    from mcp import types

_MAX_ROUNDS = 20
_POLL_SECONDS = 0.25


@frozen
class RemoteTool:
    server: str
    name: str
    repeatable: bool
    connect: Connect

    async def call(self, arguments: JSONObject, context: ToolContext) -> Any:
        """Before protocol 2026-07-28 a question comes while the request is open, so there is one round."""
        result = await self._send(arguments, context, {})
        if result.result_type == "input_required":
            raise ToolError(f"The MCP server {self.server!r} has a question, and this call cannot wait for an answer.")
        return value_of(cast("types.CallToolResult", result))

    async def call_in_rounds(self, arguments: JSONObject, context: ToolContext) -> Any:
        """The server ends a round with questions, and is called again with the answers and its own state."""
        if not isinstance(context, Execution) or not context.tool.resumable:  # Another tool has invoked this one.
            return await self.call(arguments, context)
        inner = context.inner
        inner.can_go_on = False  # A request that is stopped leaves no record of how far the server had got.
        saved = inner.saved("mcp") or {"round": 0}
        if context.attempts > 1:  # A hook tries again, from the start.
            saved = {"round": saved["round"]}
        if saved.get("sent") and not self.repeatable:
            raise Interrupted(INTERRUPTED)
        while saved["round"] < _MAX_ROUNDS:
            answers = await self._answers(inner, saved)
            if not self.repeatable:  # A resumable tool is also run again after a crash.
                inner.save("mcp", saved | {"sent": True})
                await inner.checkpoint()
            result = await self._send(arguments, context, answers)
            if result.result_type != "input_required":
                return value_of(cast("types.CallToolResult", result))
            saved = self._next_round(cast("types.InputRequiredResult", result), saved["round"] + 1)
            inner.save("mcp", saved)
        raise ToolError(f"The MCP server {self.server!r} still wanted input after {_MAX_ROUNDS} rounds.")

    def _next_round(self, result: types.InputRequiredResult, number: int) -> JSONObject:
        questions = {}
        for key, request in (result.input_requests or {}).items():
            if request.method != "elicitation/create":
                raise ToolError(f"The MCP server {self.server!r} needs {request.method}, which is not supported.")
            # With its round, a question that is asked again is not taken for the one that was answered.
            questions[key] = question_of(self.server, request.params) | {"round": number}
        return {"round": number, "questions": questions, "state": result.request_state}

    async def _answers(self, inner: Inner, saved: JSONObject) -> JSONObject:
        if "questions" not in saved:
            return {}
        if not saved["questions"]:  # The server is not ready yet.
            await asyncio.sleep(_POLL_SECONDS)
        responses = {key: await ask_by_suspending(inner, asked) for key, asked in saved["questions"].items()}
        return {"input_responses": responses or None, "request_state": saved["state"]}

    async def _send(
        self, arguments: JSONObject, context: ToolContext, answers: JSONObject
    ) -> types.CallToolResult | types.InputRequiredResult:
        try:
            return await reconnecting(
                self.connect,
                lambda connection: connection.call(self.name, arguments, context.progress, answers),
                repeatable=self.repeatable,
            )
        except MCPServerError as error:
            doubt = isinstance(error, Lost) and error.may_have_run
            unknown = " The outcome is unknown: the call may or may not have taken effect." if doubt else ""
            raise ToolError(f"{error}{unknown}") from error
