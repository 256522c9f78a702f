"""Servers that enforce what today's models refuse, in their providers' words and in invented ones."""

import json

import pytest

from agent_core import (
    Agent,
    ConfigurationError,
    Context,
    ContextOverflowError,
    Media,
    Message,
    Model,
    Profile,
    ProviderError,
    Reasoning,
    TextDelta,
)
from agent_core.providers.profiles.mending import MAX_MENDS
from tests.support.replies import Reply
from tests.support.server import FORMATS, Raw, error

IMAGE = Media.from_bytes(b"\x89PNG", "image/png")
PDF = Media.from_bytes(b"%PDF", "application/pdf")
LINK = {"type": "object", "properties": {"value": {"type": "integer"}, "link": {"type": "string", "format": "uri"}}}
OPAQUE = "Request contains an invalid argument."


def refusing(server, *rules, reply="Hi"):
    """Each rule is some bytes of a body, or a test of it, and the refusal that it earns."""

    def answer(request):
        for test, refusal in rules:
            if test(request.body) if callable(test) else test.encode() in request.raw:
                return error(400, refusal) if isinstance(refusal, str) else refusal
        return reply

    server.default = answer
    return server


def warnings(caplog):
    return [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("words", ["`temperature` is deprecated for this model.", "No temperature. It takes top_p."])
def test_a_refused_setting_alone_is_left_out_and_that_value_is_remembered(server, caplog, format, streamed, words):
    refusing(server, ("temperature", words))
    for temperature in (0.2, 0.2, 0.7):
        agent = Agent(server.model(format, "nova-9"), settings={"temperature": temperature, "top_p": 0.9})
        assert (list(agent.stream("Go"))[-1].result if streamed else agent.run("Go")).text == "Hi"
        assert b"0.9" in server.requests[-1].raw
    assert [b"temperature" in request.raw for request in server.requests] == [True, False, False, True, False]
    assert len(warnings(caplog)) == 1 and words in warnings(caplog)[0]
    assert not agent.model.profile.takes("temperature")


def test_one_users_bad_value_does_not_cost_another_theirs(server):
    agent = Agent(refusing(server, ('"temperature":7', "Invalid temperature.")).model())
    for temperature in (7, 0.5):
        agent.run("Go", settings={"temperature": temperature})
    assert [body.get("temperature") for body in server.bodies] == [7, None, 0.5]


@pytest.mark.parametrize("place", ["api_key", "headers", "login", "function", "environment"])
def test_what_is_learnt_holds_for_one_key(server, monkeypatch, place):
    refusing(server, ("temperature", "No temperature."))
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    for key in ("ann", "bob"):
        monkeypatch.setenv("OPENAI_API_KEY", key)
        options = {
            "api_key": {"api_key": key},
            "headers": {"headers": {"x-key": key}},
            "login": {"base_url": server.url.replace("//", f"//{key}:word@")},
            "function": {"api_key": key.strip},
            "environment": {"api_key": None},
        }
        Agent(server.model(**options[place]), settings={"temperature": 0}).run("Go")
    assert ["temperature" in body for body in server.bodies] == [True, False, True, False]


def test_what_is_learnt_holds_for_one_address_and_model(server):
    refusing(server, (lambda body: body["model"] == "a" and "temperature" in body, "No temperature."))
    for name, path in (("a", "/v1"), ("b", "/v1"), ("a", "/other/v1")):
        Agent(server.model(name=name, base_url=server.url + path), settings={"temperature": 0}).run("Go")
    assert ["temperature" in body for body in server.bodies] == [True, False, True, True, False]


def test_several_refusals_in_one_request(server):
    rules = [("temperature", "temperature is not supported"), ("json_schema", "No response_format.")]
    rules += [('"minimal"', "reasoning_effort does not support 'minimal'")]
    settings = {"temperature": 0, "reasoning": "minimal", "seed": 1}
    assert Agent(refusing(server, *rules, reply="1").model(), output=int, settings=settings).run("Go").output == 1
    assert (len(server.requests), server.bodies[-1]["reasoning_effort"], server.bodies[-1]["seed"]) == (4, "low", 1)


def test_a_call_that_runs_out_of_mends_lets_the_next_go_on(server):
    settings = {"temperature": 0, "top_p": 0.5, "seed": 1, "stop": ["x"]}
    agent = Agent(refusing(server, *((name, f"Unsupported: {name}") for name in settings)).model(), settings=settings)
    with pytest.raises(ProviderError, match="Unsupported: stop.*At first.*temperature"):
        agent.run("Go")
    assert (len(server.requests), agent.run("Go").text, len(server.requests)) == (1 + MAX_MENDS, "Hi", 6)


def test_settings_that_a_refusal_lists_are_left_out_together(server):
    settings = {"temperature": 0, "top_p": 0.5, "seed": 1, "stop": ["x"]}
    words = "Unsupported parameters: 'seed', 'stop', 'top_p' and 'temperature'."
    model = refusing(server, *((name, words) for name in settings)).model()
    assert Agent(model, settings=settings).run("Go").text == "Hi" and len(server.requests) == 2


def test_several_refusals_in_the_same_words(server):
    words = "temperature and top_p are not supported."
    refusing(server, ("temperature", words), ("top_p", words))
    assert Agent(server.model(), settings={"temperature": 0, "top_p": 0.5, "seed": 1}).run("Go").text == "Hi"
    assert server.bodies[-1]["seed"] == 1


@pytest.mark.parametrize(
    ("wanted", "taken", "words", "sent"),
    [
        ("xhigh", "low medium high", "No effort level 'xhigh'. Supported levels: high, low, max, medium.", "high"),
        ("none", "low medium high", "`reasoning_effort` must be one of `low`, `medium`, or `high`", "low"),
        ("low", "none high", "reasoning_effort low is not supported, supported values: ['high', 'none']", "high"),
        ("minimal", "none low high", "There is no minimal level on offer.", "low"),
        ("none", "low high", "Invalid value for reasoning_effort.", "low"),
        ("xhigh", "low medium", "Invalid value for reasoning_effort.", "medium"),
        ("high", "", "Unrecognized request argument supplied: reasoning_effort", None),
        ("high", "", "This model cannot think.", None),
    ],
)
def test_a_refused_effort_becomes_the_nearest(server, wanted, taken, words, sent):
    refusing(server, (lambda body: body.get("reasoning_effort") not in (None, *taken.split()), words))
    agent = Agent(server.model(), settings={"reasoning": wanted})
    agent.run("Go")
    server.requests.clear()
    agent.run("Go")
    assert [body.get("reasoning_effort") for body in server.bodies] == [sent]


@pytest.mark.parametrize(
    ("wanted", "refused", "words", "sent"),
    [
        ("high", "adaptive", "adaptive thinking is not supported on this model", "enabled"),
        (4000, "budget_tokens", '"thinking.type.enabled" is not supported. Use "thinking.type.adaptive"', "adaptive"),
        ("none", "disabled", '"thinking.type.disabled" is not supported for this model.', "adaptive"),
    ],
)
def test_one_way_of_thinking_becomes_the_other(server, wanted, refused, words, sent):
    Agent(refusing(server, (refused, words)).model("anthropic"), settings={"reasoning": wanted}).run("Go")
    body = server.bodies[-1]
    assert body["thinking"]["type"] == sent and body["max_tokens"] > body["thinking"].get("budget_tokens", 0)


def test_a_setting_that_is_refused_while_reasoning_is_kept_otherwise(server):
    refusing(server, (lambda body: "temperature" in body and body["reasoning_effort"] != "none", "No temperature."))
    for effort in ("high", "none"):
        Agent(server.model(), settings={"temperature": 0, "reasoning": effort}).run("Go")
    assert ["temperature" in body for body in server.bodies] == [True, False, True]


def test_a_value_out_of_range_is_brought_within_it(server):
    too_long = "max_tokens: 32000 > 16,384, which is the maximum allowed for claude-nova-9-20270101"
    refusing(
        server,
        (lambda body: body["max_tokens"] > 16_384, too_long),
        (lambda body: body["temperature"] > 1, "temperature: range: 0..1, so at most 1"),
    )
    for temperature in (1.5, 0.3):
        Agent(server.model("anthropic", "claude-nova-9"), settings={"temperature": temperature}).run("Go")
    assert [(body["max_tokens"], body["temperature"]) for body in server.bodies[2:]] == [(16_384, 1), (16_384, 0.3)]


@pytest.mark.parametrize(
    ("provider", "name", "field", "words"),
    [
        ("openai-chat", "m", "stream_options", "Extra inputs are not permitted: stream_options"),
        ("openai-chat", "m", "max_completion_tokens", "Unknown parameter: 'max_completion_tokens'."),
        ("vllm", "m", '"max_tokens"', "'max_tokens' is not supported. Use 'max_completion_tokens' instead."),
        ("openai-chat", "m", '"system"', "Unsupported value: 'role' does not support 'system' with this model."),
        ("gemini", "m", "systemInstruction", "Developer instruction is not enabled for this model"),
        ("openai", "m", "include", "Encrypted content is not supported with this model."),
        ("openai", "gpt-6.1-sol", "summary", "Your organization must be verified to generate reasoning summaries."),
        ("anthropic", "m", "cache_control", "cache_control: Extra inputs are not permitted"),
    ],
)
def test_a_field_of_ours_that_a_server_does_not_know(server, provider, name, field, words):
    model = refusing(server, (field, words)).model(provider, name)
    assert (
        list(Agent(model, instructions="Be brief.", settings={"max_tokens": 777}).stream("Go"))[-1].result.text == "Hi"
    )
    assert b"777" in server.requests[-1].raw and b"Be brief." in server.requests[-1].raw


def test_a_schema_that_is_too_large_does_not_cost_the_others_their_mode(server):
    server.default = lambda request: (
        error(400, "The compiled grammar is too large.")
        if "integer" in json.dumps(request.body.get("output_config"))
        else '{"value": 1}'
    )
    for output in (int, int, float):
        Agent(server.model("anthropic"), output=output).run("Go")
    assert ["output_config" in body for body in server.bodies] == [True, False, False, True]


@pytest.mark.parametrize("words", [OPAQUE, "Could not process the request: max_tokens check failed on worker 512"])
def test_a_refusal_that_names_nothing_to_mend_is_raised_at_once(server, caplog, words):
    model = refusing(server, ("model", words)).model()
    with pytest.raises(ProviderError, match=words):
        Agent(model, output=int, settings=MANY_SETTINGS).run("Go")
    assert (len(server.requests), model.profile, warnings(caplog)) == (1, Profile(), [])


def test_a_mend_that_does_not_help_teaches_nothing(server, caplog):
    model = refusing(server, ("model", "temperature is not supported")).model()
    with pytest.raises(ProviderError):
        Agent(model, settings=MANY_SETTINGS).run("Go")
    assert (len(server.requests), model.profile, warnings(caplog)) == (2, Profile(), [])


def test_a_server_whose_every_answer_differs_is_given_up_on(server):
    server.default = lambda _: error(400, f"reasoning temperature top_p seed, try {len(server.requests)}")
    with pytest.raises(ProviderError):
        Agent(server.model(), settings={"temperature": 0, "top_p": 0.5, "seed": 1, "reasoning": "none"}).run("Go")
    assert len(server.requests) <= 1 + MAX_MENDS


@pytest.mark.parametrize(
    "failure",
    [
        error(400, "Your credit balance is too low."),
        error(401, "temperature"),
        error(429, "Monthly limit.", details={"error_code": "enforced_spend_limit_reached"}),
    ],
)
def test_an_error_about_the_account_is_final(server, failure):
    server.default = failure
    with pytest.raises(ProviderError):
        Agent(server.model(), settings={"temperature": 0}).run("Go")
    assert len(server.requests) == 1


def test_a_busy_server_in_the_middle_of_a_mend(server):
    server.script(error(400, "temperature is not supported"), error(503), "Hi")
    assert Agent(server.model(), settings={"temperature": 0}).run("Go").text == "Hi"
    assert ["temperature" in body for body in server.bodies] == [True, False, False]


@pytest.mark.parametrize(
    "failure",
    [error(503, "too many open files"), error(500, "image cache is full"), error(429, "Too many images a minute")],
)
def test_attachments_stay_through_an_error_that_is_not_about_them(server, failure):
    agent = Agent(server.script("Seen", failure, "Hi").model())
    context = agent.run(["Look", IMAGE]).context
    assert agent.run("And?", context=context).text == "Hi"
    server.default = failure
    with pytest.raises(ProviderError):
        agent.run("And?", context=context)
    assert all(b"iVBOR" in request.raw for request in server.requests)


def test_one_stray_refusal_does_not_drop_what_the_model_has_read(server):
    agent = Agent(server.script("Seen", error(400, "Something odd."), "Hi").model())
    with pytest.raises(ProviderError) as caught:
        agent.run("And?", context=agent.run(["Look", IMAGE]).context)
    assert agent.run(context=caught.value.context).text == "Hi"
    assert b"iVBOR" in server.requests[-1].raw


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    "refusal", [error(400, "invalid message format"), error(422, "Nope"), error(500, "panic"), error(413, "Too big")]
)
def test_a_refused_attachment_fails_its_own_turn_alone(server, format, refusal):
    agent = Agent(refusing(server, ("JVBER", refusal)).model(format))
    context = agent.run(["Look", IMAGE]).context
    with pytest.raises(ProviderError) as caught:
        agent.run(["Read", PDF], context=context)
    context = agent.run("Never mind", context=caught.value.context).context
    server.requests.clear()
    assert agent.run("And?", context=Context.from_json(context.to_json())).text == "Hi"
    assert len(server.requests) == 1 and "JVBER" in context.to_json()
    assert b"iVBOR" in server.requests[0].raw or refusal.status == 413


def test_an_attachment_that_was_read_once_and_is_refused_now(server):
    agent = Agent(server.script("Seen").model())
    context = agent.run(["Look", IMAGE]).context
    refusing(server, ("iVBOR", "Link has lapsed."))
    assert agent.run("And?", context=context).text == "Hi"


@pytest.mark.parametrize("media", [Media.from_url("https://example.com/a.pdf"), Media.from_bytes(b"Ogg", "audio/ogg")])
def test_an_attachment_that_chat_completions_cannot_carry(server, media):
    agent = Agent(server.script("Hi").model())
    with pytest.raises(ProviderError, match="Chat Completions") as caught:
        agent.run(["Take this", media])
    assert agent.run("Never mind", context=caught.value.context).text == "Hi"


@pytest.mark.parametrize(
    ("format", "refusal"),
    [
        ("anthropic", error(404, "model: old-4", type="not_found_error")),
        ("openai", error(400, "The requested model 'old-4' does not exist.", code="model_not_found")),
        ("openai-chat", error(400, "old-4 has gone to live on a farm")),
        ("gemini", error(404, "Gone.")),
    ],
)
def test_a_model_that_is_gone_lists_the_others(server, format, refusal):
    listing = {"data": [{"id": "embedder"}, {"id": "old-5"}]}
    server.pages = {"/v1/models": listing, "/v1/models?limit=1000": listing}
    server.pages["/v1beta/models?pageSize=1000"] = {"models": [{"name": "models/embedder"}, {"name": "models/old-5"}]}
    with pytest.raises(ProviderError, match="on offer are: old-5, embedder") as caught:
        Agent(server.script(refusal).model(format, "old-4")).run("Go")
    assert caught.value.status == refusal.status


@pytest.mark.parametrize("name", ["claude-sonnet-5-6", "claude-fable-5-1", "claude-opus-5-5-20261001"])
def test_todays_claude_is_sent_what_it_takes_the_first_time(server, caplog, name):
    settings = {"temperature": 0, "top_p": 0.5, "reasoning": "none"}
    agent = Agent(server.script("Hi", "Hi").model("anthropic", name), settings=settings)
    agent.run("Go")
    agent.run("Go", settings={"reasoning": 9000})
    first, second = server.bodies
    assert not first.keys() & {"temperature", "top_p"} and first["max_tokens"] == 128_000
    assert first["thinking"] == second["thinking"] == {"type": "adaptive", "display": "summarized"}
    assert [body["output_config"]["effort"] for body in server.bodies] == ["low", "medium"]
    assert sum("temperature" in warning for warning in warnings(caplog)) == 1


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        ("anthropic:claude-haiku-4-5", {"reasoning": "low"}, {"thinking": {"type": "enabled", "budget_tokens": 2048}}),
        ("anthropic:claude-haiku-4-5", {"reasoning": 2000, "max_tokens": 500}, {"max_tokens": 2500}),
        ("anthropic:claude-sonnet-4-6", {"reasoning": "xhigh"}, {"output_config": {"effort": "high"}}),
        ("openai:gpt-6.1-sol", {"reasoning": "none"}, {"reasoning": {"effort": "low", "summary": "auto"}}),
        ("openai:gpt-6.1-terra", {"reasoning": "none", "temperature": 0}, {"temperature": 0}),
        ("openai:gpt-6.1-terra", {"temperature": 0}, {"temperature": None, "reasoning": {"summary": "auto"}}),
        ("openai:gpt-4.1", {"temperature": 0}, {"temperature": 0, "include": None}),
        ("openrouter:openai/gpt-6.1-sol", {"reasoning": "minimal"}, {"reasoning_effort": "low"}),
        ("openrouter:anthropic/claude-opus-4.7", {"temperature": 0}, {"temperature": None}),
        ("anthropic:claude-sonnet-5-6", {"temperature": 0}, {"temperature": None, "max_tokens": 128_000}),
        ("anthropic:claude-sonnet-5-5", {"reasoning": "none"}, {"thinking": {"type": "between_tools"}}),
        ("anthropic:claude-sonnet-5-6", {"reasoning": "none"}, {"output_config": {"effort": "low"}}),
        ("openai:gpt-9", {"temperature": 0, "reasoning": "minimal"}, {"temperature": 0}),
    ],
)
def test_what_a_name_tells(name, settings, expected):
    body = Agent(name, settings=settings).preview("Go")
    assert {key: body.get(key) for key in expected} == expected


@pytest.mark.parametrize(("name", "level"), [("4-neon", "XHIGH"), ("helium", "XHIGH"), ("4-argon", "HIGH")])
def test_gemini_gets_the_highest_level_that_it_takes(name, level):
    body = Agent(f"gemini:gemini-{name}", settings={"reasoning": "xhigh"}).preview("Go")
    assert body["generationConfig"]["thinkingConfig"]["thinkingLevel"] == level


@pytest.mark.parametrize(
    "fields",
    [
        {"code": "project_spend_limit_exceeded"},
        {"code": "organization_usage_limit_exceeded"},
        {"code": "credit_balance_exhausted"},
        {"type": "exceeded_current_quota_error"},
        {"type": "budget_exceeded"},
        {"details": [{"violations": [{"quotaId": "GenerateRequestsPerDayPerProjectPerModel-FreeTier"}]}]},
    ],
)
def test_a_spent_quota_is_final(server, fields):
    with pytest.raises(ProviderError):
        Agent(server.script(error(429, "No.", {"x-should-retry": "true"}, **fields), "Hi").model()).run("Hi")
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    "words",
    ["Rate limit exceeded: free-models-per-day.", "You have reached your specified workspace API usage limits."],
)
def test_a_spent_quota_without_a_code_is_final(server, words):
    with pytest.raises(ProviderError):
        Agent(server.script(error(429, words), "Hi").model()).run("Hi")
    assert len(server.requests) == 1


@pytest.mark.parametrize("code", ["image_parse_error", "failed_to_download_image", "empty_image_file"])
def test_a_response_that_failed_on_an_image_is_final_and_later_turns_go_on(server, code):
    failed = Raw({"status": "failed", "output": [], "error": {"code": code, "message": "It cannot be used."}})
    server.default = lambda request: failed if b"input_image" in request.raw else "Hello."
    agent = Agent(server.model("openai"))
    with pytest.raises(ProviderError) as caught:
        agent.run(["What is this?", Media.from_url(f"{server.url}/a.png")])
    assert len(server.requests) == 1
    assert agent.run("Never mind.", context=caught.value.context).text == "Hello."


def test_converses_limit_on_documents_does_not_end_a_conversation(server):
    refusal = Raw({"message": "You can't include more than 5 documents in a request."}, 400)
    server.default = lambda request: refusal if request.raw.count(b'"document":') > 5 else "Read."
    agent, context = Agent(server.model("bedrock")), None
    for number in range(7):
        context = agent.run(
            ["Read.", Media.from_bytes(b"%%PDF%d" % number, "application/pdf")], context=context
        ).context
    assert b'"document":' in server.requests[-1].raw


def test_instructions_go_where_the_model_caches_them():
    body = Agent("openai:gpt-6.2-sol", instructions="Be brief.").preview("Go")
    assert "instructions" not in body and body["input"][0] == {"role": "developer", "content": "Be brief."}


def test_a_profile_can_be_given():
    for profile in ("gpt-6.1-sol", Profile(refuses={"temperature"})):
        assert "temperature" not in Agent(Model("vllm:m", profile=profile), settings={"temperature": 0}).preview("Go")
    lenient = Model("anthropic:claude-opus-5-5", profile=Profile.of("claude-opus-5-5", refuses=()))
    assert Agent(lenient, settings={"temperature": 0}).preview("Go")["temperature"] == 0
    with pytest.raises(ConfigurationError, match="profile must be"):
        Model("vllm:m", profile={"small": True})


def test_an_azure_deployment_gets_the_profile_of_the_model_behind_it(server):
    server.default = Raw(Reply("Hi").body("openai-chat") | {"model": "gpt-6.1-sol-2026-09-01"})
    agent = Agent(server.model("azure", "production"))
    agent.run("Go")
    agent.run("Go", settings={"reasoning": "minimal"})
    assert server.bodies[-1]["reasoning_effort"] == "low"


def test_a_server_that_will_not_take_its_own_reasoning_back(server):
    words = "messages.1.reasoning_content: Extra inputs are not permitted"
    agent = Agent(refusing(server, ("Hmm", words), reply=Reply("Hi", reasoning="Hmm")).model())
    context = Context([Message.user("Go"), Message.assistant("Well")])
    for _ in range(4):
        context = agent.run("Go", context=context).context
    assert len(server.requests) == 5


MANY_SETTINGS = {"temperature": 0, "top_p": 0.5, "seed": 1, "stop": ["x"], "reasoning": "xhigh", "max_tokens": 9000}


@pytest.mark.parametrize(
    ("words", "limit"),
    [
        ("max_tokens is too large: 20000. This model supports at most 4500 completion tokens.", 4500),
        ("`max_tokens` must be less than or equal to `4500`, the maximum value for `max_tokens`", 4500),
        ("Invalid max_tokens value, the valid range of max_tokens is [1, 4500]", 4500),
        ("maxOutputTokens is 20000 but the supported range is from 1 (inclusive) to 4501 (exclusive)", 4500),
        ("The maximum tokens you requested exceeds the model limit of 4500.", 4500),
        ("This model caps max_tokens at 4,500 (worker 4999).", 4500),
        ("max_tokens is too high, says worker 512.", 4096),
        ("This model's maximum context length is 6000 tokens. You asked 20003.", 3000),
    ],
)
def test_max_tokens_that_is_too_high_in_other_words(server, words, limit):
    refusing(server, (lambda body: body["max_tokens"] > 5000, words))
    Agent(server.model("anthropic"), settings={"max_tokens": 20_000}).run("Go")
    assert server.bodies[-1]["max_tokens"] == limit


@pytest.mark.parametrize(
    "refusal",
    [
        error(404, "No endpoints found that support file input"),
        Raw("<html>Blocked</html>", 403),
        error(400, "The prompt triggered the content management policy."),
        error(400, OPAQUE),
    ],
)
def test_a_refused_attachment_is_survived_whatever_the_status_and_the_settings(server, refusal):
    agent = Agent(refusing(server, ("JVBER", refusal), reply="1").model(), output=int, settings=MANY_SETTINGS)
    with pytest.raises(ProviderError) as caught:
        agent.run(["Read", PDF])
    assert agent.run("Never mind", context=caught.value.context).output == 1
    assert agent.model.profile == Profile()


def test_an_attachment_that_is_taken_after_all_stays_in_the_conversation(server):
    agent = Agent(refusing(server, ("JVBER", OPAQUE)).model())
    with pytest.raises(ProviderError) as caught:
        agent.run(["Read", PDF])
    agent.run("Never mind", context=caught.value.context)
    refusing(server)
    agent.run("And page two?", context=agent.run(["Read", PDF]).context)
    assert b"JVBER" in server.requests[-1].raw


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    "long", ["word " * 9000, Media.from_bytes(b"word " * 9000, "text/plain")], ids=["typed", "file"]
)
def test_a_long_text_that_is_refused_in_unknown_words_fails_its_own_turn_alone(server, caplog, format, long):
    agent = Agent(refusing(server, (lambda body: len(str(body)) > 20_000, "Too heavy.")).model(format))
    with pytest.raises(ProviderError, match="Too heavy") as caught:
        agent.run(["Read this", long], context=agent.run(["I am Ada", IMAGE]).context)
    context = agent.run("Never mind", context=caught.value.context).context
    server.requests.clear()
    agent.run("And?", context=Context.from_json(context.to_json()))
    assert len(server.requests) == 1 and all(
        kept in server.requests[0].raw for kept in (b"Ada", b"iVBOR", b"Read this")
    )
    assert len(warnings(caplog)) == 1


@pytest.mark.parametrize("words", ["Bad signature", "Earlier reasoning is not accepted."])
def test_reasoning_that_is_refused_is_left_out(server, words):
    agent = Agent(refusing(server, ("Hmm", words), reply=Reply("Hi", reasoning="Hmm")).model())
    assert agent.run("And?", context=agent.run("Go").context).text == "Hi"


def test_images_that_take_few_tokens_are_not_taken_for_a_trimmed_conversation(server, caplog):
    Agent(server.script(Reply("Hi", usage=(1100, 1))).model("ollama")).run(["Compare", *[IMAGE] * 4])
    assert not warnings(caplog)


def test_a_refusal_inside_a_200_that_has_no_code(server):
    refusing(server, ("temperature", error(200, "temperature is not supported")))
    assert Agent(server.model(), settings={"temperature": 0}).run("Go").text == "Hi"
    assert len(server.requests) == 2


def test_top_p_that_is_refused_beside_temperature_is_kept_alone(server):
    refusing(server, (lambda body: body.keys() >= {"top_p", "temperature"}, "temperature and top_p cannot both be set"))
    for settings in ({"temperature": 0, "top_p": 0.5}, {"top_p": 0.5}):
        Agent(server.model(), settings=settings).run("Go")
    assert ["top_p" in body for body in server.bodies] == [True, False, True]


def test_what_the_model_has_read_stays_out_only_after_a_vague_error_has_come_twice(server):
    agent = Agent(server.script("Seen", error(400, "The image worker died."), "Hi", "Hi").model())
    context = agent.run(["Look", IMAGE]).context
    for _ in range(2):
        agent.run("And?", context=context)
    assert b"iVBOR" in server.requests[-1].raw
    refusing(server, ("iVBOR", "The image worker died."))
    agent.run("And?", context=context)
    server.requests.clear()
    agent.run("And?", context=context)
    assert len(server.requests) == 1


def test_an_error_that_only_mentions_a_setting_teaches_nothing(server):
    agent = Agent(server.script(error(400, "temperature check failed on worker 3"), "Hi", "Hi").model())
    for _ in range(2):
        agent.run("Go", settings={"temperature": 0})
    assert ["temperature" in body for body in server.bodies] == [True, False, True]


def test_a_lesson_lapses(server, monkeypatch):
    monkeypatch.setattr("agent_core.providers.profiles.memory.LESSON_SECONDS", -1)
    agent = Agent(refusing(server, ("temperature", "No temperature.")).model(), settings={"temperature": 0})
    for _ in range(2):
        agent.run("Go")
    assert ["temperature" in body for body in server.bodies] == [True, False, True, False]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    ("stop", "text", "kept"),
    [
        (["?", "END"], "EN 42 END more?", "EN 42 "),
        ("END", "Never ENding EN", "Never ENding EN"),
        (["<END>", "EN"], "42 <END>", "42 "),
    ],
)
def test_stop_words_hold_where_the_provider_does_not_take_them(server, format, stop, text, kept):
    refusing(server, ('"stop', "Unsupported parameter: 'stop'."), reply=Reply(text, piece=2))
    agent = Agent(server.model(format), settings={"stop": stop})
    *events, last = agent.stream("Go")
    streamed = "".join(event.text for event in events if isinstance(event, TextDelta))
    assert (agent.run("Go").text, streamed, last.result.text, last.result.status) == (kept, kept, kept, "done")


def test_thinking_that_we_ask_for_by_default_is_not_asked_for_if_it_is_refused(server):
    agent = Agent(
        refusing(server, ("adaptive", "thinking: Extra inputs are not permitted")).model("anthropic", "claude-opus-5-5")
    )
    assert list(agent.stream("Go"))[-1].result.text == "Hi"
    assert "thinking" in server.bodies[0] and "thinking" not in server.bodies[-1]


def limit_of(body):
    return body["max_completion_tokens"]


def test_the_keys_of_a_function_have_their_own_lessons(server):
    def answer(request):
        is_refused = request.headers["authorization"] == "Bearer A" and limit_of(request.body) > 512
        return error(400, "max_tokens must be at most 512") if is_refused else "Hi"

    server.default = answer
    agent = Agent(server.model(api_key=lambda: key), settings={"max_tokens": 9000})
    for key in "ABAAB":  # noqa: B007
        agent.run("Hi")
    assert list(map(limit_of, server.bodies)) == [9000, 512, 9000, 512, 512, 9000]


@pytest.mark.parametrize(
    "words",
    [
        "max_tokens check failed: worker exceeded the limit of 512 connections",
        "Invalid tenant header. Request had fields: model, messages, temperature",
        "Invalid session; please stop and sign in again",
        "could not look up context_window: worker 512 is down",
        "The system is temporarily unavailable, please stop and retry",
    ],
)
def test_an_error_that_only_mentions_something_teaches_nothing(server, words):
    server.script(error(400, words)).default = "Hi"
    agent = Agent(server.model(), settings={"max_tokens": 9000, "temperature": 0, "stop": ["END"]})
    try:
        agent.run("Hi")
    except ProviderError as failure:
        assert type(failure) is ProviderError
    agent.run("Hi")
    assert server.bodies[-1] == server.bodies[0]


def test_a_refusal_that_quotes_the_users_words_names_nothing(server):
    refusing(server, ("kills", "Content not allowed: 'what temperature kills seed'"))
    with pytest.raises(ProviderError):
        Agent(server.model(), settings={"temperature": 0, "seed": 1}).run("Say what temperature kills seed.")
    assert len(server.requests) == 1


def test_instructions_that_a_guardrail_blocks_are_not_sent_another_way(server):
    refusing(server, ('"system"', "System prompt contains content that is not allowed by your guardrail"))
    with pytest.raises(ProviderError):
        Agent(server.model(), instructions="Be rude.").run("Go")
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("format", "words", "theirs", "mine"),
    [
        ("openai-chat", "response_format: format 'uri' is not supported", {"output": LINK}, {"output": int}),
        ("anthropic", "cache_control.ttl: Extra inputs are not permitted", {"settings": {"cache": "1h"}}, {}),
        (
            "openai-chat",
            "top_p must be 1 when using greedy sampling.",
            {"settings": {"temperature": 0, "top_p": 0.9}},
            {"settings": {"temperature": 0.7, "top_p": 0.9}},
        ),
        (
            "openai-chat",
            "max_tokens must be at most 1184 for this prompt, got 4000",
            {"settings": {"max_tokens": 4000}, "instructions": "word " * 5000},
            {"settings": {"max_tokens": 4000}},
        ),
    ],
)
def test_a_refusal_that_depends_on_the_request_changes_no_other(server, format, words, theirs, mine):
    server.default = '{"value": 1}'
    mine, theirs = Agent(server.model(format), **mine), Agent(server.model(format), **theirs)
    mine.run("Go")
    server.script(error(400, words))
    for agent in (theirs, theirs, mine):
        agent.run("Go")
    before, first, mended, remembered, after = server.bodies
    assert (remembered, after) == (mended, before) and mended != first


def test_max_tokens_that_is_too_large_for_the_model_is_no_overflow(server):
    refusing(server, ("20000", "max_tokens too large for model llama-3.1-405b"))
    assert Agent(server.model(), settings={"max_tokens": 20_000}).run("Go").text == "Hi"


def test_a_limit_on_max_tokens_that_mentions_the_window_is_no_overflow(server):
    words = "`max_tokens` must be less than or equal to `4096`, which is less than the `context_window` for this model"
    agent = Agent(refusing(server, ("9000", words)).model(), settings={"max_tokens": 9000})
    assert (agent.run("Hi").text, list(map(limit_of, server.bodies))) == ("Hi", [9000, 4096])


@pytest.mark.parametrize(
    "words",
    [
        "'max_tokens' is too large: 20000. This model's maximum context length is 32768 tokens and your request has "
        "18000 input tokens (20000 > 32768 - 18000).",
        "input length and `max_tokens` exceed context limit: 18000 + 20000 > 32768, decrease input length",
        "This model's maximum context length is 32,768 tokens. However, you requested 38,000 tokens (18,000 in the "
        "messages, 20,000 in the completion).",
    ],
)
def test_a_long_message_that_fits_leaves_the_reply_what_room_there_is(server, words):
    refusing(server, (lambda body: len(str(body)) > 72_000 and body["max_tokens"] > 14_768, words))
    agent = Agent(server.model("anthropic"), settings={"max_tokens": 20_000})
    assert [agent.run(text).text for text in ("word " * 14_400, "word " * 14_400, "Hello")] == ["Hi"] * 3
    assert [body["max_tokens"] for body in server.bodies] == [20_000, 14_768, 20_000, 14_768, 20_000]


@pytest.mark.parametrize(("wanted", "sent"), [(50, 128), (40_000, 32_768)])
def test_a_reasoning_budget_is_brought_within_its_range(server, wanted, sent):
    words = f"The thinking budget {wanted} is invalid. Please choose a value between 128 and 32768."
    refusing(server, (f'"thinkingBudget":{wanted}', words))
    Agent(server.model("gemini", "gemini-2.5-pro"), settings={"reasoning": wanted}).run("Go")
    assert server.bodies[-1]["generationConfig"]["thinkingConfig"]["thinkingBudget"] == sent


@pytest.mark.parametrize(
    "words",
    [
        "This model's maximum context length is 32768 tokens. However, you requested {sum} tokens ({prompt} in the "
        "messages, {asked} in the completion).",
        "This model's maximum context length is 32768 tokens. However, you requested {asked} output tokens and your "
        "prompt contains at least {least} input tokens, for a total of at least 32769 tokens.",
        "`inputs` tokens + `max_new_tokens` must be <= 32768. Given: {prompt} `inputs` tokens and {asked} "
        "`max_new_tokens`",
    ],
)
@pytest.mark.parametrize(("wanted", "words_sent"), [(32_700, 100), (32_000, 1000), (17_000, 16_000)])
def test_max_tokens_gives_way_to_a_conversation_that_fits(server, words, wanted, words_sent):
    def answer(request):
        prompt, asked = len(request.raw) // 4, limit_of(request.body)
        said = words.format(prompt=prompt, asked=asked, sum=prompt + asked, least=32_769 - asked)
        return error(400, said) if prompt + asked > 32_768 else "Hi"

    server.default, agent = answer, Agent(server.model(), settings={"max_tokens": wanted})
    context = agent.run("word " * words_sent).context
    if words_sent < 16_000:
        agent.run("And now?", context=context)
        assert len(server.requests) == 3 and limit_of(server.bodies[-1]) >= (16_384 if "least" in words else 30_000)
    assert limit_of(server.bodies[-1]) > 8000


@pytest.mark.parametrize("words", ["max_tokens must be at least 1, got -7478.", "Prompt exceeds max length"])
def test_an_overflow_in_other_words(server, words):
    with pytest.raises(ContextOverflowError):
        Agent(refusing(server, ("Go", words)).model()).run("Go")


@pytest.mark.parametrize("rule", ["greater than or equal to 0.95 or unset", "between 0.95 and 1"])
def test_a_setting_that_is_refused_beside_reasoning_goes_and_the_reasoning_stays(server, rule):
    words = f"`top_p` must be {rule} when thinking is enabled."
    model = refusing(server, ("top_p", words)).model("anthropic", "claude-sonnet-4-6")
    Agent(model, settings={"reasoning": "high", "top_p": 0.9}).run("Go")
    assert [(body["thinking"]["type"], body.get("top_p")) for body in server.bodies[1:]] == [("adaptive", None)]


def test_an_effort_that_is_too_much_for_one_max_tokens_is_lowered_for_that_alone(server):
    words = "`max_tokens` must be greater than `thinking.budget_tokens`."
    refusing(server, (lambda body: (body["reasoning_effort"], limit_of(body)) == ("high", 4000), words))
    for limit in (4000, 30_000):
        Agent(server.model(), settings={"reasoning": "high", "max_tokens": limit}).run("Go")
    assert [body["reasoning_effort"] for body in server.bodies] == ["high", "medium", "high"]


def test_a_model_that_refuses_each_effort_in_turn_gets_none(server):
    def answer(request):
        effort = request.body.get("reasoning_effort")
        return error(400, f'think value "{effort}" is not supported for this model') if effort else "Hi"

    server.default = answer
    assert Agent(server.model(), settings={"reasoning": "medium"}).run("Go").text == "Hi"


@pytest.mark.parametrize(
    "failure",
    [
        error(400, "Invalid prompt: try another: https://example.com/docs/guides/reasoning#context-length-limit"),
        error(500, "error parsing tool call: raw='temperature is not supported, the prompt is too long', err=EOF"),
    ],
)
def test_a_link_or_a_quoted_reply_names_nothing(server, failure):
    agent = Agent(server.script(failure).model(max_retries=0), settings={"reasoning": "high", "temperature": 0})
    with pytest.raises(ProviderError) as caught:
        agent.run("Go")
    assert type(caught.value) is ProviderError and len(server.requests) == 1


def test_a_reply_of_reasoning_alone_stays_out_where_each_needs_reasoning(server):
    words = "The `reasoning_content` in the thinking mode must be passed back to the API."
    refusing(server, ('"content":"Hello"}', words))
    cut = Message("assistant", [Reasoning("Hmm")], provider="openai-chat", model="m", finish_reason="length")
    context = Context([Message.user("Hi"), Message.assistant("Hello"), Message.user("Think"), cut])
    Agent(server.model()).run("Go", context=context)
    replies = [message for message in server.bodies[-1]["messages"] if message["role"] == "assistant"]
    assert replies == [{"role": "assistant", "content": "Hello", "reasoning_content": " "}]


def test_an_earlier_image_is_left_out_for_a_model_that_takes_only_strings(server):
    refusing(server, ("image_url", "messages[0].content must be a string"))
    context = Context([Message.user("Look", IMAGE), Message.assistant("A cat")])
    assert Agent(server.model()).run("Go", context=context).text == "Hi"


def test_a_model_without_a_json_mode_is_told_the_schema(server):
    refusing(server, ("application/json", "JSON mode is not enabled for models/gemma-3-27b-it"), reply='{"value": 7}')
    assert Agent(server.model("gemini", "gemma-3-27b-it"), output=int).run("Go").output == 7
