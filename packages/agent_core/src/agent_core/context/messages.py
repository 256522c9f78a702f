"""Messages, and what is recorded about a model's reply: its usage, cost and timing.

A message never changes, so what is derived from it may be kept on it.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from decimal import Decimal
from typing import Any, Literal, TypeAlias, get_args

from attrs import field, frozen

from .._internal.properties import cached_property
from ..errors import ConfigurationError, OptionTypeError
from .parts import Part, Reasoning, Text

Role: TypeAlias = Literal["user", "assistant", "runtime"]
FinishReason: TypeAlias = Literal["stop", "length", "filter", "paused", "cancelled", "other"]

CHARS_PER_TOKEN = 4
_ROLES, _FINISH_REASONS = get_args(Role), get_args(FinishReason)


def _plus(a: int | None, b: int | None) -> int | None:
    return b if a is None else a + (b or 0)


@frozen
class Usage:
    """Token counts, each of which is None if the provider did not say."""

    input_tokens: int | None = None
    """All that the model read, with ``cached_tokens`` and ``cache_write_tokens``."""
    output_tokens: int | None = None
    """All that the model wrote, with ``reasoning_tokens``."""
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None
    cache_write_tokens: int | None = None

    @property
    def total_tokens(self) -> int | None:
        """Input and output together."""
        return _plus(self.input_tokens, self.output_tokens)

    @property
    def is_complete(self) -> bool:
        """Whether the provider gave both the input and the output."""
        return self.input_tokens is not None and self.output_tokens is not None

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            _plus(self.input_tokens, other.input_tokens),
            _plus(self.output_tokens, other.output_tokens),
            _plus(self.cached_tokens, other.cached_tokens),
            _plus(self.reasoning_tokens, other.reasoning_tokens),
            _plus(self.cache_write_tokens, other.cache_write_tokens),
        )


@frozen
class Bill:
    """What a provider reported for one response, kept in its own words so that it can be priced later."""

    format: str
    """The wire format that ``usage`` is in."""
    usage: dict[str, Any] = field(hash=False)
    model: str | None = None
    terms: dict[str, str] = field(factory=dict, hash=False)
    """What was not at the standard rate, as in ``{"service_tier": "flex"}``."""
    fees: dict[str, int] = field(factory=dict, hash=False)
    """The uses of what the provider ran itself, as in ``{"web_searches": 2}``."""
    hour_writes: int = 0
    """The tokens that were written to a one-hour cache."""
    is_aside: bool = False
    """It is for another model that the provider consulted, whose tokens are not in the reply's ``Usage``."""
    host: str | None = None
    at: float | None = None


@frozen
class Charge:
    """One model call in the ledger. ``cost`` is in dollars, from the model's prices or from the provider.

    The estimates are there only if a count or a price is missing. Budgets use them, and no ``cost`` includes them.
    """

    model: str
    usage: Usage
    cost: Decimal | None = None
    estimate: Usage | None = None
    estimated_cost: Decimal | None = None
    bills: tuple[Bill, ...] = field(default=(), repr=False)


@frozen
class Timing:
    """When something began (Unix time), and seconds to its end and to its first streamed text."""

    started_at: float
    duration: float
    first_token: float | None = None


def _as_parts(given: Iterable[Part]) -> tuple[Part, ...]:
    parts = tuple(given)
    for part in parts:
        if not isinstance(part, Part):
            raise OptionTypeError(
                f"A message's parts cannot be {type(part).__name__}. For text, use Message.user(...)."
            )
    return parts


# With slots, attrs puts cached properties behind __getattr__, which slows the reading of every field.
@frozen(slots=False)
class Message:
    """One entry of the log. A ``runtime`` message is one that the library adds, such as a request to try again.

    The fields after ``parts`` describe a model's reply. Equality ignores timing, ids, bills, charges and agent.
    """

    role: Role
    parts: tuple[Part, ...] = field(converter=_as_parts)
    provider: str | None = None
    model: str | None = None
    served_model: str | None = None
    """The provider's own name for the model that answered."""
    finish_reason: FinishReason | None = None
    """"stop", "length", "filter", "paused", "cancelled" or "other". The provider's word is ``native_finish_reason``."""
    native_finish_reason: str | None = None
    usage: Usage | None = None
    request_id: str | None = field(default=None, eq=False)
    timing: Timing | None = field(default=None, eq=False)
    cost: Decimal | None = field(default=None, kw_only=True)
    """In dollars, from the model's prices or from the provider."""
    bills: tuple[Bill, ...] = field(default=(), kw_only=True, eq=False, repr=False)
    """What the provider reported, from which a listed price is worked out."""
    response_id: str | None = field(default=None, kw_only=True, eq=False, repr=False)
    """The id in the response's body. ``request_id`` is the one in its headers, where there is one."""
    charges: tuple[Charge, ...] | None = field(default=None, kw_only=True, eq=False, repr=False)
    """The model calls that are entered with this message, if they are not just its own."""
    agent: str | None = field(default=None, kw_only=True, eq=False)
    """The name of the agent that gave the reply."""

    def __attrs_post_init__(self) -> None:
        """With any other word, a context could be saved and never opened again."""
        if self.role not in _ROLES:
            raise ConfigurationError(
                f"A message's role is one of {_ROLES}, not {self.role!r}. A system prompt is the agent's instructions."
            )
        if self.finish_reason is not None and self.finish_reason not in _FINISH_REASONS:
            raise ConfigurationError(
                f"A finish_reason is one of {_FINISH_REASONS}. Give {self.finish_reason!r} as native_finish_reason."
            )

    @classmethod
    def user(cls, *content: str | Part) -> Message:
        """A user's message, made of text and other parts."""
        return cls("user", tuple(Text(item) if isinstance(item, str) else item for item in content))

    @classmethod
    def assistant(cls, text: str) -> Message:
        """A reply that holds only this text."""
        return cls("assistant", (Text(text),))

    @property
    def text(self) -> str:
        """Its text parts, joined."""
        return "".join(part.text for part in self.parts if isinstance(part, Text))

    @property
    def reasoning(self) -> str:
        """The model's thinking, as far as the provider shows it."""
        return "".join(part.text for part in self.parts if isinstance(part, Reasoning))

    @cached_property
    def size(self) -> int:
        """About how many characters of the model's context window the message takes."""
        return sum(part.size() for part in self.parts)

    @cached_property
    def memo(self) -> dict[Hashable, Any]:
        """Where each ``Memo`` keeps what it has derived from this message."""
        return {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("size", "memo")}
