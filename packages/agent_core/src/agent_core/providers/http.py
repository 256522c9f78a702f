"""The provider behind every wire format: it sends a request and reads the reply."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Awaitable, Iterable, Mapping
from contextlib import AsyncExitStack, aclosing
from itertools import compress, pairwise
from typing import Protocol

import httpx
from attrs import evolve

from .._internal.jsonio import JSONObject, encode_body, json_bytes, merge
from ..context.messages import Message
from ..errors import ConfigurationError, ProviderError
from ..events import Events, ModelFinished
from ..transport import LeasingTransport
from . import address, wire
from .endpoints import Endpoint
from .protocol import Provider, Request
from .reading import StreamReader, is_event_stream, limited_chunks, read_json
from .replay import sendable_parts

_HEADERS = {"content-type": "application/json", "user-agent": "agent-core"}
# Only connecting. The model's own timeout measures progress, which httpx cannot see.
_TIMEOUT = httpx.Timeout(None, connect=10.0)
_EXTENSIONS = {"timeout": _TIMEOUT.as_dict()}
_PROBE_SECONDS = 2.0
# Hiding a placeholder key such as "x" would only garble the message.
_SHORTEST_SECRET = 8
_ID_HEADERS = ("x-request-id", "request-id", "apim-request-id")
# What reading JSON of the wrong shape raises.
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError)


class HTTPOptions(Protocol):
    """What a ``Model`` says about reaching its server."""

    @property
    def base_url(self) -> str | None: ...
    @property
    def api_key(self) -> str | None: ...
    @property
    def headers(self) -> Mapping[str, str]: ...
    @property
    def timeout(self) -> float: ...
    @property
    def http_client(self) -> httpx.AsyncClient | None: ...


class HTTPProvider(Provider):
    def __init__(self, name: str, model: str, endpoint: Endpoint, options: HTTPOptions) -> None:
        self.name, self.model, self.format = name, model, endpoint.format
        self._options = options
        self._wire = wire.load(endpoint.format)
        self._base = address.base_url(name, endpoint, options.base_url)
        self._host = self._base.netloc.decode()
        self._transport = LeasingTransport()
        vendor = address.vendor_at(self._base)
        self._endpoint = endpoint
        self._quirks = vendor if vendor and vendor.format == endpoint.format else endpoint
        self._hosted = vendor is not None or name == "azure"
        self._urls = {stream: self._url(*self._wire.path(model, stream)) for stream in (False, True)}
        self._memo_key = sys.intern(f"core.encoded {name}:{model} {self.format} {self._base.host}")
        self._report: JSONObject | None = {} if self._hosted or self.format == "gemini" else None
        self._probe: asyncio.Task[JSONObject] | None = None

    async def generate(self, request: Request) -> Events:
        body = self._encode(request)
        if request.on_body:
            request.on_body(body)
        auth, key = address.credentials(self._endpoint, self._options.api_key, self._base)
        if not auth and self._hosted and not self._options.headers and not self._options.http_client:
            raise ConfigurationError(f"{self.name}:{self.model} needs an API key. {self._key_advice()}")
        outgoing = self._request("POST", self._urls[request.stream], auth, body)
        request_id = None
        try:
            async with AsyncExitStack() as stack:
                async with asyncio.timeout(self._options.timeout):
                    response = await self._send(outgoing)
                    stack.push_async_callback(response.aclose)
                    request_id = next(filter(None, map(dict(response.headers.multi_items()).get, _ID_HEADERS)), None)
                    chunks = limited_chunks(response)
                    stack.push_async_callback(chunks.aclose)
                    whole = None if is_event_stream(response, request.stream) else await read_json(response, chunks)
                if whole is None:
                    decoder = self._wire.StreamDecoder()
                    reader = StreamReader(chunks, decoder, self._options.timeout)
                    while events := await reader.read():
                        for event in events:
                            yield event
                    whole = decoder.body()
            reply = self._wire.decode(whole)
        except (ProviderError, httpx.RequestError, OSError, *_MALFORMED) as error:
            # Without its cause, whose request and text may hold the key.
            raise self._explained(error, key, request_id) from None
        yield ModelFinished(evolve(reply, request_id=request_id or reply.request_id))

    async def describe(self) -> JSONObject:
        """llama.cpp's ``/props``. A server at a custom address is asked once; any other answer gives {}."""
        if self._report is None:
            if self._probe is None or self._probe.done() or self._probe.get_loop() is not asyncio.get_running_loop():
                self._probe = asyncio.create_task(self._fetch_report())
            return await asyncio.shield(self._probe)
        return self._report

    async def _fetch_report(self) -> JSONObject:
        url = self._base.copy_with(path=self._base.path.rstrip("/").removesuffix("/v1") + "/props", userinfo=b"")
        request = self._request("GET", url, address.credentials(self._endpoint, self._options.api_key, self._base)[0])
        try:
            async with asyncio.timeout(_PROBE_SECONDS), aclosing(await self._send(request)) as response:
                self._report = await read_json(response, limited_chunks(response))
        except (ProviderError, httpx.RequestError, OSError, ValueError) as error:
            # A server that is still starting is asked again next time.
            starting = isinstance(error, httpx.ConnectError) or getattr(error, "status", None) == 503
            self._report = None if starting else {}
        return self._report or {}

    def _encode(self, request: Request) -> bytes:
        fields = self._wire.fields(request, self.model, self._quirks)
        fields = merge(merge(fields, request.extra_body), request.settings.get("extra_body", {}))
        history = [json_bytes(item) for item in fields.pop(self._wire.HISTORY, ())]
        key, messages = self._memo_key, request.messages
        encoded = [message.memo.get(key) or self._encoded(message) for message in messages]
        if not all(encoded) or not self._wire.JOINED_ROLES.isdisjoint(pairwise([m.role for m in messages])):
            encoded = [self._encoded(message) for message in self._smoothed(compress(messages, encoded))]
        return encode_body(fields, self._wire.HISTORY, history + encoded)

    def _smoothed(self, messages: Iterable[Message]) -> list[Message]:
        """Joins or separates the neighbours that the endpoint would refuse."""
        smoothed: list[Message] = []
        for message in messages:
            roles = (smoothed[-1].role if smoothed else "", message.role)
            if roles not in self._wire.JOINED_ROLES:
                smoothed.append(message)
            elif roles[0] == "runtime" and self._quirks.needs_reply_after_runtime:
                smoothed += [Message.assistant("Noted."), message]
            else:
                smoothed[-1] = Message(message.role, sendable_parts(self, smoothed[-1]) + sendable_parts(self, message))
        return smoothed

    def _encoded(self, message: Message) -> bytes:
        encoded: bytes | None = message.memo.get(self._memo_key)
        if encoded is None:
            items = self._wire.encode(message.role, sendable_parts(self, message), self._quirks)
            encoded = message.memo[self._memo_key] = json_bytes(items)[1:-1]
        return encoded

    def _url(self, path: str, query: dict[str, str]) -> httpx.URL:
        url = self._base.copy_with(path=self._base.path.rstrip("/") + path, userinfo=b"")
        return url.copy_merge_params(query) if query else url

    def _request(self, method: str, url: httpx.URL, auth: dict[str, str], body: bytes = b"") -> httpx.Request:
        headers = {**_HEADERS, **self._wire.HEADERS, **auth, **self._options.headers}
        if client := self._options.http_client:
            return client.build_request(method, url, headers=headers, content=body, timeout=_TIMEOUT)
        # Given a stream and not content, httpx skips its slow search for the two headers that it would add.
        headers = {"host": self._host, **({"content-length": str(len(body))} if body else {}), **headers}
        return httpx.Request(method, url, headers=headers, stream=httpx.ByteStream(body), extensions=_EXTENSIONS)

    def _send(self, request: httpx.Request) -> Awaitable[httpx.Response]:
        client = self._options.http_client
        return client.send(request, stream=True) if client else self._transport.handle_async_request(request)

    def _key_advice(self) -> str:
        return f"Set {' or '.join(self._endpoint.key_variables) or 'a key'}, or pass api_key to Model."

    def _explained(self, cause: Exception, key: str | None, request_id: str | None) -> ProviderError:
        if isinstance(cause, ProviderError):
            error = cause
        elif isinstance(cause, TimeoutError):
            error = ProviderError(f"timed out after {self._options.timeout:g} s", code="timeout", retryable=True)
        elif isinstance(cause, httpx.RequestError | OSError):
            text = f"the connection to {self._host} failed ({str(cause) or type(cause).__name__})"
            error = ProviderError(text, code="connection", retryable=True)
        else:
            text = f"the reply is not in the {self.format} format ({type(cause).__name__}: {cause})"
            error = ProviderError(text, status=200, code="malformed", retryable=True)
        status = f" (HTTP {error.status})" if error.status not in (None, 200) else ""
        text = f"{self.name}:{self.model}{status}: {error}"
        if error.status in (401, 403) and not key:
            text += f" No key was sent. {self._key_advice()}"
        for secret in (key, *self._options.headers.values()):
            if secret and len(secret) >= _SHORTEST_SECRET:
                text = text.replace(secret.removeprefix("Bearer "), "[hidden]")
        error.args, error.request_id = (text,), request_id
        return error
