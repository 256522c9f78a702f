"""What the tool loop adds to a run's stream."""

from attrs import frozen

from agent_core import Event

from .records.calls import Call


@frozen
class CallStarted(Event):
    call: Call


@frozen
class CallProgress(Event):
    call_id: str
    text: str


@frozen
class CallWaiting(Event):
    """The call needs a decision. The run pauses once the others have ended."""

    call: Call


@frozen
class CallFinished(Event):
    """A call that was refused ends without having started."""

    call: Call
