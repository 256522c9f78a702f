"""``agent-core run --each``: one run for each row of a file, and one line of JSON for each run."""

from __future__ import annotations

import json
import re
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from decimal import Decimal
from pathlib import Path
from typing import Any, TextIO

from attrs import asdict, frozen
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from agent_core import (
    Agent,
    AgentError,
    ConfigurationError,
    IterationLimitError,
    Media,
    Prompt,
    PromptError,
    ProviderError,
    Result,
    Usage,
)
from agent_core.extend import charges_in
from agent_core.extend.plumbing import Bulk, json_text

from ...runtime.decisions import approve
from ..status import cost_fields, cost_of, money
from .input_file import Row
from .run import UNFINISHED, report, why_unfinished
from .screen import Screen
from .turn import Approver, joined, paused_at


@frozen
class Question:
    """What is asked about each row."""

    prompt: str
    template: Prompt | None
    attachments: Sequence[Media]

    @classmethod
    def of(cls, words: Sequence[str], attachments: Sequence[Path]) -> Question:
        prompt = " ".join(words)
        template = Prompt(prompt) if re.search(r"\{[{%]", prompt) else None
        return cls(prompt, template, [Media.from_path(path) for path in attachments])

    def input_for(self, row: Row) -> Any:
        if row.problem:
            raise PromptError(row.problem)
        content = row.value
        if self.template:
            content = self._filled(self.template, row)
        elif self.prompt or self.attachments:
            text = content if isinstance(content, str) else json_text(content)
            if not text.strip():
                raise PromptError(f"Line {row.line} is an empty text.")
            content = f"{text}\n\n{self.prompt}".strip()
        return [*self.attachments, content] if self.attachments else content

    def _filled(self, template: Prompt, row: Row) -> str:
        fields = row.value if isinstance(row.value, dict) else {}
        fields = {name: "" if value is None else value for name, value in fields.items()}
        in_any_case = {name.lower(): value for name, value in fields.items()}
        named = {name: in_any_case[name.lower()] for name in template.names if name.lower() in in_any_case}
        variables = {"input": row.value, **named, **fields}
        try:
            return template.render(variables)
        except PromptError as error:
            raise PromptError(f"{error} Line {row.line} has: {', '.join(fields) or 'input'}.") from error


class Tally:
    """Counts the runs as they end, and shows the count as a bar if standard error is a terminal."""

    def __init__(self, screen: Screen, total: int) -> None:
        self.statuses: Counter[str] = Counter()
        self._total, self._cost, self._unpriced = total, Decimal(0), 0
        self.bar = Progress(
            BarColumn(20),
            TextColumn("{task.description}", markup=False),
            TimeRemainingColumn(),
            console=screen,
            transient=True,
            refresh_per_second=4,
            redirect_stdout=sys.stdout.isatty(),
            disable=not sys.stderr.isatty(),
        )
        self._task = self.bar.add_task(str(self), total=total)

    def add(self, status: str, cost: Decimal | None) -> None:
        self.statuses[status] += 1
        self._cost += cost or 0
        self._unpriced += cost is None
        self.bar.update(self._task, advance=1, description=str(self))

    def __str__(self) -> str:
        done, failed = self.statuses["done"], self.statuses["error"]
        pieces = [f"{done:,} of {self._total:,} done", f"{failed:,} failed"]
        if unfinished := self.statuses.total() - done - failed:
            pieces.append(f"{unfinished:,} unfinished")
        if not self._unpriced:
            pieces.append(money(self._cost))
        else:
            pieces.append(f"at least {money(self._cost)}" if self._cost else "cost unknown")
        return ", ".join(pieces)

    @property
    def exit_status(self) -> int:
        if self.statuses["error"]:
            return 1
        return 0 if self.statuses["done"] == self._total else UNFINISHED


def answer_each(
    agent: Agent[Any], rows: Sequence[Row], question: Question, *, concurrency: int, approve_all: bool, output: TextIO
) -> int:
    """Writes each row's outcome in order, and returns the exit status."""
    screen = Screen(stderr=True)
    tally = Tally(screen, len(rows))
    job = _Job(agent, question, Approver(approve_all), tally)
    try:
        with tally.bar, closing(Bulk(job.outcome, rows, concurrency).outcomes()) as outcomes:
            for outcome in outcomes:
                if isinstance(outcome, AgentError):
                    raise outcome
                # The bar has put itself in front of a terminal's output.
                print(json.dumps(outcome), file=sys.stdout if output.isatty() else output, flush=True)
    finally:
        screen.say(str(tally))
    return tally.exit_status


@frozen
class _Job:
    agent: Agent[Any]
    question: Question
    approver: Approver
    tally: Tally

    async def outcome(self, row: Row) -> dict[str, Any]:
        """The row's line of output. It raises only an error that every row would have."""
        try:
            result = await self._turn(self.question.input_for(row))
        except AgentError as error:
            if _is_in_setup(error) and not self.tally.statuses["done"]:
                raise
            cost, fields = _failure(error)
        else:
            cost, fields = result.cost, report(self.agent, result)
            fields["error"] = None if result.status == "done" else why_unfinished(result, "nobody is asked with --each")
        self.tally.add(fields["status"], cost)
        return {"line": row.line, "input": row.value, **fields}

    async def _turn(self, input: Any) -> Result[Any]:
        """With ``--yes``, it goes on past the calls that wait."""
        agent = self.agent
        result = await agent.arun(input)
        for _ in range(agent.max_iterations):
            context, waiting = result.context, paused_at(result)
            if not self.approver.answers_all(waiting):
                return result
            for call in waiting:
                context = approve(context, call.id)
            result = joined(result, await agent.arun(context=context))
        if result.status != "paused":
            return result
        limit = IterationLimitError(
            f"There is no answer after {agent.max_iterations} approvals. Raise --max-iterations."
        )
        limit.context = result.context
        raise limit


def _failure(error: AgentError) -> tuple[Decimal | None, dict[str, Any]]:
    """What a run had cost when it failed, and its line's fields."""
    charges = list(charges_in(error.context)) if error.context else []
    cost, estimate = cost_of(charges)
    usage = sum((charge.usage for charge in charges), Usage(0, 0))
    spent = {"usage": asdict(usage), **cost_fields(cost, estimate)}
    return cost, {"status": "error", "text": None, "output": None, **spent, "error": str(error)}


def _is_in_setup(error: AgentError) -> bool:
    return isinstance(error, ConfigurationError) or (isinstance(error, ProviderError) and error.status in (401, 404))
