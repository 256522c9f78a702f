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
from starlette.responses import HTMLResponse, Response
from starlette.routing import Mount, Route

from agent_core import AgentError

from ...conversations import Conversation, ConversationInfo, Conversations
from ...conversations.transcript import decision_line
from ...records.calls import arguments_used
from ..http import PAGE, config_for, is_secret, listen, static_file
from ..server.auth import Gate
from ..server.errors import http_status
from ..status import money
from . import requests, timeline
from .timeline import Timeline

_TEMPLATES = Path(__file__).parent / "templates"
_FILES = [PAGE / "base.css", PAGE / "theme.js", PAGE / "icon.svg", _TEMPLATES / "find.js", _TEMPLATES / "inspector.css"]


def _query(chat: Conversation[Any] | ConversationInfo) -> str:
    return urlencode({"id": chat.id, "owner": chat.owner}, errors="replace")


_templates = jinja2.Environment(loader=jinja2.FileSystemLoader(_TEMPLATES), autoescape=True)
_templates.filters |= {
    "money": money,
    "duration": timeline.duration,
    "moment": timeline.moment,
    "tokens": timeline.tokens,
    "role_of": requests.role_of,
    "gist": requests.gist,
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
        whole = Timeline(chat_of(request))
        entry = whole.step(request.path_params["number"])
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
    return _render("base", http_status(error), error=error)


def _file(request: Request) -> Response:
    return static_file(request.path_params["name"], _FILES)


def serve(store: Conversations[Any], port: int, chat: Conversation[Any] | None) -> None:
    token, place = secrets.token_urlsafe(24), f"conversation?{_query(chat)}" if chat else ""
    with listen("127.0.0.1", port) as listener:
        print(f"http://127.0.0.1:{listener.getsockname()[1]}/{token}/{place}", flush=True)
        uvicorn.Server(config_for(inspector_app(store, token))).run([listener])
