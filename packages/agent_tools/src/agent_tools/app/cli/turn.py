"""One turn at the terminal: it streams the run, asks about the calls that wait, and goes on.

A call is shown whole before it is approved. ``--yes`` and "always" never answer for one that ``--guard`` holds.
"""

from __future__ import annotations

import asyncio
import difflib
import os
import sys
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from typing import TYPE_CHECKING, Any, TypeAlias

from attrs import define, evolve, field

from agent_core import (
    Agent,
    Context,
    ContextProtocol,
    Event,
    IterationLimitError,
    Model,
    ModelFinished,
    Result,
    RunFinished,
)
from agent_core.extend import JSONObject
from agent_core.extend.plumbing import json_text, parse_json

from ...records.calls import Call
from ...records.parts import as_text
from ...records.pending import inner_log, parent_of
from ...runtime.decisions import approve, deny, supply
from ...runtime.handoffs import Team
from ...tools.groups import set_group
from ..model_choice import sent_to
from ..status import waiting_calls
from .display import Display
from .screen import Screen
from .typeahead import keyboard

if TYPE_CHECKING:
    from prompt_toolkit import PromptSession

    from ...conversations import Conversation

_ANSWER_SECONDS = 110  # The server's call is open meanwhile, and times out at 120.
_DIFF_STYLES = {"+": "green", "-": "red"}


@define
class UnsavedChat:
    """Stands in for a stored conversation where there is no store."""

    agent: Agent[Any]
    context: Context = field(factory=Context)

    def stream(self, input: Any = None, *, model: Model | None = None) -> Generator[Event, None, None]:
        stream = self.agent.stream(input, context=self.context, model=model)
        try:
            with stream:
                yield from stream
        finally:
            self.context = stream.context

    def approve(self, call_id: str, arguments: Any = None, *, by: str | None = None) -> None:
        self.context = approve(self.context, call_id, arguments, by=by)

    def deny(self, call_id: str, reason: str = "", *, by: str | None = None) -> None:
        self.context = deny(self.context, call_id, reason, by=by)

    def supply(self, call_id: str, value: Any, *, by: str | None = None) -> None:
        self.context = supply(self.context, call_id, value, by=by)

    def set_group(self, name: str, enabled: bool) -> None:
        self.context = set_group(self.context, name, enabled)

    def set_state(self, changes: Mapping[str, Any]) -> None:
        self.context = self.context.with_state(changes)


Chat: TypeAlias = "Conversation[Any] | UnsavedChat"


@define
class Approver:
    approve_all: bool
    _trusted: set[str] = field(factory=set, init=False)

    def is_automatic(self, call: Call) -> bool:
        if call.waiting_for == "result" or call.strict:
            return False
        return self.approve_all or call.name in self._trusted

    def answers_all(self, waiting: Sequence[Call]) -> bool:
        """Whether calls wait, and nobody has to be asked about any of them."""
        return bool(waiting) and all(map(self.is_automatic, waiting))

    def decide(self, chat: Chat, call: Call, display: Display) -> bool:
        """False if there is nobody to ask."""
        user = os.environ.get("USER") or os.environ.get("USERNAME") or "the terminal's user"
        if self.is_automatic(call):
            chat.approve(call.id, by=f"{user}, in advance")
            return True
        if not sys.stderr.isatty():  # Standard input may be a pipe that held the prompt, so it tells nothing.
            return False
        describe(display.screen, call)
        if call.waiting_for == "result":
            chat.supply(call.id, ask("Its result: "), by=user)
            return True
        while True:
            answer, _, reason = ask("Run it? [y]es, [n]o, [e]dit, [a]lways: ").strip().partition(" ")
            match answer.lower().rstrip(","), reason:
                case ("y" | "yes", ""):
                    chat.approve(call.id, by=user)
                case ("a" | "always", ""):
                    self._trusted.add(call.name)
                    chat.approve(call.id, by=user)
                case ("n" | "no", _):
                    chat.deny(call.id, reason.strip(), by=user)
                    display.outcome(evolve(call, status="denied"), call.name)
                case ("e" | "edit", ""):
                    chat.approve(call.id, edit_arguments(display.screen, call.arguments), by=user)
                case _:
                    display.screen.say("Type y, n, e or a. Words after n go to the model as the reason.", style="dim")
                    continue
            return True


def take_turn(
    chat: Chat,
    input: Any,
    agent: Agent[Any],
    display: Display,
    approver: Approver,
    version: Chat | None = None,
    listening: Callable[[], AbstractContextManager[None]] = nullcontext,
) -> Result[Any]:
    """The last run's result, with the whole turn's usage. It is "paused" only if there was nobody to ask.

    ``version`` is the handle for the first run, if that is to begin another version. ``listening`` surrounds each run.
    """
    so_far: Result[Any] | None = None
    unattended_replies = unattended_runs = 0
    while True:
        try:
            with listening(), closing((version or chat).stream(input, model=agent.model)) as events:
                for event in events:
                    display.show(event)
                    unattended_replies += isinstance(event, ModelFinished)
                    if isinstance(event, RunFinished):
                        result = event.result
        finally:
            display.end_reply()
        input, version = None, None
        so_far = result if so_far is None else joined(so_far, result)
        waiting = paused_at(result)
        if waiting:
            chat.set_state(sent_to(agent.model.name))
        if approver.answers_all(waiting):
            # Each resumed run counts from zero, so without this a model could go on for ever.
            if unattended_replies >= agent.max_iterations:
                raise IterationLimitError(
                    f"The agent has no answer after {unattended_replies} model calls. Raise --max-iterations."
                )
            unattended_runs += 1
            if unattended_runs >= agent.max_iterations:
                _check_subagents(agent, result.context, waiting)
        else:
            unattended_replies = unattended_runs = 0
        if not waiting or not all(approver.decide(chat, call, display) for call in waiting):
            return so_far


def _check_subagents(agent: Agent[Any], context: ContextProtocol, waiting: Sequence[Call]) -> None:
    """Raises if one that waits has made more replies than any agent may. It too counts from zero after a pause."""
    limit = max(each.max_iterations for each in (agent, *Team(agent).reachable))
    for call in waiting:
        outer = call.parent
        while outer:
            log = inner_log(context, outer)
            is_conversation = bool(log) and log[0].role == "user"  # The log of code or a workflow has only calls.
            replies = sum(message.role == "assistant" for message in log)
            if is_conversation and replies >= limit:
                raise IterationLimitError(
                    f"A sub-agent has no answer after {replies} model calls. Raise --max-iterations."
                )
            outer = parent_of(outer)


def paused_at(result: Result[Any]) -> list[Call]:
    """The calls that need a decision before the run can go on."""
    return waiting_calls(result.context) if result.status == "paused" else []


def joined(earlier: Result[Any], later: Result[Any]) -> Result[Any]:
    """Two runs of one turn as one result: the later, with what both have spent."""
    return evolve(later, usage=earlier.usage + later.usage, charges=earlier.charges + later.charges)


def describe(screen: Screen, call: Call) -> None:
    """Nothing is shortened here: what is approved must have been shown."""
    need = "you to give its result" if call.waiting_for == "result" else "your approval"
    screen.say(("? ", "yellow"), (call.name, "bold"), f" waits for {need}")
    if call.reason:
        screen.say(f"  {call.reason}", style="yellow")
    arguments = dict(call.arguments)
    old, new = arguments.get("old"), arguments.get("new")
    diff: list[str] = []
    if isinstance(old, str) and isinstance(new, str) and old != new:
        del arguments["old"], arguments["new"]
        lines = difflib.unified_diff(old.split("\n"), new.split("\n"), n=len(old) + len(new))
        diff = list(lines)[3:]  # Without the headers.
    for name, value in arguments.items():
        text = as_text(value)
        screen.say((f"  {name}:", "dim"), f"\n{text}".replace("\n", "\n  │ ") if "\n" in text else f" {text}")
    for line in diff:
        screen.say(f"  {line[0]} {line[1:]}", style=_DIFF_STYLES.get(line[0], ""))


def edit_arguments(screen: Screen, arguments: JSONObject) -> JSONObject:
    text = json_text(arguments)
    while True:
        text = ask("Arguments: ", text)
        try:
            if isinstance(edited := parse_json(text), dict):
                return edited
            screen.error("The arguments must be a JSON object.")
        except ValueError as error:
            screen.error(f"That is not JSON: {error}.")


async def answer_at_terminal(question: JSONObject) -> str | None:
    """For an MCP server's question that cannot wait as a call. None, after Ctrl-C or a long silence, declines it."""
    while not keyboard.acquire(blocking=False):  # Each server asks from a thread of its own.
        await asyncio.sleep(0.1)
    try:
        describe(Screen(stderr=True), Call("", "mcp_question", question, waiting_for="result"))
        async with asyncio.timeout(_ANSWER_SECONDS):
            return await _session().prompt_async("Its result: ")
    except (EOFError, KeyboardInterrupt, TimeoutError):
        return None
    finally:
        keyboard.release()


def ask(question: str, default: str = "") -> str:
    """Ctrl-C and Ctrl-D raise KeyboardInterrupt."""
    try:
        return _session().prompt(question, default=default)
    except EOFError:
        raise KeyboardInterrupt from None


def _session() -> PromptSession[str]:
    from prompt_toolkit import PromptSession
    from prompt_toolkit.input import create_input
    from prompt_toolkit.output import create_output

    keys, output = create_input(sys.stdin if sys.stdin.isatty() else sys.stderr), create_output(sys.stderr)
    return PromptSession(input=keys, output=output)
