"""The provider behind every wire format: it sends a request and reads the reply."""

from __future__ import annotations

import asyncio
import os
import re
from collections.abc import Awaitable
from contextlib import aclosing, suppress
from importlib import import_module

from .._internal.copying import evolve
from .._internal.deadlines import Deadline
from .._internal.jsonio import JSONObject
from ..errors import AgentError, ProviderError
from ..events import Events, ModelFinished
from ..transport.messages import HTTPRequest, HTTPResponse
from ..transport.sender import Sender
from .access import Access, Authorized, HTTPOptions
from .encoding import BodyEncoder
from .endpoints import Endpoint
from .model_list import model_names
from .overrides import check_allowed
from .protocol import Provider, Request
from .reading import BlamingTheReply, MalformedReply, StreamReader, is_event_stream, read_json
from .sse import EventFramer
from .thinking import template_variables

_HEADERS = {"content-type": "application/json", "user-agent": "agent-core"}
_PROBE_SECONDS = 2.0
_LISTING_SECONDS = 5.0
_LLAMA_CPP_FORMATS = ("openai", "openai-chat", "anthropic")
# Hiding a placeholder key such as "x" would only garble the message.
_SHORTEST_SECRET = 8
_BARE_404 = re.compile(r"(404 )?((page|file) )?not found|\(no message\)", re.IGNORECASE)
_ID_HEADERS = ("x-request-id", "request-id", "apim-request-id", "x-amzn-requestid")


class HTTPProvider(Provider):
    def __init__(self, name: str, model: str, endpoint: Endpoint, options: HTTPOptions) -> None:
        reach = import_module(f".clouds.{endpoint.cloud}", __package__).CloudAccess if endpoint.cloud else Access
        self._access: Access = reach(name, model, endpoint, options)
        self.name, self.model, self.format = name, model, self._access.endpoint.format
        self.reports_cost = self._access.endpoint.reports_cost
        self._options = options
        self._wire, self._base = self._access.wire, self._access.base
        self._framer = getattr(self._wire, "Framer", EventFramer)
        self.address = str(self._base)
        self._in_format: dict[str, HTTPProvider] = {}
        self._sender = Sender(options.http_client, options.http_transport)
        self._encoder = BodyEncoder(self, self._access)
        self.report: JSONObject | None = {} if self._access.hosted or self.format not in _LLAMA_CPP_FORMATS else None
        """What ``describe`` gives, once that is known."""
        self._probe: asyncio.Task[JSONObject] | None = None

    async def generate(self, request: Request) -> Events:
        variables = template_variables(request.settings)
        if variables and (self._access.endpoint.takes_template_variables or "chat_template" in await self.describe()):
            request = evolve(request, extra_body={"chat_template_kwargs": variables, **request.extra_body})
        body = self._encoder.encode(request)
        if request.on_body:
            request.on_body(body.content)
        check_allowed(f"{self.name}:{self.model}")
        authorized = await self._access.authorize(request.stream, body.content)
        response = None
        try:
            with Deadline(self._options.timeout):
                response = await self._send("POST", authorized, body.content)
                streamed = is_event_stream(response, request.stream, self._framer.media_type)
                whole = None if streamed else await read_json(response)
            if whole is None:
                decoder = self._wire.StreamDecoder()
                reader = StreamReader(response, self._framer(), decoder, self._options.timeout, request.item_reader)
                while events := await reader.read():
                    for event in events:
                        yield event
            with BlamingTheReply():
                reply = self._wire.decode(decoder.body() if whole is None else whole)
        except (ProviderError, OSError, MalformedReply) as error:
            # Without its cause, whose request and text may hold the key.
            raise self._explained(error, authorized.secrets, _request_id(response)) from None
        finally:
            if response:
                await response.aclose()
        if request_id := _request_id(response):
            reply = evolve(reply, request_id=request_id)
        yield ModelFinished(body.mark(reply))

    def in_format(self, format: str) -> HTTPProvider:
        """The same model at the same address, in another wire format."""
        if format == self.format:
            return self
        if format not in self._in_format:
            endpoint = evolve(self._access.endpoint, format=format)
            self._in_format[format] = HTTPProvider(self.name, self.model, endpoint, self._options)
        return self._in_format[format]

    async def list_models(self) -> list[str]:
        """The names that the server offers. There are none if it does not say."""
        names: list[str] = []
        with suppress(AgentError, OSError, ValueError):
            async with asyncio.timeout(_LISTING_SECONDS):
                for authorized in await self._access.listings():
                    async with aclosing(await self._send("GET", authorized)) as response:
                        names += model_names(await read_json(response))
        return names

    async def describe(self) -> JSONObject:
        """llama.cpp's ``/props``. A server at a custom address is asked once; any other answer gives {}."""
        if self.report is None:
            if self._probe is None or self._probe.done() or self._probe.get_loop() is not asyncio.get_running_loop():
                self._probe = asyncio.create_task(self._fetch_report())
            return await asyncio.shield(self._probe)
        return self.report

    async def _fetch_report(self) -> JSONObject:
        url = self._base._replace(path=self._base.path.removesuffix("/v1") + "/props")
        authorized = self._access.with_key(url, self._access.fixed_key())
        try:
            async with asyncio.timeout(_PROBE_SECONDS), aclosing(await self._send("GET", authorized)) as response:
                self.report = await read_json(response)
        except (ProviderError, OSError, ValueError) as error:
            # A server that is still starting is asked again next time.
            starting = getattr(error, "kind", None) == "ConnectError" or getattr(error, "status", None) == 503
            self.report = None if starting else {}
        return self.report or {}

    def _send(self, method: str, authorized: Authorized, body: bytes = b"") -> Awaitable[HTTPResponse]:
        headers = {**_HEADERS, **self._wire.HEADERS, **authorized.headers, **self._options.headers}
        return self._sender.send(HTTPRequest(method, authorized.url, headers.items(), body))

    def _explained(self, cause: Exception, secrets: tuple[str, ...], request_id: str | None) -> ProviderError:
        if isinstance(cause, ProviderError):
            error = cause
        elif isinstance(cause, TimeoutError):
            error = ProviderError(f"timed out after {self._options.timeout:g} s", code="timeout", retryable=True)
        elif getattr(cause, "kind", None) == "LocalProtocolError":  # Unquoted, because httpx's text holds the header.
            error = ProviderError("the request could not be sent, as it is not valid HTTP. Check the model's headers")
        elif isinstance(cause, OSError):
            text = f"the connection to {self._base.netloc} failed ({str(cause) or type(cause).__name__})"
            error = ProviderError(text, code="connection", retryable=True)
        else:
            text = f"the reply is not in the {self.format} format ({cause})"
            error = ProviderError(text, status=200, code="malformed", retryable=True)
        status = f" (HTTP {error.status})" if error.status not in (None, 200) else ""
        text = f"{self.name}:{self.model}{status}: {error}"
        if error.status in (401, 403) and not secrets:
            text = f"{text.removesuffix('.')}. No key was sent. {self._access.key_advice()}"
        if error.status == 404 and _BARE_404.fullmatch(str(error)):
            path, _ = self._wire.path(self.model, False)
            text += f". The server has no {path} under this base URL. Check the URL, which may need /v1"
            text += ", or try openai-chat for Chat Completions." if self.format == "openai" else "."
        unsent = (os.environ.get(variable, "").strip() for variable in self._access.endpoint.key_variables)
        for secret in (*secrets, *unsent, *self._options.headers.values()):
            if len(secret) >= _SHORTEST_SECRET:
                text = text.replace(secret.removeprefix("Bearer "), "[hidden]")
        error.args, error.request_id = (text,), request_id
        return error


def _request_id(response: HTTPResponse | None) -> str | None:
    if response is None:
        return None
    return next(filter(None, map(response.headers.get, _ID_HEADERS)), None)
