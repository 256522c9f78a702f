"""What the page does with MCP servers: it starts them, asks them afresh, and signs in to them.

A sign-in comes back to this app, whatever address the server's auth was given. Only the owner and the tab that began
it can finish it. A server that all owners share is signed in to only where there is one user.
"""

from __future__ import annotations

import asyncio
import logging
from urllib.parse import quote

from attrs import frozen
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from ...sources.mcp.server import MCPServer
from . import bodies
from .auth import SIGN_IN_CALLBACK
from .responses import as_json
from .service import Visit

logger = logging.getLogger("agent_tools")

_ANSWER_SECONDS = 0.5  # A slower server is shown as connecting, and the page asks again.
_ONWARD = """<!doctype html><html lang="en"><meta name="color-scheme" content="light dark"><title>Signing in</title>
<meta http-equiv="refresh" content="0; url=../../#signed-in={}"></html>"""


@frozen
class SignIn:
    group: str
    session: str
    callback: str | None = None
    """To finish it: the whole address that the browser was sent back to."""


async def connect(visit: Visit, *, afresh: bool) -> None:
    """Starts the servers that new conversations use, so that a fault shows before the first message."""
    servers = [group for group in visit.groups if isinstance(group, MCPServer)]
    tasks = [visit.service.in_background(_connect(group, visit, afresh)) for group in servers]
    if tasks and afresh:
        await asyncio.wait(tasks, timeout=_ANSWER_SECONDS)


async def _connect(group: MCPServer, visit: Visit, afresh: bool) -> None:
    try:
        server = group.for_user(visit.deps)
        if group.enabled if server.status.state == "idle" else afresh:
            await server.check()
    except Exception:
        logger.debug("The MCP server %r cannot be used. Its status says why.", group.name, exc_info=True)


async def sign_in(visit: Visit, request: Request) -> Response:
    given = await bodies.read(request, SignIn)
    group = next((group for group in visit.groups if group.name == given.group), None)
    if not isinstance(group, MCPServer) or not visit.may_sign_in(group):
        raise HTTPException(400, f"There is no MCP server {given.group[:100]!r} that you can sign in to.")
    if given.callback is not None:
        await group.finish_sign_in(visit.deps, given.session, given.callback)
        return as_json({})
    # The gate has checked both headers. Only Origin has the right scheme behind a proxy.
    origin = request.headers.get("origin") or f"{request.url.scheme}://{request.url.netloc}"
    back = origin + request.url.path.removesuffix("/api/sign-in") + SIGN_IN_CALLBACK
    return as_json({"url": await group.start_sign_in(visit.deps, given.session, redirect_uri=back)})


async def _come_back(request: Request) -> Response:
    """Another site has sent the browser here, so without any strict cookie. Those come with a step that is our own."""
    return HTMLResponse(_ONWARD.format(quote(str(request.url), safe="")))


CALLBACK = Route(SIGN_IN_CALLBACK, _come_back)
