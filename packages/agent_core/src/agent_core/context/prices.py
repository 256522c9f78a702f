"""What tokens cost: at the user's prices, or at those that the ``genai-prices`` package lists."""

from __future__ import annotations

from decimal import Decimal, InvalidOperation
from functools import cache, lru_cache
from importlib.util import find_spec
from typing import TypeAlias

from attrs import field, frozen

from .._internal.arguments import explains_arguments
from ..errors import ConfigurationError
from .messages import Usage

Dollars: TypeAlias = Decimal | float | str

_MILLION = 1_000_000
_LISTED_AS = {"openai-chat": "openai", "gemini": "google", "vertex": "google", "bedrock": "aws"}


def as_dollars(amount: Dollars) -> Decimal:
    """By way of its text, so that 0.1 is a tenth and not the nearest binary fraction."""
    try:
        dollars = Decimal(str(amount))
    except InvalidOperation:
        dollars = Decimal("NaN")
    if not dollars.is_finite() or dollars < 0:
        raise ConfigurationError(f"A price or cost is a number of dollars, 0 or more, not {amount!r}.")
    return dollars


def as_optional_dollars(amount: Dollars | None) -> Decimal | None:
    return None if amount is None else as_dollars(amount)


@explains_arguments
@frozen
class Prices:
    """A model's prices, in dollars for a million tokens.

    Args:
        input: For what the model reads.
        output: For what it writes, reasoning included.
        cached: For input that is read from the provider's cache. By default it costs as other input does.
        cache_write: For input that is written to that cache, with the same default.
    """

    input: Decimal = field(converter=as_dollars)
    output: Decimal = field(converter=as_dollars)
    cached: Decimal | None = field(default=None, converter=as_optional_dollars)
    cache_write: Decimal | None = field(default=None, converter=as_optional_dollars)

    def cost(self, usage: Usage) -> Decimal:
        """What the tokens cost, in dollars."""
        uncached = usage.input_tokens or 0
        total = (usage.output_tokens or 0) * self.output
        for count, price in ((usage.cached_tokens, self.cached), (usage.cache_write_tokens, self.cache_write)):
            if count and price is not None:
                uncached -= count
                total += count * price
        return (total + max(uncached, 0) * self.input) / _MILLION


def listed_cost(model: str, usage: Usage) -> Decimal | None:
    """The cost of one call by ``genai-prices``, or None if that is not installed or does not list the model."""
    return _look_up(model, usage) if is_listed(model) else None


@lru_cache(maxsize=256)
def is_listed(model: str) -> bool:
    """Remembered, since ``genai-prices`` goes through its whole list each time for a model that it lacks."""
    return _look_up(model, Usage(1, 1)) is not None


@lru_cache(maxsize=4096)
def _look_up(model: str, usage: Usage) -> Decimal | None:
    provider, _, name = model.partition(":")
    if not name or not _has_price_list():
        return None
    import genai_prices  # It takes half a second, so it waits until someone asks for a cost.

    tokens = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cached_tokens,
        cache_write_tokens=usage.cache_write_tokens,
    )
    try:
        return genai_prices.calc_price(tokens, name, provider_id=_LISTED_AS.get(provider, provider)).total_price
    except (LookupError, ValueError):  # ValueError is for counts that contradict each other.
        return None


@cache
def _has_price_list() -> bool:
    return find_spec("genai_prices") is not None
