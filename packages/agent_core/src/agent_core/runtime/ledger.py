"""What a run spends, call by call, on its way into the context."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from decimal import Decimal
from functools import cached_property
from typing import Any

from attrs import define, evolve, field

from ..context.charges import charges_of, estimated_usage, likely_cost, waiting_charges, waiting_key, waiting_keys
from ..context.context import Context, ContextProtocol, charges_in
from ..context.memo import Fold
from ..context.messages import Charge, Message, Usage
from ..context.stored_form import dump_charges
from ..providers.model import Model
from ..providers.protocol import Request

TURN = "core.turn"
"""The state key of an unfinished turn under a budget: how many charges came before it, and any budget of its own."""
_FIRST_WAITING = waiting_key(0)
_SIZE = Fold("core.size", 0)


@define
class Account:
    """Charges, with the sums that budgets ask for before every call. Nothing is priced until one asks."""

    charges: list[Charge] = field(factory=list)
    tokens: int = 0
    unpriced: set[str] = field(factory=set)
    """The models whose calls ``cost`` has had to leave out."""
    _cost: Decimal = Decimal(0)
    _priced: int = 0

    def add(self, charge: Charge) -> None:
        self.charges.append(charge)
        self.tokens += (charge.estimate or charge.usage).total_tokens or 0

    def cost(self) -> Decimal:
        for charge in self.charges[self._priced :]:
            self._priced += 1
            cost = likely_cost(charge)
            if cost is None:
                self.unpriced.add(charge.model)
            else:
                self._cost += cost
        return self._cost


class Ledger:
    """``spent`` has the calls of the run and its sub-runs, and ``earlier`` those of the context that it began with.

    ``turn`` has those of ``earlier`` that belong to the turn which this run carries on.
    """

    def __init__(self, context: ContextProtocol, *, has_input: bool) -> None:
        self._has_input = has_input
        self.spent = Account()
        self._opening = context
        self._waiting = deque(waiting_charges(context.state))
        self._saved = 0
        """How many of the waiting charges this run has put in the state."""

    def reopen(self, context: ContextProtocol) -> None:
        """Takes this context as the one that the run began with."""
        self._opening = context
        if not self.spent.charges:
            self._waiting = deque(waiting_charges(context.state))
        vars(self).pop("earlier", None)
        vars(self).pop("turn", None)

    @cached_property
    def earlier(self) -> Account:
        account = Account()
        for charge in charges_in(self._opening):
            account.add(charge)
        return account

    @property
    def carries_on(self) -> bool:
        """Whether the run goes on with a turn that the model has begun."""
        log = self._opening.messages
        return not self._has_input and bool(log) and log[-1].role != "user"

    @cached_property
    def turn(self) -> Account:
        account = Account()
        if self.carries_on:
            for charge in self.earlier.charges[self._charges_before_turn() :]:
                account.add(charge)
        return account

    def _charges_before_turn(self) -> int:
        log, state = self._opening.messages, self._opening.state
        if TURN in state:
            return int(state[TURN]["after"])
        start = next((position for position in reversed(range(len(log))) if log[position].role == "user"), 0)
        return sum(len(charges_of(message)) for message in log[:start])

    def enter(self, charge: Charge) -> None:
        self.spent.add(charge)
        self._waiting.append(charge)

    def post(self, message: Message) -> Message:
        """The message with the charges that have waited for one."""
        if not self._waiting and not charges_of(message):
            return message
        # One at a time, because a sub-run on another thread may be adding to them.
        charges = tuple([self._waiting.popleft() for _ in range(len(self._waiting))])
        self._saved = 0
        if charges == charges_of(message):
            return message
        if message.role == "runtime":  # It has no usage of its own, so that field can give the sum.
            return evolve(message, charges=charges, usage=sum((charge.usage for charge in charges), Usage()))
        return evolve(message, charges=charges)

    def saved_in(self, context: Context) -> Context:
        """The context with the charges that still wait, so that a pause or a crash forgets none."""
        if not self._waiting and _FIRST_WAITING not in context.state:
            return context
        if self._saved and waiting_key(self._saved - 1) not in context.state:  # A hook has replaced the context.
            self._saved = 0
        unsaved = [self._waiting[position] for position in range(self._saved, len(self._waiting))]
        changes: dict[str, Any] = {}
        for stored in dump_charges(unsaved):
            changes[waiting_key(self._saved)] = stored
            self._saved += 1
        changes |= dict.fromkeys(waiting_keys(context.state, self._saved))
        if changes:
            return context.with_state(changes)
        return context


def priced(model: Model, reply: Message) -> Message:
    """The reply with its cost at the model's ``prices``, which come before the provider's own figure."""
    if model.prices and reply.usage and reply.usage.is_complete:
        return evolve(reply, cost=model.prices.cost(reply.usage))
    return reply


def charge_for(model: Model, request: Request, reply: Message) -> Charge:
    usage = reply.usage or Usage()
    if usage.is_complete:
        return Charge(model.name, usage, reply.cost)
    estimate = estimated_usage(usage, size_of(request), reply.size)
    return Charge(model.name, usage, reply.cost, estimate, model.prices.cost(estimate) if model.prices else None)


def size_of(request: Request) -> int:
    return len(request.instructions) + _SIZE.of(request.messages, _add_sizes)


def _add_sizes(total: int, messages: Sequence[Message], start: int) -> int:
    return total + sum(message.size for message in messages[start:])
