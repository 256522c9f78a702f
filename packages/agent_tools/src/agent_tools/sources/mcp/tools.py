"""A server's tools as ``Tool`` objects: which are offered, which need approval, and how one is called.

- By default only a tool that is declared read-only runs unasked. Every result is untrusted.
- A call whose connection is lost is sent again only if it cannot have run, or is declared safe to repeat.
"""

from __future__ import annotations

import asyncio
import logging
import re
from collections.abc import Collection
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any, Literal, cast

from attrs import frozen

from agent_core.extend import JSONObject, Shape
from agent_core.extend.plumbing import in_thread

from ...errors import Interrupted, ToolError
from ...records.pending import INTERRUPTED
from ...runtime.execution import Execution
from ...runtime.suspension import Inner
from ...tools.tool import DescribedTool, Tool, ToolContext, ToolOptions
from .client import without_dangling_references
from .connection import Connect, Lost, ServerConnection, reconnecting
from .questions import ask_by_suspending, question_of
from .resources import resource_tools
from .results import schema_of_values, value_of
from .transports import MCPServerError

if TYPE_CHECKING:
    from mcp import types

logger = logging.getLogger("agent_tools")

_MAX_ROUNDS = 20
_POLL_SECONDS = 0.25
_STALE_STATE = re.compile(r"(invalid|expired) request_?state", re.IGNORECASE)


@frozen
class Selection:
    """A tool must be in every list of ``allowed``, and not in ``excluded``. A name may hold ``*``."""

    allowed: tuple[tuple[str, ...], ...] = ()
    excluded: tuple[str, ...] = ()

    @classmethod
    def of(cls, only: Collection[str] | None, exclude: Collection[str]) -> Selection:
        return cls(() if only is None else (_names(only),), _names(exclude))

    def __and__(self, other: Selection) -> Selection:
        return Selection(self.allowed + other.allowed, self.excluded + other.excluded)

    def admits(self, server: str, tool: str) -> bool:
        # A slip of letter case must not let a tool through, and so is forgiven only here.
        if any(_matches(pattern.lower(), server.lower(), tool.lower()) for pattern in self.excluded):
            return False
        return all(any(_matches(pattern, server, tool) for pattern in names) for names in self.allowed)

    def unknown_names(self, server: str, tools: Collection[str]) -> list[str]:
        patterns = {pattern for names in (*self.allowed, self.excluded) for pattern in names}
        return sorted(pattern for pattern in patterns if not any(_matches(pattern, server, tool) for tool in tools))


@frozen
class Offering:
    """Which tools are offered, and on what terms."""

    server: str
    selection: Selection
    needs_approval: bool | Literal["writes"]
    trust_annotations: bool
    timeout: float | None
    resources: bool

    def tools(self, definitions: list[types.Tool], connection: ServerConnection, connect: Connect) -> tuple[Tool, ...]:
        tools: dict[str, Tool] = {}
        for definition in definitions:
            if self.selection.admits(self.server, definition.name):
                try:
                    tools[definition.name] = self._tool(definition, connection.asks_in_rounds, connect)
                except Exception as error:  # Whatever is in one schema, the other tools stay.
                    logger.warning(
                        "The tool %r of the MCP server %r is left out: %s", definition.name, self.server, error
                    )
        names = {definition.name for definition in definitions}
        if self.resources and connection.has_resources:
            for name, tool in resource_tools(self.server, connect, self._options(True, True)).items():
                if name not in names and self.selection.admits(self.server, name):
                    tools[name] = tool
                names.add(name)
        unknown = self.selection.unknown_names(self.server, names)
        if unknown:
            logger.warning("The MCP server %r has no tool named %s.", self.server, ", ".join(unknown))
        return tuple(tools.values())

    def _tool(self, definition: types.Tool, in_rounds: bool, connect: Connect) -> Tool:
        hints = definition.annotations
        only_reads = bool(hints and hints.read_only_hint)
        repeatable = only_reads or bool(hints and hints.idempotent_hint)
        remote = RemoteTool(self.server, definition.name, repeatable, connect)
        return DescribedTool(
            f"{self.server}__{definition.name}",
            (definition.description or definition.title or "").strip(),
            Shape(without_dangling_references(definition.input_schema)),
            remote.call_in_rounds if in_rounds else remote.call,
            result_schema=schema_of_values(definition.output_schema or {}),
            **self._options(only_reads, repeatable, open_world=bool(hints and hints.open_world_hint))
            | ToolOptions(resumable=in_rounds),
        )

    def _options(self, only_reads: bool, repeatable: bool, *, open_world: bool = False) -> ToolOptions:
        asks: bool | None = self.needs_approval is True or (self.needs_approval == "writes" and not only_reads)
        if self.needs_approval == "writes" and only_reads and open_world:
            asks = None  # Its arguments may leave the server, so the guard decides.
        return ToolOptions(
            timeout=self.timeout,
            needs_approval=asks,
            idempotent=repeatable,
            untrusted=True,
            read_only=only_reads and self.trust_annotations,
        )


def _names(names: Collection[str]) -> tuple[str, ...]:
    if isinstance(names, str):
        return (names,)
    return tuple(names)


def _matches(pattern: str, server: str, tool: str) -> bool:
    return any(name == pattern or fnmatchcase(name, pattern) for name in (tool, f"{server}__{tool}"))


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
        return await in_thread(value_of, cast("types.CallToolResult", result))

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
            result = await self._send_answers(arguments, context, answers, saved)
            if result.result_type != "input_required":
                return await in_thread(value_of, cast("types.CallToolResult", result))
            saved = self._next_round(cast("types.InputRequiredResult", result), saved["round"] + 1)
            inner.save("mcp", saved)
        raise ToolError(f"The MCP server {self.server!r} still wanted input after {_MAX_ROUNDS} rounds.")

    async def _send_answers(
        self, arguments: JSONObject, context: ToolContext, answers: JSONObject, saved: JSONObject
    ) -> types.CallToolResult | types.InputRequiredResult:
        """A server's state ends with its process, or after some minutes. The call then begins again.

        That repeats nothing after the first round, since a server must allow for a question that is never answered.
        """
        try:
            return await self._send(arguments, context, answers)
        except ToolError as error:
            if not answers or not _STALE_STATE.search(str(error)) or (saved["round"] > 1 and not self.repeatable):
                raise
        result = await self._send(arguments, context, {})
        if result.result_type == "input_required":
            again = self._next_round(cast("types.InputRequiredResult", result), saved["round"])
            if again["questions"] == saved["questions"]:
                return await self._send(arguments, context, answers | {"request_state": again["state"]})
        return result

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
