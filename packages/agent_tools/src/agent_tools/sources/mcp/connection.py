"""One session with a server, from its start to its end.

The SDK's session must be closed by the task that opened it, and dies with that task's event loop. So each has a
thread and a loop of its own, and any thread or loop can use it or close it.

Its status is "connected" only after the server's tools have been handed over, and while nobody awaits a newer list.
"""

from __future__ import annotations

import asyncio
import atexit
import logging
import math
import os
import re
import threading
import time
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import Future, wait
from contextlib import asynccontextmanager, nullcontext, suppress
from itertools import chain
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypeVar

from attrs import frozen

from agent_core.extend import JSONObject
from agent_core.extend.plumbing import json_text

from ...runtime.clock import Clock, paused, running_clocks
from ..gateways import GATEWAY_FAILURES
from .client import all_pages, new_client, repaired_message
from .questions import OnQuestion, ask_by_callback
from .transports import Clues, MCPServerError, Remote, Target

if TYPE_CHECKING:
    from mcp import Client, types
    from mcp.client.oauth import Challenge

T = TypeVar("T")

logger = logging.getLogger("agent_tools.mcp")

_SIGN_IN_POLL_SECONDS = 0.25
_WORK_POLL_SECONDS = 1.0
_CLOSE_SECONDS = 15.0
# A failed start is not tried again for this many times as long as it took, or it would hold up every step.
_PAUSE_FACTOR = 5
# The protocol says 404 for a forgotten session, but many servers say 400. The last words are the SDK's for a bare 400.
_FORGOTTEN = re.compile(r"session|^Server returned an error response$", re.IGNORECASE)

_open: set[ServerConnection] = set()


@frozen
class ServerStatus:
    """An MCP server's state, and the reason for it if something is wrong. The reason holds no key or token."""

    state: Literal["idle", "connecting", "signing_in", "connected", "needs_sign_in", "failed", "unavailable"]
    reason: str | None = None


class Lost(MCPServerError):
    """The connection ended, or a proxy's did. Another may work."""

    may_have_run = True


class ServerConnection:
    def __init__(
        self, name: str, target: Target, timeout: float, on_question: OnQuestion | None, on_listed: OnListed
    ) -> None:
        self._on_listed = weakref.WeakMethod(on_listed)  # Or this thread would keep a forgotten group alive.
        self._needs_sign_in = False
        self._name, self._target, self._timeout, self._on_question = name, target, timeout, on_question
        self._trouble: str | None = None
        self._is_retired = self._has_died = False
        self._clues = Clues()
        self._client: Client
        self._version, self.has_resources, self.instructions = "", False, ""
        self._awaited_lists: list[float] = []
        self._changes, self._changes_listed = 1, 0
        self._changes_come_late = self._is_subscribed = False
        self._listed_at, self._list_seconds = 0.0, math.inf
        self._listing, self._stop = asyncio.Lock(), asyncio.Event()
        self._requests: list[tuple[Clock, ...]] = []
        """For each that is under way, the time limits that it is under."""
        self._retry_at = math.inf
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

    @property
    def status(self) -> ServerStatus:
        if self._clues.is_signing_in and not self.has_ended:
            return ServerStatus("signing_in")
        if not self._started.done() or self._listing.locked() or self._awaited_lists:
            return ServerStatus("connecting")
        reason = self._started.result() or self._trouble
        if self._is_retired:
            return ServerStatus("idle")
        if self._needs_sign_in:
            return ServerStatus("needs_sign_in", reason)
        if reason:
            return ServerStatus("failed", reason)
        if self.is_spent:
            return ServerStatus("failed", f"The connection to the MCP server {self._name!r} was lost.{self._clues}")
        return ServerStatus("connected")

    @property
    def challenge(self) -> Challenge | None:
        return self._clues.challenge

    @property
    def asks_in_rounds(self) -> bool:
        """Whether the server ends a request to ask a question, and so can wait for any time."""
        return self._version >= "2026-07-28"

    def time_left(self, seconds: float, *, after_work: bool = False) -> float:
        """How much longer to wait for the tools, if the server is allowed this long in all, or since it last worked."""
        if self._clues.is_signing_in and not self.has_ended:
            return _SIGN_IN_POLL_SECONDS
        since = self._clues.waiting_since
        if after_work:
            since = max(since, self._clues.busy_at)
        return min(seconds, since + seconds - time.monotonic())

    async def ready(self) -> None:
        if not self._started.done():
            await asyncio.wrap_future(self._started)
        if failure := self._started.result():
            raise self._lost(may_have_run=False) if self._is_retired else MCPServerError(failure)

    async def refresh(self, fresh_at: float) -> None:
        """Lists the tools again if the server may have changed them, or their lifetime had run out by ``fresh_at``."""
        if self._is_stale(fresh_at):
            self._awaited_lists.append(fresh_at)
            try:  # It goes on if the caller gives up, and is then there for the next.
                await self._submit(lambda: asyncio.shield(asyncio.wait_for(self._list(fresh_at), self._timeout)))
            except MCPServerError as error:
                self._trouble = str(error)
                raise
            finally:
                self._awaited_lists.remove(fresh_at)

    async def call(
        self, name: str, arguments: JSONObject, report: Callable[[str], None], answers: JSONObject
    ) -> types.CallToolResult | types.InputRequiredResult:
        async def progress(progress: float, total: float | None, message: str | None) -> None:
            report(message or (f"{progress:g} of {total:g}" if total else f"{progress:g}"))

        async def send() -> Any:
            session = self._client.session
            return await session.call_tool(name, arguments, None, progress, allow_input_required=True, **answers)

        try:
            result: types.CallToolResult | types.InputRequiredResult = await self._submit(send)
            return result
        finally:
            self._changes += self._changes_come_late

    async def ask(self, request: Callable[[Client], Awaitable[T]]) -> T:
        """For a request that only reads."""
        return await self._submit(lambda: request(self._client), self._timeout)

    def expire(self) -> None:
        """Drops the kept list of tools and the pause after a failed start, so that the server is asked again."""
        self._changes += 1
        if self.has_ended:
            self._retry_at = 0

    def retire(self) -> None:
        """Closes the connection when its requests have ended, or at once if they wait for a sign-in."""

        def stop_if_idle() -> None:
            if self._clues.is_signing_in or (not self._requests and self._started.done()):
                self._stop.set()

        self._retry_at, self._is_retired = 0, True
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(stop_if_idle)

    def stop(self) -> None:
        self._retry_at = 0
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._stop.set)

    async def aclose(self) -> None:
        self.stop()
        if self in _open:
            await asyncio.wrap_future(self._ended)

    async def _submit(self, request: Callable[[], Awaitable[T]], seconds: float | None = None) -> T:
        """Runs a request on the connection's loop. Cancelling it tells the server."""
        guarded = self._guarded(request, seconds)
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

    async def _guarded(self, request: Callable[[], Awaitable[T]], seconds: float | None) -> T:
        import httpx2
        from mcp.client.oauth import OAuthError
        from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

        if self._stop.is_set():
            raise self._lost(may_have_run=False)
        clocks: tuple[Clock, ...] = ()
        try:
            async with Clock(seconds) if seconds else nullcontext():
                self._requests.append(clocks := running_clocks())  # The task has the caller's context.
                answer = await request()
            self._needs_sign_in, self._trouble = False, None
            return answer
        except ConnectionClosedError as error:
            raise self._lost(may_have_run=not isinstance(error.__cause__, httpx2.ConnectError)) from None
        except (MCPError, OAuthError, RuntimeError, ValueError, TimeoutError) as error:
            if isinstance(error, SessionNotFoundError) or (self._clues.status == 400 and _FORGOTTEN.search(str(error))):
                raise self._lost(may_have_run=False) from None
            clues = self._clues if self._clues.status else ""
            message = f"The MCP server {self._name!r} failed: {self._reason(error)}.{clues}"
            if isinstance(error, OAuthError):
                self._trouble = message
            raise (Lost if self._clues.status in GATEWAY_FAILURES else MCPServerError)(message) from None
        finally:
            self._requests.remove(clocks)
            self._clues.is_signing_in &= bool(self._requests)
            if self.is_spent and not self._requests:
                self._stop.set()

    async def _answer(self, question: JSONObject) -> JSONObject:
        """The older protocol does not say which request a question is for, so all their clocks stand still."""
        with paused(chain(*self._requests)):
            return await ask_by_callback(self._on_question, question)

    def _is_stale(self, at: float) -> bool:
        # The SDKs' servers give a lifetime of 0 unless told otherwise, which adds nothing to their notices.
        has_lapsed = at > self._listed_at + self._list_seconds and (self._list_seconds > 0 or not self._is_subscribed)
        return has_lapsed or self._changes != self._changes_listed

    async def _list(self, fresh_at: float) -> None:
        async with self._listing:
            if not self._is_stale(fresh_at):
                return
            changes, definitions = self._changes, []
            self._clues.waiting_since = min(self._clues.waiting_since, time.monotonic())
            if self._client.server_capabilities.tools is not None:
                pages = await all_pages(self._client.list_tools, "tools")
                definitions = [tool for page in pages for tool in page.tools]
                lifetimes = [page.ttl_ms / 1000 for page in pages if "ttl_ms" in page.model_fields_set]
                self._list_seconds = min(lifetimes, default=math.inf)
            if on_listed := self._on_listed():
                on_listed(self, definitions)
            self._changes_listed, self._listed_at, self._clues.waiting_since = changes, time.monotonic(), math.inf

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
            if self._clues.stderr and (self._has_died or (failed and not self.is_spent)):
                last_lines = " | ".join(self._clues.stderr.copy())
                logger.warning("The last output of the MCP server %r: %s", self._name, last_lines)
            self._retry_at = min(self._retry_at, now + (now - began) * _PAUSE_FACTOR * failed)
            self._ended.set_result(None)
            _open.discard(self)
            if failed:
                self._started.set_result(f"The MCP server {self._name!r} did not start: {reason}.{self._clues}")

    async def _own(self) -> None:
        import anyio

        async def end_a_late_start() -> None:
            while not self._stop.is_set() and self.time_left(self._timeout) > 0:
                with anyio.move_on_after(min(self.time_left(self._timeout), _WORK_POLL_SECONDS)):
                    await self._stop.wait()
                self._clues.look_for_work()
            if not self._started.done():
                start.cancel()

        can_answer = self._on_question is not None
        client = new_client(self._name, self._target, self._transport(), self._answer, can_answer, self._clues)
        self._clues.waiting_since = time.monotonic()  # Only now, since importing the SDK takes a second.
        # anyio's cancellation, because asyncio's would also cut short the SDK's shutdown of the process.
        with anyio.CancelScope() as start:
            watcher = asyncio.create_task(end_a_late_start())
            async with client as self._client:
                self._version = client.protocol_version
                self.has_resources = client.server_capabilities.resources is not None
                listener = asyncio.create_task(self._listen())
                self.instructions = (client.instructions or "").strip()
                await self._list(math.inf)
                self._started.set_result(None)
                watcher.cancel()
                await self._stop.wait()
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
                    self._is_subscribed = True
                    async for _ in changes:
                        self._changes += 1
            except ListenNotSupportedError:
                self._changes_come_late = isinstance(self._target, Remote)
            except Exception as error:
                logger.debug("%r no longer reports changes: %s", self._name, self._reason(error))
            self._is_subscribed = False

    @asynccontextmanager
    async def _transport(self) -> AsyncIterator[Any]:
        """The target's streams, watched: the SDK does not say when an idle server has died."""
        import anyio
        from mcp.shared.message import SessionMessage
        from mcp.types import JSONRPCNotification

        async def watch() -> None:
            with send, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for item in incoming:
                    match item:
                        case SessionMessage(message=JSONRPCNotification(method="notifications/tools/list_changed")):
                            self._changes += 1
                    await send.send(repaired_message(item))
            if self._started.done():
                self._has_died = not self._stop.is_set()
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
        import httpx2
        from mcp.client.oauth import AuthorizationRequiredError
        from mcp.shared.exceptions import MCPError

        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, TimeoutError):
            return f"it gave no answer in {self._timeout:g} s"
        text = str(error) or type(error).__name__
        if isinstance(error.__cause__, httpx2.ConnectError):  # The SDK names only its type.
            text = f"its address cannot be reached ({error.__cause__})"
        if isinstance(error, AuthorizationRequiredError):
            self._needs_sign_in, text = True, f"the user has to sign in ({text})"
        elif isinstance(error, MCPError) and isinstance(error.data, dict) and "elicitations" in error.data:
            text += f". The user must first do this: {json_text(error.data['elicitations'])}"
        return self._clues.redact(self._target.redact(text))[:2000].rstrip(".")


Connect: TypeAlias = Callable[[], Awaitable[ServerConnection]]
OnListed: TypeAlias = Callable[[ServerConnection, "list[types.Tool]"], None]


async def reconnecting(
    connect: Connect, request: Callable[[ServerConnection], Awaitable[T]], *, repeatable: bool = True
) -> T:
    """Makes the request once more if the connection is lost, unless it could then take effect twice."""
    try:
        return await request(await connect())
    except Lost as lost:
        if lost.may_have_run and not repeatable:
            raise
        return await request(await connect())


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
