"""Callbacks that may be sync or async."""

from __future__ import annotations

from collections.abc import Awaitable
from typing import TypeAlias, TypeVar

T = TypeVar("T")
MaybeAwaitable: TypeAlias = T | Awaitable[T]
"""What a callback returns if it may be sync or async."""


async def resolve(value: MaybeAwaitable[T]) -> T:
    """The result of a callback that may be sync or async."""
    if value is not None and isinstance(value, Awaitable):
        return await value
    return value


async def revised(original: T, change: MaybeAwaitable[T | None]) -> T:
    """What a hook returned, or the original if it returned nothing."""
    changed = await change if isinstance(change, Awaitable) else change
    return original if changed is None else changed
