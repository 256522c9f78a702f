"""The runtimes that other installed packages publish."""

from __future__ import annotations

import logging
from functools import cache
from typing import Any

logger = logging.getLogger("agent_core")


@cache
def installed_runtimes() -> tuple[Any, ...]:
    from importlib.metadata import entry_points

    found = []
    for entry in entry_points(group="agent_core.runtimes"):
        try:
            found.append(entry.load())
        except Exception:
            logger.warning("The runtime %s could not be loaded.", entry.value, exc_info=True)
    return tuple(found)
