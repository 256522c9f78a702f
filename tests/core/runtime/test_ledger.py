import asyncio
from decimal import Decimal
from unittest.mock import Mock

import pytest
from attrs import evolve

from agent_core import (
    Agent,
    Budget,
    BudgetError,
    ConfigurationError,
    Context,
    GuardrailError,
    Hook,
    Message,
    Model,
    Prices,
    ProviderError,
    Summary,
    Text,
    Usage,
)
from agent_core.extend import Charge, charges_in, estimated_cost, total_cost
from agent_core.extend.storage import rewound
from agent_core.testing import ScriptedModel
from tests.core.context.test_context import chat

PRICES = Prices(input=2, output=8, cached=0.2, cache_write=2.5)


def model(name, usage=Usage(1000, 100), text="Fine", **options):  # noqa: B008
    """A model that always gives the same reply."""
    provider = ScriptedModel(*[Message("assistant", [Text(text)], usage=usage)] * 100)
    provider.model = name
    return Model(provider, **options)


def reloaded(context):
    return Context.from_json(context.to_json())


class Thrice(Hook):
    async def wrap_model_call(self, run, request, call_next):
        return [await call_next(request) for _ in range(3)][-1]


class Consult(Hook):
    """Runs another agent on the run's behalf, before each reply."""

    def __init__(self, agent, times=1):
        self.agent, self.times = agent, times

    async def after_render(self, run, request):
        for _ in range(self.times):
            await self.agent.arun("Well?", parent=run)


def test_cost_counts_each_kind_of_token_at_its_price():
    usage = Usage(1_000_000, 100_000, cached_tokens=500_000, cache_write_tokens=200_000)
    result = Agent(model("m", usage, prices=PRICES)).run("Hi")
    assert result.cost == Decimal("0.6") + Decimal("0.8") + Decimal("0.1") + Decimal("0.5")
    assert result.usage_by_model == {"scripted:m": usage}
    assert total_cost(charges_in(reloaded(result.context))) == result.cost
    assert Prices(input=2, output=8).cost(usage) == Decimal("2.8")


@pytest.mark.parametrize("unknown", [model("unpriced"), model("silent", None, prices=PRICES)])
def test_cost_is_never_a_guess(unknown):
    assert Agent(model("m", prices=PRICES), hooks=[Consult(Agent(unknown))]).run("Hi").cost is None


def test_listed_prices_are_those_of_genai_prices(server):
    genai_prices = pytest.importorskip("genai_prices")
    server.default = "Hi"
    expected = genai_prices.calc_price(genai_prices.Usage(input_tokens=10, output_tokens=5), "gpt-4o")
    assert Agent(server.model("openai", name="gpt-4o")).run("Hi", budget=Budget(cost=1)).cost == expected.total_price
    assert Agent(server.model("openai", name="gpt-4o", prices=Prices(0, 0))).run("Hi").cost == 0


def test_the_price_list_is_searched_once_for_a_model_that_it_lacks(monkeypatch):
    genai_prices = pytest.importorskip("genai_prices")
    calc_price = Mock(wraps=genai_prices.calc_price)
    monkeypatch.setattr(genai_prices, "calc_price", calc_price)
    charges = [Charge("openai:our-own-deployment", Usage(tokens, 5)) for tokens in (10, 20, 30)]
    assert [total_cost([charge]) for charge in charges] == [None, None, None]
    assert calc_price.call_count == 1


def test_every_call_is_entered_under_its_model():
    helper = Agent(model("helper", Usage(7, 1)))
    agent = Agent(model("main"), hooks=[Thrice()], compaction=Summary(500, model("writer", Usage(50, 5))))
    result = agent.run("Now", context=chat(6, 400))
    assert result.usage_by_model == {"scripted:writer": Usage(150, 15), "scripted:main": Usage(3000, 300)}
    assert result.usage == reloaded(result.context).usage == Usage(3150, 315)
    assert result.message.usage == Usage(1000, 100)
    result = Agent(model("main"), hooks=[Consult(Agent(model("middle"), hooks=[Consult(helper)]))]).run("Hi")
    assert list(result.usage_by_model) == ["scripted:helper", "scripted:middle", "scripted:main"]
    assert result.context.usage == Usage(2007, 201)


def test_a_reply_that_a_hook_kept_is_paid_for_once():
    class Cache(Hook):
        kept = None

        async def wrap_model_call(self, run, request, call_next):
            self.kept = self.kept or await call_next(request)
            return self.kept

    agent = Agent(model("m", prices=PRICES), hooks=[Cache()])
    first = agent.run("Hi")
    second = agent.run("Hi", context=first.context)
    assert (second.usage, second.cost, reloaded(second.context).usage) == (Usage(), 0, first.usage)


def test_a_hook_that_builds_a_new_reply_does_not_hide_the_call():
    class Replace(Hook):
        def after_model_call(self, run, reply):
            return Message.assistant("Other")

    assert Agent(model("m"), hooks=[Replace()]).run("Hi").context.usage == Usage(1000, 100)


def test_a_call_whose_reply_is_refused_still_counts():
    class Refuse(Hook):
        def after_model_call(self, run, reply):
            raise GuardrailError("No.")

    with pytest.raises(GuardrailError) as caught:
        Agent(model("m"), hooks=[Refuse()]).run("Hi")
    context = reloaded(caught.value.context)
    assert (context.messages, context.usage) == ((Message.user("Hi"),), Usage(1000, 100))
    later = Agent(model("m")).run("Again", context=context)
    assert (later.usage, later.context.usage, later.context.state) == (Usage(1000, 100), Usage(2000, 200), {})
    assert rewound(context, 0).usage == Usage()


@pytest.mark.parametrize("budget", [{"tokens": 250}, {"cost": "0.0005"}])
def test_a_conversations_budget_remembers_unreported_usage(budget):
    agent = Agent(model("m", None, prices=PRICES), budget=Budget(**budget, scope="conversation"))
    context = agent.run("x" * 400).context
    context = agent.run("x" * 400, context=reloaded(context)).context
    assert context.usage == Usage()
    with pytest.raises(BudgetError):
        agent.run("More", context=reloaded(context))


def test_a_budget_estimates_replies_that_were_stored_with_no_estimate():
    old = Context([Message.user("x" * 4000), evolve(Message.assistant("Yes"), provider="p", model="m")])
    with pytest.raises(BudgetError, match="1,000 tokens"):
        Agent(model("m")).run("Hi", context=old, budget=Budget(500, scope="conversation"))


@pytest.mark.parametrize("budget", [Budget(3000), Budget(cost=0.008)])
def test_a_budget_binds_the_whole_tree_as_it_runs(budget):
    inner, main = model("inner", prices=PRICES), model("main", prices=PRICES)
    middle = Agent(main, hooks=[Consult(Agent(inner), times=50)])
    with pytest.raises(BudgetError) as caught:
        Agent(main, hooks=[Consult(middle)]).run("Hi", budget=budget)
    assert (len(inner.provider.requests), len(main.provider.requests)) == (3, 0)
    assert caught.value.context.usage == Usage(3000, 300)


def test_a_budget_binds_a_hooks_calls_and_summaries():
    main, writer = model("main"), model("writer")
    with pytest.raises(BudgetError):
        Agent(main, hooks=[Thrice()], budget=Budget(2000)).run("Hi")
    with pytest.raises(BudgetError):
        Agent(main, compaction=Summary(500, writer), budget=Budget(2000)).run("Hi", context=chat(60, 400))
    assert (len(main.provider.requests), len(writer.provider.requests)) == (2, 2)


def test_a_runs_budget_stands_in_place_of_the_agents():
    agent = Agent(model("m"), hooks=[Thrice()], budget=Budget(1))
    assert agent.run("Hi", budget=Budget(5000)).status == "done"
    with pytest.raises(BudgetError):
        agent.run("Hi")


@pytest.mark.parametrize("place", ["model", "fallbacks", "compaction"])
def test_a_money_budget_needs_every_price_at_the_start(place):
    priced, unpriced = model("priced", prices=PRICES), model("unpriced")
    options = {"model": unpriced, "fallbacks": [unpriced], "compaction": Summary(500, unpriced)}
    with pytest.raises(ConfigurationError, match="price of scripted:unpriced"):
        Agent(**{"model": priced, place: options[place]}).run("Hi", budget=Budget(cost=1))
    assert priced.provider.requests == unpriced.provider.requests == []


def test_a_cancelled_stream_is_charged_an_estimate():
    async def main():
        async with Agent(model("m", text="one two", prices=PRICES)).astream("x" * 400) as events:
            async for _ in events:
                events.cancel()
        return events.context

    (charge,) = charges_in(asyncio.run(main()))
    assert (charge.usage, charge.cost, charge.estimate) == (Usage(), None, Usage(100, 1))
    assert estimated_cost([charge]) == charge.estimated_cost == PRICES.cost(Usage(100, 1))


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("is_refused", "estimates"), [(False, [Usage(100, 0)]), (True, [])])
def test_a_call_that_is_stopped_before_its_first_word_is_charged_unless_it_waits_to_retry(
    stream, is_refused, estimates
):
    sent = asyncio.Event()

    class Silent(ScriptedModel):
        async def generate(self, request):
            sent.set()
            if is_refused:
                raise ProviderError("Overloaded", retryable=True, retry_after=60)
            yield await asyncio.Future()

    async def main():
        agent = Agent(Model(Silent(), prices=PRICES))
        events = agent.astream("x" * 400)
        task = asyncio.ensure_future(anext(events) if stream else agent.arun("x" * 400))
        await sent.wait()
        task.cancel()
        try:
            await task
        except asyncio.CancelledError as error:
            return events.context if stream else error.context

    assert [charge.estimate for charge in charges_in(asyncio.run(main()))] == estimates


class Redact(Hook):
    def after_render(self, run, request):
        messages = [evolve(m, parts=[Text(m.text.replace("4111 1111", "####"))]) for m in request.messages]
        return evolve(request, messages=messages)


def test_a_summary_passes_the_hooks():
    writer = model("writer")
    long = "\n".join(f"Line {n} has the card 4111 1111 in it" for n in range(1000))
    context = Context([Message.user(long), Message.assistant("Noted")])
    Agent(model("m"), hooks=[Redact()], compaction=Summary(500, writer)).run("Now", context=context)
    sent = "".join(message.text for request in writer.provider.requests for message in request.messages)
    assert (sent.count("####"), "1111" in sent) == (1000, False)
    assert {request.purpose for request in writer.provider.requests} == {"summary"}


def test_preview_makes_no_call_when_a_summary_is_due(server):
    writer = model("writer")
    for summary in (Summary(500), Summary(500, writer)):
        body = Agent(server.model(), compaction=summary).preview("Now", context=chat(6, 400))
        assert "would write the summary" in str(body) and "Now" in str(body["messages"][-1])
    assert server.requests == writer.provider.requests == []


def test_a_summary_outlasts_a_change_of_model():
    writer, other = model("writer", text="The gist"), model("other")
    agent = Agent(model("m"), compaction=Summary(500, writer))
    context = agent.run("Now", context=chat(6, 400)).context
    agent.run("More", context=reloaded(context), model=other)
    assert len(writer.provider.requests) == 1
    assert "The gist" in other.provider.requests[0].messages[0].text
