"""Whether a call did what it was for."""

from __future__ import annotations

from agent_core.extend import JSONObject

EXCEPTION = "exception"
"""The key of a result's details that ``exception_in`` reads."""


def verdict_on(status: str, details: JSONObject | None) -> str:
    """The call's status, except that a command that ran and failed is an "error"."""
    if status == "ok" and details and details.get("outcome") in ("failed", "timed_out"):
        return "error"
    return status


def exception_in(status: object, details: object) -> str | None:
    """The type of the exception whose message a result holds, if that is not for users."""
    if status == "error" and isinstance(details, dict):
        return details.get(EXCEPTION)
    return None
