from decimal import Decimal

import genai_prices
import httpx
import pytest

from agent_core import Agent, Budget, BudgetError, Context, Model, Prices, ProviderError, Usage
from agent_core._internal.jsonio import merge
from agent_core.extend import charges_in, total_cost
from agent_core.extend.storage import likely_cost
from tests.support.replies import Reply, chunk
from tests.support.server import Raw, stream, stream_in

CHAT_USAGE = {"prompt_tokens": 100, "completion_tokens": 5}
CACHE = {"cached_tokens": 30, "cache_write_tokens": 60}
WITH_CACHE_WRITES = {
    "anthropic": {
        "input_tokens": 10,
        "output_tokens": 5,
        "cache_read_input_tokens": 30,
        "cache_creation_input_tokens": 60,
    },
    "openai": {"input_tokens": 100, "output_tokens": 5, "input_tokens_details": CACHE},
    "openai-chat": CHAT_USAGE | {"prompt_tokens_details": CACHE},
}


def billed(**usage):
    return Raw(Reply("Hi").body("openai-chat") | {"usage": CHAT_USAGE | usage})


def router(server, **options):
    return Model("openrouter:acme/unlisted", base_url=server.url, api_key="key", **options)


@pytest.mark.parametrize("format", WITH_CACHE_WRITES)
def test_cache_writes_are_counted_within_the_input(server, format):
    server.script(Raw(Reply("Hi").body(format) | {"usage": WITH_CACHE_WRITES[format]}))
    assert Agent(server.model(format)).run("Hi").usage == Usage(100, 5, cached_tokens=30, cache_write_tokens=60)


@pytest.mark.parametrize(
    ("usage", "cost"),
    [
        ({"cost": 4e-05, "cost_details": {"upstream_inference_cost": 4e-05}}, Decimal("0.00004")),
        ({"cost": 0.001, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.02}}, Decimal("0.021")),
        ({"cost": 0}, 0),
        ({"cost": 0, "is_byok": True}, None),
        ({"cost": {"total": 1}}, None),
    ],
)
def test_a_routers_own_figure_is_the_cost(server, usage, cost):
    last = chunk() | {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}], "usage": CHAT_USAGE | usage}
    agent = Agent(router(server.script(billed(**usage), stream(chunk(content="Hi"), last))), budget=Budget(cost=1))
    assert agent.run("Hi").cost == list(agent.stream("Hi"))[-1].result.cost == cost


def test_given_prices_come_before_the_routers_figure(server):
    assert Agent(router(server.script(billed(cost=5)), prices=Prices(10_000, 0))).run("Hi").cost == 1


def test_a_call_with_no_price_halts_later_turns_until_the_model_has_prices(server):
    server.default = billed()
    budget = Budget(cost=3, scope="conversation")
    first = Agent(router(server), budget=budget).run("Hi")
    with pytest.raises(BudgetError, match="cost of openrouter:acme/unlisted is not known"):
        Agent(router(server), budget=budget).run("More", context=first.context)

    priced = Agent(router(server, prices=Prices(20_000, 0)), budget=budget)
    second = priced.run("More", context=first.context)
    with pytest.raises(BudgetError, match=r"has cost \$4"):
        priced.run("More", context=second.context)
    assert len(server.requests) == 2


def test_a_money_budget_halts_when_the_figure_does_not_come(server):
    with pytest.raises(BudgetError, match="cost of openrouter:acme/unlisted is not known"):
        Agent(router(server.script(billed())), output=int).run("Hi", budget=Budget(cost=1))


LISTED = {
    "anthropic": "claude-opus-5-5",
    "bedrock": "us.anthropic.claude-sonnet-5",
    "gemini": "gemini-3.5-flash-lite",
    "openai": "gpt-6.1-sol",
    "openai-chat": "gpt-6.1-sol",
}
SELLERS = {"bedrock": "aws", "gemini": "google", "openai-chat": "openai"}
SEARCH = {"type": "web_search_call", "id": "ws", "action": {"type": "search"}}
HOUR = {"cache_creation_input_tokens": 1000, "cache_creation": {"ephemeral_1h_input_tokens": 1000}}
HOUR_COUNTS = {"input_tokens": 1010, "cache_write_tokens": 1000, "cache_write_1h_tokens": 1000}
HOUR_ON_BEDROCK = {"cacheWriteInputTokens": 1000, "cacheDetails": [{"ttl": "1h", "inputTokens": 1000}]}
COMPACTION = {"iterations": [{"type": "compaction", "input_tokens": 900, "output_tokens": 95}, {"type": "message"}]}
GROUNDED = {"content": {"parts": []}, "finishReason": "STOP", "groundingMetadata": {"webSearchQueries": ["a", "b"]}}


def listed(format, terms=None, **counts):
    usage = genai_prices.Usage(**{"input_tokens": 10, "output_tokens": 5, **counts})
    seller = SELLERS.get(format, format)
    return genai_prices.calc_price(usage, LISTED[format], provider_id=seller, price_context=terms).total_price


def response(format, fields):
    """A reply of 10 tokens in and 5 out, with these fields, plain or streamed as the request asks."""
    body, events = merge(Reply("Hi").body(format), fields), Reply("Hi").events(format)
    match format:
        case "anthropic":
            events[-2] = merge(events[-2], fields)
        case "bedrock":
            events[-1] = merge(events[-1], {"metadata": fields})
        case "openai":
            events[-1]["response"] = body
        case "openai-chat":
            events.insert(-1, body | {"choices": []})
        case "gemini":
            body["candidates"] = body["candidates"][-1:]
            events = [body]
    return lambda request: stream_in(format, events) if request.streamed else Raw(body)


@pytest.mark.parametrize(
    ("format", "fields", "billed_as"),
    [
        ("openai", {"service_tier": "flex"}, {"terms": {"service_tier": "flex"}}),
        ("openai-chat", {"service_tier": "priority"}, {"terms": {"service_tier": "priority"}}),
        ("anthropic", {"usage": {"speed": "fast"}}, {"terms": {"speed": "fast"}}),
        ("anthropic", {"usage": HOUR}, HOUR_COUNTS),
        ("bedrock", {"usage": HOUR_ON_BEDROCK}, HOUR_COUNTS),
        ("anthropic", {"usage": COMPACTION}, {"input_tokens": 910, "output_tokens": 100}),
        ("anthropic", {"usage": {"server_tool_use": {"web_search_requests": 2}}}, {"web_searches": 2}),
        ("openai", {"output": [SEARCH, SEARCH | {"id": "2", "action": {"type": "open_page"}}]}, {"web_searches": 1}),
        ("gemini", {"candidates": [GROUNDED]}, {"web_searches": 2}),
        ("gemini", {"usageMetadata": {"toolUsePromptTokenCount": 500}}, {"input_tokens": 510}),
        ("openai-chat", {"usage": {"total_tokens": 110}}, {"output_tokens": 100}),
    ],
)
def test_all_that_is_billed_is_priced_plain_streamed_and_reloaded(server, format, fields, billed_as):
    server.default = response(format, fields)
    agent = Agent(server.model(format, LISTED[format]))
    for result in (agent.run("Hi"), list(agent.stream("Hi"))[-1].result):
        reloaded = Context.from_json(result.context.to_json())
        assert result.cost == total_cost(charges_in(reloaded)) == listed(format, **billed_as) != listed(format)


@pytest.mark.parametrize(
    ("format", "fields", "gap"),
    [
        ("openai", {"service_tier": "platinum"}, "service_tier=platinum"),
        ("openai", {"output": [{"type": "code_interpreter_call", "id": "c"}]}, "code_executions"),
        ("anthropic", {"usage": {"server_tool_use": {"fax_requests": 1}}}, "fax_requests"),
        ("anthropic", {"usage": {"iterations": [{"type": "advisor_message", "model": "unlisted"}]}}, "tokens"),
        ("bedrock", {"performanceConfig": {"latency": "optimized"}}, "latency=optimized"),
    ],
)
def test_what_has_no_price_makes_the_cost_unknown_and_halts_a_budget(server, format, fields, gap):
    server.default = response(format, fields)
    model = server.model(format, LISTED[format])
    result = Agent(model).run("Hi")
    assert (result.cost, likely_cost(result.charges[0])) == (None, listed(format))
    with pytest.raises(BudgetError, match=f"no price for {gap}"):
        Agent(model, output=int).run("Hi", budget=Budget(cost=1))


@pytest.mark.parametrize(
    ("usage", "fees", "cost"),
    [
        (HOUR, {}, "2.02"),
        (COMPACTION, {}, "1.11"),
        ({"server_tool_use": {"web_search_requests": 2}}, {"web_searches": 3}, "6.02"),
        ({"server_tool_use": {"web_search_requests": 2}}, {}, "0.04"),
        ({"server_tool_use": {"fax_requests": 2}}, {}, None),
    ],
)
def test_given_prices_cover_all_that_is_billed(server, usage, fees, cost):
    server.script(response("anthropic", {"usage": usage}))
    model = server.model("anthropic", LISTED["anthropic"], prices=Prices(1000, 2000, cache_write=1250, fees=fees))
    result = Agent(model).run("Hi")
    assert (
        result.cost == total_cost(charges_in(Context.from_json(result.context.to_json()))) == (cost and Decimal(cost))
    )


@pytest.mark.parametrize(
    ("format", "fields", "url"),
    [
        ("anthropic", {"usage": {"inference_geo": "us"}}, "https://api.anthropic.com/v1"),
        ("openai", {}, "https://eu.api.openai.com/v1"),
        ("gemini", {}, "https://us-east5-aiplatform.googleapis.com/v1"),
        ("gemini", {}, "https://aiplatform.eu.rep.googleapis.com/v1"),
    ],
)
def test_a_call_in_one_region_is_estimated_above_the_list_and_keeps_to_a_budget(format, fields, url):
    body = merge(Reply("Hi").body(format), fields)
    client = httpx.AsyncClient(transport=httpx.MockTransport(lambda _: httpx.Response(200, json=body)))
    agent = Agent(Model(f"{format}:{LISTED[format]}", base_url=url, api_key="key", http_client=client))
    result = agent.run("Hi")
    assert (result.cost, result.estimated_cost) == (None, listed(format) * Decimal("1.1"))
    assert agent.run("More", context=result.context, budget=Budget(cost=1, scope="conversation")).status == "done"


def test_a_vendors_host_decides_whose_prices_hold():
    body = Reply("Hi").body("openai-chat")
    client = httpx.AsyncClient(transport=httpx.MockTransport(lambda _: httpx.Response(200, json=body)))
    name, usage = "openai/gpt-oss-120b", genai_prices.Usage(input_tokens=10, output_tokens=5)
    model = Model(f"openai-chat:{name}", base_url="https://api.groq.com/openai/v1", api_key="key", http_client=client)
    cost = Agent(model).run("Hi", budget=Budget(cost=1)).cost
    assert cost == genai_prices.calc_price(usage, name, provider_id="groq").total_price


FAILURES = {
    "openai": {"status": "failed", "error": {"code": "server_error", "message": "It broke."}},
    "openai-chat": {"choices": [{"finish_reason": "error"}]},
    "anthropic": {"content": None},
    "gemini": {"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]},
    "bedrock": {"stopReason": "malformed_tool_use"},
}


@pytest.mark.parametrize("format", FAILURES)
def test_the_usage_of_a_failed_reply_counts(server, format):
    failed = Raw(Reply("Hi").body(format) | FAILURES[format])
    result = Agent(server.script(failed, "Hi").model(format, LISTED[format])).run("Hi")
    assert (result.usage.input_tokens, result.cost) == (20, 2 * listed(format))
    with pytest.raises(ProviderError) as caught:
        Agent(server.script(failed).model(format, LISTED[format], max_retries=0)).run("Hi")
    assert total_cost(charges_in(caught.value.context)) == listed(format)


def test_failed_replies_spend_the_budget(server):
    server.default = Raw(Reply("Hi").body("gemini") | FAILURES["gemini"])
    with pytest.raises(BudgetError):
        Agent(server.model("gemini")).run("Hi", budget=Budget(20))
    assert len(server.requests) == 2


def test_a_cut_stream_counts_its_input_and_leaves_the_cost_unknown(server):
    server.script(stream(*Reply("Hello there").events("anthropic")[:4]), "Hi")
    result = Agent(server.model("anthropic", LISTED["anthropic"])).run("Hi")
    assert (result.usage.input_tokens, result.cost) == (20, None)


@pytest.mark.parametrize("format", LISTED)
@pytest.mark.parametrize("written", ["text", "reasoning"])
def test_what_a_broken_stream_had_written_spends_the_budget(server, format, written):
    events = Reply(**{written: "word " * 800}, piece=100).events(format)
    server.default = stream_in(format, events[:30])
    with pytest.raises(BudgetError) as caught:
        list(Agent(server.model(format, LISTED[format])).stream("Hi", budget=Budget(500)))
    (charge,) = charges_in(caught.value.context)
    assert 500 < charge.estimate.output_tokens < 800 and total_cost([charge]) is None


def test_a_fallback_is_not_asked_once_a_failure_has_spent_the_budget(server):
    server.script(Raw(Reply("Hi").body("gemini") | FAILURES["gemini"]))
    with pytest.raises(BudgetError):
        Agent(server.model("gemini", max_retries=0), fallbacks=[server.model()]).run("Hi", budget=Budget(10))
    assert len(server.requests) == 1
