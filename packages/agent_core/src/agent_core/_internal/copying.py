"""Deep copies of settings that may hold live things."""

import copy
from typing import Any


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
