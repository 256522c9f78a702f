"""Copies of values: changed ones, and deep ones of settings that may hold live things."""

import copy
import sys
from collections.abc import Callable
from functools import cache
from operator import attrgetter
from typing import Any, TypeVar

from attrs import fields

T = TypeVar("T")


def evolve(value: T, /, **changes: Any) -> T:
    """``attrs.evolve`` at a third of the cost, for the requests, messages and parts that every step copies."""
    kind: type = type(value)
    names, read = _fields_of(kind)
    changed: T = kind(**dict(zip(names, read(value), strict=False), **changes))
    return changed


@cache
def _fields_of(kind: type) -> tuple[list[str], Callable[[Any], tuple[Any, ...]]]:
    given = [field for field in fields(kind) if field.init]
    # With one more name, attrgetter gives a tuple even for a class with a single field.
    return [sys.intern(field.alias) for field in given], attrgetter(*(field.name for field in given), "__class__")


def copy_or_share(value: Any, memo: dict[int, Any]) -> Any:
    """A deep copy, in which an object that holds a lock, a file or a connection is shared instead."""
    if type(value) in (list, tuple):
        return type(value)(copy_or_share(item, memo) for item in value)
    if type(value) is dict:
        return {key: copy_or_share(item, memo) for key, item in value.items()}
    known = set(memo)
    try:
        return copy.deepcopy(value, memo)
    except TypeError:
        for half_made in memo.keys() - known - {id(memo)}:
            del memo[half_made]
        return value
