"""The model that a conversation's user has picked, on the page or in the terminal.

The choice is kept in the conversation's state, and outlasts an edit or a withdrawal. It applies from the next turn:
one that is paused goes on with the model that it was sent to. Core records that model only if it is not the agent's
own, and the app may be started again with another model, so the app records the name for every turn.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from agent_core import Context
from agent_core.extend.storage import turn_model

from ..records.pending import open_calls

if TYPE_CHECKING:
    from ..conversations import Conversation

CHOSEN_MODEL = "app.model"
_SENT_TO = "app.sent_to"


def kept_choice(chat: Conversation[Any]) -> dict[str, Any]:
    """The state change that keeps the choice in a new version, since people pick a model to have it answer again."""
    chosen = chat.context.state.get(CHOSEN_MODEL)
    return {CHOSEN_MODEL: chosen} if chosen else {}


def sent_to(model: str, before: Context | None = None) -> dict[str, Any]:
    """The state that names a turn's model.

    Give the context ``before`` a turn that has not begun. If its input is refused, a paused turn then keeps its model.
    """
    if before is None:
        return {_SENT_TO: {"model": model}}
    return {_SENT_TO: {"model": model, "after": len(before.messages), "until_then": paused_model(before)}}


def was_sent(context: Context) -> bool:
    """Whether any of its turns came from the page or the terminal."""
    return _SENT_TO in context.state


def paused_model(context: Context) -> str | None:
    """The model of the turn whose calls are open, if there is one and its model is known."""
    if not open_calls(context):
        return None
    sent = context.state.get(_SENT_TO, {})
    name: str | None = sent.get("model" if len(context.messages) > sent.get("after", 0) else "until_then")
    return turn_model(context) or name
