"""An MCP server as a group of tools.

It has one connection at a time, which all runs share and which is replaced when it ends. Where each owner signs in,
each has a copy of the object, and so shares no connection, tools or tokens with the others.
"""

from __future__ import annotations

import asyncio
import copy
import logging
import math
import os
import threading
import time
import weakref
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal, Self, Unpack, cast

from attrs import evolve

from agent_core import ConfigurationError, Media, Message, Run
from agent_core.extend import JSONObject
from agent_core.extend.plumbing import call_back, require_extra

from ...tools.groups import GroupOptions, ToolGroup
from ...tools.tool import Tool
from . import resources
from .auth import Auth, OwnerOf, SignIn, authorized, explained, user_auth
from .config import read_config
from .connection import ServerConnection, ServerStatus, reconnecting
from .questions import OnQuestion
from .tools import Offering, Selection
from .transports import Command, MCPServerError, Remote, Target

if TYPE_CHECKING:
    from mcp import types
    from mcp.client.oauth import UserAuth

logger = logging.getLogger("agent_tools")

_CONNECT_SECONDS = 60.0
_WAIT_SECONDS = 5.0
_MAX_OWNERS = 200  # Each has a thread and a connection.
_MAX_INSTRUCTION_CHARS = 20_000


class ServerOptions(GroupOptions, total=False):
    only: Collection[str] | None
    """The tools to offer, by the server's names for them."""
    exclude: Collection[str]
    """The tools never to offer. Here and in ``only``, a name may hold ``*``."""
    resources: bool
    """Whether the model gets two more tools, which list and read the server's resources."""
    on_question: OnQuestion | None
    """Answers the questions that cannot wait as a call. It returns the answer, or None to decline."""
    needs_approval: bool | Literal["writes"]
    """By default "writes": every tool that the server does not declare read-only."""
    trust_annotations: bool
    """Whether the guard believes the server when it declares a tool read-only."""
    timeout: float | None
    """Seconds for a call. The toolbox's timeout applies otherwise."""
    connect_timeout: float
    """Seconds for starting and for listing, by default 60. If it is given without ``wait``, a turn waits that long."""
    wait: float
    """Seconds that a turn waits for the server's tools. By default 5, counted from when its program last worked."""


class MCPServer(ToolGroup):
    """The tools of a Model Context Protocol server. Make one with ``stdio``, ``http`` or ``from_config``.

    It connects on first use, and stays connected until it is closed or the program ends.

    ``only`` and ``exclude`` take the server's names for its tools, with ``*`` as a wildcard. ``timeout`` is for one
    call, and ``connect_timeout`` (60 s) for starting, listing or reading. A turn waits ``wait`` (5 s) for its tools.
    Its instructions are cut at 20,000 characters. A result that breaks its schema is still given, since the call has
    run. A process keeps 200 signed-in owners connected.
    """

    source = "MCP server"

    def __init__(
        self,
        name: str,
        target: Target | None,
        *,
        only: Collection[str] | None = None,
        exclude: Collection[str] = (),
        resources: bool = False,
        on_question: OnQuestion | None = None,
        needs_approval: bool | Literal["writes"] = "writes",
        trust_annotations: bool = False,
        timeout: float | None = None,
        connect_timeout: float | None = None,
        wait: float | None = None,
        **options: Unpack[GroupOptions],
    ) -> None:
        _require_sdk()
        if needs_approval not in (True, False, "writes"):
            raise ConfigurationError(f'needs_approval must be True, False or "writes", not {needs_approval!r}.')
        if not name or any(seconds is not None and seconds <= 0 for seconds in (timeout, connect_timeout, wait)):
            raise ConfigurationError(f"The MCP server {name!r} needs a name and positive timeouts.")
        super().__init__(name, **GroupOptions(category="mcp") | options)
        self._target, self._connect_timeout = target, connect_timeout or _CONNECT_SECONDS
        # Given only a connect_timeout, a turn waits until the connection gives up by itself.
        self._wait = wait or (math.inf if connect_timeout else _WAIT_SECONDS)
        self._waits_for_work = wait is None
        self._offering = Offering(
            name, Selection.of(only, exclude), needs_approval, trust_annotations, timeout, resources
        )
        self._on_question = on_question
        self._has_owner = False
        self._sign_in: SignIn | None = None
        """Set if each owner signs in, and so has a copy of this object."""
        self._begin()

    def _begin(self) -> None:
        self.tools = ()
        self._connections: list[ServerConnection] = []
        """The last is in use. Earlier ones are still closing."""
        weakref.finalize(self, _stop_all, self._connections)
        self._listed: tuple[list[types.Tool], bool] | None = None
        self._instructions = ""
        self._offered: Sequence[Tool] | None = None
        self._owners: dict[str, Self] = {}
        self._lock = threading.Lock()

    @classmethod
    def stdio(
        cls,
        name: str,
        command: str | os.PathLike[str],
        args: Sequence[str | os.PathLike[str]] = (),
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        **options: Unpack[ServerOptions],
    ) -> Self:
        """A program to start. Its environment is ``env`` and a few basics, such as PATH and HOME."""
        if isinstance(args, str):
            raise ConfigurationError(f"The args of the MCP server {name!r} must be a list, not one string.")
        target = Command(os.fspath(command), list(map(str, args)), dict(env or {}), os.fspath(cwd) if cwd else None)
        return cls(name, target, **options)

    @classmethod
    def http(
        cls,
        name: str,
        url: str,
        *,
        headers: Mapping[str, str] | None = None,
        auth: Auth | None = None,
        owner: OwnerOf | None = None,
        **options: Unpack[ServerOptions],
    ) -> Self:
        """A server that speaks streamable HTTP, or the older SSE transport if the URL's path ends in /sse.

        With ``auth="oauth"`` the user signs in through this machine's browser. With the SDK's ``OAuthApp``, each owner
        of a service signs in, and ``owner`` finds the owner's id in a run's ``deps``, unless they are that id.
        Any other ``auth`` is one of the SDK's, such as ``ClientCredentialsAuth``.
        """
        remote = Remote(url, dict(headers or {}))
        server = cls(name, remote, **options)
        server._authorize(remote, auth, owner)
        return server

    @classmethod
    def from_config(
        cls,
        path: str | os.PathLike[str],
        *,
        inputs: Mapping[str, str] | None = None,
        auth: Auth | None = None,
        owner: OwnerOf | None = None,
        **options: Unpack[ServerOptions],
    ) -> list[Self]:
        """The servers in a file of Claude Desktop, Cursor, VS Code, Gemini CLI or Codex.

        ``inputs`` fill in ``${input:...}``.
        ``auth`` is for the remote servers that have neither headers nor OAuth settings of their own.
        An entry that cannot be used gives a warning and an unavailable group, so that the others still work.

        A tool must be in each of the entry's lists, such as ``includeTools``, and in your ``only``. A list such as
        ``excludeTools`` wins over those. ``${NAME}``, ``${env:NAME}``, ``${NAME:-default}`` and VS Code's variables are
        filled in, and an ``${input:my-key}`` that is not given is the variable MY_KEY. ``"oauth"`` is true, or has
        ``scopes``, ``clientId``, ``issuer``, ``clientSecret``, ``redirectUri`` and ``grantType``. The file may have 16
        MiB.
        """
        _require_sdk()
        servers = []
        for entry in read_config(path, inputs or {}):
            server = cls(entry.name, entry.target, **cast("ServerOptions", entry.timeouts | options))
            server.enabled = server.enabled and entry.enabled
            server.unavailable = server.unavailable or entry.problem
            server._offering = evolve(server._offering, selection=server._offering.selection & entry.selection)
            if isinstance(entry.target, Remote) and entry.target.is_anonymous:
                server._authorize(entry.target, auth, owner)
            if entry.problem and entry.enabled:
                logger.warning("The MCP server %r in %s is left out: %s.", entry.name, path, entry.problem)
            servers.append(server)
        return servers

    @property
    def status(self) -> ServerStatus:
        """Its ``state``, and the ``reason`` for a failure. Reading it starts nothing."""
        if self.unavailable:
            return ServerStatus("unavailable", self.unavailable)
        for connection in self._connections[-1:]:
            return connection.status
        return ServerStatus("idle")

    def for_user(self, deps: Any) -> Self:
        """The server as a run with these ``deps`` uses it. That is this object, unless each owner signs in."""
        if self._sign_in is None or self._has_owner:
            return self
        owner = self._sign_in.owner_in(self.name, deps)
        with self._lock:
            server = self._owners.pop(owner, None) or self._copy_for(owner, self._sign_in)
            self._owners[owner] = server
            if len(self._owners) > _MAX_OWNERS:
                self._owners.pop(next(iter(self._owners)))._retire()
        return server

    @property
    def is_per_owner(self) -> bool:
        """Whether each owner signs in."""
        return self._sign_in is not None

    async def start_sign_in(self, deps: Any, session_id: str, *, redirect_uri: str | None = None) -> str:
        """The address at which this owner signs in. ``session_id`` names the browser's session with your service."""
        server = self.for_user(deps)
        auth, target = server._signer()
        if server.status.state != "signing_in":
            with suppress(MCPServerError):  # The refusal says where to sign in, and with which scopes.
                await server._connected()
        challenge = next((connection.challenge for connection in server._connections[-1:]), None)
        with explained(self.name, target):
            return (await auth.start_authorization(challenge, session_id=session_id, redirect_uri=redirect_uri)).url

    async def finish_sign_in(self, deps: Any, session_id: str, callback_url: str) -> None:
        """Stores the owner's tokens. ``callback_url`` is the whole address that the browser was sent back to."""
        server = self.for_user(deps)
        auth, target = server._signer()
        with explained(self.name, target):
            if self._sign_in:  # One route may serve all the servers of an app.
                app = self._sign_in.app
                await app.finish_authorization(callback_url, user_id=auth.user_id, session_id=session_id)
            else:
                await auth.finish_authorization(callback_url, session_id=session_id)
        server._retire()

    async def check(self) -> ServerStatus:
        """The ``status`` once the server has been asked again, even if it has just failed."""
        for connection in self._connections[-1:]:
            connection.expire()
        with suppress(MCPServerError):
            await self.list_tools()
        return self.status

    async def list_tools(self) -> Sequence[Tool]:
        """Connects if need be, waiting up to ``connect_timeout``."""
        asked_at = time.monotonic()
        await reconnecting(self._connected, lambda connection: connection.refresh(asked_at))
        return self.tools

    def _take_tools(self, connection: ServerConnection, definitions: list[types.Tool]) -> None:
        """Called on the connection's thread, so that a list arrives even if whoever asked for it has given up."""
        self._instructions = connection.instructions
        listed = (definitions, connection.asks_in_rounds)
        if listed != self._listed:
            self.tools = self._offering.tools(definitions, connection, self._connected)
        self._listed = listed

    async def tools_for(self, deps: Any, *, needed: bool = False) -> Sequence[Tool]:
        """This user's tools. A server that is late counts with those that it last listed, if any."""
        server = await call_back(self.for_user, deps) if self._sign_in else self
        if needed and server._offered is None:
            return await server.list_tools()
        connection = server._connection()
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(connection.time_left(self._wait, after_work=self._waits_for_work)):
                    server._offered = await server.list_tools()
                    return server._offered
            if server._connections:
                connection = server._connections[-1]
            if connection.time_left(self._wait, after_work=self._waits_for_work) <= 0:
                break
        if server._offered is None:
            raise MCPServerError(
                f"The MCP server {self.name!r} has not answered in {self._wait:g} s. Its tools join once it has. "
                "To have a turn wait longer, set wait, or --mcp-wait on the command line."
            )
        return server._offered

    async def _ask_instructions(self, run: Run) -> str:
        runs_users_code = self._sign_in or type(self).instructions_for is not MCPServer.instructions_for
        return await super()._ask_instructions(run) if runs_users_code else self.instructions_for(run.deps)

    def instructions_for(self, deps: Any) -> str:
        """The server's own words on how to use its tools."""
        text = self.for_user(deps)._instructions
        if len(text) > _MAX_INSTRUCTION_CHARS:
            text = f"{text[:_MAX_INSTRUCTION_CHARS]}\n[The rest is too long to show.]"
        return text and f"The MCP server {self.name!r} says this of its tools:\n{text}"

    async def list_resources(self) -> list[JSONObject]:
        """Each has a ``name``, and a ``uri`` or a ``uri_template``."""
        return await resources.list_resources(self._connected)

    async def read_resource(self, uri: str) -> list[str | Media]:
        """The resource's contents, in a form that can be an agent's input."""
        return await resources.read_resource(self._connected, uri)

    async def list_prompts(self) -> list[JSONObject]:
        """Each has a ``name``, and may have a ``description`` and ``arguments``."""
        return await resources.list_prompts(self._connected)

    async def get_prompt(self, name: str, arguments: Mapping[str, Any] | None = None) -> list[Message]:
        """The prompt's messages. Use them with ``agent.run(context=Context(messages))``."""
        return await resources.get_prompt(self._connected, name, arguments or {})

    async def aclose(self) -> None:
        """Ends every connection. Using the server again starts a new one."""
        with self._lock:
            parts: list[ServerConnection | Self] = [*self._connections, *self._owners.values()]
        await asyncio.gather(*(part.aclose() for part in parts))
        with self._lock:
            self._forget_ended()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def _authorize(self, remote: Remote, auth: Auth | None, owner: OwnerOf | None) -> None:
        found = remote if auth is None else authorized(remote, auth, owner)
        if isinstance(found, SignIn):
            self._sign_in = found
        elif owner:
            raise ConfigurationError(f"The MCP server {self.name!r} has an owner, so its auth must be an OAuthApp.")
        else:
            self._target = found

    def _signer(self) -> tuple[UserAuth, Target]:
        if self._target and (auth := user_auth(self._target)):
            return auth, self._target
        raise ConfigurationError(f"Nobody signs in to the MCP server {self.name!r}. Pass auth=OAuthApp(...).")

    def _copy_for(self, owner: str, sign_in: SignIn) -> Self:
        server = copy.copy(self)
        server._target, server._has_owner = sign_in.target(owner), True
        if on_question := self._on_question:
            server._on_question = lambda question: on_question(question | {"owner": owner})
        server._begin()
        return server

    def _retire(self) -> None:
        with self._lock:
            for connection in self._connections:
                connection.retire()

    def _connection(self) -> ServerConnection:
        if self._target is None:
            raise MCPServerError(f"The MCP server {self.name!r} cannot be used: {self.unavailable}.")
        if self._sign_in and not self._has_owner:
            raise MCPServerError(f"Each owner signs in to the MCP server {self.name!r}. Use its for_user(deps).")
        with self._lock:
            if not self._connections or self._connections[-1].is_spent:
                self._forget_ended()
                self._connections.append(
                    ServerConnection(
                        self.name, self._target, self._connect_timeout, self._on_question, self._take_tools
                    )
                )
            return self._connections[-1]

    async def _connected(self) -> ServerConnection:
        connection = self._connection()
        await connection.ready()
        return connection

    def _forget_ended(self) -> None:
        # In place, because the finalizer holds this list.
        self._connections[:] = [connection for connection in self._connections if not connection.has_ended]


def _stop_all(connections: list[ServerConnection]) -> None:
    for connection in connections:
        connection.stop()


def _require_sdk() -> None:
    require_extra("An MCP server", "mcp", "mcp", "dotenv", "psutil")
