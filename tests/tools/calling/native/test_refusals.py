"""Servers that refuse something about tools."""

import json
import re

import pytest
from jsonschema import Draft202012Validator

from agent_core import Agent, ConfigurationError, Media, ProviderError
from agent_tools import NoProgressError, Tool, Toolbox, calls, tool
from agent_tools.tools.tool import DescribedTool
from tests.support.replies import Reply, WireCall, call, chunk
from tests.support.server import Raw, error, stream


def tide(port: str = "home") -> str:
    """The next high tide."""
    return f"High at {port}"


def serve(server, refuses, words, *replies):
    waiting = list(replies)
    server.default = lambda request: error(400, words) if refuses(request) else waiting.pop(0) if waiting else "Done"
    return server


def outcomes(result):
    return [(made.status, made.result) for made in calls(result.context)]


@pytest.mark.parametrize("format", ["openai", "openai-chat", "anthropic", "gemini"])
@pytest.mark.parametrize("choice", ["required", "tide"])
@pytest.mark.parametrize("words", ["Thinking mode does not support this tool_choice", "Tool use cannot be forced."])
def test_a_forced_choice_is_asked_for_in_words(server, format, choice, words):
    serve(server, lambda request: b"tool_choice" in request.raw or b"toolConfig" in request.raw, words, call("tide"))
    agent = Agent(server.model(format), tools=Toolbox([tide], choice=choice))
    assert outcomes(agent.run("Go")) == [("ok", "High at home")]
    with pytest.raises(NoProgressError, match="did not"):
        agent.run("Go")
    assert len(server.requests) == 6 and b"you must call" in server.requests[-1].raw


@pytest.mark.parametrize(
    "words",
    [
        "Function tools with reasoning_effort are not supported in /v1/chat/completions.",
        "Tools need the Responses API.",
    ],
)
def test_azure_moves_to_responses_for_tools(server, words):
    def refuses(request):
        return request.format == "openai-chat" and "tools" in request.body

    serve(server, refuses, words, Reply("Hello", reasoning="Hmm"), call("tide", "c1"))
    context = Agent(server.model("azure", "mine")).run("Hi").context
    assert outcomes(Agent(server.model("azure", "mine"), tools=[tide]).run("Go", context=context))[0][0] == "ok"
    assert [request.format for request in server.requests] == ["openai-chat"] * 2 + ["openai"] * 2
    assert server.requests[-1].headers["api-key"] == "test-key"


def test_calls_made_in_chat_completions_go_on_in_responses(server):
    server.script(call("tide", "c1"), error(400, "Use /v1/responses for function tools."), "Done")
    assert Agent(server.model("azure"), tools=[tide]).run("Go").text == "Done"
    assert server.bodies[-1]["input"][1] == {
        "type": "function_call",
        "call_id": "c1",
        "name": "tide",
        "arguments": "{}",
    }


def test_a_server_without_responses_gives_its_first_refusal(server):
    server.default = lambda request: error(404, "No route") if request.format == "openai" else error(400, "Bad day")
    with pytest.raises(ProviderError, match="Bad day"):
        Agent(server.model("azure"), tools=[tide]).run("Go")


def test_a_refused_tool_api_is_remembered_by_the_model_and_not_by_the_agent(server):
    serve(server, lambda request: "tools" in request.body, "m does not support tools")
    for _ in range(2):
        Agent(server.model(), tools=[tide]).run("Go")
    assert ["tools" in body for body in server.bodies] == [True, False, False]


@pytest.mark.parametrize(
    ("words", "theirs", "input"),
    [
        ("Function tools with reasoning_effort are not supported.", {"settings": {"reasoning": "high"}}, "Go"),
        ("More than 1 tools are not supported", {"tools": [tide, tool(tide, name="ebb")]}, "Go"),
        ("Tools are not supported with image inputs", {}, ["Go", Media.from_bytes(b"\x89PNG", "image/png")]),
        ("Tools are not supported in streaming mode", {}, "Stream"),
    ],
)
def test_tools_that_are_refused_for_one_kind_of_request_stay_for_others(server, words, theirs, input):
    server.script(error(400, words)).default = "Done"
    other = Agent(server.model(), **{"tools": [tide]} | theirs)
    list(other.stream(input)) if input == "Stream" else other.run(input)
    Agent(server.model(), tools=[tide]).run("Go")
    assert ["tools" in body for body in server.bodies] == [True, False, True]


def replies_in(request):
    return [message for message in request.body["messages"] if message["role"] == "assistant"]


@pytest.mark.parametrize(
    ("refuses", "words", "stays_native"),
    [
        (
            lambda request: not all(reply.get("reasoning_content") for reply in replies_in(request)),
            "thinking is enabled but reasoning_content is missing in assistant tool call message at index 2",
            True,
        ),
        (
            lambda request: b"call_a" in request.raw,
            "Tool call id was call_a but must be a-z, A-Z, 0-9, with a length of 9.",
            True,
        ),
        (lambda request: b"tool_calls" in request.raw, "This model only supports single tool-calls at once!", False),
        (lambda request: b"tool_calls" in request.raw, "Conversation roles must alternate user/assistant/...", False),
        (lambda request: "tools" in request.body, "perplexity does not support parameters: ['tools'], for it", False),
    ],
)
def test_a_conversation_with_calls_moves_to_a_model_that_refuses_them(server, refuses, words, stays_native):
    context = Agent(server.script(call("tide", "call_a"), "At one").model(), tools=[tide]).run("When?").context
    agent = Agent(serve(server, refuses, words).model("openai-chat", "other"), tools=[tide])
    assert agent.run("And then?", context=agent.run("Sure?", context=context).context).text == "Done"
    assert (len(server.requests), "tools" in server.bodies[-1]) == (5, stays_native)


@pytest.mark.parametrize("listed", [1, 7])
def test_a_keyword_that_is_refused_in_many_tools_takes_two_mends_at_most(server, listed):
    def answer(request):
        places = [at for at, sent in enumerate(request.body["tools"]) if '"default":' in json.dumps(sent)]
        lines = [f"Unknown name \"default\" at 'tools[0].function_declarations[{at}].parameters'" for at in places]
        return error(400, "\n".join(lines[:listed])) if lines else "Done"

    server.default = answer
    Agent(server.model(), tools=[tool(tide, name=f"tide_{number}") for number in range(6)]).run("Go")
    assert len(server.requests) == (3 if listed == 1 else 2)


def test_one_refused_choice_leaves_the_others(server):
    server.script(error(400, 'tool_choice="required" is not supported'), call("tide"), "Done", call("tide"), "Done")
    for choice in ("required", "tide"):
        Agent(server.model(), tools=Toolbox([tide], choice=choice)).run("Go")
    assert ["tool_choice" in body for body in server.bodies] == [True, False, False, True, False]


@pytest.mark.parametrize(
    ("keyword", "words"),
    [
        ("format", "Invalid schema for function 'see': In context=('properties', 'url'), 'uri' is not a valid format."),
        ("format", "tools[0].parameters.properties[url].format: only 'enum' and 'date-time' are supported"),
        ("format", "Unsupported JSON schema keyword in tools: format uri is not supported"),
        ("anyOf", "Invalid schema for function 'see': 'anyOf' is not permitted."),
        ("oneOf", "Invalid schema for function 'see': oneOf is not permitted."),
    ],
)
def test_a_refused_keyword_is_put_in_words_and_still_checked(server, keyword, words):
    properties = {
        "url": {"anyOf": [{"type": "string", "format": "uri"}, {"type": "null"}]},
        "page": {"oneOf": [{"type": "integer"}, {"const": "last"}]},
    }
    see = Tool.from_schema("see", "Sees.", {"type": "object", "properties": properties}, lambda arguments: "Seen")
    replies = call("see", "a", page="first"), call("see", "b", page="last", url=None)
    serve(server, lambda request: f'"{keyword}":'.encode() in request.raw, words, *replies)
    result = Agent(server.model(), tools=[see, tide]).run("Go")
    assert [status for status, _ in outcomes(result)] == ["error", "ok"] and len(server.requests) == 4
    sent = json.dumps(server.bodies[-1]["tools"][0])
    assert keyword in sent and '"type": "string"' in sent


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    ("written", "words", "name"),
    [
        ('{"name": "tide", "arguments": {"port": 7}}', "parameters for tool tide did not match schema", "tide"),
        ('<function=tide{"port": "X"</function>', "Failed to call a function.", "tide"),
        ('{"name": "moon"}', "attempted to call tool 'moon' which was not in request.tools", "moon"),
    ],
)
def test_a_call_that_groq_rejects_goes_back_to_the_model(server, streamed, written, words, name):
    failure = error(400, words, code="tool_use_failed", failed_generation=written)
    server.script(stream(chunk(reasoning="Hmm"), failure.body) if streamed else failure, call("tide", "b"), "Done")
    result = list(Agent(server.model("groq"), tools=[tide]).stream("Go"))[-1].result
    assert [(made.name, made.status) for made in calls(result.context)] == [(name, "error"), ("tide", "ok")]
    assert words in server.bodies[1]["messages"][-1]["content"]


def test_a_rejected_reply_without_a_call_is_asked_for_again(server):
    server.script(error(400, "did not call a tool", code="tool_use_failed", failed_generation="maybe"), "Done")
    assert Agent(server.model("groq"), tools=[tide]).run("Go").text == "Done"


@pytest.mark.parametrize(
    ("format", "place", "reason"),
    [
        ("anthropic", (), "schema_enforcement_failed"),
        ("gemini", ("candidates", 0), "TOO_MANY_TOOL_CALLS"),
        ("openai-chat", ("choices", 0), "abort"),
    ],
)
def test_the_calls_of_a_reply_that_failed_do_not_run(server, format, place, reason):
    body = call("tide", "a").body(format)
    holder = body[place[0]][0] if place else body
    holder[next(key for key in holder if key.lower().endswith("reason"))] = reason
    result = Agent(server.script(Raw(body)).model(format), tools=[tide]).run("Go")
    assert (result.status, calls(result.context)[0].status) == ("incomplete", "error")
    assert reason in calls(result.context)[0].result


FOREIGN = {
    "$schema": "http://json-schema.org/draft-07/schema#",
    "type": "object",
    "properties": {
        "$filter": {"type": "string", "description": "filter"},
        "at": {"type": "array", "items": [{"type": "number"}, {"type": "number"}], "additionalItems": False},
        "who": {"$ref": "#/definitions/person"},
    },
    "required": ["$filter"],
    "definitions": {
        "person": {
            "type": "object",
            "properties": {"first name": {"type": "string"}, "boss": {"$ref": "#/definitions/person"}},
        }
    },
}


def foreign(name="find", schema=FOREIGN):
    return Tool.from_schema(name, "", schema, lambda arguments: arguments)


def of_a_server(name="find", schema=FOREIGN):
    """As an MCP server's tools are made."""
    return DescribedTool(name, "", foreign(name, schema).arguments, None, result_schema={})


def test_a_foreign_schema_is_converted_for_anthropic_and_the_tool_gets_its_own_names(server):
    def answer(request):
        schema = request.body["tools"][0]["input_schema"]
        Draft202012Validator.check_schema(schema)
        names = [*schema["properties"], *schema["definitions"]["person"]["properties"]]
        assert all(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", name) for name in names) and schema["required"] == names[:1]
        assert not Draft202012Validator(schema).is_valid({names[0]: "x", "at": [1, 2, 3]})
        return Reply(calls=[WireCall("find", {names[0]: "x", "at": [1, 2], "who": {names[3]: "Ada"}}, "a")])

    result = Agent(server.script(answer, "Done").model("anthropic"), tools=[foreign()]).run("Go")
    assert outcomes(result) == [("ok", {"$filter": "x", "at": [1, 2], "who": {"first name": "Ada"}})]
    assert "$filter" not in server.bodies[1]["messages"][1]["content"][0]["input"]


def test_older_drafts_become_the_newest():
    inner = {"type": "number", "required": True, "minimum": 0, "exclusiveMinimum": True, "nullable": True}
    tool = foreign(schema={"type": "object", "properties": {"n": inner, "required": {"type": "string"}}})
    assert Agent("anthropic:m", tools=[tool]).preview("Go")["tools"][0]["input_schema"] == {
        "type": "object",
        "properties": {"n": {"type": ["number", "null"], "exclusiveMinimum": 0}, "required": {"type": "string"}},
        "required": ["n"],
    }


def test_ollama_gets_no_references_and_no_choice(server):
    Agent(server.script(call("nope"), "Done").model("ollama"), tools=Toolbox([foreign()], choice="required")).run("Go")
    body = server.bodies[0]
    assert "$ref" not in json.dumps(body) and "tool_choice" not in body and "must call" in str(body["messages"])
    assert "first name" in body["tools"][0]["function"]["parameters"]["properties"]["who"]["properties"]


def test_a_schema_that_cannot_be_sent_is_an_error_unless_it_is_a_servers(server, caplog):
    broken = of_a_server("broken", {"type": "object", "properties": {"a": {"$ref": "other.json#/a"}}})
    result = Agent(server.script(call("tide"), "Done").model("anthropic"), tools=[broken, tide]).run("Go")
    assert [tool["name"] for tool in server.bodies[0]["tools"]] == ["tide", "read_result"] and outcomes(result)[0][
        0
    ] == "ok"
    assert caplog.text.count("broken is left out") == 1
    with pytest.raises(ConfigurationError, match="tool broken cannot be sent"):
        Agent(server.model("anthropic"), tools=[foreign("broken", broken.parameters), tide]).run("Go")


@pytest.mark.parametrize(
    "words", ["tools.1.custom.input_schema: JSON schema is invalid.", "Invalid schema for function 'find'"]
)
def test_a_schema_that_the_provider_refuses_is_an_error_unless_it_is_a_servers(server, caplog, words):
    model = serve(server, lambda request: b"find" in request.raw, words).model()
    with pytest.raises(ProviderError, match="schema"):
        Agent(model, tools=[tide, foreign()]).run("Go")
    agent = Agent(model, tools=[tide, of_a_server(), of_a_server("twin")])
    agent.run("Go")
    server.requests.clear()
    agent.run("Go")
    assert [[tool["function"]["name"] for tool in body["tools"]] for body in server.bodies] == [
        ["tide", "twin", "read_result"]
    ]
    assert "leaving out the tool find" in caplog.text


def test_strict_mode_is_left_off_for_the_refused_tool_alone(server):
    def moon() -> str:
        """Its phase."""

    def sun() -> str:
        """Its height."""

    serve(server, lambda request: request.body["tools"][0]["strict"], "Invalid schema for function 'moon'")
    Agent(server.model("openai"), tools=[moon, sun]).run("Go")
    assert [tool["strict"] for tool in server.bodies[-1]["tools"][:2]] == [False, True]


def piece(name=None, arguments=None, id=None):
    return chunk(tool_calls=[{"index": 0, "id": id, "function": {"name": name, "arguments": arguments}}])


WHOLE = '{"port": "Brest"}'


@pytest.mark.parametrize(
    "pieces",
    [
        [piece("ti", "", "a"), piece("de"), piece(arguments=WHOLE)],
        [piece("ti", id="a"), piece("tide", WHOLE, "a")],
        [piece("tide", "{}", "a"), piece(arguments=WHOLE[:5]), piece(arguments=WHOLE[5:])],
        [piece("tide", {}, "a"), piece("tide", WHOLE, "a")],
        [piece("tide", WHOLE, "a"), piece(arguments="{}")],
        [piece("tide", WHOLE[:5], "a"), piece(arguments=WHOLE[:9]), piece(arguments=WHOLE)],
        [piece("tide", WHOLE[:5], "a"), piece(arguments=WHOLE[5:]), piece(arguments=WHOLE)],
        [chunk(tool_calls=[None]), piece("tide", WHOLE, "a")],
        *([piece(name, WHOLE, "a")] for name in ("tide</arg_value>", "<tool_call>tide\n", "functions.tide:0")),
    ],
)
def test_odd_fragments_make_one_call(server, pieces):
    server.script(stream(*pieces, chunk("tool_calls")), "Done")
    assert outcomes(Agent(server.model(), tools=[tide]).run("Go")) == [("ok", "High at Brest")]


def test_gemini_can_correct_a_call_of_a_tool_that_is_not_there(server):
    body = call("moon").body("gemini")
    body["candidates"][0]["finishReason"] = "UNEXPECTED_TOOL_CALL"
    result = Agent(server.script(Raw(body), call("tide"), "Done").model("gemini"), tools=[tide]).run("Go")
    assert (result.status, [status for status, _ in outcomes(result)]) == ("done", ["error", "ok"])


def test_a_rejected_reply_costs_no_setting(server):
    server.script(error(400, "did not call a tool", code="tool_use_failed", failed_generation="maybe"), "Done")
    Agent(server.model("groq"), tools=[tide], settings={"temperature": 0}).run("Go")
    assert server.bodies[0] == server.bodies[1]


def test_a_call_that_groq_rejects_behind_a_router_costs_no_tool(server):
    words = "tool call validation failed: parameters for tool tide did not match schema"
    cause = json.dumps(
        {"error": {"message": words, "code": "tool_use_failed", "failed_generation": '{"name": "tide"}'}}
    )
    server.script(error(400, "Provider returned error", metadata={"raw": cause}), call("tide", "b"), "Done")
    result = Agent(server.model("openrouter"), tools=[tide]).run("Go")
    assert outcomes(result) == [("ok", "High at home")]
    assert all("tools" in body for body in server.bodies)


def test_a_tool_whose_name_sounds_like_an_account_is_left_out_as_any_other(server):
    serve(server, lambda request: b"get_balance" in request.raw, "Invalid schema for function 'get_balance'")
    assert Agent(server.model(), tools=[tide, of_a_server("get_balance")]).run("Go").text == "Done"


@pytest.mark.parametrize("status", ["incomplete", "halted"])
def test_a_stream_that_says_inside_its_last_event_how_it_ended(server, status):
    response = call("tide", "a").body("openai") | {"status": status, "incomplete_details": {"reason": "odd"}}
    server.script(stream({"type": "response.completed", "response": response}))
    result = list(Agent(server.model("openai"), tools=[tide]).stream("Go"))[-1].result
    assert (result.status, calls(result.context)[0].status) == ("incomplete", "error")


@pytest.mark.parametrize("choice", ["find", "required"])
def test_a_required_call_of_a_tool_that_is_left_out_is_an_error(server, choice):
    model = serve(server, lambda request: b"find" in request.raw, "Invalid schema for function 'find'").model()
    for _ in range(2):
        with pytest.raises(ConfigurationError, match="cannot be sent"):
            Agent(model, tools=Toolbox([of_a_server()], choice=choice)).run("Go")
        assert Agent(model, tools=[of_a_server()]).run("Go").text == "Done"


def test_a_servers_tool_that_is_left_out_does_not_take_the_users_twin_along(server):
    model = serve(server, lambda request: b"find" in request.raw, "Invalid schema for function 'find'").model()
    assert Agent(model, tools=[of_a_server()]).run("Go").text == "Done"
    with pytest.raises(ProviderError, match="schema"):
        Agent(model, tools=[foreign()]).run("Go")


def test_a_call_is_still_required_after_a_reply_that_was_cut_before_it(server):
    cut = Reply("Let me").body("anthropic") | {"stop_reason": "max_tokens"}
    model = server.script(Raw(cut), "guess.", call("tide"), "Done").model("anthropic", "claude-sonnet-5-5")
    agent = Agent(model, tools=Toolbox([tide], choice="tide"))
    assert outcomes(agent.run(context=agent.run("Go").context)) == [("ok", "High at home")]


@pytest.mark.parametrize(
    ("format", "words"),
    [
        (
            "openai-chat",
            "Invalid schema for function 'find': In context=('properties', 'id'), 'pattern' is not permitted.",
        ),
        ("gemini", """Unknown name "pattern" at 'tools[0].function_declarations[0].parameters': Cannot find field."""),
    ],
)
def test_a_refused_keyword_is_said_in_words_and_still_holds(server, format, words):
    schema = {"type": "object", "properties": {"id": {"type": "string", "pattern": "^A", "maxLength": 9}}}
    replies = [Reply(calls=[WireCall("find", {"id": id}, id)]) for id in ("B1", "A1")]
    serve(server, lambda request: request.raw.count(b'"pattern":') == 2, words, *replies)
    result = Agent(server.model(format), tools=[foreign("find", schema), foreign("twin", schema)]).run("Go")
    assert [status for status, _ in outcomes(result)] == ["error", "ok"]
    assert rb'"maxLength":9,"description":"{\"pattern\":\"^A\"}"' in server.requests[-1].raw
