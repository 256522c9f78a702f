"""Runs the app for one user on this machine."""

from __future__ import annotations

import os
import secrets
import socket
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import uvicorn

from agent_core import ConfigurationError, Model

from ...conversations import Conversations
from .app import chat_app

_HOST = "127.0.0.1"


def serve(
    conversations: Conversations[Any],
    *,
    port: int = 8000,
    token: str | None = None,
    models: Sequence[Model | str] = (),
) -> None:
    """Prints the page's address and serves it until a signal comes. Then it closes ``conversations``."""
    token = token or secrets.token_urlsafe(32)
    app = chat_app(conversations, token=token, models=models)
    try:
        listener = socket.create_server((_HOST, port), backlog=2048)
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise ConfigurationError(f"Cannot listen on port {port}: {reason}. Choose another, or 0 for any.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    address = f"http://{_HOST}:{listener.getsockname()[1]}/?token={quote(token, safe='')}"

    class Server(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            await super().startup(sockets)
            print(address, flush=True)

        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            for task in app.state.service.tasks:  # Or uvicorn would wait for every open tab to be closed.
                task.cancel()
            await super().shutdown(sockets)
            await conversations.aclose()

    # No access log, because the first request has the token in its address.
    config = uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=3, ws="none")
    with listener, suppress(KeyboardInterrupt):
        Server(config).run([listener])
