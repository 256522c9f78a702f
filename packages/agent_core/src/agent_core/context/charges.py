"""The ledger as a context keeps it: a charge for each model call, and their sums.

A plain reply is its own charge. Calls that leave no reply in the log, such as a summary's or a sub-agent's, are listed
on the next message that the model or the library adds, and wait in the state until there is one.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from itertools import count, takewhile
from typing import Any

from .messages import CHARS_PER_TOKEN, Charge, Message, Usage
from .prices import listed_cost
from .stored_form import load_charges

UNKNOWN_MODEL = "unknown"
WAITING_CHARGE = "core.charges."
"""How the state keys of the charges that wait for a message begin."""


def charges_of(message: Message) -> tuple[Charge, ...]:
    """The model calls that are entered with this message."""
    if message.charges is not None:
        return message.charges
    if message.model:
        return (Charge(f"{message.provider}:{message.model}", message.usage or Usage(), message.cost),)
    if message.usage:
        return (Charge(UNKNOWN_MODEL, message.usage, message.cost),)
    return ()


def waiting_key(position: int) -> str:
    """A charge with no message yet has a state key of its own, so that a long sub-run writes each only once."""
    return f"{WAITING_CHARGE}{position}"


def waiting_keys(state: Mapping[str, Any], start: int = 0) -> list[str]:
    return list(takewhile(state.__contains__, map(waiting_key, count(start))))


def _waiting_count(state: Mapping[str, Any]) -> int:
    """By halving, since each saved step asks, and the keys are numbered without a gap."""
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


def total_cost(charges: Iterable[Charge]) -> Decimal | None:
    """What the calls cost in dollars, or None if a price or a count of tokens is unknown."""
    total = Decimal(0)
    for charge in charges:
        cost = charge.cost
        if cost is None and charge.usage.is_complete:
            cost = listed_cost(charge.model, charge.usage)
        if cost is None:
            return None
        total += cost
    return total


def likely_cost(charge: Charge) -> Decimal | None:
    """What a budget counts: the cost, or an estimate where only the tokens are unknown."""
    for cost in (charge.cost, charge.estimated_cost):
        if cost is not None:
            return cost
    return listed_cost(charge.model, charge.estimate or charge.usage)


def usage_by_model(charges: Iterable[Charge]) -> dict[str, Usage]:
    totals: dict[str, Usage] = {}
    for charge in charges:
        totals[charge.model] = totals.get(charge.model, Usage()) + charge.usage
    return totals
