"""Checks of the names that callers give."""

from agent_core import ConfigurationError

# At six bytes for each character, an owner and an id together still fit an index entry of PostgreSQL.
_MAX_NAME_CHARS = 200
_MAX_TITLE_CHARS = 500


def check_id(id: str) -> str:
    if id == "":
        raise ConfigurationError("A conversation's id must not be empty.")
    return _check_text("id", id, _MAX_NAME_CHARS)


def check_owner(owner: str) -> str:
    return _check_text("owner", owner, _MAX_NAME_CHARS)


def check_title(title: str) -> str:
    return _check_text("title", title, _MAX_TITLE_CHARS)


def _check_text(what: str, value: object, limit: int) -> str:
    if not isinstance(value, str):
        raise ConfigurationError(f"A conversation's {what} must be a str, not {type(value).__name__}.")
    if len(value) > limit:
        raise ConfigurationError(f"A conversation's {what} may have {limit} characters, and this has {len(value):,}.")
    return value
