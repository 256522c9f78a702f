"""What the tool loop adds to a run's stream."""

from attrs import frozen

from agent_core import Event
from agent_core.extend.plumbing import Written

from .records.calls import Call


@frozen
class CallDelta(Written):
    """A piece of a call's arguments, as raw text, while the model writes them.

    ``ModelRestarted`` makes it void. Gemini, calls in text and held text give one piece, and a scripted model none.
    """

    call_id: str
    name: str
    text: str


@frozen
class CallStarted(Event):
    """A call has passed its checks, and its tool begins to run."""

    call: Call


@frozen
class CallProgress(Event):
    """What a running tool has reported with ``context.progress``."""

    call_id: str
    text: str


@frozen
class CallWaiting(Event):
    """The call needs a decision. The run pauses once the others have ended."""

    call: Call


@frozen
class CallFinished(Event):
    """A call has ended, in any way. One that was refused ends without having started."""

    call: Call
