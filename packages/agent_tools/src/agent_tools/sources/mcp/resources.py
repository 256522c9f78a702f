"""A server's resources and prompts."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from agent_core import Media, Message, Text
from agent_core.extend import JSONObject
from agent_core.extend.plumbing import in_thread

from ...errors import ToolError
from ...tools.tool import Tool, ToolOptions, tool
from .client import all_pages
from .connection import Connect, reconnecting
from .results import Contents, content_of, items_of, joined, showable, with_address
from .transports import MCPServerError

if TYPE_CHECKING:
    from mcp import Client

T = TypeVar("T")


async def list_resources(connect: Connect) -> list[JSONObject]:
    async def read(client: Client) -> list[Any]:
        if client.server_capabilities.resources is None:
            return []
        resources = await _all_of(client.list_resources, "resources")
        return resources + await _all_of(client.list_resource_templates, "resource_templates")

    return _described(await _ask(connect, read), "uri", "uri_template", "mime_type")


async def read_resource(connect: Connect, uri: str) -> list[str | Media]:
    return await in_thread(list, map(content_of, await _contents(connect, uri)))


async def _contents(connect: Connect, uri: str) -> list[Contents]:
    return (await _ask(connect, lambda client: client.read_resource(uri))).contents


async def list_prompts(connect: Connect) -> list[JSONObject]:
    async def read(client: Client) -> list[Any]:
        if client.server_capabilities.prompts is None:
            return []
        return await _all_of(client.list_prompts, "prompts")

    return _described(await _ask(connect, read), "arguments")


async def get_prompt(connect: Connect, name: str, arguments: Mapping[str, Any]) -> list[Message]:
    texts = {key: str(value) for key, value in arguments.items()}
    result = await _ask(connect, lambda client: client.get_prompt(name, texts))
    messages = []
    for message in result.messages:
        parts = (Text(item) if isinstance(item, str) else item for item in items_of(message.content))
        messages.append(Message(message.role, tuple(parts)))
    return messages


def resource_tools(server: str, connect: Connect, options: ToolOptions) -> dict[str, Tool]:
    """By their names without the server's."""

    async def listing() -> Any:
        """Lists the server's resources. Fill in the {parts} of a uri_template to make a URI."""
        return await _for_the_model(list_resources(connect))

    async def reading(uri: str) -> Any:
        """Reads one of the server's resources."""
        contents = await _for_the_model(_contents(connect, uri))
        if [resource.uri for resource in contents] == [uri]:
            return await in_thread(lambda: joined([showable(content_of(contents[0]))]))
        return await in_thread(lambda: joined([item for resource in contents for item in with_address(resource)]))

    functions: dict[str, Callable[..., Any]] = {"list_resources": listing, "read_resource": reading}
    return {name: tool(function, name=f"{server}__{name}", **options) for name, function in functions.items()}


async def _for_the_model(request: Awaitable[T]) -> T:
    try:
        return await request
    except MCPServerError as error:
        raise ToolError(str(error)) from error


async def _ask(connect: Connect, request: Callable[[Client], Awaitable[T]]) -> T:
    return await reconnecting(connect, lambda connection: connection.ask(request))


async def _all_of(fetch: Callable[..., Awaitable[Any]], kind: str) -> list[Any]:
    from mcp.shared.exceptions import MCPError
    from mcp.types import METHOD_NOT_FOUND

    try:
        return [item for page in await all_pages(fetch, kind) for item in getattr(page, kind)]
    except MCPError as error:
        if error.code != METHOD_NOT_FOUND:  # Many servers have resources or templates, and not both.
            raise
        return []


def _described(items: list[Any], *fields: str) -> list[JSONObject]:
    wanted = {"name", "title", "description", *fields}
    return [item.model_dump(mode="json", include=wanted, exclude_none=True) for item in items]
