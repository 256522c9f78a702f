"""Connects to whichever of a host's addresses answers first, since a name may have an IPv6 address that is dead.

asyncio's own loop can do this (``happy_eyeballs_delay``), but uvloop cannot.
"""

from __future__ import annotations

import asyncio
import socket
from collections import deque
from itertools import zip_longest
from typing import Any

_HEAD_START_SECONDS = 0.25


async def open_socket(host: str, port: int) -> socket.socket:
    if port >= 2**16:  # The resolver would wrap it round to another.
        raise OSError(f"there is no port {port}")
    waiting = deque(await _addresses(host, port))
    if len(waiting) == 1:
        return await _connect(*waiting[0])
    attempts: list[asyncio.Task[socket.socket]] = []
    winner = None
    try:
        while winner is None:
            if waiting:
                attempts.append(asyncio.create_task(_connect(*waiting.popleft())))
            live = [attempt for attempt in attempts if not attempt.done()]
            if not live:
                raise OSError("; ".join(dict.fromkeys(str(attempt.exception()) for attempt in attempts)))
            patience = _HEAD_START_SECONDS if waiting else None
            await asyncio.wait(live, timeout=patience, return_when=asyncio.FIRST_COMPLETED)
            winner = next(filter(_has_connected, attempts), None)
        return winner.result()
    finally:
        for attempt in attempts:
            if attempt is not winner and _has_connected(attempt):
                attempt.result().close()
            attempt.cancel()


def _has_connected(attempt: asyncio.Task[socket.socket]) -> bool:
    return attempt.done() and not attempt.exception()


async def _addresses(host: str, port: int) -> list[tuple[int, Any]]:
    """Each address with its family. The families take turns."""
    try:  # A number needs no resolver, and so no thread.
        found = socket.getaddrinfo(host.encode(), port, type=socket.SOCK_STREAM, flags=socket.AI_NUMERICHOST)
    except socket.gaierror:
        found = await asyncio.get_running_loop().getaddrinfo(host.encode(), port, type=socket.SOCK_STREAM)
    by_family: dict[int, list[tuple[int, Any]]] = {}
    for family, *_, address in found:
        by_family.setdefault(family, []).append((family, address))
    return [address for turn in zip_longest(*by_family.values()) for address in turn if address]


async def _connect(family: int, address: Any) -> socket.socket:
    opened = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)  # Only then does asyncio set TCP_NODELAY.
    try:
        opened.setblocking(False)
        await asyncio.get_running_loop().sock_connect(opened, address)
    except BaseException:
        opened.close()
        raise
    return opened
