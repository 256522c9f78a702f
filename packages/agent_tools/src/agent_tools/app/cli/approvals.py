"""Asks the person at the terminal about calls that wait."""

from __future__ import annotations

import asyncio
import difflib
import sys
import threading
from typing import TYPE_CHECKING

from agent_core.extend import JSONObject, json_text, parse_json

from ...records.calls import Call
from ...records.parts import as_text
from .screen import Screen

if TYPE_CHECKING:
    from prompt_toolkit import PromptSession

_ANSWER_SECONDS = 110  # The server's call is open meanwhile, and times out at 120.
_keyboard = threading.Lock()
_DIFF_STYLES = {"+": "green", "-": "red"}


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
    while not _keyboard.acquire(blocking=False):  # Each server asks from a thread of its own.
        await asyncio.sleep(0.1)
    try:
        describe(Screen(stderr=True), Call("", "mcp_question", question, waiting_for="result"))
        async with asyncio.timeout(_ANSWER_SECONDS):
            return await _session().prompt_async("Its result: ")
    except (EOFError, KeyboardInterrupt, TimeoutError):
        return None
    finally:
        _keyboard.release()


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

    keyboard, output = create_input(sys.stdin if sys.stdin.isatty() else sys.stderr), create_output(sys.stderr)
    return PromptSession(input=keyboard, output=output)
