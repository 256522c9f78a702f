import pytest

from agent_core import Agent, ConfigurationError, Context
from agent_core.testing import ScriptedModel
from agent_tools import Tool, Toolbox, ToolGroup, approve, calls, code_mode, handoff, set_group, tool
from tests.support.replies import call
from tests.support.server import FORMATS
from tests.tools.sources.support import ask, offered, run


def tide() -> str:
    return "high"


def test_each_conversation_has_its_own_switch():
    model = ScriptedModel("a", "b", "c")
    agent = Agent(model, tools=[ToolGroup("sea", [tide], enabled=False)])
    switched_on = Context.from_json(set_group(agent.run("Go").context, "sea", True).to_json())
    agent.run("Go", context=switched_on)
    agent.run("Go")
    assert [offered(request) for request in model.requests] == [[], ["tide"], []]


def test_the_switch_is_checked_again_when_a_call_runs():
    agent = Agent(ScriptedModel(ask("tide"), "Done"), tools=[ToolGroup("sea", [tool(tide, needs_approval=True)])])
    paused = agent.run("Go").context
    context = set_group(approve(paused, calls(paused)[0].id), "sea", False)
    assert "switched off" in calls(agent.run(context=context).context)[0].result


@pytest.mark.parametrize(
    ("options", "deps", "outcome"),
    [
        ({"permitted": lambda user: user == "admin"}, "admin", "high"),
        ({"permitted": lambda user: user == "admin"}, "guest", "not permitted"),
        ({"unavailable": "no licence"}, None, "no licence"),
    ],
)
def test_switching_on_overrides_neither_permission_nor_availability(options, deps, outcome):
    context = set_group(Context(), "sea", True)
    result = run([ToolGroup("sea", [tide], **options)], ask("tide"), deps=deps, context=context)
    assert outcome in calls(result.context)[0].result


def catalogue(**options):
    """1,000 tools: ten actions on a hundred kinds of record."""
    verbs = ["create", "delete", "list", "update", "archive", "export", "import", "share", "lock", "count"]
    nouns = ["invoice", "customer", "shippingLabel", *(f"thing{n}" for n in range(97))]
    schema = {"type": "object", "properties": {"id": {"type": "string"}}}
    tools = [
        Tool.from_schema(f"{verb}_{noun}", f"{verb} a record.", schema, lambda _, done=f"{verb} {noun}": done)
        for noun in nouns
        for verb in verbs
    ]
    return ToolGroup("records", tools, **options)


@pytest.mark.parametrize("format", FORMATS)
def test_with_1000_tools_the_first_request_is_under_a_twentieth(server, format):
    server.script("Done", call("search_tools", query="archiving invoices"), call("archive_invoice"), "Done")
    Agent(server.model(format), tools=[catalogue()]).run("Go")
    result = Agent(server.model(format), tools=[catalogue(deferred=True)]).run("Go")
    full, first, second, _ = (request.raw for request in server.requests)
    assert len(first) * 20 < len(full) and len(second) * 20 < len(full)
    assert b"archive_invoice" not in first
    assert calls(result.context)[1].result == "archive invoice"


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("export shipping labels", "export_shippingLabel"),
        ("lock_thing7", "lock_thing7"),
        ("Delete customers", "delete_customer"),
    ],
)
def test_found_tools_stay_loaded_in_that_conversation_only(query, best):
    model = ScriptedModel(ask("search_tools", query=query), "a", "b", "c")
    agent = Agent(model, tools=[tide, catalogue(deferred=True)])
    agent.run("More", context=Context.from_json(agent.run("Go").context.to_json()))
    agent.run("Go")
    before, after, later, elsewhere = map(offered, model.requests)
    assert before == elsewhere == ["tide", "search_tools"]
    assert after == later and after[2] == best and len(after) == 7


def test_loaded_tools_are_limited_to_the_latest():
    model = ScriptedModel([ask("search_tools", query=f"thing {n}") for n in range(20)], "Done")
    Agent(model, tools=[catalogue(deferred=True)]).run("Go")
    assert len(names := offered(model.requests[1])) == 41 and names[-1].endswith("thing19")


def test_search_does_not_reveal_a_group_that_is_not_permitted():
    groups = [catalogue(deferred=True, permitted=bool), ToolGroup("sea", [tide], deferred=True)]
    model = ScriptedModel(ask("search_tools", query="invoice"), "Done")
    assert calls(Agent(model, tools=groups).run("Go").context)[0].result.startswith("No tool fits")
    assert "records" not in str(model.requests[0].extra_body)


def test_a_deferred_tool_can_be_forced():
    model = ScriptedModel(ask("tide"), "Done")
    Agent(model, tools=Toolbox([ToolGroup("sea", [tide], deferred=True)], choice="tide")).run("Go")
    assert model.requests[0].extra_body["tool_choice"] == "tide"


async def is_admin(user):
    return user == "admin"


@pytest.mark.parametrize("permitted", [is_admin, lambda user: is_admin(user)])
@pytest.mark.parametrize("in_code", [False, True])
def test_an_async_permission_is_awaited(permitted, in_code):
    sea = ToolGroup("sea", [tide], permitted=permitted)
    tools, call = ([code_mode([sea])], ask("run_code", code="await tide()")) if in_code else ([sea], ask("tide"))
    statuses = [calls(run(tools, call, deps=user).context)[0].status for user in ("admin", "guest")]
    assert statuses == ["ok", "error"]


class Listing(ToolGroup):
    def __init__(self, listing, **options):
        super().__init__("sea", **options)
        self.listing = listing

    async def tools_for(self, deps, *, needed=False):
        return self.listing(needed)


def test_a_group_may_list_its_tools_with_a_generator():
    model = ScriptedModel(ask("tide"), "Done")
    result = Agent(model, tools=[Listing(lambda needed: map(tool, [tide]))]).run("Go")
    assert (offered(model.requests[0]), calls(result.context)[0].result) == (["tide"], "high")


def test_a_handoff_that_a_group_lists_late_is_refused():
    late = handoff(Agent(ScriptedModel(), name="pilot"), "Steers.")
    with pytest.raises(ConfigurationError, match="transfer_to_pilot"):
        Agent(ScriptedModel(ask("transfer_to_pilot"), "Done"), tools=[Listing(lambda needed: [late])]).run("Go")


@pytest.mark.parametrize("listing", [lambda needed: [tool(tide)], lambda needed: 1 / 0])
def test_a_turn_goes_without_its_chosen_tool_only_if_the_group_is_off(listing):
    agent = Agent(ScriptedModel("Low, I guess."), tools=Toolbox([Listing(listing)], choice="sea__tide"))
    with pytest.raises(ConfigurationError, match="needs a tool that is not there"):
        agent.run("Go")
    assert agent.run("Go", context=set_group(Context(), "sea", False)).status == "done"


def test_a_required_call_is_not_dropped_when_the_only_source_is_down():
    agent = Agent(ScriptedModel("Low, I guess."), tools=Toolbox([Listing(lambda needed: 1 / 0)], choice="required"))
    with pytest.raises(ConfigurationError, match="list none"):
        agent.run("Go")
    assert agent.run("Go", context=set_group(Context(), "sea", False)).status == "done"


def test_the_chosen_tool_of_a_slow_source_is_waited_for():
    started = []

    def listing(needed):
        started.extend([tool(tide, name="sea__tide")] if needed and not started else [])
        return list(started)

    model = ScriptedModel(ask("sea__tide"), "Done")
    Agent(model, tools=Toolbox([Listing(listing)], choice="sea__tide")).run("Go")
    assert model.requests[0].extra_body["tool_choice"] == "sea__tide"
