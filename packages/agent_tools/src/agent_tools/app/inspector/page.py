"""The inspector as a page on loopback. The server renders it, and every value in a template is escaped.

Its address begins with a secret that lasts as long as the process. A cookie would go to every other port of the host.
"""

from __future__ import annotations

import json
import secrets
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import jinja2
import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, Response
from starlette.routing import Mount, Route

from agent_core import AgentError

from ...conversations import Conversation, ConversationInfo, ConversationNotFoundError, Conversations
from ...conversations.transcript import decision_line
from ...records.calls import arguments_used
from ..http import config_for, is_secret, listen
from ..server.auth import Gate
from ..status import money
from . import requests, timeline
from .timeline import Timeline

_HERE = Path(__file__).parent
_FILES = {
    "base.css": (_HERE.parent / "page/base.css", "text/css"),
    "theme.js": (_HERE.parent / "page/theme.js", "text/javascript"),
    "icon.svg": (_HERE.parent / "page/icon.svg", "image/svg+xml"),
    "find.js": (_HERE / "templates/find.js", "text/javascript"),
    "inspector.css": (_HERE / "templates/inspector.css", "text/css"),
}


def _query(chat: Conversation[Any] | ConversationInfo) -> str:
    return urlencode({"id": chat.id, "owner": chat.owner}, errors="replace")


_templates = jinja2.Environment(loader=jinja2.FileSystemLoader(_HERE / "templates"), autoescape=True)
_templates.filters |= {
    function.__name__: function
    for function in (
        money,
        timeline.duration,
        timeline.moment,
        timeline.tokens,
        requests.role_of,
        requests.gist,
    )
}
_templates.filters |= {
    "readable": lambda value: "\n".join(requests.readable(value)),
    "arguments": arguments_used,
    "standing": timeline.standing,
    "decision": decision_line,
    "query": _query,
}


def inspector_app(store: Conversations[Any], token: str) -> Starlette:
    def authenticate(request: Request) -> str:
        if not is_secret(request.scope["path"].split("/")[1], token):
            raise HTTPException(401, "Open the whole address that agent-core inspect printed.")
        return "operator"

    def chat_of(request: Request) -> Conversation[Any]:
        return store.get(request.query_params.get("id", ""), owner=request.query_params.get("owner", ""))

    def conversations(request: Request) -> Response:
        status: Any = request.query_params.get("status") or None
        page = store.list(everyone=True, status=status, after=request.query_params.get("after"))
        return _render("list", page=page, tab=status or "all")

    def inbox(request: Request) -> Response:
        return _render("inbox", waiting=list(timeline.inbox(store)), tab="inbox")

    def conversation(request: Request) -> Response:
        return _render(
            "conversation",
            timeline=Timeline(chat_of(request)),
            brief="brief" in request.query_params,
            find=request.query_params.get("find", ""),
        )

    def step(request: Request) -> Response:
        whole, number = Timeline(chat_of(request)), request.path_params["number"]
        if not 1 <= number <= len(whole.steps):
            raise ConversationNotFoundError(f"There is no step {number}: the conversation has {len(whole.steps)}.")
        entry = whole.steps[number - 1]
        body = entry.step.body if entry.step else None
        if "json" in request.query_params:
            return Response(json.dumps(body), media_type="application/json")
        return _render("step", timeline=whole, entry=entry, sent=body and requests.Sent.of(body))

    routes = [Route("/", conversations), Route("/inbox", inbox), Route("/conversation", conversation)]
    return Starlette(
        routes=[Mount("/{token}", routes=[*routes, Route("/step-{number:int}", step), Route("/{name}", _file)])],
        middleware=[Middleware(Gate, token=None, authenticate=authenticate, hosts=())],
        exception_handlers={AgentError: _refuse},
    )


def _render(name: str, status: int = 200, **values: Any) -> Response:
    html = _templates.get_template(f"{name}.html").render(statuses=timeline.URGENT_FIRST, **values)
    return HTMLResponse(html.encode(errors="replace"), status)


def _refuse(request: Request, error: Exception) -> Response:
    return _render("base", 404 if isinstance(error, ConversationNotFoundError) else 400, error=error)


def _file(request: Request) -> Response:
    if request.path_params["name"] not in _FILES:
        raise HTTPException(404)
    path, media_type = _FILES[request.path_params["name"]]
    return FileResponse(path, media_type=media_type)


def serve(store: Conversations[Any], port: int, chat: Conversation[Any] | None) -> None:
    token, place = secrets.token_urlsafe(24), f"conversation?{_query(chat)}" if chat else ""
    with listen("127.0.0.1", port) as listener:
        print(f"http://127.0.0.1:{listener.getsockname()[1]}/{token}/{place}", flush=True)
        uvicorn.Server(config_for(inspector_app(store, token))).run([listener])
