"""From a description to tools."""

import json
import re

import jsonschema
import pytest

from agent_core import Agent, ConfigurationError, Model
from agent_tools import approve, calls, openapi
from tests.support.server import FORMATS, Raw
from tests.support.shared import SHARED, require_shared
from tests.tools.sources.openapi.support import KEY, Api, described, operation, parameter
from tests.tools.sources.support import ask, run, use

NOWHERE = "http://127.0.0.1:9"
OPERATIONS = {
    "discord.json": 242,
    "example-file-uploads.json": 3,
    "example-parameters-style.json": 25,
    "example-schema-circular.json": 3,
    "github.json": 1234,
    "netlify.yaml": 174,
    "openai.json": 288,
    "petstore.yaml": 19,
    "slack.json": 174,
    "stripe-2022.json": 417,
    "twilio.json": 197,
}
YAML = """\
openapi: 3.0
info: {title: Café, version: 2024-01-31}
x-shared: &shared {in: query, required: true}
paths:
  /lamps:
    get:
      operationId: 404
      summary: Lampes du café, à 5 £ la pièce
      parameters:
        - {<<: *shared, name: on, schema: {type: string, enum: [on, no, 2024-01-31, 12:30, 007, 1, 1.10, true]}}
        - {<<: *shared, name: 7, required: false, schema: {type: object, properties: {1.10: {maximum: 1e3}}}}
      responses: {200: {description: =}}
"""


def body_of(schema, **schemas):
    spec = operation(method="post", body={"application/json": {"schema": schema}}, components={"schemas": schemas})
    (tool,) = openapi(spec, NOWHERE).tools
    return tool.parameters["properties"]["body"], lambda value: not tool.arguments.problems({"body": value})


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


@pytest.mark.parametrize(("name", "count"), OPERATIONS.items())
def test_every_operation_of_a_real_api_is_a_small_tool_that_each_provider_is_sent(name, count, caplog):
    require_shared()
    group = openapi(SHARED / "openapi" / f"{name}.gz", NOWHERE, deferred=False)
    assert len(group.tools) == count
    for tool in group.tools:
        assert re.fullmatch(r"[A-Za-z_][\w-]{0,63}", tool.name)
        assert len(json.dumps(tool.parameters)) < 25_000
    group.tools = sorted(group.tools, key=lambda tool: len(str(tool.parameters)))[-15:]
    for tool in group.tools:
        jsonschema.Draft202012Validator.check_schema(tool.parameters)
    for provider in (*FORMATS, "bedrock"):
        model = Model(f"{provider}:m", base_url=NOWHERE, api_key="test-key")
        sent = json.dumps(Agent(model, tools=[group]).preview("Hi"))
        assert all(f'"{tool.name}"' in sent for tool in group.tools)
    assert not caplog.records


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_yaml_is_read_as_people_mean_it(tmp_path, encoding):
    (tmp_path / "api.txt").write_text(YAML, encoding, newline="\r\n")
    (tool,) = openapi(tmp_path / "api.txt", NOWHERE).tools
    assert (tool.name, tool.description) == ("_404", "Lampes du café, à 5 £ la pièce\nGET /lamps")
    assert tool.parameters["required"] == ["on"]
    assert tool.parameters["properties"] == {
        "on": {"type": "string", "enum": ["on", "no", "2024-01-31", "12:30", "007", "1", "1.10", "true"]},
        "7": {"type": "object", "properties": {"1.10": {"maximum": 1000}}},
    }


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "No such file"),
        ("", 'no "paths"'),
        ("\n<!DOCTYPE html>\n<html>a: b: c</html>", "web page"),
        ("a: 1\nb: [\n}", "line 3"),
        ("a: *b", "no anchor"),
        ("[" * 100_000, "nest"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_file_that_is_no_description_is_refused_with_the_cause(tmp_path, text, cause):
    if text is not None:
        (tmp_path / "api.yaml").write_text(text)
    with pytest.raises(ConfigurationError, match=f"api.yaml cannot be read: .*{cause}"):
        openapi(str(tmp_path / "api.yaml"))


def test_a_description_behind_a_login_says_how_to_send_one(api):
    api.script(Raw({}, status=401), Raw(operation()))
    with pytest.raises(ConfigurationError, match=r"401.*base_url has the same host"):
        openapi(api.url, headers={"X-Key": KEY})
    assert len(openapi(api.url, api.url, {"X-Key": KEY}).tools) == 1
    assert [request.headers.get("x-key") for request in api.requests] == [None, KEY]


def test_every_operation_gets_a_name_of_its_own_whatever_is_included():
    ids = ["pets/list", "pets_list", "pets_list", None, "猫", "read_result", "x" * 99]
    spec = described({f"/{n}/{{id}}": {"get": {"operationId": name, "tags": [f"t{n}"]}} for n, name in enumerate(ids)})
    *names, long = [tool.name for tool in openapi(spec, NOWHERE).tools]
    assert names == ["pets_list_3", "pets_list", "pets_list_2", "get_3_id", "get_4_id", "read_result_2"]
    assert len(long) == 64
    assert [tool.name for tool in openapi(spec, NOWHERE, include=["pets/list", "t3"]).tools] == names[:4:3]
    with pytest.raises(ConfigurationError, match=r"'pets/lst'.*pets/list"):
        openapi(spec, NOWHERE, include="pets/lst")


def test_a_read_runs_unasked_and_anything_else_waits(api):
    spec = described({"/x": {method: {"operationId": method} for method in ("get", "post", "put", "patch", "delete")}})
    group = openapi(spec, api.url)
    assert [(tool.read_only, tool.needs_approval) for tool in group.tools] == [(True, None)] + [(False, True)] * 4
    result = run([group], ask("get"), ask("delete"))
    assert (result.status, len(api.requests)) == ("paused", 1)
    assert result.context.state["tools.untrusted"]


def test_an_approved_call_waits_for_the_deps_that_hold_its_key(api):
    group = openapi(operation(method="post"), api.url, lambda key: {"X-Key": key})
    context = run([group], ask("op"), deps=KEY).context
    agent, context = Agent(lambda _: "Done", tools=[group]), approve(context, calls(context)[0].id)
    with pytest.raises(ConfigurationError, match="Pass deps= again"):
        agent.run(context=context)
    agent.run(context=context, deps=KEY)
    assert [request.headers["x-key"] for request in api.requests] == [KEY]


def test_a_large_api_is_found_by_search(api):
    spec = described({f"/{n}": {"get": {"operationId": f"report{n}", "summary": f"Sales {n}"}} for n in range(50)})
    group = openapi(spec, api.url)
    assert "report7" not in str(Agent("openai-chat:m", tools=[group]).preview("Hi"))
    found, called = calls(run([group], ask("search_tools", query="sales 7"), ask("report7")).context)
    assert "report7" in found.result
    assert called.result == {"ok": True}


def test_what_is_broken_is_left_open_and_never_fetched(api, caplog):
    remote, loop = {"$ref": f"{api.url}/other.json#/Pet"}, {"$ref": "#/loop"}
    odd = {"type": "date", "properties": [1], "items": 3, "enum": {}, "required": True, "minimum": "1"}
    parameters = [
        remote,
        loop,
        None,
        parameter("a", schema=loop),
        parameter("b", schema=odd),
        parameter("c", schema=remote),
    ]
    paths = {"/x": {"post": {"operationId": "op", "parameters": parameters, "requestBody": remote}, "put": None}}
    spec = described(
        paths | {"/y": None, "/z": remote, "x-note": {"get": {}}}, loop=loop, servers=[{"url": "http://["}]
    )
    assert [tool.name for tool in openapi(spec, api.url).tools] == ["op"]
    assert "other.json#/Pet" in caplog.text
    assert not api.requests
    assert api.sent(spec, {"a": 1, "b": "x", "c": True, "body": [1]}).path == "/x?a=1&b=x&c=true"


def test_the_dialects_of_schemas_are_understood():
    _, fits = body_of(
        {"nullable": True, "allOf": [ref("N")]}, N={"type": "number", "minimum": 0, "exclusiveMinimum": True}
    )
    assert [fits(value) for value in (None, 0, 1, "1")] == [True, False, True, False]
    _, fits = body_of({"type": ["array", "null"], "prefixItems": [{"const": "a"}, {"exclusiveMinimum": 2}]})
    assert [fits(value) for value in (None, ["a", 3], ["b"], ["a", 2])] == [True, True, False, False]


def test_a_read_only_property_is_neither_shown_nor_required():
    pet = {"properties": {"id": ref("Id"), "name": {"type": "string"}}, "additionalProperties": False}
    more = {"properties": {"age": {"type": "integer"}}, "required": ["id", "name"]}
    schema, fits = body_of({"allOf": [ref("Pet"), more]}, Pet=pet, Id={"type": "integer", "readOnly": True})
    assert (set(schema["properties"]), schema["required"]) == ({"name", "age"}, ["name"])
    assert fits({"name": "Rex", "age": 3})


def test_a_recursive_or_vast_schema_is_cut_and_still_takes_deep_values():
    def level(inner):
        return {"type": "object", "properties": dict.fromkeys("abcdefgh", inner), "additionalProperties": False}

    deep = {}
    for _ in range(20):
        deep = {"h": deep}
    vast = {
        f"L{n}": {"oneOf": [level(ref(f"L{n + 1}")), level(ref(f"L{n + 1}")) | {"required": ["z"]}]} for n in range(30)
    }
    for schemas in ({"L0": level(ref("L0"))}, vast):
        schema, fits = body_of(ref("L0"), **schemas)
        assert len(json.dumps(schema)) < 25_000
        assert fits(deep)
        assert not fits({"wrong": 1})


def test_servers_are_those_of_the_operation_its_path_or_the_api_and_only_its_own_gets_the_key(api):
    with Api() as other:
        paths = {
            "/a": {"get": {}},
            "/b": {"get": {}, "servers": [{"url": "/v2"}]},
            "/c": {"get": {"servers": [{"url": other.url}]}, "servers": [{"url": "/v2"}]},
        }
        servers = [{"url": "http://127.0.0.1:{port}/v1/", "variables": {"port": {"default": api.server_port}}}]
        spec = described(paths, servers=servers)
        run([openapi(spec, headers={"X-Key": KEY})], ask("get_a"), ask("get_b"), ask("get_c"))
        use(openapi(spec, f"{api.url}/mine?v=1"), "get_c")
    seen = [(request.path, request.headers.get("x-key")) for request in (*api.requests, *other.requests)]
    assert seen == [("/v1/a", KEY), ("/v2/b", KEY), ("/mine/c?v=1", None), ("/c", None)]


@pytest.mark.parametrize(
    ("more", "path"),
    [({}, "/x"), ({"servers": [{"url": "v3"}]}, "/docs/v3/x"), ({"swagger": "2.0", "basePath": "/v2"}, "/v2/x")],
)
def test_a_relative_server_is_relative_to_the_descriptions_address(api, more, path):
    api.script(Raw(operation(**more)))
    use(openapi(f"{api.url}/docs/api.json"), "op")
    assert api.requests[1].path == path
    assert "Pass base_url" in use(openapi(operation(**more)), "op").result
