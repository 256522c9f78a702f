"""The errors that the library raises.

Each is an ``AgentError``. One about a wrong argument is also the built-in error that Python would raise for it.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .context.context import Context


class AgentError(Exception):
    """The base of every error. One raised by a run has the ``context`` to carry on from."""

    context: Context | None = None


class ConfigurationError(AgentError, ValueError):
    """An agent or model is set up in a way that cannot work.

    It is also a ``ValueError``, and a ``TypeError`` for an unknown option or the wrong kind of value.
    """


class OptionTypeError(ConfigurationError, TypeError):
    """An option does not exist, or is given the wrong kind of value."""


class OptionAttributeError(OptionTypeError, AttributeError):
    """An argument is an object that lacks what is needed of it, such as a result in place of its context."""


class MissingRuntimeError(AgentError):
    """The agent or its context needs a runtime that is not installed."""


class PromptError(AgentError):
    """A template, its variables or the input is wrong."""


class ContextError(AgentError, ValueError):
    """Stored data is not a context that this release can open."""


class ValidationError(AgentError, ValueError):
    """A value does not fit its type or schema."""


class OutputError(AgentError):
    """The model did not give the typed output, even when asked again."""


class GuardrailError(AgentError):
    """A check refused the input, the output or an action. Raise it in any hook to end the run."""


class Retry(AgentError):
    """Raise it in ``check_output`` to have the model answer again. The model is told the text."""


class BudgetError(AgentError):
    """A budget of tokens or money is spent."""


class IterationLimitError(AgentError):
    """The run took too many model calls, or too many in a row without progress."""


class ProviderError(AgentError):
    """A model call failed.

    Attributes:
        model: The "provider:name" of the model that failed in a run, which may be a fallback.
        status: The HTTP status, or None if no response came.
        code: The provider's name for the error.
        retryable: Whether the same request may work later.
        retry_after: The seconds that the provider asked us to wait.
        request_id: The provider's id for the request.
        partial_text: What had been streamed before the failure.
    """

    def __init__(
        self,
        message: str,
        *,
        status: int | None = None,
        code: str | None = None,
        retryable: bool = False,
        retry_after: float | None = None,
        request_id: str | None = None,
    ) -> None:
        super().__init__(message)
        self.model: str | None = None
        self.status = status
        self.code = code
        self.retryable = retryable
        self.retry_after = retry_after
        self.request_id = request_id
        self.partial_text = ""
        self.param: str | None = None
        self._body: object = None  # What the server sent, until its usage has been read.


class ContextOverflowError(ProviderError):
    """The request is larger than the model's context window."""
