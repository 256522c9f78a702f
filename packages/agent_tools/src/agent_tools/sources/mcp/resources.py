"""A server's resources and prompts."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from agent_core import Media, Message, Text
from agent_core.extend import JSONObject

from ...errors import ToolError
from ...tools.tool import Tool, ToolOptions, tool
from .connection import Connect, reconnecting
from .results import item_of, joined, resource_item, showable
from .session import all_pages
from .status import MCPServerError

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
    result = await _ask(connect, lambda client: client.read_resource(uri))
    return [resource_item(content) for content in result.contents]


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
        item = item_of(message.content)
        messages.append(Message(message.role, (Text(item) if isinstance(item, str) else item,)))
    return messages


def resource_tools(server: str, connect: Connect, options: ToolOptions) -> dict[str, Tool]:
    """By their names without the server's."""

    async def listing() -> Any:
        """Lists the server's resources. Fill in the {parts} of a uri_template to make a URI."""
        return await _for_the_model(list_resources(connect))

    async def reading(uri: str) -> Any:
        """Reads one of the server's resources."""
        return joined([showable(item) for item in await _for_the_model(read_resource(connect, uri))])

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
        return await all_pages(fetch, kind)
    except MCPError as error:
        if error.code != METHOD_NOT_FOUND:  # Many servers have resources or templates, and not both.
            raise
        return []


def _described(items: list[Any], *fields: str) -> list[JSONObject]:
    wanted = {"name", "title", "description", *fields}
    return [item.model_dump(mode="json", include=wanted, exclude_none=True) for item in items]
