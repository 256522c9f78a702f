"""What refusals have taught us about one model at one address. It lasts for the process, and is never stored."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Collection, Iterable
from time import monotonic
from typing import Any, Self
from weakref import WeakValueDictionary

from attrs import evolve

from .profile import Profile
from .refusal import Remedy

_KEPT_OMISSIONS = 10_000
_KEPT_WARNINGS = 1000
_KEPT_WITHOUT_A_MODEL = 16
_GUESS_SECONDS = 300.0


class Memory:
    """Any thread may use it. Its fields are replaced, never changed, so reading needs no lock."""

    def __init__(self) -> None:
        self.served_model: str | None = None
        self.omitted: dict[int, None] = {}
        self._lessons: tuple[Remedy, ...] = ()
        self._guesses: tuple[Remedy, ...] = ()
        self._lapsed: tuple[Remedy, ...] = ()
        self._guessed_at = 0.0
        self._corrected: dict[Profile, Profile] = {}
        self._warned: dict[str, None] = {}

    def corrected(self, profile: Profile) -> Profile:
        if self._guesses and monotonic() - self._guessed_at > _GUESS_SECONDS:
            self._drop_guesses()
        known = self._corrected
        if not self._lessons:
            return profile
        if profile not in known:
            known[profile] = with_remedies(profile, self._lessons)
        return known[profile]

    def learn(self, remedy: Remedy) -> None:
        lesson = evolve(remedy, omits=frozenset())
        with _lock:
            if remedy.omits:
                self.omitted = dict.fromkeys([*self.omitted, *remedy.omits][-_KEPT_OMISSIONS:])
            if lesson not in self._lessons:
                self._lessons += (lesson,)
                self._corrected = {}
                if not lesson.named and lesson not in self._lapsed:
                    self._guesses, self._guessed_at = (*self._guesses, lesson), monotonic()

    def _drop_guesses(self) -> None:
        """After a stray refusal any guess seems to work. One that is needed a second time is kept for good."""
        with _lock:
            self._lessons = tuple(lesson for lesson in self._lessons if lesson not in self._guesses)
            self._lapsed, self._guesses, self._corrected = self._lapsed + self._guesses, (), {}

    def readmit(self, keys: Collection[int | None]) -> None:
        """The model has taken these after all."""
        if any(key in self.omitted for key in keys):
            with _lock:
                self.omitted = {key: None for key in self.omitted if key not in keys}

    def is_new(self, warning: str) -> bool:
        """True the first time that it is asked about this warning."""
        with _lock:
            if warning in self._warned:
                return False
            self._warned = dict.fromkeys([*self._warned, warning][-_KEPT_WARNINGS:])
            return True

    def __deepcopy__(self, _: Any) -> Self:
        return self  # A copy of a model is still that model.


def with_remedies(profile: Profile, remedies: Iterable[Remedy]) -> Profile:
    for remedy in remedies:
        kind = "refuses_while_reasoning" if remedy.depends_on_reasoning else "refuses"
        profile = evolve(profile, **{kind: getattr(profile, kind).union(remedy.refuses)}, **remedy.changes)
    return profile


_lock = threading.Lock()
_memories: WeakValueDictionary[str, Memory] = WeakValueDictionary()
# A program may make a new Model for each run, so the latest outlive theirs.
_latest: deque[Memory] = deque(maxlen=_KEPT_WITHOUT_A_MODEL)


def memory_of(address: str) -> Memory:
    with _lock:
        memory = _memories.setdefault(address, Memory())
        if memory in _latest:
            _latest.remove(memory)
        _latest.append(memory)
    return memory


def forget_all() -> None:
    """For tests, whose servers come and go at the same addresses."""
    with _lock:
        _memories.clear()
        _latest.clear()
