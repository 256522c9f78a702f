"""Lets a burst of runs start a few at a time.

Otherwise every run is prepared before the event loop next looks at its sockets, so no request leaves until the last
is ready, and the runs then wait and work in lockstep.
"""

from __future__ import annotations

import asyncio
import threading

from .._internal.loops import require_loop

_STARTS_PER_TURN = 16

_thread = threading.local()


async def wait_to_start() -> None:
    """Returns at once, unless many runs have started in this turn of the event loop."""
    loop = require_loop()
    if getattr(_thread, "loop", None) is not loop:
        _thread.loop, _thread.places = loop, asyncio.Semaphore(_STARTS_PER_TURN)
    places = _thread.places
    await places.acquire()
    loop.call_soon(places.release)
