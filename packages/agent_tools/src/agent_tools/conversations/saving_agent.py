"""An agent as runners need it: with the hook that saves, and with the models that a stored turn may name."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from attrs import evolve

from agent_core import Agent, ConfigurationError, Context, Hook, Model, Request, Run
from agent_core.extend.plumbing import cached_property
from agent_core.extend.storage import turn_model

from ..records.pending import open_calls
from ..tools.toolbox import Toolbox
from .queue import Queued
from .saver import current_saver
from .turns import EXTRA_INSTRUCTIONS, TurnOptions, TurnRequest


class _Saving(Hook):
    async def on_checkpoint(self, run: Run) -> None:
        await current_saver.get().checkpoint(run)


class _ExtraInstructions(Hook):
    async def after_render(self, run: Run, request: Request) -> Request | None:
        text = run.context.state.get(EXTRA_INSTRUCTIONS)
        if not text or request.purpose != "reply":
            return None
        return evolve(request, instructions=f"{request.instructions}\n\n{text}".lstrip())


class SavingAgent:
    """Saving is its last hook, so that it saves what the others have changed."""

    def __init__(self, agent: Agent[Any], models: Sequence[Model] = ()) -> None:
        """``models`` are a worker's. A turn that was sent to one of them resumes on it."""
        self._plain = agent.copy(hooks=[*agent.hooks, _Saving()])
        self.models = {model.name: model for model in (*agent.fallbacks, *models, agent.model)}

    def options(self, request: TurnRequest, context: Context) -> TurnOptions:
        if request.input is not None or request.options.get("model"):
            return request.options
        # Another answer is a new turn, although it has no input.
        model = self._plain.model if request.replacing else self._other_model(turn_model(context))
        return request.options | {"model": model}

    def _other_model(self, name: str | None) -> Model | None:
        model = self.models.get(name or "")
        return None if model is self._plain.model else model

    def answering(self, request: TurnRequest, message: Queued) -> TurnRequest:
        """A model that was given to ``resume`` comes before the message's."""
        model = request.options.get("model")
        if message.model and (request.is_due or not model):
            if message.model not in self.models:
                raise ConfigurationError(
                    f"A queued message is for {message.model}. Add it to the worker's models, or resume with model=."
                )
            model = self.models[message.model]
        return evolve(request, input=message.input, options=request.options | {"model": model})

    def for_turn(self, context: Context) -> Agent[Any]:
        """A hook that sees requests makes each model call dearer, so only a conversation that needs one gets it."""
        return self._instructed if context.state.get(EXTRA_INSTRUCTIONS) else self._plain

    def starts_calls_at_once(self, run: Run) -> bool:
        """Whether the last message has calls, and no hook, rule or switch has a say before they are marked started."""
        calls = open_calls(run.context)
        if not calls or run.agent is not self._plain or len(run.hooks) > 1 or run.options["tools"]:
            return False
        return all(call.name in self._unconditional_tools for call in calls)

    @cached_property
    def _instructed(self) -> Agent[Any]:
        return self._plain.copy(hooks=[_ExtraInstructions(), *self._plain.hooks])

    @cached_property
    def _unconditional_tools(self) -> set[str]:
        toolbox = Toolbox.of(self._plain.tools)
        if toolbox.groups:  # Each is asked for its tools before any call, which may take long.
            return set()
        return {tool.name for tool in toolbox.tools if not tool.needs_approval}
