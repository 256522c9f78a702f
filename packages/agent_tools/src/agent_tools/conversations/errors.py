"""The errors of stored conversations."""

from agent_core import AgentError


class StoreError(AgentError):
    """The database or Temporal failed, or the database is not one that this release can use."""

    retryable: bool = False
    """Whether the trouble is of a kind that passes by itself, such as a restart of the database."""


class ConversationBusyError(AgentError):
    """Another runner has the conversation."""


class ConversationNotFoundError(AgentError, LookupError):
    """The owner has no such conversation."""


class WorkerError(AgentError):
    """Stands for an error on a Temporal worker that is not an ``AgentError``."""

    kind: str
    """The name of that error's class."""


def busy(id: str) -> ConversationBusyError:
    return ConversationBusyError(f"The conversation {id!r} is running. Wait for its turn to end, or cancel it.")
