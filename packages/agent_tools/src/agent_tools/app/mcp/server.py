"""The MCP server: the official SDK's, with our tool loop behind it.

A call that waits runs only after the client's user has accepted it, and an answer works once. Over HTTP every request
needs the token, which can be waived only on loopback.
"""

from __future__ import annotations

import itertools
import re
import secrets
import sys
from importlib.metadata import version
from typing import Any, Literal

import uvicorn
from mcp import types
from mcp.server import mcpserver
from mcp.server.request_state import RequestStateSecurity
from mcp.shared.exceptions import MCPError
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from agent_core import Agent, AgentError, ConfigurationError, ContextProtocol
from agent_core.extend import JSONObject, run_sync
from agent_core.extend.plumbing import in_thread

from ...records.calls import Call, calls
from ...records.pending import open_calls
from ...runtime.agents import agent_tool
from ...sources.cache import Expiring
from ...tools.toolbox import Toolbox
from ..http import config_for, has_bearer, listen
from ..status import waiting_calls
from .content import decided, definition_of, failure, form_for, left_waiting, not_run, result_for
from .runner import CallRunner

_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_MAX_PAUSED = 1000
_PAUSE_SECONDS = 3600.0
_REFUSAL = "The token is missing or wrong. Send the header Authorization: Bearer TOKEN."
_DESCRIPTION = "Gives a task to the agent {}, and returns its answer. It does not remember earlier tasks."

Request = mcpserver.Context[Any, Any]


def mcp_server(
    served: Any, *, name: str = "", description: str = "", deps: Any = None, token: str | Literal[False] | None = None
) -> ToolServer:
    """An MCP server that offers an agent as one tool, or offers a list or a ``Toolbox`` of tools.

    Start it with ``run()`` for stdio, or ``run("streamable-http", port=8000)``. Over HTTP, a client needs ``token``,
    which is a new one unless you give it; ``False`` lets any local program in. ``description`` tells the client what
    the server is for, and ``deps`` are those of every call.
    """
    if isinstance(served, Agent):
        name = name or served.name
        served = [agent_tool(served, description or _DESCRIPTION.format(name), name=name)]
    toolbox = served if isinstance(served, Toolbox) else Toolbox([served])
    if token is None:
        token = secrets.token_urlsafe(32)
    if token is not False and not (isinstance(token, str) and re.fullmatch(r"[!-~]+", token)):
        raise ConfigurationError("The token must be ASCII text without spaces. To serve without one, pass token=False.")
    name = name or "agent-core"
    return ToolServer(name, description, CallRunner(name, toolbox, deps), token or None)


class ToolServer(mcpserver.MCPServer[Any]):
    """Make one with ``mcp_server``. It is one of the SDK's servers, so it can also be given resources and prompts."""

    def __init__(self, name: str, description: str, runner: CallRunner, token: str | None) -> None:
        security = RequestStateSecurity.ephemeral(ttl=_PAUSE_SECONDS)
        release = version("agent-core-tools")
        super().__init__(
            name, instructions=description or None, version=release, log_level=None, request_state_security=security
        )
        self.token = token
        self._runner = runner
        self._paused = Expiring[ContextProtocol](_PAUSE_SECONDS, _MAX_PAUSED)

    def run(self, transport: Any = "stdio", **options: Any) -> None:
        """Serves "stdio" until its input ends, or "streamable-http". A signal ends either."""
        if transport == "stdio":
            # The SDK's thread that reads the input cannot be stopped. Started from a daemon, it lets the program end.
            run_sync(in_thread(super().run))
        elif transport in ("streamable-http", "sse"):
            super().run(transport, **options)
        else:
            raise ConfigurationError(f'An MCP server runs on "stdio" or "streamable-http", not on {transport!r}.')

    async def list_tools(self) -> list[types.Tool]:
        """The served tools, and any that were added with the SDK's decorator."""
        return [*map(definition_of, await self._runner.tools()), *await super().list_tools()]

    async def call_tool(
        self, name: str, arguments: JSONObject, context: Request | None = None
    ) -> types.CallToolResult | types.InputRequiredResult:
        """Runs the call. The client's user is asked about whatever waits for a decision."""
        if any(tool.name == name for tool in await super().list_tools()):
            return await super().call_tool(name, arguments, context)
        try:
            if context and context.request_state:
                return await self._carry_on(self._resumed(context), context)
            return await self._carry_on(self._runner.begin(name, arguments), context)
        except AgentError as error:
            return failure(str(error))

    def streamable_http_app(self, **options: Any) -> Starlette:
        """The ASGI app, at /mcp, behind the token."""
        return self._guarded(super().streamable_http_app(**options), options)

    def sse_app(self, **options: Any) -> Starlette:
        """The ASGI app of the older SSE transport, behind the token."""
        return self._guarded(super().sse_app(**options), options)

    async def run_streamable_http_async(self, *, host: str = "127.0.0.1", port: int = 8000, **options: Any) -> None:
        """Prints the address on standard error, and serves until a signal comes. Port 0 is any that is free."""
        app = self.streamable_http_app(host=host, **options)
        listener = listen(host, port)
        place = f"[{host}]" if ":" in host else host
        path = options.get("streamable_http_path", "/mcp")
        print(f"Serving MCP at http://{place}:{listener.getsockname()[1]}{path}", file=sys.stderr, flush=True)
        with listener:
            await uvicorn.Server(config_for(app)).serve([listener])

    def _guarded(self, app: Starlette, options: JSONObject) -> Starlette:
        if self.token:
            app.add_middleware(_RequireToken, self.token)
        elif options.get("host", "127.0.0.1") not in _LOOPBACK:
            raise ConfigurationError("Without a token, the MCP server listens only on 127.0.0.1. Give it a token.")
        return app

    async def _carry_on(
        self, context: ContextProtocol, request: Request | None
    ) -> types.CallToolResult | types.InputRequiredResult:
        steps = itertools.count(1)

        async def report(text: str) -> None:
            if request:
                await request.report_progress(next(steps), message=text)

        while True:
            context = await self._runner.advance(context, report)
            waiting = waiting_calls(context)
            if not waiting and open_calls(context):
                return left_waiting(
                    context, "The call stopped to wait for a time or a signal, which it cannot do over MCP."
                )
            if not waiting:
                return result_for(calls(context)[0])
            if request is None or not _shows_forms(request):
                return not_run(context, waiting[0], "this client cannot ask its user (it lacks form elicitation)")
            if request.session.protocol_version >= "2026-07-28":
                return self._pause(context, waiting)
            for call in waiting:
                form = form_for(call)
                try:
                    answer = await request.session.elicit_form(
                        form.message, form.requested_schema, request.request_context.request_id
                    )
                except MCPError as error:
                    return not_run(context, call, f"the client did not ask its user ({error})")
                context = decided(context, call, answer)

    def _pause(self, context: ContextProtocol, waiting: list[Call]) -> types.InputRequiredResult:
        """The conversation stays here, and the client gets a key that works once, so no approval can be replayed."""
        key = secrets.token_urlsafe(16)
        self._paused.put(key, context)
        forms: Any = {call.id: types.ElicitRequest(params=form_for(call)) for call in waiting}
        return types.InputRequiredResult(input_requests=forms, request_state=key)

    def _resumed(self, request: Request) -> ContextProtocol:
        context = self._paused.take(request.request_state)
        if context is None:
            raise AgentError("This question has been answered already, or has expired. Make the call again.")
        for call in waiting_calls(context):
            answer = (request.input_responses or {}).get(call.id)
            if isinstance(answer, types.ElicitResult):
                context = decided(context, call, answer)
        return context


def _shows_forms(request: Request) -> bool:
    if request.client_capabilities is None:
        return False
    modes = request.client_capabilities.elicitation
    return modes is not None and (modes.form is not None or modes.url is None)


class _RequireToken:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] != "lifespan" and not has_bearer(Headers(scope=scope), self._token):
            body = {"error": "invalid_token", "error_description": _REFUSAL}
            app = JSONResponse(body, 401, {"www-authenticate": 'Bearer error="invalid_token"'})
        await app(scope, receive, send)
