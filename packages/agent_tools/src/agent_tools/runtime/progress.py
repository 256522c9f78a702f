"""Notices a model that goes round in circles."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from typing import Any

from ..errors import NoProgressError
from ..parts import ToolCall, ToolResult

REPEATED = "You have made this call before, with the same result. Do not call it again: answer with what you have."

_REPEATS = 3
_LONGEST_CYCLE = 3


class Progress:
    """A call that is repeated but gives new results, as in polling, is progress."""

    def __init__(self, max_retries: int) -> None:
        self.stalled = False
        """From here on the model is asked to answer, and its calls are refused."""
        self._max_retries = max_retries
        self._refused_in_a_row = 0
        self._recent: deque[list[Any]] = deque(maxlen=_REPEATS * _LONGEST_CYCLE)

    def observe(self, calls: Sequence[ToolCall], results: Sequence[ToolResult], *, all_refused: bool) -> None:
        self._refused_in_a_row = self._refused_in_a_row + 1 if all_refused else 0
        if not all_refused:
            self._recent.append([(c.name, c.arguments, r.status, r.value) for c, r in zip(calls, results, strict=True)])
            recent = list(self._recent)
            cycles = range(1, _LONGEST_CYCLE + 1)
            self.stalled = any(recent[-n * _REPEATS :] == recent[-n:] * _REPEATS for n in cycles)

    def check(self, last: Sequence[ToolResult]) -> None:
        if self._refused_in_a_row > self._max_retries:
            raise NoProgressError(
                f"The model made {self._refused_in_a_row} replies in a row with no call that could run. "
                f"The last was told: {last[0].text[:300]}"
            )

    def restart(self) -> None:
        """The user has said something new."""
        self.stalled, self._refused_in_a_row = False, 0
        self._recent.clear()
