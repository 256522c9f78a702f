"""A limit on the tokens that a run or a conversation may use."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from attrs import field, frozen
from attrs.validators import gt, in_

from ..errors import BudgetError

if TYPE_CHECKING:
    from .run import Run


@frozen
class Budget:
    """Input and output tokens together. Once they are spent, the next model call halts the run or logs a warning."""

    tokens: int = field(validator=gt(0))
    on_exceed: Literal["halt", "warn"] = field(default="halt", kw_only=True, validator=in_(("halt", "warn")))
    scope: Literal["run", "conversation"] = field(default="run", kw_only=True, validator=in_(("run", "conversation")))

    def check(self, run: Run, *, more_needed: bool) -> None:
        """An answer that is already paid for is never thrown away, so only a further call can halt the run."""
        spent = (run.usage.total_tokens or 0) + run._unreported_tokens
        if self.scope == "conversation":
            spent += run._earlier_usage.total_tokens or 0
        if spent < self.tokens:
            return
        text = f"The {self.scope} has used {spent:,} tokens, and its budget is {self.tokens:,}."
        if more_needed and self.on_exceed == "halt":
            raise BudgetError(f"{text} Raise the budget, then carry on from the error's context.")
        run.warn_once("budget", text)
