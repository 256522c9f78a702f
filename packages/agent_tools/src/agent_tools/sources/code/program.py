"""One call of ``run_code``.

Nothing of the interpreter's is stored. After a pause or a crash the code runs again from its start, with the recorded
results, times and seed. So that it takes the same path, it gets the answers of each round together and in order.
"""

from __future__ import annotations

import asyncio
import re
import secrets
import time
from collections.abc import Mapping
from typing import Any

from agent_core import Media
from agent_core.extend import JSONObject
from agent_core.extend.plumbing import in_thread, well_formed

from ...errors import ToolError, ToolMissing
from ...records.parts import as_text
from ...runtime.execution import Execution
from ...tools.results import MAX_ATTACHMENTS, result_data
from ...tools.tool import DescribedTool, Tool
from .functions import Function
from .interpreter import Asked, Interpreter, Limits, Round

_SHOWN_ERROR_CHARS = 4000


class Program:
    def __init__(self, code: str, functions: Mapping[str, Function], limits: Limits, execution: Execution) -> None:
        self._execution, self._inner, self._limits = execution, execution.inner, limits
        self._inner.room = limits.results
        self._attached: list[Media] = []
        self._by_tool = {function.tool.name: function for function in functions.values()}
        if self._inner.saved("seed") is None:
            # The names keep their meaning even if a server is down, or has other tools, when the code goes on.
            named = {name: functions[name] for name in sorted(functions.keys() & set(re.findall(r"\w+", code)))}
            self._inner.save("functions", {name: [f.tool.name, *f.parameters.items()] for name, f in named.items()})
            self._inner.save("seed", secrets.token_hex(16))
        self._signatures: dict[str, list[Any]] = self._inner.saved("functions")
        self._interpreter = Interpreter(code, self._signatures, limits, self._inner.saved("seed"))

    async def run(self) -> str | list[str | Media]:
        """What the code printed and its last value, with the media in that and those that its calls attached."""
        try:
            value = await self._rounds()
        except ToolError as error:
            raise ToolError(_without_middle(str(error))) from None
        finally:
            if self._interpreter.printed:
                self._execution.partial_result = f"It had printed:\n{self._cut(self._interpreter.printed)}"
            await in_thread(self._interpreter.close)
        media: list[Media] = []
        last = "" if value is None else as_text(result_data(value, media=media))
        media += self._attached
        texts = [self._cut(self._interpreter.printed), self._cut(last)]
        if len(media) > MAX_ATTACHMENTS:
            texts.append(f"[Only {MAX_ATTACHMENTS} of {len(media):,} attachments are shown. Ask for fewer at a time.]")
        text = "\n".join(filter(None, texts))
        return [text, *media[:MAX_ATTACHMENTS]] if media else text

    async def _rounds(self) -> Any:
        answers: dict[int, Any] = {}
        number = 0
        while True:
            now = self._inner.saved(f"time.{number}") or time.time()
            round = await in_thread(self._interpreter.advance, answers, now)
            if round.read_clock:
                self._inner.save(f"time.{number}", now)
            if round.ended:
                return _last_value(round)
            answers |= await self._answer(round, number)
            number += 1

    async def _answer(self, round: Round, number: int) -> dict[int, Any]:
        """If a call has to wait, the others of its round still finish, and then the code is suspended."""
        work = [self._call(asked) for asked in round.calls.values()]
        if round.sleeps:
            work.append(self._sleep(max(round.sleeps.values()), number))
        outcomes = await asyncio.gather(*work, return_exceptions=True)
        if self._inner.room < 0:
            self._inner.waits = False  # No decision could let it go on.
            raise ToolError(
                f"The results of the code's calls may have {self._limits.results:,} characters together, and have "
                "reached that limit. Ask for less, or do the job in smaller parts."
            )
        if self._inner.waits or self._inner.stopped_by:
            self._inner.suspend()
        return dict(zip(round.calls, outcomes, strict=False)) | dict.fromkeys(round.sleeps)

    async def _sleep(self, seconds: float, number: int) -> None:
        if number >= (self._inner.saved("awake_from") or 0):
            await asyncio.sleep(seconds)
            self._inner.save("awake_from", number + 1)

    async def _call(self, asked: Asked) -> Any:
        """What it raises is raised in the code."""
        name, *parameters = self._signatures[asked.name]
        tool = await self._tool(name)
        if self._inner.room < 0:
            return None
        result = await self._inner.call(name, _arguments(asked, dict(parameters)), tool)
        if result.status == "denied":
            raise PermissionError(f"{asked.name}: {result.text}")
        if result.status != "ok":
            raise RuntimeError(f"{asked.name}: {result.text}")
        self._attached += result.media
        if isinstance(tool, DescribedTool):
            return tool.data_of(result.value)
        return result.value

    async def _tool(self, name: str) -> Tool | ToolError:
        """The tool, or why it cannot be used."""
        function, run = self._by_tool.get(name), self._execution.run
        if function is None:
            return ToolMissing("The tool was not run: it is no longer available.")
        if function.group and (reason := await function.group.why_off(run.context, run.deps)):
            return ToolError(f"The tool was not run: it is {reason}.")
        return function.tool

    def _cut(self, text: str) -> str:
        limit = self._limits.output
        if len(text) > limit:
            text = f"{text[:limit]}\n[The output is cut at {limit:,} characters.]"
        return well_formed(text.removesuffix("\n"))


def _arguments(asked: Asked, parameters: Mapping[str, str]) -> JSONObject:
    if len(asked.args) > len(parameters):
        raise TypeError(f"{asked.name}() takes {len(parameters)} positional arguments but {len(asked.args)} were given")
    arguments = dict(zip(parameters.values(), asked.args, strict=False))
    for keyword, value in asked.kwargs.items():
        name = parameters.get(keyword, keyword)
        if name in arguments:
            raise TypeError(f"{asked.name}() got multiple values for argument {keyword!r}")
        arguments[name] = value
    return arguments


def _last_value(round: Round) -> Any:
    """Monty itself says nothing of a forgotten await."""
    if round.calls:
        names = ", ".join(dict.fromkeys(asked.name for asked in round.calls.values()))
        raise ToolError(f"The code ended without awaiting its last calls of {names}, so those did not run. Add await.")
    if isinstance(round.value, str) and round.value.startswith("<coroutine "):
        raise ToolError("The last expression is a coroutine, and not its value. Add await.")
    return round.value


def _without_middle(text: str) -> str:
    """A traceback has the line at one end and the cause at the other."""
    if len(text) <= _SHOWN_ERROR_CHARS:
        return text
    return f"{text[: _SHOWN_ERROR_CHARS // 2]}\n[...]\n{text[-_SHOWN_ERROR_CHARS // 2 :]}"
