"""The model that an unfinished turn was sent to, if that is not the agent's own.

A turn may be sent to a private model, and then pause or fail. Carrying on must not send it to another unasked. Only the
name is kept, since a ``Model`` holds a key. So a turn that was given more than a name has to be given it again.
"""

from __future__ import annotations

from ..context.context import Context
from ..errors import ConfigurationError
from ..providers.model import Model
from .run import Run

TURN_MODEL = "core.turn_model"


def turn_model(context: Context) -> str | None:
    """The name of the ``model=`` that the context's unfinished turn was given, unless that was the agent's own."""
    name: str | None = context.state.get(TURN_MODEL, {}).get("name")
    return name


def recall_model(run: Run) -> dict[str, object] | None:
    """Gives a run that carries on its turn's model. Returns what the state is to say of it."""
    if run.given_model:
        if run.given_model is run.agent.model:
            return None
        source = run.given_model if isinstance(run.given_model, str) else None
        return {"name": run.model.name, "source": source}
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
