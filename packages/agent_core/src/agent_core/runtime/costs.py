"""What a run spends, in its ``Ledger``, and what it may spend, in a ``Budget``.

- Each call that a provider bills is entered once, and is in the context by the next checkpoint.
- A budget holds for a turn: from a user's message to its answer, through all the runs that pauses, errors and crashes
  divide it into.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import urlsplit

from attrs import evolve, field, frozen
from attrs.validators import optional

from .._internal.arguments import explains_arguments, one_of, positive
from .._internal.extras import install_hint
from .._internal.properties import cached_property
from ..context import costs
from ..context.context import Context, ContextProtocol, charges_in
from ..context.costs import charges_of, waiting_charges, waiting_key, waiting_keys
from ..context.memo import Fold
from ..context.messages import Bill, Charge, Message, Usage
from ..context.stored_form import dump_charges
from ..errors import BudgetError, ConfigurationError, OptionTypeError
from ..providers.model import Model
from ..providers.overrides import overriding_model
from ..providers.protocol import Request

if TYPE_CHECKING:
    from .run import Run

TURN = "core.turn"
"""The state key of an unfinished turn under a budget: how many charges came before it, and any budget of its own."""
_FIRST_WAITING = waiting_key(0)
_SIZE = Fold("core.size", 0)
_COVERED = {"service_tier=flex", costs.REGION}  # These cost no more than their estimate, which a budget can count.


class Account:
    """Charges, with the sums that budgets ask for before every call. Nothing is priced until one asks.

    It is too late to give a price to the calls of an earlier run, and tokens that name no model never had one. Where
    such a charge lacks a price, it is counted at that of the model which the run has now. So is a test's stand-in.
    """

    def __init__(self, charges: Iterable[Charge] = (), *, is_earlier: bool = False) -> None:
        self.charges: list[Charge] = []
        self.unpriced: dict[str, frozenset[str]] = {}
        """By model, what ``cost`` has had to leave out."""
        self._is_earlier = is_earlier
        self.tokens, self._priced, self._cost = 0, 0, Decimal(0)
        for charge in charges:
            self.add(charge)

    def add(self, charge: Charge) -> None:
        self.charges.append(charge)
        self.tokens += (charge.estimate or charge.usage).total_tokens or 0

    def cost(self, model: Model) -> Decimal:
        for charge in self.charges[self._priced :]:
            self._priced += 1
            dollars, gaps = costs.likely_cost(charge) or Decimal(0), frozenset[str]()
            if charge.cost is None and (charge.estimated_cost is None or not charge.estimate):
                gaps = costs.listed_quote(charge).gaps - _COVERED
            if gaps and (self._is_earlier or charge.model == costs.UNKNOWN_MODEL or overriding_model()):
                dollars, gaps = _quote_at(model, charge)
            self._cost += dollars
            if gaps := gaps - _COVERED:
                self.unpriced[charge.model] = gaps - {"tokens"} or gaps
        return self._cost


def _quote_at(model: Model, charge: Charge) -> costs.Quote:
    usage = charge.estimate or charge.usage
    if model.prices:
        return costs.own_quote(model.prices, model.name, usage, charge.bills)
    if charge.model != model.name:
        bill = Bill("", {}, host=urlsplit(model.provider.address).hostname)
        charge = Charge(model.name, usage, estimate=usage, bills=(bill,))
    return costs.listed_quote(charge)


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
        return Account(charges_in(self._opening), is_earlier=True)

    @property
    def carries_on(self) -> bool:
        """Whether the run goes on with a turn that the model has begun."""
        log = self._opening.messages
        return not self._has_input and bool(log) and log[-1].role != "user"

    @cached_property
    def turn(self) -> Account:
        charges = self.earlier.charges[self._charges_before_turn() :] if self.carries_on else ()
        return Account(charges, is_earlier=True)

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


def charge_for(model: Model, request: Request, reply: Message) -> Charge:
    """The model's ``prices`` come before the provider's own figure."""
    usage, cost, estimate, estimated_cost = reply.usage or Usage(), reply.cost, None, None
    if not usage.is_complete:
        estimate = costs.estimated_usage(usage, size_of(request), reply.size + len(reply.reasoning))
    if model.prices:
        quote = costs.own_quote(model.prices, model.name, estimate or usage, reply.bills)
        if estimate or quote.gaps:
            estimated_cost = quote.dollars
        else:
            cost = quote.dollars
    return Charge(model.name, usage, cost, estimate, estimated_cost, reply.bills)


def size_of(request: Request) -> int:
    return len(request.instructions) + _SIZE.of(request.messages, _add_sizes)


def _add_sizes(total: int, messages: Sequence[Message], start: int) -> int:
    return total + sum(message.size for message in messages[start:])


@explains_arguments
@frozen
class Budget:
    """A limit on the tokens or the money that a turn or a conversation may use.

    It counts every model call: replies, summaries, and those of hooks and sub-agents, before and after any pause.

    Args:
        tokens: Input and output together.
        cost: Dollars. The price of each model must be known.
        on_exceed: Once it is spent, "halt" raises ``BudgetError`` at the next call, and "warn" logs a warning.
        scope: With "conversation", earlier turns count too.

    Example:
        >>> agent = Agent("anthropic:claude-sonnet-5-5", budget=Budget(50_000, scope="conversation"))
        >>> agent.run("What is the capital of France?").status
        'done'
    """

    tokens: int | None = field(default=None, validator=optional(positive))
    cost: Decimal | None = field(
        default=None, kw_only=True, converter=costs.as_optional_dollars, validator=optional(positive)
    )
    on_exceed: Literal["halt", "warn"] = field(default="halt", kw_only=True, validator=one_of("halt", "warn"))
    scope: Literal["run", "conversation"] = field(default="run", kw_only=True, validator=one_of("run", "conversation"))

    def __attrs_post_init__(self) -> None:
        if self.tokens is None and self.cost is None:
            raise OptionTypeError("A Budget needs a limit. Give it tokens, a cost in dollars, or both.")

    def check(self, run: Run, *, more_needed: bool) -> None:
        """Halts the run or warns if the budget is spent.

        An answer that is already paid for is never thrown away, so only a further call can halt the run.
        """
        text = self._tokens_exceeded(run) or self._cost_exceeded(run)
        if text is None:
            return
        if more_needed and self.on_exceed == "halt":
            remedy = "Give the model prices, with any fees" if self._unpriced(run) else "Raise the budget"
            raise BudgetError(f"{text} {remedy}, then carry on from the error's context.")
        run.warn_once("budget", text)

    def require_price(self, model: Model) -> None:
        """Raises ConfigurationError if the budget is one of money and could not count the model's calls."""
        if self.cost is None or model.prices or model.provider.reports_cost:
            return
        if not costs.listed_as(model.provider.name, model.provider.model, urlsplit(model.provider.address).hostname):
            raise ConfigurationError(
                f"The budget is in dollars, and the price of {model.name} is not known. "
                "Give it with Model(..., prices=Prices(input=, output=)). "
                f"For well-known models, the prices extra has it. {install_hint('prices')}"
            )

    def _earlier(self, run: Run) -> Account:
        return run.ledger.earlier if self.scope == "conversation" else run.ledger.turn

    def _unpriced(self, run: Run) -> dict[str, frozenset[str]]:
        return run.ledger.spent.unpriced | self._earlier(run).unpriced if self.cost else {}

    def _tokens_exceeded(self, run: Run) -> str | None:
        if self.tokens is None:
            return None
        spent = run.ledger.spent.tokens + self._earlier(run).tokens
        if spent < self.tokens:
            return None
        return f"The {self.scope} has used {spent:,} tokens, and its budget is {self.tokens:,}."

    def _cost_exceeded(self, run: Run) -> str | None:
        if self.cost is None:
            return None
        spent = run.ledger.spent.cost(run.model) + self._earlier(run).cost(run.model)
        for model, gaps in sorted(self._unpriced(run).items()):
            return (
                f"The budget cannot be kept, because the cost of {model} is not known: there is no price for "
                f"{', '.join(sorted(gaps))}."
            )
        if spent < self.cost:
            return None
        return f"The {self.scope} has cost ${spent.normalize():,f}, and its budget is ${self.cost:,f}."
