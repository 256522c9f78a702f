"""``agent-core run``: one question, one answer."""

from __future__ import annotations

import io
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TextIO

import click
from attrs import asdict

from agent_core import Agent, Media, PromptError, Result
from agent_core.extend import to_json_value

from ...records.calls import calls
from ...records.citations import citations
from ...records.parts import as_text
from ...sources.documents import reader
from ..status import awaited, cost_fields, latest_calls, waiting_calls
from .display import Display, signature
from .screen import Screen, inert
from .turn import Approver, UnsavedChat, take_turn

MAX_PIPED_CHARS = 20_000_000
UNFINISHED = 3


def read_input(words: Sequence[str], attachments: Sequence[Path]) -> str | list[str | Media]:
    prompt = "" if list(words) == ["-"] else " ".join(words)
    text = "\n\n".join(piece for piece in (_piped().strip("\n"), prompt) if piece.strip())
    if not text:
        raise click.UsageError("Give a prompt, as an argument or on standard input.")
    return [*map(Media.from_path, attachments), text] if attachments else text


def _piped() -> str:
    if not isinstance(sys.stdin, io.TextIOWrapper) or sys.stdin.isatty():
        return ""
    try:
        text = reader.read(sys.stdin.buffer.read(reader.MAX_BYTES + 1)).text_with_notice
    except ValueError as error:
        raise PromptError(f"The piped input cannot be read: {error}.") from None
    if len(text) > MAX_PIPED_CHARS:
        raise PromptError(f"The piped input is over the limit of {MAX_PIPED_CHARS:,} characters.")
    return text


def answer(
    agent: Agent[Any], input: str | list[str | Media], *, approve_all: bool, as_json: bool, output: TextIO
) -> int:
    """Runs the turn and returns the exit status."""
    screen = Screen(stderr=True)
    # In a pipe only the answer is written, and which reply that is shows only when the run has ended.
    live = output.isatty() and not as_json and agent.typed_output is None
    display = Display(screen, Screen() if live else None, agent.name)
    result = take_turn(UnsavedChat(agent), input, agent, display, Approver(approve_all))
    if as_json:
        print(json.dumps(report(agent, result), indent=2), file=output, flush=True)
    elif result.status != "paused":
        text = as_text(to_json_value(result.output)) if result.status == "done" else result.text
        if not (live and result.message and text == result.message.text):
            # A terminal would obey control characters.
            print((inert(text) if output.isatty() else text).removesuffix("\n"), file=output, flush=True)
    if result.status == "done":
        return 0
    screen.error(why_unfinished(result))
    return UNFINISHED


def why_unfinished(result: Result[Any], unasked: str = "there is no terminal to ask at") -> str:
    if result.status == "cancelled":
        return "The turn was stopped."
    if result.status == "incomplete":
        filtered = result.message and result.message.finish_reason == "filter"
        return "The answer was cut short by " + ("the provider's filter." if filtered else "the model's length limit.")
    if not (waiting := waiting_calls(result.context)):
        return " ".join(filter(None, map(awaited, latest_calls(result.context))))
    # One that --yes cannot settle comes first, since that option may have been given.
    call = max(waiting, key=lambda call: call.waiting_for == "result" or call.strict)
    if call.waiting_for == "result":
        return f"{signature(call)} has no handler, so it needs a result, and {unasked}."
    if call.strict:
        return f"{signature(call)} needs approval, and {unasked}. {call.reason}"
    why = f" {call.reason}" if call.reason else ""
    return f"{signature(call)} needs approval, and {unasked}.{why} Pass --yes to approve every call."


def report(agent: Agent[Any], result: Result[Any]) -> dict[str, Any]:
    fields = ("id", "name", "arguments", "edited_arguments", "status", "result", "parent", "reason", "details")
    return {
        "status": result.status,
        "text": result.text,
        "output": to_json_value(result.output),
        "model": agent.model.name,
        "agent": result.agent,
        "usage": asdict(result.usage),
        "usage_by_model": {name: asdict(usage) for name, usage in result.usage_by_model.items()},
        **cost_fields(result.cost, result.estimated_cost),
        "citations": list(map(asdict, citations(result))),
        "calls": [{name: getattr(call, name) for name in fields} for call in calls(result.context)],
    }
