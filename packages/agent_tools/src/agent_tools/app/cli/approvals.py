"""Asks the person at the terminal about calls that wait."""

from __future__ import annotations

import asyncio
import difflib
import sys
import threading
from typing import TYPE_CHECKING, Any

from attrs import frozen

from agent_core.extend import JSONObject, json_text, parse_json

from ...records.calls import Call
from ...records.parts import as_text
from .screen import Screen

if TYPE_CHECKING:
    from prompt_toolkit import PromptSession

_ANSWER_SECONDS = 110  # The server's call is open meanwhile, and times out at 120.
_keyboard = threading.Lock()
_DIFF_STYLES = {"+": "green", "-": "red"}


@frozen
class Approved:
    arguments: JSONObject | None = None


@frozen
class Denied:
    reason: str


@frozen
class Supplied:
    value: Any


class Approver:
    def __init__(self, screen: Screen, *, approve_all: bool) -> None:
        self._screen, self._approve_all = screen, approve_all
        self._trusted: set[str] = set()
        # Standard input may be a pipe that held the prompt, so it is standard error that tells of a terminal.
        self._can_ask = sys.stderr.isatty()

    def is_automatic(self, call: Call) -> bool:
        if call.waiting_for == "result" or call.reason:  # An answer given beforehand would defeat the guard.
            return False
        return self._approve_all or call.name in self._trusted

    def decide(self, call: Call) -> Approved | Denied | Supplied | None:
        """None if there is nobody to ask. Ctrl-C and Ctrl-D raise KeyboardInterrupt."""
        if self.is_automatic(call):
            return Approved()
        if not self._can_ask:
            return None
        self.describe(call)
        if call.waiting_for == "result":
            return Supplied(_ask("Its result: "))
        while True:
            answer, _, reason = _ask("Run it? [y]es, [n]o, [e]dit, [a]lways: ").strip().partition(" ")
            match answer.lower().rstrip(","), reason:
                case ("y" | "yes", ""):
                    return Approved()
                case ("a" | "always", ""):
                    self._trusted.add(call.name)
                    return Approved()
                case ("n" | "no", _):
                    return Denied(reason.strip())
                case ("e" | "edit", ""):
                    return Approved(self._edit(call.arguments))
            self._screen.say("Type y, n, e or a. Words after n go to the model as the reason.", style="dim")

    def describe(self, call: Call) -> None:
        """Nothing is shortened here: what is approved must have been shown."""
        need = "you to give its result" if call.waiting_for == "result" else "your approval"
        self._screen.say(("? ", "yellow"), (call.name, "bold"), f" waits for {need}")
        if call.reason:
            self._screen.say(f"  {call.reason}", style="yellow")
        arguments = dict(call.arguments)
        old, new = arguments.get("old"), arguments.get("new")
        diff: list[str] = []
        if isinstance(old, str) and isinstance(new, str) and old != new:
            del arguments["old"], arguments["new"]
            lines = difflib.unified_diff(old.split("\n"), new.split("\n"), n=len(old) + len(new))
            diff = list(lines)[3:]  # Without the headers.
        for name, value in arguments.items():
            text = as_text(value)
            self._screen.say((f"  {name}:", "dim"), f"\n{text}".replace("\n", "\n  │ ") if "\n" in text else f" {text}")
        for line in diff:
            self._screen.say(f"  {line[0]} {line[1:]}", style=_DIFF_STYLES.get(line[0], ""))

    def _edit(self, arguments: JSONObject) -> JSONObject:
        text = json_text(arguments)
        while True:
            text = _ask("Arguments: ", text)
            try:
                if isinstance(edited := parse_json(text), dict):
                    return edited
                self._screen.error("The arguments must be a JSON object.")
            except ValueError as error:
                self._screen.error(f"That is not JSON: {error}.")


async def answer_at_terminal(question: JSONObject) -> str | None:
    """For an MCP server's question that cannot wait as a call. None, after Ctrl-C or a long silence, declines it."""
    while not _keyboard.acquire(blocking=False):  # Each server asks from a thread of its own.
        await asyncio.sleep(0.1)
    try:
        call = Call("", "mcp_question", question, waiting_for="result")
        Approver(Screen(stderr=True), approve_all=False).describe(call)
        async with asyncio.timeout(_ANSWER_SECONDS):
            return await _session().prompt_async("Its result: ")
    except (EOFError, KeyboardInterrupt, TimeoutError):
        return None
    finally:
        _keyboard.release()


def _ask(question: str, default: str = "") -> str:
    try:
        return _session().prompt(question, default=default)
    except EOFError:
        raise KeyboardInterrupt from None


def _session() -> PromptSession[str]:
    from prompt_toolkit import PromptSession
    from prompt_toolkit.input import create_input
    from prompt_toolkit.output import create_output

    keyboard, output = create_input(sys.stdin if sys.stdin.isatty() else sys.stderr), create_output(sys.stderr)
    return PromptSession(input=keyboard, output=output)
