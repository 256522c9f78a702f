"""Turns the built-in error that a wrong argument causes into an ``AgentError`` that names the argument."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable, Mapping
from types import SimpleNamespace, UnionType
from typing import Any, TypeVar, Union, cast, get_args, get_origin, get_type_hints

from ..errors import AgentError, OptionAttributeError, OptionTypeError

_Callable = TypeVar("_Callable", bound=Callable[..., Any])


def explains_arguments(target: _Callable) -> _Callable:
    """Makes a function or class that fails on an argument of the wrong type raise an ``AgentError`` that names it.

    Annotations are read only after a failure, so nothing that works is refused or slowed by them.
    """
    if inspect.isclass(target):
        owner: Any = target
        owner.__init__ = _explaining(owner.__init__, owner.__name__)
        return cast(_Callable, owner)
    return cast(_Callable, _explaining(target, target.__qualname__))


def _explaining(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except (TypeError, ValueError, AttributeError) as error:
            _raise_if_explained(function, name, error, args, kwargs)
            raise

    return call


def _raise_if_explained(
    function: Callable[..., Any], name: str, error: Exception, args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> None:
    if isinstance(error, AgentError):
        return
    complaint = _complaint(function, name, args, kwargs)
    if complaint and isinstance(error, AttributeError):
        raise OptionAttributeError(complaint) from error
    if complaint:
        raise OptionTypeError(complaint) from error


def _complaint(function: Callable[..., Any], name: str, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> str | None:
    try:
        given = inspect.signature(function).bind(*args, **kwargs).arguments
    except TypeError as error:
        return f"{name}: {error}."
    for parameter, value in given.items():
        hint = _hint_of(function, parameter)
        if not _fits(value, hint):
            wanted = re.sub(r"[a-z_.]+\.", "", inspect.formatannotation(getattr(hint, "__bound__", hint)))
            # Only the type is shown, since the value may be a key.
            return f"{name}'s {parameter} must be {wanted}, not this {type(value).__name__}."
    return None


def _hint_of(function: Callable[..., Any], parameter: str) -> Any:
    alone = SimpleNamespace(__annotations__={parameter: function.__annotations__.get(parameter, Any)})
    try:
        return get_type_hints(alone, function.__globals__)[parameter]
    except NameError:  # It is imported for type checkers only.
        return Any


def _fits(value: Any, hint: Any) -> bool:
    origin, inner = get_origin(hint), get_args(hint)
    if isinstance(hint, TypeVar):
        return _fits(value, hint.__bound__ or Any)
    if origin in (Union, UnionType):
        return any(_fits(value, member) for member in inner)
    if hint is float:
        return isinstance(value, int | float)
    try:
        if not isinstance(value, origin or hint):
            return False
    except TypeError:  # Any, a Literal or a protocol, which isinstance cannot judge.
        return True
    if isinstance(value, list | tuple) and len(inner) == 1:
        return all(_fits(item, inner[0]) for item in value)
    return True
