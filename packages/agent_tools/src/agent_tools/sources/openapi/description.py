"""An API's description as JSON data, from a file, an address or a dict.

- A reference is followed only inside the description. Nothing that it names is fetched or opened.
- YAML is read as version 1.2, which OpenAPI prescribes: dates, ``on`` and ``no`` are texts, and so is every key.
"""

from __future__ import annotations

import gzip
import io
import json
import os
import re
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import httpx

from agent_core import ConfigurationError
from agent_core.extend import JSONObject, run_sync
from agent_core.extend.plumbing import resolve_reference

from ...errors import ToolError
from ..documents import reader
from ..documents.decoding import decode
from .client import exchange

_FETCH_SECONDS = 30
_MAX_DEPTH = 200
_CONSTANTS = {"": None, "~": None, "null": None, "true": True, "false": False}
_NUMBER = re.compile(
    r"[-+]?(?:(?P<whole>0|[1-9][0-9]{0,99})|(?:[0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))(?:[eE][-+]?[0-9]+)?)"
)


class Description:
    def __init__(self, spec: str | os.PathLike[str] | Mapping[str, Any], headers: Mapping[str, str]) -> None:
        self.url = spec if isinstance(spec, str) and is_url(spec) else ""
        """Where it was fetched from, which is what a relative server is relative to."""
        self.unresolved: set[str] = set()
        self._targets: dict[str, Any] = {}
        try:
            self.data = as_object(spec if isinstance(spec, Mapping) else _parsed(self._content(spec, headers)))
            if not isinstance(self.data.get("paths"), Mapping) and "openapi" not in self.data:
                raise ValueError('it is not Swagger 2 or OpenAPI 3, as it has no "paths"')
        except (OSError, ValueError, EOFError, zlib.error, httpx.InvalidURL, ToolError) as error:
            # An address is not quoted, because it may hold a key.
            name = f" {str(spec)[:200]}" if not self.url and isinstance(spec, str | os.PathLike) else ""
            reason = str(getattr(error, "strerror", None) or error).removesuffix(".")
            raise ConfigurationError(f"The API description{name} cannot be read: {reason}.") from None
        self.is_swagger = "swagger" in self.data

    def _content(self, spec: str | os.PathLike[str], headers: Mapping[str, str]) -> bytes:
        if not self.url:
            with Path(spec).expanduser().open("rb") as file:
                return file.read(reader.MAX_BYTES + 1)
        request = httpx.Request("GET", self.url, headers=headers)
        request.extensions["timeout"] = httpx.Timeout(_FETCH_SECONDS).as_dict()
        response, content = run_sync(exchange(request, reader.MAX_BYTES))
        if not response.is_success:
            advice = " to another host, whose address you can give instead" if response.has_redirect_location else ""
            if response.status_code in (401, 403) and not headers:
                advice = ". Headers go with this request only if they are a dict, and base_url has the same host"
            raise ValueError(f"the server answered {response.status_code} {response.reason_phrase}{advice}")
        self.url = str(response.url)
        return content

    def target(self, reference: str) -> JSONObject:
        """What a reference names. It is empty, and so allows anything, if that is not in the description."""
        if reference not in self._targets:
            self._targets[reference] = resolve_reference(reference, self.data) if reference.startswith("#/") else None
            if self._targets[reference] is None:
                self.unresolved.add(reference)
        return as_object(self._targets[reference])

    def resolved(self, value: Any) -> JSONObject:
        """An object with its references followed. What stands beside a reference overrides its target."""
        node, seen = as_object(value), set()
        while isinstance(reference := node.get("$ref"), str) and reference not in seen:
            seen.add(reference)
            node = self.target(reference) | {key: item for key, item in node.items() if key != "$ref"}
        return node


def is_url(text: str) -> bool:
    return text.lower().startswith(("http://", "https://"))


def as_object(value: Any) -> JSONObject:
    """Descriptions have null, or a value of the wrong kind, wherever an object or a list should be."""
    if isinstance(value, dict):
        return value
    return dict(value) if isinstance(value, Mapping) else {}


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def as_text(value: Any, limit: int = 1000) -> str:
    text = "" if value is None or isinstance(value, dict | list) else str(value).strip()
    return text if len(text) <= limit else f"{text[:limit].rstrip()}..."


def _parsed(content: bytes) -> Any:
    if content.startswith(b"\x1f\x8b"):
        content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(reader.MAX_BYTES + 1)
    reader.check_size(len(content))
    text = decode(content)[0]
    if re.match(r"(?i)\s*<(!doctype html|html)", text):
        raise ValueError("it is a web page. Give the JSON or YAML that the page shows, such as /openapi.json")
    with suppress(ValueError, RecursionError):  # JSON with a trailing comma is still YAML.
        return json.loads(text, strict=False)
    import yaml

    try:
        return _from_yaml(yaml.reader.Reader.NON_PRINTABLE.sub("\ufffd", text))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ValueError(f"it is neither JSON nor YAML ({error.problem}, on line {line})") from None


def _from_yaml(text: str) -> Any:
    """From the parser's events, because PyYAML's loaders read YAML 1.1."""
    import yaml

    anchors: dict[str | None, Any] = {}
    items: list[Any] = []
    """Those of the innermost open collection. A mapping's keys and values alternate."""
    is_mapping = False
    outer: list[tuple[list[Any], bool, str | None]] = []
    for event in yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
        if isinstance(event, yaml.ScalarEvent):
            is_text = (is_mapping and len(items) % 2 == 0) or event.style or (event.tag or "").endswith(":str")
            value = anchors[event.anchor] = event.value if is_text else _scalar(event.value)
            items.append(value)
        elif isinstance(event, yaml.CollectionStartEvent):
            outer.append((items, is_mapping, event.anchor))
            items, is_mapping = [], isinstance(event, yaml.MappingStartEvent)
            anchors[event.anchor] = {}  # What an alias inside its own anchor stands for.
            if len(outer) > _MAX_DEPTH:
                raise ValueError(f"it is nested more than {_MAX_DEPTH} levels deep")
        elif isinstance(event, yaml.CollectionEndEvent):
            value = _mapping(items) if is_mapping else items
            items, is_mapping, anchor = outer.pop()
            anchors[anchor] = value
            items.append(value)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise ValueError(f"the YAML alias *{event.anchor} has no anchor")
            items.append(anchors[event.anchor])
    return next(filter(None, items), None)


def _scalar(text: str) -> Any:
    if text.lower() in _CONSTANTS:
        return _CONSTANTS[text.lower()]
    if number := _NUMBER.fullmatch(text):
        return int(text) if number["whole"] else _Decimal(text)
    return text


class _Decimal(float):
    """It keeps its spelling, for where a text was meant: version 1.10 is not version 1.1."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __str__(self) -> str:
        return self._text


def _mapping(items: list[Any]) -> JSONObject:
    mapping = {as_text(key): value for key, value in zip(items[::2], items[1::2], strict=True)}
    merged = mapping.pop("<<", [])
    for inherited in merged if isinstance(merged, list) else [merged]:
        mapping = as_object(inherited) | mapping
    return mapping
