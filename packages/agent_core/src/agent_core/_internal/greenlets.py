"""Under gevent, our threads are greenlets of one real thread, and asyncio allows a real thread one running loop.

Real threads would be no cure: a user's functions could not use the program's gevent sockets from them.
"""

from __future__ import annotations

import asyncio
import sys
import threading
from importlib import import_module
from typing import Any
from weakref import WeakKeyDictionary

_traced: set[int] = set()


def replace_threads() -> bool:
    """Whether gevent has patched ``threading``."""
    monkey = sys.modules.get("gevent.monkey")
    return bool(monkey and monkey.is_module_patched("threading"))


def keep_loops_apart() -> None:
    """From now on, each greenlet of this real thread sees only the event loop that it runs itself."""
    if not replace_threads() or threading.get_native_id() in _traced:
        return
    _traced.add(threading.get_native_id())
    hub = import_module("gevent").get_hub()
    asleep: WeakKeyDictionary[Any, tuple[asyncio.AbstractEventLoop, Any]] = WeakKeyDictionary()

    # Only switches through the hub count. SQLAlchemy switches between greenlets that must share a loop.
    def on_switch(event: str, greenlets: tuple[Any, Any]) -> None:
        origin, target = greenlets
        if target is hub:
            try:
                asleep[origin] = asyncio.get_running_loop(), sys.get_asyncgen_hooks()
            except RuntimeError:
                pass
            else:
                _install(None, (None, None))
        elif target in asleep:
            _install(*asleep.pop(target))
        if earlier:
            earlier(event, greenlets)

    earlier = import_module("greenlet").settrace(on_switch)


def _install(loop: asyncio.AbstractEventLoop | None, generator_hooks: Any) -> None:
    asyncio._set_running_loop(loop)  # asyncio exports it for those who run loops, and has no other way.
    sys.set_asyncgen_hooks(*generator_hooks)
