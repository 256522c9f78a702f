"""Runs the app for one user on this machine."""

from __future__ import annotations

import secrets
import socket
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import uvicorn

from agent_core import Model

from ...conversations import Conversations
from ..listening import config_for, listen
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
    listener = listen(_HOST, port)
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

    with listener, suppress(KeyboardInterrupt):
        Server(config_for(app)).run([listener])
