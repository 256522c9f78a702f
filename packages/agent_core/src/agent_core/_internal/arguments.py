"""The arguments of our public functions and classes: checking them, and showing them in ``help``.

A wrong argument raises an error that names it, and that is an ``AgentError`` as well as the built-in type. Validators
refuse what would fail only later. ``explains_arguments`` explains what fails at once.
"""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from inspect import Parameter, Signature
from types import SimpleNamespace, UnionType
from typing import Any, TypeAlias, TypeVar, Union, cast, get_args, get_origin, get_type_hints

from attrs import Attribute

from ..errors import AgentError, ConfigurationError, OptionAttributeError, OptionTypeError

_Callable = TypeVar("_Callable", bound=Callable[..., Any])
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


def of_type(kind: type) -> Validator:
    """For data that is stored: with another type, it could be saved and never opened again."""

    def check(owner: object, option: Attribute[Any], value: Any) -> None:
        if not isinstance(value, kind) and value is not option.default:
            wanted, given = kind.__name__, type(value).__name__
            raise OptionTypeError(f"{type(owner).__name__}'s {option.name} must be a {wanted}, not this {given}.")

    return check


def _check_number(owner: object, option: Attribute[Any], value: Any, wanted: str, holds: Callable[[], bool]) -> None:
    try:
        if not holds():
            raise ConfigurationError(_complaint(owner, option, wanted, value))
    except TypeError:
        raise OptionTypeError(_complaint(owner, option, wanted, value)) from None


def _complaint(owner: object, option: Attribute[Any], wanted: str, value: Any) -> str:
    return f"{type(owner).__name__}'s {option.name} must be {wanted}, not {value!r}."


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
            if isinstance(error, AgentError) or not (complaint := _wrong_argument(function, name, args, kwargs)):
                raise
            raise (OptionAttributeError if isinstance(error, AttributeError) else OptionTypeError)(complaint) from error

    return call


def _wrong_argument(
    function: Callable[..., Any], name: str, args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> str | None:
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


class _SpelledOut(Signature):
    """It is printed without ``**options``, which adds nothing to the options that are listed."""

    def _printed(self) -> Signature:
        named = [each for each in self.parameters.values() if each.kind is not Parameter.VAR_KEYWORD]
        return Signature(named, return_annotation=self.return_annotation)

    def __str__(self) -> str:
        return str(self._printed())

    def format(self, **style: Any) -> str:
        """What ``help`` calls from Python 3.13."""
        printed: Any = self._printed()
        return str(printed.format(**style))


def spell_out_options(function: Callable[..., Any], options: type, defaults: Mapping[str, Any]) -> None:
    """Lists the keys of a TypedDict in the function's signature. One that ``defaults`` lacks defaults to None.

    ``help`` and notebooks cannot read ``**options: Unpack[Options]`` as editors do.
    """
    signature = Signature.from_callable(function)
    *named, rest = signature.parameters.values()
    for name, hint in options.__annotations__.items():
        annotation = getattr(hint, "__forward_arg__", hint)
        named.append(Parameter(name, Parameter.KEYWORD_ONLY, default=defaults.get(name), annotation=annotation))
    named.append(rest.replace(annotation=f"Unpack[{options.__name__}]"))
    vars(function)["__signature__"] = _SpelledOut(named, return_annotation=signature.return_annotation)
