"""The model that a conversation's user has picked, on the page or in the terminal.

The choice is kept in the conversation's state, and outlasts an edit or a withdrawal.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..conversations.conversation import Conversation, set_aside

CHOSEN_MODEL = "app.model"


def branch_at(chat: Conversation[Any], position: int) -> Callable[[], None]:
    """Like ``set_aside``, but the chosen model stays: people pick another in order to have it answer again."""
    chosen = chat.context.state.get(CHOSEN_MODEL)
    go_back = set_aside(chat, position)
    if chosen:
        chat.set_state({CHOSEN_MODEL: chosen})
    return go_back
