"""Each wire format's rules for a history. They share no code with the encoders that they check."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from typing import Any

from agent_core.extend import JSONObject

_NAME = r"[A-Za-z_][A-Za-z0-9_-]{0,63}"
_DOCUMENT_NAME = r"(?!.*  )[A-Za-z0-9()\[\] -]{1,200}"


def check_request(format: str, body: JSONObject | bytes) -> None:
    """Raises AssertionError, naming the rule, if the provider would refuse the body.

    ``format`` is "openai", "openai-chat", "anthropic", "gemini", "bedrock" or "mistral".
    """
    data = json.loads(body) if isinstance(body, bytes) else body
    _require(not re.search("[\ud800-\udfff]", json.dumps(data, ensure_ascii=False)), "text holds a lone surrogate")
    _CHECKERS[format](data)


def _require(condition: object, rule: str) -> None:
    if not condition:
        raise AssertionError(rule)


class _Calls:
    """Pairs calls with their results."""

    def __init__(self, id_pattern: str) -> None:
        self._id_pattern = id_pattern
        self._seen: set[str] = set()
        self._open: list[str] = []

    def ask(self, call_id: str, name: str, arguments: Any) -> None:
        _require(re.fullmatch(self._id_pattern, call_id), f"the call id {call_id!r} is not allowed")
        _require(call_id not in self._seen, f"the call id {call_id!r} is used twice")
        _require(re.fullmatch(_NAME, name), f"the tool name {name!r} is not allowed")
        _require(isinstance(arguments, dict), f"the arguments of {call_id!r} are not a JSON object")
        self._seen.add(call_id)
        self._open.append(call_id)

    def answer(self, call_id: str, content: Any) -> None:
        _require(self._open[:1] == [call_id], f"the result {call_id!r} does not answer the next open call")
        _require(content, f"the result {call_id!r} is empty")
        del self._open[0]

    def none_open(self) -> None:
        _require(not self._open, f"the calls {self._open} are not followed by their results")


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return None


def _check_definitions(definitions: list[JSONObject], schema_key: str, choice: object) -> None:
    names = [definition["name"] for definition in definitions]
    _require(len(set(names)) == len(names), "two tools have one name")
    _require(definitions or not choice, "a tool choice is given without tools")
    for definition in definitions:
        _require(re.fullmatch(_NAME, definition["name"]), f"the tool name {definition['name']!r} is not allowed")
        _require(definition[schema_key].get("type") == "object", f"the schema of {definition['name']} is not an object")


def _check_chat(body: JSONObject, id_pattern: str = r".{1,40}") -> None:
    _require(body.get("tools") != [], "the list of tools is empty")
    _check_definitions([tool["function"] for tool in body.get("tools", ())], "parameters", body.get("tool_choice"))
    calls = _Calls(id_pattern)
    messages = [message for message in body["messages"] if message["role"] != "system"]
    _require(messages and messages[0]["role"] == "user", "the first message is not the user's")
    for message in messages:
        if message["role"] == "tool":
            calls.answer(message["tool_call_id"], message["content"])
            continue
        calls.none_open()
        _require(message.get("content") or message.get("tool_calls"), "a message is empty")
        for call in message.get("tool_calls", ()):
            calls.ask(call["id"], call["function"]["name"], _parsed(call["function"]["arguments"]))
    calls.none_open()


def _check_mistral(body: JSONObject) -> None:
    _check_chat(body, r"[A-Za-z0-9]{9}")
    roles = " ".join(message["role"] for message in body["messages"])
    _require("tool user" not in roles, "a user message follows a result directly")
    _require(not roles.endswith("assistant"), "the last message is the assistant's")


def _check_responses(body: JSONObject) -> None:
    functions = [tool for tool in body.get("tools", ()) if tool["type"] == "function"]
    _check_definitions(functions, "parameters", body.get("tool_choice"))
    calls, items = _Calls(r".{1,64}"), body["input"]
    _require(items, "the input is empty")
    for item, following in zip(items, [*items[1:], {"role": "user"}], strict=True):
        if item.get("type") == "function_call":
            calls.ask(item["call_id"], item["name"], _parsed(item["arguments"]))
        elif item.get("type") == "function_call_output":
            calls.answer(item["call_id"], item["output"])
        elif item.get("type") == "reasoning":
            _require(item.get("encrypted_content") or item.get("content"), "a reasoning item is only an id")
            _require(following.get("role") != "user", "a reasoning item lacks its following item")
        elif item.get("role") == "user":
            calls.none_open()
    calls.none_open()


def _check_anthropic(body: JSONObject) -> None:
    _check_definitions(
        [t for t in body.get("tools", ()) if "input_schema" in t], "input_schema", body.get("tool_choice")
    )
    _require(body.get("max_tokens") and body["messages"], "max_tokens or the messages are missing")
    calls = _Calls(r"[A-Za-z0-9_-]+")
    for position, message in enumerate(body["messages"]):
        _require(message["role"] == ("user", "assistant")[position % 2], "the roles do not alternate from the user's")
        _require(message["content"], "a message is empty")
        blocks = (
            [{"type": "text", "text": message["content"]}]
            if isinstance(message["content"], str)
            else message["content"]
        )
        if message["role"] == "assistant":
            calls.none_open()
        for block in blocks:
            if block["type"] == "tool_use":
                calls.ask(block["id"], block["name"], block["input"])
            elif block["type"] == "tool_result":
                calls.answer(block["tool_use_id"], block["content"])
            elif message["role"] == "user":
                calls.none_open()
            _require(block["type"] != "text" or block["text"].strip(), "a text block is blank")
            _require(block["type"] != "thinking" or block.get("signature"), "a thinking block has no signature")
    calls.none_open()


def _check_gemini(body: JSONObject) -> None:
    definitions = [d for tool in body.get("tools", ()) for d in tool.get("functionDeclarations", ())]
    _check_definitions(definitions, "parametersJsonSchema", body.get("toolConfig"))
    _require(body["contents"], "the contents are empty")
    asked: list[str] = []
    before = None
    for turn in body["contents"]:
        _require(turn["parts"], "a turn is empty")
        _require(turn["role"] == "user" or before == "user", "a model turn does not follow a user turn")
        answered = [part["functionResponse"] for part in turn["parts"] if "functionResponse" in part]
        _require([answer["name"] for answer in answered] == asked, "the results do not match the calls before them")
        _require(all(isinstance(answer["response"], dict) for answer in answered), "a result is not an object")
        _require(len(answered) in (0, len(turn["parts"])), "results share a turn with other parts")
        made = [part for part in turn["parts"] if "functionCall" in part]
        _require(not made or made[0].get("thoughtSignature"), "a turn's first call has no signature")
        for call in (part["functionCall"] for part in made):
            _require(
                re.fullmatch(_NAME, call["name"]) and isinstance(call.get("args", {}), dict), "a call is malformed"
            )
        asked, before = [part["functionCall"]["name"] for part in made], turn["role"]
    _require(before == "user", "the last turn is not the user's")


def _check_converse(body: JSONObject) -> None:
    config = body.get("toolConfig")
    _require(config is None or config["tools"], "the list of tools is empty")
    specifications = [tool["toolSpec"] for tool in (config or {}).get("tools", ()) if "toolSpec" in tool]
    _check_definitions([{**spec, **spec["inputSchema"]} for spec in specifications], "json", None)
    _require(all(spec.get("description") != "" for spec in specifications), "a tool's description is empty")
    _require(set((config or {}).get("toolChoice", ())) <= {"auto", "any", "tool"}, "the tool choice is unknown")
    _require(len(body["messages"]) % 2, "the last message is not the user's")
    calls = _Calls(r"[A-Za-z0-9_.:-]{1,64}")
    for position, message in enumerate(body["messages"]):
        _require(message["role"] == ("user", "assistant")[position % 2], "the roles do not alternate from the user's")
        _check_converse_message(message, calls)
    calls.none_open()
    blocks = [*body.get("system", ()), *(block for message in body["messages"] for block in message["content"])]
    _require(config or not any("toolUse" in block for block in blocks), "the history has calls, but no toolConfig")
    _require(all(block.get("text", "none").strip() for block in blocks), "a text block is blank")
    _require(sum("cachePoint" in block for block in blocks) <= 4, "there are more than four cache points")
    names = [block["document"]["name"] for block in blocks if "document" in block]
    _require(len(set(names)) == len(names), "two documents have one name")
    for name in names:
        _require(re.fullmatch(_DOCUMENT_NAME, name), f"the document name {name!r} is not allowed")


def _check_converse_message(message: JSONObject, calls: _Calls) -> None:
    kinds = {kind for block in message["content"] for kind in block}
    _require(kinds - {"cachePoint"}, "a message is empty")
    _require("document" not in kinds or "text" in kinds, "a document has no text beside it")
    if message["role"] == "assistant":
        calls.none_open()
        _require(kinds.isdisjoint(("image", "document", "video")), "the assistant has an attachment")
    for block in message["content"]:
        if "toolUse" in block:
            calls.ask(block["toolUse"]["toolUseId"], block["toolUse"]["name"], block["toolUse"]["input"])
        elif "toolResult" in block:
            content = [piece for piece in block["toolResult"]["content"] if piece.get("text", "none").strip()]
            calls.answer(block["toolResult"]["toolUseId"], content)
        elif message["role"] == "user":
            calls.none_open()
            _require("reasoningContent" not in block, "the user has reasoning")


_CHECKERS: dict[str, Callable[[JSONObject], None]] = {
    "openai": _check_responses,
    "openai-chat": _check_chat,
    "mistral": _check_mistral,
    "anthropic": _check_anthropic,
    "gemini": _check_gemini,
    "bedrock": _check_converse,
}
