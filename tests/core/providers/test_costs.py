from decimal import Decimal

import pytest

from agent_core import Agent, Budget, BudgetError, Model, Prices, Usage
from tests.support.replies import Reply, chunk
from tests.support.server import Raw, stream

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


def test_a_money_budget_halts_when_the_figure_does_not_come(server):
    with pytest.raises(BudgetError, match="cost of openrouter:acme/unlisted is not known"):
        Agent(router(server.script(billed())), output=int).run("Hi", budget=Budget(cost=1))
