"""A limit on the tokens or the money that a turn or a conversation may use.

A turn lasts from a user's message to its answer, through all the runs that pauses, errors and crashes divide it into.
"""

from __future__ import annotations

from decimal import Decimal
from typing import TYPE_CHECKING, Any, Literal

from attrs import field, frozen
from attrs.validators import optional

from .._internal.arguments import explains_arguments, one_of, positive
from .._internal.extras import install_hint
from ..context.charges import UNKNOWN_MODEL
from ..context.prices import as_optional_dollars, is_listed
from ..errors import BudgetError, ConfigurationError, OptionTypeError
from ..providers.model import Model
from ..schema import to_json_value
from .ledger import TURN, Account

if TYPE_CHECKING:
    from .run import Run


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
        default=None, kw_only=True, converter=as_optional_dollars, validator=optional(positive)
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
            raise BudgetError(f"{text} Raise the budget, then carry on from the error's context.")
        run.warn_once("budget", text)

    def require_price(self, model: Model) -> None:
        """Raises ConfigurationError if the budget is one of money and could not count the model's calls."""
        if self.cost is None or model.prices or model.provider.reports_cost:
            return
        if not is_listed(model.name):
            raise ConfigurationError(
                f"The budget is in dollars, and the price of {model.name} is not known. "
                "Give it with Model(..., prices=Prices(input=, output=)). "
                f"For well-known models, the prices extra has it. {install_hint('prices')}"
            )

    def _earlier(self, run: Run) -> Account:
        return run.ledger.earlier if self.scope == "conversation" else run.ledger.turn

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
        spent = run.ledger.spent.cost()
        unpriced = run.ledger.spent.unpriced
        if models := ", ".join(sorted(unpriced - {UNKNOWN_MODEL})):
            return f"The budget cannot be kept, because the cost of {models} is not known: give the model prices."
        spent += self._earlier(run).cost()
        if unpriced := unpriced | self._earlier(run).unpriced:
            run.warn_once("unpriced", f"The budget leaves out tokens with no price: {', '.join(sorted(unpriced))}.")
        if spent < self.cost:
            return None
        return f"The {self.scope} has cost ${spent.normalize():,f}, and its budget is ${self.cost:,f}."


def recall_given_budget(run: Run) -> None:
    """A budget that was passed to the turn's first run holds in the later ones, unless they are given another."""
    stored = run.context.state.get(TURN, {}).get("budget")
    if stored and run.ledger.carries_on and not run.given_budget:
        run.given_budget = Budget(**stored)
        if run.budget is run.agent.budget:  # A hook has set none.
            run.budget = run.given_budget


def join_turn(run: Run) -> None:
    """Notes where the turn began. The log cannot say: a message that steers a turn looks like one that begins it."""
    turn: dict[str, Any] | None = None
    is_noted = TURN in run.context.state and run.ledger.carries_on
    if is_noted or run.budget or any(agent.budget for agent in run.reachable):
        turn = {"after": len(run.ledger.earlier.charges) - len(run.ledger.turn.charges)}
        if run.given_budget:
            turn["budget"] = to_json_value(run.given_budget)
    if turn != run.context.state.get(TURN):
        run.set_state({TURN: turn})


def forget_given_budget(run: Run) -> None:
    """Once the caller is told that it is spent, carrying on is the caller's choice, under any budget or none."""
    if "budget" in (turn := run.context.state.get(TURN, {})):
        run.set_state({TURN: {"after": turn["after"]}})


def end_turn(run: Run) -> None:
    if TURN in run.context.state:
        run.set_state({TURN: None})
