"""Where a server is, and the SDK's transport to it: a program that we start, or an address.

- A program's whole process group ends with its connection.
- Its standard error goes only to the log, and keys and tokens are hidden in all that is logged, raised or returned.
"""

from __future__ import annotations

import asyncio
import io
import logging
import math
import os
import re
import shutil
import sys
import threading
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, TypeAlias
from urllib.parse import parse_qsl, urlsplit

from attrs import define, field, frozen

from agent_core import AgentError, ConfigurationError
from agent_core.extend import JSONObject
from agent_core.extend.plumbing import cached_property

from ..processes import cpu_seconds, end_group, open_pipe
from ..secrets import HIDDEN, hidden_in, is_secret_value, without_secrets

if TYPE_CHECKING:
    import httpx2
    from mcp.client.oauth import Challenge

logger = logging.getLogger("agent_tools.mcp")

_MAX_MESSAGE_BYTES = 100 * 2**20  # The SDK's own limit, 1 MiB, is less than a screenshot.
_STOP_SECONDS = 2.0
_MIN_SECRET_CHARS = 8
_MIN_CHARS_IN_RESULTS = 16  # A password such as "postgres" is also a word in ordinary data.
_BUSY_CPU_SECONDS = 0.05  # From one look to the next. A program that only waits uses far less.
_OPTION = re.compile(r"(?i)(?!--no-|.*(project|partition|sort|primary)[-_]?key)-[\w-]+")  # These name no secret.
_TOKEN = re.compile(r"(?i)(?:\b(?:bearer|basic|token) |(?:password|session\w*|token|key)=)([^\s\"';&]+)")
_PLAIN_ADDRESS = re.compile(r"https?://[\w.:-]+(/[\w.-]{0,15})*")
_REFUSALS = (401, 403)
_ADVICE = {
    401: '; check its headers, or sign in with auth="oauth"',
    403: "; check its headers",
    404: "; check its URL",
    405: "; check its URL",
}


class MCPServerError(AgentError):
    """A server could not be reached, or refused a request."""


@define
class Clues:
    """What a transport has seen of its server: what may explain a failure, and what says how long to wait."""

    stderr: deque[str] = field(factory=lambda: deque(maxlen=5))
    """Its last lines, for the log alone: they may be about any user's call."""
    status: int | None = None
    """Of the latest HTTP request, if it was refused."""
    challenge: Challenge | None = None
    """Of the latest refusal. It says where to sign in, and with which scopes."""
    has_auth: bool = False
    is_signing_in: bool = False
    """From a refusal that opens the browser, until the next request."""
    tokens: deque[str] = field(factory=lambda: deque(maxlen=4), repr=False)
    """The latest that were sent, to be hidden if the server quotes one."""
    waiting_since: float = math.inf
    """Since when the server has owed its list of tools. A person's time in the browser is not counted."""
    leader: int | None = None
    """The process of a server that we started."""
    busy_at: float = -math.inf
    """When it was last seen at work, as on installing itself or loading its libraries."""
    _cpu_seconds: float = 0.0

    def look_for_work(self) -> None:
        if self.leader:
            before, self._cpu_seconds = self._cpu_seconds, cpu_seconds(self.leader)
            if self._cpu_seconds - before >= _BUSY_CPU_SECONDS:
                self.busy_at = time.monotonic()

    def note_request(self, authorization: str) -> None:
        if self.is_signing_in and self.waiting_since < math.inf:
            self.waiting_since = time.monotonic()
        self.is_signing_in = False
        token = authorization.rpartition(" ")[2]
        if token not in self.tokens:
            self.tokens.append(token)

    def redact(self, text: str) -> str:
        return _redact(text, list(self.tokens.copy()))

    def __str__(self) -> str:
        if self.status:
            advice = "" if self.has_auth and self.status in _REFUSALS else _ADVICE.get(self.status, "")
            return f" It answered HTTP {self.status}{advice}."
        return " Its last output is in the log." if self.stderr else ""


@frozen
class Command:
    program: str
    args: list[str] = field(repr=False)
    env: dict[str, str] = field(repr=False)
    cwd: str | None

    def redact(self, text: str) -> str:
        return _redact(text, [*self.env.values(), *filter(is_secret_value, self.args)])

    @cached_property
    def keys(self) -> list[str]:
        options = [*pairwise(["", *self.args]), *(arg.partition("=")[::2] for arg in self.args)]
        return _keys_in(
            [*self.env.items(), *((name if _OPTION.fullmatch(name) else "", value) for name, value in options)]
        )

    @asynccontextmanager
    async def open(self, clues: Clues) -> AsyncIterator[Any]:
        from mcp.client.stdio import StdioServerParameters, stdio_client

        argv = [self.program, *self.args]
        if sys.platform != "win32":
            if not self._exists():  # The shell would say so only on standard error, which users are not shown.
                raise FileNotFoundError(f"the program {self.program} was not found, or is not executable")
            # The SDK ends the process group only if the leader lingers, and does not tell us its id. So that a
            # launcher which exits cannot leave the real server behind, the process reports its id first.
            argv = ["/bin/sh", "-c", 'echo $$ >&2; exec "$@"', "sh", *argv]
        parameters = StdioServerParameters(command=argv[0], args=argv[1:], env=self.env, cwd=self.cwd)
        readable, writable = os.pipe()
        reader = threading.Thread(target=self._read_stderr, args=(readable, clues), daemon=True)
        reader.start()
        try:
            with open(writable, "w") as stderr:
                async with stdio_client(parameters, stderr) as streams:
                    yield streams
        finally:
            if clues.leader:
                await end_group(clues.leader, _STOP_SECONDS)
            for _ in range(50):  # Its last words may still be in the pipe.
                await asyncio.sleep(0.01 if reader.is_alive() else 0)

    def _exists(self) -> bool:
        folders = [""] if os.sep in self.program else os.get_exec_path(os.environ | self.env)
        return any(shutil.which(os.path.join(self.cwd or ".", folder, self.program)) for folder in folders)

    def _read_stderr(self, descriptor: int, clues: Clues) -> None:
        with io.TextIOWrapper(open_pipe(descriptor), encoding="utf-8", errors="replace") as stream:
            if sys.platform != "win32" and (first := stream.readline()):
                clues.leader = int(first)
            while line := stream.readline(100_000):
                if line := self.redact(line.strip())[:300]:
                    clues.stderr.append(line)
                    logger.debug("%s: %s", self.program, line)


@frozen
class Remote:
    url: str = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    sse: bool = False
    auth: httpx2.Auth | None = field(default=None, repr=False)

    def __attrs_post_init__(self) -> None:
        # Neither value is quoted, because either may hold a key.
        if not re.match(r"https?://[^/\s]", self.url, re.IGNORECASE):
            raise ConfigurationError("An MCP server's URL must begin with http:// or https://")
        for name, value in self.headers.items():
            if not isinstance(value, str) or not re.fullmatch(r"[ -~]*", value.strip()):
                raise ConfigurationError(f"The header {name} must be one line of ASCII text")

    @property
    def is_anonymous(self) -> bool:
        return not (self.headers or self.auth or "@" in urlsplit(self.url).netloc)

    def redact(self, text: str) -> str:
        return _redact(text, [self.url, *(word for value in self.headers.values() for word in value.split())])

    @cached_property
    def keys(self) -> list[str]:
        return _keys_in([*self.headers.items(), *parse_qsl(urlsplit(self.url).query)])

    @asynccontextmanager
    async def open(self, clues: Clues) -> AsyncIterator[Any]:
        import httpx2
        from mcp.client.oauth import BrowserAuth, Challenge
        from mcp.client.sse import sse_client
        from mcp.client.streamable_http import streamable_http_client

        is_sse = self.sse or urlsplit(self.url).path.rstrip("/").endswith("/sse")
        clues.has_auth = self.auth is not None

        async def sent(request: httpx2.Request) -> None:
            if is_sse or request.method == "POST":
                clues.note_request(request.headers.get("authorization", ""))

        async def answered(response: httpx2.Response) -> None:
            if is_sse or response.request.method == "POST":
                clues.status = response.status_code if response.is_error else None
                clues.challenge = Challenge.from_response(response, self.url) or clues.challenge
                clues.is_signing_in |= isinstance(self.auth, BrowserAuth) and clues.status in _REFUSALS

        hooks: dict[str, list[Any]] = {"request": [sent], "response": [answered]}
        headers = {name: value.strip() for name, value in self.headers.items()}
        # No limit on reading: a call has its own timeout, and the stream of notifications may be silent for hours.
        timeout = httpx2.Timeout(30, read=None)
        client = httpx2.AsyncClient(headers=headers, auth=self.auth, timeout=timeout, event_hooks=hooks)
        if is_sse:
            async with sse_client(
                self.url, httpx_client_factory=lambda *_, **__: client, max_sse_event_size=_MAX_MESSAGE_BYTES
            ) as streams:
                yield streams
            return
        async with (
            client,
            streamable_http_client(
                self.url, http_client=client, max_sse_event_size=_MAX_MESSAGE_BYTES, keep_open_on_network_error=True
            ) as streams,
        ):
            yield streams


Target: TypeAlias = Command | Remote


def without_keys(answer: JSONObject, target: Target, clues: Clues) -> JSONObject:
    """A server's answer without the keys and tokens that it was given, which an error from further on may quote."""
    fields = [name for name in ("content", "structuredContent", "contents", "messages") if name in answer]
    if not fields:
        return answer
    keys = [key for key in (*target.keys, *clues.tokens.copy()) if len(key) >= _MIN_CHARS_IN_RESULTS]
    return answer | {name: hidden_in(answer[name], partial(_redact, secrets=keys)) for name in fields if keys}


def _keys_in(named: list[tuple[str, str]]) -> list[str]:
    """The values that are secret by their name or form, and the tokens inside them."""
    values = [value for name, value in named if not without_secrets({name: value}) and not _is_only_a_place(value)]
    after_schemes = [value.rpartition(" ")[2] for value in values if " " in value]
    return values + after_schemes + [token for value in values for token in _TOKEN.findall(value)]


def _is_only_a_place(value: str) -> bool:
    """A file, or an address with nothing in it that could be a key."""
    return os.path.exists(value) or bool(_PLAIN_ADDRESS.fullmatch(value))


def _redact(text: str, secrets: list[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _MIN_SECRET_CHARS:
            text = text.replace(secret, HIDDEN)
    return text
