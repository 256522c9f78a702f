"""The rule that says whether a call needs approval."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, TypeAlias

from agent_core.extend import JSONObject, MaybeAwaitable

Approval: TypeAlias = (
    bool | Callable[[JSONObject], MaybeAwaitable[bool]] | Callable[[JSONObject, Any], MaybeAwaitable[bool]]
)


def apply_rule(rule: Callable[..., MaybeAwaitable[bool]], arguments: JSONObject, deps: Any) -> MaybeAwaitable[bool]:
    """A predicate that cannot do with the arguments alone is given the run's ``deps`` too."""
    try:
        inspect.signature(rule).bind(arguments)
    except TypeError:
        return rule(arguments, deps)
    except ValueError:  # A built-in, such as bool, has no signature.
        pass
    return rule(arguments)
