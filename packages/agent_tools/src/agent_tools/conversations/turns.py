"""What a conversation needs from the place where its turns run: this process, or Temporal."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypedDict

from attrs import field, frozen

from agent_core import Budget, Event, Model, Settings
from agent_core.extend import Events, OptionTypeError

from .info import Ref, Snapshot
from .streams import EventReader

if TYPE_CHECKING:
    from collections.abc import Callable

    from agent_core import Request
    from agent_core.extend import Provider


class TurnOptions(TypedDict, total=False):
    model: Model | str | Provider | Callable[[Request], Any] | None
    deps: Any
    variables: Any
    settings: Settings | None
    budget: Budget | None
    tools: Any


def _check_options(options: TurnOptions) -> TurnOptions:
    if unknown := options.keys() - TurnOptions.__annotations__.keys():
        raise OptionTypeError(
            f"A turn has no option {', '.join(unknown)}. Use {', '.join(TurnOptions.__annotations__)}."
        )
    return options


@frozen
class TurnRequest:
    input: Any
    options: TurnOptions = field(converter=_check_options)
    streaming: bool
    reader: EventReader = field(factory=EventReader, eq=False)


class Turn(Protocol):
    def events(self, *, joining: bool) -> Events:
        """From the first snapshot, or when ``joining`` from the latest, to ``RunFinished`` or the run's error."""

    async def cancel(self) -> None: ...

    async def wait(self) -> None:
        """Until the conversation is free again."""


class Turns(Protocol):
    async def start(self, ref: Ref, request: TurnRequest) -> Turn:
        """Raises ConversationBusyError if the conversation has a turn already."""

    async def find(self, ref: Ref) -> Turn | None: ...

    async def close(self) -> None: ...


def latest_snapshot(events: Sequence[Event]) -> int:
    return max((i for i, event in enumerate(events) if isinstance(event, Snapshot)), default=0)
