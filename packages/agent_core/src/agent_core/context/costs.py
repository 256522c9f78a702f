"""What model calls cost, and how a context keeps a charge for each.

- A cost comes from the user's ``Prices``, the provider's own figure, or ``genai-prices``, which reads the provider's
  raw usage. Where something was billed that has no price, the cost is unknown.
- A plain reply is its own charge. Calls that leave no reply in the log, such as a summary's or a sub-agent's, are
  listed on the next message that the model or the library adds, and wait in the state until there is one.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal, InvalidOperation
from functools import lru_cache
from importlib.util import find_spec
from itertools import count, takewhile
from typing import Any, NamedTuple

from attrs import evolve, field, frozen

from .._internal.arguments import explains_arguments
from ..errors import ConfigurationError, OptionTypeError
from .messages import CHARS_PER_TOKEN, Bill, Charge, Message, Usage
from .stored_form import load_charges

UNKNOWN_MODEL = "unknown"
WAITING_CHARGE = "core.charges."
"""How the state keys of the charges that wait for a message begin."""
REGION = "region"
"""The gap of a call that was kept to one region. The list has only global prices, and newer models cost more there."""

_REGIONAL_RATE = Decimal("1.1")
_REGIONAL_HOST = re.compile(r"(\.api\.openai\.com|(-aiplatform|\.rep)\.googleapis\.com)$")
_LISTED_AS = {"openai-chat": "openai", "gemini": "google", "vertex": "google", "bedrock": "aws"}
# For each wire format: the field of its usage, and the provider and flavour under which genai-prices reads that.
_READERS = {
    "openai": ("usage", "openai", "responses"),
    "openai-chat": ("usage", "openai", "chat"),
    "anthropic": ("usage", "anthropic", "default"),
    "gemini": ("usageMetadata", "google", "default"),
    "bedrock": ("usage", "aws", "default"),
}
# Where the list lacks one of these rates, genai-prices would charge a lower one, or nothing.
_OWN_RATES = {
    **{f"{kind}_tokens": f"{kind}_mtok" for kind in ("cache_write_1h", "output_audio", "output_image")},
    **{fee: f"{fee}_kcount" for fee in ("web_searches", "storage_searches", "code_executions")},
}


def as_dollars(amount: Decimal | float | str) -> Decimal:
    """Converts through ``str``, so that 0.1 is a tenth and not the nearest binary fraction."""
    try:
        dollars = Decimal(str(amount))
    except InvalidOperation:
        dollars = Decimal("NaN")
    if not dollars.is_finite() or dollars < 0:
        raise ConfigurationError(f"A price or cost is a number of dollars, 0 or more, not {amount!r}.")
    return dollars


def as_optional_dollars(amount: Decimal | float | str | None) -> Decimal | None:
    return None if amount is None else as_dollars(amount)


def _as_fees(fees: Mapping[str, Decimal | float | str]) -> Mapping[str, Decimal]:
    if not isinstance(fees, Mapping):
        raise OptionTypeError(f"fees must be a dict such as {{'web_searches': 0.01}}, not {fees!r}.")
    return {name: as_dollars(amount) for name, amount in fees.items()}


@explains_arguments
@frozen
class Prices:
    """A model's prices, in dollars for a million tokens.

    They hold for every service tier. A write to the one-hour cache costs at least twice ``input``.

    Args:
        input: For what the model reads.
        output: For what it writes, reasoning included.
        cached: For input that is read from the provider's cache. By default it costs as other input does.
        cache_write: For input that is written to that cache, with the same default.
        fees: Dollars for each use of what the provider runs itself, as in ``{"web_searches": 0.01}``.
    """

    input: Decimal = field(converter=as_dollars)
    output: Decimal = field(converter=as_dollars)
    cached: Decimal | None = field(default=None, converter=as_optional_dollars)
    cache_write: Decimal | None = field(default=None, converter=as_optional_dollars)
    fees: Mapping[str, Decimal] = field(factory=dict, kw_only=True, converter=_as_fees, hash=False)

    def cost(self, usage: Usage) -> Decimal:
        """What the tokens cost, in dollars."""
        uncached = usage.input_tokens or 0
        total = (usage.output_tokens or 0) * self.output
        for tokens, price in ((usage.cached_tokens, self.cached), (usage.cache_write_tokens, self.cache_write)):
            if tokens and price is not None:
                uncached -= tokens
                total += tokens * price
        return (total + max(uncached, 0) * self.input) / 1_000_000


class Quote(NamedTuple):
    """The dollars for all that has a price, and the names of what has none."""

    dollars: Decimal = Decimal(0)
    gaps: frozenset[str] = frozenset()

    def plus(self, other: Quote) -> Quote:
        return Quote(self.dollars + other.dollars, self.gaps | other.gaps)


_UNLISTED = Quote(gaps=frozenset(["tokens"]))


def own_quote(prices: Prices, model: str, usage: Usage, bills: Iterable[Bill]) -> Quote:
    """At the user's prices. The list fills in the fees that they leave out, and the tokens of other models."""
    quote = Quote(prices.cost(usage))
    for bill in bills:
        if bill.is_aside:
            quote = quote.plus(_bill_quote(model, bill))
            continue
        # A write to the one-hour cache costs twice what input does.
        as_counted = prices.input if prices.cache_write is None else prices.cache_write
        dollars = bill.hour_writes * max(2 * prices.input - as_counted, Decimal(0)) / 1_000_000
        quote = quote.plus(Quote(dollars + sum(uses * prices.fees.get(fee, 0) for fee, uses in bill.fees.items())))
        if others := {fee: uses for fee, uses in bill.fees.items() if fee not in prices.fees}:
            quote = quote.plus(_bill_quote(model, evolve(bill, usage={}, terms={}, fees=others)))
    return quote


def total_cost(charges: Iterable[Charge]) -> Decimal | None:
    """What the calls cost in dollars, or None if a price or a count of tokens is unknown."""
    total = Decimal(0)
    for charge in charges:
        if charge.cost is not None:
            total += charge.cost
        elif not charge.usage.is_complete or (quote := listed_quote(charge)).gaps:
            return None
        else:
            total += quote.dollars
    return total


def estimated_cost(charges: Sequence[Charge]) -> Decimal | None:
    """An estimate in place of a ``total_cost`` that is unknown. None if that is known, or a model has no price."""
    if total_cost(charges) is not None:
        return None
    costs = [cost for cost in map(likely_cost, charges) if cost is not None]
    return sum(costs, Decimal(0)) if len(costs) == len(charges) else None


def likely_cost(charge: Charge) -> Decimal | None:
    """What a limit counts: the cost, or else an estimate of all that has a price."""
    for cost in (charge.cost, charge.estimated_cost):
        if cost is not None:
            return cost
    quote = listed_quote(charge)
    return None if "tokens" in quote.gaps and not quote.dollars else quote.dollars


@lru_cache(maxsize=4096)
def listed_quote(charge: Charge) -> Quote:
    """By ``genai-prices``. A charge without a whole bill is priced by its counts of tokens, or their estimate."""
    quote = Quote()
    bills: Sequence[Bill] = charge.bills
    if charge.estimate or not bills:
        usage = charge.estimate or charge.usage
        counts = {"input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens}
        counts |= {"cache_read_tokens": usage.cached_tokens, "cache_write_tokens": usage.cache_write_tokens}
        bills = [evolve(bills[0], format="", usage=counts) if bills else Bill("", counts)]
    for bill in bills:
        quote = quote.plus(_bill_quote(charge.model, bill))
    return quote


def _bill_quote(model: str, bill: Bill) -> Quote:
    provider, _, asked_for = model.partition(":")
    names = [bill.model] if bill.is_aside else [bill.model, asked_for]
    listed = ((name, listed_as(provider, name, bill.host)) for name in names if name)
    name, seller = next(((name, seller) for name, seller in listed if seller), ("", None))
    if not seller:
        return Quote(gaps=frozenset(bill.fees) | (_UNLISTED.gaps if bill.usage else frozenset()))
    import genai_prices

    def price(terms: Mapping[str, str]) -> genai_prices.types.PriceCalculation:
        when = datetime.fromtimestamp(bill.at, UTC) if bill.at else None
        usage = genai_prices.Usage(**counts)
        return genai_prices.calc_price(
            usage, name, provider_id=seller, genai_request_timestamp=when, price_context=terms
        )

    terms = bill.terms
    if bill.usage and bill.host and _REGIONAL_HOST.search(bill.host):
        terms = terms | {REGION: bill.host}
    try:
        counts = dict(bill.usage)
        if counts and bill.format:
            key, owner, flavour = _READERS[bill.format]
            counts = vars(genai_prices.extract_usage({key: counts}, provider_id=owner, api_flavor=flavour).usage)
        counts |= {fee: uses for fee, uses in bill.fees.items() if fee in _OWN_RATES}
        whole = price(terms)
        gaps = {
            unit for unit, rate in _OWN_RATES.items() if counts.get(unit) and getattr(whole.model_price, rate) is None
        }
        for term, value in terms.items():  # A term that the list does not know changes no rate.
            if price({**terms, term: ""}).model_price == whole.model_price:
                gaps.add(REGION if term == REGION else f"{term}={value}")
    except (LookupError, ValueError, TypeError):  # The counts are malformed, or contradict each other.
        return _UNLISTED
    dollars = whole.total_price * _REGIONAL_RATE if REGION in gaps else whole.total_price
    return Quote(dollars, frozenset(gaps | (bill.fees.keys() - _OWN_RATES.keys())))


@lru_cache(maxsize=256)
def listed_as(provider: str, name: str, host: str | None) -> str | None:
    """The provider under which ``genai-prices`` lists the model, or None. A known host comes before the name."""
    if not find_spec("genai_prices"):
        return None
    import genai_prices  # It takes half a second, so it waits until someone asks for a cost.

    seller = _LISTED_AS.get(provider, provider)
    with suppress(LookupError):
        seller = genai_prices.data_snapshot.get_snapshot().find_provider(None, None, f"https://{host}/").id
    with suppress(LookupError):
        return genai_prices.calc_price(genai_prices.Usage(), name, provider_id=seller).provider.id
    return None


def charges_of(message: Message) -> tuple[Charge, ...]:
    """The model calls that are entered with this message."""
    if message.charges is not None:
        return message.charges
    if message.model:
        model = f"{message.provider}:{message.model}"
        return (Charge(model, message.usage or Usage(), message.cost, bills=message.bills),)
    if message.usage:
        return (Charge(UNKNOWN_MODEL, message.usage, message.cost),)
    return ()


def waiting_key(position: int) -> str:
    """A charge with no message yet has a state key of its own, so that a long sub-run writes each only once."""
    return f"{WAITING_CHARGE}{position}"


def waiting_keys(state: Mapping[str, Any], start: int = 0) -> list[str]:
    return list(takewhile(state.__contains__, map(waiting_key, count(start))))


def _waiting_count(state: Mapping[str, Any]) -> int:
    """How many charges wait. It is a binary search, since each saved step asks, and the keys have no gaps."""
    beyond = 0
    while waiting_key(beyond) in state:
        beyond = 2 * beyond + 1
    return bisect_left(range(beyond), True, key=lambda position: waiting_key(position) not in state)


def waiting_charges(state: Mapping[str, Any], start: int = 0) -> tuple[Charge, ...]:
    stored = [state[key] for key in waiting_keys(state, start)]
    return load_charges(stored) if stored else ()


def all_charges(messages: Sequence[Message], state: Mapping[str, Any]) -> list[Charge]:
    charges: list[Charge] = []
    sent = measured = 0
    for position, message in enumerate(messages):
        if message.model and message.charges is None and not message.usage:  # It was stored with no estimate.
            sent += sum(earlier.size for earlier in messages[measured:position])
            measured = position
            estimate = estimated_usage(Usage(), sent, message.size)
            charges.append(Charge(f"{message.provider}:{message.model}", Usage(), message.cost, estimate))
        else:
            charges += charges_of(message)
    return [*charges, *waiting_charges(state)]


def added_charges(new_messages: Sequence[Message], before: Mapping[str, Any], after: Mapping[str, Any]) -> list[Charge]:
    """The model calls that a context has gained with these messages, while its state went from one to the other."""
    known = _waiting_count(before)
    posted = [charge for message in new_messages for charge in charges_of(message)]
    return [*posted[known:], *waiting_charges(after, max(known - len(posted), 0))]


def estimated_usage(reported: Usage, chars_sent: int, chars_received: int) -> Usage:
    """The reported counts, with an estimate in place of each that is missing."""
    return reported + Usage(
        chars_sent // CHARS_PER_TOKEN if reported.input_tokens is None else None,
        chars_received // CHARS_PER_TOKEN if reported.output_tokens is None else None,
    )


def usage_by_model(charges: Iterable[Charge]) -> dict[str, Usage]:
    totals: dict[str, Usage] = {}
    for charge in charges:
        totals[charge.model] = totals.get(charge.model, Usage()) + charge.usage
    return totals
