"""Checks of options. Each error names the option, and is an ``AgentError`` as well as the built-in type."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from typing import Any, TypeAlias

from attrs import Attribute

from ..errors import ConfigurationError, OptionTypeError

Validator: TypeAlias = Callable[[Any, "Attribute[Any]", Any], None]


def check_option_names(owner: str, given: Iterable[str], known: Collection[str]) -> None:
    if unknown := sorted(name for name in given if name not in known):
        raise OptionTypeError(f"{owner} has no option {', '.join(unknown)}. Use {', '.join(known)}.")


def positive(owner: object, option: Attribute[Any], value: Any) -> None:
    _check_number(owner, option, value, "a number above 0", lambda: value > 0)


def at_least(minimum: int) -> Validator:
    def check(owner: object, option: Attribute[Any], value: Any) -> None:
        _check_number(owner, option, value, f"a number of {minimum} or more", lambda: value >= minimum)

    return check


def one_of(*allowed: str) -> Validator:
    def check(owner: object, option: Attribute[Any], value: Any) -> None:
        if value not in allowed:
            raise ConfigurationError(_complaint(owner, option, " or ".join(map(repr, allowed)), value))

    return check


def accepted_by(test: Callable[[Any], bool], wanted: str) -> Validator:
    """For an option that takes certain kinds of object, or None."""

    def check(owner: object, option: Attribute[Any], value: Any) -> None:
        if value is not None and not test(value):
            raise OptionTypeError(_complaint(owner, option, wanted, value))

    return check


def _check_number(owner: object, option: Attribute[Any], value: Any, wanted: str, holds: Callable[[], bool]) -> None:
    try:
        if not holds():
            raise ConfigurationError(_complaint(owner, option, wanted, value))
    except TypeError:
        raise OptionTypeError(_complaint(owner, option, wanted, value)) from None


def _complaint(owner: object, option: Attribute[Any], wanted: str, value: Any) -> str:
    return f"{type(owner).__name__}'s {option.name} must be {wanted}, not {value!r}."
