"""Which of a server's tools are offered."""

from __future__ import annotations

from collections.abc import Collection
from fnmatch import fnmatchcase

from attrs import frozen


@frozen
class Selection:
    """A tool must be in every list of ``allowed``, and not in ``excluded``. A name may hold ``*``."""

    allowed: tuple[tuple[str, ...], ...] = ()
    excluded: tuple[str, ...] = ()

    @classmethod
    def of(cls, only: Collection[str] | None, exclude: Collection[str]) -> Selection:
        return cls(() if only is None else (_names(only),), _names(exclude))

    def __and__(self, other: Selection) -> Selection:
        return Selection(self.allowed + other.allowed, self.excluded + other.excluded)

    def admits(self, server: str, tool: str) -> bool:
        # A slip of letter case must not let a tool through, and so is forgiven only here.
        if any(_matches(pattern.lower(), server.lower(), tool.lower()) for pattern in self.excluded):
            return False
        return all(any(_matches(pattern, server, tool) for pattern in names) for names in self.allowed)

    def unknown_names(self, server: str, tools: Collection[str]) -> list[str]:
        patterns = {pattern for names in (*self.allowed, self.excluded) for pattern in names}
        return sorted(pattern for pattern in patterns if not any(_matches(pattern, server, tool) for tool in tools))


def _names(names: Collection[str]) -> tuple[str, ...]:
    if isinstance(names, str):
        return (names,)
    return tuple(names)


def _matches(pattern: str, server: str, tool: str) -> bool:
    return any(name == pattern or fnmatchcase(name, pattern) for name in (tool, f"{server}__{tool}"))
