"""Which addresses a page may be fetched from."""

from __future__ import annotations

import socket
from collections.abc import Iterable
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

import httpx

from agent_core import ConfigurationError
from agent_core.extend import in_thread

from ...errors import ToolError

_NAT64 = IPv6Network("64:ff9b::/96")


class AddressPolicy:
    def __init__(self, allowed: Iterable[str]) -> None:
        self._hosts: set[tuple[str, int | None]] = set()
        self._networks: list[IPv4Network | IPv6Network] = []
        for entry in allowed:
            try:
                self._allow(entry.strip())
            except (ValueError, httpx.InvalidURL):
                raise ConfigurationError(
                    f"{entry!r} cannot be in allow_hosts. Write it like localhost, localhost:8000 or 10.0.0.0/8."
                ) from None

    def _allow(self, entry: str) -> None:
        if "/" in entry:
            self._networks.append(ip_network(entry, strict=False))
            return
        bare_ipv6 = entry.count(":") > 1 and not entry.startswith("[")
        url = httpx.URL(f"any://[{entry}]" if bare_ipv6 else f"any://{entry}")
        if not url.host or "*" in entry:
            raise ValueError(entry)
        self._hosts.add((url.host, url.port))

    async def addresses(self, url: httpx.URL) -> list[str]:
        """Where to connect. Looking the name up again could give another answer than the one that was checked."""
        port = url.port or (443 if url.scheme == "https" else 80)
        try:
            found = await in_thread(socket.getaddrinfo, url.raw_host.decode(), port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError):
            raise ToolError(f"The host {url.host} was not found.") from None
        addresses = list(dict.fromkeys(str(entry[4][0]) for entry in found))
        if self._hosts.isdisjoint([(url.host, None), (url.host, port)]):
            for address in map(ip_address, addresses):
                if not is_public(address) and not any(address in network for network in self._networks):
                    raise ToolError(f"Refused: {url.host} is a private or local address, and is not an allowed host.")
        return addresses


def is_public(address: IPv4Address | IPv6Address) -> bool:
    if isinstance(address, IPv6Address):
        translated = IPv4Address(address.packed[-4:]) if address in _NAT64 else None
        if inner := address.ipv4_mapped or address.sixtofour or translated:
            return is_public(inner)
        if address.is_site_local:
            return False
    return address.is_global and not address.is_multicast and not address.is_reserved
