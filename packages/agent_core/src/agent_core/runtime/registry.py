"""Runtimes: how another package supplies the loop of an agent, and how core finds it.

The first runtime that handles an agent runs it. Registered ones are asked before installed ones, the latest first.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from .._internal.extras import installed_runtimes
from ..errors import OptionTypeError
from ..events import Events

if TYPE_CHECKING:
    from ..agent import Agent
    from .run import Run

Loop: TypeAlias = Callable[["Run"], Events]
"""What ``Runtime.bind`` returns: it takes a run, and yields its events up to ``RunFinished``."""

_registered: list[Runtime] = []


class LoopFactory(ABC):
    """What ``Runtime.bind`` returns in place of a loop that has to see each run before its prompts are rendered."""

    @abstractmethod
    async def make(self, run: Run) -> Loop:
        """The loop for this run. The agent's hooks have had ``before_run``, and the input is not yet in the log."""


class Runtime(Protocol):
    """Found through the entry point group ``agent_core.runtimes``, or given to ``register_runtime``."""

    namespace: str
    """The prefix of its parts' kinds. It also continues any conversation that holds such parts."""

    def handles(self, agent: Agent[Any]) -> bool:
        """Whether this runtime is the one to run the agent."""

    def bind(self, agent: Agent[Any]) -> Loop | LoopFactory:
        """Checks the agent and returns its loop: an async generator function that ends with ``RunFinished``."""


def register_runtime(runtime: Runtime) -> None:
    """Adds a runtime, ahead of the installed ones, for agents made from now on."""
    if isinstance(runtime, type):
        raise OptionTypeError(f"register_runtime takes an instance, such as {runtime.__name__}(), not the class.")
    _registered.insert(0, runtime)


def find_runtime(wanted: Callable[[Runtime], bool]) -> Runtime | None:
    return next(filter(wanted, (*_registered, *installed_runtimes())), None)
