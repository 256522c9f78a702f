"""The provider behind every wire format: it sends one request through httpx, and reads the reply.

Every failure of the network or the server leaves as a ``ProviderError`` that holds no key. Redirects are never
followed, since the key would go along.
"""

from __future__ import annotations

import asyncio
import logging
import os
import re
import time
from collections.abc import Callable, Hashable
from contextlib import aclosing, suppress
from contextvars import ContextVar
from importlib import import_module
from typing import Any

import httpx
from attrs import evolve

from .._internal.jsonio import JSONObject, json_bytes
from ..context.messages import Message
from ..context.parts import Native, Part
from ..errors import AgentError, ConfigurationError, ProviderError
from ..events import Events, ModelFinished
from ..transport import LeasingTransport
from .auth.access import Access, Authorized, HTTPOptions, path_of
from .endpoints import KEY_HEADERS, Endpoint
from .overrides import check_allowed
from .profiles.memory import LESSON_SECONDS
from .protocol import Provider, Request
from .request_body import BodyEncoder
from .response_body import BlamingTheReply, MalformedReply, StreamReader, is_event_stream, read_json
from .thinking import template_variables
from .wire import Metered, StreamDecoder

# The model's own timeout limits the rest. It measures progress, where httpx's would measure bytes.
_TIMEOUT = httpx.Timeout(None, connect=10)
_NO_STREAM = httpx.ByteStream(b"")
_NETWORK_ERRORS = (httpx.RequestError, OSError)
_HEADERS = {"content-type": "application/json", "user-agent": "agent-core"}
_HTTPX_HEADERS = ("host", "accept", "accept-encoding", "connection", "content-length")
_PROBE_SECONDS = 2.0
_MAX_SLOW_PROBES = 3
_LISTING_SECONDS = 5.0
_MAX_CONTINUATIONS = 100
_LLAMA_CPP_FORMATS = ("openai", "openai-chat", "anthropic")
# Hiding a placeholder key such as "x" would only garble the message.
_SHORTEST_SECRET = 8
_SCHEME = re.compile(r"^[\w-]+ (?=\S+$)")  # Such as "Bearer ".
_FOR_A_KEY = re.compile(r"key|auth|token|secret")
_BARE_404 = re.compile(r"(404 )?((page|file) )?not found|\(no message\)", re.IGNORECASE)
_ID_HEADERS = ("x-request-id", "request-id", "apim-request-id", "x-amzn-requestid")
_LONGEST_NAME = 200
_ABOUT_STREAMING = re.compile(r"\bstream|ResponseStream", re.IGNORECASE)
_NAME_KEYS = {
    "data": ("id", "name"),
    "models": ("id", "name"),
    "publisherModels": ("name",),
    "modelSummaries": ("modelId",),
    "inferenceProfileSummaries": ("inferenceProfileId",),
}


class HTTPProvider(Provider):
    def __init__(self, name: str, model: str, endpoint: Endpoint, options: HTTPOptions) -> None:
        reach = import_module(f".auth.{endpoint.cloud}", __package__).CloudAccess if endpoint.cloud else Access
        self._access: Access = reach(name, model, endpoint, options)
        self.name, self.model, self.format = name, model, self._access.endpoint.format
        self.reports_cost = self._access.endpoint.reports_cost
        self._options = options
        self._wire, self._base = self._access.wire, self._access.base
        self._streams_again_at = 0.0
        self._host = self._base.host
        self.address = str(self._base)
        self._in_format: dict[str, HTTPProvider] = {}
        self._client = _checked(options.http_client) if options.http_client else _OwnClient()
        self._encoder = BodyEncoder(self, self._access)
        self.report = {} if self._access.hosted or self.format not in _LLAMA_CPP_FORMATS else None
        self._probe: asyncio.Task[JSONObject] | None = None
        self._slow_probes = 0

    def generate(self, request: Request) -> Events:
        if not request.stream and self._wire.may_be_long(request) and self._streams_again_at <= time.monotonic():
            return self._streamed_inside(request)
        if self._wire.CONTINUATION:
            return _continued(self._exchange, request, self._wire.CONTINUATION)
        return self._exchange(request)

    async def _streamed_inside(self, request: Request) -> Events:
        """Streams a reply that was asked for whole, so that the timeout is for each event and not for all of it."""
        try:
            async with aclosing(self._exchange(evolve(request, stream=True), wants_whole=True)) as events:
                async for event in events:
                    yield event
        except ProviderError as error:
            if error.status not in (400, 403, 422) or not _ABOUT_STREAMING.search(str(error)):
                raise
            # A gateway may not stream, and Bedrock has a permission for it.
            async with aclosing(self._exchange(request)) as events:
                async for event in events:
                    yield event
            self._streams_again_at = time.monotonic() + LESSON_SECONDS

    async def _exchange(self, request: Request, *, wants_whole: bool = False) -> Events:
        variables = template_variables(request.settings)
        if variables and (self._access.endpoint.takes_template_variables or "chat_template" in await self.describe()):
            request = evolve(request, extra_body={"chat_template_kwargs": variables, **request.extra_body})
        body = self._encoder.encode(request)
        if request.on_body:
            await request.on_body(body.content)
        check_allowed(f"{self.name}:{self.model}")
        authorized = await self._access.authorize(request.stream, body.content)
        if request.on_key and callable(self._options.api_key):
            request.on_key(hash(authorized.secrets))
        response, framer, decoder, whole = None, self._wire.Framer(), None, None
        try:
            async with asyncio.timeout(self._options.timeout):
                response = await self._send("POST", authorized, body.content)
                expects_stream = request.stream and (not wants_whole or "content-type" in response.headers)
                if not is_event_stream(response, expects_stream, framer.media_type):
                    whole = await read_json(response)
            if whole is None:
                decoder = self._wire.StreamDecoder()
                reader = StreamReader(response, framer, decoder, self._options.timeout, request.item_reader)
                while events := await reader.read():
                    for event in events:
                        yield event
                with BlamingTheReply():
                    whole = decoder.body()
            with BlamingTheReply():
                reply = self._stamped(self._wire.decode(whole), response)
            if request.on_billed:
                request.on_billed(reply)
        except (ProviderError, MalformedReply, *_NETWORK_ERRORS) as error:
            self._bill_failure(request, whole, error, decoder)
            # Without its cause, whose request and text may hold the key.
            raise self._explained(error, authorized, response) from None
        except (asyncio.CancelledError, GeneratorExit) as error:
            self._bill_failure(request, whole, error, decoder)
            raise
        finally:
            if response:
                await response.aclose()
                response.stream = _NO_STREAM  # httpx's refers back, which keeps each request's body until a collection.
        yield ModelFinished(body.mark(reply))

    def _stamped(self, reply: Message, response: httpx.Response | None) -> Message:
        """With the ids, and with where and when it was billed, since prices depend on both."""
        bills = tuple([evolve(bill, host=self._host, at=round(time.time(), 3)) for bill in reply.bills])
        if request_id := _request_id(response):
            return evolve(reply, bills=bills, request_id=request_id, response_id=reply.request_id)
        return evolve(reply, bills=bills)

    def _bill_failure(
        self, request: Request, whole: JSONObject | None, cause: BaseException, decoder: StreamDecoder | None
    ) -> None:
        """Usage may stand in the reply, in the error that came in its place, or in the start of a stream."""
        error_body = None
        if isinstance(cause, ProviderError):
            error_body, cause._body = cause._body, None  # It may quote the key.
        for body in (whole, error_body, decoder.so_far() if isinstance(decoder, Metered) else None):
            billed = None
            with suppress(MalformedReply), BlamingTheReply():
                billed = Message("assistant", (), **self._wire.billed(body)) if isinstance(body, dict) else None
            if billed and billed.usage and request.on_billed:
                request.on_billed(self._stamped(billed, None))
                return

    async def post(self, path: str, body: JSONObject) -> JSONObject:
        """One attempt at another of the server's paths, with the same credentials."""
        content = json_bytes(body)
        authorized = (await self._access.authorize(False, content))._replace(url=self._access.url(path, {}))
        response = None
        try:
            async with asyncio.timeout(self._options.timeout):
                response = await self._send("POST", authorized, content)
                async with aclosing(response):
                    return await read_json(response)
        except (ProviderError, MalformedReply, *_NETWORK_ERRORS) as error:
            raise self._explained(error, authorized, response, path) from None

    def identity(self) -> Any:
        """A header of the user's client may choose the model or the tenant at a gateway."""
        headers = self._options.http_client.headers.items() if self._options.http_client else ()
        usual = (*_HTTPX_HEADERS, *_HEADERS)
        own = sorted((name, value) for name, value in headers if name not in usual and not _FOR_A_KEY.search(name))
        return [self.address, own] if own else self.address

    def account(self) -> Hashable | None:
        options = self._options
        if callable(options.api_key) or options.http_client:  # Who is asking is known only when a request is sent.
            return None
        return self.address, self._access.key_digest()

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
        with suppress(AgentError, ValueError, *_NETWORK_ERRORS):
            async with asyncio.timeout(_LISTING_SECONDS):
                for authorized in await self._access.listings():
                    async with aclosing(await self._send("GET", authorized)) as response:
                        names += _model_names(await read_json(response))
        return names

    async def describe(self) -> JSONObject:
        """llama.cpp's ``/props``. A server at a custom address is asked once; any other answer gives {}."""
        if self.report is None:
            if self._probe is None or self._probe.done() or self._probe.get_loop() is not asyncio.get_running_loop():
                self._probe = asyncio.create_task(self._fetch_report())
            return await asyncio.shield(self._probe)
        return self.report

    async def _fetch_report(self) -> JSONObject:
        url = self._base.copy_with(path=path_of(self._base).removesuffix("/v1") + "/props")
        try:
            authorized = self._access.with_key(url, await self._access.key())
            async with asyncio.timeout(_PROBE_SECONDS), aclosing(await self._send("GET", authorized)) as response:
                self.report = await read_json(response)
        except TimeoutError:  # It may be busy, or may never answer such a request.
            self._slow_probes += 1
            self.report = None if self._slow_probes < _MAX_SLOW_PROBES else {}
        except (ProviderError, MalformedReply, *_NETWORK_ERRORS) as error:
            # A server that is still starting is asked again next time.
            if isinstance(error, ProviderError):
                self.report = None if error.status in (None, 503) else {}
            else:
                self.report = None if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout) else {}
        except Exception:  # A mock raises for a request that it does not expect. A real fault will fail the next too.
            return {}
        return self.report or {}

    async def _send(self, method: str, authorized: Authorized, body: bytes = b"") -> httpx.Response:
        """The response's body is still to be read."""
        headers = {**_HEADERS, **self._wire.HEADERS, **authorized.headers, **self._access.headers()}
        request = self._client.build_request(method, authorized.url, headers=headers, content=body, timeout=_TIMEOUT)
        _sending.set(True)
        try:
            return await self._client.send(request, stream=True, follow_redirects=False)
        except RuntimeError as error:
            if "Event loop is closed" not in str(error):
                raise
            raise ConfigurationError(
                "The http_client holds connections of an event loop that has ended. Use it on one loop, or give it "
                "transport=LeasingTransport(), which works on any."
            ) from None
        finally:
            _sending.set(False)

    def _explained(
        self, cause: Exception, authorized: Authorized, response: httpx.Response | None, path: str = ""
    ) -> ProviderError:
        if isinstance(cause, ProviderError):
            error = cause
        elif isinstance(cause, TimeoutError):
            error = ProviderError(f"timed out after {self._options.timeout:g} s", code="timeout", retryable=True)
        elif isinstance(cause, httpx.LocalProtocolError):  # Unquoted, because httpx's text holds the header.
            error = ProviderError("the request could not be sent, as it is not valid HTTP. Check the model's headers")
        elif isinstance(cause, _NETWORK_ERRORS):
            text = f"the connection to {self._base.netloc.decode()} failed ({str(cause) or type(cause).__name__})"
            error = ProviderError(text, code="connection", retryable=True)
        else:
            text = f"the reply is not in the {self.format} format ({cause})"
            error = ProviderError(text, status=200, code="malformed", retryable=True)
        status = f" (HTTP {error.status})" if error.status not in (None, 200) else ""
        text = f"{self.name}:{self.model}{status}: {error}"
        headers = self._users_headers(authorized, response)
        if error.status in (401, 403) and not authorized.secrets and KEY_HEADERS.isdisjoint(headers):
            text = f"{text.removesuffix('.')}. No key was sent. {self._access.key_advice()}"
        if error.status == 407:
            text = f"{text.removesuffix('.')}. The proxy wants a login, as in http://USER:PASSWORD@HOST:PORT."
        if error.status == 404 and _BARE_404.fullmatch(str(error)):
            missing = path or self._wire.path(self.model, False)[0]
            text += f". The server has no {missing} under this base URL. Check the URL, which may need /v1"
            text += ", or try openai-chat for Chat Completions." if self.format == "openai" and not path else "."
        unsent = (os.environ.get(variable, "").strip() for variable in self._access.endpoint.key_variables)
        given = (_SCHEME.sub("", value) for value in headers.values())
        for secret in (*authorized.secrets, *unsent, *given, *_query_values(self._base)):
            if len(secret) >= _SHORTEST_SECRET:
                text = text.replace(secret, "[hidden]")
        error.args, error.request_id = (text,), _request_id(response)
        return error

    def _users_headers(self, authorized: Authorized, response: httpx.Response | None) -> dict[str, str]:
        """Those of the model, and any that its ``http_client`` has added. Each may hold a key."""
        ours = {*_HTTPX_HEADERS, *_HEADERS, *map(str.lower, self._wire.HEADERS), *authorized.headers}
        sent = response.request.headers.items() if response else ()
        return {name: value for name, value in sent if name not in ours} | dict(self._access.headers())


async def _continued(send: Callable[[Request], Events], request: Request, field: str) -> Events:
    """Puts together a reply that a provider gives in several responses, as Gemini does with long ones.

    An unfinished response ends with a native part that has ``field``, which is sent with the same request again. Each
    response is billed on its own. The reply stays cut short if the budget is spent, or a response gets no further.
    """
    parts: list[Part] = []
    asked_for: list[JSONObject] = [{}]
    may_go_on = True

    def on_billed(billed: Message) -> bool:
        nonlocal may_go_on
        may_go_on = request.on_billed(billed) if request.on_billed else True
        return may_go_on

    while True:
        sent = evolve(request, extra_body={**request.extra_body, **asked_for[-1]}, on_billed=on_billed)
        async with aclosing(send(sent)) as events:
            async for event in events:
                if type(event) is ModelFinished:
                    reply = event.message
                else:
                    yield event
        parts += reply.parts
        last = parts[-1] if parts else None
        if not isinstance(last, Native) or field not in last.data:
            break
        parts.pop()
        if not may_go_on or last.data in asked_for or len(asked_for) > _MAX_CONTINUATIONS:
            break
        asked_for.append(last.data)
    yield ModelFinished(evolve(reply, parts=parts))


class _NoCookies(httpx.Cookies):
    """One model serves many users, so nothing of one response may reach the next request."""

    def extract_cookies(self, response: httpx.Response) -> None:
        pass


class _OwnClient(httpx.AsyncClient):
    """Requests go through a client, and not straight to the transport, because some tracers patch only that."""

    cookies: Any = _NoCookies()

    def __init__(self) -> None:
        super().__init__(transport=LeasingTransport(), trust_env=False)

    def build_request(self, method: str, url: httpx.URL | str, **options: Any) -> httpx.Request:
        """It has no settings of its own to merge in."""
        return httpx.Request(method, url, extensions={"timeout": options.pop("timeout").as_dict()}, **options)


def _query_values(url: httpx.URL) -> list[str]:
    """As they are written and as they are read, since some gateways take their key there."""
    pairs = [pair.partition("=")[::2] for pair in url.query.decode().split("&")] + url.params.multi_items()
    return [value for name, value in pairs if name != "api-version"]


def _hide_query(record: logging.LogRecord) -> bool:
    """httpx logs each URL."""
    if _sending.get() and isinstance(record.args, tuple):
        record.args = tuple(arg.copy_with(query=None) if isinstance(arg, httpx.URL) else arg for arg in record.args)
    return True


_sending = ContextVar("agent_core.sending", default=False)
logging.getLogger("httpx").addFilter(_hide_query)


def _checked(client: httpx.AsyncClient) -> httpx.AsyncClient:
    kind = type(client)
    if isinstance(client, httpx.Client | httpx.AsyncBaseTransport) or kind.__module__.startswith("httpx2"):
        raise ConfigurationError(f"http_client must be an httpx.AsyncClient, not {kind.__module__}.{kind.__name__}.")
    return client


def _model_names(listing: JSONObject) -> list[str]:
    """From a server's list of models, in the form of any built-in provider."""
    names = []
    for field, keys in _NAME_KEYS.items():
        entries = listing.get(field)
        if isinstance(entries, list):
            names += [next(filter(None, map(entry.get, keys)), None) for entry in entries if isinstance(entry, dict)]
    shown = [name[:_LONGEST_NAME] for name in names if isinstance(name, str) and name.isprintable()]
    return list(dict.fromkeys(re.sub(r"^(publishers/[^/]+/)?models/", "", name) for name in shown))


def _request_id(response: httpx.Response | None) -> str | None:
    if response is None:
        return None
    headers = dict(response.headers.items())  # httpx would search them all for each name.
    return next(filter(None, map(headers.get, _ID_HEADERS)), None)
