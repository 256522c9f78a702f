"""What the chat app and the MCP server share over HTTP: the port, uvicorn's settings and the check of a token."""

from __future__ import annotations

import os
import secrets
import socket

import uvicorn
from starlette.datastructures import Headers
from starlette.types import ASGIApp

from agent_core import ConfigurationError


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


def has_bearer(headers: Headers, token: str) -> bool:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    return scheme.lower() == "bearer" and is_secret(given.strip(), token)


def is_secret(given: str, secret: str) -> bool:
    return given.isascii() and secrets.compare_digest(given, secret)
