"""What the chat app, the inspector and the MCP server share over HTTP: the port, uvicorn, tokens and static files."""

from __future__ import annotations

import os
import secrets
import socket
from collections.abc import Iterable
from pathlib import Path

import uvicorn
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import FileResponse, Response
from starlette.types import ASGIApp

from agent_core import ConfigurationError

PAGE = Path(__file__).parent / "page"
# Stated here because Windows takes types from its registry, which often calls JavaScript plain text.
_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml", ".html": "text/html"}


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise ConfigurationError(f"Cannot listen on port {port}: {reason}. Choose another, or 0 for any.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def config_for(app: ASGIApp) -> uvicorn.Config:
    """There is no access log, because the chat page's first request has the token in its address."""
    return uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=3, ws="none")


def static_file(name: str, files: Iterable[Path]) -> Response:
    """The one of ``files`` that has this name. No path is made from a request."""
    for file in files:
        if file.name == name and file.suffix in _TYPES:
            return FileResponse(file, media_type=_TYPES[file.suffix])
    raise HTTPException(404)


def has_bearer(headers: Headers, token: str) -> bool:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    return scheme.lower() == "bearer" and is_secret(given.strip(), token)


def is_secret(given: str, secret: str) -> bool:
    return given.isascii() and secrets.compare_digest(given, secret)
