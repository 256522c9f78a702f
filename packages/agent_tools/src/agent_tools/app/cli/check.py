"""``agent-core check``: tries the user's own model, and says what works, what was mended and what to do.

Each trial is a short real run, judged by how it ends. Trials use only the harmless tools defined here.
"""

from __future__ import annotations

import base64
import json
import logging
import re
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from logging.handlers import BufferingHandler
from typing import Any, Literal, NamedTuple

from attrs import define, evolve

from agent_core import (
    Agent,
    AgentError,
    ConfigurationError,
    Media,
    Model,
    ModelRestarted,
    ProviderError,
    ReasoningDelta,
    Result,
    RunFinished,
    Settings,
    TextDelta,
)

from ...records.calls import calls
from ...records.parts import calls_in
from ...tools.toolbox import Toolbox
from .screen import Screen, one_line

logger = logging.getLogger("agent_tools")

_LOGGERS = ("agent_core", "agent_tools")
_COLOURS = {"ok": "green", "limited": "yellow", "failed": "bold red", "skipped": "dim"}
_LONGEST_LINE = 1000

_MAX_ITERATIONS = 5
_LONGEST_THOUGHT_SECONDS = 3.0
_GREETING = "Say hello in one short sentence."
_ONE_CALL = "What is the entry code of the shed?"
_SHED, _GARAGE, _OWNER = "7741", "2958", "Marisol"
_RED_SQUARE = (
    "iVBORw0KGgoAAAANSUhEUgAAAEAAAABACAIAAAAlC+aJAAAAS0lEQVR42u3PQQkAAAgAsetfWiP4FgYrsKZeS0BAQEBAQEBAQEBAQEBA"
    "QEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEDgsqnc8OJg6Ln3AAAAAElFTkSuQmCC"
)
_ABOUT_IMAGES = re.compile(r"image|vision|modal|media", re.IGNORECASE)


class Finding(NamedTuple):
    name: str
    status: str
    detail: str
    advice: str
    mended: list[str]
    seconds: float


def check_model(model: Model, *, as_json: bool) -> int:
    """Prints the report and returns the exit status."""
    screen, findings = Screen(), []
    for finding in _findings(model):
        findings.append(finding)
        if not as_json:
            _show(finding, screen)
    counts = Counter(finding.status for finding in findings)
    if as_json:
        checks = [finding._asdict() for finding in findings]
        print(json.dumps({"model": model.name, "ok": not counts["failed"], "checks": checks}, indent=2), flush=True)
    else:
        screen.say(", ".join(f"{counts[status]} {status}" for status in _COLOURS if counts[status]) + ".")
    return 1 if counts["failed"] else 0


def _findings(model: Model) -> Iterator[Finding]:
    """Without a plain answer, every other trial would fail in the same way."""
    answers = True
    for name, trial in TRIALS.items():
        began = time.monotonic()
        with _warnings() as warnings:
            if name == "plain" and "reasoning" not in model.settings and thinks_at_length(model):
                model = evolve(model, settings=model.settings | Settings(reasoning="none"))
                logger.warning('It thinks at length even about a greeting, so the trials run with reasoning="none".')
            verdict = attempt(trial, model) if answers else TrialOutcome("skipped")
        if name == "plain":
            answers = verdict.status == "ok"
        mended = list(dict.fromkeys(record.getMessage() for record in warnings))
        yield Finding(name, *verdict, mended, round(time.monotonic() - began, 1))


def _show(finding: Finding, screen: Screen) -> None:
    took = "" if finding.status == "skipped" else f" ({finding.seconds} s)"
    screen.say((f"{finding.status:<8}", _COLOURS[finding.status]), finding.name, (took, "dim"))
    lines = [finding.detail, *(f"Mended: {mend}" for mend in finding.mended)]
    if finding.advice:
        lines.append(f"What to do: {finding.advice}")
    for line in filter(None, lines):
        screen.say(" " * 8, one_line(line, _LONGEST_LINE))


@contextmanager
def _warnings() -> Iterator[list[logging.LogRecord]]:
    """Each mend of a refused request is logged as a warning."""
    collector = BufferingHandler(sys.maxsize)
    collector.setLevel(logging.WARNING)
    for name in _LOGGERS:
        logging.getLogger(name).addHandler(collector)
    try:
        yield collector.buffer
    finally:
        for name in _LOGGERS:
            logging.getLogger(name).removeHandler(collector)


class TrialOutcome(NamedTuple):
    status: Literal["ok", "limited", "failed", "skipped"]
    """A model that is "limited" lacks something that an agent can do without."""
    detail: str = ""
    advice: str = ""


@define
class Capital:
    city: str
    country: str


def get_code(door: str) -> str:
    """Get the entry code of a door."""
    return _GARAGE if "garage" in door.lower() else _SHED


def get_owner(building: str) -> str:
    """Get the name of a building's owner."""
    return _OWNER


def thinks_at_length(model: Model) -> bool:
    """Whether even a greeting keeps it thinking. The stream is left as soon as that is known."""
    began = None
    with suppress(AgentError), closing(Agent(model).stream(_GREETING)) as events:  # The trials report any failure.
        for event in events:
            if isinstance(event, TextDelta) and event.text.strip():
                return False
            if isinstance(event, ReasoningDelta):
                began = began or time.monotonic()
                if time.monotonic() - began > _LONGEST_THOUGHT_SECONDS:
                    return True
    return False


def plain(model: Model) -> TrialOutcome:
    return _answered(Agent(model).run(_GREETING))


def streamed(model: Model) -> TrialOutcome:
    result, pieces = _stream(Agent(model), _GREETING)
    if "".join(pieces) != result.text:
        return TrialOutcome("failed", "The streamed text is not the final answer.", "Use run() with this model.")
    return _answered(result)


def settings(model: Model) -> TrialOutcome:
    common = Settings(temperature=0.5, max_tokens=4096, reasoning="low")
    return _answered(Agent(model).run(_GREETING, settings=common | model.settings))


def call(model: Model) -> TrialOutcome:
    verdict = attempt(_one_call, model)
    if verdict.status == "failed" and attempt(partial(_one_call, calling="text"), model).status == "ok":
        return verdict._replace(advice='It works with Toolbox(tools, calling="text"), so use that.')
    return verdict


def parallel_calls(model: Model) -> TrialOutcome:
    """It is streamed, because servers go wrong in joining the pieces of several calls."""
    question = "What are the entry codes of the shed and of the garage? Get both at once."
    result, _ = _stream(_agent(model, get_code), question)
    if any(len(calls_in(message)) > 1 for message in result.context.messages):
        return _used(result, get_code, *(str(made.result) for made in calls(result.context) if made.status == "ok"))
    if not calls(result.context):
        return _used(result, get_code)
    return TrialOutcome("limited", "It made one call at a time.", "Allow for more steps with max_iterations.")


def typed_output(model: Model) -> TrialOutcome:
    return _answered(Agent(model, output=Capital).run("Name the capital of France."))


def image(model: Model) -> TrialOutcome:
    square = Media.from_bytes(base64.b64decode(_RED_SQUARE), "image/png")
    advice = "Send this model only text, or choose one that reads images."
    try:
        result = Agent(model).run([square, "What colour is this image? Answer in one word."])
    except ProviderError as error:
        if error.status in (400, 415, 422) or _ABOUT_IMAGES.search(str(error).replace(model.name, "")):
            return TrialOutcome("limited", str(error), advice)
        raise
    if result.status == "done" and not re.search(r"\bred\b", result.text, re.IGNORECASE):
        return TrialOutcome("limited", f"Shown a red square, it said {_quoted(result)}.", advice)
    return _answered(result)


def changed_tools(model: Model) -> TrialOutcome:
    """Some providers refuse their own earlier replies once the tools before them have changed."""
    first = _agent(model, get_code).run(_ONE_CALL)
    second = _agent(model, get_owner).run("Who is the owner of the shed?", context=first.context)
    return _used(second, get_owner, _OWNER)


TRIALS: dict[str, Callable[[Model], TrialOutcome]] = {
    "plain": plain,
    "streamed": streamed,
    "settings": settings,
    "call": call,
    "parallel calls": parallel_calls,
    "typed output": typed_output,
    "image": image,
    "changed tools": changed_tools,
}


def attempt(trial: Callable[[Model], TrialOutcome], model: Model) -> TrialOutcome:
    try:
        return trial(model)
    except AgentError as error:
        return TrialOutcome("failed", str(error), _advice_for(error))


def _advice_for(error: AgentError) -> str:
    if isinstance(error, ConfigurationError):
        return "Set that up, and check again."
    if not isinstance(error, ProviderError):
        return "Choose a more capable model for this."
    if error.status in (401, 403):
        return "See that the key is right, and that it may use this model."
    if error.status == 404:
        return "See that the model's name and the server's address are right."
    if error.status in (402, 429):
        return "See to the account's limits and credit, and check again."
    if error.code == "connection":
        return "See that the server is running, and give its address with --base-url."
    if error.code == "timeout":
        return "If the model is only slow, raise --timeout."
    if error.retryable:
        return "The server is failing. Read its log, or check again later."
    return "If it names a field, change or remove that with the setting extra_body."


def _agent(model: Model, function: Callable[..., str], calling: Literal["auto", "text"] = "auto") -> Agent[Any]:
    return Agent(model, tools=Toolbox([function], calling=calling), max_iterations=_MAX_ITERATIONS)


def _stream(agent: Agent[Any], question: str) -> tuple[Result[Any], list[str]]:
    pieces: list[str] = []
    for event in agent.stream(question):
        if isinstance(event, ModelRestarted):
            pieces.clear()
        elif isinstance(event, TextDelta):
            pieces.append(event.text)
        elif isinstance(event, RunFinished):
            result = event.result
    return result, pieces


def _one_call(model: Model, calling: Literal["auto", "text"] = "auto") -> TrialOutcome:
    return _used(_agent(model, get_code, calling).run(_ONE_CALL), get_code, _SHED)


def _answered(result: Result[Any]) -> TrialOutcome:
    if result.status != "done":
        reason = result.message.finish_reason if result.message else result.status
        return TrialOutcome("failed", f"The reply ended early ({reason}).", "Raise max_tokens, or lower reasoning.")
    if not result.text.strip():
        return TrialOutcome(
            "failed", "The reply was empty.", "See that this is a chat model, and read the server's log."
        )
    return TrialOutcome("ok")


def _used(result: Result[Any], function: Callable[..., str], *facts: str) -> TrialOutcome:
    """Whether the function ran, and the answer has what it returned."""
    advice = "Choose a model that was trained to call tools."
    if not any(made.name == function.__name__ and made.status == "ok" for made in calls(result.context)):
        return TrialOutcome(
            "failed", f"It made no valid call of {function.__name__}, and said {_quoted(result)}.", advice
        )
    for fact in facts:
        if fact not in result.text:
            return TrialOutcome("failed", f"The tool returned {fact}, but it said {_quoted(result)}.", advice)
    return _answered(result)


def _quoted(result: Result[Any]) -> str:
    return repr(one_line(result.text, 120))
