"""The model that a conversation's user has picked, on the page or in the terminal.

The choice is kept in the conversation's state, and outlasts an edit or a withdrawal.
"""

from __future__ import annotations

from typing import Any

from ..conversations import Conversation

CHOSEN_MODEL = "app.model"


def kept_choice(chat: Conversation[Any]) -> dict[str, Any]:
    """The state that another version takes along: people pick another model in order to have it answer again."""
    chosen = chat.context.state.get(CHOSEN_MODEL)
    return {CHOSEN_MODEL: chosen} if chosen else {}
