"""What an unfinished turn keeps in the state for the runs that carry it on: its model, its budget and its start.

A turn may be sent to a private model, and then pause or fail. Carrying on must not send it to another unasked. Only the
name is kept, since a ``Model`` holds a key. So a turn that was given more than a name has to be given it again. All of
this is removed when the turn has its answer.
"""

from __future__ import annotations

from typing import Any

from ..context.context import Context
from ..errors import ConfigurationError
from ..providers.model import Model
from ..schema import to_json_value
from .costs import TURN, Budget
from .run import Run

TURN_MODEL = "core.turn_model"


def turn_model(context: Context) -> str | None:
    """The name of the ``model=`` that the context's unfinished turn was given, unless that was the agent's own."""
    name: str | None = context.state.get(TURN_MODEL, {}).get("name")
    return name


def recall_model(run: Run) -> dict[str, object] | None:
    """Sets ``run.model`` to the turn's, if the run carries one on. Returns the note for ``note_model`` to keep."""
    if given := run.options.get("model"):
        if given is run.agent.model:
            return None
        return {"name": run.model.name, "source": given if isinstance(given, str) else None}
    noted: dict[str, object] | None = run.context.state.get(TURN_MODEL) if run.input is None else None
    if noted:
        if not isinstance(noted["source"], str):
            raise ConfigurationError(
                f"This turn was sent to {noted['name']}, which is not the agent's model. Pass that model again as "
                "model=, or pass model=agent.model to carry on with the agent's."
            )
        run.model = Model(noted["source"])
    return noted


def note_model(run: Run, note: dict[str, object] | None) -> None:
    if note != run.context.state.get(TURN_MODEL):
        run.set_state({TURN_MODEL: note})


def recall_given_budget(run: Run) -> None:
    """A budget that was passed to the turn's first run holds in the later ones, unless they are given another."""
    stored = run.context.state.get(TURN, {}).get("budget")
    if stored and run.ledger.carries_on and not run.options.get("budget"):
        run.options["budget"] = Budget(**stored)
        if run.budget is run.agent.budget:  # A hook has set none.
            run.budget = run.options["budget"]


def join_turn(run: Run) -> None:
    """Notes where the turn began. The log cannot say: a message that steers a turn looks like one that begins it."""
    turn: dict[str, Any] | None = None
    is_noted = TURN in run.context.state and run.ledger.carries_on
    if is_noted or run.budget or any(agent.budget for agent in run.reachable):
        turn = {"after": len(run.ledger.earlier.charges) - len(run.ledger.turn.charges)}
        if given := run.options.get("budget"):
            turn["budget"] = to_json_value(given)
    if turn != run.context.state.get(TURN):
        run.set_state({TURN: turn})


def forget_given_budget(run: Run) -> None:
    """Once the caller is told that it is spent, carrying on is the caller's choice, under any budget or none."""
    if "budget" in (turn := run.context.state.get(TURN, {})):
        run.set_state({TURN: {"after": turn["after"]}})


def end_turn(run: Run) -> None:
    if TURN in run.context.state:
        run.set_state({TURN: None})
    note_model(run, None)
