"""An MCP server as a group of tools."""

from __future__ import annotations

import logging
import os
import threading
import weakref
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self, Unpack

from agent_core import ConfigurationError
from agent_core.extend import JSONObject, Shape, require_extra

from ...errors import ToolError
from ...tools.groups import GroupOptions, ToolGroup
from ...tools.tool import Tool, ToolContext
from .config import read_config
from .connection import Connection, Lost, MCPServerError
from .results import value_of
from .targets import Command, Remote, Target

if TYPE_CHECKING:
    from mcp import types

logger = logging.getLogger("agent_tools")


class ServerOptions(GroupOptions, total=False):
    only: Collection[str] | None
    """The tools to offer, by the server's names for them."""
    needs_approval: bool | Literal["writes"]
    """With "writes", every tool that the server does not declare read-only."""
    trust_annotations: bool
    """Whether the guard believes the server when it declares a tool read-only."""
    timeout: float | None
    """Seconds for a call. The toolbox's timeout applies otherwise."""
    connect_timeout: float


class MCPServer(ToolGroup):
    """It connects on first use, and stays connected until it is closed or the program ends."""

    source = "MCP server"

    def __init__(
        self,
        name: str,
        target: Target | None,
        *,
        only: Collection[str] | None = None,
        needs_approval: bool | Literal["writes"] = False,
        trust_annotations: bool = False,
        timeout: float | None = None,
        connect_timeout: float = 60.0,
        **options: Unpack[GroupOptions],
    ) -> None:
        _require_sdk()
        if needs_approval not in (True, False, "writes"):
            raise ConfigurationError(f'needs_approval must be True, False or "writes", not {needs_approval!r}.')
        if not name or connect_timeout <= 0 or (timeout is not None and timeout <= 0):
            raise ConfigurationError(f"The MCP server {name!r} needs a name and positive timeouts.")
        super().__init__(name, **GroupOptions(category="mcp") | options)
        self._target, self._needs_approval = target, needs_approval
        self._trust_annotations = trust_annotations
        self._only = None if only is None else {only} if isinstance(only, str) else set(only)
        self._timeout, self._connect_timeout = timeout, connect_timeout
        self._connections: list[Connection] = []
        """The last is in use. Earlier ones are still closing."""
        weakref.finalize(self, _stop_all, self._connections)
        self._definitions: list[types.Tool] | None = None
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
        cls, name: str, url: str, *, headers: Mapping[str, str] | None = None, **options: Unpack[ServerOptions]
    ) -> Self:
        """A server that speaks streamable HTTP, or the older SSE transport if the URL's path ends in /sse."""
        return cls(name, Remote(url, dict(headers or {})), **options)

    @classmethod
    def from_config(
        cls, path: str | os.PathLike[str], *, inputs: Mapping[str, str] | None = None, **options: Unpack[ServerOptions]
    ) -> list[Self]:
        """The servers in a file of Claude Desktop, Cursor or VS Code. ``inputs`` fill in ``${input:...}``.

        An entry that cannot be used gives a warning and an unavailable group, so that the others still work.
        """
        _require_sdk()
        servers = []
        for entry in read_config(path, inputs or {}):
            server = cls(entry.name, entry.target, **options)
            server.enabled = server.enabled and entry.enabled
            server.unavailable = server.unavailable or entry.problem
            if entry.problem and entry.enabled:
                logger.warning("The MCP server %r in %s is left out: %s.", entry.name, path, entry.problem)
            servers.append(server)
        return servers

    async def list_tools(self) -> Sequence[Tool]:
        try:
            connection = await self._connected()
            definitions = await connection.definitions()
        except Lost:
            connection = await self._connected()
            definitions = await connection.definitions()
        if definitions is not self._definitions:
            if definitions != self._definitions:
                self.tools = self._as_tools(definitions)
            self._definitions = definitions
        return self.tools

    async def aclose(self) -> None:
        with self._lock:
            connections = list(self._connections)
        for connection in connections:
            await connection.aclose()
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

    async def _connected(self) -> Connection:
        if self._target is None:
            raise MCPServerError(f"The MCP server {self.name!r} cannot be used: {self.unavailable}.")
        with self._lock:
            if not self._connections or self._connections[-1].is_spent:
                self._forget_ended()
                self._connections.append(Connection(self.name, self._target, self._connect_timeout))
            connection = self._connections[-1]
        await connection.ready()
        return connection

    def _forget_ended(self) -> None:
        # In place, because the finalizer holds this list.
        self._connections[:] = [connection for connection in self._connections if not connection.has_ended]

    def _as_tools(self, definitions: list[types.Tool]) -> tuple[Tool, ...]:
        by_name = {definition.name: definition for definition in definitions}
        if missing := (self._only or set()) - by_name.keys():
            logger.warning("The MCP server %r has no tool named %s.", self.name, ", ".join(sorted(missing)))
        tools = []
        for name, definition in by_name.items():
            if self._only is None or name in self._only:
                try:
                    tools.append(self._as_tool(definition))
                except ConfigurationError as error:
                    logger.warning("The tool %r of the MCP server %r is left out: %s", name, self.name, error)
        return tuple(tools)

    def _as_tool(self, definition: types.Tool) -> Tool:
        hints = definition.annotations
        only_reads = bool(hints and hints.read_only_hint)
        repeatable = only_reads or bool(hints and hints.idempotent_hint)
        return Tool(
            f"{self.name}__{definition.name}",
            (definition.description or definition.title or "").strip(),
            Shape(definition.input_schema),
            partial(self._call, definition.name, repeatable),
            timeout=self._timeout,
            needs_approval=not only_reads if self._needs_approval == "writes" else bool(self._needs_approval),
            idempotent=repeatable,
            untrusted=True,
            read_only=only_reads and self._trust_annotations,
        )

    async def _call(self, name: str, repeatable: bool, arguments: JSONObject, context: ToolContext) -> Any:
        async def attempt() -> Any:
            return value_of(await (await self._connected()).call(name, arguments, context.progress))

        try:
            try:
                return await attempt()
            except Lost as lost:
                if lost.may_have_run and not repeatable:
                    raise
                return await attempt()
        except MCPServerError as error:
            doubt = isinstance(error, Lost) and error.may_have_run
            unknown = " The outcome is unknown: the call may or may not have taken effect." if doubt else ""
            raise ToolError(f"{error}{unknown}") from error


def _stop_all(connections: list[Connection]) -> None:
    for connection in connections:
        connection.stop()


def _require_sdk() -> None:
    require_extra("An MCP server", "mcp", "mcp", "dotenv")
