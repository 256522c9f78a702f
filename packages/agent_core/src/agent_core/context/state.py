"""A context's state: JSON values under keys, changed by making a new mapping.

A small state is a dict, and a change copies it. Work in flight can have tens of thousands of keys, so a large state
shares most of them with the one that it came from. Changing it, comparing it with a near ancestor and finding the keys
under a prefix then read only a small part of it. Nothing here changes a mapping that it is given.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Mapping
from math import isqrt
from typing import Any

from .._internal.properties import cached_property

_SMALL = 48


def changed_state(state: Mapping[str, Any], changes: Mapping[str, Any]) -> Mapping[str, Any]:
    """The state with these keys set. None removes one."""
    if isinstance(state, _LargeState):
        return state.changed(changes)
    return _merged(state, changes)


def state_changes(before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, Any]:
    """What ``with_state`` needs to make the one state into the other."""
    if before is after:
        return {}
    if isinstance(before, _LargeState) and isinstance(after, _LargeState) and before.shared is after.shared:
        old, new = before.recent, after.recent
        keys = [key for key, value in new.items() if old.get(key, ...) is not value] + list(old.keys() - new.keys())
    else:
        before, after = _as_dict(before), _as_dict(after)
        keys = [key for key in before | after if before.get(key) is not after.get(key)]
    return {key: value for key in keys if (value := after.get(key)) != before.get(key)}


def keys_under(state: Mapping[str, Any], *prefixes: str) -> list[str]:
    """The keys of a state that begin with one of the prefixes, of which none may begin with another."""
    if isinstance(state, _LargeState):
        return state.keys_under(prefixes)
    if len(state) > _SMALL and len(prefixes) > 1:
        return _LargeState(_Shared(state), {}).keys_under(prefixes)
    return [key for key in state if key.startswith(prefixes)]


def _merged(state: Mapping[str, Any], changes: Mapping[str, Any]) -> Mapping[str, Any]:
    merged = _applied(state, changes)
    if len(merged) > _SMALL:
        return _LargeState(_Shared(merged), {})
    return merged


def _applied(state: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    applied = {**state, **changes}
    for key, value in changes.items():
        if value is None:
            del applied[key]
    return applied


def _as_dict(state: Mapping[str, Any]) -> dict[str, Any]:
    if isinstance(state, _LargeState):
        return _applied(state.shared.values, state.recent)
    return state if isinstance(state, dict) else dict(state)


class _Shared:
    def __init__(self, values: Mapping[str, Any]) -> None:
        self.values = values

    @cached_property
    def sorted_keys(self) -> list[str]:
        return sorted(self.values)


class _LargeState(Mapping[str, Any]):
    """The shared values with the recent changes on top, where None stands for a key that was removed."""

    def __init__(self, shared: _Shared, recent: dict[str, Any]) -> None:
        self.shared, self.recent = shared, recent

    def changed(self, changes: Mapping[str, Any]) -> Mapping[str, Any]:
        values, recent = self.shared.values, {**self.recent, **changes}
        for key, value in changes.items():
            if value is None and key not in values:
                del recent[key]
        # Each change copies the recent ones and each merge copies all, so the sum is least near the square root.
        if len(recent) > 2 * isqrt(len(values)):
            return _merged(values, recent)
        return _LargeState(self.shared, recent)

    def keys_under(self, prefixes: tuple[str, ...]) -> list[str]:
        found = [key for key, value in self.recent.items() if key.startswith(prefixes) and value is not None]
        keys = self.shared.sorted_keys
        for prefix in prefixes:
            position = bisect_left(keys, prefix)
            while position < len(keys) and keys[position].startswith(prefix):
                if keys[position] not in self.recent:
                    found.append(keys[position])
                position += 1
        return found

    def __getitem__(self, key: str) -> Any:
        if key not in self.recent:
            return self.shared.values[key]
        if self.recent[key] is None:
            raise KeyError(key)
        return self.recent[key]

    def get(self, key: str, default: Any = None) -> Any:
        """The inherited ``get`` and ``in`` raise and catch an error for each key that is missing."""
        if key not in self.recent:
            return self.shared.values.get(key, default)
        return default if self.recent[key] is None else self.recent[key]

    def __contains__(self, key: Any) -> bool:
        return self.recent[key] is not None if key in self.recent else key in self.shared.values

    def __iter__(self) -> Iterator[str]:
        return iter(_as_dict(self))

    def __len__(self) -> int:
        values = self.shared.values
        return len(values) + sum((value is not None) - (key in values) for key, value in self.recent.items())

    def __repr__(self) -> str:
        return repr(_as_dict(self))
