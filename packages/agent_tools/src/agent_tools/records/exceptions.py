"""What the model may be told of an exception.

The text of an exception is a message from whoever raised it. A tool's own code writes for its caller, but a library
writes for a programmer, and may name a URL with its key, a query with its values or a path. So a library's exception
is told by its type alone.
"""

from __future__ import annotations

import dis
import inspect
import sys
from collections.abc import Callable
from functools import partial
from pathlib import PurePath
from typing import Any

from agent_core import AgentError

from ..errors import ToolError

EXCEPTION = "exception"
"""The key of a result's details that ``exception_in`` reads."""

_OURS = ("agent_core", "agent_tools")
_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}


def exception_in(status: object, details: object) -> str | None:
    """The type of the exception whose message a result holds, if that is not for users."""
    if status == "error" and isinstance(details, dict):
        return details.get(EXCEPTION)
    return None


def whole_text(error: BaseException) -> str:
    if isinstance(error, ToolError):
        return str(error)
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def safe_text(error: BaseException, function: Callable[..., Any] | None = None) -> str:
    """The error without any library's words. The package of ``function`` counts as the tool's own code."""
    if isinstance(error, ToolError):
        return str(error)
    if isinstance(error, BaseExceptionGroup):  # A TaskGroup's own words say nothing of the cause.
        inside = dict.fromkeys(safe_text(each, function) for each in error.exceptions)
        return f"{type(error).__name__}: {'; '.join(inside)}"
    own = (*_OURS, _package_of(function))
    if not isinstance(error, AgentError) and _is_from_library(error, own):
        return type(error).__name__
    text, seen = whole_text(error), {id(error)}
    # `raise RuntimeError(f"No weather: {cause}")` would carry the library's words along.
    while (cause := error.__cause__ or error.__context__) and id(cause) not in seen:
        if not isinstance(error, AgentError) and str(cause) and _is_from_library(cause, own):
            text = text.replace(repr(cause), type(cause).__name__).replace(str(cause), type(cause).__name__)
        seen.add(id(error := cause))
    return text


class _Advice(str):
    """Our own note on someone else's exception."""


def advise(error: Exception, advice: str) -> None:
    """Adds what the user can do about it."""
    if type(error) is ToolError:
        error.args = (f"{error}\n{advice}",)
    else:
        error.add_note(_Advice(advice))


def advised_text(error: BaseException) -> str:
    """``safe_text`` for the user, who has only this of a turn that failed elsewhere."""
    notes = getattr(error, "__notes__", ())
    return "\n".join([safe_text(error), *(note for note in notes if isinstance(note, _Advice))])


def returned_text(error: BaseException) -> str:
    """The same for an exception that stands inside a result."""
    return safe_text(error).removeprefix(f"{type(error).__name__}: ")


def _is_from_library(error: BaseException, own: tuple[str, ...]) -> bool:
    origin = error.__traceback__
    while origin and origin.tb_next:
        origin = origin.tb_next
    if origin:
        if _is_library(origin.tb_frame.f_globals.get("__name__", ""), own):
            return True
        if dis.opname[origin.tb_frame.f_code.co_code[origin.tb_lasti]] == "RAISE_VARARGS":
            return False
    # Compiled code, such as a database's driver, leaves no frame. Its class tells whose the exception is.
    module = type(error).__module__
    return module != "builtins" and _is_library(module, own)


def _is_library(module: str, own: tuple[str, ...]) -> bool:
    package = module.partition(".")[0]
    if package in own:
        return False
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    return package in sys.stdlib_module_names or not _LIBRARY_FOLDERS.isdisjoint(PurePath(file).parts)


def _package_of(function: Callable[..., Any] | None) -> str:
    while isinstance(function, partial):
        function = function.func
    module = inspect.unwrap(function).__module__ if function else None
    return (module or "").partition(".")[0]
