"""The errors of stored conversations."""

from importlib.util import find_spec

from agent_core import AgentError, ConfigurationError
from agent_core.extend import install_hint


class StoreError(AgentError):
    """The database or Temporal failed, or the database is not one that this release can use."""


class ConversationBusyError(AgentError):
    """Another runner has the conversation."""


class ConversationNotFoundError(AgentError, LookupError):
    """The owner has no such conversation."""


def busy(id: str) -> ConversationBusyError:
    return ConversationBusyError(f"The conversation {id!r} is running. Wait for its turn to end, or cancel it.")


def require(what: str, extra: str, *modules: str) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        raise ConfigurationError(f"{what} needs {missing[0]}. {install_hint(extra)}")
