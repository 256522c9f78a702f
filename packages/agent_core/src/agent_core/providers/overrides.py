"""What a test suite has put in place of real models. ``agent_core.testing`` sets it."""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any

from ..errors import ConfigurationError, GuardrailError

own_model: ContextVar[Any] = ContextVar("agent_core.override", default=None)
"""Tests that run side by side each have their own."""
models: list[Any] = []
"""For threads that do not inherit a context, such as a test server's. The last one counts."""
prohibitions: list[object] = []


class _ForbiddenModelError(ConfigurationError, GuardrailError):
    """It ends the whole run. A sub-agent's other errors go to its caller's model, and the test would pass."""


def overriding_model() -> Any:
    """The ``Model`` to call in place of any other, or None."""
    if not models:
        return None
    own = own_model.get()
    return own if own in models else models[-1]


def check_allowed(name: str) -> None:
    if prohibitions:
        raise _ForbiddenModelError(
            f"Real models are forbidden here, and {name} was about to be called. "
            "Use override(ScriptedModel(...)), or a ReplyCache that holds the reply."
        )
