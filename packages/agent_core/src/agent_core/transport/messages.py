"""What is sent and what comes back, whatever carries it."""

from __future__ import annotations

from collections.abc import AsyncIterator, Collection, Mapping
from typing import NamedTuple, Protocol

DEFAULT_PORTS = {"http": 80, "https": 443}


class URL(NamedTuple):
    """In ASCII, with its path and query already escaped. It never holds a login."""

    scheme: str
    host: str
    port: int | None
    path: str
    query: str = ""

    @property
    def netloc(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        if self.port is None:
            return host
        return f"{host}:{self.port}"

    @property
    def target(self) -> str:
        if self.query:
            return f"{self.path}?{self.query}"
        return self.path

    def __str__(self) -> str:
        return f"{self.scheme}://{self.netloc}{self.target}"


class HTTPRequest(NamedTuple):
    method: str
    url: URL
    headers: Collection[tuple[str, str]]
    body: bytes = b""
    connect_timeout: float | None = 10.0
    read_timeout: float | None = None
    """None for a model, whose own timeout measures progress and not bytes."""


class HTTPResponse(Protocol):
    """Iterating over it gives the body, still in its content encoding. It must be closed."""

    status: int
    headers: Mapping[str, str]
    """Under their names in lower case. The values of one that is repeated are joined by commas."""

    def __aiter__(self) -> AsyncIterator[bytes]: ...

    async def aclose(self) -> None: ...


class TransportError(ConnectionError):
    """``kind`` is the name of httpx's exception for the same failure."""

    def __init__(self, text: str, kind: str = "RemoteProtocolError") -> None:
        super().__init__(text)
        self.kind = kind
