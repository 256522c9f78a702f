"""Whether a call did what it was for."""

from __future__ import annotations

from agent_core.extend import JSONObject

EXCEPTION = "exception"
"""In a result's details, the type of the exception whose message it holds, if that was not written for users."""


def verdict_on(status: str, details: JSONObject | None) -> str:
    """The call's status, except that a command that ran and failed is an "error"."""
    if status == "ok" and details and details.get("outcome") in ("failed", "timed_out"):
        return "error"
    return status
