"""``Context``: a conversation, as an immutable log of messages with a little state beside it.

It is a run's only lasting state. The log is only appended to, and what happens next is derived from the two alone.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, Self, runtime_checkable

from attrs import field, frozen

from .._internal.arguments import explains_arguments
from ..errors import OptionTypeError
from .costs import all_charges, waiting_key, waiting_keys
from .messages import Charge, Message, Usage
from .state import changed_state
from .stored_form import dump_charges, dump_context, load_context


@runtime_checkable
class ContextProtocol(Protocol):
    """What a run needs from a context. A change returns a new context and leaves the old one as it was."""

    @property
    def messages(self) -> Sequence[Message]:
        """The log, oldest first."""

    @property
    def state(self) -> Mapping[str, Any]:
        """JSON values under namespaced keys."""

    def append(self, *messages: Message) -> Self:
        """A context with these messages at the end of its log."""

    def with_state(self, changes: Mapping[str, Any]) -> Self:
        """A context with these keys set. None removes one."""


def _as_messages(messages: Iterable[Message]) -> tuple[Message, ...]:
    if type(messages) is tuple:  # Each step makes a context, and must not read the whole log again.
        return messages
    log = tuple(messages) if isinstance(messages, Iterable) else None
    if log is None or not all(isinstance(message, Message) for message in log):
        raise OptionTypeError('A context\'s messages must be a list of Message, such as [Message.user("Hello")].')
    return log


if TYPE_CHECKING:  # pyright does not see that a field with a converter fits the protocol.
    _Declared = ContextProtocol
else:
    _Declared = object


@frozen
class Context(_Declared):
    """A conversation: an immutable log of messages, with a little state. A change returns a new context.

    Args:
        messages: The log, oldest first.
        state: JSON values under namespaced keys, such as ``myapp.plan``.

    Example:
        >>> agent = Agent("anthropic:claude-sonnet-5-5")
        >>> saved = agent.run("I am going to France.").context.to_json()
        >>> agent.run("What is its capital?", context=Context.from_json(saved)).text
        'Paris.'
    """

    messages: tuple[Message, ...] = field(default=(), converter=_as_messages)
    state: Mapping[str, Any] = field(factory=dict)

    @property
    def usage(self) -> Usage:
        """The usage of the whole conversation."""
        return sum((charge.usage for charge in charges_in(self)), Usage())

    @property
    def iterations(self) -> Sequence[Sequence[Message]]:
        """The messages in groups: one reply each, with the user's input before it and the runtime's after it."""
        return split_iterations(self.messages)

    def append(self, *messages: Message) -> Self:
        """A context with these messages at the end of its log."""
        return type(self)(self.messages + messages, self.state)

    @explains_arguments
    def with_state(self, changes: Mapping[str, Any]) -> Self:
        """Sets the given keys. None removes one."""
        return type(self)(self.messages, changed_state(self.state, changes))

    def to_json(self) -> str:
        """The whole context as JSON text, which ``from_json`` of this and every later release reads."""
        return dump_context(self.messages, self.state)

    @classmethod
    @explains_arguments
    def from_json(cls, text: str | bytes) -> Self:
        """The context that ``to_json`` saved. Raises ContextError if the text is anything else."""
        return cls(*load_context(text))


def charges_in(context: ContextProtocol) -> list[Charge]:
    """Every model call of a conversation, in an order that later turns only add to."""
    return all_charges(context.messages, context.state)


def with_charges_of(source: ContextProtocol, context: Context) -> Context:
    """The context with each model call of ``source`` that it lacks, so that a budget goes on counting them."""
    missing = Counter(charges_in(source)) - Counter(charges_in(context))
    numbered = enumerate(dump_charges(list(missing.elements())), len(waiting_keys(context.state)))
    return context.with_state({waiting_key(position): stored for position, stored in numbered})


def latest_of(log: Sequence[Message], role: str) -> int:
    """The position of the last message with that role, or else 0."""
    for position in range(len(log) - 1, 0, -1):
        if log[position].role == role:
            return position
    return 0


def split_iterations(messages: Sequence[Message]) -> list[list[Message]]:
    iterations: list[list[Message]] = []
    answered = True
    for message in messages:
        if not iterations or (answered and message.role != "runtime"):
            iterations.append([])
            answered = False
        iterations[-1].append(message)
        answered = answered or message.role == "assistant"
    return iterations
