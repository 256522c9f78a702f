"""What a tool's function returns, made ready for the model: lazy collections are read, and private fields left out.

There are two steps. ``call_and_read`` reads generators, cursors, querysets and their like as part of the call, so the
call's timeout covers them and hooks get lists. ``result_data`` then makes the JSON data that is stored and sent.
A lazy collection gives all of its items or an error, never a part of them.
"""

from __future__ import annotations

import asyncio
import copy
import enum
import inspect
import io
import sys
from collections import abc, deque
from contextlib import suppress
from functools import lru_cache
from typing import Any

from agent_core import Media
from agent_core.extend import to_json_value
from agent_core.extend.plumbing import as_media, attach, declared_fields, in_thread, is_private, resolve

from ..errors import ToolError

MAX_LAZY_ITEMS = 1_000_000
MAX_ATTACHMENTS = 10
"""Of those that are found inside a result, or that a program's calls have attached."""
MAX_STORED_CHARS = 50_000_000
_MAX_DEPTH = 128  # Conversion refuses what is deeper.
_SCALARS = (str, int, float, bool, type(None))
_SCALAR_TYPES = frozenset(_SCALARS)
_AT_HAND = (*_SCALARS, bytes, bytearray, memoryview, list, tuple, deque, abc.Mapping, abc.Set, enum.Enum, type)
# An iterable with one of these is a record, a table or a text, which conversion knows how to read.
_CONVERTERS = ("model_dump", "to_dict", "tolist", "casefold")
_Tell = abc.Callable[[BaseException], str]
_Attached = list[Media] | None


async def call_and_read(function: abc.Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls a sync or async function, and gives its value with each lazy collection in it as a list."""
    reader = _Reader()
    try:
        if inspect.iscoroutinefunction(function):
            return await reader.read_async(await function(*args, **kwargs))
        # In the function's own thread, which a database's cursor may be tied to.
        value = await in_thread(lambda: reader.read(function(*args, **kwargs)))
        if inspect.isawaitable(value):
            return await reader.read_async(await resolve(value))
        await reader.read_waiting()
        return value
    finally:
        reader.is_abandoned = True


def result_data(value: Any, *, private: bool = False, tell: _Tell | None = None, media: _Attached = None) -> Any:
    """A result as JSON data. Fields named ``_x`` or declared with ``repr=False`` are kept only with ``private``.

    An exception in it, as ``asyncio.gather`` returns them, becomes what ``tell`` says of it, or else its type's name.
    With ``media``, each ``Media`` in it is moved to that list.
    """
    return _converted(value, _Reader(), private, tell, media)


def _converted(
    value: Any, reader: _Reader, private: bool = False, tell: _Tell | None = None, media: _Attached = None
) -> Any:
    def prepare(value: Any) -> Any:
        cls: type = type(value)
        if media is not None and (found := as_media(value)):
            return _in_place_of(found, media)
        if cls in (dict, list, Media):  # Media hides its data from repr only for its size.
            return value
        if isinstance(value, BaseException):
            return tell(value) if tell else cls.__name__
        if _is_response(value):  # Its other attributes are its connection, its cookies and its address with any key.
            return {"status_code": value.status_code, "text": value.text}
        if inspect.iscoroutine(value):
            value.close()
            raise ValueError(f"it holds a call of {value.__name__} that was not awaited")
        # A file that is an object's attribute is its log or its connection, not its data.
        if _is_lazy(cls) and not isinstance(value, io.IOBase):
            if not isinstance(value, abc.Iterable):
                raise ValueError(f"it holds an async {type(value).__name__} that cannot be read here; give a list")
            return reader.read(value)
        return value if private else _without_private_fields(value)

    return to_json_value(value, prepare)


def _in_place_of(media: Media, attached: list[Media]) -> str:
    if media.is_text:  # Here it is cut and read in pages with the rest.
        return media.as_text().text
    if len(attached) >= MAX_ATTACHMENTS:
        return f"[{media.name or media.media_type}, which is past the limit of {MAX_ATTACHMENTS} attachments]"
    return attach(media, attached)


class _Reader:
    """Reads the lazy collections of one result, within one limit. What holds none is given back as it is."""

    def __init__(self) -> None:
        self.is_abandoned = False
        """Stops a thread that reads on after its call has timed out."""
        self._items = self._chars = 0
        self._seen: dict[int, tuple[Any, Any]] = {}  # It holds each original too, so that no id is used twice.
        self._waiting: list[tuple[list[Any], abc.AsyncIterable[Any]]] = []

    def read(self, value: Any, depth: int = 0) -> Any:
        """It may block. The list of an async iterable stays empty until ``read_waiting``."""
        if isinstance(value, (str, bytes)):
            self._chars += len(value)
        if isinstance(value, _SCALARS) or depth > _MAX_DEPTH:
            return value
        if _is_flat(value):  # Most rows are, and a million of them must be quick to read.
            parts = value.values() if isinstance(value, dict) else value
            self._chars += sum([len(part) for part in parts if isinstance(part, str)])
            return value
        if id(value) not in self._seen:
            self._seen[id(value)] = value, value
            self._seen[id(value)] = value, self._read_anew(value, depth + 1)
        return self._seen[id(value)][1]

    def _read_anew(self, value: Any, depth: int) -> Any:
        if value.__class__ is not type(value):  # A proxy, such as Django's request.user. Its copy is the object itself.
            with suppress(NotImplementedError, TypeError):
                value = copy.copy(value)
        cls: type = type(value)
        if _is_response(value):
            return value
        if _has_lazy_attribute(value):  # Conversion knows which attributes count, and here the timeout covers it.
            return _converted(value, self)
        if not _is_lazy(cls):
            read = ((key, part, self.read(part, depth)) for key, part in _parts(value))
            changes = {key: new for key, old, new in read if new is not old}
            return _with_parts(value, changes) if changes else value
        items: list[Any] = []
        if not isinstance(value, abc.Iterable):
            self._waiting.append((items, value))
            return items
        try:
            for item in value:  # Each is read before the next is asked for, which would empty a group of groupby.
                items.append(self.read(item, depth))
                self._count()
        finally:
            if inspect.isgenerator(value):
                value.close()
        return value if _has_field_of(value, items) else items

    async def read_async(self, value: Any) -> Any:
        value = await in_thread(self.read, value) if _may_block(value) else self.read(value)
        if self._waiting:
            await self.read_waiting()
        return value

    async def read_waiting(self) -> None:
        waiting, self._waiting = self._waiting, []
        for items, source in waiting:
            try:
                async for item in source:
                    items.append(await self.read_async(item))
                    self._count()
                    if len(items) % 1000 == 0:  # A source that never waits would hold up the loop, and the timeout.
                        await asyncio.sleep(0)
            finally:
                if inspect.isasyncgen(source):
                    await source.aclose()

    def _count(self) -> None:
        self._items += 1
        if self._items > MAX_LAZY_ITEMS or self._chars > MAX_STORED_CHARS or self.is_abandoned:
            raise ToolError(
                f"The tool ran, but its result goes on past the limit of {MAX_LAZY_ITEMS:,} items or "
                f"{MAX_STORED_CHARS:,} characters. Ask for less."
            )


@lru_cache(maxsize=512)
def _is_lazy(cls: type) -> bool:
    """Whether it is an iterable whose items may still have to be made or fetched."""
    if issubclass(cls, _AT_HAND) or not issubclass(cls, abc.Iterable | abc.AsyncIterable):
        return False
    if declared_fields(cls) or any(hasattr(cls, name) for name in _CONVERTERS):
        return False
    if issubclass(cls, abc.Sized) and (hasattr(cls, "keys") or hasattr(cls, "_fields")):  # A database's row.
        return False
    # An IP network can be iterated, but its text says all. A query's text, which is its SQL, does not.
    has_text = any("__str__" in vars(base) for base in cls.__mro__[:-1])
    return not (has_text and cls.__module__.partition(".")[0] in sys.stdlib_module_names)


def _is_response(value: Any) -> bool:
    """Whether it is an HTTP client's, such as that of httpx or requests."""
    return all(hasattr(type(value), name) for name in ("raise_for_status", "text")) and hasattr(value, "status_code")


def _has_lazy_attribute(value: Any) -> bool:
    """Of an ordinary object only: a record's fields are read one by one."""
    cls: type = type(value)
    if _is_lazy(cls) or issubclass(cls, (*_AT_HAND, BaseException)) or hasattr(cls, "model_dump"):
        return False
    parts = [part for name, part in getattr(value, "__dict__", {}).items() if not name.startswith("_")]
    kinds: list[Any] = [type(part) for part in parts if isinstance(part, abc.Iterable)]
    return any(_is_lazy(kind) and not issubclass(kind, io.IOBase) for kind in kinds) and not declared_fields(cls)


def _is_flat(value: Any) -> bool:
    """Whether it is a plain container of scalars."""
    if type(value) not in (dict, list, tuple):
        return False
    return _SCALAR_TYPES.issuperset(map(type, value.values() if isinstance(value, dict) else value))


def _may_block(value: Any) -> bool:
    """Whether reading it would iterate anything that is not async."""
    waiting, seen = [value], set()
    while waiting:
        value = waiting.pop()
        if not isinstance(value, _SCALARS) and not _is_flat(value) and id(value) not in seen:
            seen.add(id(value))
            cls: type = type(value)
            if (_is_lazy(cls) and isinstance(value, abc.Iterable)) or _has_lazy_attribute(value):
                return True
            waiting += (part for _, part in _parts(value))
    return False


def _has_field_of(value: Any, items: list[Any]) -> bool:
    """Whether a public field has just these items, as in a page of results. Its other fields are then kept too."""
    if isinstance(value, abc.Iterator):
        return False
    fields = [field for name, field in getattr(value, "__dict__", {}).items() if not name.startswith("_")]
    held = [list(map(id, field)) for field in fields if isinstance(field, list | tuple) and field]
    return list(map(id, items)) in held


def _parts(value: Any) -> abc.Iterable[tuple[Any, Any]]:
    """What a container or a record holds, by key. Private fields are not looked into."""
    if isinstance(value, dict):
        return value.items()
    if isinstance(value, list | tuple):
        return enumerate(value)
    fields = declared_fields(type(value))
    return [(field.name, getattr(value, field.name, None)) for field in fields if not is_private(field.name, field)]


def _with_parts(value: Any, changes: dict[Any, Any]) -> Any:
    """A copy, because the tool may keep the original."""
    if isinstance(value, dict):
        return {**value, **changes}
    if isinstance(value, list | tuple):
        items = [changes.get(index, item) for index, item in enumerate(value)]
        return getattr(value, "_make", list)(items)
    changed = copy.copy(value)
    for name, part in changes.items():
        object.__setattr__(changed, name, part)
    return changed


def _without_private_fields(value: Any) -> Any:
    """One level of a record, or all levels of what pydantic writes out itself. Any other value is given back."""
    cls = type(value)
    if serializer := vars(cls).get("__pydantic_serializer__"):
        if not (excluded := _private_paths(value, 0)):
            return value
        if hasattr(cls, "model_dump"):
            return value.model_dump(by_alias=True, exclude=excluded)
        return serializer.to_python(value, by_alias=True, exclude=excluded)
    if not (fields := declared_fields(cls)):
        return value
    public = [(field, getattr(value, field.name)) for field in fields if not is_private(field.name, field)]
    # attrs also takes a function as repr, which is how its manual masks a password.
    return {field.name: field.repr(part) if callable(field.repr) else part for field, part in public}


def _private_paths(value: Any, depth: int) -> dict[Any, Any]:
    """Where the private fields in a value are, in the form of pydantic's ``exclude``."""
    cls = type(value)
    if isinstance(value, _SCALARS):
        return {}
    if depth > _MAX_DEPTH:
        raise ValueError(f"it holds itself, or is nested more than {_MAX_DEPTH} levels deep")
    if getattr(cls, "__pydantic_root_model__", False):
        return _private_paths(value.root, depth + 1)
    fields = {field.name: field for field in declared_fields(cls)} | getattr(cls, "__pydantic_fields__", {})
    computed = getattr(cls, "__pydantic_computed_fields__", {})
    paths: dict[Any, Any] = {name: True for name, field in (fields | computed).items() if is_private(name, field)}
    parts: abc.Iterable[tuple[Any, Any]]
    if fields or computed:
        names = [name for name, field in (fields | computed).items() if not getattr(field, "exclude", False)]
        parts = [(name, getattr(value, name, None)) for name in names if name not in paths]
        parts += (getattr(value, "__pydantic_extra__", None) or {}).items()
    elif isinstance(value, abc.Mapping):
        parts = value.items()
    else:
        parts = enumerate(value) if isinstance(value, list | tuple | deque) else ()
    return paths | {key: inner for key, part in parts if (inner := _private_paths(part, depth + 1))}
