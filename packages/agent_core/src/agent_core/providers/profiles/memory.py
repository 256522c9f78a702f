"""What refusals have taught us about one model, at one address, under one key.

Every lesson lapses, and none is stored. A lesson about a setting holds only for the value that was refused, and a
costly one only for requests of that form. Any thread may use a memory without a lock: its fields are replaced and never
changed, so a race can only lose a lesson.
"""

from __future__ import annotations

import time
from collections.abc import Collection, Hashable
from functools import lru_cache
from typing import Any, NamedTuple, Self

from attrs import evolve

from ..protocol import Request
from .omissions import attachment_keys
from .refusal import Remedy

# Learning a lesson again costs one refused request, which is quick and free.
LESSON_SECONDS = 15 * 60.0
_KEPT_MEMORIES = 1000
_KEPT_LESSONS = 200
_KEPT_OMISSIONS = 10_000
_KEPT_NOTES = 1000
_SAME_SIZE = 1000  # Characters.


class _Form(NamedTuple):
    """What a refusal may depend on without saying so."""

    features: tuple[object, ...]
    size: int

    @staticmethod
    def of(request: Request) -> _Form:
        added = request.extension and request.extension.form()
        has_attachments = any(map(attachment_keys, request.messages))
        features = request.stream, request.settings.get("reasoning"), request.output_schema, added, has_attachments
        return _Form(features, len(request.instructions) + sum(message.size for message in request.messages))

    def covers(self, other: _Form) -> bool:
        """A limit may be what the prompt has left of the window, so a much smaller request finds its own."""
        return self.features == other.features and other.size >= self.size - _SAME_SIZE


class _Lesson(NamedTuple):
    remedy: Remedy
    values: list[Any]
    """What the refused request had for the remedy's settings."""
    key: int | None
    form: _Form | None
    lapses_at: float


class Memory:
    def __init__(self) -> None:
        self.served_model: str | None = None
        """The model that the latest reply said had written it."""
        self.last_key: int | None = None
        """A digest of what a key function gave last. With any other source of keys, each key has its own memory."""
        self._lessons: list[_Lesson] = []
        self._omitted: dict[int, float] = {}
        self._notes: dict[str, None] = {}

    def remedies(self, request: Request | None, key: int | None) -> list[Remedy]:
        """Those that hold for this request with this key, or with None for any, oldest first."""
        if not self._lessons:
            return []
        now = time.monotonic()
        lessons = [lesson for lesson in self._lessons if lesson.lapses_at > now and lesson.key == key]
        if request:
            lessons = [lesson for lesson in lessons if lesson.remedy.values_in(request.settings) == lesson.values]
            if any(lesson.form for lesson in lessons):
                form = _Form.of(request)
                lessons = [lesson for lesson in lessons if not lesson.form or lesson.form.covers(form)]
        return [lesson.remedy for lesson in lessons]

    @property
    def omitted(self) -> set[int]:
        """The keys of what is left out of a history."""
        if not self._omitted:
            return set()
        now = time.monotonic()
        live = self._omitted = {key: lapses_at for key, lapses_at in self._omitted.items() if lapses_at > now}
        return set(live)

    def learn(self, remedy: Remedy, request: Request, key: int | None) -> None:
        now = time.monotonic()
        if remedy.omits:
            added = self._omitted | dict.fromkeys(remedy.omits, now + LESSON_SECONDS)
            self._omitted = dict(list(added.items())[-_KEPT_OMISSIONS:])
        if remedy.refuses or remedy.changes:
            values, form = remedy.values_in(request.settings), _Form.of(request) if remedy.is_costly else None
            new = _Lesson(evolve(remedy, omits=frozenset()), values, key, form, now + LESSON_SECONDS)
            others = [lesson for lesson in self._lessons if lesson.lapses_at > now and lesson[:-1] != new[:-1]]
            self._lessons = [*others, new][-_KEPT_LESSONS:]

    def readmit(self, keys: Collection[int | None]) -> None:
        """The model has taken these after all."""
        self._omitted = {key: lapses_at for key, lapses_at in self._omitted.items() if key not in keys}

    def is_new(self, note: str) -> bool:
        """True the first time that it is asked about this note, such as a warning."""
        if note in self._notes:
            return False
        self._notes = dict.fromkeys([*self._notes, note][-_KEPT_NOTES:])
        return True

    def __deepcopy__(self, _: Any) -> Self:
        return self  # A copy of a model is still that model.


@lru_cache(maxsize=_KEPT_MEMORIES)
def memory_of(model: str, account: Hashable) -> Memory:
    """It outlives a ``Model``, since a program may make a new one for each run."""
    return Memory()


def forget_all() -> None:
    """For tests, whose servers come and go at the same addresses."""
    memory_of.cache_clear()
