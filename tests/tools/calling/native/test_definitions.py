"""Names and schemas are fitted to what each provider takes."""

from dataclasses import dataclass

from agent_tools import Tool, calls
from tests.support.replies import Reply, WireCall, call
from tests.support.tides import run


@dataclass
class Bed:
    title: str
    beds: "list[Bed]"


def test_a_schema_with_refs_is_fitted_to_gemini(server):
    def plant(bed: Bed | None):
        return bed.beds[0].title

    good = {"title": "a", "beds": [{"title": "b", "beds": []}]}
    result = run(server, "gemini", call("plant", bed=good | {"extra": 1}), call("plant", bed=good), tools=[plant])
    schema = server.bodies[0]["tools"][0]["functionDeclarations"][0]["parametersJsonSchema"]
    assert "title" in schema["$defs"]["Bed"]["properties"]
    assert [record.status for record in calls(result.context)] == ["error", "ok"]


def test_strict_mode_is_not_forced_on_open_schemas(server):
    def label(tags: dict[str, str], copies: int = 1):
        return [tags, copies]

    def closed(name: str): ...

    result = run(server, "openai", call("label", tags={"a": "b"}, copies=None), tools=[label, closed])
    assert [definition["strict"] for definition in server.bodies[0]["tools"][:2]] == [False, True]
    assert calls(result.context)[0].result == [{"a": "b"}, 1]


def test_dotted_or_over_long_tool_names_can_be_called(server):
    names = ["shed.open", "shed_open", "3d/print", "n" * 69 + "a", "n" * 69 + "b"]
    tools = [Tool.from_schema(name, "", {}, lambda _, name=name: name) for name in names]

    def call_each(request):
        return Reply(calls=[WireCall(definition["name"]) for definition in request.body["tools"][:-1]])

    assert [(c.name, c.result) for c in calls(run(server, "anthropic", call_each, tools=tools).context)] == [
        (n, n) for n in names
    ]


def test_each_alternative_of_a_union_at_the_top_stays_open(server):
    def action(name, takes):
        return {"allOf": [{"properties": {"do": {"const": name}}}, {"properties": {takes: {}}, "required": [takes]}]}

    made = Tool.from_schema("shed", "", {"oneOf": [action("open", "key"), action("paint", "colour")]}, str)
    run(server, "anthropic", tools=[made])
    assert server.bodies[0]["tools"][0]["input_schema"] == {
        "type": "object",
        "properties": {"do": {"anyOf": [{"const": "open"}, {"const": "paint"}]}, "key": {}, "colour": {}},
    }
