"""When a model's next request may start. It does no waiting, and is told the time."""

from __future__ import annotations

import math

_SLOWEST = 1 / 60
_LATE_SECONDS = 0.02
"""Timers fire late. This much of it is made up for."""
_SAMPLE_SECONDS = 2.0
_DOUBLING_SECONDS = 1.0
_CREEP_PER_SECOND = 0.01
_TRUSTED_SECONDS = 40.0
_IDLE_SECONDS = 60.0


class Pace:
    """Spaces requests evenly, at a given rate or at one that it learns from refusals.

    A refusal pauses every request, and sets the rate to about what was taken since the pause before. The rate then
    rises until the next refusal: quickly the first time, when little is known, and slowly afterwards.
    """

    def __init__(self, limit: float | None) -> None:
        self.round = 0
        """How many pauses there have been. A request that began before the latest says nothing new."""
        self._limit = limit or math.inf
        self._learnt = math.inf
        self._next_at = self._last_start = self._round_began = -math.inf
        self.paused = False
        self._taken = 0
        self._best = 0.0
        self._busy_seconds = 0.0
        self._cuts = 0

    @property
    def rate(self) -> float:
        """In requests a second."""
        if self._learnt == math.inf:
            return self._limit
        seconds = self._busy_seconds
        if self._cuts == 1:
            growth = 2 ** min(seconds / _DOUBLING_SECONDS, 30)
        else:
            growth = 1 + _CREEP_PER_SECOND * seconds + (seconds / _TRUSTED_SECONDS) ** 4
        return min(self._limit, self._learnt * growth)

    @property
    def has_learnt(self) -> bool:
        return self.paused or self._cuts > 0

    def wait(self, now: float) -> float:
        return max(self._next_at - now, 0.0)

    def start(self, now: float) -> None:
        if self.paused:
            self._slow_down(now)
        elif now - self._last_start > max(_IDLE_SECONDS, 2 / self.rate):
            self.reset()
        if not self._cuts and now - self._round_began > _SAMPLE_SECONDS:
            self._round_began, self._taken = now, 0
        gap = 1 / self.rate
        self._busy_seconds += min(gap, _DOUBLING_SECONDS)
        self._taken += 1
        self._last_start = now
        self._next_at = max(self._next_at, now - _LATE_SECONDS) + gap

    def refuse(self, round: int, now: float, pause: float) -> None:
        if round == self.round:
            self.round += 1
            self.paused = True
        if self.paused:
            self._taken -= 1
            self._next_at = max(self._next_at, now + pause)

    def reset(self) -> None:
        """Forgets what was learnt, and ends any pause."""
        self._learnt, self._best, self._cuts, self.paused = math.inf, 0.0, 0, False
        self._next_at = self._last_start + 1 / self._limit

    def _slow_down(self, now: float) -> None:
        """At the end of a pause, when the refusals have all come back."""
        taken = max(self._taken, 1) / max(now - self._round_began, 0.001)
        if not self._cuts:
            self._learnt = taken
        elif self._taken > 0:  # Otherwise the pause was too short, which says nothing about the rate.
            if now - self._round_began > _SAMPLE_SECONDS:
                self._best = max(self._best, taken)
            # Some providers refuse a few requests at any rate. Without a floor, those would bring it down to nothing.
            self._learnt = max(min(max(taken, self.rate * 0.6), self.rate * 0.9), self._best * 0.6)
        self._learnt = max(self._learnt, _SLOWEST)
        if self._taken > 0 or not self._cuts:
            self._cuts, self._busy_seconds = self._cuts + 1, 0.0
        self.paused, self._round_began, self._taken = False, now, 0
