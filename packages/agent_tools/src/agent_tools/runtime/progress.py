"""Notices a model that goes round in circles."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from typing import Any

from ..errors import NoProgressError
from ..records.parts import ToolCall, ToolResult

REPEATED = "You have made this call before, with the same result. Do something else, or answer with what you have."

_REPEATS_TO_WARN = 3
_REPEATS_TO_STOP = 5
_LONGEST_CYCLE = 3


class Progress:
    """A call that is repeated but gives new results, as in polling, is progress."""

    def __init__(self, max_retries: int) -> None:
        self.repeating = False
        """The model should be told."""
        self.stalled = False
        """The model is asked to answer, and the calls that it has been repeating are refused."""
        self.polled: set[str] = set()
        """The names of tools whose calls are meant to repeat."""
        self._max_retries = max_retries
        self._refused_in_a_row = 0
        self._recent: deque[list[Any]] = deque(maxlen=_REPEATS_TO_STOP * _LONGEST_CYCLE)

    def observe(self, calls: Sequence[ToolCall], results: Sequence[ToolResult], *, all_refused: bool) -> None:
        self._refused_in_a_row = self._refused_in_a_row + 1 if all_refused else 0
        pairs = zip(calls, results, strict=True)
        made = [(c.name, c.arguments, r.status, r.value) for c, r in pairs if c.name not in self.polled]
        if all_refused or not made:
            self.repeating = False
            return
        is_known = made in self._recent
        self._recent.append(made)
        self.repeating = is_known and self._repeats(_REPEATS_TO_WARN)
        self.stalled = self.repeating and self._repeats(_REPEATS_TO_STOP)

    def _repeats(self, times: int) -> bool:
        recent = list(self._recent)
        return any(recent[-cycle * times :] == recent[-cycle:] * times for cycle in range(1, _LONGEST_CYCLE + 1))

    def refuses(self, call: ToolCall) -> bool:
        return self.stalled and any((call.name, call.arguments) == made[:2] for batch in self._recent for made in batch)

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
