"""Real providers' responses, replayed over loopback HTTP through the public API."""

import base64
import json
import re
from collections import Counter
from contextlib import suppress
from functools import partial

import genai_prices
import httpx
import pytest
from botocore.eventstream import EventStreamBuffer
from genai_prices.data import providers

from agent_core import Agent, Context, ProviderError, TextDelta
from agent_core.extend import charges_in, total_cost
from agent_tools import CallDelta, Tool, calls, supply
from tests.support.server import Raw
from tests.support.shared import read_records

FILES = {"openai_chat": "openai-chat", "openai_responses": "openai", "anthropic": "anthropic", "gemini": "gemini"}
FILES |= {"bedrock": "bedrock", "vertex": "vertex"}
COUNTS = {"openai_chat": 320, "openai_responses": 191, "anthropic": 194, "gemini": 262, "bedrock": 138, "vertex": 62}
HOSTS = {"api.groq.com": "groq", "api.mistral.ai": "mistral", "api.deepseek.com": "deepseek"}
READERS = {
    "openai_chat": ("openai", "chat"),
    "openai_responses": ("openai", "responses"),
    "bedrock": ("aws", "default"),
}
READERS |= {"anthropic": ("anthropic", "default"), "gemini": ("google", "default")}
OPAQUE = ("signature", "thoughtSignature", "thought_signature", "encrypted_content", "data", "redactedContent")
REASONING = ("reasoning", "reasoning_content", "thinking")


def records_of(file):
    if file == "vertex":
        return [record for record in read_records("recordings/gemini.jsonl") if "aiplatform" in record["host"]]
    return read_records(f"recordings/{file}.jsonl")


def replay(server, file, record, **options):
    """The agent and its result. Its tools have no handlers, so the run pauses after the recorded reply."""
    names = {call["name"] for call in record["expect"].get("calls", ())} | {"unused"}
    provider = HOSTS.get(record["host"], "openai-chat") if file == "openai_chat" else FILES[file]
    model = server.model(provider, record["model"], max_retries=0, **options)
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
        # What Gemini reads for its own tools is billed as input, though its SDK counts it apart.
        for count in re.findall(r'"toolUsePromptTokenCount": (\d+)', record["body"])[-1:]:
            got["input_tokens"] -= int(count)
        assert got == expect, record["id"]
        assert Context.from_json(result.context.to_json()) == result.context


def raw_response(record):
    """A stream's events are laid over each other, so that the last of each count stands."""
    if not record["stream"]:
        return json.loads(record["body"])
    if "amazon.eventstream" in record["content_type"]:
        frames = EventStreamBuffer()
        frames.add_data(base64.b64decode(record["body"]))
        events = [json.loads(frame.payload) for frame in frames]
    else:
        events = [json.loads(data) for data in re.findall(r"^data: ?(\{.*)", record["body"], re.MULTILINE)]
    raw = {}
    for event in events:
        inner = event.get("response") or event.get("message") or event
        usage = inner.get("usage") or (inner.get("x_groq") or {}).get("usage") or {}
        usage = raw.get("usage", {}) | {name: count for name, count in usage.items() if count is not None}
        raw |= {name: value for name, value in inner.items() if value} | {"usage": usage}
    return raw


def listed_cost(file, record, raw):
    """What genai-prices makes of the raw response, or None if it does not list the model at that host."""
    metadata = raw.get("usageMetadata", {})
    tier = raw.get("service_tier") or metadata.get("trafficType", "").removeprefix("ON_DEMAND_").lower()
    owner, flavor = READERS[file]
    counts = {name: raw.get(name) for name in ("usage", "usageMetadata")}
    usage = genai_prices.extract_usage(counts, provider_id=owner, api_flavor=flavor).usage
    sellers = (seller.id for seller in providers if re.match(seller.api_pattern, f"https://{record['host']}/"))
    options = {"provider_id": next(sellers, owner), "price_context": {"service_tier": tier}}
    for name in (raw.get("model") or raw.get("modelVersion"), record["model"]):
        with suppress(LookupError, ValueError):  # One router's counts contradict each other.
            return genai_prices.calc_price(usage, name or record["model"], **options).total_price
    return None


def at_its_host(record):
    """Options by which the record seems to come from its own host. Nothing is sent there."""
    body = base64.b64decode(record["body"]) if "amazon.eventstream" in record["content_type"] else record["body"]
    response = partial(httpx.Response, 200, headers={"content-type": record["content_type"]}, content=body)
    client = httpx.AsyncClient(transport=httpx.MockTransport(lambda _: response()))
    return {"base_url": f"https://{record['host']}", "http_client": client}


def reason_to_differ(record, raw):
    """What was billed that genai-prices does not read from the response."""
    reasons = {
        "a router's own figure": "cost" in raw.get("usage", {}),
        "an advisor's tokens": "advisor_message" in record["body"],
        "searches": re.search(r'"(webSearchQueries|(web|file)_search_call)"|-search-', record["body"]),
        "another hosted tool": re.search(r'"(code_interpreter_call|executed_tools)"', record["body"]),
        "an unlisted tier": re.search(r'"(provisioned|optimized|ON_DEMAND_FLEX)"', record["body"]),
    }
    return next((reason for reason, applies in reasons.items() if applies), None)


@pytest.mark.parametrize("file", READERS)
def test_every_listed_record_costs_what_genai_prices_makes_of_it(server, file):
    outcomes = Counter()
    for record in records_of(file):
        if record["expect"].get("input_tokens") is None:
            continue
        raw = raw_response(record)
        if (listed := listed_cost(file, record, raw)) is None:
            continue
        _, result = replay(server, file, record, **at_its_host(record))
        assert total_cost(charges_in(Context.from_json(result.context.to_json()))) == result.cost, record["id"]
        reason = "equal" if result.cost == listed else reason_to_differ(record, raw)
        assert reason, (record["id"], result.cost, listed)
        assert result.cost is None or result.cost >= listed or reason == "a router's own figure", record["id"]
        outcomes[reason, "unknown" if result.cost is None else "known"] += 1
    print(dict(outcomes))
    assert outcomes["equal", "known"] > 0.85 * outcomes.total()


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
