"""What the app's users see of an error: its text and its HTTP status.

Our own errors are written for users, and are shown. Any other exception may hold a secret, so the page, the streams
and the exports give only its type, and the log has the rest.
"""

from __future__ import annotations

import json
import logging
import re
from typing import Any

from starlette.exceptions import HTTPException

from agent_core import AgentError, Context, ContextOverflowError, Event, ProviderError
from agent_core.extend import JSONObject

from ...conversations.errors import ConversationBusyError, ConversationNotFoundError, StoreError, WorkerError
from ...errors import DecisionError
from ...events import CallFinished
from ...records.calls import Call, calls
from ...records.exceptions import exception_in
from ...records.parts import as_text
from ...runtime.agents import unwrapped

logger = logging.getLogger("agent_tools")

_MAX_ERROR_CHARS = 2000
_ADVICE_TO_PROGRAMMERS = re.compile(r", (or )?pass api_key to Model")
_STATUSES = {
    ConversationNotFoundError: 404,
    ConversationBusyError: 409,
    DecisionError: 409,
    ContextOverflowError: 400,
    ProviderError: 502,
    StoreError: 503,
    AgentError: 400,
}


def http_status(error: Exception) -> int:
    if isinstance(error, HTTPException):
        return error.status_code
    return next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 500)


def error_text(error: Exception) -> str:
    if not isinstance(error, AgentError):
        return _only_type("turn", type(error).__name__)
    if isinstance(error, WorkerError):
        return _only_type("turn", error.kind)
    return _for_users(str(error), is_key_refused=isinstance(error, ProviderError) and error.status == 401)


def stored_error_text(stored: str) -> str:
    """The same from the store's record of a failed turn, where the name of an exception's class leads its text."""
    kind, _, text = stored.partition(": ")
    if kind in _names_from(AgentError):
        return _for_users(text or kind)
    return _only_type("turn", kind) if kind.isidentifier() else _for_users(stored)


def _names_from(base: type) -> set[str]:
    return {base.__name__}.union(*map(_names_from, base.__subclasses__()))


def _for_users(text: str, *, is_key_refused: bool = False) -> str:
    text, lacks_key = _ADVICE_TO_PROGRAMMERS.subn("", text[:_MAX_ERROR_CHARS])
    if lacks_key or is_key_refused:
        return f"Whoever runs this app must give it a working key for this model.\n{text}"
    return text


def result_text(call: Call) -> str:
    kind = exception_in(call.status, call.details)
    return _only_type("tool", kind) if kind else as_text(call.result)


def log_exception(event: Event) -> None:
    match unwrapped(event):
        case CallFinished(call) if exception_in(call.status, call.details):
            logger.warning("The call %s of %s failed: %s", call.id, call.name, call.result)


def without_exceptions(context: Context) -> Context:
    """For an export. Results stand in the log, inside other results and in the state, all in one stored form."""

    def censored(data: JSONObject) -> Any:
        kind = exception_in(data.get("status"), data.get("details"))
        return data | {"value": _only_type("tool", kind)} if kind else data

    if not any(exception_in(call.status, call.details) for call in calls(context)):
        return context
    return Context.from_json(json.dumps(json.loads(context.to_json(), object_hook=censored)))


def _only_type(what: str, kind: str) -> str:
    return f"The {what} failed with {kind}. The server's log has the details."
