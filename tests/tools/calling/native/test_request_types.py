"""Our requests against the official SDKs' request types."""

from collections.abc import Mapping
from types import UnionType
from typing import Annotated, Any, Literal, NotRequired, Required, Union, get_args, get_origin, get_type_hints

import pydantic
import pytest
from anthropic.types.message_create_params import MessageCreateParams
from google.genai import types as gemini
from openai.types.chat.completion_create_params import CompletionCreateParams
from openai.types.responses.response_create_params import ResponseCreateParams
from typing_extensions import is_typeddict

from agent_core import Agent, Media
from agent_tools import Toolbox
from tests.support.replies import Reply, WireCall
from tests.support.server import FORMATS


class GeminiRequest(pydantic.BaseModel, extra="forbid"):
    contents: list[gemini.Content]
    systemInstruction: gemini.Content
    tools: list[gemini.Tool]
    toolConfig: gemini.ToolConfig | None = None
    generationConfig: gemini.GenerationConfig


MODELS = {"openai": "gpt-5", "openai-chat": "gpt-5", "anthropic": "claude-opus-4-6", "gemini": "gemini-3-pro"}
TYPES = {"openai": ResponseCreateParams, "openai-chat": CompletionCreateParams, "anthropic": MessageCreateParams}


def fits(value, hint):
    """Whether JSON data is of an SDK's type, with no unknown key. pydantic would check an Iterable only lazily."""

    origin, args = get_origin(hint), get_args(hint)
    if origin in (Required, NotRequired, Annotated):
        return fits(value, args[0])
    if origin is Literal:
        return value in args
    if is_typeddict(hint):
        hints = get_type_hints(hint, include_extras=True)
        required = {name for name, inner in hints.items() if get_origin(inner) is Required}
        return (
            isinstance(value, dict)
            and required <= set(value) <= set(hints)
            and all(fits(v, hints[k]) for k, v in value.items())
        )
    if origin in (Union, UnionType):
        return any(fits(value, option) for option in args)
    if origin and issubclass(origin, Mapping):
        return isinstance(value, dict)
    if origin and args:
        return isinstance(value, list) and all(fits(item, args[0]) for item in value)
    return hint in (Any, object) or isinstance(value, (int, float) if hint is float else hint)


def tide(port: str):
    """Finds the tide."""
    return {"high": port}


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("choice", ["auto", "none", "required", "tide"])
def test_a_full_conversation_fits_the_sdks_types(server, format, choice):
    made = [WireCall("tide", {"port": "X"}, "a"), WireCall("tyde", id="b")]
    server.script(Reply("Checking", made, reasoning="Hm"), "1", "2")
    settings = {"max_tokens": 2000, "stop": ["END"], "seed": 1, "reasoning": "low"}
    if format != "anthropic":  # Its SDK has dropped the sampling settings, which the recorded requests hold.
        settings |= {"temperature": 0.5, "top_p": 0.9}
    tools = Toolbox([tide], choice=choice)
    agent = Agent(
        server.model(format, MODELS[format]), instructions="Help.", tools=tools, output=int, settings=settings
    )
    files = [
        Media.from_bytes(b"x", "image/png"),
        Media.from_url("https://example.com/a.png"),
        Media.from_bytes(b"x", "application/pdf"),
    ]
    list(agent.stream("More", context=agent.run(["Look", *files]).context))
    assert len(server.requests) == 3
    for request in server.requests:
        if format == "gemini":
            GeminiRequest.model_validate_json(request.raw)
        else:
            body = request.body
            for message in body["messages"] if format == "openai-chat" else ():
                message.pop("reasoning_content", None)  # Not OpenAI's; it goes back only to a server that sent it.
            assert fits(body, TYPES[format])
            assert not fits(body | {"tools": [{"name": "tide", "schema": {}}]}, TYPES[format])
