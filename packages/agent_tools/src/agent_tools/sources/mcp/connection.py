"""One session with a server, from its start to its end.

The SDK's session must be closed by the task that opened it, and dies with that task's event loop. So each has a
thread and a loop of its own, and any thread or loop can use it or close it.
"""

from __future__ import annotations

import asyncio
import atexit
import logging
import os
import re
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import Future, wait
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any, TypeVar

from agent_core import AgentError
from agent_core.extend import JSONObject

from .targets import Clues, Remote, Target

if TYPE_CHECKING:
    from mcp import Client, types

T = TypeVar("T")

logger = logging.getLogger("agent_tools.mcp")

_MAX_TOOLS = 50_000
_MAX_PAGES = 10_000
_CLOSE_SECONDS = 15.0
# A failed start is not tried again for this many times as long as it took, or it would hold up every step.
_PAUSE_FACTOR = 5
# The protocol says 404 for a forgotten session, but many servers say 400. The last words are the SDK's for a bare 400.
_FORGOTTEN = re.compile(r"session|^Server returned an error response$", re.IGNORECASE)

_open: set[Connection] = set()


class MCPServerError(AgentError):
    """A server could not be reached, or refused a request."""


class Lost(MCPServerError):
    """The connection ended. Another may work."""

    may_have_run = True


class Connection:
    def __init__(self, name: str, target: Target, timeout: float) -> None:
        self._name, self._target, self._timeout = name, target, timeout
        self._clues = Clues()
        self._client: Client
        self._definitions: list[types.Tool] = []
        self._changes, self._changes_listed = 1, 0
        self._changes_come_late = False
        self._listing, self._stop = asyncio.Lock(), asyncio.Event()
        self._requests = 0
        self._retry_at = float("inf")
        self._started: Future[str | None] = _uncancellable()
        """Its result is the reason why the start failed, if it did."""
        self._ended: Future[None] = _uncancellable()
        self._loop = asyncio.new_event_loop()
        _open.add(self)
        threading.Thread(target=self._serve, name=f"mcp-{name}", daemon=True).start()

    @property
    def is_spent(self) -> bool:
        """Whether it is time for a new connection. A forked child has none of its parent's."""
        return time.monotonic() >= self._retry_at or not (self in _open or self.has_ended)

    @property
    def has_ended(self) -> bool:
        return self._ended.done()

    async def ready(self) -> None:
        if not self._started.done():
            await asyncio.wrap_future(self._started)
        if failure := self._started.result():
            raise MCPServerError(failure)

    async def definitions(self) -> list[types.Tool]:
        """The same list until the server may have changed it."""
        if self._changes_listed != self._changes:
            await self._submit(self._list)
        return self._definitions

    async def call(self, name: str, arguments: JSONObject, report: Callable[[str], None]) -> types.CallToolResult:
        async def progress(progress: float, total: float | None, message: str | None) -> None:
            report(message or (f"{progress:g} of {total:g}" if total else f"{progress:g}"))

        try:
            return await self._submit(lambda: self._client.call_tool(name, arguments, progress_callback=progress))
        finally:
            self._changes += self._changes_come_late

    def stop(self) -> None:
        self._retry_at = 0
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._stop.set)

    async def aclose(self) -> None:
        self.stop()
        if self in _open:
            await asyncio.wrap_future(self._ended)

    async def _submit(self, request: Callable[[], Awaitable[T]]) -> T:
        """Runs a request on the connection's loop. Cancelling it tells the server."""
        guarded = self._guarded(request)
        try:
            answer = asyncio.wrap_future(asyncio.run_coroutine_threadsafe(guarded, self._loop))
        except RuntimeError:
            guarded.close()
            raise self._lost(may_have_run=False) from None
        try:
            while not answer.done() and not self.has_ended:  # A loop that is just closing drops what it is handed.
                await asyncio.wait([answer], timeout=1)
            if not answer.done() or answer.cancelled():
                raise self._lost(may_have_run=True)
            return answer.result()
        finally:
            answer.cancel()

    # The methods below run on the connection's own thread.

    async def _guarded(self, request: Callable[[], Awaitable[T]]) -> T:
        import httpx2
        from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

        if self._stop.is_set():
            raise self._lost(may_have_run=False)
        self._requests += 1
        try:
            return await request()
        except ConnectionClosedError as error:
            raise self._lost(may_have_run=not isinstance(error.__cause__, httpx2.ConnectError)) from None
        except (MCPError, RuntimeError, ValueError, TimeoutError) as error:
            if isinstance(error, SessionNotFoundError) or (self._clues.status == 400 and _FORGOTTEN.search(str(error))):
                raise self._lost(may_have_run=False) from None
            clues = self._clues if self._clues.status else ""
            raise MCPServerError(f"The MCP server {self._name!r} failed: {self._reason(error)}.{clues}") from None
        finally:
            self._requests -= 1
            if self.is_spent and not self._requests:
                self._stop.set()

    async def _list(self) -> None:
        async with asyncio.timeout(self._timeout), self._listing:
            if (changes := self._changes) == self._changes_listed:
                return
            tools: list[types.Tool] = []
            cursor, cursors = None, set[str | None]()
            while self._client.server_capabilities.tools is not None and cursor not in cursors:
                if len(tools) > _MAX_TOOLS or len(cursors) > _MAX_PAGES:
                    raise ValueError(f"it lists more than {_MAX_TOOLS:,} tools or {_MAX_PAGES:,} pages")
                cursors.add(cursor)
                page = await self._client.list_tools(cursor=cursor)
                tools += page.tools
                cursor = page.next_cursor or None
            self._definitions, self._changes_listed = tools, changes

    def _serve(self) -> None:
        began, reason = time.monotonic(), "it was closed"
        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.run(self._own())
        except Exception as error:
            reason = self._reason(error)
            logger.debug("The connection to %r ended: %s", self._name, reason)
        finally:
            now, failed = time.monotonic(), not self._started.done()
            self._retry_at = min(self._retry_at, now + (now - began) * _PAUSE_FACTOR * failed)
            self._ended.set_result(None)
            _open.discard(self)
            if failed:
                self._started.set_result(f"The MCP server {self._name!r} did not start: {reason}.{self._clues}")

    async def _own(self) -> None:
        import anyio
        from mcp import Client
        from mcp.types import Implementation

        async def end_start_on_stop() -> None:
            await self._stop.wait()
            if not self._started.done():
                start.cancel()

        identity = Implementation(name="agent-core", version="0.1.0")
        # anyio's cancellation, because asyncio's would also cut short the SDK's shutdown of the process.
        with anyio.CancelScope(deadline=anyio.current_time() + self._timeout) as start:
            watcher = asyncio.create_task(end_start_on_stop())
            async with Client(self._transport(), client_info=identity, cache=None) as self._client:
                start.deadline = float("inf")
                listener = asyncio.create_task(self._listen())
                self._started.set_result(None)
                await watcher
                listener.cancel()
        if start.cancelled_caught and not self.is_spent:
            raise TimeoutError

    async def _listen(self) -> None:
        """Since protocol 2026-07-28, a server reports changes only to a client that subscribes."""
        from mcp.client.subscriptions import ListenNotSupportedError

        tools = self._client.server_capabilities.tools
        if tools and tools.list_changed:
            # Only on the older protocol's stdio does the notice travel in line with the result of the call.
            self._changes_come_late = True
            try:
                async with self._client.listen(tools_list_changed=True) as changes:
                    async for _ in changes:
                        self._changes += 1
            except ListenNotSupportedError:
                self._changes_come_late = isinstance(self._target, Remote)
            except Exception as error:
                logger.debug("%r no longer reports changes: %s", self._name, self._reason(error))

    @asynccontextmanager
    async def _transport(self) -> AsyncIterator[Any]:
        """The target's streams, watched: the SDK does not say when an idle server has died."""
        import anyio

        async def watch() -> None:
            with send, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for item in incoming:
                    method = getattr(getattr(item, "message", None), "method", None)
                    self._changes += method == "notifications/tools/list_changed"
                    await send.send(item)
            if self._started.done():
                self.stop()

        send, receive = anyio.create_memory_object_stream[Any]()
        async with self._target.open(self._clues) as (incoming, outgoing), anyio.create_task_group() as tasks:
            tasks.start_soon(watch)
            with receive:
                yield receive, outgoing
            tasks.cancel_scope.cancel()

    def _lost(self, *, may_have_run: bool) -> Lost:
        self._retry_at = 0
        lost = Lost(f"The connection to the MCP server {self._name!r} was lost.{self._clues}")
        lost.may_have_run = may_have_run
        return lost

    def _reason(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, TimeoutError):
            return f"it gave no answer in {self._timeout:g} s"
        return self._target.redact(str(error) or type(error).__name__)[:2000].rstrip(".")


def _uncancellable() -> Future[Any]:
    """Many wait for it, and one that gives up must not cancel it for the rest."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()
    return future


@atexit.register
def _close_all() -> None:
    connections = list(_open)
    for connection in connections:
        connection.stop()
    wait([connection._ended for connection in connections], _CLOSE_SECONDS)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_open.clear)
