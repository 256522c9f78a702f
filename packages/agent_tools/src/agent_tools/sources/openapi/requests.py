"""A call's arguments as an HTTP request, in the styles of the OpenAPI specification. Nothing here does I/O.

- A value stays where it was put: it cannot add a path segment, a parameter, a cookie or a header.
- A credential replaces whatever the model has given under the same name.
- A file's content is in the arguments. No path is ever opened.
"""

from __future__ import annotations

import base64
import mimetypes
import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

import httpx

from agent_core.extend import JSONObject
from agent_core.extend.plumbing import json_text

from ...errors import ToolError

FORM = "application/x-www-form-urlencoded"
MULTIPART = "multipart/form-data"
VARIABLE = re.compile(r"\{([^{}]+)\}")
READING_METHODS = ("GET", "HEAD", "OPTIONS")
HEADER_VALUE = re.compile(r"[ -~\t]*")

_DELIMITERS = {"spaceDelimited": " ", "tabDelimited": "\t", "pipeDelimited": "|"}
# What needs no escape in a cookie, and with allowReserved in a query. The rest would end the value or change it.
_IN_COOKIE = "!#$&'()*+/:<=>?@[]^`{|}"
_RESERVED = ":/?@!$'()*,;=[]"
_HEADERS = {"accept": "application/json, */*;q=0.8", "accept-encoding": "gzip", "user-agent": "agent-core"}

Escape = Callable[[str], str]
_escape = partial(quote, safe="")


class Parameter(NamedTuple):
    """A parameter, or a field of a form."""

    name: str
    place: str
    style: str
    explode: bool
    as_json: bool = False
    allow_reserved: bool = False


class Body(NamedTuple):
    media_type: str
    fields: Mapping[str, Parameter]
    """Those that declare how they are written."""
    files: Mapping[str, str]
    """The fields that take files, each with the media type that it declares."""


class Operation(NamedTuple):
    method: str
    path: str
    parameters: Mapping[str, Parameter]
    """By the names of their arguments."""
    body: Body | None


class Credentials(NamedTuple):
    headers: dict[str, str]
    query: dict[str, str]
    cookies: dict[str, str]


def is_json(media_type: str) -> bool:
    return bool(re.match(r"[^;]*[/+]json\s*(;|$)", media_type, re.IGNORECASE))


def build(operation: Operation, arguments: JSONObject, server: httpx.URL, credentials: Credentials) -> httpx.Request:
    variables: dict[str, str] = {}
    query: list[tuple[str, str]] = []
    cookies: list[tuple[str, str]] = []
    headers = httpx.Headers(_HEADERS)
    for argument, parameter in operation.parameters.items():
        if (value := arguments.get(argument)) is None:
            continue
        value = json_text(value) if parameter.as_json else value
        if parameter.place == "path":
            variables[parameter.name] = _joined(parameter, value, _escape)
        elif parameter.place == "header":
            headers[parameter.name] = _one_line(argument, _joined(parameter, value, str))
        elif parameter.place == "cookie":
            cookies += _pairs(parameter, value, partial(quote, safe=_IN_COOKIE))
        else:
            query += _pairs(parameter, value, partial(quote, safe=_RESERVED if parameter.allow_reserved else ""))
    headers.update(credentials.headers)
    if written := _assignments(cookies, credentials.cookies):
        headers["cookie"] = "; ".join(written)
    path, _, fixed = _filled(operation.path, variables).partition("?")
    keys = {_escape(name): _escape(value) for name, value in credentials.query.items()}
    whole_query = "&".join(filter(None, [server.query.decode(), fixed, *_assignments(query, keys)]))
    url = f"{str(server.copy_with(query=None, fragment=None)).rstrip('/')}{path}{'?' * bool(whole_query)}{whole_query}"
    content: JSONObject = {}
    if operation.body and arguments.get("body") is not None:
        media_type, content = _content(operation.body, arguments["body"])
        if media_type != "application/json" or "content-type" not in headers:
            headers["content-type"] = media_type
        if media_type == MULTIPART:  # httpx writes it, with the boundary.
            del headers["content-type"]
    return httpx.Request(operation.method, url, headers=headers, **content)


def _filled(template: str, variables: Mapping[str, str]) -> str:
    """Descriptions add a fragment or a query to a path, to have two operations on it."""
    path, mark, query = template.partition("#")[0].partition("?")
    fill = partial(VARIABLE.sub, lambda match: variables.get(match[1], ""))
    for segment in filter(VARIABLE.search, path.split("/")):
        # Escaping does not help: by the standard, %2E%2E means the same as two dots.
        if fill(segment) in ("", ".", ".."):
            raise ToolError(f"{segment} cannot be {fill(segment)!r}, because the request would go to another path.")
    return fill(path) + mark + fill(query)


def _assignments(given: list[tuple[str, str]], supplied: Mapping[str, str]) -> list[str]:
    taken = {unquote(name).lower() for name in supplied}
    kept = [(name, value) for name, value in given if unquote(name).lower() not in taken]
    return [f"{name}={value}" for name, value in (*kept, *supplied.items())]


def _one_line(argument: str, value: str) -> str:
    if not HEADER_VALUE.fullmatch(value):
        raise ToolError(f"{argument} goes in a header, so it must be one line of ASCII text.")
    return value.strip()


def _text(value: Any) -> str:
    """No style says how a list or an object is written inside another, so it is JSON."""
    return value if isinstance(value, str) else json_text(value)


def _words(value: Any, escape: Escape, *, assigned: bool = False) -> list[str]:
    if isinstance(value, dict):
        pairs = [(escape(key), escape(_text(item))) for key, item in value.items() if item is not None]
        return [f"{key}={item}" for key, item in pairs] if assigned else [word for pair in pairs for word in pair]
    return [escape(_text(item)) for item in (value if isinstance(value, list) else [value]) if item is not None]


def _delimiter(parameter: Parameter, escape: Escape) -> str:
    return escape(_DELIMITERS[parameter.style]) if parameter.style in _DELIMITERS else ","


def _joined(parameter: Parameter, value: Any, escape: Escape) -> str:
    """The value in a path or a header."""
    if parameter.style == "matrix":
        return "".join(f";{name}={item}" if item else f";{name}" for name, item in _pairs(parameter, value, escape))
    words = _words(value, escape, assigned=parameter.explode)
    if parameter.style == "label":
        return "." + ("." if parameter.explode else ",").join(words)
    return _delimiter(parameter, escape).join(words)


def _pairs(parameter: Parameter, value: Any, escape: Escape) -> list[tuple[str, str]]:
    """The names and values in a query, a cookie or a form. Only a multipart form has names without escapes."""
    escape_name = escape if escape is str else _escape
    if parameter.style == "deepObject":
        return [(escape_name(name), escape(item)) for name, item in _bracketed(parameter.name, value)]
    if parameter.explode and isinstance(value, dict):
        return [(escape_name(key), word) for key, item in value.items() for word in _words(_listed(item), escape)]
    words = _words(value, escape)
    if words and not parameter.explode:
        words = [_delimiter(parameter, escape).join(words)]
    return [(escape_name(parameter.name), word) for word in words]


def _bracketed(name: str, value: Any) -> Iterator[tuple[str, str]]:
    """The specification has one level. Deeper ones are written as Rails, PHP and Stripe read them."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _bracketed(f"{name}[{key}]", item)
    elif value is not None:
        yield name, _text(value)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _content(body: Body, value: Any) -> tuple[str, JSONObject]:
    """The media type, and the body as ``httpx.Request`` takes it."""
    if is_json(body.media_type):
        return body.media_type, {"content": json_text(value).encode()}
    if body.media_type == FORM:
        pairs = [pair for name, item in value.items() for pair in _field(body, name, item, _escape)]
        return FORM, {"content": "&".join(map("=".join, pairs)).encode()}
    if body.media_type != MULTIPART:
        _, content, media_type = _file("body", value, body.media_type)
        return media_type, {"content": content}
    parts: list[tuple[str, tuple[str | None, bytes, str | None]]] = []
    for name, item in value.items():
        if name in body.files:
            parts += [(name, _file(name, each, body.files[name])) for each in _listed(item) if each is not None]
            continue
        declared = body.fields.get(name)
        as_json = declared.as_json if declared else any(isinstance(each, dict | list) for each in _listed(item))
        kind = "application/json" if as_json else None
        parts += [(key, (None, text.encode(), kind)) for key, text in _field(body, name, item, str)]
    return MULTIPART, {"files": parts}


def _field(body: Body, name: str, value: Any, escape: Escape) -> list[tuple[str, str]]:
    """Unless the field declares a style, a list repeats it and an object is JSON."""
    if value is None:
        return []
    if declared := body.fields.get(name):
        return _pairs(declared, json_text(value) if declared.as_json and not isinstance(value, str) else value, escape)
    return _pairs(Parameter(name, "query", "form", True), _listed(value), escape)


def _file(name: str, value: Any, declared: str) -> tuple[str, bytes, str]:
    """Its name, content and media type."""
    given = value if isinstance(value, dict) else {"text": _text(value)}
    if ("text" in given) == ("base64" in given):
        raise ToolError(f"Give the content of {name} either as text or as base64.")
    try:
        content = (
            given["text"].encode()
            if "text" in given
            else base64.b64decode("".join(given["base64"].split()), validate=True)
        )
    except ValueError:
        raise ToolError(f"The content of {name} is not valid {'text' if 'text' in given else 'base64'}.") from None
    filename = given.get("filename") or name
    exact = "" if re.search("[*,]", declared) else declared
    media_type = given.get("content_type") or exact or mimetypes.guess_type(filename)[0] or "application/octet-stream"
    return filename, content, _one_line("content_type", media_type)
