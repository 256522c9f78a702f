"""Real providers' responses, replayed over loopback HTTP through the public API."""

import base64
import json
from contextlib import suppress

import pytest

from agent_core import Agent, Context, ProviderError, TextDelta
from agent_tools import CallDelta, Tool, calls, supply
from tests.support.server import Raw
from tests.support.shared import read_records

FILES = {"openai_chat": "openai-chat", "openai_responses": "openai", "anthropic": "anthropic", "gemini": "gemini"}
FILES |= {"bedrock": "bedrock", "vertex": "vertex"}
COUNTS = {"openai_chat": 320, "openai_responses": 191, "anthropic": 194, "gemini": 262, "bedrock": 138, "vertex": 62}
HOSTS = {"api.groq.com": "groq", "api.mistral.ai": "mistral", "api.deepseek.com": "deepseek"}
OPAQUE = ("signature", "thoughtSignature", "thought_signature", "encrypted_content", "data", "redactedContent")
REASONING = ("reasoning", "reasoning_content", "thinking")


def records_of(file):
    if file == "vertex":
        return [record for record in read_records("recordings/gemini.jsonl") if "aiplatform" in record["host"]]
    return read_records(f"recordings/{file}.jsonl")


def replay(server, file, record):
    """The agent and its result. Its tools have no handlers, so the run pauses after the recorded reply."""
    names = {call["name"] for call in record["expect"].get("calls", ())} | {"unused"}
    provider = HOSTS.get(record["host"], "openai-chat") if file == "openai_chat" else FILES[file]
    model = server.model(provider, record["model"], max_retries=0)
    agent = Agent(model, tools=[Tool.from_schema(name, "", {"type": "object"}) for name in names])
    body = base64.b64decode(record["body"]) if "amazon.eventstream" in record["content_type"] else record["body"]
    server.script(Raw(body, record["status"], {"content-type": record["content_type"]}))
    if not record["stream"]:
        return agent, agent.run("Hello")
    events = list(agent.stream("Hello"))
    assert "".join(e.text for e in events if isinstance(e, TextDelta)) == events[-1].result.text, record["id"]
    for call in calls(events[-1].result.context):
        written = "".join(e.text for e in events if isinstance(e, CallDelta) and e.call_id == call.id)
        assert json.loads(written) == call.arguments, record["id"]
    return agent, events[-1].result


@pytest.mark.parametrize("file", FILES)
def test_every_record_gives_its_expected_meaning(server, file):
    records = records_of(file)
    assert len(records) == COUNTS[file]
    for record in records:
        expect = record["expect"]
        if "error" in expect:
            with pytest.raises(ProviderError) as caught:
                replay(server, file, record)
            assert expect["error"] in str(caught.value), record["id"]
            assert caught.value.status == record["status"]
            continue
        _, result = replay(server, file, record)
        made = zip(calls(result.context), expect["calls"], strict=True)
        got = {
            "text": result.text,
            "calls": [{"id": c.id if e["id"] else e["id"], "name": c.name, "arguments": c.arguments} for c, e in made],
            "input_tokens": result.usage.input_tokens,
            "output_tokens": result.usage.output_tokens,
        }
        assert got == expect, record["id"]
        assert Context.from_json(result.context.to_json()) == result.context


def sent_back(node):
    """The calls, signatures and reasoning anywhere in a request's history."""
    if isinstance(node, list):
        for item in node:
            yield from sent_back(item)
    elif isinstance(node, dict):
        for key in ("arguments", "input", "args"):
            if key in node and "name" in node:
                arguments = node[key]
                with suppress(TypeError, ValueError):
                    arguments = json.loads(arguments or "{}")
                yield "call", node["name"], json.dumps(arguments, sort_keys=True)
        for key, value in node.items():
            if key in OPAQUE and isinstance(value, str) and value:
                yield "opaque", value.replace("-", "+").replace("_", "/")  # Google's SDK re-encodes as URL-safe base64.
            elif key in REASONING and isinstance(value, str) and value:
                yield "reasoning", value
            elif key in ("call_id", "tool_call_id", "tool_use_id", "toolUseId") and value:
                yield "id", value
            else:
                yield from sent_back(value)


def history(body):
    return body.get("messages") or body.get("input") or body.get("contents")


def said_in(record):
    """The same things in a response, whether or not it was streamed."""
    text = record["body"].replace("-", "+").replace("_", "/")
    made = {("call", c["name"], json.dumps(c["arguments"], sort_keys=True)) for c in record["expect"]["calls"]}
    plain = "" if record["stream"] else json.dumps(json.loads(record["body"]))
    return lambda item: (
        item in made
        or (item[0] in ("opaque", "id") and item[1].replace("-", "+").replace("_", "/") in text)
        or (item[0] == "reasoning" and json.dumps(item[1]) in plain)
    )


@pytest.mark.parametrize("file", FILES)
def test_the_next_request_sends_back_what_the_recorded_one_did(server, file):
    records = {record["id"]: record for record in records_of(file)}
    compared = 0
    for record in records.values():
        name, _, number = record["id"].rpartition("#")
        following = records.get(f"{name}#{int(number) + 1}")
        if not following or "error" in record["expect"] or following["status"] != 200:
            continue
        agent, result = replay(server, file, record)
        context = Context.from_json(result.context.to_json())
        for call in calls(context):
            if call.status == "pending":  # A few replies ended abnormally, so their calls were refused.
                context = supply(context, call.id, "result")
        server.script("Done")
        agent.run(None if calls(context) else "And then?", context=context)
        new = set(sent_back(history(following["request"]))) - set(sent_back(history(record["request"])))
        wanted = set(filter(said_in(record), new))
        sent = history(server.bodies[-1])
        # The recording's client also copies a provider-side item's own id into its empty call_id.
        item_ids = {("id", item.get("id")) for item in sent}
        assert wanted <= set(sent_back(sent)) | item_ids, record["id"]
        compared += len(wanted)
    assert compared > (25 if file in ("bedrock", "vertex") else 50)
