"""``agent-core check``: tries the user's own model, and says what works, what was mended and what to do."""

from __future__ import annotations

import json
import logging
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from attrs import evolve

from agent_core import Model, Settings

from .screen import Screen, one_line
from .trials import TRIALS, TrialOutcome, attempt, thinks_at_length

_LOGGERS = ("agent_core", "agent_tools")
_COLOURS = {"ok": "green", "limited": "yellow", "failed": "bold red", "skipped": "dim"}
_LONGEST_LINE = 1000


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
        with _warnings() as mended:
            if name == "plain" and "reasoning" not in model.settings and thinks_at_length(model):
                model = evolve(model, settings=model.settings | Settings(reasoning="none"))
                mended.append('It thinks at length even about a greeting, so the trials run with reasoning="none".')
            verdict = attempt(trial, model) if answers else TrialOutcome("skipped")
        if name == "plain":
            answers = verdict.status == "ok"
        yield Finding(name, *verdict, mended, round(time.monotonic() - began, 1))


def _show(finding: Finding, screen: Screen) -> None:
    took = "" if finding.status == "skipped" else f" ({finding.seconds} s)"
    screen.say((f"{finding.status:<8}", _COLOURS[finding.status]), finding.name, (took, "dim"))
    lines = [finding.detail, *(f"Mended: {mend}" for mend in finding.mended)]
    if finding.advice:
        lines.append(f"What to do: {finding.advice}")
    for line in filter(None, lines):
        screen.say(" " * 8, one_line(line, _LONGEST_LINE))


class _Collector(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        if record.getMessage() not in self.messages:
            self.messages.append(record.getMessage())


@contextmanager
def _warnings() -> Iterator[list[str]]:
    """Each mend of a refused request is logged as a warning."""
    collector = _Collector()
    for name in _LOGGERS:
        logging.getLogger(name).addHandler(collector)
    try:
        yield collector.messages
    finally:
        for name in _LOGGERS:
            logging.getLogger(name).removeHandler(collector)
