"""The rule that says whether a call needs approval."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from agent_core.extend import JSONObject, MaybeAwaitable, signature_of

Verdict: TypeAlias = MaybeAwaitable[bool | None]
"""True waits for approval, False switches it off on purpose, and None leaves the call to the guard."""
Approval: TypeAlias = bool | Callable[[JSONObject], Verdict] | Callable[[JSONObject, Any], Verdict] | None


def apply_rule(rule: Callable[..., Verdict], arguments: JSONObject, deps: Any) -> Verdict:
    """A predicate that cannot do with the arguments alone is given the run's ``deps`` too."""
    try:
        signature_of(rule).bind(arguments)
    except TypeError:
        return rule(arguments, deps)
    except ValueError:  # A built-in, such as bool, has no signature.
        pass
    return rule(arguments)
