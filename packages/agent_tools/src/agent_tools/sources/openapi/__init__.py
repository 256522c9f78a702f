"""``openapi()``: a tool for each operation of a Swagger 2 or OpenAPI 3 description.

- A fault in one operation never stops the others.
- Credentials are added as a request is sent, and only for the API's own origin. The model and the log never hold them.
"""

from __future__ import annotations

import difflib
import logging
import os
import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, TypeAlias, Unpack
from urllib.parse import unquote

import httpx

from agent_core import ConfigurationError
from agent_core.extend import JSONObject, Shape
from agent_core.extend.plumbing import MaybeAwaitable, call_back, explains_arguments, in_thread

from ...errors import ToolError
from ...runtime.execution import Execution
from ...tools.groups import GroupOptions, ToolGroup
from ...tools.tool import Approval, DescribedTool, Tool, ToolContext
from .client import Secrets, checked_headers, credentials_of, exchange, origin, telling_headers, value_of
from .description import Description, as_object, as_text, is_url
from .operations import Entry, entries_of, key_places, operation_of, server_of
from .requests import READING_METHODS, VARIABLE, Operation, build

logger = logging.getLogger("agent_tools")

_MAX_SHOWN_TOOLS = 30
_MAX_SHOWN_CHARS = 50_000
_NO_SERVER = "The API's description does not say where its server is. Pass base_url, or --openapi-url."

Headers: TypeAlias = Mapping[str, str] | Callable[[Any], MaybeAwaitable[Mapping[str, str]]]


@explains_arguments
def openapi(
    spec: str | os.PathLike[str] | Mapping[str, Any],
    base_url: str | None = None,
    headers: Headers | None = None,
    include: Iterable[str] | None = None,
    *,
    name: str | None = None,
    needs_approval: Approval = True,
    max_bytes: int = 10 * 2**20,
    **options: Unpack[GroupOptions],
) -> ToolGroup:
    """A group with a tool for each operation of an HTTP API. A large one is deferred behind tool search.

    Args:
        spec: A Swagger 2 or OpenAPI 3 description, in JSON or YAML: a path, a URL or a dict.
        base_url: Replaces every server that the description names, with its path.
        headers: Sent with each request, and hidden from the model. A dict, or a function of the run's ``deps``.
        include: The operationIds and tags to offer. By default, all.
        name: The group's name. By default it is made from the API's title.
        needs_approval: For the operations that are not GET, HEAD or OPTIONS.
        max_bytes: The largest response that is read.
    """
    base = None if base_url is None else _server(str(base_url))
    if base_url is not None and base is None:
        raise ConfigurationError("base_url must begin with http:// or https://. A login goes in headers.")
    fixed = {} if headers is None or callable(headers) else checked_headers(headers)
    source = _server(spec) if isinstance(spec, str) else None
    description = Description(spec, fixed if base and source and origin(source) == origin(base) else {})
    entries = entries_of(description)
    api = _Api(description, entries, base, headers if callable(headers) else fixed, max_bytes)
    chosen, tools = _included(entries, include), []
    for entry in chosen:
        try:
            tools.append(api.tool(entry, needs_approval))
        except (TypeError, ValueError, AttributeError, RecursionError) as error:
            logger.warning("The operation %s %s is left out: %s", entry.method, entry.path, error)
    if description.unresolved:
        references = ", ".join(sorted(description.unresolved)[:5])
        logger.warning("References that lead outside the API's description, or nowhere, are left open: %s", references)
    title = as_text(as_object(description.data.get("info")).get("title"), 60) or "API"
    tags = list(dict.fromkeys(tag for entry in chosen for tag in entry.tags))
    is_large = len(tools) > _MAX_SHOWN_TOOLS or sum(len(str(each.parameters)) for each in tools) > _MAX_SHOWN_CHARS
    defaults = GroupOptions(label=title, description=", ".join(tags[:12]), category="api", deferred=is_large)
    words = [word for word in re.findall(r"\w\w+", title.lower()) if word != "api"][:3]
    group = ToolGroup(name or "_".join([*words, "api"]), tools, **defaults | options)
    group.source = "OpenAPI"
    return group


class _Api:
    """What the tools of one description share."""

    def __init__(
        self, description: Description, entries: list[Entry], base: httpx.URL | None, headers: Headers, max_bytes: int
    ) -> None:
        self._servers = {entry.name: base or _server_of(description, entry) for entry in entries}
        self._home = base or _server_of(description) or next(filter(None, self._servers.values()), None)
        if entries and not self._home:
            logger.warning(_NO_SERVER)
        self._description, self._headers, self._max_bytes = description, headers, max_bytes
        self._routes = [(entry.method, re.split("[?#]", entry.path)[0]) for entry in entries]
        self._keys = key_places(description)
        self._supplied = {(place, key.lower()) for key, place in self._keys.items()}
        if not callable(headers):
            credentials = credentials_of(headers, self._keys)
            self._supplied |= {("header", name.lower()) for name in credentials.headers}
            self._supplied |= {("cookie", name.lower()) for name in credentials.cookies}

    def tool(self, entry: Entry, needs_approval: Approval) -> Tool:
        operation, schema = operation_of(self._description, entry, self._supplied, callable(self._headers))
        only_reads = entry.method in READING_METHODS
        return DescribedTool(
            entry.name,
            entry.summary,
            Shape(schema),
            partial(self._call, operation, self._servers[entry.name]),
            result_schema={},
            needs_approval=None if only_reads else needs_approval,
            read_only=only_reads,
            idempotent=only_reads,
            untrusted=True,
            needs_deps=callable(self._headers),
        )

    async def _call(
        self, operation: Operation, server: httpx.URL | None, arguments: JSONObject, context: ToolContext
    ) -> Any:
        if not server or not self._home:
            raise ToolError(_NO_SERVER)
        given = await call_back(self._headers, context.deps) if callable(self._headers) else self._headers
        headers = checked_headers(given)
        credentials = credentials_of(headers if origin(server) == origin(self._home) else {}, self._keys)
        try:
            request = build(operation, arguments, server, credentials)
        except (UnicodeError, httpx.InvalidURL):
            raise ToolError(
                "The arguments cannot be sent: the address is too long, or a text is not Unicode."
            ) from None
        self._check_route(operation, request, server)
        response, content = await exchange(request, self._max_bytes, {**server.params, **credentials.query})
        secrets = Secrets({**server.params, **headers}, self._keys)
        if isinstance(context, Execution) and response.is_success:
            context.remark = telling_headers(response, secrets)
        return await in_thread(value_of, response, content, self._max_bytes, secrets)

    def _check_route(self, operation: Operation, request: httpx.Request, server: httpx.URL) -> None:
        """Many servers decode %2F before they route, so a slash in a value could reach an excluded operation."""
        sent = request.url.raw_path.decode().partition("?")[0]
        if "%2F" not in sent:
            return
        path = unquote(sent).removeprefix(server.path.rstrip("/")).rstrip("/")
        for method, route in self._routes:
            pattern = "[^/]+".join(map(re.escape, VARIABLE.split(route.rstrip("/"))[::2]))
            is_longer = route.count("/") > operation.path.count("/")
            if method == operation.method and is_longer and re.fullmatch(pattern, path):
                raise ToolError(f"A value in the path has a slash, with which the request could go to {route}.")


def _server(address: str) -> httpx.URL | None:
    try:
        url = httpx.URL(address)
    except httpx.InvalidURL:
        return None
    return url if is_url(address) and url.host and not url.userinfo and "{" not in address else None


def _server_of(description: Description, entry: Entry | None = None) -> httpx.URL | None:
    try:
        return _server(server_of(description, entry))
    except ValueError:  # It is no address.
        return None


def _included(entries: list[Entry], include: Iterable[str] | None) -> list[Entry]:
    if include is None:
        return entries
    wanted = {include} if isinstance(include, str) else set(include)
    known = {label for entry in entries for label in entry.labels}
    if unknown := sorted(map(str, wanted - known)):
        closest = ", ".join(difflib.get_close_matches(unknown[0], known, 3, 0))
        raise ConfigurationError(f"The API has no operationId or tag {unknown[0]!r}. The closest are: {closest}.")
    return [entry for entry in entries if entry.labels & wanted]
