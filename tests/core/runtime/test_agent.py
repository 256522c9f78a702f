import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from attrs import evolve

from agent_core import (
    Agent,
    Budget,
    BudgetError,
    ConfigurationError,
    Hook,
    Media,
    Message,
    Model,
    ModelRestarted,
    Prompt,
    PromptError,
    ProviderError,
    ReasoningDelta,
    RunFinished,
    TextDelta,
    Usage,
)
from agent_core.extend import Endpoint, register_provider, register_runtime
from agent_core.testing import ScriptedModel
from tests.support.replies import Reply, chunk, sse
from tests.support.server import FORMATS, Raw, error, stream


def text_of(events):
    return "".join(event.text for event in events if isinstance(event, TextDelta))


def endless(server):
    def pieces():
        yield sse([chunk(content="Once upon")])
        server.closing.wait()

    return Raw(pieces(), headers={"content-type": "text/event-stream"})


@pytest.mark.parametrize("format", [*FORMATS, "bedrock"])
def test_a_conversation_plain_and_streamed(server, format):
    reply = Reply("Hello there", reasoning="Greet back")
    agent = Agent(server.script(reply, reply, "Bye").model(format), instructions="Be {{ brief }}.")
    plain = agent.run("Hi")
    events = list(agent.stream("Hi"))
    assert (plain.output, plain.status, plain.usage) == ("Hello there", "done", Usage(10, 5))
    assert text_of(events) == "Hello there"
    assert "".join(e.text for e in events if isinstance(e, ReasoningDelta)) == "Greet back"
    assert events[-1].result.context == plain.context
    assert [request.streamed for request in server.requests] == [False, True]
    assert plain.message.provider == format
    if format != "bedrock":  # The body of a Converse reply has neither.
        assert (plain.message.served_model, plain.message.request_id) == ("served", "r1")
    assert events[-1].result.message.timing.first_token <= events[-1].result.message.timing.duration
    later = agent.run("And then?", context=plain.context)
    assert all(text.encode() in server.requests[-1].raw for text in ("Be {{ brief }}.", "Hello there", "Greet back"))
    assert (later.usage, later.context.usage) == (Usage(10, 5), Usage(20, 10))
    assert len(later.context.iterations) == 2


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("finish", ["length", "filter"])
def test_a_cut_reply_is_incomplete_and_can_be_continued(server, format, finish):
    agent = Agent(server.script(Reply("The first", finish=finish), " half").model(format))
    result = agent.run("Hi")
    assert (result.status, result.text) == ("incomplete", "The first")
    assert agent.run(context=result.context).status == "done"
    assert (b"Continue from where" if finish == "length" else b"Give it again") in server.requests[-1].raw


def test_carrying_on_from_an_answer_calls_no_model():
    agent = Agent(ScriptedModel("Hi"))
    again = agent.run(context=agent.run("Hello").context)
    assert (again.text, again.usage) == ("Hi", Usage())


def test_anthropic_pause_turn_is_resent(server):
    paused = Reply("Searching").body("anthropic") | {"stop_reason": "pause_turn"}
    assert Agent(server.script(Raw(paused), "Found").model("anthropic")).run("Hi").text == "Found"
    assert server.bodies[-1]["messages"][-1]["role"] == "assistant"


@pytest.mark.parametrize("given", [None, "", " \n", [], b"bytes"])
def test_nothing_to_send_is_an_error(given):
    with pytest.raises(PromptError):
        Agent(ScriptedModel()).run(given)


def test_model_and_settings_for_one_call_and_copies(server):
    server.default = "Hi"
    agent = Agent(server.model(settings={"top_p": 0.9}), settings={"temperature": 1, "extra_body": {"a": {"b": 1}}})
    agent.run("Hi", model=server.model(name="other"), settings={"temperature": 0, "extra_body": {"a": {"c": 2}}})
    agent.copy(instructions="Copied").run("Hi")
    agent.run("Hi")
    first, copied, last = server.bodies
    assert (first["model"], first["temperature"], first["a"]) == ("other", 0, {"b": 1, "c": 2})
    assert copied["messages"][0]["content"] == "Copied"
    assert (last["model"], last["temperature"], last["top_p"], len(last["messages"])) == ("m", 1, 0.9, 1)


@pytest.mark.parametrize(("of_model", "of_run", "sent"), [({"a": 1}, None, None), (None, {"a": 1}, 1)])
def test_extra_body_may_be_none_like_any_other_setting(server, of_model, of_run, sent):
    server.default = "Hi"
    Agent(server.model(settings={"extra_body": of_model})).run("Hi", settings={"extra_body": of_run})
    assert server.bodies[0].get("a") == sent


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: Agent("gpt-5"), "provider:name"),
        (lambda: Agent("openia:gpt-5"), "openai"),
        (lambda: Agent("google:gemini-3"), "no provider 'google'"),
        (lambda: Agent("openai:m", settings={"temprature": 0}), "temprature"),
        (lambda: Agent("openai:m", hooks=[print]), "not a hook"),
        (lambda: Model("openai:m", base_url="localhost:1"), "http://"),
        (lambda: Model("azure:m"), "AZURE_OPENAI_ENDPOINT"),
        (lambda: Agent("openai:m").run("Hi", context=[]), "must be a Context"),
    ],
)
def test_mistakes_are_named(build, words):
    with pytest.raises(ConfigurationError, match=words):
        build()


@pytest.mark.parametrize("format", FORMATS)
def test_images_and_files(server, format, tmp_path):
    (tmp_path / "SHOT.PNG").write_bytes(b"\x89PNG")
    (tmp_path / "notes.ts").write_bytes("\ufeffcafé\r\nline".encode())
    pdf = Media.from_bytes(b"%PDF", "application/pdf")
    Agent(server.script("Seen").model(format)).run(["Look", tmp_path / "SHOT.PNG", pdf, tmp_path / "notes.ts"])
    sent = server.requests[0].raw.decode()
    assert all(piece in sent for piece in ("image/png", "iVBORw==", "JVBERg==", "notes.ts:\\ncafé\\nline"))


def test_a_file_that_cannot_be_sent_is_refused_at_once(tmp_path):
    (tmp_path / "old.txt").write_bytes(b"\0\1\2\x80")
    with pytest.raises(PromptError, match="old.txt is not UTF-8"):
        Media.from_path(tmp_path / "old.txt")
    with pytest.raises(PromptError, match="Cannot read"):
        Media.from_path(tmp_path / "missing.png")


def test_a_list_of_instructions_is_joined_and_each_template_keeps_its_own_text():
    model = ScriptedModel("One.", "Two.")
    parts = [
        "Be {{ brief }}.",
        Prompt("For {{ firm }}."),
        lambda run: run.deps,
        lambda run: "",
        Prompt("In {{ tongue }}."),
    ]
    agent = Agent(model, instructions=parts)
    first = agent.run("Hi", variables={"firm": "Acme", "tongue": "Dutch"}, deps="To Ann.")
    agent.run("And?", context=first.context, variables={"tongue": "Welsh"}, deps="To Bo.")
    assert [request.instructions for request in model.requests] == [
        "Be {{ brief }}.\n\nFor Acme.\n\nTo Ann.\n\nIn Dutch.",
        "Be {{ brief }}.\n\nFor Acme.\n\nTo Bo.\n\nIn Welsh.",
    ]
    with pytest.raises(TypeError, match="or a list of those"):
        Agent(model, instructions=["Be brief.", 7])


def test_preview_and_before_send_show_the_exact_body(server):
    bodies = []

    class Spy(Hook):
        def before_send(self, run, body):
            bodies.append(body)

    agent = Agent(server.script("Hi").model(), hooks=[Spy()])
    preview = agent.preview("Hello")
    assert server.requests == []
    agent.run("Hello")
    assert (preview, bodies[-1]) == (server.bodies[0], server.requests[0].raw)


def test_hooks_run_in_order_and_can_change_things():
    seen = []

    class Everything(Hook):
        def before_run(self, run):
            run.input = run.input.upper()

        async def after_render(self, run, request):
            return evolve(request, instructions="Added")

        async def wrap_model_call(self, run, request, call_next):
            seen.append("before")
            reply = await call_next(request)
            seen.append(reply.text)
            return reply

        def after_model_call(self, run, reply):
            return evolve(reply, parts=Message.assistant("changed").parts)

        def after_run(self, run, result):
            seen.append(result.text)

        def on_error(self, run, error):
            seen.append(type(error))

    model = ScriptedModel("original")
    agent = Agent(model, hooks=[Everything()])
    agent.run("hi")
    with pytest.raises(ProviderError):
        agent.run("again")
    assert seen == ["before", "original", "changed", "before", ProviderError]
    assert (model.requests[0].instructions, model.requests[0].messages[0].text) == ("Added", "HI")


def test_a_hook_can_answer_in_the_models_place():
    class Cache(Hook):
        async def wrap_model_call(self, run, request, call_next):
            return Message.assistant("Cached")

    assert text_of(Agent(ScriptedModel(), hooks=[Cache()]).stream("Hi")) == "Cached"


def test_fallback_to_another_vendor_after_text_was_streamed(server):
    server.script(stream(chunk(content="Hel")), "Hello")
    agent = Agent(server.model(max_retries=0), fallbacks=[server.model("gemini")])
    events = list(agent.stream("Hi"))
    restart = next(i for i, event in enumerate(events) if isinstance(event, ModelRestarted))
    assert (text_of(events[restart:]), events[-1].result.message.provider) == ("Hello", "gemini")


def test_an_error_carries_a_context_to_go_on_from(server):
    agent = Agent(server.script(error(400, "No."), "Yes").model())
    with pytest.raises(ProviderError) as caught:
        agent.run("Hi")
    assert [m.text for m in agent.run(context=caught.value.context).context.messages] == ["Hi", "Yes"]


def test_budget_halts_the_next_call_or_warns(server, caplog):
    server.default = "not JSON"
    with pytest.raises(BudgetError, match="15 tokens") as caught:
        Agent(server.model(), output=int, budget=Budget(12)).run("Hi")
    assert (len(server.requests), caught.value.context.usage) == (1, Usage(10, 5))
    with pytest.raises(BudgetError):
        Agent(server.model(), budget=Budget(12, scope="conversation")).run("Hi", context=caught.value.context)
    caplog.clear()
    assert (
        Agent(server.script("no", "1").model(), output=int, budget=Budget(12, on_exceed="warn")).run("Hi").output == 1
    )
    assert caplog.text.count("its budget is 12") == 1


def test_functions_as_providers():
    async def answer(request):
        return {"asked": request.messages[-1].text}

    def words(request):
        yield from ["<think>hm</think>", "a ", "b"]

    assert Agent(answer, output=dict[str, str]).run("Hi").output == {"asked": "Hi"}
    assert Agent(lambda request: "Plain").run("Hi").text == "Plain"
    assert [e.text for e in Agent(words).stream("Hi") if hasattr(e, "text")] == ["hm", "a ", "b"]
    with pytest.raises(ProviderError, match="ZeroDivisionError"):
        Agent(lambda request: 1 / 0).run("Hi")


def test_registries(server):
    class Echo:
        namespace = "echo"

        def handles(self, agent):
            return agent.name == "echo"

        def bind(self, agent):
            async def loop(run):
                run.take_inbox()
                run.append(Message.assistant(run.input))
                yield run.finish("done")

            return loop

    register_runtime(Echo())
    register_provider("canned", lambda name, options: ScriptedModel(name))
    register_provider("ours", Endpoint(base_url=server.script("Ours").url, key_required=False))
    assert Agent("canned:Hello").run("Hi").text == "Hello"
    assert Agent("canned:Hello", name="echo").run("Hi").text == "Hi"
    assert Agent("ours:m").run("Hi").text == "Ours"


def test_the_sync_api_works_inside_a_running_or_closed_loop(server):
    server.default = "Hi"
    agent = Agent(server.model())

    async def sync_in_coroutine():
        return agent.run("Hello").text + text_of(agent.stream("Hello"))

    async def nested(request):
        return agent.run("Hello").text

    assert asyncio.run(sync_in_coroutine()) == "HiHi"
    with ThreadPoolExecutor(4) as pool:
        assert {result.text for result in pool.map(agent.run, "abcd")} == {"Hi"}
    assert [asyncio.run(agent.arun("Hello")).text for _ in range(2)] == ["Hi", "Hi"]
    assert Agent(nested).run("Hello").text == "Hi"


def test_leaving_a_stream_keeps_the_partial_text(server):
    agent = Agent(server.script(endless(server), "OK").model())
    events = agent.stream("A story")
    for _ in events:
        break
    assert [(m.text, m.finish_reason) for m in events.context.messages][1] == ("Once upon", "cancelled")
    assert agent.run("Stop there", context=events.context).text == "OK"


def test_cancelling_a_stream_or_its_task(server):
    agent = Agent(server.script(endless(server), endless(server), endless(server)).model())

    async def main():
        events = agent.astream("A story")
        async for event in events:
            asyncio.get_running_loop().call_later(0.01, events.cancel)
            last = event
        assert isinstance(last, RunFinished)
        assert (last.result.status, last.result.text) == ("cancelled", "Once upon")

        async with agent.astream("A story") as left:
            async for _ in left:
                break
        assert left.context.messages[-1].text == "Once upon"

        task = asyncio.create_task(agent.arun("A story"))
        while len(server.requests) < 3:
            await asyncio.sleep(0.005)
        task.cancel()
        with pytest.raises(asyncio.CancelledError) as caught:
            await task
        assert [m.text for m in caught.value.context.messages] == ["A story"]
        assert asyncio.all_tasks() == {asyncio.current_task()}

    asyncio.run(main())


def test_steering_is_answered_in_the_same_run():
    events = Agent(ScriptedModel("One", "Two")).stream("First")
    next(events)
    assert events.steer("Second")
    assert [m.text for m in list(events)[-1].result.context.messages] == ["First", "One", "Second", "Two"]
    assert not events.steer("Too late")


def test_importing_uses_no_network_and_loads_little():
    code = (
        "import socket, sys; socket.socket.__init__ = None; import agent_core;"
        "print(*{'httpx', 'jinja2', 'jsonschema', 'cattrs', 'opentelemetry', 'agent_tools'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "\n"


INTERRUPTED_ELSEWHERE = """
import asyncio, signal, threading
from agent_core import Agent

async def model(request):
    await asyncio.sleep(0.3)
    signal.pthread_kill(threading.get_ident(), signal.SIGINT)
    await asyncio.Event().wait()

signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    {call}
except KeyboardInterrupt:
    print("interrupted")
"""


@pytest.mark.parametrize("call", ["Agent(model).run('Hi')", "list(Agent(model).stream('Hi'))"])
def test_ctrl_c_stops_a_run_whichever_thread_gets_the_signal(call):
    command = [sys.executable, "-c", INTERRUPTED_ELSEWHERE.format(call=call)]
    assert subprocess.run(command, capture_output=True, text=True, timeout=20).stdout == "interrupted\n"


def test_a_burst_of_runs_all_run_at_once():
    async def main():
        everyone = asyncio.Barrier(100)

        async def model(request):
            await everyone.wait()
            return "Hello"

        runs = asyncio.gather(*(Agent(model).arun("Hi") for _ in range(100)))
        assert {result.text for result in await runs} == {"Hello"}

    asyncio.run(main())


def test_a_function_that_yields_none_has_not_ended():
    def words(request):  # As one does that passes on the content of an SDK's chunks.
        yield from [None, "a ", None, "b"]

    async def later_words(request):
        for word in words(request):
            yield word

    assert [Agent(function).run("Hi").text for function in (words, later_words)] == ["a b", "a b"]


def test_a_runs_extra_body_overrides_lists_and_removes_fields_at_any_depth():
    own = {"generationConfig": {"a": 1, "b": 2}, "only": ["anyone"]}
    agent = Agent("gemini:m", settings={"temperature": 1, "extra_body": own})
    changes = {"generationConfig": {"temperature": None, "b": None}, "only": ["private"]}
    body = agent.preview("Hi", settings={"extra_body": changes})
    assert (body["generationConfig"], body["only"]) == ({"a": 1}, ["private"])


def test_each_fallback_is_tried_though_the_run_began_with_the_last():
    last = Model(ScriptedModel(ProviderError("Down")))
    agent = Agent(ScriptedModel(), fallbacks=[ScriptedModel("Here"), last])
    assert agent.run("Hi", model=last).text == "Here"


def test_an_error_names_the_model_that_failed(server):
    with pytest.raises(ProviderError) as caught:
        Agent(server.model(name="first"), fallbacks=[server.model(name="second")]).run("Hi")
    assert caught.value.model == "openai-chat:second"


def test_a_media_type_may_be_given_as_in_a_header_and_an_address_may_have_a_fragment():
    assert Media.from_bytes(b"{}", "Application/JSON; charset=utf-8").is_text
    assert Media.from_url("https://example.com/a", "Image/PNG; q=1").media_type == "image/png"
    assert Media.from_url("https://example.com/a.pdf#page=2").media_type == "application/pdf"


def test_a_fallback_that_cannot_be_used_is_passed_over(server):
    server.script(error(500), "Hello", error(500))
    down, keyless = server.model(max_retries=0), Model("anthropic:claude-sonnet-5-5")
    assert Agent(down, fallbacks=[keyless, server.model("gemini")]).run("Hi").output == "Hello"
    with pytest.raises(ProviderError, match=r"(?s)HTTP 500.*cannot be used.*ANTHROPIC_API_KEY"):
        Agent(down, fallbacks=[keyless]).run("Hi")
