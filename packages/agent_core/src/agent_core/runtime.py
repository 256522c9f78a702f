"""How another package takes over running an agent."""

from __future__ import annotations

import logging
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from .errors import MissingRuntimeError
from .events import Events
from .extras import install_hint

if TYPE_CHECKING:
    from .agent import Agent
    from .run import Run

Loop: TypeAlias = Callable[["Run"], Events]

logger = logging.getLogger("agent_core")
_registered: list[Runtime] = []


class Runtime(Protocol):
    """Found through the entry point group ``agent_core.runtimes``, or given to ``register_runtime``."""

    namespace: str
    """The prefix of its parts' kinds. It also continues any conversation that holds such parts."""

    def handles(self, agent: Agent[Any]) -> bool: ...

    def bind(self, agent: Agent[Any]) -> Loop:
        """Checks the agent and returns its loop: an async generator function that ends with ``RunFinished``."""


def register_runtime(runtime: Runtime) -> None:
    """Adds a runtime, ahead of the installed ones, for agents made from now on."""
    _registered.insert(0, runtime)


@cache
def installed_runtimes() -> tuple[Runtime, ...]:
    from importlib.metadata import entry_points

    found = []
    for entry in entry_points(group="agent_core.runtimes"):
        try:
            found.append(entry.load())
        except Exception:
            logger.warning("The runtime %s could not be loaded.", entry.value, exc_info=True)
    return tuple(found)


def find_runtime(wanted: Callable[[Runtime], bool]) -> Runtime | None:
    return next(filter(wanted, (*_registered, *installed_runtimes())), None)


def missing_runtime(what: str) -> MissingRuntimeError:
    return MissingRuntimeError(f"{what} needs the runtime in agent-core-tools. {install_hint('tools')}")
